"""A Plan: a program's kernels and other steps, in the order that they run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from saturate.ir.control import UNCOUNTED_TRIPS
from saturate.ir.expr import hint, product
from saturate.ir.index import axes, flatten
from saturate.ir.program import Family, Op, OpTable, Program, Var
from saturate.ir.routine import cycles_of, items_of
from saturate.plan.scheduling.cost import Cost
from saturate.plan.tracker import FusionGroup, Log, log_of
from saturate.target.machine import Machine

LONG_PROGRAM = 3000  # ops, from which the time to compile counts for more than the last percent
INLINE_SECONDS = 2e-7  # a shorter step is not worth a call of its own
HOST_SECONDS, HOST_SECONDS_A_BYTE = 1e-5, 1e-9  # a call back into NumPy
_SHARED_CYCLES = 30_000  # of a routine, from which it pays to wake the threads
DRAW_SECONDS = 5e-9  # a uniform number takes about a third of this, and a gamma four times


@dataclass(frozen=True, eq=False)
class Kernel:
    log: Log
    cost: Cost

    @functools.cached_property
    def pattern(self) -> FusionGroup:
        (pattern,) = self.log.replay()
        return pattern

    @property
    def operands(self) -> tuple[Var, ...]:
        return self.pattern.operands

    @property
    def results(self) -> tuple[Var, ...]:
        return tuple(self.pattern.roots)

    @property
    def seconds(self) -> float:
        return self.cost.seconds

    def untiled(self) -> Kernel:
        return Kernel(log_of(replace(self.pattern, blocks=())), self.cost)


@dataclass(frozen=True, eq=False)
class Step:
    """An op that is no kernel: data, a renaming of memory, a check, a region or a host call."""

    op: Op
    regions: tuple[Plan, ...] = ()
    threads: int = 1  # among which a routine, or the trips of an `each`, are shared out
    work: float = 0  # the seconds that one thread would take for a routine

    @property
    def operands(self) -> tuple[Var, ...]:
        return self.op.operands

    @property
    def results(self) -> tuple[Var, ...]:
        return self.op.results

    @property
    def repeats(self) -> float:
        """How often each region is expected to run."""
        if "count" not in self.op.attrs:
            return 1 / len(self.regions)
        count = self.op.attrs["count"]
        return UNCOUNTED_TRIPS if count is None else max(hint(count), 1)

    @property
    def seconds(self) -> float:
        return STEP_SECONDS[self.op.name](self)


STEP_SECONDS: OpTable[Callable[[Step], float]] = OpTable("predicted time as a step")


@STEP_SECONDS.register("constant", "empty", "view", "bind", "write_back", "hand_back", "redo")
def _no_time(step: Step) -> float:
    """These name memory or test a scalar. A self-check is expected to pass."""
    return 0


@STEP_SECONDS.register("loop", "branch")
def _region_seconds(step: Step) -> float:
    return sum(region.seconds * step.repeats for region in step.regions)


@STEP_SECONDS.register("each")
def _shared_seconds(step: Step) -> float:
    return _region_seconds(step) / step.threads


@STEP_SECONDS.register("draw")
def _draw_seconds(step: Step) -> float:
    return DRAW_SECONDS * hint(step.results[-1].type.size)


def routine_step(op: Op, machine: Machine) -> Step:
    """On all of the machine's threads, if its items are many or each is large."""
    types = [var.type for var in op.operands]
    count, cycles = cycles_of(op.name, types, op.attrs, machine.vector_bytes)
    shared = (count > 1 and count * cycles > _SHARED_CYCLES) or _has_threads(op)
    return Step(op, (), machine.threads if shared else 1, count * cycles / machine.hertz)


def _has_threads(op: Op) -> bool:
    routine = op.definition.routine
    _, items = items_of(op.name, [var.type for var in op.operands], op.attrs)
    shapes = [tuple(map(hint, item.shape)) for item in items]
    return bool(routine and routine.has_threads and routine.has_threads(*shapes, **op.attrs))


def shares_items(op: Op, threads: int) -> bool:
    """Whether the threads take whole items of a routine, and do not work on each together.

    LAPACK has threads of its own for a large matrix, and ours would compete with them.
    """
    stack, _ = items_of(op.name, [var.type for var in op.operands], op.attrs)
    count = hint(product(stack))
    return not _has_threads(op) or (count >= 2 * threads and op.name != "lapack")


@STEP_SECONDS.register(Family.ROUTINE)
def _routine_seconds(step: Step) -> float:
    return step.work / step.threads


@STEP_SECONDS.register(Family.HOST)
def _call_seconds(step: Step) -> float:
    moved = sum(hint(var.type.nbytes) for var in (*step.operands, *step.results))
    return HOST_SECONDS + HOST_SECONDS_A_BYTE * moved


@dataclass(frozen=True, eq=False)
class Plan:
    program: Program
    steps: tuple[Kernel | Step, ...]
    stored_because: Mapping[Var, str]  # for each kernel's root, why it was not fused
    rules: frozenset[str]  # the fusion rules in use, in regions too

    @functools.cached_property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def kernels(self) -> Iterator[tuple[Kernel, float]]:
        """Each kernel, those of regions too, and how often it is expected to run."""
        for step in self.steps:
            if isinstance(step, Kernel):
                yield step, 1
                continue
            for region in step.regions:
                yield from ((kernel, n * step.repeats) for kernel, n in region.kernels())


def is_reshape(op: Op) -> bool:
    """Whether an op is a view with the same bytes as its operand, in the same order."""
    if op.name != "view" or not op.operands[0].type.shape:
        return False
    source, view = op.operands[0].type, op.result.type
    same_order = flatten(op.attrs["map"].index, source.shape) == flatten(
        axes(view.shape), view.shape
    )
    return same_order and source.size == view.size
