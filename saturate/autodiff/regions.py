"""Gradients through branches and loops.

The backward pass of a region computes the region again. A loop records, for each trip, only what
that needs and cannot get from the values that stay the same.
"""

from __future__ import annotations

from collections.abc import Sequence

from saturate.autodiff.node import TapeValue, is_inexact
from saturate.autodiff.tape import RECORDERS, Cotangents, Tape
from saturate.ir import checks, control, expr, primitives
from saturate.ir.builder import Builder, current
from saturate.ir.expr import Size, Symbol
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Attrs, Op, Program, Var, symbols_in
from saturate.ir.types import I64, Type
from saturate.ir.value import Value, as_value

_SHRINKING = ("view", "gather", "reduce", "contract")


def _record_branch(tape: Tape, op: Op, operands: Sequence[TapeValue]) -> list[TapeValue]:
    condition, *outer = operands
    flags = [_activity(region, [node.active for node in outer]) for region in op.regions]
    values = current().copy(op, [node.value for node in operands])
    results = [TapeValue(value, any(arms)) for value, *arms in zip(values, *flags, strict=True)]
    wanted = list(dict.fromkeys(node for node in outer if node.active))

    def step(cotangents: Cotangents) -> None:
        def arm(region: Program) -> list[Value]:
            inner, nodes = Tape(), {node: TapeValue(node.value, node.active) for node in outer}
            for node, copy in nodes.items():
                copy.cotangent = node.cotangent
            inner.pull(inner.run(renamed(region), [nodes[node] for node in outer]), cotangents)
            return [nodes[node].take() for node in wanted]

        then, otherwise = op.regions
        totals = control.branch(condition.value, lambda: arm(then), lambda: arm(otherwise))
        for node, total in zip(wanted, totals, strict=True):
            node.cotangent = total

    tape.push(op, results, step)
    return results


def _dependents(ops: Sequence[Op], roots: set[Var]) -> set[Var]:
    found = set(roots)
    for op in ops:
        if not found.isdisjoint(op.operands):
            found.update(op.results)
    return found


