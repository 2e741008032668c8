"""Basic indexing: integers, slices, None and Ellipsis, as one index map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.attributes import list_items
from saturate.ir.builder import current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr, Size
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.numbering import bind_once
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.registry import array, known
from saturate.ops.numpy.sizes import as_integer, greatest, least, resized, settled

WHOLE = slice(None)
INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean"
    " arrays are valid indices"
)


def _entry(item: Any) -> Any:
    """One entry of a key, with anything like an array made a Value."""
    if item is None or item is ... or isinstance(item, slice | Expr) or type(item) is int:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if not any(isinstance(leaf, Value | Expr) for leaf in list_items(item)):
        data = np.asarray(item)
        item = data if data.size or isinstance(item, np.ndarray) else data.astype(np.int64)
    if getattr(item, "dtype", np.dtype(int)).kind not in "biu":
        raise IndexError(INVALID)
    value = array(item)
    if value.dtype.kind not in "biu":
        raise IndexError(INVALID)
    return value


def is_mask(entry: Any) -> bool:
    return isinstance(entry, Value) and entry.dtype == bool


def is_advanced(entry: Any) -> bool:
    return is_mask(entry) or (isinstance(entry, Value) and entry.ndim > 0)


def span(entry: Any) -> int:
    """How many of the array's axes an entry of a key indexes."""
    return 0 if entry is None or entry is ... else entry.ndim if is_mask(entry) else 1


def entries(shape: Shape, key: Any) -> list[Any]:
    """A key with an entry for every axis. An Ellipsis stays, and then stands for no axis."""
    items = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
    dots = [at for at, item in enumerate(items) if item is ...]
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    used = sum(map(span, items))
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional,"
            f" but {used} were indexed"
        )
    at = dots[0] if dots else len(items)
    return [*items[:at], *[WHOLE] * (len(shape) - used), *items[at:]]


def out_of_bounds(n: Size, axis: int) -> str:
    """NumPy's message, with `{}` for the index."""
    size = f" with size {n}" if isinstance(n, int) else ""
    return f"index {{}} is out of bounds for axis {axis}{size}"


def position(index: Any, n: Size, axis: int = 0) -> Size:
    """An integer index as a position in `0..n-1`."""
    i, message = as_integer(index), out_of_bounds(n, axis)
    if isinstance(i, Value) or (forward := settled(i)) is None:
        i = as_value(i, np.int64)
        unsigned = isinstance(index, Value) and index.dtype.kind == "u"
        wrapped = i if unsigned else scalar.select((i < 0) & (i >= -n), i + n, i)
        return bind_once(wrapped, 0, n - 1, expr.hint(n) // 2, IndexError, message)
    inside = settled(n - 1 - i if forward else i + n)
    if inside is None:
        low, high = (0, n - 1) if forward else (-n, -1)
        i = bind_once(i, low, high, expr.hint(i), IndexError, message)
    elif not inside:
        raise IndexError(message.format(expr.hint(i)))
    return i if forward else i + n


def _bound(bound: Any, n: Size, low: int) -> Size | Value:
    """A slice's start or stop, wrapped and then clamped to `low..n+low`."""
    try:
        i = as_integer(bound, clamp=True)
    except TypeError:
        raise TypeError(
            "slice indices must be integers or None or have an __index__ method"
        ) from None
    if not isinstance(i, Value) and (forward := settled(i)) is not None:
        return least(i, n + low) if forward else greatest(i + n, low)
    i = as_value(i, np.int64)
    return scalar.select(i < 0, scalar.maximum(i + n, low), scalar.minimum(i, n + low))


_SHORT_SLICE = 32


def extent(key: slice, n: Size) -> tuple[Size, Size, Size]:
    """The start, step and length of a slice of `n` elements."""
    step = 1 if key.step is None else as_integer(key.step, clamp=True)
    if isinstance(step, Value) or (forward := settled(step)) is None:
        raise UnsupportedError("the sign of a slice's step must be known when compiling")
    if forward and (rises := settled(step - 1)) is not True:
        if rises is False:
            raise ValueError("slice step cannot be zero")
        step = bind_once(step, 1, None, 1, ValueError, "slice step cannot be zero")

    # A backward slice is a forward slice of the mirrored axis.
    def end(bound: Any, default: Size) -> Size | Value:
        if bound is None:
            return default
        return _bound(known(bound), n, 0) if forward else n - 1 - _bound(known(bound), n, -1)

    start, stop = end(key.start, 0), end(key.stop, n)
    ragged = isinstance(start, Value) and isinstance(stop, Value)
    if isinstance(start, Value):
        start = bind_once(start, 0, n, expr.hint(n) // 4)
    if isinstance(stop, Value):
        typical = (expr.hint(start) + expr.hint(n)) // 2
        if ragged:  # the slices of a loop's trips tend to share the array out
            share = max(expr.hint(n) // current().repeats, _SHORT_SLICE)
            typical = min(typical, expr.hint(start) + share)
        stop = bind_once(scalar.maximum(stop, start), start, n, typical)
    length = expr.ceil_div(greatest(stop - start, 0), step if forward else -step)
    return start if forward else n - 1 - start, step, length


def basic_map(shape: Shape, items: Sequence[Any]) -> IndexMap:
    """The map of `entries` among which none is advanced."""
    sizes: list[Size] = []
    lines: list[tuple[Size, Size, int]] = []
    for item in items:
        if item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            start, step, length = extent(item, shape[len(lines)])
            lines.append((start, step, len(sizes)))
            sizes.append(length)
        elif item is not ...:
            lines.append((position(item, shape[len(lines)], len(lines)), 0, -1))
    along = (*axes(tuple(sizes)), 0)
    return IndexMap(tuple(sizes), tuple(start + step * along[at] for start, step, at in lines))


def basic_index(shape: Shape, key: Any) -> IndexMap | None:
    """The view that `key` takes of an array of `shape`; None if it is an advanced index."""
    if isinstance(key, tuple) and any(isinstance(item, list | tuple) for item in key):
        return None
    items = entries(shape, key)
    return None if any(map(is_advanced, items)) else basic_map(shape, items)


def stretch(shape: Shape, axis: int, start: Size, length: Size, step: Size = 1) -> IndexMap:
    """`length` elements along `axis`, from `start`. Nothing is wrapped, clamped or checked."""
    part = resized(shape, axis, length)
    return IndexMap(part, resized(axes(part), axis, start + step * axes(part)[axis]))


def narrow(x: Value, axis: int, start: Size, length: Size, step: Size = 1) -> Value:
    """A view of a `stretch` that the caller knows to lie inside `x`."""
    return primitives.view(x, stretch(x.shape, axis, start, length, step))


def along(x: Value, axis: int, key: Any) -> Value:
    """`x[key]`, with the key applied to `axis`."""
    return x[(*[WHOLE] * axis, key)]


def ramp(shape: Shape, axis: int) -> Value:
    """Each element's index along `axis`."""
    return primitives.iota(shape, axes(shape)[axis])


def positions(shape: Shape) -> list[Value]:
    """For each axis, the position along it of every element of `shape`."""
    return [ramp(shape, axis) for axis in range(len(shape))]


def shifted(x: Value, axis: int, by: Size, fill: Any = 0, length: Size | None = None) -> Value:
    """`x` moved `by` places up `axis`, whose new `length` is filled out with `fill`."""
    length = x.shape[axis] if length is None else length
    return primitives.pad(x, stretch(x.shape, axis, -by, length), fill)
