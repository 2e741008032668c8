"""Differences, numerical derivatives and integrals."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from saturate.ir import scalar
from saturate.ir.elementwise import broadcast, result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.value import Value
from saturate.ops.numpy.joining import join
from saturate.ops.numpy.rearranging import spliced
from saturate.ops.numpy.registry import array, array_only, as_axes, as_axis, inexact, provides
from saturate.ops.numpy.shapes import expand_dims, ravel
from saturate.ops.numpy.sizes import conform, is_sequence, require, resized
from saturate.ops.numpy.slicing import along, narrow
from saturate.ops.numpy.warning import HEEDED, is_numpy_from


def _neighbours(a: Value, axis: int) -> tuple[Value, Value]:
    """Each element but the last along `axis`, and the one after it."""
    earlier, later = along(a, axis, slice(None, -1)), along(a, axis, slice(1, None))
    return narrow(a, axis, 0, later.shape[axis]) if earlier.shape != later.shape else earlier, later


@provides(np.diff)
def diff(
    a: Any, n: int = 1, axis: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    a = array_only(a)
    if (n := operator.index(n)) == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if not a.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = as_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        parts = [x for x in (prepend, a, append) if x is not None]
        a = join([x if x.ndim else broadcast(x, resized(a.shape, axis, 1)) for x in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@provides(np.ediff1d)
def ediff1d(ary: Value, to_end: Value | None = None, to_begin: Value | None = None) -> Value:
    earlier, later = _neighbours(ravel(ary), 0)
    parts = [ravel(x) for x in (to_begin, later - earlier, to_end) if x is not None]
    return join(parts, dtype=ary.dtype) if len(parts) > 1 else parts[0]


def _on_axis(line: Value, axis: int, ndim: int) -> Value:
    return expand_dims(line, [i for i in range(ndim) if i != axis])


def _slope(f: Value, axis: int, spacing: Any, edge_order: int) -> Value:
    """The derivative of the parabola through each point and its two nearest neighbours."""
    n, dtype = f.shape[axis], f.dtype
    require(n - edge_order - 1, "at least (edge_order + 1) elements are required for a gradient")
    if uneven := is_sequence(spacing):
        problem = "distances must be scalars, or as long as the corresponding dimension"
        spacing = _on_axis(diff(inexact(conform(array(spacing), (n,), problem))), axis, f.ndim)

    def points(start: Any, length: Any, count: int) -> tuple[list[Value], list[Any]]:
        """`count` successive stretches of `f`, and the steps between them."""
        steps = [
            narrow(spacing, axis, start + i, length) if uneven else spacing
            for i in range(count - 1)
        ]
        return [narrow(f, axis, start + i, length) for i in range(count)], steps

    def parabola(start: Any, length: Any, at: int) -> Value:
        (y0, y1, y2), (h, k) = points(start, length, 3)
        if at == 1 and not uneven:
            return (y2 - y0) / (2.0 * h)
        first, second = (y1 - y0) / h, (y2 - y1) / k
        return first + (second - first) * ((-h, h, h + 2 * k)[at] / (h + k))

    def chord(start: Any) -> Value:
        (y0, y1), (h,) = points(start, 1, 2)
        return (y1 - y0) / h

    ends = (
        (chord(0), chord(n - 2)) if edge_order == 1 else (parabola(0, 1, 0), parabola(n - 3, 1, 2))
    )
    return spliced([x.astype(dtype) for x in (ends[0], parabola(0, n - 2, 1), ends[1])], axis)


@provides(np.gradient)
def gradient(f: Value, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    over, spacings = as_axes(axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not is_sequence(spacings[0]):
        spacings *= len(over)
    if len(spacings) != len(over):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' must be 1 or 2")
    if f.dtype == bool and over:
        raise TypeError("numpy boolean subtract, the `-` operator, is not supported")
    slopes = [_slope(inexact(f), i, h, edge_order) for i, h in zip(over, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@provides(np.trapezoid)
def trapezoid(y: Value, x: Value | None = None, dx: Any = 1.0, axis: int = -1) -> Value:
    at = as_axis(axis, y.ndim)
    if x is not None:
        dx = _on_axis(diff(x), at, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    earlier, later = _neighbours(y, at)
    return (dx * (later + earlier) / 2.0).sum(axis)


@provides(np.unwrap)
def unwrap(p: Value, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Value:
    if p.ndim > 1 and is_numpy_from("2.6.0") and HEEDED.get():
        raise UnsupportedError("the order in memory of what unwrap gives is not known")
    steps, axis = diff(p, axis=axis), as_axis(axis, p.ndim)
    dtype = result_type(steps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    # A step of exactly half a period keeps its direction.
    ambiguous = (wrapped == -half) & (steps > 0) & (2 * half == period)
    correction = scalar.select(ambiguous, array(half, wrapped.dtype), wrapped) - steps
    small = abs(steps) < (period / 2 if discont is None else discont)
    offsets = scalar.select(small, array(0, correction.dtype), correction).cumsum(axis)
    later = _neighbours(p, axis)[1] + offsets
    return join([along(p, axis, slice(1)), later], axis, dtype=dtype, casting="unsafe")
