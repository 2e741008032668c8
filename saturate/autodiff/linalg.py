"""Backward rules of `np.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.autodiff.node import TapeValue, backward, restored, widened
from saturate.autodiff.pointwise import conjugate, times
from saturate.autodiff.reductions import product_of_others
from saturate.autodiff.tape import filled
from saturate.ir import control, expr, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.errors import UnsupportedError
from saturate.ir.value import Value, call_numpy
from saturate.ops.numpy.registry import as_axes
from saturate.ops.numpy.slicing import ramp


def _h(a: Value) -> Value:
    return conjugate(a.mT)


def _solved(a: Value, b: Value) -> Value:
    return call_numpy(np.linalg.solve, a, b)


def _lower(a: Value, k: int = 0) -> Value:
    return call_numpy(np.tril, a, k)


def _eye(a: Value) -> Value:
    return call_numpy(np.eye, a.shape[-1], dtype=a.dtype)


def _from_triangle(g: Value, upper: bool) -> Value:
    """The cotangent of the one triangle that a Hermitian matrix was read from."""
    lower = _lower(g + _h(g), -1) + _eye(g) * g.real
    return _h(lower) if upper else lower


def _inverse_gaps(w: Value) -> Value:
    """`1 / (w[j] - w[i])`, and 0 on the diagonal."""
    gaps = w[..., None, :] - w[..., :, None]
    return scalar.select(_eye(gaps) == 1, 0, 1 / gaps)


@backward("norm")
def _norm(g: Value, y: Value, x: TapeValue, /, **attrs: Any) -> None:
    """At the origin the gradient is taken to be 0."""
    over = sorted(as_axes(attrs["axis"], len(x.shape)))
    g, y, wide = widened(g), widened(y), widened(x.value)
    scale = restored(scalar.select(y == 0, 0, times(g, 1 / y)), over)
    x.add(times(scale.astype(wide.dtype), wide))


@backward("linalg_inv")
def _inv(g: Value, y: Value, a: TapeValue) -> None:
    a.add(-(_h(y) @ broadcast(g, y.shape) @ _h(y)))


@backward("linalg_solve")
def _solve(g: Value, y: Value, a: TapeValue, b: TapeValue) -> None:
    g = broadcast(g, y.shape)
    if len(b.shape) == 1:
        g, y = g[..., None], y[..., None]
    found = _solved(_h(a.value), g)
    a.add(-(found @ _h(y)))
    b.add(found if len(b.shape) > 1 else found[..., 0].sum(tuple(range(found.ndim - 2))))


def _for_matrices(x: Value) -> Value:
    return restored(x, (x.ndim, x.ndim + 1))


def _cofactors(a: Value) -> Value:
    """`det(a) * inv(a)`, conjugated and transposed, with no division."""
    u, s, vh = call_numpy(np.linalg.svd, a)
    turn = conjugate(call_numpy(np.linalg.det, u @ vh))
    return _for_matrices(turn) * (u * product_of_others(s, (s.ndim - 1,))[..., None, :]) @ vh


@backward("linalg_det")
def _det(g: Value, y: Value, a: TapeValue) -> None:
    singular = _for_matrices(y == 0)
    inverse = call_numpy(np.linalg.inv, scalar.select(singular, _eye(a.value), a.value))
    regular = _for_matrices(conjugate(y)) * _h(inverse)

    def mended() -> Value:
        # The others' places go to a matrix that is finite, and whose singular values differ.
        harmless = _eye(a.value) * (1 + ramp(a.shape[-2:], 0)).astype(y.dtype)
        found = _cofactors(scalar.select(singular, a.value, harmless))
        return scalar.select(singular, found, regular)

    (slopes,) = control.branch(singular.any(), mended, lambda: regular)
    a.add(times(_for_matrices(g), slopes))


@backward("linalg_slogdet")
def _slogdet(g: list[Value | None], y: list[Value], a: TapeValue) -> None:
    of_sign, of_log = filled(g, y)
    if of_sign.dtype.kind == "c":
        of_log = scalar.make_complex(of_log, scalar.imag(of_sign * conjugate(y[0])))
    a.add(_for_matrices(of_log) * _h(call_numpy(np.linalg.inv, a.value)))


@backward("linalg_cholesky")
def _cholesky(g: Value, y: Value, a: TapeValue, upper: bool) -> None:
    g = broadcast(g, y.shape)
    g, factor = (_h(g), _h(y)) if upper else (g, y)
    inner = _h(factor) @ _lower(g)
    inner = _lower(inner, -1) + _eye(inner) * inner / 2
    a.add(_from_triangle(_h(_solved(_h(factor), _h(_solved(_h(factor), inner)))), upper))


@backward("linalg_eigh")
def _eigh(g: list[Value | None], y: list[Value], a: TapeValue, UPLO: str) -> None:
    (w, v), (of_w, of_v) = y, filled(g, y)
    left = v * of_w[..., None, :]
    if g[1] is not None:
        left = left + v @ times(_h(v) @ of_v, _inverse_gaps(w))
    a.add(_from_triangle(left @ _h(v), UPLO.upper() == "U"))


@backward("linalg_eigvalsh")
def _eigvalsh(g: Value, y: Value, a: TapeValue, UPLO: str) -> None:
    _eigh([g, None], list(call_numpy(np.linalg.eigh, a.value, UPLO)), a, UPLO)


@backward("linalg_svd")
def _svd(
    g: Any, y: Any, a: TapeValue, full_matrices: bool, compute_uv: bool, hermitian: bool
) -> None:
    g = g if compute_uv else [None, g, None]
    only_values, (m, n) = g[0] is None and g[2] is None, a.shape[-2:]
    if hermitian or (not only_values and full_matrices and m != n):
        raise UnsupportedError("svd has no gradient with hermitian=True, or in full matrices")
    if only_values and (full_matrices or not compute_uv):
        y = list(call_numpy(np.linalg.svd, a.value, False))
    (u, s, vh), (of_u, of_s, of_vh) = y, filled(g, y)
    found = (u * of_s[..., None, :]) @ vh
    if not only_values:
        gaps, by_column, by_row = _inverse_gaps(s * s), s[..., None, :], s[..., :, None]
        left, right = _h(u) @ of_u, vh @ _h(of_vh)
        inner = times(left - _h(left), gaps) * by_column + by_row * times(right - _h(right), gaps)
        if u.dtype.kind == "c":
            inner = inner + times(_eye(inner) * (left - _h(left)), 0.5 / by_column)
        found = found + u @ inner @ vh
        if m != s.shape[-1]:
            found = found + times(of_u - u @ left, 1 / by_column) @ vh
        if n != s.shape[-1]:
            found = found + u @ times(of_vh - _h(right) @ vh, 1 / by_row)
    a.add(found)


@backward("linalg_qr")
def _qr(g: Any, y: Any, a: TapeValue, mode: str) -> None:
    m, n = a.shape[-2:]
    if expr.decide(n - m - 1) or (mode == "complete" and m != n):
        raise UnsupportedError("qr has a gradient only if R is square")
    if mode == "r":
        g, y = [None, g], list(call_numpy(np.linalg.qr, a.value))
    (q, r), (of_q, of_r) = y, filled(g, y)
    inner = r @ _h(call_numpy(np.triu, of_r)) - _h(of_q) @ q
    inner = _lower(inner, -1) + _h(_lower(inner, -1)) + _eye(inner) * inner.real
    a.add(_h(_solved(r, _h(of_q + q @ inner))))


def _of_pseudoinverse(g: Value, y: Value, a: Value) -> Value:
    """For a rank that stays the same."""
    rows, columns = _h(g) @ y @ _h(y), _h(y) @ y @ _h(g)
    return -(_h(y) @ g @ _h(y)) + rows - a @ (y @ rows) + columns - (columns @ y) @ a


@backward("linalg_pinv")
def _pinv(g: Value, y: Value, a: TapeValue, hermitian: bool, **tolerances: Any) -> None:
    if hermitian:
        raise UnsupportedError("pinv has no gradient with hermitian=True")
    a.add(_of_pseudoinverse(broadcast(g, y.shape), y, a.value))


@backward("linalg_lstsq")
def _lstsq(g: list[Value | None], y: list[Value], a: TapeValue, b: TapeValue, rcond: Any) -> None:
    if g[1] is not None or g[3] is not None:
        raise UnsupportedError("only the solution of lstsq has a gradient")
    # The cutoff must be the forward pass's. NumPy solves in double precision whatever the dtype,
    # and LAPACK takes the unit roundoff for a ratio that is not between 0 and 1.
    eps = float(np.finfo(np.float64).eps)
    if rcond is None:
        rcond = eps * expr.hint(expr.maximum(*a.shape))
    elif not 0 < rcond < 1:
        rcond = eps / 2
    inverse, of_x = call_numpy(np.linalg.pinv, a.value, rcond), filled(g, y)[0]
    b.add(_h(inverse) @ of_x)
    columns = [x if x.ndim == 2 else x[:, None] for x in (of_x, b.value)]
    a.add(_of_pseudoinverse(columns[0] @ _h(columns[1]), inverse, a.value))
