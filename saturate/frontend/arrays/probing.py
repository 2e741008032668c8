"""The memory order of a library's results, found by calling it on made-up arrays.

Each function has its own habits, which depend on the order of its arguments and on their gaps, but
not on their sizes or data. So small arrays that lie in memory like the real ones will do.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.state import convert, layout
from saturate.frontend.state.traced import Array, is_traced
from saturate.ir.errors import from_signal
from saturate.ir.expr import hint
from saturate.ir.value import Value
from saturate.ops.scipy.listening import Listener

_SMALL = 4  # sizes up to this may have a meaning of their own, as in a cross product
_MOST_ELEMENTS = 1 << 20  # of an argument that is made at its real size


def _laid_out(data: np.ndarray, like: Array, columns: bool, gaps: bool) -> np.ndarray:
    """The data as `like` lies in memory. `columns` and `gaps` say what is not known of that."""
    rows, steps = tuple(range(data.ndim)), like.steps
    order = layout.by_stride(steps) if steps else rows[::-1] if columns else rows
    if not order:
        return data
    stored = np.ascontiguousarray(data.transpose(order))
    if gaps if like.layout is None else not like.is_dense(order):
        stored = np.repeat(stored, 2, -1)[..., ::2]
    made = stored.transpose(layout.inverse(order))
    if steps and 0 in steps:
        made = np.broadcast_to(made[tuple(slice(1 if s == 0 else None) for s in steps)], data.shape)
    return made


class Probe:
    """Of one call. The library is called only once a result needs it."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._function, self._given = function, (tuple(args), kwargs)

    def array(self, value: Value, at: int = 0) -> Array:
        """The result at this place among all the call's results."""
        if not layout.has_order(value.shape):
            return Array.new(value, tuple(range(value.ndim)), gaps=value.ndim > 1)
        found = [results[at] if at < len(results) else None for results in self._outcomes]
        orders = {_order(x, value) for x in found}
        order = orders.pop() if len(orders) == 1 else None
        packed = order and all(x.transpose(order).flags.c_contiguous for x in found)  # type: ignore[union-attr]
        return Array.new(value, order, gaps=not packed)

    @functools.cached_property
    def _outcomes(self) -> list[list[Any]]:
        """The results for each way in which the arguments may lie."""
        given = list(leaves(self._given))
        others = (convert.real(x) for x in given if not is_traced(x))
        if any(type(x).__module__.startswith("saturate") for x in others):
            return []
        arrays = [x for x in given if type(x) is Array and layout.has_order(x.type.shape)]
        columns = {False, any(x.steps is None for x in arrays)}
        gaps = {False, any(x.layout is None for x in arrays)}
        return [self._results(*way) for way in itertools.product(columns, gaps)]

    def _results(self, columns: bool, gaps: bool) -> list[Any]:
        """Other arguments, such as a position, may make sense only at the real sizes."""
        arrays = [x for x in leaves(self._given) if type(x) is Array]
        sizes = sorted({hint(n) for x in arrays for n in x.type.shape if hint(n) > _SMALL})
        shrunk = {n: _SMALL + rank for rank, n in enumerate(sizes, 1)}

        def made_up(small: bool, zeros: bool, x: Any) -> Any:
            if type(x) is not Array:
                return convert.example(x)
            shape = tuple(shrunk.get(n, n) if small else n for n in map(hint, x.type.shape))
            known = not small and x.read().constant
            data = (
                convert.example(x) if known else convert.ordinary_data(shape, x.type.dtype, zeros)
            )
            return _laid_out(data, x, columns, gaps)

        ways = [(True, False), (True, True)]
        if all(hint(x.type.size) <= _MOST_ELEMENTS for x in arrays):
            ways += [(False, False), (False, True)]
        for way in ways:
            args, kwargs = map_leaves(functools.partial(made_up, *way), self._given)
            try:
                with Listener(), np.errstate(all="ignore"):
                    return [x for x in leaves(self._function(*args, **kwargs)) if x is not None]
            except Exception as error:
                if from_signal(error):
                    raise
        return []


def _order(result: Any, value: Value) -> layout.Order | None:
    """A result that is shorter than the real one may not show where an axis lies."""
    if type(result) is not np.ndarray or result.ndim != value.ndim:
        return None
    if any(n < 2 and size != n for n, size in zip(result.shape, value.shape, strict=True)):
        return None
    return layout.common_order(result.ndim, ((result.shape, result.strides),))
