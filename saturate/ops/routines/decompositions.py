"""The functions of `np.linalg`, `np.fft` and the sorts, in terms of the routines that they call.

Each makes the call that NumPy makes, and so has NumPy's result. Other algorithms are rules.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import checks, expr, primitives, scalar
from saturate.ir.builder import NeedsPython
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import F32, F64, I64
from saturate.ir.value import Value, as_value
from saturate.ops.routines.gufuncs import lapack, pocketfft
from saturate.ops.routines.order import sorted_rows


def _only_if(condition: object) -> None:
    if not condition:
        raise NeedsPython


def _double(*arrays: Value) -> list[Value]:
    """NumPy calls LAPACK in double precision, whatever it is given."""
    _only_if(all(a.ndim >= 2 and 0 not in a.shape for a in arrays))
    dtype = np.result_type(F64, *(a.dtype for a in arrays))
    return [scalar.cast(a, dtype) for a in arrays]


def _call(name: str, *arrays: Value, errors: str = "raise") -> Any:
    return lapack(*_double(*arrays), name=name, errors=errors)


def _has_elements(*arrays: Value) -> None:
    _only_if(all(expr.nonnegative(n - 1) for a in arrays for n in a.shape[-2:]))


def _precision(*arrays: Value) -> np.dtype:
    """The real dtype of NumPy's results."""
    single = all(a.dtype.kind in "fc" and np.finfo(a.dtype).dtype == F32 for a in arrays)
    return F32 if single else F64


def inv(a: Value) -> Value:
    return _call("inv", a)


def solve(a: Value, b: Value) -> Value:
    if b.ndim > 1:
        return _call("solve", a, b)
    return _call("solve", a, broadcast(b[:, None], (*a.shape[:-1], 1)))[..., 0]


def det(a: Value) -> Value:
    return _call("det", a, errors="nan")


def slogdet(a: Value) -> list[Value]:
    return _call("slogdet", a, errors="nan")


def cholesky(a: Value, upper: bool) -> Value:
    return _call("cholesky_up" if upper else "cholesky_lo", a)


def _finite(a: Value) -> Value:
    message = "Array must not contain infs or NaNs"
    checks.check(np.isfinite(a).all(), np.linalg.LinAlgError, message)
    return a


def eig(a: Value) -> list[Value]:
    return _call("eig", _finite(a))


def eigvals(a: Value) -> Value:
    return _call("eigvals", _finite(a))


def eigh(a: Value, UPLO: str) -> list[Value]:
    return _call("eigh_lo" if UPLO.upper() == "L" else "eigh_up", a)


def eigvalsh(a: Value, UPLO: str) -> Value:
    return _call("eigvalsh_lo" if UPLO.upper() == "L" else "eigvalsh_up", a)


def svd(a: Value, full_matrices: bool, compute_uv: bool, hermitian: bool) -> Any:
    _only_if(not hermitian)
    return _call(("svd_f" if full_matrices else "svd_s") if compute_uv else "svd", a)


def _singular_values(a: Value) -> Value:
    _has_elements(a)
    return scalar.cast(_call("svd", a), _precision(a))


def cond(a: Value, p: Any) -> Value:
    _only_if(p in (None, 2, -2))
    values = _singular_values(a)
    ends = values[..., 0], values[..., -1]
    ratio = ends[1] / ends[0] if p == -2 else ends[0] / ends[1]
    return np.where(np.isnan(ratio) & ~np.isnan(a).any((-2, -1)), np.inf, ratio)


def _rounding(a: Value, dtype: np.dtype) -> Value:
    return as_value(expr.maximum(*a.shape[-2:])).astype(dtype) * np.finfo(dtype).eps


def matrix_rank(a: Value, tol: Any, hermitian: bool, rtol: Any) -> Value:
    _only_if(not hermitian and rtol is None)
    values = _singular_values(a)
    if tol is None:
        return (values > values.max(-1, keepdims=True) * _rounding(a, values.dtype)).sum(-1)
    return (values > np.float64(tol)).sum(-1, I64)


