"""Gathers, scatters, and selections whose size depends on the data."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from saturate.ir import control, expr, primitives
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.types import I64
from saturate.ir.value import Value
from saturate.onnx.folding import known, sizes
from saturate.onnx.registry import choose, operator
from saturate.ops.numpy.indexing import checked
from saturate.ops.numpy.sizes import require
from saturate.ops.numpy.slicing import along, positions


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    if indices.size == 1 and (data := known(indices)) is not None:
        return along(x, axis, data.item()).reshape(
            x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
        )
    taken = primitives.gather(np.moveaxis(x, axis, 0), [checked(indices, x.shape[axis], axis)])
    return np.moveaxis(taken, range(indices.ndim), range(axis, axis + indices.ndim))


def _elements(x: Value, indices: Value, axis: int) -> list[Value]:
    axis = normalize_axis_index(axis, x.ndim)
    pairs = enumerate(zip(indices.shape, x.shape, strict=False))
    if indices.ndim != x.ndim or any(i != axis and m > n for i, (m, n) in pairs):
        raise ValueError(f"indices {indices.type} do not fit {x.type}")
    index = positions(indices.shape)
    index[axis] = checked(indices, x.shape[axis], axis)
    return index


def _tuples(x: Value, indices: Value, batch: int) -> list[Value]:
    lengths = x.shape[batch : batch + int(indices.shape[-1])]
    fits = 0 <= batch < indices.ndim and len(lengths) == indices.shape[-1]
    if not fits or not all(map(expr.equal, x.shape[:batch], indices.shape)):
        raise ValueError(f"indices {indices.type} do not fit {x.type}")
    given = (checked(indices[..., i], n) for i, n in enumerate(lengths))
    return [*positions(indices.shape[:-1])[:batch], *given]


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return primitives.gather(x, _elements(x, indices, axis))


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return primitives.gather(x, _tuples(x, indices, batch_dims))


_REDUCTIONS = {"none": None, "add": "add", "mean": "add", "mul": "multiply"}
_REDUCTIONS |= {"max": "maximum", "min": "minimum"}


def _scatter(x: Value, updates: Value, index: list[Value], reduction: str) -> Value:
    combine, dtype = choose(_REDUCTIONS, reduction, "reduction"), x.dtype
    updates = broadcast(updates, index[0].shape + x.shape[len(index) :])
    if reduction == "mean" or (combine and dtype == np.float16):
        x, updates = (v.astype(np.float64 if dtype.kind == "f" else I64) for v in (x, updates))
    result = primitives.scatter(x, updates, index, combine)
    if reduction == "mean":
        counts = primitives.scatter(np.ones_like(x), np.ones_like(updates), index, "add")
        result = result / counts if dtype.kind == "f" else result // counts
    return result.astype(dtype)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(x, updates, _elements(x, indices, axis), reduction)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scatter(x, updates, _tuples(x, indices, 0), reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = normalize_axis_index(axis, cache.ndim)
    *index, place = positions(update.shape[: axis + 1])
    if starts is not None:
        place = place + starts.reshape((starts.size, *[1] * axis))
    if choose({"linear": False, "circular": True}, mode, "mode"):
        place = place % cache.shape[axis]
    return _scatter(cache, update, [*index, checked(place, cache.shape[axis])], "none")


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    (count,) = sizes(depth.astype(I64))
    indices = np.expand_dims(indices.astype(I64), axis)
    shape: list[Size] = [1] * indices.ndim
    shape[axis] = count
    hot = np.where(indices < 0, indices + count, indices) == primitives.arange(count).reshape(shape)
    return np.where(hot, values[1], values[0])


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError("batch_axis and time_axis must be 0 and 1")
    index = positions(x.shape[:2])
    time, ends = index[time_axis], np.expand_dims(lengths.astype(I64), time_axis)
    index[time_axis] = checked(np.where(time < ends, ends - 1 - time, time), x.shape[time_axis])
    return primitives.gather(x, index)


@operator("NonZero")
def non_zero(x: Value) -> Value:
    if not x.ndim:
        return primitives.empty((0, np.flatnonzero(x).size), I64)
    return np.stack(np.nonzero(x))


@operator("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return gather(x.ravel() if axis is None else x, np.flatnonzero(condition), axis=axis or 0)


@operator("TopK")
def top_k(
    x: Value, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    axis = normalize_axis_index(axis, x.ndim)
    (count,), length = sizes(k), x.shape[axis]
    problem = f"cannot take {count if isinstance(count, int) else 'k'} elements of {length}"
    require(count, problem)
    require(length - count, problem)
    if largest:  # of equal elements, the earlier comes first either way
        backwards = np.argsort(np.flip(x, axis), axis, kind="stable")
        order = length - 1 - along(np.flip(backwards, axis), axis, slice(count))
    else:
        order = along(np.argsort(x, axis, kind="stable"), axis, slice(count))
    index = positions(order.shape)
    index[axis] = order
    return primitives.gather(x, index), order


@operator("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    x = x.ravel() if axis is None else x
    rows = np.moveaxis(x, axis or 0, 0)
    count, width = rows.shape[0], expr.product(rows.shape[1:])
    rows = rows.reshape((count, width))

    def by_column(done: Size, order: Value) -> tuple[bool, list[Value]]:
        keys = primitives.gather(rows[:, width - 1 - done], [order])
        return True, [primitives.gather(order, [np.argsort(keys, kind="stable")])]

    (order,) = control.loop(by_column, [primitives.arange(count)], width)
    place = primitives.arange(count)
    ranked = primitives.gather(rows, [order])
    starts = np.any(ranked != primitives.gather(ranked, [place - 1]), axis=1) | (place == 0)
    first = primitives.gather(order, [np.flatnonzero(starts)])
    inverse = primitives.scatter(order, np.cumsum(starts) - 1, [order])
    if not sorted:
        by_appearance = np.argsort(first)
        first = primitives.gather(first, [by_appearance])
        inverse = primitives.gather(np.argsort(by_appearance), [inverse])
    counts = primitives.scatter(np.zeros_like(first), np.ones_like(inverse), [inverse], "add")
    return gather(x, first, axis=axis or 0), first, inverse, counts
