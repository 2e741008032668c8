"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from saturate.ir.composite import composite
from saturate.ir.value import Value
from saturate.ops.chain import chain
from saturate.ops.math import erfc, expit
from saturate.ops.nn.conventions import gradient_op, narrowed, widened
from saturate.ops.nn.shape import halves

__all__ = [
    "elu",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softsign",
    "swiglu",
    "swish",
]

_CUBIC = 0.044715  # of the tanh form of GELU, as Hendrycks and Gimpel define it
_TANH_SCALE = math.sqrt(2 / math.pi)


@composite
def relu(x: Value) -> Value:
    """max(x, 0)."""
    return np.maximum(x, 0)


@gradient_op(relu)
def relu_grad(out: Value, out_grad: Value) -> Value:
    return np.where(out <= 0, 0, out_grad)


@composite
def relu6(x: Value) -> Value:
    """min(max(x, 0), 6)."""
    return np.minimum(np.maximum(x, 0), 6)


@gradient_op(relu6)
def relu6_grad(out: Value, out_grad: Value) -> Value:
    return np.where((out <= 0) | (out >= 6), 0, out_grad)


@composite
def leaky_relu(x: Value, negative_slope: float = 0.01) -> Value:
    """x where it is positive, and `negative_slope * x` elsewhere."""
    return np.where(x > 0, x, negative_slope * x)


@composite
def elu(x: Value, alpha: float = 1.0) -> Value:
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    wide = widened(x)
    return narrowed(np.where(wide > 0, wide, alpha * np.expm1(wide)), x)


@composite
def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x))."""
    return narrowed(expit(widened(x)), x)


@gradient_op(sigmoid)
def sigmoid_grad(out: Value, out_grad: Value) -> Value:
    return chain(out_grad, out * (1 - out))


@composite
def silu(x: Value) -> Value:
    """x * sigmoid(x)."""
    wide = widened(x)
    return narrowed(wide * expit(wide), x)


@gradient_op(silu)
def silu_grad(x: Value, out_grad: Value) -> Value:
    gate = sigmoid(x)
    return chain(out_grad, gate * (1 + x * (1 - gate)))


@composite
def swish(x: Value) -> Value:
    """Another name for `silu`."""
    return silu(x)


@composite
def swiglu(x: Value, y: Value | None = None) -> Value:
    """silu(x) * y. Without `y`, they are the halves of the last axis of `x`."""
    gate, value = halves(x) if y is None else (x, y)
    return silu(gate) * value


@composite
def softsign(x: Value) -> Value:
    """x / (1 + |x|)."""
    wide = widened(x)
    return narrowed(wide / (1 + abs(wide)), x)


@gradient_op(softsign)
def softsign_grad(x: Value, out_grad: Value) -> Value:
    shrink = 1 / (1 + abs(x))
    return chain(out_grad, shrink * shrink)


@composite
def hardsigmoid(x: Value, slope: float = 0.1666667, offset: float = 0.5) -> Value:
    """slope * x + offset, clipped to [0, 1]."""
    return narrowed(np.minimum(np.maximum(widened(x) * slope + offset, 0), 1), x)


@gradient_op(hardsigmoid)
def hardsigmoid_grad(out: Value, out_grad: Value, slope: float) -> Value:
    return np.where((out <= 0) | (out >= 1), 0, out_grad * slope)


@composite
def hardswish(x: Value) -> Value:
    """x * relu6(x + 3) / 6."""
    wide = widened(x)
    return narrowed(wide * (relu6(wide + 3) / 6), x)


@gradient_op(hardswish)
def hardswish_grad(x: Value, out_grad: Value) -> Value:
    return chain(out_grad, np.where(x <= -3, 0, np.where(x >= 3, 1, x / 3 + 0.5)))


def _normal_cdf(x: Any, approximate: bool) -> Value:
    """Both forms avoid 1 + erf and 1 + tanh, which cancel for negative x."""
    if approximate:
        return sigmoid(x * (2 * _TANH_SCALE + 2 * _TANH_SCALE * _CUBIC * (x * x)))
    return 0.5 * erfc(x * -math.sqrt(0.5))


@composite
def gelu(x: Value, approximate: bool = False) -> Value:
    """x times the standard normal distribution function of x, or its tanh approximation."""
    wide = widened(x)
    return narrowed(wide * _normal_cdf(wide, approximate), x)


@gradient_op(gelu)
def gelu_grad(x: Value, out_grad: Value, approximate: bool) -> Value:
    wide = widened(x)
    cdf, square = _normal_cdf(wide, approximate), wide * wide
    if approximate:
        density = chain(cdf * (1 - cdf), 2 * _TANH_SCALE + 6 * _TANH_SCALE * _CUBIC * square)
    else:
        density = np.exp(-0.5 * square) * (1 / math.sqrt(2 * math.pi))
    return chain(out_grad, narrowed(cdf + wide * density, x))
