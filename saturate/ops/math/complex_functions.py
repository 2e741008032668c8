"""Elementary functions of complex numbers. They are computed in complex128.

The sign of a zero chooses the side of a branch cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from saturate.ir.elementwise import ELEMENTWISE
from saturate.ir.scalar import fma, make_complex, select, sqrt
from saturate.ir.value import Value
from saturate.ops.math import hyperbolic, inverse_trigonometric, trigonometric  # noqa: F401
from saturate.ops.math.exponential import LOG_OF_2, exp_of_pair
from saturate.ops.math.floats import Pair, choose, two_product, two_sum
from saturate.ops.math.power import by_squaring

Formula = Callable[[Value, Value], Pair]
HUGE, TINY = 2.0**500, 2.0**-500  # between them, a square is a normal number
SCALING = 600
LARGEST_MULTIPLIED = 99  # NumPy takes whole powers up to this one by multiplication


def _formula(ufunc: np.ufunc) -> Callable[[Formula], Formula]:
    """Register a function from the parts of the operand to those of the result."""

    def register(fn: Formula) -> Formula:
        ELEMENTWISE[ufunc.__name__].on("c")(lambda z: make_complex(*fn(*_parts(z))))
        return fn

    return register


def _parts(z: Value) -> Pair:
    return z.real.astype(float), z.imag.astype(float)


def _rotated(fn: Formula, x: Value, y: Value) -> Pair:
    """-i fn(i z)."""
    u, v = fn(-y, x)
    return v, -u


def _moderated(x: Value, y: Value) -> tuple[Value, Value, Value]:
    """The number times 2^n, so that its modulus neither overflows nor is subnormal; and n."""
    size = abs(x) + abs(y)
    large, small = size > HUGE, size < TINY
    scale = select(large, 2.0**-SCALING, choose(small, 2.0**SCALING, 1, x))
    return x * scale, y * scale, select(large, -SCALING, choose(small, SCALING, 0, x))


@_formula(np.sqrt)
def _sqrt(x: Value, y: Value) -> Pair:
    u, v, n = _moderated(x, y)
    back = select(n < 0, 2.0 ** (SCALING / 2), choose(n > 0, 2.0 ** (-SCALING / 2), 1, x))
    large = select(np.isinf(y), np.inf, sqrt((abs(u) + np.hypot(u, v)) * 0.5) * back)
    small = select(np.isinf(y), np.inf, select(large == 0, 0, abs(y) / (large + large)))
    return select(x < 0, small, large), np.copysign(select(x < 0, large, small), y)


def _times(size: Value, factor: Value) -> Value:
    """A product in which an exact zero stays zero."""
    return select(factor == 0, factor * np.copysign(1, size), size * factor)


def _grown(x: Value, factor: Value, doublings: int = 0) -> Value:
    """factor 2^doublings exp(x), which may be finite where exp(x) is not."""
    large = x > 700
    part = exp_of_pair(select(large, x / 2, x))
    return select(factor == 0, factor, factor * part * (select(large, part, 1) * 2.0**doublings))


@_formula(np.exp)
def _exp(x: Value, y: Value) -> Pair:
    y = select((x == -np.inf) & ~np.isfinite(y), np.copysign(0, y), y)
    lost_angle = (x == np.inf) & ~np.isfinite(y)
    return select(lost_angle, x, _grown(x, np.cos(y))), _grown(x, np.sin(y))


_formula(np.exp2)(lambda x, y: _exp(x * LOG_OF_2, y * LOG_OF_2))


@_formula(np.expm1)
def _expm1(x: Value, y: Value) -> Pair:
    return np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y)


@_formula(np.log)
def _log(x: Value, y: Value) -> Pair:
    """Near the unit circle, |z|^2 - 1 is summed from exact products."""
    u, v, n = _moderated(x, y)
    radius = np.hypot(u, v)
    (xx, xx_lost), (yy, yy_lost) = two_product(x, x), two_product(y, y)
    square, lost = two_sum(xx, yy)
    near = np.log1p((square - 1) + (lost + (xx_lost + yy_lost))) * 0.5
    far = fma(n, -LOG_OF_2, np.log(radius))
    return select((square > 0.5) & (square < 2), near, far), np.arctan2(y, x)


def _log_to_base(base: float, x: Value, y: Value) -> Pair:
    size, angle = _log(x, y)
    return size / math.log(base), angle / math.log(base)


_formula(np.log2)(lambda x, y: _log_to_base(2, x, y))
_formula(np.log10)(lambda x, y: _log_to_base(10, x, y))


@_formula(np.log1p)
def _log1p(x: Value, y: Value) -> Pair:
    size, angle = _log(x + 1, y)
    return select(abs(x) + abs(y) < 0.25, np.log1p(fma(y, y, x * (x + 2))) * 0.5, size), angle


def _cosh_and_sinh_times(x: Value, first: Value, second: Value) -> Pair:
    large = abs(x) > 700
    return (
        select(large, _grown(abs(x), first, -1), _times(np.cosh(x), first)),
        select(large, _grown(abs(x), second * np.sign(x), -1), _times(np.sinh(x), second)),
    )


@_formula(np.cosh)
def _cosh(x: Value, y: Value) -> Pair:
    u, v = _cosh_and_sinh_times(x, np.cos(y), np.sin(y))
    lost = ~np.isfinite(y)
    return select(lost & np.isinf(x), np.inf, u), select(lost & (x == 0), 0, v)


@_formula(np.sinh)
def _sinh(x: Value, y: Value) -> Pair:
    v, u = _cosh_and_sinh_times(x, np.sin(y), np.cos(y))
    lost = ~np.isfinite(y)
    return select(lost & np.isinf(x), np.inf, select(lost & (x == 0), x, u)), v


@_formula(np.tanh)
def _tanh(x: Value, y: Value) -> Pair:
    """Far out, the imaginary part is that of its leading term."""
    sine, cosine, sinh = np.sin(y), np.cos(y), np.sinh(x)
    below, far = fma(sinh, sinh, cosine * cosine), abs(x) > 40
    tail = select(
        np.isinf(x) & ~np.isfinite(y), np.copysign(0, y), 4 * sine * cosine * np.exp(-2 * abs(x))
    )
    return (
        select(
            far & (np.isfinite(y) | np.isinf(x)),
            np.sign(x),
            select(x == 0, x, sinh * np.cosh(x) / below),
        ),
        select(y == 0, y, select(far, tail, sine * cosine / below)),
    )


@_formula(np.sin)
def _sin(x: Value, y: Value) -> Pair:
    u, v = _rotated(_sinh, x, y)
    return u, select(np.isinf(y) & ~np.isfinite(x), np.inf, v)


_formula(np.cos)(lambda x, y: _cosh(-y, x))
_formula(np.tan)(lambda x, y: _rotated(_tanh, x, y))


def _arcsin_and_arccos(x: Value, y: Value) -> tuple[Value, Value, Value]:
    """The real parts of both, and the imaginary part of arcsin, by Kahan's formulas."""
    (a, b), (c, d) = _sqrt(1 - x, -y), _sqrt(1 + x, y)
    far = (abs(x) > HUGE) | (abs(y) > HUGE)
    return (
        select(x == 0, x, np.arctan2(x, select(far, abs(y), a * c - b * d))),
        select(x == 0, math.pi / 2, select(far, np.arctan2(abs(y), x), 2 * np.arctan2(a, c))),
        np.copysign(select(far, _log(x, y)[0] + LOG_OF_2, np.arcsinh(a * d - b * c)), y),
    )


