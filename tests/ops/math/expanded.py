"""Runs programs as the back end sees them: with every elementwise op expanded into primitives."""

import numpy as np

import saturate.ops  # noqa: F401
from saturate.ir.builder import build, decomposition
from saturate.ir.elementwise import expansion
from saturate.ir.interpreter import run_op
from saturate.ir.program import DEFINITIONS, Attrs
from saturate.ir.types import Type


def traced(fn, *arrays):
    return build(fn, *(Type(a.dtype, a.shape) for a in arrays))


def run_expanded(fn, *arrays):
    with np.errstate(all="ignore"):
        results = _run(traced(fn, *arrays), arrays)
    return results[0] if len(results) == 1 else tuple(results)


def _run(program, arrays):
    values = dict(zip(program.inputs, arrays, strict=True))
    for op in program.ops:
        operands = [values[var] for var in op.operands]
        values.update(zip(op.results, _results(op, operands), strict=True))
    return [values[var] for var in program.outputs]


def _results(op, operands):
    if op.definition.evaluate is None and op.binds is None:
        return _run(decomposition(op), operands)
    if not op.definition.elementwise:
        return run_op(op, {}, operands)
    if op.name == "rarely":
        condition, usual, *rest = np.broadcast_arrays(*operands)
        result = usual.copy()
        if condition.any():
            result[condition] = _apply(op.attrs["op"], [x[condition] for x in rest], Attrs())
        return [result]
    result = np.asarray(_apply(op.name, operands, op.attrs), op.result.type.dtype)
    return [np.broadcast_to(result, np.broadcast_shapes(*(x.shape for x in operands)))]


def _apply(name, operands, attrs):
    program = expansion(name, tuple(x.dtype for x in operands), attrs)
    return _run(program, operands)[0] if program else DEFINITIONS[name].evaluate(*operands, **attrs)
