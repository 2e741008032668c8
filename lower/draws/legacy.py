"""The samplers of `RandomState`, whose streams NumPy has frozen and does not export."""

from __future__ import annotations

from collections.abc import Callable

from saturate.lower.draws.bits import Stream, inline, routine, uniform
from saturate.lower.draws.modern import between, exported
from saturate.lower.emit.scalar_code import Word


@inline
def _normal(g: Stream) -> Word:
    """Marsaglia's polar method, which makes two at a time."""
    has_spare, spare = g.cached()
    with g.when(has_spare.differs(0)):
        kept = spare.get()
        has_spare.set(0)
        spare.set(0.0)
        g.give(kept)
    with g.repeat() as until:
        x, y = 2.0 * uniform(g) - 1.0, 2.0 * uniform(g) - 1.0
        square = x * x + y * y
        until((square < 1.0) & square.differs(0.0))
    factor = g.sqrt(-2.0 * g.log(square) / square)
    has_spare.set(1)
    spare.set(factor * x)
    return factor * y


def exponential(g: Stream) -> Word:
    return -g.log(1.0 - uniform(g))


@routine()
def _gamma(g: Stream, shape: Word) -> None:
    """Marsaglia and Tsang's method, and for shapes under 1 a rejection from a power."""
    with g.when(shape.equals(1.0)):
        g.give(exponential(g))
    g.give_if(shape.equals(0.0), g.number(0.0))
    with g.when(shape < 1.0), g.repeat():
        u, v = uniform(g), exponential(g)
        with g.when(u <= 1.0 - shape):
            x = g.pow(u, 1.0 / shape)
            g.give_if(x <= v, x)
        with g.when(u > 1.0 - shape):
            y = -g.log((1.0 - u) / shape)
            x = g.pow(1.0 - shape + shape * y, 1.0 / shape)
            g.give_if(x <= v + y, x)
    b = shape - 1.0 / 3.0
    c = 1.0 / g.sqrt(9.0 * b)
    with g.repeat():
        with g.repeat() as until:
            x = _normal(g)
            v = 1.0 + c * x
            until(~(v <= 0.0))
        v, u = v * v * v, uniform(g)
        g.give_if(u < 1.0 - 0.0331 * (x * x) * (x * x), b * v)
        g.give_if(g.log(u) < 0.5 * x * x + b * (1.0 - v + g.log(v)), b * v)


@routine()
def _beta(g: Stream, a: Word, b: Word) -> None:
    """A share of two gammas, or Jöhnk's method where both shapes are at most 1."""
    with g.when((a > 1.0) | (b > 1.0)):
        first, second = _gamma(g, a), _gamma(g, b)
        g.give(first / (first + second))
    with g.repeat():
        u, v = uniform(g), uniform(g)
        x, y = g.pow(u, 1.0 / a), g.pow(v, 1.0 / b)
        with g.when(x + y <= 1.0):
            g.give_if(x + y > 0.0, x / (x + y))
            x, y = g.log(u) / a, g.log(v) / b
            most = g.select(x > y, x, y)
            x, y = x - most, y - most
            g.give(g.exp(x - g.log(g.exp(x) + g.exp(y))))


def _chisquare(g: Stream, df: Word) -> Word:
    return 2.0 * _gamma(g, df / 2.0)


def _student(g: Stream, df: Word) -> Word:
    above, below = _normal(g), _gamma(g, df / 2.0)
    return g.sqrt(df / 2.0) * above / g.sqrt(below)


@routine()
def _weibull(g: Stream, a: Word) -> Word:
    g.give_if(a.equals(0.0), g.number(0.0))
    return g.pow(exponential(g), 1.0 / a)


def _wald(g: Stream, mean: Word, scale: Word) -> Word:
    y = _normal(g)
    y = mean * y * y
    x = mean + mean / (2.0 * scale) * (y - g.sqrt(4.0 * scale * y + y * y))
    return g.select(uniform(g) <= mean / (mean + x), x, mean * mean / x)


@routine()
def _geometric(g: Stream, p: Word) -> Word:
    with g.when(p >= 1.0 / 3.0):
        g.give(exported("geometric_search", "i64")(g, p))
    return g.exact("ceil", g.libm("log1p", -uniform(g)) / g.log(1.0 - p)).whole()


@inline
def _binomial_by_inversion(g: Stream, n: Word, p: Word) -> Word:
    q, mean = 1.0 - p, n.real() * p
    none, reach = g.exp(n.real() * g.log(q)), mean + 10.0 * g.sqrt(mean * q + 1.0)
    bound = g.select(n.real() < reach, n.real(), reach).whole()
    x, mass, u = g.variable(0), g.variable(none), g.variable(uniform(g))
    with g.repeat() as until:
        until(~(u > mass))
        x.set(x + 1)
        beyond = x > bound
        with g.when(beyond):
            x.set(0)
            mass.set(none)
            u.set(uniform(g))
        with g.when(~beyond):
            u.set(u - mass)
            mass.set((n - x + 1).real() * p * mass / (x.real() * q))
    return x


def _stirling(x: Word) -> Word:
    square = x * x
    series = 13680.0 - (462.0 - (132.0 - (99.0 - 140.0 / square) / square) / square) / square
    return series / x / 166320.0


