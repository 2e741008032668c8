"""Lowers composite ops to primitives under the caller's control."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from saturate.ir.builder import Builder, as_list, emit
from saturate.ir.composite import COMPOSITES
from saturate.ir.distributed.distribution import inherited
from saturate.ir.elementwise import expansion
from saturate.ir.errors import Error
from saturate.ir.passes.rebuilding import successor
from saturate.ir.passes.verifier import VerificationError, unknown_op
from saturate.ir.program import DEFINITIONS, Op, Program, Var, walk
from saturate.ir.value import Value, as_value

MAX_DEPTH = 64  # of rules within rules

# Elementwise ops are primitives here, but for this one, which is a composite op in `saturate.ops`.
_EXPANDED = {"heaviside"}


@dataclass(frozen=True)
class Decomposed:
    """`values` replace the ones asked about, and `remaining` names the composite ops still there.

    `gradient_of` maps each gradient in a backward program to its forward value.
    """

    program: Program
    values: tuple[Var, ...]
    remaining: tuple[str, ...]
    gradient_of: Mapping[Var, Var]


def _has_rule(op: Op) -> bool:
    return op.definition.decompose is not None or op.name in _EXPANDED


def _kept(op: Op) -> Op:
    """An op that is left, with all in its regions, marked to stay whole through `optimize`."""
    regions = tuple(region.replace(ops=tuple(map(_kept, region.ops))) for region in op.regions)
    return op.replace(regions=regions, kept=op.name in COMPOSITES and op.name != "stop_gradient")


def _names(given: str | Iterable[Any] | None) -> frozenset[str]:
    """Op names, given as strings or as the ops themselves."""
    items = [given] if isinstance(given, str) or callable(given) else given or ()
    names = [getattr(x, "name", None) or getattr(x, "__name__", x) for x in items]
    for name in names:
        if name not in DEFINITIONS:
            raise VerificationError(unknown_op(str(name)))
    return frozenset(names)


class _Decomposer:
    def __init__(self, program: Program, blacklist: frozenset[str], whitelist: frozenset[str]):
        self.blacklist, self.whitelist = blacklist, whitelist
        self.new: dict[Var, Value] = {}
        self.root = successor(program)

    def block(
        self, program: Program, builder: Builder, chosen: Any, keep: Sequence[Var]
    ) -> Program:
        """`program` with the ops at the `chosen` positions lowered, or all if that is None."""
        self.new |= {var: builder.input(var.type, var.name) for var in program.inputs}
        survivors = []
        used = {*program.outputs, *(var for op in program.ops for var in op.operands)}
        for position, op in enumerate(program.ops):
            operands = [self.new[var] for var in op.operands]
            if chosen is None or position in chosen:
                results = self.lower(op, builder, operands, 0)
            else:
                results = builder.copy(_kept(op), operands)
            self.new.update(zip(op.results, results, strict=True))
            if used.isdisjoint(op.results):  # dead code of the caller's is not ours to drop
                survivors += results
        outputs = [self.new[var] for var in program.outputs]
        done = builder.finish(
            [*outputs, *survivors, *(self.new[var] for var in keep)], program.name
        )
        return done.pruned().replace(outputs=done.outputs[: len(outputs)])

    def lower(self, op: Op, builder: Builder, operands: list[Value], depth: int) -> list[Value]:
        allowed = op.name not in self.blacklist and (
            op.name in self.whitelist or not self.whitelist
        )
        if not (allowed and _has_rule(op)):
            regions = (self.block(region, Builder(builder), None, ()) for region in op.regions)
            return builder.copy(_kept(op.replace(regions=tuple(regions))), operands)
        if depth == MAX_DEPTH:
            raise Error(f"the rule of {op.name} does not reach primitives in {MAX_DEPTH} steps")
        step = self._step(op, builder)
        values = dict(zip(step.inputs, operands, strict=True))
        for inner in inherited(step.ops, op, step.inputs, step.outputs):
            marked = inner.replace(source=op.source)
            results = self.lower(marked, builder, [values[v] for v in inner.operands], depth + 1)
            values.update(zip(inner.results, results, strict=True))
        return [values[var] for var in step.outputs]

    def _step(self, op: Op, parent: Builder) -> Program:
        """One application of the op's rule, the same that the e-graph applies, checked."""
        builder = Builder(parent)
        with builder.active():
            inputs = [builder.input(var.type) for var in op.operands]
            if op.definition.decompose:
                results = as_list(op.definition.decompose(*inputs, **op.attrs))
            else:
                results = _expanded(op, inputs)
            step = builder.finish([as_value(result) for result in results]).pruned()
        made, wanted = ([var.type for var in side] for side in (step.outputs, op.results))
        if made != wanted:
            made_text, wanted_text = (", ".join(map(str, side)) for side in (made, wanted))
            cause = f"the rule of {op.name} gives ({made_text}), but the op has ({wanted_text})"
            raise VerificationError(cause, op)
        return step


def _expanded(op: Op, operands: Sequence[Value]) -> list[Value]:
    """An elementwise op's expansion on scalars, applied to whole arrays."""
    scalars = expansion(op.name, tuple(x.dtype for x in operands), op.attrs)
    assert scalars
    values: dict[Var, Any] = dict(zip(scalars.inputs, operands, strict=True))
    for inner in scalars.ops:
        if inner.name == "constant":
            values[inner.result] = as_value(inner.attrs["value"].array)
        else:
            arguments = (values[var] for var in inner.operands)
            values[inner.result] = emit(inner.name, *arguments, **inner.attrs)
    return [values[var] for var in scalars.outputs]


def decompose(
    program: Program,
    values: Iterable[Var] = (),
    blacklist: Iterable[str] = (),
    whitelist: Iterable[str] = (),
    start_index: int = 0,
    end_index: int = -1,
) -> Decomposed:
    """Replace composite ops by their decompositions, down to primitives and inside regions.

    An op is replaced if it stands in `program.ops[start_index:end_index]` (-1 is the end), is in
    the whitelist if there is one, and is not in the blacklist. The lists also apply to the ops
    that a decomposition makes. `values` are variables of the program to follow. The composite ops
    that are left stay whole when the program is compiled.
    """
    if not isinstance(program, Program):
        raise TypeError(f"decompose() takes a Program, not {type(program).__name__}; use trace()")
    start, count = operator.index(start_index), len(program.ops)
    end = count if end_index == -1 else operator.index(end_index)
    if not 0 <= start <= end <= count:
        raise VerificationError(
            f"[{start_index}, {end_index}) is not a range of the program's {count} ops"
        )
    followed = [values] if isinstance(values, Var) else list(values)
    known = {*program.inputs, *(var for op in program.ops for var in op.results)}
    for var in followed:
        if not isinstance(var, Var) or var not in known:
            raise VerificationError("values must be inputs of the program, or results of its ops")
    pairs = [pair for pair in program.gradients if known.issuperset(pair)]
    decomposer = _Decomposer(program, _names(blacklist), _names(whitelist))
    keep = [*followed, *(var for pair in pairs for var in pair)]
    lowered = decomposer.block(program, decomposer.root, range(start, end), keep)
    new = {var: decomposer.new[var].var for var in keep}
    gradients = tuple((new[gradient], new[forward]) for gradient, forward in pairs)
    return Decomposed(
        lowered.replace(gradients=gradients),
        tuple(new[var] for var in followed),
        tuple(dict.fromkeys(op.name for op in walk(lowered, composites=False) if _has_rule(op))),
        dict(gradients),
    )
