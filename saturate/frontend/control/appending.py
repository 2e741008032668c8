"""Lists that a counted loop appends to once a trip. The loop fills an array instead."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from saturate.frontend.arrays import views
from saturate.frontend.control import joins
from saturate.frontend.control.joins import Unstable
from saturate.frontend.control.loops import Loop, emit_loop
from saturate.frontend.control.snapshot import Holder, Slot, Snapshot
from saturate.frontend.state.memory import REGION, Memory, now
from saturate.frontend.state.recording import MAX_OPS, recording
from saturate.frontend.state.traced import NUMBERS, Array, Scalar, as_python, is_traced
from saturate.ir import primitives
from saturate.ir.builder import current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.program import symbols_in
from saturate.ir.types import Type


def _unsupported(*_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError(
        "a list that grows in a loop may only get one item a trip, and be read at [-1];"
        " fill an array instead"
    )


class _LooksBack(UnsupportedError):
    """The body reads a list's last item, which the loop must then carry."""


class _Tail(Holder):
    """What the body has in place of the list."""

    def __init__(self, items: list[Any], count: int, looks_back: bool) -> None:
        self.held = {"last": items[-1]} if items and looks_back else {}
        self.trips, self.builder, self.region = count, current(), REGION.get()
        self.rows: Any = None
        self.shared: set[Memory] = set()  # what is appended, if other names may reach it

    def begin(self, trip: Size) -> None:
        self.trip, self.body, self.began = trip, REGION.get(), now()
        self.item: Any = None

    def append(self, item: Any) -> None:
        kind = joins.varying(item) if is_traced(item) or type(item) in NUMBERS else None
        if REGION.get() is not self.body or self.item is not None or not kind:
            _unsupported()
        dtype, shape = kind.type
        if self.rows is None or self.rows.type != Type(dtype, (self.trips, *shape)):
            if not symbols_in(kind.type) <= current().root.argument_symbols:
                _unsupported()
            with self.builder.active():
                empty = primitives.empty((self.trips, *shape), dtype)
            self.rows = Array.new(empty, tuple(range(empty.ndim)) if kind.dense else None)
            self.rows.storage.region = self.region
        views.setitem(self.rows, as_python(self.trip), item)
        self.item, self.form, self.appended = item, kind.form, now()
        self.held.update(dict.fromkeys(self.held, item))

    def end(self, older: set[Memory], named: set[Memory]) -> None:
        """A row is a copy, which is right only if the appended array is never written again."""
        if self.item is None:
            _unsupported()
        memory = self.item.storage.aliases() if type(self.item) is Array else set()
        self.shared = memory if any(s in named or s.made < self.began for s in memory) else set()
        if any(s.stored > self.appended for s in memory):
            _unsupported()
        if self.shared and any(s.stored > self.began for s in older):
            _unsupported()

    def items(self) -> Iterator[Any]:
        for at in range(self.trips):
            item = views.getitem(self.rows, (at, ...) if self.form == "array" else at)
            item = Scalar(item.read().weakened()) if self.form == "python" else item
            recording().rows[id(item)] = item, self.rows, at
            yield item

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not int or key != -1:
            _unsupported()
        if not self.held:
            raise _LooksBack("a list that grows in a loop is read before it has an item")
        return self.held["last"]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return list

    __len__ = __iter__ = __contains__ = __eq__ = __repr__ = __array__ = _unsupported


def emit_appending(
    loop: Loop,
    lists: Sequence[list[Any]],
    state: Callable[[], Snapshot],
    assigned: Collection[Slot],
) -> None:
    """`emit_loop` for a body that makes these lists longer. `state()` takes a snapshot."""
    count = 0 if loop.count is None else operator.index(as_python(loop.count))
    if loop.go is not True or not 0 < count <= MAX_OPS // 2:
        _unsupported()
    before = state()
    for looks_back in False, True:
        tails = {id(items): _Tail(items, count, looks_back) for items in lists}
        places = {slot: x for slot, x in before.before.items() if id(x) in tails}
        for slot, items in places.items():
            slot.set(tails[id(items)])
        try:
            _emit(loop, lists, list(tails.values()), state, assigned)
            break
        except (_LooksBack, Unstable) as error:
            before.restore()
            if looks_back or isinstance(error, Unstable):
                raise
    if any(slot.get() is not tails[id(items)] for slot, items in places.items()):
        _unsupported()
    for slot, items in places.items():
        slot.set(items)
    after = state()
    if any(type(x) is _Tail for x in after.before.values()):
        _unsupported()
    for items in lists:
        tail = tails[id(items)]
        if tail.shared:
            tail.rows.storage.may_be(tail.shared | before.memory | after.memory)
        items += tail.items()


def _emit(
    loop: Loop,
    lists: Sequence[list[Any]],
    tails: Sequence[_Tail],
    state: Callable[[], Snapshot],
    assigned: Collection[Slot],
) -> None:
    def step(trip: Size) -> Any:
        older = state().memory
        for tail in tails:
            tail.begin(trip)
        if loop.step(trip) is not True:
            _unsupported()
        named = state().memory
        for tail in tails:
            outside = set(tail.body.outside if tail.body else ())
            tail.end(older | outside - {t.rows.storage for t in tails if t.rows is not None}, named)
        return True

    start = state()
    if any(map(start.reaches, lists)):
        _unsupported()
    emit_loop(replace(loop, step=step), start, assigned)
