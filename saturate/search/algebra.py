"""Equality saturation of a program's algebra."""

from __future__ import annotations

from dataclasses import dataclass

from saturate.ir.builder import Builder, as_list
from saturate.ir.program import Op, Program
from saturate.ir.value import Value
from saturate.plan.machine import Machine
from saturate.plan.options import Options


@dataclass(frozen=True)
class Rewritten:
    candidates: tuple[Program, ...]
    stop_reason: str = "saturated"
    iterations: int = 0
    enodes: int = 0
    seconds: float = 0.0


def _decomposed(program: Program) -> Program:
    builder = Builder()

    def emit(op: Op, operands: list[Value]) -> list[Value]:
        if not op.definition.decompose:
            return builder.copy(op.replace(regions=tuple(map(_decomposed, op.regions))), operands)
        builder.source = op.source
        return as_list(op.definition.decompose(*operands, **op.attrs))

    with builder.active():
        values = {var: builder.input(var.type, var.name) for var in program.inputs}
        for op in program.ops:
            values.update(zip(op.results, emit(op, [values[v] for v in op.operands]), strict=True))
    done = builder.finish([values[var] for var in program.outputs]).pruned()
    done = program.replace(inputs=done.inputs, ops=done.ops, outputs=done.outputs)
    return _decomposed(done) if any(op.definition.decompose for op in done.ops) else done


def rewrite(program: Program, options: Options, machine: Machine) -> Rewritten:
    return Rewritten((_decomposed(program),))
