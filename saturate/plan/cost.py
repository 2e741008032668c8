"""The predicted time of a kernel, as the least over its choices of outer loops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from saturate.ir.expr import hint
from saturate.ir.index import Shape
from saturate.ir.program import Program, Var
from saturate.plan.demand import Alignment, Box, Demand, aligned_box, push_demand
from saturate.plan.machine import Machine
from saturate.plan.nest import Access, Apply, Nest, Reduce
from saturate.plan.pieces import pieces
from saturate.plan.product import in_place, packing_cycles, product_of
from saturate.plan.schedule import LINE, MISS, STREAMS, Schedule, schedule

Blocks = tuple[tuple[int, int], ...]  # the outer loops: an axis of the space, and its block size

# Cycles, measured on kernels that do nothing else.
DISPATCH = 2500  # handing a kernel to the thread pool and waiting for it
CALL = 8
TILE = 25  # starting one nest on one tile
RUN = 192  # bytes that could have been streamed in the time of a jump to another row
# Scratch of this size is not kept between calls, so every call waits for the system's fresh pages.
FRESH_BYTES, FRESH_BANDWIDTH = 1 << 27, 0.8
OVERLAP = 0.4  # the part of the lesser of arithmetic and traffic that the greater does not hide


@dataclass(frozen=True)
class Cost:
    blocks: Blocks
    seconds: float
    arithmetic_seconds: float
    memory_seconds: float
    flops: int
    bytes: int


def last_level(machine: Machine) -> int:
    """The bytes that stay in the last cache between uses; other programs take the rest."""
    return machine.l3 * 3 // 8


def bandwidth(nbytes: float, machine: Machine) -> float:
    """Bytes a cycle for a core that keeps going over this much data."""
    if nbytes <= machine.l1 * 0.8:
        return machine.l2_bandwidth * 8
    if nbytes <= machine.l2 * 0.7:
        return machine.l2_bandwidth
    if nbytes <= last_level(machine) / machine.threads:
        return machine.l3_bandwidth
    return machine.memory_bandwidth


class Surroundings:
    """What the cost of a kernel depends on beyond its own ops."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.machine = machine
        self.constants = {op.result for op in program.ops if op.name == "constant"}
        self.lasting = {*program.inputs, *program.outputs, *self.constants}
        self.footprint = sum(hint(var.type.nbytes) for var in self.lasting)

    def bandwidth(self, var: Var) -> float:
        """Between two calls, all that lasts passes through the caches. An intermediate competes
        only with its neighbours, but may well lie in another core's cache."""
        size = hint(var.type.nbytes)
        if var not in self.lasting and size > FRESH_BYTES:
            return FRESH_BANDWIDTH
        passing = self.footprint if var in self.lasting else 3 * size
        if size <= self.machine.l1 and var not in self.constants:
            passing = size
        return bandwidth(
            passing
            if passing < self.machine.l2
            else max(passing / self.machine.threads, self.machine.l2),
            self.machine,
        )


def copy_seconds(nbytes: int, machine: Machine) -> float:
    return (CALL + 2.5 * nbytes / min(bandwidth(2 * nbytes, machine), 64)) / machine.hertz


def dense_schedule(nest: Nest, machine: Machine) -> Schedule:
    if "schedule" not in nest.memo:
        nest.memo["schedule"] = schedule(nest, machine)
    return nest.memo["schedule"]


def flops(nest: Nest) -> int:
    """Elementwise ops count one each, whatever they expand to."""
    return sum(
        math.prod(hint(axis.extent) for axis in (*node.free, *getattr(node, "axes", ())))
        * (len(node.args) if isinstance(node, Reduce) else 1)
        for node in nest.nodes
        if isinstance(node, Apply | Reduce)
    )


class _Part(NamedTuple):
    """A box in numbers: for each axis its extent, its fixed width and what moves it."""

    spans: tuple[tuple[int, int, tuple[tuple[int, int], ...]], ...]
    moved: tuple[int, ...]  # by these axes of the space, the innermost first

    @staticmethod
    @functools.lru_cache(maxsize=1 << 12)
    def of(box: Box, shape: Shape) -> _Part:
        spans = tuple(
            (max(hint(n), 1), hint(s.high - s.low) + 1, tuple((a, abs(c)) for a, c in s.moves))
            for s, n in zip(box, shape, strict=True)
        )
        return _Part(spans, tuple(sorted({a for s in box for a, _ in s.moves}, reverse=True)))

    def extents(self, sizes: Sequence[int]) -> list[int]:
        found = []
        for n, width, moves in self.spans:
            for axis, step in moves:
                width += step * (sizes[axis] - 1)
            found.append(n if width > n else max(width, 1))
        return found


