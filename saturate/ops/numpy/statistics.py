"""Weighted averages, covariances, and the reductions that skip NaN."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast, may_match, result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.types import F64, as_dtype
from saturate.ir.value import Value
from saturate.ops.numpy import moments
from saturate.ops.numpy.diagonals import diagonal
from saturate.ops.numpy.joining import join
from saturate.ops.numpy.products import conjugate
from saturate.ops.numpy.reductions import Reduced, span
from saturate.ops.numpy.registry import PROVIDED, array, as_axes, provides, register
from saturate.ops.numpy.shapes import expand_dims, squeeze, transpose, with_rank
from saturate.ops.numpy.sizes import conform, ensure
from saturate.ops.numpy.warning import warns_unless_positive


def _without_nan(a: Value, fill: Any) -> Value:
    return scalar.select(a == a, a, array(fill, a.dtype)) if a.dtype.kind in "fc" else a


def _replacing_nan(plain: Any, fill: Any, guard: Callable[..., None] | None = None) -> Any:
    """A function that does what `plain` does once every NaN is `fill`."""

    @functools.wraps(PROVIDED[plain])
    def skipping(a: Any, *args: Any, **kwargs: Any) -> Value:
        result = PROVIDED[plain](_without_nan(a := array(a), fill), *args, **kwargs)
        if guard:
            guard(a, args[0] if args else kwargs.get("axis"))
        return result

    skipping.__module__ = __name__
    return skipping


def _some_number(a: Value, axis: Any) -> None:
    if a.dtype.kind in "fc":
        ensure((a == a).any(axis).all(), "All-NaN slice encountered")


register(_replacing_nan(np.sum, 0), np.nansum)
register(_replacing_nan(np.prod, 1), np.nanprod)
register(_replacing_nan(np.cumsum, 0), np.nancumsum)
register(_replacing_nan(np.cumprod, 1), np.nancumprod)
register(_replacing_nan(np.argmax, -np.inf, _some_number), np.nanargmax)
register(_replacing_nan(np.argmin, np.inf, _some_number), np.nanargmin)


def _numbers(part: Reduced, dtype: Any) -> Reduced:
    """The part of a reduction that is not NaN."""
    if part.x.dtype.kind not in "fc":
        return part
    if dtype is not None and as_dtype(dtype).kind not in "fc":
        raise TypeError("If a is inexact, then dtype must be inexact")
    mask = part.x == part.x
    return part._replace(mask=mask if part.mask is None else mask & part.mask)


@provides(np.nanmean)
def nanmean(
    a: Value,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Value:
    part = _numbers(span(a, axis, keepdims, where), dtype)
    warns_unless_positive(part.population(), moments.EMPTY)
    return moments.mean_of(part, dtype)


def _nanvar(part: Reduced, dtype: Any, ddof: Any, centre: Value | None) -> Value:
    part = _numbers(part, dtype)
    warns_unless_positive(part.population() - ddof, moments.NO_FREEDOM)
    variance = moments.variance_of(part, dtype, ddof, centre)
    if part.x.dtype.kind not in "fc":
        return variance
    enough = expand_dims(part.population() > ddof, part.kept)
    return scalar.select(enough, variance, array(np.nan, variance.dtype))


provides(np.nanvar)(moments.spread_function(_nanvar))
provides(np.nanstd)(moments.spread_function(lambda *args: moments.root(_nanvar(*args))))


@provides(np.average)
def average(
    a: Value,
    axis: Any = None,
    weights: Value | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    over = as_axes(axis, a.ndim)
    if weights is None:
        mean = a.mean(over, keepdims=keepdims)
        total = array(expr.product(a.shape[i] for i in over), mean.dtype)
    else:
        problem = "Shape of weights must be consistent with shape of a along specified axis."
        if axis is None:
            weights = conform(
                weights, a.shape, "Axis must be specified when shapes differ.", TypeError
            )
        elif weights.ndim == a.ndim and all(map(may_match, weights.shape, a.shape)):
            weights = conform(weights, a.shape, problem)
        else:
            weights = conform(weights, tuple(a.shape[i] for i in over), problem)
            others = [i for i in range(a.ndim) if i not in over]
            weights = expand_dims(transpose(weights, np.argsort(over).tolist()), others)
        dtype = result_type(a, weights, *[F64.type(0)] * (a.dtype.kind in "biu"))
        a, weights = a.astype(dtype), weights.astype(dtype)
        total = weights.sum(over, keepdims=keepdims)
        ensure((total != 0).all(), "Weights sum to zero, can't be normalized", ZeroDivisionError)
        mean = (a * weights).sum(over, keepdims=keepdims) / total
    return (mean, broadcast(total, mean.shape)) if returned else mean


def _variables(m: Value, rowvar: bool) -> Value:
    """A row for each variable."""
    if m.ndim > 2:
        raise ValueError("the observations have more than 2 dimensions")
    return with_rank(m, 2) if rowvar or m.ndim < 2 else m.T


def _observation_weights(weights: Value, x: Value, name: str) -> Value:
    if weights.ndim != 1 or not may_match(weights.size, x.shape[1]):
        raise RuntimeError(f"incompatible numbers of samples and {name}")
    weights = conform(weights.astype(F64), x.shape[1:], f"incompatible number of {name}")
    ensure(~(weights < 0).any(), f"{name} cannot be negative")
    return weights


@provides(np.cov)
def cov(
    m: Value,
    y: Value | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Value | None = None,
    aweights: Value | None = None,
    *,
    dtype: Any = None,
) -> Value:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    parts = [_variables(m, rowvar)]
    if y is not None:
        parts.append(_variables(y, rowvar or (y.ndim == 2 and expr.equal(y.shape[0], 1))))
    dtype = result_type(*parts, F64.type(0)) if dtype is None else dtype
    if parts[0].shape[0] == 0:
        return primitives.empty((0, 0), F64)
    x = join([part.astype(dtype) for part in parts]) if y is not None else parts[0].astype(dtype)
    ddof, weights = int(not bias) if ddof is None else int(ddof), None
    if fweights is not None:
        if fweights.dtype.kind not in "biu":
            raise UnsupportedError("fweights that are not of an integer dtype are not supported")
        weights = _observation_weights(fweights, x, "fweights")
    if aweights is not None:
        aweights = _observation_weights(aweights, x, "aweights")
        weights = aweights if weights is None else weights * aweights
    total = array(x.shape[1], F64) if weights is None else weights.sum()
    lost = ddof if aweights is None or not ddof else ddof * (weights * aweights).sum() / total
    warns_unless_positive((x.shape[1] if weights is None else total) - lost, moments.NO_FREEDOM)
    x = (x - average(x, 1, weights, keepdims=True)).astype(dtype)
    moment = x @ conjugate(x if weights is None else x * weights).T
    return squeeze((moment * (1 / scalar.maximum(total - lost, 0))).astype(moment.dtype))


@provides(np.corrcoef)
def corrcoef(x: Value, y: Value | None = None, rowvar: bool = True, *, dtype: Any = None) -> Value:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviation = scalar.sqrt(diagonal(c).real)
    c = c / deviation[:, None] / deviation
    if c.dtype.kind == "c":
        return scalar.make_complex(c.real.clip(-1, 1), c.imag.clip(-1, 1))
    return c.clip(-1, 1)
