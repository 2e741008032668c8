"""Sorting, which is a library call, and the sets that are built on it."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from saturate.ir import checks, control, expr, primitives
from saturate.ir.errors import UnsupportedError
from saturate.ir.index import Shape
from saturate.ir.numbering import bind_once
from saturate.ir.types import I64, is_plain_real
from saturate.ir.value import Value
from saturate.ops.numpy import masking
from saturate.ops.numpy.joining import join, stack
from saturate.ops.numpy.library import LibraryCall
from saturate.ops.numpy.registry import array, array_only, as_axis, known, provides
from saturate.ops.numpy.searching import searchsorted
from saturate.ops.numpy.shapes import moveaxis, ravel, reshape, with_rank
from saturate.ops.numpy.sizes import as_items, as_offset, conform, require
from saturate.ops.numpy.slicing import narrow, positions, shifted
from saturate.ops.routines import decompositions
from saturate.ops.routines.order import mask_positions, selected_ranks

# Up to this many candidates, `isin` compares with each: with AVX2 a comparison was measured at
# 0.15 ns an element, and a step of a binary search, which gathers, at 1 ns.
FEW_CANDIDATES = 32
_FEW_KEYS = 8  # of a lexsort, for each of which the program then has a sort
_SPARSEST = 8  # bytes of a table for each element that is stored in it or looked up
_LONG_ROW = 256  # shorter ones take microseconds by any method, and keep NumPy's
_NEAR_AN_END = 16  # sorting a 16th of a row costs less than one more pass over all of it


def _alike(shape: Shape, **attrs: Any) -> list[Shape]:
    return [shape]


def _at_first(**attrs: Any) -> dict[str, Any]:
    return {**attrs, "kth": 0}


def _as_found(a: np.ndarray, equal_nan: bool) -> tuple[np.ndarray, int]:
    """The distinct elements in NumPy's own order, repeated to a fixed size, and their number."""
    values = np.unique(a, equal_nan=equal_nan, sorted=False)
    return np.resize(values, a.shape), values.size


_unsorted = LibraryCall("unique_unsorted", _as_found, lambda a, equal_nan: [a, ()])
_sort = LibraryCall("sort", np.sort, _alike, native=decompositions.sorting(False))
_argsort = LibraryCall("argsort", np.argsort, _alike, native=decompositions.sorting(True))
_partition = LibraryCall("partition", np.partition, _alike, _at_first)
_argpartition = LibraryCall("argpartition", np.argpartition, _alike, _at_first)
_lexsort = LibraryCall("lexsort", np.lexsort, lambda keys, axis: [keys[1:]])


def _along(call: LibraryCall, a: Value, axis: int | None, **attrs: Any) -> Value:
    a = ravel(a) if axis is None else a
    return call(a, axis=as_axis(axis or 0, a.ndim), **attrs)


def _kind(kind: str | None, stable: bool | None) -> str | None:
    if kind is not None and stable is not None:
        raise ValueError("`kind` and `stable` parameters can't be provided at the same time.")
    return "stable" if stable else kind


