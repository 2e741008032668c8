"""The reference interpreter: each op runs as its NumPy definition."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from saturate.ir.errors import RangeCheck
from saturate.ir.expr import Axis, Expr, Symbol, evaluate, substitute
from saturate.ir.program import Op, Program
from saturate.ir.types import Type

Sizes = dict[Symbol, int]


def bind_sizes(program: Program, args: Sequence[np.ndarray]) -> Sizes:
    """The symbols' values for these arguments, after checking them against the inputs."""
    if len(args) != len(program.inputs):
        raise TypeError(f"{program.name} takes {len(program.inputs)} arguments, not {len(args)}")
    sizes: Sizes = {}
    for var, arg in zip(program.inputs, args, strict=True):
        for size, actual in zip(var.type.shape, arg.shape, strict=False):
            atom = size.atoms()[0] if isinstance(size, Expr) else None
            if isinstance(atom, Symbol) and size == atom.expr:
                sizes.setdefault(atom, actual)
    for position, (var, arg) in enumerate(zip(program.inputs, args, strict=True)):
        given = Type(arg.dtype.newbyteorder("="), arg.shape)
        if given != concrete(var.type, sizes):
            kind = TypeError if given.dtype != var.type.dtype else ValueError
            raise kind(
                f"argument {var.name or position} of {program.name} must be {var.type},"
                f" not {arg.dtype}{list(arg.shape)}"
            )
    for symbol, size in sizes.items():
        if not in_range(symbol, size, sizes):
            raise ValueError(f"{program.name} does not allow {symbol} = {size}")
    for assumption in program.assumptions:
        if evaluate(assumption, sizes.__getitem__) < 0:
            raise ValueError(f"{program.name} assumes {assumption} >= 0, but got {sizes}")
    return sizes


def in_range(symbol: Symbol, value: int, sizes: Mapping[Symbol, int]) -> bool:
    low, high = concrete((symbol.low, symbol.high), sizes)
    return (low is None or low <= value) and (high is None or value <= high)


def concrete(value: Any, sizes: Mapping[Symbol, int]) -> Any:
    """A size, a type, an index map or any tuple of them, with symbols replaced by values."""
    if isinstance(value, Expr):
        resized = {
            v: Axis(v.position, concrete(v.extent, sizes)).expr
            for v in value.variables
            if isinstance(v, Axis) and isinstance(v.extent, Expr)
        }
        known = {v: sizes[v] for v in value.variables if isinstance(v, Symbol) and v in sizes}
        return substitute(value, {**known, **resized})
    if isinstance(value, tuple) and sizes:
        items = [concrete(item, sizes) for item in value]
        return tuple(items) if type(value) is tuple else type(value)(*items)
    return value


def run(program: Program, args: Sequence[Any]) -> list[np.ndarray]:
    """The outputs for these arguments, each a new array."""
    arrays = [np.asarray(arg) for arg in args]
    with np.errstate(all="ignore"):
        outputs = run_region(program, bind_sizes(program, arrays), arrays, copy_written=True)
    return [np.array(output, order="C") for output in outputs]


def run_region(
    program: Program, sizes: Sizes, args: Sequence[np.ndarray], copy_written: bool = False
) -> list[np.ndarray]:
    values, sizes = dict(zip(program.inputs, args, strict=True)), dict(sizes)
    arguments = dict(values)
    if copy_written:  # views of an argument must not see it being written back
        values |= {op.operands[0]: values[op.operands[0]].copy() for op in write_backs(program)}
    last_use = {var: op for op in program.ops for var in op.operands}
    for var in program.outputs:
        last_use.pop(var, None)
    for op in program.ops:
        operands = [values[var] for var in op.operands]
        if op.name == "write_back":
            operands[0] = arguments[op.operands[0]]
        values.update(zip(op.results, run_op(op, sizes, operands), strict=True))
        for var in op.operands:
            if last_use.get(var) is op:
                values.pop(var, None)
    return [values[var] for var in program.outputs]


def write_backs(program: Program) -> list[Op]:
    return [op for op in program.ops if op.name == "write_back"]


def run_op(op: Op, sizes: Sizes, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One op's results. A `bind` adds its symbol to `sizes`."""
    if op.binds is not None:
        if not in_range(op.binds, int(operands[0]), sizes):
            raise range_check(op).failure(int(operands[0]))
        sizes[op.binds] = int(operands[0])
        return []
    attrs = {name: concrete(value, sizes) for name, value in op.attrs.items()}
    if op.regions:
        attrs["regions"] = [functools.partial(_call, region, sizes) for region in op.regions]
    if op.definition.evaluate is None:
        return run_region(op.body, sizes, operands)
    results = op.definition.evaluate(*operands, **attrs)
    if not isinstance(results, list | tuple):
        results = [results]
    return [np.asarray(r, var.type.dtype) for r, var in zip(results, op.results, strict=True)]


def _call(
    region: Program, sizes: Sizes, args: Sequence[np.ndarray], more: Sizes | None = None
) -> list[np.ndarray]:
    return run_region(region, sizes | (more or {}), args)


def range_check(op: Op) -> RangeCheck:
    return RangeCheck(op.attrs["error"] or "ValueError", op.attrs["message"], op.source)
