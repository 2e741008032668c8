"""A call of a function that is differentiated: its arguments, its trace and its results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.autodiff.arrays import Arrays, is_numeric
from saturate.autodiff.programs import Stateless, check_differentiable, refusal
from saturate.calls.guards import Is
from saturate.calls.trees import leaves, map_leaves
from saturate.frontend import call_on_values
from saturate.frontend.state.recording import RECORDING
from saturate.ir.builder import Builder, current
from saturate.ir.parameter import Parameter
from saturate.ir.value import as_value


def name_of(fn: Any) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def selected(argnums: Any, count: int, name: str) -> Any:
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


class Differentiated:
    """One call of a function, and what is differentiated in it."""

    def __init__(self, fn: Callable[..., Any], argnums: Any, args: Any, kwargs: Any) -> None:
        self.fn, self.args, self.kwargs = fn, args, kwargs
        _check_plain((args, kwargs), name_of(fn))
        self.argnums = selected(argnums, len(args), name_of(fn))
        chosen = {i: args[i] for i in leaves(self.argnums) if isinstance(i, int)}
        self.variables = Arrays(chosen, _is_variable)
        self._owners = [i for i, arg in chosen.items() for x in leaves(arg) if _is_variable(x)]
        for i, arg in chosen.items():
            for x in leaves(arg):
                if hasattr(type(x), "__saturate_sharded__"):
                    raise refusal(
                        TypeError,
                        f"argument {i} of {name_of(fn)} is sharded:"
                        " pass the gradient to optimize()",
                    )
                if x is not None and not is_numeric(x):
                    raise refusal(
                        TypeError,
                        f"no gradient is defined in argument {i} of {name_of(fn)},"
                        f" which holds a {type(x).__name__}",
                    )
        found = leaves((chosen, self.argnums))
        self.parameters = list(dict.fromkeys(x for x in found if isinstance(x, Parameter)))
        for parameter in self.parameters:
            check_differentiable(parameter, f"the parameter {parameter.name!r}")

    def traced(self, arrays: Sequence[Any]) -> Stateless:
        """The call on these variables. Afterwards `results` has the structure of what it gives."""
        for state in (parameter.state for parameter in self.parameters):
            if recording := RECORDING.get():
                read, frozen = recording.read("attribute", recording.hold(state), "frozen")
                recording.guard(read, Is(frozen))
        values, block = [as_value(x) for x in arrays], Builder(current())
        for x, position in zip(values, self._owners, strict=True):
            check_differentiable(x, f"argument {position} of {name_of(self.fn)}")
        with block.active():
            inputs = [block.input(x.type).weakened(x.weak) for x in values]
            chosen = self.variables.rebuilt(inputs)
            args = tuple(chosen.get(i, arg) for i, arg in enumerate(self.args))
            originals = dict(zip((x.var for x in inputs), self.variables.arrays, strict=True))
            self.results = Arrays(call_on_values(self.fn, args, self.kwargs, originals))
        program = block.finish(self.results.arrays).pruned()
        closure = [value for value, _ in block.captured.values()]
        wanted = [*range(len(values)), *(parameter.state for parameter in self.parameters)]
        return Stateless(program, [*values, *closure], wanted)

    def gradients(self, flat: Sequence[Any]) -> Any:
        """The gradients of the variables and then of the parameters, arranged as `argnums` is."""
        count = len(self.variables.arrays)
        by_position = self.variables.rebuilt(flat[:count])
        by_identity = dict(zip(map(id, self.parameters), flat[count:], strict=True))
        tree = map_leaves(lambda x: by_position[x] if isinstance(x, int) else x, self.argnums)
        return map_leaves(lambda x: by_identity[id(x)] if isinstance(x, Parameter) else x, tree)


def as_numpy_gives(results: Sequence[Any]) -> list[Any]:
    return [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in results]
