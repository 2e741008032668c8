"""Whole Jacobians: one pass for each direction, as the independent trips of an `each`.

The search then decides whether the directions become an axis of every array, share vector lanes,
or are spread over threads.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from saturate.autodiff.forward import Dual, push
from saturate.autodiff.node import TapeValue, is_inexact
from saturate.autodiff.programs import Stateless
from saturate.autodiff.tape import Tape
from saturate.ir import control, expr, primitives
from saturate.ir.builder import Builder, current
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes, flatten
from saturate.ir.passes.dead_code import without_unused_results
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Op, Program, Var, symbols_in
from saturate.ir.types import Type
from saturate.ir.value import Value


def jacobians(call: Stateless) -> list[list[Value]]:
    """For each output, its derivative in each wanted value, with the axes of one and the other.

    Forward mode takes a pass for each element that goes in, and reverse mode for each that comes
    out. The mode with fewer passes is taken.
    """
    inputs = [call.args[at].type for at in call.wanted]
    outputs = [var.type for var in call.program.outputs[: call.own]]
    sizes = [sum(expr.hint(type.size) for type in side) for side in (inputs, outputs)]
    if sizes[0] <= sizes[1] or any(type.dtype.kind == "c" for type in outputs):
        call.finish(current().inline(renamed(call.program), call.args))

        def column(units: Sequence[Value]) -> list[Value]:
            tangents = dict(zip(call.wanted, units, strict=True))
            duals = [Dual(x, tangents.get(at)) for at, x in enumerate(call.args)]
            return [x.filled() for x in push(renamed(call.program), duals)[: call.own]]

        return [
            [_block(stack, *place, False) for place in _places(inputs)]
            for stack in _for_units(column, inputs)
        ]
    tape = Tape()
    nodes = [TapeValue(x, at in call.wanted, given=True) for at, x in enumerate(call.args)]
    ends = tape.run(call.program, nodes)
    call.finish([node.value for node in ends])

    def row(units: Sequence[Value]) -> list[Value]:
        tape.pull(ends[: call.own], [unit if is_inexact(unit) else None for unit in units])
        return [nodes[at].take() for at in call.wanted]

    stacks = _for_units(row, outputs)
    return [[_block(stack, *place, True) for stack in stacks] for place in _places(outputs)]


def _places(types: Sequence[Type]) -> list[tuple[Type, Size]]:
    """Each type with its offset, if the arrays are flattened and joined end to end."""
    starts = itertools.accumulate((type.size for type in types), initial=0)
    return list(zip(types, starts, strict=False))


def _block(stack: Value, type: Type, start: Size, leading: bool) -> Value:
    """The passes for the elements of one array, with its axes before or after their own."""
    own, rank = stack.shape[1:], len(type.shape)
    shape = (*type.shape, *own) if leading else (*own, *type.shape)
    here = axes(shape)
    unit, rest = (here[:rank], here[rank:]) if leading else (here[len(own) :], here[: len(own)])
    return primitives.view(stack, IndexMap(shape, (start + flatten(unit, type.shape), *rest)))


def _for_units(fn: Callable[[list[Value]], list[Value]], types: Sequence[Type]) -> list[Value]:
    """The stacked results of a linear function for each unit vector over arrays of these types."""
    count = sum(type.size for type in types)
    outer, builder = current(), Builder(current())
    counter = outer.symbol("i", 0, count - 1, expr.hint(count) // 2)
    with builder.active():
        places = (
            primitives.iota(shape, start + flatten(axes(shape), shape) - counter.expr)
            for (_, shape), start in _places(types)
        )
        units = [(x == 0).astype(type.dtype) for x, type in zip(places, types, strict=True)]
        whole = without_unused_results(builder.finish(fn(units)))
    once, body = _split(whole, counter)
    shared = outer.inline(once, [value for value, _ in builder.captured.values()])
    return control.each(lambda at: current().inline(renamed(body, {counter: at}), shared), count)


def _split(program: Program, counter: expr.Symbol) -> tuple[Program, Program]:
    """The ops that are the same in all directions, and the others on the results of those."""
    varying: set[Var | expr.Symbol | None] = {counter}
    once: list[Op] = []
    body: list[Op] = []
    for op in program.ops:
        if varying.isdisjoint((*op.operands, *op.symbols, *symbols_in(op.binds))):
            once.append(op)
        else:
            varying.update((*op.results, op.binds))
            body.append(op)
    # What costs nothing to make is made where it is read, so that the rules see what it is.
    makers = {op.result: op for op in once if op.name in ("constant", "view", "iota", "empty")}
    read = dict.fromkeys((*(var for op in body for var in op.operands), *program.outputs))
    for op in reversed(makers.values()):
        if op.result in read:
            body.insert(0, op)
            read |= dict.fromkeys(op.operands)
    shared = tuple(var for var in read if var not in varying and var not in makers)
    first = Program(program.inputs, tuple(once), shared).pruned()
    return first, Program(shared, tuple(body), program.outputs)
