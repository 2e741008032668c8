"""The arithmetic of a self-check: how large a reordered value's rounding errors may be.

Each element of a value has a *scale*, and its error is about epsilon times that. A sum's scale is
the root of the sum of its terms' squared scales, so it is near the sum itself unless the terms
cancel. Adding the terms' magnitudes instead would overstate it by a root of their number each time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.builder import emit
from saturate.ir.value import Value, as_value
from saturate.rewrites.labels import Labelled, among, combined, operands, size, without
from saturate.search.egraphs.terms import Head

# A result fails if its scales exceed it this many times in all: it has lost 8 bits.
TOTAL_LOSS = 256
# It also fails if its elements' own losses average this much, which one element can bring about.
# Some elements of random data are near zero, and they do so in about one call of a thousand.
MEAN_LOSS = 1024
# In units of the smallest normal number. A product may have underflowed, so it has at least the
# first scale, which is high enough that later products are not subnormal, and slow. Results are
# taken to be at least the second, so that a true zero passes unless that scale was much magnified.
UNDERFLOW, NEGLIGIBLE = 2.0**8, 2.0**16
# A contraction that uses each element more often than this gets its scale from norms.
REUSE = 3


class Scaled(NamedTuple):
    """A value and its scale. It has none if the written order computes it too."""

    value: Value
    scale: Value | None = None

    @property
    def bound(self) -> Value:
        return magnitude(self.value) if self.scale is None else self.scale


def magnitude(x: Value) -> Value:
    """In float32 at least, and for a complex number to within a factor of two."""
    if x.dtype.kind == "c":
        return abs(scalar.real(x)) + abs(scalar.imag(x))
    return abs(scalar.cast(x, np.result_type(x.dtype, np.float32)))


def _larger(a: Value, b: Value | np.generic) -> Value:
    """One instruction, unlike `maximum`. Where `a` is NaN, so is the result."""
    return scalar.select(a < b, b, a)


def _norm(x: Value, over: Sequence[int]) -> Value:
    """The root of the sum of squares or, where those leave the range, the sum, which is no less."""
    if not over:
        return x
    squares, total = (primitives.reduce(y, "add", over) for y in (x * x, x))
    limits = np.finfo(x.dtype)
    in_range = (squares > limits.tiny / limits.eps) & (squares < np.inf)
    return scalar.select(in_range, np.sqrt(squares), total)


def _count(shape: Sequence[expr.Size], dtype: np.dtype) -> Value:
    return as_value(expr.maximum(expr.product(shape), 1)).astype(dtype)


def _of_contraction(a: Value, b: Value, spec: str) -> Value:
    x, y, out = operands(a, b, spec)
    if size(a) < size(b):
        x, y = y, x
    sizes, summed = x.sizes | y.sizes, without(x.labels, out)
    if math.prod(map(expr.hint, sizes.values())) <= REUSE * size(x.array):
        # Memory bounds such a product, and this reads the large operand in the same pass.
        labels = without(y.labels, x.labels) + x.labels
        terms = combined("multiply", x, y, labels).array
        norms = Labelled(_norm(terms, list(map(labels.index, summed))), among(labels, out))
        return norms.array.transpose(list(map(norms.labels.index, out))) if out else norms.array
    # One norm for each row and column, as if large elements met each other by chance.
    rows, columns = (
        Labelled(_norm(z.array, list(map(z.labels.index, summed))), among(z.labels, out))
        for z in (x, y)
    )
    typical = columns.array * (1 / np.sqrt(_count([sizes[k] for k in summed], a.dtype)))
    return combined("multiply", rows, Labelled(typical, columns.labels), out).array


def _of_solve(head: Head, matrix: Value, scale: Value) -> Value:
    """Errors of these scales and of mixed signs, solved for. One column stands for all."""
    rows, columns = (_norm(scale, [scale.ndim - k]) for k in (1, 2))
    mixed = (primitives.arange(rows.shape[-1]) * 0x9E3779B1) & (1 << 31) == 0
    errors = np.where(mixed, rows, -rows)[..., None]
    attrs = {**head.attrs, "stairs": False} if "stairs" in head.attrs else head.attrs
    total = _larger(_norm(columns, [columns.ndim - 1]), np.finfo(scale.dtype).tiny)
    shares = columns / total[..., None]
    return abs(emit(head.name, matrix, errors, **attrs)) * shares[..., None, :]


def _inherited(head: Head, result: Value, given: Sequence[Scaled]) -> Value | None:
    """The scale that an op's result has from its operands and from a sum's own additions."""
    name, attrs = head.name, head.attrs
    if name == "contract":
        return _of_contraction(given[0].bound, given[1].bound, attrs["spec"])
    if name == "triangular_product":
        return _of_contraction(given[0].bound, given[1].bound, "ab,bc->ac")
    if name == "gram_matrix":
        return _of_contraction(
            given[0].bound, given[0].bound, "ab,cb->ac" if attrs["of_rows"] else "ab,ac->bc"
        )
    if name == "reduce" and attrs["combine"] == "add":
        return _norm(given[0].bound, attrs["axes"])
    scales = [x.scale for x in given if x.scale is not None]
    if not scales:
        return None
    if name == "multiply":
        return given[0].bound * given[1].bound
    if name == "divide":
        top, bottom = given
        if bottom.scale is None:
            return top.bound / bottom.bound
        return (top.bound + magnitude(result) * bottom.scale) / magnitude(bottom.value)
    if name == "select":
        return scalar.select(given[0].value, given[1].bound, given[2].bound)
    if name == "gather":
        return emit(name, given[0].bound, *(x.value for x in given[1:]))
    if name in SOLVES:
        return None if given[1].scale is None else _of_solve(head, given[0].value, given[1].scale)
    if name in ("view", "pad", "update"):
        return emit(name, *(x.bound for x in given), **attrs)
    dtype = magnitude(result).dtype
    return functools.reduce(_larger, [scalar.cast(x, dtype) for x in scales])


# These round nothing.
MOVES = ("view", "pad", "update", "gather", "select", "negative", "real", "imag", "complex")
SOLVES = ("triangular_solve", "band_solve")
PRODUCTS = ("multiply", "divide", "contract", "gram_matrix", "triangular_product")  # can underflow
_FOLLOWED = (*MOVES, *PRODUCTS, *SOLVES, "add", "subtract", "cast")


def is_sum(head: Head) -> bool:
    return head.name == "contract" or (head.name == "reduce" and head.attrs["combine"] == "add")


def is_followed(head: Head) -> bool:
    """Whether the scale of an op's result can be told from its operands'."""
    return (head.name in _FOLLOWED or is_sum(head)) and head.results[0].dtype.kind in "fc"


def scaled(head: Head, result: Value, given: Sequence[Scaled], last: bool) -> Scaled:
    """An op's result with its scale. That of the `last` leaves out its own rounding."""
    scale = _inherited(head, result, given)
    if scale is not None and scale.shape != result.shape:
        scale = primitives.full(result.shape, scale, scale.dtype)
    if head.name in MOVES or last:
        return Scaled(result, scale)
    own = magnitude(result)
    if head.name in PRODUCTS:
        own = _larger(own, own.dtype.type(UNDERFLOW * float(np.finfo(result.dtype).tiny)))
    return Scaled(result, own if scale is None else _larger(scale, own))


