"""Compiles a program with all that a call would compile later."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from saturate import compiler
from saturate.exporting.units import THREAD_LIMIT, Precompiled, closed
from saturate.ir.expr import limits
from saturate.ir.program import Op, Program
from saturate.lower import jit
from saturate.lower.program.entry import Lowered
from saturate.options import Options
from saturate.target.machine import Machine


class Generated(NamedTuple):
    program: Program  # as the search left it
    lowered: Lowered
    regions: Mapping[Op, Generated]  # for each `redo`

    def unit(self, machine: Machine) -> Precompiled:
        code = jit.object_code(self.lowered.text, machine, self.lowered.has_loops)
        regions = {op: region.unit(machine) for op, region in self.regions.items()}
        return Precompiled(self.lowered.compiled.with_code(code), regions)


def generate(program: Program, options: Options, machine: Machine) -> Generated:
    found = compiler.search(program, options, machine)
    # The machine that runs the code may have fewer cores than it was planned for.
    lowered = found.lowered(thread_limit=THREAD_LIMIT)
    checked = [op for op in lowered.compiled.host_ops if op.name == "redo"]
    lows = [limits(symbol.expr)[0] for op in checked for symbol in op.symbols]
    signed = any(low is None or low < 0 for low in lows)  # a region is given its symbols as sizes
    if signed and (plain := compiler.without_checked_rules(options)) != options:
        return generate(program, plain, machine)
    strict = dataclasses.replace(options, numerics="strict")
    regions = {op: generate(closed(op.regions[0], op.symbols), strict, machine) for op in checked}
    return Generated(found.plan.program, lowered, regions)
