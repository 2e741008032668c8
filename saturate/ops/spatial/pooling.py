"""Pooling: reductions over the windows of (batch, channels, *spatial)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from saturate.ir import expr, primitives
from saturate.ir.composite import composite
from saturate.ir.value import Value
from saturate.ops.spatial.windows import (
    Window,
    channels_first,
    channels_last,
    patches,
    per_axis,
    sliding,
)


def pooled(x: Value, windows: Sequence[Window], combine: str, ceil_mode: bool) -> Value:
    """Combine each window of an image whose channels are last. The padding takes no part."""
    covered = patches(x, windows, primitives.identity(combine, x.dtype), ceil_mode)
    return primitives.reduce(covered, combine, range(x.ndim - 1, covered.ndim - 1))


def _windows(x: Value, size: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    if x.ndim < 3:
        raise ValueError(f"pooling needs a batch, channels and a spatial axis, not {x.type}")
    kernel = per_axis(size, x.ndim - 2, "kernel_size")
    return sliding(kernel, kernel if stride is None else stride, padding, dilation)


@composite
def max_pool(
    x: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    """The maximum of each window. The stride is the window's size unless it is given."""
    windows = _windows(x, kernel_size, stride, padding, dilation)
    return channels_first(pooled(channels_last(x), windows, "maximum", ceil_mode))


@composite
def avg_pool(
    x: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Value:
    """The mean of each window, in which the padding counts as zeros if `count_padding`."""
    windows = _windows(x, kernel_size, stride, padding, dilation)
    total = pooled(channels_last(x), windows, "add", ceil_mode)
    if not ceil_mode and (count_padding or all(w.before == w.after == 0 for w in windows)):
        return channels_first(total / expr.product(w.size for w in windows))
    lengths = list(x.shape[2:])
    if count_padding:
        lengths = [n + w.before + w.after for n, w in zip(lengths, windows, strict=True)]
        windows = [w._replace(before=0, after=0) for w in windows]
    counts = pooled(primitives.full((1, *lengths, 1), 1, total.dtype), windows, "add", ceil_mode)
    return channels_first(total / counts[tuple(slice(n) for n in total.shape)])
