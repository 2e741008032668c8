"""Means, variances and standard deviations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.composite import composite
from saturate.ir.expr import Expr
from saturate.ir.types import F32, F64, as_dtype
from saturate.ir.value import Value
from saturate.ops.numpy.reductions import Reduced, span
from saturate.ops.numpy.registry import array, array_only, as_axes, provides
from saturate.ops.numpy.shapes import expand_dims
from saturate.ops.numpy.sizes import LARGEST, TOO_LARGE, ensure
from saturate.ops.numpy.warning import warns_unless_positive

EMPTY, NO_FREEDOM = "Mean of empty slice", "Degrees of freedom <= 0 for slice"


def _sum(part: Reduced, dtype: np.dtype) -> Value:
    return primitives.reduce(part.filled(0).astype(dtype), "add", part.over)


def _divided(total: Value, count: Any) -> Value:
    """The quotient in the dtype of `total`. float16 cannot hold a large count."""
    wide = F64 if total.dtype.kind in "biu" else np.promote_types(total.dtype, F32)
    return (total.astype(wide) / array(count, np.finfo(wide).dtype)).astype(total.dtype)


def _working_dtype(x: Value, dtype: Any) -> np.dtype:
    return as_dtype(dtype) if dtype is not None else x.dtype if x.dtype.kind in "fc" else F64


def mean_of(part: Reduced, dtype: Any) -> Value:
    result = _working_dtype(part.x, dtype)
    summed = F32 if dtype is None and result == np.float16 else result
    return expand_dims(_divided(_sum(part, summed), part.population()).astype(result), part.kept)


def squared_magnitude(x: Value) -> Value:
    if x.dtype.kind != "c":
        return x * x
    return squared_magnitude(scalar.real(x)) + squared_magnitude(scalar.imag(x))


def variance_of(part: Reduced, dtype: Any, ddof: Any, centre: Value | None = None) -> Value:
    count: Any = part.population()
    if centre is None:
        centre = expand_dims(_divided(_sum(part, _working_dtype(part.x, dtype)), count), part.over)
    squares = squared_magnitude(part.x - centre)
    total = _sum(part._replace(x=squares), _working_dtype(squares, dtype))
    left = count - ddof
    freedom = expr.maximum(left, 0) if isinstance(left, int | Expr) else scalar.maximum(left, 0)
    return expand_dims(_divided(total, freedom), part.kept)


def root(variance: Value) -> Value:
    return scalar.sqrt(variance).astype(variance.dtype)


def _whole(a: Value, axis: Any, keepdims: bool) -> Reduced:
    over = tuple(sorted(as_axes(axis, a.ndim)))
    return Reduced(a, over, None, over if keepdims else ())


@composite
def mean(a: Value, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Value:
    return mean_of(_whole(a, axis, keepdims), dtype)


@composite
def var(
    a: Value, axis: Any = None, dtype: Any = None, ddof: Any = 0, keepdims: bool = False
) -> Value:
    return variance_of(_whole(a, axis, keepdims), dtype, ddof)


@composite
def std(
    a: Value, axis: Any = None, dtype: Any = None, ddof: Any = 0, keepdims: bool = False
) -> Value:
    return root(var(a, axis, dtype, ddof, keepdims))


@provides(np.mean)
def masked_mean(
    a: Value,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Value:
    part = span(a, as_axes(axis, a.ndim), keepdims, where)
    dtype = None if dtype is None else as_dtype(dtype)
    warns_unless_positive(part.population(), EMPTY)
    return mean(a, part.over, dtype, bool(part.kept)) if part.mask is None else mean_of(part, dtype)


def spread_function(
    compute: Callable[[Reduced, Any, Any, Value | None], Value],
) -> Callable[..., Value]:
    """The signature that `var`, `std` and their nan- forms share."""

    def spread(
        a: Value,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Value:
        if correction is not None and ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        if mean is None or where is not True:
            part = span(a, as_axes(axis, a.ndim), keepdims, where)
        else:
            part = _whole(a, axis, keepdims)
        dtype = None if dtype is None else as_dtype(dtype)
        ddof = ddof if correction is None else correction
        ensure(np.all(abs(ddof * 1.0) < LARGEST), TOO_LARGE, OverflowError)
        return compute(part, dtype, ddof, None if mean is None else array_only(mean))

    spread.__module__ = compute.__module__
    return spread


def _variance(part: Reduced, dtype: Any, ddof: Any, centre: Value | None) -> Value:
    warns_unless_positive(part.population() - ddof, NO_FREEDOM)
    if part.mask is None and centre is None:
        return var(part.x, part.over, dtype, ddof, bool(part.kept))
    return variance_of(part, dtype, ddof, centre)


def _deviation(part: Reduced, dtype: Any, ddof: Any, centre: Value | None) -> Value:
    warns_unless_positive(part.population() - ddof, NO_FREEDOM)
    if part.mask is None and centre is None:
        return std(part.x, part.over, dtype, ddof, bool(part.kept))
    return root(variance_of(part, dtype, ddof, centre))


provides(np.var)(spread_function(_variance))
provides(np.std)(spread_function(_deviation))