@_formula(np.arcsin)
def _arcsin(x: Value, y: Value) -> Pair:
    return _arcsin_and_arccos(x, y)[::2]


@_formula(np.arccos)
def _arccos(x: Value, y: Value) -> Pair:
    _, angle, size = _arcsin_and_arccos(x, y)
    return angle, -size


@_formula(np.arccosh)
def _arccosh(x: Value, y: Value) -> Pair:
    _, angle, size = _arcsin_and_arccos(x, y)
    return abs(size), np.copysign(angle, select(y == y, y, 1))


@_formula(np.arctanh)
def _arctanh(x: Value, y: Value) -> Pair:
    size, far = abs(x), (abs(x) > HUGE) | (abs(y) > HUGE)
    gap, radius = np.hypot(1 - size, y), np.hypot(x / 2, y / 2)
    near = select(gap < TINY, (LOG_OF_2 - np.log(gap)) / 2, np.log1p(4 * size / gap / gap) / 4)
    outer = select(np.isinf(radius), 0, size / 4 / radius / radius)
    angle = np.arctan2(y + y, fma(-y, y, (1 - size) * (1 + size))) / 2
    return (
        select(x == 0, x, np.copysign(select(far, outer, near), x)),
        select(far & (y == y) & ((x == x) | np.isinf(y)), np.copysign(math.pi / 2, y), angle),
    )


_formula(np.arcsinh)(lambda x, y: _rotated(_arcsin, x, y))
_formula(np.arctan)(lambda x, y: _rotated(_arctanh, x, y))


@ELEMENTWISE["power"].on("c")
def _power(a: Value, b: Value) -> Value:
    (u, v), (size, angle) = _parts(b), _log(*_parts(a))
    general = make_complex(*_exp(u * size - v * angle, u * angle + v * size)).astype(a.dtype)
    whole = (v == 0) & (np.rint(u) == u) & (abs(u) <= LARGEST_MULTIPLIED)
    count = select(whole, abs(u), 0).astype(np.int32)
    product = by_squaring(a, count, LARGEST_MULTIPLIED.bit_length())
    result = select(whole, select(u < 0, 1 / product, product), general)
    of_zero = choose(u > 0, 0, complex(np.nan, np.nan), a)
    return select((a == 0) & (b != 0), of_zero, result)
