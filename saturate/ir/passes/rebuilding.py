"""Builds a program again with some of its ops replaced, in its regions too."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from saturate.ir.builder import Builder, current
from saturate.ir.program import Op, Program, symbols_in, walk
from saturate.ir.value import Value

# Gives the results that it has emitted for an op, a program to go through in its place, or None.
Replace = Callable[[Op, list[Value]], Sequence[Value] | Program | None]


def successor(program: Program) -> Builder:
    """A builder with the assumptions of `program`, whose new symbols clash with none of its."""
    builder = Builder()
    builder.assumptions = dict.fromkeys(program.assumptions)
    for op in walk(program, composites=False):
        builder.reserve(symbols_in(tuple(op.attrs.values())))
    return builder


def rebuilt(program: Program, replace: Replace) -> Program:
    def emit(block: Program, args: Sequence[Value]) -> list[Value]:
        builder, values = current(), dict(zip(block.inputs, args, strict=True))
        outer = builder.source
        for op in block.ops:
            operands, builder.source = [values[var] for var in op.operands], op.source or outer
            results = replace(op, operands)
            if isinstance(results, Program):
                results = emit(results, operands)
            elif results is None:
                regions = tuple(whole(region, Builder(builder)) for region in op.regions)
                results = builder.copy(op.replace(regions=regions), operands)
            values.update(zip(op.results, results, strict=True))
        return [values[var] for var in block.outputs]

    def whole(block: Program, builder: Builder) -> Program:
        with builder.active():
            outputs = emit(block, [builder.input(var.type, var.name) for var in block.inputs])
        return builder.finish(outputs, block.name)

    return whole(program, successor(program))
