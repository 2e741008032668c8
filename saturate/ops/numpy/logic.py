"""Comparing whole arrays, and questions about their elements and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import elementwise, expr, primitives, scalar
from saturate.ir.expr import Expr
from saturate.ir.index import IndexMap
from saturate.ir.value import Value, as_value, is_weak
from saturate.ops.numpy.registry import array, array_only, provides
from saturate.ops.numpy.sizes import ensure, least
from saturate.ops.numpy.warning import is_numpy_from, warns


@provides(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Value:
    x, rtol, atol = (as_value(z) for z in (a, rtol, atol))
    y = array(b, elementwise.result_type(b, 1.0)).weakened(is_weak(b))
    close = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return array(close | ((x != x) & (y != y)) if equal_nan else close)


@provides(np.allclose)
def allclose(
    a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False
) -> Value:
    return isclose(a, b, rtol, atol, equal_nan).all().weakened()


@provides(np.array_equal)
def array_equal(a1: Value, a2: Value, equal_nan: bool = False) -> Value:
    if a1.ndim != a2.ndim or not all(map(elementwise.may_match, a1.shape, a2.shape)):
        return as_value(False)
    # Sizes that are known only at run time may differ, so the common part is compared.
    common = IndexMap.identity(tuple(map(least, a1.shape, a2.shape)))
    x, y = primitives.view(a1, common), primitives.view(a2, common)
    equal = ((x == y) | ((x != x) & (y != y)) if equal_nan else x == y).all()
    for m, n in zip(a1.shape, a2.shape, strict=True):
        equal = equal if m == n else equal & (array(m - n) == 0)
    return equal.weakened()


@provides(np.array_equiv)
def array_equiv(a1: Value, a2: Value) -> Value:
    for m, n in zip(a1.shape[::-1], a2.shape[::-1], strict=False):
        if not (m == 1 or n == 1 or expr.equal(m, n) or expr.equal(m, 1) or expr.equal(n, 1)):
            return as_value(False)
    return (a1 == a2).all().weakened()


@provides(np.iscomplex)
def iscomplex(x: Value) -> Value:
    return x.imag != 0


@provides(np.isreal)
def isreal(x: Any) -> Value:
    return array_only(x).imag == 0


@provides(np.iscomplexobj)
def iscomplexobj(x: Value) -> bool:
    return x.dtype.kind == "c"


@provides(np.isrealobj)
def isrealobj(x: Value) -> bool:
    return x.dtype.kind != "c"


@provides(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, Value | Expr):
            return x
        value = as_value(x)
        return value.dtype.type().item() if value.weak else value.dtype

    return np.result_type(*map(stand_in, arrays_and_dtypes))


@provides(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: str | None = None) -> Value:
    value = array(a, dtype)
    ensure(np.all(np.isfinite(value)), "array must not contain infs or NaNs")
    return value


def _real(x: Value) -> Value:
    if x.dtype.kind == "c":
        raise TypeError(f"This operation is not supported for {x.dtype} values")
    return x


@provides(np.isposinf)
def isposinf(x: Value, out: None = None) -> Value:
    return _real(x) == np.inf


@provides(np.isneginf)
def isneginf(x: Value, out: None = None) -> Value:
    return _real(x) == -np.inf


@provides(np.fix)
def fix(x: Value, out: None = None) -> Value:
    if is_numpy_from("2.5.0"):
        warns("fix is deprecated")
    return scalar.trunc(x)
