"""Copies the operands of a matrix product into panels, computing their prologues on the way."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from saturate.ir.expr import (
    Axis,
    Size,
    ceil_div,
    floor_div,
    hint,
    minimum,
    product,
    substitute,
)
from saturate.ir.index import IndexMap, axes, unflatten
from saturate.ir.program import DEFINITIONS, Var
from saturate.ir.types import Tensor
from saturate.lower.emit import shuffles, vectors
from saturate.lower.emit.builder import LlvmFunction, LlvmValue, memory_type
from saturate.lower.emit.byte_products import widened
from saturate.lower.emit.vectors import multiple_of, new_lanes, vector_loop
from saturate.lower.kernel.nests import Evaluator, Point
from saturate.lower.loops.looptree import Stage
from saturate.plan.nests.addresses import stride
from saturate.plan.nests.nest import Access, NestValue, reachable
from saturate.plan.scheduling.gemm_blocking import contiguous_along, product_of
from saturate.target.machine import LINE

STRIP_LANES = 8  # of a transposed strip of `a`: no register tile has more rows
ROWS_AHEAD = 8  # of the row being packed, that a far operand is prefetched


class Chunk(NamedTuple):
    """A block of the depth: its first element, and its extent along each axis."""

    point: Point
    extents: tuple[Size, ...]
    offset: Size  # in the whole depth, flattened


class Packer(Evaluator):
    def __init__(self, fn: LlvmFunction, stage: Stage, base: Callable[[Var], LlvmValue]) -> None:
        super().__init__(fn, stage, base)
        self.p = product_of(stage.nest, fn.machine)
        self.target = stage.nest.stores[0].target
        self.dtype, self.scalar = self.target.dtype, memory_type(self.target.dtype)

    def unflattened(self, over: Sequence[Axis], position: Size) -> Point:
        steps = unflatten(position, tuple(self.extent([axis]) for axis in over))
        return {axis: self.stage.range(axis).start + i for axis, i in zip(over, steps, strict=True)}

    @contextlib.contextmanager
    def reading(self, chunk: Chunk) -> Iterator[None]:
        """A scope for evaluating an operand, which is skipped when the depth is empty."""
        self.known = {}
        with self.fn.provided(*(n - 1 for n in chunk.extents)), self.fn.fenced():
            yield
        self.lanes = None

    def depth_points(self, chunk: Chunk, axes: int) -> Iterator[tuple[Point, Size]]:
        """Loops over a chunk's first axes. Yields the point, and its position in the chunk."""

        def walk(at: int, point: Point, k: Size) -> Iterator[tuple[Point, Size]]:
            if at == axes:
                yield point, k * product(chunk.extents[at:])
                return
            axis = self.p.depth[at]
            for i in self.fn.loop(chunk.extents[at]):
                yield from walk(at + 1, point | {axis: point[axis] + i}, k * chunk.extents[at] + i)

        return walk(0, chunk.point, 0)

    def put(self, base: LlvmValue, at: Size, value: LlvmValue, lanes: int) -> None:
        """Packed buffers are padded, so whole vectors are stored."""
        whole = new_lanes(self.fn, lanes, lanes)
        vectors.store(self.fn, base, self.dtype, at + whole.index, whole, value)

    def along(
        self, node: NestValue, point: Point, axis: Axis, extent: Size, copies: int
    ) -> Iterator[tuple[Size, LlvmValue]]:
        """Loops over an operand in vectors. Yields the position of each, and its value."""
        for positions, lanes in vector_loop(self.fn, extent, self.p.lanes, copies):
            assert lanes
            self.lanes = lanes
            values = self.values(node, [point | {axis: point[axis] + i} for i in positions])
            yield from zip([i - lanes.index for i in positions], values, strict=True)

    def pack_b(self, chunk: Chunk, b: LlvmValue, panel: Size, count: Size) -> None:
        fn, p = self.fn, self.p

        def place(column: Size, k: Size) -> Size:
            return floor_div(column, p.width) * (panel - p.width) + column + k * p.width

        if contiguous_along(p.b, p.column, p.lanes) or not contiguous_along(
            p.b, p.depth[-1], p.lanes
        ):
            self.fetch_rows_ahead(p.b, p.depth[-1])
            for point, k in self.depth_points(chunk, len(p.depth)):
                for column, value in self.along(p.b, point, p.column, count, p.vectors):
                    self.put(b, place(column, k), value, p.lanes)
            return
        side, last = min(p.lanes, 32 // self.dtype.itemsize), p.depth[-1]
        self.fetch_rows_ahead(p.b, p.column)
        for block in fn.loop(ceil_div(count, p.lanes) * (p.lanes // side)):
            columns = [block * side + j for j in range(side)]
            if not multiple_of(count, p.lanes):
                columns = [minimum(column, count - 1) for column in columns]
            for point, k in self.depth_points(chunk, len(p.depth) - 1):
                for (i,), lanes in vector_loop(fn, chunk.extents[-1], side, 1):
                    assert lanes
                    self.lanes = lanes
                    points = [
                        point | {last: point[last] + i, p.column: point[p.column] + j}
                        for j in columns
                    ]
                    rows = [fn.splat(x, side) for x in self.values(p.b, points)]
                    for j, row in enumerate(shuffles.transpose(fn, rows)):
                        self.put(b, place(block * side, k + i - lanes.index + j), row, side)

    def is_far(self, read: Access) -> bool:
        return (
            read.var not in self.stage.buffers
            and hint(read.var.type.nbytes) > self.fn.machine.l2 // 2
        )

    def fetch_rows_ahead(self, node: NestValue, axis: Axis) -> None:
        """While packing, prefetch what lies some steps further along a strided axis."""
        reads = [n for n in reachable([node]) if isinstance(n, Access) and self.is_far(n)]
        steps = [
            (read, stride(self.stage.address(read), axis)) for read in reads if not read.indirect
        ]
        self.prefetched = tuple(
            (read, ROWS_AHEAD * step) for read, step in steps if isinstance(step, int)
        )

    def pack_rows(
        self, chunk: Chunk, packed: LlvmValue, row_size: Size, first: Size, count: Size
    ) -> None:
        p = self.p
        self.fetch_rows_ahead(p.a, p.rows[-1])
        with self.reading(chunk):
            for r in self.fn.loop(count):
                row = chunk._replace(point=chunk.point | self.unflattened(p.rows, first + r))
                for point, k in self.depth_points(row, len(p.depth) - 1):
                    for i, value in self.along(p.a, point, p.depth[-1], chunk.extents[-1], 2):
                        if p.in_pairs:
                            self.put_pairs(packed, r * row_size + 2 * (k + i), value)
                        else:
                            self.put(packed, r * row_size + k + i, value, p.lanes)

    def put_pairs(self, packed: LlvmValue, at: Size, words: LlvmValue) -> None:
        fn, lanes = self.fn, self.p.lanes
        words = fn.splat(words, lanes)
        even, odd = (widened(fn, words, half, self.p.a.dtype.kind == "i") for half in (0, 1))
        for first in 0, lanes:
            order = [n // 2 + n % 2 * lanes for n in range(first, first + lanes)]
            self.put(packed, at + first, fn.shuffle(even, odd, order), lanes)

    def pack_turned(
        self, chunk: Chunk, packed: LlvmValue, row_size: Size, first: Size, strips: Size, rows: Size
    ) -> None:
        """Strips of an `a` that is dense along its rows, the rows of one depth side by side."""
        (axis,) = self.p.rows
        self.fetch_rows_ahead(self.p.a, self.p.depth[-1])
        with self.reading(chunk):
            for point, k in self.depth_points(chunk, len(self.p.depth)):
                for s in self.fn.loop(strips):
                    self.lanes = new_lanes(self.fn, STRIP_LANES, rows)
                    at = point | {
                        axis: point[axis] + (first + s) * self.p.height + self.lanes.index
                    }
                    (value,) = self.values(self.p.a, [at])
                    self.put(packed, (s * row_size + k) * STRIP_LANES, value, STRIP_LANES)


class PackedWeights(NamedTuple):
    """A constant `b`, to be laid out as `[outer..., panel, depth..., width]`."""

    source: Tensor
    read_at: tuple[Size, ...]
    outer: tuple[Axis, ...]
    column: Axis
    depth: tuple[Axis, ...]
    width: int


def pack_constant(p: PackedWeights) -> Tensor:
    spanned = (*p.outer, p.column, *p.depth)
    shape = tuple(axis.extent for axis in spanned)
    index = tuple(substitute(e, dict(zip(spanned, axes(shape), strict=True))) for e in p.read_at)
    view = DEFINITIONS["view"].evaluate
    assert view
    array = view(p.source.array, map=IndexMap(shape, index))
    at, columns = len(p.outer), hint(p.column.extent)
    whole, rest = divmod(columns, p.width)
    packed = _aligned(
        (*array.shape[:at], whole + bool(rest), *array.shape[at + 1 :], p.width), array.dtype
    )
    panels, array = np.moveaxis(packed, (at, -1), (0, 1)), np.moveaxis(array, at, 0)
    panels[:whole] = array[: columns - rest].reshape(whole, p.width, *array.shape[1:])
    if rest:
        panels[whole, :rest], panels[whole, rest:] = array[-rest:], 0
    return Tensor(packed)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    nbytes = math.prod(shape) * dtype.itemsize
    raw = np.empty(nbytes + LINE, np.uint8)
    return raw[-raw.ctypes.data % LINE :][:nbytes].view(dtype).reshape(shape)
