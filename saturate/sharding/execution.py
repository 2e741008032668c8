"""Runs a program on sharded arrays: every rank plans alike, and compiles its own part."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from saturate import compiler
from saturate.ir.distributed.distribution import meshes_in
from saturate.ir.distributed.mesh import Mesh, Placements, Replicate
from saturate.ir.expr import Symbol
from saturate.ir.interpreter import concrete
from saturate.ir.passes.renaming import sizes_of
from saturate.ir.program import Program, symbols_in
from saturate.ir.text.printer import Printer
from saturate.ir.types import Type
from saturate.options import Options
from saturate.sharding.array import ShardedArray
from saturate.sharding.job import job
from saturate.sharding.partition import partition
from saturate.sharding.planner import at_sizes, least_sizes, place
from saturate.sharding.rank import Seat
from saturate.target.host import host_machine


def meshes_of(program: Program, arguments: Sequence[Any]) -> list[Mesh]:
    given = (x.mesh for x in arguments if isinstance(x, ShardedArray))
    return list(dict.fromkeys((*given, *meshes_in(program.ops))))


def for_report(
    program: Program, arguments: Sequence[Any], arrays: Sequence[np.ndarray]
) -> tuple[Program, Mesh, list[Placements]]:
    """The program at this call's sizes, its one mesh, and the placements of its arguments."""
    mesh, *others = meshes_of(program, arguments)
    if others:
        raise ValueError(
            f"a report covers one mesh, but this call is on {mesh} and {others[0]};"
            " explain each stage as a function of its own"
        )
    whole = (Replicate(),) * mesh.ndim
    plain = [not isinstance(x, ShardedArray) for x in arguments]
    program = at_sizes(program, sizes_in(program, plain, arrays))
    return program, mesh, [getattr(x, "placements", whole) for x in arguments]


def sizes_in(program: Program, plain: Sequence[bool], arrays: Sequence[Any]) -> dict[Symbol, int]:
    """The values of the symbols. Those of a sharded argument are told by plain ones."""
    pairs = [(var, x) for var, flag, x in zip(program.inputs, plain, arrays, strict=True) if flag]
    known = program.replace(inputs=tuple(var for var, _ in pairs))
    return sizes_of(known, [Type(x.dtype, x.shape) for _, x in pairs])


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
        self._symbolic = bool(symbols_in(tuple(var.type for var in program.inputs)))
        self._least, self._compiled = least_sizes(self.plan, mesh), None
        if self._least is not None and (at := self._mesh.coordinates(job().rank)):
            if options.threads is None and "SATURATE_NUM_THREADS" not in os.environ:
                share = max(host_machine(None).threads // job().sharing_cores, 1)
                options = dataclasses.replace(options, threads=share)
            local = partition(self.plan.program, inputs, Seat(self._mesh, at))
            self._compiled = compiler.executable(local, options, cache)

    def serves(self, sizes: Mapping[Symbol, int]) -> bool:
        least = self._least
        return least is not None and all(concrete(n, sizes) >= at for n, at in least.items())

    def __call__(self, *arrays: np.ndarray) -> list[ShardedArray]:
        blocks: Sequence[Any] = [None] * len(self.plan.outputs)
        if self._compiled is not None:
            call = call_of(self.plan.program, self._plain, arrays, self._digest)
            job().group(tuple(sorted(self._mesh.process_ids))).agree(call)
            blocks = self._compiled(*arrays)
        sizes = sizes_in(self.plan.program, self._plain, arrays) if self._symbolic else {}
        results = zip(blocks, self.plan.program.outputs, self.plan.outputs, strict=True)
        return [
            ShardedArray(local, _sized(concrete(var.type, sizes), local), self._mesh, placements)
            for local, var, placements in results
        ]


def _sized(type: Type, local: np.ndarray | None) -> Type:
    """With the sizes that only the run has told. Those axes are never split."""
    sizes = zip(type.shape, type.shape if local is None else local.shape, strict=True)
    return Type(type.dtype, tuple(n if isinstance(n, int) else found for n, found in sizes))
