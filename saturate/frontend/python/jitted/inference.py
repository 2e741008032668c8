"""The types that Numba gives to things. It is asked for them, so its rules are not copied here.

Whoever has a Numba function has loaded Numba, so it is never imported.
"""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from saturate.frontend.state.convert import real
from saturate.frontend.state.recording import refusal
from saturate.frontend.state.traced import NUMBERS, Array, Mixed, Scalar

NumbaType = Any


def numba() -> Any:
    return sys.modules["numba"]


def context() -> Any:
    return numba().core.registry.cpu_target.typing_context


def from_dtype(dtype: np.dtype) -> NumbaType:
    return numba().from_dtype(dtype)


@functools.cache
def dtype_of(kind: NumbaType) -> np.dtype | None:
    """The dtype of a number's type; None for any other type."""
    types = numba().types
    kind = types.unliteral(kind.type if isinstance(kind, types.Optional) else kind)
    return np.dtype(str(kind)) if isinstance(kind, types.Number | types.Boolean) else None


def is_number(x: Any) -> bool:
    return type(x) in (Scalar, Mixed, *NUMBERS) or issubclass(type(x), np.number | np.bool)


def type_of(x: Any) -> NumbaType:
    types = numba().types
    if type(x) is Array:
        rank = len(x.type.shape)
        order = "C" if x.is_dense() else "F" if x.is_dense(tuple(range(rank))[::-1]) else "A"
        return types.Array(from_dtype(x.type.dtype), rank, order)
    if type(x) is Scalar:
        return from_dtype(x.type.dtype)
    if type(x) is Mixed:
        return context().unify_types(*(from_dtype(kind.dtype) for kind in x.kinds))
    if issubclass(type(x), tuple):
        return types.BaseTuple.from_types([type_of(item) for item in x], type(x))
    if hasattr(type(x), "__saturate_rows__"):
        record = from_dtype(x._dtype)
        order = "C" if x._words.is_dense() else "A"
        return record if x._is_row else types.Array(record, len(x._shape), order)
    if is_number(x) or x is None or type(x) is str or is_jitted(real(x)):
        return numba().typeof(real(x))
    raise refusal(f"a {x.__class__.__name__} is not supported in a Numba function")


def is_jitted(x: Any) -> bool:
    name = f"{type(x).__module__}.{type(x).__name__}"
    return name in (
        "numba.core.registry.CPUDispatcher",
        "numba.np.ufunc.dufunc.DUFunc",
        "numba.np.ufunc.gufunc.GUFunc",
    )


@functools.cache
def signature(function: Callable[..., Any], *kinds: NumbaType) -> Any:
    """The signature that Numba chooses for an operator or one of Python's functions."""
    is_operator = function.__module__ == "_operator"
    key = function if is_operator else context().resolve_value_type(function)
    found = context().resolve_function_type(key, kinds, {})
    if found is None:
        raise refusal(f"Numba has no {function.__name__} for {kinds}")
    return found


def ufunc_inputs(ufunc: np.ufunc, kinds: Iterable[NumbaType]) -> list[NumbaType]:
    """What Numba converts the inputs of a ufunc to."""
    return numba().np.numpy_support.ufunc_find_matching_loop(ufunc, list(kinds)).inputs


class Inferred(NamedTuple):
    """The types in one function, by line."""

    variables: dict[tuple[int, str], set[NumbaType]]  # where they are read
    calls: dict[tuple[int, str], set[NumbaType]]  # results, by the last name of the function
    choices: dict[int, set[NumbaType]]  # what the arms of `a if c else b` or `a or b` become


def inferred(dispatcher: Any, chosen: Any) -> Inferred:
    """Numba's own compile keeps no types from before its optimizations, so they are found anew."""
    core = numba().core
    target, flags = core.registry.cpu_target, core.compiler.Flags()
    target.options.parse_as_flags(flags, {"nopython": True})

    class Inference(core.compiler.CompilerBase):  # type: ignore[name-defined]
        def define_pipelines(self) -> list[Any]:
            passes = core.compiler.DefaultPassBuilder.define_untyped_pipeline(self.state)
            passes.add_pass(core.typed_passes.NopythonTypeInference)
            passes.finalize()
            self.state.cr = self.state
            return [passes]

    contexts = target.typing_context, target.target_context
    run = Inference(*contexts, None, chosen.args, chosen.return_type, flags, dispatcher.locals)
    state = run.compile_extra(dispatcher.py_func)
    return _by_line([s for b in state.func_ir.blocks.values() for s in b.body], state.typemap)


def _by_line(statements: list[Any], types: dict[str, NumbaType]) -> Inferred:
    ir = numba().core.ir
    found = Inferred(*(collections.defaultdict(set) for _ in Inferred._fields))  # type: ignore[arg-type]
    made = {s.target.name: s for s in statements if isinstance(s, ir.Assign)}
    for statement in statements:
        line, value = statement.loc.line, getattr(statement, "value", None)
        target = statement.target if isinstance(statement, ir.Assign) else None
        op = value.op if target and isinstance(value, ir.Expr) else None
        if target and op == "phi":
            result = types[target.name]
            arms = [v.name for v in value.incoming_values if isinstance(v, ir.Var)]  # type: ignore[union-attr]
            for arm in arms if target.name.startswith("$") else ():
                if _dtypes(types[arm]) != _dtypes(result):
                    found.choices[made[arm].loc.line].add(result)
            continue
        for var in statement.list_vars():
            if var is not target and var.name in types:
                found.variables[line, var.name.partition(".")[0]].add(types[var.name])
        if target and op == "call" and (callee := made.get(value.func.name)):  # type: ignore[union-attr]
            source = callee.value
            while isinstance(source, ir.Var) and source.name in made:
                source = made[source.name].value
            while isinstance(source, ir.Expr) and source.op == "phi":
                source = made[source.incoming_values[0].name].value
            name = getattr(source, "attr", None) or getattr(source, "name", "")
            found.calls[line, name].add(types[target.name])
    return found


def _dtypes(kind: NumbaType) -> tuple[str, ...]:
    if isinstance(kind, numba().types.BaseTuple):
        return tuple(name for item in kind for name in _dtypes(item))
    return () if (dtype := dtype_of(kind)) is None else (dtype.name,)
