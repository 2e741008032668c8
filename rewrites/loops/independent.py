"""A loop whose trips need not wait for each other is an `each`, and then stores and reductions."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from saturate.ir import control, expr, primitives, scalar
from saturate.ir.builder import Builder, current, emit
from saturate.ir.elementwise import broadcast
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size, Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Attrs, Op, Program, Var, symbols_in, walk
from saturate.ir.types import I64, Type
from saturate.ir.value import Value, as_value
from saturate.rewrites.loops import accumulators, dependence
from saturate.rewrites.loops.rule import Dependence, Setting, building_beside, loop_rule, primitive
from saturate.rewrites.rule import Declined, require


class Role(enum.Enum):
    """What the trips do with a carried value."""

    KEEP = enum.auto()  # nothing
    STORE = enum.auto()  # each has a slab of its own
    REPLACE = enum.auto()  # only the last one's counts
    COMBINE = enum.auto()
    COMPETE = enum.auto()
    SCATTER = enum.auto()


@dataclass
class Share:
    """One carried value: its role, and the part of it that a trip sees."""

    role: Role
    part: IndexMap | None = None
    combine: str | None = None


def is_counted(op: Op) -> bool:
    """Whether nothing in a loop's body can end it early."""
    (body,) = op.regions
    last = next((x for x in body.ops if body.outputs[0] in x.results), None)
    endless = last is not None and last.name == "constant" and last.attrs["value"].array
    return op.attrs["count"] is not None and bool(endless)


def run_trip(body: Program, counter: Symbol, trip: Size, args: Sequence[Value]) -> list[Value]:
    return current().inline(renamed(body, {counter: trip}), args)


def trips_of(op: Op) -> Size:
    return expr.maximum(op.attrs["count"], 0)


