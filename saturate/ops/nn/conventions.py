"""What the neural-network ops share: their precision, their axes and their gradient ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from saturate.ir import primitives
from saturate.ir.composite import Composite, composite
from saturate.ir.index import IndexMap, Shape
from saturate.ir.types import F32, F64
from saturate.ir.value import Value

Axes: TypeAlias = "int | Sequence[int] | None"


def widened(x: Value) -> Value:
    """`x` in the precision that is computed in: float32 for float16, float64 for integers."""
    if x.dtype.kind == "c":
        raise TypeError(f"this op takes real numbers, not {x.dtype}")
    return x.astype(F64 if x.dtype.kind != "f" else np.promote_types(x.dtype, F32))


def narrowed(result: Value, x: Value) -> Value:
    """A result that was computed from `widened(x)`, in the precision of `x`."""
    return result.astype(x.dtype if x.dtype.kind == "f" else F64)


def axes_of(x: Value, axis: Axes) -> tuple[int, ...]:
    """None and () mean every axis. A scalar has the axes 0 and -1, which reduce nothing."""
    if axis is None or axis == ():
        return tuple(range(x.ndim))
    return normalize_axis_tuple(axis, max(x.ndim, 1))[: x.ndim]


def reshaped(x: Value, shape: Shape) -> Value:
    return primitives.view(x, IndexMap.reshape(x.shape, shape))


def reduced(x: Value, combine: str, axis: Axes, keepdim: bool = True) -> Value:
    """A reduction that keeps the dtype and accepts an empty axis."""
    over = axes_of(x, axis)
    result = primitives.reduce(x, combine, over) if over else x
    return restored(result, x, axis) if keepdim else result


def restored(result: Value, x: Value, axis: Axes) -> Value:
    """A reduction of `x`, with one element along each reduced axis."""
    over = axes_of(x, axis)
    return reshaped(result, tuple(1 if i in over else n for i, n in enumerate(x.shape)))


def summed_to(x: Value, shape: Shape) -> Value:
    """The inverse of broadcasting from `shape`, for cotangents."""
    over = [i for i, n in enumerate((1,) * (x.ndim - len(shape)) + shape) if n == 1]
    return reshaped(x.sum(tuple(over)) if over else x, shape)


def choose(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")


def gradient_op(forward: Composite, *wrt: str) -> Callable[[Callable[..., Any]], Composite]:
    """Declare a composite op that is the backward rule of `forward`.

    By name, it takes any arguments of `forward`, its result `out` and the cotangent `out_grad`.
    It returns the cotangents of those of `wrt` that were given; by default, that of `x`.
    """

    def declare(fn: Callable[..., Any]) -> Composite:
        backward = composite(fn)

        @forward.gradient
        def rule(out_grad: Value, out: Value, **arguments: Any) -> dict[str, Value]:
            known = {"out_grad": out_grad, "out": out, **arguments}
            results = backward(*(known[name] for name in inspect.signature(fn).parameters))
            if not wrt:
                return {"x": results}
            given = [name for name in wrt if arguments[name] is not None]
            return dict(zip(given, results, strict=True))

        return backward

    return declare
