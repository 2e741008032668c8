"""The errors that saturate raises, and the user's line that they point at."""

from __future__ import annotations

import enum
import os
import sys
import traceback
from typing import NamedTuple

import numpy as np

from saturate.folders import FOLDERS

_LIBRARY = (
    *(os.path.join(folder, "") for folder in (*FOLDERS, os.path.dirname(np.__file__))),
    os.path.join(os.path.dirname(os.__file__), "contextlib.py"),
    os.path.join(os.path.dirname(os.__file__), "functools.py"),
    "<frozen",
)


class Source(NamedTuple):
    """A line of the user's code, or a node of their model (then `line` is 0)."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


def user_source() -> Source | None:
    """The innermost line on the stack that is neither ours nor NumPy's."""
    frame = sys._getframe().f_back
    while frame and frame.f_code.co_filename.startswith(_LIBRARY):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno) if frame else None


def user_depth() -> int:
    """The `stacklevel` at which the caller's warning names the user's line."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY):
        frame, depth = frame.f_back, depth + 1
    return depth


class Error(Exception):
    """The base of saturate's own errors."""


class Obstacle(enum.Enum):
    """The kinds of thing that keep code from compiling."""

    FEATURE = "not supported"
    EFFECT = "side effect"
    OBJECT = "unknown object"
    DATA = "Python needs data"
    CHANGING = "keeps changing"
    TOO_LONG = "too long"
    TOO_SMALL = "too small"
    ASSUMPTION = "an assumption keeps failing"


class UnsupportedError(Error):
    """The program is valid, but saturate cannot compile it. `instead` says what would compile."""

    def __init__(
        self,
        cause: str,
        source: Source | None = None,
        kind: Obstacle = Obstacle.FEATURE,
        instead: str | None = None,
    ) -> None:
        self.cause, self.source = cause, source or user_source()
        self.kind, self.instead = kind, instead
        super().__init__(cause, self.source, kind, instead)

    def at(self, source: Source | None) -> UnsupportedError:
        """The same refusal, for another line."""
        return UnsupportedError(self.cause, source or self.source, self.kind, self.instead)

    def __str__(self) -> str:
        text = "; ".join(filter(None, (self.cause, self.instead)))
        return f"{self.source}: {text}" if self.source else text


class Undecided(UnsupportedError):
    """Something depends on a size that is known only at run time."""


class GaveWay(Error):
    """Compiled code stopped and left its arguments as they were, so Python can make the call."""


class RangeCheck(NamedTuple):
    """What a `bind` raises when its operand is outside the symbol's range."""

    error: str  # a key of ERRORS
    message: str  # "{}" stands for the operand
    source: Source | None

    def failure(self, value: int) -> Exception:
        kind, message = ERRORS[self.error], self.message.replace("{}", str(value))
        if kind is UnsupportedError:
            return UnsupportedError(message, self.source)
        return kind(": ".join(str(part) for part in (self.source, message) if part))


def from_signal(error: BaseException) -> bool:
    """Whether a signal handler raised this. Such an error says nothing about the code it stopped.

    A handler is the one kind of function that is given the frame from which it was called.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for stopped, called in zip(frames, frames[1:], strict=False):
        code, given = called.f_code, called.f_locals
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 1]:
            value = given.get(name)
            if any(x is stopped for x in (value if type(value) is tuple else (value,))):
                return True
    return False


def expect(condition: bool, message: str) -> None:
    """A condition of an op's type rule."""
    if not condition:
        raise TypeError(message)


# What a run-time check may raise, by name.
ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        AssertionError,
        BufferError,
        np.linalg.LinAlgError,
        IndexError,
        OverflowError,
        TypeError,
        UnboundLocalError,
        UnsupportedError,  # the program assumed something of its data that does not hold
        ValueError,
        ZeroDivisionError,
    )
}
