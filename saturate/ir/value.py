"""`Value`: the immutable, array-like handle that ops and rules are written with.

Operators, methods and NumPy calls on a Value all go through `NUMPY`, which `saturate.ops` fills.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr, Size, limits
from saturate.ir.index import IndexMap, Shape
from saturate.ir.program import Var
from saturate.ir.types import F64, I64, Tensor, Type, as_dtype

if TYPE_CHECKING:
    from saturate.ir.builder import Builder

F = TypeVar("F", bound=Callable[..., Any])


class _Implementations(dict[Any, Callable[..., Any]]):
    """Functions of `libraries`, which we never import ourselves, are added when first asked for."""

    def __init__(self) -> None:
        self.libraries: dict[str, Callable[[Any], Callable[..., Any] | None]] = {}

    def __contains__(self, function: Any) -> bool:
        if not super().__contains__(function) and callable(function):
            for library, implementation in self.libraries.items():
                members = getattr(sys.modules.get(library), "__dict__", {})
                public = members.get(getattr(function, "__name__", None)) is function
                if public and (found := implementation(function)):
                    self[function] = found
        return super().__contains__(function)


# Our version of each NumPy function and ufunc, of `operator.getitem`, and of each ufunc method,
# keyed by its name and taking the ufunc first.
NUMPY = _Implementations()


def implements(*functions: Any) -> Callable[[F], F]:
    """Register what these NumPy functions do on Values. It takes NumPy's own arguments."""

    def register(fn: F) -> F:
        NUMPY.update(dict.fromkeys(functions, fn))
        return fn

    return register


