"""From the arguments of `fast.explain` to a Report."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.traced_call import TracedCall
from saturate.calls.trees import map_leaves
from saturate.frontend.models import ReadyModel
from saturate.frontend.prebuilt import Ready, ReadyProgram
from saturate.frontend.state.inputs import Declared
from saturate.frontend.tracer import declared, trace
from saturate.ir.builder import Builder
from saturate.ir.errors import Error
from saturate.ir.interpreter import concrete
from saturate.ir.passes.flatten import simplify
from saturate.ir.passes.renaming import renamed, sizes_of
from saturate.ir.program import Program
from saturate.ir.types import Type
from saturate.options import Options
from saturate.report.calls import Call
from saturate.report.report import Report

MOST_STAND_IN_BYTES = 1 << 28  # of address space: the zeros are not touched


def _fits(type: Type) -> bool:
    return all(isinstance(n, int) for n in type.shape) and type.nbytes <= MOST_STAND_IN_BYTES


def _with_stand_ins(args: Any, kwargs: Any) -> tuple[Any, Any, list[Type]]:
    """The arguments with zeros for the types that fit, and all the types."""
    types: list[Type] = []

    def stand_in(x: Any) -> Any:
        if not isinstance(found := declared(x), Declared):
            return x
        types.append(found.type)
        return np.zeros(found.type.shape, found.type.dtype) if _fits(found.type) else x

    def replaced(tree: Any) -> Any:
        return stand_in(tree) if isinstance(tree, Type) else map_leaves(stand_in, tree)

    return tuple(map(replaced, args)), {name: replaced(x) for name, x in kwargs.items()}, types


def _sized(program: Program, types: list[Type]) -> Program:
    if types == [var.type for var in program.inputs]:
        return program
    with Builder().active():
        sizes = sizes_of(program, types)
        found = renamed(program, sizes)
    for at, (var, type) in enumerate(zip(found.inputs, types, strict=True)):
        if var.type != type:
            raise Error(
                f"argument {var.name or at} of {program.name} must be {var.type}, not {type}"
            )
    assumed = [concrete(e, sizes) for e in program.assumptions]
    if any(isinstance(e, int) and e < 0 for e in assumed):
        raise Error(f"{program.name} assumes that none of {list(program.assumptions)} is negative")
    return found.replace(assumptions=tuple(e for e in assumed if not isinstance(e, int)))


def typed_program(function: Any, args: Any, kwargs: Any) -> Program:
    """As `trace` gives it. A program or a model keeps its own name and those of its inputs."""
    if not isinstance(function, Ready):
        return trace(function, *args, **kwargs)
    ordered = function._ordered(args, kwargs)
    types = [x.type for x in map(declared, ordered) if isinstance(x, Declared)]
    if isinstance(function, ReadyProgram) and len(types) == len(ordered):
        return _sized(function.program, types)
    program = trace(function, *ordered)
    for var, name in zip(program.inputs, function.names, strict=True):
        var.name = name
    return program.replace(name=function.name)


def explain(
    function: Any,
    options: Options,
    traced_call: Callable[[Any, Any], tuple[TracedCall, Any, Any]],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Report:
    """Zeros stand in for types where they can, so that the program is the one that a call gets."""
    arrays, keywords, types = _with_stand_ins(args, kwargs)
    if not all(map(_fits, types)) or (types and isinstance(function, ReadyProgram)):
        return Report(simplify(typed_program(function, args, kwargs)).program, options)
    if types and isinstance(function, ReadyModel):
        function.check_stand_ins(args, kwargs)
    traced, arrays, keywords = traced_call(arrays, keywords)
    seen, program = traced.match(arrays, keywords), traced.program
    if isinstance(function, Ready):
        program = program.replace(name=function.name)
    if seen is not None and any(input.form == "sharded" for input in traced.inputs):
        from saturate.report.sharded import ShardedReport
        from saturate.sharding.execution import for_report

        arguments = [seen[input.read] for input in traced.inputs]
        blocks = [input.memory(seen[input.read]) for input in traced.inputs]
        program, mesh, placements = for_report(program, arguments, blocks)
        return ShardedReport(program, options, mesh, placements)
    call = None if types or seen is None else Call(function, arrays, keywords, traced, seen)
    return Report(program, options, call)
