"""The gamma function, its logarithm and that logarithm's derivatives, computed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from saturate.ir.builder import build
from saturate.ir.elementwise import Elementwise, elementwise
from saturate.ir.errors import UnsupportedError
from saturate.ir.scalar import fma, lookup, rint, select
from saturate.ir.types import F64, Tensor, Type
from saturate.ir.value import Value, as_value
from saturate.ops.math.coefficients import GAMMALN, GAMMALN1P, RECIPROCAL_GAMMA
from saturate.ops.math.error_function import special
from saturate.ops.math.exponential import exp_of_pair
from saturate.ops.math.floats import (
    Pair,
    at_least,
    at_most,
    bits,
    choose,
    flip_sign,
    ordered_sum,
    polynomial,
    rounder,
    slow_path,
    two_product,
    two_sum,
)
from saturate.ops.math.logarithm import log_as_pair
from saturate.ops.math.trigonometric import sine_of_reduced

ASYMPTOTIC = 10  # from here, Stirling's series with these Bernoulli numbers reaches 2^-56
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# The two zeros above -1, each as the sum of two floats: mpmath.findroot(mpmath.digamma, guess).
DIGAMMA_ZEROS = (
    (-0.5040830082644554, -8.15428206243813e-18),
    (1.4616321449683622, 9.549995429965697e-17),
)
LARGEST_FACTORIAL = 170
HIGHEST_ORDER = 16  # of polygamma, whose code grows with the square of it
CANCELLING = 48  # down to minus this, the terms of the reflection formula cancel near some pole


def _odd(x: Value) -> Value:
    """A sign bit that is set if the whole number nearest to `x` is odd."""
    return bits(abs(x) + 2 * rounder(x) / 3) << 63


def _times(pair: Pair, factor: Value) -> Pair:
    product, lost = two_product(pair[0], factor)
    return ordered_sum(product, fma(pair[1], factor, lost))


def _small(x: Value) -> tuple[Value, Pair]:
    """gamma(x) = exp(logarithm) product from 1/2 up to the asymptotic range; below, over `x`."""
    whole = rint(x)
    t = x - whole
    product = select(whole > 2, t + 2, 1), as_value(0, F64)
    for k in range(3, ASYMPTOTIC):
        product = _times(product, select(whole > k, t + k, 1))
    return t * select(whole < 2, polynomial(t, GAMMALN1P[64]), polynomial(t, GAMMALN[64])), product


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
    logarithm, product = _small(size)
    small, (high, low) = size < ASYMPTOTIC, _stirling(size)
    high, low = select(small, logarithm, high), select(small, 0, low)
    product = select(small, product[0], 1), select(small, product[1], 0)
    # The reflection formula, with pi t / sin(pi t) as gamma(1 + t) gamma(1 - t).
    t = x - rint(x)
    mirror = 2 * (t * t) * polynomial(t * t, GAMMALN1P[64][1::2])
    high, lost = two_sum(select(reflected, -high, high), select(reflected, mirror, 0))
    factor, rest = _times(_times(product, select(reflected, size, 1)), select(reflected, t, 1))
    low = low + rest / factor
    factor = select(reflected, flip_sign(1 / factor, _odd(x)), factor)
    result = exp_of_pair(high, lost + select(reflected, -low, low), factor=factor)
    result = select(abs(x) <= 0.5, result / x, result)
    factorials = [float(math.factorial(n)) for n in range(LARGEST_FACTORIAL + 1)]
    exact = lookup(size.astype(np.int32) - 1, table=Tensor([*factorials, math.inf]))
    return select((rint(x) == x) & (x != 0), select(x < 0, np.nan, exact), result)


def _gammaln(x: float) -> float:
    try:
        return -math.inf if x == -math.inf else math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


@slow_path(np.vectorize(_gammaln, "d"), "negative_gammaln")
def _negative_gammaln(x: Value) -> Value:
    """1 / gamma(x) = t (t - 1) ... x / gamma(1 + t), in pairs, since near a zero it is almost 1."""
    whole = rint(x)
    t = x - whole
    high, low = as_value(0, F64), as_value(0, F64)
    for leading, trailing in reversed(RECIPROCAL_GAMMA):
        high, low = _times((high, low), t)
        high, lost = two_sum(high, as_value(leading, F64))
        high, low = ordered_sum(high, lost + (low + trailing))
    for k in range(CANCELLING + 1):
        high, low = _times((high, low), select(whole > -k, 1, t - k))
    logarithm, rest = log_as_pair(abs(high))
    excess = low / high
    return -(logarithm + (rest + fma(-0.5 * excess, excess, excess)))


@special(_gammaln, "gammaln", lambda y, x: digamma(x))
def gammaln(x: Value) -> Value:
    """The logarithm of the absolute value of `gamma`."""
    is_double, x = x.dtype == F64, x.astype(F64)
    reflected = x < -0.5
    size = select(reflected, -x, x)
    logarithm, (product, rest) = _small(size)
    shift = np.log(select(size <= 0.5, abs(size), product)) + rest / product
    high, low = _stirling(size)
    far = select(high < np.inf, high + low, np.inf)
    result = select(size < ASYMPTOTIC, logarithm + select(size <= 0.5, -shift, shift), far)
    sine = sine_of_reduced((x - rint(x)) * math.pi, _odd(x))
    mirror = np.log(select(reflected, math.pi / abs(x * sine), 1))
    result = select(reflected, mirror - result, result)
    if is_double:
        result = _negative_gammaln(reflected & (size < CANCELLING), result, x)
    return select(np.isfinite(x), select(_is_pole(x), np.inf, result), x)


def _from_zero(x: Value) -> Value:
    """digamma(x) - digamma(zero), for x > -1. Each term has the factor x - zero, so none cancel."""
    zero, rest = (choose(x < 0, *pair, x) for pair in zip(*DIGAMMA_ZEROS, strict=True))
    gap, far, base = (x - zero) - rest, x + ASYMPTOTIC, zero + ASYMPTOTIC
    z, w = 1 / (far * far), 1 / (base * base)
    # The slope of the asymptotic series between w and z, by synthetic division.
    value = slope = as_value(0, F64)
    for k, b in reversed(list(enumerate(BERNOULLI, 1))):
        value = fma(value, w, b / (2 * k))
        slope = fma(slope, z, value)
    total = fma(slope * (far + base), z * w, 0.5 / (far * base))
    for k in range(ASYMPTOTIC - 1, 0, -1):
        total = total + 1 / ((x + k) * (zero + k))
    return fma(gap, total, np.log1p(gap / base)) + gap / zero / x


def _digamma(x: Value) -> Value:
    x = x.astype(F64)
    reflected = x < -1
    size = select(reflected, 1 - x, x)
    z = 1 / (size * size)
    series = polynomial(z, [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)])
    large = np.log(at_least(size, ASYMPTOTIC)) - fma(z, series, 0.5 / size)
    result = select(size < ASYMPTOTIC, _from_zero(at_most(size, ASYMPTOTIC)), large)
    result = result - select(reflected, math.pi / np.tan(math.pi * (x - rint(x))), 0)
    return select(_is_pole(x) & (x != 0), np.nan, result)


def _polygamma(x: Value, order: int) -> Value:
    """The `order`-th derivative of digamma: (-1)^(order + 1) order! times a sum of powers."""
    if not 1 <= order <= HIGHEST_ORDER:
        raise UnsupportedError(f"digamma has derivatives 1 to {HIGHEST_ORDER}, not {order}")
    x, power = x.astype(F64), order + 1
    shifted, total = select(x < 0, 1 - x, x), as_value(0, F64)
    for _ in range(ASYMPTOTIC + 2 * order):  # the series starts later for higher orders
        total, shifted = total + math.prod([1 / shifted] * power), shifted + 1
    inverse = 1 / shifted
    series = [b * math.comb(2 * k + order - 1, 2 * k) for k, b in enumerate((1, *BERNOULLI))]
    tail = fma(inverse, 0.5, polynomial(inverse * inverse, series) / order)
    total = fma(math.prod([inverse] * order), tail, total) * math.factorial(order)
    # The derivatives of the reflection formula's cot(u) are polynomials in it.
    slope = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        slope = slope.deriv() * [-1, 0, -1]
    cotangent = 1 / np.tan(math.pi * (x - rint(x)))
    mirror = math.pi**power * polynomial(cotangent, slope.coef.tolist())
    result = select(x < 0, -total - mirror, total if order % 2 else -total)
    return select(_is_pole(x) & (x != 0), np.inf if order % 2 else np.nan, result)


def _interpreted(formula: Callable[..., Value]) -> Callable[..., np.ndarray]:
    """Python's library lacks these functions, so each formula is its own reference."""
    return lambda x, **attrs: build(lambda x: formula(x, **attrs), Type(x.dtype, x.shape)).run(x)


digamma: Elementwise = elementwise(
    _interpreted(_digamma),
    "digamma",
    like=np.cbrt,
    derivative=lambda y, x: (polygamma(x, order=1),),
)(_digamma)
polygamma: Elementwise = elementwise(
    _interpreted(_polygamma),
    "polygamma",
    derivative=lambda y, x, order: (polygamma(x, order=order + 1),),
)(_polygamma)
