"""Functions that bring their own backward rule."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from saturate.autodiff.arrays import Arrays, is_array
from saturate.autodiff.node import TapeValue
from saturate.autodiff.programs import fitted, refusal
from saturate.autodiff.tape import RECORDERS, Cotangents, Tape, filled
from saturate.frontend import call_on_values
from saturate.ir.builder import Builder, building, current, emit
from saturate.ir.composite import dispatch
from saturate.ir.errors import UnsupportedError
from saturate.ir.passes.flatten import states_of
from saturate.ir.passes.renaming import renamed
from saturate.ir.primitives import full
from saturate.ir.program import Op, Program
from saturate.ir.value import Value, as_value

_IN_FORWARD: ContextVar[tuple[custom_vjp, ...]] = ContextVar("in_forward", default=())


def _record(tape: Tape, op: Op, operands: Sequence[TapeValue]) -> list[TapeValue]:
    closed, count = op.attrs["closed"], op.attrs["arguments"]
    values = current().copy(op, [node.value for node in operands])
    results, rest = [TapeValue(value, True) for value in values], operands[closed + count :]

    def step(cotangents: Cotangents) -> None:
        if any(node.active for node in operands[:closed]):
            raise UnsupportedError(
                "a custom_vjp function uses a differentiated value that is not among its arguments"
            )
        # In higher orders, a residual that is also a result is differentiated by this rule too.
        same = dict(zip(rest, values, strict=False))
        residuals = [same.get(node, node.value) for node in rest[len(values) :]]
        found = current().inline(renamed(op.regions[0]), [*filled(cotangents, values), *residuals])
        for node, cotangent in zip(operands[closed:], found, strict=False):
            node.add(cotangent)

    tape.push(op, results, step)
    return results


RECORDERS["custom_gradient"] = _record


class custom_vjp:
    """A function whose gradient is given by `defvjp`, not derived from its code."""

    __saturate_reads__ = ("_rules",)  # what a trace must guard

    def __init__(self, fn: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn)
        self._fn, self._name = fn, getattr(fn, "__name__", type(fn).__name__)
        self._is_method = False
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` returns the function's result and any residuals.

        `backward(residuals, cotangent)` returns a tuple with a cotangent, or None, for each
        positional argument. Both rules of a method take the instance first, which has none.
        """
        self._rules = forward, backward

    def __set_name__(self, owner: type, name: str) -> None:
        path = getattr(self._fn, "__qualname__", "").split(".")
        self._is_method |= path[-2:-1] == [owner.__name__]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return (
            types.MethodType(self, instance) if self._is_method and instance is not None else self
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not building():
            return self._fn(*args, **kwargs)
        owner, found = args[: self._is_method], []
        given = Arrays(args[self._is_method :], is_array)

        def on_values(*values: Any) -> tuple[Value, ...]:
            results, outputs = self._traced(owner, given, [as_value(x) for x in values], kwargs)
            found.append(results)
            return tuple(outputs)

        outputs = dispatch(on_values, *given.arrays)
        return found[-1].rebuilt(outputs)

    def _traced(
        self, owner: Any, given: Arrays, values: list[Value], kwargs: Any
    ) -> tuple[Arrays, Any]:
        if self in _IN_FORWARD.get():
            results = Arrays(call_on_values(self._fn, owner + given.rebuilt(values), kwargs))
            return results, [as_value(y) for y in results.arrays]
        if self._rules is None:
            raise refusal(TypeError, f"{self._name} has no backward rule yet: call its defvjp")
        # The arguments are inputs of a block, to tell them from values that `forward` closes over.
        outer, block = current(), Builder(current())
        token = _IN_FORWARD.set((*_IN_FORWARD.get(), self))
        try:
            with block.active():
                inputs = [block.input(x.type).weakened(x.weak) for x in values]
                pair = call_on_values(self._rules[0], owner + given.rebuilt(inputs), kwargs)
        finally:
            _IN_FORWARD.reset(token)
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise refusal(
                TypeError, f"the forward rule of {self._name} must return (result, residuals)"
            )
        results, residuals = Arrays(pair[0]), Arrays(pair[1], is_array)
        program = block.finish([*results.arrays, *residuals.arrays])
        closure = [value for value, _ in block.captured.values()]
        outputs = outer.inline(program, [*values, *closure])
        closure += [emit("parameter", state=state) for state in states_of(program)]
        rule, used = self._rule(owner, given, values, results, residuals, outputs)
        attrs = {"closed": len(closure), "arguments": len(values), "results": len(results.arrays)}
        operands = [*closure, *values, *outputs, *used]
        return results, outer.emit("custom_gradient", operands, attrs, [rule])

    def _rule(
        self,
        owner: Any,
        given: Arrays,
        values: Sequence[Value],
        results: Arrays,
        residuals: Arrays,
        outputs: Sequence[Value],
    ) -> tuple[Program, list[Value]]:
        """The backward rule as a region, and the values that it closes over."""
        assert self._rules
        region, count = Builder(current()), len(results.arrays)
        with region.active():
            inputs = [region.input(y.type) for y in outputs]
            args = residuals.rebuilt(inputs[count:]), results.rebuilt(inputs[:count])
            found = call_on_values(self._rules[1], owner + args, {})
            if not isinstance(found, tuple | list) or len(found) != len(given.tree):
                raise refusal(
                    TypeError,
                    f"the backward rule of {self._name} must return a tuple with one cotangent"
                    f" for each of its {len(given.tree)} arguments",
                )
            cotangents = given.matching(tuple(found), f"the backward rule of {self._name}")
            program = region.finish(
                [self._fitted(*p) for p in zip(cotangents, values, strict=True)], "backward"
            )
        return program.pruned(), [value for value, _ in region.captured.values()]

    def _fitted(self, cotangent: Any, x: Value) -> Value:
        if cotangent is None:
            return full(x.shape, 0, x.dtype)
        cotangent = as_value(cotangent)
        found = f"the backward rule of {self._name} gave {cotangent.type} for an argument {x.type}"
        return fitted(cotangent, x, found).astype(x.dtype)
