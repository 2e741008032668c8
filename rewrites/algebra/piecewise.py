"""Selections whose outcome is known, and arrays that are stored piece by piece."""

from __future__ import annotations

import functools
import operator

import numpy as np

from saturate.ir import primitives, scalar
from saturate.ir.expr import Axis, Size, nonnegative, split
from saturate.ir.index import IndexMap, axes
from saturate.ir.scalar import select
from saturate.ir.value import Value
from saturate.rewrites.facts import facts
from saturate.rewrites.labels import moving, size
from saturate.rewrites.patterns import (
    Blank,
    Constant,
    DType,
    Function,
    Mask,
    Scalar,
    Truth,
    cast,
    empty,
    iota,
    update,
    view,
)
from saturate.rewrites.rule import require, rule, worthwhile


@rule("exact", lambda c, f, a, b: select(view(c, f), a, b), lambda c, a, b: select(c, a, b))
def known_choice(c: Truth, a: Value, b: Value, f: IndexMap | None = None) -> Value:
    """where(True, a, b) = a"""
    return a if c else b


@rule("exact", lambda m, a: select(m, a, a))
def same_choice(m: Mask, a: Value) -> Value:
    """where(m, a, a) = a"""
    return a


@rule("exact", lambda m, a, b: select(scalar.invert(m), a, b))
def inverted_choice(m: Mask, a: Value, b: Value) -> Value:
    """where(~m, a, b) = where(m, b, a)"""
    return select(m, b, a)


@rule("exact", lambda m, a, b, c: select(m, select(m, a, b), c))
def repeated_choice(m: Mask, a: Value, b: Value, c: Value) -> Value:
    """where(m, where(m, a, b), c) = where(m, a, c)"""
    return select(m, a, c)


@rule("exact", lambda op, f, g: op(iota(f), iota(g)), lambda op, f, c: op(iota(f), c))
def decided_comparison(
    op: Function, f: IndexMap, g: IndexMap | None = None, c: Constant = None
) -> bool:
    """(i < j) = True, where the ranges of the indices settle it"""
    tests = {"less": operator.lt, "less_equal": operator.le}
    tests |= {"equal": operator.eq, "not_equal": operator.ne}
    require(op.name in tests)
    gap = f.index[0] - (int(c) if g is None else g.index[0])
    gap = -gap if op.flipped else gap
    possible = {-1: not nonnegative(gap), 1: not nonnegative(-gap)}
    possible[0] = not (nonnegative(gap - 1) or nonnegative(-gap - 1))
    outcomes = {tests[op.name](sign, 0) for sign in possible if possible[sign]}
    require(len(outcomes) == 1)
    return outcomes.pop()


@rule("exact", lambda f, g, dtype: cast(iota(f) == iota(g), dtype))
def diagonal_of_ones(f: IndexMap, g: IndexMap, dtype: DType) -> Value:
    """(i == j).astype(dtype) = where(i == j, 1, 0)"""
    return np.where(iota(f) == iota(g), dtype.type(1), dtype.type(0))


@rule("exact", lambda base, x, f: view(update(base, x, f), f))
def read_what_was_stored(base: Value, x: Value, f: IndexMap) -> Value:
    """a[f] = x; a[f] = x"""
    worthwhile(not x.shape)  # an array is better read back than kept a second time
    return x


@rule("exact", lambda base, f: update(base, view(base, f), f))
def store_what_was_read(base: Value, f: IndexMap) -> Value:
    """(a[f] = a[f]) = a"""
    return base


@rule("exact", lambda base, x, y, f: update(update(base, x, f), y, f))
def overwritten_store(base: Value, x: Value, y: Value, f: IndexMap) -> Value:
    """(a[f] = x; a[f] = y) = (a[f] = y)"""
    return update(base, y, f)


@rule(
    "exact",
    lambda m, base, x, f: select(m, update(base, x, f), base),
    lambda m, base, y, f: select(m, base, update(base, y, f)),
)
def choose_what_is_stored(
    m: Mask, base: Value, f: IndexMap, x: Value | None = None, y: Value | None = None
) -> Value:
    """where(m, (a[f] = x), a) = (a[f] = where(m[f], x, a[f]))"""
    worthwhile(2 * size(f) <= size(base))
    old = view(base, f)
    new = select(view(m, f) if m.shape else m, old if x is None else x, old if y is None else y)
    return update(base, new, f)


def _inverse(f: IndexMap, shape: tuple[Size, ...]) -> tuple[IndexMap, list[Size]]:
    """Where each element of an array of `shape` is in the block that `f` places in it.

    Also, for each axis that the block lacks, the distance from the block along that axis.
    """
    index: list[Size] = [0] * len(f.shape)
    distances = []
    for here, e in zip(axes(shape), f.index, strict=True):
        if not (used := moving([e])):
            distances.append(here - e)
            continue
        along = min(used)
        step, offset = split(e, Axis(along, f.shape[along]))
        require(step == 1 and not moving([offset]) and index[along] == 0)
        index[along] = here - offset
    return IndexMap(shape, tuple(index)), [d for d in distances if d != 0]


@rule("exact", lambda blank, x, f: update(empty(blank), x, f), tentative=True)
def first_piece(blank: Blank, x: Value, f: IndexMap) -> Value:
    """(a = empty(); a[f] = x) = pad(x)"""
    worthwhile(8 * size(x) >= size(f._replace(shape=blank.shape)) and x.shape)
    back, distances = _inverse(f, blank.shape)
    # With zeros around it, the piece would equal a padded array, and might be chosen for one.
    return _placed(x, back, distances, primitives.empty((), x.dtype))


def _placed(x: Value, back: IndexMap, distances: list[Size], fill: Value | np.ndarray) -> Value:
    """`x` at its place in a larger array, and the scalar `fill` elsewhere."""
    layer = primitives.view(x, IndexMap.reshape(x.shape, (*x.shape, *[1] * len(distances))))
    return primitives.pad(layer, IndexMap(back.shape, (*back.index, *distances)), fill)


@rule("exact", lambda s, g, x, f: update(view(s, g), x, f), tentative=True)
def bordered_piece(s: Scalar, g: IndexMap, x: Value, f: IndexMap) -> Value:
    """(a = full(s); a[f] = x) = pad(x, s)"""
    worthwhile(8 * size(x) >= size(g) and x.shape)
    return _placed(x, *_inverse(f, g.shape), s)


@rule("exact", lambda base, x, f: update(base, x, f), tentative=True)
def next_piece(base: Value, x: Value, f: IndexMap) -> Value:
    """(a[f] = x) = where(inside(f), pad(x), a)"""
    worthwhile(facts(base).assembled and 8 * size(x) >= size(base) and x.shape)
    back, distances = _inverse(f, base.shape)
    ranges = zip((*back.index, *distances), (*x.shape, *[1] * len(distances)), strict=True)
    margins = [e for i, n in ranges for e in (i, n - 1 - i) if not nonnegative(e)]
    inside = (primitives.iota(base.shape, e) >= 0 for e in margins)
    piece = _placed(x, back, distances, np.zeros((), x.dtype))
    return select(functools.reduce(operator.and_, inside), piece, base) if margins else piece
