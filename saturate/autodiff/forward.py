"""Forward mode: emits a program together with the tangents of its values.

It has no rules of its own. A linear op is its own derivative, and a region carries tangents beside
its values. Any other op's backward rule is linear in the cotangent, so the backward pass of that
rule is the op's derivative.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from saturate.autodiff.hazards import Hazard, flowing
from saturate.autodiff.node import TapeValue, is_inexact
from saturate.autodiff.regions import activity, activity_in_loop
from saturate.autodiff.tape import Tape, decomposed, rule_of, standing_for
from saturate.ir import control, primitives
from saturate.ir.builder import Builder, current
from saturate.ir.expr import Size
from saturate.ir.passes.renaming import renamed
from saturate.ir.passes.trips import trip_of
from saturate.ir.program import Op, Program, Var
from saturate.ir.value import Value

# These are linear in all their floating-point operands together.
_LINEAR = ("view", "pad", "update", "gather", "select", "cast", "real", "imag", "complex")


class Dual(NamedTuple):
    value: Value
    tangent: Value | None = None  # None is zero

    @property
    def active(self) -> bool:
        return self.tangent is not None

    def filled(self) -> Value:
        if self.tangent is None:
            return primitives.full(self.value.shape, 0, self.value.dtype)
        return self.tangent


def push(program: Program, args: Sequence[Dual]) -> list[Dual]:
    """Emit `program` on these arguments, and the tangents that its outputs need."""
    duals, useful = dict(zip(program.inputs, args, strict=True)), _useful(program)
    for op in program.ops:
        operands, wanted = [duals[var] for var in op.operands], [v in useful for v in op.results]
        with standing_for(op):
            duals.update(zip(op.results, _op(op, operands, wanted), strict=True))
    return [duals[var] for var in program.outputs]


def _useful(program: Program) -> set[Var]:
    """The values whose tangents reach an output. An op without a rule may make any other."""
    found = {var for var in program.outputs if is_inexact(var.type)}
    for op in reversed(program.ops):
        if op.name != "stop_gradient" and not found.isdisjoint(op.results):
            found.update(var for var in op.operands if is_inexact(var.type))
    return found


def _op(op: Op, operands: Sequence[Dual], wanted: Sequence[bool]) -> list[Dual]:
    values = [x.value for x in operands]
    if op.name == "stop_gradient" or not (any(wanted) and any(x.active for x in operands)):
        return list(map(Dual, current().copy(op, values)))
    if op.name in _REGIONS:
        return _REGIONS[op.name](op, operands)
    if _is_linear(op):
        moved = [x.filled() if is_inexact(x.value) else x.value for x in operands]
        return list(map(Dual, current().copy(op, values), current().copy(op, moved)))
    if rule_of(op) is None and op.definition.decompose and not op.regions:
        return push(decomposed(op), operands)
    return _transposed(op, operands, wanted)


def _is_linear(op: Op) -> bool:
    if op.name in ("put", "reduce", "scan"):
        return op.attrs["combine"] in (None, "add")
    return op.name in _LINEAR


def _transposed(op: Op, operands: Sequence[Dual], wanted: Sequence[bool]) -> list[Dual]:
    tape, nodes = Tape(), [TapeValue(x.value, x.active) for x in operands]
    results = tape.record(op, nodes)
    ends = [node for node, flag in zip(results, wanted, strict=True) if flag and node.active]
    rule = Builder(current())
    with rule.active(), flowing(Hazard.NONE):
        tape.pull(ends, [rule.input(node.value.type) for node in ends])
        moved = [(x, n) for x, n in zip(operands, nodes, strict=True) if n.cotangent is not None]
        backward = rule.finish([node.take() for _, node in moved]).pruned()
    builder, tape = Builder(current()), Tape()
    with builder.active(), flowing(Hazard.NONE):
        zeros = [TapeValue(Dual(node.value).filled(), True) for node in ends]
        closure = [TapeValue(value) for value, _ in rule.captured.values()]
        tape.pull(tape.run(backward, [*zeros, *closure]), [x.tangent for x, _ in moved])
        reached = [pair for pair in zip(ends, zeros, strict=True) if pair[1].cotangent is not None]
        program = builder.finish([zero.take() for _, zero in reached])
    outside = [value for value, _ in builder.captured.values()]
    found = current().inline(_only_needed(program), outside)
    tangents = {node: tangent for (node, _), tangent in zip(reached, found, strict=True)}
    return [Dual(node.value, tangents.get(node)) for node in results]


def _only_needed(program: Program) -> Program:
    """Pruned, also of calls that may fail: the rule has solved its systems for zeros in vain."""
    live, kept = set(program.outputs), []
    for op in reversed(program.ops):
        if op.binds is not None or not live.isdisjoint(op.results):
            live.update(op.operands)
            kept.append(op)
    return program.replace(ops=tuple(reversed(kept)))


def _packed(duals: Sequence[Dual], active: Sequence[bool]) -> list[Value]:
    """The values, and then the tangents of those that are `active`."""
    tangents = (x.filled() for x, flag in zip(duals, active, strict=True) if flag)
    return [*(x.value for x in duals), *tangents]


def _unpacked(flat: Sequence[Value], active: Sequence[bool]) -> list[Dual]:
    tangents = iter(flat[len(active) :])
    return [Dual(x, next(tangents) if a else None) for x, a in zip(flat, active, strict=False)]


def _branch(op: Op, operands: Sequence[Dual]) -> list[Dual]:
    condition, *outer = operands
    flags = (activity(region, [x.active for x in outer]) for region in op.regions)
    active = list(map(any, zip(*flags, strict=True)))

    def arm(region: Program) -> list[Value]:
        return _packed(push(renamed(region), outer), active)

    then, otherwise = (functools.partial(arm, region) for region in op.regions)
    return _unpacked(control.branch(condition.value, then, otherwise), active)


def _loop(op: Op, operands: Sequence[Dual]) -> list[Dual]:
    (go, *given), carried = operands, len(op.results)
    active = activity_in_loop(op.regions[0], [x.active for x in given])[:carried]

    def body(trip: Size, *state: Value) -> tuple[Value, list[Value]]:
        again, *ends = push(trip_of(op, trip), [*_unpacked(state, active), *given[carried:]])
        return again.value, _packed(ends, active)

    start = _packed(given[:carried], active)
    return _unpacked(control.loop(body, start, op.attrs["count"], go.value), active)


def _each(op: Op, operands: Sequence[Dual]) -> list[Dual]:
    active = activity(op.regions[0], [x.active for x in operands])

    def body(trip: Size) -> list[Value]:
        return _packed(push(trip_of(op, trip), operands), active)

    return _unpacked(control.each(body, op.attrs["count"]), active)


_REGIONS = {"branch": _branch, "loop": _loop, "each": _each}
