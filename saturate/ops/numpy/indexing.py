"""Reading and storing through any key, with integer and boolean arrays among its entries."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast, broadcast_shapes, result_type
from saturate.ir.expr import Expr, Size
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.numbering import bind_once, producer
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value, is_weak
from saturate.ops.numpy import masking
from saturate.ops.numpy.registry import array, provides
from saturate.ops.numpy.shapes import moveaxis, reshape
from saturate.ops.numpy.sizes import conform, ensure, require, shown
from saturate.ops.numpy.slicing import (
    WHOLE,
    basic_map,
    entries,
    is_advanced,
    is_mask,
    out_of_bounds,
    span,
)


class AdvancedKey(NamedTuple):
    """An advanced key. `window` is the view that its basic entries take, with the axes that
    `arrays` index moved to the front. What the arrays select goes to axis `at` of the result.
    """

    window: IndexMap
    arrays: list[tuple[Value, int]]  # each with the first axis of the array that it indexes
    at: int

    @property
    def mask(self) -> Value | None:
        """The mask, if that is the only array."""
        first = self.arrays[0][0]
        return first if len(self.arrays) == 1 and is_mask(first) else None


def _selection(shape: Shape, items: list[Any]) -> AdvancedKey:
    basic: list[Any] = []
    found: list[tuple[Value, int, int]] = []
    # Beside an array, an integer counts as advanced when the result's axes are ordered.
    runs, inside, at, source, kept = 0, False, 0, 0, 0
    for item in items:
        advanced = not (item is None or item is ... or isinstance(item, slice))
        if advanced and not inside:
            runs, at = runs + 1, kept
        inside = advanced
        if is_advanced(item):
            basic += [WHOLE] * span(item) or [None]
            found.append((item if item.ndim else reshape(item, 1), source, kept))
            kept += max(span(item), 1)
        else:
            basic.append(item)
            kept += not advanced and item is not ...
        source += span(item)
    view = basic_map(shape, basic)
    arrays: list[tuple[Value, int]] = []
    front: list[int] = []
    for index, axis, place in found:
        front += range(place, place + span(index))
        if is_mask(index):
            sizes = view.shape[place : place + index.ndim]
            problem = (
                f"boolean index did not match indexed array along axis {axis}; size of axis is"
                f" {shown(sizes)} but size of corresponding boolean axis is {shown(index.shape)}"
            )
            # NumPy lets an empty axis of a mask stand for an axis of any size.
            wanted = tuple(0 if m == 0 else n for m, n in zip(index.shape, sizes, strict=True))
            index = conform(index, wanted, problem, IndexError)
            if wanted != sizes:
                index = primitives.full(sizes, False, index.dtype)
        arrays.append((index, axis))
    order = [*front, *(i for i in range(kept) if i not in front)]
    return AdvancedKey(
        IndexMap.transpose(view.shape, order).through(view), arrays, at * (runs == 1)
    )


def checked(index: Value, n: Size, axis: int = 0) -> Value:
    """Integer indices as positions in `0..n-1`. Any that is out of bounds raises IndexError."""
    message = out_of_bounds(n, axis)
    if index.constant is not None and index.size:
        data = index.constant.array.astype(I64)
        low, high = int(data.min()), int(data.max())
        require(n - 1 - high, message.format(high), IndexError)
        require(n + low, message.format(low), IndexError)
        if low >= 0 or isinstance(n, int):
            return as_value(np.where(data < 0, data + expr.hint(n), data))
        signed, index = True, as_value(data)
    elif (op := producer(index)) and op.name == "iota" and op.attrs["map"].within((n,)):
        return index
    else:
        signed = index.dtype.kind == "i" or index.dtype.itemsize == 8
        # No byte can miss a table of 256 entries.
        fits = index.dtype.itemsize < 4 and expr.nonnegative(n - 1 - np.iinfo(index.dtype).max)
        index, every = index.astype(I64), range(index.ndim)
        if not fits:
            largest = primitives.reduce(index, "maximum", every)
            bind_once(largest, None, n - 1, 0, IndexError, message)
        if signed and not fits:
            bind_once(primitives.reduce(index, "minimum", every), -n, None, 0, IndexError, message)
    return scalar.select(index < 0, index + n, index) if signed else index


def _stretched(parts: list[tuple[Value, int | None]]) -> list[tuple[Value, int | None]]:
    """Masks' positions at one length: a mask may turn out to select one element, and broadcast."""
    counts = list(dict.fromkeys(index.size for index, axis in parts if axis is None))
    others = [index.shape[-1] for index, axis in parts if axis is not None and index.shape[-1] != 1]
    if all(isinstance(n, int) for n in counts) or len({*counts, *others}) < 2:
        return parts
    if others:
        length = others[0]
    else:
        found = array(1)
        for n in counts:
            found = scalar.select(found == 1, array(n), found)
        length = bind_once(found, 0, None, expr.hint(counts[0]))
    for count in map(array, counts):
        problem = "shape mismatch: indexing arrays could not be broadcast together"
        ensure((count == length) | (count == 1), problem, IndexError)
    places = [primitives.arange(length)]
    return [(primitives.gather(i, places) if axis is None else i, axis) for i, axis in parts]


