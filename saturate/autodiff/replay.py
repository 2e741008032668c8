"""The backward pass of a region, which computes the region again from what it has recorded."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from saturate.autodiff.hazards import Hazard, flowing
from saturate.autodiff.node import TapeValue
from saturate.autodiff.tape import Tape
from saturate.ir import expr
from saturate.ir.builder import Builder, current
from saturate.ir.expr import Symbol
from saturate.ir.index import Shape
from saturate.ir.program import Op, Program, Var, symbols_in
from saturate.ir.types import Type

Rooms = dict[Var, Shape]  # the recorded values, each with a shape large enough for any run

_SHRINKING = ("view", "gather", "reduce", "contract", "branch", "loop")


class Backward(NamedTuple):
    """`program` takes the region's inputs and then the `seeds`, and gives the inputs' cotangents.

    It starts with the ops of the forward pass. There is a hazard for each input.
    """

    program: Program
    seeds: tuple[Var, ...]
    hazards: list[Hazard]


class TapedRegion:
    """One run of a region in a builder of its own, on inputs that are `like` these."""

    def __init__(self, region: Program, like: Sequence[TapeValue]) -> None:
        self._builder, self._tape = Builder(current()), Tape()
        with self._builder.active():
            inputs = (self._builder.input(var.type) for var in region.inputs)
            self._nodes = [node.standing_in(x) for node, x in zip(like, inputs, strict=True)]
            self._ends = self._tape.run(region, self._nodes)
        self.forward = self._builder.finish([node.value for node in self._ends], region.name)

    def backward(
        self, given: Sequence[Type | None], so_far: Sequence[Type | None], hazards: Hazard
    ) -> Backward:
        """For cotangents of these types: of the outputs, and those that the inputs have already."""
        builder = Builder(self._builder)
        with builder.active(), flowing(hazards):
            seeds = [type and builder.input(type) for type in given]
            for node, type in zip(self._nodes, so_far, strict=True):
                node.cotangent, node.hazards = type and builder.input(type), Hazard.NONE
            self._tape.pull(self._ends, seeds)
            own = builder.finish([node.take() for node in self._nodes if node.active]).pruned()
        outer = {inner: var for var, (_, inner) in builder.captured.items()}

        def shared(variables: Sequence[Var]) -> tuple[Var, ...]:
            return tuple(outer.get(var, var) for var in variables)

        ops = (*self.forward.ops, *(op.replace(operands=shared(op.operands)) for op in own.ops))
        program = Program((*self.forward.inputs, *builder.inputs), ops, shared(own.outputs))
        return Backward(program, tuple(builder.inputs), [node.hazards for node in self._nodes])

    def worth_saving(self, carried: int, runs: int) -> Rooms:
        """What each of some `runs` records, if the first inputs are `carried` from one to the next.

        That is the carried values that the backward pass needs. Of an array that it only reads in
        part or sums up, as a loop over elements does, it is just those smaller values. The same
        goes for an array that a loop around this region changes, and would have to record whole.
        """
        state = self.forward.inputs[:carried]
        roots = [node.value.var for node in self._nodes if node.varies]
        if not roots:
            return {}
        ends, starts = (
            [node.value.type if node.active else None for node in side]
            for side in (self._ends, self._nodes)
        )
        trial, varying = self.backward(ends, starts, Hazard.ALL).program, self._after(roots)
        parts = {
            var: room
            for op in self.forward.ops
            if op.name in _SHRINKING
            for var in op.results
            for source in op.operands
            if source in varying and (room := self._room(var, source.type)) is not None
        }

        def keeping(whole: set[Var]) -> Rooms:
            missing = self._after(set(roots) - whole)
            small = {var: room for var, room in parts.items() if var in missing}
            _, needed = self._needed(trial, small)
            rooms = {var: var.type.shape for var in roots} | small
            return {var: room for var, room in rooms.items() if var in needed}

        def cost(rooms: Rooms) -> int:
            once = {var: rooms[var] for var in roots if var in rooms and var not in state}
            return runs * size_of(rooms) - (runs - 1) * size_of(once)

        # The shifted slices of a stencil are each smaller than their array, but not together.
        whole = self._needed(trial, parts)[1] & set(roots)
        for var in roots:
            whole = min(whole, whole | {var}, key=lambda choice: cost(keeping(choice)))
        best = min(keeping(set(roots)), keeping(whole), key=cost)
        return {var: room for var, room in best.items() if var in state or var not in roots}

    def reading(self, backward: Program, reads: Mapping[Var, Op]) -> Program:
        """`backward`, with these values of the forward pass read from their records."""
        needed, live = self._needed(backward, reads)
        ops = [reads[var] for var in backward.inputs if var in reads and var in live]
        for op in backward.ops:
            if op in needed:
                results = tuple(Var(var.type) if var in reads else var for var in op.results)
                ops.append(op.replace(results=results))
            ops += [reads[var] for var in op.results if var in reads and var in live]
        return backward.replace(ops=tuple(ops))

    def _needed(self, backward: Program, given: Collection[Var]) -> tuple[set[Op], set[Var]]:
        """The ops to run and the values to have. The forward pass has made its checks already."""
        ops, live, checked = set(), set(backward.outputs), set(self.forward.ops)
        symbols: set[Symbol | None] = set()
        for op in reversed(backward.ops):
            wanted = any(var in live and var not in given for var in op.results)
            if wanted or op.binds in symbols or (op.has_effect and op not in checked):
                ops.add(op)
                live.update(op.operands)
                symbols |= op.symbols
        return ops, live

    def _after(self, roots: Collection[Var]) -> set[Var]:
        found = set(roots)
        for op in self.forward.ops:
            if not found.isdisjoint(op.operands):
                found.update(op.results)
        return found

    def _room(self, read: Var, source: Type) -> Shape | None:
        """A shape that holds `read` on any run, if that is less than `source`."""
        outside = symbols_in(tuple(var.type for var in self.forward.inputs))
        room = []
        for n in read.type.shape:
            limits = (n, expr.limits(n)[1], *source.shape)
            fits = (m for m in limits if m is not None and symbols_in(m) <= outside)
            room.append(next((m for m in fits if expr.nonnegative(m - n)), None))
        if None in room or expr.hint(expr.product(room)) >= expr.hint(source.size):  # type: ignore[arg-type]
            return None
        return tuple(room)  # type: ignore[arg-type]


def size_of(rooms: Mapping[Var, Shape]) -> int:
    return sum(expr.hint(Type(var.type.dtype, room).nbytes) for var, room in rooms.items())
