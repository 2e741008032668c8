"""Which parts of a sharded operand each process reads, in a view, a pad or an update."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from saturate.ir import expr
from saturate.ir.distributed.mesh import Placement, Shard, extents, span
from saturate.ir.expr import Axis, Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.program import Op
from saturate.rewrites.placement import axes_read

Span = tuple[int, int]

# The operand that such an op reads through its map.
READ_OPERAND = {"view": 0, "pad": 0, "update": 1}

# An index that wraps or reflects is followed piece by piece, into at most this many runs.
MOST_RUNS = 8


def restricted(map: IndexMap, spans: Sequence[tuple[Size, Size]]) -> IndexMap:
    """The map on a block of its domain."""
    shape = extents(spans)
    return IndexMap(
        shape, map.at([i + start for i, (start, _) in zip(axes(shape), spans, strict=True)])
    )


def is_aligned(op: Op, axis: int, result: Placement) -> bool:
    """Whether each block of a view's result reads just that block of `axis`, at any size."""
    map, n = op.attrs["map"], op.operands[0].type.shape[axis]
    if op.name == "update" or not isinstance(result, Shard):
        return False
    return (map.shape[result.axis], map.index[axis]) == (n, axes(map.shape)[result.axis])


def _reach(map: IndexMap, n: int) -> Span:
    low, high = expr.limits(map.index[0])
    return max(low or 0, 0), n if high is None else min(high + 1, n)


def _runs(map: IndexMap, n: int, axis: int, part: Span) -> list[Span]:
    """Runs that cover what one index reaches, in `0..n`, from a part of one axis."""

    def reach(piece: Span) -> Span:
        spans = [piece if i == axis else (0, size) for i, size in enumerate(map.shape)]
        return _reach(restricted(map, spans), n)

    bends = axes_read(map.index[0]) == [axis] and map.strides((1,)) is None
    runs: list[Span] = []
    pieces, budget = [part], MOST_RUNS * 2 * n.bit_length()
    while pieces:
        start, stop = piece = pieces.pop()
        low, high = reach(piece)
        if bends and high - low > stop - start > 1 and (budget := budget - 1) > 0:
            pieces += [(start, (start + stop) // 2), ((start + stop) // 2, stop)]
        elif low < high:
            runs.append((low, high))
    merged: list[Span] = []
    for low, high in sorted(runs):
        if merged and low <= merged[-1][1]:
            low, end = merged.pop()
            high = max(high, end)
        merged.append((low, high))
    return merged if len(merged) <= MOST_RUNS else [(merged[0][0], merged[-1][1])]


def stored_part(map: IndexMap, axis: int, held: Span) -> tuple[int | None, Span]:
    """The axis of an update's value that `axis` of its base follows, and the part that is held.

    For a fixed index there is no such axis, and the part is (0, 1) or empty.
    """
    index, (start, stop) = map.index[axis], held
    if isinstance(index, int):
        return None, (0, int(start <= index < stop))
    (along,) = axes_read(index)
    n = int(map.shape[along])
    step, offset = (int(part) for part in expr.split(index, Axis(along, n)))
    first, last = (start, stop - 1) if step > 0 else (stop - 1, start)
    low = max(-((offset - first) // step), 0)
    return along, (low, max(low, min((last - offset) // step + 1, n)))


@functools.lru_cache(maxsize=1 << 14)
def _viewed(map: IndexMap, n: int, result: Placement, parts: int, index: int) -> list[Span]:
    if 0 in map.shape:
        return []
    if not isinstance(result, Shard):
        runs = [_reach(map, n)]
    elif (part := span(int(map.shape[result.axis]), parts, index))[0] == part[1]:
        runs = []
    else:
        runs = _runs(map, n, result.axis, part)
    return [(low, high) for low, high in runs if low < high]


def wanted(op: Op, axis: int, result: Placement, parts: int, index: int) -> list[Span]:
    """The runs along `axis` of the operand that one of `parts` processes needs for its result."""
    map, shape = op.attrs["map"], op.operands[0].type.shape
    if op.name != "update":
        one = IndexMap(map.shape, (map.index[axis],))
        return _viewed(one, int(shape[axis]), result, parts, index)
    assert isinstance(result, Shard)
    _, (low, high) = stored_part(map, result.axis, span(int(shape[result.axis]), parts, index))
    return [(low, high)] if low < high else []


def owned(runs: list[Span], n: int, parts: int) -> list[tuple[int, Span]]:
    """The runs, cut where the blocks of an axis meet, each with the process that holds it."""
    cuts = [(owner, span(n, parts, owner)) for owner in range(parts)]
    return [
        (owner, (max(low, start), min(high, stop)))
        for low, high in runs
        for owner, (start, stop) in cuts
        if max(low, start) < min(high, stop)
    ]
