"""Runs the calls of a program on sharded arrays: on one mesh, or as the stages of a pipeline."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir.distributed.mesh import Mesh, Placements, Replicate
from saturate.ir.expr import Symbol
from saturate.ir.program import Program, Var
from saturate.options import Options
from saturate.process.launcher import abort
from saturate.sharding.array import ShardedArray, tiling
from saturate.sharding.execution import ShardedExecutable, call_of, digest_of, meshes_of, sizes_in
from saturate.sharding.job import job, mpi
from saturate.sharding.moving import Move
from saturate.sharding.planner import at_sizes
from saturate.sharding.stages import stages
from saturate.sharding.stages.steps import Home, Transfer

_MOST_SIZES = 64  # versions that are kept of a program whose plan depends on its sizes


class ShardedCalls:
    """Takes this rank's blocks of arguments like these, and gives sharded arrays.

    `compiled` is called for each version that is made.
    """

    def __init__(
        self,
        program: Program,
        arguments: Sequence[Any],
        options: Options,
        cache: bool,
        compiled: Callable[[], None],
    ) -> None:
        self._program, self._meshes = program, meshes_of(program, arguments)
        homes = [(x.mesh, x.placements) if isinstance(x, ShardedArray) else None for x in arguments]
        self._plain, self._digest = [home is None for home in homes], digest_of(program, homes)

        @functools.lru_cache(_MOST_SIZES)
        def version(sizes: tuple[tuple[Symbol, int], ...]) -> Any:
            sized, given = at_sizes(program, dict(sizes)), [home and home[1] for home in homes]
            compiled()
            if len(self._meshes) > 1:
                return _Pipeline(sized, homes, options, cache)
            return ShardedExecutable(sized, self._meshes[0], given, options, cache)

        self._version = version
        self._general = version(()) if len(self._meshes) == 1 else None

    def __call__(self, *arrays: np.ndarray) -> list[ShardedArray]:
        sizes = sizes_in(self._program, self._plain, arrays)
        if self._general is not None:
            serves = self._general.serves(sizes)
            return (self._general if serves else self._version(tuple(sizes.items())))(*arrays)
        world = job().world
        world.agree(call_of(self._program, self._plain, arrays, self._digest))
        for mesh in (*self._meshes, Mesh(len(world.ranks))):
            job().check_fits(mesh)
            job().connect(mesh)
        pipeline = world.together(lambda: ("its stages", self._version(tuple(sizes.items()))))
        return pipeline.run(arrays)


class _Pipeline:
    """The steps of a program on several meshes, with this rank's tasks compiled."""

    def __init__(
        self, program: Program, homes: Sequence[Home | None], options: Options, cache: bool
    ) -> None:
        everyone = Mesh(len(job().world.ranks))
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
