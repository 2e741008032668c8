"""Backward rules of the primitives that move elements."""

from __future__ import annotations

from collections.abc import Sequence

from saturate.autodiff.adjoint import adjoint, box, is_one_to_one
from saturate.autodiff.node import TapeValue, backward, reshaped, unbroadcast, widened
from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes, flatten
from saturate.ir.types import I64
from saturate.ir.value import Value

# A pad visits the whole array but fuses with its neighbours; an update in place visits only its
# part but needs the array in memory. The update is used for parts up to this fraction.
SMALL_PART = 1 / 4


@backward("view")
def _view(g: Value, y: Value, x: TapeValue, map: IndexMap) -> None:
    if 0 in map.shape:
        return
    small = expr.hint(y.size) <= SMALL_PART * expr.hint(x.value.size)
    if x.cotangent is not None and small and is_one_to_one(map, x.shape):
        total = x.take()
        x.add(primitives.update(total, primitives.view(total, map) + g, map))
    else:
        x.add(adjoint(g, map, x.shape))


@backward("pad")
def _pad(g: Value, y: Value, x: TapeValue, fill: TapeValue, map: IndexMap) -> None:
    if x.active and 0 not in x.shape:
        x.add(adjoint(g, map, x.shape))
    if fill.active:
        outside = primitives.pad(primitives.full(x.shape, False, bool), map, True)
        fill.add(unbroadcast(scalar.select(outside, g, 0), map.shape, ()))


def updated_support(base: TapeValue, map: IndexMap) -> list[tuple[Size, Size]] | None:
    """A box around the active elements of `base` and those that `map` writes."""
    written = box(map)
    if not base.active or written is None:
        return written
    return base.support and [  # type: ignore[return-value]
        (expr.minimum(a[0], b[0]), expr.maximum(a[1], b[1]))
        for a, b in zip(base.support, written, strict=True)
    ]


def _misses_support(base: TapeValue, map: IndexMap) -> bool:
    return any(
        expr.nonnegative(a[0] - b[1] - 1) or expr.nonnegative(b[0] - a[1] - 1)
        for a, b in zip(base.support or (), box(map) or (), strict=False)
    )


@backward("update")
def _update(g: Value, y: Value, base: TapeValue, value: TapeValue, map: IndexMap) -> None:
    whole = broadcast(g, y.shape)
    if value.active:
        value.add(primitives.view(whole, map) if g.shape else g)
    if _misses_support(base, map):  # as in a concatenation, what is overwritten was constant
        base.add(g)
    elif base.active:
        base.add(primitives.update(whole, primitives.full(map.shape, 0, g.dtype), map))


@backward("gather")
def _gather(g: Value, y: Value, x: TapeValue, *indices: TapeValue) -> None:
    at = [index.value for index in indices]
    total, g = x.take(), broadcast(g, y.shape)
    if at[0].size != 1:  # a single pick cannot repeat, and is added in place
        total, g = widened(total), widened(g)
    x.add(primitives.scatter(total, g, at, "add"))


def _last_writes(value: Value, base: Value, at: Sequence[Value]) -> Value:
    """Whether each element of `value` is the last to be stored at its place."""
    shape = at[0].shape
    order = primitives.iota(shape, flatten(axes(shape), shape))
    last = primitives.scatter(primitives.full(base.shape[: len(at)], -1, I64), order, at)
    kept = primitives.gather(last, at) == order
    return reshaped(kept, shape + (1,) * (value.ndim - len(shape)))


@backward("put")
def _scatter(
    g: Value, y: Value, base: TapeValue, value: TapeValue, *indices: TapeValue, combine: str | None
) -> None:
    at, g = [index.value for index in indices], broadcast(g, y.shape)
    if combine == "add":
        base.add(g)
        value.add(primitives.gather(g, at))
    elif combine is None:
        taken = primitives.gather(g, at)
        if at[0].size != 1:
            taken = scalar.select(_last_writes(value.value, y, at), taken, 0)
        value.add(taken)
        base.add(primitives.scatter(g, primitives.full(value.shape, 0, g.dtype), at))
    elif combine == "multiply":
        _scatter_product(g, base, value, at)
    else:
        g = widened(g)
        kept, won = base.value == y, value.value == primitives.gather(y, at)
        share = g / primitives.scatter(kept.astype(g.dtype), won.astype(g.dtype), at, "add")
        base.add(scalar.select(kept, share, 0))
        value.add(scalar.select(won, primitives.gather(share, at), 0))


def _scatter_product(g: Value, base: TapeValue, value: TapeValue, at: Sequence[Value]) -> None:
    """The product of the other factors, with the zeros among them counted apart."""
    ones, zero = primitives.full(base.shape, 1, g.dtype), value.value == 0
    base.add(g * primitives.scatter(ones, value.value, at, "multiply"))
    factors = scalar.select(zero, 1, value.value)
    product = g * primitives.scatter(base.value, factors, at, "multiply")
    zeros = primitives.scatter(primitives.full(base.shape, 0, I64), zero.astype(I64), at, "add")
    alone = primitives.gather(zeros, at) == zero.astype(I64)
    value.add(scalar.select(alone, primitives.gather(product, at) / factors, 0))
