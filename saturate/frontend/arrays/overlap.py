"""The stores for which NumPy does not read its source first. They are left to Python.

NumPy copies a source that overlaps its target, except when both are vectors that run the same way
in memory. With unequal strides, as in `a[:, 2] = a[1]`, it may then read what it has just written.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from saturate.frontend.state.constants import CHEAP, data_of
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array
from saturate.ir import checks, expr, primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, Shape, flatten
from saturate.ir.value import as_value

CROSSING = "this store may overwrite its own source before reading it; store a .copy()"


class Line(NamedTuple):
    """Where a vector starts along each axis of its block of memory, and how it steps."""

    starts: Shape
    steps: Shape


def _line(array: Array) -> Line:
    whole = array.map or IndexMap.identity(array.type.shape)
    first, second = (whole.at((*[0] * (len(whole.shape) - 1), i)) for i in (0, 1))
    return Line(first, tuple(b - a for a, b in zip(first, second, strict=True)))


def _meeting(moving: Line, other: Line) -> Size | None:
    """The only place at which `moving` can meet `other`, where one axis settles that."""
    for start, step, level, slope in zip(*moving, *other, strict=True):
        if slope == 0 and step in (1, -1):
            return (level - start) * step
    return None


def _apart(target: Line, source: Line) -> bool:
    """Whether it is proved that no element is written at one place and read at another."""
    for a, da, b, db in zip(*target, *source, strict=True):
        if da == db == 0 and (expr.nonnegative(a - b - 1) or expr.nonnegative(b - a - 1)):
            return True
    places = _meeting(target, source), _meeting(source, target)
    before = any(at is not None and expr.nonnegative(-at - 1) for at in places)
    return before or (places[0] is not None and places[0] == places[1])


def check_store(target: Array, source: Any) -> None:
    """Give way to Python where `target[...] = source` may read an element that it has written."""
    if type(source) is not Array or source.storage is not target.storage:
        return
    shape, given = target.type.shape, source.type.shape
    if len(shape) != 1 or not given or 1 in (shape[0], given[-1]) or not recording().guarded:
        return
    written, read = _line(target), _line(source)
    if written.steps == read.steps or not any(step != 0 for step in read.steps):
        return
    way: Size = 0  # positive if both run up through memory
    if target.layout and source.layout:
        way = target.layout.strides[0]
        if expr.nonnegative(-way * source.layout.strides[-1] - 1):
            return
    if _apart(written, read):
        return
    sizes = target.storage.value.shape
    (to, by), (start, step) = ([flatten(part, sizes) for part in line] for line in (written, read))
    i = primitives.arange(shape[0])
    gap = i * by + (to - start)
    j = gap // step  # where the element that is written at `i` is read
    harmed = (j * step == gap) & (j >= 0) & (j < shape[0]) & (j != i)
    if target.layout and source.layout and expr.nonnegative(way - 1):
        # NumPy goes backwards only if the source starts below the target.
        below = as_value(target.layout.offset - source.layout.offset) > 0
        harmed = harmed & (below | (j > i))
    known = data_of(safe := ~np.any(harmed), CHEAP)
    if known is None:
        checks.check(safe, ValueError, CROSSING)
    elif not known:
        raise refusal(CROSSING)


def check_masked(out: Any, dtype: np.dtype, operands: list[Array]) -> None:
    """Refuse a ufunc with `where` for which NumPy may change elements that are masked out."""
    cast = type(out) is Array and out.type.dtype != dtype
    if cast and any(x.storage in out.storage.aliases() for x in operands):
        raise refusal("with `where`, an `out` that overlaps an operand must need no cast")
