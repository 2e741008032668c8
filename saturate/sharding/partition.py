"""Turns a placed program into the ordinary program that one process runs on its blocks."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

from saturate.ir import primitives, scalar
from saturate.ir.builder import Builder, current, emit
from saturate.ir.distributed.mesh import Placements, Replicate, Shard, extents
from saturate.ir.index import IndexMap, axes
from saturate.ir.passes.rebuilding import successor
from saturate.ir.program import Op, Program, Var, walk
from saturate.ir.types import Type
from saturate.ir.value import Value, as_value
from saturate.sharding import halos
from saturate.sharding.collectives import COLLECTIVES
from saturate.sharding.fetching import Fetched, placements_of, stencils
from saturate.sharding.placement_graph import own_operands
from saturate.sharding.rank import Seat, along, neutral, window

_RIM_WIDTHS = 1, 2, 4, 8, 16, 32  # that are tried for a stencil


class _Block:
    """Emits the local ops of a program or a region in the current builder."""

    def __init__(self, seat: Seat, block: Program, inputs: Sequence[Placements]) -> None:
        self.seat, builder = seat, current()
        self.values = {
            var: builder.input(seat.local(var.type, placements), var.name)
            for var, placements in zip(block.inputs, inputs, strict=True)
        }
        self._readers: dict[Var, list[Op]] = collections.defaultdict(list)
        self._fetched: dict[Var, Fetched] = {}
        for op in block.ops:
            if op.name in halos.READ_OPERAND:
                self._readers[op.operands[halos.READ_OPERAND[op.name]]].append(op)
        formulas = stencils(block, seat.mesh)
        inside = {op for ops in formulas.values() for op in ops}
        for op in block.ops:
            builder.source = op.source
            self.needs, self.gives = placements_of(op)
            if op in formulas:
                self.values[op.result] = self._overlapped(formulas[op])
            elif op not in inside:
                special = _SPECIAL.get(op.name, _Block._same)
                results = special(self, op, *(self.values[var] for var in op.operands))
                self.values.update(zip(op.results, results, strict=True))

    def _overlapped(self, ops: Sequence[Op]) -> Value:
        """A stencil: its interior while the halos travel, and then its rim."""
        type = ops[-1].result.type
        block, shape = (
            self.seat.spans(type, self.gives[0]),
            self.seat.local(type, self.gives[0]).shape,
        )
        sources = {op: self._source(op, True) for op in ops if op.name in halos.READ_OPERAND}
        split = [p.axis for p in self.gives[0] if isinstance(p, Shard)]

        def map_on(op: Op, part: Sequence[Any]) -> IndexMap:
            return halos.restricted(halos.restricted(op.attrs["map"], block), part)

        def on(part: Sequence[Any], is_interior: bool = False) -> Value:
            values: dict[Var, Value] = {}
            for op in ops:
                if op in sources:
                    x, *fill = (self.values[var] for var in op.operands)
                    own = sources[op].in_own_block(map_on(op, part)) if is_interior else None
                    read = sources[op].read
                    made = (
                        primitives.pad(x, own, *fill) if own else read(op, map_on(op, part), *fill)
                    )
                else:
                    for var in op.operands:
                        if var not in values:
                            values[var] = window(self.values[var], part[: len(var.type.shape)])
                    made = emit(op.name, *(values[var] for var in op.operands), **op.attrs)
                values[op.result] = made
            return values[ops[-1].result]

        def stored(result: Value, part: Sequence[Any], is_interior: bool = False) -> Value:
            place = halos.restricted(IndexMap.identity(shape), part)
            return primitives.update(result, on(part, is_interior), place)

        whole: list[Any] = [(0, n) for n in shape]
        for width in _RIM_WIDTHS:
            interior = [(width, n - width) if i in split else (0, n) for i, n in enumerate(shape)]
            if min(extents(interior)) > 0 and all(
                source.in_own_block(map_on(op, interior)) for op, source in sources.items()
            ):
                break
        else:
            for source in sources.values():
                source.wait(as_value(False))
            return on(whole)
        result = stored(primitives.empty(shape, type.dtype), interior, True)
        for source in sources.values():
            source.wait(result)
        for axis in split:
            for edge in (0, width), (shape[axis] - width, shape[axis]):
                result = stored(result, [*whole[:axis], edge, *whole[axis + 1 :]])
            whole[axis] = interior[axis]
        return result

    def _same(self, op: Op, *operands: Value) -> list[Value]:
        types = (
            self.seat.local(var.type, p) for var, p in zip(op.results, self.gives, strict=True)
        )
        local = op.replace(results=tuple(map(Var, types)), distribution=None, rules=())
        return current().copy(local, operands)

    def _block_of(self, op: Op) -> IndexMap:
        """The op's map, on the part of its result that is held here."""
        return halos.restricted(op.attrs["map"], self.seat.spans(op.result.type, self.gives[0]))

    def _source(self, op: Op, overlap: bool = False) -> Fetched:
        var = op.operands[halos.READ_OPERAND[op.name]]
        if var not in self._fetched:
            self._fetched[var] = Fetched(
                self.seat, var, self.values[var], self._readers[var], overlap
            )
        return self._fetched[var]

    def _reshard(self, op: Op, x: Value) -> list[Value]:
        return [self.seat.resharded(x, op.result.type, self.needs[0], self.gives[0])]

    def _empty(self, op: Op) -> list[Value]:
        type = self.seat.local(op.result.type, self.gives[0])
        return [primitives.empty(type.shape, type.dtype)]

    def _iota(self, op: Op) -> list[Value]:
        map = self._block_of(op)
        return [primitives.iota(map.shape, map.index[0])]

    def _view(self, op: Op, x: Value, *fill: Value) -> list[Value]:
        if all(not isinstance(p, Shard) for p in (*self.needs[0], *self.gives[0])):
            return self._same(op, x, *fill)
        return [self._source(op).read(op, self._block_of(op), *fill)]

    def _update(self, op: Op, base: Value, value: Value) -> list[Value]:
        split = [p.axis for p in self.gives[0] if isinstance(p, Shard)]
        if not split:
            return self._same(op, base, value)
        map, held = op.attrs["map"], self.seat.spans(op.result.type, self.gives[0])
        source, part = self._source(op), [(0, n) for n in map.shape]
        for axis in split:
            over, (low, high) = halos.stored_part(map, axis, held[axis])
            if over is not None:
                low, high = part[over] = max(low, part[over][0]), min(high, part[over][1])
            if low >= high:
                return [base]
        stored = source.read(op, halos.restricted(IndexMap.identity(map.shape), part))
        index = (
            i - start for i, (start, _) in zip(halos.restricted(map, part).index, held, strict=True)
        )
        return [primitives.update(base, stored, IndexMap(extents(part), tuple(index)))]

    def _scan(self, op: Op, x: Value) -> list[Value]:
        (result,), axis, combine = self._same(op, x), op.attrs["axis"], op.attrs["combine"]
        if Shard(axis) not in self.gives[0]:
            return [result]
        dim, before, after = self.gives[0].index(Shard(axis)), x.shape[:axis], x.shape[axis + 1 :]

        def total(of: Value) -> Value:
            return primitives.reduce(of, combine, [axis]).reshape(*before, 1, *after)

        everyone = Type(x.dtype, (*before, self.seat.mesh.shape[dim], *after))
        (totals,) = self.seat.collective("all_gather", dim, [total(x)], [everyone], axis=axis)
        if not self.seat.at[dim]:
            return [result]
        return [
            primitives.COMBINERS[combine](
                total(along(totals, axis, (0, self.seat.at[dim]))), result
            )
        ]

    def _local_indices(self, op: Op, indices: Sequence[Value]) -> tuple[list[Value], Value | None]:
        """Indices into the table's block, and which of them lie in it unless all do."""
        table, local, inside = op.operands[0].type, list(indices), None
        held = self.seat.spans(table, self.needs[0])
        for placement, of_indices in zip(self.needs[0], self.needs[-1], strict=True):
            if not isinstance(placement, Shard) or (axis := placement.axis) >= len(indices):
                continue
            (start, stop), index = held[axis], indices[axis]
            if of_indices == Replicate():
                index = scalar.maximum(scalar.minimum(index, table.shape[axis] - 1), 0)
                here = (index >= start) & (index < stop)
                inside = here if inside is None else inside & here
            local[axis] = index - start
        return local, inside

    def _gather(self, op: Op, table: Value, *indices: Value) -> list[Value]:
        local, inside = self._local_indices(op, indices)
        picked = primitives.gather(table, local)
        if inside is None:
            return [picked]
        mask = primitives.view(inside, IndexMap(picked.shape, axes(picked.shape)[: inside.ndim]))
        return [scalar.select(mask, picked, neutral("add", table.dtype))]

    def _put(self, op: Op, table: Value, value: Value, *indices: Value) -> list[Value]:
        local, inside = self._local_indices(op, indices)
        if inside is None:
            return [primitives.scatter(table, value, local, op.attrs["combine"])]
        rows = table.shape[0]  # what belongs to other processes goes to one more row
        local[0] = scalar.select(inside, scalar.minimum(local[0], rows - 1), rows)
        stored = primitives.scatter(
            along(table, 0, (0, rows + 1)), value, local, op.attrs["combine"]
        )
        return [along(stored, 0, (0, rows))]

    def _regions(self, op: Op, flag: Value, *operands: Value) -> list[Value]:
        """Ranks that talk inside a region follow one rank's conditions, however they round."""
        builders, outputs = [Builder(current()) for _ in op.regions], []
        for builder, region in zip(builders, op.regions, strict=True):
            with builder.active():
                values = _Block(self.seat, region, self.needs[own_operands(op) :]).values
            outputs.append([values[var] for var in region.outputs])
        drafts = [builder.finish(row) for builder, row in zip(builders, outputs, strict=True)]
        if any(inner.name in COLLECTIVES for draft in drafts for inner in walk(draft)):
            flag = self._agreed(flag)
            if op.name == "loop":
                with builders[0].active():
                    outputs[0][0] = self._agreed(outputs[0][0])
        regions = tuple(
            builder.finish(row, region.name).pruned()
            for builder, row, region in zip(builders, outputs, op.regions, strict=True)
        )
        return self._same(op.replace(regions=regions), flag, *operands)

    def _agreed(self, flag: Value) -> Value:
        if flag.constant is not None:
            return flag
        return self.seat.collective("broadcast", None, [flag], [flag.type])[0]


_SPECIAL: dict[str, Callable[..., list[Value]]] = {
    "reshard": _Block._reshard,
    "empty": _Block._empty,
    "iota": _Block._iota,
    "update": _Block._update,
    "scan": _Block._scan,
    "gather": _Block._gather,
    "put": _Block._put,
    **dict.fromkeys(("view", "pad"), _Block._view),
    **dict.fromkeys(("loop", "branch", "redo"), _Block._regions),
}


def partition(placed: Program, inputs: Sequence[Placements], seat: Seat) -> Program:
    builder = successor(placed)
    with builder.active():
        values = _Block(seat, placed, inputs).values
    return builder.finish([values[var] for var in placed.outputs], placed.name).pruned()
