"""Resize, and Upsample that came before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from saturate.ir import checks, expr, primitives
from saturate.ir.expr import Expr, Size
from saturate.ir.numbering import producer
from saturate.ir.types import F32, F64, I64
from saturate.ir.value import Value, as_value
from saturate.onnx.folding import known, numbers
from saturate.onnx.folding import sizes as sizes_of
from saturate.onnx.registry import choose, operator
from saturate.ops.spatial.resampling import Taps, clamped, interpolating, resample

_ROUNDINGS = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _places(transform: str, length: Any, count: Any, width: Any, crop: Any, precision: Any) -> Any:
    """Where each of `count` results lies in the input. `width` is `count` before rounding.

    They are an array if the sizes are numbers, and otherwise a Value.
    """
    steps: Any = np.arange(count) if _settled(length, count, width) else primitives.arange(count)
    length, count, width = (
        as_value(n, F64) if isinstance(n, Expr) else n for n in (length, count, width)
    )
    last, (start, end) = length - 1, crop
    centres = ((steps + 0.5) * length / width).astype(precision) - 0.5
    spread = steps * last / np.maximum(count - 1, 1)
    places = {
        "half_pixel": lambda: centres,
        "half_pixel_symmetric": lambda: centres + length / 2 * (1 - count / width),
        "pytorch_half_pixel": lambda: centres * (count > 1),
        "tf_half_pixel_for_nn": lambda: centres + 0.5,
        "asymmetric": lambda: (steps * length / width).astype(precision),
        "align_corners": lambda: spread,
        "tf_crop_and_resize": lambda: (
            start * last + (end - start) * (spread + last / 2 * (count <= 1))
        ),
    }
    return choose(places, transform, "coordinate_transformation_mode")()


def _settled(*sizes: Any) -> bool:
    return not any(isinstance(n, Expr | Value) for n in sizes)


def _scaled(length: Size, factor: Any) -> tuple[Size, Any]:
    """The product is rounded as the scale was, so that a scale of 0.7 takes 10 to 7."""
    if _settled(length, factor):
        return int(np.float32(factor) * length), float(factor) * length  # type: ignore[operator]
    if _settled(factor) and factor == int(factor):
        return length * int(factor), length * int(factor)
    count = (as_value(factor, F32) * as_value(length, F32)).astype(I64)
    typical = int(expr.hint(length) * (factor if _settled(factor) else 2))
    message = "Resize cannot give an axis of {} elements"
    size = checks.bind(count, 0, None, typical, ValueError, message)
    return size, as_value(factor, F64) * as_value(length, F64)


def _factors(scales: Any) -> list[Any]:
    """Each scale as a number, or as a scalar if it depends on the data or on a symbolic size."""
    if not isinstance(scales, Value):
        return [] if scales is None else list(np.ravel(scales))
    if (array := known(scales, specialize=True)) is not None:
        return list(array.ravel())
    if (op := producer(scales)) and op.name == "concatenate":
        return [f for var in op.operands for f in _factors(Value(var, scales.builder))]
    return list(scales.reshape(-1))


def _targets(
    x: Value, over: Sequence[int], scales: Any, sizes: Any, policy: str
) -> dict[int, tuple[Size, Any]]:
    """The new size of each axis that may change, and that size before rounding."""
    if sizes is None or not sizes.size:
        factors = _factors(scales)
        if len(factors) != len(over) or any(_settled(f) and f <= 0 for f in factors):
            raise ValueError(f"it needs sizes or positive scales for {len(over)} axes")
        pairs = zip(over, factors, strict=True)
        return {a: _scaled(x.shape[a], f) for a, f in pairs if not _settled(f) or f != 1}
    wanted = dict(zip(over, sizes_of(sizes), strict=True))
    pick = choose({"stretch": None, "not_larger": min, "not_smaller": max}, policy, "the policy")
    if pick is None:
        return {a: (n, n) for a, n in wanted.items() if n != x.shape[a]}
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
        length = x.shape[axis]
        if antialias or axis in crops:  # the filter's width, or the fill, depends on the sizes
            length, count = int(length), int(count)
            width = (
                numbers(width).item()
                if isinstance(width, Value)
                else float(int(width) if isinstance(width, Expr) else width)
            )
        settled = _settled(length, count, width)
        if settled and count == width == length and axis not in crops:
            continue
        if settled and not (length and width):
            raise ValueError(f"cannot resize an axis of {length} to {count}")
        # A scale is a float32. Its own error must not move 3 / 0.6 to the element before the fifth.
        precision = F32 if mode == "nearest" and expr.hint(length) < 1 << 20 else F64
        places = _places(transform, length, count, width, crops.get(axis, (0, 1)), precision)
        if axis in crops:
            beyond = (places < 0) | (places > length - 1)
            outside = outside | beyond.reshape(-1, *[1] * (x.ndim - axis - 1))
        if mode == "nearest":
            if opset >= 11:
                nearest = choose(_ROUNDINGS, nearest_mode, "nearest_mode")(places)
            else:
                shrinks = (
                    width < length if settled else as_value(width, F64) < as_value(length, F64)
                )
                nearest = np.where(shrinks, np.ceil(places), np.floor(places))
            taps[axis] = Taps(clamped(nearest.astype(I64), length))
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
