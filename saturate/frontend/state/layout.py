"""NumPy's memory order, on which it depends whether a reshape is a view or a copy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from saturate.ir.expr import Size, hint
from saturate.ir.index import IndexMap, Shape, row_major

Order = tuple[int, ...]  # the axes, from the outermost in memory


class Strides(NamedTuple):
    """Where an array's elements are, in bytes from the start of the array that it is a view of."""

    offset: Size
    strides: Shape


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def has_order(shape: Shape) -> bool:
    """Whether arrays of this shape can lie in memory in different orders."""
    return 0 not in shape and sum(n != 1 for n in shape) > 1


@functools.lru_cache(maxsize=1 << 12)
def dense(shape: Shape, order: Order, itemsize: int) -> Strides:
    strides = row_major(tuple(shape[i] for i in order))
    return Strides(0, tuple(strides[i] * itemsize for i in inverse(order)))


@functools.lru_cache(maxsize=1 << 12)
def viewed(layout: Strides, map: IndexMap) -> Strides | None:
    """The layout of a view, or None if no strides describe it."""
    found = map.strides(layout.strides)
    return found and Strides(layout.offset + found[0], found[1])


def is_dense(shape: Shape, layout: Strides, order: Order, itemsize: int) -> bool:
    wanted = dense(shape, order, itemsize).strides
    return 0 in shape or all(
        n == 1 or a == b for n, a, b in zip(shape, layout.strides, wanted, strict=True)
    )


def by_stride(strides: Shape) -> Order:
    return tuple(sorted(range(len(strides)), key=lambda i: -abs(hint(strides[i]))))


@functools.lru_cache(maxsize=1 << 12)
def common_order(ndim: int, operands: tuple[tuple[Shape, Shape], ...]) -> Order:
    """The order of a ufunc's result, for operands of these shapes and strides.

    An axis moves inside another only if all operands that step along both agree on that.
    """
    steps = [
        [0] * (ndim - len(shape))
        + [0 if n == 1 else abs(hint(s)) for n, s in zip(shape, strides, strict=True)]
        for shape, strides in operands
    ]
    inner_first: list[int] = []
    for axis in reversed(range(ndim)):
        place = len(inner_first)
        for at in reversed(range(len(inner_first))):
            other = inner_first[at]
            votes = [row[other] > row[axis] for row in steps if row[other] and row[axis]]
            if not all(votes):
                break
            if votes:
                place = at
        inner_first.insert(place, axis)
    return tuple(reversed(inner_first))
