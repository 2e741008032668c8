"""Angles from sines, cosines and tangents."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from saturate.ir.elementwise import elementwise
from saturate.ir.scalar import fma, select, sqrt
from saturate.ir.value import Value, as_value, implements
from saturate.ops.math.coefficients import ARCSIN, ARCTAN
from saturate.ops.math.floats import (
    at_least,
    at_most,
    bias,
    choose,
    flip_sign,
    polynomial,
    sign_bit,
    terms,
)


def _small_arcsin(size: Value) -> Value:
    """arcsin(size) up to 1/2, and from there half of arccos(size)."""
    haversine = fma(size, -0.5, 0.5)
    s, z = at_most(sqrt(haversine), size), at_most(haversine, size * size)
    return fma(s * z, polynomial(z, terms(ARCSIN, z)), s)


def _arcsin_slope(x: Value) -> Value:
    return 1 / sqrt((1 - x) * (1 + x))


@elementwise(np.arcsin, derivative=lambda y, x: (_arcsin_slope(x),))
def arcsin(x: Value) -> Value:
    small = _small_arcsin(abs(x))
    return flip_sign(select(abs(x) > 0.5, fma(small, -2, math.pi / 2), small), sign_bit(x))


@elementwise(np.arccos, derivative=lambda y, x: (-_arcsin_slope(x),))
def arccos(x: Value) -> Value:
    small = flip_sign(_small_arcsin(abs(x)), sign_bit(x))
    return select(abs(x) > 0.5, fma(small, 2, choose(x < 0, math.pi, 0, x)), math.pi / 2 - small)


def _first_octant(low: Value, high: Value) -> Value:
    """arctan(low / high), for low <= high. Past 1/2 it is measured from the diagonal."""
    steep = low + low > high
    q = select(steep, low - high, low) / select(steep, low + high, high)
    z = q * q
    return fma(q * z, polynomial(z, terms(ARCTAN, z)), q) + choose(steep, math.pi / 4, 0, q)


@elementwise(np.arctan, derivative=lambda y, x: (1 / (1 + x * x),))
def arctan(x: Value) -> Value:
    size = abs(x)
    small = _first_octant(at_most(size, 1), at_least(size, 1))
    return flip_sign(select(size > 1, math.pi / 2 - small, small), sign_bit(x))


def _arctan2_slopes(angle: Value, y: Value, x: Value) -> tuple[Value, Value]:
    radius = np.hypot(y, x)
    return x / radius / radius, -y / radius / radius


@elementwise(np.arctan2, derivative=_arctan2_slopes)
def arctan2(y: Value, x: Value) -> Value:
    up, across = abs(y), abs(x)
    upright = up > across
    low, high = select(upright, across, up), select(upright, up, across)
    scale = choose(low > 2.0 ** (bias(x) - 2), 0.25, 1, x)  # so that their sum is finite
    small = _first_octant(low * scale, high * scale)
    small = select(low == high, choose(low == 0, 0, math.pi / 4, x), small)
    turned = flip_sign(select(upright, -small, small), sign_bit(x))
    start = select(upright, math.pi / 2, choose(np.signbit(x), math.pi, 0, x))
    return flip_sign(start + turned, sign_bit(y))


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Value:
    z = as_value(z)
    result = arctan2(z.imag, z.real) if z.dtype.kind == "c" else arctan2(0, z)
    return result * (180 / math.pi) if deg else result
