"""Math functions that are replaced by cheaper ones."""

from __future__ import annotations

import numpy as np

from saturate.ir.builder import emit
from saturate.ir.scalar import fma
from saturate.ir.value import Value
from saturate.ops import expit
from saturate.rewrites.algebra.arithmetic import is_float
from saturate.rewrites.patterns import Constant
from saturate.rewrites.rule import require, rule, worthwhile

# Each multiplication may add half a unit in the last place, and squaring doubles what is there.
LARGEST_EXPONENT = 8
LARGEST_IN_PAIRS = 64  # up to which a power that keeps its rounding errors beats `pow`


def _repeated(x: Value, n: int) -> Value:
    """`x ** n` for a positive `n`, by squaring."""
    if n == 1:
        return x
    half = _repeated(x, n // 2)
    return half * half * x if n % 2 else half * half


def _power(x: Value, n: Value) -> Value:
    """Not `x ** n`, which the tracer expands for some exponents that folding may still find."""
    return emit("power", x, n)


@rule("exact", _power)
def power_of_integers(x: Value, n: Constant) -> Value | int:
    """k ** 3 = k * k * k"""
    require(x.dtype.kind in "iu" and n >= 0)
    return _repeated(x, int(n)) if n else 1


@rule("rounds", _power)
def whole_power(x: Value, n: Constant) -> Value | int:
    """x ** 3 = x * x * x"""
    require(is_float(x) and abs(n) <= LARGEST_EXPONENT and n == int(n))
    if n == 0:
        return 1
    power = _repeated(x, abs(int(n)))
    return power if n > 0 else 1 / power


def _with_error(x: Value, n: int) -> tuple[Value, Value | None]:
    """`x ** n` by squaring, and what its roundings have lost."""
    if n == 1:
        return x, None
    a, lost = _with_error(x, n - 1 if n % 2 else n // 2)
    b = x if n % 2 else a
    rounded = a * b
    error = fma(a, b, -rounded)
    return rounded, error if lost is None else fma(lost, x if n % 2 else a + a, error)


@rule("rounds", _power)
def high_power(x: Value, n: Constant) -> Value:
    """x ** 11 = x * x * ... * x, plus what the products lose in rounding"""
    require(is_float(x) and 1 < n <= LARGEST_IN_PAIRS and n == int(n))
    worthwhile(n > LARGEST_EXPONENT)
    power, lost = _with_error(x, int(n))
    assert lost is not None
    return np.where(abs(lost) < abs(power), power + lost, power)


@rule("rounds", _power)
def half_power(x: Value, n: Constant) -> Value:
    """x ** -1.5 = 1 / (x * sqrt(x))"""
    require(is_float(x) and abs(n) <= LARGEST_EXPONENT and abs(n) % 1 == 0.5 and n != 0.5)
    base = np.where(x == -np.inf, np.inf, x + 0)  # pow drops the signs of -inf and -0.0
    power = np.sqrt(base) * _repeated(base, int(abs(n))) if abs(n) > 1 else np.sqrt(base)
    return power if n > 0 else 1 / power


@rule("rounds", lambda c, x: c**x)
def power_of_two(c: Constant, x: Value) -> Value:
    """2 ** x = exp2(x)"""
    require(is_float(x) and c == 2)
    return np.exp2(x)


def _twice_expit(x: Value) -> Value:
    """0 where the written form is. A subnormal number in its place would slow down what follows."""
    return np.where(x < -40, 0, 2 * expit(x))


@rule("rounds", lambda u: 1 + np.tanh(u), lambda c, u: 1 + np.tanh(c * u))
def one_plus_tanh(u: Value, c: Constant = 1) -> Value:
    """1 + tanh(u) = 2 * expit(2u)"""
    require(is_float(u) and abs(c) < np.finfo(u.dtype).max / 2)
    return _twice_expit(2 * c * u)


@rule("rounds", lambda u: 1 - np.tanh(u))
def one_minus_tanh(u: Value) -> Value:
    """1 - tanh(u) = 2 * expit(-2u)"""
    require(is_float(u))
    return _twice_expit(-2 * u)
