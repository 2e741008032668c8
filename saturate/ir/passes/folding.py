"""Constant folding: which values are computed at compile time, and how."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from saturate.ir.expr import hint
from saturate.ir.index import axes
from saturate.ir.program import DEFINITIONS, Attrs, Op, Program, Var
from saturate.ir.types import Tensor, Type

NAME = "fold_constants"

# An array that is larger than the data it is made from is stored only up to this many elements,
# which fit in the first-level cache. Up to the second limit it may be a step towards another.
SMALL, WORKING = 1 << 11, 1 << 16
SHORT_ROW = 16
GENERATED = ("view", "pad", "iota", "empty")


def footprint(
    name: str, size: int, operands: Sequence[int | None], types: Sequence[Type]
) -> int | None:
    """How many constant elements a result is made from, or None if it is not worth knowing."""
    if name == "constant":
        return size
    if name == "cast" and size > WORKING and types[0].dtype.itemsize == 2:
        return None  # weights of 16 bits stay so, and are widened as they are read
    known = [n for n in operands if n is not None]
    if len(known) < len(operands):
        return None
    data = max(*known, min(size, sum(known))) if known else 0
    if name == "contract" and size <= 2 * data:  # it saves far more work than it takes room
        data = max(data, size)
    return data if size <= max(data, WORKING) else None


def spread(name: str, data: int | None, operands: Sequence[int | None]) -> int | None:
    """A result's footprint to an elementwise op, which reads a broadcast without storing it."""
    return operands[0] if data is None and name == "view" else data


def is_folded(name: str, size: int, data: int | None) -> bool:
    """Whether a result becomes a constant. Views share their source, which is not held twice."""
    return data is not None and name not in GENERATED and size <= max(data, SMALL)


def evaluate(name: str, attrs: Attrs, operands: Sequence[np.ndarray], type: Type) -> np.ndarray:
    reference = DEFINITIONS[name].evaluate
    assert reference
    with np.errstate(all="ignore"):
        return np.asarray(reference(*operands, **attrs), type.dtype)


def _gathers(view: Op) -> bool:
    """Whether it turns a source whose rows are too short for vectors, as a filter's taps are."""
    source, f = view.operands[0].type.shape, view.attrs["map"]
    if not source or not f.shape or not hint(source[-1]) < SHORT_ROW <= hint(f.shape[-1]):
        return False
    return hint(source[-1]) > 1 and axes(f.shape)[-1] in f.index[:-1]


def _folded(ops: Sequence[Op]) -> set[Var]:
    data: dict[Var, int | None] = {}
    spreads: dict[Var, int | None] = {}
    folded, views = set[Var](), set[Var]()
    for op in ops:
        if op.regions:  # what a region is given is in memory, so a view would be copied each time
            folded |= views.intersection(op.operands)
        if op.regions or op.definition.effect or op.definition.library:
            continue
        read = [(spreads if op.definition.elementwise else data).get(var) for var in op.operands]
        if None not in read and not op.symbols:
            size = hint(op.result.type.size)
            data[op.result] = footprint(op.name, size, read, [x.type for x in op.operands])
            spreads[op.result] = spread(op.name, data[op.result], read)
            blank = op.name == "empty" and not op.result.type.shape  # a constant can be inlined
            if blank or (op.name != "constant" and is_folded(op.name, size, data[op.result])):
                folded.add(op.result)
            elif op.name == "view" and SMALL < size <= (data[op.result] or 0):
                views.add(op.result)
            if op.name == "view" and size <= min(data[op.result] or 0, WORKING) and _gathers(op):
                folded.add(op.result)
    return folded


class Folder:
    """Folds the constants of several forms of one program, which then share them."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._tensors: dict[int, Tensor] = {}

    def fold(self, program: Program) -> Program:
        folded = _folded(program.ops)
        if not folded:
            return program
        cut = (
            op.replace(operands=()) if folded.intersection(op.results) else op for op in program.ops
        )
        kept = program.replace(ops=tuple(cut)).pruned().ops
        tensors = self._evaluate(program, [v for op in kept for v in op.results if v in folded])

        def constant(op: Op) -> Op:
            attrs = Attrs({"value": tensors[op.result]})
            return op.replace(name="constant", attrs=attrs, rules=(*op.rules, NAME))

        ops = (constant(op) if folded.intersection(op.results) else op for op in kept)
        return program.replace(ops=tuple(ops))

    def _evaluate(self, program: Program, wanted: list[Var]) -> dict[Var, Tensor]:
        ops = [op for op in program.ops if not op.has_effect]
        needed = Program((), tuple(ops), tuple(wanted)).pruned()
        number: dict[Var, int] = {}
        for op in needed.ops:
            signature = op.name, op.attrs, *(number[var] for var in op.operands)
            number[op.result] = self._numbers.setdefault(signature, len(self._numbers))
        missing = {var for var in wanted if number[var] not in self._tensors}
        ops = list(needed.replace(outputs=tuple(missing)).pruned().ops)
        last = {var: op for op in ops for var in op.operands}
        values: dict[Var, np.ndarray] = {}
        for op in ops:
            arrays = [values[var] for var in op.operands]
            values[op.result] = evaluate(op.name, op.attrs, arrays, op.result.type)
            if op.result in missing:
                self._tensors[number[op.result]] = Tensor(values[op.result])
            for var in set(op.operands):
                if last[var] is op:
                    del values[var]
        return {var: self._tensors[number[var]] for var in wanted}
