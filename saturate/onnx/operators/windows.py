"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.expr import Size
from saturate.ir.index import axes, flatten
from saturate.ir.value import Value
from saturate.onnx.folding import ints, sizes
from saturate.onnx.registry import choose, operator
from saturate.ops import spatial
from saturate.ops.nn.conventions import narrowed, widened
from saturate.ops.numpy.indexing import checked
from saturate.ops.spatial.pooling import pooled
from saturate.ops.spatial.windows import (
    Window,
    channels_first,
    channels_last,
    overlap_add,
    patches,
    per_axis,
    sliding,
)

Pairs = list[tuple[Size, Size]]
Numbers = Sequence[int] | int


def pairs_of(pads: Sequence[int] | None, rank: int) -> Pairs:
    amounts = per_axis(pads or 0, 2 * rank, "pads")
    return list(zip(amounts[:rank], amounts[rank:], strict=True))


def _shared(total: Size, auto_pad: str) -> tuple[Size, Size]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def _is_same(auto_pad: str) -> bool:
    modes = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    return choose(modes, auto_pad or "NOTSET", "auto_pad")


def padding_of(
    x: Value, kernel: Sequence[Size], strides: Any, dilations: Any, pads: Any, auto_pad: str
) -> Pairs:
    if not _is_same(auto_pad):
        return pairs_of(None if auto_pad == "VALID" else pads, len(kernel))
    return [
        _shared(expr.maximum((expr.ceil_div(n, w.stride) - 1) * w.stride + w.span - n, 0), auto_pad)
        for n, w in zip(x.shape[2:], sliding(kernel, strides, 0, dilations), strict=True)
    ]


def kernel_of(weight: Value, kernel_shape: Sequence[int] | None) -> Sequence[Size]:
    if kernel_shape and not all(map(expr.equal, kernel_shape, weight.shape[2:])):
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weight is {weight.type}")
    return weight.shape[2:]


@operator("Conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = 1,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Numbers = 1,
) -> Value:
    padding = padding_of(x, kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    return spatial.conv(x, weight, bias, strides, padding, dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = 1,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Numbers = 0,
    output_shape: Sequence[Size] | None = None,
    pads: Sequence[int] | None = None,
    strides: Numbers = 1,
) -> Value:
    windows = sliding(kernel_of(weight, kernel_shape), strides, 0, dilations)
    padding = pairs_of(pads, len(windows))
    if _is_same(auto_pad) and not output_shape:
        output_shape = [n * w.stride for n, w in zip(x.shape[2:], windows, strict=True)]
    if output_shape:
        extras = per_axis(output_padding, len(windows), "output_padding")
        wanted = output_shape[-len(windows) :]
        totals = [
            (n - 1) * w.stride + w.span + extra - length
            for n, w, extra, length in zip(x.shape[2:], windows, extras, wanted, strict=True)
        ]
        padding = [_shared(total, auto_pad) if total >= 0 else (0, total) for total in totals]
    return spatial.conv_transpose(
        x, weight, bias, strides, padding, output_padding, dilations, group
    )


def _positions_of_maxima(
    x: Value, maxima: Value, windows: Sequence[Window], ceil_mode: bool, column_major: bool
) -> Value:
    """Where in the flattened `x` the first maximum of each window is."""
    image, nowhere = channels_last(x), np.iinfo(np.int64).max
    n, *at, c = axes(image.shape)
    rank, lengths = len(windows), x.shape[2:]
    places = primitives.iota(image.shape, flatten((n, c, *at), x.shape))
    covered = patches(image, windows, 0, ceil_mode)
    over = tuple(range(1 + rank, 1 + 2 * rank))
    found = (covered == np.expand_dims(channels_last(maxima), over)) | (covered != covered)
    places = np.where(found, patches(places, windows, nowhere, ceil_mode), nowhere)
    first = channels_first(primitives.reduce(places, "minimum", over))
    if not column_major:
        return first
    n, c, *at = axes(x.shape)
    renumbered = primitives.iota(x.shape, flatten((n, c, *at[::-1]), x.shape[:2] + lengths[::-1]))
    return primitives.gather(renumbered.ravel(), [first])


@operator("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = 1,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Numbers = 1,
    outputs: int,
) -> tuple[Value, ...]:
    padding = padding_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    ceil = bool(ceil_mode) and auto_pad != "VALID"
    y = spatial.max_pool(x, kernel_shape, strides, padding, dilations, ceil)
    if outputs == 1:
        return (y,)
    windows = sliding(kernel_shape, strides, padding, dilations)
    return y, _positions_of_maxima(x, y, windows, ceil, bool(storage_order))


@operator("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = 1,
    pads: Sequence[int] | None = None,
    strides: Numbers = 1,
) -> Value:
    padding = padding_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    flags = bool(ceil_mode) and auto_pad != "VALID", bool(count_include_pad)
    # Without pads, the specification's cases count an overhang as padding. PyTorch, whose exports
    # always have pads, does not.
    if all(flags) and pads is None and auto_pad == "NOTSET":
        pairs = zip(sliding(kernel_shape, strides, 0, dilations), x.shape[2:], strict=True)
        padding = [
            (0, expr.maximum((w.positions(n, True) - 1) * w.stride + w.span - n, 0))
            for w, n in pairs
        ]
    return narrowed(
        spatial.avg_pool(widened(x), kernel_shape, strides, padding, dilations, *flags), x
    )


@operator("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = 1,
    p: int = 2,
    pads: Sequence[int] | None = None,
    strides: Numbers = 1,
) -> Value:
    padding = padding_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    windows = sliding(kernel_shape, strides, padding, dilations)
    powers = abs(channels_last(widened(x))) ** p
    total = pooled(powers, windows, "add", bool(ceil_mode) and auto_pad != "VALID")
    return narrowed(channels_first(total ** (1 / p)), x)


def _global(x: Value, combine: str) -> Value:
    total = primitives.reduce(channels_last(x), combine, range(1, x.ndim - 1))
    return total.reshape(total.shape + (1,) * (x.ndim - 2))


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return _global(x, "maximum")


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return narrowed(_global(widened(x), "add") / expr.product(x.shape[2:]), x)


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return narrowed(_global(abs(widened(x)) ** p, "add") ** (1 / p), x)


@operator("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Numbers = 1,
) -> Value:
    windows = sliding(kernel_shape, strides, pairs_of(pads, len(kernel_shape)), 1)
    pairs = zip(x.shape[2:], windows, strict=True)
    shape = (*x.shape[:2], *((n - 1) * w.stride + w.span - w.before - w.after for n, w in pairs))
    shape = shape if output_shape is None else tuple(sizes(output_shape))
    zeros = primitives.full((expr.product(shape),), 0, x.dtype)
    return primitives.scatter(zeros, x, [checked(indices, zeros.size)]).reshape(shape)


@operator("Col2Im")
def col2im(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Numbers = 1,
    pads: Sequence[int] | None = None,
    strides: Numbers = 1,
) -> Value:
    lengths, block = sizes(image_shape), ints(block_shape)
    windows = sliding(block, strides, pairs_of(pads, len(block)), dilations)
    counts = [w.positions(n) for w, n in zip(windows, lengths, strict=True)]
    columns = x.reshape((x.shape[0], x.shape[1] // expr.product(block), *block, *counts))
    rank = len(block)
    order = (0, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 1)
    return channels_first(overlap_add(columns.transpose(order), windows, lengths))
