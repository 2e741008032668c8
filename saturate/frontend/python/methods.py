"""The operators, methods and attributes of traced arrays and scalars. Importing adds them."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.trees import map_leaves
from saturate.frontend.arrays import views
from saturate.frontend.arrays.dispatch import function_call, ufunc_call, ufunc_method
from saturate.frontend.control.cases import by_cases, cased
from saturate.frontend.control.sequences import Counted, Indexable, elements
from saturate.frontend.python import numbers
from saturate.frontend.python.containers import Container
from saturate.frontend.state import convert
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import (
    NUMBER_ATTRIBUTES,
    Array,
    Mixed,
    Scalar,
    Traced,
    as_index,
    as_python,
    in_traced_code,
    is_python_number,
    is_traced,
    numpy_error,
    python_shape,
)
from saturate.ir import scalar
from saturate.ir.elementwise import broadcast

_BINARY = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_COMPARISONS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}

# Each of these methods is the function of that name, with the array as its first argument.
_FUNCTIONS = """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max
    mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace
    var"""


def _is_operand(x: Any, beside: Any) -> bool:
    if is_traced(x) or isinstance(x, int | float | complex | np.generic | np.ndarray):
        return True
    if isinstance(x, list | tuple | range):  # beside a scalar, `*` repeats a list
        return type(beside) is Array
    return hasattr(type(x), "__array_ufunc__") and type(x).__array_ufunc__ is not None


def _squares(base: Any, exponent: Any) -> bool:
    """Whether `**` is `np.square`, whose dtype for booleans is not that of `np.power`."""
    if type(base) is not Array or exponent.__class__ is not int:
        return False
    return (type(exponent) is int or base.type.dtype == bool) and operator.index(exponent) == 2


def _scalar_power(base: Scalar, exponent: Any) -> Any:
    """`**` on scalars is C's `pow`, for which -0.0 and -inf have positive square roots."""
    found = ufunc_call(np.power, base, exponent)
    other = not is_traced(exponent) and exponent != 0.5
    if other or base.weak or base.type.dtype.kind != "f":
        return found
    x, root = base.read(), found.read()
    positive = scalar.select(x == -np.inf, np.inf, root + 0.0)
    if is_traced(exponent):
        positive = scalar.select(exponent.read() == 0.5, positive, root)
    return Scalar(positive, found.term)


def _are_complex_scalars(pair: tuple[Any, Any]) -> bool:
    """With a NaN in one, NumPy orders these otherwise than it does arrays."""
    arrays = any(isinstance(x, np.ndarray) for x in pair)
    return not arrays and any(isinstance(x, complex | np.complexfloating) for x in pair)


def _binary(name: str, ufunc: np.ufunc, reflected: bool = False) -> Callable[[Any, Any], Any]:
    op = getattr(operator, f"__{name}__")

    def apply(self: Any, other: Any) -> Any:
        other = convert.real(other)
        if isinstance(other, Container):
            other._refuse()
        if (
            isinstance(other, enum.Enum)
            and isinstance(other, int | float)
            and is_python_number(self)
        ):
            other = other.real
        if not _is_operand(other, self):
            if type(self) is Array and name in ("eq", "ne"):
                raise refusal(f"comparing an array with {type(other).__name__} is not supported")
            if not isinstance(other, list | tuple) or name == "mul" or is_python_number(self):
                return NotImplemented
        pair = (other, self) if reflected else (self, other)
        if pair[0].__class__ is complex and pair[1].__class__ is np.float64:
            # It is a Python float too, and nothing lets it take the operation from a complex.
            right = numbers.as_number(float, pair[1]) if is_traced(pair[1]) else float(pair[1])
            pair = pair[0], right
        if all(map(is_python_number, pair)):
            return NotImplemented if name == "matmul" else numbers.binary(op, ufunc, *pair)
        if name in ("lt", "le", "gt", "ge") and _are_complex_scalars(pair):
            raise refusal("the order of NumPy's complex scalars is not supported")
        if name == "pow" and not reflected and _squares(self, other):
            return ufunc_call(np.square, self)
        if name == "pow" and type(pair[0]) is Scalar and isinstance(pair[1], float | np.floating):
            return _scalar_power(*pair)
        return ufunc_call(ufunc, *pair)

    return apply


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def apply(self: Array, other: Any) -> Any:
        other = convert.real(other)
        return (
            ufunc_call(ufunc, self, other, out=self) if _is_operand(other, self) else NotImplemented
        )

    return apply


def _unary(name: str, ufunc: np.ufunc) -> Callable[[Any], Any]:
    op = abs if name == "abs" else getattr(operator, name)
    return lambda x: numbers.unary(op, ufunc, x) if is_python_number(x) else ufunc_call(ufunc, x)


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function_call(function, self, *args, **kwargs)


def _writing(function: Any) -> Callable[..., None]:
    return lambda self, *args, **kwargs: self.write(
        function_call(function, self, *args, **kwargs).read()
    )