def _total(x: Value) -> Value:
    return primitives.reduce(x, "add", range(x.ndim)) if x.shape else x


def _loss(scale: Value, kept: Value) -> Value:
    """`scale / kept` to within an eighth, held between 1 and 1 / epsilon.

    The bits of a float are nearly its logarithm, and subtracting them is far quicker than dividing.
    """
    integer, digits = np.dtype(f"i{kept.dtype.itemsize}"), np.finfo(kept.dtype).nmant
    gap = scalar.bitcast(scale, integer) - scalar.bitcast(kept, integer)
    gap = np.minimum(np.maximum(gap, 0), digits << digits)
    return scalar.bitcast(gap + np.ones((), kept.dtype).view(integer)[()], kept.dtype)


def overflowed(x: Value) -> Value:
    return ~(_total(magnitude(x)) < np.inf)


def inaccurate(scale: Value, kept: Value) -> Value:
    """Whether magnitudes are too small for their scales, as a whole or in part."""
    kept = kept + kept.dtype.type(NEGLIGIBLE * np.finfo(kept.dtype).tiny)
    passed = _total(scale) * (1 / TOTAL_LOSS) <= _total(kept)
    if kept.shape:
        passed &= _total(_loss(scale, kept)) <= MEAN_LOSS * _count(kept.shape, kept.dtype)
    return ~passed
