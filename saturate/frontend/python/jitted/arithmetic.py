"""Numba's conversions and operators.

An int64 or a bool is held as Python's, so that indices stay expressions, and any other number as
NumPy's. Where Numba raises or leaves the result open, a check fails and Numba makes the call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.frontend.arrays import views
from saturate.frontend.arrays.dispatch import function_call
from saturate.frontend.python import numbers
from saturate.frontend.python.jitted import inference
from saturate.frontend.python.jitted.inference import dtype_of, from_dtype, is_number, type_of
from saturate.frontend.state.recording import refusal
from saturate.frontend.state.traced import Array, Mixed, Scalar, as_index, is_traced, settled
from saturate.ir import checks, scalar
from saturate.ir.errors import UnsupportedError
from saturate.ir.types import BOOL, I64

UFUNCS: dict[Any, np.ufunc] = {
    **{operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply},
    **{operator.truediv: np.divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder},
    **{operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor},
    **{operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.pow: np.power},
    **{operator.lt: np.less, operator.le: np.less_equal, operator.eq: np.equal},
    **{operator.gt: np.greater, operator.ge: np.greater_equal, operator.ne: np.not_equal},
    **{operator.neg: np.negative, operator.pos: np.positive, operator.invert: np.invert},
}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_MOST_SQUARED = 0x10000  # for a larger exponent, Numba calls `pow`


class Unrounded(NamedTuple):
    """A part of an expression on arrays. Numba computes the whole with its rules for scalars, and
    converts only the last result to the `dtype` that its rules for arrays give."""

    value: Array
    dtype: np.dtype


def rounded(x: Any) -> Any:
    return cast(x.value, x.dtype) if type(x) is Unrounded else x


def cast(x: Any, dtype: Any) -> Any:
    """A number or an array, converted as in C."""
    x = settled(x)
    if type(x) is Array:
        return x if x.type.dtype == dtype else views.array(x, dtype)
    if type(x) is Mixed:
        x = as_index(x) if dtype == I64 else x
        x = Scalar(x.cast(dtype).weakened(False)) if type(x) is Mixed else x
    weak = dtype in (I64, BOOL)
    if type(x) is not Scalar:
        source = np.asarray(int(x) if dtype.kind in "iu" else x)
        with np.errstate(all="ignore"):
            made = source.astype(dtype)
        return made.item() if weak else made[()]
    if x.type.dtype == dtype and x.weak == weak:
        return x
    if (
        dtype.kind in "iu"
        and x.type.dtype.kind == "f"
        or dtype == I64
        and x.type.dtype != np.uint64
    ):
        return cast(numbers.as_number(int, x), dtype)
    value = scalar.cast(x.read().weakened(False), dtype).weakened(weak)
    return Scalar(value, x.term if x.type.dtype == dtype else None)


def require(condition: Any, otherwise: str) -> None:
    if is_traced(condition):
        checks.check(np.all(condition.read().weakened(False)), UnsupportedError, otherwise)
    elif not condition:
        raise refusal(otherwise)


def _wrapped(x: Any) -> Any:
    """The low 64 bits of a Python integer."""
    if type(x) is int:
        return (x + 2**63) % 2**64 - 2**63
    return Scalar(x.source) if type(x) is Scalar and x.fits is not None else x


def _apply(op: Any, *args: Any) -> Any:
    if all(x.__class__ in (int, bool) for x in args) and op is not operator.invert:
        return _wrapped(op(*args))
    return function_call(UFUNCS[op], *args)


def _power(base: Any, exponent: Any, dtype: np.dtype, raises: bool) -> Any:
    if dtype.kind == "c" and exponent != 2:
        raise refusal("a complex power is not supported in a Numba function")
    if dtype.kind == "c":
        return base * base
    whole = np.dtype(exponent.dtype if type(exponent) is Array else exponent.__class__).kind in "iu"
    if whole and not is_traced(exponent) and abs(int(exponent)) <= _MOST_SQUARED:
        result, left = None, abs(int(exponent))
        while left:
            if left & 1:
                result = base if result is None else _apply(operator.mul, result, base)
            left >>= 1
            base = _apply(operator.mul, base, base) if left else base
        if result is not None and exponent > 0:
            return views.array(result) if exponent == 1 and type(result) is Array else result
        if result is not None and dtype.kind == "f":
            return _computed(operator.truediv, [cast(1, dtype), result], dtype, raises)
    if dtype.kind != "f":
        require((exponent >= 0) & (exponent <= _MOST_SQUARED), "an exponent is out of range")
    elif whole:
        require((exponent >= 0) | (base != 0), "zero is raised to a negative power")
    exponent = cast(exponent, dtype)
    result = function_call(np.power, base, exponent)
    if dtype.kind != "f" or (not is_traced(exponent) and exponent != 0.5):
        return result
    # NumPy takes a square root for this exponent, which differs from `pow` at -0.0 and -inf.
    root = function_call(np.where, base == -np.inf, cast(np.inf, dtype), result + cast(0, dtype))
    return function_call(np.where, exponent == 0.5, root, result)[()]


def _computed(op: Any, args: Sequence[Any], dtype: np.dtype, raises: bool) -> Any:
    """The operands have the types of Numba's signature, and the result has `dtype`."""
    if dtype == BOOL:
        return _apply(op, *args)
    if op is operator.pow:
        return _power(cast(args[0], dtype), args[1], dtype, raises)
    args = [cast(x, dtype) for x in args]
    if op in _DIVISIONS and (raises or dtype.kind != "f"):
        require(args[1] != 0, "division by zero")
    if op in (operator.lshift, operator.rshift):
        require((args[1] >= 0) & (args[1] < 64), "a shift is by less than 0 or more than 63 bits")
    if op is operator.neg and dtype == I64:
        return _apply(operator.sub, 0, *args)
    return _apply(op, *args)


