"""Medians and quantiles: a library sort, and native interpolation between its elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.errors import UnsupportedError
from saturate.ir.types import F32, I64, is_plain_real
from saturate.ir.value import Value, is_weak
from saturate.ops.numpy.registry import array, as_axes, inexact, known, provides
from saturate.ops.numpy.shapes import broadcast_arrays, expand_dims, moveaxis, reshape
from saturate.ops.numpy.sizes import ensure, require
from saturate.ops.numpy.slicing import ramp, shifted
from saturate.ops.numpy.sorting import sort
from saturate.ops.numpy.warning import warns_unless_positive

# Hyndman and Fan's continuous definitions put quantile q of n elements at the rank, counted from
# zero, of q * (n + 1 - alpha - beta) + alpha - 1.
_ALPHA_BETA = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# The methods that give an element of the array, by its rank.
_DISCRETE: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}


class Ranked(NamedTuple):
    """Rows sorted along their last axis, and how many elements of each take part."""

    rows: Value
    count: Any
    over: tuple[int, ...]

    def at(self, rank: Any) -> Value:
        """The element of each row at `rank`, which is clamped and may have more axes in front."""
        lead = self.rows.shape[:-1]
        rank = scalar.minimum(array(rank, I64), array(self.count, I64) - 1)
        rank = broadcast_arrays(rank, primitives.full(lead, 0, I64))[0]
        front = rank.ndim - len(lead)
        return primitives.gather(
            self.rows, [*(ramp(rank.shape, front + i) for i in range(len(lead))), rank]
        )

    def finish(self, result: Value, keepdims: bool) -> Value:
        """NaN wherever it is the last element that takes part, or none does."""
        if result.dtype.kind in "fc":
            last = self.at(self.count - 1)
            valid = (last == last) & (array(self.count) > 0)
            result = scalar.select(valid, result, array(np.nan, result.dtype))
        front = result.ndim - self.rows.ndim + 1
        return expand_dims(result, [front + i for i in self.over if keepdims])


def _ranked(a: Value, axis: Any, skip_nan: bool, overwrite: bool) -> Ranked:
    if overwrite:
        raise UnsupportedError("overwrite_input=True, which reorders the array, is not supported")
    if not a.ndim:
        raise UnsupportedError("the median or a quantile of a scalar is not supported")
    over = tuple(sorted(as_axes(axis, a.ndim)))
    n, moved = expr.product(a.shape[i] for i in over), moveaxis(a, over, range(-len(over), 0))
    rows = sort(reshape(moved, (*moved.shape[: a.ndim - len(over)], n)))
    count = (rows == rows).sum(-1) if skip_nan and a.dtype.kind in "fc" else n
    warns_unless_positive(count, "All-NaN slice encountered" if skip_nan else "Mean of empty slice")
    if not expr.nonnegative(n - 1):  # an empty row needs an element to gather
        rows = shifted(rows, rows.ndim - 1, 0, length=expr.maximum(n, 1))
    return Ranked(rows, count, over)


def _median(skip_nan: bool) -> Callable[..., Value]:
    def median(
        a: Value,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Value:
        ranked = _ranked(a, axis, skip_nan, overwrite_input)
        n = ranked.count
        if isinstance(n, int) and n and is_plain_real(a.dtype):
            # A slice is all that it reads of the sorted rows, so a rule can select that instead.
            middle = inexact(ranked.rows[..., (n - 1) // 2 : n // 2 + 1])
            found = middle.sum(-1) / 2 if n % 2 == 0 else middle[..., 0] + 0  # a mean has no -0
            found = scalar.select((a != a).any(ranked.over), array(np.nan, found.dtype), found)
            return expand_dims(found, ranked.over if keepdims else ())
        low, high = (inexact(ranked.at((ranked.count - i) // 2)) for i in (1, 0))
        wide = np.promote_types(low.dtype, F32)
        middle = ((low.astype(wide) + high.astype(wide)) / 2).astype(low.dtype)
        return ranked.finish(scalar.select(array(n % 2) == 1, low, middle) + 0, keepdims)

    return median


def _rank(method: str, n: Any, q: Value) -> Any:
    """Where quantile `q` lies among `n` sorted elements."""
    if method == "linear":
        return (n - 1) * q
    if method == "midpoint":
        return (_DISCRETE["lower"](n, q) + _DISCRETE["higher"](n, q)) / 2
    if method == "averaged_inverted_cdf":
        return n * q - 1
    if method not in _ALPHA_BETA:
        raise ValueError(f"{method!r} is not a valid method")
    alpha, beta = _ALPHA_BETA[method]
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


def _quantile(whole: int, skip_nan: bool) -> Callable[..., Value]:
    def quantile(
        a: Value,
        q: Any,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: None = None,
    ) -> Value:
        if a.dtype.kind == "c":
            raise TypeError("a must be an array of real numbers")
        weak, q = is_weak(q), array(q)
        if q.dtype == np.uint64:
            raise TypeError("Partition index must be integer")
        ensure(np.all((known(q) >= 0) & (known(q) <= whole)), f"Quantiles must be in [0, {whole}]")
        ranked = _ranked(a, axis, skip_nan, overwrite_input)
        if not skip_nan:
            require(ranked.count - 1, "cannot take a quantile of no elements", IndexError)
        q = expand_dims(
            q if whole == 1 else q / whole, range(q.ndim, q.ndim + ranked.rows.ndim - 1)
        )
        n = (
            ranked.count.astype(inexact(q).dtype)
            if isinstance(ranked.count, Value)
            else ranked.count
        )
        if method == "linear" and q.dtype.kind in "biu":
            method = "lower"
        integers = not weak and {a.dtype.kind, q.dtype.kind} <= set("biu")
        if method == "averaged_inverted_cdf" and integers:
            raise UnsupportedError("this method is not supported where `a` and `q` are integers")
        if method in _DISCRETE:
            return ranked.finish(ranked.at(_DISCRETE[method](n, inexact(q))), keepdims)
        rank = _rank(method, n, inexact(q))
        below = scalar.floor(rank)
        low, high, part = ranked.at(below), ranked.at(below + 1), rank - below
        if method == "averaged_inverted_cdf":
            part = scalar.select(part == 0, array(0.5, part.dtype), array(1, part.dtype))
        near, far = (t.astype(inexact(a).dtype) if weak else t for t in (part, 1 - part))
        gap = high - low
        return ranked.finish(
            scalar.select(part >= 0.5, high - gap * far, low + gap * near), keepdims
        )

    return quantile


provides(np.median, library=True)(_median(skip_nan=False))
provides(np.nanmedian, library=True)(_median(skip_nan=True))
provides(np.quantile, library=True)(_quantile(1, skip_nan=False))
provides(np.nanquantile, library=True)(_quantile(1, skip_nan=True))
provides(np.percentile, library=True)(_quantile(100, skip_nan=False))
provides(np.nanpercentile, library=True)(_quantile(100, skip_nan=True))
