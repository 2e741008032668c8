"""Between what the user's code holds and the Values that ops are written on."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.state.proxies import Proxy, value_of
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import (
    Array,
    Deferred,
    Scalar,
    as_size,
    in_traced_code,
    is_traced,
    settled,
)
from saturate.ir.builder import current
from saturate.ir.composite import FRONT_END
from saturate.ir.errors import UnsupportedError, from_signal
from saturate.ir.expr import Expr, hint
from saturate.ir.program import symbols_in
from saturate.ir.types import I64
from saturate.ir.value import Value, as_element, as_value, call_numpy
from saturate.ops.numpy.warning import HEEDED


class StandIn(type):
    """The type of a class that takes the place of `real`, so that calling it can be traced."""

    _real: type
    _construct: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._construct(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls._real)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(real(other), cls._real)

    def __eq__(cls, other: object) -> bool:
        return cls._real == real(other)

    def __hash__(cls) -> int:
        return hash(cls._real)

    def __getattr__(cls, name: str) -> Any:
        if name == "dtype" and not in_traced_code(1):  # how NumPy takes any object for a dtype
            return np.dtype(cls._real)
        return getattr(cls._real, name)

    def __getitem__(cls, key: Any) -> Any:
        return cls._real[map_leaves(real, key)]  # type: ignore[index]

    def __repr__(cls) -> str:
        return repr(cls._real)


def stand_in(real_class: type, construct: Callable[..., Any]) -> StandIn:
    members = {"_real": real_class, "_construct": staticmethod(construct)}
    members |= {"__module__": real_class.__module__, "__doc__": real_class.__doc__}
    return StandIn(real_class.__name__, (), members)


class Replacement:
    """A function that takes the place of a library's, and otherwise looks like it."""

    __slots__ = ("__weakref__", "_real", "_substitute")

    def __init__(self, original: Any, substitute: Callable[..., Any]) -> None:
        self._real, self._substitute = original, substitute

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._substitute(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        if name in ("_real", "_substitute") or (name == "__class__" and not in_traced_code(1)):
            return object.__getattribute__(self, name)
        return recording().environment.library_attribute(self._real, name)

    def __repr__(self) -> str:
        return repr(self._real)

    def __eq__(self, other: object) -> bool:
        return self._real is real(other)

    def __hash__(self) -> int:
        return hash(self._real)


def real(x: Any) -> Any:
    """The class, function or enumerated number that `x` stands in for; anything else as it is."""
    if type(x) is StandIn or type(x) is Replacement:
        return x._real
    return value_of(x) if issubclass(type(x), Proxy) else x


def operand(x: Any) -> Any:
    """One leaf of an op's arguments."""
    if type(x) is Array:
        return x.read()
    if type(x) is Scalar:
        x = settled(x)
        return x if type(x) is not Scalar else x.source if x.fits is None else x.read()
    if issubclass(type(x), Deferred):
        return map_leaves(operand, x.operand())
    return x.copy() if type(x) is np.ndarray else real(x)


def sized(x: Any) -> Any:
    """Like `operand`, where an integer argument may well be an axis, a shape or an index."""
    x = settled(x)
    if type(x) is Scalar and x.term and x.type.dtype.kind in "iu":
        size = as_size(x)
        return size if x.weak else operand(x)
    return operand(x)


def specialized(x: Any) -> Any:
    """Like `operand`, with scalar arguments as constants."""
    return x.concrete() if type(x) is Scalar and x.term else operand(x)


def order_of(x: np.ndarray) -> tuple[int, ...]:
    """The axes of a real array, from the one with the longest stride."""
    return tuple(np.argsort([-abs(step) for step in x.strides], kind="stable").tolist())


def result(x: Any, scalar: bool = True) -> Any:
    """One leaf of an op's results. Without axes it is a `scalar`, or else a 0-d array."""
    plain = type(x) is np.ndarray or issubclass(type(x), np.generic)
    if (plain and x.dtype.kind not in "biufc") or (issubclass(type(x), np.ndarray) and not plain):
        raise refusal(f"a {type(x).__name__} of dtype {x.dtype} cannot be compiled")
    if type(x) is np.ndarray:
        return Array.new(as_value(x.copy()), order_of(x))
    if type(x) is Value and (x.shape or not scalar):
        return Array.new(x, tuple(range(x.ndim)))
    return Scalar(x) if type(x) is Value or type(x) is Expr else x


@contextlib.contextmanager
def front_end(call: Callable[..., Any] | None) -> Iterator[None]:
    token = FRONT_END.set(call)
    try:
        yield
    finally:
        FRONT_END.reset(token)


_TRANSFORMED: ContextVar[bool] = ContextVar("transformed", default=False)


@contextlib.contextmanager
def transformed() -> Iterator[None]:
    """Around a function that is only ever traced, as for `grad`, and so never warns."""
    token = _TRANSFORMED.set(True)
    try:
        yield
    finally:
        _TRANSFORMED.reset(token)


def repeated() -> bool:
    """Whether the code is traced for a transformation, which may run its ops several times."""
    return _TRANSFORMED.get()


@contextlib.contextmanager
def heeding_warnings() -> Iterator[None]:
    """Inside, a call for which NumPy would warn is left to Python, if there is any to run it."""
    token = HEEDED.set(recording().guarded and not _TRANSFORMED.get())
    try:
        yield
    finally:
        HEEDED.reset(token)


def converted(x: Any, dtype: np.dtype | None) -> Value:
    """What an assignment to an array of `dtype` makes of `x`."""
    convert = as_value if type(x) in (Array, Value) else as_element
    with heeding_warnings(), front_end(None):
        return convert(map_leaves(operand, x), dtype)


def on_values(fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a function on Values with traced arguments, and give traced results."""
    args, kwargs = map_leaves(operand, (tuple(args), kwargs))
    with front_end(None):
        results = fn(*args, **kwargs)
    return map_leaves(result, results)


def compute(
    function: Any,
    args: Any,
    kwargs: Any,
    convert: Callable[[Any], Any] = sized,
    real_fn: Any = None,
) -> Any:
    """Our version of a NumPy function, on the Values of traced arguments.

    If that fails, the arguments are made more concrete step by step. NumPy then has the last word
    on whether the call is wrong or merely unsupported.
    """
    recording().spend(len(current().ops))
    token = FRONT_END.set(None)
    try:
        values = map_leaves(convert, args)
        named = {k: map_leaves(convert, kwargs[k]) for k in kwargs}
        with heeding_warnings():
            return call_numpy(function, *values, **named)
    except Exception as error:
        if from_signal(error):
            raise
        problem = error
    finally:
        FRONT_END.reset(token)
    traced = [x for x in leaves((args, kwargs)) if is_traced(x)]
    if convert is not specialized and any(type(x) is Scalar and x.term for x in traced):
        return compute(function, args, kwargs, specialized, real_fn)
    raise diagnosis(problem, real_fn or function, args, kwargs)


_LARGEST_GUESS = 1 << 24  # elements. A product of guessed sizes may not fit in memory


def ordinary_data(shape: tuple[int, ...], dtype: np.dtype, zeros: bool) -> np.ndarray:
    """Masks select everything and square matrices are invertible, or else indices are `zeros`."""
    if dtype.kind == "b" or zeros:
        return np.full(shape, dtype.kind not in "iu", dtype)
    data = np.asarray(np.random.default_rng(0).random(shape))
    if dtype.kind in "iu":
        data = np.asarray(data.round())
    if len(shape) > 1 and shape[-1] == shape[-2]:
        data += shape[-1] * np.eye(shape[-1])
    return data.astype(dtype)


def example(x: Any, zeros: bool = True) -> Any:
    """Something of the same type that NumPy accepts. Unknown data is `zeros`, or else ordinary."""
    if not is_traced(x):
        return real(x)
    if type(x) is Scalar and (x.term or isinstance(x.source, Expr)):
        return x.term.example if x.term else hint(x.source)  # type: ignore[arg-type]
    constant, dtype, shape = x.read().constant, x.type.dtype, tuple(map(hint, x.type.shape))
    if constant:
        data = constant.array
    else:
        data = np.zeros((), dtype) if zeros else ordinary_data(shape, dtype, zeros=False)
    if type(x) is Array:
        return np.array(np.broadcast_to(data, shape))
    return data.item() if x.weak else data[()]


def _error_on_examples(function: Any, args: Any, kwargs: Any, zeros: bool) -> Exception | None:
    args, kwargs = map_leaves(lambda x: example(x, zeros), (args, kwargs))
    try:
        with np.errstate(all="ignore"):
            function(*args, **kwargs)
    except Exception as error:
        if from_signal(error):
            raise
        return error.with_traceback(None)
    return None


def diagnosis(problem: Exception, function: Any, args: Any, kwargs: Any) -> Exception:
    """What NumPy raises for such a call, or else that we cannot compile it."""
    if isinstance(problem, UnsupportedError) or from_signal(problem):
        return problem
    # Examples have guessed sizes in place of symbols, and NumPy may accept the real ones.
    found = list(leaves((args, kwargs)))
    guessed = any(type(x) is Array and symbols_in(x.type) for x in found)
    if any(issubclass(type(real(x)), Proxy | types.FunctionType | types.MethodType) for x in found):
        name = getattr(function, "__name__", function)
        return UnsupportedError(f"{name} is not supported on objects and functions")
    if guessed and any(type(x) is Array and hint(x.type.size) > _LARGEST_GUESS for x in found):
        return UnsupportedError(f"this call is not supported with these arguments ({problem})")
    error = _error_on_examples(function, args, kwargs, zeros=True)
    other = error and _error_on_examples(function, args, kwargs, zeros=False)
    if error and type(error) is type(other):  # or else the made-up data is its cause
        numbers = [x for x in found if type(x) is Scalar]
        guessed = guessed or any(isinstance(x.source, Expr) and not x.term for x in numbers)
        if not guessed and repr(error) == repr(other):
            for term in (x.term for x in numbers if x.term):
                recording().pin(term)
            recording().numpy_error = error
        return error
    name = getattr(function, "__name__", function)
    unsupported = UnsupportedError(f"{name} is not supported with these arguments ({problem})")
    unsupported.__cause__ = problem
    return unsupported


def check_fits(x: Any, dtype: np.dtype) -> None:
    """NumPy refuses a Python integer that the dtype cannot hold."""
    if type(x) is Scalar and x.weak and x.type.dtype == I64 != dtype and dtype.kind in "iu":
        as_value(operand(x), dtype)
