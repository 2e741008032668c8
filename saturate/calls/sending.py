"""The messages of a running program: `print`, logging, warnings, clocks and progress bars.

Each is sent at once, in order. If the program then gives way, Python makes the call from its start.
For that time the functions that sent messages are replaced by ones that skip what was sent already.
"""

from __future__ import annotations

import collections
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir.program import Definition, define
from saturate.ir.types import Type


class Site(NamedTuple):
    """A call in the user's code. `send` makes it, given the op's operands and the call's notes."""

    send: Callable[[Iterator[np.ndarray], dict[int, Any]], Any]
    function: Any  # as Python would find it; None if it is not skipped
    file: str
    owner: Any = None  # the logger whose method it is
    # What stands for the call in a replay: `skip(its result, function, args, kwargs)`.
    skip: Callable[..., Any] = lambda result, *_: result


class Place(NamedTuple):
    """Where the user's code finds such a function: `store(holder, key, function)` changes that."""

    store: Callable[[Any, Any, Any], object]
    holder: Any
    key: Any
    function: Any


class _Running(threading.local):
    outbox: Outbox | None = None
    sent: list[tuple[Site, Any]]
    notes: dict[int, Any]  # the progress bars that are open


_RUNNING = _Running()
REPLAYS: list[Replay] = []


class Outbox:
    """The sites of one traced call."""

    def __init__(self, sites: Sequence[Site], places: Sequence[Place]) -> None:
        self.sites, self.places = sites, places

    def begin(self) -> None:
        """Runs as the call's last guard."""
        _RUNNING.outbox, _RUNNING.sent, _RUNNING.notes = self, [], {}

    def replay(self) -> Replay | None:
        """After the call has given way."""
        if _RUNNING.outbox is not self:
            return None
        sent, _RUNNING.outbox = _RUNNING.sent, None
        for bar in _RUNNING.notes.values():
            bar.leave = False
            bar.close()
        return Replay(self.places, sent) if sent else None


def _send(*operands: np.ndarray, site: int, types: tuple[Type, ...]) -> list[Any]:
    outbox, sent, notes = _RUNNING.outbox, _RUNNING.sent, _RUNNING.notes
    assert outbox, "a program with messages runs only through the call that it was traced for"
    call = outbox.sites[site]
    try:
        result = call.send(iter(operands), notes)
    finally:  # a stream or a handler may have called another optimized function
        _RUNNING.outbox, _RUNNING.sent, _RUNNING.notes = outbox, sent, notes
    if call.function is not None:
        sent.append((call, result))
    return [result] * len(types)


define(
    Definition(
        "message", lambda *_, site, types: list(types), _send, may_fail=True, effect=True, host=True
    )
)


class Replay:
    """Until it ends, this thread's calls of the functions are skipped as far as they were made."""

    def __init__(self, places: Sequence[Place], sent: Sequence[tuple[Site, Any]]) -> None:
        self._waiting, self._thread = collections.deque(sent), threading.get_ident()
        self._places = list(places)
        REPLAYS.append(self)
        for store, holder, key, function in places:
            store(holder, key, self._skipping(function))

    def _skipping(self, function: Any) -> Callable[..., Any]:
        def skipping(*args: Any, **kwargs: Any) -> Any:
            if self._waiting and threading.get_ident() == self._thread:
                site, result = self._waiting[0]
                owner = getattr(function, "__self__", args[0] if args else None)
                same = getattr(function, "__func__", function) is site.function
                here = sys._getframe(1).f_code.co_filename == site.file
                if same and here and (site.owner is None or site.owner is owner):
                    self._waiting.popleft()
                    if not self._waiting:
                        self.end()
                    return site.skip(result, function, args, kwargs)
            return function(*args, **kwargs)

        return skipping

    def end(self) -> None:
        while self._places:
            store, holder, key, function = self._places.pop()
            store(holder, key, function)
        if self in REPLAYS:
            REPLAYS.remove(self)
