"""Gradients through branches and loops.

The backward pass of a region computes the region again. A loop records, for each trip, only what
that needs and cannot get from the values that stay the same. A region inside it hands out the
parts that it reads of the loop's arrays, so that the loop can record those and not the arrays.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from saturate.autodiff.hazards import FLOW, Hazard
from saturate.autodiff.node import TapeValue, is_inexact
from saturate.autodiff.replay import Rooms, TapedRegion, size_of
from saturate.autodiff.tape import RECORDERS, Cotangents, Tape
from saturate.ir import checks, control, expr, primitives
from saturate.ir.builder import Builder, current
from saturate.ir.distributed.distribution import meshes_in
from saturate.ir.expr import Size, Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.passes.renaming import renamed
from saturate.ir.passes.trips import can_unroll, in_order, in_segments, makes_every_trip, trip_of
from saturate.ir.program import Attrs, Op, Program, Var
from saturate.ir.types import I64, Type
from saturate.ir.value import Value, as_value

# Larger records are traded for one more forward pass. They have long left the caches, and filling
# fresh pages with them costs about as much as that pass.
MOST_RECORDED_BYTES = 1 << 27
# What to plan for if nothing bounds the trips. Too high a guess costs a pass, too low one memory.
UNBOUNDED_TRIPS = 1024


def activity(region: Program, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs may be active, given which inputs are."""
    active = {var for var, flag in zip(region.inputs, inputs, strict=True) if flag}
    for op in region.ops:
        if op.name != "stop_gradient" and not active.isdisjoint(op.operands):
            active.update(var for var in op.results if is_inexact(var.type))
    return [var in active for var in region.outputs]


def activity_in_loop(body: Program, inputs: Sequence[bool]) -> list[bool]:
    """Which inputs of a loop's body may be active on some trip."""
    active = list(inputs)
    while grown := [i for i, a in enumerate(activity(body, active)[1:]) if a and not active[i]]:
        active = [flag or i in grown for i, flag in enumerate(active)]
    return active


def _types(cotangents: Sequence[Value | None]) -> list[Type | None]:
    return [None if g is None else g.type for g in cotangents]


def _slot(var: Var, *leading: Size) -> Attrs:
    return Attrs({"map": IndexMap(var.type.shape, (*leading, *axes(var.type.shape)))})


def _once_each(region: Program, operands: Sequence[TapeValue]) -> Program:
    """`region` with one input for each distinct operand."""
    builder = Builder(current())
    with builder.active():
        inputs = {node: builder.input(node.value.type) for node in dict.fromkeys(operands)}
        results = builder.inline(renamed(region), [inputs[node] for node in operands])
    return builder.finish(results, region.name)


