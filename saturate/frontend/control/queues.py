"""Heaps and first-in, first-out queues, on lists of run-time length."""

from __future__ import annotations

import collections
import functools
import heapq
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from saturate.calls.trees import leaves
from saturate.frontend.control import flow
from saturate.frontend.control.branches import condition
from saturate.frontend.control.comparing import compared, is_real
from saturate.frontend.control.lists import Growing, is_known
from saturate.frontend.control.snapshot import Holder, must_grow
from saturate.frontend.state import convert
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Deferred, Scalar, as_python, in_traced_code, truth
from saturate.ir.errors import user_source
from saturate.ir.numbering import bind_once
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value

_SPARE = 1024  # items that a queue may keep after they were taken


def _length(items: Growing) -> Any:
    return as_python(items.rows.length)


def _repeat(test: Callable[[], Any], step: Callable[[], None]) -> None:
    """A `while` loop that changes the variable `at`."""
    site = user_source(), step.__code__
    test, step = (flow.reaching(block, None, site) for block in (test, step))
    recording().choices.loops.setdefault(site, True)  # finding that out would take another trace
    flow.while_loop(test, step, None, (), ["at"])


def _less(a: Any, b: Any, wanted: Any) -> Any:
    """`wanted and a < b`. Only numbers are compared when it is not wanted."""
    if all(map(is_real, leaves((a, b)))):
        return wanted & condition(compared(operator.lt, a, b))
    return flow.both(wanted, lambda: compared(operator.lt, a, b))


def _rise(heap: Growing, at: Any, item: Any) -> None:
    """Put an item in the free place `at`, or above it."""

    def beats_parent() -> Any:
        return _less(item, heap[(at - 1) // 2], at > 0)

    def step() -> None:
        nonlocal at
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2

    _repeat(beats_parent, step)
    heap[at] = item


def _replace_first(heap: Growing, item: Any) -> Any:
    """In `heapq`'s own order: the free place sinks to a leaf, and the item rises from there."""
    first, at, end = heap[0], 0, _length(heap)

    def step() -> None:
        nonlocal at
        left = 2 * at + 1
        right = left + (left + 1 < end)
        child = right - _less(heap[left], heap[right], left < right)
        heap[at] = heap[child]
        at = child

    _repeat(lambda: 2 * at + 1 < end, step)
    _rise(heap, at, item)
    return first


def _push(heap: Growing, item: Any) -> None:
    heap.append(item)
    _rise(heap, _length(heap) - 1, item)


def _pop(heap: Growing) -> Any:
    last = heap.pop()
    rest = flow.reaching(lambda: _replace_first(heap, last), None, None)
    return flow.branch(_length(heap) > 0, rest, lambda: last)


def _on_heap(function: Any, ours: Callable[..., Any], /, *args: Any) -> Any:
    if args and any(type(x) is Scalar and not is_known(x) for x in leaves(args)):
        must_grow(args[0])
    return (ours if args and type(args[0]) is Growing else function)(*args)


HEAPS = {
    function: functools.partial(_on_heap, function, ours)
    for function, ours in (
        (heapq.heappush, _push),
        (heapq.heappop, _pop),
        (heapq.heapreplace, _replace_first),
    )
}


class Queue(Holder, Deferred):
    """A `deque` that grows at its right end. Items that were taken at the left are dropped once
    they outnumber the rest, so that each is moved about once."""

    def __init__(self, items: Any) -> None:
        self.held = {"items": Growing.of([]), "taken": 0}
        self.extend(items)

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return collections.deque
        if in_traced_code(1) and name not in ("append", "extend", "popleft"):
            Queue.operand(self)
        return object.__getattribute__(self, name)

    def append(self, item: Any, /) -> None:
        self.held["items"].append(item)

    def extend(self, items: Any, /) -> None:
        self.held["items"].extend(items)

    def popleft(self) -> Any:
        item = self.held["items"][self.held["taken"]]
        self.held["taken"] += 1
        if not self.held["items"].rows.is_plain:
            wasteful = self.held["taken"] > self.__saturate_len__() + _SPARE
            flow.branch(
                wasteful, flow.reaching(lambda: self._drop_taken(), None, None), flow.nothing
            )
        return item

    def _drop_taken(self) -> None:
        items, taken = self.held["items"], as_value(convert.sized(self.held["taken"]), I64)
        items.drop_first(bind_once(taken, 0, items.settled().capacity, _SPARE))
        self.held["taken"] = 0

    def __saturate_len__(self) -> Any:
        return _length(self.held["items"]) - self.held["taken"]

    def truth(self) -> bool | Value:
        return truth(self.__saturate_len__() > 0)

    def operand(self, *_: Any) -> NoReturn:
        raise refusal(
            "where its length depends on data, a deque has only append, extend and popleft"
        )

    __len__ = __iter__ = __contains__ = __getitem__ = __eq__ = __ne__ = __repr__ = operand
    __copy__ = __reduce_ex__ = operand
    __hash__ = None  # type: ignore[assignment]


def deque(iterable: Any = (), maxlen: Any = None) -> Any:
    """Python's own, until a trace has met it where control depends on data."""
    trace = recording()
    key = trace.choices.maker((user_source(), collections.deque))
    if maxlen is None and key in trace.choices.growing:
        return Queue(iterable)
    made = collections.deque(iterable, maxlen)
    if maxlen is None:
        trace.list_sites[id(made)] = made, key
    return made
