"""Orders the transfers, and cuts the ops between them into tasks.

A task holds no more than its transfer needs, so that the next mesh can start early.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

from saturate.ir.distributed.mesh import Mesh
from saturate.ir.errors import UnsupportedError
from saturate.ir.program import Op, Program, Var, symbols_in
from saturate.sharding.stages.locating import FREE, Located
from saturate.sharding.stages.steps import StageTask, Transfer


class TaskScheduler:
    def __init__(self, located: Located, results: Sequence[Var]) -> None:
        self.located, self.results = located, results
        self.position = {op: at for at, op in enumerate(located.ops)}
        self.needs = {op: self._needs(op, mesh) for op, mesh in located.ops.items()}

    def _needs(self, op: Op, mesh: Mesh) -> list[Op]:
        makers = [self.located.makers.get(var) for var in op.operands]
        binds = [self.located.binds.get((symbol, mesh)) for symbol in op.symbols]
        return [other for other in (*makers, *binds) if other]

    def _latest(self, number: dict[Op, int]) -> dict[Op, int]:
        """For each op, the last of the numbered transfers that it depends on, or -1."""
        found: dict[Op, int] = {}
        for op, needs in self.needs.items():
            found[op] = number.get(op, max((found[other] for other in needs), default=-1))
        return found

    def _numbered(self) -> dict[Op, int]:
        """The transfers in waves, each in the order in which what it depends on has arrived.

        So a backward pass takes the micro-batches from the first, though it is written from the
        last.
        """
        depth: dict[Op, int] = {}
        waves = collections.defaultdict(list)
        for op, needs in self.needs.items():
            depth[op] = max((depth[other] for other in needs), default=0)
            if op in self.located.transfers:
                waves[depth[op]].append(op)
                depth[op] += 1
        number: dict[Op, int] = {}
        for _, wave in sorted(waves.items()):
            for op in sorted(wave, key=self._latest(number).__getitem__):
                number[op] = len(number)
        return number

    def _cone(self, ops: Iterable[Op], follows: set[Op]) -> list[Op]:
        """These ops and those of `follows` that they depend on, in the program's order."""
        found, waiting = set(ops), list(ops)
        while waiting:
            new = {other for other in self.needs[waiting.pop()] if other in follows} - found
            found |= new
            waiting += new
        return sorted(found, key=self.position.__getitem__)

    def _runs(self) -> list[list[Op] | Transfer]:
        """Before each transfer comes what it needs. The rest comes as its operands arrive."""
        located, number = self.located, self._numbered()
        latest, left = self._latest(number), set(located.ops) - set(number)
        runs: list[list[Op] | Transfer] = []
        awaited: dict[Mesh, int] = collections.defaultdict(lambda: -1)
        for op in number:
            run = self._cone([op], left)[:-1]
            left.difference_update(run)
            sender = located.mesh_of[op.operands[0]]
            awaited[sender] = max(awaited[sender], latest[self.needs[op][0]])
            runs += [run, located.transfers[op]]
        rest = collections.defaultdict(list)
        for op, mesh in located.ops.items():
            if op in left:
                rest[max(latest[op], awaited[mesh]), mesh].append(op)
        return [*runs, *(rest[key] for key in sorted(rest, key=lambda key: key[0]))]

    def steps(self, name: str) -> list[StageTask | Transfer]:
        copied = {op for op in self.located.ops if op.name in FREE or op.binds is not None}
        read, steps = set(self.results), list[StageTask | Transfer]()
        for run in reversed(self._runs()):
            if isinstance(run, Transfer):
                self._check_fixed(run.source)
                read.add(run.source)
                steps.append(run)
                continue
            own = [op for op in run if op.name not in FREE]
            outputs = tuple(var for op in own for var in op.results if var in read)
            ops = Program((), tuple(self._cone(own, copied)), outputs).pruned().ops
            made = {var for op in ops for var in op.results}
            inputs = tuple(dict.fromkeys(v for op in ops for v in op.operands if v not in made))
            for var in inputs:
                self._check_fixed(var)
            read.update(inputs)
            if ops:
                steps.append(
                    StageTask(self.located.ops[own[0]], Program(inputs, ops, outputs, name))
                )
        return steps[::-1]

    def _check_fixed(self, var: Var) -> None:
        if symbols_in(var.type):
            raise UnsupportedError(
                "an array whose size depends on data cannot pass from one stage to another",
                self.located.makers[var].source,
            )