class _Array(NamedTuple):
    part: _Part
    itemsize: int
    visits: float  # how often the nests of one tile go over it
    kind: str  # "read", "written" or "staged"
    touched: int  # the most elements that the whole kernel can meet
    exact: bool  # whether a tile meets all of `part`, which otherwise only bounds it
    readers: _Part  # moved by whatever makes a nest go over it again
    bandwidth: float  # from where it lies when the kernel starts


class _Loops(NamedTuple):
    """The work of a nest that is no packed product."""

    part: _Part
    cycles: float  # for each element of the domain
    repeated: tuple[int, ...]  # axes along which a smaller tile does not shrink an inner reduction
    rank: int
    finish: float  # cycles to add one element of a tile's result to a partial result
    strided: float  # cycles an element if the reduced axes, walked across rows, are long


class _Gemm(NamedTuple):
    part: _Part
    packed: _Part  # the axes that the packed operand spans
    rows: tuple[int, ...]
    column: int
    depth: tuple[int, ...]
    height: int
    lanes: int
    block: tuple[int, int]
    pack_a: float
    pack_b: float

    def walks_rows(self, axis: int) -> bool:
        return len(self.rows) == 1 and (axis, 1) in self.part.spans[self.rows[0]][2]


class Summary(NamedTuple):
    """All that a kernel's cost depends on, so that equal kernels are costed once."""

    space: tuple[int, ...]
    granules: tuple[int, ...]  # blocks are multiples of these; 0 where there can be no loop
    work: tuple[_Loops | _Gemm, ...]
    arrays: tuple[_Array, ...]
    partial_bytes: tuple[int, ...]  # by axis: the size of the results that a loop accumulates


def loopable(nests: Sequence[Nest], roots: Mapping[Var, Alignment], demand: Demand) -> set[int]:
    """The axes of the space along which the roots can be computed a block at a time."""
    allowed: set[int] | None = None
    for nest in nests:
        var = nest.op.result
        if var not in roots:
            continue
        own, read = aligned_box(nest.domain, roots[var]), demand.reads.get(var)
        axes = {
            axis
            for at, axis in enumerate(roots[var])
            if axis is not None
            and at not in nest.serial_axes
            and (read is None or (at < nest.rank and read[at] == own[at]))
        }
        allowed = axes if allowed is None else allowed & axes
    return allowed or set()


