"""A scatter into a view, as a scatter into the array that it is a view of."""

from __future__ import annotations

from saturate.ir import primitives, scalar
from saturate.ir.builder import current
from saturate.ir.expr import Size, nonnegative, variables
from saturate.ir.index import IndexMap, axes
from saturate.ir.numbering import producer
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.masking import spread


def update_view(whole: Value, value: Value, map: IndexMap) -> Value:
    """`update(whole, value, map)`. If `value` is that view after a scatter, only the scattered
    elements are stored: the cost is theirs, and the rest of the view is not written."""
    scattered = _scatter_through(whole, value, map)
    return primitives.update(whole, value, map) if scattered is None else scattered


def _scatter_through(whole: Value, value: Value, map: IndexMap) -> Value | None:
    put = producer(value) if value.builder is current() and whole.ndim else None
    if put is None or put.name != "put":
        return None
    base, stored, *indices = (Value(var, current()) for var in put.operands)
    view = producer(base)
    if view is None or view.name != "view" or view.attrs["map"] != map:
        return None
    count, own = len(indices), axes(map.shape)
    if view.operands[0] is not current().var(whole):
        return None
    if not all(nonnegative(n - 1) for n in map.shape[:count]):
        return None
    kept = 0  # trailing axes that are stored as they stand need no indices
    while kept < min(len(own) - count, whole.ndim - 1) and (
        (map.index[-1 - kept], map.shape[-1 - kept]) == (own[-1 - kept], whole.shape[-1 - kept])
        and all(variables(e).isdisjoint(variables(own[-1 - kept])) for e in map.index[: -1 - kept])
    ):
        kept += 1
    domain = stored.shape[: stored.ndim - kept]
    others = (*axes(domain)[indices[0].ndim :], *[0] * kept)
    inside = [
        scalar.minimum(scalar.maximum(index, as_value(0, I64)), as_value(n - 1, I64))
        for index, n in zip(indices, map.shape, strict=False)
    ]
    targets = []
    for axis in range(whole.ndim - kept):
        start, steps = _affine(IndexMap(map.shape, (map.index[axis],)), count, others)
        if steps is None:
            return None
        target = primitives.iota(domain, start)
        for index, step in zip(inside, steps, strict=True):
            target = target + spread(index * as_value(step, I64), domain) if step != 0 else target
        targets.append(target)
    return primitives.scatter(whole, stored, targets, put.attrs["combine"])


def _affine(map: IndexMap, count: int, others: tuple[Size, ...]) -> tuple[Size, list[Size] | None]:
    """A map's one index where its first `count` axes are 0 and the rest are `others`, and its step
    along each of those first axes; None if it takes no even steps."""
    own = axes(map.shape)
    start, steps = map.at((*[0] * count, *own[count:]))[0], []
    for axis in range(count):
        moved = map.at((*(int(i == axis) for i in range(count)), *own[count:]))[0]
        steps.append(moved - start)
    even = start + sum(i * step for i, step in zip(own, steps, strict=False)) == map.index[0]
    fixed = all(variables(step).isdisjoint(variables(i)) for step in steps for i in own)
    return map.at((*[0] * count, *others))[0], steps if even and fixed else None
