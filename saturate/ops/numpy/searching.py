"""Finding elements: by a condition, or by binary search in a sorted vector."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from saturate.ir import control, expr, primitives, scalar
from saturate.ir.composite import composite
from saturate.ir.elementwise import result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.types import F64, I64
from saturate.ir.value import Value
from saturate.ops.numpy import masking
from saturate.ops.numpy.joining import join, stack
from saturate.ops.numpy.registry import array, known, provides
from saturate.ops.numpy.shapes import ravel, reshape
from saturate.ops.numpy.sizes import conform, ensure, require
from saturate.ops.numpy.warning import give_way_if
from saturate.ops.routines.order import places_in_order

# Fewer steps or keys are quicker inside the loop that needs them, with no places stored.
_LONG_VECTOR, _MANY_KEYS = 32, 2048


@provides(np.flatnonzero)
def flatnonzero(a: Value) -> Value:
    return masking.flat_positions(ravel(a).astype(bool))


@provides(np.argwhere)
def argwhere(a: Value) -> Value:
    if not a.ndim:
        return argwhere(a[None])[:, :0]
    return stack(masking.positions(a.astype(bool)), 1)


def _sorts_before(a: Value, b: Value) -> Value:
    """The order of `np.sort`, in which NaN comes last."""
    return (a < b) | ((b != b) & (a == a)) if a.dtype.kind == "f" else a < b


@composite
def bisect(ordered: Value, keys: Value, right: bool) -> Value:
    """How many elements of a sorted vector come before each key, or with `right` not after it.

    The count is found bit by bit. Every key takes the same steps, so they run as one vector.
    """
    n = ordered.shape[0]

    def advance(count: Value, step: Any) -> Value:
        more = count + step
        last = primitives.gather(ordered, [more - 1])
        passed = ~_sorts_before(keys, last) if right else _sorts_before(last, keys)
        return scalar.select(passed & (more <= n), more, count)

    count = primitives.full(keys.shape, 0, I64)
    if (longest := expr.limits(n)[1]) is not None:
        for bit in reversed(range(longest.bit_length())):
            count = advance(count, 1 << bit)
        return count

    def halve(trip: Any, count: Value, left: Value) -> tuple[Value, list[Value]]:
        return left > 1, [advance(count, (left + 1) >> 1), left >> 1]

    return control.loop(halve, [count, array(n, I64)], go=array(n) > 0)[0]


def _places(ordered: Value, keys: Value, right: bool) -> Value:
    """`bisect`, by a routine where that takes too many steps to be worth fusing."""
    many = expr.hint(ordered.size) >= _LONG_VECTOR and expr.hint(keys.size) >= _MANY_KEYS
    if not many or ordered.dtype.kind == "b":
        return bisect(ordered, keys, right)
    return reshape(places_in_order(ordered, ravel(keys), right=right), keys.shape)


@provides(np.searchsorted)
def searchsorted(a: Value, v: Value, side: str = "left", sorter: Value | None = None) -> Value:
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if a.ndim != 1:
        raise ValueError("the array to search must be one-dimensional")
    if (dtype := result_type(a, v)).kind == "c":
        raise UnsupportedError("searching among complex numbers is not supported")
    if sorter is not None:
        a = a[conform(sorter, a.shape, "sorter.size must equal a.size")]
    dtype = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    return _places(a.astype(dtype), v.astype(dtype), side == "right")


@provides(np.digitize)
def digitize(x: Value, bins: Value, right: bool = False) -> Value:
    if x.dtype.kind == "c":
        raise TypeError("x may not be complex")
    if bins.ndim != 1:
        raise ValueError("bins must be one-dimensional")
    side, edges = "left" if right else "right", known(bins)
    rising, falling = (np.all(a <= b) for a, b in itertools.permutations((edges[:-1], edges[1:])))
    ensure(rising | falling, "bins must be monotonically increasing or decreasing")
    if not isinstance(rising, Value) and rising:
        return searchsorted(bins, x, side)
    places = searchsorted(scalar.select(array(rising), bins, bins[::-1]), x, side)
    return scalar.select(array(rising), places, bins.size - places)


def _interpolated(x: Value, xp: Value, fp: Value, count: Value) -> Value:
    """The line through the knots on either side of `x`, which has `count` knots at or below it."""
    x0, y0, x1, y1 = (primitives.gather(v, [at]) for at in (count - 1, count) for v in (xp, fp))
    slope = (y1 - y0) / (x1 - x0)
    # At a knot, adding -0.0 gives exactly y0, and leaves the gradient that of the line ahead.
    rise, at_knot = slope * (x - x0), x == x0
    line = scalar.select(at_knot, -(0.0 - rise), rise) + y0
    # Next to an infinite knot, the line is drawn from the other end.
    line = scalar.select(line == line, line, slope * (x - x1) + y1)
    level = (count == 0) | (count == xp.size) | ((line != line) & (y0 == y1))
    return scalar.select(level | (at_knot & (rise != rise)), y0, line)


@provides(np.interp)
def interp(
    x: Value,
    xp: Value,
    fp: Value,
    left: Value | None = None,
    right: Value | None = None,
    period: Any = None,
) -> Value:
    if "c" in x.dtype.kind + xp.dtype.kind:
        raise TypeError("Cannot cast array data from complex to dtype('float64')")
    if xp.ndim != 1 or fp.ndim != 1:
        raise ValueError("Data points must be 1-D sequences")
    require(xp.size - 1, "array of sample points is empty")
    fp = conform(fp, xp.shape, "fp and xp are not of the same length.")
    x, xp, fp = x.astype(F64), xp.astype(F64), fp.astype(np.promote_types(fp.dtype, F64))
    if period is not None:
        ensure(period != 0, "period must be a non-zero value")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = join([xp[-1:] - period, xp, xp[:1] + period]), join([fp[-1:], fp, fp[:1]])
    give_way_if(~(xp[1:] >= xp[:-1]), "NumPy's own search decides among knots that do not rise")
    # NumPy looks at the ends first, which shows if the knots fall.
    count = scalar.select(x < xp[0], 0, _places(xp, x, True))
    count = scalar.select(x > xp[-1], array(xp.size, I64), count)
    if fp.dtype.kind == "c":
        parts = (_interpolated(x, xp, part(fp), count) for part in (scalar.real, scalar.imag))
        result = scalar.make_complex(*parts)
    else:
        result = _interpolated(x, xp, fp, count)
    if left is not None:
        result = scalar.select(count == 0, left.astype(fp.dtype), result)
    if right is not None:
        result = scalar.select(x > xp[-1], right.astype(fp.dtype), result)
    # With one knot NumPy never looks for NaN.
    return result if xp.size == 1 else scalar.select(x == x, result, x.astype(fp.dtype))
