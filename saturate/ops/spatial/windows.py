"""Sliding windows over the spatial axes of an image, and the sum that undoes them.

Images come and go as (batch, channels, *spatial). The work in between has the channels last,
where a window's elements are contiguous; the transposes of adjacent layers cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from saturate.ir import expr, primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.value import Value


class Window(NamedTuple):
    """How a window slides along one axis that is padded `before` and `after`."""

    size: Size
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0

    @property
    def span(self) -> Size:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: Size, ceil_mode: bool = False) -> Size:
        """How many positions it takes. With `ceil_mode`, the last may overhang the padding."""
        room = length + self.before + self.after - self.span
        if ceil_mode:  # but none starts in the padding at the end
            starts = expr.ceil_div(length + self.before, self.stride)
            count = expr.minimum(expr.ceil_div(room, self.stride) + 1, starts)
        else:
            count = expr.floor_div(room, self.stride) + 1
        if isinstance(count, int) and count < 0:
            raise ValueError(f"a window of {self.span} does not fit an axis of {length}")
        return expr.maximum(count, 0)


def per_axis(value: Any, count: int, name: str) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * count
    if len(values) != count:
        raise ValueError(f"{name} needs {count} numbers, not {len(values)}")
    return values


def sliding(kernel: Sequence[Size], stride: Any, padding: Any, dilation: Any) -> list[Window]:
    """One window an axis. `padding` has, for each, a number or a pair (before, after)."""
    rank = len(kernel)
    steps = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    if any(n < 1 for n in (*kernel, *steps[0], *steps[1])):
        raise ValueError("a window's size, stride and dilation must be positive")
    pairs = [per_axis(pair, 2, "padding") for pair in per_axis(padding, rank, "padding")]
    return [Window(k, s, d, *pair) for k, s, d, pair in zip(kernel, *steps, pairs, strict=True)]


def channels_last(x: Value) -> Value:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(x: Value) -> Value:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def patches(x: Value, windows: Sequence[Window], fill: Any = 0, ceil_mode: bool = False) -> Value:
    """(batch, *spatial, channels) as (batch, *positions, *window, channels)."""
    batch, *lengths, channels = x.shape
    if len(lengths) != len(windows):
        raise ValueError(f"a window of {len(windows)} axes cannot slide over {len(lengths)}")
    counts = [w.positions(n, ceil_mode) for w, n in zip(windows, lengths, strict=True)]
    reach = [
        expr.maximum((count - 1) * w.stride + w.span, 0)
        for w, count in zip(windows, counts, strict=True)
    ]
    shape: Shape = (batch, *reach, channels)
    n, *at, c = axes(shape)
    shifted = (i - w.before for i, w in zip(at, windows, strict=True))
    padded = primitives.pad(x, IndexMap(shape, (n, *shifted, c)), fill)
    shape = (batch, *counts, *(w.size for w in windows), channels)
    n, *at, c = axes(shape)
    index = (at[i] * w.stride + at[len(windows) + i] * w.dilation for i, w in enumerate(windows))
    return primitives.pad(padded, IndexMap(shape, (n, *index, c)), fill)


def overlap_add(x: Value, windows: Sequence[Window], lengths: Sequence[Size]) -> Value:
    """The adjoint of `patches`: each element of the image sums the patches that cover it."""
    rank = len(windows)
    # Without dilation, only every stride-th element of a window can land on a given place.
    terms = [expr.ceil_div(w.size, w.stride) if w.dilation == 1 else w.size for w in windows]
    shape = (x.shape[0], *lengths, *terms, x.shape[-1])
    n, *at, c = axes(shape)
    positions, offsets = [], []
    for w, length, place, term in zip(windows, lengths, at[:rank], at[rank:], strict=True):
        if w.dilation == 1:
            positions.append((place + w.before) // w.stride - term)
            offsets.append((place + w.before) % w.stride + term * w.stride)
        else:  # a start between two strides is sent off the image
            start, far = place + w.before - term * w.dilation, length + expr.maximum(w.before, 0)
            positions.append(start // w.stride - start % w.stride * far)
            offsets.append(term)
    covering = primitives.pad(x, IndexMap(shape, (n, *positions, *offsets, c)))
    return primitives.reduce(covering, "add", range(1 + rank, 1 + 2 * rank))
