"""Emits a scheduled nest: its loops, reductions and stores."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from saturate.ir.expr import (
    Axis,
    Size,
    ceil_div,
    hint,
    minimum,
    nonnegative,
    product,
    substitute,
    variables,
)
from saturate.ir.index import axes
from saturate.ir.primitives import identity
from saturate.ir.program import Var
from saturate.lower.emit import division, outlining, shuffles, vectors
from saturate.lower.emit.arithmetic import (
    Element,
    apply,
    clamp,
    constant,
    horizontal,
    multiply_add,
    primitive,
)
from saturate.lower.emit.builder import NULL, UNLIKELY, LlvmFunction, LlvmValue, literal
from saturate.lower.emit.vectors import Lanes
from saturate.lower.kernel import undo
from saturate.lower.loops.arguments import is_select
from saturate.lower.loops.looptree import Stage
from saturate.plan.nests.nest import (
    NO_ATTRS,
    Access,
    Apply,
    Constant,
    Indexed,
    NestValue,
    Position,
    Reduce,
    Store,
    axis_atoms,
)
from saturate.plan.nests.op_costs import is_long_sum
from saturate.plan.scheduling.companions import companions
from saturate.plan.scheduling.schedule import Group, Level

Point = dict[Axis, Size]  # where each axis of a nest stands

# A float sum adds at most about this many terms in a row; longer ones add up blocks of them.
RUN = 64
LIGHT = 12  # instructions in a nest that is cheap to emit twice


class Evaluator:
    """Emits the nodes of one stage, each at several points at once."""

    def __init__(self, fn: LlvmFunction, stage: Stage, base: Callable[[Var], LlvmValue]) -> None:
        self.fn, self.stage, self.base = fn, stage, base
        self.lanes: Lanes | None = None
        self.prefetched = stage.prefetched
        self.called = outlining.called_nodes(stage.nest)
        self.known: dict[tuple[NestValue, tuple[Size, ...]], Element] = {}

    @contextlib.contextmanager
    def only_if(self, condition: LlvmValue) -> Iterator[None]:
        """What is computed in there is not known afterwards."""
        count = len(self.known)
        with self.fn.when(condition), self.fn.fenced():
            yield
        while len(self.known) > count:
            self.known.popitem()

    def origin(self, over: Sequence[Axis]) -> Point:
        return {axis: self.stage.range(axis).start for axis in over}

    def extent(self, group: Sequence[Axis]) -> Size:
        return product(self.stage.range(axis).extent for axis in group)

    def values(self, node: NestValue, points: Sequence[Point]) -> list[Element]:
        if isinstance(node, Constant):
            return [constant(node.value.array)] * len(points)
        keys = self.keys(node, points)
        missing = {
            key: point for key, point in zip(keys, points, strict=True) if key not in self.known
        }
        if missing:
            self.known.update(zip(missing, self.compute(node, list(missing.values())), strict=True))
        return [self.known[key] for key in keys]

    def keys(
        self, node: NestValue, points: Sequence[Point]
    ) -> list[tuple[NestValue, tuple[Size, ...]]]:
        return [(node, tuple([point[axis] for axis in node.free])) for point in points]

    def compute(self, node: NestValue, points: list[Point]) -> list[Element]:
        fn = self.fn
        if isinstance(node, Reduce):
            assert self.stage.schedule
            group = companions(node, self.stage.nest, self.stage.schedule, len(points), fn.machine)
            group = [x for x in group if self.keys(x, points)[0] not in self.known]
            own, *others = self.reduce([node, *group], points)
            for other, results in zip(group, others, strict=True):
                self.known.update(zip(self.keys(other, points), results, strict=True))
            return own
        if isinstance(node, Apply):
            calls = list(zip(*[self.values(arg, points) for arg in node.args], strict=True))
            dtypes = tuple(arg.dtype for arg in node.args)
            mask = self.lanes.mask if self.lanes else None
            if by := division.reciprocal_for(node, calls[0][0], self.stage.nest, fn.machine):
                return list(division.divide(fn, [x for x, _ in calls], calls[0][1], by))
            if node in self.called:
                return list(outlining.call(fn, node, calls, mask))
            return apply(fn, node.name, dtypes, node.attrs, calls, mask)
        assert isinstance(node, Indexed)
        if isinstance(node, Access) and self.lanes and not node.guards and not node.indirect:
            addresses = [substitute(self.stage.address(node), point) for point in points]
            base = self.base(node.var)
            if turned := shuffles.load_turned(fn, base, node.dtype, addresses, self.lanes):
                return list(turned)
        found = []
        for at in self.resolved(node, points):
            guards = [substitute(e, at) for e in node.guards]
            if isinstance(node, Access):
                address = substitute(self.stage.address(node), at)
                found.append(
                    vectors.load(fn, self.base(node.var), node.dtype, address, self.lanes, guards)
                )
                self.prefetch(node, address)
            elif isinstance(node, Position):
                position = substitute(node.index[0], at)
                found.append(vectors.positions(fn, position, node.dtype, self.lanes))
            else:
                found.append(vectors.guard_mask(fn, guards, self.lanes))
        return found

    def prefetch(self, access: Access, address: Size) -> None:
        for chosen, ahead in self.prefetched:
            if chosen is access and self.lanes:
                base = self.base(access.var)
                vectors.fetch_ahead(self.fn, base, access.dtype, address, ahead, self.lanes)

    def resolved(self, node: Indexed, points: Sequence[Point]) -> list[dict[object, Size]]:
        """The points, with the clamped value of each index that comes from data."""
        found: list[dict[object, Size]] = [dict(point.items()) for point in points]
        for symbol, arg in zip(node.indirect, node.args, strict=True):
            assert symbol.high is not None
            fits = _is_never_beyond(arg, symbol.high)
            for at, value in zip(found, self.values(arg, points), strict=True):
                inside = value if fits else clamp(self.fn, value, self.fn.index(symbol.high))
                at[symbol] = self.fn.variable(inside, symbol.high + 1)
        return found

    def addresses(self, access: Access, points: Sequence[Point]) -> list[Size]:
        return [substitute(self.stage.address(access), at) for at in self.resolved(access, points)]

    def written(self, store: Store, points: list[Point]) -> list[LlvmValue] | None:
        """For a store to an argument, where its value is not just the element that is there.

        None if that is everywhere. Other threads may own the rest, and may have changed it.
        """
        fn, place = self.fn, self.stage.in_place.get(store.target.var)
        if place is None or store.combine:
            return None
        yes = literal(True, "i1")

        @functools.cache
        def changes(node: NestValue) -> list[LlvmValue] | None:
            if is_select(node):
                arms = [changes(arm) for arm in node.args[1:]]
                if not any(arms):
                    return None
                tests = self.values(node.args[0], points)
                rows = zip(tests, *(arm or [yes] * len(points) for arm in arms), strict=True)
                return [fn.select(*row) for row in rows]
            if not isinstance(node, Access) or node.var not in place.names:
                return None
            gap = self.stage.address(node) - self.stage.address(store.target)
            if gap == 0:
                return [literal(False, "i1")] * len(points)
            if isinstance(gap, int) or node is store.value:
                return None
            pairs = zip(*(self.addresses(x, points) for x in (node, store.target)), strict=True)
            return [fn.binary("icmp ne", fn.index(a - b), fn.index(0)) for a, b in pairs]

        return changes(store.value)

    def prepare(self, store: Store, points: list[Point]) -> list[LlvmValue] | None:
        """Log what a store will replace, if it may have to be undone. Gives `written`."""
        fn, target, written = self.fn, store.target, self.written(store, points)
        place = self.stage.in_place.get(target.var)
        if place and place.log:
            log, base = self.base(place.log), self.base(target.var)
            addresses = self.addresses(target, points)
            with fn.when(fn.binary("icmp ne", log, NULL), UNLIKELY):
                for at, address in enumerate(addresses):
                    mask = written[at] if written else None
                    undo.record(
                        fn, log, base, target.dtype, address, self.lanes, mask, place.threaded
                    )
        return written

    def store(
        self,
        store: Store,
        points: list[Point],
        values: Sequence[Element],
        written: list[LlvmValue] | None = None,
    ) -> None:
        fn, target = self.fn, store.target
        combine, buffer = store.combine, self.stage.buffers.get(target.var)
        if buffer and buffer.place == "partial" and isinstance(store.value, Reduce):
            combine = store.value.combine
        base, addresses = self.base(target.var), self.addresses(target, points)
        if written:
            for address, value, mask in zip(addresses, values, written, strict=True):
                self.prefetch(target, address)
                vectors.store_where(fn, base, target.dtype, address, self.lanes, value, mask)
            return
        excess = None if combine else self.stage.streamed.get(target.var)
        for _ in vectors.unless_streamed(
            fn, base, target.dtype, addresses, self.lanes, values, excess
        ):
            for address, value in zip(addresses, values, strict=True):
                self.prefetch(target, address)
                if not combine:
                    vectors.store(fn, base, target.dtype, address, self.lanes, value)
                    continue
                with fn.fenced():
                    old = vectors.load(fn, base, target.dtype, address, self.lanes)
                    (value,) = apply(fn, combine, (target.dtype,) * 2, NO_ATTRS, [(old, value)])
                    vectors.store(fn, base, target.dtype, address, self.lanes, value)

    def innermost(
        self, level: Level, points: list[Point], extent: Size, skip: Size = 0
    ) -> Iterator[list[list[Point]]]:
        """Emits a level's last loop. For each piece of code, yields the points of each copy."""
        assert self.stage.schedule
        saved, axis = self.lanes, level.loops[-1][-1]
        width = self.stage.schedule.lanes if level.vector else 0
        for positions, lanes in vectors.vector_loop(self.fn, extent, width, level.copies):
            self.lanes = lanes or saved
            yield [_moved(points, axis, skip + position) for position in positions]
        self.lanes = saved

    def unroll(self, level: Level, points: Sequence[Point]) -> list[list[Point]]:
        """The points for each step of the unrolled axes."""
        steps = itertools.product(*(range(hint(self.extent([axis]))) for axis in level.unrolled))
        return [
            [
                point | {a: point[a] + i for a, i in zip(level.unrolled, step, strict=True)}
                for point in points
            ]
            for step in steps
        ]

    def reduce(self, nodes: Sequence[Reduce], points: list[Point]) -> list[list[LlvmValue]]:
        """Reductions over the same axes, in one set of loops, outside all that they do not need."""
        fn, first = self.fn, nodes[0]
        assert self.stage.schedule
        level = self.stage.schedule.reductions[first]
        ends = [e for axis in first.axes for e in self.stage.range(axis)[:2]]
        used = {v for point in points for axis in first.free for v in variables(point[axis])}
        around = [fn.atoms[v] for v in used.union(*map(variables, ends)) if v in fn.atoms]
        if any(x.lanes for x in around):
            # A reduction that two others share is scheduled for one, and the other may be in lanes.
            level = level._replace(vector=False)
        lanes = self.stage.schedule.lanes if level.vector else max([0, *(x.lanes for x in around)])
        with fn.at(fn.deepest(around, fn.floor)):
            sums = _Sums(self, nodes, level, len(points), lanes)
            sums.run([point | self.origin(first.axes) for point in points], level.loops)
            return sums.results()


