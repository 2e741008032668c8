"""What the user's code holds in place of arrays and scalars. `methods.py` adds NumPy's API."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from saturate.frontend import layout
from saturate.frontend.constants import AFFORDABLE, CHEAP, data_of
from saturate.frontend.layout import Layout, Order
from saturate.frontend.memory import Storage
from saturate.frontend.recording import RECORDING, Term, recording, refusal
from saturate.ir import expr, primitives
from saturate.ir.builder import current
from saturate.ir.expr import Expr, Size
from saturate.ir.index import IndexMap, Shape
from saturate.ir.types import I64, Type
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.history import bind_once
from saturate.ops.numpy.scattering import update_view
from saturate.ops.numpy.sizes import as_int64

PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
NUMBERS = frozenset(PYTHON_TYPES.values())

TOO_LARGE = "a Python integer outgrew 64 bits, which compiled code cannot follow"

# Sizes made from integer arguments stay below this, so that sums of two cannot overflow.
_LARGEST_COUNT = 2**61


class Traced:
    """An array or a scalar whose data is computed only when the program runs."""

    __slots__ = ()

    @property
    def type(self) -> Type:
        raise NotImplementedError

    def read(self) -> Value:
        """What it holds at this point of the trace."""
        raise NotImplementedError

    def concrete(self, purpose: str = "Python needs the value of") -> Any:
        """The real thing, if it follows from constants and from arguments that can be guarded."""
        data = data_of(self.read())
        if data is None:
            raise refusal(f"{purpose} an array that is not computed yet")
        return data

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self.__class__, name):
            raise refusal(f"{self.__class__.__name__}.{name} is not supported")
        raise AttributeError(f"'{self.__class__.__name__}' object has no attribute {name!r}")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        array = np.array(self.concrete("code that is not traced needs the data of"), dtype)
        array.flags.writeable = False  # a write would not reach us
        return array

    def __bool__(self) -> bool:
        decided = truth(self, AFFORDABLE)
        if isinstance(decided, Value):
            raise refusal(
                "Python needs a condition that depends on data; use np.where, or an `if` or"
                " `while` statement in a function whose source is in a file"
            )
        return decided

    def __index__(self) -> int:
        return operator.index(self.concrete())

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __complex__(self) -> complex:
        return complex(self.concrete())

    def __format__(self, spec: str) -> str:
        return format(self.concrete("formatting needs the value of"), spec)

    def __str__(self) -> str:
        return format(self) if RECORDING.get() else repr(self)

    def __repr__(self) -> str:
        if RECORDING.get():
            return repr(self.concrete("formatting needs the value of"))
        return f"<traced {self.type}>"

    def __reduce__(self) -> Any:
        raise refusal("an array that is not computed yet cannot be pickled")


class Array(Traced):
    """An ndarray: a `map` into a block of memory, or the whole block.

    `layout` is None where NumPy's strides for it are unknown. `origin` is the read that gave the
    caller's array which this is, or is a view of.
    """

    __slots__ = ("_last", "layout", "map", "origin", "storage", "writeable")

    def __init__(self, storage: Storage, layout: Layout | None, map: IndexMap | None = None):
        self.storage, self.layout, self.map = storage, layout, map
        self.origin: int | None = None
        self.writeable: bool | None = True  # None: it is, but its elements may overlap
        self._last: tuple[Value, Value] | None = None

    @staticmethod
    def new(value: Value, order: Order | None) -> Array:
        """An array with memory of its own; None is an unknown order."""
        value = value.weakened(False) if value.weak else value
        order = tuple(range(value.ndim)) if value.ndim < 2 else order
        strides = None if order is None else layout.dense(value.shape, order, value.dtype.itemsize)
        return Array(Storage(value, order), strides)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.ndarray

    @property
    def type(self) -> Type:
        whole = self.storage.value.type
        return whole if self.map is None else Type(whole.dtype, self.map.shape)

    def is_dense(self, order: Order | None = None) -> bool:
        """Whether it is known to be contiguous in this order, or else in its own."""
        dtype, shape = self.type
        order = tuple(range(len(shape))) if order is None else order
        return bool(self.layout and layout.is_dense(shape, self.layout, order, dtype.itemsize))

    def through(self, map: IndexMap, writeable: bool | None = True) -> Array:
        composed = map if self.map is None else map.through(self.map)
        whole = composed.is_identity(self.storage.value.shape)
        strides = self.layout and layout.viewed(self.layout, map)
        view = Array(self.storage, strides, None if whole else composed)
        view.origin, view.writeable = self.origin, self.writeable and writeable
        return view

    def read(self) -> Value:
        whole = self.storage.load()
        if self.map is None:
            return whole
        if not self._last or self._last[0] is not whole or self._last[1].builder is not current():
            self._last = whole, primitives.view(whole, self.map)
        return self._last[1]

    def write(self, value: Value) -> None:
        """Store a value of this array's type."""
        if self.origin is not None and self.writeable:
            self.writeable = recording().inputs.may_write(self.origin)
        if self.writeable is None:
            raise refusal("a write to a view whose elements may overlap is not supported")
        if not self.writeable:
            raise numpy_error(ValueError("assignment destination is read-only"))
        value = value.weakened(False) if value.weak else value
        if self.map is not None:
            value = update_view(self.storage.load(), value, self.map)
        self.storage.store(value)

    def __len__(self) -> int:
        if not self.type.shape:
            raise TypeError("len() of unsized object")
        return operator.index(self.type.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (operator.getitem(self, i) for i in range(len(self)))

    __hash__ = None  # type: ignore[assignment]


class Scalar(Traced):
    """A NumPy scalar or, if its value is weak, a Python number.

    An integer that is a size or a loop's counter is held as an `Expr`. One that follows from
    scalar arguments has a `term`, so Python may look at it under a guard. One that may have
    wrapped around has the condition that it `fits`.
    """

    __slots__ = ("fits", "source", "term")

    def __init__(self, source: Value | Expr, term: Term | None = None) -> None:
        self.source, self.term = source, term
        self.fits: Value | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return PYTHON_TYPES[self.type.dtype.kind] if self.weak else self.type.dtype.type

    @property
    def weak(self) -> bool:
        return isinstance(self.source, Expr) or self.source.weak

    @property
    def type(self) -> Type:
        return Type(I64, ()) if isinstance(self.source, Expr) else self.source.type

    def read(self) -> Value:
        if self.fits is not None:
            bind_once(self.fits, 1, 1, 1, OverflowError, TOO_LARGE)
        return as_value(self.source)

    def concrete(self, purpose: str = "Python needs the value of") -> Any:
        if self.term:
            return recording().pin(self.term)
        if isinstance(self.source, Expr):
            recording().specialize(self.source.variables)
            if not self.source.variables <= current().root.argument_symbols:
                raise refusal(f"{purpose} an index or a size that is known only at run time")
            return operator.index(self.source)
        if self.fits is not None and not truth(self.fits, AFFORDABLE):
            raise refusal(TOO_LARGE)
        data = super().concrete(purpose)
        return data.item() if self.weak else data[()]

    def __hash__(self) -> int:
        return hash(self.concrete())


def is_traced(x: Any) -> bool:
    return type(x) is Array or type(x) is Scalar


def is_python_number(x: Any) -> bool:
    return type(x) in NUMBERS or (type(x) is Scalar and x.weak)


def as_python(size: Size) -> Any:
    """A size as the user's code sees it."""
    return Scalar(size) if isinstance(size, Expr) else size


def python_shape(shape: Shape) -> tuple[Any, ...]:
    return tuple(map(as_python, shape))


def term_of(x: Any) -> Term | None:
    if type(x) is Scalar:
        return x.term
    return Term(x, frozenset()) if type(x) in NUMBERS or issubclass(type(x), np.generic) else None


def settled(x: Any) -> Any:
    """A scalar whose arguments are all specialized on, as its value; an argument that gives an
    array's symbolic size, as that size; anything else as it is."""
    if type(x) is not Scalar or not x.term:
        return x
    if x.term.reads <= recording().pinned:
        return x.term.example
    if x.term.fn is None and type(x.term.example) is int:
        size = recording().inputs.size_given_by(min(x.term.reads))
        return x if size is None else Scalar(size)
    return x


def as_size(x: Any, count: bool = False) -> Size:
    """An integer as an expression.

    An argument is specialized on until it has been seen to change, unless it is only a loop's
    `count`.
    """
    x = settled(x)
    if not is_traced(x):
        return operator.index(x)
    if x.type.shape or x.type.dtype.kind not in ("bi" if is_python_number(x) else "iu"):
        name = x.__class__.__name__
        raise numpy_error(TypeError(f"'{name}' object cannot be interpreted as an integer"))
    term = term_of(x)
    if type(x) is Scalar and isinstance(x.source, Expr):
        return x.source
    if term and not count and not term.reads & recording().varying:
        return operator.index(x)
    if not term and data_of(x.read(), CHEAP) is not None:
        return operator.index(x)
    if not term:
        return bind_once(as_int64(x.read()), None, None, 128)
    # The sign is worth a guard, since indices and slices need to know it.
    negative = recording().decide(
        Term.of(term.example < 0, operator.lt, (term, Term(0, frozenset())))
    )
    low, high = (-_LARGEST_COUNT, -1) if negative else (0, _LARGEST_COUNT)
    typical = int(term.example) if negative else max(int(term.example), 64)
    size = bind_once(x.read().astype(I64), low, high, typical, OverflowError, "{} is too large")
    recording().counts.update(dict.fromkeys(expr.variables(size), term.reads))  # type: ignore[arg-type]
    return size


def truth(x: Any, budget: int = CHEAP) -> bool | Value:
    """`bool(x)`, or a boolean scalar if that is known only at run time."""
    if type(x) is Value:
        x = Array.new(x, None)
    if not is_traced(x):
        return bool(x)
    if type(x) is Scalar and x.term:
        return recording().decide(x.term)
    size = x.source if type(x) is Scalar else None
    if isinstance(size, Expr) and size.variables <= current().root.argument_symbols:
        return bool(size)
    value = x.read()
    if not expr.equal(value.size, 1):
        raise numpy_error(
            ValueError(
                "The truth value of an array with more than one element is ambiguous."
                " Use a.any() or a.all()"
                if value.size
                else "The truth value of an empty array is ambiguous."
            )
        )
    data = data_of(value, budget)
    return value.reshape(()).astype(bool) if data is None else bool(data)


def numpy_error(error: Exception) -> Exception:
    """Mark an error as the one that the plain function would raise."""
    recording().numpy_error = error
    return error
