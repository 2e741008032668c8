"""Reads a sharded value at global indices: its own block, and halos fetched from other ranks."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from saturate.ir import primitives, scalar
from saturate.ir.distributed.mesh import Coordinates, Placements, Shard, extents, span
from saturate.ir.index import IndexMap
from saturate.ir.program import Op, Var
from saturate.ir.types import Type
from saturate.ir.value import Value
from saturate.sharding import halos
from saturate.sharding.rank import Seat, window


class HeldBox(NamedTuple):
    """A box of a value, by its start and stop along each axis, and a process that holds it."""

    owner: Coordinates
    spans: tuple[tuple[Any, Any], ...]

    def covers(self, other: HeldBox) -> bool:
        return self.owner == other.owner and all(
            a == b or (a[0] <= b[0] and b[1] <= a[1])
            for a, b in zip(self.spans, other.spans, strict=True)
        )


def placements_of(op: Op) -> tuple[list[Placements], list[Placements]]:
    """Those of a placed op's operands and results."""
    mesh, sides = op.distribution.mesh, (op.distribution.operands, op.distribution.results)
    operands, results = ([layout.placements(mesh) for layout in side] for side in sides)
    return operands, results


class Fetched:
    """One exchange serves all the `readers` of a value, which hold it in the same placements."""

    def __init__(self, seat: Seat, var: Var, local: Value, readers: Sequence[Op]) -> None:
        self._seat, self._type = seat, var.type
        self._placements = placements_of(readers[0])[0][halos.READ_OPERAND[readers[0].name]]
        self._split = {d: p.axis for d, p in enumerate(self._placements) if isinstance(p, Shard)}
        own = HeldBox(seat.at, tuple(seat.spans(var.type, self._placements)))
        self._held, self._runs = {own: local}, functools.cache(self._owned_runs)
        if not any(map(self._crosses, readers)):
            return
        sends = [
            (peer, piece)
            for peer in seat.mesh.around(seat.at, list(self._split))
            for piece in self._foreign(readers, peer)
            if piece.owner == seat.at
        ]
        receives = self._foreign(readers, seat.at)
        arrived = seat.collective(
            "halo_exchange",
            None,
            [window(local, _relative(piece, own)) for _, piece in sends],
            [Type(local.dtype, extents(piece.spans)) for piece in receives],
            to=tuple(seat.mesh.rank_at(peer) for peer, _ in sends),
            sources=tuple(seat.mesh.rank_at(piece.owner) for piece in receives),
        )
        self._held.update(zip(receives, arrived, strict=True))

    def _owned_runs(self, op: Op, dim: int, index: int) -> list[tuple[int, halos.Span]]:
        axis, parts = self._split[dim], self._seat.mesh.shape[dim]
        n, result = self._type.shape[axis], placements_of(op)[1][0][dim]
        if not isinstance(n, int):
            assert halos.is_aligned(op, axis, result)
            return [(index, span(n, parts, index))]
        return halos.owned(halos.wanted(op, axis, result, parts, index), n, parts)

    def _crosses(self, op: Op) -> bool:
        """Whether any process needs another's data. If so, all take part in the exchange."""
        return any(
            owner != index
            for dim in self._split
            for index in range(self._seat.mesh.shape[dim])
            for owner, _ in self._runs(op, dim, index)
        )

    def _pieces(self, op: Op, at: Coordinates) -> Iterator[HeldBox]:
        for runs in itertools.product(*(self._runs(op, dim, at[dim]) for dim in self._split)):
            owner, spans = list(at), [(0, n) for n in self._type.shape]
            for (dim, axis), (index, run) in zip(self._split.items(), runs, strict=True):
                owner[dim], spans[axis] = index, run
            yield HeldBox(tuple(owner), tuple(spans))

    def _foreign(self, readers: Sequence[Op], at: Coordinates) -> list[HeldBox]:
        pieces = dict.fromkeys(p for op in readers for p in self._pieces(op, at) if p.owner != at)
        return [p for p in pieces if not any(q != p and q.covers(p) for q in pieces)]

    def read(self, op: Op, map: IndexMap, fill: Any = 0) -> Value:
        """What one reader sees through `map`, which gives indices into the whole value."""
        wanted = self._pieces(op, self._seat.at)
        used = dict.fromkeys(next(held for held in self._held if held.covers(p)) for p in wanted)
        used = {piece: None for piece in used if 0 not in extents(piece.spans)}
        if not used or 0 in map.shape:
            return primitives.full(map.shape, fill, self._type.dtype)
        result = None
        for piece in used:
            starts = (start for start, _ in piece.spans)
            inside = IndexMap(
                map.shape, tuple(i - s for i, s in zip(map.index, starts, strict=True))
            )
            value = primitives.pad(self._held[piece], inside, fill)
            if result is not None:
                everywhere = primitives.full(extents(piece.spans), True, bool)
                value = scalar.select(primitives.pad(everywhere, inside, False), value, result)
            result = value
        assert result is not None
        return result


def _relative(piece: HeldBox, whole: HeldBox) -> list[tuple[Any, Any]]:
    pairs = zip(piece.spans, whole.spans, strict=True)
    return [(low - start, high - start) for (low, high), (start, _) in pairs]
