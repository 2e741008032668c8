"""The data of values that depend on no input, for when Python needs it while tracing."""

from __future__ import annotations

import numpy as np

from saturate.ir.expr import hint
from saturate.ir.numbering import history
from saturate.ir.program import Op, Program
from saturate.ir.value import Value

# Limits on the interpreter's work, in elements; an op's overhead is about that of a thousand.
CHEAP, AFFORDABLE, _OVERHEAD = 50_000, 200_000_000, 1000


def _work(op: Op) -> int:
    own = _OVERHEAD + sum(hint(var.type.size) for var in op.results)
    trips = op.attrs.get("count") if op.name == "loop" else 1
    inside = sum(_work(inner) for region in op.regions for inner in region.ops)
    return own + inside * (_OVERHEAD if trips is None else hint(trips))


def data_of(value: Value, budget: int = AFFORDABLE) -> np.ndarray | None:
    """A read-only array, or None if the value needs an input or more work than the budget."""
    if value.constant is not None:
        return value.constant.array
    past, needed, waiting = history(value.builder), set(), [value.var]
    while waiting:
        op = past.producers.get(waiting.pop())
        if op is None or op.name == "parameter":
            return None
        if op not in needed:
            needed.add(op)
            waiting += op.operands
            budget -= _work(op)
            if budget < 0 or op.symbols:
                return None
    data = Program((), tuple(sorted(needed, key=past.places.__getitem__)), (value.var,)).run()
    data.flags.writeable = False
    return data
