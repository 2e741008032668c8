"""Softmax and its logarithmic relatives. The shifts that keep `exp` finite have no gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import primitives
from saturate.ir.composite import composite
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value
from saturate.ops.chain import chain
from saturate.ops.nn.conventions import (
    Axes,
    axes_of,
    gradient_op,
    narrowed,
    reduced,
    reshaped,
    restored,
    widened,
)
from saturate.ops.stop import stop_gradient

__all__ = ["log_softmax", "logcumsumexp", "logsumexp", "softmax"]


def _shifted(x: Value, axis: Axes) -> Value:
    wide = widened(x)
    return wide - stop_gradient(reduced(wide, "maximum", axis))


@composite
def softmax(x: Value, axis: int = -1, dtype: Any = None) -> Value:
    """exp(x), scaled to sum to one along `axis`. `x` is first cast to `dtype`, if one is given."""
    x = x if dtype is None else x.astype(dtype)
    weights = np.exp(_shifted(x, axis))
    return narrowed(weights / reduced(weights, "add", axis), x)


@gradient_op(softmax)
def softmax_grad(out: Value, out_grad: Value, axis: int) -> Value:
    y, g = widened(out), widened(out_grad)
    return narrowed(y * (g - reduced(g * y, "add", axis)), out)


@composite
def log_softmax(x: Value, axis: int = -1, dtype: Any = None) -> Value:
    """log(softmax(x)), accurate also where the softmax is near 0 or 1."""
    x = x if dtype is None else x.astype(dtype)
    shifted = _shifted(x, axis)
    # The largest logit's term is exactly 1. It is kept out of the sum, whose small terms it would
    # round away.
    weights, top = np.exp(shifted), shifted == 0
    others = reduced(np.where(top, weights - 1, weights), "add", axis)
    ties = reduced(top.astype(shifted.dtype), "add", axis) - 1
    return narrowed(shifted - np.log1p(others + ties), x)


@gradient_op(log_softmax)
def log_softmax_grad(out: Value, out_grad: Value, axis: int) -> Value:
    g = widened(out_grad)
    return narrowed(g - np.exp(widened(out)) * reduced(g, "add", axis), out)


@composite
def logsumexp(x: Value, axis: Axes = None, keepdim: bool = False) -> Value:
    """log(sum(exp(x))), without overflow."""
    wide = widened(x)
    top = stop_gradient(reduced(wide, "maximum", axis))
    top = np.where(abs(top) < np.inf, top, 0)
    total = reduced(np.exp(wide - top), "add", axis, keepdim)
    return narrowed(np.log(total) + reshaped(top, total.shape), x)


@gradient_op(logsumexp)
def logsumexp_grad(x: Value, out_grad: Value, axis: Axes) -> Value:
    return chain(restored(out_grad, x, axis), softmax(x, axes_of(x, axis)))


def _log_add_earlier(x: Value, axis: int, distance: Size) -> Value:
    """At each position, log(exp(x[i]) + exp(x[i - distance]))."""
    index = list(axes(x.shape))
    index[axis] -= distance
    earlier = primitives.pad(x, IndexMap(x.shape, tuple(index)), -np.inf)
    return np.where(earlier == -np.inf, x, np.logaddexp(x, earlier))


@composite
def logcumsumexp(x: Value, axis: int | None = None, dtype: Any = None) -> Value:
    """log(cumsum(exp(x))), without overflow or underflow. Without `axis`, `x` is flattened."""
    x = x if dtype is None else x.astype(dtype)
    if axis is None:
        x, axis = reshaped(x, (x.size,)), 0
    total = widened(x)
    # No one shift suits every prefix, so prefixes are combined pairwise, doubling their length.
    for along in axes_of(x, axis):
        distance = 1
        while distance < x.shape[along]:
            total = _log_add_earlier(total, along, distance)
            distance *= 2
    return narrowed(total, x)
