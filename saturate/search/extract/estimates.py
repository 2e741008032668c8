"""What the trips of a loop cost, before its body has been searched. In cycles, as prices are."""

from __future__ import annotations

import math

from saturate.ir.builder import Builder, expansion
from saturate.ir.control import UNCOUNTED_TRIPS
from saturate.ir.expr import hint
from saturate.ir.index import axes, flatten
from saturate.ir.program import Op, Program, Var, walk
from saturate.plan.nests.addresses import stride
from saturate.plan.nests.nest import axis_atoms
from saturate.plan.scheduling.cost import DISPATCH
from saturate.rewrites.loops.independent import dependence_of
from saturate.rewrites.loops.rule import Setting
from saturate.search.egraphs.terms import Head, elements
from saturate.search.extract.prices import price
from saturate.target.machine import Machine

_ACCESS = 0.5  # a load, a store or a check of one element
# Arithmetic that waits for the trip before takes its latency, and not its share of the pipes.
_WAITING = 2.5
_KERNEL = 25.0  # starting and ending a short vector loop
_LANES_LOSS = 1.5  # by their masks, and by waiting for the slowest
_NEVER = 1e18
_SPARE_BYTES = 1 << 26  # that a form may keep in memory beyond what the loop reads and writes
_STORED = ("update", "put", "scan", "each")


class Estimates:
    def __init__(self, machine: Machine, setting: Setting, names: Builder) -> None:
        self.machine, self._setting, self._names = machine, setting, names
        self._trips: dict[Op, float] = {}
        self._independent: dict[Op, bool] = {}

    def of_loop(self, op: Op) -> float:
        """Prices are for one core, so work that the threads cannot share is dearer."""
        trip = self._of_trip(op)
        total = trip * _trips(op)
        if op.name == "loop":
            return total * self._unshared(op, trip) + self._from_memory(op)
        calls = any(x.definition.calls_python and not expansion(x) for x in walk(op.regions[0]))
        if calls or sum(hint(var.type.nbytes) for var in op.results) > self._room(op, False):
            return _NEVER
        stored = sum(elements(var.type) * var.type.dtype.itemsize for var in op.results)
        shared = total > 6 * DISPATCH and _trips(op) >= self.machine.threads
        return (total + 3 * stored / self.machine.l3_bandwidth + 8 * _KERNEL) * (
            1 if shared else self.machine.threads
        )

    def is_promising(self, op: Op, program: Program) -> bool:
        """Whether another form of a loop is worth a search: the algebra may yet improve it."""
        stored = sum(hint(var.type.nbytes) for var in _stored(program))
        if any(inner.name == "each" for inner in program.ops) or (
            self._from_memory(op) and any(inner.name == "each" for inner in walk(program))
        ):
            return self.of_loop(op) > 4 * _KERNEL
        total = self._of_program(program, False) + 2 * _KERNEL
        unshared = self.machine.threads if total < 6 * DISPATCH else 1
        trips = min(self.of_loop(op), self._of_trip(op) * _trips(op) * self.machine.threads)
        return stored <= self._room(op, True) and total * unshared < 1.3 * trips

    def _from_memory(self, op: Op) -> float:
        """Arrays that outgrow the caches are read and written in memory on every trip."""
        nbytes = sum(hint(var.type.nbytes) for var in op.results)
        if nbytes <= self.machine.l3:
            return 0.0
        stores = (x.operands[1] for x in op.regions[0].ops if x.name == "update")
        stored = sum(hint(var.type.nbytes) for var in stores)
        return 3 * min(stored, 2 * nbytes) * _trips(op) / self.machine.memory_bandwidth

    def _room(self, op: Op, with_results: bool) -> int:
        known = (*op.operands, *(op.results if with_results else ()))
        return _SPARE_BYTES + 4 * sum(hint(var.type.nbytes) for var in known)

    def _unshared(self, op: Op, trip: float) -> float:
        """Large kernels, and inner loops that are independent, have their own threads."""
        ops = op.regions[0].ops
        wide = any(
            x.name == "each" or elements(var.type) > 1
            for x in ops
            for var in x.results
            if x.name not in ("update", "loop", "branch")
        )
        wide |= any(x.name == "loop" and self._is_independent(x) for x in ops)
        return 1 if wide and trip > 12 * DISPATCH else self.machine.threads

    def _is_independent(self, op: Op) -> bool:
        if op not in self._independent:
            self._independent[op] = not dependence_of(op, self._setting, self._names)
        return self._independent[op]

    def _of_trip(self, op: Op) -> float:
        if op not in self._trips:
            waits = op.name == "loop" and not self._is_independent(op)
            self._trips[op] = 1 + self._of_program(op.regions[0], waits)
        return self._trips[op]

    def _of_program(self, program: Program, waits: bool) -> float:
        return sum(self._of_op(op, waits) for op in program.ops)

    def _of_op(self, op: Op, waits: bool) -> float:
        if body := expansion(op):
            return self._of_program(body, waits)
        if op.name == "branch":
            return 2 + sum(self._of_program(arm, waits) for arm in op.regions) / 2
        if "counter" in op.attrs:
            total = _trips(op) * self._of_trip(op)
            if op.name == "each" or not self._is_independent(op):
                return total
            lanes = self.machine.vector_bytes / 8 / _LANES_LOSS  # its own search will use them
            scalars = all(
                x.name in ("update", "loop", "branch") or not v.type.shape
                for x in walk(op.regions[0])
                for v in x.results
            )
            return min(total, total / lanes + 4 * _KERNEL) if scalars else total
        given, made = (tuple(var.type for var in each) for each in (op.operands, op.results))
        own = price(Head(0, op.name, op.attrs, given, made, op), self.machine)
        if op.name in ("view", "update") and op.operands[0].type.shape:
            return own + self._of_access(op)
        if op.name in ("gather", "put"):
            return own + 3 * _ACCESS * elements(op.operands[1].type)
        if op.name == "bind":
            return _ACCESS
        scalar = op.definition.elementwise and not op.result.type.shape
        return own * (_WAITING if waits and scalar else 1) + _KERNEL * (
            op.name in ("reduce", "scan")
        )

    def _of_access(self, op: Op) -> float:
        """Elements that have no neighbour in the view are moved one at a time."""
        map, array = op.attrs["map"], op.operands[0].type
        address = flatten(map.index, array.shape)
        steps = {axis: stride(address, axis) for axis in axis_atoms(axes(map.shape))}
        moving = {axis: step for axis, step in steps.items() if step != 0}
        count = math.prod(max(hint(axis.extent), 1) for axis in moving)
        near = any(step is not None and abs(hint(step)) <= 4 for step in moving.values())
        share = array.dtype.itemsize / self.machine.vector_bytes
        return _ACCESS * (max(count * share, 1) if near else count * (3 if moving else 1))


def _trips(op: Op) -> int:
    return UNCOUNTED_TRIPS if op.attrs["count"] is None else max(hint(op.attrs["count"]), 1)


def _stored(program: Program) -> list[Var]:
    """The values that no kernel can compute as it goes."""
    found = []
    for op in program.ops:
        if op.name in _STORED or op.definition.library:
            found += [*op.results, *(op.operands if op.definition.library else ())]
    return found
