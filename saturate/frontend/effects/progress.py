"""A `for` over `tqdm(...)` or `trange(...)`. The loop is compiled, and moves the bar at times."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from saturate.calls.sending import Site
from saturate.frontend.control.branches import branch
from saturate.frontend.control.sequences import Counted, as_counted, as_plain, sequence
from saturate.frontend.effects.messages import Messages
from saturate.frontend.effects.text import Template
from saturate.frontend.state import purity
from saturate.frontend.state.traced import Array, Scalar, as_python
from saturate.ir.types import I64, Type
from saturate.ir.value import as_value

_SECONDS = 0.05  # between two moves; tqdm draws at most every 0.1 s


class Bar:
    """One bar of one trace. At run time it stands in the call's notes, under its number."""

    def __init__(self, messages: Messages, function: Any, total: Any, settings: Any) -> None:
        self.messages, self.total, self.number = messages, total, len(messages.sites)
        self.trip, self.due = (Array.new(as_value(n, I64), None) for n in (-1, 1))
        objects = {"file": messages.fixed(settings.pop("file", None))}
        template, number = Template(({"total": total} | settings,)), self.number
        make, kind = template.make, function if isinstance(function, type) else None

        def begin(data: Iterator[np.ndarray], notes: dict[int, Any]) -> Any:
            made = kind or function.__globals__["tqdm"]
            notes[number] = made(**make(data)[0], **objects)
            notes[number].moved_at = time.perf_counter()
            return notes[number]

        file = sys._getframe(3).f_code.co_filename
        messages.emit(Site(begin, function, file, skip=_again), template)

    def reach(self, trip: Any) -> None:
        """At the start of a trip."""
        self.trip.write(as_value(trip.read() if type(trip) is Scalar else trip, I64))
        branch(Scalar(self.trip.read() >= self.due.read()), self._move, lambda: None)

    def _move(self) -> None:
        number = self.number

        def move(data: Iterator[np.ndarray], notes: dict[int, Any]) -> int:
            bar, trip, now = notes[number], int(next(data)), time.perf_counter()
            step, seconds = trip - bar.n, max(now - bar.moved_at, 1e-9)
            bar.update(step)
            bar.moved_at = now
            return trip + max(min(int(step * _SECONDS / seconds), 8 * step), 1)

        template = Template(Scalar(self.trip.read()))
        self.due.write(*self.messages.emit(Site(move, None, ""), template, Type(I64, ())))

    def close(self) -> None:
        number, template = self.number, Template((Scalar(self.trip.read()), self.total))
        make = template.make

        def close(data: Iterator[np.ndarray], notes: dict[int, Any]) -> None:
            bar, (trip, total) = notes.pop(number), make(data)
            bar.n = int(total if trip + 1 == total else max(trip, 0))  # a `break` ends no trip
            bar.close()

        self.messages.emit(Site(close, None, ""), template)


def _again(bar: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """When Python makes the call anew, a bar that was finished stays as it is."""
    return function(*args, **kwargs | ({"disable": True} if bar.leave is not False else {}))


def watched(messages: Messages, fn: Any, args: Any, kwargs: Any) -> tuple[Any, Bar | None]:
    """What a `for` runs over in place of `fn(*args, **kwargs)`, and the bar that it moves."""
    function = messages.recording.environment.original(fn)
    if purity.module_of(function).partition(".")[0] != "tqdm" or not args:
        return sequence(fn, *args, **kwargs), None
    if isinstance(function, type):
        items, settings = args[0], dict(zip(("desc", "total", "leave"), args[1:], strict=False))
    else:
        items, settings = sequence(range, *args), {}
    if kwargs.get("disable") is True:
        return items, None
    counted = as_counted(items)
    total = as_python(counted.size()) if counted else len(items)
    bar = Bar(messages, function, branch(total > 0, lambda: total, lambda: 0), settings | kwargs)

    def plain() -> Iterator[Any]:
        for trip, item in enumerate(as_plain(items)):
            bar.reach(trip)
            yield item

    def item(trip: Any) -> Any:
        assert isinstance(counted, Counted)
        bar.reach(trip)
        return counted.item(trip)

    return counted._replace(item=item, plain=plain) if counted else plain(), bar
