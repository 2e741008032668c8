"""The NumPy functions that the others are written with."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast, broadcast_shapes, result_type
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value, as_value, implements

implements(np.astype)(scalar.cast)
implements(np.greater)(lambda a, b: scalar.less(b, a))
implements(np.greater_equal)(lambda a, b: scalar.less_equal(b, a))
implements(np.broadcast_to)(lambda x, shape: broadcast(as_value(x), tuple(shape)))


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Value:
    dtype = result_type(x, y)
    return scalar.select(as_value(condition, bool), as_value(x, dtype), as_value(y, dtype))


@implements(np.transpose)
def transpose(a: Value, axes: Any = None) -> Value:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return primitives.view(a, IndexMap.transpose(a.shape, order))


@implements(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@implements(np.reshape)
def reshape(a: Value, shape: Any) -> Value:
    shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    shape = tuple(a.size // -expr.product(shape) if n == -1 else n for n in shape)
    return primitives.view(a, IndexMap.reshape(a.shape, shape))


@implements(operator.getitem)
def getitem(a: Value, key: Any) -> Value:
    key = list(key) if isinstance(key, tuple) else [key]
    at = key.index(...) if ... in key else len(key)
    key[at : at + 1] = [slice(None)] * (a.ndim - sum(k is not None and k is not ... for k in key))
    shape: list[Any] = []
    parts, sizes = [], iter(a.shape)
    for k in key:
        if isinstance(k, slice):
            n = next(sizes)
            r = range(n)[k] if k != slice(None) else None
            parts.append((r.start if r else 0, r.step if r else 1, len(shape)))
            shape.append(n if r is None else len(r))
        elif k is None:
            shape.append(1)
        else:
            parts.append((range(next(sizes))[k], 0, -1))
    at_axis = (*axes(tuple(shape)), 0)
    return primitives.view(
        a, IndexMap(tuple(shape), tuple(s + d * at_axis[i] for s, d, i in parts))
    )


def _reduction(combine: str) -> Any:
    def reduction(a: Value, axis: Any = None, keepdims: bool = False) -> Value:
        over = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
        kept = tuple(1 if i in over else n for i, n in enumerate(a.shape))
        result = primitives.reduce(a, combine, over)
        return reshape(result, kept) if keepdims else result

    return reduction


for _function, _combine in (np.sum, "add"), (np.max, "maximum"), (np.min, "minimum"):
    implements(_function)(_reduction(_combine))


@implements(np.matmul)
def matmul(a: Value, b: Value) -> Value:
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    lead = primitives.LABELS[: len(batch)]
    left, right = lead[len(batch) - max(a.ndim - 2, 0) :], lead[len(batch) - max(b.ndim - 2, 0) :]
    m, n = "X" * (a.ndim > 1), "Y" * (b.ndim > 1)
    return primitives.contract(a, b, f"{left}{m}Z,{right}Z{n}->{lead}{m}{n}")
