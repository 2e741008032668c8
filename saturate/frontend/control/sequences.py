"""What a `for` runs over, where a loop's counter can index it: ranges, arrays, `zip` and such."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.frontend.arrays import views
from saturate.frontend.arrays.dispatch import function_call
from saturate.frontend.arrays.views import getitem
from saturate.frontend.control.joins import PerhapsNone
from saturate.frontend.state.convert import real
from saturate.frontend.state.recording import refusal
from saturate.frontend.state.traced import (
    Array,
    Scalar,
    as_index,
    as_python,
    as_size,
    is_traced,
    settled,
    term_of,
    truth,
)
from saturate.ir import expr
from saturate.ir.builder import at_run_time
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, unflatten
from saturate.ir.numbering import bind_once

# The length of `itertools.count()`: more trips than any program lives to make.
ENDLESS = 1 << 48


class Counted(NamedTuple):
    """A sequence that a loop's counter can index. `has(k)` is whether it surely has item `k`."""

    size: Callable[[], Size]
    item: Callable[[Any], Any]
    has: Callable[[int], bool]
    plain: Callable[[], Any]
    endless: bool = False  # then its size is not its true one

    def rest(self) -> Counted:
        """Without the first item."""
        return self._replace(
            size=lambda: self.size() - 1,
            item=lambda i: self.item(i + 1),
            has=lambda k: self.has(k + 1),
            plain=lambda: itertools.islice(self.plain(), 1, None),
        )


class Indexable:
    """A stand-in that may be such a sequence."""

    def counted(self) -> Counted | None:
        raise NotImplementedError


def _surely(test: Callable[[], Any]) -> bool:
    return truth(test()) is True


def _endless(start: int, step: int, plain: Callable[[], Any]) -> Counted:
    return Counted(lambda: ENDLESS, lambda i: start + step * i, lambda k: True, plain, True)


def _range(*args: Any) -> Counted:
    args = tuple(settled(as_index(x.operand() if type(x) is PerhapsNone else x)) for x in args)
    start, stop, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
    range(*(1 if is_traced(x) else x for x in args))  # for Python's own errors
    if not (forward := bool(step > 0)) and not step < 0:
        range(0, 0, 0)
    plain = type(start) is int is type(step) and abs(start) < ENDLESS and 0 < step <= 1 << 12
    if plain and (term := term_of(stop)) and term.example >= 1 << 61 and stop >= 1 << 61:
        return _endless(start, step, lambda: range(*args))

    @functools.cache
    def sizes() -> tuple[Size, Size, Size]:
        stride, sign = as_size(step), 1 if forward else -1
        if not expr.nonnegative(sign * stride - 1):  # a divisor must be known to be positive
            stride = sign * bind_once(sign * stride, 1, None, max(abs(expr.hint(stride)), 1))
        return as_size(start, True), as_size(stop, True), stride

    def size() -> Size:
        first, last, stride = sizes()
        return (
            expr.ceil_div(last - first, stride) if forward else expr.ceil_div(first - last, -stride)
        )

    return Counted(
        size,
        lambda i: as_python(sizes()[0] + sizes()[2] * as_size(i)),
        lambda k: _surely(lambda: start + k * step < stop if forward else start + k * step > stop),
        lambda: range(*args),
    )


def positions(fn: Any, /, *args: Any) -> Any:
    """`fn(*args)` in a subscript. A range whose ends are symbols is as good as an array there."""
    symbolic = any(type(x) is Scalar and not x.term for x in map(settled, args))
    if real(fn) is range and symbolic and all(x.__class__ is int for x in args):
        return function_call(np.arange, *args)
    return fn(*args)


def elements(array: Array, make: Callable[[tuple[Any, ...]], Any]) -> Counted:
    """`make(index)` for each index of an array, in row-major order."""
    shape = array.type.shape
    indices = _product([_range(as_python(n)) for n in shape], lambda: None)
    return indices._replace(
        item=lambda i: make(indices.item(i)),
        plain=lambda: map(make, np.ndindex(*map(operator.index, shape))),
    )


