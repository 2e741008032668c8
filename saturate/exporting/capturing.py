"""A function, a Program or a model, with stated arguments, as one program that stands alone."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.calls.trees import parts
from saturate.decomposition import decompose
from saturate.exporting.signature import Form, form_of
from saturate.frontend.control.cases import widest
from saturate.frontend.models import ReadyModel
from saturate.frontend.prebuilt import Ready, ReadyProgram
from saturate.frontend.state.inputs import Declared
from saturate.frontend.state.sizing import Sizing, order_matters
from saturate.frontend.tracer import declared, parameter_names, trace_declared
from saturate.ir.errors import Error, UnsupportedError
from saturate.ir.expr import Expr, Symbol, evaluate
from saturate.ir.interpreter import concrete
from saturate.ir.passes.flatten import simplify
from saturate.ir.program import USER_OPS, Program, symbols_in, walk
from saturate.ir.types import State, Type, as_dtype
from saturate.report.explain import typed_program

_NUMBERS = int, float, complex
_NEEDS_PYTHON = {
    **dict.fromkeys(("draw", "seeded", "hand_back"), "a random draw"),
    "message": "a message",
}
_HOLDS = "arrays, numbers, strings and None, alone or in tuples, lists and dicts"


class Captured(NamedTuple):
    """The program's inputs are the leaves of the `arguments`, and then the `states`."""

    program: Program
    names: list[str | None]
    arguments: list[Form]
    result: Form
    states: tuple[State, ...]


def capture(function: Any, args: Sequence[Any], typical: Mapping[str, int]) -> Captured:
    given: list[Type] = []

    def typed(x: Any) -> Any:
        if type(x) in (np.ndarray, np.memmap):
            return Type(as_dtype(x.dtype), x.shape)
        return found.type if isinstance(found := declared(x), Declared) else x

    def leaf(x: Any) -> str:
        if type(x) is Type:
            given.append(x)
            return "array"
        if type(x) is int and not -(2**63) <= x < 2**63:
            raise UnsupportedError("an exported integer must fit in 64 bits")
        if type(x) not in _NUMBERS and not isinstance(x, np.number | np.bool):
            raise UnsupportedError(f"an export takes {_HOLDS}; not a {type(x).__name__}")
        return "python" if type(x) in _NUMBERS else "scalar"

    args = [_mapped(typed, x) for x in args or _stated(function)]
    forms = [form_of(x, leaf) for x in args]
    symbols = sorted(symbols_in(tuple(given)))
    whole = {size for type in given for size in type.shape}
    if hidden := [symbol.name for symbol in symbols if symbol.expr not in whole]:
        raise ValueError(f"{hidden[0]} must be the whole size of some axis, for a call to give it")
    if unknown := typical.keys() - {symbol.name for symbol in symbols}:
        raise ValueError(f"typical= names {', '.join(sorted(unknown))}, which no argument has")
    plain = {s: operator.index(typical.get(s.name, s.hint)) for s in symbols}
    if min(plain.values(), default=1) < 1:
        raise ValueError(f"typical= takes sizes of at least 1, not {dict(typical)}")

    def at(hints: Mapping[Symbol, int]) -> Captured:
        sizes: Any = {s: Symbol(s.name, s.low, s.high, n).expr for s, n in hints.items()}
        sized = _mapped(lambda x: concrete(x, sizes) if type(x) is Type else x, args)
        return _standing_alone(*_traced(function, sized, forms), forms)

    # As in a call, a plan for large arrays serves small ones too, unless sizes decide its order.
    found = at(plain)
    large = _enlarged(given, plain) | {s: n for s, n in plain.items() if s.name in typical}
    if large == plain or order_matters(found.program):
        single = {s: 1 for s in _batch_sizes(function, given) if s.name not in typical}
        other = at(plain | single) if single else found
        return other if str(other.program.assumptions) == str(found.program.assumptions) else found
    sizes: Any = {Symbol(s.name, s.low, s.high, n): large[s] for s, n in plain.items()}
    if any(evaluate(e, sizes.__getitem__) < 0 for e in found.program.assumptions):
        return found
    return at(large)


def _stated(function: Any) -> Sequence[Type]:
    if isinstance(function, ReadyProgram):
        return [var.type for var in function.program.inputs]
    if not isinstance(function, ReadyModel):
        return ()
    model, types = function.model, []
    for name, dtype, shape in zip(model.names, model.dtypes, model.dimensions, strict=True):
        if shape is None or None in shape:
            raise Error(f"{model.name} leaves the shape of {name} open: give its inputs' types")
        sizes: Any = (Symbol(n, 1).expr if isinstance(n, str) else n for n in shape)
        types.append(Type(dtype, tuple(sizes)))
    return types


