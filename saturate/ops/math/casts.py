"""Conversions to and from float16 and complex numbers."""

from __future__ import annotations

import numpy as np

from saturate.ir.elementwise import ELEMENTWISE
from saturate.ir.scalar import bitcast, make_complex, select
from saturate.ir.types import BOOL, F32, F64
from saturate.ir.value import Value, as_value
from saturate.ops.math.floats import bias, bits, bits_of, flip_sign, fraction_bits, sign_bit

HALF_BIAS, HALF_FRACTION_BITS = 15, 10
HALF_SMALLEST_NORMAL = 2.0 ** (1 - HALF_BIAS)
HALF_SIGN, HALF_INFINITY, HALF_NAN = 0x8000, 0x7C00, 0x7E00


def _from_half(x: Value) -> Value:
    """The float32, without arithmetic on subnormal numbers."""
    raw, like = bits(x).astype(np.uint32), as_value(0, F32)
    size, rebias = raw & (HALF_SIGN - 1), (bias(like) - HALF_BIAS) << fraction_bits(like)
    moved = size << (fraction_bits(like) - HALF_FRACTION_BITS)
    small = bitcast(moved | bits_of(HALF_SMALLEST_NORMAL, like), F32) - HALF_SMALLEST_NORMAL
    other = bitcast(select(size < HALF_INFINITY, moved + rebias, moved + 2 * rebias), F32)
    return flip_sign(select(size < 1 << HALF_FRACTION_BITS, small, other), (raw & HALF_SIGN) << 16)


def _to_half(x: Value) -> Value:
    """One rounding to nearest, ties to even, from float32 or float64."""
    size, dropped = abs(x), fraction_bits(x) - HALF_FRACTION_BITS
    aligner = HALF_SMALLEST_NORMAL * 2.0**dropped  # its ULP is that of float16's subnormals
    small = bits(size + aligner) - bits_of(aligner, x)
    rebiased = bits(size) - ((bias(x) - HALF_BIAS) << fraction_bits(x))
    normal = (rebiased + ((rebiased >> dropped) & 1) + (2 ** (dropped - 1) - 1)) >> dropped
    result = select(size < HALF_SMALLEST_NORMAL, small, normal)
    result = select(size < 2.0 ** (HALF_BIAS + 1), result, HALF_INFINITY)
    result = select(x == x, result, HALF_NAN) | (sign_bit(x) >> (8 * x.dtype.itemsize - 16))
    return bitcast(result.astype(np.uint16), np.float16)


@ELEMENTWISE["cast"].on("e")
def _cast_half(x: Value, *, dtype: np.dtype) -> Value:
    if x.dtype == np.float16:
        return _from_half(x).astype(dtype)
    return _to_half(x if x.dtype == F64 else x.astype(F32))  # integers that round here overflow


@ELEMENTWISE["cast"].on("c")
def _cast_complex(x: Value, *, dtype: np.dtype) -> Value:
    if dtype == BOOL:
        return (x.real != 0) | (x.imag != 0)
    if dtype.kind != "c":
        return x.real.astype(dtype)
    part = np.finfo(dtype).dtype
    return make_complex(x.real.astype(part), x.imag.astype(part))
