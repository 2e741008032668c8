"""What the user's code holds in place of arrays and scalars. `methods.py` adds NumPy's API."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from saturate.frontend.state import bounds, layout, packing
from saturate.frontend.state.bounds import INT64, LARGEST_SIZE, Bounds
from saturate.frontend.state.constants import AFFORDABLE, CHEAP, data_of
from saturate.frontend.state.layout import Order, Strides
from saturate.frontend.state.memory import Memory
from saturate.frontend.state.recording import RECORDING, GuardedScalar, recording, refusal
from saturate.ir import expr, scalar
from saturate.ir.builder import at_run_time, current
from saturate.ir.errors import Obstacle, UnsupportedError
from saturate.ir.expr import Expr, Size
from saturate.ir.index import IndexMap, Shape
from saturate.ir.numbering import bind_once, history
from saturate.ir.types import BOOL, I64, Type
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.sizes import as_int64

PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
NUMBERS = frozenset(PYTHON_TYPES.values())

_OF_MEMORY_MAPS = ("filename", "offset", "mode", "_mmap")

TOO_LARGE = "a Python integer outgrew 64 bits, which compiled code cannot follow"


def in_traced_code(depth: int) -> bool:
    """Whether the function that is `depth` calls above the caller is the user's."""
    return "__saturate__" in sys._getframe(depth + 1).f_builtins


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
            raise refusal(f"{purpose} an array that is not computed yet", None, Obstacle.DATA)
        return data

    def __getattribute__(self, name: str) -> Any:
        """The user's code finds only the attributes of the real type."""
        if "__saturate__" in sys._getframe(1).f_builtins and not hasattr(self.__class__, name):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def __dir__(self) -> list[str]:
        return dir(self.__class__)

    def __getattr__(self, name: str) -> Any:
        mapped = issubclass(self.__class__, np.memmap) and name in _OF_MEMORY_MAPS
        if (
            mapped
            or hasattr(self.__class__, name)
            and (in_traced_code(1) or not name.startswith("_"))
        ):
            raise refusal(f"{self.__class__.__name__}.{name} is not supported")
        error = AttributeError(f"'{self.__class__.__name__}' object has no attribute {name!r}")
        raise numpy_error(error) if in_traced_code(1) else error

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        array = np.array(self.concrete("code that is not traced needs the data of"), dtype)
        array.flags.writeable = False  # a write would not reach us
        return array

    def __bool__(self) -> bool:
        decided = truth(self, AFFORDABLE)
        if isinstance(decided, Value):
            raise refusal(
                "Python needs a condition that depends on data",
                None,
                Obstacle.DATA,
                "use np.where, or an `if` statement in a function whose source is in a file",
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


class PerhapsMapped(np.memmap):
    """The class of an array that NumPy may give as a memory map or as a plain array."""


UNKNOWN_CLASS = "this array may or may not be an np.memmap; convert it with np.asarray()"


class Array(Traced):
    """An ndarray: a `map` into a block of memory, or the whole block.

    `layout` is None where NumPy's strides for it are unknown. If only its gaps are, `rough` has
    strides that put its axes in the right order. `origin` is the read that gave the caller's array
    which this is, or is a view of. `kind` is its class. Elements that are `packed` have that dtype,
    and not the memory's.
    """

    __slots__ = (
        "_last",
        "kind",
        "layout",
        "map",
        "origin",
        "packed",
        "rough",
        "storage",
        "writeable",
    )

    def __init__(self, storage: Memory, layout: Strides | None, map: IndexMap | None = None):
        self.storage, self.layout, self.map = storage, layout, map
        self.rough: Strides | None = None
        self.origin: int | None = None
        self.kind: Any = np.ndarray
        self.packed: np.dtype | None = None
        self.writeable: bool | None = True  # None: it is, but its elements may overlap
        self._last: tuple[Value, Value] | None = None

    @staticmethod
    def new(value: Value, order: Order | None, gaps: bool = False) -> Array:
        """An array with memory of its own; None is an unknown order. NumPy's may have `gaps`."""
        value = value.weakened(False) if value.weak else value
        order = tuple(range(value.ndim)) if value.ndim < 2 else order
        strides = None if order is None else layout.dense(value.shape, order, value.dtype.itemsize)
        made = Array(Memory(value, order), None if gaps else strides)
        made.rough = strides if gaps else None
        return made

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.kind

    @property
    def type(self) -> Type:
        whole = self.storage.value.type
        dtype = whole.dtype if self.packed is None else self.packed
        return whole if self.map is None else Type(dtype, self.map.shape)

    @property
    def steps(self) -> Shape | None:
        """Strides that put its axes in NumPy's order, if that is known."""
        known = self.layout or self.rough
        return known and known.strides

    @property
    def order(self) -> Order | None:
        """Its axes from the outermost in memory, if that is known and none of them repeats."""
        shape, steps = self.type.shape, self.steps
        if not layout.has_order(shape):
            return tuple(range(len(shape)))
        if steps is None or any(n != 1 and s == 0 for n, s in zip(shape, steps, strict=True)):
            return None
        return layout.common_order(len(shape), ((shape, steps),))

    def is_dense(self, order: Order | None = None) -> bool:
        """Whether it is known to be contiguous in this order, or else in its own."""
        dtype, shape = self.type
        order = tuple(range(len(shape))) if order is None else order
        return bool(self.layout and layout.is_dense(shape, self.layout, order, dtype.itemsize))

    def through(self, map: IndexMap, writeable: bool | None = True) -> Array:
        composed = map if self.map is None else map.through(self.map)
        whole = self.packed is None and composed.is_identity(self.storage.value.shape)
        strides = self.layout and layout.viewed(self.layout, map)
        view = Array(self.storage, strides, None if whole else composed)
        view.origin, view.writeable = self.origin, self.writeable and writeable
        view.kind, view.packed = self.kind, self.packed
        view.rough = self.rough and layout.viewed(self.rough, map)
        return view

    def read(self) -> Value:
        whole = self.storage.load()
        if self.map is None:
            return whole
        if not self._last or self._last[0] is not whole or self._last[1].builder is not current():
            self._last = whole, packing.unpacked(whole, self.map, self.type.dtype)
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
            value = packing.packed(self.storage.load(), self.map, value)
        self.storage.store(value)

    def __format__(self, spec: str) -> str:
        if RECORDING.get():
            raise refusal("the text of an array depends on NumPy's print options")
        return repr(self)

    def __repr__(self) -> str:
        return format(self) if RECORDING.get() else f"<traced {self.type}>"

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
    wrapped around has the condition that it `fits`. A Python integer lies within its `bounds`.
    """

    __slots__ = ("bounds", "fits", "source", "term")

    def __init__(
        self, source: Value | Expr, term: GuardedScalar | None = None, bounds: Bounds | None = None
    ) -> None:
        self.source, self.term, self.bounds = source, term, bounds or INT64
        self.fits: Value | None = None
        if bounds and isinstance(source, Value):
            source.bounds = bounds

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
            bind_once(self.fits, 1, 1, 1, UnsupportedError, TOO_LARGE)
        return as_value(self.source)

    def concrete(self, purpose: str = "Python needs the value of") -> Any:
        if self.term:
            return recording().pin(self.term)
        if isinstance(self.source, Expr):
            recording().specialize(self.source.variables)
            if at_run_time(self.source):
                raise refusal(f"{purpose} an index or a size that is known only at run time")
            return operator.index(self.source)
        if self.fits is not None and not truth(self.fits, AFFORDABLE):
            raise refusal(TOO_LARGE)
        data = super().concrete(purpose)
        return data.item() if self.weak else data[()]

    def __hash__(self) -> int:
        return hash(self.concrete())


class Deferred:
    """A list or a value that may be None, of which something is known only at run time."""

    def truth(self) -> bool | Value:
        raise NotImplementedError

    def operand(self) -> Any:
        """What NumPy gets for it."""
        raise NotImplementedError


class NumberKind(NamedTuple):
    """The type of a number: Python's own, or a NumPy scalar."""

    dtype: np.dtype
    python: bool

    def promotes_to(self, dtype: np.dtype) -> bool:
        """Whether NumPy converts such a number to `dtype` beside an array of that dtype."""
        own = PYTHON_TYPES[self.dtype.kind]() if self.python else self.dtype
        return np.result_type(own, dtype) == dtype


class Mixed(Traced):
    """A number whose type depends on the path that was taken, as that of `max(x[0], 0)` does.

    It has the first of its `kinds` whose flag is set, or else the last, which has no flag. `held`
    has a value for each dtype among them. That is the number itself, converted, whenever its kind
    promotes to the dtype: adding it to a float64 needs no look at the flags. `bounds` are those
    of the Python integer. `cases.py` gives it its operators.
    """

    __slots__ = ("bounds", "flags", "held", "kinds")

    def __init__(
        self,
        kinds: tuple[NumberKind, ...],
        flags: tuple[Value, ...],
        held: dict[np.dtype, Value],
        bounds: Bounds,
    ) -> None:
        self.kinds, self.flags, self.held, self.bounds = kinds, flags, held, bounds

    def __getattribute__(self, name: str) -> Any:
        if in_traced_code(1) and name not in NUMBER_ATTRIBUTES:
            raise refusal(f".{name} of a number whose type depends on data is not supported")
        return object.__getattribute__(self, name)

    def read(self) -> Value:
        raise refusal("the type of this number depends on data; convert it with int() or float()")

    def case(self, kind: NumberKind) -> Scalar:
        """The number, on the paths where it has this kind."""
        value = self.held[kind.dtype].weakened(kind.python)
        whole = kind == NumberKind(I64, True)
        value.converted = {
            dtype: other
            for dtype, other in self.held.items()
            if dtype != kind.dtype and kind.promotes_to(dtype)
            if not (whole and dtype.kind in "iu") or bounds.within(self.bounds, range_of(dtype))
        }
        return Scalar(value, None, self.bounds if whole else None)

    def rest(self) -> Mixed | Scalar:
        """The number, on the paths where it does not have its first kind."""
        if len(self.kinds) == 2:
            return self.case(self.kinds[1])
        return Mixed(self.kinds[1:], self.flags[1:], self.held, self.bounds)

    def has(self, kind: NumberKind) -> Value:
        """Whether it has this kind. At most one flag is set."""
        if kind not in self.kinds:
            return as_value(False, BOOL)
        if kind != self.kinds[-1]:
            return self.flags[self.kinds.index(kind)]
        return ~functools.reduce(operator.or_, self.flags)

    def cast(self, dtype: np.dtype) -> Value:
        """Its value as a `dtype`, whatever its kind."""
        direct = [dtype in self.held and kind.promotes_to(dtype) for kind in self.kinds]
        *others, value = (
            scalar.cast(self.held[dtype if held else kind.dtype], dtype)
            for kind, held in zip(self.kinds, direct, strict=True)
        )
        for flag, other in zip(self.flags, others, strict=True):
            value = value if other.var is value.var else scalar.select(flag, other, value)
        return value


# What the user's code may ask of a `Mixed`. `cases.py` fills it in.
NUMBER_ATTRIBUTES: set[str] = set()


def range_of(dtype: np.dtype) -> Bounds:
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def bounds_of(x: Any) -> Bounds:
    """The least and the greatest value of an integer or a bool. For one that may have wrapped
    around, they hold if it has not."""
    if type(x) is not Scalar:
        return int(x), int(x)
    if isinstance(x.source, Expr):
        return bounds.of_size(x.source)
    return x.bounds if x.weak and x.type.dtype == I64 else range_of(x.type.dtype)


def as_index(x: Any) -> Any:
    """An integer whose type depends on data, where only its value matters."""
    if type(x) is not Mixed or not all(k.dtype.kind in "iu" for k in x.kinds):
        return x
    if np.dtype(np.uint64) in x.held:
        return x
    ranges = (x.bounds if kind.python else range_of(kind.dtype) for kind in x.kinds)
    return Scalar(x.cast(I64).weakened(), None, functools.reduce(bounds.hull, ranges))


def is_traced(x: Any) -> bool:
    return type(x) is Array or type(x) is Scalar


def is_python_number(x: Any) -> bool:
    return type(x) in NUMBERS or (type(x) is Scalar and x.weak)


def as_python(size: Size) -> Any:
    """A size as the user's code sees it."""
    return Scalar(size) if isinstance(size, Expr) else size


def python_shape(shape: Shape) -> tuple[Any, ...]:
    return tuple(map(as_python, shape))


def term_of(x: Any) -> GuardedScalar | None:
    if type(x) is Scalar:
        return x.term
    return (
        GuardedScalar(x, frozenset())
        if type(x) in NUMBERS or issubclass(type(x), np.generic)
        else None
    )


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
    x = settled(as_index(x))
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
    value, small = as_int64(x.read()), (-LARGEST_SIZE, LARGEST_SIZE)
    proven = type(x) is Scalar and bounds.within(bounds_of(x), small)
    error = None if proven else UnsupportedError, "{} is too large for a size or an index"
    if not term:
        return bind_once(value, *small, 128, *error)
    # The sign is worth a guard, since indices and slices need to know it.
    negative = recording().decide(
        GuardedScalar.of(term.example < 0, operator.lt, (term, GuardedScalar(0, frozenset())))
    )
    low, high = (-LARGEST_SIZE, -1) if negative else (0, LARGEST_SIZE)
    typical = int(term.example) if negative else max(int(term.example), 64)
    size = bind_once(value, low, high, typical, *error)
    recording().counts.update(dict.fromkeys(expr.variables(size), term.reads))  # type: ignore[arg-type]
    return size


def truth(x: Any, budget: int = CHEAP) -> bool | Value:
    """`bool(x)`, or a boolean scalar if that is known only at run time."""
    if type(x) is Value:
        x = Array.new(x, None)
    if type(x) is Mixed:
        first, rest = (as_value(truth(case, 0), BOOL) for case in (x.case(x.kinds[0]), x.rest()))
        same = history(current()).same(current().var(first), current().var(rest))
        return first if same else scalar.select(x.flags[0], first, rest)
    if not is_traced(x):
        return x.truth() if issubclass(type(x), Deferred) else bool(x)
    if type(x) is Scalar and x.term:
        return recording().decide(x.term)
    size = x.source if type(x) is Scalar else None
    if isinstance(size, Expr) and not at_run_time(size):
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
