"""Taking, putting and choosing elements, and making indices. A `put` returns the new array."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.types import I64
from saturate.ir.value import Value, is_weak
from saturate.ops.numpy import masking
from saturate.ops.numpy.creation import meshgrid
from saturate.ops.numpy.indexing import as_mask, fitted, store
from saturate.ops.numpy.rearranging import resize
from saturate.ops.numpy.registry import array, as_axis, provides
from saturate.ops.numpy.shapes import broadcast_arrays, moveaxis, ravel, reshape
from saturate.ops.numpy.sizes import (
    LARGEST,
    TOO_LARGE,
    as_int64,
    as_shape,
    conform,
    ensure,
    least,
    require_equal,
    settled,
)
from saturate.ops.numpy.slicing import along, ramp


def _integers(indices: Any) -> Value:
    index = array(indices)
    if index.dtype.kind not in "biu" and (index.size != 0 or not isinstance(indices, list | tuple)):
        raise TypeError(f"Cannot cast array data from {index.dtype!r} to dtype('int64')")
    if index.dtype == np.uint64 and isinstance(indices, list | tuple):
        return as_int64(index)  # NumPy wraps those of an array, but not those of a list
    return index.astype(I64) if index.dtype.kind not in "iu" else index


def _by_mode(index: Value, n: Size, mode: str) -> Value:
    if not isinstance(mode, str):
        raise UnsupportedError("a mode must be given by its name")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if mode == "raise":
        return index
    index = index.astype(I64)
    return index % n if mode == "wrap" else scalar.minimum(scalar.maximum(index, 0), n - 1)


@provides(np.take)
def take(
    a: Value, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Value:
    a = ravel(a) if axis is None or not a.ndim else a
    axis = as_axis(axis or 0, a.ndim)
    index = _by_mode(_integers(indices), a.shape[axis], mode)
    if mode == "raise" or not settled(a.shape[axis] - 1):
        return along(a, axis, index)
    taken = primitives.gather(moveaxis(a, axis, 0), [index])
    return moveaxis(taken, range(index.ndim), range(axis, axis + index.ndim))


def _key_along(a: Value, indices: Value, axis: int) -> tuple[Value, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    axis = as_axis(axis, a.ndim)
    lines = (tuple(n if i == at else 1 for i in range(a.ndim)) for at, n in enumerate(a.shape))
    return tuple(indices if at == axis else ramp(line, at) for at, line in enumerate(lines))


@provides(np.take_along_axis)
def take_along_axis(arr: Value, indices: Value, axis: int | None = -1) -> Value:
    a = ravel(arr) if axis is None else arr
    return a[_key_along(a, indices, axis or 0)]


@provides(np.put_along_axis)
def put_along_axis(arr: Value, indices: Value, values: Any, axis: int | None) -> Value:
    a = ravel(arr) if axis is None else arr
    return reshape(store(a, _key_along(a, indices, axis or 0), values), arr.shape)


@provides(np.put)
def put(a: Value, ind: Any, v: Any, mode: str = "raise") -> Value:
    index, values = ravel(_by_mode(_integers(ind), a.size, mode)), array(v, a.dtype)
    if values.size == 0:
        return a
    return reshape(store(ravel(a), index, resize(values, index.shape)), a.shape)


def _mask_like(a: Value, mask: Value) -> Value:
    require_equal(mask.size, a.size, "mask and data must be the same size")
    return reshape(mask.astype(bool), a.shape)


@provides(np.putmask)
def putmask(a: Value, mask: Value, values: Any) -> Value:
    mask, values = _mask_like(a, mask), array(values, a.dtype)
    return a if values.size == 0 else scalar.select(mask, resize(values, a.shape), a)


@provides(np.place)
def place(arr: Value, mask: Value, vals: Any) -> Value:
    mask, values = _mask_like(arr, mask), ravel(array(vals, arr.dtype))
    if not values.size > 0:
        ensure(~mask.any(), "Cannot insert from an empty array!")
        return arr
    rank = (ravel(mask).cumsum() - 1) % values.size
    return scalar.select(mask, reshape(primitives.gather(values, [rank]), arr.shape), arr)


@provides(np.copyto)
def copyto(dst: Value, src: Any, casting: Any = "same_kind", where: Any = True) -> Value:
    dtype = result_type(dst, src) if is_weak(src) else array(src).dtype
    if not np.can_cast(dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast from {dtype!r} to {dst.dtype!r} according to {casting!r}")
    value = fitted(array(src, dst.dtype), dst.shape)
    return value if where is True else scalar.select(as_mask(where, dst.shape), value, dst)


@provides(np.fill_diagonal)
def fill_diagonal(a: Value, val: Any, wrap: bool = False) -> Value:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    for n in a.shape[1:] if a.ndim > 2 else ():
        require_equal(n, a.shape[0], "All dimensions of input must be of equal length")
    values = array(val, a.dtype)
    if values.size == 0:
        return a
    if wrap and a.ndim == 2:
        key = slice(None, None, a.shape[1] + 1)
        return reshape(store(ravel(a), key, resize(values, ravel(a)[key].shape)), a.shape)
    shape = (least(*a.shape[:2]),)
    return primitives.update(a, resize(values, shape), IndexMap(shape, axes(shape) * a.ndim))


@provides(np.compress)
def compress(condition: Value, a: Value, axis: int | None = None, out: None = None) -> Value:
    if condition.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    a = ravel(a) if axis is None or not a.ndim else a
    axis, mask = as_axis(axis or 0, a.ndim), condition.astype(bool)
    return along(a, axis, mask if mask.size == a.shape[axis] else masking.flat_positions(mask))


@provides(np.extract)
def extract(condition: Value, arr: Value) -> Value:
    return compress(ravel(condition), arr)


@provides(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Value:
    conditions, choices = [array(c) for c in condlist], list(choicelist)
    if len(conditions) != len(choices) or not choices:
        raise ValueError("there must be one choice for each condition, and at least one")
    if any(condition.dtype != bool for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    dtype = result_type(*choices, default)
    if not all(np.can_cast(array(choice).dtype, dtype, "same_kind") for choice in choices):
        raise TypeError(f"a Python integer cannot be a choice among arrays of {dtype}")
    result = array(default).astype(dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = scalar.select(condition, array(choice).astype(dtype), result)
    return result


@provides(np.choose)
def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Value:
    options = list(choices)
    if not options:
        raise ValueError("0-length sequence.")
    if array(a).dtype == np.uint64:
        raise TypeError("Cannot cast array data from dtype('uint64') to dtype('int64')")
    index, dtype = _by_mode(_integers(a), len(options), mode), result_type(*options)
    if mode == "raise":
        ensure(((index >= 0) & (index < len(options))).all(), "invalid entry in choice array")
    result, index = broadcast_arrays(array(options[0], dtype), index)
    for i, option in enumerate(options[1:], 1):
        result = scalar.select(index == i, array(option, dtype), result)
    return result


@provides(np.ix_)
def ix_(*args: Any) -> tuple[Value, ...]:
    lines = [array(x, I64 if isinstance(x, list | tuple) and not x else None) for x in args]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("Cross index must be 1 dimensional")
    lines = [masking.flat_positions(x) if x.dtype == bool else x for x in lines]
    return meshgrid(*lines, sparse=True, indexing="ij")


def _direction(order: str) -> int:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return 1 if order == "C" else -1


def _dimensions(shape: Any) -> Shape:
    """The shape of an array that is never made, and so is not known to fit in memory."""
    sizes = as_shape(shape)
    ensure(math.prod(n * 1.0 for n in sizes) < LARGEST, TOO_LARGE)
    return sizes


@provides(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Value, ...]:
    flat, sizes, way = _integers(indices).astype(I64), _dimensions(shape), _direction(order)
    ensure(((flat >= 0) & (flat < expr.product(sizes))).all(), "an index is out of bounds")
    return masking.coordinates(flat, sizes[::way])[::way]


@provides(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Value:
    indices, sizes = [_integers(i).astype(I64) for i in multi_index], _dimensions(dims)
    modes = mode if isinstance(mode, list | tuple) else [mode] * len(sizes)
    if not len(indices) == len(sizes) == len(modes):
        raise ValueError(f"multi_index and mode must be sequences of length {len(sizes)}")
    flat = array(0)
    for index, n, how in list(zip(indices, sizes, modes, strict=True))[:: _direction(order)]:
        index = _by_mode(index, n, how)
        ensure(((index >= 0) & (index < n)).all(), "invalid entry in coordinates array")
        flat = flat * n + index
    return flat


@provides(np.diag_indices_from)
def diag_indices_from(arr: Value) -> tuple[Value, ...]:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    conform(arr, arr.shape[:1] * arr.ndim, "All dimensions of input must be of equal length")
    return (primitives.arange(arr.shape[0]),) * arr.ndim


def _triangle_indices(function: Any) -> Any:
    def indices_from(arr: Value, k: int = 0) -> tuple[Value, ...]:
        if arr.ndim != 2:
            raise ValueError("input array must be 2-d")
        rows, k, columns = map(operator.index, (arr.shape[0], k, arr.shape[1]))
        return tuple(map(array, function(rows, k, columns)))

    return indices_from


provides(np.tril_indices_from)(_triangle_indices(np.tril_indices))
provides(np.triu_indices_from)(_triangle_indices(np.triu_indices))
