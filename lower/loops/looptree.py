"""The loop tree of a kernel: its tile loops and, inside them, its scheduled nests."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from saturate.ir.expr import (
    Axis,
    Size,
    Symbol,
    ceil_div,
    hint,
    maximum,
    minimum,
    product,
    substitute,
    variables,
)
from saturate.ir.index import IndexMap, Shape, axes, row_major
from saturate.ir.primitives import identity
from saturate.ir.program import Attrs, Op, Var
from saturate.ir.types import Tensor, Type
from saturate.lower.loops.arguments import InPlace
from saturate.plan.nests.addresses import dense_address, stride
from saturate.plan.nests.demand import Box, Span, push_demand
from saturate.plan.nests.nest import Access, Nest, Reduce, axis_atoms, build_nest, instructions
from saturate.plan.nests.splitting import pieces
from saturate.plan.plan import Kernel
from saturate.plan.scheduling.cost import DISPATCH
from saturate.plan.scheduling.gemm_blocking import product_of
from saturate.plan.scheduling.schedule import Schedule, schedule
from saturate.plan.scheduling.summary import dense_schedule
from saturate.plan.tracker import FusionGroup
from saturate.target.machine import LINE, Machine

TASKS_A_THREAD = 16  # enough to even out a thread that runs late
TILES_A_PARTIAL = 32  # longer runs of additions would lose accuracy
COMBINING = 0.03  # the share of a kernel's time that adding up its partial results may take
NEGLIGIBLE = 0.01  # a share of the work that is too small to repay compiling unrolled loops
MOST_MERGED, MOST_MERGED_INSTRUCTIONS = 8, 800  # in the nests that become one
PREFETCH_BYTES = 2048  # ahead of a stream, enough to cover the latency of memory


class Range(NamedTuple):
    start: Size
    extent: Size
    capacity: Size  # the largest extent in any tile


class TileLoop(NamedTuple):
    counter: Symbol
    trips: Size
    axis: int
    block: int


@dataclass(frozen=True)
class Buffer:
    """Where a value lies if not in its own array: a thread's tile or a task's partial result."""

    place: str  # "tile" or "partial"
    origin: tuple[Size, ...]
    strides: Shape
    offset: Size  # bytes into the thread's or the task's scratch

    @functools.lru_cache(maxsize=1 << 10)  # noqa: B019 (bounded, and buffers are small values)
    def address(self, index: tuple[Size, ...]) -> Size:
        return sum((i - o) * s for i, o, s in zip(index, self.origin, self.strides, strict=True))


@dataclass(frozen=True)
class Stage:
    """A nest over a box. It runs again only when one of the first `depth` tile loops moves on."""

    nest: Nest
    ranges: Mapping[Axis, Range]
    buffers: Mapping[Var, Buffer]
    depth: int
    schedule: Schedule | None  # None for a packed product
    conditions: tuple[Size, ...] = ()  # it is skipped when one is negative
    # Stored past the caches, in calls where the size beside them is not negative.
    streamed: Mapping[Var, Size] = dataclasses.field(default_factory=dict)
    prefetched: tuple[tuple[Access, Size], ...] = ()  # each with how far ahead to fetch it
    in_place: Mapping[Var, InPlace] = dataclasses.field(default_factory=dict)

    def range(self, axis: Axis) -> Range:
        return self.ranges.get(axis) or Range(0, axis.extent, axis.extent)

    def address(self, access: Access) -> Size:
        buffer = self.buffers.get(access.var)
        return buffer.address(access.index) if buffer else dense_address(access)


@dataclass(frozen=True)
class LoopTree:
    """Each task runs `init`, then `stages` on a run of tiles. `finish` follows the last task."""

    loops: tuple[TileLoop, ...]
    tasks: Size  # fewer than `most_tasks` when a call has fewer tiles
    most_tasks: int
    threads: int
    init: tuple[Stage, ...]
    stages: tuple[Stage, ...]
    finish: tuple[Stage, ...]
    tile_bytes: Size
    partial_bytes: Size


def padded(nbytes: Size) -> Size:
    return ceil_div(nbytes, LINE) * LINE


def loop_depth(loops: Sequence[TileLoop], sizes: Sequence[Size]) -> int:
    used = frozenset().union(*map(variables, sizes))
    return max((at + 1 for at, loop in enumerate(loops) if loop.counter in used), default=0)


def build_tree(
    kernel: Kernel,
    machine: Machine,
    streamed: Mapping[Var, Size] | None = None,
    lean: bool = False,
    looped: bool = False,
) -> LoopTree:
    """`streamed` are the roots that nothing will read while they could still be in a cache.

    A `lean` kernel is not unrolled, which compiles faster. A `looped` one is in a loop's body.
    """
    tree = _TreeBuilder(kernel, machine, 1 if lean else 8, looped).build()
    fetched, stages = _prefetches(tree, machine), []
    for at, stage in enumerate(tree.stages):
        targets = {store.target.var for store in stage.nest.stores}
        roots = {var: excess for var, excess in (streamed or {}).items() if var in targets}
        stages.append(
            dataclasses.replace(stage, streamed=roots, prefetched=tuple(fetched.get(at, ())))
        )
    return dataclasses.replace(tree, stages=tuple(stages))


def _prefetches(tree: LoopTree, machine: Machine) -> dict[int, list[tuple[Access, Size]]]:
    """Each large array is fetched ahead by the slowest stage that touches it, at its foremost
    access. That includes results: a store waits for its cache line as a load does."""
    best: dict[Var, tuple[tuple[float, int, int], Access, Size]] = {}
    for at, stage in enumerate(tree.stages):
        if not stage.schedule or not tree.loops:
            continue
        counter, starts = tree.loops[-1].counter, {a: r.start for a, r in stage.ranges.items()}
        ends = {a: r.start + r.capacity - 1 for a, r in stage.ranges.items()}
        targets = [store.target for store in stage.nest.stores]
        for access in (*stage.nest.reads, *targets):
            var = access.var
            if var in stage.buffers or access.indirect or hint(var.type.nbytes) < 2 * machine.l2:
                continue
            first = substitute(stage.address(access), starts)
            step = stride(first, counter)
            if step is None or hint(step) <= 0:
                continue
            least, most = (n // access.dtype.itemsize for n in (PREFETCH_BYTES, machine.l2 // 8))
            ahead = step if least <= hint(step) <= most else least
            if access in targets:
                if hint(substitute(stage.address(access), ends) - first) >= hint(step):
                    continue  # tiles interleave, so what lies ahead may be another thread's
                ahead = least
            rank = stage.schedule.cycles, at, hint(first)
            if var not in best or rank >= best[var][0]:
                best[var] = rank, access, ahead
    found: dict[int, list[tuple[Access, Size]]] = {}
    for (_, at, _), access, ahead in best.values():
        found.setdefault(at, []).append((access, ahead))
    return found


def _work(nest: Nest) -> int:
    """Roughly the instructions that it runs, on single elements."""
    return hint(product(nest.domain)) + sum(
        instructions(node) * math.prod(hint(axis.extent) for axis in node.free)
        for node in nest.nodes
    )


class _TreeBuilder:
    def __init__(self, kernel: Kernel, machine: Machine, most_copies: int, looped: bool) -> None:
        self.most_copies = most_copies
        self.pattern: FusionGroup = kernel.pattern
        self.negligible = NEGLIGIBLE * max(map(_work, self.pattern.nests))
        self.machine, self.seconds = machine, kernel.seconds
        self.tile = [Range(0, n, n) for n in self.pattern.space]
        self.loops: list[TileLoop] = []
        for axis, block in self.pattern.blocks:
            n = self.pattern.space[axis]
            trips, step = (
                (ceil_div(n, block), block) if self.loops or looped else self.shared_out(n, block)
            )
            counter = Symbol(f"@{axis}", 0, trips - 1, 0)
            self.loops.append(TileLoop(counter, trips, axis, block))
            start = counter.expr * step
            self.tile[axis] = Range(start, minimum(step, n - start), block)
        self.demand = push_demand(self.pattern.nests, self.pattern.roots, self.pattern.space)
        self.buffers: dict[Var, Buffer] = {}

    def shared_out(self, n: Size, block: int) -> tuple[Size, Size]:
        """The trips and the step of the outermost loop. Few and costly tiles of a size that
        varies are made equal at run time, so that no thread is left without one."""
        threads = self.machine.threads
        few = threads > 1 and block > 1 and hint(ceil_div(n, block)) <= 4 * threads
        if isinstance(n, int) or not few or self.seconds * self.machine.hertz < 40 * DISPATCH:
            return ceil_div(n, block), block
        step = maximum(ceil_div(n, maximum(ceil_div(n, block * threads), 1) * threads), 1)
        return ceil_div(n, minimum(step, block)), minimum(step, block)

    def range(self, span: Span, n: Size) -> Range:
        if n == 1:
            return Range(0, 1, 1)
        low, high, capacity = span.low, span.high, span.high - span.low + 1
        for axis, step in span.moves:
            start, extent, most = self.tile[axis]
            low += step * (start if step > 0 else start + extent - 1)
            high += step * (start + extent - 1 if step > 0 else start)
            capacity += abs(step) * (most - 1)
        if span.moves == () or span.low != 0 or span.high != 0 or not self.spans_exactly(span, n):
            low, high = maximum(low, 0), minimum(high, n - 1)
            return Range(low, maximum(high - low + 1, 0), maximum(minimum(capacity, n), 0))
        return self.tile[span.moves[0][0]]

    def spans_exactly(self, span: Span, n: Size) -> bool:
        (axis, step), *others = span.moves
        return not others and step == 1 and self.pattern.space[axis] == n

    def ranges(self, box: Box, shape: Shape) -> list[Range]:
        return [self.range(span, n) for span, n in zip(box, shape, strict=True)]

    def stage(self, nest: Nest, ranges: Sequence[Range], buffers: Mapping[Var, Buffer]) -> Stage:
        by_axis = {a: ranges[a.position] for a in axis_atoms(axes(nest.domain))}
        depth = loop_depth(self.loops, [e for r in ranges for e in r[:2]])
        stage = Stage(nest, by_axis, buffers, depth, None)
        if nest.kind == "product":
            return stage
        plan = schedule(
            nest,
            self.machine,
            lambda axis: stage.range(axis).extent,
            stage.address,
            1 if _work(nest) < self.negligible else self.most_copies,
        )
        return dataclasses.replace(stage, schedule=plan)

    def stages(self, nest: Nest) -> list[Stage]:
        """One for each piece of the nest, over the part of it that lies in the tile."""
        box, found = self.box(nest), []
        for piece, at, first, n in pieces(nest):
            start, extent, capacity = box[at]
            if piece.domain[at] != n and (start, extent) != (0, n):
                break  # a short axis was written out, but tiles cut it
            low, high = maximum(start, first), minimum(start + extent, first + n)
            part = Range(low - first, maximum(high - low, 0), minimum(capacity, n))
            stage = self.stage(piece, [*box[:at], part, *box[at + 1 :]], self.buffers)
            depth = loop_depth(self.loops, [e for r in box for e in r[:2]])
            found.append(dataclasses.replace(stage, depth=depth, conditions=(high - low - 1,)))
        return found or [self.stage(nest, box, self.buffers)]

    def build(self) -> LoopTree:
        looped = {loop.axis for loop in self.loops}
        tile_bytes: Size = 0
        partial_bytes: Size = 0
        nests = self.merged_nests()
        partials = []
        for nest in nests:
            for store in nest.stores:
                var, rank = (
                    store.target.var,
                    len(store.target.index) if nest.kind == "reduce" else nest.rank,
                )
                if var not in self.pattern.roots:
                    box = self.ranges(self.demand.domains[var][:rank], var.type.shape)
                    shape = tuple(r.capacity for r in box)
                    origin = tuple(r.start for r in box)
                    self.buffers[var] = Buffer("tile", origin, row_major(shape), tile_bytes)
                    tile_bytes += padded(product(shape) * var.type.dtype.itemsize)
                elif not looped.isdisjoint(self.pattern.roots[var][rank:]):
                    assert isinstance(store.value, Reduce)
                    partials.append((var, store.value.combine))
                    shape = var.type.shape
                    origin = (0,) * len(shape)
                    self.buffers[var] = Buffer("partial", origin, row_major(shape), partial_bytes)
                    partial_bytes += padded(var.type.nbytes)
        stages = [stage for nest in nests for stage in self.stages(nest)]
        tiles = max(1, hint(product(loop.trips for loop in self.loops)))
        threads = min(self.machine.threads, tiles)
        most = self.tasks(self.runs(stages, threads), threads, hint(partial_bytes))
        tasks = maximum(minimum(most, product(loop.trips for loop in self.loops)), 1)
        return LoopTree(
            tuple(self.loops),
            tasks,
            most,
            threads,
            tuple(self.init(var, combine) for var, combine in partials),
            tuple(stages),
            tuple(self.finish(var, combine, tasks, partial_bytes) for var, combine in partials),
            tile_bytes,
            partial_bytes,
        )

    def runs(self, stages: Sequence[Stage], threads: int) -> int:
        """How many runs of tiles can be shared out without repeating much hoisted work."""
        trips = [max(hint(loop.trips), 1) for loop in self.loops]
        work = [0.0] * (len(trips) + 1)  # of one pass, by depth
        for stage in stages:
            if stage.schedule:
                work[stage.depth] += stage.schedule.cycles
            else:
                terms = math.prod(hint(r.capacity) for r in stage.ranges.values())
                work[stage.depth] += terms / product_of(stage.nest, self.machine).lanes / 2
        for depth in range(1, len(trips)):
            if work[depth] > sum(work[depth + 1 :]):  # more than the tile that a thief would save
                return max(math.prod(trips[:depth]), threads)
        return math.prod(trips)

    def tasks(self, tiles: int, threads: int, partial_bytes: int) -> int:
        """Fixed with the plan, so that partial sums always combine in the same order."""
        each = int(self.seconds * self.machine.hertz / (2 * DISPATCH)) if threads > 1 else 1
        tasks = threads * min(max(each, 1), TASKS_A_THREAD)
        if partial_bytes:
            fitting = max(self.machine.l2 // 8 // partial_bytes // threads, 1) * threads
            # One thread adds the partial results up, and fetches most from other cores' caches.
            cycles = COMBINING * self.seconds * self.machine.hertz
            repaid = max(int(cycles * self.machine.memory_bandwidth / partial_bytes / threads), 1)
            tasks = min(max(min(tasks, repaid * threads), tiles // TILES_A_PARTIAL), fitting)
        return min(tasks, tiles)

    def whole(self, op: Op, inlined: Mapping[Var, Op], buffers: Mapping[Var, Buffer]) -> Stage:
        nest = build_nest([op], inlined.get)
        return self.stage(nest, [Range(0, n, n) for n in nest.domain], buffers)

    def init(self, var: Var, combine: str) -> Stage:
        value = Tensor(np.asarray(identity(combine, var.type.dtype)))
        start = Op("constant", (), (Var(value.type),), Attrs({"value": value}))
        fill = Op("view", start.results, (var,), Attrs({"map": IndexMap(var.type.shape, ())}))
        return self.whole(fill, {start.result: start}, self.buffers)

    def finish(self, var: Var, combine: str, tasks: Size, partial_bytes: Size) -> Stage:
        dtype, shape = var.type
        parts = Var(Type(dtype, (tasks, *shape)), "partials")
        strides = (partial_bytes // dtype.itemsize, *row_major(shape))
        buffer = Buffer("partial", (0,) * len(strides), strides, self.buffers[var].offset)
        op = Op("reduce", (parts,), (var,), Attrs({"combine": combine, "axes": (0,)}))
        return self.whole(op, {}, {parts: buffer})

    def merged_nests(self) -> list[Nest]:
        """Neighbours over the same box become one nest, which shares their loads and values."""
        groups: list[list[Nest]] = []
        for nest in self.pattern.nests:
            if nest.kind == "reduce" and self.join_sibling(groups, nest):
                continue
            if groups[1:] and self.only_separates(groups[-2], groups[-1], nest):
                groups[-2:] = groups[-1], groups[-2]
            if groups and len(groups[-1]) < MOST_MERGED and self.joins(groups[-1], nest):
                groups[-1].append(nest)
            else:
                groups.append([nest])
        nests = [
            build_nest([n.op for n in group], self.pattern.inlined.get) if group[1:] else group[0]
            for group in groups
        ]
        needed = {*self.pattern.roots, *(read.var for nest in nests for read in nest.reads)}
        return [
            dataclasses.replace(nest, stores=[s for s in nest.stores if s.target.var in needed])
            for nest in nests
        ]

    def join_sibling(self, groups: list[list[Nest]], nest: Nest) -> bool:
        """Add a reduction to an earlier group that walks the same array, if there is one.

        The groups in between that it needs move ahead of that one.
        """
        rank = max((len(read.free) for read in nest.reads), default=0)
        walked = {read.var for read in nest.reads if len(read.free) == rank}
        needs, ahead, behind = {read.var for read in nest.reads}, [], list[list[Nest]]()
        for at, group in reversed(list(enumerate(groups))):
            reads = {read.var for member in group for read in member.reads}
            if any(member.op.result in needs for member in group):
                ahead.append(group)
                needs |= reads
            elif reads & walked and len(group) < MOST_MERGED and self.joins(group, nest):
                groups[at:] = [*ahead[::-1], [*group, nest], *behind[::-1]]
                return True
            else:
                behind.append(group)
        return False

    def only_separates(self, first: list[Nest], second: list[Nest], nest: Nest) -> bool:
        """Whether `second` may go before `first`, which `nest` can then join."""
        made = {member.op.result for member in first}
        return (
            all(member.op.result not in self.pattern.roots for member in second)
            and made.isdisjoint(read.var for member in second for read in member.reads)
            and not self.joins(second, nest)
            and self.joins(first, nest)
        )

    def joins(self, group: list[Nest], nest: Nest) -> bool:
        last = group[-1]
        if nest.kind not in ("map", "reduce") or "update" in (nest.op.name, last.op.name):
            return False
        if last.domain != nest.domain or self.box(last) != self.box(nest):
            return False
        maps = {member.op.result for member in group if member.kind == "map"}
        if last.kind == "map" and nest.kind == "reduce":
            # Its loops must visit every element of the maps, in their own order.
            walked = {axis.position for axis in nest.stores[0].value.free}
            whole = walked == {a.position for a in axis_atoms(axes(nest.domain)[: nest.rank])}
            cut = any(map(pieces, (*group, nest)))
            if cut or not whole or not maps & {read.var for read in nest.reads}:
                return False
        elif (last.kind, last.rank) != (nest.kind, nest.rank) or maps and nest.kind == "reduce":
            return False
        elif nest.kind == "reduce":
            # Sums down columns and along rows need different loops, or one would be gathered.
            ours, theirs = (dense_schedule(n, self.machine).top.vector for n in (last, nest))
            if ours != theirs:
                return False
        members = {member.op.result for member in group}
        return sum(n.instructions for n in (*group, nest)) < MOST_MERGED_INSTRUCTIONS and all(
            read.var in maps and read.index == axes(nest.domain) and not read.guards
            for read in nest.reads
            if read.var in members
        )

    def box(self, nest: Nest) -> list[Range]:
        return self.ranges(self.demand.domains[nest.op.result], nest.domain)
