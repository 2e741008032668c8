"""How the address of an access moves along an axis, and across the lanes of a vector."""

from __future__ import annotations

import functools

from saturate.ir.expr import Axis, Size, hint, split, substitute, variables
from saturate.ir.index import flatten
from saturate.plan.nests.nest import Access


def dense_address(access: Access) -> Size:
    return _flattened(access.index, access.var.type.shape)


_flattened = functools.lru_cache(maxsize=1 << 12)(flatten)


@functools.lru_cache(maxsize=1 << 14)
def stride(address: Size, axis: Axis, lanes: int = 0) -> Size | None:
    """How far `address` moves for a step along `axis`, or within one aligned vector of `lanes`."""
    step, rest = split(address, axis)
    if axis not in variables(step) | variables(rest):
        return step
    if not lanes:
        return None
    return stride(*by_lane(address, axis, lanes))


def by_lane(address: Size, axis: Axis, lanes: int) -> tuple[Size, Axis]:
    """`address` with `axis` split into a vector's number and a lane, and that lane."""
    # The positions only have to differ from those of every nest's axes.
    vector, lane = Axis(9998, hint(axis.extent)), Axis(9999, lanes)
    return substitute(address, {axis: vector.expr * lanes + lane.expr}), lane


@functools.lru_cache(maxsize=1 << 10)
def lane_offsets(address: Size, lane: Axis) -> tuple[int, ...]:
    """How far `address` is in each lane from the first; empty unless these are constants."""
    found = [substitute(address, {lane: i}) for i in range(hint(lane.extent))]
    offsets = [e - found[0] for e in found]
    return tuple(map(hint, offsets)) if all(isinstance(e, int) for e in offsets) else ()
