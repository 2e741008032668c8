"""Plans for a mesh that need not exist, without MPI, and lists what would be communicated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from saturate.compiler import DEFAULTS
from saturate.ir import expr
from saturate.ir.distributed.distribution import checked_placements
from saturate.ir.distributed.mesh import Mesh
from saturate.ir.errors import Source
from saturate.ir.passes.flatten import simplify
from saturate.ir.program import Program, symbols_in
from saturate.options import Options
from saturate.sharding.collectives import COLLECTIVES
from saturate.sharding.partition import partition
from saturate.sharding.placement_graph import trips
from saturate.sharding.planner import Placed, at_sizes, place
from saturate.sharding.rank import Seat


class Collective(NamedTuple):
    """`bytes` is the larger of what one rank puts in and gets out, each of `repeats` times."""

    kind: str
    bytes: int
    ranks: int
    repeats: int
    source: Source | None


class Forecast(NamedTuple):
    """`local` is what a rank with neighbours on all sides runs, if there is one."""

    placed: Placed
    local: Program
    collectives: list[Collective]


def collectives_in(local: Program, repeats: int = 1) -> Iterator[Collective]:
    """In order, but for those that run only after a failed self-check."""
    for op in local.ops:
        if op.name in COLLECTIVES and op.name != "halo_wait":
            types = [var.type for var in op.operands], op.attrs.get("later", op.attrs["types"])
            sides = (sum(expr.hint(type.nbytes) for type in side) for side in types)
            yield Collective(op.name, max(sides), len(op.attrs["ranks"]), repeats, op.source)
        for region in op.regions if trips(op) else ():
            yield from collectives_in(region, repeats * trips(op))


def forecast(
    program: Program, mesh: Mesh, placements: Sequence[Any] = (), options: Options = DEFAULTS
) -> Forecast:
    """`placements` are the first inputs'. For the others, and for None, the plan chooses.

    Symbolic sizes are taken to have their typical values.
    """
    program = simplify(program).program
    typical = symbols_in(tuple(var.type for var in program.inputs))
    program = at_sizes(program, {symbol: symbol.hint for symbol in typical})
    given = [*placements, *[None] * (len(program.inputs) - len(placements))]
    inputs = [
        None if p is None else checked_placements(p, var.type, mesh)
        for var, p in zip(program.inputs, given, strict=True)
    ]
    placed = place(program, mesh, inputs, options)
    seat = Seat(mesh, tuple(int(n > 2) for n in mesh.shape))
    local = partition(placed.program, placed.inputs, seat)
    return Forecast(placed, local, list(collectives_in(local)))
