"""Identities of real numbers that floating point does not keep."""

from __future__ import annotations

import numpy as np

from saturate.ir import scalar
from saturate.ir.index import IndexMap
from saturate.ir.value import Value
from saturate.rewrites.algebra.arithmetic import is_float, is_normal
from saturate.rewrites.labels import size
from saturate.rewrites.patterns import Addition, Constant, Scalar, view
from saturate.rewrites.rule import require, rule, worthwhile


@rule("real", lambda x: np.log(np.exp(x)), lambda x: np.exp(np.log(x)))
def log_of_exp(x: Value) -> Value:
    """log(exp(x)) = exp(log(x)) = x"""
    require(is_float(x))
    return x


@rule("real", lambda x, y: np.exp(x) * np.exp(y))
def product_of_exps(x: Value, y: Value) -> Value:
    """exp(x) * exp(y) = exp(x + y)"""
    return np.exp(x + y)


@rule("real", lambda x: np.sqrt(x) * np.sqrt(x))
def square_of_root(x: Value) -> Value:
    """sqrt(x) * sqrt(x) = x"""
    return x


@rule("real", lambda x, s: x / s)
def divide_by_scalar(x: Value, s: Scalar) -> Value:
    """x / s = x * (1 / s)"""
    worthwhile(is_float(x) and x.shape)
    return x * (1 / s)


@rule("real", lambda x, y, f: x / view(y, f))
def divide_by_repeats(x: Value, y: Value, f: IndexMap) -> Value:
    """x / y[:, None] = x * (1 / y)[:, None]"""
    worthwhile(is_float(x) and size(y) < size(f))
    return x * view(1 / y, f)


@rule("real", lambda x, y, z: x / y / z)
def divide_twice(x: Value, y: Value, z: Value) -> Value:
    """x / y / z = x / (y * z)"""
    return x / (y * z)


@rule("real", lambda op, x, y, z: op(x * y, z))
def multiply_add(op: Addition, x: Value, y: Value, z: Value) -> Value:
    """x * y + z = fma(x, y, z)"""
    require(is_float(x))
    worthwhile(op.name == "add" or not z.shape)
    return scalar.fma(x, y, z if op.name == "add" else -z)


@rule("real", lambda x, c, d: x * c * d)
def merge_factors(x: Value, c: Constant, d: Constant) -> Value:
    """x * c * d = x * (c * d)"""
    with np.errstate(all="ignore"):
        require(is_float(x) and is_normal(c * d))
    return x * (c * d)


@rule("real", lambda x, c, d: x + c + d)
def merge_terms(x: Value, c: Constant, d: Constant) -> Value:
    """x + c + d = x + (c + d)"""
    with np.errstate(all="ignore"):
        return x + (c + d)


@rule("real", lambda x: x + 0)
def plus_any_zero(x: Value) -> Value:
    """x + 0 = x"""
    return x


@rule("real", lambda x: x * 0, lambda x: x - x)
def cancel(x: Value) -> int:
    """x * 0 = x - x = 0"""
    return 0
