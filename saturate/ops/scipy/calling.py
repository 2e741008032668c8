"""A call of a SciPy routine on Values: our own version if one fits, or else the library's."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np

from saturate.ir.elementwise import broadcast, broadcast_shapes
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import hint
from saturate.ir.types import Type
from saturate.ir.value import Value
from saturate.ops.numpy.registry import array
from saturate.ops.scipy import trial
from saturate.ops.scipy.catalog import (
    DISTRIBUTION_METHODS,
    MULTIVARIATE,
    NATIVE,
    NotCovered,
    routine_at,
)
from saturate.ops.scipy.library import described, emit_call, writes
from saturate.ops.scipy.trial import TrialResult


class RoutineResult(NamedTuple):
    """A Value for each item of what the trial call returned."""

    values: list[Value]
    trial: TrialResult


def named_arguments(path: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that were given, by the names of SciPy's parameters."""
    try:
        parameters = inspect.signature(routine_at(path)).parameters.values()
    except ValueError:  # a function in C
        return kwargs
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return dict(zip(names, args, strict=False)) | kwargs


def _native(path: str, args: Any, kwargs: dict[str, Any]) -> list[Value] | None:
    if path not in NATIVE:
        return None
    try:
        inspect.signature(NATIVE[path]).bind(*args, **kwargs)
    except TypeError:
        return None
    try:
        with np.errstate(all="ignore"):  # for the parts that are computed now
            found = NATIVE[path](*args, **kwargs)
    except NotCovered:
        return None
    return [array(x) for x in (found if type(found) is tuple else (found,))]


def _distribution(path: str, args: Any, kwargs: dict[str, Any]) -> RoutineResult:
    args, kwargs = [array(x) for x in args], {name: array(x) for name, x in kwargs.items()}
    call, operands = described(path, args, kwargs)
    first = trial.tried_on_one_element(call, operands)
    shape = broadcast_shapes(*(x.shape for x in operands))
    dtype = first.items[0].type.dtype
    if found := _native(path, args, kwargs):
        return RoutineResult([broadcast(found[0].astype(dtype), shape)], first)
    return RoutineResult(emit_call(call, operands, [Type(dtype, shape)]), first)


def call_routine(path: str, args: Any, kwargs: dict[str, Any]) -> RoutineResult:
    if path.rpartition(".")[2] in DISTRIBUTION_METHODS and path not in MULTIVARIATE:
        return _distribution(path, args, kwargs)
    for name, x in named_arguments(path, args, kwargs).items():
        if writes(name, x):
            raise UnsupportedError(f"scipy.{path} is not supported with `{name}`, which writes")
    call, operands = described(path, args, kwargs)
    first = trial.tried(call, operands)
    if found := _native(path, args, kwargs):
        # Another version of SciPy may have other rules for types than those that ours follow.
        types = [Type(x.dtype, tuple(map(hint, x.shape))) for x in found]
        if types == [item.type for item in first.items]:
            return RoutineResult(found, first)
    return RoutineResult(emit_call(call, operands, trial.result_types(call, operands)), first)