def _is_never_beyond(index: NestValue, last: Size) -> bool:
    """Whether it is widened from an unsigned type that has no value above `last`."""
    if not (isinstance(index, Apply) and index.name == "cast"):
        return False
    narrow = index.args[0].dtype
    return narrow.kind == "u" and narrow.itemsize < 8 and nonnegative(last - np.iinfo(narrow).max)


def _moved(points: Sequence[Point], axis: Axis, by: Size) -> list[Point]:
    return [point | {axis: point[axis] + by} for point in points]


def _is_decided_early(node: Reduce) -> bool:
    return node.dtype == bool and node.combine != "bitwise_xor"


class _Sums:
    """The accumulators of some reductions: one for each node, copy and point."""

    def __init__(
        self, evaluator: Evaluator, nodes: Sequence[Reduce], level: Level, points: int, lanes: int
    ) -> None:
        self.evaluator, self.fn = evaluator, evaluator.fn
        self.nodes, self.level, self.points, self.lanes = nodes, level, points, lanes
        self.slots: dict[tuple[Reduce, int, int], LlvmValue] = {}
        for node in nodes:
            start = self.fn.splat(constant(identity(node.combine, node.dtype)), lanes)
            for key in itertools.product([node], range(level.copies), range(points)):
                self.slots[key] = self.fn.alloca(start.type)
                self.fn.put(self.slots[key], start)
        self.rounds = any(node.combine == "add" and node.dtype.kind == "f" for node in nodes)
        # `any` and `all` are decided by one term, and then skip the others.
        self.decides = not evaluator.stage.nest.inner_stores and all(map(_is_decided_early, nodes))

    def undecided(self) -> LlvmValue:
        fn, flags = self.fn, []
        for node, at in itertools.product(self.nodes, range(self.points)):
            start = constant(identity(node.combine, node.dtype))
            flags.append(fn.binary("icmp eq", self.result(node, at), start))
        either = functools.reduce(functools.partial(fn.binary, "or"), flags)
        return horizontal(fn, "bitwise_or", np.dtype(bool), either) if either.lanes else either

    def get(self, key: tuple[Reduce, int, int]) -> LlvmValue:
        scalar = constant(key[0].dtype.type(0)).scalar
        return self.fn.get(self.slots[key], scalar, self.lanes)

    def apart(self) -> Iterator[_Sums]:
        """Fresh accumulators for a block of terms, which is then added to these."""
        block = _Sums(self.evaluator, self.nodes, self.level, self.points, self.lanes)
        yield block
        for key, slot in self.slots.items():
            total = primitive(
                self.fn, key[0].combine, key[0].dtype, {}, block.get(key), self.get(key)
            )
            self.fn.put(slot, total)

    def step(self, group: Group) -> int:
        if group is not self.level.loops[-1]:
            return 1
        return self.level.copies * (self.lanes if self.level.vector else 1)

    def terms(self, loops: Sequence[Group]) -> float:
        """How many terms one accumulator takes in these loops; sizes may outgrow their hints."""
        total = 1.0
        for group in loops:
            capacity = product(self.evaluator.stage.range(axis).capacity for axis in group)
            total *= (
                capacity if isinstance(capacity, int) else 64 * max(hint(capacity), RUN)
            ) / self.step(group)
        return total

    def run(self, points: list[Point], loops: Sequence[Group]) -> None:
        if not loops:
            self.add([points])
            return
        extent = self.evaluator.extent(loops[0])
        trips, light = self.terms(loops[:1]), self.evaluator.stage.nest.instructions <= LIGHT
        if isinstance(extent, int) or loops[1:] or not (light and self.rounds and trips > 2 * RUN):
            self.blocks(points, loops, extent, 0, trips)
            return
        # Setting up blocks would take longer than a sum that turns out to be short.
        most = RUN * self.step(loops[0])
        with self.fn.provided(most - extent):
            self.blocks(points, loops, extent, 0, RUN)
        with self.fn.provided(extent - most - 1):
            self.blocks(points, loops, extent, 0, trips)

    def blocks(
        self, points: list[Point], loops: Sequence[Group], extent: Size, skip: Size, trips: float
    ) -> None:
        group, inner = loops[0], loops[1:]
        if self.rounds and trips > 2 * RUN:
            size = RUN ** math.ceil(math.log(trips / 2, RUN) - 1)
            span = size * self.step(group)
            for i in self.fn.loop(ceil_div(extent, span)):
                for block in self.apart():
                    block.blocks(
                        points, loops, minimum(span, extent - i * span), skip + i * span, size
                    )
        elif self.decides and trips * self.terms(inner) > 2 * RUN and (inner or trips > 2 * RUN):
            size = max(1, RUN // math.ceil(self.terms(inner)))
            span = size * self.step(group)
            for i in self.fn.loop(ceil_div(extent, span)):
                with self.evaluator.only_if(self.undecided()):
                    if size == 1 and inner:
                        self.run(_moved(points, group[-1], skip + i), inner)
                    else:
                        part = minimum(span, extent - i * span)
                        self.blocks(points, loops, part, skip + i * span, size)
        elif inner:
            for i in self.fn.loop(extent):
                long = self.rounds and trips * self.terms(inner) > 2 * RUN
                for sums in self.apart() if long else [self]:
                    sums.run(_moved(points, group[-1], skip + i), inner)
        else:
            for copies in self.evaluator.innermost(self.level, points, extent, skip):
                self.add(copies)

    def add(self, copies: list[list[Point]]) -> None:
        fn, evaluator = self.fn, self.evaluator
        mask = evaluator.lanes.mask if self.level.vector and evaluator.lanes else None
        for points in evaluator.unroll(self.level, [point for copy in copies for point in copy]):
            nest = evaluator.stage.nest
            stores = nest.inner_stores if nest.stores[-1].value in self.nodes else []
            stored = [evaluator.values(store.value, points) for store in stores]
            for node in self.nodes:
                terms = zip(
                    *[evaluator.values(arg, points) for arg in self.factors(node)], strict=True
                )
                for at, term in enumerate(terms):
                    key = node, *divmod(at, self.points)
                    old = self.get(key)
                    if len(term) == 2:
                        new = multiply_add(fn, node.dtype, *term, old)
                    else:
                        new = primitive(fn, node.combine, node.dtype, {}, *term, old)
                    fn.put(self.slots[key], fn.select(mask, new, old) if mask else new)
            for store, values in zip(stores, stored, strict=True):
                evaluator.store(store, points, values, evaluator.prepare(store, points))

    def factors(self, node: Reduce) -> tuple[NestValue, ...]:
        term, *others = node.args
        if others or node.combine != "add" or not self.fn.module.fuse_products:
            return node.args
        if not is_long_sum(axis.extent for axis in node.axes):
            return node.args
        return term.args if isinstance(term, Apply) and term.name == "multiply" else node.args

    def results(self) -> list[list[LlvmValue]]:
        return [[self.result(node, at) for at in range(self.points)] for node in self.nodes]

    def result(self, node: Reduce, at: int) -> LlvmValue:
        combine = functools.partial(primitive, self.fn, node.combine, node.dtype, {})
        found = [self.get((node, copy, at)) for copy in range(self.level.copies)]
        while len(found) > 1:
            found = [*found[2:], combine(*found[:2])]
        return (
            horizontal(self.fn, node.combine, node.dtype, found[0])
            if self.level.vector
            else found[0]
        )


class NestEmitter(Evaluator):
    def emit(self) -> None:
        nest, plan = self.stage.nest, self.stage.schedule
        assert plan
        outer = axis_atoms(axes(nest.domain)[: nest.rank])
        sizes = [self.extent([axis]) for axis in outer]
        if 0 in sizes:
            return
        targets = [e for store in nest.stores for e in store.target.guards]
        needed = [*(n - 1 for n in sizes), *targets, *self.stage.conditions]
        with self.fn.provided(*needed), self.fn.fenced():
            self.walk(plan.top, plan.top.loops, [self.origin(outer)])

    def walk(self, level: Level, loops: Sequence[Group], points: list[Point]) -> None:
        if len(loops) > 1:
            rows = level.rows if len(loops) == 2 else 1
            for steps, _ in vectors.vector_loop(self.fn, self.extent(loops[0]), 0, rows):
                self.walk(
                    level, loops[1:], [p for i in steps for p in _moved(points, loops[0][-1], i)]
                )
            return
        for copies in self.innermost(level, points, self.extent(loops[0])) if loops else [[points]]:
            every = [p for copy in copies for step in self.unroll(level, copy) for p in step]
            (self.scan if self.stage.nest.kind == "scan" else self.statements)(every)

    def statements(self, points: list[Point]) -> None:
        store, *others = self.stage.nest.stores
        buffer, node = self.stage.buffers.get(store.target.var), store.value
        in_parts = buffer and buffer.place == "partial" and not (others or self.lanes or points[1:])
        if not (in_parts and isinstance(node, Reduce) and _is_decided_early(node)):
            return self.store_all(points)
        fn, (address,) = self.fn, self.addresses(store.target, points)
        with fn.fenced():  # an earlier tile may have decided it
            known = vectors.load(fn, self.base(store.target.var), node.dtype, address, None)
            start = constant(identity(node.combine, node.dtype))
            with self.only_if(fn.binary("icmp eq", known, start)):
                self.store_all(points)

    def store_all(self, points: list[Point]) -> None:
        stores = [s for s in self.stage.nest.stores if s not in self.stage.nest.inner_stores]
        self.sibling_reductions([s.value for s in stores if isinstance(s.value, Reduce)], points)
        values = [self.values(store.value, points) for store in stores]
        for var in dict.fromkeys(store.target.var for store in stores):
            own = [(s, x) for s, x in zip(stores, values, strict=True) if s.target.var is var]
            masks = [self.prepare(store, points) for store, _ in own]
            if any(masks) or not self.interleaved(own, points):
                for (store, results), written in zip(own, masks, strict=True):
                    self.store(store, points, results, written)

    def interleaved(self, own: list[tuple[Store, list[Element]]], points: list[Point]) -> bool:
        """Store vectors that each hold one field of neighbouring records, if these are such."""
        target = own[0][0].target
        buffer = self.stage.buffers.get(target.var)
        if not self.lanes or own[0][0].combine or (buffer and buffer.place == "partial"):
            return False
        addresses = [at for store, _ in own for at in self.addresses(store.target, points)]
        values = [x for _, results in own for x in results]
        base = self.base(target.var)
        return shuffles.store_records(self.fn, base, target.dtype, addresses, self.lanes, values)

    def sibling_reductions(self, nodes: list[Reduce], points: list[Point]) -> None:
        assert self.stage.schedule
        groups: dict[object, list[Reduce]] = {}
        for node in nodes if self.stage.nest.kind == "reduce" else ():
            groups.setdefault((node.free, self.stage.schedule.reductions[node]), []).append(node)
        for group in (group for group in groups.values() if len(group) > 1):
            for node, results in zip(group, self.reduce(group, points), strict=True):
                self.known.update(zip(self.keys(node, points), results, strict=True))

    def scan(self, points: list[Point]) -> None:
        fn, nest = self.fn, self.stage.nest
        (store,), combine = nest.stores, nest.op.attrs["combine"]
        dtype = store.value.dtype
        # -0.0 is the one start that leaves the first element of a sum as it is.
        start = (
            np.negative(dtype.type(0))
            if combine == "add" and dtype.kind == "f"
            else identity(combine, dtype)
        )
        first = fn.splat(constant(start), self.lanes.count if self.lanes else 0)
        slots = [fn.alloca(first.type) for _ in points]
        for slot in slots:
            fn.put(slot, first)
        along = axis_atoms([axes(nest.domain)[nest.op.attrs["axis"]]])
        for i in fn.loop(self.extent(along)):
            moved = _moved(points, along[0], i) if along else points
            totals = []
            for slot, term in zip(slots, self.values(store.value, moved), strict=True):
                totals.append(
                    primitive(fn, combine, dtype, {}, fn.get(slot, first.scalar, first.lanes), term)
                )
                fn.put(slot, totals[-1])
            self.store(store, moved, totals)
