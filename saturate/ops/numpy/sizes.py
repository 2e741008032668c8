"""Sizes as arguments, and conditions on sizes: proved, assumed, or checked at run time."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from saturate.ir import checks, expr, scalar
from saturate.ir.builder import at_run_time
from saturate.ir.elementwise import broadcast, may_match
from saturate.ir.expr import Expr, Size
from saturate.ir.index import Shape
from saturate.ir.numbering import bind_once, producer
from saturate.ir.value import Value
from saturate.ops.numpy.registry import known

# What costs are predicted with when nothing is known of a run-time integer.
TYPICAL = 128

# Offsets and counts from data stay below this, so that sums of a few cannot overflow.
LARGEST = 2**61
TOO_LARGE = "an index, a count or an offset is too large"


def settled(condition: Size) -> bool | None:
    """Whether `condition >= 0`, or None if that depends on data or on a loop's counter."""
    if expr.nonnegative(condition):
        return True
    if expr.nonnegative(-condition - 1):
        return False
    if not at_run_time(condition):
        return expr.decide(condition)
    return None


def least(a: Size, b: Size) -> Size:
    """The minimum, without a `min` term wherever an assumption on the arguments avoids one."""
    if expr.nonnegative(a - b):
        return b
    ordered = settled(b - a)
    return expr.minimum(a, b) if ordered is None else a if ordered else b


def greatest(a: Size, b: Size) -> Size:
    return -least(-a, -b)


def require(condition: Size, message: str, error: type[Exception] = ValueError) -> None:
    """Raise unless `condition >= 0`: now if that is known, or else at run time."""
    holds = settled(condition)
    if holds is None:
        bind_once(condition, 0, None, 0, error, message)
    elif not holds:
        raise error(message)


def ensure(condition: Any, message: str, error: type[Exception] = ValueError) -> None:
    """Raise unless a boolean scalar holds: now if it is plain data, or else at run time."""
    if isinstance(condition, Value):
        checks.check(condition, error, message)
    elif not condition:
        raise error(message)


def require_equal(a: Size, b: Size, message: str, error: type[Exception] = ValueError) -> None:
    require(a - b, message, error)
    require(b - a, message, error)


def conform(x: Value, shape: Shape, message: str, error: type[Exception] = ValueError) -> Value:
    """`x` with `shape`, which must have the values of its own shape but may be spelt otherwise."""
    if x.ndim != len(shape) or not all(map(may_match, x.shape, shape)):
        raise error(message)
    for have, want in zip(x.shape, shape, strict=True):
        require_equal(have, want, message, error)
    return broadcast(x, shape)


def as_int64(x: Value, clamp: bool = False) -> Value:
    """Integers that keep their values. With `clamp`, those of 2^63 or more become 2^63 - 1."""
    if x.dtype == np.uint64:
        most = np.iinfo(np.int64).max
        if clamp:
            x = scalar.minimum(x, most)
        else:
            ensure((x <= most).all(), TOO_LARGE, OverflowError)
    return x.astype(np.int64)


def as_integer(x: Any, clamp: bool = False) -> Size | Value:
    """An integer argument: as a size where it is one, or else as an int64 scalar.

    With `clamp`, all that lie beyond any array's size are alike, as a slice's bounds are.
    """
    if isinstance(x, Expr):
        return x
    if isinstance(x, Value):
        if x.shape or x.dtype.kind not in ("iub" if x.weak else "iu"):
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        if x.constant is None:
            op = producer(x)
            return op.attrs["map"].index[0] if op and op.name == "iota" else as_int64(x, clamp)
        x = int(x.constant.array)
    if abs(n := operator.index(x)) > LARGEST and not clamp:
        raise OverflowError(TOO_LARGE)
    return max(-LARGEST, min(n, LARGEST))


def as_offset(x: Any, limit: int = LARGEST) -> Size:
    """An integer argument of either sign."""
    n = as_integer(x)
    if isinstance(n, int) and abs(n) > limit:
        raise OverflowError(TOO_LARGE)
    return bind_once(n, -limit, limit, 1, OverflowError, TOO_LARGE) if isinstance(n, Value) else n


def as_size(x: Any, message: str = "negative dimensions are not allowed") -> Size:
    if type(x) is bool or (isinstance(x, Value) and x.dtype == bool):
        raise TypeError("an integer is required")
    n = as_integer(x)
    if isinstance(n, Value):
        return bind_once(n, 0, None, TYPICAL, ValueError, message)
    holds = settled(n)
    if holds is None:
        return bind_once(n, 0, None, max(expr.hint(n), 1), ValueError, message)
    if not holds:
        raise ValueError(message)
    return n


def is_sequence(x: Any) -> bool:
    return isinstance(x, list | tuple | range) or getattr(x, "ndim", 0) > 0


def as_items(x: Any) -> list[Any]:
    """The items of a sequence or a vector, or a scalar as the only item."""
    return list(known(x)) if is_sequence(x) else [x]


def as_shape(x: Any) -> Shape:
    return tuple(map(as_size, as_items(x)))


def resized(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """`shape` with these sizes in place of the one at `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def shown(shape: Shape) -> str:
    """A shape as NumPy's messages write it."""
    return str(tuple(map(expr.hint, shape))).replace(" ", "")
