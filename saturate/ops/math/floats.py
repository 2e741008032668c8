"""The pieces that expansions are written with: bit fields, polynomials and exact sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from saturate.ir.elementwise import Elementwise
from saturate.ir.scalar import bitcast, fma, rarely, select
from saturate.ir.types import F32
from saturate.ir.value import Value, as_value

Pair = tuple[Value, Value]  # an unevaluated sum, the larger part first

PI = "3.14159265358979323846264338327950288419716939937510582097494459"
LN2 = "0.69314718055994530941723212145817656807550013436025525412068000"


def by_width(x: Value, single: Any, double: Any) -> Any:
    return single if x.dtype == F32 else double


def fraction_bits(x: Value) -> int:
    return int(np.finfo(x.dtype).nmant)


def bias(x: Value) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def smallest_normal(x: Value) -> float:
    return float(np.finfo(x.dtype).smallest_normal)


def bits(x: Value) -> Value:
    """The bits of a float as an unsigned integer, whose shifts are cheap on every target."""
    return bitcast(x, f"u{x.dtype.itemsize}")


def signed(x: Value) -> Value:
    return bitcast(x, f"i{x.dtype.itemsize}")


def bits_of(number: float, like: Value) -> int:
    return int(np.array(number, like.dtype).view(f"u{like.dtype.itemsize}"))


def sign_bit(x: Value) -> Value:
    return bits(x) & bits_of(-0.0, x)


def flip_sign(x: Value, sign: Value) -> Value:
    """`x`, negated where the integer `sign`, which has no other bit, has its top bit."""
    return bitcast(bits(x) ^ sign, x.dtype)


def choose(condition: Value, a: Any, b: Any, like: Value) -> Value:
    """A select between Python scalars or Values, in the dtype of `like`."""
    return select(condition, as_value(a, like.dtype), as_value(b, like.dtype))


def at_most(x: Value, limit: Any) -> Value:
    """One min instruction. NaN in `x` passes."""
    return select(limit < x, limit, x)


def at_least(x: Value, limit: Any) -> Value:
    """One max instruction. NaN in `x` passes."""
    return select(x < limit, limit, x)


def rounder(x: Value) -> float:
    """Adding this rounds a small float to an integer, which then stands in the sum's low bits."""
    return 1.5 * 2.0 ** fraction_bits(x)


def terms(table: Mapping[int, Sequence[float]], x: Value) -> Sequence[float]:
    return table[8 * x.dtype.itemsize]


def polynomial(x: Value, coefficients: Sequence[Any]) -> Value:
    """The constant coefficient comes first.

    A long chain of dependent steps leaves the processor idle, so the small terms of a long
    polynomial are summed as two chains, of even and of odd powers.
    """
    if len(coefficients) <= 7:
        return _horner(x, coefficients)
    head, square = coefficients[:2], x * x
    return _horner(x, [*head, *(_horner(square, coefficients[at::2]) for at in (2, 3))])


def _horner(x: Value, coefficients: Sequence[Any]) -> Value:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def pieces(digits: str, like: Value, count: int) -> list[float]:
    """Positive floats whose sum is this constant, to `count` times the precision of `like`."""
    whole, fraction = digits.split(".")
    rest, found = (int(whole + fraction) << 256) // 10 ** len(fraction), []
    for _ in range(count):
        dropped = rest.bit_length() - fraction_bits(like) - 1
        found.append(math.ldexp(rest >> dropped, dropped - 256))
        rest &= (1 << dropped) - 1
    return found


def two_sum(a: Value, b: Value) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def ordered_sum(large: Any, small: Value) -> Pair:
    """`two_sum`, where the first term is zero or has at least the exponent of the second."""
    total = large + small
    return total, (large - total) + small


def two_product(a: Value, b: Any) -> Pair:
    product = a * b
    return product, fma(a, b, -product)


def slow_path(reference: Callable[..., Any], name: str) -> Callable[..., Callable[..., Value]]:
    """Declare the version of a function that takes any input, and runs out of line.

    The result is called as `patch(condition, usual, *operands)`.
    """

    def declare(fn: Callable[..., Value]) -> Callable[..., Value]:
        Elementwise(reference, name, result=lambda x, *others: x).on("iuf")(fn)
        return lambda condition, usual, *operands: rarely(condition, usual, *operands, op=name)

    return declare
