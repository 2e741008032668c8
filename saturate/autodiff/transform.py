"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`, on functions and on programs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.autodiff.arrays import is_array, is_numeric
from saturate.autodiff.calls import Differentiated, as_numpy_gives, name_of, selected
from saturate.autodiff.node import is_inexact
from saturate.autodiff.programs import (
    Linearized,
    backward_program,
    fitted,
    refusal,
    seed,
)
from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.prebuilt import ReadyProgram
from saturate.ir.builder import Builder, building
from saturate.ir.composite import dispatch
from saturate.ir.interpreter import Sizes, run_op, run_region
from saturate.ir.parameter import Parameter
from saturate.ir.program import Program, Var
from saturate.ir.value import Value, as_value
from saturate.ops import stop


class Gradient:
    """What `grad` and `value_and_grad` make of a function."""

    def __init__(self, fn: Callable[..., Any], argnums: Any, has_aux: bool, kind: str) -> None:
        if not callable(fn):
            raise TypeError(f"{kind}() takes a function or a Program, not {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self.__name__ = self.__qualname__ = f"{name_of(fn)}_{kind}"
        self._fn, self._argnums, self._has_aux, self._kind = fn, argnums, has_aux, kind

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        made = Differentiated(self._fn, self._argnums, args, kwargs)

        def on_values(*arrays: Any) -> tuple[Value, ...]:
            linear = Linearized(made.traced(arrays))
            self._check(made.results.tree)
            loss, *others = linear.outputs
            return (
                loss,
                *others,
                *linear.pull([seed(loss, name_of(self._fn)), *[None] * len(others)]),
            )

        flat = as_numpy_gives(dispatch(on_values, *made.variables.arrays))
        count = len(made.results.arrays)
        value, gradients = made.results.rebuilt(flat[:count]), made.gradients(flat[count:])
        if self._kind == "value_and_grad":
            return value, gradients
        return (gradients, value[1]) if self._has_aux else gradients

    def _check(self, result: Any) -> None:
        name, is_pair = name_of(self._fn), isinstance(result, tuple | list) and len(result) == 2
        if self._has_aux and not is_pair:
            raise refusal(TypeError, f"with has_aux=True, {name} must return (loss, auxiliary)")
        if not is_numeric(loss := result[0] if self._has_aux else result):
            hint = "; pass has_aux=True if that is (loss, auxiliary)" * is_pair
            raise refusal(
                TypeError,
                f"a gradient needs a scalar, but {name} returns a {type(loss).__name__}{hint}",
            )


def _transformed(fn: Any, argnums: Any, kind: str, has_aux: bool = False) -> Any:
    if not isinstance(fn, Program):
        return Gradient(fn, argnums, has_aux, kind)
    chosen = leaves(selected(argnums, len(fn.inputs), fn.name))
    wanted = [x.state if isinstance(x, Parameter) else x for x in chosen]
    return backward_program(fn, wanted, kind, has_aux)


def grad(fn: Any, argnums: Any = 0, has_aux: bool = False) -> Any:
    """The gradient of a scalar function or Program, as another.

    `argnums` is an argument's position or a Parameter, or any nest of tuples, lists and dicts of
    them; the gradients come back in the same arrangement. With `has_aux`, `fn` returns
    `(loss, auxiliary)` and the result is `(gradients, auxiliary)`.
    """
    return _transformed(fn, argnums, "grad", has_aux)


def value_and_grad(fn: Any, argnums: Any = 0, has_aux: bool = False) -> Any:
    """Like `grad`, but the result is `(what fn returns, gradients)`."""
    return _transformed(fn, argnums, "value_and_grad", has_aux)


def vjp(fn: Any, *primals: Any) -> Any:
    """`fn(*primals)`, and a function from a cotangent of that to a tuple of the primals'.

    A Program without primals becomes one that also takes a cotangent for each floating-point
    output, and also returns one for each floating-point input.
    """
    if isinstance(fn, Program) and not primals:
        return _transformed(fn, [i for i, x in enumerate(fn.inputs) if is_inexact(x.type)], "vjp")
    if not isinstance(fn, Program) and not callable(fn):
        raise TypeError(f"vjp() takes a function or a Program, not {type(fn).__name__}")
    fn = ReadyProgram(fn) if isinstance(fn, Program) else fn
    made, passes = Differentiated(fn, tuple(range(len(primals))), primals, {}), []
    run: Callable[..., Any] = dispatch if building() else _Eager()

    def forward(*arrays: Any) -> tuple[Value, ...]:
        passes.append(Linearized(made.traced(arrays)))
        return tuple(passes[0].outputs)

    def backward(*given: Any) -> tuple[Value, ...]:
        pairs = zip(given, passes[0].outputs, strict=True)
        return tuple(passes[0].pull([_cotangent(g, y) for g, y in pairs]))

    def pullback(cotangent: Any) -> Any:
        given = made.results.matching(cotangent, "the cotangent")
        return made.gradients(as_numpy_gives(run(backward, *given)))

    outputs = run(forward, *made.variables.arrays)
    return made.results.rebuilt(as_numpy_gives(outputs)), pullback


def _cotangent(given: Any, result: Value) -> Value | None:
    if given is None or not is_inexact(result):
        return None
    cotangent = as_value(given)
    return fitted(cotangent, result, f"the cotangent of a result {result.type} is {cotangent.type}")


class _Eager:
    """Runs a forward pass on plain arrays, and keeps its values for the calls that follow."""

    def __init__(self) -> None:
        self._forward: Builder | None = None
        self._values: dict[Var, np.ndarray] = {}
        self._sizes: Sizes = {}

    def __call__(self, fn: Callable[..., Any], *args: Any) -> list[np.ndarray]:
        builder = Builder(self._forward)
        with builder.active():
            results = fn(*(x.copy() if isinstance(x, np.ndarray) else x for x in args))
            outputs = [builder.var(result) for result in results]
        with np.errstate(all="ignore"):
            if self._forward:
                kept = [self._values[var] for var in builder.captured]
                arrays = run_region(builder.finish(results).pruned(), self._sizes, kept)
            else:
                self._forward = builder
                for op in builder.ops:
                    found = run_op(op, self._sizes, [self._values[var] for var in op.operands])
                    self._values.update(zip(op.results, found, strict=True))
                arrays = [self._values[var] for var in outputs]
        return [np.array(array, order="C") for array in arrays]


def stop_gradient(x: Any) -> Any:
    """An array, a Parameter's value or any nest of those, as a constant to differentiation."""

    def stopped(leaf: Any) -> Any:
        leaf = leaf.value if isinstance(leaf, Parameter) else leaf
        return stop.stop_gradient(leaf) if is_array(leaf) and building() else leaf

    return map_leaves(stopped, x)