def pinv(a: Value, rcond: Any, hermitian: bool, **options: Any) -> Value:
    _only_if(not hermitian and not options)
    _has_elements(a)
    real = _precision(a)
    dtype = np.result_type(real, 1j) if a.dtype.kind == "c" else real
    u, values, vt = _call("svd_s", np.conjugate(a) if a.dtype.kind == "c" else a)
    u, values, vt = scalar.cast(u, dtype), scalar.cast(values, real), scalar.cast(vt, dtype)
    cutoff = np.float64(1e-15 if rcond is None else rcond) * values.max(-1, keepdims=True)
    inverted = np.where(values > cutoff, 1 / values, 0)
    return vt.mT @ (inverted[..., None] * u.mT)


def qr(a: Value, mode: str) -> Any:
    _only_if(mode in ("reduced", "complete", "r"))
    _has_elements(a)
    rows, columns = a.shape[-2:]
    tall = mode == "complete" and not expr.nonnegative(columns - rows)
    _only_if(not tall or expr.nonnegative(rows - columns))
    scales, packed = _call("qr_r_raw", a, errors="nan")
    shape = (*a.shape[:-2], rows if tall else expr.minimum(rows, columns), columns)
    *_, row, column = axes(shape)
    top = primitives.view(packed, IndexMap(shape, axes(shape)))
    upper = primitives.iota(shape, row) <= primitives.iota(shape, column)
    r = scalar.select(upper, top, top.dtype.type(0))
    if mode == "r":
        return r
    return lapack(packed, scales, name="qr_complete" if tall else "qr_reduced", errors="nan"), r


def least_squares(a: Value, b: Value, rcond: float | None) -> list[Value]:
    """With residuals of a fixed size, and then the size that NumPy gives them."""
    matrix = b if b.ndim == 2 else b[:, None]
    _has_elements(a, matrix)
    cutoff = _rounding(a, F64) if rcond is None else as_value(float(rcond), F64)
    x, residuals, rank, values = lapack(*_double(a, matrix), cutoff, name="lstsq", errors="raise")
    rows, columns, count = (as_value(n).astype(I64) for n in (*a.shape, matrix.shape[1]))
    size = scalar.select((rank == columns) & (rows > columns), count, np.int64(0))
    residuals = scalar.select(size > 0, residuals, np.float64(0))
    return [x if b.ndim == 2 else x[:, 0], residuals, rank, values, size]


def _last(a: Value, axis: int) -> Value:
    return np.moveaxis(a, axis, -1)


def sorting(indices: bool) -> Any:
    def native(a: Value, axis: int, kind: str | None) -> Value:
        stable = kind is not None and kind[0].lower() in "sm"
        return np.moveaxis(sorted_rows(_last(a, axis), stable=stable, indices=indices), -1, axis)

    return native


def _transform(name: str, a: Value, n: Size, power: float) -> Value:
    """Along the last axis, and divided by `n` to this power."""
    _only_if(a.dtype != np.float16 and expr.nonnegative(a.shape[-1] - 1))
    real, size = _precision(a), n
    count = as_value(n).astype(real)
    scale = as_value(1, real) / {0: 1, 0.5: np.sqrt(count), 1: count}[power]
    if name == "rfft":
        _only_if(isinstance(n % 2, int))
        name, size = "rfft_n_odd" if n % 2 else "rfft_n_even", n // 2 + 1
    # NumPy picks its loop for doubles unless both operands fit another, and a scale of 1 fits none.
    real = real if power and name.startswith("rfft") != (a.dtype.kind == "c") else F64
    a = scalar.cast(a, real if name.startswith("rfft") else np.result_type(real, 1j))
    return pocketfft(a, broadcast(scalar.cast(scale, real), a.shape[:-1]), name=name, size=size)


def transform(name: str) -> Any:
    def native(a: Value, n: Size, axis: int, norm: str | None) -> Value:
        power = {"ortho": 0.5, "forward": 1}.get(norm or "", 0)
        power = 1 - power if name.startswith("i") else power
        if name == "hfft":
            found = _transform("irfft", np.conjugate(_last(a, axis)), n, power)
        elif name == "ihfft":
            found = np.conjugate(_transform("rfft", _last(a, axis), n, power))
        else:
            found = _transform(name, _last(a, axis), n, power)
        return np.moveaxis(found, -1, axis)

    return native
