"""The plan of a saved program, as text, for a machine that is the same on every host."""

from pathlib import Path

import saturate
from saturate.compiler import search
from saturate.ir.program import walk
from saturate.report.stages import PlanPrinter
from saturate.target.machine import Machine

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.sat"))
PLANS = Path(__file__).with_name("plans")
MACHINE = Machine(
    triple="x86_64-unknown-linux-gnu",
    cpu="haswell",
    features="+avx,+avx2,+fma",
    vector_bytes=32,
    vector_registers=16,
    has_fma=True,
    threads=4,
    l1=32 << 10,
    l2=512 << 10,
    l3=8 << 20,
)


def stored(program):
    return PLANS / f"{program.stem}.plan"


def snapshot(program):
    """The rules in use, the steps with their predicted times, and each kernel's tiles."""
    plan = search(saturate.load(program), machine=MACHINE).plan
    printer = PlanPrinter(plan)
    rules = plan.rules.union(*(op.rules for op in walk(plan.program)))
    steps = "\n".join(printer.steps(plan))
    tiles = [
        f"kernel {number}: blocks {kernel.pattern.blocks}"
        for kernel, number in printer.numbers.items()
        if kernel.pattern.blocks
    ]
    return "\n".join([f"rules: {', '.join(sorted(rules))}".rstrip(), steps, *tiles, ""])
