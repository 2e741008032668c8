"""Repeating, rolling, inserting and deleting elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes, flatten
from saturate.ir.numbering import bind_once
from saturate.ir.types import I64
from saturate.ir.value import Value
from saturate.ops.numpy.indexing import fitted, store
from saturate.ops.numpy.joining import join
from saturate.ops.numpy.registry import array, array_only, as_axes, as_axis, known, provides
from saturate.ops.numpy.shapes import expand_dims, moveaxis, ravel, reshape, with_rank
from saturate.ops.numpy.sizes import (
    as_integer,
    as_items,
    as_shape,
    as_size,
    conform,
    ensure,
    greatest,
    is_sequence,
    resized,
    settled,
)
from saturate.ops.numpy.slicing import WHOLE, along, narrow, position, ramp, shifted


def spliced(parts: Sequence[Value], axis: int) -> Value:
    """A concatenation that is never stored: each element is selected from a padded part."""
    total = sum(part.shape[axis] for part in parts)
    result, start = shifted(parts[0], axis, 0, length=total), parts[0].shape[axis]
    for part in parts[1:]:
        if part.shape[axis] != 0:
            placed = shifted(part, axis, start, length=total)
            result = (
                scalar.select(ramp(placed.shape, axis) < start, result, placed)
                if start != 0
                else placed
            )
            start += part.shape[axis]
    return result


def _turn(shift: Any, n: Size) -> Size:
    """A shift as an equivalent one in `0..n`."""
    if isinstance(shift, int) and isinstance(n, int):
        return shift % max(n, 1)
    if not isinstance(shift, Value):
        for turn in shift, shift + n:
            if settled(turn) and settled(n - turn):
                return turn
    return bind_once(array(shift, I64) % expr.maximum(n, 1), 0, n, expr.hint(n) // 2)


@provides(np.roll)
def roll(a: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    shifts, over = [as_integer(s) for s in as_items(shift)], as_items(axis)
    totals: dict[int, Any] = {}
    for i, at in np.broadcast(range(len(shifts)), over):
        at = as_axis(at, a.ndim)
        totals[at] = totals.get(at, 0) + _turn(shifts[i], a.shape[at])
    for at, total in sorted(totals.items()):
        n = a.shape[at]
        if (turn := _turn(total, n)) == 0:
            continue
        if at < a.ndim - 1 and isinstance(n, int):
            wrapped = (axes(a.shape)[at] - turn) % max(n, 1)
            a = primitives.view(a, IndexMap(a.shape, resized(axes(a.shape), at, wrapped)))
        else:  # a remainder in the last index would turn vector loads into gathers
            a = spliced([narrow(a, at, n - turn, turn), narrow(a, at, 0, n - turn)], at)
    return a


def _centring(sign: int) -> Any:
    def centre(x: Value, axes: Any = None) -> Value:
        over = range(x.ndim) if axes is None else as_items(axes)
        return roll(x, [sign * (x.shape[i] // 2) for i in over], list(over)) if over else x

    return centre


provides(np.fft.fftshift)(_centring(1))
provides(np.fft.ifftshift)(_centring(-1))


@provides(np.tile)
def tile(A: Value, reps: Any) -> Value:
    counts = as_shape(reps)
    a = with_rank(A, len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    copies = broadcast(expand_dims(a, range(0, 2 * a.ndim, 2)), sum(pairs, ()))
    return reshape(copies, [count * n for count, n in pairs])


@provides(np.repeat)
def repeat(a: Value, repeats: Any, axis: int | None = None) -> Value:
    a = ravel(a) if axis is None or not a.ndim else a
    axis, problem = as_axis(axis or 0, a.ndim), "repeats may not contain negative values."
    n = a.shape[axis]
    if not is_sequence(repeats) or (repeats := array(repeats)).shape == (1,):
        count = as_size(as_items(repeats)[0], problem)
        copies = broadcast(expand_dims(a, axis + 1), resized(a.shape, axis, n, count))
        return reshape(copies, resized(a.shape, axis, n * count))
    if not np.can_cast(repeats.dtype, I64) and repeats.size != 0:
        raise TypeError(f"Cannot cast array data from {repeats.dtype!r} to dtype('int64')")
    if repeats.constant is not None:
        return along(a, axis, np.repeat(np.arange(operator.index(n)), known(repeats).astype(I64)))
    counts = broadcast(repeats.astype(I64), (n,))
    ensure((counts >= 0).all(), problem)
    # The sum of the counts as integers could wrap around to a small one.
    ensure(counts.astype(np.float64).sum() < 2.0**62, "array is too big")
    total = bind_once(counts.sum(), 0, None, 2 * expr.hint(n), ValueError, problem)
    # An element's source is the number of runs that end at or before it.
    ends, ones = primitives.scan(counts, "add", 0), primitives.full((n,), 1, I64)
    marks = primitives.scatter(primitives.full((total + 1,), 0, I64), ones, [ends], "add")
    sources = primitives.scan(narrow(marks, 0, 0, total), "add", 0)
    return moveaxis(primitives.gather(moveaxis(a, axis, 0), [sources]), 0, axis)


@provides(np.resize)
def resize(a: Value, new_shape: Any) -> Value:
    shape = as_shape(new_shape)
    cycle = shifted(ravel(a), 0, 0, length=greatest(a.size, 1))  # no elements resize to zeros
    return primitives.view(cycle, IndexMap(shape, (flatten(axes(shape), shape) % cycle.size,)))


def _unmarked(n: Size, places: Any) -> Any:
    """A mask of `n` elements that is false at `places`; a constant, if they are."""
    if isinstance(n, int) and not isinstance(places := known(places), Value):
        mask = np.ones(n, bool)
        mask[places] = False
        return mask
    return store(primitives.full((n,), True, bool), places, False)


def _places(obj: Any, n: Size) -> Any:
    """The positions that `delete` or `insert` is given, as an array."""
    if isinstance(obj, slice):
        return array(np.arange(operator.index(n))[obj])
    places = array(obj)
    return places.astype(I64) if places.size == 0 and isinstance(obj, list | tuple) else places


@provides(np.delete)
def delete(arr: Value, obj: Any, axis: int | None = None) -> Value:
    a = ravel(arr) if axis is None else arr
    axis = as_axis(axis or 0, a.ndim)
    n = a.shape[axis]
    if isinstance(obj, slice) or is_sequence(obj) or array(obj).dtype == bool:
        places = _places(obj, n)
        if places.dtype == bool:
            places = conform(places, (n,), "a boolean obj must match the axis that it deletes from")
        return along(a, axis, _unmarked(n, places))
    at = position(obj, n, axis)
    before, after = shifted(a, axis, 0, length=n - 1), shifted(a, axis, -1, length=n - 1)
    return scalar.select(ramp(before.shape, axis) < at, before, after)


@provides(np.insert)
def insert(arr: Value, obj: Any, values: Any, axis: int | None = None) -> Value:
    a = ravel(arr) if axis is None else arr
    axis, new = as_axis(axis or 0, a.ndim), array(values, a.dtype)
    n, places = a.shape[axis], _places(obj, a.shape[axis])
    if places.ndim > 1:
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    places = np.flatnonzero(places) if places.dtype == bool else places
    data = known(places)
    ensure(np.all((data >= -n) & (data <= n)), "an index to insert at is out of bounds", IndexError)
    data = data + (data < 0) * n
    if places.size == 1:
        new = with_rank(new, a.ndim)
        new = new if places.ndim else moveaxis(new, 0, axis)
        at = as_items(data)[0]
        new = fitted(new, resized(a.shape, axis, new.shape[axis]))
        at = position(at, n + 1, axis)
        return join([narrow(a, axis, 0, at), new, narrow(a, axis, at, n - at)], axis)
    # Each new element moves up by the number of those that are inserted before it.
    targets = data + np.argsort(np.argsort(data, stable=True))
    result = primitives.empty(resized(a.shape, axis, n + places.size), a.dtype)
    result = store(result, (*[WHOLE] * axis, targets), new)
    return store(result, (*[WHOLE] * axis, _unmarked(n + places.size, targets)), a)


@provides(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Value:
    filt = array_only(filt)
    if (trim := trim.lower()) not in ("fb", "bf", "f", "b"):
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    key = [WHOLE] * filt.ndim
    for i in as_axes(axis, filt.ndim):
        n, used = filt.shape[i], filt.astype(bool).any(tuple(set(range(filt.ndim)) - {i}))
        at = primitives.arange(n)
        start, stop = at.min(initial=n, where=used), (at + 1).max(initial=0, where=used)
        key[i] = slice(start if "f" in trim else None, stop if "b" in trim else None)
    return filt[tuple(key)]


def _bit_places(bitorder: str) -> Value:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    places = primitives.arange(8).astype(np.uint8)
    return 7 - places if bitorder == "big" else places


@provides(np.packbits)
def packbits(a: Value, axis: int | None = None, bitorder: str = "big") -> Value:
    if a.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits = moveaxis(ravel(a) if axis is None or not a.ndim else a, axis or 0, -1) != 0
    count = expr.ceil_div(bits.shape[-1], 8)
    octets = reshape(
        shifted(bits, bits.ndim - 1, 0, length=8 * count), (*bits.shape[:-1], count, 8)
    )
    packed = (octets.astype(np.uint8) << _bit_places(bitorder)).sum(-1, np.uint8)
    return moveaxis(packed, -1, axis or 0)


@provides(np.unpackbits)
def unpackbits(a: Value, axis: Any = None, count: Any = None, bitorder: str = "big") -> Value:
    if a.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    octets = moveaxis(ravel(a) if axis is None or not a.ndim else a, axis or 0, -1)
    n = 8 * octets.shape[-1]
    bits = reshape((octets[..., None] >> _bit_places(bitorder)) & 1, (*octets.shape[:-1], n))
    if count is not None:
        kept = as_size(count + n if count < 0 else count, "-count larger than number of elements")
        bits = shifted(bits, bits.ndim - 1, 0, length=kept)
    return moveaxis(bits, -1, axis or 0)
