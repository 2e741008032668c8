"""Constants, and the operators that rearrange, cut and join tensors."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from saturate.ir import expr, primitives
from saturate.ir.elementwise import broadcast, broadcast_shapes
from saturate.ir.expr import Expr, Size
from saturate.ir.index import IndexMap
from saturate.ir.index import axes as axes_of
from saturate.ir.types import F32, I64
from saturate.ir.value import Value, as_value
from saturate.onnx.folding import as_sizes, elements, ints, known, sizes
from saturate.onnx.registry import choose, operator
from saturate.onnx.tensors import dtype_of
from saturate.ops.numpy.sizes import ensure, greatest, require_equal
from saturate.ops.numpy.slicing import along

# Exporters write "to the end" as the largest 32-bit or 64-bit integer, or nearly.
_FAR = 2**31 - 2


@operator("Constant")
def constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> Value:
    forms = [(value, None), (sparse_value, None), (value_int, I64), (value_ints, I64)]
    forms += [(value_float, F32), (value_floats, F32)]
    given = [as_value(data, dtype) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise ValueError(f"it needs one value, but has {len(given)}")
    return given[0]


def _extents(shape: Value) -> tuple[Size, ...]:
    extents = tuple(sizes(shape))
    if any(n < 0 for n in extents):
        raise ValueError(f"{list(extents)} is not a shape")
    return extents


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: np.ndarray | None = None) -> Value:
    fill = np.float32(0) if value is None else value.reshape(())
    return primitives.full(_extents(shape), fill, fill.dtype)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    row, column = axes_of(x.shape)
    return (primitives.iota(x.shape, column - row) == k).astype(
        dtype_of(dtype) if dtype else x.dtype
    )


@operator("Range")
def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = start.dtype
    wide = I64 if dtype.kind != "f" else dtype_of(stash_type) if dtype == np.float16 else dtype
    start, limit, delta = (x.reshape(()).astype(wide) for x in (start, limit, delta))
    step = known(delta, specialize=dtype.kind != "f")
    ensure((delta if step is None else step.item()) != 0, "delta must not be zero")
    if dtype.kind == "f":
        # In float64, as ONNX Runtime divides: 0.3 / 0.1 in float32 would lose a step.
        steps = np.ceil((limit - start).astype("f8") / delta.astype("f8")).astype(I64)
    elif step is not None and step.item() == 1:
        steps = limit - start
    else:
        steps = -((start - limit) // delta)
    (count,) = sizes(np.maximum(steps, 0))
    return (start + primitives.arange(count).astype(wide) * delta).astype(dtype)


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return as_value(list(x.shape[start:end]), I64)


@operator("Size")
def size_of(x: Value) -> Value:
    return as_value(x.size, I64)


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    def copied(axis: int, n: Size | Value) -> Size | Value:
        if not isinstance(n, Value):
            return x.shape[axis] if n == 0 else n
        return np.where(n == 0, as_value(x.shape[axis], I64), n) if axis < x.ndim else n

    wanted = [n if allowzero else copied(axis, n) for axis, n in enumerate(elements(shape))]
    if any(isinstance(n, Value) for n in wanted):  # which one is -1 may depend on the data
        others = -math.prod(as_value(n, I64) for n in wanted)
        rest = as_value(x.size, I64) // np.maximum(others, 1)
        wanted = [
            np.where(n == -1, rest, n) if isinstance(n, Value) else rest if n == -1 else n
            for n in wanted
        ]
    return x.reshape(as_sizes(wanted))


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    if abs(axis) > x.ndim:
        raise ValueError(f"axis {axis} is outside {x.type}")
    return x.reshape((expr.product(x.shape[:axis]), expr.product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, axes: Any = None) -> Value:
    if axes is None:
        return x.reshape([n for n in x.shape if not expr.equal(n, 1)])
    return np.squeeze(x, tuple(ints(axes)))


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Any) -> Value:
    return np.expand_dims(x, tuple(ints(axes)))


@operator("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return np.transpose(x, perm)


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    return broadcast(x, broadcast_shapes(x.shape, _extents(shape)))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    pairs = list(zip(_extents(repeats), x.shape, strict=True))
    spread = tuple(itertools.chain(*pairs))
    copies = primitives.view(x, IndexMap(spread, axes_of(spread)[1::2]))
    return copies.reshape([count * n for count, n in pairs])


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return np.concatenate(parts, axis)


def pieces(x: Value, lengths: list[Size], axis: int) -> list[Value]:
    axis = normalize_axis_index(axis, x.ndim)
    ends = list(itertools.accumulate(lengths))
    problem = f"cannot split an axis of {x.shape[axis]} into {lengths}"
    if any(n < 0 for n in lengths):
        raise ValueError(problem)
    require_equal(sum(lengths), x.shape[axis], problem)
    return [along(x, axis, slice(end - n, end)) for n, end in zip(lengths, ends, strict=True)]


@operator("Split")
def split_up(
    x: Value, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Value, ...]:
    if split is not None:
        return tuple(pieces(x, sizes(split), axis))
    count, length = num_outputs or outputs, x.shape[axis]
    if count != outputs:
        raise ValueError(f"num_outputs is {count}, but the node has {outputs} outputs")
    each = expr.ceil_div(length, count)
    return tuple(pieces(x, [each] * (count - 1) + [length - each * (count - 1)], axis))


def _bounds(x: Any) -> list[Size]:
    return sizes(x, low=None)


@operator("Slice")
def slice_out(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    starts, ends = _bounds(starts), _bounds(ends)
    axes = normalize_axis_tuple(range(len(starts)) if axes is None else ints(axes), x.ndim)
    steps = [1] * len(starts) if steps is None else ints(steps)
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        n = x.shape[axis]
        if step < 0:  # from before the first element Python takes nothing, and ONNX that one
            start = greatest(start, -n)
        if isinstance(n, Expr):
            forwards = math.copysign(1, step)
            start = None if isinstance(start, int) and start * forwards <= -_FAR else start
            end = None if isinstance(end, int) and end * forwards >= _FAR else end
        key[axis] = slice(start, end, step)
    return x[tuple(key)]


@operator("Pad")
def pad(
    x: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Value:
    choose(dict.fromkeys(["constant", "reflect", "edge", "wrap"]), mode, "mode")
    over = normalize_axis_tuple(range(x.ndim) if axes is None else ints(axes), x.ndim)
    amounts = sizes(pads)
    if len(amounts) != 2 * len(over):
        raise ValueError(f"{len(over)} axes need {2 * len(over)} pads, not {len(amounts)}")
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    for i, axis in enumerate(over):
        widths[axis] = amounts[i], amounts[i + len(over)]
    shape = tuple(n + before + after for n, (before, after) in zip(x.shape, widths, strict=True))
    if any(n < 0 for n in shape):
        raise ValueError(f"the pads {amounts} remove more than there is of {x.type}")
    if mode == "constant":
        index = tuple(i - before for i, (before, _) in zip(axes_of(shape), widths, strict=True))
        fill = as_value(0 if value is None else value, x.dtype)
        return primitives.pad(x, IndexMap(shape, index), fill.reshape(()) if fill.size else 0)
    cut = [[expr.maximum(-n, 0) for n in pair] for pair in widths]
    x = x[tuple(slice(a, n - b) for (a, b), n in zip(cut, x.shape, strict=True))]
    return np.pad(x, [[expr.maximum(n, 0) for n in pair] for pair in widths], mode)


@operator("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    row, column = axes_of(x.shape[-2:])
    offset, diagonal = (
        primitives.iota(x.shape[-2:], column - row),
        0 if k is None else k.reshape(()),
    )
    return np.where(offset >= diagonal if upper else offset <= diagonal, x, x.dtype.type(0))


def _check_blocks(mode: str, blocksize: int) -> bool:
    """Whether the channel comes before the place in the block."""
    if blocksize < 1:
        raise ValueError(f"blocksize must be positive, not {blocksize}")
    return choose({"DCR": False, "CRD": True}, mode, "mode")


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    if _check_blocks(mode, b):
        blocks = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(n, c // b**2, h * b, w * b)


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 1, 3, 5, 2, 4) if _check_blocks(mode, b) else (0, 3, 5, 1, 2, 4)
    return (
        x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b**2, h // b, w // b)
    )
