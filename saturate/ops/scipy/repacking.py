"""A sparse matrix that a loop multiplies by, laid out again so that the product vectorizes.

Short rows leave a loop over their entries no time to get going. Ahead of the loop, the entries are
therefore copied into a few arrays as long as a column: one for each diagonal if there are few, or
else one for each place in a row. The traced matrix only suggests the layout. Whether a matrix fits
is tested when it is copied, and one that does not is multiplied as it stands.
"""

from __future__ import annotations

import functools
import operator
from typing import NamedTuple

import numpy as np

from saturate.ir import control, primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value
from saturate.ops.scipy import sparse
from saturate.ops.scipy.sparse import Compressed

# Each array is a term of the product, so more would be slow to compile.
_MOST_ARRAYS = 27
_MOST_PADDING = 2  # times as many elements as the matrix has entries


class SparsePattern(NamedTuple):
    width: int  # the most entries in a line, which is a row of CSR or a column of CSC
    offsets: tuple[int, ...] | None  # index minus line, if that has few values


def pattern_of(indices: np.ndarray, indptr: np.ndarray) -> SparsePattern | None:
    """None if padding the lines to one length would not pay."""
    lengths = np.diff(indptr)
    if not len(lengths) or lengths.min() < 0 or (indptr[0], indptr[-1]) != (0, len(indices)):
        return None
    most = min(_MOST_ARRAYS, _MOST_PADDING * len(indices) // len(lengths))
    if not 0 < lengths.max() <= most:
        return None
    offsets = np.unique(indices - np.repeat(np.arange(len(lengths)), lengths))
    return SparsePattern(
        int(lengths.max()), tuple(offsets.tolist()) if len(offsets) <= most else None
    )


class Repacked(NamedTuple):
    """Row k of `entries` holds diagonal k, or the entry k of each line.

    `marks` says which are present on a diagonal, or else has each one's index, or -1.
    """

    fits: Value
    entries: Value
    marks: Value
    offsets: tuple[int, ...] | None


def repacked(a: Compressed, pattern: SparsePattern) -> Repacked | None:
    sizes = (*a.shape, a.indptr.shape[0])
    offsets = pattern.offsets if all(isinstance(n, int) for n in sizes) else None
    if (offsets is None and not a.by_rows) or a.indptr.shape != (a.shape[not a.by_rows] + 1,):
        return None
    starts, ends = a.indptr[:-1].astype(np.int64), a.indptr[1:].astype(np.int64)
    places = starts + primitives.arange(pattern.width)[:, None]
    present = places < ends
    index, entries = (primitives.gather(x, [places]) for x in (a.indices, a.data))
    fits = (
        (starts >= 0) & (starts <= ends) & (ends <= a.data.size) & (ends - starts <= pattern.width)
    )
    inside = ~present | ((index >= 0) & (index.astype(np.int64) < a.shape[a.by_rows]))
    index = np.where(present, index, -1)
    if offsets is None:
        return Repacked(fits.all() & inside.all(), entries, index, None)
    # Diagonal, place and line. A line fits if each of its entries has a diagonal to itself.
    wanted = primitives.arange(starts.size) + np.array(offsets)[:, None]
    hits = (index == wanted[:, None]) & present
    marks = hits.any(1)
    fits &= marks.sum(0) == ends - starts
    diagonals = np.where(hits, entries, 0).sum(1, entries.dtype)
    return Repacked(fits.all() & inside.all(), diagonals, marks, offsets)


def _shifted(x: Value, by: int, length: Size) -> Value:
    """Element i is `x[i + by]`, or zero where that is outside."""
    shape = (length, *x.shape[1:])
    first, *rest = axes(shape)
    return primitives.pad(x, IndexMap(shape, (first + by, *rest)))


def _terms(a: Compressed, packed: Repacked, x: Value) -> list[Value]:
    """An absent entry is no zero: it does not meet the infinities of `x`."""
    rows, column = a.shape[0], (..., *[None] * (x.ndim - 1))
    entries, marks = packed.entries.astype(x.dtype)[column], packed.marks[column]
    if packed.offsets is None:
        picked = (primitives.gather(x, [index.astype(np.int64)]) for index in packed.marks)
        return [np.where(m >= 0, e * p, 0) for m, e, p in zip(marks, entries, picked, strict=True)]
    diagonals = list(zip(marks, entries, packed.offsets, strict=True))
    if a.by_rows:
        return [np.where(m, e * _shifted(x, by, rows), 0) for m, e, by in diagonals]
    return [_shifted(np.where(m, e * x, 0), -by, rows) for m, e, by in reversed(diagonals)]


def product(a: Compressed, packed: Repacked, x: Value) -> Value:
    def quick() -> Value:
        return functools.reduce(operator.add, _terms(a, packed, x), x.dtype.type(0))

    return control.branch(packed.fits, quick, lambda: sparse.product(a, x))[0]
