"""Runs a program on sharded arrays: every rank plans alike, and compiles its own part."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate import compiler
from saturate.ir.distributed.distribution import meshes_in
from saturate.ir.distributed.mesh import Mesh, Placements, Replicate
from saturate.ir.program import Program
from saturate.ir.text.printer import Printer
from saturate.ir.types import Type
from saturate.options import Options
from saturate.sharding.array import ShardedArray
from saturate.sharding.job import job
from saturate.sharding.partition import partition
from saturate.sharding.planner import place
from saturate.sharding.rank import Seat
from saturate.target.host import host_machine


def meshes_of(program: Program, arguments: Sequence[Any]) -> list[Mesh]:
    given = (x.mesh for x in arguments if isinstance(x, ShardedArray))
    return list(dict.fromkeys((*given, *meshes_in(program.ops))))


def mesh_and_placements(
    program: Program, arguments: Sequence[Any]
) -> tuple[Mesh, list[Placements]]:
    """For a report: the one mesh of the sharded arguments. The others are replicated on it."""
    mesh, *others = meshes_of(program, arguments)
    if others:
        raise ValueError(
            f"a report covers one mesh, but this call is on {mesh} and {others[0]};"
            " explain each stage as a function of its own"
        )
    whole = (Replicate(),) * mesh.ndim
    return mesh, [x.placements if isinstance(x, ShardedArray) else whole for x in arguments]


def digest_of(program: Program, placements: object) -> str:
    text = Printer().code([program]) + repr(placements)
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def call_of(program: Program, plain: Sequence[bool], arrays: Sequence[Any], digest: str) -> str:
    """What must be the same on all ranks: the plan, shapes, and the values of scalars."""
    shown = (
        str(var.type)
        if not flag
        else str(Type(var.type.dtype, x.shape))
        if x.ndim
        else repr(x.item())
        for var, flag, x in zip(program.inputs, plain, arrays, strict=True)
    )
    return f"a call {program.name}({', '.join(shown)}) with the plan {digest}"


class ShardedExecutable:
    """A program on one mesh. It takes this rank's blocks, and gives sharded arrays.

    `given` has the placements of each argument, or None for a plain one.
    """

    def __init__(
        self,
        program: Program,
        mesh: Mesh,
        given: Sequence[Placements | None],
        options: Options,
        cache: bool,
    ) -> None:
        self._mesh, self._plain = mesh, [placements is None for placements in given]
        inputs = [placements or (Replicate(),) * mesh.ndim for placements in given]
        self.plan = place(program, mesh, inputs, options)
        self._digest = digest_of(self.plan.program, inputs)
        self._compiled = None
        if at := self._mesh.coordinates(job().rank):
            if options.threads is None and "SATURATE_NUM_THREADS" not in os.environ:
                share = max(host_machine(None).threads // job().sharing_cores, 1)
                options = dataclasses.replace(options, threads=share)
            local = partition(self.plan.program, inputs, Seat(self._mesh, at))
            self._compiled = compiler.executable(local, options, cache)

    def __call__(self, *arrays: np.ndarray) -> list[ShardedArray]:
        blocks: Sequence[Any] = [None] * len(self.plan.outputs)
        if self._compiled is not None:
            call = call_of(self.plan.program, self._plain, arrays, self._digest)
            job().group(tuple(sorted(self._mesh.process_ids))).agree(call)
            blocks = self._compiled(*arrays)
        results = zip(blocks, self.plan.program.outputs, self.plan.outputs, strict=True)
        return [
            ShardedArray(local, _sized(var.type, local), self._mesh, placements)
            for local, var, placements in results
        ]


def _sized(type: Type, local: np.ndarray | None) -> Type:
    """With the sizes that only the run has told. Those axes are never split."""
    sizes = zip(type.shape, type.shape if local is None else local.shape, strict=True)
    return Type(type.dtype, tuple(n if isinstance(n, int) else found for n, found in sizes))
