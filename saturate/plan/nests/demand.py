"""Which part of each value a tile of a kernel needs, found by pushing demand through its nests.

A kernel's *space* is the domain of its anchor. A tile is a box of that space. The answer does not
depend on the tile's size, so one push serves every choice of loops and blocks.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from saturate.ir.expr import Axis, Min, Size, from_terms, maximum, minimum, terms_of, variables
from saturate.ir.index import Shape
from saturate.ir.program import Var
from saturate.plan.nests.nest import Access, Nest

Alignment = tuple[int | None, ...]  # for each axis of a root's domain, an axis of the space
# Each join of bounds that cannot be compared may double their length, so long ones are given up.
_MOST_MINIMA = 6


class Span(NamedTuple):
    """The indices `sum(step * position[axis]) + low..high` for the positions in a tile."""

    moves: tuple[tuple[int, int], ...]  # (axis of the space, step)
    low: Size
    high: Size


Box = tuple[Span, ...]


def whole(extent: Size) -> Span:
    return Span((), 0, extent - 1)


def aligned_box(domain: Shape, alignment: Alignment) -> Box:
    return tuple(
        whole(n) if axis is None or n == 1 else Span(((axis, 1),), 0, 0)
        for n, axis in zip(domain, alignment, strict=True)
    )


@functools.lru_cache(maxsize=1 << 12)
def _affine(e: Size) -> tuple[Size, tuple[tuple[Axis, int], ...]] | None:
    offset, steps = [], []
    for monomial, c in terms_of(e):
        if len(monomial) == 1 and isinstance(monomial[0], Axis):
            steps.append((monomial[0], c))
        elif any(isinstance(v, Axis) for atom in monomial for v in atom.variables):
            return None
        else:
            offset.append((monomial, c))
    return from_terms(offset), tuple(steps)


@functools.lru_cache(maxsize=1 << 14)
def _push(e: Size, extent: Size, box: Box) -> Span:
    form = _affine(e)
    if form is None:
        return whole(extent)
    low = high = form[0]
    moves: dict[int, int] = {}
    for axis, c in form[1]:
        span = box[axis.position] if axis.position < len(box) else whole(axis.extent)
        low += c * (span.low if c > 0 else span.high)
        high += c * (span.high if c > 0 else span.low)
        for moved, step in span.moves:
            moves[moved] = moves.get(moved, 0) + c * step
    return Span(tuple(sorted(move for move in moves.items() if move[1])), low, high)


def touched(access: Access, box: Box) -> Box:
    """The part of its array that an access meets over a box of its nest's domain."""
    return tuple(
        _push(e, n, box) if variables(e).isdisjoint(access.indirect) else whole(n)
        for e, n in zip(access.index, access.var.type.shape, strict=True)
    )


def _minima(e: Size) -> int:
    atoms = (atom for monomial, _ in terms_of(e) for atom in monomial if isinstance(atom, Min))
    return sum(1 + _minima(atom.left) + _minima(atom.right) for atom in atoms)


def _join(a: Span, b: Span, extent: Size, space: Shape) -> Span:
    if a == b:
        return a
    shared = tuple(move for move in a.moves if move in b.moves)
    ends = []
    for span in a, b:
        others = [
            (step, space[axis] - 1) for axis, step in span.moves if (axis, step) not in shared
        ]
        low = span.low + sum(step * last for step, last in others if step < 0)
        ends.append((low, span.high + sum(step * last for step, last in others if step > 0)))
    if sum(_minima(e) for pair in ends for e in pair) > _MOST_MINIMA:
        return whole(extent)
    return Span(shared, minimum(ends[0][0], ends[1][0]), maximum(ends[0][1], ends[1][1]))


class Demand(NamedTuple):
    domains: dict[Var, Box]  # the box of its domain that each nest runs over
    reads: dict[Var, Box]  # the box that is read of each array, staged or stored
    pieces: dict[Var, dict[Box, None]]  # the boxes that it bounds


def push_demand(nests: Sequence[Nest], roots: Mapping[Var, Alignment], space: Shape) -> Demand:
    """`nests` are in program order. A nest that is no root computes what the later ones read."""
    demand = Demand({}, {}, {})
    for nest in reversed(nests):
        var = nest.op.result
        if var in roots:
            box = aligned_box(nest.domain, roots[var])
        else:
            needed = demand.reads[var]
            box = tuple(
                needed[axis] if axis < nest.rank and axis not in nest.serial_axes else whole(n)
                for axis, n in enumerate(nest.domain)
            )
            demand.reads[var] = box[: nest.rank]
        demand.domains[var] = box
        key = "touched", box
        if key not in nest.memo:
            nest.memo[key] = list({(read.var, touched(read, box)): None for read in nest.reads})
        for source, part in nest.memo[key]:
            demand.pieces.setdefault(source, {})[part] = None
            if source in demand.reads and demand.reads[source] != part:
                pairs = zip(demand.reads[source], part, source.type.shape, strict=True)
                part = tuple(_join(a, b, n, space) for a, b, n in pairs)
            demand.reads[source] = part
    return demand
