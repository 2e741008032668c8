"""Our own factorizations, triangular solves and half-size products, on real matrices.

A factorization gives NaNs for a matrix that is nearly singular or not finite. Whether NumPy raises
for that one depends on its own rounding, so the self-check then lets NumPy decide.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.errors import expect
from saturate.ir.program import Routine
from saturate.ir.routine import DOUBTFUL_PIVOT, LEAST_PIVOT, declare
from saturate.ir.types import F32, F64, Type
from saturate.numpy_loops import ufunc_named

Sizes = tuple[int, ...]

WIDEST_BAND = 17
# The rows that follow the factors: where each row came from, where it went, and a sign for each.
SOURCES, PLACES, SIGNS = range(3)
_PACE = 0.8  # measured on matrices of 600 rows, as a share of the peak
_CALL = 20
_SHARED = 1 << 19  # flops, from which one item is worth sharing among the threads


def _routine(ranks: tuple[int, ...], flops: Callable[..., float], passes: float) -> Routine:
    """`passes` is the cycles for each element of the first operand, apart from the flops."""
    return Routine(
        lambda **attrs: ranks,
        lambda a, *others, **attrs: _CALL + passes * a[0] * a[1],
        flops,
        has_threads=lambda *shapes, **attrs: flops(*shapes, **attrs) > _SHARED,
        pace=_PACE,
    )


def _square(a: Type) -> Type:
    expect(a.dtype == F64 and a.shape[0] == a.shape[1], f"{a} is no square matrix of float64")
    return a


def _each_matrix(reference: Callable[..., np.ndarray], extra: int = 0) -> Callable[..., np.ndarray]:
    """For a reference on one matrix, whose result is like its last operand with `extra` rows."""

    def evaluate(*arrays: np.ndarray, **attrs: Any) -> np.ndarray:
        *stack, rows, columns = arrays[-1].shape
        result = np.empty((*stack, rows + extra, columns))
        with np.errstate(all="ignore"):
            for at in np.ndindex(*stack):
                result[at] = reference(*(x[at] for x in arrays), **attrs)
        return result

    return evaluate


def _lu(a: np.ndarray) -> np.ndarray:
    a, order, signs = a.copy(), np.arange(len(a)), np.ones(len(a))
    for k in range(len(a)):
        if (best := k + np.argmax(abs(a[k:, k]))) != k:
            a[[k, best]], order[[k, best]], signs[k] = a[[best, k]], order[[best, k]], -1
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    least = DOUBTFUL_PIVOT * abs(np.triu(a, 1)).max(0, initial=0) + LEAST_PIVOT
    sound = np.isfinite(a).all() and (abs(np.diagonal(a)) > least).all()
    return np.vstack([a if sound else a * np.nan, order, np.argsort(order), signs])


# `a[sources] = L @ U`, with both in one square and the three rows below it.
lu_factors = declare(
    "lu_factors",
    _routine((2,), lambda a: 2 * a[0] ** 3 / 3, 3),
    lambda a: Type(F64, (_square(a).shape[0] + 3, a.shape[0])),
    _each_matrix(_lu, 3),
)


def _cholesky(a: np.ndarray) -> np.ndarray:
    u = ufunc_named("cholesky_up")(a)
    least = DOUBTFUL_PIVOT * np.diagonal(a) + LEAST_PIVOT
    return u if (np.diagonal(u) ** 2 > least).all() else u * np.nan


# The upper triangular U with `U.T @ U = a`, from the upper triangle of `a`.
cholesky_factor = declare(
    "cholesky_factor",
    _routine((2,), lambda a: a[0] ** 3 / 3, 1.5),
    _square,
    _each_matrix(_cholesky),
)


def _substitution_type(t: Type, b: Type, **attrs: bool) -> Type:
    expect(attrs.keys() == {"lower", "unit", "transposed", "stairs"}, "unknown attributes")
    n = b.shape[0]
    expect(t.dtype == b.dtype == F64 and t.shape in ((n, n), (n + 3, n)), f"{t} does not fit {b}")
    return b


def _substitute(
    t: np.ndarray, b: np.ndarray, *, lower: bool, unit: bool, transposed: bool, stairs: bool
) -> np.ndarray:
    x, n = b.copy(), len(b)
    t, forward = t[:n].T if transposed else t, lower != transposed
    for i in range(n) if forward else reversed(range(n)):
        known = slice(0, i) if forward else slice(i + 1, n)
        x[i] = (x[i] - t[i, known] @ x[known]) / (1 if unit else t[i, i])
    return x


# Solves with one triangle of `t`, or with its transpose. With `stairs`, `b` is triangular as well.
triangular_solve = declare(
    "triangular_solve",
    _routine((2, 2), lambda t, b, stairs, **attrs: b[0] ** 2 * b[1] / (1 + stairs), 0.3),
    _substitution_type,
    _each_matrix(_substitute),
)


def _band_type(bands: Type, b: Type, *, below: int) -> Type:
    n, width = bands.shape
    expect(isinstance(width, int) and 0 <= below < width <= WIDEST_BAND, "the band is too wide")
    expect(bands.dtype == b.dtype == F64 and b.shape[0] == n, f"{bands} does not fit {b}")
    return b


def _band_solve(bands: np.ndarray, b: np.ndarray, *, below: int) -> np.ndarray:
    n, width = bands.shape
    wide = np.zeros((n, n + width))
    np.put_along_axis(wide, np.arange(n)[:, None] + np.arange(width), bands, 1)
    factors = _lu(wide[:, below : below + n])
    x, options = b[factors[n + SOURCES].astype(int)], {"transposed": False, "stairs": False}
    x = _substitute(factors, x, lower=True, unit=True, **options)
    return _substitute(factors, x, lower=False, unit=False, **options)


def _band_flops(bands: Sizes, b: Sizes, *, below: int) -> float:
    return 2 * bands[0] * (bands[1] + below) * (below + b[1])


# Row i of `bands` holds the matrix's row from column `i - below` on.
band_solve = declare(
    "band_solve",
    Routine(
        lambda below: (2, 2),
        lambda bands, b, below: 40 * b[0] + _band_flops(bands, b, below=below) / 3,
        _band_flops,
    ),
    _band_type,
    _each_matrix(_band_solve),
)


def _real(x: Type) -> Type:
    expect(x.dtype in (F32, F64), f"{x} must hold float32 or float64")
    return x


def _gram(x: np.ndarray, *, of_rows: bool) -> np.ndarray:
    return x @ x.mT if of_rows else x.mT @ x


# `x @ x.T` or `x.T @ x`: one triangle is computed, and the other is its mirror image.
gram_matrix = declare(
    "gram_matrix",
    _routine((2,), lambda x, of_rows: x[0] * x[1] * (x[not of_rows] + 24), 0.5),
    lambda x, of_rows: Type(_real(x).dtype, (x.shape[not of_rows],) * 2),
    _gram,
)


def _product_type(t: Type, b: Type, *, lower: bool) -> Type:
    expect(t == Type(_real(b).dtype, (b.shape[0],) * 2), f"{t} does not fit {b}")
    return b


# `t @ b`, for a `t` that is zero outside one triangle.
triangular_product = declare(
    "triangular_product",
    _routine((2, 2), lambda t, b, lower: (t[0] + 24) * b[0] * b[1], 0.5),
    _product_type,
    lambda t, b, lower: t @ b,
)
