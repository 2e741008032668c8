"""Transposes move towards the transposes that they undo, and constants join a layer's weights.

Convolutions and pools work with their channels last, between two transposes. These rules offer
the work between two such layers in that order too, so that neither transpose is left.
"""

from __future__ import annotations

from saturate.ir import primitives
from saturate.ir.index import IndexMap, Shape
from saturate.ir.primitives import LABELS
from saturate.ir.types import Type
from saturate.ir.value import Value
from saturate.rewrites.facts import facts, permutation
from saturate.rewrites.labels import among, arranged, combined, unbroadcast
from saturate.rewrites.patterns import (
    Addition,
    Axes,
    Blank,
    Combiner,
    Function,
    Scalar,
    Scaling,
    Spec,
    Spread,
    contract,
    empty,
    pad,
    reduce,
    update,
    view,
)
from saturate.rewrites.rule import require, rule, worthwhile


def _undoes(f: IndexMap, *arrays: Value) -> bool:
    """Whether `f` transposes one of the arrays back into the order that it was computed in."""
    orders = ((x, facts(x).order) for x in arrays)
    return any(order and f == IndexMap.transpose(x.shape, order) for x, order in orders)


@rule(
    "exact",
    lambda op, f, x: view(op(x), f),
    lambda op, f, x, y: view(op(x, y), f),
    lambda op, f, x, y, z: view(op(x, y, z), f),
)
def transpose_through_map(
    op: Function, f: IndexMap, x: Value, y: Value | None = None, z: Value | None = None
) -> Value:
    """op(x, y).T = op(x.T, y.T)"""
    given = [a for a in (x, y, z) if a is not None]
    worthwhile(_undoes(f, *given))
    return op(*(primitives.view(a, f) if a.shape else a for a in given))


@rule("exact", lambda x, fill, f, g: view(pad(x, f, fill), g))
def transpose_through_pad(x: Value, fill: Scalar, f: IndexMap, g: IndexMap) -> Value | None:
    """pad(x).T = pad(x.T)"""
    order = permutation(g, f.shape)
    if order is None or len(order) != x.ndim:
        return None
    worthwhile(_undoes(IndexMap.transpose(x.shape, order), x))
    index = g.through(f).index
    return primitives.pad(
        x.transpose(order), IndexMap(g.shape, tuple(index[i] for i in order)), fill
    )


@rule("exact", lambda base, x, f, g: view(update(base, x, f), g))
def transpose_through_update(base: Value, x: Value, f: IndexMap, g: IndexMap) -> Value | None:
    """(a[i, j] = x).T = (a.T[j, i] = x.T)"""
    order = permutation(g, base.shape)
    if order is None or len(order) != x.ndim:
        return None
    turn = IndexMap.transpose(x.shape, order)
    worthwhile(_undoes(turn, x) or _undoes(g, base))
    index = turn.through(f).index
    place = IndexMap(turn.shape, tuple(index[i] for i in order))
    return update(primitives.view(base, g), primitives.view(x, turn), place)


@rule("exact", lambda blank, f: view(empty(blank), f))
def transposed_blank(blank: Blank, f: IndexMap) -> Value:
    """empty((m, n)).T = empty((n, m))"""
    require(permutation(f, blank.shape) is not None)
    return empty(Type(blank.dtype, f.shape))


def _stored_order(x: Value) -> tuple[int, ...]:
    worthwhile(facts(x).order and x.ndim > 2)
    return facts(x).order or tuple(reversed(range(x.ndim)))


@rule("exact", lambda x, f: view(x, f))
def read_in_stored_order(x: Value, f: IndexMap) -> Value:
    """x[i, j] = x.T[j, i]"""
    order = _stored_order(x)
    worthwhile(not _undoes(f, x))
    return primitives.view(x.transpose(order), IndexMap(f.shape, tuple(f.index[i] for i in order)))


@rule("exact", lambda x, combine, over: reduce(x, combine, over))
def reduce_in_stored_order(x: Value, combine: Combiner, over: Axes) -> Value:
    """x.sum(0) = x.T.sum(1)"""
    worthwhile(facts(x).order)
    order = facts(x).order or tuple(reversed(range(x.ndim)))
    result = reduce(x.transpose(order), combine, tuple(sorted(map(order.index, over))))
    kept = [i for i in order if i not in over]
    return result.transpose([kept.index(i) for i in sorted(kept)])


def _constants(op: Function, c: Spread, d: Spread, shape: Shape) -> Value:
    """`op(c, d)` for two broadcasts to `shape`, computed before they are broadcast."""
    worthwhile(facts(c.array).known and facts(d.array).known)
    out = LABELS[: len(shape)]
    a, b = unbroadcast(c, out), unbroadcast(d, out)
    small = combined(op.name, a, b, among(out, a.labels + b.labels))
    return arranged(small, out, dict(zip(out, shape, strict=True)))


def _spread(c: Spread) -> Value:
    return c.array if c.map is None else view(c.array, c.map)


@rule("real", lambda op, a, b, spec, c, s: op(contract(a, b, spec) + c, s))
def scale_bias(op: Scaling, a: Value, b: Value, spec: Spec, c: Spread, s: Spread) -> Value:
    """(x @ W + c) * s = (x @ W) * s + c * s, for constants W, c and s"""
    worthwhile(facts(a).known)
    y = contract(a, b, spec)
    return op(y, _spread(s)) + _constants(op, c, s, y.shape)


@rule("real", lambda op, a, b, spec, c, d: op(contract(a, b, spec) + c, d))
def join_biases(op: Addition, a: Value, b: Value, spec: Spec, c: Spread, d: Spread) -> Value:
    """(x @ W + c) + d = x @ W + (c + d), for constants W, c and d"""
    worthwhile(facts(a).known)
    y = contract(a, b, spec)
    return y + _constants(op, c, d, y.shape)
