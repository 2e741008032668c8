"""Elementwise arithmetic, matrix products and reductions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.composite import StaticFloat, composite
from saturate.ir.elementwise import ELEMENTWISE, broadcast
from saturate.ir.value import Value, as_value
from saturate.ops.chain import chain
from saturate.ops.nn.conventions import (
    Axes,
    gradient_op,
    narrowed,
    reduced,
    restored,
    summed_to,
    widened,
)
from saturate.ops.numpy import moments

__all__ = [
    "add_n",
    "addmm",
    "any",
    "bmm",
    "clip",
    "heaviside",
    "lerp",
    "mean",
    "mean_all",
    "p_norm",
    "reciprocal",
    "reduce_as",
    "rsqrt",
    "scale",
    "square",
    "squared_l2_norm",
]

heaviside = ELEMENTWISE["heaviside"]


@composite
def add_n(inputs: Value | Sequence[Value]) -> Value:
    """The sum of a list of arrays, from left to right."""
    terms = [as_value(x) for x in inputs] if isinstance(inputs, Sequence) else [inputs]
    if not terms:
        raise ValueError("add_n needs at least one array")
    return functools.reduce(operator.add, terms)


@composite
def square(x: Value) -> Value:
    """x * x."""
    return np.square(x)


@composite
def reciprocal(x: Value) -> Value:
    """1 / x."""
    return 1 / x


@composite
def rsqrt(x: Value) -> Value:
    """1 / sqrt(x)."""
    return narrowed(1 / np.sqrt(widened(x)), x)


@gradient_op(rsqrt)
def rsqrt_grad(out: Value, out_grad: Value) -> Value:
    return chain(out_grad, -0.5 * out * out * out)


@composite
def scale(x: Value, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Value:
    """scale * x + bias, or else scale * (x + bias), in the dtype of `x`."""
    return (x * scale + bias if bias_after_scale else (x + bias) * scale).astype(x.dtype)


@composite
def clip(x: Value, min: Any = None, max: Any = None) -> Value:
    """`x`, kept between two bounds, of which either may be left out."""
    return np.clip(x, min, max)


@composite
def lerp(x: Value, y: Value, weight: Value) -> Value:
    """x + weight * (y - x)."""
    return x + weight * (y - x)


@composite
def bmm(x: Value, y: Value) -> Value:
    """The products of two equally long batches of matrices."""
    if (x.ndim, y.ndim) != (3, 3) or not expr.equal(x.shape[0], y.shape[0]):
        raise ValueError(f"bmm takes shapes (b, m, k) and (b, k, n), not {x.shape} and {y.shape}")
    return x @ y


@composite
def addmm(input: Value, x: Value, y: Value, beta: float = 1.0, alpha: float = 1.0) -> Value:
    """beta * input + alpha * (x @ y)."""
    if (x.ndim, y.ndim) != (2, 2):
        raise ValueError(f"addmm multiplies matrices, not the shapes {x.shape} and {y.shape}")
    product = x @ y
    return _times(beta, broadcast(input, product.shape)) + _times(alpha, product)


def _times(factor: Any, x: Value) -> Value:
    return x if not isinstance(factor, Value) and factor == 1 else factor * x


@composite
def any(x: Value, axis: Axes = None, keepdim: bool = False) -> Value:
    """Whether any element along the axes is true."""
    return reduced(x.astype(bool), "add", axis, keepdim)


def mean(x: Any, axis: Axes = None, keepdim: bool = False) -> Any:
    """The mean along the axes. It is the op that `numpy.mean` is traced to."""
    return moments.mean(x, None if axis in ((), []) else axis, keepdims=keepdim)


@composite
def mean_all(x: Value) -> Value:
    """The mean of all elements."""
    return np.mean(x)


@composite
def squared_l2_norm(x: Value) -> Value:
    """The sum of all squares, with the shape (1,)."""
    wide = widened(x)
    return narrowed(reduced(wide * wide, "add", None), x).reshape(1)


@composite
def p_norm(x: Value, p: StaticFloat = 2.0, axis: Axes = None, keepdim: bool = False) -> Value:
    """sum(|x|^p)^(1/p). For p = 0 it counts the nonzeros; for ±inf it is the extreme of |x|."""
    size = abs(widened(x))
    if p in (np.inf, -np.inf):
        return narrowed(reduced(size, "maximum" if p > 0 else "minimum", axis, keepdim), x)
    if p == 0:
        return narrowed(reduced((size != 0).astype(size.dtype), "add", axis, keepdim), x)
    return narrowed(reduced(size**p, "add", axis, keepdim) ** (1 / p), x)


@gradient_op(p_norm)
def p_norm_grad(x: Value, out: Value, out_grad: Value, p: StaticFloat, axis: Axes) -> Value:
    """Zero where `x` or the norm is zero; an extreme's share is split evenly among ties."""
    norm, g = restored(out, x, axis), restored(out_grad, x, axis)
    if p in (np.inf, -np.inf):
        extreme = (abs(x) == norm).astype(x.dtype)
        return chain(g, np.sign(x) * extreme / reduced(extreme, "add", axis))
    if p == 0:
        return np.zeros_like(x)
    ratio = x / np.where(norm == 0, 1, norm)
    slope = ratio if p == 2 else np.where(x == 0, 0, np.sign(x) * abs(ratio) ** (p - 1))
    return chain(g, slope)


@composite
def reduce_as(x: Value, target: Value) -> Value:
    """Sum `x` down to the shape of `target`, which broadcasts to it."""
    shape = (1,) * (x.ndim - target.ndim) + target.shape
    if len(shape) != x.ndim or not all(
        n == 1 or expr.equal(n, m) for n, m in zip(shape, x.shape, strict=True)
    ):
        raise ValueError(f"the shape {target.shape} does not broadcast to {x.shape}")
    return summed_to(x, target.shape)
