"""The elementwise primitives: all that the back end knows of arithmetic.

Complex numbers are pairs that are only built, taken apart and selected, and float16 is only
moved and reinterpreted. Everything else on them is an expansion in `saturate.ops`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir.builder import emit
from saturate.ir.elementwise import Elementwise
from saturate.ir.program import DEFINITIONS
from saturate.ir.types import BOOL, as_dtype
from saturate.ir.value import Value, as_value


def _flat(result: Value, *operands: Value) -> list[None]:
    return [None] * len(operands)


def _share(result: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """The derivative of a maximum or minimum; a tie is split evenly."""
    first, second = (cast(x == result, result.dtype) for x in (a, b))
    return first * (1 - second / 2), second * (1 - first / 2)


add = Elementwise(np.add, native="biuf", derivative=lambda y, a, b: (1, 1))
subtract = Elementwise(np.subtract, native="iuf", derivative=lambda y, a, b: (1, -1))
multiply = Elementwise(np.multiply, native="biuf", derivative=lambda y, a, b: (b, a))
divide = Elementwise(np.divide, native="f", derivative=lambda y, a, b: (1 / b, -y / b))
negative = Elementwise(np.negative, native="iuf", derivative=lambda y, x: (-1,))
absolute = Elementwise(np.absolute, native="biuf", derivative=lambda y, x: (np.sign(x),))
sqrt = Elementwise(np.sqrt, native="f", derivative=lambda y, x: (0.5 / y,))
floor = Elementwise(np.floor, native="biuf", derivative=_flat)
ceil = Elementwise(np.ceil, native="biuf", derivative=_flat)
trunc = Elementwise(np.trunc, native="biuf", derivative=_flat)
rint = Elementwise(np.rint, native="f", derivative=_flat)
maximum = Elementwise(np.maximum, native="biuf", derivative=_share)
minimum = Elementwise(np.minimum, native="biuf", derivative=_share)
fmod = Elementwise(np.fmod, native="iuf", derivative=lambda y, a, b: (1, -np.trunc(a / b)))
equal = Elementwise(np.equal, native="biuf")
not_equal = Elementwise(np.not_equal, native="biuf")
less = Elementwise(np.less, native="biuf")
less_equal = Elementwise(np.less_equal, native="biuf")
bitwise_and = Elementwise(np.bitwise_and, native="biu")
bitwise_or = Elementwise(np.bitwise_or, native="biu")
bitwise_xor = Elementwise(np.bitwise_xor, native="biu")
invert = Elementwise(np.invert, native="biu")
left_shift = Elementwise(np.left_shift, native="iu")
right_shift = Elementwise(np.right_shift, native="iu")


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


# Integer division towards zero. As in NumPy, x / 0 is 0 and the least integer over -1 wraps.
quotient = Elementwise(_quotient, "quotient", native="iu")


def _fma(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The product is split into two floats that hold it exactly, and then `c` is added."""
    if a.dtype.itemsize < 8:
        return a.astype(np.float64) * b + c

    def halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fraction, exponent = np.frexp(x)
        high = np.ldexp(np.rint(fraction * 2**26), exponent - 26)
        return high, x - high

    (ah, al), (bh, bl), product = halves(a), halves(b), a * b
    total = product + c
    part = total - product
    error = ((product - (total - part)) + (c - part)) + (
        ((ah * bh - product) + ah * bl + al * bh) + al * bl
    )
    return np.where(np.isfinite(error) & (error != 0), total + error, total)


fma = Elementwise(_fma, "fma", native="f", derivative=lambda y, a, b, c: (b, a, 1))


def _select_dtype(condition: np.dtype, a: np.dtype, b: np.dtype) -> np.dtype:
    if condition != BOOL or a != b:
        raise TypeError(f"cannot select between {a} and {b} by {condition}")
    return a


select = Elementwise(np.where, "select", native="biufec", result=_select_dtype)


def _convert(x: np.ndarray, *, dtype: np.dtype) -> np.ndarray:
    return (x.real if dtype.kind not in "cb" else x).astype(dtype)


_cast = Elementwise(_convert, "cast", native="biuf", result=lambda x, *, dtype: dtype)


def cast(x: Value, dtype: Any) -> Value:
    dtype = as_dtype(dtype)
    if x.dtype == dtype:
        return x.weakened(False) if x.weak else x
    if x.constant is not None and not x.shape:
        with np.errstate(all="ignore"):
            return as_value(_convert(x.constant.array, dtype=dtype))
    return emit("cast", x, dtype=dtype)


def _bitcast_dtype(x: np.dtype, *, dtype: np.dtype) -> np.dtype:
    if x.itemsize != dtype.itemsize or {x.kind, dtype.kind} - set("iuf"):
        raise TypeError(f"cannot reinterpret {x} as {dtype}")
    return dtype


_bitcast = Elementwise(
    lambda x, *, dtype: x.astype(x.dtype.name).view(dtype),
    "bitcast",
    native="iufe",
    result=_bitcast_dtype,
)


def bitcast(x: Value, dtype: Any) -> Value:
    """The same bits as another dtype of the same width."""
    return _bitcast(x, dtype=as_dtype(dtype))


def _pair(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, 1j))
    result.real, result.imag = real, imag
    return result


def _part_dtype(z: np.dtype) -> np.dtype:
    return np.finfo(z).dtype


make_complex = Elementwise(_pair, "complex", native="c", result=lambda a, b: np.result_type(a, 1j))
real = Elementwise(np.real, "real", native="c", result=_part_dtype)
imag = Elementwise(np.imag, "imag", native="c", result=_part_dtype)

# lookup(i, table=Tensor): an element of a one-dimensional table, at a clamped index.
lookup = Elementwise(
    lambda i, *, table: table.array.take(i, mode="clip"),
    "lookup",
    native="iuf",
    result=lambda i, *, table: table.type.dtype,
)


def _rarely(condition: np.ndarray, usual: np.ndarray, *operands: np.ndarray, op: str) -> np.ndarray:
    reference = DEFINITIONS[op].evaluate
    assert reference
    return np.where(condition, reference(*operands), usual)


# rarely(condition, usual, *operands, op=name) is select(condition, op(*operands), usual). The back
# end keeps that op out of line and runs it only on the elements that need it.
rarely = Elementwise(_rarely, "rarely", native="biuf", result=lambda c, usual, *xs, op: usual)