class Analysis:
    """The role of each value that a loop carries. Raises `Dependence` if one has none.

    `body` works on parts of the arrays, and takes the whole of each in `wholes` as further inputs.
    """

    def __init__(self, op: Op, setting: Setting) -> None:
        self.op, self.counter, self.facts = op, op.attrs["counter"], setting.facts
        if not is_counted(op):
            raise Dependence("whether a trip runs depends on the one before", op.source)
        self.body = primitive(op.regions[0])
        for inner in walk(self.body):
            if inner.definition.effect and inner.binds is None or inner.name == "draw":
                raise Dependence("its messages and draws must keep their order", inner.source)
        self.wholes: list[int] = []
        self.shares: dict[int, Share] = {}
        self.contests: list[accumulators.Contest] = []
        self.extra: dict[int, range] = {}  # the body's further outputs, for each scatter
        self._parts: dict[int, IndexMap] = {}
        problems = {at: self._localize(at) for at in range(len(op.results))}
        for at, problem in problems.items():
            if at not in self.shares:
                self._classify(at, problem)

    def _localize(self, at: int) -> Dependence | None:
        """Narrow an array to its slab. Gives what will be wrong if it then has no role."""
        start, end = self.body.inputs[at], self.body.outputs[1 + at]
        if start is end:
            self.shares[at] = Share(Role.KEEP)
        if start is end or not start.type.shape or self._scatters(at):
            return None
        try:
            found = dependence.versions_of(self.body, start)
        except Dependence as problem:
            return problem
        if not found.accesses or [x for x in self.body.outputs if x in found.variables] != [end]:
            return None
        slab = dependence.slab_of(self.body, start, found, self.counter, self.facts)
        moves = self.counter in symbols_in(slab.map)
        if moves and not dependence.is_own(slab.map, self.counter, self.facts):
            raise dependence.conflict(found, slab)
        self.body = dependence.localized(self.body, found, slab, Var(start.type))
        self.wholes.append(at)
        if moves:
            self.shares[at] = Share(Role.STORE, slab.map)
        self._parts[at] = slab.map
        return dependence.conflict(found, slab)

    def _scatters(self, at: int) -> bool:
        """`a[k] = x` or `a[k] += x`, where `k` comes from data and `a` is not otherwise used."""
        body, start = self.body, self.body.inputs[at]
        users = list(dependence.reached_from(body, [start]))
        if not users or users[-1].name != "update" or users[-1].operands[0] is not start:
            return False
        *before, store = users
        map, value, combine = store.attrs["map"], store.operands[1], None
        if before:
            if len(before) != 2 or (before[0].name, before[0].attrs) != ("view", store.attrs):
                return False
            read, change = before
            combine = change.name
            if combine not in primitives.COMBINERS or change.results != (value,):
                return False
            if change.operands[0] is not read.result or change.operands[1] is read.result:
                return False
            value = change.operands[1]
        made = {start, *(var for op in users for var in op.results)}
        bound = {op.binds for op in body.ops}
        if map.shape or bound.isdisjoint(symbols_in(map)) or value.type.dtype.kind == "c":
            return False
        if [x for x in body.outputs if x in made] != [body.outputs[1 + at]] or value is start:
            return False
        if body.outputs[1 + at] is not store.result or value.type.dtype == np.float16:
            return False
        places = [Var(Type(I64, ())) for _ in map.index]
        positions = [
            Op("iota", (), (var,), Attrs({"map": IndexMap((), (e,))}))
            for var, e in zip(places, map.index, strict=True)
        ]
        outputs = (*body.outputs[: 1 + at], start, *body.outputs[2 + at :], value, *places)
        ops = (*(op for op in body.ops if op not in users), *positions)
        self.body = body.replace(ops=ops, outputs=outputs)
        self.shares[at] = Share(Role.SCATTER, None, combine)
        self.extra[at] = range(len(body.outputs), len(outputs))
        return True

    def _classify(self, at: int, problem: Dependence | None) -> None:
        body, start, part = self.body, self.body.inputs[at], self._parts.get(at)
        users = list(dependence.reached_from(body, [start]))
        source = users[0].source if users else self.op.source
        if not users and start not in body.outputs:
            self.shares[at] = Share(Role.REPLACE, part)
        elif combine := accumulators.combiner_of(body, at):
            if combine == "add" and start.type.dtype.kind in "fc" and self._is_steady(at):
                cause = "it adds the same on every trip, and each step is rounded"
                raise Dependence(cause, source)
            self.shares[at] = Share(Role.COMBINE, part, combine)
        elif contest := next(filter(None, map(self._contest, range(len(self.op.results)))), None):
            self.contests.append(contest)
            self.shares |= {k: Share(Role.COMPETE, self._parts.get(k)) for k in contest.values}
            if at not in contest.values:
                self._classify(at, problem)
        else:
            raise problem or Dependence("it uses a value of the trip before", source)

    def _is_steady(self, at: int) -> bool:
        """Whether all trips change a value alike, as `t += dt` does. That is no sum of data."""
        body = self.body
        pairs = enumerate(zip(body.inputs, body.outputs[1:], strict=False))
        changing = [start for k, (start, end) in pairs if k != at and start is not end]
        varying = dependence.reached_from(body, [self.counter, *changing])
        return not any(body.outputs[1 + at] in op.results for op in varying)

    def _contest(self, at: int) -> accumulators.Contest | None:
        found = (
            None
            if at in self.shares
            else accumulators.contest_of(self.body, at, len(self.op.results))
        )
        return found if found and self.shares.keys().isdisjoint(found.values) else None

    @property
    def reorders(self) -> bool:
        """Whether it adds floats in another order."""
        sums = (
            at
            for at, share in self.shares.items()
            if share.role is Role.COMBINE and share.combine == "add"
        )
        return any(self.op.results[at].type.dtype.kind in "fc" for at in sums)

    @property
    def only_reduces(self) -> bool:
        """Whether it stores to no array of floats, where a NaN may well mark a place as unused."""
        types = (
            self.op.results[at].type
            for at, share in self.shares.items()
            if share.role is not Role.COMBINE or share.part is not None
        )
        return not any(shape and dtype.kind in "fc" for dtype, shape in types)


def dependence_of(op: Op, setting: Setting, names: Builder) -> Dependence | None:
    """What keeps the trips of a loop in order, if anything does."""
    try:
        with building_beside(names).active():
            Analysis(op, setting)
    except Dependence as found:
        return found
    except (Declined, UnsupportedError):
        return Dependence("its sizes cannot be followed", op.source)
    return None


def _start(share: Share, x: Value, counter: Symbol, trip: Size, like: Var) -> Value:
    """What a trip has in place of a carried value."""
    dtype, shape = like.type
    if share.role is Role.COMBINE and share.combine:
        return broadcast(as_value(accumulators.neutral(share.combine, dtype)), shape)
    if share.part is None:
        return x
    index = tuple(expr.substitute(e, {counter: trip}) for e in share.part.index)
    return primitives.view(x, IndexMap(shape, index))


def _row(stacked: Value, at: Size) -> Value:
    """One trip's result. There may be none, and then it is not used."""
    return primitives.pad(stacked, IndexMap(stacked.shape[1:], (at, *axes(stacked.shape[1:]))))


