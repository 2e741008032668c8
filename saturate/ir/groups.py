"""Nests runs of a finished program's ops in `group` blocks."""

from collections.abc import Sequence
from typing import Any

from saturate.ir.program import Attrs, Op, Program, Var, symbols_in


def nest(program: Program, groups: Sequence[tuple[str, Attrs, Sequence[Op]]]) -> Program:
    """`program` with runs of its ops moved into groups. Inner runs are listed first."""
    position = {op: i for i, op in enumerate(program.ops)}
    last_use: dict[Any, int] = {}
    for i, op in enumerate(program.ops):
        last_use |= dict.fromkeys((*op.operands, *op.symbols), i)
    returned = symbols_in(tuple(var.type for var in program.outputs))
    last_use |= dict.fromkeys((*program.outputs, *returned), len(program.ops))
    slots = [[op] for op in program.ops]
    for name, attrs, members in groups:
        if not members or not all(op in position for op in members):
            continue
        start, stop = position[members[0]], position[members[-1]] + 1
        run = [op for slot in slots[start:stop] for op in slot]
        if all(last_use.get(op.binds, 0) < stop for op in run):  # a size cannot leave a region
            leaving = {var for op in run for var in op.results if last_use.get(var, 0) >= stop}
            slots[start:stop] = [_grouped(name, attrs, run, leaving), *[[]] * (stop - start - 1)]
    return program.replace(ops=tuple(op for slot in slots for op in slot))


def _grouped(name: str, attrs: Attrs, run: Sequence[Op], leaving: set[Var]) -> list[Op]:
    """One group of these ops, after the constants that it shares with later ops."""
    shared = [op for op in run if op.name == "constant" and op.result in leaving]
    inside = [op for op in run if op.name != "constant" or op.result not in leaving]
    fresh = {var: Var(var.type, var.name) for op in inside for var in op.results}
    results = tuple(var for var in fresh if var in leaving)
    operands = tuple(dict.fromkeys(v for op in inside for v in op.operands if v not in fresh))
    fresh |= {var: Var(var.type, var.name) for var in operands}

    def inner(variables: Sequence[Var]) -> tuple[Var, ...]:
        return tuple(fresh[var] for var in variables)

    ops = tuple(op.replace(operands=inner(op.operands), results=inner(op.results)) for op in inside)
    body = Program(inner(operands), ops, inner(results), name).pruned()
    return [*shared, Op("group", operands, results, attrs, (body,), run[0].source)]
