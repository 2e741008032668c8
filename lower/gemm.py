"""Emits a packed matrix product: its blocking, and the packing that fuses its prologues."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from saturate.ir.expr import (
    Axis,
    Size,
    ceil_div,
    floor_div,
    hint,
    maximum,
    minimum,
    product,
    substitute,
    variables,
)
from saturate.ir.index import IndexMap, axes, flatten, unflatten
from saturate.ir.program import DEFINITIONS, Var
from saturate.ir.types import Tensor
from saturate.lower import vectors
from saturate.lower.llvm import Function, Operand, literal, memory_type
from saturate.lower.looptree import Stage
from saturate.lower.microkernel import UNROLL, Strip, microkernel
from saturate.lower.nests import Evaluator, Point
from saturate.lower.vectors import multiple_of, new_lanes, vector_loop
from saturate.plan.nest import Access, Node
from saturate.plan.product import Product, contiguous_along, in_place, product_of
from saturate.plan.schedule import reachable, stride

STRIPS_PACKED = 8  # of a transposed `a`, at once, so that whole cache lines are used
STRIP_LANES = 8
ROWS_AHEAD = 8
STREAMED_PANELS = 2


class Memory(Protocol):
    """What a product needs of its kernel."""

    def base(self, var: Var) -> Operand: ...
    def scratch(self, nbytes: Size) -> Operand: ...
    def data(self, var: Var) -> Tensor | None: ...
    def constant(self, tensor: Tensor) -> Operand: ...
    def changed(self, sizes: Sequence[Size], depth: int) -> Operand | None: ...


class _Chunk(NamedTuple):
    """A block of the depth: its first element, and its extent along each axis."""

    point: Point
    extents: tuple[Size, ...]
    offset: Size  # in the whole depth, flattened


class _Panels(NamedTuple):
    """Packed `b`: element `(k, column)` of a panel is at `k * width + column`."""

    base: Operand
    stride: Size
    whole: bool  # it holds the stage's whole box, and not just one block
    stale: Operand | bool  # whether it must be packed now


class ProductEmitter(Evaluator):
    def __init__(self, fn: Function, stage: Stage, memory: Memory) -> None:
        super().__init__(fn, stage, memory.base)
        self.memory, self.p = memory, product_of(stage.nest, fn.machine)
        self.target = stage.nest.stores[0].target
        self.dtype, self.scalar = self.target.dtype, memory_type(self.target.dtype)
        # The depth is cut along one axis; those before it go one at a time.
        capacities = [stage.range(axis).capacity for axis in self.p.depth]
        sizes, self.cut = [max(hint(n), 1) for n in capacities], 0
        while math.prod(sizes[self.cut + 1 :]) > self.p.block_depth and isinstance(
            capacities[self.cut], int
        ):
            self.cut += 1
        most = max(1, self.p.block_depth // math.prod(sizes[self.cut + 1 :]))
        n = capacities[self.cut]
        self.block = (
            most if not isinstance(n, int) else _even(max(n, 1), most, 8 if most > 32 else 1)
        )
        self.chunk_capacity = product([self.block, *capacities[self.cut + 1 :]])
        panel_bytes = max(hint(self.chunk_capacity), 1) * self.p.width * self.dtype.itemsize
        widest = max(1, fn.machine.l2 // 2 // panel_bytes) * self.p.width
        # Weights come from far away. While all of `a` stays cached, narrow blocks of them can be
        # prefetched one ahead.
        rows = hint(product(stage.range(axis).capacity for axis in self.p.rows))
        self.streams = (
            self.weights() is not None and rows * panel_bytes <= self.p.width * fn.machine.l2 // 2
        )
        self.fetching_strips = min(max(rows // self.p.height, 1), UNROLL)
        if self.streams:
            widest = min(widest, STREAMED_PANELS * self.p.width)
        columns = stage.range(self.p.column).capacity
        self.block_width = (
            _even(columns, widest, self.p.width) if isinstance(columns, int) else widest
        )

    def emit(self) -> None:
        fn, p = self.fn, self.p
        sizes = [self.extent([axis]) for axis in (*p.outer, *p.rows, p.column)]
        with fn.provided(*(n - 1 for n in sizes)):
            panels, columns = self.panels(), self.extent([p.column])
            for i in fn.loop(self.extent(p.outer)):
                point = self.origin((*p.rows, p.column)) | self.unflattened(p.outer, i)
                single = self.stage.range(p.column).capacity
                single = isinstance(single, int) and single <= self.block_width
                for j in fn.loop(1 if single else ceil_div(columns, self.block_width)):
                    first = j * self.block_width
                    count = columns if single else minimum(self.block_width, columns - first)
                    for chunk in self.chunks(point | {p.column: point[p.column] + first}):
                        self.block_product(chunk, panels, i, first, count)

    def unflattened(self, over: Sequence[Axis], position: Size) -> Point:
        steps = unflatten(position, tuple(self.extent([axis]) for axis in over))
        return {axis: self.stage.range(axis).start + i for axis, i in zip(over, steps, strict=True)}

    def chunks(self, point: Point) -> Iterator[_Chunk]:
        leading, (axis, *rest) = self.p.depth[: self.cut], self.p.depth[self.cut :]
        n, inner = self.extent([axis]), [self.extent([a]) for a in rest]
        for i in self.fn.loop(self.extent(leading)):
            trips = maximum(ceil_div(n, self.block), 1)  # an empty sum still stores zeros
            for j in self.fn.loop(trips):
                start = point | self.origin(self.p.depth) | self.unflattened(leading, i)
                start[axis] += j * self.block
                count = (
                    self.block
                    if isinstance(n, int) and n and n % self.block == 0
                    else minimum(self.block, n - j * self.block)
                )
                offset = (i * n + j * self.block) * product(inner)
                yield _Chunk(start, (*[1] * self.cut, count, *inner), offset)

    def panels(self) -> _Panels:
        p, spanned = self.p, (*self.p.outer, self.p.column, *self.p.depth)
        if (data := self.weights()) is not None:
            packed = self.fn.module.shared(
                (data, p.b.index, spanned, p.width), lambda: pack_constant(data, p)
            )  # type: ignore[attr-defined,arg-type,return-value]
            depth = tuple(axis.extent for axis in p.depth)
            return _Panels(self.memory.constant(packed), product(depth) * p.width, True, False)  # type: ignore[arg-type]
        ranges = [self.stage.range(axis) for axis in spanned]
        stale = self.memory.changed([e for r in ranges for e in r[:2]], self.stage.depth)
        depth_size, count = self.chunk_capacity, self.block_width // p.width
        if stale:
            depth_size = product(self.stage.range(axis).capacity for axis in p.depth)
            count = product(r.capacity for r in ranges[: len(p.outer)]) * self.panel_count()
        # The spare rows take the overhang of a transposed block, and keep panels off one cache set.
        size = (depth_size + STRIP_LANES + 1) * p.width
        return _Panels(
            self.memory.scratch(count * size * self.dtype.itemsize),
            size,
            bool(stale),
            stale or True,
        )

    def panel_count(self) -> Size:
        return ceil_div(self.stage.range(self.p.column).capacity, self.p.width)

    def weights(self) -> Tensor | None:
        """The data of `b`, if it is a constant that can be packed ahead."""
        p = self.p
        if not isinstance(p.b, Access):
            return None
        spanned = (*p.outer, p.column, *p.depth)
        static = all(isinstance(v, Axis) for e in p.b.index for v in variables(e))
        static &= all(isinstance(axis.extent, int) for axis in spanned) and not p.b.guards
        small = static and hint(product(a.extent for a in spanned)) <= 2 * hint(p.b.var.type.size)
        whole = all(self.extent([axis]) == axis.extent for axis in p.depth[1:])
        aligned = multiple_of(self.stage.range(p.column).start, p.width)
        return self.memory.data(p.b.var) if small and whole and aligned else None

    def block_product(
        self, chunk: _Chunk, panels: _Panels, outer: Size, first: Size, count: Size
    ) -> None:
        fn, p = self.fn, self.p
        at: Size = 0
        if panels.stale is False:
            leading = flatten([chunk.point[a] for a in p.outer], tuple(a.extent for a in p.outer))
            panel = leading * ceil_div(p.column.extent, p.width) + floor_div(
                chunk.point[p.column], p.width
            )
            k = flatten([chunk.point[a] for a in p.depth], tuple(a.extent for a in p.depth))
            at = panel * panels.stride + k * p.width
        elif panels.whole:
            at = (
                outer * self.panel_count() + floor_div(first, p.width)
            ) * panels.stride + chunk.offset * p.width
        b = fn.offset(panels.base, self.scalar, at)
        if panels.stale is not False:
            needed = (
                fn.when(panels.stale)
                if isinstance(panels.stale, Operand)
                else contextlib.nullcontext()
            )
            with needed, self.reading(chunk):
                self.pack_b(chunk, b, panels.stride, count)
        buffer = self.stage.buffers.get(self.target.var)
        adds = (
            literal(True, "i1")
            if buffer and buffer.place == "partial"
            else fn.holds(chunk.offset - 1)
        )
        following = None
        if self.streams:
            size = product(chunk.extents) * p.width
            left = self.extent(p.depth) * p.width - chunk.offset * p.width - size
            beside = fn.offset(
                b, self.scalar, self.block_width // p.width * panels.stride - chunk.offset * p.width
            )
            following = fn.select(fn.holds(left - 1), fn.offset(b, self.scalar, size), beside)
        self.strips(chunk, [b, adds, fn.index(panels.stride), fn.index(count)], count, following)

    @contextlib.contextmanager
    def reading(self, chunk: _Chunk) -> Iterator[None]:
        """A scope for evaluating an operand, which is skipped when the depth is empty."""
        self.known = {}
        with self.fn.provided(*(n - 1 for n in chunk.extents)), self.fn.fenced():
            yield
        self.lanes = None

    def depth_points(self, chunk: _Chunk, axes: int) -> Iterator[tuple[Point, Size]]:
        """Loops over a chunk's first axes. Yields the point, and its position in the chunk."""

        def walk(at: int, point: Point, k: Size) -> Iterator[tuple[Point, Size]]:
            if at == axes:
                yield point, k * product(chunk.extents[at:])
                return
            axis = self.p.depth[at]
            for i in self.fn.loop(chunk.extents[at]):
                yield from walk(at + 1, point | {axis: point[axis] + i}, k * chunk.extents[at] + i)

        return walk(0, chunk.point, 0)

    def put(self, base: Operand, at: Size, value: Operand, lanes: int) -> None:
        """Packed buffers are padded, so whole vectors are stored."""
        whole = new_lanes(self.fn, lanes, lanes)
        vectors.store(self.fn, base, self.dtype, at + whole.index, whole, value)

    def along(
        self, node: Node, point: Point, axis: Axis, extent: Size, copies: int
    ) -> Iterator[tuple[Size, Operand]]:
        """Loops over an operand in vectors. Yields the position of each, and its value."""
        for positions, self.lanes in vector_loop(self.fn, extent, self.p.lanes, copies):
            assert self.lanes
            values = self.values(node, [point | {axis: point[axis] + i} for i in positions])
            yield from zip([i - self.lanes.index for i in positions], values, strict=True)

    def pack_b(self, chunk: _Chunk, b: Operand, panel: Size, count: Size) -> None:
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
                for (i,), self.lanes in vector_loop(fn, chunk.extents[-1], side, 1):
                    assert self.lanes
                    points = [
                        point | {last: point[last] + i, p.column: point[p.column] + j}
                        for j in columns
                    ]
                    rows = [fn.splat(x, side) for x in self.values(p.b, points)]
                    for j, row in enumerate(vectors.transpose(fn, rows)):
                        self.put(b, place(block * side, k + i - self.lanes.index + j), row, side)

    def strips(
        self, chunk: _Chunk, shared: list[Operand], count: Size, following: Operand | None
    ) -> None:
        """`following` is the block of `b` to prefetch meanwhile."""
        fn, p = self.fn, self.p
        total, depth = self.extent(p.rows), product(chunk.extents)
        tail = (
            0
            if multiple_of(count, p.width)
            else count % p.width
            if isinstance(count, int)
            else None
        )
        direct = in_place(p)
        turned = not direct and len(p.rows) == 1 and not contiguous_along(p.a, p.depth[-1], p.lanes)
        turned = turned and contiguous_along(p.a, p.rows[0], p.lanes)
        row_size = ceil_div(self.chunk_capacity, p.lanes) * p.lanes + 2 * p.lanes
        if not direct:
            rows_held = STRIPS_PACKED * STRIP_LANES if turned else p.height
            packed = self.memory.scratch(rows_held * row_size * self.dtype.itemsize)
        counts, steps = (
            self.depth_loops(chunk) if direct else ([depth], [STRIP_LANES if turned else 1])
        )

        row_step: Size = 0
        if direct and isinstance(p.a, Access) and self.is_far(p.a) and not following:
            step = stride(self.stage.address(p.a), p.rows[-1])
            row_step = step if isinstance(step, int) else 0

        pace = -(-p.width // self.fetching_strips) if following else 0

        def multiply(rows: list[Size], slot: Size = 0) -> None:
            points = [chunk.point | self.unflattened(p.rows, row) for row in rows]
            if direct:
                a = [self.pointer(p.a, point) for point in points]  # type: ignore[arg-type]
            elif turned:
                a = [
                    fn.offset(packed, self.scalar, slot * row_size * STRIP_LANES + row - rows[0])
                    for row in rows
                ]
            else:
                self.pack_rows(
                    chunk, packed, row_size, rows[0], minimum(len(rows), total - rows[0])
                )
                a = [fn.offset(packed, self.scalar, (row - rows[0]) * row_size) for row in rows]
            strip = Strip(
                self.dtype,
                len(rows),
                p.lanes,
                p.vectors,
                len(counts),
                hint(steps[-1]),
                tail,
                row_step != 0,
                pace,
            )
            c = [self.pointer(self.target, point) for point in points]
            sizes = map(fn.index, (*counts, *steps[:-1]))
            ahead = fn.offset(a[0], self.scalar, p.height * row_step), fn.index(row_step)
            if following:
                part = minimum(floor_div(rows[0], p.height), self.fetching_strips - 1)
                ahead = fn.offset(following, self.scalar, part * depth * pace), shared[2]
            fn.call(microkernel(fn.module, strip), [*a, *c, *ahead, *shared, *sizes])

        whole, group = floor_div(total, p.height), STRIPS_PACKED if turned else 1
        for g in fn.loop(ceil_div(whole, group)):
            strips = minimum(group, whole - g * group) if turned else 1
            if turned:
                self.pack_turned(chunk, packed, row_size, g * group * p.height, strips, p.height)
            for s in fn.loop(strips):
                multiply([(g * group + s) * p.height + r for r in range(p.height)], s)
        first, rest = whole * p.height, total - whole * p.height
        if multiple_of(total, p.height):
            return
        if turned:
            self.pack_turned(chunk, packed, row_size, first, 1, rest)
        if isinstance(rest, int):
            multiply([first + r for r in range(rest)])
            return
        half = p.height // 2
        for least, most in (1, half), (half + 1, p.height - 1):
            with fn.provided(rest - least, most - rest):
                multiply([first + (minimum(r, rest - 1) if r >= least else r) for r in range(most)])

    def is_far(self, read: Access) -> bool:
        return (
            read.var not in self.stage.buffers
            and hint(read.var.type.nbytes) > self.fn.machine.l2 // 2
        )

    def fetch_rows_ahead(self, node: Node, axis: Axis) -> None:
        """While packing, prefetch what lies some steps further along a strided axis."""
        reads = [n for n in reachable([node]) if isinstance(n, Access) and self.is_far(n)]
        steps = [
            (read, stride(self.stage.address(read), axis)) for read in reads if not read.indirect
        ]
        self.prefetched = tuple(
            (read, ROWS_AHEAD * step) for read, step in steps if isinstance(step, int)
        )

    def pointer(self, access: Access, point: Point) -> Operand:
        address = substitute(self.stage.address(access), point)
        return self.fn.offset(self.base(access.var), self.scalar, address)

    def depth_loops(self, chunk: _Chunk) -> tuple[list[Size], list[Size]]:
        """The counts and strides that walk a chunk of `a` where it lies."""
        counts: list[Size] = []
        steps: list[Size] = []
        for axis, n in list(zip(self.p.depth, chunk.extents, strict=True))[self.cut :]:
            step = stride(self.stage.address(self.p.a), axis)  # type: ignore[arg-type]
            assert step is not None
            if counts and steps[-1] == step * n:
                counts[-1], steps[-1] = counts[-1] * n, step
            else:
                counts.append(n)
                steps.append(step)
        if not isinstance(steps[-1], int):
            return [*counts, 1], [*steps, 1]
        return counts, steps

    def pack_rows(
        self, chunk: _Chunk, packed: Operand, row_size: Size, first: Size, count: Size
    ) -> None:
        p = self.p
        self.fetch_rows_ahead(p.a, p.rows[-1])
        with self.reading(chunk):
            for r in self.fn.loop(count):
                row = chunk._replace(point=chunk.point | self.unflattened(p.rows, first + r))
                for point, k in self.depth_points(row, len(p.depth) - 1):
                    for i, value in self.along(p.a, point, p.depth[-1], chunk.extents[-1], 2):
                        self.put(packed, r * row_size + k + i, value, p.lanes)

    def pack_turned(
        self, chunk: _Chunk, packed: Operand, row_size: Size, first: Size, strips: Size, rows: Size
    ) -> None:
        """Strips of an `a` that is dense along its rows, with the rows of one depth side by side."""
        (axis,) = self.p.rows
        self.fetch_rows_ahead(self.p.a, self.p.depth[-1])
        with self.reading(chunk):
            for point, k in self.depth_points(chunk, len(self.p.depth)):
                for s in self.fn.loop(strips):
                    self.lanes = new_lanes(self.fn, STRIP_LANES, rows)
                    at = point | {axis: point[axis] + first + s * self.p.height + self.lanes.index}
                    (value,) = self.values(self.p.a, [at])
                    self.put(packed, (s * row_size + k) * STRIP_LANES, value, STRIP_LANES)


def _even(n: int, most: int, granule: int) -> int:
    """A block of about `most` or less that cuts `n` into near-equal parts."""
    parts = -(-n // (most + most // 8)) or 1
    return max(-(-n // (parts * granule)), 1) * granule


def pack_constant(data: Tensor, p: Product) -> Tensor:
    """A constant `b` as `[outer..., panel, depth..., width]`."""
    assert isinstance(p.b, Access)
    spanned = (*p.outer, p.column, *p.depth)
    shape = tuple(axis.extent for axis in spanned)
    index = tuple(substitute(e, dict(zip(spanned, axes(shape), strict=True))) for e in p.b.index)
    array = DEFINITIONS["view"].evaluate(data.array, map=IndexMap(shape, index))  # type: ignore[misc]
    at, columns = len(p.outer), hint(p.column.extent)
    if columns % p.width:
        array = np.pad(array, [(0, -columns % p.width * (i == at)) for i in range(len(shape))])
    array = array.reshape(*shape[:at], -1, p.width, *shape[at + 1 :])
    return Tensor(_aligned_copy(np.moveaxis(array, at + 1, -1)))


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    raw = np.empty(array.nbytes + 64, np.uint8)
    result = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result
