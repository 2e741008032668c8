"""Holds back one thread's warnings, and tells whether there were any."""

from __future__ import annotations

import threading
import warnings


class Listener:
    """A context manager that is itself the message pattern of a warnings filter.

    `warnings.catch_warnings` would silence other threads too, and would make Python forget which
    warnings it has already shown.
    """

    def __init__(self) -> None:
        self.heard: str | None = None

    def __enter__(self) -> Listener:
        self._thread: int | None = threading.get_ident()
        # From Python 3.14, each context may have its own list.
        self._filters = _filters() if _filters else warnings.filters
        self._filters.insert(0, ("ignore", self, Warning, None, 0))  # type: ignore[union-attr]
        return self

    def __exit__(self, *error: object) -> None:
        self._thread = None  # for any copy of the list that was made meanwhile
        try:
            self._filters.remove(("ignore", self, Warning, None, 0))  # type: ignore[union-attr]
        except ValueError:  # the filters have been reset
            return

    def match(self, message: str) -> bool:
        ours = threading.get_ident() == self._thread
        if ours:
            self.heard = message
        return ours


_filters = getattr(warnings, "_get_filters", None)
