"""Softmax and the normalization layers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from saturate import ops
from saturate.ir import primitives
from saturate.ir.index import axes
from saturate.ir.value import Value
from saturate.onnx.operators.shapes import flatten
from saturate.onnx.registry import operator, vendor
from saturate.onnx.tensors import dtype_of
from saturate.ops.nn.conventions import narrowed, widened
from saturate.ops.spatial.pooling import pooled
from saturate.ops.spatial.windows import Window, channels_first, channels_last


def _softmax(x: Value, axis: int) -> Value:
    if x.dtype != np.float16:
        return ops.softmax(x, axis)
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))  # each step rounds
    return weights / weights.sum(axis, keepdims=True)


def _hardmax(x: Value, axis: int) -> Value:
    if x.shape[axis] == 0:
        return x
    place = primitives.iota(x.shape, axes(x.shape)[axis])
    return (place == np.argmax(x, axis, keepdims=True)).astype(x.dtype)


def _along_axis(function: Callable[[Value, int], Value]) -> Callable[..., Value]:
    def convert(x: Value, *, axis: int | None = None, opset: int) -> Value:
        default = -1 if opset >= 13 else 1
        axis = normalize_axis_index(default if axis is None else axis, x.ndim)
        if opset >= 13 or all(n == 1 for n in x.shape[axis + 1 :]):
            return function(x, axis)
        return function(flatten(x, axis=axis), 1).reshape(x.shape)

    return convert


operator("Softmax")(_along_axis(_softmax))
operator("LogSoftmax")(_along_axis(ops.log_softmax))
operator("Hardmax")(_along_axis(_hardmax))


def _per_channel(values: Value, x: Value) -> Value:
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


@operator("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Value, ...]:
    wide, running = widened(x), []
    if training_mode:
        over = (0, *range(2, x.ndim))
        moments = wide.mean(over), np.var(wide, over)
        for old, new in zip((mean, variance), moments, strict=True):
            running.append(narrowed(old * momentum + new * (1 - momentum), old))
        mean, variance = moments
    scale, bias, mean, variance = (v.astype(wide.dtype) for v in (scale, bias, mean, variance))
    factor = scale / np.sqrt(variance + epsilon)
    y = wide * _per_channel(factor, x) + _per_channel(bias - mean * factor, x)
    return narrowed(y, x), *running


@operator("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    wide, over = widened(x), tuple(range(2, x.ndim))
    centred = wide - wide.mean(over, keepdims=True)
    factor = 1 / np.sqrt((centred * centred).mean(over, keepdims=True) + epsilon)
    return narrowed(centred * (factor * _per_channel(scale, x)) + _per_channel(bias, x), x)


@operator("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Value:
    if opset < 21:  # one number for each group
        scale, bias = (np.repeat(v, x.shape[1] // num_groups) for v in (scale, bias))
    return ops.group_norm(x, num_groups, epsilon, scale, bias)


@vendor("LayerNormalization", domain="")  # ONNX Runtime had it before opset 17
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> tuple[Value, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    y = ops.layer_norm(x, x.shape[axis:], epsilon=epsilon) * scale
    y = y if bias is None else y + bias
    if outputs == 1:
        return (y,)
    wide, over = widened(x), tuple(range(axis, x.ndim))
    statistics = (
        wide.mean(over, keepdims=True),
        1 / np.sqrt(np.var(wide, over, keepdims=True) + epsilon),
    )
    return y, *(value.astype(dtype_of(stash_type)) for value in statistics)


@operator("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    wide = widened(x)
    total = (abs(wide) if p == 1 else wide * wide).sum(axis, keepdims=True)
    return narrowed(np.where(total == 0, 0, wide / (total if p == 1 else np.sqrt(total))), x)


@operator("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    wide = channels_last(widened(x))
    windows = [*[Window(1)] * (x.ndim - 2), Window(size, before=(size - 1) // 2, after=size // 2)]
    squares = pooled((wide * wide)[..., None], windows, "add", False)[..., 0]
    return narrowed(channels_first(wide * (bias + alpha / size * squares) ** -beta), x)
