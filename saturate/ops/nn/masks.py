"""Dropout, whose mask is a pure function of a seed and each element's position."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import primitives
from saturate.ir.composite import StaticFloat, composite
from saturate.ir.index import Shape, axes, flatten
from saturate.ir.value import Value
from saturate.ops.nn.conventions import Axes, axes_of, choose, narrowed, widened

__all__ = ["dropout"]


def _mixed(h: Any) -> Any:
    """MurmurHash3's 32-bit finalizer: each bit of the input flips each of the result's evenly."""
    h = (h ^ (h >> 16)) * 0x85EBCA6B
    h = (h ^ (h >> 13)) * 0xC2B2AE35
    return h ^ (h >> 16)


def _random_bits(shape: Shape, seed: Value) -> Value:
    """Two keyed rounds, so that another seed is no mere shift of the same sequence."""
    if seed.dtype.kind not in "iu" or seed.shape:
        raise TypeError(f"the seed must be an integer scalar, not {seed.type}")
    seed = seed.astype(np.uint64)
    first = _mixed(seed.astype(np.uint32) + 0x9E3779B9)
    second = _mixed((seed >> 32).astype(np.uint32) ^ first)
    position = primitives.iota(shape, flatten(axes(shape), shape)).astype(np.uint32)
    return _mixed(_mixed(position ^ first) + second)


@composite
def dropout(
    x: Value,
    p: StaticFloat = 0.5,
    axis: Axes = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    *,
    seed: Value | None = None,
) -> Value:
    """Zero each element with probability `p`. The mask varies only along `axis`, if given.

    The same `seed` gives the same mask. The mode "upscale_in_train" divides by 1 - p in training,
    and "downscale_in_infer" multiplies by it otherwise.
    """
    choose("mode", mode, "upscale_in_train", "downscale_in_infer")
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    upscale = mode == "upscale_in_train"
    if not training or p == 0:
        return x if upscale else narrowed(widened(x) * (1 - p), x)
    if seed is None:
        raise TypeError("dropout needs seed=, an integer, in training")
    varying = axes_of(x, axis)
    shape = tuple(n if i in varying else 1 for i, n in enumerate(x.shape))
    kept = _random_bits(shape, seed) < min(round((1 - p) * 2**32), 2**32 - 1)
    wide = widened(x)
    return narrowed(np.where(kept, wide * (1 / (1 - p)) if upscale and p < 1 else wide, 0), x)
