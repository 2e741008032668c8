"""Runs a program on sharded arrays: every rank plans alike, and compiles its own part."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate import compiler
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


def mesh_and_placements(arguments: Sequence[Any]) -> tuple[Mesh, list[Placements]]:
    """The one mesh of the sharded arguments. The others are replicated on it."""
    mesh, *others = dict.fromkeys(x.mesh for x in arguments if isinstance(x, ShardedArray))
    if others:
        raise ValueError(
            f"the arguments are on two meshes, {mesh} and {others[0]};"
            " move them to one with reshard(placements, mesh)"
        )
    whole = (Replicate(),) * mesh.ndim
    return mesh, [x.placements if isinstance(x, ShardedArray) else whole for x in arguments]


class ShardedExecutable:
    """Takes this rank's blocks, and gives sharded arrays."""

    def __init__(
        self, program: Program, arguments: Sequence[Any], options: Options, cache: bool
    ) -> None:
        self._mesh, inputs = mesh_and_placements(arguments)
        self._name, self._inputs = program.name, program.inputs
        self._plain = [not isinstance(x, ShardedArray) for x in arguments]
        self.plan = place(program, self._mesh, inputs, options)
        text = Printer().code([self.plan.program]) + repr(inputs)
        self._digest = hashlib.blake2b(text.encode(), digest_size=6).hexdigest()
        self._compiled = None
        if at := self._mesh.coordinates(job().rank):
            if options.threads is None and "SATURATE_NUM_THREADS" not in os.environ:
                share = max(host_machine(None).threads // job().sharing_cores, 1)
                options = dataclasses.replace(options, threads=share)
            local = partition(self.plan.program, inputs, Seat(self._mesh, at))
            self._compiled = compiler.executable(local, options, cache)

    def _describe(self, arrays: Sequence[np.ndarray]) -> str:
        """What must be the same on all ranks: the plan, shapes, and the values of scalars."""
        shown = (
            str(var.type)
            if not plain
            else str(Type(var.type.dtype, x.shape))
            if x.ndim
            else repr(x.item())
            for var, plain, x in zip(self._inputs, self._plain, arrays, strict=True)
        )
        return f"a call {self._name}({', '.join(shown)}) with the plan {self._digest}"

    def __call__(self, *arrays: np.ndarray) -> list[ShardedArray]:
        blocks: Sequence[Any] = [None] * len(self.plan.outputs)
        if self._compiled is not None:
            job().group(tuple(sorted(self._mesh.process_ids))).agree(self._describe(arrays))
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
