"""Powers and roots."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import checks, primitives
from saturate.ir.elementwise import broadcast, broadcast_shapes, elementwise, promote, promoted
from saturate.ir.scalar import fma, rint, select, sqrt
from saturate.ir.types import F32, F64
from saturate.ir.value import Value, as_value, implements, is_weak
from saturate.ops.math.coefficients import CBRT, EXPM1, LOG_PAIR
from saturate.ops.math.exponential import LOG_OF_2, exp_of_pair, nearest_step
from saturate.ops.math.floats import (
    at_least,
    at_most,
    bias,
    bits,
    choose,
    flip_sign,
    fraction_bits,
    polynomial,
    sign_bit,
    slow_path,
    smallest_normal,
    terms,
    two_product,
)
from saturate.ops.math.logarithm import log_as_pair, split_normal, split_positive
from saturate.ops.numpy.warning import give_way_if

NEGATIVE_POWER = "Integers to negative integer powers are not allowed."
USUAL_BITS = 6  # only 0, 1 and -1 have higher integer powers that do not wrap


def _known(x: Value) -> Any:
    return x.constant.array[()] if x.constant is not None and not x.shape else None


def _slopes(y: Value, a: Value, b: Value) -> tuple[Any, Value]:
    known = _known(b)
    if known is None:
        by_base = np.where(b == 0, 0, b * a ** (b - 1))
    else:
        by_base = b * a ** (known - 1) if known else None
    return by_base, y * np.log(np.where(a == 0, 1, a))


def _at_limits(size: Value, logarithm: Value) -> Value:
    return select(size == 0, -np.inf, select(size < np.inf, logarithm, size))


def _single_power(size: Value, b: Value) -> Value:
    """In float64, short polynomials leave the result close to correctly rounded."""
    wide = size.astype(F64)
    minus_e, f = split_normal(wide)
    s = f / (f + 2)
    series = polynomial(s * s, [c / LOG_OF_2 for c in (2, 2 / 3, *LOG_PAIR[32])])
    exponent = _at_limits(wide, fma(s, series, -minus_e)) * b
    exponent = at_most(at_least(exponent, -2 * bias(size)), 2 * bias(size))
    n, scale = nearest_step(exponent, 1)
    steps = [c * LOG_OF_2**k for k, c in enumerate((1, 1, *EXPM1[32]))]
    return (polynomial(exponent - n, steps) * scale).astype(F32)


def _double_power(size: Value, b: Value) -> Value:
    high, low = log_as_pair(size)
    product, lost = two_product(_at_limits(size, high), b)
    return exp_of_pair(product, fma(low, b, lost))


@elementwise(np.power, derivative=_slopes)
def power(a: Value, b: Value) -> Value:
    size, whole = abs(a), rint(b) == b
    result = (_single_power if a.dtype == F32 else _double_power)(size, b)
    result = select((b == 0) | (size == 1), 1, result)
    result = select(whole & (rint(b * 0.5) != b * 0.5), flip_sign(result, sign_bit(a)), result)
    return select(~whole & (a < 0) & (a > -np.inf), np.nan, result)


def by_squaring(a: Value, n: Value, width: int) -> Value:
    """a^n, for the low `width` bits of the integer `n`."""
    result = select(n & 1 != 0, a, 1)
    for bit in range(1, width):
        a = a * a
        result = select(n & (1 << bit) != 0, result * a, result)
    return result


@slow_path(np.power, "long_power")
def _long_power(a: Value, n: Value) -> Value:
    return by_squaring(a, bits(n), 8 * n.dtype.itemsize)


@power.on("iu")
def _integer_power(a: Value, n: Value) -> Value:
    return _long_power(n >= 2**USUAL_BITS, by_squaring(a, n, USUAL_BITS), a, at_least(n, 0))


def _repeated_product(a: Value, n: int) -> Value:
    if n == 1:
        return a
    root = _repeated_product(a, n // 2)
    return root * root * a if n % 2 else root * root


def _raise_integers(a: Value, b: Value) -> Value:
    known = _known(b)
    if known is not None and known >= 0:
        return (
            _repeated_product(a, int(known)) if known else broadcast(as_value(1, a.dtype), a.shape)
        )
    shape = broadcast_shapes(a.shape, b.shape)
    if b.dtype.kind == "u" or 0 in shape:
        return power(a, b)
    if b.constant is None:
        negative = primitives.reduce(b < 0, "maximum", range(b.ndim)) if b.ndim else b < 0
        checks.check(~negative, ValueError, NEGATIVE_POWER)
    elif (b.constant.array < 0).any():
        raise ValueError(NEGATIVE_POWER)
    return power(a, b)


@implements(np.power)
def _raise_to(base: Any, exponent: Any, **options: Any) -> Value:
    """For a few scalar exponents NumPy calls another function, whose special cases differ."""
    if is_weak(base) and type(exponent) is int and exponent < 0:  # Python's ** on a size
        exponent = float(exponent)
    a, b = promote(np.power, base, exponent, **options)
    if a.dtype.kind in "iu":
        return _raise_integers(a, b)
    shortcuts: dict[Any, Any] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}
    by_operator = type(exponent) is (float if _known(b) == 0.5 else int)
    if _known(b) in shortcuts and (a.dtype in (F32, F64) or by_operator):
        return shortcuts[_known(b)](a)
    if a.dtype in (F32, F64) and not is_weak(base) and b.size == 1 and b.constant is None:
        # If it turns out to be 0.5, -0.0 and -inf have a square root's results.
        root = (b == 0.5) & (sign_bit(a) != 0)
        return power(a, b) * select(root, choose(a == 0, -1, np.nan, a), as_value(1, a.dtype))
    return _raise_inexact(a, b)


@promoted(np.float_power)
def _raise_inexact(a: Value, b: Value) -> Value:
    for x in (a, b) if a.dtype.kind == "c" else ():
        if x.constant is None or not np.isfinite(x.constant.array).all():
            # The C library's own steps decide which parts of such a power are infinite or NaN.
            give_way_if(~np.isfinite(x), "an operand of a complex power is not finite")
    return power(a, b)


@elementwise(np.cbrt, derivative=lambda y, x: (1 / (3 * y * y),))
def cbrt(x: Value) -> Value:
    """A guess, and one of Halley's steps on an exact residual, so that cubes have exact roots."""
    size = abs(x)
    minus_e, f = split_positive(size)
    thirds, scale = nearest_step(minus_e, -1 / 3)
    left = fma(thirds, -3, -minus_e)  # -1, 0 or 1

    def power_of(base: float) -> Value:
        return polynomial(left, (1, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1))

    cube, guess = (f + 1) * power_of(2), polynomial(f, terms(CBRT, x)) * power_of(2 ** (1 / 3))
    square, lost = two_product(guess, guess)
    residual = fma(-lost, guess, fma(-square, guess, cube))
    root = fma(guess, residual / fma(square + square, guess, cube), guess) * scale
    return select((size > 0) & (size < np.inf), flip_sign(root, sign_bit(x)), x)


@slow_path(np.hypot, "extreme_hypot")
def _extreme_hypot(a: Value, b: Value) -> Value:
    far = 2.0 ** (bias(a) * 3 // 4)
    scale = choose((abs(a) > 1) | (abs(b) > 1), 1 / far, far, a)
    x, y = a * scale, b * scale
    return select(np.isinf(a) | np.isinf(b), np.inf, sqrt(fma(x, x, y * y)) / scale)


@elementwise(np.hypot, derivative=lambda y, a, b: tuple(x / np.where(y, y, 1) for x in (a, b)))
def hypot(a: Value, b: Value) -> Value:
    square = fma(a, a, b * b)
    tiny = (square < smallest_normal(a) * 2.0 ** fraction_bits(a)) & (abs(a) + abs(b) != 0)
    return _extreme_hypot(tiny | ~(square < np.inf), sqrt(square), a, b)