@provides(np.sort, library=True)
def sort(
    a: Value, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Value:
    return _along(_sort, a, axis, kind=_kind(kind, stable))


@provides(np.argsort, library=True)
def argsort(
    a: Value, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Value:
    return _along(_argsort, with_rank(a, 1), axis, kind=_kind(kind, stable))


@provides(np.sort_complex, library=True)
def sort_complex(a: Value) -> Value:
    return sort(a).astype(np.sort_complex(np.ones(1, a.dtype)).dtype)


def _partitioned(call: LibraryCall, a: Value, kth: Any, axis: int | None, kind: str) -> Value:
    places = tuple(map(as_offset, as_items(known(kth))))
    n = a.size if axis is None else a.shape[as_axis(axis, a.ndim)]
    for place in places if a.size != 0 else ():
        require(n - 1 - place, "kth out of bounds")
        require(n + place, "kth out of bounds")
    return _along(call, a, axis, kth=places[0] if len(places) == 1 else places, kind=kind)


@provides(np.partition, library=True)
def partition(
    a: Value, kth: Any, axis: Any = -1, kind: str = "introselect", order: None = None
) -> Value:
    return _partitioned(_partition, a, kth, axis, kind)


@provides(np.argpartition, library=True)
def argpartition(
    a: Value, kth: Any, axis: Any = -1, kind: str = "introselect", order: None = None
) -> Value:
    a, place = with_rank(a, 1), known(kth)
    single = not isinstance(place, Value | expr.Expr) and np.asarray(place).dtype.kind in "iu"
    if single and not np.ndim(place) and kind == "introselect":
        rows = ravel(a) if axis is None else moveaxis(a, axis, -1)
        if (found := _around_an_end(rows, int(place))) is not None:
            return found if axis is None else moveaxis(found, -1, axis)
    return _partitioned(_argpartition, a, kth, axis, kind)


def _around_an_end(rows: Value, kth: int) -> Value | None:
    """An argpartition near one end of long rows: that end in order, and the rest as it comes.

    Most programs keep only that end, and the rest is then never computed.
    """
    n = rows.shape[-1]
    if not is_plain_real(rows.dtype) or not isinstance(n, int):
        return None
    count = min(kth % n + 1, n - kth % n) if -n <= kth < n else n
    if n < _LONG_ROW or _NEAR_AN_END * count > n:
        return None
    lowest = 2 * (kth % n) < n
    end = selected_ranks(
        rows, start=0 if lowest else n - count, count=count, stable=True, indices=True
    )
    places = positions(end.shape)[:-1]
    left = primitives.scatter(
        primitives.full(rows.shape, True, bool),
        primitives.full(end.shape, False, bool),
        [*places, end],
    )
    rest = mask_positions(left, size=n - count)
    return join([end, rest] if lowest else [rest, end], -1)


@provides(np.lexsort, library=True)
def lexsort(keys: Any, axis: int = -1) -> Value:
    axis = operator.index(axis)
    if not isinstance(keys, list | tuple):
        keys = array(keys)
        if (
            keys.ndim < 2
            or not isinstance(keys.shape[0], int)
            or not 0 < keys.shape[0] <= _FEW_KEYS
        ):
            return _lexsort(keys, axis=axis)
        keys = [keys[i] for i in range(keys.shape[0])]
    keys = [array(key) for key in keys]
    long = 0 < len(keys) <= _FEW_KEYS and expr.hint(keys[0].size) >= _LONG_ROW
    if len({key.dtype for key in keys}) < 2 and not long:
        return _lexsort(stack(keys), axis=axis)
    # Our stable sort is quicker than NumPy's, and a common dtype could merge distinct keys.
    keys = [conform(key, keys[0].shape, "all keys need to be the same shape") for key in keys]
    order = argsort(keys[0], axis, stable=True)
    for key in keys[1:]:
        step = argsort(np.take_along_axis(key, order, axis), axis, stable=True)
        order = np.take_along_axis(order, step, axis)
    return order


def _starts(ordered: Value, equal_nan: bool) -> Value:
    """Whether each row of a sorted array differs from the one before."""
    before = shifted(ordered, 0, 1)
    differs = ordered != before
    if equal_nan and ordered.dtype.kind in "fc":
        differs = differs & ((ordered == ordered) | (before == before))
    differs = differs.any(tuple(range(1, ordered.ndim)))
    return differs | (primitives.arange(ordered.shape[0]) == 0)


@provides(np.unique, library=True)
def unique(
    ar: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    rows = ravel(ar) if axis is None else moveaxis(ar, axis, 0)
    if not (sorted or return_index or return_inverse or return_counts or rows.ndim > 1):
        padded, count = _unsorted(rows, equal_nan=equal_nan)
        return narrow(padded, 0, 0, bind_once(count, 0, rows.size, expr.hint(rows.size) // 2 + 1))
    n, order = rows.shape[0], None
    if rows.ndim > 1:
        columns = reshape(rows, (n, expr.product(rows.shape[1:]))).T
        order = lexsort(columns[::-1]) if columns.shape[0] else primitives.arange(n)
    elif return_index or return_inverse:
        order = argsort(rows, stable=return_index)
    ordered = sort(rows) if order is None else primitives.gather(rows, [order])
    starts = _starts(ordered, equal_nan and rows.ndim == 1)
    firsts = masking.flat_positions(starts)
    results = [moveaxis(primitives.gather(ordered, [firsts]), 0, axis or 0)]
    if order is not None and return_index:
        results.append(primitives.gather(order, [firsts]))
    if order is not None and return_inverse:
        groups = primitives.scan(starts.astype(I64), "add", 0) - 1
        inverse = primitives.scatter(primitives.empty((n,), I64), groups, [order])
        results.append(reshape(inverse, ar.shape) if axis is None else inverse)
    if return_counts:
        results.append(shifted(firsts, 0, -1, n) - firsts)
    return tuple(results) if len(results) > 1 else results[0]


def _named(function: Any) -> None:
    def with_fields(x: Value) -> Any:
        kind = type(function(np.zeros(1)))
        wanted = (field in kind._fields for field in ("indices", "inverse_indices", "counts"))
        return kind._make(unique(x, *wanted, equal_nan=False))

    provides(function, library=True)(with_fields)


for _function in np.unique_all, np.unique_counts, np.unique_inverse:
    _named(_function)


@provides(np.unique_values, library=True)
def unique_values(x: Value) -> Value:
    return unique(x, equal_nan=False, sorted=False)


def _are_integers(*arrays: Any) -> bool:
    return all(np.can_cast(x.dtype, I64) for x in arrays)


def _looked_up(element: Value, candidates: Any) -> Value | None:
    """Membership by a table, among many constant integers that lie close together."""
    if isinstance(candidates, Value) or candidates.size <= FEW_CANDIDATES:
        return None
    if not _are_integers(element, candidates):
        return None
    # The table starts and ends with a non-member, to which all that lies outside is clamped.
    low, high = int(candidates.min()) - 1, int(candidates.max()) + 1
    if high - low > _SPARSEST * candidates.size or max(-low, high) > np.iinfo(I64).max:
        return None
    table = array(np.isin(np.arange(low, high + 1), candidates))
    return primitives.gather(table, [element.astype(I64).clip(low, high) - low])


@provides(np.isin, library=True)
def isin(
    element: Value,
    test_elements: Value,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: None = None,
) -> Value:
    candidates = ravel(test_elements)
    if (found := _looked_up(element, known(test_elements))) is not None:
        return ~found if invert else found
    if expr.hint(candidates.size) <= FEW_CANDIDATES or "c" in (
        element.dtype.kind + candidates.dtype.kind
    ):
        found = (element[..., None] == candidates).any(-1)
    elif expr.hint(element.size) >= _LONG_ROW and _are_integers(element, candidates):
        found = _by_table_or_search(element.astype(I64), candidates.astype(I64))
    else:
        found = _by_search(element, candidates)
    return ~found if invert else found


def _by_search(element: Value, candidates: Value) -> Value:
    ordered = sort(candidates)
    # Their common type may be a float. An integer that wraps fails the comparison below.
    integers = element.dtype.kind in "iu" and ordered.dtype.kind in "iu"
    at = searchsorted(ordered, element.astype(ordered.dtype) if integers else element)
    found = primitives.gather(ordered, [at]) == element
    return found if expr.nonnegative(ordered.size - 1) else found & (array(ordered.size) > 0)


def _by_table_or_search(element: Value, candidates: Value) -> Value:
    """A table, if the candidates turn out to lie close together."""
    low, high = (primitives.reduce(candidates, end, [0]) for end in ("minimum", "maximum"))
    most = _SPARSEST * (element.size + candidates.size)
    close = (low <= high) & (high - low >= 0) & (high - low < array(most))  # it may wrap

    def by_table() -> Value:
        length = checks.bind(high - low + 1, 1, most, expr.hint(candidates.size), None)
        marks = primitives.full(candidates.shape, True, bool)
        table = primitives.scatter(
            primitives.full((length,), False, bool), marks, [candidates - low]
        )
        return primitives.gather(table, [element - low]) & (element >= low) & (element <= high)

    return control.branch(close, by_table, lambda: _by_search(element, candidates))[0]


def _members(a: Value, assume_unique: bool) -> Value:
    return ravel(a) if assume_unique else unique(a)


def _repeated(ordered: Value) -> Value:
    """Whether each element of a sorted vector equals the one before."""
    return ~_starts(ordered, equal_nan=False)


@provides(np.union1d, library=True)
def union1d(ar1: Any, ar2: Any) -> Value:
    return unique(join([ar1, ar2], None))


@provides(np.intersect1d, library=True)
def intersect1d(
    ar1: Value, ar2: Value, assume_unique: bool = False, return_indices: bool = False
) -> Value:
    if return_indices:
        raise UnsupportedError("the `return_indices` argument of intersect1d is not supported")
    both = sort(join([_members(a, assume_unique) for a in (ar1, ar2)]))
    return both[_repeated(both)]


@provides(np.setxor1d, library=True)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Value:
    both = sort(join([_members(array_only(a), assume_unique) for a in (ar1, ar2)]))
    repeated = _repeated(both)
    return both[~(repeated | shifted(repeated, 0, -1))]


@provides(np.setdiff1d, library=True)
def setdiff1d(ar1: Value, ar2: Value, assume_unique: bool = False) -> Value:
    members = _members(ar1, assume_unique)
    return members[isin(members, ar2, invert=True)]
