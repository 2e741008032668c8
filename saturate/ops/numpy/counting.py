"""Counting into bins, by scattering."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.numbering import bind_once
from saturate.ir.types import F64, I64
from saturate.ir.value import Value
from saturate.ops.numpy.creation import linspace
from saturate.ops.numpy.joining import stack
from saturate.ops.numpy.registry import array, known, provides
from saturate.ops.numpy.searching import searchsorted
from saturate.ops.numpy.shapes import expand_dims, ravel, reshape
from saturate.ops.numpy.sizes import (
    TYPICAL,
    as_int64,
    as_items,
    as_size,
    conform,
    ensure,
    is_sequence,
    require,
    settled,
)
from saturate.ops.numpy.slicing import narrow
from saturate.ops.numpy.warning import give_way_if, warns


def _tally(places: Value, weights: Value | None, n: Size) -> Value:
    """The total weight at each of `n` places, added up in 64 bits."""
    if weights is None:
        weights = primitives.full(places.shape, 1, I64)
    elif weights.dtype.kind == "c":
        parts = (_tally(places, part(weights), n) for part in (scalar.real, scalar.imag))
        return scalar.make_complex(*parts)
    else:
        weights = weights.astype(F64)
    weights = conform(weights, places.shape, "The weights and list don't have the same length.")
    return primitives.scatter(primitives.full((n,), 0, weights.dtype), weights, [places], "add")


@provides(np.bincount)
def bincount(x: Value, weights: Value | None = None, minlength: Any = 0) -> Value:
    if x.ndim != 1:
        raise ValueError("the array to count must be one-dimensional")
    if x.dtype.kind not in "biu" or (weights is not None and weights.dtype.kind == "c"):
        raise TypeError("bincount counts integers, with real weights")
    x, least = as_int64(x), as_size(minlength, "'minlength' must not be negative")
    ensure((x >= 0).all(), "'list' argument must have no negative elements")
    largest = primitives.reduce(x, "maximum", [0])
    ensure(largest < np.iinfo(I64).max, "array is too big")
    top = scalar.maximum(largest + 1, least)
    n = bind_once(top, least, None, expr.hint(least) or TYPICAL)
    return _tally(x, None if x.size == 0 else weights, n)


def _ends(a: Value, limits: Any) -> tuple[Any, Any]:
    if limits is not None:
        low, high = limits
    elif settled(a.size - 1) is False:
        low, high = 0, 1
    else:
        low, high = (primitives.reduce(a, combine, [0]) for combine in ("minimum", "maximum"))
        if settled(a.size - 1) is None:
            some = array(a.size) > 0
            low, high = scalar.select(some, low, 0), scalar.select(some, high, 1)
    ensure(low <= high, "the range must be finite, and its max must be larger than its min")
    ensure(np.isfinite(low) & np.isfinite(high), "the range of a histogram must be finite")
    return low, high


def _edges(a: Value, bins: Any, limits: Any) -> tuple[Value, bool]:
    """The edges of a vector's bins, and whether they are evenly spaced."""
    if isinstance(bins, str):
        raise UnsupportedError(f"choosing bins by {bins!r} is not supported")
    if a.dtype.kind == "c":
        raise UnsupportedError("a histogram of complex numbers is not supported")
    if is_sequence(bins):
        edges = array(bins)
        if edges.ndim != 1:
            raise ValueError("`bins` must be 1d, when an array")
        given = known(edges)
        ensure(~np.any(given[:-1] > given[1:]), "`bins` must increase monotonically, when an array")
        if isinstance(given, Value):
            give_way_if(given != given, "an edge of a bin is NaN")
        elif np.isnan(given).any():
            raise UnsupportedError("an edge of a bin is NaN")
        return edges, False
    n = as_size(bins, "`bins` must be positive, when an integer")
    require(n - 1, "`bins` must be positive, when an integer")
    low, high = _ends(a, limits)
    spaced = result_type(low, high, 1.0)
    low, high = array(low, spaced), array(high, spaced)
    margin = (low == high).astype(spaced) * 0.5
    return linspace(low - margin, high + margin, n + 1), True


