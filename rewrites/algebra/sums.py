"""Sums of products are contractions, and factors move past sums."""

from __future__ import annotations

from saturate.ir import expr, primitives
from saturate.ir.index import IndexMap
from saturate.ir.primitives import LABELS
from saturate.ir.value import Value, as_value
from saturate.plan.nests.op_costs import is_long_sum
from saturate.rewrites.facts import facts
from saturate.rewrites.labels import (
    Labelled,
    among,
    arranged,
    combined,
    is_broadcast,
    operands,
    product,
    unbroadcast,
    without,
)
from saturate.rewrites.patterns import (
    Addition,
    Axes,
    Combiner,
    Scaling,
    Spec,
    Spread,
    contract,
    reduce,
    view,
)
from saturate.rewrites.rule import require, rule, worthwhile


def _labels(rank: int, over: Axes) -> tuple[str, str]:
    """Labels for the operand of a reduction, and those of its result."""
    return LABELS[:rank], without(LABELS[:rank], [LABELS[i] for i in over])


def _merged(x: Value, combine: str, inner: Axes, outer: Axes) -> Value:
    kept = [i for i in range(x.ndim) if i not in inner]
    return primitives.reduce(x, combine, (*inner, *(kept[i] for i in outer)))


@rule("exact", lambda x, combine, inner, outer: reduce(reduce(x, combine, inner), combine, outer))
def merge_reductions(x: Value, combine: Combiner, inner: Axes, outer: Axes) -> Value:
    """x.max(1).max(0) = x.max((0, 1)), as for any reduction that does not round"""
    require(combine not in ("add", "multiply") or x.dtype.kind not in "fc")
    return _merged(x, combine, inner, outer)


@rule("reorders", lambda x, inner, outer: reduce(reduce(x, "add", inner), "add", outer))
def merge_sums(x: Value, inner: Axes, outer: Axes) -> Value:
    """x.sum(1).sum(0) = x.sum((0, 1))"""
    # Large terms that cancel within their row may pile up in one long sum.
    worthwhile(x.dtype.kind in "fc")
    return _merged(x, "add", inner, outer)


@rule("rounds", lambda a, b, over: reduce(a * b, "add", over))
def sum_of_product(a: Value, b: Value, over: Axes) -> Value:
    """(a * b).sum(k) = contract(a, b), for a long sum"""
    require(a.shape == b.shape)
    # A contraction does not round its products, which the terms of a short sum must be.
    worthwhile(a.dtype.kind not in "fc" or is_long_sum(a.shape[i] for i in over))
    worthwhile(any(facts(x).repeats or facts(x).structured for x in (a, b)))
    labels, out = _labels(a.ndim, over)
    return product(Labelled(a, labels), Labelled(b, labels), out).array


@rule("rounds", lambda a, b, spec: contract(a, b, spec))
def contraction_without_reuse(a: Value, b: Value, spec: Spec) -> Value:
    """contract(a, b) = (a * b).sum(k), where no element is used twice or nothing is summed"""
    x, y, out = operands(a, b, spec)
    sizes = x.sizes | y.sizes
    summed = without(x.labels, out)
    free = without(out, among(x.labels, y.labels))
    worthwhile(any(all(sizes[k] == 1 for k in labels) for labels in (summed, free)))
    if all(sizes[k] == 1 for k in summed):
        terms = combined("multiply", x, y, out + summed).array
        return primitives.view(terms, IndexMap.reshape(terms.shape, terms.shape[: len(out)]))
    labels = among(x.labels + y.labels, sizes)
    terms = combined("multiply", x, y, labels).array
    total = primitives.reduce(terms, "add", list(map(labels.index, summed)))
    return arranged(Labelled(total, among(labels, out)), out, sizes)


@rule("reorders", lambda a, b, spec, over: reduce(contract(a, b, spec), "add", over))
def sum_through_contraction(a: Value, b: Value, spec: Spec, over: Axes) -> Value:
    """(A @ B).sum(0) = A.sum(0) @ B"""
    x, y, out = operands(a, b, spec)
    return product(x, y, without(out, [out[i] for i in over])).array


@rule("reorders", lambda op, x, s, over: reduce(op(x, s), "add", over))
def scale_after_sum(op: Scaling, x: Value, s: Spread, over: Axes) -> Value:
    """(x * s).sum(k) = x.sum(k) * s, where s does not vary along k"""
    # Quotients of plain data are often exact, as in x / x.max(), where the sum of x is not.
    worthwhile(op.name == "multiply" or facts(x).structured)
    labels, out = _labels(x.ndim, over)
    factor = unbroadcast(s, labels)
    require(not without(factor.labels, out))
    return combined(op.name, Labelled(primitives.reduce(x, "add", over), out), factor, out).array


@rule("reorders", lambda x, f, over: reduce(view(x, f), "add", over))
def sum_of_view(x: Value, f: IndexMap, over: Axes) -> Value:
    """broadcast(x, n).sum() = x.sum() * n"""
    require(x.dtype != bool)
    worthwhile(is_broadcast(f))
    labels, out = _labels(len(f.shape), over)
    sizes = dict(zip(labels, f.shape, strict=True))
    small = unbroadcast(Spread(x, f), labels)
    count = expr.product(sizes[k] for k in without(labels, out + small.labels))
    times = Labelled(as_value(count).astype(x.dtype), "")
    return arranged(product(small, times, out), out, sizes)


@rule("reorders", lambda op, p, q, over: reduce(op(p, q), "add", over))
def sum_of_terms(op: Addition, p: Value, q: Value, over: Axes) -> Value:
    """(A @ B + C).sum(k) = (A @ B).sum(k) + C.sum(k)"""
    require(p.shape == q.shape)
    worthwhile(facts(p).structured or facts(q).structured)
    return op(reduce(p, "add", over), reduce(q, "add", over))
