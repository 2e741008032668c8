"""Extracts a Plan: the cheapest fusion of the cheapest among equivalent programs."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from saturate.ir.expr import hint
from saturate.ir.passes.dead_code import without_idle_binds
from saturate.ir.program import Op, Program, walk
from saturate.plan.plan import Kernel, Plan, Step, routine_step
from saturate.plan.scheduling.cost import DISPATCH
from saturate.plan.scheduling.summary import flops
from saturate.plan.tracker import Form, log_of
from saturate.rewrites.fusion import MERGE_SIBLINGS
from saturate.search.fusion.choice import choose_forms
from saturate.search.fusion.legality import Forms, compiled_regions, forms_alone
from saturate.search.fusion.siblings import merge_siblings, units_of
from saturate.search.fusion.state import FusionState, KnownKernels
from saturate.target.machine import Machine

# Past this many ops in all, the remaining candidates are left to the algebra's own ranking.
MOST_OPS_COMPARED = 1500


def best_plan(
    candidates: Sequence[Program],
    machine: Machine,
    disabled: Container[str] = (),
    legal: Forms | None = None,
) -> Plan:
    """`candidates` are programs of primitives, the most promising first.

    `legal` has the forms of their values, if a search has found those.
    """
    compared = [candidates[0]]
    for program in candidates[1:]:
        if sum(len(p.ops) for p in (*compared, program)) <= MOST_OPS_COMPARED:
            compared.append(program)
    compared = [_needed(program) for program in compared]
    legal = forms_alone(compared, disabled) if legal is None else legal
    merge, known = MERGE_SIBLINGS not in disabled, KnownKernels()
    plans = [_plan(program, legal, machine, merge, known) for program in compared]
    return min(plans, key=lambda plan: plan.seconds)


def _needed(program: Program) -> Program:
    """Without dead ops, also in the regions that are compiled."""
    ops = tuple(
        op.replace(regions=tuple(map(_needed, op.regions))) if compiled_regions(op) else op
        for op in program.ops
    )
    return without_idle_binds(program.replace(ops=ops))


def _step(op: Op, legal: Forms, machine: Machine, merge: bool, known: KnownKernels) -> Step:
    """The threads take whole trips of an `each`, unless they would gain less than waking them."""
    if op.definition.routine:
        return routine_step(op, machine)
    alone = replace(machine, threads=1) if op.name == "each" else machine
    step = Step(
        op, tuple(_plan(region, legal, alone, merge, known) for region in compiled_regions(op))
    )
    pure = not any(inner.definition.calls_python for r in step.regions for inner in walk(r.program))
    if op.name == "each" and pure and step.seconds * machine.hertz > 6 * DISPATCH:
        return replace(step, threads=min(machine.threads, max(hint(op.attrs["count"]), 2)))
    return step


def _plan(
    program: Program, legal: Forms, machine: Machine, merge: bool, known: KnownKernels
) -> Plan:
    state = FusionState(program, legal, machine, known)
    choose_forms(state)
    units = merge_siblings(state, units_of(state)) if merge else units_of(state)
    steps: list[Kernel | Step] = []
    rules = {
        name
        for var, form in state.forms.items()
        if form != Form.STORED and var not in state.surroundings.constants
        for name in legal[var][form]
    }
    for unit in units:
        if not unit.roots:
            steps.append(step := _step(unit.op, legal, machine, merge, known))
            rules = rules.union(*(region.rules for region in step.regions))
            continue
        nests = state.members(unit.roots)
        cost = state.cost(nests, unit.roots, unit.space, True)
        pattern = replace(state.pattern(unit.roots, unit.space), blocks=cost.blocks)
        steps.append(
            Kernel(
                log_of(pattern, state.derivation(pattern)),
                replace(cost, flops=sum(map(flops, nests))),
            )
        )
        if len(unit.gives - {None}) > 1:
            rules.add(MERGE_SIBLINGS)
    why = {
        var: state.stored_because.get(var, "it was not considered for fusion")
        for unit in units
        for var in unit.roots
    }
    return Plan(program, tuple(steps), why, frozenset(rules))
