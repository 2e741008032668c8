"""Where the time of a call goes, when Python runs some of its statements."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterator

from saturate.ir.errors import Source, UnsupportedError

# Timing a statement costs about as much as a light one does, so only the first ones are timed.
_MOST_MARKS = 20_000
# Python's part is worth a warning if it is at least this share of a call, and this many seconds.
_SHARE, _SECONDS = 0.5, 0.01


class Profile:
    """The seconds of each line that Python runs. Compiled code's stand under None."""

    def __init__(self) -> None:
        self.on = False
        self.seconds = collections.defaultdict[Source | None, float](float)
        self.reasons: dict[Source, UnsupportedError] = {}
        self.line: Source | None = None
        self._since, self._marks = 0.0, 0

    def start(self, line: Source | None) -> None:
        self.seconds.clear()
        self.on, self.line, self._since, self._marks = True, line, time.perf_counter(), 0

    def enter(self, line: Source | None) -> None:
        now = time.perf_counter()
        self.seconds[self.line] += now - self._since
        self.line, self._since, self._marks = line, now, self._marks + 1
        self.on = self._marks < _MOST_MARKS

    def stop(self) -> None:
        if self.on:
            self.enter(None)
        self.on = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Around compiling, which later calls do not repeat."""
        spent = time.perf_counter() - self._since
        try:
            yield
        finally:
            self._since = time.perf_counter() - spent

    def shares(self) -> dict[Source, float]:
        """Each line's share of the call, from the largest."""
        total = sum(self.seconds.values()) or 1
        lines = sorted(self.seconds.items(), key=lambda item: -item[1])
        return {line: seconds / total for line, seconds in lines if line}

    def matters(self) -> bool:
        share = sum(self.shares().values())
        return share >= _SHARE and share * sum(self.seconds.values()) >= _SECONDS
