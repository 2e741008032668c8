"""Division with a remainder, integer functions, rounding and changes of unit."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from saturate.ir import scalar
from saturate.ir.elementwise import elementwise, promoted
from saturate.ir.scalar import fma, quotient, rarely, select
from saturate.ir.types import F32, F64
from saturate.ir.value import Value, as_value, implements
from saturate.ops.math.floats import bits, flip_sign, fraction_bits, sign_bit, slow_path

promoted(np.positive)(lambda x: x)
promoted(np.fabs)(scalar.absolute)
promoted(np.square)(lambda x: x * x)
promoted(np.divmod)(lambda a, b: (a // b, a % b))


@promoted(np.reciprocal)
def reciprocal(x: Value) -> Value:
    if x.dtype.kind == "c":
        # Smith's method, in NumPy's own steps, which decide the signs of zeros.
        flat = abs(x.imag) <= abs(x.real)
        large, small = select(flat, x.real, x.imag), select(flat, x.imag, x.real)
        ratio = small / large
        below = large + small * ratio
        return scalar.make_complex(select(flat, 1, ratio) / below, -select(flat, ratio, 1) / below)
    if x.dtype.kind == "f":
        return 1 / x
    with np.errstate(all="ignore"):  # an infinity as an integer depends on the platform
        of_zero = np.reciprocal(np.zeros((), x.dtype))
    return select(x == 0, as_value(of_zero), select(abs(x) == 1, x, 0))


def _scaled(x: Value, numerator: float, denominator: float) -> Value:
    """NumPy rounds the factor, and for float16 the product, in float32 at least."""
    wide = np.promote_types(x.dtype, F32).type
    return (x * (wide(numerator) / wide(denominator))).astype(x.dtype)


promoted(np.deg2rad, np.radians)(lambda x: _scaled(x, math.pi, 180))
promoted(np.rad2deg, np.degrees)(lambda x: _scaled(x, 180, math.pi))


@implements(np.round, np.around)
def round_to(a: Value, decimals: int = 0) -> Value:
    if a.dtype.kind == "c":
        return scalar.make_complex(round_to(a.real, decimals), round_to(a.imag, decimals))
    if a.dtype.kind in "iu":
        return a if decimals >= 0 else round_to(a.astype(F64), decimals).astype(a.dtype)
    if decimals == 0:
        return scalar.rint(a)
    if a.dtype.kind == "b":
        raise TypeError("cannot round booleans to a number of decimals")
    scale = math.prod([10.0] * min(abs(decimals), 309))  # rounded at each step, as NumPy's is
    return scalar.rint(a * scale) / scale if decimals > 0 else scalar.rint(a / scale) * scale


@elementwise(np.fmod, "float_fmod", result=lambda a, b: a, derivative=scalar.fmod.derivative)
def float_fmod(a: Value, b: Value) -> Value:
    """While the quotient is an exact integer, one fused multiply-add gives the exact remainder."""
    times = scalar.trunc(abs(a) / abs(b))
    rest = fma(-times, abs(b), abs(a))
    usual = flip_sign(select(rest < 0, rest + abs(b), rest), sign_bit(a))
    return rarely(~(times < 2.0 ** fraction_bits(a)) | (rest != rest), usual, a, b, op="fmod")


promoted(np.fmod)(lambda a, b: float_fmod(a, b) if a.dtype.kind == "f" else scalar.fmod(a, b))


def _overshoots(rest: Value, b: Value) -> Value:
    """Whether division towards zero, which left `rest`, rounded up."""
    return (rest != 0) & ((rest < 0) != (b < 0))


@elementwise(np.floor_divide, derivative=lambda y, a, b: (None, None))
def floor_divide(a: Value, b: Value) -> Value:
    rest = float_fmod(a, b)
    near = (a - rest) / b
    near = select(_overshoots(rest, b), near - 1, near)
    whole = scalar.floor(near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    return select(b == 0, a / b, select(near == 0, np.copysign(0, a / b), whole))


@floor_divide.on("i")
def _floor_divide_signed(a: Value, b: Value) -> Value:
    return quotient(a, b) - _overshoots(scalar.fmod(a, b), b).astype(a.dtype)


@elementwise(np.remainder, kinds="if", derivative=lambda y, a, b: (1, -(a // b)))
def remainder(a: Value, b: Value) -> Value:
    rest = np.fmod(a, b)
    rest = select(_overshoots(rest, b), rest + b, rest)
    return np.copysign(rest, b) if a.dtype.kind == "f" else rest


floor_divide.on("u")(quotient)
remainder.on("u")(scalar.fmod)


def _euclid(a: Value, b: Value, rounds: int) -> tuple[Value, Value]:
    for _ in range(rounds):
        a = select(b == 0, a, scalar.fmod(a, b))
        b = select(a == 0, b, scalar.fmod(b, a))
    return a, b


@slow_path(np.gcd, "long_gcd")
def _long_gcd(a: Value, b: Value) -> Value:
    """Fibonacci numbers take longest: each round, of two steps, removes 1.388 bits."""
    a, b = _euclid(a, b, math.ceil(8 * a.dtype.itemsize / 1.388) + 1)
    return a | b


@elementwise(np.gcd, kinds="iu")
def gcd(a: Value, b: Value) -> Value:
    x, y = _euclid(bits(abs(a)), bits(abs(b)), 4)
    return _long_gcd((x != 0) & (y != 0), x | y, x, y)


@elementwise(np.lcm, kinds="iu")
def lcm(a: Value, b: Value) -> Value:
    return quotient(bits(abs(a)), bits(gcd(a, b))) * bits(abs(b))


@elementwise(np.bitwise_count, kinds="iu")
def bitwise_count(x: Value) -> Value:
    """Sums of neighbouring fields, which double in width."""
    n, width = bits(abs(x)), 8 * x.dtype.itemsize
    for field in (1 << step for step in range(width.bit_length() - 1)):
        mask: Any = (2**width - 1) // (2**field + 1)
        n = (n & mask) + ((n >> field) & mask)
    return n