def _numpy_only(get: Callable[[Any], Any]) -> property:
    """An attribute that Python numbers do not have."""

    def checked(self: Any) -> Any:
        if is_python_number(self):
            raise AttributeError
        return get(self)

    return property(checked)


def _one_or_many(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 else args


def _item(self: Any, *index: Any) -> Any:
    if len(index) == 1 and type(index[0]) is not tuple:
        element = self.reshape(-1)[index[0]]
    elif index:
        element = self[_one_or_many(index)]
    elif self.size == 1:
        element = self.reshape(())[()]
    else:
        raise numpy_error(ValueError("can only convert an array of size 1 to a Python scalar"))
    kind = {"b": bool, "f": float, "c": complex}.get(element.type.dtype.kind, int)
    return numbers.as_number(kind, element)


def _tolist(self: Any) -> Any:
    if (constant := self.read().constant) is not None:
        return constant.array.tolist()
    return [_tolist(row) for row in self] if self.type.shape else _item(self)


def _clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
    return function_call(np.clip, self, min, max, out=out, **kwargs)


def _conjugate(self: Any) -> Any:
    if self.type.dtype.kind != "c":
        return self
    found = ufunc_call(np.conjugate, self)
    return numbers.as_number(complex, found) if is_python_number(self) else found


def _part(function: Any) -> property:
    def assign(self: Array, value: Any) -> None:
        whole = self.read()
        if whole.dtype.kind != "c":
            if function is np.imag:
                raise numpy_error(TypeError("array does not have imaginary part to set"))
            return views.setitem(self, ..., value)
        pair = [scalar.real(whole), scalar.imag(whole)]
        new = broadcast(convert.converted(value, pair[0].dtype), whole.shape)
        pair[function is np.imag] = new
        self.write(scalar.make_complex(*pair))

    return property(views.SHARING[function], assign)


def _set_shape(self: Array, shape: Any) -> None:
    if self.origin is not None:
        raise refusal("setting .shape of the caller's array is not supported; use .reshape()")
    view = views.reshape(self, shape)
    if view.storage is not self.storage:
        raise refusal("setting .shape is not supported here; use .reshape()")
    self.map, self.layout, self._last = view.map, view.layout, None
    self.rough = view.rough


def _strides(self: Any) -> tuple[Any, ...]:
    layout = views.as_array(self).layout
    if layout is None:
        raise refusal("the strides of this array are not known while tracing")
    return python_shape(layout.strides)


class _Flags:
    _array: Array

    def __init__(self, array: Array) -> None:
        vars(self)["_array"] = array

    def __getattr__(self, name: str) -> bool:
        rows = tuple(range(len(self._array.type.shape)))
        order = {"c_contiguous": rows, "contiguous": rows, "f_contiguous": rows[::-1]}.get(name)
        if order is None or self._array.layout is None:
            raise refusal(f"flags.{name} of this array is not known while tracing")
        return self._array.is_dense(order)

    def __getitem__(self, key: str) -> bool:
        return getattr(self, {"C": "c_contiguous", "F": "f_contiguous"}.get(key, key.lower()))

    def __setattr__(self, name: str, value: Any) -> None:
        raise refusal("setting an array's flags is not supported")


class _Flat(Indexable):
    """`ndarray.flat`."""

    def __init__(self, array: Array) -> None:
        self.array: Any = array

    def __getattribute__(self, name: str) -> Any:
        if in_traced_code(1) and not name.endswith("item__"):
            raise refusal(f"flat.{name} is not supported")
        return object.__getattribute__(self, name)

    def counted(self) -> Counted:
        return elements(self.array, self.array.__getitem__)

    def __getitem__(self, key: Any) -> Any:
        size = self.array.type.size
        if type(key) is int and type(size) is int and not -size <= key < size:
            raise refusal("an index of .flat is out of bounds")  # NumPy has its own words for it
        return self.array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if np.ndim(value) and np.shape(value) != np.shape(self[key]):
            raise refusal("values that repeat in an assignment to .flat are not supported")
        flat = self.array.reshape(-1) if self.array.is_dense() else self.array.flatten()
        flat[key] = value
        if flat.storage is not self.array.storage:
            self.array[...] = flat.reshape(self.array.shape)

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __len__(self) -> int:
        return operator.index(self.array.size)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.array.flatten(), dtype)


def _round(self: Scalar, ndigits: Any = None) -> Any:
    if ndigits is None:
        return numbers.rounded(np.rint, self)
    if not self.weak and self.type.dtype.kind in "bc":
        raise refusal(f"NumPy's {self.type.dtype} cannot be rounded in this way")
    return round(self.concrete(), ndigits) if self.weak else function_call(np.round, self, ndigits)


def _copy(self: Any, order: Any = "C") -> Any:
    return views.array(self, order=order, subok=True) if type(self) is Array else self


def _getitem(self: Any, key: Any) -> Any:
    if is_python_number(self):
        raise numpy_error(TypeError(f"'{self.__class__.__name__}' object is not subscriptable"))
    return views.getitem(self, key)


