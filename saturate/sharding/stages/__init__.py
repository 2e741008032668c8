"""Cuts a program on several meshes into tasks, each on one mesh, and transfers between them.

All ranks go through the steps in one order, and skip those of other meshes. A transfer does not
block, and a task waits only for what it reads. So a mesh goes on to its next micro-batch while the
next mesh works on the last, if each task holds no more than its transfer needs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from saturate.ir.distributed.distribution import Layout
from saturate.ir.distributed.mesh import Mesh, Replicate
from saturate.ir.passes.rebuilding import successor
from saturate.ir.program import Program
from saturate.sharding.stages.locating import Located
from saturate.sharding.stages.scheduling import TaskScheduler
from saturate.sharding.stages.steps import Home, Stages


def stages(program: Program, homes: Sequence[Home | None], everyone: Mesh) -> Stages:
    """`homes` has None for a plain argument, of which `everyone` has a copy."""
    located = Located(program, homes)
    with successor(program).active():
        outputs = [located.kept(var, located.first) for var in located.run(program, program.inputs)]
    writes = []
    for argument, value in located.writes:
        mesh, placements = homes[at := program.inputs.index(argument)] or (everyone, (Replicate(),))
        layout = dataclasses.replace(Layout.of(placements, len(value.type.shape)), partial=())
        writes.append((at, located.kept(located.placed(value, layout, mesh), mesh)))
    for op in located.loose:
        if op.has_effect and not any((op, mesh) in located.copied for mesh in located.meshes):
            located.copy(op, located.first)
    steps = TaskScheduler(located, [*outputs, *(var for _, var in writes)]).steps(program.name)
    return Stages(steps, outputs, writes)
