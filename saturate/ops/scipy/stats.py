"""The usual distributions of `scipy.stats`: densities, CDFs and quantiles.

Parameters that are constants stay NumPy data, so what follows from them alone is computed once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from saturate.ir import checks
from saturate.ir.types import F64
from saturate.ir.value import Value
from saturate.ops.numpy.registry import array, known
from saturate.ops.numpy.sizes import conform, settled
from saturate.ops.scipy.catalog import NATIVE, native, only_if
from saturate.ops.scipy.special import special

Formula = Callable[..., Any]

_LOG_2PI, _LOG_PI = math.log(2 * math.pi), math.log(math.pi)
# A power of 1 - x multiplies its rounding error by the exponent. Beyond this, SciPy does better.
_LARGEST_EXPONENT = 32


@dataclass(frozen=True)
class _Family:
    """A distribution at location 0 and scale 1, with the formulas that hold inside its support."""

    parameters: tuple[str, ...]
    low: float
    high: float | Formula
    formulas: dict[str, Formula]
    valid: Formula = lambda *shapes: _all(*(x > 0 for x in shapes))
    closed: bool = True  # whether the density's formula holds at the ends too


def _all(*conditions: Any) -> Any:
    return functools.reduce(np.logical_and, conditions, np.True_)


def _unless(condition: Any, instead: Any, x: Any) -> Any:
    if not isinstance(condition, Value) and not np.any(condition):
        return x
    return np.where(condition, instead, x)


def _with_density(logpdf: Formula, **others: Formula) -> dict[str, Formula]:
    return {"logpdf": logpdf, "pdf": lambda *args: np.exp(logpdf(*args)), **others}


def _symmetric(formulas: dict[str, Formula]) -> dict[str, Formula]:
    found = dict(formulas)
    for upper, lower in ("sf", "cdf"), ("logsf", "logcdf"):
        if lower in formulas:
            found[upper] = lambda x, *shapes, f=formulas[lower]: f(-x, *shapes)
    return found | {"isf": lambda q, *shapes: -formulas["ppf"](q, *shapes)}


def _ufunc(name: str) -> Formula:
    """A function of `scipy.special` that takes the parameters first."""
    return lambda x, *shapes: special(name, *shapes, x)


_NORMAL = _symmetric(
    {
        "pdf": lambda x: np.exp(-(x * x) / 2) / math.sqrt(2 * math.pi),
        "logpdf": lambda x: -(x * x) / 2 - _LOG_2PI / 2,
        "cdf": _ufunc("ndtr"),
        "logcdf": _ufunc("log_ndtr"),
        "ppf": _ufunc("ndtri"),
    }
)
_LOGNORMAL = _with_density(
    lambda x, s: -(np.log(x) ** 2) / (2 * s**2) - np.log(s * x * math.sqrt(2 * math.pi)),
    **{m: lambda x, s, m=m: _NORMAL[m](np.log(x) / s) for m in ("cdf", "sf", "logcdf", "logsf")},
    **{m: lambda q, s, m=m: np.exp(s * _NORMAL[m](q)) for m in ("ppf", "isf")},
)
_EXPONENTIAL = _with_density(
    lambda x: -x,
    cdf=lambda x: -np.expm1(-x),
    sf=lambda x: np.exp(-x),
    logsf=lambda x: -x,
    ppf=lambda q: -np.log1p(-q),
    isf=lambda q: -np.log(q),
)
_UNIFORM: dict[str, Formula] = {
    "pdf": lambda x: np.float64(1),
    "logpdf": lambda x: np.float64(0),
    **dict.fromkeys(("cdf", "ppf"), lambda x: x),
    **dict.fromkeys(("sf", "isf"), lambda x: 1 - x),
}
_GAMMA = _with_density(
    lambda x, a: special("xlogy", a - 1, x) - x - special("gammaln", a),
    cdf=_ufunc("gammainc"),
    sf=_ufunc("gammaincc"),
    ppf=_ufunc("gammaincinv"),
    isf=_ufunc("gammainccinv"),
)
_CHI_SQUARED = _with_density(
    lambda x, df: (
        special("xlogy", df / 2 - 1, x) - x / 2 - special("gammaln", df / 2) - math.log(2) * df / 2
    ),
    cdf=_ufunc("chdtr"),
    sf=_ufunc("chdtrc"),
    ppf=lambda q, df: 2 * special("gammaincinv", df / 2, q),
    isf=_ufunc("chdtri"),
)


def _are_small(*exponents: Any) -> bool:
    return all(not isinstance(n, Value) and np.all(n <= _LARGEST_EXPONENT) for n in exponents)


def _beta_pdf(x: Any, a: Any, b: Any) -> Any:
    only_if(_are_small(a, b) and np.all((a >= 1) & (b >= 1)))
    return x ** (a - 1) * (1 - x) ** (b - 1) / special("beta", a, b)


_BETA: dict[str, Formula] = {
    "pdf": _beta_pdf,
    "logpdf": lambda x, a, b: (
        special("xlog1py", b - 1, -x) + special("xlogy", a - 1, x) - special("betaln", a, b)
    ),
    "cdf": _ufunc("betainc"),
    "sf": _ufunc("betaincc"),
    "isf": _ufunc("betainccinv"),
}


def _student_logpdf(x: Any, df: Any) -> Any:
    scale = np.log(special("poch", 0.5 * df, 0.5)) - 0.5 * (np.log(df) + _LOG_PI)
    return _unless(df == np.inf, _NORMAL["logpdf"](x), scale - (df + 1) / 2 * np.log1p(x * x / df))


def _cauchy_logpdf(x: Any) -> Any:
    far = abs(x) > 1  # where the square might overflow
    ratio = np.where(far, 1 / np.where(far, x, 1), x)
    return -_LOG_PI - (2 * np.log(np.where(far, abs(x), 1)) + np.log1p(ratio * ratio))


def _cauchy_ppf(q: Any) -> Any:
    """The tangent is taken where its argument is small, and so exact enough."""
    middle, tail = abs(q - 0.5) < 0.25, np.minimum(q, 1 - q)
    tangent = np.tan(np.pi * np.where(middle, q - 0.5, tail))
    return np.where(middle, tangent, np.sign(q - 0.5) / np.where(middle, 1, tangent))


def _laplace_cdf(x: Any) -> Any:
    tail = 0.5 * np.exp(-abs(x))
    return np.where(x > 0, 1 - tail, tail)


_STUDENT = _with_density(_student_logpdf, cdf=_ufunc("stdtr"), ppf=_ufunc("stdtrit"))
_CAUCHY: dict[str, Formula] = {
    "pdf": lambda x: 1 / np.pi / (1 + x * x),
    "logpdf": _cauchy_logpdf,
    "cdf": lambda x: np.arctan2(1, -x) / np.pi,
    "ppf": _cauchy_ppf,
}
_LAPLACE: dict[str, Formula] = {
    "pdf": lambda x: 0.5 * np.exp(-abs(x)),
    "logpdf": lambda x: np.log(0.5 * np.exp(-abs(x))),  # it underflows in SciPy too
    "cdf": _laplace_cdf,
    "ppf": lambda q: np.where(q > 0.5, -1, 1) * np.log(2 * np.minimum(q, 1 - q)),
}
_LOGISTIC = _with_density(
    lambda x: -abs(x) - 2 * np.log1p(np.exp(-abs(x))),
    cdf=_ufunc("expit"),
    logcdf=_ufunc("log_expit"),
    ppf=_ufunc("logit"),
)
_CONTINUOUS = {
    "norm": _Family((), -np.inf, np.inf, _NORMAL),
    "lognorm": _Family(("s",), 0, np.inf, _LOGNORMAL, closed=False),
    "expon": _Family((), 0, np.inf, _EXPONENTIAL),
    "uniform": _Family((), 0, 1, _UNIFORM),
    "gamma": _Family(("a",), 0, np.inf, _GAMMA),
    "chi2": _Family(("df",), 0, np.inf, _CHI_SQUARED),
    "beta": _Family(("a", "b"), 0, 1, _BETA),
    "t": _Family(("df",), -np.inf, np.inf, _symmetric(_STUDENT)),
    "cauchy": _Family((), -np.inf, np.inf, _symmetric(_CAUCHY)),
    "laplace": _Family((), -np.inf, np.inf, _symmetric(_LAPLACE)),
    "logistic": _Family((), -np.inf, np.inf, _symmetric(_LOGISTIC)),
}


def _poisson_logpmf(k: Any, mu: Any) -> Any:
    return special("xlogy", k, mu) - special("gammaln", k + 1) - mu


def _binomial_logpmf(k: Any, n: Any, p: Any) -> Any:
    ways = special("gammaln", n + 1) - (special("gammaln", k + 1) + special("gammaln", n - k + 1))
    return ways + special("xlogy", k, p) + special("xlog1py", n - k, -p)


def _binomial_pmf(k: Any, n: Any, p: Any) -> Any:
    only_if(_are_small(n) and np.ndim(n) == 0 and n >= 0)
    ways = array([float(math.comb(int(n), i)) for i in range(int(n) + 1)])
    at = array(np.where((k >= 0) & (k <= n), k, 0)).astype(np.int64)
    return np.take(ways, at, mode="clip") * p**k * (1 - p) ** (n - k)


_POISSON: dict[str, Formula] = {
    "logpmf": _poisson_logpmf,
    "pmf": lambda k, mu: np.exp(_poisson_logpmf(k, mu)),
    "cdf": lambda k, mu: special("pdtr", np.floor(k), mu),
    "sf": lambda k, mu: special("pdtrc", np.floor(k), mu),
}
_BERNOULLI: dict[str, Formula] = {
    "logpmf": lambda k, p: special("xlogy", k, p) + special("xlog1py", 1 - k, -p),
    "pmf": lambda k, p: np.where(k == 1, p, 1 - p),
    "cdf": lambda k, p: 1 - p,
    "sf": lambda k, p: p,
}
_DISCRETE = {
    "poisson": _Family(("mu",), 0, np.inf, _POISSON, lambda mu: mu >= 0),
    "bernoulli": _Family(("p",), 0, 1, _BERNOULLI, lambda p: (p >= 0) & (p <= 1)),
    "binom": _Family(
        ("n", "p"),
        0,
        lambda n, p: n,
        {"logpmf": _binomial_logpmf, "pmf": _binomial_pmf},
        lambda n, p: _all(n >= 0, n == np.rint(n), p >= 0, p <= 1),
    ),
}

# What each method gives below the support, and above it.
_OUTSIDE = {
    **dict.fromkeys(("pdf", "pmf"), (0.0, 0.0)),
    **dict.fromkeys(("logpdf", "logpmf"), (-np.inf, -np.inf)),
    **{"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)},
}


def _arguments(family: _Family, args: Any, kwargs: Any) -> tuple[Any, list[Any], Any, Any]:
    """The point, the shape parameters in float64, the location and the scale."""
    names = ("x", *family.parameters, "loc", "scale")
    given = dict(zip(names, args, strict=False))
    given |= {"x" if name in ("k", "q") else name: x for name, x in kwargs.items()}
    only_if(all(x.dtype.kind != "c" for x in given.values()))
    given = {name: known(x) for name, x in given.items()}
    shapes = [given[name].astype(F64) for name in family.parameters]
    return given["x"], shapes, given.get("loc", np.int64(0)), given.get("scale", np.int64(1))


def _continuous(family: _Family, method: str, /, *args: Value, **kwargs: Value) -> Any:
    x, shapes, loc, scale = _arguments(family, args, kwargs)
    formula, invalid = family.formulas[method], ~(family.valid(*shapes) & (scale > 0))
    if method in ("ppf", "isf"):
        only_if(x.dtype.itemsize == 8)  # SciPy rounds to a narrower type
        q = x.astype(F64)
        ends = (family.low, family.high) if method == "ppf" else (family.high, family.low)
        found = np.where(q == 0, ends[0], np.where(q == 1, ends[1], formula(q, *shapes)))
        return _unless(invalid, np.nan, np.where((q >= 0) & (q <= 1), found * scale + loc, np.nan))
    z = ((x - loc) / scale).astype(F64)
    found, density = formula(z, *shapes), method in ("pdf", "logpdf")
    if density:
        only_if(method == "pdf" or scale.dtype.itemsize == 8)  # as above, for its logarithm
        found = found / scale if method == "pdf" else found - np.log(scale.astype(F64))
    below, above = _OUTSIDE[method]
    if not (density and family.closed):
        found = np.where(z <= family.low, below, np.where(z >= family.high, above, found))
    elif family.low > -np.inf:
        found = np.where((z < family.low) | (z > family.high), below, found)
    if family.formulas is _UNIFORM or shapes:  # the other formulas pass a NaN on
        found = np.where(z != z, np.nan, found)
    return _unless(invalid, np.nan, found)


def _discrete(family: _Family, method: str, /, *args: Value, **kwargs: Value) -> Any:
    k, shapes, loc, _ = _arguments(family, args, kwargs)
    k = (k - loc).astype(F64)
    high = family.high(*shapes) if callable(family.high) else family.high
    found, (below, above) = family.formulas[method](k, *shapes), _OUTSIDE[method]
    found = found if method == "logpmf" else np.clip(found, 0, 1)
    if method in ("pmf", "logpmf"):
        found = np.where((k >= family.low) & (k <= high) & (np.floor(k) == k), found, below)
    else:
        found = np.where(k < family.low, below, np.where(k >= high, above, found))
    return _unless(~family.valid(*shapes), np.nan, np.where(k != k, np.nan, found))


NATIVE.update(
    (f"stats.{name}.{method}", functools.partial(evaluate, family, method))
    for evaluate, families in ((_continuous, _CONTINUOUS), (_discrete, _DISCRETE))
    for name, family in families.items()
    for method in family.formulas
)


def whitening(cov: Value) -> tuple[Value, Value]:
    """A matrix that makes the covariance the identity, and the covariance's log determinant."""
    checks.check(np.isfinite(cov).all(), ValueError, "array must not contain infs or NaNs")
    spectrum, vectors = np.linalg.eigh(cov)
    definite = spectrum.min() > 1e6 * np.finfo(F64).eps * abs(spectrum).max()  # SciPy's test
    checks.check(definite, ValueError, "the covariance must be symmetric positive definite")
    return vectors * np.sqrt(1 / spectrum), np.log(spectrum).sum()


