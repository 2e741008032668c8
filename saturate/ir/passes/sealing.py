"""Turns the composite ops that must stay whole into calls, which no later stage looks into."""

from __future__ import annotations

from collections.abc import Container

from saturate.ir.composite import COMPOSITES, call_whole
from saturate.ir.passes.rebuilding import rebuilt
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Op, Program
from saturate.ir.value import Value


def sealed(program: Program, disabled: Container[str]) -> Program:
    """Those are the ops that `decompose` kept, and those whose rule is among the `disabled`."""

    def stays_whole(op: Op) -> bool:
        return op.name in COMPOSITES and (op.kept or f"decompose_{op.name}" in disabled)

    def holds_one(op: Op) -> bool:
        inner = (op.body,) if disabled and op.name in COMPOSITES else op.regions
        return any(stays_whole(x) or holds_one(x) for block in inner for x in block.ops)

    def replace(op: Op, operands: list[Value]) -> list[Value] | Program | None:
        if stays_whole(op):
            return call_whole(op.name, operands, op.attrs, [var.type for var in op.results])
        return renamed(op.body) if op.name in COMPOSITES and holds_one(op) else None

    changes = any(stays_whole(op) or holds_one(op) for op in program.ops)
    return rebuilt(program, replace) if changes else program
