"""Diagonals and triangles. Their structure is a comparison of two `iota`s, which rules can see."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.types import as_dtype
from saturate.ir.value import Value
from saturate.ops.numpy.reductions import reduce
from saturate.ops.numpy.registry import array, as_axis, provides
from saturate.ops.numpy.shapes import ravel
from saturate.ops.numpy.sizes import as_offset, as_size, greatest, least
from saturate.ops.numpy.slicing import extent


def _offset(k: Any) -> Size:
    """Which diagonal. NumPy negates it in its own dtype, and may need it as a C int."""
    if isinstance(k, Value | np.generic) and k.dtype.kind == "u":
        raise UnsupportedError("the offset of a diagonal must be a signed integer")
    return as_offset(k, np.iinfo(np.intc).max)


def _compared(compare: Callable[..., Value], shape: Shape, k: Any) -> Value:
    """Each element's column, compared with the column where diagonal `k` meets its row."""
    *_, row, column = axes(shape)
    return compare(primitives.iota(shape, column), primitives.iota(shape, row + _offset(k)))


def _marked(compare: Callable[..., Value], rows: Any, columns: Any, k: Any, dtype: Any) -> Value:
    shape = as_size(rows), as_size(rows if columns is None else columns)
    one, zero = (array(fill, as_dtype(dtype)) for fill in (1, 0))
    return scalar.select(_compared(compare, shape, k), one, zero)


@provides(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Value:
    return _marked(scalar.equal, N, M, k, dtype)


@provides(np.identity)
def identity(n: Any, dtype: Any = None) -> Value:
    return eye(n, dtype=dtype)


@provides(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Value:
    return _marked(scalar.less_equal, N, M, k, dtype)


def _triangle(compare: Callable[..., Value], m: Value, k: Any) -> Value:
    if not m.ndim:
        raise TypeError("a scalar has no triangle")
    m = broadcast(m, m.shape * 2) if m.ndim == 1 else m
    return scalar.select(_compared(compare, m.shape, k), m, array(0, m.dtype))


@provides(np.tril)
def tril(m: Value, k: Any = 0) -> Value:
    return _triangle(scalar.less_equal, m, k)


@provides(np.triu)
def triu(m: Value, k: Any = 0) -> Value:
    return _triangle(lambda column, edge: scalar.less_equal(edge, column), m, k)


@provides(np.diagonal)
def diagonal(a: Value, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Value:
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    i, j, k = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim), _offset(offset)
    if i == j:
        raise ValueError("axis1 and axis2 cannot be the same")
    starts = {
        at: extent(slice(greatest(start, 0), None), a.shape[at])[0]
        for at, start in ((i, -k), (j, k))
    }
    length = least(a.shape[i] - starts[i], a.shape[j] - starts[j])
    shape = (*(n for at, n in enumerate(a.shape) if at not in starts), length)
    others, along = iter(axes(shape)), axes(shape)[-1]
    index = tuple(starts[at] + along if at in starts else next(others) for at in range(a.ndim))
    return primitives.view(a, IndexMap(shape, index))


@provides(np.linalg.diagonal)
def last_diagonal(x: Value, *, offset: Any = 0) -> Value:
    return diagonal(x, offset, -2, -1)


@provides(np.trace)
def trace(
    a: Value, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Value:
    return reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype)


@provides(np.linalg.trace)
def last_trace(x: Value, *, offset: Any = 0, dtype: Any = None) -> Value:
    return trace(x, offset, -2, -1, dtype)


@provides(np.diag)
def diag(v: Value, k: Any = 0) -> Value:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    k = _offset(k)
    shape = (v.shape[0] + greatest(k, -k),) * 2
    rows = primitives.pad(v, IndexMap(shape, (axes(shape)[0] + expr.minimum(k, 0),)))
    return scalar.select(_compared(scalar.equal, shape, k), rows, array(0, v.dtype))


@provides(np.diagflat)
def diagflat(v: Value, k: Any = 0) -> Value:
    return diag(ravel(v), k)
