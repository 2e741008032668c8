"""The ufunc methods `outer`, `at` and `reduceat`. The other two are in `reductions.py`."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import control, expr, primitives, scalar
from saturate.ir.elementwise import result_type
from saturate.ir.expr import Size
from saturate.ir.index import axes, flatten
from saturate.ir.numbering import bind_once
from saturate.ir.types import I64
from saturate.ir.value import Value, call_numpy
from saturate.ops.numpy.indexing import fitted, store
from saturate.ops.numpy.reductions import combiner, loop_dtype, reduce
from saturate.ops.numpy.registry import as_axis, provides
from saturate.ops.numpy.shapes import expand_dims, ravel, reshape
from saturate.ops.numpy.sizes import resized
from saturate.ops.numpy.slicing import WHOLE, narrow, out_of_bounds, shifted


@provides("outer")
def outer(
    ufunc: np.ufunc, A: Value, B: Value, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if ufunc.nin != 2 or ufunc.signature:
        raise ValueError("outer product only supported for binary elementwise functions")
    column = expand_dims(A, range(A.ndim, A.ndim + B.ndim))
    return call_numpy(ufunc, column, B, dtype=dtype, casting=casting)


def _scattered(ufunc: np.ufunc, a: Value, key: Any, b: Value) -> Value | None:
    """`at` as one scatter, where rounding `b` to the dtype of `a` first does no harm."""
    promoted = result_type(a, b)
    if a.dtype == np.float16 or (
        promoted != a.dtype and promoted.kind + a.dtype.kind not in ("ff", "cc")
    ):
        wraps = promoted.kind in "iu" and a.dtype.kind in "iu" and ufunc in (np.add, np.subtract)
        if not wraps:
            return None
    b = b.astype(a.dtype)
    if ufunc is np.subtract:
        ufunc, b = np.add, -b
    if (combine := combiner(ufunc, a.dtype)) is None:
        return None
    if a.dtype.kind != "c":
        return store(a, key, b, combine)
    return scalar.make_complex(
        *(store(f(a), key, f(b), combine) for f in (scalar.real, scalar.imag))
    )


@provides("at")
def at(ufunc: np.ufunc, a: Value, indices: Any, b: Value | None = None) -> Value:
    """What `a` holds after `ufunc.at(a, indices, b)`."""
    ufunc.at(np.ones(1, a.dtype), [], *([] if b is None else [np.ones((), b.dtype)]))
    if b is not None and (result := _scattered(ufunc, a, indices, b)) is not None:
        return result
    places = primitives.iota(a.shape, flatten(axes(a.shape), a.shape))[indices]
    others = [] if b is None else [ravel(fitted(b, places.shape))]
    places = ravel(places)
    if places.size == 0:
        return a

    def body(i: Size, flat: Value) -> tuple[bool, list[Value]]:
        place = bind_once(places[i], 0, a.size - 1, 0)
        return True, [store(flat, place, call_numpy(ufunc, flat[place], *(x[i] for x in others)))]

    return reshape(control.loop(body, [ravel(a)], places.size)[0], a.shape)


@provides("reduceat")
def reduceat(
    ufunc: np.ufunc,
    array: Value,
    indices: Value,
    axis: int = 0,
    dtype: Any = None,
    out: None = None,
) -> Value:
    dtype = loop_dtype(ufunc.reduceat, array, indices=[0], axis=axis, dtype=dtype)
    if indices.ndim != 1:
        raise ValueError("the indices of reduceat must be one-dimensional")
    if indices.dtype.kind not in "biu" and indices.size != 0:
        raise TypeError("the indices of reduceat must be integers")
    axis, starts = as_axis(axis, array.ndim), indices.astype(I64)
    n, result = array.shape[axis], primitives.empty(resized(array.shape, axis, starts.size), dtype)
    if starts.size == 0:
        return result
    if n == 0:
        raise IndexError("an index of reduceat is out of bounds for an empty axis")
    lengths = scalar.maximum(scalar.minimum(shifted(starts, 0, -1, n), n) - starts, 1)

    def body(i: Size, result: Value) -> tuple[bool, list[Value]]:
        start = bind_once(starts[i], 0, n - 1, 0, IndexError, out_of_bounds(n, axis))
        typical = max(expr.hint(n) // max(expr.hint(starts.size), 1), 1)
        run = narrow(array, axis, start, bind_once(lengths[i], 1, n - start, typical))
        total = reduce(ufunc, run, axis, dtype, initial=None)
        return True, [store(result, (*[WHOLE] * axis, i), total)]

    return control.loop(body, [result], starts.size)[0]
