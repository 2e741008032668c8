"""The solvers of `scipy.linalg` and the transforms of `scipy.fft`, on the routines of NumPy's.

Where SciPy might raise or warn, the call is left to Python.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import F64
from saturate.ir.value import Value
from saturate.ops.numpy import fourier
from saturate.ops.numpy.registry import array
from saturate.ops.numpy.warning import HEEDED, give_way_if
from saturate.ops.routines.dense import WIDEST_BAND, band_solve, cholesky_factor
from saturate.ops.routines.solving import all_finite, identity_like, probe, solution, substituted
from saturate.ops.scipy.catalog import NATIVE, native, only_if

# SciPy warns from a condition number of 1 / epsilon. One probe may miss a factor of the size.
_CONDITION = 2.0**36


def _double(x: Any, *ranks: int) -> Value:
    x = array(x)
    only_if(HEEDED.get() and x.dtype == F64 and x.ndim in ranks)
    only_if(all(expr.nonnegative(n - 1) for n in x.shape))
    return x


def _square(a: Any) -> Value:
    a = _double(a, 2)
    only_if(a.shape[0] == a.shape[1])
    return a


def _columns(b: Any, n: expr.Size) -> Value:
    b = _double(b, 1, 2)
    only_if(b.shape[0] == n)
    return b if b.ndim == 2 else b[:, None]


def _finite(*arrays: Value) -> Value:
    """The first of them."""
    sound = functools.reduce(np.logical_and, map(all_finite, arrays))
    give_way_if(~sound, "the matrix may be singular, or something is not finite")
    return arrays[0]


def _solved(a: Value, b: Value) -> Value:
    growth = abs(solution(a, probe(a.shape[0]))).max() * abs(a).max()
    give_way_if(~(growth < _CONDITION), "the matrix is ill-conditioned")
    return _finite(solution(a, b))


@native("linalg.solve")
def solve(a: Any, b: Any, *, check_finite: Any = True) -> Value:
    a = _square(a)
    return _solved(a, _columns(b, a.shape[0])).reshape(np.shape(b))


@native("linalg.inv")
def inv(a: Any, *, check_finite: Any = True) -> Value:
    return _solved(a := _square(a), identity_like(a))


@native("linalg.det")
def det(a: Any, *, check_finite: Any = True) -> Value:
    return _finite(np.linalg.det(a := _square(a)), a)


@native("linalg.cholesky")
def cholesky(a: Any, lower: Any = False, *, check_finite: Any = True) -> Value:
    a = _square(a)
    only_if(type(lower) is bool)
    upper = _finite(cholesky_factor(a.T if lower else a), a)
    return upper.T if lower else upper


@native("linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: Any = True,
) -> Value:
    a = _square(a)
    only_if(type(trans) in (int, str) and type(lower) is type(unit_diagonal) is bool)
    x = substituted(a, _columns(b, a.shape[0]), lower, unit_diagonal, trans not in (0, "N"))
    return _finite(x, np.diagonal(a) if check_finite is False else a).reshape(np.shape(b))


@native("linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any, *, check_finite: Any = True) -> Value:
    c, lower = _square(c_and_lower[0]), c_and_lower[1]
    only_if(type(lower) is bool)
    half = substituted(c, _columns(b, c.shape[0]), lower, transposed=not lower)
    return _finite(substituted(c, half, lower, transposed=lower), c).reshape(np.shape(b))


@native("linalg.solve_banded")
def solve_banded(l_and_u: Any, ab: Any, b: Any, *, check_finite: Any = True) -> Value:
    (below, above), ab = l_and_u, _double(ab, 2)
    only_if(type(below) is type(above) is int and min(below, above) >= 0)
    only_if(ab.shape[0] == below + above + 1 and below + above < WIDEST_BAND)
    row, at = axes(shape := ab.shape[::-1])
    bands = primitives.pad(ab, IndexMap(shape, (below + above - at, row + at - below)))
    return _finite(band_solve(bands, _columns(b, shape[0]), below=below), ab).reshape(np.shape(b))


def _samples(name: str, x: Any) -> Value:
    """Of real samples SciPy mirrors half a transform, so infinities and zeros get other signs."""
    only_if((x := array(x)).dtype in (F64, np.complex128))
    only_if(x.dtype != F64 or "rfft" in name or not HEEDED.get())
    return x


def _along_one_axis(name: str, /, x: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
    return getattr(fourier, name)(_samples(name, x), n, axis, norm)


def _along_all_axes(name: str, /, x: Any, *, norm: Any = None) -> Value:
    """SciPy takes the complex transforms from the first axis on, which shows around infinities."""
    x = _samples(name, x)
    over = list(range(-2 if name.endswith("2") else -x.ndim, 0))
    if not name.startswith("irfft"):  # NumPy takes those from the last
        over = [*over[-2::-1], -1] if name.startswith("rfft") else over[::-1]
    return getattr(np.fft, name)(x, axes=over, norm=norm)


for _name in "fft", "ifft", "rfft", "irfft":
    NATIVE[f"fft.{_name}"] = functools.partial(_along_one_axis, _name)
    for _suffix in "2", "n":
        NATIVE[f"fft.{_name}{_suffix}"] = functools.partial(_along_all_axes, _name + _suffix)
