"""The pieces that expansions are written with: bit fields, polynomials and exact sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir.elementwise import Elementwise
from saturate.ir.scalar import bitcast, fma, rarely, select
from saturate.ir.types import F32
from saturate.ir.value import Value, as_value

Pair = tuple[Value, Value]  # an unevaluated sum, the larger part first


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


def horner(x: Value, coefficients: Sequence[Any]) -> Value:
    """The polynomial with these coefficients, the constant one first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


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
