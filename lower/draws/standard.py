"""The samplers of Python's `random` module."""

from __future__ import annotations

import math
from collections.abc import Callable

from saturate.lower.draws.bits import Stream, inline, next32, routine, uniform
from saturate.lower.draws.legacy import exponential
from saturate.lower.emit.scalar_code import Word

_TURN = 6.283185307179586  # as `random` has it, whatever `math.tau` is later set to


@inline
def random_bits(g: Stream, count: Word) -> Word:
    g.give_if(count.equals(0), g.number(0))
    low = next32(g).resized(64)
    g.give_if(count <= 32, low >> (32 - count))
    return low | ((next32(g).resized(64) >> (64 - count)) << 32)


@inline
def _gauss(g: Stream) -> Word:
    """Box and Muller's method, which makes two at a time."""
    has_spare, spare = g.cached()
    with g.when(has_spare.differs(0)):
        has_spare.set(0)
        g.give(spare)
    angle = uniform(g) * _TURN
    radius = g.sqrt(-2.0 * g.log(1.0 - uniform(g)))
    has_spare.set(1)
    spare.set(g.libm("sin", angle) * radius)
    return g.libm("cos", angle) * radius


@inline
def _normal(g: Stream) -> None:
    """Kinderman and Monahan's ratio of uniforms."""
    with g.repeat():
        u, v = uniform(g), 1.0 - uniform(g)
        z = 4 * math.exp(-0.5) / math.sqrt(2.0) * (u - 0.5) / v
        g.give_if(z * z / 4.0 <= -g.log(v), z)


@routine()
def _gamma(g: Stream, alpha: Word) -> None:
    """Cheng's method for shapes over 1, and Ahrens and Dieter's for those under."""
    with g.when(alpha.equals(1.0)):
        g.give(exponential(g))
    with g.when(alpha > 1.0), g.repeat():
        root = g.sqrt(2.0 * alpha - 1.0)
        with g.repeat() as until:
            u = uniform(g)
            until((u > 1e-7) & (u < 0.9999999))
        other, v = 1.0 - uniform(g), g.log(u / (1.0 - u)) / root
        x, z = alpha * g.exp(v), u * u * other
        r = (alpha - math.log(4.0)) + (alpha + root) * v - x
        g.give_if(r + (1.0 + math.log(4.5)) - 4.5 * z >= 0.0, x)
        g.give_if(r >= g.log(z), x)
    b = (math.e + alpha) / math.e
    with g.repeat():
        p, u = b * uniform(g), uniform(g)
        with g.when(p <= 1.0):
            x = g.pow(p, 1.0 / alpha)
            g.give_if(u <= g.exp(-x), x)
        with g.when(p > 1.0):
            x = -g.log((b - p) / alpha)
            g.give_if(u <= g.pow(x, alpha - 1.0), x)


@routine()
def _beta(g: Stream, alpha: Word, beta: Word) -> Word:
    y = _gamma(g, alpha)
    g.give_if(y.equals(0.0), g.number(0.0))
    return y / (y + _gamma(g, beta))


@inline
def _triangular(g: Stream, low: Word, high: Word, peak: Word) -> Word:
    """`peak` is the share of the way from `low` to `high` at which the mode lies."""
    u = uniform(g)
    g.give_if(u > peak, high + (low - high) * g.sqrt((1.0 - u) * (1.0 - peak)))
    return low + (high - low) * g.sqrt(u * peak)


SAMPLERS: dict[str, Callable[..., Word]] = {
    "random": uniform,
    "getrandbits": random_bits,
    "gauss": lambda g, mu, sigma: mu + _gauss(g) * sigma,
    "normalvariate": lambda g, mu, sigma: mu + _normal(g) * sigma,
    "lognormvariate": lambda g, mu, sigma: g.exp(mu + _normal(g) * sigma),
    "expovariate": lambda g, rate: exponential(g) / rate,
    "gammavariate": lambda g, alpha, beta: _gamma(g, alpha) * beta,
    "betavariate": _beta,
    "paretovariate": lambda g, alpha: g.pow(1.0 - uniform(g), -1.0 / alpha),
    "weibullvariate": lambda g, alpha, beta: alpha * g.pow(exponential(g), 1.0 / beta),
    "triangular": lambda g, low, high, mode: _triangular(g, low, high, (mode - low) / (high - low)),
    "triangular.even": lambda g, low, high: _triangular(g, low, high, g.number(0.5)),
}