def _record_branch(tape: Tape, op: Op, operands: Sequence[TapeValue]) -> list[TapeValue]:
    condition, outer = operands[0].value, list(dict.fromkeys(operands[1:]))
    flags = [activity(region, [node.active for node in operands[1:]]) for region in op.regions]
    arms = [TapedRegion(_once_each(region, operands[1:]), outer) for region in op.regions]
    rooms = [arm.worth_saving(0, 1) for arm in arms]
    values, count = [node.value for node in outer], len(op.results)

    def forward(arm: TapedRegion, own: Rooms) -> list[Value]:
        program = arm.forward.replace(outputs=(*arm.forward.outputs, *own))
        found = current().inline(renamed(program), values)
        parts = dict(zip(own, found[count:], strict=True))

        def handed_out(var: Var, room: Sequence[Size]) -> Value:
            blank = primitives.full(tuple(room), 0, var.type.dtype)
            if var not in parts:
                return blank
            return primitives.update(blank, parts[var], IndexMap.identity(parts[var].shape))

        return [*found[:count], *(handed_out(*pair) for each in rooms for pair in each.items())]

    then, otherwise = (functools.partial(forward, *pair) for pair in zip(arms, rooms, strict=True))
    ends = control.branch(condition, then, otherwise)
    records = dict(zip((*rooms[0], *rooms[1]), ends[count:], strict=True))
    results = [TapeValue(value, any(pair)) for value, *pair in zip(ends, *flags, strict=False)]

    def step(cotangents: Cotangents) -> None:
        so_far = [node.cotangent for node in outer]
        seeds = [g for g in (*cotangents, *so_far) if g is not None]

        def backward(arm: TapedRegion, own: Rooms) -> list[Value]:
            found = arm.backward(_types(cotangents), _types(so_far), FLOW.get().arriving)
            for node, hazards in zip(outer, found.hazards, strict=True):
                node.hazards |= hazards | Hazard.MASKED
            held = {var: Var(records[var].type) for var in own}
            reads = {var: Op("view", (held[var],), (var,), _slot(var)) for var in own}
            program = arm.reading(found.program, reads)
            program = program.replace(inputs=(*held.values(), *program.inputs))
            return current().inline(renamed(program), [*map(records.get, own), *values, *seeds])  # type: ignore[list-item]

        then, otherwise = (functools.partial(backward, *p) for p in zip(arms, rooms, strict=True))
        totals = control.branch(condition, then, otherwise)
        for node, total in zip((node for node in outer if node.active), totals, strict=True):
            node.cotangent = total

    tape.push(op, results, step)
    return results


def _trips(op: Op, go: Value, values: Sequence[Value]) -> Size:
    """Run a loop that may stop early, only to learn how many trips it makes."""
    carried, count = len(op.results), op.attrs["count"]

    def body(trip: Size, trips: Value, *state: Value) -> tuple[Value, list[Value]]:
        again, *results = current().inline(trip_of(op, trip), [*state, *values[carried:]])
        return again, [trips + 1, *results]

    trips = control.loop(body, [as_value(0, I64), *values[:carried]], count, go)[0]
    most = None if count is None else expr.maximum(count, 0)
    return checks.bind(trips, 0, most, UNBOUNDED_TRIPS if most is None else expr.hint(most))


