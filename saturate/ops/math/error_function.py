"""The error function, the normal distribution, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from saturate.ir.elementwise import elementwise
from saturate.ir.scalar import fma, select, sqrt
from saturate.ir.types import F64
from saturate.ir.value import Value
from saturate.ops.math.coefficients import ERF_DOUBLE, ERF_SINGLE, ERFCX, ERFINV
from saturate.ops.math.exponential import exp_of_pair, expm1_of_moderate
from saturate.ops.math.floats import (
    at_most,
    by_width,
    choose,
    polynomial,
    terms,
    two_product,
)

ROOT_PI, ROOT_TWO = math.sqrt(math.pi), math.sqrt(2)
LIFT = 100  # doublings that keep a subnormal probability precise in a product
UNDERFLOWN = 40  # both erfc and the normal tail are 0 from here on


def special(
    reference: Callable[[float], float], name: str, slope: Callable[[Value, Value], Value]
) -> Callable[..., Any]:
    """Declare a function of one float, whose reference is a function of Python floats."""
    on_arrays = np.vectorize(reference, "d")
    return elementwise(on_arrays, name, like=np.cbrt, derivative=lambda y, x: (slope(y, x),))


@special(math.erf, "erf", lambda y, x: 2 / ROOT_PI * np.exp(-x * x))
def erf(x: Value) -> Value:
    """As -expm1 of a polynomial, which serves small and large arguments alike."""
    size = at_most(abs(x), by_width(x, 4, 6))
    growth = polynomial(size, terms(by_width(x, ERF_SINGLE, ERF_DOUBLE), x))
    return np.copysign(expm1_of_moderate(fma(-size, growth, -size)), x)


def _erfcx(size: Value) -> Value:
    """exp(size^2) erfc(size), for a finite size that is not negative."""
    inverse = 1 / (size + 3)
    t = fma(inverse, -6, 1)
    t = fma(fma(-t, size, fma(t + 1, -3, size)), inverse, t)  # corrected by its residual
    excess, share = polynomial(t, terms(ERFCX, size)), 1 / fma(size, 2, 1)
    rough = fma(excess, share, share)
    return fma((fma(rough, -2 * size, 1) - rough) + excess, share, rough)


@special(math.erfc, "erfc", lambda y, x: -2 / ROOT_PI * np.exp(-x * x))
def erfc(x: Value) -> Value:
    size = at_most(abs(x), UNDERFLOWN)
    tail = exp_of_pair(*two_product(size, -size), factor=_erfcx(size))
    return select(x < 0, 2 - tail, select(x == 0, 1, tail))


def _ndtr(x: float) -> float:
    """In the far tail, the rounding of the argument would cost a hundred units."""
    t = -x / ROOT_TWO
    lost = float(Fraction(x) ** 2 / 2 - Fraction(t) ** 2) if 2 < t < 30 else 0.0
    return math.erfc(t) / 2 * (1 - lost)


@special(_ndtr, "ndtr", lambda y, x: _density(x))
def ndtr(x: Value) -> Value:
    """The standard normal distribution function."""
    size = at_most(abs(x), UNDERFLOWN)
    tail = exp_of_pair(*two_product(size, size * -0.5), -1, _erfcx(size / ROOT_TWO))
    return select(x > 0, 1 - tail, select(x == 0, 0.5, tail))


def _density(x: Value) -> Value:
    return np.exp(-0.5 * x * x) / (ROOT_PI * ROOT_TWO)


def _inverse(y: Value, rest: Value) -> Value:
    """The float64 x >= 0 with erf(x) = y and erfc(x) = rest; only the smaller need be exact.

    A guess is improved by one of Halley's steps.
    """
    root = sqrt(1 - np.log(select(rest > 0, rest * (1 + y), 1)))
    x = y * root * polynomial(1 / root - 0.5, ERFINV[64])
    central = (y - erf(x)) * np.exp(x * x)
    outer = _erfcx(x) - exp_of_pair(*two_product(x, x), -LIFT, rest * 2.0**LIFT)
    step = select(y < 0.5, central, outer) * (ROOT_PI / 2)
    return select(rest > 0, x + step / fma(-x, step, 1), choose(rest == 0, np.inf, np.nan, y))


def _quantile(p: float) -> float:
    import statistics  # slow to import, and only the interpreter needs it

    if 0 < p < 1:
        return statistics.NormalDist().inv_cdf(p)
    return {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan)


def _erfinv(y: float) -> float:
    x = math.copysign(_quantile((1 - abs(y)) / 2) / ROOT_TWO, y + 0.0)
    if 0 < abs(y) < 0.5:  # 1 - y has lost digits, which a Newton step brings back
        return x + (y - math.erf(x)) * math.exp(x * x) * (ROOT_PI / 2)
    return math.nan if abs(y) > 1 else x


@special(_erfinv, "erfinv", lambda y, x: ROOT_PI / 2 * np.exp(y * y))
def erfinv(x: Value) -> Value:
    size = abs(x).astype(F64)
    found = _inverse(size, 1 - size)
    return select(x < 0, -found, abs(found))  # SciPy gives 0.0 for -0.0


def _erfcinv(rest: float) -> float:
    return -_quantile(rest / 2) / ROOT_TWO


@special(_erfcinv, "erfcinv", lambda y, x: -ROOT_PI / 2 * np.exp(y * y))
def erfcinv(x: Value) -> Value:
    x = x.astype(F64)
    return np.copysign(_inverse(abs(1 - x), at_most(x, 2 - x)), -(x - 1))


@special(_quantile, "ndtri", lambda y, x: 1 / _density(y))
def ndtri(x: Value) -> Value:
    """The inverse of `ndtr`."""
    return 0 - erfcinv(2 * x.astype(F64)) * ROOT_TWO
