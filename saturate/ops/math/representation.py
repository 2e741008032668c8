"""Functions of a float's sign, exponent and fraction."""

from __future__ import annotations

import numpy as np

from saturate.ir import scalar
from saturate.ir.elementwise import elementwise, promoted
from saturate.ir.scalar import bitcast, select
from saturate.ir.value import Value
from saturate.ops.math.floats import (
    bias,
    bits,
    bits_of,
    choose,
    fraction_bits,
    sign_bit,
    signed,
    smallest_normal,
)

I32 = np.dtype(np.int32)


@elementwise(np.signbit, kinds="fe")
def signbit(x: Value) -> Value:
    return signed(x) < 0


@elementwise(np.copysign, kinds="fe", derivative=lambda y, a, b: (np.sign(a) * np.sign(y), None))
def copysign(a: Value, b: Value) -> Value:
    return bitcast((bits(a) & (bits_of(-0.0, a) - 1)) | sign_bit(b), a.dtype)


@elementwise(np.nextafter, kinds="fe", derivative=lambda y, a, b: (1, None))
def nextafter(a: Value, b: Value) -> Value:
    step = select((a < b) == (a > 0), bits(a) + 1, bits(a) - 1)
    moved = bitcast(select(a == 0, sign_bit(b) | 1, step), a.dtype)
    same = a if a.dtype == np.float16 else b  # NumPy's choice between two zeros
    return select(a == b, same, select(np.isnan(a) | np.isnan(b), np.nan, moved))


@elementwise(np.spacing, derivative=lambda y, x: (None,))
def spacing(x: Value) -> Value:
    gap = bitcast(bits(select(x == 0, 0, x)) + 1, x.dtype) - x
    return select(np.isfinite(x), gap, np.nan)


@spacing.on("e")
def _spacing_half(x: Value) -> Value:
    """For float16 alone, NumPy measures towards positive infinity."""
    return select(np.isfinite(x), nextafter(x, np.inf) - x, np.nan)


def power_of_two(n: Value, like: Value) -> Value:
    """For an integer `n` in the range of normal exponents."""
    biased = (n + bias(like)).astype(f"u{like.dtype.itemsize}")
    return bitcast(biased << fraction_bits(like), like.dtype)


@elementwise(np.ldexp, derivative=lambda y, x, n: (np.ldexp(y.dtype.type(1), n), None))
def ldexp(x: Value, n: Value) -> Value:
    """Three factors reach any result. Steps down leave room, so that only the last one rounds."""
    top = bias(x)
    down = 1 - top + fraction_bits(x) + 1
    for _ in range(2):
        step = select(n > top, top, choose(n < 1 - top, down, 0, n))
        x, n = x * power_of_two(step, x), n - step
    return x * power_of_two(np.clip(n, 1 - top, top), x)


def normalized(x: Value) -> tuple[Value, Value]:
    """`x * 2**shift`, which is not subnormal, and the int32 `shift`."""
    tiny, shift = abs(x) < smallest_normal(x), fraction_bits(x) + 2
    return select(tiny, x * 2.0**shift, x), tiny.astype(I32) * shift


def _has_exponent(x: Value) -> Value:
    return np.isfinite(x) & (x != 0)


@elementwise(
    lambda x: np.frexp(x)[0],
    "mantissa",
    derivative=lambda y, x: (np.ldexp(y.dtype.type(1), -np.frexp(x)[1]),),
)
def mantissa(x: Value) -> Value:
    others = bits_of(-np.inf, x) ^ bits_of(np.inf, x) | (1 << fraction_bits(x)) - 1
    scaled = bitcast((bits(normalized(x)[0]) & others) | bits_of(0.5, x), x.dtype)
    return select(_has_exponent(x), scaled, x)


@elementwise(lambda x: np.frexp(x)[1], "exponent", result=lambda x: I32)
def exponent(x: Value) -> Value:
    scaled, shift = normalized(abs(x))
    field = (bits(scaled) >> fraction_bits(x)).astype(I32)
    return select(_has_exponent(x), field - shift - (bias(x) - 1), 0)


promoted(np.frexp)(lambda x: (mantissa(x), exponent(x)))


@elementwise(lambda x: np.modf(x)[0], "fractional_part", derivative=lambda y, x: (1,))
def fractional_part(x: Value) -> Value:
    return copysign(select(np.isinf(x), 0, x - scalar.trunc(x)), x)


promoted(np.modf)(lambda x: (fractional_part(x), scalar.trunc(x)))
