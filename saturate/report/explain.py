"""From the arguments of `fast.explain` to a Report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from saturate.frontend.inputs import Declared
from saturate.frontend.tracer import declared, trace
from saturate.frontend.trees import map_leaves
from saturate.ir.program import Program
from saturate.ir.simplify import simplify
from saturate.ir.types import Type
from saturate.report.calls import Call
from saturate.report.report import Report

if TYPE_CHECKING:
    from saturate.optimize import Optimized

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


def program_of(function: Any, args: Any, kwargs: Any) -> Program:
    """The program for arguments that may be types, without structural ops."""
    return simplify(trace(function, *args, **kwargs)).program


def explain(fast: Optimized, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    """Zeros stand in for types where they can, so that the program is the one that a call gets."""
    function = fast.__saturate_inline__()
    arrays, named, types = _with_stand_ins(args, kwargs)
    if not all(map(_fits, types)):
        return Report(program_of(function, args, kwargs), fast.options)
    traced, arrays, named = fast._traced_call(arrays, named)
    seen = None if types else traced.match(arrays, named)
    call = None if seen is None else Call(function, arrays, named, traced, seen)
    return Report(traced.program, fast.options, call)
