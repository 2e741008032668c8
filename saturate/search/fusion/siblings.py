"""Merges sibling kernels that share an array into one set of loops, where that costs less."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from saturate.ir.index import Shape
from saturate.ir.program import Kind, Op, Var
from saturate.plan.nests.demand import Alignment, Box, push_demand
from saturate.plan.tracker import Form, own_alignment
from saturate.search.fusion.state import MOST_NESTS, FusionState

WINDOW = 24  # how many steps back a sibling is looked for


@dataclass(eq=False)
class Unit:
    """A kernel, or with no `roots` the step of another op, and what orders it among the rest."""

    op: Op
    roots: dict[Var, Alignment] = field(default_factory=dict)
    space: Shape = ()
    needs: set[object] = field(default_factory=set)  # values and symbols
    gives: set[object] = field(default_factory=set)
    overwrites: set[object] = field(default_factory=set)
    seconds: float = 0.0

    def must_precede(self, later: Unit) -> bool:
        return not (self.gives.isdisjoint(later.needs) and self.needs.isdisjoint(later.overwrites))


def units_of(state: FusionState) -> list[Unit]:
    units = []
    for op in state.program.ops:
        if op.results and state.forms[op.results[0]] != Form.STORED:
            continue
        unit = Unit(op, gives={*op.results, op.binds}, overwrites=set(op.overwritten))
        ops: tuple[Op, ...] = (op,)
        if op.results and state.is_kernel(op.results[0]):
            unit.space = state.nest(op.result).domain
            unit.roots = {op.result: own_alignment(unit.space)}
            ops = state.pattern(unit.roots, unit.space).ops
        unit.needs = {x for member in ops for x in (*member.operands, *member.symbols)}
        units.append(unit)
    return units


def _merge_each(state: FusionState, units: list[Unit], wanted: Callable[[Op], bool]) -> list[Unit]:
    done: list[Unit] = []
    for unit in units:
        done.append(unit)
        at = len(done) - 1 if wanted(unit.op) else None
        while at is not None:
            at = _merge_back(state, done, at)
    return done


def merge_siblings(state: FusionState, units: list[Unit]) -> list[Unit]:
    # A check's norms come long after their siblings, which by then may have merged for less gain.
    done = _merge_each(state, _merge_each(state, units, state.shares_a_pass), lambda op: True)
    for unit in done:
        if len(unit.roots) > 1:
            _demote(state, unit, done)
    return done


def _mergeable(state: FusionState, unit: Unit) -> bool:
    return (
        bool(unit.space) and unit.op.name != "boundary" and state.kind[unit.op.result] != Kind.WRITE
    )


def _seconds(state: FusionState, unit: Unit) -> float:
    if not unit.seconds:
        unit.seconds = state.cost(state.members(unit.roots), unit.roots, unit.space, False).seconds
    return unit.seconds


def _merge_back(state: FusionState, units: list[Unit], at: int) -> int | None:
    """Merge `units[at]` with the earlier kernel that saves most. Where the result then stands."""
    late = units[at]
    if not _mergeable(state, late):
        return None
    best: tuple[float, int, list[Unit], int] | None = None
    for first in range(max(at - WINDOW, 0), at):
        early = units[first]
        shared = (early.needs | early.gives) & late.needs
        if not _mergeable(state, early) or not any(
            isinstance(x, Var) and x.type.shape for x in shared
        ):
            continue
        # What stands between them goes after both if it depends on the early one, else before.
        before: list[Unit] = []
        after: list[Unit] = []
        for unit in units[first + 1 : at]:
            follows = any(other.must_precede(unit) for other in (early, *after))
            follows |= unit.op.has_effect and any(other.op.has_effect for other in after)
            (after if follows else before).append(unit)
        if any(unit.must_precede(late) for unit in after):
            continue
        merged = _merged(state, early, late)
        if merged:
            saving = _seconds(state, early) + _seconds(state, late) - _seconds(state, merged)
            saving += state.slack(late.roots, _seconds(state, early))
            if saving > (best[0] if best else 0):
                best = saving, first, [*before, merged, *after], first + len(before)
    if best is None:
        return None
    units[best[1] : at + 1] = best[2]
    return best[3]


def _boxes(state: FusionState, unit: Unit) -> dict[Var, Box]:
    demand = push_demand(state.members(unit.roots), unit.roots, unit.space)
    return demand.reads | {v: demand.domains[v][: len(v.type.shape)] for v in unit.roots}


def _merged(state: FusionState, early: Unit, late: Unit) -> Unit | None:
    """The two as one kernel, with the axes that walk a shared array in step taken as one."""
    if len(state.members([*early.roots, *late.roots])) > MOST_NESTS:
        return None
    ours, theirs = _boxes(state, early), _boxes(state, late)
    same: dict[int | None, int] = {}
    for var in sorted((v for v in theirs if v in ours), key=lambda v: -len(v.type.shape)):
        for a, b in zip(ours[var], theirs[var], strict=True):
            if len(a.moves) == len(b.moves) == 1 and a.moves[0][1] == b.moves[0][1]:
                axis, other = a.moves[0][0], b.moves[0][0]
                if early.space[axis] == late.space[other] and axis not in same.values():
                    same.setdefault(other, axis)
    if not same:
        return None
    roots = early.roots | {v: tuple(map(same.get, aligned)) for v, aligned in late.roots.items()}
    needs = (early.needs | late.needs) - early.gives
    return Unit(early.op, roots, early.space, needs, early.gives | late.gives)


def _demote(state: FusionState, unit: Unit, units: list[Unit]) -> None:
    """Stage the roots that only their own kernel reads."""
    for var in list(unit.roots):
        if Form.STAGED not in state.legal.get(var, {}):
            continue
        if any(var in other.needs for other in units if other is not unit):
            continue
        roots = {root: aligned for root, aligned in unit.roots.items() if root is not var}
        before = _seconds(state, unit)
        state.set_form(var, Form.STAGED)
        seconds = state.cost(state.members(roots), roots, unit.space, False).seconds
        if seconds <= before * 1.02:
            unit.roots, unit.seconds = roots, seconds
        else:
            state.set_form(var, Form.STORED)
