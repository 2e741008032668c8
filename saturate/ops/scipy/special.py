"""`scipy.special`. Common functions are native for reals; other ufuncs are library calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.elementwise import broadcast, broadcast_shapes, call_promoted, result_type
from saturate.ir.types import F32, F64, Type, as_dtype
from saturate.ir.value import NUMPY, Value
from saturate.ops.math.error_function import erf, erfc, erfcinv, erfinv, ndtr, ndtri
from saturate.ops.math.exponential import expit
from saturate.ops.math.gamma import digamma, gamma
from saturate.ops.math.gamma import gammaln as log_gamma
from saturate.ops.numpy.registry import array
from saturate.ops.numpy.sizes import settled
from saturate.ops.scipy.catalog import native, only_if, routine_at
from saturate.ops.scipy.library import described, emit_call
from saturate.ops.stop import stop_gradient

UFUNCS: dict[str, Callable[..., Any]] = {
    **{op.name: op for op in (erf, erfc, erfcinv, erfinv, ndtr, ndtri, expit, gamma)},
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
def gammaln(x: Value) -> Value:
    """SciPy's overflows a little early at both ends: it takes 1 / x, and has a limit for x."""
    found, size = log_gamma(x), abs(x)
    if x.dtype != F64:
        return found
    return np.where((size <= 2.0**-1024) | (x > 2.556348e305), np.inf, found)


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


@_ufunc
def log_ndtr(x: Value) -> Value:
    """Below -30, where `ndtr` nears underflow, the asymptotic series has converged."""
    z = x.astype(F64)
    distant = z < -30
    far, tail = np.where(distant, z, -30.0), ndtr(-abs(np.where(distant, 0.0, z)))
    u = 1 / (far * far)
    series = u * (-1 + u * (3 + u * (-15 + u * (105 + u * (-945 + u * 10395)))))
    logarithm = np.log(np.where(distant, -far, tail))
    small = np.log1p(np.where(distant, series, -tail))
    low = np.where(distant, -0.5 * far * far - logarithm - np.log(2 * np.pi) / 2 + small, logarithm)
    return np.where(z > 0, small, low).astype(x.dtype)


def _apply(name: str, *operands: Value) -> Any:
    """A ufunc, on operands that have the dtypes of one of its loops."""
    if name in UFUNCS and all(x.dtype.kind != "c" for x in operands):
        return UFUNCS[name](*operands)
    ufunc: Any = routine_at(f"special.{name}")
    shape = broadcast_shapes(*(x.shape for x in operands))
    dtypes = ufunc.resolve_dtypes((*(x.dtype for x in operands), *[None] * ufunc.nout))
    types = [Type(as_dtype(dtype), shape) for dtype in dtypes[ufunc.nin :]]
    found = emit_call(*described(f"special.{name}", map(array, operands), {}), types)
    return tuple(found) if ufunc.nout > 1 else found[0]


def special(name: str, *operands: Any) -> Any:
    """A ufunc in float64. On plain data it is computed now."""
    if not any(isinstance(x, Value) for x in operands):
        return routine_at(f"special.{name}")(*(np.asarray(x, F64) for x in operands))
    return _apply(name, *(array(x, F64) for x in operands))


def _reals(x: Any, dtype: np.dtype | None = None) -> Value:
    x = array(x, dtype)
    only_if(x.dtype in (F32, F64) and x.ndim and settled(x.size - 1) is not False)
    return x


def _finite_maximum(x: Value, axis: Any) -> Value:
    top = stop_gradient(np.max(x, axis, keepdims=True))
    return np.where(np.isfinite(top), top, 0)


@native("special.logsumexp")
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Value:
    """The largest terms are kept out of the sum, whose small terms they would round away."""
    only_if(type(keepdims) is bool)
    if b is not None:
        found = _weighted_logsumexp(a, b, axis)
    else:
        a = _reals(a, result_type(array(a), 1.0))
        top = stop_gradient(np.max(a, axis, keepdims=True, initial=-np.inf))
        top = np.where(np.isfinite(top), top, 0)
        terms, largest = np.exp(a - top), a == top
        others = np.sum(np.where(largest, terms - 1, terms), axis, keepdims=True)
        ties = np.sum(largest.astype(a.dtype), axis, keepdims=True) - 1
        found = np.log1p(others + ties) + top
    return found if keepdims else np.squeeze(found, axis)


def _weighted_logsumexp(a: Any, b: Any, axis: Any) -> Value:
    dtype = result_type(array(a), b, 1.0)
    a, b = _reals(a, dtype), array(b, dtype)
    shape = broadcast_shapes(a.shape, b.shape)
    a, b = broadcast(a, shape), broadcast(b, shape)
    kept = np.where(b == 0, -np.inf, a)
    top = _finite_maximum(kept, axis)
    terms, largest = b * np.exp(kept - top), kept == top
    first = np.sum(np.where(largest, terms, 0), axis, keepdims=True)
    ratio = np.sum(np.where(largest, 0, terms), axis, keepdims=True) / first
    logarithm = np.log1p(np.where(ratio < -1, -ratio - 2, ratio)) + np.log(abs(first)) + top
    usable = np.isfinite(logarithm) & ((ratio + 1) * first > 0)
    return np.where(usable, logarithm, np.log(np.sum(b * np.exp(a), axis, keepdims=True)))


@native("special.softmax")
def _softmax(x: Any, axis: Any = None) -> Value:
    x = _reals(x)
    weights = np.exp(x - stop_gradient(np.max(x, axis, keepdims=True)))
    return weights / np.sum(weights, axis, keepdims=True)


@native("special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Value:
    x = _reals(x)
    shifted = x - _finite_maximum(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@native("special.softplus")
def _softplus(x: Any) -> Value:
    return np.logaddexp(0, array(x))


def _implementation(function: Any) -> Callable[..., Any] | None:
    if not isinstance(function, np.ufunc) or function.signature:
        return None
    return functools.partial(call_promoted, functools.partial(_apply, function.__name__), function)


NUMPY.libraries["scipy.special"] = _implementation
