"""Orders a nest's loops, and picks those to vectorize and unroll, by predicted cycles."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from saturate.ir.expr import Axis, Size, hint
from saturate.ir.index import axes
from saturate.ir.program import Var
from saturate.plan.nests.addresses import by_lane, dense_address, lane_offsets, stride
from saturate.plan.nests.nest import (
    Access,
    Apply,
    Constant,
    Indexed,
    Nest,
    NestValue,
    Position,
    Reduce,
    axis_atoms,
    instructions,
    reachable,
)
from saturate.plan.nests.op_costs import work
from saturate.target.machine import LINE, Machine

Group = tuple[Axis, ...]  # adjacent axes that every access walks as one
ALIASING = 1024  # rows a multiple of this apart, one to a lane, evict each other from the cache
ADD_LATENCY = 3.5
STREAMS = 8  # rows that can be walked side by side before the prefetchers lose track
MISS = 12  # cycles for a cache line that was not prefetched, with several misses in flight
UNROLLED_INSTRUCTIONS = 160  # the most that unrolling a short axis may grow a loop's body to


class Level(NamedTuple):
    """The loops over a nest's elements, or over one reduction's axes, outermost first.

    The innermost loop runs `copies` trips at once, each a vector if `vector`. The loop around it
    runs `rows` trips at once, so that a transposed array is read in blocks.
    """

    loops: tuple[Group, ...]
    unrolled: tuple[Axis, ...]
    vector: bool
    copies: int
    rows: int = 1


@dataclass(frozen=True)
class Schedule:
    lanes: int
    top: Level
    reductions: dict[Reduce, Level]
    cycles: float


def lanes_for(nodes: Sequence[NestValue], machine: Machine) -> int:
    """As many as fit a register at the widest type; a complex number is two reals."""
    sizes = [
        n.dtype.itemsize // (1 + (n.dtype.kind == "c"))
        for n in nodes
        if not isinstance(n, Position)
    ]
    floats = [4 for n in nodes if n.dtype.kind == "f"]  # float16 is computed in float32
    return machine.vector_bytes // max([1, *sizes, *floats])


def widest_record(lanes: int, machine: Machine) -> int:
    """The longest stride at which shuffling whole vectors beats moving each lane alone."""
    return max(4, min(lanes // 2 + 1, 9)) if machine.vector_bytes == 64 else 4


def schedule(
    nest: Nest,
    machine: Machine,
    extent: Callable[[Axis], Size] = lambda axis: axis.extent,
    address: Callable[[Access], Size] = dense_address,
    most_copies: int = 8,
) -> Schedule:
    """The best schedule for a box of the nest's domain, given how its arrays are laid out."""
    return _Scheduler(nest, machine, extent, address, most_copies).best()


class _Context(NamedTuple):
    """The loops around a node, with the trips of each and of all those outside it."""

    loops: tuple[tuple[Group, float], ...] = ()
    unrolled: tuple[tuple[Axis, int], ...] = ()
    vector: Axis | None = None
    rows: tuple[Axis, int] | None = None
    copies: tuple[int, ...] = ()  # the trips of each loop that run at once

    def around(self, node: NestValue) -> _Context:
        """The loops that `node` cannot be hoisted out of."""
        depth = len(self.loops)
        while depth and node.free.isdisjoint(self.loops[depth - 1][0]):
            depth -= 1
        unrolled = tuple(item for item in self.unrolled if item[0] in node.free)
        vector = self.vector if self.vector in node.free else None
        return _Context(self.loops[:depth], unrolled, vector, self.rows, self.copies[:depth])

    @property
    def trips(self) -> float:
        return (self.loops[-1][1] if self.loops else 1) * math.prod(n for _, n in self.unrolled)


