"""Gathers move through contractions, and comparisons with an index become gathers and scatters."""

from __future__ import annotations

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.builder import emit
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import F64, I64
from saturate.ir.value import Value, as_value
from saturate.ops.routines.solving import all_finite, only_where
from saturate.rewrites.facts import facts
from saturate.rewrites.labels import (
    Labelled,
    among,
    arranged,
    fresh,
    moving,
    operands,
    size,
    unbroadcast,
    without,
)
from saturate.rewrites.patterns import (
    Axes,
    Bytes,
    Constant,
    DType,
    Function,
    Integers,
    Scalar,
    Spec,
    Spread,
    cast,
    contract,
    iota,
    reduce,
    view,
)
from saturate.rewrites.rule import require, rule, worthwhile

_MANY_KEYS = 24  # below this, comparing with each key in vectors beats a scatter
_LOOKUPS = 16  # of each entry on average, from which a table is worth computing
_STRETCH = 1 << 12  # terms that are added one by one, so that their rounding errors stay small


def _gather(x: Value, *indices: Value) -> Value:
    return emit("gather", x, *indices)


def _has_elements(x: Value) -> bool:
    return all(expr.nonnegative(n - 1) for n in x.shape)


@rule(
    "exact",
    lambda a, b, spec, i: _gather(contract(a, b, spec), i),
    lambda a, b, spec, i, j: _gather(contract(a, b, spec), i, j),
)
def gather_before_contraction(
    a: Value, b: Value, spec: Spec, i: Integers, j: Integers | None = None
) -> Value:
    """(A @ B)[i] = A[i] @ B, and (A @ B)[i, j] = (A[i] * B.T[j]).sum(-1)"""
    x, y, out = operands(a, b, spec)
    indices = dict(zip(out, (i,) if j is None else (i, j), strict=False))
    whole, sizes = contract(a, b, spec), x.sizes | y.sizes
    require(_has_elements(whole))
    worthwhile(2 * size(_gather(whole, *indices.values())) <= size(whole))
    names = fresh(spec, i.ndim)
    new = "".join(next(names) for _ in i.shape)

    def gathered(z: Labelled) -> Labelled:
        taken, rest = among(indices, z.labels), without(z.labels, indices)
        if not taken:
            return z
        rows = arranged(z, taken + rest, sizes)
        return Labelled(_gather(rows, *(indices[k] for k in taken)), new + rest)

    x, y, out = gathered(x), gathered(y), new + without(out, indices)
    return primitives.contract(x.array, y.array, f"{x.labels},{y.labels}->{out}")


@rule("exact", lambda a, i, b, spec: contract(_gather(a, i), b, spec))
def gather_after_contraction(a: Value, i: Integers, b: Value, spec: Spec) -> Value:
    """A[i] @ B = (A @ B)[i]"""
    x, y, out = operands(_gather(a, i), b, spec)
    new, rest = x.labels[: i.ndim], x.labels[i.ndim :]
    require(_has_elements(a) and not among(new, y.labels))
    worthwhile(2 * size(a) <= size(x.array) or facts(a).is_sparse)
    row, others = next(fresh(spec, 1)), without(out, new)
    whole = primitives.contract(a, b, f"{row}{rest},{y.labels}->{row}{others}")
    return arranged(Labelled(_gather(whole, i), new + others), out, x.sizes | y.sizes)


def _places(keys: Value, f: IndexMap, g: IndexMap) -> tuple[Value, int]:
    """For a matrix `keys[f] == iota(g)`: each key's place along the counted axis, and that axis."""
    require(len(g.shape) == 2 and f.shape == g.shape and len(counted := moving(g.index)) == 1)
    axis = counted[0]
    first = g.index[0] - axes(g.shape)[axis]
    require(isinstance(first, int) and moving(f.index) == [1 - axis])
    return unbroadcast(Spread(keys, f), "ab").array - first, axis


