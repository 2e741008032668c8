"""Removes what a program computes and never uses, where `Program.pruned` cannot see that."""

from __future__ import annotations

from collections.abc import Sequence

from saturate.ir.program import Op, Program, Var


def without_unused_results(program: Program) -> Program:
    """Pruned, also of the values that loops carry and branches return to no purpose."""
    live, kept = set(program.outputs), []
    for op in reversed(program.ops):
        if op.has_effect or not live.isdisjoint(op.results):
            used = [at for at, var in enumerate(op.results) if var in live]
            if op.name in ("loop", "branch"):
                op = _narrow_loop(op, used) if op.name == "loop" else _narrow_branch(op, used)
            elif op.name == "each":
                op = _narrow_each(op, used)
            live.update(op.operands)
            kept.append(op)
    return program.replace(ops=tuple(reversed(kept)))


def _read(region: Program) -> set[int]:
    """The positions of the inputs that a region uses."""
    used = {*region.outputs, *(var for op in region.ops for var in op.operands)}
    return {at for at, var in enumerate(region.inputs) if var in used}


def _pick(variables: Sequence[Var], positions: Sequence[int]) -> tuple[Var, ...]:
    return tuple(variables[at] for at in positions)


def _narrow_branch(op: Op, used: list[int]) -> Op:
    arms = [
        without_unused_results(arm.replace(outputs=_pick(arm.outputs, used))) for arm in op.regions
    ]
    read = sorted(set().union(*map(_read, arms)))
    return op.replace(
        operands=(op.operands[0], *_pick(op.operands[1:], read)),
        results=_pick(op.results, used),
        regions=tuple(arm.replace(inputs=_pick(arm.inputs, read)) for arm in arms),
    )


def _narrow_each(op: Op, used: list[int]) -> Op:
    (whole,) = op.regions
    body = without_unused_results(whole.replace(outputs=_pick(whole.outputs, used)))
    read = sorted(_read(body))
    return op.replace(
        operands=_pick(op.operands, read),
        results=_pick(op.results, used),
        regions=(body.replace(inputs=_pick(body.inputs, read)),),
    )


def _narrow_loop(op: Op, used: list[int]) -> Op:
    """A carried value is needed if it is used afterwards, or by one that is needed."""
    (whole,), count = op.regions, len(op.results)
    while True:
        outputs = whole.outputs[0], *_pick(whole.outputs[1:], used)
        body = without_unused_results(whole.replace(outputs=outputs))
        needed = sorted({*used, *(at for at in _read(body) if at < count)})
        if needed == used:
            break
        used = needed
    read = [*used, *sorted(at for at in _read(body) if at >= count)]
    return op.replace(
        operands=(op.operands[0], *_pick(op.operands[1:], read)),
        results=_pick(op.results, used),
        regions=(body.replace(inputs=_pick(body.inputs, read)),),
    )


def without_idle_binds(program: Program) -> Program:
    """Pruned, also of the binds that cannot fail and whose symbol nothing mentions."""
    if not any(op.only_binds for op in program.ops):
        return program.pruned()
    live, symbols, kept = set(program.outputs), set(), []  # type: ignore[var-annotated]
    for op in reversed(program.ops):
        idle = op.only_binds and op.binds not in symbols
        if (op.has_effect and not idle) or not live.isdisjoint(op.results):
            live.update(op.operands)
            symbols |= op.symbols
            kept.append(op)
    return program.replace(ops=tuple(reversed(kept)))
