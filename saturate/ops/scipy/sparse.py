"""Products of compressed sparse matrices with dense arrays, summed in SciPy's order.

Every pointer and index is checked as it is read, since nothing else keeps them in range.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from saturate.ir import checks, control, expr, primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value
from saturate.ops.numpy.sizes import conform

_CORRUPT = "a sparse matrix holds the index or pointer {}, which is out of bounds"


class Compressed(NamedTuple):
    """A matrix whose entries are grouped by rows (CSR), or else by columns (CSC)."""

    data: Value
    indices: Value
    indptr: Value
    shape: tuple[Size, Size]
    by_rows: bool

    def transposed(self) -> Compressed:
        return self._replace(shape=self.shape[::-1], by_rows=not self.by_rows)


def _row(x: Value, at: Size) -> IndexMap:
    return IndexMap(x.shape[1:], (at, *axes(x.shape[1:])))


def _item(x: Value, at: Size) -> Value:
    return primitives.view(x, _row(x, at))


def _over_entries(
    a: Compressed, line: Size, step: Callable[[Value, Size, Value], Value], start: Value
) -> Value:
    """Fold `step(carried, index, entry)` over the entries of one row or column."""
    total, lines = a.data.shape[0], a.indptr.shape[0]
    typical = max(expr.hint(total) // expr.hint(lines), 2)
    first = checks.bind(_item(a.indptr, line), 0, total, 0, ValueError, _CORRUPT)
    end = _item(a.indptr, line + 1).astype(np.int64)
    count = checks.bind(end - first, 0, total - first, typical, ValueError, _CORRUPT)

    def body(trip: Size, carried: Value) -> tuple[bool, list[Value]]:
        last = a.shape[a.by_rows] - 1
        index = checks.bind(_item(a.indices, first + trip), 0, last, 0, ValueError, _CORRUPT)
        return True, [step(carried, index, _item(a.data, first + trip).astype(start.dtype))]

    return control.loop(body, [start], count)[0]


def conformed(a: Compressed, x: Value) -> tuple[Compressed, Value]:
    """The operands of a product, with sizes that agree, and `x` in the result's dtype."""
    x = x.astype(np.result_type(a.data.dtype, x.dtype))
    pointers = (a.shape[not a.by_rows] + 1,)
    a = a._replace(
        indptr=conform(a.indptr, pointers, "a sparse matrix has the wrong number of pointers"),
        indices=conform(a.indices, a.data.shape, "a sparse matrix has one index for each entry"),
    )
    return a, conform(x, (a.shape[1], *x.shape[1:]), "matmul: dimension mismatch")


def product(a: Compressed, x: Value) -> Value:
    """`a @ x` for a vector or a matrix, once they are `conformed`."""
    lines, shape, dtype = a.shape[not a.by_rows], (a.shape[0], *x.shape[1:]), x.dtype

    def row(i: Size, out: Value) -> tuple[bool, list[Value]]:
        zero = primitives.full(shape[1:], 0, dtype)
        total = _over_entries(a, i, lambda total, j, entry: total + entry * _item(x, j), zero)
        return True, [primitives.update(out, total, _row(out, i))]

    def column(j: Size, out: Value) -> tuple[bool, list[Value]]:
        factor = _item(x, j)

        def add(out: Value, i: Size, entry: Value) -> Value:
            return primitives.update(out, _item(out, i) + entry * factor, _row(out, i))

        return True, [_over_entries(a, j, add, out)]

    if a.by_rows:
        return control.loop(row, [primitives.empty(shape, dtype)], lines)[0]
    return control.loop(column, [primitives.full(shape, 0, dtype)], lines)[0]
