"""Inverses, solves and determinants, from one factorization of their matrix.

Our factorizations give NaNs for a matrix that may be singular. The self-check then runs the call
as it was written, which raises NumPy's error or gives NumPy's result.
"""

from __future__ import annotations

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.builder import emit
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.types import F64
from saturate.ir.value import Value
from saturate.ops.routines.dense import PLACES, SIGNS, cholesky_factor, lu_factors
from saturate.ops.routines.gufuncs import lapack
from saturate.ops.routines.solving import (
    below_factors,
    identity_like,
    only_where,
    permuted,
    solution,
    substituted,
    transposed_solution,
)
from saturate.rewrites.facts import permutation
from saturate.rewrites.labels import Labelled, arranged, operands, product, size, without
from saturate.rewrites.patterns import DType, Flag, Matrix, Spec, cast, contract, view
from saturate.rewrites.rule import require, rule, worthwhile

_FEW_PIVOTS = 16  # which are multiplied. The product of more is found by logarithms, as NumPy's is


def raising(name: str, *arrays: Value) -> Value:
    return lapack(*arrays, name=name, errors="raise")


def is_real(*arrays: Value) -> bool:
    """Whether they hold float64, and enough of it to carry a NaN."""
    return all(x.dtype == F64 and all(expr.nonnegative(n - 1) for n in x.shape) for x in arrays)


def diagonal(a: Value, n: expr.Size) -> Value:
    shape: Shape = (*a.shape[:-2], n)
    return primitives.view(a, IndexMap(shape, (*axes(shape), axes(shape)[-1])))


@rule("reorders", lambda a, b: raising("solve", a, b), stable=True)
def solve_by_factors(a: Value, b: Value) -> Value:
    """solve(A, B) = U \\ (L \\ B[p]), where A[p] = L @ U"""
    require(is_real(a, b))
    return solution(a, b)


@rule("reorders", lambda a: raising("inv", a), stable=True)
def inverse_by_factors(a: Value) -> Value:
    """inv(A) = (U \\ (L \\ I)) with its columns in the order that undoes p"""
    require(is_real(a))
    factors = lu_factors(a)
    half = substituted(factors, identity_like(a), lower=True, unit=True, stairs=True)
    return permuted(substituted(factors, half, lower=False), factors, PLACES, -1)


@rule(
    "reorders",
    lambda a, b, spec: contract(raising("inv", a), b, spec),
    lambda a, dtype, b, spec: contract(cast(raising("inv", a), dtype), b, spec),
    stable=True,
)
def solve_for_inverse(a: Matrix, b: Value, spec: Spec, dtype: DType = F64) -> Value:
    """inv(A) @ B = solve(A, B), and B @ inv(A) = solve(A.T, B.T).T"""
    inverse, other, out = operands(a, b, spec)
    summed, kept = without(inverse.labels, out), without(inverse.labels, other.labels)
    require(len(summed) == len(kept) == 1 and dtype.kind == "f")
    rest, sizes = without(other.labels, summed), inverse.sizes | other.sizes
    columns = scalar.cast(arranged(other, summed + rest, sizes), F64)
    require(is_real(a, columns))
    flat = columns.reshape(a.shape[0], expr.product(columns.shape[1:]))
    x = solution(a if inverse.labels[1] == summed else a.T, flat).reshape(columns.shape)
    return scalar.cast(arranged(Labelled(x, kept + rest), out, sizes), dtype)


@rule("reorders", lambda a, f, b: solution(view(a, f), b), stable=True)
def solve_with_transpose(a: Matrix, f: IndexMap, b: Matrix) -> Value:
    """solve(A.T, B) uses the factors of A"""
    require(permutation(f, a.shape) == (1, 0))
    return transposed_solution(a, b)


def _triangular_solve(t: Value, b: Value, *flags: Flag) -> Value:
    names = "lower", "unit", "transposed", "stairs"
    return emit("triangular_solve", t, b, **dict(zip(names, flags, strict=True)))


@rule(
    "rounds",
    lambda t, f, b, lower, unit, transposed, stairs: _triangular_solve(
        view(t, f), b, lower, unit, transposed, stairs
    ),
)
def substitute_with_transpose(
    t: Matrix, f: IndexMap, b: Matrix, lower: Flag, unit: Flag, transposed: Flag, stairs: Flag
) -> Value:
    """T.T \\ B reads T where it is"""
    require(permutation(f, t.shape) == (1, 0) and t.shape[0] == t.shape[1])
    return substituted(t, b, not lower, unit, not transposed, stairs)


