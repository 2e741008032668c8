"""Resampling of arrays, one axis at a time, by tables of indices and weights.

A table is an array that is worked out when tracing, or a Value where sizes are symbols.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import primitives
from saturate.ir.composite import composite
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value, as_value
from saturate.ops.spatial.windows import channels_first, channels_last, per_axis


class Taps(NamedTuple):
    """Element `i` of the result is the sum of `weights[i] * x[indices[i]]`."""

    indices: Any
    weights: Any = None  # None: one index each, to be copied


def cubic_weight(distance: Any, a: float = -0.75) -> Any:
    """Keys' cubic convolution kernel, for distances up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def clamped(indices: Any, length: Size) -> Any:
    last = length - 1 if isinstance(length, int) else as_value(length - 1, np.int64)
    return np.maximum(np.minimum(indices, last), 0)


def interpolating(
    places: Any,
    length: Size,
    mode: str,
    stretch: float = 1,
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
) -> Taps:
    """Taps of a linear or cubic filter, widened by `stretch`, at fractional `places`."""
    if mode not in ("linear", "cubic"):
        raise ValueError(f"the mode must be nearest, linear or cubic, not {mode!r}")
    radius = 1 if mode == "linear" else 2
    reach = math.ceil(radius * stretch)
    indices = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.minimum(np.abs(indices - places[:, None]) / stretch, radius)
    weights = 1 - distance if mode == "linear" else cubic_weight(distance, cubic_a)
    if exclude_outside:
        weights = weights * ((indices >= 0) & (indices < length))
    total = weights.sum(1, keepdims=True)
    return Taps(clamped(indices, length), weights / np.where(total == 0, 1, total))


def _copied(x: Value, axis: int, indices: Any) -> Value:
    """`x.take(indices, axis)`, which is a view when it repeats or skips elements evenly."""
    count, length = indices.shape[0], x.shape[axis]
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    tabled = isinstance(indices, np.ndarray) and isinstance(length, int) and count
    if tabled and np.array_equal(indices, np.arange(count) * length // count):
        index, common = list(axes(shape)), math.gcd(int(length), count)
        index[axis] = index[axis] * (length // common) // (count // common)
        if (even := IndexMap(shape, tuple(index))).within(x.shape):
            return primitives.view(x, even)
    taken = primitives.gather(np.moveaxis(x, axis, 0), [as_value(indices, np.int64)])
    return np.moveaxis(taken, 0, axis)


def _mixed(x: Value, axis: int, taps: Taps) -> Value:
    if taps.weights is None:
        return _copied(x, axis, taps.indices)
    weights, spread = taps.weights.astype(x.dtype), [None] * (x.ndim - axis - 1)
    terms = [
        _copied(x, axis, taps.indices[:, k]) * weights[:, k, *spread]
        for k in range(weights.shape[1])
    ]
    return sum(terms[1:], terms[0])


def resample(x: Value, taps: dict[int, Taps]) -> Value:
    """Apply the taps of each axis. Integers are interpolated as floats and rounded."""
    dtype, image = x.dtype, x.ndim > 2 and taps.keys().isdisjoint((0, 1))
    if any(t.weights is not None for t in taps.values()):
        x = x.astype(np.promote_types(dtype, np.float32))
    x = channels_last(x) if image else x
    for axis, along in taps.items():
        x = _mixed(x, axis - image, along)
    if x.dtype != dtype and dtype.kind in "iu":
        x = np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (channels_first(x) if image else x).astype(dtype)


@composite
def resize(
    x: Value, size: int | Sequence[int], mode: str = "nearest", align_corners: bool = False
) -> Value:
    """(batch, channels, *spatial) at another spatial `size`: "nearest", "linear" or "cubic"."""
    taps = {}
    for axis, count in enumerate(per_axis(size, x.ndim - 2, "size"), 2):
        length, steps = operator.index(x.shape[axis]), np.arange(operator.index(count))
        if mode == "nearest":
            taps[axis] = Taps(steps * length // len(steps))
        elif align_corners:
            taps[axis] = interpolating(np.linspace(0, length - 1, len(steps)), length, mode)
        else:
            taps[axis] = interpolating((steps + 0.5) * length / len(steps) - 0.5, length, mode)
    return resample(x, taps)
