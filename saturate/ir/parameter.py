"""Parameters: named state that programs read and write, and that lasts from call to call."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from saturate.ir.builder import building, current, emit
from saturate.ir.composite import dispatch
from saturate.ir.elementwise import result_type
from saturate.ir.errors import UnsupportedError, expect
from saturate.ir.expr import equal
from saturate.ir.index import IndexMap
from saturate.ir.primitives import view
from saturate.ir.program import Definition, define
from saturate.ir.types import State, Type
from saturate.ir.value import Value, as_value, is_weak


def _parameter_type(*, state: State) -> Type:
    expect(isinstance(state, State), f"{state} is not a parameter")
    return state.type


def _set_type(value: Type, *, state: State) -> list[Type]:
    expect(value == _parameter_type(state=state), f"cannot set {state}: {state.type} to {value}")
    return []


def _set(value: np.ndarray, *, state: State) -> list[np.ndarray]:
    if state.sharded:
        state.array.__saturate_assign__(value)
    else:
        state.array[...] = value
    return []


define(
    Definition("parameter", _parameter_type, lambda *, state: state.array.copy(), structural=True)
)
define(Definition("set_parameter", _set_type, _set, effect=True, structural=True))


class Parameter(NDArrayOperatorsMixin):
    """A named array that a function reads like any other, and replaces with `set`.

    It holds a copy of `array`, whose shape, dtype and any placements it keeps. A compiled function
    sees its current value on every call.
    While it is `frozen`, it is a constant to differentiation.
    """

    state: State

    def __init__(self, name: str, array: Any, frozen: bool = False) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a parameter's name must be a string, not {name!r}")
        if getattr(array, "partial_status", None):
            raise ValueError(f"parameter {name!r} cannot be partial; reshard its array first")
        self.state = State(name, array, bool(frozen))

    @classmethod
    def of(cls, state: State) -> Parameter:
        """The parameter whose memory is `state`."""
        parameter = cls.__new__(cls)
        parameter.state = state
        return parameter

    @property
    def name(self) -> str:
        return self.state.name

    @property
    def frozen(self) -> bool:
        return self.state.frozen

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        if building():
            raise UnsupportedError("a Parameter is frozen or thawed only outside a traced function")
        self.state.frozen = bool(frozen)

    @property
    def value(self) -> Any:
        """The value now, which a later `set` does not change."""
        return dispatch(self.read) if building() else self.state.array.copy()

    def read(self) -> Value:
        """The value at this point of the program being built."""
        return emit("parameter", state=self.state)

    __saturate_value__ = read

    def set(self, value: Any) -> None:
        """Replace the value by one of the same shape, cast to this dtype within its kind."""
        if building():
            dispatch(self._write, _read(value))
        else:
            value = _read(value)
            if self.state.sharded and hasattr(type(value), "__saturate_sharded__"):
                self._check(value.shape, np.empty(0, value.dtype))
            else:
                value = value if is_weak(value) else np.asarray(value)
                self._check(np.shape(value), value)
            _set(value, state=self.state)

    def _check(self, shape: Any, value: Any) -> None:
        own = self.state.type
        if len(shape) != len(own.shape) or not all(map(equal, shape, own.shape)):
            raise ValueError(f"parameter {self.name!r} has the shape {own.shape}, not {shape}")
        promoted = result_type(value, np.empty(0, own.dtype))
        if not np.can_cast(promoted, own.dtype, "same_kind"):
            raise TypeError(f"parameter {self.name!r} holds {own.dtype}, not {promoted}")

    def _write(self, value: Any) -> None:
        value = as_value(value)
        self._check(value.shape, value)
        value = view(value.astype(self.dtype), IndexMap.identity(self.shape))
        current().emit("set_parameter", [value], {"state": self.state})

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size"):
            return getattr(self.state.array, name)
        if name.startswith("_") or name in _IN_PLACE or not hasattr(np.ndarray, name):
            raise AttributeError(f"a Parameter has no {name!r}; read .value and write with .set()")
        return getattr(self.value, name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.read() if building() else self.value, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        (out, *_) = kwargs.get("out", (None,))
        if not isinstance(out, Parameter):
            return self.__array_function__(getattr(ufunc, method), (), args, kwargs)
        del kwargs["out"]  # as in `w -= step`
        out.set(self.__array_ufunc__(ufunc, method, *args, **kwargs))
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*map(_read, args), **{name: _read(x) for name, x in kwargs.items()})

    def __getitem__(self, key: Any) -> Any:
        return operator.getitem(self.value, _read(key))

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, {self.state.array!r})"

    __hash__ = object.__hash__


# These would change a copy, and so silently do nothing.
_IN_PLACE = ("fill", "flat", "partition", "put", "resize", "sort")


def _read(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_read, x))
    return x.value if isinstance(x, Parameter) else x
