"""Composite ops: a name and a decomposition, from which everything else follows."""

from __future__ import annotations

import functools
import inspect
import operator
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, overload

import numpy as np

from saturate.ir import expr
from saturate.ir.attributes import Operand, list_items, map_lists
from saturate.ir.builder import (
    Builder,
    as_list,
    building,
    current,
    decomposition,
    decomposition_for,
)
from saturate.ir.errors import Error, UnsupportedError, expect
from saturate.ir.interpreter import run, run_region
from saturate.ir.program import DEFINITIONS, USER_OPS, Attrs, Definition, define
from saturate.ir.types import Type, as_dtype
from saturate.ir.value import Value, as_value

COMPOSITES: dict[str, Composite] = {}

# While the tracer runs the user's code: its `call(fn, args, kwargs)`, which runs `fn` on Values and
# returns traced arrays.
FRONT_END: ContextVar[Callable[..., Any] | None] = ContextVar("front_end", default=None)

_ARRAY_ANNOTATIONS = {"Value", "Value | None"}
_STATIC_WORDS = {
    *("int", "bool", "float", "str", "None", "Sequence", "list", "tuple"),
    *("Axes", "StaticFloat"),
}

StaticFloat = float  # annotates a number that the decomposition branches on


def as_attribute(x: Any) -> Any:
    """One spelling for each dtype and each integer."""
    if isinstance(x, np.dtype | type):
        return as_dtype(x)
    return int(x) if isinstance(x, np.integer) else x


def _filled(attrs: Any, operands: Sequence[Value]) -> dict[str, Any]:
    def fill(x: Any) -> Any:
        return operands[x.position].weakened(x.weak) if isinstance(x, Operand) else x

    return {name: map_lists(fill, value) for name, value in attrs.items()}


def _annotation(annotation: Any) -> str:
    """An annotation's text, without module names, whether or not it has been evaluated."""
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    return re.sub(r"[\w.]+\.(?=\w)", "", text)


def _static(words: set[str], x: Any) -> Any:
    """An argument that is annotated as Python data, as Python data."""
    if isinstance(x, np.generic | np.ndarray):
        return map_lists(lambda item: item, x.tolist())
    if hasattr(x, "__saturate_call__") and not getattr(x, "shape", ()) and "float" not in words:
        if "StaticFloat" in words:
            return float(x)
        return bool(x) if "bool" in words else operator.index(x)
    return tuple(x) if isinstance(x, range) else x