def _bin(a: Value, edges: Value, even: bool) -> tuple[Value, Value]:
    """The bin of each element, and whether it has one. The last bin includes its upper edge."""
    n = edges.size - 1
    inside = (a >= edges[0]) & (a <= edges[-1])
    if not even:
        return scalar.minimum(searchsorted(edges, a, "right"), n) - 1, inside
    wide = np.promote_types(edges.dtype, np.float32)
    a, edges = a.astype(edges.dtype).astype(wide), edges.astype(wide)
    guess = scalar.select(inside, (a - edges[0]) / (edges[-1] - edges[0]) * n, 0).astype(I64)
    # Rounding can put the guess one bin off.
    guess = guess - (a < primitives.gather(edges, [guess]))
    return scalar.minimum(guess + (a >= primitives.gather(edges, [guess + 1])), n - 1), inside


def _counts(columns: list[Value], grids: list[tuple[Value, bool]], weights: Value | None) -> Value:
    shape = tuple(edges.size - 1 for edges, _ in grids)
    if len(shape) > 1:  # a product of symbolic differences is not provably a size
        shape = tuple(map(operator.index, shape))
    place: Any = 0
    counted: Any = True
    for column, grid, n in zip(columns, grids, shape, strict=True):
        at, inside = _bin(column, *grid)
        place, counted = place * n + at, counted & inside
    total = expr.product(shape)  # also the place of one spare bin, for all that lies outside
    tallied = _tally(scalar.select(counted, place, array(total)), weights, total + 1)
    return reshape(narrow(tallied, 0, 0, total), shape)


def _samples(a: Value, weights: Value | None) -> tuple[Value, Value | None]:
    if weights is not None:
        weights = ravel(conform(weights, a.shape, "weights should have the same shape as a."))
    if a.dtype == bool:
        warns("Converting input from bool to uint8 for compatibility")
    return ravel(a.astype(np.uint8) if a.dtype == bool else a), weights


@provides(np.histogram_bin_edges)
def histogram_bin_edges(
    a: Value, bins: Any = 10, range: Any = None, weights: Value | None = None
) -> Value:
    edges, even = _edges(a := _samples(a, weights)[0], bins, range)
    if even:
        edges = edges.astype(result_type(a, *(() if range is None else range), 1.0))
        ensure((edges[:-1] < edges[1:]).all(), "Too many bins for data range.")
    return edges


@provides(np.histogram)
def histogram(
    a: Value, bins: Any = 10, range: Any = None, density: Any = None, weights: Value | None = None
) -> tuple[Value, Value]:
    edges = histogram_bin_edges(a, bins, range, weights)
    a, weights = _samples(a, weights)
    counts = _counts([a], [(edges, not is_sequence(bins))], weights)
    counts = counts if weights is None else counts.astype(weights.dtype)
    if density:
        counts = counts / (edges[1:] - edges[:-1]).astype(F64) / counts.sum()
    return counts, edges


@provides(np.histogramdd)
def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Value | None = None,
) -> tuple[Value, list[Value]]:
    points = array(sample)
    columns = (
        [points]
        if points.ndim == 1
        else list(points if isinstance(sample, list | tuple) else points.T)
    )
    each = as_items(bins) if is_sequence(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    if not len(each) == len(limits) == len(columns):
        raise ValueError("bins and range must have one entry for each dimension of the sample")
    grids = [_edges(*axis) for axis in zip(columns, each, limits, strict=True)]
    counts = _counts(columns, grids, weights).astype(F64)
    if density:
        total = counts.sum()
        for axis, (edges, _) in enumerate(grids):
            others = [i for i, _ in enumerate(grids) if i != axis]
            counts = counts / expand_dims(edges[1:] - edges[:-1], others)
        counts = counts / total
    return counts, [edges for edges, _ in grids]


@provides(np.histogram2d)
def histogram2d(
    x: Value,
    y: Value,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Value | None = None,
) -> tuple[Value, ...]:
    if is_sequence(bins) and len(bins) not in (1, 2):
        bins = [bins, bins]
    counts, edges = histogramdd(stack([x, y], 1), bins, range, density, weights)
    return counts, *edges
