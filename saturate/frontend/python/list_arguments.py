"""Lists of run-time length as arguments: of the user's function, and of NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.guards import OfType
from saturate.calls.trees import map_leaves
from saturate.frontend.arrays import views
from saturate.frontend.control.joins import Varying
from saturate.frontend.control.lists import Growing, of_numbers
from saturate.frontend.state.recording import Recording, Retrace, refusal
from saturate.frontend.state.traced import Array
from saturate.ir import checks, expr
from saturate.ir.errors import UnsupportedError
from saturate.ops.numpy.sizes import require

_DTYPES = {int: np.int64, float: np.float64}
# A list longer than this is otherwise one constant, so a change to any item counts.
_MANY = 32
# These tell a list from the array of its items.
_UNLIKE = {np.block, np.copyto, np.put, np.putmask, np.place, np.fill_diagonal, np.put_along_axis}
_UNLIKE |= {np.result_type, np.common_type, np.can_cast, np.astype, np.einsum, np.histogramdd}


def _column(items: list[Any]) -> np.ndarray | None:
    """The array of a list of ints or of floats."""
    kind, *others = set(map(type, items)) or {type(None)}
    try:
        return None if others or kind not in _DTYPES else np.array(items, _DTYPES[kind])
    except OverflowError:
        return None


def generalized(trace: Recording, read: int) -> Growing | None:
    """A list of numbers that has changed between calls, so that one program serves all such."""
    items, path, history = trace.seen[read], trace.paths[read], trace.history
    state = items[:] if len(items) > _MANY else len(items)
    if not history or not history.varies((path, list), state):
        return None
    if trace.choices.unroll or (path, list) in trace.choices.pinned or _column(items) is None:
        return None

    def as_it_is() -> None:
        trace.choices.pinned.add((path, list))
        raise Retrace

    trace.guard(read, OfType(list))
    trace.optional_regions = True  # if it is refused, the next attempt takes the items one by one
    column = trace.read("apply", 0, (_column, read))[0]
    history.varying.add((trace.paths[column], 1, 0))
    made = of_numbers(trace.environment.adopt(column).read())
    made.before_change = as_it_is
    return made


def numpy_call(call: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
    """`call(*args, **kwargs)`, for a NumPy function that is given such a list."""
    first = args[0] if args and type(args[0]) is Growing and not args[0].rows.is_plain else None
    if first is not None and function in _JOINING:
        return _JOINING[function](_items_to_join(first), *args[1:], **kwargs)
    if first is not None and function in (np.array, np.asarray) and kwargs.get("copy") is not False:
        typed = (*args[1:], kwargs.get("dtype"))[0]
        # NumPy refuses a Python number that the dtype cannot hold, where a cast would wrap.
        array = first.array(typed is not None)
        own = array.type.dtype
        dtype = own if typed is None else np.dtype(typed)
        if not np.can_cast(own, dtype) and (dtype.kind not in "fb" or own.kind == "c"):
            fits = views.array(array, dtype) == (np.trunc(array) if own.kind == "f" else array)
            checks.check(fits.all().read(), UnsupportedError, "an item does not fit")
        args = array, *args[1:]

    def plain(x: Any) -> Any:
        if type(x) is not Growing:
            return x
        if not x.rows.is_plain and (function in _UNLIKE or "out" in kwargs or "copy" in kwargs):
            raise refusal(f"{function.__name__} is not supported on a list of run-time length")
        return x.operand()

    args, kwargs = map_leaves(plain, (args, kwargs))
    return call(*args, **kwargs)


def _items_to_join(items: Growing) -> Any:
    require(items.rows.length - 1, "need at least one array to join", UnsupportedError)
    array = items.array()
    element = items.settled().element
    if (
        type(element) is Varying
        and not element.dense
        and element.order != tuple(range(array.ndim - 1))
    ):
        array.layout = None  # NumPy's result has the memory order of the items
    return array


def _chained(array: Any, axis: Any = 0) -> Array:
    """`np.concatenate` of the rows of an array."""
    if axis is None:
        return array.flatten()
    count, *shape = array.type.shape
    if not shape:
        raise refusal("zero-dimensional arrays cannot be concatenated")
    axis = np.lib.array_utils.normalize_axis_index(axis, len(shape))
    shape[axis] = expr.product((shape[axis], count))
    value = np.moveaxis(array.read(), 0, axis).reshape(shape)
    return Array.new(value, array.layout and tuple(range(len(shape))))


def _stack(array: Any, axis: Any = 0) -> Array:
    value = np.moveaxis(array.read(), 0, axis)
    return Array.new(value, array.layout and tuple(range(value.ndim)))


def _with_rank(array: Any, rank: int) -> Any:
    return array[(slice(None), *[None] * (rank + 1 - array.ndim))]


_JOINING: dict[Any, Callable[..., Array]] = {
    np.concatenate: _chained,
    np.stack: _stack,
    np.vstack: lambda x: _chained(_with_rank(x, 2)),
    np.hstack: lambda x: _chained(_with_rank(x, 1), int(x.ndim > 2)),
    np.column_stack: lambda x: _chained(x, 1) if x.ndim > 2 else _stack(_with_rank(x, 1), 1),
    np.dstack: lambda x: _chained(x, 2) if x.ndim > 3 else _stack(_with_rank(x, 2), 2),
}