class Composite:
    """An op declared by a function on Values.

    Arrays among the arguments, also in lists, become operands; the rest become attributes.
    Annotations overrule that: a `Value` is always an operand, and an `int` or a `bool` is always
    an attribute, which the tracer specializes on. On plain arrays the op computes its result.
    """

    def __init__(self, fn: Callable[..., Any], name: str | None = None) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.fn, self.name = fn, name or fn.__name__
        self.rule: Callable[..., Any] | None = None  # its own backward rule
        self._wraps_one = False  # whether a single result comes in a tuple
        COMPOSITES[self.name] = self
        define(Definition(self.name, self._infer, None, self._decompose, body=decomposition))

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.fn)

    @functools.cached_property
    def _annotations(self) -> dict[str, str]:
        return {name: _annotation(p.annotation) for name, p in self.signature.parameters.items()}

    def _decompose(self, *operands: Value, **attrs: Any) -> Any:
        arguments = inspect.BoundArguments(self.signature, _filled(attrs, operands))
        results = self.fn(*arguments.args, **arguments.kwargs)
        if len(as_list(results)) == 1:
            self._wraps_one = isinstance(results, list | tuple)
        for result in as_list(results):
            if result is None or isinstance(result, dict | str):
                raise TypeError(
                    f"{self.name} must return an array or a tuple of arrays,"
                    f" not {type(result).__name__}"
                )
        return results

    def _infer(self, /, *types: Type, **attrs: Any) -> list[Type]:
        program = decomposition_for(self._decompose, types, Attrs(attrs))
        if any(op.name in ("set_parameter", "named_output") for op in program.ops):
            raise Error(f"the composite op {self.name} may not set parameters or name outputs")
        if building():
            for assumption in program.assumptions:
                expr.decide(assumption)
        return [var.type for var in program.outputs]

    def gradient(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Register `rule(cotangent, result, **arguments)` as the op's own backward rule.

        It returns a dict of cotangents by parameter name; those left out are zero.
        """

        def backward(cotangents: Any, results: Any, operands: Any, **attrs: Any) -> list[Any]:
            given = (cotangents[0], results[0]) if len(results) == 1 else (cotangents, results)
            by_name = rule(*given, **_filled(attrs, operands))
            if not isinstance(by_name, dict) or not by_name.keys() <= attrs.keys():
                raise TypeError(
                    f"the gradient rule of {self.name} must return a dict of cotangents"
                    f" whose keys are among {', '.join(attrs)}"
                )
            found: list[Any] = [None] * len(operands)
            for name, value in by_name.items():
                for slot, cotangent in zip(
                    list_items(attrs[name]), list_items(value), strict=False
                ):
                    if isinstance(slot, Operand):
                        found[slot.position] = cotangent
            return found

        self.rule = rule
        define(replace(DEFINITIONS[self.name], gradient=backward))
        return rule

    def bind(self, args: Any, kwargs: Any) -> inspect.BoundArguments:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            words = set(re.findall(r"\w+", self._annotations[name]))
            if words <= _STATIC_WORDS:
                bound.arguments[name] = map_lists(functools.partial(_static, words), value)
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self.bind(args, kwargs)
        return dispatch(self._emit, *bound.args, **bound.kwargs)

    def separated(self, args: Any, kwargs: Any) -> tuple[list[Value], dict[str, Any]]:
        """The operands and the attributes of a call."""
        bound = self.signature.bind(*args, **kwargs)
        operands: list[Value] = []

        def operand(x: Any) -> Operand:
            operands.append(as_value(x))
            return Operand(len(operands) - 1, operands[-1].weak)

        def attribute(name: str, x: Any) -> Any:
            x = as_attribute(x)
            if isinstance(x, Value | np.generic) or hasattr(type(x), "__array__"):
                return operand(x)
            if type(x).__hash__ is None:
                raise TypeError(
                    f"{self.name}(): {name} must be an array, a number, a string, a dtype, None"
                    f" or a list of those, not {type(x).__name__}"
                )
            return x

        attrs = {
            name: operand(value)
            if self._annotations[name] in _ARRAY_ANNOTATIONS and value is not None
            else map_lists(functools.partial(attribute, name), value)
            for name, value in bound.arguments.items()
        }
        return operands, attrs

    def _emit(self, /, *args: Any, **kwargs: Any) -> Any:
        operands, attrs = self.separated(args, kwargs)
        if COMPOSITES[self.name] is not self:  # declared again since: the name is no longer ours
            return self._decompose(*operands, **attrs)
        if self.name in USER_OPS:  # its body may read things that have changed since
            key = self._decompose, tuple(x.type for x in operands), Attrs(attrs)
            if decomposition_for(*key) != decomposition_for.__wrapped__(*key):
                decomposition_for.cache_clear()
        results = current().emit(self.name, operands, attrs)
        return tuple(results) if self._wraps_one or len(results) != 1 else results[0]


def dispatch(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function on Values from anywhere: in a trace, in a builder, or on plain arrays."""
    for leaf in list_items([args, list(kwargs.values())]):
        if hasattr(leaf, "__saturate_call__"):  # a traced array of the front end
            return leaf.__saturate_call__(fn, args, kwargs)
    if front_end := FRONT_END.get():
        return front_end(fn, args, kwargs)
    if building():
        return fn(*args, **kwargs)
    builder = Builder()
    with builder.active():
        results = fn(*args, **kwargs)
    several = isinstance(results, list | tuple)
    found = run(builder.finish(results if several else [results]), ())
    rows = tuple(np.asarray(x, order="C") if x.ndim > 1 else x for x in found)  # as when compiled
    return rows if several else rows[0]


class _Opaque:
    """In place of a decomposition: a Python function, and a type rule for its results."""

    def __init__(self, fn: Callable[..., Any], name: str, types: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.fn, self.name, self.types = fn, name, types

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch(self._emit, *args, **kwargs)

    def _emit(self, /, *args: Any, **kwargs: Any) -> Any:
        found = self.types(*args, **kwargs)
        types = [self._type(item) for item in (found if isinstance(found, list) else [found])]
        if (op := COMPOSITES[self.name]).fn is not self:
            raise Error(f"the opaque op {self.name} has been declared again since; use the new one")
        operands, attrs = op.separated(args, kwargs)
        results = call_whole(self.name, operands, attrs, types)
        return tuple(results) if isinstance(found, list) else results[0]

    def _type(self, item: Any) -> Type:
        try:
            shape, dtype = (item.shape, item.dtype) if hasattr(item, "dtype") else item
            sizes = tuple(n if isinstance(n, expr.Expr) else operator.index(n) for n in shape)
            if all(n >= 0 for n in sizes):
                return Type(as_dtype(dtype), sizes)
        except (TypeError, ValueError):
            pass
        raise Error(
            f"the type rule of {self.name} must return an argument, a (shape, dtype) pair"
            f" or a list of those, not {item!r}"
        )

    def run(self, attrs: Any, arrays: Sequence[np.ndarray]) -> list[Any]:
        def fill(x: Any) -> Any:
            if not isinstance(x, Operand):
                return x
            # A copy, since the memory is the compiled program's and the function may keep it.
            return arrays[x.position].item() if x.weak else arrays[x.position].copy()

        values = {name: map_lists(fill, value) for name, value in attrs.items()}
        arguments = inspect.BoundArguments(inspect.signature(self.fn), values)
        return as_list(self.fn(*arguments.args, **arguments.kwargs))


def _whole_type(*operands: Type, name: str, arguments: Any, types: Any) -> list[Type]:
    expect(name in COMPOSITES, f"no composite op is called {name!r}")
    return list(types)


def _run_whole(*arrays: np.ndarray, name: str, arguments: Any, types: Any) -> list[np.ndarray]:
    op, attrs = COMPOSITES[name], Attrs(dict(arguments))
    if not isinstance(op.fn, _Opaque):
        operands = tuple(Type(x.dtype, x.shape) for x in arrays)
        return run_region(decomposition_for(op._decompose, operands, attrs), {}, arrays)
    results = [np.asarray(x) for x in op.fn.run(attrs, arrays)]
    if [(x.dtype, x.shape) for x in results] != list(types):
        got = ", ".join(f"{x.dtype}{list(x.shape)}" for x in results)
        raise Error(f"{name} returned {got}, but its type rule says {', '.join(map(str, types))}")
    return results


def _no_gradient(*_: Any, name: str, **attrs: Any) -> None:
    raise UnsupportedError(
        f"{name} is opaque, so it needs a rule: use @{name}.gradient", current().source
    )


define(
    Definition("call_whole", _whole_type, _run_whole, None, _no_gradient, may_fail=True, host=True)
)


def call_whole(
    name: str, operands: Sequence[Value], attrs: Any, types: Sequence[Type]
) -> list[Value]:
    """Have Python run a composite op: its function if it is opaque, or else its reference."""
    described = {"name": name, "arguments": tuple(attrs.items()), "types": tuple(types)}
    return current().emit("call_whole", operands, described)


@overload
def composite(
    fn: Callable[..., Any], *, name: str | None = None, types: Any = None
) -> Composite: ...
@overload
def composite(
    *, name: str | None = None, types: Any = None
) -> Callable[[Callable[..., Any]], Composite]: ...
def composite(fn: Any = None, *, name: str | None = None, types: Any = None) -> Any:
    """Declare a composite op by the function that decomposes it, whose name it takes.

    With `types`, the op is opaque: that gives the types of the results from the same arguments,
    and `fn` is any Python function on plain arrays.

    Declaring one of your own names again replaces it, as running a notebook cell twice does.
    """
    if fn is None:
        return functools.partial(composite, name=name, types=types)
    if types is not None and not callable(types):
        raise TypeError(f"types is a function of the op's arguments, not {type(types).__name__}")
    if not callable(fn):
        raise TypeError(f"composite() takes a function, not {type(fn).__name__}")
    name = name or getattr(fn, "__name__", "")
    if not name.isidentifier():
        raise Error("this op needs a name: declare it with composite(fn, name=...)")
    if (getattr(fn, "__module__", None) or "").startswith("saturate.") and types is None:
        return Composite(fn, name)
    if any(p.kind is p.VAR_KEYWORD for p in inspect.signature(fn).parameters.values()):
        raise TypeError("a composite op names its parameters, so it cannot take **keywords")
    if name in DEFINITIONS and name not in USER_OPS:
        raise Error(
            f"saturate already has an op called {name!r}: rename the function,"
            " or declare it with composite(name=...)"
        )
    USER_OPS.add(name)
    DEFINITIONS.pop(name, None)
    return Composite(fn if types is None else _Opaque(fn, name, types), name)
