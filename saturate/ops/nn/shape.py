"""Ops that rearrange, join, split or create arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from saturate.ir import expr, primitives
from saturate.ir.composite import composite, dispatch
from saturate.ir.errors import UnsupportedError
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import F32, I64
from saturate.ir.value import Value, as_value, call_numpy
from saturate.ops.nn.conventions import Axes, axes_of, reshaped
from saturate.ops.numpy.slicing import along, narrow

__all__ = [
    "diag",
    "eye",
    "flatten",
    "full_like",
    "meshgrid",
    "numel",
    "squeeze",
    "stack",
    "unbind",
    "unsqueeze",
    "unstack",
]

MAX_RESULTS = 10_000


@composite
def flatten(x: Value, start_axis: int = 0, stop_axis: int = -1) -> Value:
    """Merge the axes from `start_axis` to `stop_axis`, both included."""
    start, stop = (normalize_axis_index(i, max(x.ndim, 1)) for i in (start_axis, stop_axis))
    if start > stop:
        raise ValueError(f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    merged = expr.product(x.shape[start : stop + 1])
    return reshaped(x, (*x.shape[:start], merged, *x.shape[stop + 1 :]))


@composite
def squeeze(x: Value, axis: Axes = None) -> Value:
    """Drop those of the axes that have one element."""
    dropped = [i for i in axes_of(x, axis) if expr.equal(x.shape[i], 1)]
    shape = tuple(n for i, n in enumerate(x.shape) if i not in dropped)
    kept = iter(axes(shape))
    index = tuple(0 if i in dropped else next(kept) for i in range(x.ndim))
    return primitives.view(x, IndexMap(shape, index))


@composite
def unsqueeze(x: Value, axis: int | Sequence[int]) -> Value:
    """Insert axes of one element, one after the other."""
    shape = list(x.shape)
    for at in axis if isinstance(axis, Sequence) else [axis]:
        shape.insert(normalize_axis_index(at, len(shape) + 1), 1)
    return reshaped(x, tuple(shape))


def stack(x: Sequence[Any], axis: int = 0) -> Any:
    """Join arrays of one shape along a new axis. It is the op that `numpy.stack` is traced to."""
    return dispatch(call_numpy, np.stack, list(x), axis)


@composite
def unbind(input: Value, axis: int = 0) -> tuple[Value, ...]:
    """The slices along an axis, without that axis."""
    (at,) = normalize_axis_tuple(axis, input.ndim)
    if input.shape[at] > MAX_RESULTS:
        raise UnsupportedError(f"an op has at most {MAX_RESULTS} results, not {input.shape[at]}")
    return tuple(along(input, at, i) for i in range(input.shape[at]))


@composite
def unstack(x: Value, axis: int = 0, num: int | None = None) -> tuple[Value, ...]:
    """`unbind`, which must give `num` arrays if that is given."""
    parts = unbind(x, axis)
    if num not in (None, len(parts)):
        raise ValueError(f"num is {num}, but axis {axis} has {len(parts)} elements")
    return parts


def halves(x: Value) -> tuple[Value, Value]:
    if not x.ndim or not expr.equal(x.shape[-1] % 2, 0):
        raise ValueError(f"the last axis of the shape {x.shape} has no two equal halves")
    half = x.shape[-1] // 2
    return narrow(x, x.ndim - 1, 0, half), narrow(x, x.ndim - 1, half, half)


@composite
def meshgrid(*args: Any) -> tuple[Value, ...]:
    """Coordinate arrays of vectors, given one by one or as a list. Axis i runs along vector i."""
    given = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
    vectors = [as_value(x) for x in given]
    if any(x.ndim > 1 for x in vectors):
        raise ValueError(f"meshgrid takes vectors, not the shapes {[x.shape for x in vectors]}")
    shape = tuple(x.size for x in vectors)
    return tuple(
        primitives.view(x, IndexMap(shape, (index,) * x.ndim))
        for x, index in zip(vectors, axes(shape), strict=True)
    )


@composite
def diag(x: Value, offset: int = 0, padding_value: float = 0) -> Value:
    """A matrix's diagonal, or the matrix with a vector on that diagonal and padding elsewhere."""
    if x.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not the shape {x.shape}")
    result = np.diag(x, offset)
    if x.ndim == 2 or (isinstance(padding_value, int) and padding_value == 0):
        return result
    on_diagonal = np.diag(primitives.full(x.shape, True, bool), offset)
    return np.where(on_diagonal, result, as_value(padding_value, x.dtype))


@composite
def eye(num_rows: int, num_columns: int | None = None, dtype: Any = None) -> Value:
    """Ones on the diagonal and zeros elsewhere, as float32 unless `dtype` is given."""
    shape = (num_rows, num_rows if num_columns is None else num_columns)
    if any(n < 0 for n in shape):
        raise ValueError(f"a matrix cannot have the shape {shape}")
    row, column = (primitives.iota(shape, i) for i in axes(shape))
    return (row == column).astype(F32 if dtype is None else dtype)


@composite
def full_like(x: Value, fill_value: Any, dtype: Any = None) -> Value:
    """An array of the shape of `x`, and by default of its dtype, filled with a scalar."""
    fill = as_value(fill_value, x.dtype if dtype is None else dtype)
    return primitives.full(x.shape, reshaped(fill, ()) if fill.size == 1 else fill, fill.dtype)


@composite
def numel(x: Value) -> Value:
    """The number of elements, as an int64 scalar."""
    return as_value(x.size, I64)
