"""Appends to a decoder's caches in place.

A decoder takes the keys and values of earlier tokens, and gives them back with those of the new
ones appended. Run as written, that copies them all for each token. Here such an input is the front
of a longer array, and the program stores only the new part, behind it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from saturate.ir import checks, primitives
from saturate.ir.control import write_back
from saturate.ir.expr import Symbol
from saturate.ir.passes.rebuilding import successor
from saturate.ir.program import Op, Program
from saturate.ir.types import I64, Type
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.sizes import resized
from saturate.ops.numpy.slicing import narrow, stretch

_NO_ROOM = "the new part of a cache does not fit behind the old"


class Cache(NamedTuple):
    """The output that is an input with more along `axis`."""

    output: int
    axis: int


class Stored(NamedTuple):
    """In place of a cache's array: the one whose front it is. `filled` has as many elements as the
    front is long. The call returns the new length in place of the cache's output."""

    room: np.ndarray
    filled: np.ndarray
    axis: int

    def front(self) -> np.ndarray:
        return self.room[(slice(None),) * self.axis + (slice(len(self.filled)),)]


def _appending_ops(program: Program) -> dict[int, tuple[Op, Cache]]:
    inputs = {var: at for at, var in enumerate(program.inputs)}
    found = {}
    for op in program.ops:
        joins = op.name == "concatenate" and len(op.operands) == 2
        appends = (joins or op.name == "append_to_cache") and op.operands[0] in inputs
        if appends and program.outputs.count(op.result) == 1:
            cache = Cache(program.outputs.index(op.result), op.attrs["axis"] if joins else 2)
            found[inputs[op.operands[0]]] = op, cache
    return found


def caches_of(program: Program) -> dict[int, Cache]:
    """By the position of the input."""
    return {at: cache for at, (_, cache) in _appending_ops(program).items()}


def _append(room: Value, op: Op, axis: int, new: Value, starts: Value | None = None) -> Value:
    """What `op` gives, as a view of the room."""
    held, length = op.operands[0].type.shape[axis], op.result.type.shape[axis]
    count, capacity = new.shape[axis], room.shape[axis]
    if starts is not None:  # rows of different lengths would overwrite what the past holds
        even = (starts == as_value(held, I64)).all() & (as_value(length - count, I64) == held)
        checks.check(even, BufferError, _NO_ROOM)
    start = checks.bind(held, 0, capacity - count, 1, BufferError, _NO_ROOM)
    first = checks.bind(0, 0, capacity - length, 0, BufferError, _NO_ROOM)
    longer = primitives.update(room, new, stretch(room.shape, axis, start, count))
    write_back(room, longer)
    return narrow(longer, axis, first, length)


def in_place(program: Program, stored: Mapping[int, Stored]) -> Program:
    """The program with the two arrays of each `Stored` in place of that input.

    It raises BufferError if a call cannot append, and has then changed no front.
    """
    found = _appending_ops(program)
    if any(at not in found or found[at][1].axis != x.axis for at, x in stored.items()):
        raise BufferError("for these inputs, the model does not append to its caches")
    builder, values, appending = successor(program), {}, {}
    rooms: dict[int, int] = {}  # those of one size share a symbol, so equal layers stay equal
    with builder.active():
        for at, var in enumerate(program.inputs):
            if at not in stored:
                values[var] = builder.input(var.type, var.name)
                continue
            axis, shape = stored[at].axis, var.type.shape
            size = stored[at].room.shape[axis]
            capacity = Symbol(f"room{rooms.setdefault(size, len(rooms))}", 1, None, size).expr
            room = builder.input(Type(var.type.dtype, resized(shape, axis, capacity)), var.name)
            builder.input(Type(np.dtype(bool), (shape[axis],)), f"{var.name} length")
            appending[found[at][0].result] = room, axis
            builder.assume(capacity - shape[axis])
            values[var] = narrow(room, axis, 0, shape[axis])
        for op in program.ops:
            operands, builder.source = [values[var] for var in op.operands], op.source
            if op.results and op.results[0] in appending:
                room, axis = appending[op.result]
                values[op.result] = _append(room, op, axis, *operands[1:])
            else:
                values.update(zip(op.results, builder.copy(op, operands), strict=True))
        outputs = [
            as_value(var.type.shape[appending[var][1]], I64) if var in appending else values[var]
            for var in program.outputs
        ]
    return builder.finish(outputs, program.name).pruned()
