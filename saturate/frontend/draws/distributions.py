"""The distributions of `Generator` and `RandomState`: their signatures and their domains."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.frontend.draws.stream import TracedStream, given_out, parameter, require, spread
from saturate.frontend.state.convert import real
from saturate.ir.errors import UnsupportedError
from saturate.ir.types import F32, F64, I64, Type
from saturate.ir.value import as_value

_MOST_COUNTED = 1e18  # NumPy refuses a mean whose counts might not fit in 64 bits


def _positive(x: Any) -> Any:
    return (x > 0) & (x < np.inf)


def _unsigned(x: Any) -> Any:
    """NumPy takes -0.0 for negative."""
    return ~np.signbit(x) & (x < np.inf)


def _has_scale(loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return _unsigned(scale)


def _negative_binomial(n: Any, p: Any) -> Any:
    return _positive(n) & (p > 0) & (p <= 1) & ((1 - p) / p * (n + 10 * np.sqrt(n)) < _MOST_COUNTED)


def _hypergeometric(ngood: Any, nbad: Any, nsample: Any) -> Any:
    small = (ngood < 10**9) & (nbad < 10**9) & (nsample <= ngood + nbad)
    return (ngood >= 0) & (nbad >= 0) & (nsample >= 0) & small


# Each has the method's parameters, and says for which values it is compiled.
_DOMAINS: dict[str, Callable[..., Any]] = {
    "random": lambda: True,
    "standard_normal": lambda: True,
    "standard_exponential": lambda: True,
    "standard_cauchy": lambda: True,
    "uniform": lambda low=0.0, high=1.0: _unsigned(high - low),
    "normal": _has_scale,
    "laplace": _has_scale,
    "gumbel": _has_scale,
    "logistic": _has_scale,
    "lognormal": lambda mean=0.0, sigma=1.0: _unsigned(sigma),
    "exponential": lambda scale=1.0: _unsigned(scale),
    "rayleigh": lambda scale=1.0: _unsigned(scale),
    "standard_gamma": lambda shape: _unsigned(shape),
    "gamma": lambda shape, scale=1.0: _unsigned(shape) & _unsigned(scale),
    "beta": lambda a, b: _positive(a) & _positive(b),
    "chisquare": lambda df: _positive(df),
    "standard_t": lambda df: _positive(df),
    "f": lambda dfnum, dfden: _positive(dfnum) & _positive(dfden),
    "pareto": lambda a: _positive(a),
    "power": lambda a: _positive(a),
    "weibull": lambda a: _unsigned(a),
    "wald": lambda mean, scale: _positive(mean) & _positive(scale),
    "triangular": lambda left, mode, right: (left <= mode) & (mode <= right) & (left < right),
    "poisson": lambda lam=1.0: _unsigned(lam) & (lam < _MOST_COUNTED),
    "binomial": lambda n, p: (n >= 0) & (n < 2**53) & _unsigned(p) & (p <= 1),
    "geometric": lambda p: (p > 1e-15) & (p <= 1),
    "negative_binomial": _negative_binomial,
}
_MODERN_DOMAINS: dict[str, Callable[..., Any]] = {
    "noncentral_chisquare": lambda df, nonc: _positive(df) & _unsigned(nonc),
    "noncentral_f": lambda dfnum, dfden, nonc: (
        _positive(dfnum) & _positive(dfden) & _unsigned(nonc)
    ),
    "vonmises": lambda mu, kappa: _unsigned(kappa),
    "zipf": lambda a: (a > 1) & (a < np.inf),
    "logseries": lambda p: _unsigned(p) & (p < 1),
    "hypergeometric": _hypergeometric,
}
# `RandomState` lets the ends come in either order.
_LEGACY_DOMAINS = {"uniform": lambda low=0.0, high=1.0: abs(high - low) < np.inf}

_COUNTS = [
    "poisson",
    "binomial",
    "geometric",
    "negative_binomial",
    "zipf",
    "logseries",
    "hypergeometric",
]
_WHOLE_PARAMETERS = {"binomial": 1, "hypergeometric": 3}  # how many, from the first
_TYPED = ("random", "standard_normal", "standard_exponential", "standard_gamma")
# Those for which `RandomState` may draw a normal.
_CACHING = [
    "standard_normal",
    "normal",
    "lognormal",
    "standard_gamma",
    "gamma",
    "beta",
    "chisquare",
    "f",
    "standard_t",
    "standard_cauchy",
    "wald",
    "negative_binomial",
]


def _method(family: str, name: str, domain: Callable[..., Any]) -> Callable[..., Any]:
    own = list(inspect.signature(domain).parameters.values())
    extra: dict[str, Any] = {"size": None}
    if family == "Generator" and name in _TYPED:
        extra |= {"dtype": F64, **({"method": "zig"} if "exponential" in name else {}), "out": None}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [*own, *(inspect.Parameter(key, kind, default=x) for key, x in extra.items())]
    )

    def method(stream: TracedStream, /, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given, whole = bound.arguments, _WHOLE_PARAMETERS.get(name, 0)
        dtype = I64 if name in _COUNTS else np.dtype(real(given.get("dtype", F64)))
        if given.get("out") is not None or given.get("method", "zig") != "zig":
            raise UnsupportedError("out= and method= are not supported")
        if name not in _COUNTS and dtype not in (F32, F64):
            raise UnsupportedError(f"it cannot give {dtype}")
        parameters = [
            parameter(given[p.name], "i", I64)
            if at < whole
            else parameter(given[p.name], "biuf", F32 if dtype == F32 else F64)
            for at, p in enumerate(own)
        ]
        if parameters:
            require(domain, *parameters)
        for array in (x for x in parameters if x.shape and len(parameters) > 1):
            require(lambda n: n > 0, as_value(array.size))  # or the test would miss the others
        parameters, shape = spread(parameters, given["size"])
        cached = family == "RandomState" and name in _CACHING
        drawn = stream.draw(name, parameters, Type(dtype, shape), cached=cached)
        return given_out(drawn, given["size"])

    return method


@functools.cache
def distribution(family: str, name: str) -> Callable[..., Any] | None:
    domain = (_DOMAINS | (_MODERN_DOMAINS if family == "Generator" else _LEGACY_DOMAINS)).get(name)
    return domain and _method(family, name, domain)
