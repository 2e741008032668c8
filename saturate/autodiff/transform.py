"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`, on functions and on programs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.autodiff.arrays import Arrays, is_array, is_numeric
from saturate.autodiff.node import is_inexact
from saturate.autodiff.programs import (
    Linearized,
    backward_program,
    check_differentiable,
    fitted,
    refusal,
    seed,
)
from saturate.calls.trees import leaves, map_leaves
from saturate.frontend import call_on_values
from saturate.frontend.prebuilt import ReadyProgram
from saturate.ir.builder import Builder, building, current
from saturate.ir.composite import dispatch
from saturate.ir.interpreter import Sizes, run_op, run_region
from saturate.ir.parameter import Parameter
from saturate.ir.program import Program, Var
from saturate.ir.value import Value, as_value
from saturate.ops import stop


def _name(fn: Any) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def _selected(argnums: Any, count: int, name: str) -> Any:
    """`argnums` with its positions counted from the front."""

    def position(x: Any) -> Any:
        if isinstance(x, Parameter):
            return x
        if not isinstance(x, int | np.integer) or isinstance(x, bool):
            raise refusal(TypeError, f"argnums holds positions and Parameters, not {x!r}")
        if not -count <= x < count:
            raise refusal(
                TypeError,
                f"the gradient is taken in argument {x},"
                f" but {name} has {count} positional argument{'s' * (count != 1)}",
            )
        return operator.index(x) % count

    return map_leaves(position, argnums)


def _is_variable(x: Any) -> bool:
    return is_numeric(x) and not isinstance(x, Parameter)


def _check_plain(arguments: Any, name: str) -> None:
    """Tracing would take a masked array or an `np.matrix` for its elements alone."""
    for kind in map(type, leaves(arguments)):
        if issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap):
            raise refusal(
                TypeError,
                f"an argument of {name} holds a {kind.__name__}, which has semantics of its own;"
                " pass a plain array",
            )


class _Call:
    """One call of a function, and what is differentiated in it."""

    def __init__(self, fn: Callable[..., Any], argnums: Any, args: Any, kwargs: Any) -> None:
        self.fn, self.args, self.kwargs = fn, args, kwargs
        _check_plain((args, kwargs), _name(fn))
        self.argnums = _selected(argnums, len(args), _name(fn))
        chosen = {i: args[i] for i in leaves(self.argnums) if isinstance(i, int)}
        self.variables = Arrays(chosen, _is_variable)
        self._owners = [i for i, arg in chosen.items() for x in leaves(arg) if _is_variable(x)]
        for i, arg in chosen.items():
            for x in leaves(arg):
                if hasattr(type(x), "__saturate_sharded__"):
                    raise refusal(
                        TypeError,
                        f"argument {i} of {_name(fn)} is sharded: pass the gradient to optimize()",
                    )
                if x is not None and not is_numeric(x):
                    raise refusal(
                        TypeError,
                        f"no gradient is defined in argument {i} of {_name(fn)},"
                        f" which holds a {type(x).__name__}",
                    )
        found = leaves((chosen, self.argnums))
        self.parameters = list(dict.fromkeys(x for x in found if isinstance(x, Parameter)))
        for parameter in self.parameters:
            check_differentiable(parameter, f"the parameter {parameter.name!r}")

    def linearize(self, arrays: Sequence[Any]) -> Linearized:
        """Emit the forward pass on these variables. Afterwards `results` has its structure."""
        values, block = [as_value(x) for x in arrays], Builder(current())
        for x, position in zip(values, self._owners, strict=True):
            check_differentiable(x, f"argument {position} of {_name(self.fn)}")
        with block.active():
            inputs = [block.input(x.type).weakened(x.weak) for x in values]
            chosen = self.variables.rebuilt(inputs)
            args = tuple(chosen.get(i, arg) for i, arg in enumerate(self.args))
            originals = dict(zip((x.var for x in inputs), self.variables.arrays, strict=True))
            self.results = Arrays(call_on_values(self.fn, args, self.kwargs, originals))
        program = block.finish(self.results.arrays).pruned()
        closure = [value for value, _ in block.captured.values()]
        wanted = [*range(len(values)), *(parameter.state for parameter in self.parameters)]
        return Linearized(program, [*values, *closure], wanted)

    def gradients(self, flat: Sequence[Any]) -> Any:
        """The gradients of the variables and then of the parameters, arranged as `argnums` is."""
        count = len(self.variables.arrays)
        by_position = self.variables.rebuilt(flat[:count])
        by_identity = dict(zip(map(id, self.parameters), flat[count:], strict=True))
        tree = map_leaves(lambda x: by_position[x] if isinstance(x, int) else x, self.argnums)
        return map_leaves(lambda x: by_identity[id(x)] if isinstance(x, Parameter) else x, tree)


def _as_numpy_gives(results: Sequence[Any]) -> list[Any]:
    return [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in results]


class Gradient:
    """What `grad` and `value_and_grad` make of a function."""

    def __init__(self, fn: Callable[..., Any], argnums: Any, has_aux: bool, kind: str) -> None:
        if not callable(fn):
            raise TypeError(f"{kind}() takes a function or a Program, not {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self.__name__ = self.__qualname__ = f"{_name(fn)}_{kind}"
        self._fn, self._argnums, self._has_aux, self._kind = fn, argnums, has_aux, kind

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        made = _Call(self._fn, self._argnums, args, kwargs)

        def on_values(*arrays: Any) -> tuple[Value, ...]:
            linear = made.linearize(arrays)
            self._check(made.results.tree)
            loss, *others = linear.outputs
            return loss, *others, *linear.pull([seed(loss, _name(self._fn)), *[None] * len(others)])

        flat = _as_numpy_gives(dispatch(on_values, *made.variables.arrays))
        count = len(made.results.arrays)
        value, gradients = made.results.rebuilt(flat[:count]), made.gradients(flat[count:])
        if self._kind == "value_and_grad":
            return value, gradients
        return (gradients, value[1]) if self._has_aux else gradients

    def _check(self, result: Any) -> None:
        name, is_pair = _name(self._fn), isinstance(result, tuple | list) and len(result) == 2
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
    chosen = leaves(_selected(argnums, len(fn.inputs), fn.name))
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
    made, passes = _Call(fn, tuple(range(len(primals))), primals, {}), []
    run: Callable[..., Any] = dispatch if building() else _Eager()

    def forward(*arrays: Any) -> tuple[Value, ...]:
        passes.append(made.linearize(arrays))
        return tuple(passes[0].outputs)

    def backward(*given: Any) -> tuple[Value, ...]:
        pairs = zip(given, passes[0].outputs, strict=True)
        return tuple(passes[0].pull([_cotangent(g, y) for g, y in pairs]))

    def pullback(cotangent: Any) -> Any:
        given = made.results.matching(cotangent, "the cotangent")
        return made.gradients(_as_numpy_gives(run(backward, *given)))

    outputs = run(forward, *made.variables.arrays)
    return made.results.rebuilt(_as_numpy_gives(outputs)), pullback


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
