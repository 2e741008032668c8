"""What a rewritten Numba function calls for its variables, operators, stores and calls.

The list of functions is closed, since Numba has its own version of each, and its own random state.
"""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from saturate.frontend.arrays.dispatch import function_call
from saturate.frontend.control import flow
from saturate.frontend.control.branches import condition
from saturate.frontend.python import numbers
from saturate.frontend.python.jitted import inference
from saturate.frontend.python.jitted.arithmetic import cast, elementwise, in_place, rounded
from saturate.frontend.python.jitted.inference import NumbaType, dtype_of, is_number, numba, type_of
from saturate.frontend.state.convert import real
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array, Mixed, Scalar
from saturate.ir.expr import Expr
from saturate.ir.types import I64

# These compute in the dtype of their result.
_ACCUMULATING = "sum prod mean var std cumsum cumprod trace"
_AS_IN_NUMPY = f"""{_ACCUMULATING} empty zeros ones full empty_like zeros_like ones_like full_like
    eye identity arange linspace array asarray ascontiguousarray copy min max amin amax argmin
    argmax all any dot outer where clip diff sort argsort searchsorted nonzero count_nonzero
    concatenate stack hstack vstack column_stack reshape ravel transpose expand_dims diag roll
    cross real imag shape bincount repeat"""
_METHODS = {*_AS_IN_NUMPY.split(), "astype", "flatten", "fill", "item", "conjugate", "conj"}
_FUNCTIONS = {getattr(np, name) for name in _AS_IN_NUMPY.split()}
_FUNCTIONS |= {np.linalg.norm, np.linalg.solve, np.linalg.inv, np.linalg.det, len}
_SEQUENCES = (range, enumerate, zip, np.ndindex, np.ndenumerate)
# Unlike Python's, Numba's versions of these give NaN or infinity where there is no finite result.
_MATH = {
    getattr(math, name): getattr(np, ours)
    for name, ours in (numbers.PLAIN | numbers.PARTIAL | numbers.GROWING).items()
} | {math.log: np.log, math.hypot: np.hypot, math.pow: np.power, abs: np.abs}
_AS_IN_PYTHON = {math.erf, math.erfc, math.floor, math.ceil, math.trunc, round, complex}
_AS_IN_PYTHON |= {cmath.exp, cmath.sqrt, cmath.phase}


def _has_type(x: Any, kind: NumbaType) -> bool:
    types = numba().types
    kind = kind.type if isinstance(kind, types.Optional) else kind
    if type(x) is Array:
        mine = type_of(x)
        return isinstance(kind, types.Array) and (kind.dtype, kind.ndim) == (mine.dtype, mine.ndim)
    if isinstance(x, tuple):
        alike = isinstance(kind, types.BaseTuple) and len(kind) == len(x)
        return alike and all(map(_has_type, x, kind))
    return not is_number(x) or _is(dtype_of(kind), dtype_of(type_of(x)))


def _is(a: np.dtype | None, b: np.dtype | None) -> bool:
    return a is not None and b is not None and a == b


def converted(x: Any, kind: NumbaType) -> Any:
    """A value as it is once Numba has given it a type."""
    types = numba().types
    kind = kind.type if isinstance(kind, types.Optional) else kind
    if isinstance(kind, types.Omitted):
        return x
    if is_number(x) and (dtype := dtype_of(kind)) is not None:
        return cast(x, dtype)
    if isinstance(x, tuple) and isinstance(kind, types.BaseTuple) and len(kind) == len(x):
        return getattr(type(x), "_make", tuple)(map(converted, x, kind))
    if not _has_type(x, kind):
        raise refusal(f"Numba gives the type {kind} to what would be {type_of(x)} in NumPy")
    return x


def typed(x: Any, kinds: Collection[NumbaType]) -> Any:
    """The same, given all the types that it may have in its statement."""
    if len(kinds) == 1:
        return converted(x, *kinds)
    if kinds and (type(x) is Mixed or not any(_has_type(x, kind) for kind in kinds)):
        raise refusal("this statement has several types for one name; split it")
    return x


def variable(x: Any, kinds: Collection[NumbaType]) -> Any:
    # A counter over a range of int32 is one too. Operators widen it again, so it stays an index.
    counter = type(x) is Scalar and isinstance(x.source, Expr)
    if counter and all(_is(dtype_of(kind), np.dtype(np.int32)) for kind in kinds):
        return x
    return typed(x, kinds)


def operate(name: str, raises: bool, *args: Any) -> Any:
    op = getattr(operator, name)
    if op is operator.matmul:
        return function_call(np.matmul, *map(rounded, args))
    if all(type(x) is tuple for x in args) or all(type(x) is str for x in args):
        return op(*args)
    return elementwise(op, args, raises)


def chain(left: Any, *links: tuple[str, Callable[[], Any]]) -> Any:
    def compared(name: str, a: Any, b: Any) -> Any:
        return rounded(operate(name, False, a, b))

    return flow.compare(left, *((functools.partial(compared, name), x) for name, x in links))


