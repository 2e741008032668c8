"""Sine, cosine and tangent."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from saturate.ir.elementwise import Elementwise, elementwise
from saturate.ir.scalar import fma, lookup, select
from saturate.ir.types import F64, Tensor
from saturate.ir.value import Value, as_value, implements
from saturate.ops.math.coefficients import COT, SIN
from saturate.ops.math.floats import (
    PI,
    Pair,
    at_most,
    bits,
    by_width,
    flip_sign,
    pieces,
    polynomial,
    rounder,
    sign_bit,
    signed,
    slow_path,
    terms,
    two_sum,
)

LIMBS, LIMB = 6, 32  # a double can be within 2^-61 of a multiple of pi/2; 192 bits leave 75 more
LEADING = 3  # limbs of zeros before the digits of 1/pi, for angles with a fractional part


def _reduce(x: Value, parts: int, offset: bool) -> Pair:
    """x = (n - offset / 2) pi / parts + r. Gives r, and a sign bit that is set for odd n."""
    step = math.pi / parts
    shifted = fma(x + step / 2 if offset else x, 1 / step, rounder(x))
    n = shifted - rounder(x)
    n, r = n - 0.5 if offset else n, x
    for piece in pieces(PI, x, 3):
        r = fma(n, -piece / parts, r)
    return r, bits(shifted) << (8 * x.dtype.itemsize - 1)


@functools.cache
def _inverse_pi() -> Tensor:
    """The binary digits of 1/pi: 64 of them from the start of each limb. By Machin's formula."""
    count = 1024 // LIMB + LIMBS + LEADING
    one = 1 << LIMB * (count + 4)

    def arccot(n: int) -> int:
        odd = range(1, one.bit_length() // 2, 2)
        return sum((-1) ** (k // 2) * (one // (k * n**k)) for k in odd)

    digits = one * one // (16 * arccot(5) - 4 * arccot(239))
    shifts = (one.bit_length() - 1 - LIMB * (at + 2 - LEADING) for at in range(count))
    return Tensor(np.array([(digits >> shift) % 2**64 for shift in shifts], np.uint64))


def _reduce_huge(x: Value, parts: int, offset: bool) -> Pair:
    """`_reduce` for float64 by Payne and Hanek's method: the integer significand is multiplied by
    just those digits of 1/pi that decide the product modulo 2. With an `offset`, `x` is positive.
    """
    size, mask = abs(x), 2**LIMB - 1
    significand = (bits(size) & (2**52 - 1)) | 2**52
    start = (bits(size) >> 52) - (1075 + 2 - parts - LIMB * LEADING)
    window = [
        (lookup(signed((start >> 5) + at), table=_inverse_pi()) << (start & (LIMB - 1))) >> LIMB
        for at in reversed(range(LIMBS))
    ]
    product = [as_value(0, np.uint64)] * LIMBS
    for first, factor in enumerate((significand & mask, significand >> LIMB)):
        carry = as_value(0, np.uint64)
        for at in range(first, LIMBS):
            total = factor * window[at - first] + product[at] + carry
            product[at], carry = total & mask, total >> LIMB
    half = 2 ** (LIMB - 2)
    top = product.pop() + (2 * half if offset else half)
    high, low = (signed(top & (2 * half - 1)) - half).astype(F64), as_value(0, F64)
    for place, limb in enumerate(reversed(product), 1):
        high, lost = two_sum(high, signed(limb).astype(F64) * 2.0 ** (-LIMB * place))
        low = low + lost
    first_part, second_part = (piece / parts / (2 * half) for piece in pieces(PI, size, 2))
    r = fma(high, first_part, fma(high, second_part, low * first_part))
    return select(size < np.inf, flip_sign(r, sign_bit(x)), np.nan), top >> (LIMB - 1) << 63


def _periodic(
    ufunc: np.ufunc, derivative: Callable[..., tuple[Value]]
) -> Callable[[Callable[..., Value]], Elementwise]:
    """Declare a function by a formula in its argument and a way to reduce that."""

    def declare(formula: Callable[..., Value]) -> Elementwise:
        @slow_path(ufunc, f"huge_{ufunc.__name__}")
        def huge(x: Value) -> Value:
            return formula(x.astype(F64), _reduce_huge)

        @slow_path(ufunc, f"far_{ufunc.__name__}")
        def far(x: Value) -> Value:
            return huge(abs(wide := x.astype(F64)) > 2.0**36, formula(wide, _reduce), wide)

        @elementwise(ufunc, derivative=derivative)
        def op(x: Value) -> Value:
            # Further out, a rounded quotient leaves r outside the polynomial's interval.
            patch = huge if x.dtype == F64 else far
            return patch(abs(x) > by_width(x, 2.0**16, 2.0**36), formula(x, _reduce), x)

        return op

    return declare


def sine_of_reduced(r: Value, sign: Value) -> Value:
    """sin(r) for |r| <= pi/2, negated by a sign bit. Rounding never takes it past 1."""
    size, z = abs(r), r * r
    result = at_most(fma(size * z, polynomial(z, terms(SIN, r)), size), 1)
    return flip_sign(result, sign ^ sign_bit(r))


@_periodic(np.sin, lambda y, x: (np.cos(x),))
def sin(x: Value, reduce: Callable[..., Pair]) -> Value:
    return sine_of_reduced(*reduce(x, 1, False))


@_periodic(np.cos, lambda y, x: (-np.sin(x),))
def cos(x: Value, reduce: Callable[..., Pair]) -> Value:
    return sine_of_reduced(*reduce(abs(x), 1, True))


@_periodic(np.tan, lambda y, x: (1 + y * y,))
def tan(x: Value, reduce: Callable[..., Pair]) -> Value:
    r, odd = reduce(x, 2, False)
    c, turned = polynomial(r * r, (1, *terms(COT, x))), signed(odd) < 0
    return flip_sign(select(turned, c, r) / select(turned, r, c), odd)


@implements(np.sinc)
def sinc(x: Value) -> Value:
    angle = np.pi * x
    zero = angle == 0
    away, near = np.where(zero, 1, angle), np.where(zero, angle, 0)
    # The series is 1 at zero, and has the right derivatives there up to the third.
    return np.where(zero, 1 - near * near * (1 / 6), sin(away) / away)
