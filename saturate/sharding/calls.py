"""Runs a program whose values lie on several meshes. Every rank of the job takes part."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir.builder import Builder
from saturate.ir.distributed.mesh import Mesh, Placements, Replicate
from saturate.ir.passes.renaming import renamed, sizes_of
from saturate.ir.program import Program, Var
from saturate.ir.types import Type
from saturate.options import Options
from saturate.process.launcher import abort
from saturate.sharding.array import ShardedArray, tiling
from saturate.sharding.execution import ShardedExecutable, call_of, digest_of, meshes_of
from saturate.sharding.job import job, mpi
from saturate.sharding.moving import Move
from saturate.sharding.stages import Home, Transfer, stages

_MOST_SIZES = 16  # schedules that are kept, one for each set of sizes of the plain arguments


def executable(program: Program, arguments: Sequence[Any], options: Options, cache: bool) -> Any:
    """Takes this rank's blocks of arguments like these, and gives sharded arrays."""
    homes = [(x.mesh, x.placements) if isinstance(x, ShardedArray) else None for x in arguments]
    mesh, *others = meshes = meshes_of(program, arguments)
    if others:
        return Pipeline(program, homes, meshes, options, cache)
    return ShardedExecutable(program, mesh, [home and home[1] for home in homes], options, cache)


class Pipeline:
    def __init__(
        self,
        program: Program,
        homes: Sequence[Home | None],
        meshes: Sequence[Mesh],
        options: Options,
        cache: bool,
    ) -> None:
        self._program, self._homes, self._meshes = program, homes, meshes
        self._digest = digest_of(program, homes)
        self._scheduled = functools.lru_cache(_MOST_SIZES)(
            functools.partial(_Scheduled, program, homes, options, cache)
        )

    def __call__(self, *arrays: np.ndarray) -> list[ShardedArray]:
        world, plain = job().world, [home is None for home in self._homes]
        world.agree(call_of(self._program, plain, arrays, self._digest))
        everyone = Mesh(len(world.ranks))
        for mesh in (*self._meshes, everyone):
            job().check_fits(mesh)
            job().connect(mesh)
        types = tuple(
            Type(var.type.dtype, x.shape) if flag else var.type
            for var, flag, x in zip(self._program.inputs, plain, arrays, strict=True)
        )
        return world.together(lambda: ("its stages", self._scheduled(everyone, types))).run(arrays)


class _Scheduled:
    """The steps for arguments of certain sizes, with this rank's tasks compiled."""

    def __init__(
        self,
        program: Program,
        homes: Sequence[Home | None],
        options: Options,
        cache: bool,
        everyone: Mesh,
        types: Sequence[Type],
    ) -> None:
        with Builder().active():
            program = renamed(program, sizes_of(program, types)).replace(assumptions=())
        self._inputs, self._stages = program.inputs, stages(program, homes, everyone)
        self._homes = dict(zip(program.inputs, homes, strict=True))
        self._tasks: dict[int, ShardedExecutable] = {}
        self._last_use: dict[Var, int] = {}
        compiled = functools.cache(ShardedExecutable)  # micro-batches mostly run the same program
        for at, step in enumerate(self._stages.steps):
            if isinstance(step, Transfer):
                own = self._home(step.source)[1]
                fitting = own if len(own) == step.mesh.ndim else (Replicate(),) * step.mesh.ndim
                self._homes[step.result] = step.mesh, step.placements or fitting
                self._last_use[step.source] = at
                continue
            inputs = tuple(home and home[1] for home in map(self._homes.get, step.program.inputs))
            self._tasks[at] = task = compiled(step.program, step.mesh, inputs, options, cache)
            for var, placements in zip(step.program.outputs, task.plan.outputs, strict=True):
                self._homes[var] = step.mesh, placements
            self._last_use |= dict.fromkeys(step.program.inputs, at)
        for var in (*self._stages.outputs, *(var for _, var in self._stages.writes)):
            self._last_use.pop(var, None)

    def _home(self, var: Var) -> tuple[Mesh, Placements]:
        home = self._homes[var]
        assert home
        return home

    def run(self, arrays: Sequence[np.ndarray]) -> list[ShardedArray]:
        try:
            return self._run(arrays)
        except Exception as error:
            if len(job().world.ranks) > 1:  # the others are waiting for what will never be sent
                traceback.print_exc()
                abort(f"a stage on rank {job().rank} raised {type(error).__name__}")
            raise

    def _run(self, arrays: Sequence[np.ndarray]) -> list[ShardedArray]:
        world, sending = job().world, list[Any]()
        values: dict[Var, Any] = dict(zip(self._inputs, arrays, strict=True))

        def block(var: Var) -> Any:
            if isinstance(move := values[var], Move):
                world.wait_ahead(move.receives)
                values[var] = ShardedArray(move.block(), var.type, *self._home(var))
            return values[var].local if isinstance(values[var], ShardedArray) else values[var]

        for at, step in enumerate(self._stages.steps):
            if isinstance(step, Transfer):
                read: Sequence[Var] = [step.source]
                tilings = (tiling(var.type, *self._home(var)) for var in (step.source, step.result))
                values[step.result] = Move(block(step.source), step.source.type.dtype, *tilings)
                sending += values[step.result].sends
            else:
                read = step.program.inputs
                results = self._tasks[at](*map(block, read))
                values.update(zip(step.program.outputs, results, strict=True))
            for var in read:
                if self._last_use.get(var) == at:
                    del values[var]
            mpi().Request.Testsome(sending)  # MPI moves data only during its calls
        for var in values:
            block(var)
        world.wait_ahead(sending)
        world.agree("the end of its stages")
        for position, var in self._stages.writes:
            home = self._homes[self._inputs[position]]
            if (new := (values[var].within(home[1]) if home else values[var]).local) is not None:
                arrays[position][...] = new
        return [values[var] for var in self._stages.outputs]
