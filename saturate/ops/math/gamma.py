"""The gamma function, its logarithm and that logarithm's derivative, computed in float64."""

from __future__ import annotations

import math

import numpy as np

from saturate.ir.builder import build
from saturate.ir.elementwise import Elementwise, elementwise
from saturate.ir.scalar import fma, lookup, rint, select
from saturate.ir.types import F64, Tensor, Type
from saturate.ir.value import Value
from saturate.ops.math.coefficients import GAMMALN
from saturate.ops.math.error_function import special
from saturate.ops.math.exponential import exp_of_pair
from saturate.ops.math.floats import (
    Pair,
    at_most,
    bits,
    choose,
    polynomial,
    rounder,
    two_product,
    two_sum,
)
from saturate.ops.math.logarithm import log_as_pair
from saturate.ops.math.trigonometric import sine_of_reduced

ASYMPTOTIC = 10  # from here, Stirling's series with these Bernoulli numbers reaches 2^-56
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
LARGEST_FACTORIAL = 170


def _sin_pi(x: Value) -> Value:
    """sin(pi x), where the float `x` is not whole."""
    odd = bits(abs(x) + 2 * rounder(x) / 3) << 63
    return sine_of_reduced((x - rint(x)) * math.pi, odd)


def _near_two(x: Value) -> tuple[Value, Value, Value]:
    """gamma(x) = exp(logarithm) above / below, for `x` from -1/2 up to the asymptotic range."""
    whole = rint(x)
    t = x - whole
    above = select(whole > 2, t + 2, 1)
    for k in range(3, ASYMPTOTIC):
        above = select(whole > k, above * (t + k), above)
    below = select(whole < 1, fma(x, x, x), select(whole < 2, x, 1))
    return t * polynomial(t, GAMMALN[64]), above, select(x == 0, x, below)


def _stirling(x: Value) -> Pair:
    """gammaln(x) = (x - 1/2) (log(x) - 1) + (log(2 pi) - 1) / 2 + the series."""
    inverse, (high, low) = 1 / x, log_as_pair(x)
    series = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
    rest = fma(polynomial(inverse * inverse, series), inverse, (math.log(2 * math.pi) - 1) / 2)
    product, lost = two_product(x - 0.5, high - 1)
    total, more = two_sum(product, rest)
    return total, more + fma(x - 0.5, low, lost)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (rint(x) == x)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:
        return math.nan if x else math.copysign(math.inf, x)


@special(_gamma, "gamma", lambda y, x: y * digamma(x))
def gamma(x: Value) -> Value:
    x = x.astype(F64)
    reflected = x < -0.5
    size = at_most(select(reflected, -x, x), 4 * LARGEST_FACTORIAL)
    logarithm, above, below = _near_two(size)
    small, (high, low) = size < ASYMPTOTIC, _stirling(size)
    high, low = select(small, logarithm, high), select(small, 0, low)
    factor = select(small, above / below, 1)
    factor = select(reflected, math.pi / (size * _sin_pi(x) * factor), factor)
    result = exp_of_pair(select(reflected, -high, high), select(reflected, -low, low)) * factor
    factorials = [float(math.factorial(n)) for n in range(LARGEST_FACTORIAL + 1)]
    exact = lookup(size.astype(np.int32) - 1, table=Tensor([*factorials, math.inf]))
    return select((rint(x) == x) & (x != 0), select(x < 0, np.nan, exact), result)


def _gammaln(x: float) -> float:
    try:
        return -math.inf if x == -math.inf else math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


@special(_gammaln, "gammaln", lambda y, x: digamma(x))
def gammaln(x: Value) -> Value:
    """The logarithm of the absolute value of `gamma`."""
    x = x.astype(F64)
    reflected = x < -0.5
    size = select(reflected, -x, x)
    logarithm, above, below = _near_two(size)
    shift = np.log(select(size < 2, abs(below), above))
    high, low = _stirling(size)
    far = select(high < np.inf, high + low, np.inf)
    result = select(size < ASYMPTOTIC, logarithm + select(size < 2, -shift, shift), far)
    mirror = np.log(select(reflected, math.pi / abs(x * _sin_pi(x)), 1))
    result = select(_is_pole(x), np.inf, select(reflected, mirror - result, result))
    return select(np.isfinite(x), result, x)


def _digamma(x: Value) -> Value:
    x = x.astype(F64)
    shifted = select(x < 0, 1 - x, x)
    total = select(x < 0, math.pi / np.tan(math.pi * (x - rint(x))), 0)
    for _ in range(ASYMPTOTIC):
        small = shifted < ASYMPTOTIC
        total, shifted = select(small, total + 1 / shifted, total), shifted + choose(small, 1, 0, x)
    z = 1 / (shifted * shifted)
    series = polynomial(z, [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)])
    result = np.log(shifted) - (fma(z, series, 0.5 / shifted) + total)
    return select(_is_pole(x) & (x != 0), np.nan, result)


def _interpreted_digamma(x: np.ndarray) -> np.ndarray:
    """Python's library has no digamma, so the formula is its own reference."""
    return build(_digamma, Type(x.dtype, x.shape)).run(x)


digamma: Elementwise = elementwise(_interpreted_digamma, "digamma", like=np.cbrt)(_digamma)
