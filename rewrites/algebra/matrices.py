"""Products and solves with triangular, banded, symmetric, block, Kronecker and low-rank matrices.

A form that skips an element would miss a NaN there, so it tests what it skips.
"""

from __future__ import annotations

import functools
import operator

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import F32, F64, Type
from saturate.ir.value import Value
from saturate.ops.routines.dense import WIDEST_BAND, band_solve, gram_matrix, triangular_product
from saturate.ops.routines.solving import (
    all_finite,
    identity_like,
    only_where,
    probe,
    solution,
    substituted,
)
from saturate.rewrites.algebra.solves import diagonal, is_real, raising
from saturate.rewrites.facts import facts, permutation
from saturate.rewrites.labels import Labelled, arranged, combined, operands, size, without
from saturate.rewrites.patterns import (
    Banded,
    Blank,
    Matrix,
    Spec,
    contract,
    empty,
    update,
    view,
)
from saturate.rewrites.rule import require, rule, worthwhile

_LARGE = 48  # rows, from which half of a product is worth a routine of its own
_FEW_DIAGONALS = 9
# Woodbury's identity is kept if its residual is within this many roundings of its terms, and if
# nothing that it inverts is worse conditioned than the second number.
_RESIDUAL, _CONDITION = 8, 2.0**24


def _tested(x: Value, banded: Value, *skipped: Value) -> Value:
    """`x`, unless something that its form has skipped is not finite."""
    unread = skipped if facts(banded).band.sure else (*skipped, banded)
    return only_where(functools.reduce(operator.and_, map(all_finite, unread)), x) if unread else x


def _is_lower(t: Value) -> bool:
    """Of a square matrix that must be triangular."""
    band = facts(t).band
    require(t.shape[0] == t.shape[1] and (band.high <= 0 or band.low >= 0))
    return band.high <= 0


@rule("reorders", lambda t, b: solution(t, b), stable=True)
def solve_triangular(t: Banded, b: Matrix) -> Value:
    """solve(tril(A), B) is one substitution"""
    return _tested(substituted(t, b, _is_lower(t)), t, diagonal(t, t.shape[0]))


@rule("reorders", lambda t: raising("inv", t), stable=True)
def invert_triangular(t: Banded) -> Value:
    """inv(tril(A)) is one substitution, which skips the zeros of I"""
    require(is_real(t))
    found = substituted(t, identity_like(t), _is_lower(t), stairs=True)
    return _tested(found, t, diagonal(t, t.shape[0]))


@rule("reorders", lambda d: raising("inv", d), stable=True)
def invert_diagonal(d: Banded) -> Value:
    """inv(diag(d)) = diag(1 / d)"""
    require(is_real(d) and facts(d).band[:2] == (0, 0))
    each = diagonal(d, d.shape[0])
    inverse = arranged(Labelled(_tested(1 / each, d, each), "i"), "ij", Labelled(d, "ij").sizes)
    row, column = (primitives.iota(d.shape, e) for e in axes(d.shape))
    return np.where(row == column, inverse, 0.0)


@rule("reorders", lambda d, b: solution(d, b), stable=True)
def solve_diagonal(d: Banded, b: Matrix) -> Value:
    """solve(diag(d), B) = B / d[:, None]"""
    require(facts(d).band[:2] == (0, 0))
    each = diagonal(d, d.shape[0])
    return b / _tested(each, d, each)[:, None]


@rule("reorders", lambda a, b: solution(a, b), stable=True)
def solve_banded(a: Banded, b: Matrix) -> Value:
    """solve(A, B) eliminates only within the band of A"""
    low, high, _ = facts(a).band
    require(low <= 0 <= high and high - low < WIDEST_BAND)
    worthwhile(low < high and 4 * (high - low) < expr.hint(a.shape[0]))
    shape = a.shape[0], int(high - low) + 1
    row, at = axes(shape)
    bands = primitives.pad(a, IndexMap(shape, (row, row + at + int(low))))
    return _tested(band_solve(bands, b, below=-int(low)), a)


def _one_side(m: Value, b: Value, spec: Spec) -> tuple[Labelled, Labelled, str, str, str]:
    """Where one axis of `m` is summed: the operands, and the result's, kept and summed labels."""
    x, y, out = operands(m, b, spec)
    kept, summed = without(x.labels, y.labels), without(x.labels, out)
    require(len(kept) == len(summed) == 1 and m.dtype in (F32, F64))
    return x, y, out, kept, summed


