"""Runs a plan whose kernels are built by only the first instructions of their logs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from saturate.plan.plan import Kernel, Plan, Step
from saturate.plan.tracker import InitPattern, Log, log_of


def part_built(kernel: Kernel, count: int) -> list[Kernel]:
    """The kernels that stand after `count` instructions. An op not yet met is one of its own."""
    later = tuple(step for step in kernel.log[count:] if isinstance(step, InitPattern))
    patterns = kernel.log[:count].replay() + Log(later).replay()
    pending, done = [Kernel(log_of(pattern), kernel.cost) for pattern in patterns], []
    while pending:
        unmade = {var for other in pending for var in other.results}
        done.append(next(k for k in pending if unmade.isdisjoint(k.operands)))
        pending.remove(done[-1])
    return done


def cut_short(plan: Plan, counts: Mapping[Kernel, int]) -> Plan:
    steps: list[Kernel | Step] = []
    for step in plan.steps:
        if isinstance(step, Step):
            regions = tuple(cut_short(region, counts) for region in step.regions)
            steps.append(dataclasses.replace(step, regions=regions))
        else:
            steps += part_built(step, counts[step]) if step in counts else [step]
    return dataclasses.replace(plan, steps=tuple(steps))
