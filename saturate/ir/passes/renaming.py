"""Copies of a program that can stand beside the original: the symbols that they bind are new."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from saturate.ir import expr
from saturate.ir.builder import current
from saturate.ir.expr import Expr, Size, Symbol
from saturate.ir.interpreter import concrete
from saturate.ir.program import Attrs, Program, Var
from saturate.ir.types import Type


def renamed(program: Program, sizes: Mapping[Symbol, Size] | None = None) -> Program:
    """`program` with `sizes` substituted, and its own symbols new in the current builder."""
    known: dict[Symbol, Any] = dict(sizes or {})
    new: dict[Var, Var] = {}

    def define(variables: tuple[Var, ...]) -> tuple[Var, ...]:
        new.update({var: Var(concrete(var.type, known), var.name) for var in variables})
        return tuple(new[var] for var in variables)

    inputs, ops = define(program.inputs), []
    for op in program.ops:
        attrs = {name: concrete(value, known) for name, value in op.attrs.items()}
        for name, old in op.attrs.items():
            if isinstance(old, Symbol):
                low, high = concrete((old.low, old.high), known)
                stem = old.name.rstrip("0123456789")
                attrs[name] = current().symbol(stem, low, high, expr.hint(old.expr))
                known[old] = attrs[name].expr
        regions = tuple(renamed(region, known) for region in op.regions)
        operands = tuple(new[var] for var in op.operands)
        results = define(op.results)
        ops.append(
            op.replace(operands=operands, results=results, attrs=Attrs(attrs), regions=regions)
        )
    outputs = tuple(new[var] for var in program.outputs)
    return program.replace(inputs=inputs, ops=tuple(ops), outputs=outputs)


def sizes_of(program: Program, types: Sequence[Type]) -> dict[Symbol, Any]:
    """What the symbols of a program's inputs stand for, given the types of its arguments."""
    sizes: dict[Symbol, Any] = {}
    for var, type in zip(program.inputs, types, strict=True):
        for size, actual in zip(var.type.shape, type.shape, strict=False):
            symbol = size.atoms()[0] if isinstance(size, Expr) else None
            if isinstance(symbol, Symbol) and size == symbol.expr:
                sizes.setdefault(symbol, actual)
    for symbol, size in sizes.items():
        low, high = concrete((symbol.low, symbol.high), sizes)
        if (low is not None and size < low) or (high is not None and size > high):
            raise ValueError(f"{program.name} does not allow {symbol} = {size}")
    return sizes
