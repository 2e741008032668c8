"""Resize, and Upsample that came before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from saturate.ir.value import Value, as_value
from saturate.onnx.folding import numbers
from saturate.onnx.folding import sizes as sizes_of
from saturate.onnx.registry import choose, operator
from saturate.ops.spatial.resampling import Taps, interpolating, resample

_ROUNDINGS = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _places(
    transform: str, length: int, count: int, width: float, crop: Any, precision: Any
) -> np.ndarray:
    """Where each of `count` results lies in the input. `width` is `count` before rounding."""
    steps, last = np.arange(count), length - 1
    centres = precision((steps + 0.5) * length / width) - 0.5
    start, end = crop
    spread = steps * last / (count - 1) if count > 1 else np.zeros(count)
    places = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + length / 2 * (1 - count / width),
        "pytorch_half_pixel": centres * (count > 1),
        "tf_half_pixel_for_nn": centres + 0.5,
        "asymmetric": precision(steps * length / width),
        "align_corners": spread,
        "tf_crop_and_resize": start * last
        + (end - start) * (spread if count > 1 else spread + last / 2),
    }
    return choose(places, transform, "coordinate_transformation_mode")


def _targets(
    x: Value, over: Sequence[int], scales: Any, sizes: Any, policy: str
) -> dict[int, tuple[int, float]]:
    """The new size of each axis that may change, and that size before rounding."""
    if sizes is None or not sizes.size:
        if (
            scales is None
            or (factors := numbers(scales)).shape != (len(over),)
            or (factors <= 0).any()
        ):
            raise ValueError(f"it needs sizes or positive scales for {len(over)} axes")
        pairs = zip(over, factors, strict=True)
        # The product is rounded as the scale was, so that a scale of 0.7 takes 10 to 7.
        return {
            a: (int(np.float32(f) * int(x.shape[a])), float(f) * int(x.shape[a]))
            for a, f in pairs
            if f != 1
        }
    wanted = dict(zip(over, sizes_of(sizes), strict=True))
    pick = choose({"stretch": None, "not_larger": min, "not_smaller": max}, policy, "the policy")
    if pick is None:
        return {
            a: (int(n), int(n)) for a, n in wanted.items() if isinstance(n, int) or n != x.shape[a]
        }
    scale = pick(int(n) / int(x.shape[a]) for a, n in wanted.items())
    return {a: (math.floor(scale * int(x.shape[a]) + 0.5), scale * int(x.shape[a])) for a in over}


@operator("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Any = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Value:
    transform = coordinate_transformation_mode
    if opset < 11:
        scales, transform = roi, "asymmetric"
    over = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    targets = _targets(x, over, scales, sizes, keep_aspect_ratio_policy)
    crops = {}
    if transform == "tf_crop_and_resize":
        corners = zip(over, numbers(roi).astype(float).reshape(2, -1).T, strict=True)
        crops = {axis: crop for axis, crop in corners if tuple(crop) != (0, 1)}
        targets = {axis: (int(x.shape[axis]),) * 2 for axis in crops} | targets
    taps, outside = {}, np.zeros((), bool)
    for axis, (count, width) in targets.items():
        length = int(x.shape[axis])
        if count == width == length and axis not in crops:
            continue
        if not length or not width:
            raise ValueError(f"cannot resize an axis of {length} to {count}")
        # A scale is a float32. Its own error must not move 3 / 0.6 to the element before the fifth.
        precision = np.float32 if mode == "nearest" and length < 1 << 20 else np.float64
        places = _places(transform, length, count, width, crops.get(axis, (0, 1)), precision)
        if axis in crops:
            beyond = (places < 0) | (places > length - 1)
            outside = outside | beyond.reshape(-1, *[1] * (x.ndim - axis - 1))
        if mode == "nearest":
            rounding = nearest_mode if opset >= 11 else "ceil" if width < length else "floor"
            nearest = choose(_ROUNDINGS, rounding, "nearest_mode")(places)
            taps[axis] = Taps(nearest.clip(0, length - 1).astype(np.int64))
        else:
            stretch = max(length / width, 1) if antialias else 1
            taps[axis] = interpolating(
                places, length, mode, stretch, cubic_coeff_a, bool(exclude_outside)
            )
    y = resample(x, taps)
    return (
        np.where(as_value(outside), as_value(extrapolation_value, y.dtype), y)
        if outside.any()
        else y
    )


@operator("Upsample")
def upsample(x: Value, scales: Any, *, mode: str = "nearest") -> Value:
    return resize(x, scales, mode=mode, opset=10)