@rule("reorders", lambda a, b, c, spec: contract(solution(a, b), c, spec))
def multiply_before_solve(a: Matrix, b: Matrix, c: Value, spec: Spec) -> Value:
    """solve(A, B) @ C = solve(A, B @ C)"""
    x, y, out = operands(b, c, spec)
    row = x.labels[0]
    require(row not in y.labels)
    fewer = product(x, y, row + without(out, row))
    worthwhile(size(fewer.array) < size(b))
    require(is_real(fewer.array))
    flat = fewer.array.reshape(a.shape[0], expr.product(fewer.array.shape[1:]))
    found = fewer._replace(array=solution(a, flat).reshape(fewer.array.shape))
    return arranged(found, out, found.sizes)


def _pivots(a: Value) -> Value:
    """Their product is the determinant."""
    require(is_real(a))
    factors = lu_factors(a)
    return diagonal(factors, a.shape[-1]) * below_factors(factors, SIGNS)


def _sign(pivots: Value) -> Value:
    return np.sign(pivots).prod(-1)


def _logarithm(pivots: Value) -> Value:
    return np.log(abs(pivots)).sum(-1)


@rule("reorders", lambda a: lapack(a, name="det", errors="nan"), stable=True)
def determinant_by_factors(a: Value) -> Value:
    """det(A) = the product of the diagonal of U, with the sign of p"""
    pivots, n = _pivots(a), a.shape[-1]
    if not isinstance(n, int) or n > _FEW_PIVOTS:
        return _sign(pivots) * np.exp(_logarithm(pivots))
    return only_where(abs(pivots) > 2.0 ** (-1000 / n), pivots).prod(-1)  # no product underflows


@rule("reorders", lambda a: lapack(a, name="slogdet", errors="nan")[0], stable=True)
def sign_by_factors(a: Value) -> Value:
    """slogdet(A).sign = the product of the signs on the diagonal of U, with that of p"""
    return _sign(_pivots(a))


@rule("reorders", lambda a: lapack(a, name="slogdet", errors="nan")[1], stable=True)
def log_determinant_by_factors(a: Value) -> Value:
    """slogdet(A).logabsdet = sum(log(abs(diagonal(U))))"""
    return _logarithm(_pivots(a))


@rule("reorders", lambda a: raising("cholesky_up", a), stable=True)
def upper_cholesky(a: Value) -> Value:
    """cholesky(A, upper=True), by our own routine"""
    require(is_real(a))
    return cholesky_factor(a)


@rule("reorders", lambda a: raising("cholesky_lo", a), stable=True)
def lower_cholesky(a: Value) -> Value:
    """cholesky(A) = cholesky(A.T, upper=True).T"""
    require(is_real(a))
    return cholesky_factor(a.mT).mT


@rule(
    "reorders",
    lambda a: raising("svd_f", a)[1],
    lambda a: raising("svd_s", a)[1],
    stable=True,
)
def singular_values_alone(a: Value) -> Value:
    """svd(A).S = svdvals(A)"""
    require(all(expr.nonnegative(n - 1) for n in a.shape))
    return lapack(a, name="svd", errors="nan")


def _eigenvalues(a: Value, name: str) -> Value:
    """Without vectors, LAPACK may give finite values for a matrix that is not finite."""
    require(all(expr.nonnegative(n - 1) for n in a.shape))
    return only_where(np.isfinite(a).all(), lapack(a, name=name, errors="nan"))


@rule("reorders", lambda a: raising("eigh_lo", a)[0], stable=True)
def eigenvalues_alone(a: Value) -> Value:
    """eigh(A).eigenvalues = eigvalsh(A)"""
    return _eigenvalues(a, "eigvalsh_lo")


@rule("reorders", lambda a: raising("eigh_up", a)[0], stable=True)
def upper_eigenvalues_alone(a: Value) -> Value:
    """eigh(A, "U").eigenvalues = eigvalsh(A, "U")"""
    return _eigenvalues(a, "eigvalsh_up")
