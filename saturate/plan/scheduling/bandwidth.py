"""How fast an array can be read, by the cache that it is likely to lie in."""

from __future__ import annotations

from saturate.ir.expr import hint
from saturate.ir.program import Program, Var
from saturate.target.machine import Machine

CALL = 8  # cycles to start a kernel or a copy
# Scratch of this size is not kept between calls, so every call waits for the system's fresh pages.
FRESH_BYTES, FRESH_BANDWIDTH = 1 << 27, 0.8


def last_level(machine: Machine) -> int:
    """The bytes that stay in the last cache between uses; other programs take the rest."""
    return machine.l3 * 3 // 8


def bandwidth(nbytes: float, machine: Machine) -> float:
    """Bytes a cycle for a core that keeps going over this much data."""
    if nbytes <= machine.l1 * 0.8:
        return machine.l2_bandwidth * 8
    if nbytes <= machine.l2 * 0.7:
        return machine.l2_bandwidth
    if nbytes <= last_level(machine) / machine.threads:
        return machine.l3_bandwidth
    return machine.memory_bandwidth


class Surroundings:
    """What the cost of a kernel depends on beyond its own ops."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.machine = machine
        self.constants = {op.result for op in program.ops if op.name == "constant"}
        self.lasting = {*program.inputs, *program.outputs, *self.constants}
        self.footprint = sum(hint(var.type.nbytes) for var in self.lasting)

    def bandwidth(self, var: Var) -> float:
        """Between two calls, all that lasts passes through the caches. An intermediate competes
        only with its neighbours, but may well lie in another core's cache."""
        size = hint(var.type.nbytes)
        if var not in self.lasting and size > FRESH_BYTES:
            return FRESH_BANDWIDTH
        passing = self.footprint if var in self.lasting else 3 * size
        if size <= self.machine.l1 and var not in self.constants:
            passing = size
        return bandwidth(
            passing
            if passing < self.machine.l2
            else max(passing / self.machine.threads, self.machine.l2),
            self.machine,
        )


def copy_seconds(nbytes: int, machine: Machine) -> float:
    return (CALL + 2.5 * nbytes / min(bandwidth(2 * nbytes, machine), 64)) / machine.hertz
