"""Whether compiling is predicted to save any time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from saturate.calls.guards import Equal
from saturate.calls.traced_call import TracedCall
from saturate.ir.builder import expansion
from saturate.ir.control import UNCOUNTED_TRIPS
from saturate.ir.expr import hint
from saturate.ir.program import Op, Program, walk

# Seconds, measured with timeit on a 2 GHz Xeon: an operation on scalars in the interpreter, a call
# of NumPy and each byte that it writes, a call of a piece, and a call back into Python.
_SCALAR, _ARRAY, _BYTE, PIECE, _CALLBACK = 8e-8, 7e-7, 1e-10, 2.5e-6, 1.5e-5
_LIBRARY = 4e-6  # the checks and conversions around a routine of `np.linalg`
# A guard, or half of a result. `PIECE` includes the usual number of them.
_HANDED, _USUAL_HANDED = 5e-8, 24
# A call that no version fits is tried against each in Python, which takes about so long.
MISS = 1e-4
_NEGLIGIBLE = 1e-5  # a loss that is within the error of these figures
_GROWTH, _PATIENCE = 8, 1000


def saving(call: TracedCall) -> float:
    """The seconds that Python takes for the call beyond what compiled code does, roughly."""
    return _of_program(call.program) - _handing_over(call)


def _handing_over(call: TracedCall) -> float:
    """What a call spends on many guards and results, and on copies of its arguments."""
    equal = (read.guard.value for read in call.reads if isinstance(read.guard, Equal))
    compared = sum(len(x) // 4 for x in equal if type(x) in (list, tuple))  # an item is quicker
    handed = max(len(call.reads) + compared + 2 * len(call.program.outputs) - _USUAL_HANDED, 0)
    pairs = zip(call.inputs, call.program.inputs, strict=True)
    return _HANDED * handed + _BYTE * sum(hint(v.type.nbytes) for x, v in pairs if x.form == "copy")


def is_mostly_overhead(call: TracedCall) -> bool:
    """Whether it uses so little of a large table or array that getting at that takes longest."""
    loops = any("counter" in op.attrs for op in walk(call.program, composites=False))
    return not loops and _handing_over(call) > _NEGLIGIBLE + max(_of_program(call.program), 0)


def _of_program(program: Program) -> float:
    return sum(map(_of_op, program.ops))


def _of_op(op: Op) -> float:
    if op.name == "loop":
        count = op.attrs["count"]
        return (UNCOUNTED_TRIPS if count is None else max(hint(count), 0)) * _of_program(
            op.regions[0]
        )
    if op.regions:  # an arm that only calls back, as to report something, is seldom taken
        return sum(max(_of_program(arm), 0) for arm in op.regions) / len(op.regions)
    if op.definition.host and not expansion(op):
        return -_CALLBACK
    if op.definition.library:
        return _LIBRARY
    if op.name in ("constant", "iota", "bind", "write_back", "cast"):
        return 0
    arrays = [var.type for var in (*op.operands, *op.results) if var.type.shape]
    if op.name in ("view", "update") or not arrays:
        return _SCALAR
    return _ARRAY + _BYTE * max(hint(type.nbytes) for type in arrays)


def may_grow(program: Program) -> bool:
    """Whether other arguments may give it more to do."""
    return any(op.regions or any(var.type.shape for var in op.results) for op in program.ops)


class Smallness:
    """Tells the calls that are about as small as one that did too little to be compiled."""

    def __init__(self, args: Iterable[Any]) -> None:
        self._limit, self.calls = _GROWTH * (_weight(args) + 1), 0

    def holds(self, args: Iterable[Any]) -> bool:
        self.calls += 1
        return _weight(args) <= self._limit

    @property
    def is_settled(self) -> bool:
        """Whether so many calls were small that looking at more would only slow them."""
        return self.calls > _PATIENCE


def _weight(args: Iterable[Any]) -> int:
    return sum([x.size for x in args if type(x) is np.ndarray])