def _indices(selection: AdvancedKey) -> list[Value]:
    """One array of positions for each of the window's leading axes, all of one shape."""
    parts: list[tuple[Value, int | None]] = []
    for index, axis in selection.arrays:
        parts += (
            [(i, None) for i in masking.positions(index)] if is_mask(index) else [(index, axis)]
        )
    try:
        parts = _stretched(parts)
        shape = broadcast_shapes(*(index.shape for index, _ in parts))
    except ValueError:
        listed = " ".join(shown(index.shape) for index, _ in parts)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed}"
        ) from None
    if any(axis is None and isinstance(index.size, Expr) for index, axis in parts):
        # Beside a mask that selects nothing, no index is out of bounds.
        parts = [(broadcast(index, shape), axis) for index, axis in parts]
    return [
        broadcast(
            index.astype(I64) if axis is None or 0 in shape else checked(index, n, axis), shape
        )
        for (index, axis), n in zip(parts, selection.window.shape, strict=False)
    ]


def _placed(x: Value, rank: int, source: int, destination: int) -> Value:
    """`x` with `rank` neighbouring axes moved."""
    return moveaxis(x, range(source, source + rank), range(destination, destination + rank))


@provides(operator.getitem)
def getitem(a: Value, key: Any) -> Value:
    items = entries(a.shape, key)
    if not any(map(is_advanced, items)):
        return primitives.view(a, basic_map(a.shape, items))
    selection = _selection(a.shape, items)
    window = primitives.view(a, selection.window)
    if selection.mask is not None:
        return _placed(masking.selected(window, selection.mask), 1, 0, selection.at)
    indices = _indices(selection)
    return _placed(primitives.gather(window, indices), indices[0].ndim, 0, selection.at)


def _ranked(value: Value, rank: int) -> Value:
    """A stored value, given or relieved of leading axes of one element."""
    extra = value.ndim - rank
    if extra > 0 and not all(expr.equal(n, 1) for n in value.shape[:extra]):
        return value
    return reshape(value, value.shape[extra:] if extra > 0 else (1,) * -extra + value.shape)


def fitted(value: Value, shape: Shape) -> Value:
    """A stored value, broadcast to the shape of its target."""
    try:
        return broadcast(_ranked(value, len(shape)) if value.ndim > len(shape) else value, shape)
    except ValueError:
        raise ValueError(
            f"could not broadcast input array from shape {shown(value.shape)}"
            f" into shape {shown(shape)}"
        ) from None


def as_mask(where: Any, shape: Shape) -> Value:
    """A `where` argument."""
    mask = array(where)
    if mask.dtype != bool:
        raise TypeError(f"Cannot cast array data from {mask.dtype!r} to dtype('bool')")
    return broadcast(mask, shape)


def _masked_store(a: Value, selection: AdvancedKey, value: Value) -> Value | None:
    """The store as a select, if the value does not have to be read in packed order."""
    mask, window = selection.mask, selection.window
    if mask is None or value.ndim > (rank := len(window.shape) - mask.ndim + 1):
        return None
    value = _placed(_ranked(value, rank), 1, selection.at, 0)
    if value.shape[0] != 1:
        found = masking.unpacked(value)
        if found is None or not masking.same(found[1], mask):
            return None
        value = found[0]
    chosen = scalar.select(
        masking.spread(mask, window.shape), fitted(value, window.shape), primitives.view(a, window)
    )
    return primitives.update(a, chosen, window)


def _scattered(a: Value, selection: AdvancedKey, value: Value, combine: str | None) -> Value:
    """One scatter into `a` itself, so that it costs the selection and not the whole array."""
    indices, window = _indices(selection), selection.window
    lead, rest = indices[0].shape, window.shape[len(indices) :]
    value = fitted(value, (*rest[: selection.at], *lead, *rest[selection.at :]))
    value = _placed(value, len(lead), selection.at, 0)
    if not a.ndim:
        row = primitives.scatter(primitives.view(a, window), value, indices, combine)
        return reshape(row, ())
    whole = 0  # trailing axes that are stored as they stand need no indices
    while whole < min(len(rest), a.ndim - 1) and (
        (window.index[-1 - whole], rest[-1 - whole])
        == (axes(window.shape)[-1 - whole], a.shape[-1 - whole])
    ):
        whole += 1
    domain = (*lead, *rest[: len(rest) - whole])
    leading = axes(window.shape)[: len(indices)]
    others = window.at((*[0] * len(indices), *axes(domain)[len(lead) :], *[0] * whole))
    targets = [
        masking.spread(indices[leading.index(i)], domain)
        if i != 0 and i in leading
        else primitives.iota(domain, other)
        for i, other in zip(window.index[: a.ndim - whole], others, strict=False)
    ]
    return primitives.scatter(a, value, targets, combine)


def store(a: Value, key: Any, value: Any, combine: str | None = None) -> Value:
    """`a` with `value` stored at `key`, or combined into it once for each time it is named."""
    items, value = entries(a.shape, key), array(value, a.dtype)
    if not any(map(is_advanced, items)):
        window = basic_map(a.shape, items)
        value = fitted(value, window.shape)
        if combine:
            value = primitives.COMBINERS[combine](primitives.view(a, window), value)
        return primitives.update(a, value, window)
    selection = _selection(a.shape, items)
    masked = None if combine else _masked_store(a, selection, value)
    return _scattered(a, selection, value, combine) if masked is None else masked


@provides(operator.setitem)
def setitem(a: Value, key: Any, value: Any) -> Value:
    """What `a` holds after `a[key] = value`."""
    return store(a, key, value)


@provides(np.where)
def where(condition: Value, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    dtype = result_type(x, y)
    # Unlike a ufunc, `where` wraps a Python integer that its dtype cannot hold.
    x, y = (array(z).astype(dtype) if is_weak(z) else array(z, dtype) for z in (x, y))
    return scalar.select(condition.astype(bool), x, y)


@provides(np.nonzero)
def nonzero(a: Value) -> tuple[Value, ...]:
    if not a.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    return masking.positions(a.astype(bool))