def _indexing(get: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An index or a bound of a slice may be a Python integer on one path and NumPy's on another."""
    return lambda self, key: by_cases(get, self, map_leaves(as_index, key))


def _setitem(self: Array, key: Any, value: Any) -> None:
    if type(value) is Mixed:
        value = by_cases(
            lambda x: Scalar(convert.converted(x, self.type.dtype).weakened(False)), value
        )
    by_cases(views.setitem, self, map_leaves(as_index, key), value)


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return a // b, a % b


_SHARED: dict[str, Any] = {
    **{f"__{name}__": _binary(name, ufunc) for name, ufunc in (_BINARY | _COMPARISONS).items()},
    **{f"__r{name}__": _binary(name, ufunc, True) for name, ufunc in _BINARY.items()},
    **{f"__{name}__": _unary(name, ufunc) for name, ufunc in _UNARY.items()},
    **{name: _method(getattr(np, name)) for name in _FUNCTIONS.split()},
    "__divmod__": _divmod,
    "__rdivmod__": lambda self, other: _divmod(other, self),
    "__getitem__": _getitem,
    "__copy__": lambda self: _copy(self, "K"),
    "__deepcopy__": lambda self, memo: _copy(self, "K"),
    "__array_ufunc__": lambda self, *args, **kwargs: ufunc_method(*args, **kwargs),
    "__array_function__": lambda self, fn, types, args, kwargs: function_call(fn, *args, **kwargs),
    "__saturate_call__": lambda self, fn, args, kwargs: convert.on_values(fn, args, kwargs),
    "dtype": _numpy_only(lambda self: self.type.dtype),
    "shape": _numpy_only(lambda self: python_shape(self.type.shape)),
    "ndim": _numpy_only(lambda self: len(self.type.shape)),
    "size": _numpy_only(lambda self: as_python(self.type.size)),
    "itemsize": _numpy_only(lambda self: self.type.dtype.itemsize),
    "nbytes": _numpy_only(lambda self: as_python(self.type.nbytes)),
    "strides": _numpy_only(_strides),
    "device": _numpy_only(lambda self: "cpu"),
    "T": _numpy_only(lambda self: self.transpose() if type(self) is Array else self),
    "real": _part(np.real),
    "imag": _part(np.imag),
    "astype": views.astype,
    "view": views.reinterpret,
    "reshape": lambda self, *shape, **kwargs: views.reshape_any(
        self, _one_or_many(shape), **kwargs
    ),
    "transpose": lambda self, *axes: function_call(
        np.transpose, self, _one_or_many(axes) if axes else None
    ),
    "flatten": lambda self, order="C": views.array(views.ravel(self, order), subok=True),
    "compress": lambda self, mask, *args, **kwargs: function_call(
        np.compress, mask, self, *args, **kwargs
    ),
    "copy": _copy,
    "clip": _clip,
    "conj": _conjugate,
    "conjugate": _conjugate,
    "item": _item,
    "tolist": _tolist,
}
_ARRAYS: dict[str, Any] = {
    **{f"__i{name}__": _in_place(ufunc) for name, ufunc in _BINARY.items()},
    "__contains__": lambda self, item: bool((self == item).any()),
    "__array_namespace__": lambda self, api_version=None: recording().environment.held(np),
    "shape": property(lambda self: python_shape(self.type.shape), _set_shape),
    "mT": property(_method(np.matrix_transpose)),
    "flags": property(_Flags),
    "flat": property(_Flat, lambda self, value: _Flat(self).__setitem__(slice(None), value)),
    "fill": lambda self, value: views.setitem(self, ..., value),
    "sort": _writing(np.sort),
    "partition": _writing(np.partition),
}
_SCALARS: dict[str, Any] = {
    "__round__": _round,
    "__floor__": lambda self: numbers.rounded(np.floor, self),
    "__ceil__": lambda self: numbers.rounded(np.ceil, self),
    "__trunc__": lambda self: numbers.rounded(np.trunc, self),
    "__iter__": None,
    "flat": _numpy_only(lambda self: _Flat(views.as_array(self))),
    "is_integer": lambda self: numbers.as_number(bool, self % 1 == 0),
    "bit_length": lambda self: self.concrete().bit_length(),
}

for _class, _members in (Traced, _SHARED), (Array, _ARRAYS), (Scalar, _SCALARS):
    for _name, _member in _members.items():
        setattr(_class, _name, cased(_member) if callable(_member) else _member)
for _class, _name, _member in (Traced, "get", _indexing(_getitem)), (Array, "set", _setitem):
    setattr(_class, f"__{_name}item__", _member)

NUMBER_ATTRIBUTES.update(("real", "imag", "conjugate"))
Mixed.real, Mixed.imag = (  # type: ignore[attr-defined]
    property(cased(operator.attrgetter(name))) for name in ("real", "imag")
)
for _name in "__round__", "__floor__", "__ceil__", "__trunc__", "__iter__":
    setattr(Mixed, _name, vars(Scalar)[_name])
