"""Routines along the last axis that sort it, select from it or pack it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.errors import expect
from saturate.ir.expr import Size
from saturate.ir.program import Routine
from saturate.ir.routine import declare, is_few, is_packed
from saturate.ir.types import BOOL, I64, Type, is_plain_real

Sizes = tuple[int, ...]
_SHARED = 1 << 13  # keys, whose sort or search takes several times as long as waking the threads


def _comparisons(x: Sizes, **attrs: Any) -> float:
    return x[0] * math.log2(max(x[0], 2))


def _sort_cycles(x: Sizes, *, stable: bool, indices: bool) -> float:
    """Measured on float64 with AVX2, for which NumPy has a quick sort in vectors."""
    if is_packed(x[0], stable=stable, indices=indices):
        return 600 + 12 * x[0] + 2 * _comparisons(x)
    return 30 + _comparisons(x) * (12 if stable else 5 if indices else 1.7)


def _sorted(x: np.ndarray, *, stable: bool, indices: bool) -> np.ndarray:
    return np.argsort(x, stable=stable) if indices else np.sort(x, stable=stable)


sorted_rows = declare(
    "sorted_rows",
    Routine(
        lambda **attrs: (1,),
        _sort_cycles,
        _comparisons,
        allocates=True,
        has_threads=lambda x, stable, indices: indices and x[0] >= _SHARED,
    ),
    lambda x, stable, indices: Type(I64, x.shape) if indices else x,
    _sorted,
)


def _selection_type(x: Type, *, start: Size, count: Size, stable: bool, indices: bool) -> Type:
    expect(is_plain_real(x.dtype), f"cannot select from {x}")
    inside = all(map(expr.nonnegative, (start, count - 1, x.shape[0] - start - count)))
    expect(inside, f"{x} has no {count} elements from {start} on")
    return Type(I64 if indices else x.dtype, (count,))


def _selection_cycles(x: Sizes, *, start: Size, count: Size, **attrs: bool) -> float:
    """One pass, and the sorts of a sample and of the elements near those that are wanted."""
    if is_few(count, x[0]) and expr.hint(start) in (0, x[0] - expr.hint(count)):
        return 30 + 0.3 * x[0] + 40 * expr.hint(count) * math.log(1 + x[0] / expr.hint(count))
    near = min(expr.hint(count) + 5 * round(x[0] ** (2 / 3)), x[0])
    return 300 + x[0] + _sort_cycles((near,), **attrs)


# The part of `sorted_rows` that has these ranks.
selected_ranks = declare(
    "selected_ranks",
    Routine(lambda **attrs: (1,), _selection_cycles, lambda x, **attrs: 2 * x[0], allocates=True),
    _selection_type,
    lambda x, start, count, **attrs: _sorted(x, **attrs)[..., start : start + count],
)


def _places_type(ordered: Type, keys: Type, *, right: bool) -> Type:
    real = is_plain_real(ordered.dtype)
    expect(real and ordered.dtype == keys.dtype, f"cannot search {ordered} for {keys}")
    return Type(I64, keys.shape)


def _places(ordered: np.ndarray, keys: np.ndarray, *, right: bool) -> np.ndarray:
    result = np.zeros(keys.shape, I64)
    for at in np.ndindex(keys.shape[:-1]):
        result[at] = np.searchsorted(ordered[at], keys[at], "right" if right else "left")
    return result


# How many elements of a sorted row come before each key, or with `right` not after it.
places_in_order = declare(
    "places_in_order",
    Routine(
        lambda right: (1, 1),
        lambda ordered, keys, right: 50 + keys[0] * (3 + 2.5 * math.log2(max(ordered[0], 2))),
        lambda ordered, keys, right: 0,
        has_threads=lambda ordered, keys, right: keys[0] >= _SHARED,
    ),
    _places_type,
    _places,
)


def _positions_type(mask: Type, *, size: Size) -> Type:
    expect(mask.dtype == BOOL, f"{mask} is no mask")
    return Type(I64, (size,))


def _positions(mask: np.ndarray, *, size: int) -> np.ndarray:
    result = np.zeros((*mask.shape[:-1], size), I64)
    for at in np.ndindex(mask.shape[:-1]):
        found = np.flatnonzero(mask[at])[:size]
        result[at][: len(found)] = found
    return result


# The positions of the first `size` true elements, and zeros if there are fewer.
mask_positions = declare(
    "mask_positions",
    Routine(
        lambda size: (1,),
        lambda mask, size: 20 + (0.6 if size != 1 else 0.02) * mask[0],
        lambda mask, size: 0,
        has_threads=lambda mask, size: mask[0] > 1 << 16 and size != 1,
    ),
    _positions_type,
    _positions,
)
