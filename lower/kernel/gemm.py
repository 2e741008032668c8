"""Emits a packed matrix product: its blocks, and the strips of rows that pass over each."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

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
from saturate.ir.index import flatten
from saturate.ir.program import Var
from saturate.ir.types import Tensor
from saturate.lower.emit.builder import LlvmFunction, LlvmValue, literal, memory_type
from saturate.lower.emit.vectors import multiple_of
from saturate.lower.kernel.microkernel import UNROLL, Strip, microkernel, steps_of
from saturate.lower.kernel.nests import Point
from saturate.lower.kernel.packing import STRIP_LANES, Chunk, PackedWeights, Packer
from saturate.lower.loops.looptree import Stage
from saturate.plan.nests.addresses import stride
from saturate.plan.nests.nest import Access
from saturate.plan.scheduling.gemm_blocking import Product, contiguous_along, in_place, widening
from saturate.target.machine import LINE

STRIPS_PACKED = 8  # of a transposed `a`, at once, so that whole cache lines are used
BUSY_CHAINS = 8  # independent sums that two multipliers of four cycles need
STREAMED_PANELS = 2  # in a block of weights that is prefetched while the one before is in use


class KernelMemory(Protocol):
    """What a product needs of its kernel."""

    def base(self, var: Var) -> LlvmValue: ...
    def scratch(self, nbytes: Size) -> LlvmValue: ...
    def data(self, var: Var) -> Tensor | None: ...
    def packed(self, weights: PackedWeights) -> LlvmValue: ...
    def changed(self, sizes: Sequence[Size], depth: int) -> LlvmValue | None: ...


class _Panels(NamedTuple):
    """Packed `b`: element `(k, column)` of a panel is at `k * width + column`."""

    base: LlvmValue
    stride: Size
    whole: bool  # it holds the stage's whole box, and not just one block
    stale: LlvmValue | bool  # whether it must be packed now


class ProductEmitter(Packer):
    def __init__(self, fn: LlvmFunction, stage: Stage, memory: KernelMemory) -> None:
        super().__init__(fn, stage, memory.base)
        self.memory = memory
        # Constant weights are packed as narrow as they are stored, and widened in the registers.
        self.read, steps = widening(self.p.b)
        self.widening = steps_of(steps) if self.weights() else ()
        self.b_dtype = self.read.dtype if self.read and self.widening else self.dtype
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
        self.streams &= not self.p.in_pairs  # `a` would be widened again for each narrow block
        # Prefetches queue up unless spread over many strips, down to half a cache line a trip.
        most = max(UNROLL, 2 * UNROLL * self.p.width * self.dtype.itemsize // LINE)
        self.fetching_strips = min(max(rows // self.p.height, 1), most)
        if self.streams:
            widest = min(widest, STREAMED_PANELS * self.p.width)
        columns = stage.range(self.p.column).capacity
        self.block_width = (
            _even(columns, widest, self.p.width) if isinstance(columns, int) else widest
        )
        self.single = isinstance(columns, int) and columns <= self.block_width
        # A packed chunk of `a` is kept for all the blocks of `b`, unless it would leave the caches.
        held = product(stage.range(axis).capacity for axis in self.p.rows) * self.chunk_capacity
        fits = isinstance(held, int) and held * self.dtype.itemsize <= 4 * fn.machine.l2
        self.keeps_a = fits and not (self.single or self.streams or in_place(self.p))

    def emit(self) -> None:
        fn, p = self.fn, self.p
        sizes = [self.extent([axis]) for axis in (*p.outer, *p.rows, p.column)]
        with fn.provided(*(n - 1 for n in sizes)):
            panels = self.panels()
            for i in fn.loop(self.extent(p.outer)):
                point = self.origin((*p.rows, p.column)) | self.unflattened(p.outer, i)
                if self.keeps_a:
                    blocks = ((chunk, at) for chunk in self.chunks(point) for at in self.columns())
                else:
                    blocks = ((chunk, at) for at in self.columns() for chunk in self.chunks(point))
                for chunk, (first, count) in blocks:
                    moved = chunk.point | {p.column: point[p.column] + first}
                    self.block_product(chunk._replace(point=moved), panels, i, first, count)

    def columns(self) -> Iterator[tuple[Size, Size]]:
        """Loops over the blocks of `b`. Yields the first column of each, and their count."""
        n, width = self.extent([self.p.column]), self.block_width
        for j in self.fn.loop(1 if self.single else ceil_div(n, width)):
            yield j * width, n if self.single else minimum(width, n - j * width)

    def chunks(self, point: Point) -> Iterator[Chunk]:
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
                yield Chunk(start, (*[1] * self.cut, count, *inner), offset)

    def panels(self) -> _Panels:
        p, spanned = self.p, (*self.p.outer, self.p.column, *self.p.depth)
        if (data := self.weights()) is not None:
            assert self.read
            packed = PackedWeights(data, self.read.index, p.outer, p.column, p.depth, p.width)
            depth = tuple(axis.extent for axis in p.depth)
            return _Panels(self.memory.packed(packed), product(depth) * p.width, True, False)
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
        p, b = self.p, self.read
        if b is None:
            return None
        spanned = (*p.outer, p.column, *p.depth)
        static = all(isinstance(v, Axis) for e in b.index for v in variables(e))
        static &= all(isinstance(axis.extent, int) for axis in spanned) and not b.guards
        small = static and hint(product(a.extent for a in spanned)) <= 2 * hint(b.var.type.size)
        whole = all(self.extent([axis]) == axis.extent for axis in p.depth[1:])
        aligned = multiple_of(self.stage.range(p.column).start, p.width)
        return self.memory.data(b.var) if small and whole and aligned else None

    def block_product(
        self, chunk: Chunk, panels: _Panels, outer: Size, first: Size, count: Size
    ) -> None:
        fn, p, scalar = self.fn, self.p, memory_type(self.b_dtype)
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
        b = fn.offset(panels.base, scalar, at)
        if panels.stale is not False:
            needed = (
                fn.when(panels.stale)
                if isinstance(panels.stale, LlvmValue)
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
                b, scalar, self.block_width // p.width * panels.stride - chunk.offset * p.width
            )
            following = fn.select(fn.holds(left - 1), fn.offset(b, scalar, size), beside)
        shared = [b, adds, fn.index(panels.stride), fn.index(count)]
        self.strips(chunk, shared, first, count, following)

    def strips(
        self,
        chunk: Chunk,
        shared: list[LlvmValue],
        column: Size,
        count: Size,
        following: LlvmValue | None,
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
        turned = turned and not p.in_pairs and contiguous_along(p.a, p.rows[0], p.lanes)
        row_size = (ceil_div(self.chunk_capacity, p.lanes) + 2) * p.lanes * (1 + p.in_pairs)
        group = STRIPS_PACKED if turned else 1
        strip_size = row_size * (STRIP_LANES if turned else p.height)
        if not direct:
            rows_held = product(self.stage.range(axis).capacity for axis in p.rows)
            held = ceil_div(rows_held, p.height) if self.keeps_a else group
            packed = self.memory.scratch(held * strip_size * self.dtype.itemsize)

        def packed_at(strip: Size, slot: Size) -> LlvmValue:
            return fn.offset(packed, self.scalar, (strip if self.keeps_a else slot) * strip_size)

        def unless_kept() -> contextlib.AbstractContextManager[object]:
            return fn.provided(-column if self.keeps_a else 0)

        counts, steps = (
            self.depth_loops(chunk)
            if direct
            else ([depth], [STRIP_LANES if turned else 1 + p.in_pairs])
        )

        row_step: Size = 0
        if direct and isinstance(p.a, Access) and self.is_far(p.a) and not following:
            step = stride(self.stage.address(p.a), p.rows[-1])
            row_step = step if isinstance(step, int) else 0

        pace = -(-p.width // self.fetching_strips) if following else 0

        def multiply(number: Size, slot: Size, rows: list[Size]) -> None:
            points = [chunk.point | self.unflattened(p.rows, row) for row in rows]
            if direct:
                assert isinstance(p.a, Access)
                a = [self.pointer(p.a, point) for point in points]
            else:
                own, step = packed_at(number, slot), 1 if turned else row_size
                if not turned:
                    with unless_kept():
                        present = minimum(len(rows), total - rows[0])
                        self.pack_rows(chunk, own, row_size, rows[0], present)
                a = [fn.offset(own, self.scalar, (row - rows[0]) * step) for row in rows]
            strip = Strip(
                self.dtype,
                len(rows),
                p.lanes,
                p.vectors,
                len(counts),
                hint(steps[-1]),
                counts[-1] if isinstance(counts[-1], int) and counts[-1] < 2 * UNROLL else None,
                tail,
                row_step != 0,
                pace,
                p.a.dtype.kind if p.of_bytes else "",
                p.in_pairs,
                self.b_dtype,
                self.widening,
            )
            c = [self.pointer(self.target, point) for point in points]
            sizes = map(fn.index, (*counts, *steps[:-1]))
            ahead = fn.offset(a[0], self.scalar, p.height * row_step), fn.index(row_step)
            if following:
                part = minimum(number, self.fetching_strips - 1)
                ahead = (
                    fn.offset(following, memory_type(self.b_dtype), part * depth * pace),
                    shared[2],
                )
            fn.call(microkernel(fn.module, strip), [*a, *c, *ahead, *shared, *sizes])

        even = isinstance(total, int) and not turned
        short = _last_strips(hint(total), p) if even else []
        whole = floor_div(total - sum(short), p.height)
        for g in fn.loop(ceil_div(whole, group)):
            start = g * group
            strips = minimum(group, whole - start) if turned else 1
            if turned:
                with unless_kept():
                    self.pack_turned(chunk, packed_at(start, 0), row_size, start, strips, p.height)
            for s in fn.loop(strips):
                multiply(start + s, s, [(start + s) * p.height + r for r in range(p.height)])
        first, rest = whole * p.height, total - whole * p.height
        for at, n in enumerate(short):
            multiply(whole + at, 0, [first + sum(short[:at]) + r for r in range(n)])
        if short or multiple_of(total, p.height):
            return
        if turned:
            with unless_kept(), fn.provided(rest - 1):
                self.pack_turned(chunk, packed_at(whole, 0), row_size, whole, 1, rest)
        if isinstance(rest, int):
            multiply(whole, 0, [first + r for r in range(rest)])
            return
        half = p.height // 2
        for least, most in (1, half), (half + 1, p.height - 1):
            with fn.provided(rest - least, most - rest):
                steps_down = [minimum(r, rest - 1) if r >= least else r for r in range(most)]
                multiply(whole, 0, [first + r for r in steps_down])

    def pointer(self, access: Access, point: Point) -> LlvmValue:
        address = substitute(self.stage.address(access), point)
        return self.fn.offset(self.base(access.var), self.scalar, address)

    def depth_loops(self, chunk: Chunk) -> tuple[list[Size], list[Size]]:
        """The counts and strides that walk a chunk of `a` where it lies."""
        assert isinstance(self.p.a, Access)
        counts: list[Size] = []
        steps: list[Size] = []
        for axis, n in list(zip(self.p.depth, chunk.extents, strict=True))[self.cut :]:
            step = stride(self.stage.address(self.p.a), axis)
            assert step is not None
            if counts and steps[-1] == step * n:
                counts[-1], steps[-1] = counts[-1] * n, step
            else:
                counts.append(n)
                steps.append(step)
        if not isinstance(steps[-1], int):
            return [*counts, 1], [*steps, 1]
        return counts, steps


def _last_strips(rows: int, p: Product) -> list[int]:
    """Heights that even out the last strips, where the remainder would idle the multipliers."""
    least, rest = -(-BUSY_CHAINS // p.vectors), rows % p.height
    if not 0 < rest < least < p.height:
        return []
    count = min(-(-(p.height - rest) // (p.height - least)), rows // p.height + 1)
    shared = rest + (count - 1) * p.height
    return [(shared + i) // count for i in range(count)]


def _even(n: int, most: int, granule: int) -> int:
    """A block of about `most` or less that cuts `n` into near-equal parts."""
    parts = -(-n // (most + most // 8)) or 1
    return max(-(-n // (parts * granule)), 1) * granule
