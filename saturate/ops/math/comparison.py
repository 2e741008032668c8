"""Comparisons, logic, and the functions that pick one of their operands."""

from __future__ import annotations

import builtins
import functools
from typing import Any

import numpy as np

from saturate.ir import scalar
from saturate.ir.elementwise import Elementwise, broadcast, elementwise, promote, promoted
from saturate.ir.errors import UnsupportedError
from saturate.ir.scalar import select
from saturate.ir.types import BOOL, I64
from saturate.ir.value import Value, as_value, implements, is_weak
from saturate.ops.math.floats import choose


def _compare(op: Elementwise, swap: bool, a: Any, b: Any, **options: Any) -> Value:
    """NumPy compares integers by value, whatever their types."""
    ufunc: Any = op.ufunc
    pair = [b, a] if swap else [a, b]
    pair = [x if type(x) in (int, float, complex) else as_value(x) for x in pair]
    for at, (x, other) in enumerate((pair, pair[::-1])):
        if not (isinstance(other, Value) and other.dtype.kind in "iu" and is_weak(x)):
            continue
        if isinstance(x, Value) and x.dtype == I64:
            pair[at] = x.weakened(False)
        elif type(x) is int and not np.iinfo(other.dtype).min <= x <= np.iinfo(other.dtype).max:
            side = 1 if x > 0 else -1
            return broadcast(as_value(ufunc(0, side) if at else ufunc(side, 0)), other.shape)
    a, b = promote(ufunc, *pair, **options)
    if a.dtype == b.dtype:
        return op(a, b)
    negative, answer = (a < 0, ufunc(-1, 0)) if a.dtype == I64 else (b < 0, ufunc(0, -1))
    return select(negative, as_value(answer), op(a.astype(np.uint64), b.astype(np.uint64)))


for _ufunc, _op in {
    np.equal: scalar.equal,
    np.not_equal: scalar.not_equal,
    np.less: scalar.less,
    np.less_equal: scalar.less_equal,
    np.greater: scalar.less,
    np.greater_equal: scalar.less_equal,
}.items():
    implements(_ufunc)(functools.partial(_compare, _op, _ufunc is not _op.ufunc))

promoted(np.logical_and)(lambda a, b: a.astype(BOOL) & b.astype(BOOL))
promoted(np.logical_or)(lambda a, b: a.astype(BOOL) | b.astype(BOOL))
promoted(np.logical_xor)(lambda a, b: a.astype(BOOL) ^ b.astype(BOOL))
promoted(np.logical_not)(lambda x: ~x.astype(BOOL))


@elementwise(np.isnan, kinds="fc")
def isnan(x: Value) -> Value:
    return x != x


@elementwise(np.isinf)
def isinf(x: Value) -> Value:
    return abs(x) == np.inf


@elementwise(np.isfinite)
def isfinite(x: Value) -> Value:
    return abs(x) < np.inf


isnan.on("biu")(lambda x: False)
isinf.on("biu")(lambda x: False)
isfinite.on("biu")(lambda x: True)


@elementwise(np.fmax, kinds="fc", derivative=scalar.maximum.derivative)
def fmax(a: Value, b: Value) -> Value:
    return select((a >= b) | isnan(b), a, b)


@elementwise(np.fmin, kinds="fc", derivative=scalar.minimum.derivative)
def fmin(a: Value, b: Value) -> Value:
    return select((a <= b) | isnan(b), a, b)


fmax.on("biu")(scalar.maximum)
fmin.on("biu")(scalar.minimum)


@elementwise(np.sign, derivative=lambda y, x: (None,))
def sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


sign.on("i")(lambda x: np.minimum(np.maximum(x, -1), 1))
sign.on("u")(lambda x: np.minimum(x, 1))


@elementwise(np.heaviside, derivative=lambda y, x, at_zero: (None, (x == 0).astype(y.dtype)))
def heaviside(x: Value, at_zero: Value) -> Value:
    return select(x == 0, at_zero, select(isnan(x), x, choose(x < 0, 0, 1, x)))


def _limit(bound: Any, end: int, inner: Elementwise) -> Any:
    """A bound of `clip`, where one at `end` or past it limits nothing."""
    if type(bound) is int:
        return None if (bound <= end if inner is scalar.maximum else bound >= end) else bound
    if is_weak(bound) and as_value(bound).dtype == I64 and abs(end) < 2**63 - 1:
        return inner(bound, end).weakened()
    return bound


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **options: Any,
) -> Value:
    x = as_value(a).weakened(False)
    low, high = a_min if min is None else min, a_max if max is None else max
    given, own = (low, high), x.dtype
    if x.dtype.kind in "iu":  # a Python integer past the end of the dtype's range is no limit
        low, high = (
            _limit(low, np.iinfo(x.dtype).min, scalar.maximum),
            _limit(high, np.iinfo(x.dtype).max, scalar.minimum),
        )
    if low is None:
        return np.positive(x, **options) if high is None else scalar.minimum(x, high, **options)
    if high is None:
        return scalar.maximum(x, low, **options)
    x, low, high = promote(np._core.umath.clip, x, low, high, **options)
    raised, top = scalar.maximum(x, low), given[1]
    if x.dtype != own and own.kind in "iu" and isinstance(top, Value) and top.weak:
        # The lower limit is of a wider type, and may lie beyond an upper one that is none.
        none = top.dtype.kind == "i" and top >= builtins.min(np.iinfo(own).max, 2**63 - 1)
        high = high if none is False else scalar.select(none, raised, high)
    return scalar.minimum(raised, high)


@implements(np.nan_to_num)
def nan_to_num(
    x: Value, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    if not copy:
        raise UnsupportedError("nan_to_num(copy=False) is not supported; assign its result")
    if x.dtype.kind == "c":
        parts = (nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        return scalar.make_complex(*parts)
    if x.dtype.kind != "f":
        return x
    largest = np.finfo(x.dtype).max
    result = choose(x == np.inf, largest if posinf is None else posinf, x, x)
    result = choose(x == -np.inf, -largest if neginf is None else neginf, result, x)
    return choose(isnan(x), nan, result, x)
