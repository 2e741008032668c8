"""Reads a sharded value at global indices: its own block, and halos fetched from other ranks."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from saturate.ir import primitives, scalar
from saturate.ir.distributed.mesh import Coordinates, Mesh, Placements, Shard, extents, span
from saturate.ir.index import IndexMap
from saturate.ir.program import Op, Program, Var
from saturate.ir.types import I64, Type
from saturate.ir.value import Value
from saturate.sharding import halos
from saturate.sharding.extraction import MEMORY_BYTES, Strategy, halo_seconds
from saturate.sharding.rank import Seat, window
from saturate.sharding.routes import block_bytes

# What the second call of Python and the kernels of a rim add to a step, measured on small blocks.
OVERLAP_SECONDS = 1e-4
_STORING = ("update", "write_back")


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
    """One exchange serves all the `readers` of a value, which hold it in the same placements.

    One that is to `overlap` with arithmetic only begins, and its `ticket` must be waited for.
    """

    def __init__(
        self, seat: Seat, var: Var, local: Value, readers: Sequence[Op], overlap: bool = False
    ) -> None:
        self.ticket: Value | None = None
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
        self._receives = receives = self._foreign(readers, seat.at)
        self._types = types = tuple(Type(local.dtype, extents(piece.spans)) for piece in receives)
        arrived = seat.collective(
            "halo_exchange",
            None,
            [window(local, _relative(piece, own)) for _, piece in sends],
            [Type(I64, ())] if overlap else types,
            to=tuple(seat.mesh.rank_at(peer) for peer, _ in sends),
            sources=tuple(seat.mesh.rank_at(piece.owner) for piece in receives),
            **({"later": types} if overlap else {}),
        )
        if overlap:
            (self.ticket,) = arrived
        else:
            self._held.update(zip(receives, arrived, strict=True))

    def wait(self, after: Value) -> None:
        if self.ticket is not None:
            arrived = self._seat.collective("halo_wait", None, [self.ticket, after], self._types)
            self._held.update(zip(self._receives, arrived, strict=True))
            self.ticket = None

    def in_own_block(self, map: IndexMap) -> IndexMap | None:
        """The map into this rank's block, if it stays there along the axes that are split."""
        own = next(iter(self._held))
        index = tuple(i - start for i, (start, _) in zip(map.index, own.spans, strict=True))
        split, shape = list(self._split.values()), extents(own.spans)
        stays = IndexMap(map.shape, tuple(index[a] for a in split)).within(
            tuple(shape[a] for a in split)
        )
        return IndexMap(map.shape, index) if stays else None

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


def stencils(block: Program, mesh: Mesh) -> dict[Op, list[Op]]:
    """The elementwise formulas of shifted views that are worth computing while halos travel.

    Each is given by its last op, with all the ops that serve it alone. Its result is stored in
    any case. It is priced on the nominal cluster, so all ranks find the same.
    """
    users: dict[Var, list[Op]] = collections.defaultdict(list)
    for op in block.ops:
        for var in op.operands:
            users[var].append(op)
    last_of: dict[Op, Op] = {}
    for op in reversed(block.ops):
        if not op.definition.elementwise and op.name not in ("view", "pad"):
            continue
        (placements,), shape = placements_of(op)[1], op.result.type.shape
        split = any(isinstance(p, Shard) for p in placements)
        if not split or not all(isinstance(n, int) for n in shape):
            continue
        ends = {last_of.get(x) if x.definition.elementwise else None for x in users[op.result]}
        stored = op.result in block.outputs or any(x.name in _STORING for x in users[op.result])
        if len(ends) == 1 and not stored and (end := ends.pop()):
            last_of[op] = end
        elif stored and op.definition.elementwise:
            last_of[op] = op
    found: dict[Op, list[Op]] = collections.defaultdict(list)
    for op in block.ops:
        if op in last_of:
            found[last_of[op]].append(op)

    def pays(last: Op, ops: Sequence[Op]) -> bool:
        shifted = [
            (op, Strategy((), *map(tuple, placements_of(op)))) for op in ops if _is_shifted(op)
        ]
        hidden = sum(halo_seconds(op, mesh, strategy) for op, strategy in shifted)
        # An update would have taken the formula into its own pass over memory.
        passes = 2 * any(x.name == "update" for x in users[last.result])
        stored = passes * block_bytes(last.result.type, mesh, placements_of(last)[1][0])
        return hidden > 0 and hidden > OVERLAP_SECONDS + stored / MEMORY_BYTES

    return {last: ops for last, ops in found.items() if pays(last, ops)}


def _is_shifted(op: Op) -> bool:
    if op.name not in halos.READ_OPERAND:
        return False
    (read, *_), (gives,) = placements_of(op)
    pairs = zip(read, gives, strict=True)
    return any(isinstance(p, Shard) and not halos.is_aligned(op, p.axis, q) for p, q in pairs)
