"""Sends the calls of a plan whose self-checks keep failing straight to the written order."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

from saturate.lower.runtime.python.opcodes import Opcode
from saturate.lower.runtime.python.table import Table

if TYPE_CHECKING:
    from saturate.lower.runtime.python.executable import Executable

STREAK = 3  # calls in a row, which random data fails far too rarely to reach
RETRY = 64  # the data may change, so the reordered plan is tried again after this many calls
REDO_SECONDS = 5e-5  # a round trip to Python, roughly


class Failures:
    """The record of one plan, predicted to take `seconds`. `compile` gives it without reordering.

    Threads may miscount, which only changes when the one right plan replaces the other.
    """

    def __init__(self, seconds: float, compile: Callable[[], Executable]) -> None:
        self._seconds, self._written = seconds, functools.cache(compile)
        self._clock = itertools.count()  # which native calls advance without running Python code
        self._read = self._streak = self._skipped = 0
        self._redone = 0.0  # the predicted seconds of the streak's repairs
        self._diverted = ctypes.c_int64(0)

    def guard(self, table: Table) -> None:
        """Make a table miss while calls go to the written order."""
        table.pin(self)
        table.step(Opcode.HOLDS, ctypes.addressof(self._diverted), 0, 0)

    def count(self, table: Table) -> None:
        table.make(*table.invocation(self._clock.__next__))

    def _calls(self) -> int:
        """How many calls have begun since this was last asked."""
        last, self._read = self._read, next(self._clock) + 1
        return self._read - last - 1

    def note(self, seconds: float) -> None:
        """A check has failed, and the written order of its value takes so long."""
        if (calls := self._calls()) > 1:
            self._streak, self._redone = 0, 0.0
        self._streak += bool(calls)
        self._redone += seconds + REDO_SECONDS
        if self._streak >= STREAK:
            self._diverted.value = 1

    def instead(self) -> Executable | None:
        """What should run the next call, if not the reordered plan."""
        if not self._diverted.value:
            return None
        self._skipped += 1
        # Other checks of the plan may pass, and save more than the failing one costs.
        spent = self._seconds + self._redone / max(self._streak, 1)
        if self._skipped > RETRY or self._written().binary.seconds >= spent:
            self._diverted.value = self._streak = self._skipped = 0
            self._redone = 0.0
            return None
        return self._written()
