"""The values that a loop carries only to combine something into them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saturate.ir import primitives
from saturate.ir.index import IndexMap
from saturate.ir.program import Op, Program, Var, walk
from saturate.rewrites.loops.dependence import passed_on, reached_from

# For a float, only the order of a sum is ours to choose.
_COMBINERS = {
    "f": ("add", "maximum", "minimum"),
    "c": ("add",),
    "i": tuple(primitives.COMBINERS),
    "u": tuple(primitives.COMBINERS),
    "b": ("bitwise_or", "bitwise_and", "bitwise_xor"),
}


def neutral(combine: str, dtype: np.dtype) -> np.generic:
    """What changes nothing that it is combined with, not even a negative zero."""
    start = primitives.identity(combine, dtype)
    return np.negative(start) if combine == "add" and dtype.kind in "fc" else start


class _Flow:
    """Follows an accumulator through a body. Each value in `holds` is the accumulator, or the part
    of it at a map, combined with something that does not depend on it."""

    def __init__(self, combine: str, start: Var) -> None:
        self.combine = combine
        self.holds: dict[Var, IndexMap | None] = {start: None}
        self.absorbing: set[Var] = set()  # constants that hide what they are combined with
        self.start = start

    def through(self, program: Program) -> bool:
        return all(map(self._op, program.ops))

    def _joined(self, result: Var, sources: Sequence[Var]) -> bool:
        """Where paths meet, each must bring the same part of it."""
        parts = {self.holds[var] for var in sources if var in self.holds}
        if parts:
            self.holds[result] = parts.pop()
        elif all(var in self.absorbing for var in sources):
            self.absorbing.add(result)
        brought = all(var in self.holds or var in self.absorbing for var in sources)
        return result not in self.holds or (brought and not parts)

    def _op(self, op: Op) -> bool:
        holds = self.holds
        if (
            op.name == "constant"
            and op.result.type == self.start.type
            and op.result.type.dtype == bool
        ):
            value = op.attrs["value"].array
            if not value.shape and self.combine == ("bitwise_or" if value else "bitwise_and"):
                self.absorbing.add(op.result)
        given = [var in holds for var in op.operands]
        if not any(given):
            return True
        if op.name in ("loop", "branch"):
            return self._nested(op)
        first = op.operands[0]
        if op.name == "select":
            same = all(var.type == op.result.type for var in op.operands[1:])
            return not given[0] and same and self._joined(op.result, op.operands[1:])
        if op.name == "view" and holds[first] is None:
            holds[op.result] = op.attrs["map"]
            return True
        if op.name == "update":
            holds[op.result] = None
            return all(given) and (holds[first], holds[op.operands[1]]) == (None, op.attrs["map"])
        subtracts = (op.name, self.combine) == ("subtract", "add") and given[0]
        if (op.name == self.combine or subtracts) and sum(given) == 1:
            own = op.operands[given.index(True)]
            holds[op.result] = holds[own]
            return own.type == op.result.type
        return False

    def _nested(self, op: Op) -> bool:
        if op.operands[0] in self.holds:
            return False
        for region in op.regions:
            pairs = zip(region.inputs, passed_on(op), strict=True)
            self.holds |= {
                inner: self.holds[outer] for inner, outer in pairs if outer in self.holds
            }
            if not self.through(region):
                return False
        if op.name == "branch":
            ends = zip(*(region.outputs for region in op.regions), strict=True)
            return all(map(self._joined, op.results, ends))
        again, *outputs = op.regions[0].outputs
        ends = zip(op.operands[1:], outputs, strict=False)
        steady = all(
            a in self.holds or b not in self.holds
            for a, b in zip(op.operands[1:], outputs, strict=False)
        )
        return again not in self.holds and steady and all(map(self._joined, op.results, ends))


def combiner_of(body: Program, at: int) -> str | None:
    """How each trip combines something into this carried value, if that is all that it does."""
    start, (again, *outputs) = body.inputs[at], body.outputs
    others = (again, *outputs[:at], *outputs[at + 1 :])
    for combine in _COMBINERS[start.type.dtype.kind] if start.type.dtype != np.float16 else ():
        flow = _Flow(combine, start)
        whole = flow.through(body) and flow.holds.get(outputs[at], start) is None
        if whole and flow.holds.keys().isdisjoint(others):
            return combine
    return None


def is_conditional(body: Program) -> bool:
    """Whether a trip may leave some of an accumulator alone."""
    return any(op.regions or op.name in ("select", "update") for op in walk(body))


class Contest(NamedTuple):
    """`if x < best: best, where = x, i`. `values` gives each carried value's challenger."""

    best: int
    combine: str
    ties_win: bool
    values: dict[int, Var]


def contest_of(body: Program, at: int, carried: int) -> Contest | None:
    """The search for an extreme that this carried value keeps, if it is used for nothing else."""
    makers = {var: op for op in body.ops for var in op.results}
    best, choice = body.inputs[at], makers.get(body.outputs[1 + at])
    test = makers.get(choice.operands[0]) if choice and choice.name == "select" else None
    if not choice or not test or test.name not in ("less", "less_equal") or best.type.shape:
        return None
    rival = choice.operands[1]
    alike = [var for var in test.operands if var is not best and _same(var, rival, makers)]
    if best not in test.operands or not alike or best.type.dtype.kind not in "fiu":
        return None
    values, allowed = {}, {test}
    for k in range(carried):
        op = makers.get(body.outputs[1 + k])
        if op and op.name == "select" and op.operands[::2] == (test.result, body.inputs[k]):
            values[k] = op.operands[1]
            allowed.add(op)
    kept = [body.inputs[k] for k in values]
    made = {var for op in allowed for var in op.results}
    private = set(reached_from(body, kept)) == allowed and made.isdisjoint(values.values())
    others = (var for k, var in enumerate(body.outputs, -1) if k not in values)
    if at not in values or not private or not {*made, *kept}.isdisjoint(others):
        return None
    if any(var.type.shape for var in kept) or not {*kept}.isdisjoint(values.values()):
        return None
    combine = "minimum" if test.operands[1] is best else "maximum"
    return Contest(at, combine, test.name == "less_equal", values)


def _same(a: Var, b: Var, makers: dict[Var, Op], depth: int = 6) -> bool:
    """Whether two variables are computed alike, as when the code says `x[i]` twice."""
    p, q = makers.get(a), makers.get(b)
    if a is b or not (p and q and depth) or p.regions or len(p.results) != 1:
        return a is b
    pairs = zip(p.operands, q.operands, strict=False)
    return (p.name, p.attrs) == (q.name, q.attrs) and all(
        _same(*x, makers, depth - 1) for x in pairs
    )
