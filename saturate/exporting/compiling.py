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

_PARALLEL = "call void @saturate_parallel("
# The machine that runs the code may have fewer cores than it was planned for.
_LIMITED = f"""
@{THREAD_LIMIT} = external global i64
define internal void @limited(ptr %task, ptr %args, i64 %tasks, i64 %planned) alwaysinline {{
  %limit = load atomic i64, ptr @{THREAD_LIMIT} monotonic, align 8
  %fewer = icmp slt i64 %limit, %planned
  %threads = select i1 %fewer, i64 %limit, i64 %planned
  {_PARALLEL}ptr %task, ptr %args, i64 %tasks, i64 %threads)
  ret void
}}
"""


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
    lowered = found.lowered()
    checked = [op for op in lowered.compiled.host_ops if op.name == "redo"]
    lows = [limits(symbol.expr)[0] for op in checked for symbol in op.symbols]
    signed = any(low is None or low < 0 for low in lows)  # a region is given its symbols as sizes
    if signed and (plain := compiler.without_checked_rules(options)) != options:
        return generate(program, plain, machine)
    strict = dataclasses.replace(options, numerics="strict")
    regions = {op: generate(closed(op.regions[0], op.symbols), strict, machine) for op in checked}
    if _PARALLEL in lowered.text:
        text = lowered.text.replace(_PARALLEL, "call void @limited(") + _LIMITED
        lowered = dataclasses.replace(lowered, text=text)
    return Generated(found.plan.program, lowered, regions)
