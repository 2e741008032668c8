"""Keeps `0 * inf` and `0 * nan` from spoiling a gradient, in the places where they can arise.

The guards cost time, so a cotangent carries a note of what it has passed through.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.index import IndexMap, axes
from saturate.ir.program import Op
from saturate.ir.value import Value


class Hazard(enum.Flag):
    NONE = 0
    MASKED = enum.auto()  # it is zero where a value was left out, and that value may be a NaN
    STEEP = enum.auto()  # it is infinite where a root was taken of zero
    ALL = MASKED | STEEP


class Flow(NamedTuple):
    """The hazards of the cotangents that the running rule gets, and of those that it gives."""

    arriving: Hazard
    leaving: Hazard


FLOW = ContextVar("flow", default=Flow(Hazard.NONE, Hazard.NONE))  # noqa: B039 (immutable)

_SELECTING = ("select", "fmax", "fmin", "gather", "put", "update", "pad", "sort", "partition")


@contextlib.contextmanager
def flowing(arriving: Hazard, leaving: Hazard | None = None) -> Iterator[None]:
    token = FLOW.set(Flow(arriving, arriving if leaving is None else leaving))
    try:
        yield
    finally:
        FLOW.reset(token)


def past(op: Op, operands: Sequence[Value], hazards: Hazard) -> Hazard:
    """The hazards of the operands' cotangents, given those of the results'."""
    if op.name in _SELECTING or (op.name == "view" and _leaves_out(op)):
        return hazards | Hazard.MASKED
    exponent = _exponent(op, operands)
    if exponent is None or exponent == 1:
        return hazards
    # A sum of powers is zero only where each has no slope, so its root's infinity ends here.
    return hazards & ~Hazard.STEEP if exponent > 1 else hazards | Hazard.STEEP


def _leaves_out(view: Op) -> bool:
    """Whether a view reads less than its array, not counting what it only repeats."""
    map: IndexMap = view.attrs["map"]
    used = {v for e in map.index for v in expr.variables(e)}
    read = (n for n, i in zip(map.shape, axes(map.shape), strict=True) if used & expr.variables(i))
    return not expr.nonnegative(expr.product(read) - view.operands[0].type.size)


def _exponent(op: Op, operands: Sequence[Value]) -> float | None:
    """The least power to which an op may raise its operand."""
    if op.name == "power":
        known = operands[1].constant
        return 0 if known is None else float(np.real(known.array).min(initial=np.inf))
    if op.name == "multiply" and operands[0].var is operands[1].var:
        return 2
    return {"square": 2, "sqrt": 1 / 2, "cbrt": 1 / 3}.get(op.name)


def tamed(cotangent: Value, is_flat: Value) -> Value:
    """The cotangent, with zero for each infinity that is to be multiplied by a slope of zero."""
    return scalar.select(np.isinf(cotangent) & is_flat, 0, cotangent)  # type: ignore[arg-type]


def only_meets_zeros(x: Value, own: str, other: Value, labels: str) -> Value:
    """In a contraction: whether all the elements of `other` that each one of `x` meets are zero."""
    free = [i for i, label in enumerate(labels) if label not in own]
    zero = primitives.reduce(other == 0, "bitwise_and", free) if free else other == 0
    index = tuple(axes(x.shape)[own.index(label)] for label in labels if label in own)
    return primitives.view(zero, IndexMap(x.shape, index))
