"""Changing an array's shape, the order of its axes or its dtype."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast, broadcast_shapes
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.value import Value
from saturate.ops.numpy.registry import array, as_axes, as_axis, provides
from saturate.ops.numpy.sizes import (
    as_integer,
    as_items,
    as_shape,
    as_size,
    conform,
    require,
    require_equal,
    shown,
)
from saturate.ops.numpy.warning import warns


@provides(np.astype)
def astype(x: Value, dtype: Any, *, copy: bool = True) -> Value:
    if x.dtype.kind == "c" and np.dtype(dtype).kind in "iuf":
        warns("Casting complex values to real discards the imaginary part")
    return scalar.cast(x, dtype)


@provides(np.shape)
def shape_of(a: Value) -> Shape:
    return a.shape


@provides(np.ndim)
def ndim(a: Value) -> int:
    return a.ndim


@provides(np.size)
def size(a: Value, axis: Any = None) -> Size:
    return expr.product(a.shape[i] for i in as_axes(axis, a.ndim))


def _target(total: Size, shape: Any) -> Shape:
    """The shape that a `reshape` asks for, with its negative size worked out."""
    given = [as_integer(n) for n in as_items(shape)]
    free = [isinstance(n, int) and n < 0 for n in given]
    if sum(free) > 1:
        raise ValueError("can only specify one unknown dimension")
    sizes = [1 if unknown else as_size(n) for n, unknown in zip(given, free, strict=True)]
    if any(free):
        rest = expr.product(sizes)
        require(rest - 1, "cannot reshape an array with an unknown dimension beside an empty one")
        sizes[free.index(True)] = expr.floor_div(total, rest)
    return tuple(sizes)


@provides(np.reshape)
def reshape(a: Value, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Value:
    target = _target(a.size, shape)
    if (total := expr.product(target)) != a.size:
        problem = f"cannot reshape array of size {expr.hint(a.size)} into shape {shown(target)}"
        require_equal(total, a.size, problem)
        if not IndexMap.reshape(a.shape, target).within(a.shape):
            flat = conform(reshape(a, a.size, order), (total,), problem)
            return reshape(flat, target, order)
    if order in ("C", "c", None) or (order in ("A", "K") and a.ndim < 2 > len(target)):
        return primitives.view(a, IndexMap.reshape(a.shape, target))
    if order in ("A", "K"):
        raise UnsupportedError(f"order={order!r} depends on how the array lies in memory")
    if order not in ("F", "f"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    mirrored = IndexMap.reshape(a.shape[::-1], target[::-1]).at(axes(target)[::-1])
    return primitives.view(a, IndexMap(target, mirrored[::-1]))


@provides(np.ravel)
def ravel(a: Value, order: str | None = "C") -> Value:
    return reshape(a, a.size, order)


@provides(np.transpose)
def transpose(a: Value, axes: Any = None) -> Value:
    if axes is not None and len(as_items(axes)) != a.ndim:
        raise ValueError("axes don't match array")
    order = range(a.ndim)[::-1] if axes is None else as_axes(axes, a.ndim)
    return primitives.view(a, IndexMap.transpose(a.shape, order))


@provides(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    order, i, j = list(range(a.ndim)), as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    order[i], order[j] = j, i
    return transpose(a, order)


@provides(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Value) -> Value:
    if x.ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {x.ndim}")
    return swapaxes(x, -1, -2)


@provides(np.moveaxis)
def moveaxis(a: Value, source: Any, destination: Any) -> Value:
    moved, places = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    if len(moved) != len(places):
        raise ValueError("`source` and `destination` must have the same number of elements")
    order = [i for i in range(a.ndim) if i not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


@provides(np.rollaxis)
def rollaxis(a: Value, axis: int, start: int = 0) -> Value:
    axis, start = as_axis(axis, a.ndim), start if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


@provides(np.expand_dims)
def expand_dims(a: Value, axis: Any) -> Value:
    rank = a.ndim + len(as_items(axis))
    new, sizes = as_axes(axis, rank), iter(a.shape)
    shape = tuple(1 if i in new else next(sizes) for i in range(rank))
    index = tuple(along for i, along in enumerate(axes(shape)) if i not in new)
    return primitives.view(a, IndexMap(shape, index))


@provides(np.squeeze)
def squeeze(a: Value, axis: Any = None) -> Value:
    if axis is None:
        axis = [i for i, n in enumerate(a.shape) if expr.equal(n, 1)]
    dropped = as_axes(axis, a.ndim) if a.ndim or axis not in (0, -1) else ()
    for i in dropped:
        problem = "cannot select an axis to squeeze out which has size not equal to one"
        require_equal(a.shape[i], 1, problem)
    return a[tuple(0 if i in dropped else slice(None) for i in range(a.ndim))]


def with_rank(a: Value, rank: int) -> Value:
    """`a` with leading axes of one element, up to `rank` axes."""
    return expand_dims(a, range(rank - a.ndim))


def _each(results: list[Value]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@provides(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _each([with_rank(array(a), 1) for a in arys])


@provides(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _each([with_rank(array(a), 2) for a in arys])


@provides(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    added = {0: (0, 1, 2), 1: (0, 2), 2: (2,)}
    return _each([expand_dims(a, added.get(a.ndim, ())) for a in map(array, arys)])


@provides(np.broadcast_to)
def broadcast_to(array: Value, shape: Any, subok: bool = False) -> Value:
    return broadcast(array, as_shape(shape))


@provides(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Value, ...]:
    arrays = [array(a) for a in args]
    shape = broadcast_shapes(*(a.shape for a in arrays))
    return tuple(broadcast(a, shape) for a in arrays)


def _mirrored(source: Shape, flipped: tuple[int, ...]) -> IndexMap:
    pairs = enumerate(zip(source, axes(source), strict=True))
    return IndexMap(source, tuple(n - 1 - i if at in flipped else i for at, (n, i) in pairs))


@provides(np.flip)
def flip(m: Value, axis: Any = None) -> Value:
    return primitives.view(m, _mirrored(m.shape, as_axes(axis, m.ndim)))


@provides(np.flipud)
def flipud(m: Value) -> Value:
    return flip(m, 0)


@provides(np.fliplr)
def fliplr(m: Value) -> Value:
    return flip(m, 1)


@provides(np.rot90)
def rot90(m: Value, k: int = 1, axes: Any = (0, 1)) -> Value:
    i, j = as_axes(axes, m.ndim)
    turns, order = operator.index(k) % 4, list(range(m.ndim))
    if turns % 2:
        order[i], order[j] = j, i
    mirror = _mirrored(m.shape, ((), (j,), (i, j), (i,))[turns])
    return primitives.view(m, IndexMap.transpose(m.shape, order).through(mirror))