@routine()
def _binomial_by_rejection(g: Stream, count: Word, p: Word) -> None:
    """Kachitvichyanukul and Schmeiser's BTPE: a triangle, two parallelograms and two tails."""
    n, q = count.real(), 1.0 - p
    peak, variance = n * p + p, n * p * q
    mode = g.exact("floor", peak)
    p1 = g.exact("floor", 2.195 * g.sqrt(variance) - 4.6 * q) + 0.5
    middle = mode + 0.5
    left, right, c = middle - p1, middle + p1, 0.134 + 20.5 / (15.3 + mode)
    a, b = (peak - left) / (peak - left * p), (right - peak) / (right * q)
    left_rate, right_rate = a * (1.0 + a / 2.0), b * (1.0 + b / 2.0)
    p2 = p1 * (1.0 + 2.0 * c)
    p3 = p2 + c / left_rate
    p4 = p3 + c / right_rate
    with g.repeat():
        u, v = uniform(g) * p4, g.variable(uniform(g))
        g.give_if(u <= p1, g.exact("floor", middle - p1 * v + u).whole())
        y, possible = g.variable(0.0), g.variable(v.differs(0.0))
        with g.when(u <= p2):
            x = left + (u - p1) / c
            v.set(v * c + 1.0 - g.exact("fabs", mode - x + 0.5) / p1)
            y.set(g.exact("floor", x))
            possible.set(v <= 1.0)
        with g.when((u > p2) & (u <= p3)):
            y.set(g.exact("floor", left + g.log(v) / left_rate))
            possible.set(possible & (y >= 0.0))
            v.set(v * (u - p2) * left_rate)
        with g.when(u > p3):
            y.set(g.exact("floor", right - g.log(v) / right_rate))
            possible.set(possible & (y <= n))
            v.set(v * (u - p3) * right_rate)
        with g.when(possible):
            g.give_if(_under_the_binomial(g, n, p, mode, y, v), y.whole())


@inline
def _under_the_binomial(g: Stream, n: Word, p: Word, mode: Word, y: Word, v: Word) -> Word:
    q = 1.0 - p
    variance, k = n * p * q, g.exact("fabs", y - mode)
    with g.when(~((k > 20.0) & (k < variance / 2.0 - 1.0))):
        odds, ratio = p / q, g.variable(1.0)
        a = odds * (n + 1.0)
        for i in g.count(mode.whole() + 1, y.whole() + 1):
            ratio.set(ratio * (a / i.real() - odds))
        for i in g.count(y.whole() + 1, mode.whole() + 1):
            ratio.set(ratio / (a / i.real() - odds))
        g.give(~(v > ratio))
    slack = (k / variance) * ((k * (k / 3.0 + 0.625) + 0.16666666666666666) / variance + 0.5)
    guess, height = -k * k / (2.0 * variance), g.log(v)
    g.give_if((height < guess - slack) | (height > guess + slack), height < guess - slack)
    x, f, z, w = y + 1.0, mode + 1.0, n + 1.0 - mode, n - y + 1.0
    bound = (mode + 0.5) * g.log(f / x) + (n - mode + 0.5) * g.log(z / w)
    bound = bound + (y - mode) * g.log(w * p / (x * q))
    return ~(height > bound + _stirling(f) + _stirling(z) + _stirling(x) + _stirling(w))


@inline
def _binomial(g: Stream, n: Word, p: Word) -> Word:
    lesser = g.select(p <= 0.5, p, 1.0 - p)
    x, few = g.variable(0), lesser * n.real() <= 30.0
    with g.when(few):
        x.set(_binomial_by_inversion(g, n, lesser))
    with g.when(~few):
        x.set(_binomial_by_rejection(g, n, lesser))
    return g.select(p <= 0.5, x, n - x)


_poisson = exported("poisson", "i64")

SAMPLERS: dict[str, Callable[..., Word]] = {
    "random": uniform,
    "uniform": between,
    "standard_normal": _normal,
    "normal": lambda g, loc, scale: loc + scale * _normal(g),
    "lognormal": lambda g, mean, sigma: g.exp(mean + sigma * _normal(g)),
    "standard_exponential": exponential,
    "exponential": lambda g, scale: scale * exponential(g),
    "standard_gamma": _gamma,
    "gamma": lambda g, shape, scale: scale * _gamma(g, shape),
    "beta": _beta,
    "chisquare": _chisquare,
    "f": lambda g, above, below: (_chisquare(g, above) * below) / (_chisquare(g, below) * above),
    "standard_t": _student,
    "standard_cauchy": lambda g: _normal(g) / _normal(g),
    "pareto": lambda g, a: g.exp(exponential(g) / a) - 1.0,
    "weibull": _weibull,
    "power": lambda g, a: g.pow(1.0 - g.exp(-exponential(g)), 1.0 / a),
    "rayleigh": lambda g, scale: scale * g.sqrt(-2.0 * g.libm("log1p", -uniform(g))),
    "wald": _wald,
    "binomial": _binomial,
    "geometric": _geometric,
    "poisson": _poisson,
    "negative_binomial": lambda g, n, p: _poisson(g, (1.0 - p) / p * _gamma(g, n)),
    **{name: exported(name) for name in ("laplace", "gumbel", "logistic", "triangular")},
}