def augmented(name: str, raises: bool, x: Any, value: Any) -> Any:
    if type(x) is Array:
        return in_place(getattr(operator, name), x, value)
    return rounded(operate(name, raises, x, value))


class Elements:
    """The target of `array[key] = value`. Reading it gives what `update` needs for `+=`."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, key: Any) -> tuple[Elements, Any, Any]:
        return self, key, self.array[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(self.array) is Array and (is_number(value) or type(value) is Array):
            value = cast(value, self.array.type.dtype)
        self.array[key] = value


def update(name: str, raises: bool, place: tuple[Elements, Any, Any], value: Any) -> None:
    elements, key, old = place
    elements[key] = augmented(name, raises, old, value)


def _extreme(function: Any, args: tuple[Any, ...]) -> Any:
    def better(a: Any, b: Any) -> Any:
        dtype = dtype_of(inference.context().unify_types(type_of(a), type_of(b)))
        return numbers.extreme(function, cast(a, dtype), cast(b, dtype))

    return functools.reduce(better, args)


def _on_numbers(function: Any, args: tuple[Any, ...]) -> Any:
    if function in (min, max):
        return _extreme(function, args)
    if function is bool:
        return condition(*args)
    chosen = inference.signature(function, *map(type_of, args))
    dtype: Any = dtype_of(chosen.return_type)
    args = tuple(map(converted, args, chosen.args))
    if function is abs and args[0].__class__ is int:
        return abs(args[0])
    if function in _AS_IN_PYTHON:
        return cast(recording().environment.held(function)(*args), dtype)
    if function in _MATH:
        floats = dtype.kind == "f" and function is not abs
        inputs = (cast(x, dtype) if floats else x for x in args)
        if function is math.pow:
            return elementwise(operator.pow, list(inputs), False)
        return cast(function_call(_MATH[function], *inputs), dtype)
    return cast(args[0], dtype)


def _as_in_numpy(
    name: str, function: Callable[..., Any], kinds: Collection[NumbaType], *args: Any, **kwargs: Any
) -> Any:
    if name != "len" and not kinds:
        raise refusal(f"the type that Numba gives to this call of {name} is not known")
    kind = next(iter(kinds), None)
    dtype = dtype_of(getattr(kind, "dtype", kind)) if len(kinds) == 1 else None
    if dtype is not None and name in _ACCUMULATING.split() and type(args[0]) is Array:
        args = cast(args[0], dtype), *args[1:]
    if dtype is not None and name == "where":
        args = args[0], *(cast(x, dtype) for x in args[1:])
    result = function(*args, **kwargs)
    if kinds and not any(_has_type(result, kind) for kind in kinds):
        raise refusal(f"{name} gives another type in Numba than in NumPy")
    return result


def call(
    jitted: Callable[..., Any],
    function: Any,
    kinds: Collection[NumbaType],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`jitted` makes a call of another Numba function."""
    function, held = real(function), recording().environment.held
    ufunc = isinstance(function, np.ufunc) and function is getattr(np, function.__name__, None)
    if ufunc and not (kwargs or function.signature) and len(args) + 1 == function.nargs:
        return elementwise(function, args, False)
    args = tuple(map(rounded, args))
    if inference.is_jitted(function):
        return jitted(function, False, *args, **kwargs)
    if function is abs and type(args[0]) is Array:
        return rounded(elementwise(np.abs, args, False))
    scalar_type = isinstance(function, type) and issubclass(function, np.number | np.bool)
    known = function in _MATH or function in _AS_IN_PYTHON or function in (int, float, bool)
    if args and not kwargs and all(map(is_number, args)):
        if scalar_type:
            return cast(args[0], np.dtype(function))
        if function in (min, max) or known and (function is not round or len(args) == 1):
            return _on_numbers(function, args)
    name = getattr(function, "__name__", type(function).__name__)
    if function in _FUNCTIONS:
        return _as_in_numpy(name, held(function), kinds, *args, **kwargs)
    raise refusal(f"this call of {name} is not supported in a Numba function")


def method(x: Any, name: str, kinds: Collection[NumbaType], /, *args: Any, **kwargs: Any) -> Any:
    def function(this: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(this, name)(*args, **kwargs)

    if name not in _METHODS or not (type(x) is Array or is_number(x)):
        raise refusal(f"the method {name} is not supported in a Numba function")
    return _as_in_numpy(name, function, kinds, x, *map(rounded, args), **kwargs)


def iterated(
    jitted: Callable[..., Any],
    function: Any,
    kinds: Collection[NumbaType],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A call whose result a `for` runs over."""
    if function is numba().prange or function is range:
        return flow.sequence(range, *(cast(rounded(x), I64) for x in args))
    if any(function is known for known in _SEQUENCES):
        return flow.sequence(recording().environment.held(function), *map(rounded, args), **kwargs)
    return rounded(call(jitted, function, kinds, *args, **kwargs))
