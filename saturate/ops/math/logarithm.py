"""Logarithms. Each writes its argument as 2^e (1 + f), with 1 + f between 1/sqrt(2) and sqrt(2)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.elementwise import Elementwise, elementwise
from saturate.ir.scalar import bitcast, fma, select
from saturate.ir.types import F32
from saturate.ir.value import Value
from saturate.ops.math.coefficients import LOG, LOG1P, LOG_PAIR, LOG_PRECISE
from saturate.ops.math.exponential import LOG_OF_2, exp2, exp_of_moderate, expit
from saturate.ops.math.floats import (
    LN2,
    Pair,
    bias,
    bits,
    bits_of,
    by_width,
    choose,
    fraction_bits,
    ordered_sum,
    pieces,
    polynomial,
    signed,
    slow_path,
    smallest_normal,
    terms,
    two_product,
)

LOG10_OF_2 = "0.30102999566398119521373889472449302676818988146210854131042746"


def _split(x: Value) -> tuple[Value, Value, Value]:
    """-e, 2^-e and 1 + f, for a positive normal `x`.

    Negated, a zero exponent keeps the sign of a zero that it is added to.
    """
    width = fraction_bits(x)
    mask = (1 << width) - 1
    most = bits_of(math.sqrt(0.5), x) + mask  # the bits of the largest 1 + f
    # AVX2 can neither convert 64-bit integers nor shift their sign in.
    lift = by_width(x, 0, bias(x) + 1)
    gap = signed((most + (lift << width)) - bits(x))
    if lift:
        minus_e = bitcast((bits(gap) >> width) | bits_of(2.0**width, x), x.dtype)
        minus_e = minus_e - (2.0**width + lift)
    else:
        minus_e = (gap >> width).astype(x.dtype)
    scale = (gap & ~mask) + ((bias(x) - lift) << width)
    return minus_e, bitcast(scale, x.dtype), bitcast(most - (gap & mask), x.dtype)


def split_normal(x: Value) -> Pair:
    """-e and f, for a positive normal number."""
    minus_e, _, near_one = _split(x)
    return minus_e, near_one - 1


def split_positive(x: Value) -> Pair:
    """-e and f, for subnormal numbers too."""
    tiny, shift = x < smallest_normal(x), fraction_bits(x)
    minus_e, f = split_normal(select(tiny, x * 2.0**shift, x))
    return minus_e + choose(tiny, shift, 0, x), f


def _log_near_one(f: Value, precise: bool = False) -> Value:
    """log(1 + f). The series in s = f / (2 + f) is short, and 2 s = f - s f hides its rounding."""
    if f.dtype == F32 and not precise:
        return fma(f * f, polynomial(f, terms(LOG1P, f)), f)
    s = f / (f + 2)
    z = s * s
    return fma(-s, fma(-z, polynomial(z, terms(LOG_PRECISE if precise else LOG, f)), f), f)


def _outside(x: Value, high: float = math.inf) -> Value:
    """Whether `x` is not a positive normal number below `high`, in one integer comparison."""
    least = bits_of(smallest_normal(x), x)
    top = bits_of(-0.0, x)
    return signed(bits(x) + (top - least)) > bits_of(high, x) - least - 1 - top


def with_log_limits(x: Value, result: Value) -> Value:
    """`result` where `x` is positive and finite, and elsewhere the logarithm of `x`."""
    limit = select(x == 0, -np.inf, select(x < 0, np.nan, x))
    return select((x > 0) & (x < np.inf), result, limit)


def _logarithm(ufunc: np.ufunc, base: float) -> Callable[[Callable[..., Value]], Elementwise]:
    """Declare a logarithm by its formula in -e and f."""

    def declare(formula: Callable[..., Value]) -> Elementwise:
        @slow_path(ufunc, f"special_{ufunc.__name__}")
        def special(x: Value) -> Value:
            return with_log_limits(x, formula(*split_positive(x)))

        @elementwise(ufunc, derivative=lambda y, x: (1 / math.log(base) / x,))
        def op(x: Value) -> Value:
            return special(_outside(x), formula(*split_normal(x)), x)

        return op

    return declare


@_logarithm(np.log, math.e)
def log(minus_e: Value, f: Value) -> Value:
    return fma(minus_e, -LOG_OF_2, _log_near_one(f))


@_logarithm(np.log2, 2)
def log2(minus_e: Value, f: Value) -> Value:
    return fma(_log_near_one(f, True), 1 / LOG_OF_2, -minus_e)


@_logarithm(np.log10, 10)
def log10(minus_e: Value, f: Value) -> Value:
    """Close enough to correctly rounded that powers of ten give whole numbers."""
    high, low = pieces(LOG10_OF_2, f, 2)
    return fma(minus_e, -high, fma(_log_near_one(f, True), math.log10(math.e), minus_e * -low))


def log1p_of_moderate(x: Value, precise: bool = False, doublings: Any = None) -> Value:
    """log(2^doublings (1 + x)), for `x` above -1 and some way below the largest float.

    The rounded sum only chooses e; f comes from `x` itself.
    """
    minus_e, scale, _ = _split(x + 1)
    minus_e = minus_e if doublings is None else minus_e - doublings
    return fma(minus_e, -LOG_OF_2, _log_near_one(fma(x, scale, -(1 - scale)), precise))


@slow_path(np.log1p, "special_log1p")
def _special_log1p(x: Value) -> Value:
    return with_log_limits(x + 1, log1p_of_moderate(x / 256, True, 8))


@elementwise(np.log1p, derivative=lambda y, x: (1 / (1 + x),))
def log1p(x: Value) -> Value:
    return _special_log1p(_outside(x + 1, 2.0 ** (bias(x) - 2)), log1p_of_moderate(x), x)


def log_as_pair(x: Value) -> Pair:
    """The logarithm of a positive finite number, with a dozen more bits than a float holds."""
    minus_e, f = split_positive(x)
    below, below_lost = ordered_sum(2, f)
    inverse = 1 / below
    s = f * inverse
    s_lost = fma(-s, below_lost, fma(-s, below, f)) * inverse
    z, z_lost = two_product(s, s)
    cube, cube_lost = two_product(z, s)
    high, low = pieces("0." + "6" * 60, x, 2)
    higher = polynomial(z, terms(LOG_PAIR, x))
    series = fma(z, higher, high)
    series_lost = fma(z, higher, high - series) + low
    term, lost = two_product(cube, series)
    lost = fma(fma(z_lost, s, cube_lost), series, fma(cube, series_lost, lost))
    lost = fma(s_lost + s_lost, fma(z, z, z) + 1, lost)
    high, low = pieces(LN2, x, 2)
    whole, whole_lost = two_product(minus_e, -high)
    total, first = ordered_sum(whole, s + s)
    total, second = ordered_sum(total, term)
    return ordered_sum(total, (first + second) + (lost + fma(minus_e, -low, whole_lost)))


def _gap(a: Value, b: Value) -> Value:
    """a - b, but 0 between equal infinities."""
    return select((a == b) & np.isinf(a), 0, a - b)


def _shares(gap: Value) -> Pair:
    return expit(gap), expit(-gap)


@elementwise(np.logaddexp, derivative=lambda y, a, b: _shares(_gap(a, b)))
def logaddexp(a: Value, b: Value) -> Value:
    smaller = exp_of_moderate(select(a == b, 0, -abs(a - b)), precise=True)
    return select(a < b, b, a) + log1p_of_moderate(smaller, True)


@elementwise(np.logaddexp2, derivative=lambda y, a, b: _shares(_gap(a, b) * LOG_OF_2))
def logaddexp2(a: Value, b: Value) -> Value:
    smaller = exp2(select(a == b, 0, -abs(a - b)))
    return select(a < b, b, a) + log1p_of_moderate(smaller, True) * (1 / LOG_OF_2)