def call_numpy(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function not in NUMPY:
        name = f"ufunc.{function}" if isinstance(function, str) else function.__name__
        raise UnsupportedError(
            f"{getattr(function, '__module__', 'numpy')}.{name} is not supported"
        )
    return NUMPY[function](*args, **kwargs)


def _operator(ufunc: Any, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        if hasattr(other, "__saturate_call__"):
            return NotImplemented
        result = call_numpy(ufunc, *((other, self) if reflected else (self, other)))
        return result.weakened() if self.weak and is_weak(other) else result

    return apply


def _unary(ufunc: Any) -> Callable[[Value], Value]:
    def apply(self: Value) -> Value:
        result = call_numpy(ufunc, self)
        return result.weakened() if self.weak else result

    return apply


def _method(function: Any) -> Callable[..., Value]:
    return lambda self, *args, **kwargs: call_numpy(function, self, *args, **kwargs)


class Value:
    """A value of the program being built.

    A `weak` value stands for a Python scalar, and promotes like one. `constant` is its data, if
    that is known. `converted` may hold the same number in other dtypes, to spare a cast, and
    `bounds` the least and the greatest value of an integer, to spare a check.
    """

    __slots__ = ("bounds", "builder", "constant", "converted", "var", "weak")

    def __init__(self, var: Var, builder: Builder, weak: bool = False) -> None:
        self.var, self.builder, self.weak = var, builder, weak
        self.constant: Tensor | None = None
        self.bounds: tuple[int, int] | None = None
        self.converted: dict[np.dtype, Value] | None = None

    def weakened(self, weak: bool = True) -> Value:
        value = Value(self.var, self.builder, weak)
        value.constant, value.converted, value.bounds = self.constant, self.converted, self.bounds
        return value

    @property
    def type(self) -> Type:
        return self.var.type

    @property
    def dtype(self) -> np.dtype:
        return self.var.type.dtype

    @property
    def shape(self) -> Shape:
        return self.var.type.shape

    @property
    def ndim(self) -> int:
        return len(self.var.type.shape)

    @property
    def size(self) -> Size:
        return self.var.type.size

    @property
    def T(self) -> Value:
        return self.transpose()

    @property
    def mT(self) -> Value:
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Value:
        return call_numpy(np.real, self)

    @property
    def imag(self) -> Value:
        return call_numpy(np.imag, self)

    def astype(self, dtype: Any) -> Value:
        return call_numpy(np.astype, self, dtype)

    def reshape(self, *shape: Any) -> Value:
        return call_numpy(np.reshape, self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *order: Any) -> Value:
        return call_numpy(np.transpose, self, order[0] if len(order) == 1 else order or None)

    def __getitem__(self, key: Any) -> Value:
        return call_numpy(operator.getitem, self, key)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.constant is None:
            raise UnsupportedError("Python needs the data of an array that is not computed yet")
        return np.array(self.constant.array, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return call_numpy(ufunc, *args, **kwargs)
        return call_numpy(method, ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_numpy(function, *args, **kwargs)

    def __repr__(self) -> str:
        return f"Value({self.type})"

    __hash__ = None  # type: ignore[assignment]
    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __and__, __rand__ = _operator(np.bitwise_and), _operator(np.bitwise_and, True)
    __or__, __ror__ = _operator(np.bitwise_or), _operator(np.bitwise_or, True)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _operator(np.bitwise_xor, True)
    __lshift__, __rlshift__ = _operator(np.left_shift), _operator(np.left_shift, True)
    __rshift__, __rrshift__ = _operator(np.right_shift), _operator(np.right_shift, True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    max, min, any, all = _method(np.max), _method(np.min), _method(np.any), _method(np.all)
    argmax, argmin, std = _method(np.argmax), _method(np.argmin), _method(np.std)
    cumsum, cumprod, clip = _method(np.cumsum), _method(np.cumprod), _method(np.clip)
    swapaxes, squeeze, ravel = _method(np.swapaxes), _method(np.squeeze), _method(np.ravel)
    diagonal, trace, conj = _method(np.diagonal), _method(np.trace), _method(np.conjugate)


def is_weak(x: Any) -> bool:
    return x.weak if isinstance(x, Value) else type(x) in (bool, int, float, complex, Expr)


def as_value(x: Any, dtype: Any = None) -> Value:
    """A Value for an array, a scalar, a size or a nested list, converted to `dtype` if given.

    This is `np.asarray`: unlike `astype`, it refuses a Python number that the dtype cannot hold.
    """
    from saturate.ir.builder import current, emit

    size = x if isinstance(x, Expr) else None
    if isinstance(x, np.generic | np.ndarray) and x.dtype.kind == "c" and dtype is not None:
        x = as_value(x)  # `astype` knows what to do about NumPy's ComplexWarning
    elif isinstance(x, Expr):
        x = emit("iota", map=IndexMap((), (x,))).weakened()
    elif hasattr(type(x), "__saturate_value__"):  # a parameter
        x = x.__saturate_value__()
    elif isinstance(x, list | tuple) and _holds_values(x):
        x = call_numpy(np.stack, [as_element(item, dtype) for item in x])
    if isinstance(x, Value):
        if dtype is None:
            return x
        if x.converted and np.dtype(dtype) in x.converted:
            return x.converted[np.dtype(dtype)]
        return (_python_number(x, as_dtype(dtype), size) if x.weak else x).astype(dtype)
    with np.errstate(all="ignore"):
        value = current().constant(Tensor(np.asarray(x, dtype)))
    return value.weakened() if dtype is None and is_weak(x) else value


def _python_number(x: Value, dtype: np.dtype, size: Expr | None) -> Value:
    """A Python number, which may be a `size`, as NumPy takes it on its way to `dtype`."""
    if x.constant is not None and not x.shape:
        return as_value(x.constant.array.item(), dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise TypeError(f"a Python complex number cannot be converted to {dtype}")
    if x.dtype.kind == "i" and dtype in (np.float32, np.complex64):
        # It goes by way of a Python float, and so is rounded twice beyond 2^53.
        small = size is not None and all(abs(end or 0) <= 2**53 for end in limits(size))
        return x if small else x.astype(F64)
    return _in_range(x, dtype, size) if dtype.kind in "iu" else x


def _in_range(x: Value, dtype: np.dtype, size: Expr | None = None) -> Value:
    """`x`, with a check that an integer dtype can hold it."""
    from saturate.ir import checks

    if x.shape or x.dtype.kind == "c" or np.can_cast(x.dtype, dtype):
        return x
    if x.constant is not None:
        return as_value(x.constant.array.item(), dtype)
    least, most, (low, high) = np.iinfo(dtype).min, np.iinfo(dtype).max, x.bounds or limits(size)
    if x.dtype.kind == "f":
        wide = x.astype(F64)
        fits = (wide > min(least - 1.0, np.nextafter(least, -np.inf))) & (wide < most + 1.0)
        checks.check(fits, OverflowError, f"a float is out of bounds for {dtype}")
    elif x.dtype == np.uint64:
        checks.check(x <= most, OverflowError, f"an integer is out of bounds for {dtype}")
    elif low is None or low < least or (dtype.itemsize < 8 and (high is None or high > most)):
        message = f"Python integer {{}} out of bounds for {dtype}"
        checks.bind(x.astype(I64), least, min(most, 2**63 - 1), 0, OverflowError, message)
    return x


def as_element(x: Any, dtype: Any) -> Value:
    """`as_value` for an item of a list, or for what is assigned to an element or a slice.

    There NumPy also refuses one of its own scalars that a signed integer dtype cannot hold.
    """
    if dtype is not None and not is_weak(x) and np.dtype(dtype).kind == "i":
        x = _in_range(as_value(x), as_dtype(dtype)) if isinstance(x, Value | np.number) else x
    return as_value(x, dtype)


def _holds_values(x: Any) -> bool:
    return (
        any(map(_holds_values, x)) if isinstance(x, list | tuple) else isinstance(x, Value | Expr)
    )


Expr.as_scalar = as_value