def normal_log_density(x: Any, mean: Value, whitener: Value, log_determinant: Any) -> Value:
    """At points along the last axis of `x`. As in SciPy, axes of one element are dropped."""
    x, (dimension,) = array(x), mean.shape
    only_if(x.ndim and x.dtype.kind != "c" and settled(dimension - 2))
    x = conform(x.astype(F64), (*x.shape[:-1], dimension), "the points must match the mean")
    white = (x - mean) @ whitener
    return np.squeeze(-0.5 * (dimension * _LOG_2PI + log_determinant + (white * white).sum(-1)))


def normal_parameters(mean: Any = None, cov: Any = 1) -> tuple[Value, Value, Value]:
    cov = array(cov)
    only_if(cov.ndim == 2 and cov.dtype.kind != "c" and settled(cov.shape[0] - 2))
    mean = array(np.zeros_like(cov[0]) if mean is None else mean)
    only_if(mean.ndim == 1 and mean.dtype.kind != "c")
    cov = conform(cov, mean.shape * 2, "the covariance must match the mean")
    return mean.astype(F64), *whitening(cov.astype(F64))


@native("stats.multivariate_normal.logpdf")
def _normal_logpdf(x: Any, mean: Any = None, cov: Any = 1) -> Value:
    only_if(array(x).shape[-1:] not in ((), (1,)))  # SciPy would broadcast these
    return normal_log_density(x, *normal_parameters(mean, cov))


@native("stats.multivariate_normal.pdf")
def _normal_pdf(x: Any, mean: Any = None, cov: Any = 1) -> Value:
    return np.exp(_normal_logpdf(x, mean, cov))
