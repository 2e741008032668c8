"""Shows on a terminal what slow work is doing."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

DELAY_SECONDS = 2.0


@contextlib.contextmanager
def working(first: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that names the current step.

    Meanwhile what the user's code prints goes to standard error, clear of the command's result.
    """
    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = display.add_task(first)
    timer = threading.Timer(DELAY_SECONDS, display.start)
    if sys.stderr.isatty():
        timer.start()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield lambda step: display.update(task, description=step)
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        if display.live.is_started:
            display.stop()