class _Scheduler:
    def __init__(
        self,
        nest: Nest,
        machine: Machine,
        extent: Callable[[Axis], Size],
        address: Callable[[Access], Size],
        most_copies: int,
    ) -> None:
        self.most_copies = most_copies
        self.nest, self.machine, self.extent = nest, machine, extent
        self.targets = [store.target for store in nest.stores]
        self.streams, self.sums = len(nest.reads), _sums_in_one_loop(nest)
        self.lanes = lanes_for([*nest.nodes, *self.targets], machine)
        self.record = widest_record(self.lanes, machine)
        self.addresses = {access: address(access) for access in (*nest.reads, *self.targets)}
        indexed = [n for n in (*nest.nodes, *self.targets) if isinstance(n, Indexed)]
        self.expressions = {
            *self.addresses.values(),
            *(e for n in indexed for e in n.guards + (() if isinstance(n, Access) else n.index)),
        }

    def best(self) -> Schedule:
        nest = self.nest
        outer = axis_atoms(axes(nest.domain)[: nest.rank])
        serial = [axis for axis in outer if axis.position in nest.serial_axes]
        inner = serial if nest.kind == "scan" else []
        stores = [store for store in nest.stores if store not in nest.inner_stores]
        roots = [node for store in stores for node in (store.value, store.target)]
        found = []
        for level in self.levels([a for a in outer if a not in inner], nest.nodes, serial, True):
            context = self.enter(_Context(), level)
            context = self.enter(context, Level(tuple((a,) for a in inner), (), False, 1))
            levels: dict[Reduce, Level] = {}
            cycles = self.price(roots, context, set(), levels)
            if nest.kind == "scan":
                cycles = max(cycles, context.trips * ADD_LATENCY / level.copies)
            found.append(Schedule(self.lanes, level, levels, cycles))
        return min(found, key=lambda s: s.cycles)

    def groups(self, over: Sequence[Axis], serial: Sequence[Axis]) -> list[Group]:
        groups: list[Group] = []
        for axis in over:
            if self.extent(axis) == 1:
                continue
            joins = groups and (axis in serial) == (groups[-1][-1] in serial)
            if joins and self.contiguous(groups[-1][-1], axis):
                groups[-1] += (axis,)
            else:
                groups.append((axis,))
        return groups

    def contiguous(self, outer: Axis, inner: Axis) -> bool:
        for e in self.expressions:
            step = stride(e, inner)
            if step is None or stride(e, outer) != step * self.extent(inner):
                return False
        # A reduction that varies along `outer` alone may have `inner` for an axis of its own.
        sums = (node for node in self.nest.nodes if isinstance(node, Reduce))
        return all((outer in node.free) == (inner in node.free) for node in sums)

    def size(self, group: Group) -> int:
        return max(1, math.prod(hint(self.extent(axis)) for axis in group))

    def levels(
        self,
        over: Sequence[Axis],
        body: Sequence[NestValue],
        serial: Sequence[Axis],
        top: bool,
        jammed: int = 1,
    ) -> Iterator[Level]:
        """The candidates, the scalar one last. `jammed` copies of them run side by side."""
        groups, weight = self.groups(over, serial), max(1, _code_size(body))
        reduces = any(isinstance(node, Reduce) for node in body)
        for vector in [*(g for g in groups[::-1] if g[-1] not in serial), None]:
            loops, grown = [g for g in groups if g != vector], weight
            unrolled: list[Axis] = []
            while loops and len(loops[-1]) == 1 and loops[-1][0] not in serial:
                n = self.extent(loops[-1][0])
                limit = self.record if top and vector else 4 if top or vector or jammed > 2 else 32
                if not isinstance(n, int) or not 0 < n <= limit:
                    break
                if top and vector and not reduces and n != loops[-1][0].extent:
                    break  # the rows of a tile, which are written faster one after another
                if grown * n > UNROLLED_INSTRUCTIONS * (4 if n <= 4 else 1):
                    break
                unrolled.insert(0, loops.pop()[0])
                grown *= n
            copies = 1
            if vector:
                loops.append(vector)
                copies = self.copies(grown, top, reduces)
                if copies > 2 and self.spills(vector[-1], bool(unrolled), reduces):
                    copies = 2
                while copies > 1 and copies * self.lanes > self.size(vector):
                    copies //= 2
            elif top and loops and grown <= 24 and (reduces or self.nest.kind == "scan"):
                copies = 4 if self.size(loops[-1]) >= 4 else 1
                copies = min(copies, 2) if 8 * self.sums > self.machine.vector_registers else copies
            yield Level(
                tuple(loops), tuple(unrolled), vector is not None, min(copies, self.most_copies)
            )
            if vector and self.nest.kind == "map" and not (reduces or unrolled):
                yield from self.turned(loops[:-1], vector, weight)
            if top and reduces and not (vector or unrolled or serial) and grown <= 24:
                yield from self.side_by_side(loops, min(copies, self.most_copies))

    def side_by_side(self, loops: Sequence[Group], copies: int) -> Iterator[Level]:
        """The candidate that unrolls a short outer axis, so that its sums share their loads."""
        for axis, *rest in loops[:-1]:
            if not rest and isinstance(n := self.extent(axis), int) and 0 < n <= 4:
                others = tuple(group for group in loops if group != (axis,))
                yield Level(others, (axis,), False, min(copies, 12 // n))
                return

    def spills(self, vector: Axis, unrolled: bool, reduces: bool) -> bool:
        """Whether four copies outgrow 16 registers, as they do with many loads or with shuffles."""
        if self.machine.vector_registers > 16:
            return False
        if unrolled or self.streams > 6:
            return True
        return not reduces and any(
            stride(address, vector, self.lanes) not in (0, 1)
            or any(vector in arg.free for arg in access.args)
            for access, address in self.addresses.items()
        )

    def turned(self, others: Sequence[Group], vector: Group, weight: int) -> Iterator[Level]:
        """The candidate that walks several rows at once, if it reads some array transposed."""
        for group in others:
            if any(self.turns(read, vector[-1], group[-1]) for read in self.nest.reads):
                rows = min(self.lanes, 16)
                while rows > 1 and (
                    rows * weight > 2 * UNROLLED_INSTRUCTIONS or rows > self.size(group)
                ):
                    rows //= 2
                if rows > 1 and self.size(vector) >= self.lanes:
                    yield Level(
                        (*(g for g in others if g != group), group, vector), (), True, 1, rows
                    )
                return

    def turns(self, read: Access, vector: Axis, row: Axis) -> bool:
        if read in self.targets or read.guards or read.indirect or read.dtype.kind in "bc":
            return False
        along, down = (stride(self.addresses[read], axis) for axis in (vector, row))
        return down == 1 and along is not None and abs(hint(along)) > self.record

    def copies(self, weight: int, top: bool, reduces: bool) -> int:
        """Enough independent vectors to hide latency, while they still fit the registers."""
        if top and reduces:
            return 8 if weight <= 5 else 4 if weight <= 60 else 2 if weight <= 160 else 1
        # Long chains of arithmetic gain most; many streams of loads crowd each other out.
        return 4 if weight <= 240 and self.streams <= 8 else 2 if weight <= 480 else 1

    def enter(self, context: _Context, level: Level) -> _Context:
        loops = list(context.loops)
        for group in level.loops:
            trips = self.size(group)
            if level.vector and group is level.loops[-1]:
                trips = -(-trips // self.lanes)
            loops.append((group, trips * (loops[-1][1] if loops else 1)))
        unrolled = tuple((axis, hint(self.extent(axis))) for axis in level.unrolled)
        vector = level.loops[-1][-1] if level.vector else context.vector
        rows = (level.loops[-2][-1], level.rows) if level.rows > 1 else None
        copies = [level.copies if group is level.loops[-1] else 1 for group in level.loops]
        return _Context(
            tuple(loops),
            context.unrolled + unrolled,
            vector,
            rows or context.rows,
            (*context.copies, *copies),
        )

    def price(
        self,
        roots: Sequence[NestValue],
        context: _Context,
        seen: set[NestValue],
        levels: dict[Reduce, Level],
    ) -> float:
        total, pending = 0.0, list(roots)
        contexts: dict[frozenset[Axis], tuple[_Context, float]] = {}
        while pending:
            node = pending.pop()
            if node in seen or isinstance(node, Constant):
                continue
            seen.add(node)
            if node.free not in contexts:
                around = context.around(node)
                contexts[node.free] = around, around.trips
            around, trips = contexts[node.free]
            if isinstance(node, Reduce):
                total += self.price_reduction(node, around, seen, levels)
            else:
                total += trips * self.cycles(node, around)
                pending += node.args
        return total

    def price_reduction(
        self,
        node: Reduce,
        around: _Context,
        seen: set[NestValue],
        levels: dict[Reduce, Level],
    ) -> float:
        stores = self.nest.inner_stores if node is self.nest.stores[-1].value else []
        body = [*node.args, *(x for store in stores for x in (store.value, store.target))]
        chains = math.prod(around.copies) * math.prod(n for _, n in around.unrolled)
        options = list(self.levels(node.axes, reachable(body), (), False, chains))
        # Sums that share their loops must also share the registers, with what they load.
        most = min(8, self.machine.vector_registers // (2 * self.sums)) // chains
        found = []
        for level in options[-1:] if around.vector else options:
            level = level._replace(copies=max(1, min(level.copies, most)))
            inside, visited, chosen = self.enter(around, level), set(seen), {node: level}
            cycles = self.price(body, inside, visited, chosen)
            cycles += inside.trips * (0.5 if node.combine == "add" else 1.0)
            if level.loops and node.dtype.kind == "f":
                cycles = max(cycles, inside.trips * ADD_LATENCY / (chains * level.copies))
            cycles += around.trips * (2 * bool(level.loops) + 6 * level.vector)
            found.append((cycles, visited, chosen))
        cycles, visited, chosen = min(found, key=lambda option: option[0])
        seen |= visited
        levels.update(chosen)
        return cycles

    def in_long_reduction(self, around: _Context) -> bool:
        """Whether the innermost loop is a long reduction, and each lane has a sum of its own."""
        group = around.loops[-1][0] if around.loops else ()
        if not group or group[-1] == around.vector or self.nest.kind == "scan":
            return False
        return group[-1].position >= self.nest.rank and self.size(group) > ALIASING

    def cycles(self, node: NestValue, around: _Context) -> float:
        """For one evaluation, which is of a vector if the node varies along the vector axis."""
        lanes = self.lanes if around.vector else 1
        if isinstance(node, Apply):
            cost = work(node.name, tuple(arg.dtype for arg in node.args), node.attrs)
            if node.dtype.kind in "iu" and cost.lane_cycles and isinstance(node.args[-1], Constant):
                return cost.vector_cycles + 3  # dividing by a constant takes two multiplications
            return cost.per_vector(self.machine) + cost.lane_cycles * lanes
        if not isinstance(node, Access):
            return 1.0
        address, size = self.addresses[node], node.dtype.itemsize
        cycles = (1.0 if node in self.targets else 0.55) + bool(node.guards)
        if around.vector:
            step = stride(address, around.vector, self.lanes)
            if any(around.vector in arg.free for arg in node.args):
                return cycles * lanes + 2.0 * lanes
            if step is None:
                offsets = lane_offsets(*by_lane(address, around.vector, lanes))
                close = offsets and max(offsets) - min(offsets) < 2 * lanes
                return cycles + 1.5 if close and node not in self.targets else (cycles + 2) * lanes
            if around.rows and self.turns(node, around.vector, around.rows[0]):
                return cycles * lanes / around.rows[1] + 0.7 * math.log2(around.rows[1])
            if abs(hint(step)) > 1:
                near = isinstance(step, int) and abs(step) <= self.record
                if node in self.targets:  # only whole records are shuffled
                    fields = sum(target.var is node.var for target in self.targets)
                    near &= step == fields * math.prod(n for _, n in around.unrolled)
                cycles += 0.75 * abs(hint(step)) if near else lanes * cycles * 1.5
                if abs(hint(step)) * size >= LINE:
                    cycles += lanes * 0.5
                if abs(hint(step)) * size % ALIASING == 0 and self.in_long_reduction(around):
                    cycles += lanes * MISS
        # A long innermost loop that jumps between cache lines defeats the prefetchers.
        if around.loops and around.loops[-1][0][-1] != around.vector:
            group = around.loops[-1][0]
            jump = stride(address, group[-1])
            cut = self.nest.rank <= group[-1].position < len(self.nest.domain)  # tiles shorten it
            if (
                jump is not None
                and abs(hint(jump)) * size > 4 * LINE
                and self.size(group) > 4 * STREAMS
            ):
                far = hint(node.var.type.nbytes) > self.machine.l2 and not (cut and around.vector)
                cycles += MISS / 2 if far else 0.25
        return cycles


def arrays_read(node: Reduce) -> set[Var]:
    return {read.var for read in reachable(node.args) if isinstance(read, Access) and read.free}


def _sums_in_one_loop(nest: Nest) -> int:
    """The most reductions that walk one array alike. `companions.py` runs them together."""
    if nest.kind != "map":
        return max(1, sum(isinstance(store.value, Reduce) for store in nest.stores))
    sums = [node for node in nest.nodes if isinstance(node, Reduce)]
    walks = Counter(
        (x.free, x.axes, nest.reduction_depths[x], var)
        for x in (sums if len(sums) > 1 else ())
        for var in arrays_read(x)
    )
    return max(walks.values(), default=1)


def _code_size(body: Sequence[NestValue]) -> int:
    """Instructions, counting the bodies of short reductions as unrolled."""
    size = sum(map(instructions, body))
    for node in body:
        if isinstance(node, Reduce) and all(isinstance(axis.extent, int) for axis in node.axes):
            trips = math.prod(hint(axis.extent) for axis in node.axes)
            varying = [n for n in reachable(node.args) if not n.free.isdisjoint(node.axes)]
            more = sum(map(instructions, varying)) * trips
            size += more if trips <= 32 and more <= UNROLLED_INSTRUCTIONS else 0
    return size