def _declared(x: Any) -> Any:
    kind = type_of(x.value if type(x) is Unrounded else x)
    return kind.copy(dtype=from_dtype(x.dtype)) if type(x) is Unrounded else kind


def element_type(x: Any) -> Any:
    return from_dtype(x.type.dtype) if type(x) is Array else type_of(x)


def elementwise(function: Any, args: Sequence[Any], raises: bool) -> Any:
    """An operator or a ufunc. With `raises`, dividing a number by zero is an error."""
    values = [x.value if type(x) is Unrounded else x for x in args]
    if not all(type(x) is Array or is_number(x) for x in values):
        raise refusal(f"{function.__name__} needs numbers or arrays in a Numba function")
    kinds, arrays = list(map(element_type, values)), any(type(x) is Array for x in values)
    if isinstance(function, np.ufunc):
        wanted = inference.ufunc_inputs(function, kinds)
        result = function_call(function, *map(cast, values, map(dtype_of, wanted)))
    else:
        chosen = inference.signature(function, *kinds)
        dtype: Any = dtype_of(chosen.return_type)
        values = list(map(cast, values, map(dtype_of, chosen.args)))
        result = cast(_computed(function, values, dtype, raises and not arrays), dtype)
    if type(result) is not Array:
        return result
    whole = inference.signature(function, *map(_declared, args)).return_type
    return Unrounded(result, dtype_of(whole.dtype))  # type: ignore[arg-type]


def in_place(op: Callable[..., Any], target: Array, value: Any) -> Array:
    """`target += value` and the like, for which Numba copies no operand that overlaps."""
    shared = type(value) is Array and value.storage in target.storage.aliases()
    if shared and (value.storage is not target.storage or not _same_or_apart(target, value)):
        raise refusal("Numba updates an array in place from one that may overlap it")
    wanted = inference.ufunc_inputs(UFUNCS[op], map(element_type, (target, value)))
    left, right = map(cast, (target, value), map(dtype_of, wanted))
    result = function_call(UFUNCS[op], left, right)
    views.setitem(target, ..., cast(result, target.type.dtype))
    return target


def _same_or_apart(a: Array, b: Array) -> bool:
    """Whether two views differ only along axes on which each has one place, as two rows do."""
    if a.map is None or b.map is None or a.map.shape != b.map.shape:
        return a.map == b.map
    starts = (x.at((0,) * len(x.shape)) for x in (a.map, b.map))
    places = zip(a.map.index, b.map.index, *starts, strict=True)
    return all(i == j or (i, j) == (first, second) for i, j, first, second in places)
