"""A value that must be stored for one reader may be cheaper to compute again for the others."""

from __future__ import annotations

from saturate.ir.expr import hint
from saturate.ir.program import Kind, Op, Program, Var
from saturate.rewrites.fusion import RECOMPUTE_SHARED
from saturate.target.machine import Machine

_SHRINK = 4  # what it is computed from must be this many times smaller


def _reads_elements(op: Op, var: Var) -> bool:
    return bool(op.results) and op.kind != Kind.OPAQUE and var not in op.overwritten


def with_recomputation(program: Program, machine: Machine) -> Program | None:
    """The program with a second op for each large value that is made from little, and is needed
    both in memory and by loop nests. None if it has no such value."""
    whole = {*program.outputs}
    whole |= {var for op in program.ops for var in op.operands if not _reads_elements(op, var)}
    read = {var for op in program.ops for var in op.operands if _reads_elements(op, var)}
    made_from: dict[Var, int] = {}  # bytes
    copies: dict[Var, Var] = {}
    ops = []
    for op in program.ops:
        operands = (copies.get(v, v) if _reads_elements(op, v) else v for v in op.operands)
        ops.append(new := op.replace(operands=tuple(operands)))
        if len(op.results) != 1 or op.kind not in (Kind.INDEXING, Kind.ELEMENTWISE):
            continue
        var, nbytes = op.result, hint(op.result.type.nbytes)
        made_from[var] = sum(made_from.get(x, hint(x.type.nbytes)) for x in set(op.operands))
        if var in whole and var in read and nbytes > max(machine.l2, _SHRINK * made_from[var]):
            copies[var] = Var(var.type)
            ops.append(new.replace(results=(copies[var],), rules=(*op.rules, RECOMPUTE_SHARED)))
    if not copies:
        return None
    fresh = {var: Var(var.type, var.name) for op in ops for var in op.results}

    def each(variables: tuple[Var, ...]) -> tuple[Var, ...]:
        return tuple(fresh.get(var, var) for var in variables)

    ops = [op.replace(operands=each(op.operands), results=each(op.results)) for op in ops]
    return program.replace(ops=tuple(ops), outputs=each(program.outputs))
