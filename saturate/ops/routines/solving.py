"""Solves by our own factorizations, and what makes a self-check fail where they are in doubt."""

from __future__ import annotations

import numpy as np

from saturate.ir import primitives, scalar
from saturate.ir.composite import composite
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import I64
from saturate.ir.value import Value
from saturate.ops.routines.dense import PLACES, SOURCES, lu_factors, triangular_solve


def only_where(sound: Value, x: Value) -> Value:
    """`x`, or else NaNs."""
    return scalar.select(sound, x, x.dtype.type(np.nan))


def all_finite(x: Value) -> Value:
    """Numbers so large that their sum overflows do not count as finite."""
    return abs(primitives.reduce(x, "add", range(x.ndim))) < np.inf


def identity_like(a: Value) -> Value:
    *_, row, column = (primitives.iota(a.shape, e) for e in axes(a.shape))
    return scalar.select(row == column, a.dtype.type(1), a.dtype.type(0))


def probe(n: Size) -> Value:
    """A column with no pattern. Its solution shows how much a matrix magnifies errors."""
    return np.sin(primitives.arange(n) ** 2 * np.e + 1)[:, None]


def substituted(
    t: Value,
    b: Value,
    lower: bool,
    unit: bool = False,
    transposed: bool = False,
    stairs: bool = False,
) -> Value:
    return triangular_solve(t, b, lower=lower, unit=unit, transposed=transposed, stairs=stairs)


def below_factors(factors: Value, row: int) -> Value:
    return factors[..., factors.shape[-1] + row, :]


def permuted(x: Value, factors: Value, row: int, axis: int) -> Value:
    """The rows (-2) or the columns (-1) of each matrix, in an order that `lu_factors` found."""
    order = below_factors(factors, row).astype(I64)
    shape = x.shape[: x.ndim + axis + 1]
    *others, own = axes(shape)
    index = (*others[: x.ndim - 2], own)
    order = primitives.view(order, IndexMap(shape, index))
    return primitives.gather(x, [*(primitives.iota(shape, e) for e in others), order])


@composite
def solution(a: Value, b: Value) -> Value:
    """The `x` with `a @ x = b`, for stacks of float64 matrices. NaNs if `a` may be singular."""
    factors = lu_factors(a)
    y = substituted(factors, permuted(b, factors, SOURCES, -2), lower=True, unit=True)
    return substituted(factors, y, lower=False)


def transposed_solution(a: Value, b: Value) -> Value:
    """The `x` with `a.T @ x = b`, from the factors of `a`."""
    factors = lu_factors(a)
    y = substituted(factors, b, lower=False, transposed=True)
    y = substituted(factors, y, lower=True, unit=True, transposed=True)
    return permuted(y, factors, PLACES, -2)
