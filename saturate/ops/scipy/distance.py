"""`scipy.spatial.distance`: the usual metrics, between two vectors or between rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import checks, primitives
from saturate.ir.types import F64
from saturate.ir.value import Value
from saturate.ops.numpy.registry import array
from saturate.ops.numpy.sizes import conform, settled
from saturate.ops.numpy.warning import give_way_if
from saturate.ops.scipy.catalog import NATIVE, native, only_if
from saturate.ops.scipy.stencils import fixed_shape, plain, real_array


def _squares(x: Value) -> Value:
    return (x * x).sum(-1)


def _cosine(u: Value, v: Value) -> Value:
    return np.clip(1 - (u * v).sum(-1) / (np.sqrt(_squares(u)) * np.sqrt(_squares(v))), 0, 2)


def _centered(x: Value) -> Value:
    return x - x.mean(-1, keepdims=True)


def _chebyshev(u: Value, v: Value) -> Value:
    for x in u, v:
        give_way_if(~np.isfinite(x), "what a NaN does to a maximum depends on SciPy's algorithm")
    return abs(u - v).max(-1)


# Along the last axis.
_METRICS: dict[str, Callable[[Value, Value], Value]] = {
    "euclidean": lambda u, v: np.sqrt(_squares(u - v)),
    "sqeuclidean": lambda u, v: _squares(u - v),
    "cityblock": lambda u, v: abs(u - v).sum(-1),
    "chebyshev": _chebyshev,
    "cosine": _cosine,
    "correlation": lambda u, v: _cosine(_centered(u), _centered(v)),
    "hamming": lambda u, v: (u != v).astype(F64).mean(-1),
}
_POWERS = {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}


def _metric(name: Any, p: Any) -> Callable[[Value, Value], Value]:
    if name == "minkowski" and (p := plain(p)) not in _POWERS:
        return lambda u, v: (abs(u - v) ** p).sum(-1) ** (1 / p)
    name = _POWERS[p] if name == "minkowski" else name
    only_if(name in _METRICS)
    return _METRICS[name]


def _rows(x: Any, metric: Any) -> Value:
    x = real_array(x)
    only_if(x.ndim == 2 and (metric != "hamming" or x.dtype.itemsize < 8 or x.dtype == F64))
    return x.astype(F64)


@native("spatial.distance.cdist")
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = 2) -> Value:
    a, b, measure = _rows(XA, metric), _rows(XB, metric), _metric(metric, p)
    b = conform(b, (b.shape[0], a.shape[1]), "XA and XB must have the same number of columns")
    return measure(a[:, None], b[None])


def _pairs_before(row: Any, n: int) -> Any:
    return row * (2 * n - row - 1) // 2


@native("spatial.distance.pdist")
def _pdist(X: Any, metric: Any = "euclidean", *, p: Any = 2) -> Value:
    """The whole square vectorizes, which more than pays for computing each distance twice."""
    x = _rows(X, metric)
    only_if(isinstance(x.shape[0], int) and 2 <= x.shape[0] <= _MOST_POINTS)
    return _condensed(_cdist(x, x, metric, p=p))


# The square of more would leave the cache, and the indices of its pairs would be a large constant.
_MOST_POINTS = 512


def _condensed(square: Value) -> Value:
    n = fixed_shape(square)[0]
    rows, columns = np.triu_indices(n, 1)
    return primitives.gather(square.ravel(), [array(rows * n + columns)])


@native("spatial.distance.squareform")
def _squareform(X: Any) -> Value:
    x = real_array(X)
    only_if(all(isinstance(n, int) for n in x.shape))
    if x.ndim == 2:
        only_if(2 <= len(x) <= _MOST_POINTS)
        valid = (x == x.T).all() & (x.diagonal() == 0).all()
        checks.check(valid, ValueError, "a distance matrix is symmetric, with a zero diagonal")
        return _condensed(x)
    n = math.isqrt(2 * len(x)) + 1
    i, j = primitives.arange(n)[:, None], primitives.arange(n)[None]
    row, column = np.minimum(i, j), np.maximum(i, j)
    found = primitives.gather(x, [_pairs_before(row, n) + column - row - 1])
    return np.where(i == j, x.dtype.type(0), found)


def _between_vectors(name: str, /, u: Any, v: Any, p: Any = None) -> Value:
    u, v = real_array(u), real_array(v)
    only_if(u.dtype == v.dtype == F64 and u.ndim == v.ndim == 1)
    only_if(settled(u.size - v.size) and settled(v.size - u.size))
    only_if(p is None or name == "minkowski")  # for the others, this is the weights
    found = _metric(name, 2 if p is None else p)(u, conform(v, u.shape, "the lengths differ"))
    if name in ("cosine", "correlation"):
        # Between two vectors, SciPy multiplies the sums of squares before it takes the root.
        a, b = (_squares(x if name == "cosine" else _centered(x)) for x in (u, v))
        give_way_if((a * b > 1e300) | (a * b < 1e-300), "a product leaves the range of float64")
    if name in ("euclidean", "minkowski"):
        # SciPy raises for a NaN or an infinity, and scales the terms against overflow.
        checks.check(np.isfinite(u - v).all(), ValueError, "array must not contain infs or NaNs")
        lost = (found > 1e140) | ((found < 1e-140) & (u != v).any())
        give_way_if(lost, "the squares leave the range of float64")
    return found


NATIVE.update(
    (f"spatial.distance.{name}", functools.partial(_between_vectors, name))
    for name in (*_METRICS, "minkowski")
)
