"""The cost of a whole plan, and the plan that a program has without any search."""

from __future__ import annotations

from collections import Counter
from typing import Any

from saturate.decomposition import decompose
from saturate.ir.expr import hint
from saturate.ir.program import Kind, Program, Var
from saturate.ir.routine import flops_of
from saturate.plan.plan import Kernel, Plan, Step
from saturate.plan.tracker import Form
from saturate.process.forking import COMPILING
from saturate.rewrites.fusion import FUSION_RULES, MERGE_SIBLINGS
from saturate.search.fusion.planner import best_plan
from saturate.target.machine import Machine


def plan_as_written(program: Program, machine: Machine) -> Plan:
    """One kernel an op, as NumPy would run it: views are free, and all else is stored."""
    fusing = {r.name for r in FUSION_RULES if (r.producer, r.form) != (Kind.INDEXING, Form.INLINED)}
    with COMPILING:
        return best_plan([decompose(program).program], machine, {*fusing, MERGE_SIBLINGS})


def totals(plan: Plan) -> dict[str, Any]:
    kernels = list(plan.kernels())
    return {
        "flops": round(
            sum(kernel.cost.flops * runs for kernel, runs in kernels) + _routine_flops(plan)
        ),
        "bytes": round(sum(kernel.cost.bytes * runs for kernel, runs in kernels)),
        "kernels": len(kernels),
        "peak_memory": peak_memory(plan),
        "seconds": plan.seconds,
    }


def _routine_flops(plan: Plan) -> float:
    steps = [step for step in plan.steps if isinstance(step, Step)]
    own = sum(flops_of(step.op) for step in steps if step.op.definition.routine)
    return own + sum(step.repeats * _routine_flops(x) for step in steps for x in step.regions)


def _reused(step: Kernel | Step) -> dict[Var, Var]:
    """The results that may take over an operand's memory."""
    if isinstance(step, Step) and step.op.name == "view":
        return {step.op.result: step.op.operands[0]}
    ops = step.pattern.ops if isinstance(step, Kernel) else (step.op,)
    return {
        result: base for op in ops for result, base in zip(op.results, op.overwritten, strict=False)
    }


def peak_memory(plan: Plan) -> int:
    """The most bytes of intermediates and results that are alive at once."""
    last_use = {var: at for at, step in enumerate(plan.steps) for var in step.operands}
    last_use |= dict.fromkeys(plan.program.outputs, len(plan.steps))
    owner: dict[Var, Var] = {}  # the value that each one's memory was allocated for
    names: Counter[Var] = Counter()  # how many living values share that memory
    alive = peak = 0
    for at, step in enumerate(plan.steps):
        name, regions = (step.op.name, step.regions) if isinstance(step, Step) else (None, ())
        reused = _reused(step)
        for var in () if name == "constant" else step.results:
            base = reused.get(var)
            if name == "view" and base not in owner:
                continue
            if base in owner and (name == "view" or last_use[base] == at):
                owner[var] = owner[base]
            else:
                owner[var] = var
                alive += hint(var.type.nbytes)
            names[owner[var]] += 1
        peak = max(peak, alive + max(map(peak_memory, regions), default=0))
        for var in {*step.operands, *step.results}:
            if var in owner and last_use.get(var, at) == at:
                names[owner[var]] -= 1
                alive -= 0 if names[owner[var]] else hint(owner[var].type.nbytes)
    return peak
