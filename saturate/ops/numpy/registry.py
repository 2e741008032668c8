"""How a NumPy function is registered, and how its array and axis arguments are read."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from saturate.ir.errors import UnsupportedError
from saturate.ir.value import Value, as_value, implements, is_weak

T = TypeVar("T")

# The functions that are registered here, and those of them that are built around a library call.
PROVIDED: dict[Any, Callable[..., Any]] = {}
LIBRARY: set[Any] = set()

NO_VALUE: Any = np._NoValue


def array(x: Any, dtype: Any = None) -> Value:
    """`np.asarray`: the result promotes as an array does, even if `x` is a Python scalar."""
    value = as_value(x, dtype)
    return value.weakened(False) if value.weak else value


def array_only(x: Any) -> Value:
    """Like `array`, where NumPy gives another type for a Python number than for an array."""
    if is_weak(x):
        raise UnsupportedError("this function is compiled only for arrays, not Python's numbers")
    return array(x)


def register(fn: Callable[..., Any], *functions: Any) -> None:
    implements(*functions)(fn)
    PROVIDED.update(dict.fromkeys(functions, fn))


def provides(
    *functions: Any, library: bool = False
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Register a function that has NumPy's parameters, in NumPy's order.

    An argument annotated `Value` is converted to one. An argument that has no parameter, or whose
    parameter is annotated `None`, is refused.
    """

    def decorate(fn: Callable[..., T]) -> Callable[..., T]:
        code, hints = fn.__code__, fn.__annotations__
        positional = code.co_varnames[: code.co_argcount]
        title = getattr(functions[0], "__name__", functions[0])

        def read(name: str, x: Any) -> Any:
            hint = hints.get(name)
            if hint is None or (hint == "None" and x is not None):
                raise UnsupportedError(f"the `{name}` argument of {title} is not supported")
            return array(x) if hint == "Value" or (hint == "Value | None" and x is not None) else x

        @functools.wraps(fn)
        def call(*args: Any, **kwargs: Any) -> T:
            rest = args[len(positional) :]
            if rest and not code.co_flags & inspect.CO_VARARGS:
                raise UnsupportedError(f"{title} with {len(args)} arguments is not supported")
            named = {k: read(k, x) for k, x in kwargs.items() if not _says_nothing(k, x)}
            return fn(*map(read, positional, args), *rest, **named)

        register(call, *functions)
        LIBRARY.update(functions if library else ())
        return call

    return decorate


def _says_nothing(name: str, x: Any) -> bool:
    if name == "device":
        return x in (None, "cpu")
    return x is NO_VALUE or (name in ("like", "out") and x is None)


def as_axis(axis: Any, ndim: int) -> int:
    return normalize_axis_index(operator.index(axis), ndim)


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes that an `axis` argument names, in its order; None is all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def sample(x: Value) -> np.ndarray:
    """One element with the rank and dtype of `x`, on which NumPy shows its own typing rules."""
    return np.ones((1,) * x.ndim, x.dtype)


def inexact(x: Value) -> Value:
    """`x`, as float64 if it holds integers or booleans."""
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def known(x: Any) -> Any:
    """The data of a constant Value; anything else as it is."""
    return x.constant.array[()] if isinstance(x, Value) and x.constant is not None else x
