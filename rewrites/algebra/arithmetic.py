"""Identities of machine arithmetic: they hold for infinities, NaNs, signed zeros and overflow."""

from __future__ import annotations

import numpy as np

from saturate.ir import scalar
from saturate.ir.value import Value
from saturate.rewrites.patterns import Constant, DType, Integers, Mask, Truth, cast
from saturate.rewrites.rule import require, rule


def is_float(x: Value) -> bool:
    """Whether arithmetic on it is the machine's own: float16 is computed in float32."""
    return x.dtype.kind == "f" and x.dtype.itemsize >= 4


def is_normal(c: Constant) -> bool:
    return bool(np.finfo(c.dtype).tiny <= abs(c) < np.inf)


def reciprocal(c: Constant) -> Constant:
    with np.errstate(all="ignore"):
        return 1 / c


@rule("exact", lambda x, c: x * c)
def times_one(x: Value, c: Constant) -> Value:
    """x * 1 = x"""
    require(c == 1 and x.dtype.kind != "c")
    return x


@rule("exact", lambda x, c: x + c)
def plus_zero(x: Value, c: Constant) -> Value:
    """x + -0.0 = x"""
    require(c == 0 and (x.dtype.kind in "biu" or (x.dtype.kind == "f" and np.signbit(c))))
    return x


@rule("exact", lambda x, c: x - c)
def minus_zero(x: Value, c: Constant) -> Value:
    """x - 0.0 = x"""
    require(c == 0 and (x.dtype.kind in "iu" or (x.dtype.kind == "f" and not np.signbit(c))))
    return x


@rule("exact", lambda x, c: x * c)
def times_zero(x: Value, c: Constant) -> int:
    """n * 0 = 0"""
    require(c == 0 and x.dtype.kind in "biu")
    return 0


@rule("exact", lambda x: x - x)
def minus_itself(x: Value) -> int:
    """n - n = 0"""
    require(x.dtype.kind in "iu")
    return 0


@rule("exact", lambda x, c: x / c)
def divide_by_power_of_two(x: Value, c: Constant) -> Value:
    """x / 4 = x * 0.25"""
    require(x.dtype.kind == "f" and abs(np.frexp(c)[0]) == 0.5 and np.isfinite(reciprocal(c)))
    return x * reciprocal(c)


@rule("exact", lambda x, dtype, c: cast(x, dtype) / c)
def divide_small_integers(x: Value, dtype: DType, c: Constant) -> Value:
    """pixel / 255 = pixel * high + pixel * low, if every value of its type agrees"""
    require(x.dtype.kind in "iu" and x.dtype.itemsize <= 2 and dtype.kind == "f")
    limits = np.iinfo(x.dtype)
    every = np.arange(limits.min, limits.max + 1).astype(dtype)
    with np.errstate(all="ignore"):
        # `high` is the leading bits of 1 / c, few enough that its products do not round.
        fraction, exponent = np.frexp(reciprocal(c))
        bits = np.finfo(dtype).nmant - limits.bits
        high = np.ldexp(np.trunc(np.ldexp(fraction, bits)), exponent - bits)
        low = (1 - high * np.longdouble(c)) / c
        high, low = dtype.type(high), dtype.type(low)
        require((every * high + every * low).tobytes() == (every / c).tobytes())
    return cast(x, dtype) * high + cast(x, dtype) * low


@rule("exact", lambda x: -(-x))  # noqa: B002
def double_negation(x: Value) -> Value:
    """-(-x) = x"""
    return x


@rule("exact", lambda x: ~~x)
def double_inversion(x: Integers) -> Value:
    """~~n = n"""
    return x


@rule("exact", lambda x, y: x + -y)
def add_negation(x: Value, y: Value) -> Value:
    """x + -y = x - y"""
    return x - y


@rule("exact", lambda x, y: x - -y)
def subtract_negation(x: Value, y: Value) -> Value:
    """x - -y = x + y"""
    return x + y


@rule("exact", lambda x, c: -x * c)
def scale_negation(x: Value, c: Constant) -> Value:
    """-x * c = x * -c"""
    require(x.dtype.kind == "f")
    return x * -c


@rule("exact", lambda x: abs(x) * abs(x))
def square_of_magnitude(x: Value) -> Value:
    """abs(x) * abs(x) = x * x"""
    require(x.dtype.kind != "c")
    return x * x


@rule("exact", lambda m, c: m & c)
def and_known(m: Mask, c: Truth) -> Value | bool:
    """m & True = m, and m & False = False"""
    require(m.dtype == bool)
    return m if c else False


@rule("exact", lambda m, c: m | c)
def or_known(m: Mask, c: Truth) -> Value | bool:
    """m | False = m, and m | True = True"""
    require(m.dtype == bool)
    return True if c else m


@rule("exact", lambda x, wide, dtype: cast(cast(x, wide), dtype))
def cast_through_wider(x: Value, wide: DType, dtype: DType) -> Value:
    """x.astype(wider).astype(t) = x.astype(t)"""
    require(x.dtype == bool or (wide.kind == x.dtype.kind and wide.itemsize >= x.dtype.itemsize))
    return scalar.cast(x, dtype)


@rule("exact", lambda x, y: scalar.real(scalar.make_complex(x, y)))
def real_part(x: Value, y: Value) -> Value:
    """(x + iy).real = x"""
    require(is_float(x))
    return x


@rule("exact", lambda x, y: scalar.imag(scalar.make_complex(x, y)))
def imaginary_part(x: Value, y: Value) -> Value:
    """(x + iy).imag = y"""
    require(is_float(y))
    return y
