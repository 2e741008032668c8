"""Comprehensions, and the builtins that run over a sequence, as loops."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.trees import leaves
from saturate.frontend.control import flow, lists, summing
from saturate.frontend.control.branches import branch, condition, negation
from saturate.frontend.control.comparing import compared
from saturate.frontend.control.flow import for_each
from saturate.frontend.control.lists import Growing
from saturate.frontend.control.sequences import Counted, as_counted, as_plain
from saturate.frontend.control.snapshot import Holder
from saturate.frontend.state.convert import front_end, real
from saturate.frontend.state.memory import now
from saturate.frontend.state.recording import Retrace, recording, refusal
from saturate.frontend.state.traced import Array, Mixed, as_python, is_traced
from saturate.ir import checks, primitives
from saturate.ir.errors import UnsupportedError
from saturate.ops.numpy.sizes import require

# With up to this many items a comprehension is unrolled: they are often of different shapes, or
# constants that Python needs.
_FEW = 32


class Sink(Holder):
    """Where a comprehension's items go. Rewritten code calls `each` for a `for`, and `take`."""

    def __init__(self, take: Callable[[Any], None], stopped: Any = None) -> None:
        self.take, self.stopped = flow.reaching(take, take, None), stopped
        self.held = {"take": take}

    def each(self, iterable: Any, body: Callable[[Any], None]) -> None:
        flow.for_loop(iterable, body, self.stopped, (), (), _FEW)


Comprehension = Callable[[Any, Sink], None]  # runs over its first iterable


def _collected(fill: Callable[[Sink], None]) -> Any:
    made = Growing.of(())
    fill(Sink(lambda item: made.append(item)))
    return list(made.rows.tail) if made.rows.is_plain else made


def comprehension(iterable: Any, run: Comprehension) -> Any:
    return lists.growable(_collected(functools.partial(run, iterable)), run.__code__)


def listed(fn: Any, /, *args: Any) -> Any:
    """`fn(*args)`, where the function is written `list`."""
    if real(fn) is not list:
        return fn(*map(as_plain, args))
    frame, counted = sys._getframe(1), as_counted(args[0]) if args else None
    if args and type(args[0]) is Growing:
        made = args[0].copy()
    elif counted and _is_long(counted):
        made = _mapped(lambda x: x, counted)
    else:
        made = list(*map(as_plain, args))
    return lists.growable(made, (frame.f_code, frame.f_lasti))


def _is_long(counted: Counted) -> bool:
    """Whether it has too many items to trace one by one, and they are not just constants."""
    size = counted.size()
    if counted.endless or (isinstance(size, int) and size <= _FEW):
        return False
    return not isinstance(size, int) or any(map(is_traced, leaves(counted.item(0))))


def _mapped(fn: Callable[[Any], Any], items: Any) -> Any:
    def fill(sink: Sink) -> None:
        for_each(items, lambda x: sink.take(fn(x)), fn)

    return _collected(fill)


def gathered(fn: Any, iterable: Any, run: Comprehension, written: Any, /, **kwargs: Any) -> Any:
    """`fn(generator, **kwargs)`. `written(iterable)` is the generator; a list has none."""
    kind, fill = real(fn), functools.partial(run, iterable)
    lazy = written is not None
    if kind is sum and not kwargs and recording().choices.loops.get(run.__code__) is not False:
        return _summed(fill, 0, None if lazy else run.__code__)
    if (kind is any or kind is all) and lazy and not kwargs:
        return _quantified(kind, fill)
    if not lazy or any(kind is eager for eager in (min, max, sorted, list, tuple)):
        made = _collected(fill)
        return lists.growable(made, run.__code__) if kind is list else fn(made, **kwargs)
    return fn(written(as_plain(iterable)), **kwargs)


