"""The steps of a program on several meshes."""

from __future__ import annotations

from typing import NamedTuple

from saturate.ir.distributed.mesh import Mesh, Placements
from saturate.ir.program import Program, Var


class StageTask(NamedTuple):
    """Its program's inputs and outputs are variables of the whole schedule."""

    mesh: Mesh
    program: Program


class Transfer(NamedTuple):
    """Without `placements`, the value keeps its own if they fit the mesh."""

    source: Var
    result: Var
    mesh: Mesh
    placements: Placements | None


class Stages(NamedTuple):
    """`writes` pairs the position of an argument with its new value."""

    steps: list[StageTask | Transfer]
    outputs: list[Var]
    writes: list[tuple[int, Var]]


Home = tuple[Mesh, Placements]
