"""Whether compiling is predicted to save any time."""

from __future__ import annotations

from saturate.ir.expr import hint
from saturate.ir.program import Op, Program

# Seconds, measured with timeit on a 2 GHz Xeon: an operation on scalars in the interpreter, a call
# of NumPy and each byte that it writes, a call of a piece, and a call back into Python.
_SCALAR, _ARRAY, _BYTE, PIECE, _CALLBACK = 8e-8, 7e-7, 1e-10, 2.5e-6, 1.5e-5
_UNCOUNTED_TRIPS = 64


def saving(program: Program) -> float:
    """The seconds that Python takes for the program beyond what compiled code does, roughly."""
    return sum(map(_of_op, program.ops))


def _of_op(op: Op) -> float:
    if op.name == "loop":
        count = op.attrs["count"]
        return (_UNCOUNTED_TRIPS if count is None else max(hint(count), 0)) * saving(op.regions[0])
    if op.regions:  # an arm that only calls back, as to report something, is seldom taken
        return sum(max(saving(arm), 0) for arm in op.regions) / len(op.regions)
    if op.definition.host:
        return -_CALLBACK
    if op.name in ("constant", "iota", "bind", "write_back", "cast"):
        return 0
    arrays = [var.type for var in (*op.operands, *op.results) if var.type.shape]
    if op.name in ("view", "update") or not arrays:
        return _SCALAR
    return _ARRAY + _BYTE * max(hint(type.nbytes) for type in arrays)
