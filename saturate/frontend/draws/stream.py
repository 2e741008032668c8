"""The state behind a traced generator, and what all of its methods do with their arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.calls.generators import state_type
from saturate.calls.trees import map_leaves
from saturate.frontend.state import convert
from saturate.frontend.state.bounds import Bounds
from saturate.frontend.state.memory import Memory
from saturate.frontend.state.recording import recording
from saturate.frontend.state.traced import Array, Scalar, as_size, truth
from saturate.ir import checks
from saturate.ir.builder import current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size, nonnegative
from saturate.ir.index import Shape
from saturate.ir.types import Type
from saturate.ir.value import Value, as_value, call_numpy
from saturate.ops import draws


@dataclasses.dataclass(frozen=True)
class TracedStream:
    """`bits()` and `cache()` give the memory of the bit generator's state and of the spare normal.

    A state of the caller's becomes an input only when it is first asked for.
    """

    family: str
    source: str
    bits: Callable[[], Memory]
    cache: Callable[[], Memory]

    def memories(self, cached: bool) -> list[Memory]:
        return [self.bits(), self.cache()] if cached else [self.bits()]

    def draw(
        self,
        method: str,
        parameters: Sequence[Value],
        type: Type,
        total: Size = 0,
        cached: bool = False,
    ) -> Value:
        memories = self.memories(cached)
        states = [memory.load() for memory in memories]
        *states, drawn = draws.draw(
            self.family, self.source, method, states, parameters, type, total
        )
        if drawn.constant is None and recording().inputs.any_sharded:
            raise UnsupportedError("a sharded program cannot draw random numbers")
        for memory, state in zip(memories, states, strict=True):
            memory.store(state)
        return drawn


def no_normal(family: str) -> Value:
    return as_value(np.zeros(*state_type(draws.cache_of(family))[::-1]))


def seeded(source: str, legacy: bool, seed: Any) -> Value:
    """A new state. An argument that is a seed is specialized on until it has changed."""
    if type(seed) is Scalar and seed.term and not seed.term.reads & recording().varying:
        seed = seed.concrete()
    attrs: dict[str, Any] = {"source": source, "legacy": legacy}
    items = seed if type(seed) in (list, tuple) else [seed]
    if seed is None:
        return current().emit("seeded", [], attrs)[0]
    if all(type(x) in (int, float, str, bytes) or issubclass(type(x), np.integer) for x in items):
        try:
            return as_value(draws.seeded_state(seed, **attrs))
        except (TypeError, ValueError) as error:
            recording().numpy_error = error
            raise
    if source == "Random" and not (type(seed) is Scalar and seed.weak):
        raise UnsupportedError("this seed is not a Python integer")
    value = parameter(seed, "iu")
    if value.ndim > (not legacy):
        raise UnsupportedError("this seed has too many axes")
    if value.constant is not None:
        return seeded(source, legacy, value.constant.array.tolist())
    return current().emit("seeded", [value], attrs)[0]


def parameter(x: Any, kinds: str, dtype: Any = None) -> Value:
    """A number, an array or nested lists, whose dtype is of one of these kinds."""
    with convert.front_end(None):
        value = as_value(map_leaves(convert.operand, x))
        if value.dtype.kind not in kinds:
            raise UnsupportedError(f"a parameter has the dtype {value.dtype}")
        return value.weakened(False) if dtype is None else converted(value, dtype)


def converted(value: Value, dtype: Any) -> Value:
    if value.constant is not None:
        return as_value(value.constant.array.astype(dtype))
    return value.weakened(False).astype(dtype)


def require(test: Callable[..., Any], *values: Value) -> None:
    """Give way unless a test of arrays holds everywhere. Python then raises its own error, so the
    test may be stricter than the real one."""
    known = [x.constant.array for x in values if x.constant is not None]
    with convert.front_end(None), np.errstate(all="ignore"):
        holds = test(*(known if len(known) == len(values) else values))
        holds = as_value(np.all(holds) if np.ndim(holds) else holds)
    if truth(holds) is not True:
        checks.check(holds, ValueError, "a parameter of a random draw is out of its range")


def require_size(size: Size) -> None:
    if not nonnegative(size):
        require(lambda n: n >= 0, as_value(size))


def shape_of(size: Any) -> Shape:
    sequence = type(size) in (tuple, list) or (type(size) is Array and size.type.shape)
    items = list(size) if sequence else [size]
    if any(isinstance(n, bool | np.bool) for n in items):
        raise UnsupportedError("a size is a bool")
    return tuple(map(length, items))


def length(n: Any) -> Size:
    size = as_size(n)
    if nonnegative(size):
        return size
    return checks.bind(size, 0, None, 128, ValueError, "negative dimensions are not allowed")


def spread(parameters: Sequence[Value], size: Any) -> tuple[list[Value], Shape]:
    """The parameters, each a scalar or else of the result's shape, and that shape."""
    with convert.front_end(None):
        if size is not None:
            shape = shape_of(size)
        elif arrays := [x for x in parameters if x.shape]:
            shape = call_numpy(np.broadcast_arrays, *arrays)[0].shape
        else:
            shape = ()
        return [_broadcast(x, shape) if x.shape else x for x in parameters], shape


def _broadcast(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else call_numpy(np.broadcast_to, x, shape)


def given_out(drawn: Value, size: Any, python: bool = True, bounds: Bounds | None = None) -> Any:
    """An array if a size was asked for or the parameters have one, or else a number."""
    if size is not None or drawn.shape:
        return convert.result(drawn, scalar=False)
    if drawn.constant is not None:
        return drawn.constant.array.item() if python else drawn.constant.array[()]
    if not python:
        return Scalar(drawn)
    wide = drawn.astype(float) if drawn.dtype.kind == "f" else drawn
    return Scalar(wide.weakened(), None, bounds)
