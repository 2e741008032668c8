"""Checks that a Plan computes its program, in an order that can run."""

from __future__ import annotations

from collections.abc import Iterable

from saturate.ir.expr import Symbol
from saturate.ir.passes.verifier import VerificationError
from saturate.ir.program import Op, Var
from saturate.plan.plan import Kernel, Plan


def verify_plan(plan: Plan) -> None:
    """Raise VerificationError unless each step finds its operands in memory and its sizes known,
    and the effects run once each, in the program's order."""
    program = plan.program
    stored: set[Var] = set(program.inputs)
    unbound: set[Symbol | None] = {op.binds for op in program.ops}
    effects: list[Op] = []

    def read(variables: Iterable[Var], op: Op | None) -> None:
        for var in set(variables) - stored:
            raise VerificationError(f"the plan reads {var} before any step stores it", op)

    for step in plan.steps:
        ops = step.pattern.ops if isinstance(step, Kernel) else (step.op,)
        read(step.operands, ops[-1])
        for op in ops:
            for symbol in op.symbols & unbound:
                raise VerificationError(f"the plan uses {symbol} before it is bound", op)
            unbound.discard(op.binds)
        for var in stored.intersection(step.results):
            raise VerificationError(f"the plan stores {var} twice", ops[-1])
        stored.update(step.results)
        effects += [op for op in ops if op.has_effect]
        for region in () if isinstance(step, Kernel) else step.regions:
            verify_plan(region)
    read(program.outputs, None)
    if effects != [op for op in program.ops if op.has_effect]:
        raise VerificationError("the plan's effects are not the program's, in its order")
