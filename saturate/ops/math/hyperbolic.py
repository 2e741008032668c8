"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import numpy as np

from saturate.ir.elementwise import elementwise
from saturate.ir.scalar import fma, select, sqrt
from saturate.ir.value import Value
from saturate.ops.math.coefficients import COTH
from saturate.ops.math.exponential import (
    LOG_OF_2,
    exp_of_moderate,
    exp_of_pair,
    expm1_of_moderate,
    nearest_step,
    negligible,
)
from saturate.ops.math.floats import (
    at_most,
    by_width,
    choose,
    flip_sign,
    fraction_bits,
    polynomial,
    sign_bit,
    slow_path,
    terms,
)
from saturate.ops.math.logarithm import log1p_of_moderate


@slow_path(np.cosh, "large_cosh")
def _large_cosh(x: Value) -> Value:
    return exp_of_pair(x, doublings=-1)


def _is_large(size: Value) -> Value:
    return size > by_width(size, 70, 670)


@elementwise(np.sinh, derivative=lambda y, x: (np.cosh(x),))
def sinh(x: Value) -> Value:
    size = abs(x)
    grown = expm1_of_moderate(size)
    usual = (grown + grown / (grown + 1)) * 0.5
    return flip_sign(_large_cosh(_is_large(size), usual, size), sign_bit(x))


@elementwise(np.cosh, derivative=lambda y, x: (sinh(x),))
def cosh(x: Value) -> Value:
    size = abs(x)
    grown = exp_of_moderate(size, precise=True)
    return _large_cosh(_is_large(size), fma(grown, 0.5, 0.5 / grown), size)


@elementwise(np.tanh, derivative=lambda y, x: (1 - y * y,))
def tanh(x: Value) -> Value:
    """The addition formula, with tanh(n log(2) / 2) = (2^n - 1) / (2^n + 1) and tanh(r) = r / c.

    It does not cancel near 0, so it needs no second branch. The error of the one-step reduction
    grows with n, but the slope falls faster.
    """
    size = at_most(abs(x), negligible(x) / 2)
    n, power = nearest_step(size, 2 / LOG_OF_2)
    r = fma(n, -LOG_OF_2 / 2, size)
    c = polynomial(r * r, [1, *(2 * 4**k * term for k, term in enumerate(terms(COTH, x)))])
    above = fma(power + 1, r, (power - 1) * c)
    return flip_sign(above / fma(c - r, 2, above), sign_bit(x))


def _log1p_or_twice(x: Value, moderate: Value) -> Value:
    """log1p(moderate); or log(2 x), where `x` is so large that its square might overflow."""
    large = x > 2.0 ** (fraction_bits(x) + 10)
    result = log1p_of_moderate(select(large, x / 256, moderate), True, choose(large, 9, 0, x))
    return select(x < np.inf, result, x)


@elementwise(np.arcsinh, derivative=lambda y, x: (1 / np.hypot(x, 1),))
def arcsinh(x: Value) -> Value:
    size = abs(x)
    moderate = fma(size, size / (1 + sqrt(fma(x, x, 1))), size)
    return flip_sign(_log1p_or_twice(size, moderate), sign_bit(x))


@elementwise(np.arccosh, derivative=lambda y, x: (1 / (sqrt(x - 1) * sqrt(x + 1)),))
def arccosh(x: Value) -> Value:
    return select(x < 1, np.nan, _log1p_or_twice(x, (x - 1) + sqrt(fma(x, x, -1))))


@elementwise(np.arctanh, derivative=lambda y, x: (1 / ((1 - x) * (1 + x)),))
def arctanh(x: Value) -> Value:
    size = abs(x)
    twice = size + size
    inside = log1p_of_moderate(fma(twice, size / (1 - size), twice), True) * 0.5
    return flip_sign(select(size < 1, inside, choose(size == 1, np.inf, np.nan, x)), sign_bit(x))
