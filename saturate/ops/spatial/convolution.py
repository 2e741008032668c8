"""Convolutions in any number of spatial dimensions, as contractions over windows."""

from __future__ import annotations

from typing import Any

from saturate.ir import expr, primitives
from saturate.ir.composite import composite
from saturate.ir.elementwise import result_type
from saturate.ir.expr import Size
from saturate.ir.value import Value
from saturate.ops.spatial.windows import (
    channels_first,
    channels_last,
    overlap_add,
    patches,
    per_axis,
    sliding,
)


def _operands(x: Value, weight: Value, channels: Size, groups: int) -> tuple[Value, Value]:
    """Both in one dtype, after checking that the weight takes the image's `channels`."""
    if groups < 1 or not expr.equal(x.shape[1], channels) or weight.shape[0] % groups:
        raise ValueError(f"cannot convolve {x.type} with {weight.type} in {groups} groups")
    dtype = result_type(x, weight)
    return x.astype(dtype), weight.astype(dtype)


def _rank(x: Value, weight: Value) -> int:
    if x.ndim != weight.ndim or x.ndim < 3:
        raise ValueError(f"cannot convolve {x.type} with {weight.type}")
    return x.ndim - 2


def _finished(y: Value, bias: Value | None) -> Value:
    if bias is not None and bias.ndim != 1:
        raise ValueError(f"a bias has one number a channel, but this is {bias.type}")
    return channels_first(y if bias is None else y + bias)


def mix_patches(windows: Value, weight: Value, groups: int, dtype: Any = None) -> Value:
    """(batch, *positions, *window, channels) times a weight gives (batch, *positions, filters).

    With a `dtype`, both are converted to it for the sums.
    """
    filters, depth, *kernel = weight.shape
    rank = len(kernel)
    places, taps = primitives.LABELS[: rank + 1], primitives.LABELS[rank + 1 : 2 * rank + 1]
    # A group, a channel within it and a filter within it; each is left out where there is one.
    sizes = {"G": groups, "C": depth, "F": filters // groups}
    g, c, f = (label * (n != 1) for label, n in sizes.items())
    if groups == 1:
        c, f = "C", "F"
    windows = windows.reshape((*windows.shape[:-1], *(sizes[label] for label in g + c)))
    labels = g + f + c + taps
    weight = weight.reshape((*(sizes[label] for label in g + f + c), *kernel))
    order = taps + c + g + f
    weight = weight.transpose([labels.index(label) for label in order])
    if dtype is not None:
        windows, weight = windows.astype(dtype), weight.astype(dtype)
    y = primitives.contract(windows, weight, f"{places}{taps}{g}{c},{order}->{places}{g}{f}")
    return y.reshape((*y.shape[: rank + 1], filters))


@composite
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    """Correlate (batch, channels, *spatial) with (filters, channels / groups, *window)."""
    _rank(x, weight)
    x, weight = _operands(x, weight, weight.shape[1] * groups, groups)
    windows = patches(channels_last(x), sliding(weight.shape[2:], stride, padding, dilation))
    return _finished(mix_patches(windows, weight, groups), bias)


@composite
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    """The adjoint of `conv`. The weight is (channels, filters / groups, *window)."""
    rank = _rank(x, weight)
    x, weight = _operands(x, weight, weight.shape[0], groups)
    channels, width, *kernel = weight.shape
    windows = sliding(kernel, stride, padding, dilation)
    extras = per_axis(output_padding, rank, "output_padding")
    lengths = [
        (n - 1) * w.stride + w.span + extra - w.before - w.after
        for n, w, extra in zip(x.shape[2:], windows, extras, strict=True)
    ]
    if any(n < 0 for n in lengths):
        raise ValueError(f"the padding {padding} is more than the whole result")
    places, taps = primitives.LABELS[: rank + 1], primitives.LABELS[rank + 1 : 2 * rank + 1]
    g, split = ("G", (groups, channels // groups)) if groups > 1 else ("", (channels,))
    x = channels_last(x)
    x = x.reshape((*x.shape[:-1], *split))
    weight = weight.reshape((*split, width, *kernel))
    spread = primitives.contract(x, weight, f"{places}{g}C,{g}CF{taps}->{places}{taps}{g}F")
    spread = spread.reshape((*spread.shape[: 2 * rank + 1], groups * width))
    return _finished(overlap_add(spread, windows, lengths), bias)
