"""The tape: it replays a program in the current builder, and later emits its backward pass."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from saturate.autodiff import indexing, pointwise, reductions  # noqa: F401 (register their rules)
from saturate.autodiff.hazards import FLOW, Hazard, flowing, past
from saturate.autodiff.node import RULES, TapeValue, is_inexact
from saturate.ir import primitives
from saturate.ir.builder import Builder, as_list, current
from saturate.ir.distributed.distribution import adjoint_layouts, inherited
from saturate.ir.elementwise import ELEMENTWISE, broadcast
from saturate.ir.errors import UnsupportedError
from saturate.ir.index import IndexMap, axes
from saturate.ir.program import Op, Program, Var
from saturate.ir.value import Value, as_value

# recorder(tape, op, operands) stands in for the forward op, and pushes its own backward step.
RECORDERS: dict[str, Callable[[Tape, Op, Sequence[TapeValue]], list[TapeValue]]] = {}

Cotangents = list["Value | None"]


@contextlib.contextmanager
def standing_for(op: Op) -> Iterator[None]:
    """What is emitted meanwhile comes from the same line of the user's as `op`."""
    builder = current()
    before, builder.source = builder.source, op.source or builder.source
    try:
        yield
    finally:
        builder.source = before


class Tape:
    def __init__(self) -> None:
        self._steps: list[tuple[Op, Sequence[TapeValue], Callable[[Cotangents], None]]] = []
        self.gradients: list[tuple[Value, Value]] = []  # cotangents, with their forward values

    def run(self, program: Program, args: Sequence[TapeValue]) -> list[TapeValue]:
        nodes = dict(zip(program.inputs, args, strict=True))
        for op in program.ops:
            operands = [nodes[var] for var in op.operands]
            with standing_for(op):
                results = self.record(op, operands)
            for node in results:
                node.varies |= any(x.varies for x in operands)
            nodes.update(zip(op.results, results, strict=True))
        return [nodes[var] for var in program.outputs]

    def push(
        self, op: Op, results: Sequence[TapeValue], step: Callable[[Cotangents], None]
    ) -> None:
        self._steps.append((op, results, step))

    def pull(self, outputs: Sequence[TapeValue], cotangents: Sequence[Value | None]) -> None:
        """Emit the backward pass. It leaves cotangents on the arguments' nodes alone."""
        for node, cotangent in zip(outputs, cotangents, strict=True):
            if cotangent is not None:
                node.add(cotangent)
        for op, results, step in reversed(self._steps):
            found, hazards = [node.cotangent for node in results], Hazard.NONE
            for node in results:
                if node.cotangent is not None:
                    self.gradients.append((node.cotangent, node.value))
                hazards |= node.hazards
                node.cotangent, node.hazards = None, Hazard.NONE
            if any(cotangent is not None for cotangent in found):
                with standing_for(op), flowing(hazards):
                    step(found)

    def record(self, op: Op, operands: Sequence[TapeValue]) -> list[TapeValue]:
        values = [node.value for node in operands]
        active = (
            op.name != "stop_gradient"
            and any(node.active for node in operands)
            and any(is_inexact(var.type) for var in op.results)
        )
        if active and op.name in RECORDERS:
            return RECORDERS[op.name](self, op, operands)
        rule = rule_of(op)
        if active and rule is None and op.definition.decompose:
            return self.run(decomposed(op), operands)
        results = [TapeValue(value, active) for value in current().copy(op, values)]
        if op.name in ("view", "cast"):
            results[0].given = active and operands[0].given
        if op.name == "view":
            results[0].compact = self._compact(op, operands[0]) or results[0]
        elif op.name == "update" and active:
            results[0].support = indexing.updated_support(operands[0], op.attrs["map"])
        if active:
            self.push(op, results, functools.partial(_step, op, rule, results, operands))
        return results

    def _compact(self, op: Op, source: TapeValue) -> TapeValue | None:
        """The view without the axes that it only repeats, if it has any."""
        map: IndexMap = op.attrs["map"]
        if not source.shape:
            return source
        used = {v for e in map.index for v in getattr(e, "variables", ())}
        shape = tuple(
            n if used & getattr(at, "variables", set()) else 1
            for n, at in zip(map.shape, axes(map.shape), strict=True)
        )
        if shape == map.shape or 0 in map.shape:
            return None
        narrow = IndexMap(shape, map.index)
        if narrow.is_identity(source.shape):
            return source
        node = TapeValue(primitives.view(source.value, narrow), source.active)
        self.push(op, [node], lambda g: RULES["view"](g[0], node.value, source, narrow))
        return node


def decomposed(op: Op) -> Program:
    """A composite op's definition, with symbols that are new in the current program."""
    assert op.definition.decompose
    inner = Builder(current())
    with inner.active():
        inputs = [inner.input(var.type) for var in op.operands]
        step = inner.finish(as_list(op.definition.decompose(*inputs, **op.attrs))).pruned()
    return step.replace(ops=tuple(inherited(step.ops, op, step.inputs, step.outputs)))


def rule_of(op: Op) -> Callable[..., None] | None:
    if op.name in pointwise.COMPLEX_RULES and op.operands[0].type.dtype.kind == "c":
        return pointwise.COMPLEX_RULES[op.name]
    if op.name in RULES:
        return RULES[op.name]
    if op.definition.gradient:
        return functools.partial(_declared, op)
    if op.name in ELEMENTWISE and (derivative := ELEMENTWISE[op.name].derivative):
        return functools.partial(pointwise.pointwise, op.name, derivative)
    return None


def _step(
    op: Op,
    rule: Any,
    results: Sequence[TapeValue],
    operands: Sequence[TapeValue],
    cotangents: Cotangents,
) -> None:
    if rule is None:
        raise UnsupportedError(f"{op.name} has no gradient", op.source)
    values = [node.value for node in results]
    given = (cotangents[0], values[0]) if len(values) == 1 else (cotangents, values)
    emitted = current().ops
    start = len(emitted)
    arriving = FLOW.get().arriving
    with flowing(arriving, past(op, [node.compact.value for node in operands], arriving)):
        rule(*given, *operands, **op.attrs)
    if op.distribution is not None:
        ends = map(_full_size, operands, (node.cotangent for node in operands))
        starts = map(_full_size, results, cotangents)
        emitted[start:] = inherited(emitted[start:], adjoint_layouts(op), [*ends], [*starts])


def _full_size(node: TapeValue, cotangent: Value | None) -> Var | None:
    return cotangent.var if cotangent is not None and cotangent.shape == node.shape else None


def filled(cotangents: Sequence[Value | None], results: Sequence[Value]) -> list[Value]:
    """Compact cotangents at full size, with zeros for those that are missing."""
    return [
        broadcast(as_value(0, y.dtype) if g is None else g, y.shape)
        for g, y in zip(cotangents, results, strict=True)
    ]


def _declared(op: Op, g: Any, y: Any, /, *operands: TapeValue, **attrs: Any) -> None:
    """Apply the backward rule that an op was declared with."""
    assert op.definition.gradient
    values = [node.value for node in operands]
    found = op.definition.gradient(filled(as_list(g), as_list(y)), as_list(y), values, **attrs)
    for node, cotangent in zip(operands, found, strict=True):
        if node.active and cotangent is not None:
            cotangent = as_value(cotangent)
            if cotangent.shape != node.shape:
                raise ValueError(
                    f"{op.source}: the gradient rule of {op.name} gave {cotangent.type}"
                    f" for an operand of type {node.value.type}"
                )
            node.add(cotangent)