@rule("reorders", lambda m, b, spec: contract(m, b, spec), stable=True)
def multiply_banded(m: Banded, b: Value, spec: Spec) -> Value:
    """A @ B = the sum over the few diagonals of A, each times B with its rows shifted"""
    low, high, _ = band = facts(m).band
    require(0 < band.width <= _FEW_DIAGONALS)
    x, y, out, kept, summed = _one_side(m, b, spec)
    # `contract_diagonal` has the plain diagonal matrices, and leaves more to other rules.
    worthwhile(8 * band.width < expr.hint(x.sizes[summed]))
    worthwhile((low, high) != (0, 0) or not facts(m).structured)
    n, labels = x.sizes[kept], y.labels.replace(summed, kept)
    shape = tuple((x.sizes | y.sizes)[k] for k in labels)

    def term(offset: int) -> Value:
        step, (i,) = offset if x.labels[0] == kept else -offset, axes((n,))
        each = primitives.pad(m, IndexMap((n,), tuple(i + step * (k == summed) for k in x.labels)))
        index = tuple(e + step * (k == kept) for e, k in zip(axes(shape), labels, strict=True))
        moved = Labelled(primitives.pad(b, IndexMap(shape, index)), labels)
        return combined("multiply", Labelled(each, kept), moved, out).array

    total = functools.reduce(operator.add, map(term, range(int(low), int(high) + 1)))
    whole = low <= 0 <= high and m.shape[0] == m.shape[1]
    return _tested(total, m, *() if whole else (b,))


@rule("reorders", lambda t, b, spec: contract(t, b, spec), stable=True)
def multiply_triangular(t: Banded, b: Matrix, spec: Spec) -> Value:
    """tril(A) @ B skips the zeros"""
    lower = _is_lower(t)
    worthwhile(min(map(expr.hint, b.shape)) >= _LARGE and facts(t).band.width > _FEW_DIAGONALS)
    x, y, out, kept, summed = _one_side(t, b, spec)
    sizes, other = x.sizes | y.sizes, without(y.labels, summed)
    left, right = arranged(x, kept + summed, sizes), arranged(y, summed + other, sizes)
    found = triangular_product(left, right, lower=lower == (x.labels[0] == kept))
    return arranged(Labelled(_tested(found, t), kept + other), out, sizes)


