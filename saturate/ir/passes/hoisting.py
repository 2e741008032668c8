"""Work that is the same on every trip of a loop is done once, before it."""

from __future__ import annotations

from saturate.ir.expr import hint
from saturate.ir.program import Op, Program, Var

NAME = "hoist_invariants"
FREE = ("constant", "view", "pad", "iota")


def _invariant(loop: Op) -> tuple[list[Op], set[Var]]:
    """The body's ops that do not depend on the trip, and the results that are worth storing."""
    (body,) = loop.regions
    varying = {loop.attrs["counter"], *(op.binds for op in body.ops)}
    read = {var: hint(var.type.size) for var in body.inputs[len(loop.results) :]}
    ops, stored = [], set()
    for op in body.ops:
        if op.has_effect or op.regions or op.definition.host or op.name == "empty":
            continue
        if len(op.results) != 1 or op.may_fail:
            continue
        if any(var not in read for var in op.operands) or not varying.isdisjoint(op.symbols):
            continue
        size, data = hint(op.result.type.size), sum(read[var] for var in op.operands)
        # What is made by broadcasting is cheaper to make again than to store and read.
        compact = size <= data or op.name in ("constant", "contract") or op.definition.library
        read[op.result] = size if compact else data
        ops.append(op)
        if compact and op.name not in FREE:
            stored.add(op.result)
    return ops, stored


def hoist(loop: Op) -> list[Op]:
    """Ops that do what `loop` does, the last of which is the loop."""
    (body,) = loop.regions
    invariant, stored = _invariant(loop)
    rest = body.replace(ops=tuple(op for op in body.ops if stored.isdisjoint(op.results))).pruned()
    used = dict.fromkeys((*(var for op in rest.ops for var in op.operands), *rest.outputs))
    moved = tuple(var for var in used if var in stored)
    carried = len(loop.results)
    kept = [var for i, var in enumerate(body.inputs) if i < carried or var in used]
    outside = dict(zip(body.inputs, loop.operands[1:], strict=True))
    ops = []
    for op in Program(body.inputs, tuple(invariant), moved).pruned().ops:
        outside[op.result] = Var(op.result.type)
        operands = tuple(outside[var] for var in op.operands)
        results, rules = (outside[op.result],), (*op.rules, NAME)
        ops.append(op.replace(operands=operands, results=results, rules=rules))
    inputs = (*kept, *moved)
    operands = (loop.operands[0], *(outside[var] for var in inputs))
    return [*ops, loop.replace(operands=operands, regions=(rest.replace(inputs=inputs),))]