def _activity(region: Program, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs may be active, given which inputs are."""
    active = {var for var, flag in zip(region.inputs, inputs, strict=True) if flag}
    for op in region.ops:
        if op.name != "stop_gradient" and not active.isdisjoint(op.operands):
            active.update(var for var in op.results if is_inexact(var.type))
    return [var in active for var in region.outputs]


def _is_counted(op: Op, go: Value) -> bool:
    (body,) = op.regions
    again = next((inner for inner in body.ops if body.outputs[0] in inner.results), None)
    flags = go.constant, again.attrs["value"] if again and again.name == "constant" else None
    return op.attrs["count"] is not None and all(flag and flag.array for flag in flags)


def _trips(op: Op, go: Value, values: Sequence[Value]) -> Size:
    """Run a loop that may stop early, only to learn how many trips it makes."""
    carried, count = len(op.results), op.attrs["count"]

    def body(trip: Size, trips: Value, *state: Value) -> tuple[Value, list[Value]]:
        region = renamed(op.regions[0], {op.attrs["counter"]: trip})
        again, *results = current().inline(region, [*state, *values[carried:]])
        return again, [trips + 1, *results]

    trips = control.loop(body, [as_value(0, I64), *values[:carried]], count, go)[0]
    most = None if count is None else expr.maximum(count, 0)
    return checks.bind(trips, 0, most, 64 if most is None else expr.hint(most))


class _Trip:
    """One trip of a loop, forward and backward, in a builder of its own.

    Its inputs are the body's, and then a cotangent for each of those that is active: that of the
    next trip's for a carried value, and the sum so far for any other.
    """

    def __init__(self, body: Program, carried: int, active: Sequence[bool]) -> None:
        builder, tape = Builder(current()), Tape()
        with builder.active():
            nodes = [
                TapeValue(builder.input(v.type), a)
                for v, a in zip(body.inputs, active, strict=True)
            ]
            outputs = tape.run(body, nodes)[1:]
            self.forward = builder.finish([node.value for node in outputs])
            seeds = [builder.input(node.value.type) if node.active else None for node in nodes]
            for node, seed in zip(nodes[carried:], seeds[carried:], strict=True):
                node.cotangent = seed
            tape.pull(outputs, seeds[:carried])
            self.backward = builder.finish([node.take() for node in nodes if node.active]).pruned()
        self.state = self.forward.inputs[:carried]
        self.saved = self._worth_saving()

    def _worth_saving(self) -> dict[Var, Shape]:
        """What each trip records, and the shape of the room for it.

        That is the carried values that the backward pass needs. Of an array that it only reads
        in part or sums up, as a loop over elements does, it is just those smaller values.
        """
        varying = _dependents(self.forward.ops, set(self.state))
        forward = {var for op in self.forward.ops for var in op.results}
        parts = {
            op.result: room
            for op in self.backward.ops
            if op.name in _SHRINKING and op.result in forward
            for source in op.operands
            if source in varying and (room := self._room(op, source.type)) is not None
        }

        def keeping(whole: set[Var]) -> dict[Var, Shape]:
            missing = _dependents(self.forward.ops, set(self.state) - whole)
            small = {var: room for var, room in parts.items() if var in missing}
            needed = self._needed(set(small))
            rooms = {var: var.type.shape for var in self.state} | small
            return {var: room for var, room in rooms.items() if var in needed}

        # The shifted slices of a stencil are each smaller than their array, but not together.
        whole = self._needed(set(parts)) & set(self.state)
        for var in self.state:
            whole = min(whole, whole | {var}, key=lambda choice: _bytes(keeping(choice)))
        return min(keeping(whole), keeping(set(self.state)), key=_bytes)

    def _room(self, read: Op, source: Type) -> Shape | None:
        """A shape that holds what `read` gives on any trip, if that is less than `source`."""
        outside = symbols_in(tuple(var.type for var in self.forward.inputs))
        room = []
        for n in read.result.type.shape:
            limits = (n, expr.limits(n)[1], *source.shape)
            fits = (m for m in limits if m is not None and symbols_in(m) <= outside)
            room.append(next((m for m in fits if expr.nonnegative(m - n)), None))
        if None in room or expr.hint(expr.product(room)) >= expr.hint(source.size):  # type: ignore[arg-type]
            return None
        return tuple(room)  # type: ignore[arg-type]

    def _needed(self, given: set[Var]) -> set[Var]:
        ops = tuple(op for op in self.backward.ops if given.isdisjoint(op.results))
        program = self.backward.replace(ops=ops).pruned()
        return {var for op in program.ops for var in op.operands} | set(program.outputs)


def _bytes(rooms: dict[Var, Shape]) -> int:
    return sum(expr.hint(Type(var.type.dtype, room).nbytes) for var, room in rooms.items())


def _slot(var: Var, counter: Symbol) -> Attrs:
    shape = var.type.shape
    return Attrs({"map": IndexMap(shape, (counter.expr, *axes(shape)))})


def _recording(trip: _Trip, counter: Symbol, records: dict[Var, Var]) -> Program:
    """The forward trip. It also takes the records, and returns them with its own entries."""
    writes = {
        var: Op("update", (record, var), (Var(record.type),), _slot(var, counter))
        for var, record in records.items()
    }
    # An entry is written at once, before the array that it comes from is updated in place.
    ops = [writes[var] for var in trip.state if var in writes]
    for op in trip.forward.ops:
        ops += [op, *(writes[var] for var in op.results if var in writes)]
    outputs = (*(op.result for op in writes.values()), *trip.forward.outputs)
    return Program((*records.values(), *trip.forward.inputs), tuple(ops), outputs).pruned()


def _replaying(trip: _Trip, counter: Symbol, records: dict[Var, Var]) -> Program:
    """The backward trip, which takes the records in place of the carried values."""

    def read(var: Var) -> Op:
        return Op("view", (records[var],), (var,), _slot(var, counter))

    ops = [read(var) for var in trip.state if var in records]
    ops += [read(op.result) if records.keys() & op.results else op for op in trip.backward.ops]
    inputs = (*records.values(), *trip.backward.inputs[len(trip.state) :])
    return Program(inputs, tuple(ops), trip.backward.outputs).pruned()


def _record_loop(tape: Tape, op: Op, operands: Sequence[TapeValue]) -> list[TapeValue]:
    go, *nodes = operands
    values, carried, count = [node.value for node in nodes], len(op.results), op.attrs["count"]
    if not _is_counted(op, go.value):
        count = _trips(op, go.value, values)
    counter = current().symbol("i", 0, count - 1, expr.hint(count) // 2)
    body = renamed(op.regions[0], {op.attrs["counter"]: counter.expr})
    active = [node.active for node in nodes]
    while grown := [i for i, a in enumerate(_activity(body, active)[1:]) if a and not active[i]]:
        active = [flag or i in grown for i, flag in enumerate(active)]
    trip, fixed = _Trip(body, carried, active), values[carried:]
    records = {
        var: Var(Type(var.type.dtype, (expr.maximum(count, 0), *room)))
        for var, room in trip.saved.items()
    }

    def repeat(region: Program, start: list[Value], forward: bool) -> list[Value]:
        def one(at: Size, *state: Value) -> tuple[bool, list[Value]]:
            args = [*state, *fixed] if forward else [*filled_records, *fixed, *state]
            position = at if forward else count - 1 - at
            return True, current().inline(renamed(region, {counter: position}), args)

        return control.loop(one, start, count)

    blank = [primitives.empty(var.type.shape, var.type.dtype) for var in records.values()]
    ends = repeat(_recording(trip, counter, records), [*blank, *values[:carried]], True)
    filled_records = ends[: len(records)]
    results = [
        TapeValue(end, flag) for end, flag in zip(ends[len(records) :], active, strict=False)
    ]

    def step(cotangents: Cotangents) -> None:
        for node, cotangent in zip(results, cotangents, strict=True):
            node.cotangent = cotangent
        seeds = [n.take() for n, a in zip([*results, *nodes[carried:]], active, strict=True) if a]
        totals = repeat(_replaying(trip, counter, records), seeds, False)
        for node, total in zip(
            (n for n, a in zip(nodes, active, strict=True) if a), totals, strict=True
        ):
            node.add(total)

    tape.push(op, results, step)
    return results


RECORDERS.update(branch=_record_branch, loop=_record_loop)
