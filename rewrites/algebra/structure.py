"""Diagonal matrices, outer products and Kronecker products are applied without being built."""

from __future__ import annotations

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.index import IndexMap, axes, unflatten
from saturate.ir.primitives import contraction_labels
from saturate.ir.scalar import select
from saturate.ir.value import Value, as_value
from saturate.rewrites.facts import facts
from saturate.rewrites.labels import (
    Labelled,
    among,
    arranged,
    fresh,
    intermediate,
    is_broadcast,
    moving,
    operands,
    product,
    unbroadcast,
    without,
)
from saturate.rewrites.patterns import Constant, Data, Spec, Spread, contract, iota, view
from saturate.rewrites.rule import require, rule, worthwhile


@rule("exact", lambda c: c)
def diagonal_constant(c: Data) -> Value:
    """[[a, 0], [0, b]] = where(i == j, [a, b], 0)"""
    require(c.ndim == 2 and c.shape[0] == c.shape[1] and not c[0, 1:].any())
    require(np.diag(np.diagonal(c)).tobytes() == c.tobytes())
    worthwhile(c.size > 1 and c.any())
    row, column = axes(c.shape)
    diagonal = primitives.view(as_value(np.diagonal(c).copy()), IndexMap(c.shape, (row,)))
    on = primitives.iota(c.shape, row) == primitives.iota(c.shape, column)
    return select(on, diagonal, c.dtype.type(0))


@rule(
    "reorders",
    lambda f, g, d, zero, b, spec: contract(select(iota(f) == iota(g), d, zero), b, spec),
    subsumes=True,
)
def contract_diagonal(
    f: IndexMap, g: IndexMap, d: Value, zero: Constant, b: Value, spec: Spec
) -> Value:
    """diag(d) @ B = d[:, None] * B"""
    left, right, out = contraction_labels(spec)
    gap = f.index[0] - g.index[0]
    require(zero == 0 and f.shape == g.shape and len(moving([gap])) == 2)
    i, j = sorted(moving([gap]), key=lambda axis: left[axis] not in out)
    step = axes(f.shape)[i] - axes(f.shape)[j]
    require(gap in (step, -step) and f.shape[i] == f.shape[j] and left[j] not in out)
    sizes = dict(zip(left + right, f.shape + b.shape, strict=True))

    def merged(x: Value, labels: str) -> Labelled:
        labels = labels.replace(left[j], left[i]) if x.shape else ""
        distinct = among(labels, sizes)
        return Labelled(arranged(Labelled(x, labels), distinct, sizes), distinct)

    return arranged(product(merged(d, left), merged(b, right), out), out, sizes)


@rule("reorders", lambda u, f, v, g, b, spec: contract(view(u, f) * view(v, g), b, spec))
def contract_outer(u: Value, f: IndexMap, v: Value, g: IndexMap, b: Value, spec: Spec) -> Value:
    """outer(u, v) @ B = outer(u, v @ B)"""
    require(f.shape == g.shape)
    worthwhile(is_broadcast(f) and is_broadcast(g) and u.shape and v.shape)
    whole, z, out = operands(view(u, f), b, spec)
    x, y = unbroadcast(Spread(u, f), whole.labels), unbroadcast(Spread(v, g), whole.labels)
    worthwhile(without(y.labels, out + x.labels))
    result = product(x, intermediate(y, z, out + x.labels), out)
    return arranged(result, out, whole.sizes | z.sizes)


@rule("exact", lambda p, q, f, b, spec: contract(view(p * q, f), b, spec))
def split_merged_axes(p: Value, q: Value, f: IndexMap, b: Value, spec: Spec) -> Value:
    """kron(A, B) @ x = (outer(A, B) contracted with x.reshape(m, n)).ravel()"""
    worthwhile(facts(p).repeats and facts(q).repeats)
    x = p * q
    left, right, out = contraction_labels(spec)
    names = fresh(spec, x.ndim)
    labels = "".join(next(names) for _ in x.shape)
    sizes = dict(zip(labels + right, x.shape + b.shape, strict=True))
    parts = {k: k for k in right}
    for axis, k in enumerate(left):
        merged = [i for i, e in enumerate(f.index) if axis in moving([e])]
        shape = tuple(x.shape[i] for i in merged)
        require(expr.product(shape) == f.shape[axis])
        require(tuple(f.index[i] for i in merged) == unflatten(axes(f.shape)[axis], shape))
        parts[k] = "".join(labels[i] for i in merged)
    used = among(labels, "".join(parts.values()))
    require(all(sizes[k] == 1 for k in without(labels, used)))
    worthwhile(any(len(part) > 1 for part in parts.values()))

    def reshaped(y: Value, labels: str) -> Value:
        return primitives.view(y, IndexMap.reshape(y.shape, tuple(sizes[k] for k in labels)))

    long, split = ("".join(parts[k] for k in labels) for labels in (right, out))
    result = primitives.contract(reshaped(x, used), reshaped(b, long), f"{used},{long}->{split}")
    shape = contract(view(x, f), b, spec).shape
    return primitives.view(result, IndexMap.reshape(result.shape, shape))
