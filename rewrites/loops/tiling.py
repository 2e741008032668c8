"""Several steps of a stencil on one band of rows while that is in the cache, and then the next.

A band is stepped as if it were the whole grid. That spoils a few more rows at its cut edges with
each step, so the bands overlap, and those rows are thrown away.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from saturate.ir import control, expr, primitives
from saturate.ir.builder import current, emit
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.program import Op, Program, Var, symbols_in
from saturate.ir.value import Value
from saturate.rewrites.labels import moving
from saturate.rewrites.loops.independent import is_counted
from saturate.rewrites.loops.rule import Setting, loop_rule, primitive
from saturate.rewrites.rule import THRIFTY, require, worthwhile

_NEAR = 4  # rows from an edge, which is as far as a stencil or a boundary condition may reach
_FEWEST_STEPS, _MOST_STEPS = 12, 32  # fewer would not repay copying the bands in and out
_WASTE = 6  # a band's overlap on each side is at most this part of it


class Edge(enum.Enum):
    """A value that is made from the rows next to one edge of the grid."""

    TOP = enum.auto()
    BOTTOM = enum.auto()


class Spoiled(NamedTuple):
    """An array with the grid's rows on its first axis, of which so many at each end are wrong."""

    top: int = 0
    bottom: int = 0

    def joined(self, other: Spoiled) -> Spoiled:
        return Spoiled(max(self.top, other.top), max(self.bottom, other.bottom))


State = Spoiled | Edge | None  # None: it has nothing to do with the rows


class _Grid:
    """The body of a stencil on `rows` rows."""

    def __init__(self, body: Program, rows: int) -> None:
        self.body, self.rows = body, rows
        for op in body.ops:
            require(not op.symbols and not op.regions and len(op.results) == 1)
            require(op.definition.elementwise or op.name in ("constant", "view", "pad", "update"))
            require(op.name != "constant" or not op.result.type.shape)

    def is_long(self, shape: Sequence[Size]) -> bool:
        return bool(shape) and abs(expr.hint(shape[0]) - self.rows) <= 2 * _NEAR

    def _offset(self, f: IndexMap) -> int:
        """Of a map that keeps the rows in order, and apart from the other axes."""
        offset = f.index[0] - axes(f.shape)[0]
        require(isinstance(offset, int) and abs(offset) <= _NEAR and 0 not in moving(f.index[1:]))
        return expr.hint(offset)

    def _edge(self, f: IndexMap, length: int) -> Edge:
        row = f.index[0]
        require(isinstance(row, int) and (0 <= row < _NEAR or length - _NEAR <= row < length))
        return Edge.TOP if expr.hint(row) < _NEAR else Edge.BOTTOM

    def step(self, inputs: Sequence[State]) -> list[State]:
        """What one trip makes of the states of its inputs."""
        states: dict[Var, State] = dict(zip(self.body.inputs, inputs, strict=True))
        for op in self.body.ops:
            states[op.result] = self._state(op, [states[var] for var in op.operands])
        return [states[var] for var in self.body.outputs[1:]]

    def _state(self, op: Op, given: list[State]) -> State:
        if "map" not in op.attrs:
            found = [x for x in given if x is not None]
            if all(isinstance(x, Spoiled) for x in found) and found:
                return Spoiled(*map(max, zip(*found, strict=True)))  # type: ignore[call-overload]
            require(len(set(found)) < 2)
            return found[0] if found else None
        f, source, others = op.attrs["map"], given[0], given[1:]
        if not isinstance(source, Spoiled):
            require(all(x is None for x in others))
            require(not self.is_long(f.shape) or (source is None and 0 not in moving(f.index)))
            return Spoiled() if self.is_long(f.shape) else source
        length = expr.hint(op.operands[0].type.shape[0])
        if not self.is_long(f.shape):
            edge = self._edge(f, length)
            require(all(x is None or (x is edge and op.name == "update") for x in others))
            near = Spoiled(_NEAR, 0) if edge is Edge.TOP else Spoiled(0, _NEAR)
            return source.joined(near) if op.name == "update" else edge
        above = self._offset(f)
        below = length - above - expr.hint(f.shape[0])
        if op.name != "update":
            require(all(x is None for x in others))
            return Spoiled(max(source.top - above, 0), max(source.bottom - below, 0))
        (value,) = others
        assert isinstance(value, Spoiled)
        return source.joined(Spoiled(value.top + above, value.bottom + below))

    def run(self, args: Sequence[Value], fewer: int) -> list[Value]:
        """One trip on a band that has so many rows fewer."""
        values = dict(zip(self.body.inputs, args, strict=True))
        for op in self.body.ops:
            operands, attrs = [values[var] for var in op.operands], dict(op.attrs)
            if "map" in attrs:
                attrs["map"] = self._shortened(attrs["map"], op.operands[0].type.shape, fewer)
            outer, current().source = current().source, op.source
            values[op.result] = emit(op.name, *operands, **attrs)
            current().source = outer
        return [values[var] for var in self.body.outputs[1:]]

    def _shortened(self, f: IndexMap, source: Sequence[Size], fewer: int) -> IndexMap:
        if self.is_long(f.shape):
            shape = (f.shape[0] - fewer, *f.shape[1:])
            return IndexMap(shape, f.at(axes(shape)))
        if self.is_long(source) and expr.hint(f.index[0]) >= _NEAR:
            return f._replace(index=(f.index[0] - fewer, *f.index[1:]))
        return f