def _winner(contest: accumulators.Contest, rivals: Value, best: Value) -> tuple[Value, Value]:
    """Whether any trip beats the value from before the loop, and the last trip that leads."""
    worst = primitives.identity(contest.combine, rivals.dtype)
    numbers = scalar.select(rivals == rivals, rivals, worst) if rivals.dtype.kind == "f" else rivals
    extreme = primitives.reduce(numbers, contest.combine, [0])
    among = "maximum" if contest.ties_win else "minimum"
    trips = primitives.arange(rivals.shape[0])
    none = primitives.identity(among, I64)
    at = primitives.reduce(scalar.select(rivals == extreme, trips, none), among, [0])
    ends = (extreme, best) if contest.combine == "minimum" else (best, extreme)
    return emit("less_equal" if contest.ties_win else "less", *ends) & (at != none), at


def _apart(op: Op, operands: list[Value], analysis: Analysis) -> list[Value]:
    go, *given = operands
    if go.constant is None or not go.constant.array:
        raise Dependence("whether it runs at all depends on data", op.source)
    body, shares, counter, count = analysis.body, analysis.shares, analysis.counter, trips_of(op)
    wanted: dict[int, Sequence[Var]] = {
        at: [body.outputs[1 + at]] for at, share in shares.items() if share.role is not Role.KEEP
    }
    wanted |= {at: [body.outputs[k] for k in places] for at, places in analysis.extra.items()}
    wanted |= {at: [var] for contest in analysis.contests for at, var in contest.values.items()}
    body = body.replace(outputs=tuple(var for each in wanted.values() for var in each)).pruned()

    def trip(i: Size) -> list[Value]:
        starts = [
            _start(shares[at], given[at], counter, i, body.inputs[at]) for at in sorted(shares)
        ]
        wholes = [given[at] for at in analysis.wholes]
        return run_trip(body, counter, i, [*starts, *given[len(starts) :], *wholes])

    made = iter(control.each(trip, count))
    stacked = {at: [next(made) for _ in each] for at, each in wanted.items()}
    results = given[: len(shares)]
    before = {
        at: _start(Share(Role.KEEP, s.part), results[at], counter, 0, body.inputs[at])
        for at, s in shares.items()
        if s.role in (Role.COMBINE, Role.COMPETE, Role.REPLACE)
    }
    after: dict[int, Value] = {}
    for contest in analysis.contests:
        won, winner = _winner(contest, stacked[contest.best][0], before[contest.best])
        for at in contest.values:
            after[at] = scalar.select(won, primitives.gather(stacked[at][0], [winner]), before[at])
    for at, (first, *places) in stacked.items():
        share = shares[at]
        if share.role is Role.STORE and share.part:
            here = axes(first.shape)
            index = (expr.substitute(e, {counter: here[0]}) for e in share.part.at(here[1:]))
            results[at] = primitives.update(results[at], first, IndexMap(first.shape, tuple(index)))
        elif share.role is Role.SCATTER:
            results[at] = primitives.scatter(results[at], first, places, share.combine)
        elif share.role is Role.REPLACE:
            after[at] = _row(first, count - 1)
            if not expr.nonnegative(count - 1):
                after[at] = scalar.select(
                    as_value(count).weakened(False) > 0, after[at], before[at]
                )
        elif share.role is Role.COMBINE and share.combine:
            total = primitives.reduce(first, share.combine, [0])
            after[at] = emit(share.combine, before[at], total)
            partial = accumulators.is_conditional(body) or not expr.nonnegative(count - 1)
            if share.part is not None and partial:  # another thread may own what no trip wrote
                nothing = primitives.identity(share.combine, total.dtype)
                after[at] = scalar.select(total == nothing, before[at], after[at])
    for at, value in after.items():
        part = shares[at].part
        results[at] = value if part is None else primitives.update(results[at], value, part)
    return results


@loop_rule("exact", "loop")
def independent_trips(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i: a[i] = f(i), n += g(i), best = max(best, h(i)) = stores and reductions of each(i)"""
    analysis = Analysis(op, setting)
    require(not analysis.reorders)
    return _apart(op, operands, analysis)


@loop_rule("reorders", "loop")
def sum_of_trips(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i: s += f(i) = s + each(i, f(i)).sum(0)"""
    analysis = Analysis(op, setting)
    require(analysis.reorders and not (setting.may_check and analysis.only_reduces))
    return _apart(op, operands, analysis)


@loop_rule("reorders", "loop", checked=True)
def checked_sum_of_trips(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i: s += f(i) = s + each(i, f(i)).sum(0), or as written if that is not finite"""
    require(setting.may_check)
    analysis = Analysis(op, setting)
    require(analysis.reorders and analysis.only_reduces)
    return _apart(op, operands, analysis)
