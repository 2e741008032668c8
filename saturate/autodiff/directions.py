"""`jvp`, `jacobian` and `hessian`, on functions and on programs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.autodiff.arrays import Arrays, is_numeric
from saturate.autodiff.calls import Differentiated, as_numpy_gives, name_of
from saturate.autodiff.forward import Dual, push
from saturate.autodiff.jacobians import jacobians
from saturate.autodiff.programs import Stateless, fitted, refusal
from saturate.autodiff.transform import Gradient
from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.prebuilt import ReadyProgram
from saturate.ir.builder import Builder
from saturate.ir.composite import dispatch
from saturate.ir.parameter import Parameter
from saturate.ir.passes.dead_code import without_unused_results
from saturate.ir.program import Program
from saturate.ir.value import Value, as_value


def _function(fn: Any, kind: str) -> Callable[..., Any]:
    if not isinstance(fn, Program) and not callable(fn):
        raise TypeError(f"{kind}() takes a function or a Program, not {type(fn).__name__}")
    return ReadyProgram(fn) if isinstance(fn, Program) else fn


def jvp(fn: Any, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and its derivative in the direction of `tangents`.

    The tangents are arranged as the primals are. None stands for zero, and what has no other
    tangent need not be floating-point.
    """
    fn, sequences = _function(fn, "jvp"), (tuple, list)
    if not isinstance(primals, sequences) or not isinstance(tangents, sequences):
        raise refusal(TypeError, "jvp() takes a tuple of primals and a tuple of tangents")
    if len(primals) != len(tangents):
        raise refusal(TypeError, f"jvp() got {len(primals)} primals but {len(tangents)} tangents")
    moving = tuple(at for at, tangent in enumerate(tangents) if tangent is not None)
    made = Differentiated(fn, moving, tuple(primals), {})
    starts = Arrays([primals[at] for at in moving])
    given = starts.matching([tangents[at] for at in moving], "the tangents")
    pairs = list(zip(starts.arrays, given, strict=True))
    directions = [tangent for x, tangent in pairs if not isinstance(x, Parameter)]
    directions += [next(t for x, t in pairs if x is parameter) for parameter in made.parameters]
    directions = [x.value if isinstance(x, Parameter) else x for x in directions]

    def on_values(arrays: Sequence[Any], *directions: Any) -> tuple[Value, ...]:
        call = made.traced(arrays)
        duals = list(map(Dual, call.args))
        for at, tangent in zip(call.wanted, directions, strict=True):
            duals[at] = Dual(call.args[at], _tangent(tangent, call.args[at]))
        ends = push(call.program, duals)
        call.finish([x.value for x in ends])
        return *(x.value for x in ends[: call.own]), *(x.filled() for x in ends[: call.own])

    flat = as_numpy_gives(dispatch(on_values, made.variables.arrays, *directions))
    count = len(made.results.arrays)
    return made.results.rebuilt(flat[:count]), made.results.rebuilt(flat[count:])


def _tangent(given: Any, primal: Value) -> Value | None:
    if given is None:
        return None
    tangent = as_value(given)
    problem = f"the tangent of a primal {primal.type} is {tangent.type}"
    if tangent.dtype.kind == "c" != primal.dtype.kind:
        raise refusal(TypeError, problem)
    return fitted(tangent, primal, problem).astype(primal.dtype).weakened(False)


class Jacobian:
    """What `jacobian` and `hessian` make of a function."""

    def __init__(self, fn: Callable[..., Any], argnums: Any, kind: str) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.__name__ = self.__qualname__ = f"{name_of(fn)}_{kind}"
        self._name, self._argnums, self._kind = name_of(fn), argnums, kind
        self._fn = Gradient(fn, argnums, False, "grad") if kind == "hessian" else fn

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        made = Differentiated(self._fn, self._argnums, args, kwargs)

        def on_values(*arrays: Any) -> tuple[Value, ...]:
            call = made.traced(arrays)
            self._check(call, made.results.arrays)
            inputs = [call.args[at] for at in call.wanted]
            return tuple(
                block.astype(np.promote_types(y.type.dtype, x.dtype))
                for row, y in zip(jacobians(call), call.program.outputs, strict=False)
                for block, x in zip(row, inputs, strict=True)
            )

        flat = iter(as_numpy_gives(dispatch(on_values, *made.variables.arrays)))
        width = len(made.variables.arrays) + len(made.parameters)
        return map_leaves(
            lambda y: made.gradients([next(flat) for _ in range(width)]) if is_numeric(y) else y,
            made.results.tree,
        )

    def _check(self, call: Stateless, results: Sequence[Any]) -> None:
        if not results:
            raise refusal(
                TypeError, f"a {self._kind} needs an array, but {self._name} returns none"
            )
        if any(call.args[at].dtype.kind == "c" for at in call.wanted):
            raise refusal(
                TypeError,
                f"the {self._kind} of {self._name} is taken in real arguments;"
                " pass the real and imaginary parts apart, or use jvp",
            )


def _transformed(fn: Any, argnums: Any, kind: str) -> Any:
    made = Jacobian(_function(fn, kind), argnums, kind)
    if not isinstance(fn, Program):
        return made
    builder = Builder()
    builder.assumptions = dict.fromkeys(fn.assumptions)
    with builder.active():
        blocks = list(leaves(made(*(builder.input(var.type, var.name) for var in fn.inputs))))
    return without_unused_results(builder.finish(blocks, f"{fn.name}_{kind}"))


def jacobian(fn: Any, argnums: Any = 0) -> Any:
    """The Jacobian of a function or a Program, as another.

    Each array that `fn` returns is replaced by its derivatives, arranged as `argnums` is. One has
    the axes of the result and then those of the argument.
    """
    return _transformed(fn, argnums, "jacobian")


def hessian(fn: Any, argnums: Any = 0) -> Any:
    """The Jacobian of the gradient of a scalar function or Program."""
    return _transformed(fn, argnums, "hessian")
