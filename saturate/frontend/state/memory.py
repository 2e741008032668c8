"""Mutable memory over immutable values, and how it crosses into loop bodies and branch arms."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from saturate.ir.builder import Builder
from saturate.ir.errors import Source, UnsupportedError, user_source
from saturate.ir.expr import Symbol
from saturate.ir.value import Value

REGION: ContextVar[Region | None] = ContextVar("region", default=None)

# A clock that orders the making of blocks and the writes to them.
now = itertools.count(1).__next__


class Memory:
    """A block of memory: the value that it holds at this point of the trace.

    `order` lists its axes from the outermost in memory, if that is not their own order. `twins`
    are blocks that may or may not be the same memory, which is known only at run time. After a
    write to one of them, this block is `stale`: what it holds is unknown.

    Where paths have met, `argument` tells at run time which of the caller's arrays this is: the
    number of its read, 0 for none, or -1 for a view of one.
    """

    __slots__ = (
        "__weakref__",
        "argument",
        "external",
        "made",
        "order",
        "region",
        "stale",
        "stored",
        "twins",
        "value",
    )

    def __init__(self, value: Value, order: tuple[int, ...] | None = None) -> None:
        self.value, self.order, self.region = value, order, REGION.get()
        self.made, self.stored = now(), 0
        self.external = False  # whether the caller can see it
        self.argument: Value | None = None
        self.twins: weakref.WeakSet[Memory] | None = None
        self.stale: Source | None = None

    def load(self) -> Value:
        if self.stale:
            raise UnsupportedError(
                "this write may or may not change another array that is used later",
                self.stale,
                instead="write to a .copy()",
            )
        self._enter(REGION.get())
        return self.value

    def store(self, value: Value) -> None:
        self._enter(REGION.get())
        self.value, self.stored = value, now()
        for twin in self.twins or ():
            twin.spoil()

    def spoil(self) -> None:
        self.stale = self.stale or user_source() or Source("<unknown>", 0)

    def aliases(self) -> set[Memory]:
        return {self, *(self.twins or ())}

    def may_be(self, others: Iterable[Memory]) -> None:
        for other in others:
            for one, two in (self, other), (other, self):
                if one is not two:
                    one.twins = one.twins or weakref.WeakSet()
                    one.twins.add(two)

    def _enter(self, region: Region | None) -> None:
        if self.region is region:
            return
        if region is None:
            raise UnsupportedError("an array was used outside the loop or branch that made it")
        self._enter(region.parent)
        region.outside[self] = self.value
        if region.repeats:
            self.value = region.builder.input(self.value.type)
        region.at_start[self], self.region = self.value, region


class Region:
    """A loop's body or a branch's arm while it is traced.

    A block of memory from outside is brought in when it is first touched: into a body that
    `repeats`, as a new input. Leaving the region puts the outer values back.
    """

    def __init__(self, builder: Builder, repeats: bool = False) -> None:
        self.parent, self.builder, self.repeats = REGION.get(), builder, repeats
        self.counter: Symbol | None = None  # of the loop
        self.outside: dict[Memory, Value] = {}
        self.at_start: dict[Memory, Value] = {}
        self.at_end: dict[Memory, Value] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        for storage, value in self.at_end.items():
            storage.value, storage.region = value, self
        token = REGION.set(self)
        try:
            with self.builder.active():
                yield
        finally:
            REGION.reset(token)
            for storage, value in self.outside.items():
                self.at_end[storage] = storage.value
                storage.value, storage.region = value, self.parent

    @property
    def written(self) -> list[Memory]:
        return [s for s, value in self.at_end.items() if value.var is not self.at_start[s].var]