@rule(
    "reorders",
    lambda keys, f, g, dtype, b, spec: contract(cast(view(keys, f) == iota(g), dtype), b, spec),
    stable=True,
)
def gather_for_one_hot(
    keys: Integers, f: IndexMap, g: IndexMap, dtype: DType, b: Value, spec: Spec
) -> Value:
    """(keys[:, None] == arange(n)) @ B = B[keys]"""
    places, axis = _places(keys, f, g)
    x, y, out = operands(iota(g), b, spec)
    summed, kept = x.labels[axis], x.labels[1 - axis]
    require(dtype.kind == "f" and summed not in out and kept not in y.labels)
    sizes, rest = x.sizes | y.sizes, without(y.labels, summed)
    rows = Labelled(_gather(arranged(y, summed + rest, sizes), places), kept + rest)
    inside = Labelled((places >= 0) & (places < g.shape[axis]), kept)
    found = scalar.select(arranged(inside, out, sizes), arranged(rows, out, sizes), dtype.type(0))
    return only_where(all_finite(b), found)


@rule(
    "exact",
    lambda keys, f, g, x, zero, over: reduce(
        scalar.select(view(keys, f) == iota(g), x, zero), "add", over
    ),
    lambda keys, f, g, dtype, over: reduce(cast(view(keys, f) == iota(g), dtype), "add", over),
    tentative=True,
)
def sum_by_key(
    keys: Integers,
    f: IndexMap,
    g: IndexMap,
    over: Axes,
    x: Spread | None = None,
    zero: Constant = 0,
    dtype: DType = I64,
) -> Value:
    """where(keys == arange(n)[:, None], x, 0).sum(1) = bincount(keys, x, n)"""
    places, axis = _places(keys, f, g)
    require(over == (1 - axis,) and zero == 0)
    n, (count,) = g.shape[axis], places.shape
    worthwhile(expr.hint(n) >= _MANY_KEYS)
    each = Labelled(as_value(1, dtype), "") if x is None else unbroadcast(x, "ab")
    require("ab"[axis] not in each.labels)
    terms = arranged(each, "ab"[1 - axis], {"ab"[1 - axis]: count})
    wide = F64 if terms.dtype.kind == "f" else terms.dtype
    places = np.where((places >= 0) & (places < n), places, n)
    stretch = _STRETCH * max(expr.hint(n) // 256, 1)
    totals = primitives.full((expr.ceil_div(count, stretch), n + 1), 0, wide)
    part = primitives.iota((count,), axes((count,))[0] // stretch)
    totals = primitives.scatter(totals, scalar.cast(terms, wide), [part, places], "add")
    return scalar.cast(reduce(totals[:, :n], "add", (0,)), terms.dtype)


def _has_few_entries(table: Value, index: Value) -> None:
    require(table.ndim == 1 and _has_elements(table) and index.shape)
    worthwhile(_LOOKUPS * size(table) <= size(index))


@rule("exact", lambda x, dtype: cast(x, dtype), tentative=True)
def tabulate_bytes(x: Bytes, dtype: DType) -> Value:
    """float(bytes) = arange(256.0)[bytes], where functions of it can then be tabulated"""
    require(x.dtype == np.uint8 and dtype.kind == "f")
    worthwhile(not facts(x).known)
    table = as_value(np.arange(256), dtype)
    _has_few_entries(table, x)
    return _gather(table, x.astype(I64))


@rule(
    "exact",
    lambda op, x, i: op(_gather(x, i)),
    lambda op, x, i, c: op(_gather(x, i), c),
    lambda op, x, i, y: op(_gather(x, i), _gather(y, i)),
    lambda op, x, i, y, z: op(_gather(x, i), _gather(y, i), _gather(z, i)),
    lambda op, x, i, c, y: op(_gather(x, i), c, _gather(y, i)),
    tentative=True,
)
def map_before_gather(
    op: Function,
    x: Value,
    i: Integers,
    c: Scalar | None = None,
    y: Value | None = None,
    z: Value | None = None,
) -> Value:
    """op(x[i], y[i]) = op(x, y)[i]"""
    _has_few_entries(x, i)
    require(all(table is None or table.shape == x.shape for table in (y, z)))
    return _gather(op(*(a for a in (x, c, y, z) if a is not None)), i)
