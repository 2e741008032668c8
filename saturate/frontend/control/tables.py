"""Python's own lists, tuples and dicts, indexed or searched with a number that is data."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from saturate.calls.trees import leaves
from saturate.frontend.control import comprehensions
from saturate.frontend.control.branches import branch, choose, condition
from saturate.frontend.control.cases import by_cases
from saturate.frontend.control.joins import PerhapsNone
from saturate.frontend.control.lists import Growing, is_known
from saturate.frontend.control.nullable import either_way, opened
from saturate.frontend.control.snapshot import must_grow
from saturate.frontend.state import bounds
from saturate.frontend.state.convert import front_end
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import (
    NUMBERS,
    Array,
    Mixed,
    Scalar,
    as_index,
    is_traced,
    numpy_error,
)
from saturate.ir import checks, primitives
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.sizes import as_int64

_FEW = 16  # with more keys or members, one operation on an array of them is quicker to compile
_MOST_KEYS = 64  # of a dict that is stored to by data: each store chooses every value anew


def indexable(x: Any) -> Any:
    """What rewritten code subscripts in place of `x`."""
    return _Table(x) if type(x) in (list, tuple, dict) else x


def _is_data(key: Any) -> bool:
    integer = type(key) is Scalar and key.type.dtype.kind in "biu"
    return integer and not is_known(key)


class _Table:
    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        items, index = self._items, as_index(opened(key) if type(self._items) is not dict else key)
        if _is_data(index) and items and not self._is_unrolled(index):
            if type(items) is not dict:
                return Growing.of(items)[index]
            at, found = _look_up(items, index)
            checks.check(found, UnsupportedError, "a key is not in its dict")
            recording().last_found = items, key
            return Growing.of(list(items.values()))[Scalar(at)]
        try:
            return items[key]
        except LookupError as error:
            raise numpy_error(error) from None

    def _is_unrolled(self, index: Scalar) -> bool:
        """A loop over a list of arrays is better unrolled than given a copy of them all."""
        return isinstance(index.source, Expr) and any(type(x) is Array for x in leaves(self._items))

    def __setitem__(self, key: Any, value: Any) -> None:
        index = as_index(key)
        items, found = recording().last_found  # as `+=` does. Any other key may well be new.
        if items is self._items and found is key and len(items) <= _MOST_KEYS:
            at, present = _look_up(items, index)
            checks.check(present, UnsupportedError, "a dict gains a key that depends on data")
            for place, (known, old) in enumerate(self._items.items()):
                self._items[known] = choose(Scalar(at) == place, value, old)
            return
        by_data = type(self._items) is list and _is_data(index)
        if by_data and not (isinstance(index.source, Expr) and type(value) is Array):
            must_grow(self._items)
        try:
            self._items[key] = value
        except LookupError as error:
            raise numpy_error(error) from None

    def get(self, key: Any, default: Any = None, /) -> Any:
        items, index = self._items, as_index(key)
        if type(items) is not dict or not _is_data(index) or not items:
            return items.get(key, default)
        at, found = _look_up(items, index)
        value = Growing.of(list(items.values()))[Scalar(at)]
        return branch(found, lambda: value, lambda: default)


def _integers(keys: Any) -> np.ndarray | None:
    plain = all(type(k) in (int, bool) or issubclass(type(k), np.integer) for k in keys)
    fits = plain and bounds.within((min(map(int, keys)), max(map(int, keys))), bounds.INT64)
    return np.array(list(map(int, keys)), np.int64) if fits else None


@front_end(None)
def _look_up(keys: Any, key: Scalar) -> tuple[Value, Value]:
    """The position of an integer among the keys, and whether it is there."""
    known, wanted = _integers(keys), as_int64(key.read().weakened(False))
    if known is None:
        raise refusal("a dict that is indexed by data must have integers as its keys")
    low, span = int(known.min()), int(known.max()) - int(known.min()) + 1
    if span <= _FEW * len(known):
        places = np.zeros(span, np.int64)
        places[known - low] = np.arange(len(known))
        at = primitives.gather(as_value(places), [wanted - low])
    else:
        at = np.argmax(as_value(known) == wanted)  # type: ignore[assignment]
    return at, primitives.gather(as_value(known), [at]) == wanted


def contains(x: Any, items: Any) -> Any:
    """`x in items`."""
    kind = type(items)
    if type(x) is PerhapsNone:
        return either_way(lambda value: contains(value, items), x)
    if kind is Growing and not items.rows.is_plain:
        return comprehensions.contains(items, x)
    if kind is Array and (is_traced(x) or type(x) in (*NUMBERS, Mixed)):
        return condition((items == x).any())
    if type(x) is Mixed:
        return by_cases(lambda case: contains(case, items), x)
    items = list(items) if kind is Growing else items
    scalars = type(items) in (list, tuple) and not any(type(y) is Array for y in (x, *items))
    parts = [*leaves(items), *(leaves(x) if type(x) is tuple else ())] if scalars else []
    if any(type(y) is Scalar and not is_known(y) for y in parts):
        return comprehensions.contains(items, x)
    data = type(x) is Scalar and not is_known(x)
    if not data or type(items) not in (list, tuple, set, frozenset, dict, range):
        return x in items
    if kind is range and x.type.dtype.kind in "iu" and items:
        at = Scalar(as_int64(x.read()).weakened())
        low, high = sorted((items[0], items[-1]))
        return (low <= at) & (at <= high) & (at % items.step == low % items.step)
    if kind is range or not all(type(y) in NUMBERS or isinstance(y, np.number) for y in items):
        return x in items
    if len(items) > _FEW and x.type.dtype.kind in "iu" and _integers(items) is not None:
        return condition(_look_up(items, x)[1])
    if kind not in (list, tuple) and x.type.dtype.kind in "fc" and x.type.dtype.itemsize < 8:
        return x in items  # a hash tells 0.1 from its float32, although `==` does not
    return functools.reduce(operator.or_, (condition(y == x) for y in items), False)
