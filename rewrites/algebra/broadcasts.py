"""Elementwise ops are computed before their operands are broadcast or transposed."""

from __future__ import annotations

import numpy as np

from saturate.ir import primitives
from saturate.ir.expr import nonnegative
from saturate.ir.index import IndexMap
from saturate.ir.primitives import LABELS
from saturate.ir.value import Value
from saturate.rewrites.facts import permutation
from saturate.rewrites.labels import (
    Labelled,
    among,
    arranged,
    is_broadcast,
    is_transposition,
    unbroadcast,
    without,
)
from saturate.rewrites.patterns import Axes, Combiner, Data, Function, Scalar, Spread, reduce, view
from saturate.rewrites.rule import require, rule, worthwhile


@rule("exact", lambda op, s, f, y: op(view(s, f), y), subsumes=True)
def uniform_operand(op: Function, s: Scalar, f: IndexMap, y: Value) -> Value:
    """op(full(s), y) = op(s, y)"""
    return op(s, y)


@rule("exact", lambda op, x, f: op(view(x, f)), lambda op, x, f, y: op(view(x, f), y))
def map_before_view(op: Function, x: Value, f: IndexMap, y: Spread | None = None) -> Value:
    """op(x[None, :], y[None, :]) = op(x, y)[None, :], and op(x.T, y.T) = op(x, y).T"""
    transposes = is_transposition(f, x)
    worthwhile(is_broadcast(f) or transposes)
    worthwhile(
        y is None or (x.shape and (y.map is None or y.array.shape))
    )  # else `uniform_operand`
    if (order := permutation(f, x.shape)) is not None:  # axes of one element stay too
        if y is None or y.map is None:
            return primitives.view(op(x) if y is None else op(x, y.array), f)
        require(y.map.shape == f.shape)
        worthwhile(is_broadcast(y.map) or y.map == f)
        back = IndexMap.transpose(f.shape, [order.index(i) for i in range(x.ndim)])
        return primitives.view(op(x, primitives.view(y.array, back.through(y.map))), f)
    out = LABELS[: len(f.shape)]
    sizes = dict(zip(out, f.shape, strict=True))
    given = [unbroadcast(a, out) for a in (Spread(x, f), y) if a is not None]
    used = among("".join(a.labels for a in given), out)
    if transposes and y is not None and y.map is not None:
        worthwhile(is_broadcast(y.map) or y.map == f)
    elif not transposes:
        worthwhile(any(sizes[k] != 1 for k in without(out, used)))
    small = op(*(arranged(a, used, sizes) if a.labels else a.array for a in given))
    return arranged(Labelled(small, used), out, sizes)


@rule("exact", lambda c: c)
def uniform_constant(c: Data) -> np.generic:
    """[c, c, ..., c] = full(c)"""
    bits = c.reshape(-1).view(np.uint8).reshape(c.size, -1)
    require((bits[:64] == bits[0]).all() and (bits == bits[0]).all())
    worthwhile(c.shape)
    return c.flat[0]


@rule("exact", lambda x, combine, over: reduce(x, combine, over))
def reduce_nothing(x: Value, combine: Combiner, over: Axes) -> Value:
    """x[:, None].max(1) = x"""
    require(all(x.shape[i] == 1 for i in over))
    kept = tuple(n for i, n in enumerate(x.shape) if i not in over)
    one = primitives.view(x, IndexMap.reshape(x.shape, kept))
    return one + 0 if combine == "add" and x.dtype.kind == "f" else one  # a sum is never -0.0


@rule("exact", lambda x, f, combine, over: reduce(view(x, f), combine, over))
def extremum_of_repeats(x: Value, f: IndexMap, combine: Combiner, over: Axes) -> Value:
    """broadcast(x).max() = x.max()"""
    require(combine in ("maximum", "minimum", "bitwise_and", "bitwise_or"))
    require(all(nonnegative(f.shape[i] - 1) for i in over))  # a symbolic size may be 0
    worthwhile(is_broadcast(f))
    labels = LABELS[: len(f.shape)]
    out = without(labels, [labels[i] for i in over])
    small = unbroadcast(Spread(x, f), labels)
    result = reduce(
        small.array, combine, tuple(map(small.labels.index, without(small.labels, out)))
    )
    sizes = dict(zip(labels, f.shape, strict=True))
    return arranged(Labelled(result, among(small.labels, out)), out, sizes)
