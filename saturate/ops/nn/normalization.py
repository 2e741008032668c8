"""Layer, group, instance and batch normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.composite import composite
from saturate.ir.index import Shape
from saturate.ir.parameter import Parameter
from saturate.ir.value import Value
from saturate.ops.nn.conventions import (
    Axes,
    axes_of,
    choose,
    gradient_op,
    narrowed,
    reduced,
    reshaped,
    widened,
)
from saturate.ops.stop import stop_gradient

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm"]

_CHANNELS_FIRST = ("NC", "NCL", "NCHW", "NCDHW")
_CHANNELS_LAST = ("NLC", "NHWC", "NDHWC")


def _mean(x: Value, over: Axes) -> Value:
    return reduced(x, "add", over) / expr.product(x.shape[i] for i in axes_of(x, over))


def _moments(x: Value, over: Axes) -> tuple[Value, Value]:
    """The mean and the biased variance, in two passes so that a large mean does no harm."""
    mean = _mean(x, over)
    centred = x - mean
    return mean, _mean(centred * centred, over)


def _standardized(x: Value, mean: Value, variance: Value, epsilon: Any) -> tuple[Value, Value]:
    """`x` with mean 0 and variance 1, and the factor that scaled it."""
    factor = (1 / np.sqrt(variance + epsilon)).astype(x.dtype)
    return (x - mean) * factor, factor


def _spread(name: str, value: Value, x: Value, along: Sequence[int]) -> Value:
    """Values for each position of the axes `along`, ready to broadcast against `x`."""
    shape: Shape = tuple(n if i in along else 1 for i, n in enumerate(x.shape))
    if not expr.equal(value.size, expr.product(shape)):
        wanted = tuple(x.shape[i] for i in along)
        raise ValueError(f"{name} must have the shape {wanted}, not {value.shape}")
    return reshaped(value.astype(x.dtype), shape)


def _affine(x: Value, weight: Value | None, bias: Value | None, along: Sequence[int]) -> Value:
    x = x if weight is None else x * _spread("weight", weight, x, along)
    return x if bias is None else x + _spread("bias", bias, x, along)


def _backward(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    out_grad: Value,
    epsilon: Any,
    along: Sequence[int],
    grouped: tuple[Shape, Axes],
) -> tuple[Value, ...]:
    """The cotangents of `x`, `weight` and `bias`, for moments over some axes of a reshaped `x`."""
    shape, over = grouped
    wide, g = reshaped(widened(x), shape), widened(out_grad)
    unit, factor = _standardized(wide, *_moments(wide, over), epsilon)
    pull = reshaped(_affine(g, weight, None, along), shape)
    x_grad = factor * (pull - _mean(pull, over) - unit * _mean(pull * unit, over))
    grads = [narrowed(reshaped(x_grad, x.shape), x)]
    others = tuple(i for i in range(x.ndim) if i not in along)
    for given, terms in (weight, g * reshaped(unit, x.shape)), (bias, g):
        if given is not None:
            total = reduced(terms, "add", others, keepdim=False) if others else terms
            grads.append(narrowed(reshaped(total, given.shape), given))
    return tuple(grads)


def _trailing_axes(x: Value, normalized_shape: Any) -> tuple[int, ...]:
    shape = normalized_shape if isinstance(normalized_shape, tuple) else (normalized_shape,)
    first = x.ndim - len(shape)
    if not shape or first < 0 or not all(map(expr.equal, shape, x.shape[first:])):
        raise ValueError(f"normalized_shape {shape} is not the end of the shape {x.shape}")
    return tuple(range(first, x.ndim))


@composite
def layer_norm(
    x: Value,
    normalized_shape: int | Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    """Standardize over the last axes, which have `normalized_shape`; then scale and shift."""
    wide, over = widened(x), _trailing_axes(x, normalized_shape)
    unit, _ = _standardized(wide, *_moments(wide, over), epsilon)
    return narrowed(_affine(unit, weight, bias, over), x)


@gradient_op(layer_norm, "x", "weight", "bias")
def layer_norm_grad(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    out_grad: Value,
    normalized_shape: int | Sequence[int],
    epsilon: float,
) -> tuple[Value, ...]:
    over = _trailing_axes(x, normalized_shape)
    return _backward(x, weight, bias, out_grad, epsilon, over, (x.shape, over))


def _channel_axis(x: Value, data_format: str) -> int:
    choose("data_format", data_format, *_CHANNELS_FIRST, *_CHANNELS_LAST)
    if x.ndim < 2:
        raise ValueError(f"x needs a batch axis and a channel axis, but has the shape {x.shape}")
    return 1 if data_format in _CHANNELS_FIRST else x.ndim - 1


def _groups(x: Value, count: int, channel: int) -> tuple[Shape, Axes]:
    """The shape of `x` with its channels split into groups, and the axes within one group."""
    if count < 1 or not expr.equal(x.shape[channel] % count, 0):
        raise ValueError(f"{x.shape[channel]} channels do not make {count} equal groups")
    shape = (*x.shape[:channel], count, x.shape[channel] // count, *x.shape[channel + 1 :])
    return shape, tuple(i for i in range(1, len(shape)) if i != channel)


@composite
def group_norm(
    x: Value,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Value | None = None,
    bias: Value | None = None,
    data_format: str = "NCHW",
) -> Value:
    """Standardize each group of each sample's channels; then scale and shift each channel."""
    channel = _channel_axis(x, data_format)
    shape, over = _groups(x, num_groups, channel)
    wide = reshaped(widened(x), shape)
    unit, _ = _standardized(wide, *_moments(wide, over), epsilon)
    return narrowed(_affine(reshaped(unit, x.shape), weight, bias, [channel]), x)