def _read_in_memory_order(array: Array) -> Counted:
    """What `np.nditer` gives: arrays of no axes, which cannot be written."""
    order = views.order_for(array, "K")
    if order is None or not array.is_dense(order) or not _surely(lambda: array.size > 0):
        raise refusal("np.nditer compiles only over one contiguous array, for reading")
    ordered = array.through(IndexMap.transpose(array.type.shape, order), False)
    return elements(ordered, lambda index: getitem(ordered, (*index, ...)))


def as_counted(x: Any) -> Counted | None:
    if issubclass(type(x), Indexable):
        return type(x).counted(x)
    if type(x) is PerhapsNone:
        return as_counted(x.operand())
    if type(x) is range:
        return _range(x.start, x.stop, x.step)
    n = x.__saturate_rows__() if hasattr(type(x), "__saturate_rows__") else None
    if type(x) is Array and x.type.shape:
        n = x.type.shape[0]
    if n is not None:
        return Counted(
            lambda: n,
            lambda i: getitem(x, i) if type(x) is Array else x[i],
            lambda k: _surely(lambda: as_python(n) > k),
            lambda: x,
        )
    return x if type(x) is Counted else None


def as_plain(x: Any) -> Any:
    return x.plain() if type(x) is Counted else x


def sequence(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`fn(*args)` as what a `for` runs over. Some builtins give sequences that can be indexed."""

    def plain() -> Any:
        return fn(*map(as_plain, args), **kwargs)

    kind = real(fn)
    if kind is range and 1 <= len(args) <= 3 and not kwargs:
        return _range(*args)
    if (
        kind is itertools.count
        and len(args) <= 2
        and not kwargs
        and all(type(x) is int for x in args)
    ):
        return _endless(args[0] if args else 0, args[1] if len(args) > 1 else 1, plain)
    if kind is np.ndindex and args and not kwargs:
        extents = args[0] if type(args[0]) is tuple else args
        return _product([_range(n) for n in extents], plain)
    if (kind is np.ndenumerate or kind is np.nditer) and len(args) == 1 and not kwargs:
        if kind is np.nditer:
            return _read_in_memory_order(args[0]) if type(args[0]) is Array else plain()
        array = views.asarray(as_plain(args[0]))
        return elements(array, lambda index: (index, getitem(array, index)))
    parts: Any = [as_counted(x) for x in (args[:1] if kind is enumerate else args)]
    if (
        not parts
        or None in parts
        or (kind not in (enumerate, zip) and any(p.endless for p in parts))
    ):
        return plain()
    first = parts[0]
    if kind is enumerate:
        offset = (*args[1:], kwargs.get("start", 0))[0]
        return first._replace(item=lambda i: (i + offset, first.item(i)), plain=plain)
    if kind is reversed:
        return first._replace(
            item=lambda i: first.item(as_python(first.size() - 1 - as_size(i))), plain=plain
        )
    if kind is zip and (not kwargs.get("strict") or len({part.size() for part in parts}) == 1):
        return Counted(
            lambda: functools.reduce(least, (part.size() for part in parts)),
            lambda i: tuple(part.item(i) for part in parts),
            lambda k: all(part.has(k) for part in parts),
            plain,
            all(part.endless for part in parts),
        )
    return _product(parts, plain) if kind is itertools.product and not kwargs else plain()


def _product(parts: Sequence[Counted], plain: Callable[[], Any]) -> Counted:
    def shape() -> tuple[Size, ...]:
        return tuple(-least(-part.size(), 0) for part in parts)

    def item(i: Any) -> tuple[Any, ...]:
        index = unflatten(as_size(i), shape())
        return tuple(part.item(as_python(at)) for part, at in zip(parts, index, strict=True))

    def size() -> Size:
        return expr.product(shape())

    return Counted(size, item, lambda k: _surely(lambda: as_python(size()) > k), plain)


def least(a: Size, b: Size) -> Size:
    if not at_run_time(a - b):
        return a if expr.decide(b - a) else b
    return expr.minimum(a, b)
