"""Composite ops: a name and a decomposition, from which everything else follows."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.builder import as_list, build, building, current, decomposition_for
from saturate.ir.program import DEFINITIONS, Attrs, Definition, define
from saturate.ir.types import Type, as_dtype
from saturate.ir.value import Value, as_value


@dataclass(frozen=True)
class Operand:
    """In a composite op's attributes, stands for one of its operands."""

    position: int
    weak: bool = False


def map_leaves(fn: Callable[[Any], Any], tree: Any) -> Any:
    return tuple(map_leaves(fn, x) for x in tree) if type(tree) in (list, tuple) else fn(tree)


def leaves(tree: Any) -> list[Any]:
    return [x for item in tree for x in leaves(item)] if type(tree) in (list, tuple) else [tree]


def _filled(attrs: Any, operands: Sequence[Value]) -> dict[str, Any]:
    def fill(x: Any) -> Any:
        return operands[x.position].weakened(x.weak) if isinstance(x, Operand) else x

    return {name: map_leaves(fill, value) for name, value in attrs.items()}


class Composite:
    """An op declared by a function on Values.

    Arrays among the arguments, also in lists, become operands; the rest become attributes. It
    returns a tuple if its function does. On plain arrays it computes its result.
    """

    def __init__(self, fn: Callable[..., Any], name: str | None = None) -> None:
        functools.update_wrapper(self, fn)
        self.fn, self.name, self.signature = fn, name or fn.__name__, inspect.signature(fn)
        define(Definition(self.name, self._infer, None, self._decompose))

    def _decompose(self, *operands: Value, **attrs: Any) -> Any:
        arguments = inspect.BoundArguments(self.signature, _filled(attrs, operands))  # type: ignore[arg-type]
        return self.fn(*arguments.args, **arguments.kwargs)

    def _infer(self, *types: Type, **attrs: Any) -> list[Type]:
        program = decomposition_for(self._decompose, types, Attrs(attrs))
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
            found: list[Any] = [None] * len(operands)
            for name, value in rule(*given, **_filled(attrs, operands)).items():
                for slot, cotangent in zip(leaves(attrs[name]), leaves(value), strict=False):
                    if isinstance(slot, Operand):
                        found[slot.position] = cotangent
            return found

        define(replace(DEFINITIONS[self.name], gradient=backward))
        return rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for leaf in leaves([args, list(kwargs.values())]):
            if hasattr(leaf, "__saturate_call__"):  # a traced array of the front end
                return leaf.__saturate_call__(self, args, kwargs)
        if not building():
            return build(lambda: self(*args, **kwargs)).run()
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        operands: list[Value] = []

        def attribute(x: Any) -> Any:
            if isinstance(x, np.dtype | type):
                return as_dtype(x)
            if isinstance(x, np.integer):
                return int(x)
            if not isinstance(x, Value | np.ndarray | np.generic):
                return x
            operands.append(as_value(x))
            return Operand(len(operands) - 1, operands[-1].weak)

        attrs = {name: map_leaves(attribute, value) for name, value in bound.arguments.items()}
        results = current().emit(self.name, operands, attrs)
        several = "tuple" in str(self.signature.return_annotation) or len(results) != 1
        return tuple(results) if several else as_list(results)[0]


def composite(fn: Callable[..., Any]) -> Composite:
    """Declare a composite op, named after the function that decomposes it."""
    return Composite(fn)
