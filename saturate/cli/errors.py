"""Turns every failure of a command into one line and a status."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

import click

from saturate.ir.errors import Error
from saturate.report.units import printable

LONGEST = 1000  # characters of a message, which may quote the input


def _line(text: str) -> str:
    text = printable(" ".join(text[: 2 * LONGEST].split()))
    return text if len(text) <= LONGEST else text[:LONGEST] + "..."


def describe(error: BaseException, file: str | None = None) -> str:
    """What went wrong, with the last line of `file` that it passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{file}:{frame.lineno}: " for frame in frames if frame.filename == file][-1:]
    if isinstance(error, OSError) and error.filename and error.strerror:
        text = f"{error.filename}: {error.strerror}"
    else:
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return "".join(places) + " ".join([text, *getattr(error, "__notes__", ())])


@contextlib.contextmanager
def _shortened(context: click.Context | None) -> Iterator[None]:
    try:
        yield
    except (
        click.exceptions.Exit,
        click.exceptions.NoArgsIsHelpError,
        click.Abort,
        BrokenPipeError,
    ):
        raise
    except Exception as error:
        if context and context.params.get("traceback"):
            raise
        known = isinstance(error, click.ClickException)
        failure = click.ClickException(_line(error.format_message() if known else describe(error)))  # type: ignore[attr-defined]
        failure.exit_code = getattr(error, "exit_code", 1) if known else 1  # type: ignore[misc]
        raise failure from None


class OneLineErrors(click.Group):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _shortened(None):
            return super().make_context(*args, **kwargs)

    def invoke(self, context: click.Context) -> Any:
        with _shortened(context):
            return super().invoke(context)