class _Loop:
    """The first `count` trips of a loop, and what each of them records."""

    def __init__(self, op: Op, nodes: Sequence[TapeValue], count: Size) -> None:
        self.op, self.nodes, self.count, self.carried = op, nodes, count, len(op.results)
        self.counter: Symbol = current().symbol("i", 0, count - 1, expr.hint(count) // 2)
        body = trip_of(op, self.counter.expr)
        self.active = activity_in_loop(body, [node.active for node in nodes])
        like = [node.standing_in(node.value) for node in nodes]
        for node, flag in zip(like[: self.carried], self.active, strict=False):
            node.active, node.varies, node.given = flag, True, False
        self.trip = TapedRegion(body.replace(outputs=body.outputs[1:]), like)
        self.rooms = self.trip.worth_saving(self.carried, max(expr.hint(count), 1))
        self.records = {
            var: Var(Type(var.type.dtype, (expr.maximum(count, 0), *room)))
            for var, room in self.rooms.items()
        }

    def segment_length(self) -> int | None:
        """The trips between two checkpoints that take least memory, if any are called for."""
        trips, each = expr.hint(self.count), size_of(self.rooms)
        state = size_of({var: var.type.shape for var in self.op.results})
        if trips * each <= MOST_RECORDED_BYTES:
            return None
        length = max(math.isqrt(trips * state // each), 1)
        return length if 2 * (trips // length * state + length * each) <= trips * each else None

    def _recording(self) -> Program:
        """The forward trip. It also takes the records, and returns them with its own entries."""
        forward = self.trip.forward
        writes = {
            var: Op("update", (record, var), (Var(record.type),), _slot(var, self.counter.expr))
            for var, record in self.records.items()
        }
        # An entry is written at once, before the array that it comes from is updated in place.
        ops = [writes[var] for var in forward.inputs if var in writes]
        for op in forward.ops:
            ops += [op, *(writes[var] for var in op.results if var in writes)]
        outputs = (*(op.result for op in writes.values()), *forward.outputs)
        return Program((*self.records.values(), *forward.inputs), tuple(ops), outputs).pruned()

    def _replaying(self) -> tuple[Program, list[Hazard]]:
        """The backward trip, which takes the records in place of the carried values.

        Its last inputs are a cotangent for each active input of the body: that of the next trip's
        for a carried value, and the sum so far for any other.
        """
        carried, hazards = self.carried, FLOW.get().arriving
        types = [n.value.type if a else None for n, a in zip(self.nodes, self.active, strict=True)]
        while True:
            found = self.trip.backward(types[:carried], [None] * carried + types[carried:], hazards)
            grown = functools.reduce(operator.or_, found.hazards[:carried], hazards)
            if grown == hazards:
                break
            hazards = grown
        reads = {
            var: Op("view", (record,), (var,), _slot(var, self.counter.expr))
            for var, record in self.records.items()
        }
        program = self.trip.reading(found.program, reads)
        inputs = (*self.records.values(), *program.inputs[carried:])
        return program.replace(inputs=inputs), found.hazards

    def record(self, tape: Tape) -> list[TapeValue]:
        values, recording = [node.value for node in self.nodes], self._recording()
        fixed = values[self.carried :]

        def forward(at: Size, *state: Value) -> tuple[bool, list[Value]]:
            return True, current().inline(renamed(recording, {self.counter: at}), [*state, *fixed])

        blank = [primitives.empty(v.type.shape, v.type.dtype) for v in self.records.values()]
        ends = control.loop(forward, [*blank, *values[: self.carried]], self.count)
        filled = ends[: len(blank)]
        results = list(map(TapeValue, ends[len(blank) :], self.active))

        def step(cotangents: Cotangents) -> None:
            replaying, hazards = self._replaying()

            def backward(at: Size, *state: Value) -> tuple[bool, list[Value]]:
                trip = renamed(replaying, {self.counter: self.count - 1 - at})
                return True, current().inline(trip, [*filled, *fixed, *state])

            for node, cotangent in zip(results, cotangents, strict=True):
                node.cotangent = cotangent
            wanted = [at for at, flag in enumerate(self.active) if flag]
            sources = [*results, *self.nodes[self.carried :]]
            totals = control.loop(backward, [sources[at].take() for at in wanted], self.count)
            for at, total in zip(wanted, totals, strict=True):
                self.nodes[at].add(total)
                self.nodes[at].hazards |= hazards[at]

        tape.push(self.op, results, step)
        return results


def _record_loop(tape: Tape, op: Op, operands: Sequence[TapeValue]) -> list[TapeValue]:
    go, *nodes = operands
    count = op.attrs["count"]
    if meshes_in([op]) and can_unroll(op, go.value.constant):
        # The stages of a pipeline would wait for one another to compute each trip again.
        state = nodes[: len(op.results)]
        for trip in range(count):
            state = tape.run(trip_of(op, trip), [*state, *nodes[len(state) :]])[1:]
        return state
    if not makes_every_trip(op, go.value.constant):
        count = _trips(op, go.value, [node.value for node in nodes])
    loop = _Loop(op, nodes, count)
    if length := loop.segment_length():
        # The outer of two loops records the carried values, and runs the inner one again from them.
        builder = Builder(current())
        with builder.active():
            inputs = [builder.input(node.value.type) for node in nodes]
            in_segments(op, inputs, count, length)
        outer, given = builder.ops[-1], dict(zip(builder.inputs, nodes, strict=True))
        loop = _Loop(outer, [given[var] for var in outer.operands[1:]], outer.attrs["count"])
    return loop.record(tape)


def _record_each(tape: Tape, op: Op, operands: Sequence[TapeValue]) -> list[TapeValue]:
    return tape.run(in_order(op), operands)


RECORDERS.update(branch=_record_branch, loop=_record_loop, each=_record_each)
