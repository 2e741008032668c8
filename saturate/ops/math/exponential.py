"""Exponentials. Each writes its argument as n log(2) + r, and scales a function of r by 2^n."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir.elementwise import elementwise
from saturate.ir.scalar import bitcast, fma, select
from saturate.ir.value import Value
from saturate.ops.math.coefficients import COTH, EXP, EXP2, EXPM1
from saturate.ops.math.floats import (
    LN2,
    Pair,
    at_least,
    at_most,
    bias,
    bits,
    fraction_bits,
    ordered_sum,
    pieces,
    polynomial,
    rounder,
    sign_bit,
    slow_path,
    terms,
)

LOG_OF_2 = math.log(2)


def nearest_step(x: Value, steps_per_unit: float, offset: int = 0) -> Pair:
    """The integer n nearest to `x * steps_per_unit`, and 2^(n + offset).

    One below the normal exponents that power is 0, and one above them it is infinite.
    """
    magic = rounder(x) + bias(x) + offset
    shifted = x + magic if steps_per_unit == 1 else fma(x, steps_per_unit, magic)
    return shifted - magic, bitcast(bits(shifted) << fraction_bits(x), x.dtype)


def _rest(x: Value, n: Value, sign: int = 1) -> Value:
    """x - sign n log(2)."""
    high, low = pieces(LN2, x, 2)
    return fma(n, -sign * low, fma(n, -sign * high, x))


def _headroom(x: Value) -> int:
    """The fast paths move this many factors of 2 from the polynomial to the power.

    The power is then a normal number wherever the result is not 0, and exactly 0 beyond, so
    one multiplication covers subnormal results and long tails cost no subnormal arithmetic.
    """
    return fraction_bits(x) + 1


def _shrunk(r: Value, coefficients: Sequence[float]) -> Value:
    return polynomial(r, [math.ldexp(c, -_headroom(r)) for c in (1, *coefficients)])


def _lowest(x: Value) -> int:
    return -bias(x) - _headroom(x)


def _highest(x: Value) -> int:
    return bias(x) - _headroom(x)


def exp_of_moderate(x: Value, precise: bool = False) -> Value:
    """exp, for any argument up to 71 in float32 and up to 672 in float64."""
    x = at_least(x, _lowest(x) * LOG_OF_2)
    n, power = nearest_step(x, 1 / LOG_OF_2, _headroom(x))
    return _shrunk(_rest(x, n), (1, *terms(EXPM1, x)) if precise else terms(EXP, x)) * power


def exp_of_pair(high: Value, low: Any = 0, doublings: int = 0, factor: Any = None) -> Value:
    """factor 2^doublings exp(high + low) for any `high`, to little more than half an ULP."""
    limit = (2 * bias(high) - 8) * LOG_OF_2
    x = at_most(at_least(high, -limit), limit)
    magic = rounder(x) + 2 * bias(x) + doublings
    shifted = fma(x, 1 / LOG_OF_2, magic)
    n, (first, second) = shifted - magic, pieces(LN2, x, 2)
    small = fma(n, -second, select(x == high, low, 0)) if isinstance(low, Value) else n * -second
    r, lost = ordered_sum(fma(n, -first, x), small)
    head, tail = ordered_sum(1, r)
    tail = tail + fma(r * r, polynomial(r, terms(EXPM1, x)), lost * head)
    result = head + tail if factor is None else fma(head, factor, tail * factor)
    half = (bits(shifted) >> 1) << fraction_bits(x)
    other = (bits(shifted) << fraction_bits(x)) - half
    return result * bitcast(half, x.dtype) * bitcast(other, x.dtype)


_large_exp = slow_path(np.exp, "large_exp")(exp_of_pair)


@elementwise(np.exp, derivative=lambda y, x: (y,))
def exp(x: Value) -> Value:
    return _large_exp(x > _highest(x) * LOG_OF_2, exp_of_moderate(x), x)


@slow_path(np.exp2, "large_exp2")
def _large_exp2(x: Value) -> Value:
    x = at_most(x, bias(x) + 2)
    n, power = nearest_step(x, 1, -2)
    return polynomial(x - n, [4 * c for c in (1, *terms(EXP2, x))]) * power


@elementwise(np.exp2, derivative=lambda y, x: (y * LOG_OF_2,))
def exp2(x: Value) -> Value:
    clamped = at_least(x, _lowest(x))
    n, power = nearest_step(clamped, 1, _headroom(x))
    return _large_exp2(x > _highest(x), _shrunk(clamped - n, terms(EXP2, x)) * power, x)


def expm1_of_moderate(x: Value) -> Value:
    """expm1 where 2^n is a normal number. A zero loses its sign."""
    n, power = nearest_step(x, 1 / LOG_OF_2)
    r = _rest(x, n)
    return fma(fma(r * r, polynomial(r, terms(EXPM1, x)), r), power, power - 1)


def negligible(x: Value) -> float:
    """Past this, exp(-x) is lost in a sum with 1."""
    return (fraction_bits(x) + 4) * LOG_OF_2


@elementwise(np.expm1, derivative=lambda y, x: (exp(x),))
def expm1(x: Value) -> Value:
    usual = expm1_of_moderate(at_least(x, -negligible(x)))
    return _large_exp(x > bias(x) * LOG_OF_2, bitcast(bits(usual) | sign_bit(x), x.dtype), x)


def _expit(x: np.ndarray) -> np.ndarray:
    wide = np.asarray(x, np.promote_types(x.dtype, np.float64))
    small = np.exp(-abs(wide))
    return np.where(wide < 0, small, 1) / (1 + small)


def _expit_slope(y: Value, x: Value) -> tuple[Value]:
    """Not y (1 - y), which is 0 as soon as y rounds to 1."""
    return (y * expit(-x),)


@elementwise(_expit, "expit", like=np.exp, derivative=_expit_slope)
def expit(x: Value) -> Value:
    """1 / (1 + exp(-x)). As exp(-r) = (c - r) / (c + r), where c = r coth(r / 2), the division
    that is needed anyway also halves the polynomial.
    """
    room = _headroom(x) + 4
    x = at_most(at_least(x, -(bias(x) + room + 1) * LOG_OF_2), negligible(x))
    n, power = nearest_step(x, -1 / LOG_OF_2, -room)
    r = _rest(x, n, -1)
    c = polynomial(r * r, (2, *terms(COTH, x)))
    above = (c + r) * 2.0**-room
    return above / fma(power, c - r, above)