def summarize(
    nests: Sequence[Nest],
    roots: Mapping[Var, Alignment],
    space: Shape,
    surroundings: Surroundings,
) -> Summary:
    constants, machine = surroundings.constants, surroundings.machine
    demand = push_demand(nests, roots, space)
    allowed = loopable(nests, roots, demand)
    granules = [int(axis in allowed) for axis in range(len(space))]
    partial_bytes = [0] * len(space)
    extents = tuple(max(hint(n), 1) for n in space)
    work, arrays = [], []
    visits: dict[Var, float] = {}
    touched: dict[Var, int] = {}
    readers: dict[Var, _Part] = {}
    loose: set[Var] = set()
    for nest in nests:
        var, box = nest.op.result, demand.domains[nest.op.result]
        if ("work", box) not in nest.memo:
            nest.memo["work", box] = _work(nest, box, constants, machine), _visits(nest, machine)
        (item, steps), reads = nest.memo["work", box]
        if isinstance(item, _Loops) and item.strided and all(v in demand.domains for v in reads):
            item = item._replace(strided=0.0)  # it reads only what this kernel has just made
        work.append(item)
        for at, step in steps:
            for axis, _ in box[at].moves:
                granules[axis] = math.lcm(granules[axis], step)
        for source, (count, elements) in reads.items():
            visits[source] = visits.get(source, 0) + count
            moved = {*item.part.moved, *readers.get(source, item.part).moved}
            readers[source] = _Part((), tuple(sorted(moved, reverse=True)))
            touched[source] = touched.get(source, 0) + elements
        loose.update(nest.irregular)
        if var in roots:
            for axis in roots[var][nest.rank :]:
                if axis is not None:
                    partial_bytes[axis] += hint(var.type.nbytes)
    for nest in nests:
        var = nest.op.result
        part = _Part.of(demand.domains[var][: nest.rank], nest.domain[: nest.rank])
        kind, size = "written" if var in roots else "staged", var.type.dtype.itemsize
        arrays.append(
            _Array(
                part,
                size,
                1 + visits.pop(var, 0),
                kind,
                1 << 62,
                True,
                part,
                surroundings.bandwidth(var),
            )
        )
    for var, count in visits.items():
        parts = [_Part.of(demand.reads[var], var.type.shape)]
        if len(demand.pieces[var]) > 1:  # they may overlap, as a stencil's do, or lie far apart
            apart = [_Part.of(box, var.type.shape) for box in demand.pieces[var]]
            parts = min(
                parts, apart, key=lambda ps: sum(math.prod(p.extents([4] * len(space))) for p in ps)
            )
        size, rate = var.type.dtype.itemsize, surroundings.bandwidth(var)
        count, most = max(count / len(parts), 1), -(-touched[var] // len(parts))
        arrays += [
            _Array(part, size, count, "read", most, var not in loose, readers[var], rate)
            for part in parts
        ]
    return Summary(extents, tuple(granules), tuple(work), tuple(arrays), tuple(partial_bytes))


def _work(
    nest: Nest, box: Box, constants: Container[Var], machine: Machine
) -> tuple[_Loops | _Gemm, list[tuple[int, int]]]:
    """A nest's work, and the axes of its domain that are best cut in multiples of some step."""
    part = _Part.of(box, nest.domain)
    if nest.kind == "product":
        p = product_of(nest, machine)
        spanned = [axis.position for axis in (*p.outer, p.column, *p.depth)]
        packed = _Part.of(tuple(box[i] for i in spanned), tuple(nest.domain[i] for i in spanned))
        known = isinstance(p.b, Access) and p.b.var in constants and not p.b.args
        gemm = _Gemm(
            part,
            packed,
            tuple(axis.position for axis in p.rows),
            p.column.position,
            tuple(axis.position for axis in p.depth),
            p.height,
            p.lanes,
            (p.block_depth, p.block_width),
            0 if in_place(p) else packing_cycles(p.a, (p.depth[-1], p.rows[-1]), p.lanes, machine),
            0 if known else packing_cycles(p.b, (p.column, p.depth[-1]), p.lanes, machine),
        )
        return gemm, [(p.column.position, p.width)]
    cut = [piece.nest for piece in pieces(nest)] or [nest]
    cycles = sum(dense_schedule(piece, machine).cycles for piece in cut)
    cycles /= math.prod(n for n, _, _ in part.spans)
    nest = max(cut, key=lambda piece: math.prod(map(hint, piece.domain)))
    plan = dense_schedule(nest, machine)
    steps = [
        (level.loops[-1][-1].position, (plan.lanes if level.vector else 1) * level.copies)
        for level in (plan.top, *plan.reductions.values())
        if level.loops and level.loops[-1][-1].position < len(box)
    ]
    own = nest.stores[0].value if nest.kind == "reduce" else None
    inner = [node for node in plan.reductions if node is not own]
    repeated = tuple(
        at
        for at in range(len(box))
        if any(all(axis.position != at for axis in node.free) for node in inner)
    )
    finish = 0.0 if own is None else 2 / plan.lanes if plan.top.vector else 10.0
    across = own is not None and plan.top.vector and hint(nest.op.result.type.nbytes) > 4 * LINE
    across &= any(hint(read.var.type.nbytes) > machine.l2 for read in nest.reads)
    strided = MISS * nest.op.result.type.dtype.itemsize / LINE if across else 0.0
    return _Loops(part, cycles, repeated, nest.rank, finish, strided), steps


def _visits(nest: Nest, machine: Machine) -> dict[Var, tuple[float, int]]:
    """For each array, how often the nest goes over it, and the most elements that it meets."""
    found: dict[Var, tuple[float, int]] = {}
    for read in nest.reads:
        passes = 1
        if nest.kind != "product" and hint(read.var.type.nbytes) > machine.l2 // 2:
            first = min((axis.position for axis in read.free), default=0)
            passes = max(1, math.prod(map(hint, nest.domain[:first])) // 4)
        count, elements = found.get(read.var, (1, 0))
        elements += math.prod(hint(axis.extent) for axis in read.free)
        found[read.var] = max(count, passes), elements
    return found


class _Model:
    """Prices tiles of one kernel."""

    def __init__(self, kernel: Summary, machine: Machine) -> None:
        self.kernel, self.machine = kernel, machine
        self.sizes = [
            min(math.prod(a.part.extents(kernel.space)), a.touched) * a.itemsize
            for a in kernel.arrays
        ]
        self.bytes = sum(
            n for n, a in zip(self.sizes, kernel.arrays, strict=True) if a.kind != "staged"
        )
        self.priced: dict[tuple[int, ...], tuple[float, float, float]] = {}

    def cycles(self, sizes: tuple[int, ...]) -> tuple[float, float, float]:
        """The total, arithmetic and memory cycles, with tiles of these sizes."""
        if sizes not in self.priced:
            self.priced[sizes] = self._price(sizes)
        return self.priced[sizes]

    def _price(self, sizes: tuple[int, ...]) -> tuple[float, float, float]:
        kernel, machine = self.kernel, self.machine
        tiles, exact, changes_by_axis = 1, 1.0, []
        for n, size in zip(kernel.space, sizes, strict=True):
            tiles, exact = tiles * -(-n // size), exact * n / size
            changes_by_axis.append(exact if size < n else 0)
        threads = min(tiles, machine.threads)

        def changes(part: _Part) -> float:
            """How often a part is made anew: each thread makes its own."""
            for axis in part.moved:
                if changes_by_axis[axis]:
                    return max(changes_by_axis[axis], min(threads, exact))
            return threads

        arithmetic = 0.0
        for item in kernel.work:
            extents, count = item.part.extents(sizes), changes(item.part)
            if isinstance(item, _Gemm):
                arithmetic += self._gemm(item, extents, count)
                arithmetic += (
                    item.pack_b * math.prod(item.packed.extents(sizes)) * changes(item.packed)
                )
                continue
            for at in item.repeated:
                extents[at] = item.part.spans[at][0]
            long = math.prod(extents[item.rank :]) > STREAMS
            long &= item.strided * math.prod(extents) / MISS * LINE > machine.l2 // 16
            each = item.cycles + item.strided * long
            cycles = TILE * (tiles > 1) + each * math.prod(extents)
            arithmetic += count * (cycles + item.finish * math.prod(extents[: item.rank]))
        memory = self._traffic(sizes, changes)
        total = max(arithmetic, memory) + OVERLAP * min(arithmetic, memory)
        partial = max(
            [0, *(n for n, c in zip(kernel.partial_bytes, changes_by_axis, strict=True) if c)]
        )
        after = 3 * threads * partial / min(bandwidth(threads * partial, machine), 32)
        # The last tiles leave threads idle, and so does one thread running late.
        share = -(-tiles // threads) / exact + (threads > 1) * 0.04 / exact
        if tiles > 4 * threads:
            share = 1 / threads + (threads > 1) * 0.1 / exact
        return (
            total * share + after + (DISPATCH if threads > 1 else CALL),
            arithmetic * share,
            memory * share,
        )

    def _gemm(self, item: _Gemm, extents: list[int], count: float) -> float:
        m, n = math.prod(extents[i] for i in item.rows), extents[item.column]
        k = math.prod(extents[i] for i in item.depth)
        vectors, repeats = -(-n // item.lanes), math.prod(extents) / (m * n * k)
        # A strip of fewer than four rows waits on latency.
        rows = m + (max(4 - m % item.height, 0) if m % item.height else 0)
        # Two multiply-adds a cycle; each block of the depth loads and stores the tile once.
        cycles = rows * vectors * (0.52 * k + 2.5 * -(-k // item.block[0]))
        cycles += -(-n // item.block[1]) * m * (item.pack_a * k + 10)
        return count * (repeats * cycles + 4 * TILE)

    def _traffic(self, sizes: tuple[int, ...], changes: Callable[[_Part], float]) -> float:
        machine, arrays = self.machine, self.kernel.arrays
        extents = [array.part.extents(sizes) for array in arrays]
        tile_bytes = [
            min(math.prod(e) * array.itemsize, size)
            for e, array, size in zip(extents, arrays, self.sizes, strict=True)
        ]
        reused = sum(n for n, array in zip(tile_bytes, arrays, strict=True) if array.visits > 1)
        near = bandwidth(0.75 * reused + 0.25 * sum(tile_bytes), machine)
        staged = sum(
            n for n, array in zip(tile_bytes, arrays, strict=True) if array.kind == "staged"
        )
        # Tiles that outgrow the last cache are no better than stored values, and add up by thread.
        near /= max(1, staged * machine.threads / last_level(machine))
        looped = [axis for axis, n in enumerate(self.kernel.space) if sizes[axis] < n]
        cycles = 0.0
        for array, box, tile, size in zip(arrays, extents, tile_bytes, self.sizes, strict=True):
            moved = tile * changes(array.readers)
            if array.kind == "staged":
                # A large value that no loop cuts gains nothing, and would hide its producers.
                uncut = tile == size > 2 * machine.l1
                cycles += moved * (array.visits + 2 * uncut) / (array.bandwidth if uncut else near)
                continue
            run = array.itemsize
            for extent, (n, _, _) in zip(box[::-1], array.part.spans[::-1], strict=True):
                run *= extent
                if extent < n:
                    break
            jumps = 1 + RUN / run if run < tile else 1
            again = max(moved - size, 0) * array.exact
            cycles += size * jumps * (1.5 if array.kind == "written" else 1) / array.bandwidth
            # Neighbouring tiles overlap, unless an outer loop starts the whole array over.
            inner = max((axis for axis in looped if axis in array.part.moved), default=0)
            restarts = any(axis < inner and axis not in array.part.moved for axis in looped)
            cycles += again * jumps / bandwidth(size + tile if restarts else tile, machine)
            cycles += (moved if array.exact else size) * (array.visits - 1) * jumps / near
        return cycles

    def blocks(self, axis: int, factor: int) -> Iterator[int]:
        """Ever smaller blocks of an axis, preferring those that divide it."""
        n, granule = self.kernel.space[axis], self.kernel.granules[axis]
        heights = [
            g.height for g in self.kernel.work if isinstance(g, _Gemm) and g.walks_rows(axis)
        ]
        height = max(heights, default=1)  # whole register tiles may beat equal blocks
        trips, last = max(self.machine.threads, 2), n
        while granule and last > granule:
            block = -(-n // (trips * granule)) * granule
            steps = range(block, max(block * 3 // 4, granule) - 1, -granule)[:16]
            block = next((size for size in steps if n % size == 0), block)
            if block < last:
                yield block
                if block > height and block % height and granule == 1:
                    yield block - block % height
            trips, last = trips * factor, min(block, last)

    def improve(self, sizes: tuple[int, ...], axis: int, factor: int) -> tuple[int, ...]:
        best = sizes
        for block in self.blocks(axis, factor):
            tried = (*sizes[:axis], block, *sizes[axis + 1 :])
            if self.cycles(tried)[0] < self.cycles(best)[0] * 0.999:
                best = tried
            elif self.cycles(tried)[1] > self.cycles(best)[0] * 1.5:
                break
        return best

    def search(self, factor: int) -> tuple[int, ...]:
        space = self.kernel.space
        if self.cycles(space)[0] < DISPATCH * 1.5:
            return space
        axes = [axis for axis, n in enumerate(space) if 0 < self.kernel.granules[axis] < n]
        found, leading = [space], space
        for axis in axes:
            found.append(self.improve(space, axis, factor))
            if leading != space:
                found.append(self.improve(leading, axis, factor))
            if self.kernel.granules[axis] == 1:
                leading = (*leading[:axis], 1, *leading[axis + 1 :])
        best = min(found, key=self.cycles)
        for axis in axes if len(axes) > 1 else ():
            best = self.improve(best, axis, factor)
        return best


def kernel_cost(kernel: Summary, machine: Machine, thorough: bool = False) -> Cost:
    """`flops` is left 0: it does not bear on the choice."""
    model = _Model(kernel, machine)
    sizes = model.search(2 if thorough else 4)
    blocks = tuple((axis, size) for axis, size in enumerate(sizes) if size < kernel.space[axis])
    total, arithmetic, memory = (cycles / machine.hertz for cycles in model.cycles(sizes))
    return Cost(blocks, total, arithmetic, memory, 0, model.bytes)
