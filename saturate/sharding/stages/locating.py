"""Gives each op a mesh, and adds a transfer wherever a value changes its mesh."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from saturate.ir import expr
from saturate.ir.distributed.distribution import Layout, meshes_in
from saturate.ir.distributed.mesh import Mesh, Placements
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Symbol
from saturate.ir.passes.renaming import renamed
from saturate.ir.passes.trips import MOST_UNROLLED, can_unroll, trip_of
from saturate.ir.program import Attrs, Op, Program, Var
from saturate.sharding.stages.steps import Home, Transfer

# These cost nothing where they fuse, so each task that reads one has its own copy.
FREE = ("constant", "view", "pad", "iota", "empty")


class Located:
    """The ops of a program, each on a mesh, with a transfer wherever a value changes its mesh.

    An op that depends on no sharded value is `loose`, and is copied to each mesh that needs it.
    """

    def __init__(self, program: Program, homes: Sequence[Home | None]) -> None:
        self.mesh_of = {v: home[0] for v, home in zip(program.inputs, homes, strict=True) if home}
        self.first = next(iter(self.mesh_of.values()))
        self.meshes = {*self.mesh_of.values(), *meshes_in(program.ops)}
        self.ops: dict[Op, Mesh] = {}  # in order
        self.transfers: dict[Op, Transfer] = {}
        self.binds: dict[tuple[Symbol, Mesh], Op] = {}
        self.makers: dict[Var | Symbol, Op] = {}
        self.loose: dict[Op, int] = {}
        self.copied: set[tuple[Op, Mesh]] = set()
        self.writes: list[tuple[Var, ...]] = []
        self._versions: dict[tuple[Var, Mesh, Placements | None], Var] = {}
        self._kept: set[Var] = set()

    def run(self, program: Program, args: Sequence[Var]) -> list[Var]:
        values = dict(zip(program.inputs, args, strict=True))
        for op in program.ops:
            results = self._op(op.replace(operands=tuple(values[var] for var in op.operands)))
            values.update(zip(op.results, results, strict=True))
        return [values[var] for var in program.outputs]

    def _op(self, op: Op) -> Sequence[Var]:
        if op.name == "write_back":
            self.writes.append(op.operands)
            return []
        if op.name == "place_like":
            x, mesh = op.operands[0], self.mesh_of.get(op.operands[1])
            return [self.on(x, mesh) if mesh else x]
        if op.name == "place" and (layout := op.attrs["layout"]).mesh:
            return [self.placed(op.operands[0], layout, layout.mesh, op)]
        by_size = sorted(op.operands, key=lambda var: -expr.hint(var.type.nbytes))
        near = [self.mesh_of[var] for var in by_size if var in self.mesh_of]
        named = meshes_in(inner for region in op.inner for inner in region.ops)
        if len({*near, *named}) > 1 and (results := self._opened(op)) is not None:
            return results
        if len(named) > 1:
            raise UnsupportedError(
                f"a {op.name} that moves values between meshes must be a loop"
                f" of a fixed number of trips, at most {MOST_UNROLLED}",
                op.source,
            )
        op = op.replace(results=tuple(Var(var.type, var.name) for var in op.results))
        if op.distribution:
            return self._stated(op)
        if mesh := next(iter((*named, *near)), None):
            return self._add(op, mesh)
        self.loose[op] = len(self.loose)
        self._made(op)
        return op.results

    def _opened(self, op: Op) -> list[Var] | None:
        """The results of a user's composite op, or of a loop, from the ops inside it."""
        if op.inner and not op.regions:
            return self.run(renamed(op.body), op.operands)
        go = self.makers.get(op.operands[0]) if op.name == "loop" else None
        if go is None or go.name != "constant" or not can_unroll(op, go.attrs["value"]):
            return None
        state, fixed = (
            list(op.operands[1 : 1 + len(op.results)]),
            op.operands[1 + len(op.results) :],
        )
        for trip in range(op.attrs["count"]):
            state = self.run(trip_of(op, trip), [*state, *fixed])[1:]
        return state

    def _stated(self, op: Op) -> list[Var]:
        """An op with a distribution runs on its mesh. A result with another is then moved."""
        given = op.distribution
        operands, results = (
            tuple(x if x is None or x.mesh in (None, given.mesh) else None for x in side)
            for side in (given.operands, given.results)
        )
        own = dataclasses.replace(given, operands=operands, results=results)
        made = self._add(op.replace(distribution=own), given.mesh)
        return [
            var if layout is kept else self.placed(var, layout, layout.mesh, op)
            for var, layout, kept in zip(made, given.results, results, strict=True)
        ]

    def _made(self, op: Op) -> None:
        self.makers |= dict.fromkeys((*op.results, *filter(None, [op.binds])), op)

    def _add(self, op: Op, mesh: Mesh) -> tuple[Var, ...]:
        for symbol in sorted(op.symbols & self.makers.keys()):  # type: ignore[type-var]
            if (symbol, mesh) not in self.binds:
                self.copy(self.makers[symbol], mesh)
        op = op.replace(operands=tuple(self.on(var, mesh) for var in op.operands))
        self.ops[op] = mesh
        self.mesh_of |= dict.fromkeys(op.results, mesh)
        if op.binds is not None:
            self.binds[op.binds, mesh] = op
        if op.binds not in self.makers:
            self._made(op)
        return op.results

    def copy(self, op: Op, mesh: Mesh) -> None:
        """Run a loose op or a bind on this mesh too, after the loose ops that it needs."""
        found, waiting = set(), [op]
        while waiting:
            if (each := waiting.pop()) not in found and (each, mesh) not in self.copied:
                found.add(each)
                needs = map(self.makers.get, each.operands)
                waiting += [maker for maker in needs if maker and maker in self.loose]
        for each in sorted(found, key=lambda x: self.loose.get(x, len(self.loose))):
            if (each, mesh) not in self.copied:
                self.copied.add((each, mesh))
                made = self._add(
                    each.replace(results=tuple(Var(v.type) for v in each.results)), mesh
                )
                self._versions |= {
                    (v, mesh, None): w for v, w in zip(each.results, made, strict=True)
                }

    def on(self, var: Var, mesh: Mesh, placements: Placements | None = None) -> Var:
        """The value on a mesh. If it has to be sent there, it arrives in these placements."""
        if var not in self.mesh_of and var in self.makers:
            self.copy(self.makers[var], mesh)
            return self._versions[var, mesh, None]
        if self.mesh_of.get(var, mesh) == mesh:
            return var
        if (key := (var, mesh, placements)) not in self._versions:
            source = self._stored(var, self.mesh_of[var])
            op = Op("transfer", (source,), (Var(var.type),), source=self.makers[source].source)
            self.transfers[op] = Transfer(source, op.result, mesh, placements)
            self.ops[op] = self.mesh_of[op.result] = mesh
            self._versions[key], self.makers[op.result] = op.result, op
        return self._versions[key]

    def placed(self, var: Var, layout: Layout, mesh: Mesh, like: Op | None = None) -> Var:
        if self.mesh_of.get(var, mesh) != mesh:
            var = self.on(var, mesh, dataclasses.replace(layout, partial=()).placements(mesh))
            if not layout.partial:
                return var
        attrs, source = Attrs({"layout": layout, "dims": mesh.ndim}), like.source if like else None
        return self._add(Op("place", (var,), (Var(var.type),), attrs, source=source), mesh)[0]

    def _stored(self, var: Var, mesh: Mesh, anew: bool = False) -> Var:
        """The value as one that a task gives: complete, and in memory of its own."""
        maker = self.makers.get(var)
        if not anew and maker in self.ops and maker.name not in FREE:
            return var
        same = Op(
            "place_like", (var, var), (Var(var.type),), source=maker.source if maker else None
        )
        return self._add(same, mesh)[0]

    def kept(self, var: Var, default: Mesh) -> Var:
        """The value as a result, which shares its memory with no other."""
        var = self._stored(var, self.mesh_of.get(var, default), var in self._kept)
        self._kept.add(var)
        return var