def _summed(fill: Callable[[Sink], None], total: Any, site: Any = None) -> Any:
    """With a `site`, the items are those of a list, and so must not change before its end."""
    began, lost = now(), summing.NOTHING

    def add(item: Any) -> None:
        nonlocal total, lost
        memory = item.storage.aliases() if type(item) is Array and site else ()
        if any(storage.made < began < storage.stored for storage in memory):
            recording().choices.loops[site] = False
            raise Retrace
        total, lost = summing.added(total, lost, item)

    fill(Sink(add))
    return summing.corrected(total, lost)


def _quantified(kind: Any, fill: Callable[[Sink], None]) -> Any:
    decided: Any = False

    def test(item: Any) -> None:
        nonlocal decided
        decided = condition(item) if kind is any else negation(item)

    fill(Sink(test, flow.reaching(lambda: decided, test, None)))
    return decided if kind is any else negation(decided)


def _over(items: Any) -> Callable[[Sink], None]:
    return lambda sink: for_each(items, lambda x: sink.take(x), sink, sink.stopped)


def total(items: Any, start: Any) -> Any:
    return _summed(_over(items), start)


def quantify(kind: Any, items: Any) -> Any:
    return _quantified(kind, _over(items))


def contains(items: Any, x: Any) -> Any:
    def fill(sink: Sink) -> None:
        for_each(
            items,
            lambda item: sink.take(item is x or compared(operator.eq, item, x)),
            sink,
            sink.stopped,
        )

    found = _quantified(any, fill)
    if not isinstance(x, int | np.integer):  # Python finds a NaN by its identity
        for part in leaves(x):
            if is_traced(same := condition(part == part)):
                checks.check(same.read(), UnsupportedError, "a NaN is looked for in a list")
    return found


def best(kind: Any, items: Any, key: Any = None, **default: Any) -> Any:
    """`min` or `max`: the first item that no later one beats."""
    counted, beats = as_counted(items), operator.lt if kind is min else operator.gt
    if default.keys() - {"default"} or (counted is None and not (items := list(items))):
        return kind(items, key=key, **default)

    def search() -> Any:
        found = counted.item(0) if counted else items[0]
        score = key(found) if key else None

        def step(item: Any) -> None:
            rival = key(item) if key else None

            def take() -> None:
                nonlocal found, score
                found, score = item, rival

            test = compared(beats, rival, score) if key else compared(beats, item, found)
            branch(test, flow.reaching(take, step, None), flow.nothing)

        for_each(counted.rest() if counted else items[1:], step, key)
        return found

    if counted and default:
        some = as_python(counted.size()) > 0
        return branch(some, flow.reaching(search, key, None), lambda: default["default"])
    if counted:
        require(counted.size() - 1, f"{kind.__name__}() arg is an empty sequence", UnsupportedError)
    return search()


def ordered(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """`sorted`, by stable sorts of the keys' columns from the last to the first."""
    counted = as_counted(items)
    items = _mapped(lambda x: x, counted) if counted and _is_long(counted) else items
    items = items if type(items) is Growing and not items.rows.is_plain else list(items)
    keys = _mapped(key, items) if key else items
    if type(keys) is list and (len(keys) < 2 or not any(map(_is_data, leaves(keys)))):
        return [items[at] for at in sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)]
    items, keys = (x if type(x) is Growing else Growing.of(x) for x in (items, keys))
    rows = keys.settled()
    if not lists.is_sortable(rows.element):
        raise refusal("only numbers of one type, and tuples of them, can be sorted here")
    order = primitives.arange(items.rows.length)
    order = order[::-1] if reverse else order
    for column in reversed(rows.trimmed()):
        if column.dtype.kind == "f":
            checks.check((column == column).all(), UnsupportedError, "a NaN is sorted")
        with front_end(None):
            ranks = np.argsort(primitives.gather(column, [order]), kind="stable")
        order = primitives.gather(order, [ranks])  # type: ignore[list-item]
    order = order[::-1] if reverse else order
    return items.permuted(lambda x: primitives.gather(x, [order]), items.rows.length)


def _is_data(x: Any) -> bool:
    return type(x) is Mixed or (is_traced(x) and not lists.is_known(x))
