"""Views compose, and slices move towards the inputs so that less is computed."""

from __future__ import annotations

from saturate.ir import primitives
from saturate.ir.expr import nonnegative
from saturate.ir.index import IndexMap, axes, stays_simple
from saturate.ir.program import symbols_in
from saturate.ir.value import Value
from saturate.rewrites.labels import is_broadcast, size
from saturate.rewrites.patterns import Axes, Combiner, Function, Scalar, iota, pad, reduce, view
from saturate.rewrites.rule import require, rule, worthwhile


def stays_checked(x: Value, new: IndexMap, *old: IndexMap) -> bool:
    """Whether a read through `new` still waits for the bounds checks that `old` relied on."""
    return symbols_in(old) <= symbols_in((new, x.type)) or new.within(x.shape)


def shrinks(f: IndexMap, source: Value) -> bool:
    """Whether a view is a small part of its source. Moving all views would multiply stencils."""
    return 2 * size(f) <= size(source) and not is_broadcast(f)


@rule("exact", lambda x, f: view(x, f))
def identity_view(x: Value, f: IndexMap) -> Value:
    """x[:] = x"""
    require(f.is_identity(x.shape))
    return x


@rule("exact", lambda x, f, g: view(view(x, f), g), subsumes=True)
def compose_views(x: Value, f: IndexMap, g: IndexMap) -> Value:
    """x[f][g] = x[f[g]]"""
    worthwhile(stays_simple(f.index, g.index))
    require(stays_checked(x, g.through(f), f, g))
    return primitives.view(x, g.through(f))


@rule("exact", lambda f, g: view(iota(f), g))
def view_of_iota(f: IndexMap, g: IndexMap) -> Value:
    """iota(f)[g] = iota(f[g])"""
    worthwhile(stays_simple(f.index, g.index))
    return iota(g.through(f))


@rule("exact", lambda x, fill, f, g: view(pad(x, f, fill), g))
def view_of_pad(x: Value, fill: Scalar, f: IndexMap, g: IndexMap) -> Value:
    """pad(x, f)[g] = pad(x, f[g])"""
    worthwhile(stays_simple(f.index, g.index))
    worthwhile(g.through(f).within(x.shape) or 2 * size(g) <= size(f))
    return primitives.pad(x, g.through(f), fill)


@rule("exact", lambda x, fill, f: pad(x, f, fill))
def pad_outside(x: Value, fill: Scalar, f: IndexMap) -> Value:
    """pad(x, f, fill) = fill"""
    ranges = zip(f.index, x.shape, strict=True)
    require(any(nonnegative(-1 - i) or nonnegative(i - n) for i, n in ranges))
    return fill


@rule(
    "exact",
    lambda op, f, x: view(op(x), f),
    lambda op, f, x, y: view(op(x, y), f),
    lambda op, f, x, y, z: view(op(x, y, z), f),
)
def slice_through_map(
    op: Function, f: IndexMap, x: Value, y: Value | None = None, z: Value | None = None
) -> Value:
    """op(x, y)[f] = op(x[f], y[f])"""
    given = [a for a in (x, y, z) if a is not None]
    worthwhile(shrinks(f, max(given, key=size)))
    return op(*(primitives.view(a, f) if a.shape else a for a in given))


@rule("exact", lambda x, combine, over, f: view(reduce(x, combine, over), f))
def slice_through_reduction(x: Value, combine: Combiner, over: Axes, f: IndexMap) -> Value:
    """x.sum(-1)[f] = x[f, :].sum(-1)"""
    worthwhile(shrinks(f, primitives.reduce(x, combine, over)))
    shape = (*f.shape, *(x.shape[i] for i in over))
    rank = len(f.shape)
    kept, reduced = iter(f.at(axes(shape)[:rank])), iter(axes(shape)[rank:])
    index = tuple(next(reduced if i in over else kept) for i in range(x.ndim))
    return reduce(
        primitives.view(x, IndexMap(shape, index)), combine, tuple(range(len(shape)))[rank:]
    )