@rule(
    "rounds",
    lambda x, spec: contract(x, x, spec),
    lambda x, f, spec: contract(view(x, f), x, spec),
    tentative=True,
)
def symmetric_product(x: Matrix, spec: Spec, f: IndexMap | None = None) -> Value:
    """X.T @ X is one triangle and its mirror image"""
    require(f is None or permutation(f, x.shape) == (1, 0))
    left, right, _, _, summed = _one_side(x if f is None else view(x, f), x, spec)
    axis = right.labels.index(summed)
    require(left.labels[axis if f is None else 1 - axis] == summed)
    worthwhile(expr.hint(x.shape[1 - axis]) >= _LARGE and expr.hint(x.shape[axis]) >= _LARGE // 2)
    return gram_matrix(x, of_rows=axis == 1)


def _slab(f: IndexMap, shape: tuple[Size, ...]) -> tuple[int, Size]:
    """The one axis along which `f` takes a stretch of an array, and where that starts."""
    require(len(f.shape) == len(shape))
    cut = [i for i, n in enumerate(shape) if f.shape[i] != n]
    require(len(cut) == 1)
    starts = [e - own for e, own in zip(f.index, axes(f.shape), strict=True)]
    require(all(e == 0 for i, e in enumerate(starts) if i != cut[0]))
    require(isinstance(starts[cut[0]], int))
    return cut[0], starts[cut[0]]


def _stretch(shape: tuple[Size, ...], axis: int, start: Size, length: Size) -> IndexMap:
    part = (*shape[:axis], length, *shape[axis + 1 :])
    return IndexMap(part, tuple(e + start * (i == axis) for i, e in enumerate(axes(part))))


@rule("exact", lambda base, x, f, b, spec: contract(update(base, x, f), b, spec))
def multiply_blocks(base: Value, x: Value, f: IndexMap, b: Value, spec: Spec) -> Value:
    """[P, Q] @ B = P @ B[:k] + Q @ B[k:], and likewise for blocks of rows"""
    worthwhile(facts(base).patchy or (facts(base).assembled and facts(x).is_sparse))
    axis, start = _slab(f, base.shape)
    require(start + x.shape[axis] == base.shape[axis])
    whole, other, out = operands(base, b, spec)
    label, head = whole.labels[axis], view(base, _stretch(base.shape, axis, 0, start))
    parts = []
    for piece, first in (head, 0), (x, start):
        along = other.labels.find(label)
        rows = b if along < 0 else view(b, _stretch(b.shape, along, first, piece.shape[axis]))
        parts.append(contract(piece, rows, spec))
    return np.concatenate(parts, out.index(label)) if label in out else parts[0] + parts[1]


@rule("exact", lambda base, x, f, g: view(update(base, x, f), g))
def leading_blocks(base: Value, x: Value, f: IndexMap, g: IndexMap) -> Value:
    """[P, Q, R][:k] = [P, Q], or P"""
    worthwhile(facts(base).patchy or (facts(base).assembled and facts(x).is_sparse) or f == g)
    worthwhile(facts(base).assembled and len(f.shape) == 2)
    axis, start = _slab(f, base.shape)
    require(_slab(g, base.shape) == (axis, 0) and start + x.shape[axis] == g.shape[axis])
    return update(view(base, g), x, f) if start else x


@rule("exact", lambda blank, f: view(empty(blank), f))
def part_of_blank(blank: Blank, f: IndexMap) -> Value:
    """empty(n)[:k] = empty(k)"""
    _slab(f, blank.shape)
    return empty(Type(blank.dtype, f.shape))


@rule("reorders", lambda p, q, spec, f, b: solution(view(contract(p, q, spec), f), b), stable=True)
def solve_kronecker(p: Matrix, q: Matrix, spec: Spec, f: IndexMap, b: Matrix) -> Value:
    """solve(kron(P, Q), y) = solve(Q, solve(P, y.reshape(m, n)).T).T.ravel()"""
    (m, n), k = (p.shape[0], q.shape[0]), b.shape[1]
    require(spec == "ab,cd->acbd" and (p.shape, q.shape) == ((m, m), (n, n)))
    require(f == IndexMap.reshape((m, n, m, n), (m * n, m * n)))
    first = solution(p, b.reshape(m, n * k)).reshape(m, n, k).transpose(1, 0, 2)
    second = solution(q, first.reshape(n, m * k))
    return second.reshape(n, m, k).transpose(1, 0, 2).reshape(b.shape)


def _largest(x: Value, axis: int | None = None) -> Value:
    return abs(x).max(axis)


@rule("reorders", lambda u, v, spec, d, b: solution(contract(u, v, spec) + d, b), stable=True)
def solve_low_rank(u: Value, v: Value, spec: Spec, d: Banded, b: Matrix) -> Value:
    """solve(D + U @ V, B) = Y - D \\ U @ solve(I + V @ (D \\ U), V @ Y), with Y = D \\ B"""
    require(facts(d).band[:2] == (0, 0) and u.ndim == v.ndim == 2)
    x, y, out, kept, summed = _one_side(u, v, spec)
    require(kept == out[0])
    sizes = x.sizes | y.sizes
    worthwhile(2 * expr.hint(sizes[summed]) <= expr.hint(sizes[kept]) and size(d) >= _LARGE**2)
    u, v = arranged(x, kept + summed, sizes), arranged(y, summed + out[1], sizes)
    each = diagonal(d, d.shape[0])[:, None]
    inner = v @ (u / each)
    core = identity_like(inner) + inner
    found = (b - u @ solution(core, v @ (b / each))) / each
    # The identity loses digits where D is small, which only the residual shows.
    terms = each * found, u @ (v @ found)
    room = _RESIDUAL * np.finfo(F64).eps * sum(_largest(term, 0) for term in (b, *terms))
    accurate = (_largest(b - terms[0] - terms[1], 0) <= room).all()
    spread = (1 + _largest(inner)) * np.maximum(_largest(solution(core, probe(core.shape[0]))), 1)
    return _tested(only_where(accurate & (spread < _CONDITION), found), d, each)
