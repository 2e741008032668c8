"""Numbers that lie in memory of another dtype, as the fields of a structured array may.

Such a number takes up one or more adjacent words along the last axis of the memory.
"""

from __future__ import annotations

import functools
import operator
import sys

import numpy as np

from saturate.ir import primitives, scalar
from saturate.ir.index import IndexMap
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.scattering import update_view


def _later(map: IndexMap, words: int) -> IndexMap:
    return IndexMap(map.shape, (*map.index[:-1], map.index[-1] + words))


def _unsigned(size: int) -> np.dtype:
    return np.dtype(f"u{size}")


def _with_bits_of(value: Value, dtype: np.dtype) -> Value:
    if value.dtype == dtype:
        return value
    return value.astype(dtype) if bool in (value.dtype, dtype) else scalar.bitcast(value, dtype)


def _shifts(dtype: np.dtype, word: np.dtype) -> list[Value]:
    """For each word of a number, the place of its lowest bit."""
    places = range(0, 8 * dtype.itemsize, 8 * word.itemsize)
    ordered = places if sys.byteorder == "little" else reversed(places)
    return [as_value(place, _unsigned(dtype.itemsize)) for place in ordered]


def unpacked(whole: Value, map: IndexMap, dtype: np.dtype) -> Value:
    """The numbers whose first words are at `map`."""
    word = whole.dtype
    if dtype.kind == "c" and dtype != word:
        part = np.finfo(dtype).dtype
        places = map, _later(map, part.itemsize // word.itemsize)
        return scalar.make_complex(*(unpacked(whole, place, part) for place in places))
    if dtype.itemsize == word.itemsize:
        return _with_bits_of(primitives.view(whole, map), dtype)
    pieces = (
        unpacked(whole, _later(map, at), _unsigned(word.itemsize)).astype(shift.dtype) << shift
        for at, shift in enumerate(_shifts(dtype, word))
    )
    return _with_bits_of(functools.reduce(operator.or_, pieces), dtype)


def packed(whole: Value, map: IndexMap, value: Value) -> Value:
    """The memory with these numbers stored at `map`, and no other word touched."""
    word, dtype = whole.dtype, value.dtype
    if dtype.kind == "c" and dtype != word:
        second = _later(map, dtype.itemsize // 2 // word.itemsize)
        return packed(packed(whole, map, scalar.real(value)), second, scalar.imag(value))
    if dtype.itemsize == word.itemsize:
        return update_view(whole, _with_bits_of(value, word), map)
    bits = _with_bits_of(value, _unsigned(dtype.itemsize))
    for at, shift in enumerate(_shifts(dtype, word)):
        whole = packed(whole, _later(map, at), (bits >> shift).astype(_unsigned(word.itemsize)))
    return whole