def _batch_sizes(function: Any, types: Sequence[Type]) -> set[Symbol]:
    """The batch sizes of a model whose inputs have other named sizes too. They are planned as 1:
    otherwise threads would share only that axis, and a batch of one would run on one thread."""
    shapes = [
        x.shape for x in types if isinstance(function, ReadyModel) and symbols_in(x.shape[1:])
    ]
    return symbols_in(tuple(x[0] for x in shapes)) - symbols_in(tuple(x[1:] for x in shapes))


def _enlarged(types: Sequence[Type], hints: Mapping[Symbol, int]) -> dict[Symbol, int]:
    """The sizes that a call would plan for, where the symbols' ranges allow them."""
    free: Any = {s.expr: s.name for s in hints if s.high is None}
    named: Any = {
        at: {axis: free[n] for axis, n in enumerate(x.shape) if isinstance(n, Expr) and n in free}
        for at, x in enumerate(types)
    }
    sizing = Sizing(named, None, True)
    shapes = [(at, concrete(x.shape, hints)) for at, x in enumerate(types)]
    for at, shape in sorted(shapes, key=lambda pair: -math.prod(pair[1])):
        sizing.shape(at, shape)
    planned = {symbol.name: symbol.hint for symbol in sizing.sizes}
    return {s: planned.get(s.name, n) for s, n in hints.items()}


def _mapped(fn: Callable[[Any], Any], tree: Any) -> Any:
    found = None if type(tree) is Type else parts(tree)
    return found.make([_mapped(fn, item) for item in found.items]) if found else fn(tree)


def _traced(
    function: Any, args: Sequence[Any], forms: list[Form]
) -> tuple[Program, list[str | None], Form | None]:
    if isinstance(function, Ready):
        if any(len(form) > 1 for form in forms):
            raise TypeError(f"{function.name} takes only arrays")
        types = [x if type(x) is Type else Type(np.asarray(x).dtype, ()) for x in args]
        program = typed_program(function, types, {}).replace(name=function.name)
        return program, list(function.names), None
    results: list[Form] = []

    def outputs_of(result: Any) -> list[Any]:
        outputs = []

        def leaf(x: Any) -> str:
            outputs.append(x := widest(x))
            if issubclass(x.__class__, np.ndarray | np.number | np.bool):
                return "array" if issubclass(x.__class__, np.ndarray) else "scalar"
            if x.__class__ not in (*_NUMBERS, bool):
                cause = f"an export returns {_HOLDS}; not this {x.__class__.__name__}"
                raise UnsupportedError(cause)
            return "python"

        results.append(form_of(result, leaf))
        return outputs

    program = trace_declared(function, _mapped(declared, tuple(args)), {}, outputs_of)
    names: list[Any] = [*parameter_names(function), *[None] * len(forms)][: len(forms)]
    labels = [x for form, at in zip(forms, names, strict=True) for x in _labels(form, at)]
    _check_is_closed(program)
    for var, label in zip(program.inputs, labels, strict=True):
        var.name = label
    return program, names, results[-1]


def _labels(form: Form, name: str | None) -> list[str | None]:
    if len(form) == 1 or form[0] == "constant":
        return [name] * (len(form) == 1)
    keys = form[2] if len(form) > 2 else range(len(form[1]))
    pairs = zip(form[1], keys, strict=True)
    return [x for item, key in pairs for x in _labels(item, name and f"{name}_{key}")]


def _check_is_closed(program: Program) -> None:
    for op in walk(program):
        if op.name in _NEEDS_PYTHON or (op.definition.host and op.definition.effect):
            what = _NEEDS_PYTHON.get(op.name, op.name)
            raise UnsupportedError(f"{what} needs Python, so it cannot be exported", op.source)


def _standing_alone(
    program: Program, names: list[str | None], result: Form | None, forms: list[Form]
) -> Captured:
    """Without the ops that only this process has declared, and with parameters as inputs."""
    _check_is_closed(program)
    if own := {op.name for op in walk(program)} & USER_OPS:
        program = decompose(program, whitelist=own).program
    program, states, named = simplify(program)
    count = len(program.outputs) - len(named)
    program = program.replace(outputs=program.outputs[:count], gradients=()).pruned()
    result = result or (["array"] if count == 1 else ["tuple", [["array"]] * count])
    return Captured(program, names, forms, result, states)
