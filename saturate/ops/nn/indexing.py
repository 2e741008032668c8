"""Ops that read or write at computed positions. An index out of range is an IndexError."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from saturate.ir import checks, expr, primitives
from saturate.ir.composite import composite, dispatch
from saturate.ir.elementwise import broadcast, broadcast_shapes
from saturate.ir.expr import Size
from saturate.ir.types import F32, I64
from saturate.ir.value import Value, as_value
from saturate.ops.nn.conventions import reduced, reshaped
from saturate.ops.numpy.indexing import checked
from saturate.ops.numpy.sizes import conform
from saturate.ops.numpy.slicing import narrow, positions
from saturate.ops.stop import stop_gradient

__all__ = [
    "embedding",
    "gather_nd",
    "index_sample",
    "index_select",
    "kthvalue",
    "masked_select",
    "one_hot",
    "scatter",
    "scatter_nd_add",
    "topk",
]


def _positions(index: Value, extent: Size, wrap: bool = True) -> Value:
    """Checked int64 indices into an axis. With `wrap`, negative ones count from its end."""
    if index.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {index.dtype}")
    if not wrap:
        lowest = reduced(index.astype(I64), "minimum", None, keepdim=False)
        checks.bind(lowest, 0, None, 0, IndexError, "the id {} is negative")
    return checked(index, extent)


def _coordinates(x: Value, index: Value) -> list[Value]:
    """The last axis of `index`, as one array of positions for each leading axis of `x`."""
    if not index.ndim or not 0 < index.shape[-1] <= x.ndim:
        raise ValueError(f"an index of the shape {index.shape} cannot address the shape {x.shape}")
    return [_positions(index[..., i], x.shape[i]) for i in range(index.shape[-1])]


def _vector(index: Value) -> Value:
    if index.ndim > 1 and index.shape[1:] != (1,):
        raise ValueError(f"index must be a vector, not of the shape {index.shape}")
    return reshaped(index, (index.size,))


@composite
def index_select(x: Value, index: Value, axis: int = 0) -> Value:
    """The slices along `axis` at a vector of positions."""
    at = normalize_axis_index(axis, x.ndim)
    picked = primitives.gather(x.swapaxes(0, at), [_positions(_vector(index), x.shape[at])])
    return picked.swapaxes(0, at)


@composite
def index_sample(x: Value, index: Value) -> Value:
    """result[i, j] = x[i, index[i, j]]."""
    if (x.ndim, index.ndim) != (2, 2) or not expr.equal(x.shape[0], index.shape[0]):
        raise ValueError(f"index_sample takes shapes (n, m) and (n, k), not {x.shape, index.shape}")
    rows = broadcast(primitives.arange(index.shape[0])[:, None], index.shape)
    return primitives.gather(x, [rows, _positions(index, x.shape[1])])


@composite
def embedding(x: Value, weight: Value, padding_idx: int | None = None) -> Value:
    """The rows of `weight` at the ids `x`. The id `padding_idx` gives zeros, and no gradient."""
    if weight.ndim != 2:
        raise ValueError(f"weight must be a matrix, not of the shape {weight.shape}")
    count = weight.shape[0]
    ids = _positions(x, count, wrap=False)
    rows = primitives.gather(weight, [ids])
    if padding_idx is None:
        return rows
    if not -count <= padding_idx < count:
        raise ValueError(f"padding_idx {padding_idx} is not one of {count} rows")
    padding = padding_idx + count if padding_idx < 0 else padding_idx
    return np.where((ids == padding)[..., None], 0, rows)


@composite
def one_hot(x: Value, num_classes: int) -> Value:
    """float32 rows, along a new last axis, with a one at each id."""
    ids = _positions(x, num_classes, wrap=False)
    return (ids[..., None] == primitives.arange(num_classes)).astype(F32)


@composite
def gather_nd(x: Value, index: Value) -> Value:
    """The elements or slices of `x` whose coordinates lie along the last axis of `index`."""
    return primitives.gather(x, _coordinates(x, index))


def _updates(x: Value, updates: Value, indices: list[Value]) -> Value:
    shape = indices[0].shape + x.shape[len(indices) :]
    problem = f"updates must have the shape {shape}, not {updates.shape}"
    return conform(updates.astype(x.dtype), shape, problem)


@composite
def scatter(x: Value, index: Value, updates: Value, overwrite: bool = True) -> Value:
    """`x` with the rows at `index` replaced: by the last update of each, or else by their sum."""
    if not x.ndim:
        raise ValueError("scatter needs an array with rows")
    rows = [_positions(_vector(index) if index.ndim else index, x.shape[0])]
    updates = _updates(x, updates, rows)
    if overwrite:
        return primitives.scatter(x, updates, rows)
    cleared = primitives.scatter(x, primitives.full(updates.shape, 0, x.dtype), rows)
    return primitives.scatter(cleared, updates, rows, "add")


@composite
def scatter_nd_add(x: Value, index: Value, updates: Value) -> Value:
    """`x` with `updates` added at the coordinates along the last axis of `index`."""
    indices = _coordinates(x, index)
    return primitives.scatter(x, _updates(x, updates, indices), indices, "add")


def masked_select(x: Any, mask: Any) -> Any:
    """The vector of the elements where `mask` is true. The two are broadcast together."""
    return dispatch(_masked_select, x, mask)  # no op of its own: its size is found at run time


def _masked_select(x: Any, mask: Any) -> Value:
    x, mask = as_value(x), as_value(mask)
    if mask.dtype != bool:
        raise TypeError(f"the mask must be boolean, not {mask.dtype}")
    shape = broadcast_shapes(x.shape, mask.shape)
    return broadcast(x, shape)[broadcast(mask, shape)]


def _ranked(x: Value, k: int, axis: int, descending: bool, first: int) -> tuple[Value, Value]:
    """The elements with ranks `first` up to `k`, and their positions. Ties keep their order."""
    n = x.shape[axis]
    if not 0 <= first <= k <= n:
        raise ValueError(f"k is {k}, but axis {axis} has {n} elements")
    keys = stop_gradient(x)
    if descending:  # sorting the mirror image needs no negation, and puts NaN first
        order = n - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(keys, axis, kind="stable")
    positions = narrow(order, axis, first, k - first)
    return np.take_along_axis(x, positions, axis), positions


@composite
def topk(
    x: Value, k: int, axis: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    """The `k` largest or smallest elements along an axis, in order, and their positions."""
    return _ranked(x, k, normalize_axis_index(-1 if axis is None else axis, x.ndim), largest, 0)


@composite
def kthvalue(
    x: Value, k: int, axis: int | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    """The `k`th smallest element along an axis, counting from 1, and its position."""
    at = normalize_axis_index(-1 if axis is None else axis, x.ndim)
    value, position = _ranked(x, k, at, False, k - 1)
    return (value, position) if keepdim else (value.squeeze(at), position.squeeze(at))


@composite
def append_to_cache(past: Value, new: Value, starts: Value, length: Size) -> Value:
    """Keys or values, as (batch, heads, length, size): each row's past up to its start, what is
    new, and then zeros. Only models use it."""
    batch, head, place = positions((*new.shape[:2], length))
    offset = place - starts[:, None, None]
    fresh = primitives.gather(new, [batch, head, offset])
    cache = np.where((offset < new.shape[2])[..., None], fresh, 0)
    if past.shape[2] == 0:
        return cache
    return np.where((offset < 0)[..., None], primitives.gather(past, [batch, head, place]), cache)
