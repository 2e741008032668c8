"""The common functions of `scipy.special`, which are recognised once the user has imported it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.elementwise import call_promoted, result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.value import NUMPY, Value, as_value
from saturate.ops.math.error_function import erf, erfc, erfcinv, erfinv, ndtr, ndtri
from saturate.ops.math.exponential import expit
from saturate.ops.math.gamma import digamma, gamma, gammaln
from saturate.ops.stop import stop_gradient

UFUNCS: dict[str, Callable[..., Any]] = {
    **{op.name: op for op in (erf, erfc, erfcinv, erfinv, ndtr, ndtri, expit, gamma, gammaln)},
    **{ufunc.__name__: ufunc for ufunc in (np.cbrt, np.exp2, np.expm1, np.log1p)},
    "psi": digamma,
    "exp10": lambda x: 10**x,
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "xlogy": lambda x, y: _zero_wins(x, y, np.log(y)),
    "xlog1py": lambda x, y: _zero_wins(x, y, np.log1p(y)),
    "entr": lambda x: np.where(x < 0, -np.inf, np.where(x == 0, 0, -x * np.log(x))),
    "exprel": lambda x: np.where(x == 0, 1, np.where(x == np.inf, x, np.expm1(x) / x)),
}


def _ufunc(fn: Callable[..., Any]) -> Callable[..., Any]:
    UFUNCS[fn.__name__] = fn
    return fn


def _zero_wins(x: Value, y: Value, logarithm: Value) -> Value:
    """x times the logarithm, but 0 where `x` is 0 and `y` is a number."""
    return x * np.where((x == 0) & (y == y) & ~np.isfinite(logarithm), 0, logarithm)


@_ufunc
def logit(p: Value) -> Value:
    """Near 1/2, the odds would lose the digits of their distance from 1."""
    return np.where(p < 0.25, np.log(p / (1 - p)), np.log1p((2 * p - 1) / (1 - p)))


@_ufunc
def rel_entr(x: Value, y: Value) -> Value:
    ratio, info = x / y, np.finfo(x.dtype)
    normal = (ratio > info.smallest_normal) & (ratio < np.inf)
    far = np.where(normal, np.log(ratio), np.log(x) - np.log(y))
    inside = x * np.where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), far)
    result = np.where((x == 0) & (y >= 0), 0, np.where((x > 0) & (y > 0), inside, np.inf))
    return np.where(np.isnan(x) | np.isnan(y), np.nan, result)


@_ufunc
def kl_div(x: Value, y: Value) -> Value:
    inside = np.where((x > 0) & (y > 0), x * np.log(x / y) - x + y, np.inf)
    return np.where(np.isnan(x) | np.isnan(y), np.nan, np.where((x == 0) & (y >= 0), y, inside))


@_ufunc
def huber(delta: Value, r: Value) -> Value:
    loss = np.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return np.where(delta < 0, np.inf, loss)


def _on_reals(name: str, *operands: Value) -> Value:
    if any(x.dtype.kind == "c" for x in operands):
        raise UnsupportedError(f"scipy.special.{name} is not supported for complex numbers")
    return UFUNCS[name](*operands)


def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Value:
    from saturate.ops.nn.logits import logsumexp

    if b is not None or return_sign:
        raise UnsupportedError("scipy.special.logsumexp is not supported with b or return_sign")
    return logsumexp(as_value(a, result_type(as_value(a), 1.0)), axis, keepdims)


def _softmax(x: Any, axis: Any = None) -> Value:
    weights = np.exp(x - stop_gradient(np.max(x, axis, keepdims=True)))
    return weights / np.sum(weights, axis, keepdims=True)


def _log_softmax(x: Any, axis: Any = None) -> Value:
    top = stop_gradient(np.max(x, axis, keepdims=True))
    shifted = x - np.where(np.isfinite(top), top, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


REDUCTIONS: dict[str, Callable[..., Value]] = {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
}


def _implementation(function: Any) -> Callable[..., Any] | None:
    name = function.__name__
    if name in UFUNCS:
        return functools.partial(call_promoted, functools.partial(_on_reals, name), function)
    return REDUCTIONS.get(name)


NUMPY.libraries["scipy.special"] = _implementation
