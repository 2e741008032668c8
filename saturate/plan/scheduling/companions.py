"""Reductions that are inlined in one nest and can run in the same loops."""

from __future__ import annotations

from saturate.plan.nests.nest import Nest, Reduce
from saturate.plan.scheduling.schedule import Schedule, arrays_read
from saturate.target.machine import Machine


def companions(
    node: Reduce, nest: Nest, schedule: Schedule, points: int, machine: Machine
) -> list[Reduce]:
    """The others that read an array which `node` does, while it is computed at so many points."""
    if nest.kind != "map" or any(axis.position >= nest.rank for axis in node.free):
        return []
    levels = schedule.reductions

    def loops(x: Reduce) -> object:
        """Of two reductions at one depth, neither needs the other."""
        return x.free, x.axes, levels[x], nest.reduction_depths[x]

    alike = [x for x in levels if x is not node and loops(x) == loops(node)]
    # Their accumulators may take half of the registers.
    room = machine.vector_registers // (2 * points * levels[node].copies)
    return [x for x in alike if arrays_read(x) & arrays_read(node)][: max(room - 1, 0)]
