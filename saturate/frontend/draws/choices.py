"""NumPy's integers, choices and shuffles."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from saturate.frontend.arrays import dispatch, views
from saturate.frontend.control.lists import Growing
from saturate.frontend.draws.distributions import distribution
from saturate.frontend.draws.stream import (
    TracedStream,
    converted,
    given_out,
    length,
    parameter,
    require,
    require_size,
    shape_of,
    spread,
)
from saturate.frontend.state.convert import real
from saturate.frontend.state.traced import NUMBERS, Array, Scalar, bounds_of, is_traced, range_of
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size, product
from saturate.ir.index import Shape
from saturate.ir.types import F64, I64, Type
from saturate.ir.value import Value, as_value

# Each item of a list is a variable of its own.
LONGEST_LIST = 256


def _ends(low: Any, high: Any, dtype: np.dtype, endpoint: bool) -> list[Value]:
    """The least and the greatest integer that may be drawn."""
    least, most = range_of(dtype)
    if type(high) is int and not endpoint:  # which may itself be too large for the dtype
        high, endpoint = high - 1, True
    first, last = (parameter(x, "iu") for x in (low, high))
    if first.constant is not None and last.constant is not None:
        exact = [x.constant.array.astype(object) for x in (first, last) if x.constant is not None]
        a, b = exact[0], exact[1] - (not endpoint)
        if np.all((least <= a) & (a <= b) & (b <= most)):
            return [as_value(np.asarray(x, dtype)) for x in (a, b)]
    for end in first, last:
        if end.dtype == np.uint64:
            require(lambda x: x < 2**63, end)
    first, last = converted(first, I64), converted(last, I64)
    require(operator.le if endpoint else operator.lt, first, last)
    last = last if endpoint else last - 1
    if dtype != I64:
        require(lambda a, b: (a >= least) & (b <= min(most, 2**63 - 1)), first, last)
    return [converted(x, dtype) for x in (first, last)]


def integers(
    stream: TracedStream,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    python, dtype = any(real(dtype) is kind for kind in (int, bool)), np.dtype(real(dtype))
    if dtype.kind not in "biu" or not dtype.isnative:
        raise UnsupportedError(f"it cannot give {dtype}")
    ends = _ends(low, high, dtype, bool(endpoint))
    bounds = None
    if dtype == I64 and all(type(x) in (int, Scalar) for x in (low, high)):
        bounds = bounds_of(low)[0], max(bounds_of(high)[1] - (not endpoint), bounds_of(low)[0])
    ends, shape = spread(ends, size)
    return given_out(stream.draw("integers", ends, Type(dtype, shape)), size, python, bounds)


def _randint(
    stream: TracedStream, low: Any, high: Any = None, size: Any = None, dtype: Any = int
) -> Any:
    return integers(stream, low, high, size, dtype)


def positions(stream: TracedStream, total: Size, shape: Shape) -> Value:
    """With replacement."""
    require_size(total - 1)
    ends = [as_value(end, I64).weakened(False) for end in (0, total - 1)]
    return stream.draw("integers", ends, Type(I64, shape))


def order(stream: TracedStream, total: Size) -> Value:
    return stream.draw("permutation", [], Type(I64, (total,)))


def _taken(a: Array, index: Any, axis: int) -> Any:
    return views.getitem(a, (*[slice(None)] * axis, index))


def _items(a: Any) -> Array:
    return views.as_array(a.operand() if type(a) is Growing else a)


def _population(a: Any, axis: Any) -> tuple[Array | None, Size, int]:
    """The items, or None for the integers up to their count; that count; and their axis."""
    if type(a) is int or isinstance(a, np.integer) or type(a) is Scalar:
        if type(a) is Scalar and a.type.dtype != I64:
            raise UnsupportedError("the count is no int64")
        return None, length(a), 0
    array = _items(a)
    axis = normalize_axis_index(operator.index(axis), len(array.type.shape))
    return array, array.type.shape[axis], axis


def _probabilities(p: Any, total: Size) -> Value:
    given = parameter(p, "biuf")
    if given.ndim != 1:
        raise UnsupportedError("p must have one axis")
    require_size(given.shape[0] - total)
    require_size(total - given.shape[0])
    # A little under NumPy's own limit, as the sum is rounded in another way.
    slack = 0.99 * np.sqrt(np.finfo(np.float32 if given.dtype == np.float32 else float).eps)
    weights = converted(given, F64)
    require(lambda w: np.all(w >= 0) & (abs(w.sum() - 1) <= slack), weights)
    return weights


def _choice(
    stream: TracedStream,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    array, total, axis = _population(a, axis)
    shape = () if size is None else shape_of(size)
    if size is not None and not shape:
        raise UnsupportedError("size=() is not supported")
    count, result = product(shape), Type(I64, shape)
    require_size(total - (1 if replace else count))
    if p is not None and not replace:
        raise UnsupportedError("p= is not supported with replace=False")
    if p is not None:
        index = stream.draw("weighted", [_probabilities(p, total)], result)
    elif replace:
        index = positions(stream, total, shape)
    elif stream.family == "Generator":
        index = stream.draw("distinct", [as_value(np.int64(bool(shuffle)))], result, total)
    else:
        index = order(stream, total)[:count].reshape(shape)
    drawn = given_out(index, size, True, (0, total - 1) if isinstance(total, int) else None)
    if array is None:
        return drawn
    return dispatch.function_call(np.take, array, drawn, axis)


def _legacy_choice(
    stream: TracedStream, a: Any, size: Any = None, replace: Any = True, p: Any = None
) -> Any:
    if type(a) in (Array, Growing, list, tuple) and len((a := _items(a)).type.shape) != 1:
        raise UnsupportedError("the items must have one axis")
    return _choice(stream, a, size, replace, p)


def picked(items: Sequence[Any], index: Any) -> Any:
    """An item of a list, at a position that may be known only at run time."""
    if not is_traced(index):
        return items[index]
    kinds = {item.__class__ for item in items}
    if kinds == {tuple} and len({len(item) for item in items}) == 1:
        return tuple(picked(column, index) for column in zip(*items, strict=True))
    kind = kinds.pop()
    if kinds or not (kind in NUMBERS or issubclass(kind, np.number | np.bool)):
        raise UnsupportedError("the items must be numbers of one type, or tuples of such")
    table = views.array(list(items), kind)
    return Scalar(views.getitem(table, index).read().weakened(kind in NUMBERS))


def listed(items: Sequence[Any], index: Value, pick: Callable[..., Any] = picked) -> list[Any]:
    """The items at an array of positions."""
    if index.constant is not None:
        return [pick(items, at) for at in index.constant.array.tolist()]
    if (count := operator.index(index.shape[0])) > LONGEST_LIST:
        raise UnsupportedError(f"a list of over {LONGEST_LIST} items is drawn; use an array")
    return [pick(items, Scalar(index[at].weakened())) for at in range(count)]


def shuffle(stream: TracedStream, x: Any, axis: Any = 0) -> None:
    if type(x) is list and axis == 0:
        x[:] = listed(x, order(stream, len(x)))
    elif type(x) is Growing and axis == 0:
        x.reorder(order(stream, x.rows.length))
    elif type(x) is Array:
        views.setitem(x, ..., _permutation(stream, x, axis))
    else:
        raise UnsupportedError(f"a {x.__class__.__name__} cannot be shuffled")


def _permutation(stream: TracedStream, x: Any, axis: Any = 0) -> Any:
    array, total, axis = _population(x, axis)
    if array is not None and len(array.type.shape) > 1:
        require_size(array.type.size - 1)  # whether an empty one draws depends on the method
    index = given_out(order(stream, total), total)
    return index if array is None else _taken(array, index, axis)


def _by_dimensions(name: str) -> Callable[..., Any]:
    return lambda stream, *shape: _legacy(name)(stream, shape or None)


def _legacy(name: str) -> Callable[..., Any]:
    method = distribution("RandomState", name)
    assert method
    return method


METHODS: dict[str, dict[str, Callable[..., Any]]] = {
    "Generator": {
        "integers": integers,
        "choice": _choice,
        "shuffle": shuffle,
        "permutation": _permutation,
    },
    "RandomState": {
        "randint": _randint,
        "choice": _legacy_choice,
        "shuffle": lambda stream, x: shuffle(stream, x),
        "permutation": lambda stream, x: _permutation(stream, x),
        "rand": _by_dimensions("random"),
        "randn": _by_dimensions("standard_normal"),
        "random_sample": lambda stream, size=None: _legacy("random")(stream, size),
    },
}