@gradient_op(group_norm, "x", "weight", "bias")
def group_norm_grad(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    out_grad: Value,
    num_groups: int,
    epsilon: float,
    data_format: str,
) -> tuple[Value, ...]:
    channel = _channel_axis(x, data_format)
    return _backward(x, weight, bias, out_grad, epsilon, [channel], _groups(x, num_groups, channel))


def _by_running_moments(x: Value, mean: Any, variance: Any, epsilon: Any, channel: int) -> Value:
    if mean is None or variance is None:
        raise ValueError("running_mean and running_var are needed unless x gives the statistics")
    mean = _spread("running_mean", mean, x, [channel])
    return _standardized(x, mean, _spread("running_var", variance, x, [channel]), epsilon)[0]


@composite
def instance_norm(
    x: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Value:
    """Standardize each channel of each sample. The running statistics are never updated."""
    channel = _channel_axis(x, data_format)
    if use_input_stats:
        return group_norm(x, x.shape[channel], eps, weight, bias, data_format)
    unit = _by_running_moments(widened(x), running_mean, running_var, eps, channel)
    return narrowed(_affine(unit, weight, bias, [channel]), x)


@composite(name="batch_norm")
def batch_norm_outputs(
    x: Value,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> tuple[Value, ...]:
    """The result of `batch_norm` and, in training, the new value of each running statistic."""
    wide, channel = widened(x), _channel_axis(x, data_format)
    if not training:
        unit = _by_running_moments(wide, running_mean, running_var, epsilon, channel)
        return (narrowed(_affine(unit, weight, bias, [channel]), x),)
    moments = _moments(wide, tuple(i for i in range(x.ndim) if i != channel))
    outputs = [
        narrowed(_affine(_standardized(wide, *moments, epsilon)[0], weight, bias, [channel]), x)
    ]
    running = {"running_mean": running_mean, "running_var": running_var}
    for (name, old), new in zip(running.items(), moments, strict=True):
        if old is not None:
            mixed = momentum * _spread(name, old, wide, [channel]) + (1 - momentum) * new
            outputs.append(stop_gradient(narrowed(reshaped(mixed, old.shape), old)))
    return tuple(outputs)


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Any:
    """Standardize each channel: by the batch's statistics in training, else by the running ones.

    Training updates those running statistics that are Parameters. `use_global_stats`, if given,
    overrules `training`.
    """
    training = training if use_global_stats is None else not use_global_stats
    result, *updates = batch_norm_outputs(
        x, running_mean, running_var, weight, bias, training, momentum, epsilon, data_format
    )
    given = [old for old in (running_mean, running_var) if old is not None]
    for old, new in zip(given, updates, strict=False):
        if isinstance(old, Parameter):
            old.set(new)
    return result
