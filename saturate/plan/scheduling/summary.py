"""A kernel in numbers: its work and its arrays, as they grow with the size of a tile."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from saturate.ir.expr import hint
from saturate.ir.index import Shape
from saturate.ir.program import Var
from saturate.plan.nests.demand import Alignment, Box, Demand, aligned_box, push_demand
from saturate.plan.nests.nest import Apply, Nest, Reduce
from saturate.plan.nests.splitting import pieces
from saturate.plan.scheduling.bandwidth import Surroundings
from saturate.plan.scheduling.gemm_blocking import in_place, packing_cycles, product_of, widening
from saturate.plan.scheduling.schedule import MISS, Schedule, schedule
from saturate.target.machine import LINE, Machine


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


class Part(NamedTuple):
    """A box in numbers: for each axis its extent, its fixed width and what moves it."""

    spans: tuple[tuple[int, int, tuple[tuple[int, int], ...]], ...]
    moved: tuple[int, ...]  # by these axes of the space, the innermost first

    @staticmethod
    @functools.lru_cache(maxsize=1 << 12)
    def of(box: Box, shape: Shape) -> Part:
        spans = tuple(
            (max(hint(n), 1), hint(s.high - s.low) + 1, tuple((a, abs(c)) for a, c in s.moves))
            for s, n in zip(box, shape, strict=True)
        )
        return Part(spans, tuple(sorted({a for s in box for a, _ in s.moves}, reverse=True)))

    def extents(self, sizes: Sequence[int]) -> list[int]:
        found = []
        for n, width, moves in self.spans:
            for axis, step in moves:
                width += step * (sizes[axis] - 1)
            found.append(n if width > n else max(width, 1))
        return found


class Traffic(NamedTuple):
    part: Part
    itemsize: int
    visits: float  # how often the nests of one tile go over it
    kind: str  # "read", "written" or "staged"
    touched: int  # the most elements that the whole kernel can meet
    exact: bool  # whether a tile meets all of `part`, which otherwise only bounds it
    readers: Part  # moved by whatever makes a nest go over it again
    bandwidth: float  # from where it lies when the kernel starts


class Loops(NamedTuple):
    """The work of a nest that is no packed product."""

    part: Part
    cycles: float  # for each element of the domain
    repeated: tuple[int, ...]  # axes along which a smaller tile does not shrink an inner reduction
    rank: int
    finish: float  # cycles to add one element of a tile's result to a partial result
    strided: float  # cycles an element if the reduced axes, walked across rows, are long


class Gemm(NamedTuple):
    part: Part
    packed: Part  # the axes that the packed operand spans
    rows: tuple[int, ...]
    column: int
    depth: tuple[int, ...]
    height: int
    lanes: int
    block: tuple[int, int]
    pack_a: float
    pack_b: float
    pace: float  # cycles for one multiply-add of vectors

    def walks_rows(self, axis: int) -> bool:
        return len(self.rows) == 1 and (axis, 1) in self.part.spans[self.rows[0]][2]


class Summary(NamedTuple):
    """All that a kernel's cost depends on, so that equal kernels are costed once."""

    space: tuple[int, ...]
    granules: tuple[int, ...]  # blocks are multiples of these; 0 where there can be no loop
    work: tuple[Loops | Gemm, ...]
    arrays: tuple[Traffic, ...]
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
    readers: dict[Var, Part] = {}
    loose: set[Var] = set()
    walked: dict[object, set[Var]] = {}  # the arrays that sibling sums read in their shared loops
    for nest in nests:
        var, box = nest.op.result, demand.domains[nest.op.result]
        if ("work", box) not in nest.memo:
            nest.memo["work", box] = _work(nest, box, constants, machine), _visits(nest, machine)
        (item, steps), reads = nest.memo["work", box]
        if isinstance(item, Loops) and item.strided and all(v in demand.domains for v in reads):
            item = item._replace(strided=0.0)  # it reads only what this kernel has just made
        shared: set[Var] = set()
        if isinstance(item, Loops) and nest.kind == "reduce":
            shared = walked.setdefault((nest.domain, nest.rank, box), set())
            if not shared.isdisjoint(reads):
                item = item._replace(strided=0.0)
        work.append(item)
        for at, step in steps:
            for axis, _ in box[at].moves:
                granules[axis] = math.lcm(granules[axis], step)
        for source, (count, elements) in reads.items():
            visits[source] = visits.get(source, 0) + count * (source not in shared)
            moved = {*item.part.moved, *readers.get(source, item.part).moved}
            readers[source] = Part((), tuple(sorted(moved, reverse=True)))
            touched[source] = touched.get(source, 0) + elements
        shared.update(reads)
        loose.update(nest.irregular)
        if var in roots:
            for axis in roots[var][nest.rank :]:
                if axis is not None:
                    partial_bytes[axis] += hint(var.type.nbytes)
    for nest in nests:
        var = nest.op.result
        part = Part.of(demand.domains[var][: nest.rank], nest.domain[: nest.rank])
        kind, size = "written" if var in roots else "staged", var.type.dtype.itemsize
        arrays.append(
            Traffic(
                part,
                size,
                1 + visits.pop(var, 0),
                kind,
                touched=1 << 62,  # no bound beyond its part
                exact=True,
                readers=part,
                bandwidth=surroundings.bandwidth(var),
            )
        )
    for var, count in visits.items():
        parts = [Part.of(demand.reads[var], var.type.shape)]
        if len(demand.pieces[var]) > 1:  # they may overlap, as a stencil's do, or lie far apart
            apart = [Part.of(box, var.type.shape) for box in demand.pieces[var]]
            parts = min(
                parts, apart, key=lambda ps: sum(math.prod(p.extents([4] * len(space))) for p in ps)
            )
        size, rate = var.type.dtype.itemsize, surroundings.bandwidth(var)
        count, most = max(count / len(parts), 1), -(-touched[var] // len(parts))
        arrays += [
            Traffic(part, size, count, "read", most, var not in loose, readers[var], rate)
            for part in parts
        ]
    return Summary(extents, tuple(granules), tuple(work), tuple(arrays), tuple(partial_bytes))


def _work(
    nest: Nest, box: Box, constants: Container[Var], machine: Machine
) -> tuple[Loops | Gemm, list[tuple[int, int]]]:
    """A nest's work, and the axes of its domain that are best cut in multiples of some step."""
    part = Part.of(box, nest.domain)
    if nest.kind == "product":
        p = product_of(nest, machine)
        spanned = [axis.position for axis in (*p.outer, p.column, *p.depth)]
        packed = Part.of(tuple(box[i] for i in spanned), tuple(nest.domain[i] for i in spanned))
        read = widening(p.b)[0]
        known = read is not None and read.var in constants and not read.args
        gemm = Gemm(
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
            1.2 if p.in_pairs else 0.52,  # two a cycle; in pairs, each takes four instructions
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
    if plan.top.rows > 1:
        steps.append((plan.top.loops[-2][-1].position, plan.top.rows))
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
    return Loops(part, cycles, repeated, nest.rank, finish, strided), steps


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