def _overlap(grid: _Grid, first: Sequence[State], steps: int) -> int:
    states = list(first)
    for _ in range(steps):
        ends = grid.step(states)
        require(all(isinstance(x, Spoiled) for x in ends))
        states[: len(ends)] = ends
    return max(max(x) for x in states if isinstance(x, Spoiled))


def _rows(x: Value, start: Size, count: Size) -> IndexMap:
    shape = (count, *x.shape[1:])
    return IndexMap(shape, (axes(shape)[0] + start, *axes(shape)[1:]))


@loop_rule("exact", "loop")
def steps_by_bands(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for t: u = stencil(u) = for some t: each(band, several steps on those rows and a margin)"""
    (go, *given), carried = operands, len(op.results)
    require(is_counted(op) and go.constant is not None and go.constant.array)
    require(carried and all(x.ndim for x in given[:carried]))
    require(not symbols_in(tuple(x.type for x in given)))
    n = expr.hint(given[0].shape[0])
    nbytes = sum(expr.hint(x.type.nbytes) for x in given if x.shape[:1] == (n,))
    worthwhile(nbytes > setting.cache_bytes)
    grid = _Grid(primitive(op.regions[0]), n)
    require(all(x.shape[0] == n for x in given if grid.is_long(x.shape)) and n > 16 * _NEAR)
    first = [Spoiled() if grid.is_long(x.shape) else None for x in given]
    height = n * setting.cache_bytes // (16 * nbytes) if THRIFTY.get() else n * 3 // 4
    most = min(expr.hint(op.attrs["count"]), _MOST_STEPS) if THRIFTY.get() else 2
    fitting = (k for k in range(most, 1, -1) if _overlap(grid, first, k) * _WASTE <= height)
    steps = next(fitting, 0)
    require(steps and 4 * _NEAR < height < n)
    worthwhile(steps >= _FEWEST_STEPS)
    margin = _overlap(grid, first, steps)
    kept, count = height - 2 * margin, expr.maximum(op.attrs["count"], 0)
    rounds, bands = expr.ceil_div(count, steps), -(-n // kept)

    def several(at: Size, *arrays: Value) -> tuple[bool, list[Value]]:
        def band(b: Size) -> list[Value]:
            start = expr.minimum(b * kept, n - kept)  # the last band overlaps the one before
            top = expr.minimum(expr.maximum(start - margin, 0), n - height)
            own = [
                primitives.view(x, _rows(x, top, height)) if grid.is_long(x.shape) else x
                for x in (*arrays, *given[carried:])
            ]

            def step(trip: Size, *part: Value) -> tuple[bool, list[Value]]:
                return True, grid.run([*part, *own[carried:]], n - height)

            ends = control.loop(step, own[:carried], expr.minimum(steps, count - at * steps))
            return [primitives.pad(x, _rows(x, start - top, kept)) for x in ends]

        joined = []
        for x, parts in zip(arrays, control.each(band, bands), strict=True):
            head = parts[:-1].reshape((bands - 1) * kept, *x.shape[1:])
            x = primitives.update(x, head, _rows(x, 0, head.shape[0]))
            joined.append(primitives.update(x, parts[-1], _rows(x, n - kept, kept)))
        return True, joined

    return control.loop(several, given[:carried], rounds)
