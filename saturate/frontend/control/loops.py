"""Loops as `loop` regions: finds what a body carries from trip to trip, and who shares memory."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from saturate.calls.guards import MISSING
from saturate.calls.trees import leaves
from saturate.frontend.control import joins, rows, sharing
from saturate.frontend.control.joins import Join, Kept, Unstable, Varying
from saturate.frontend.control.snapshot import Slot, Snapshot
from saturate.frontend.state.memory import Memory, Region, now
from saturate.frontend.state.recording import Trail, recording
from saturate.frontend.state.traced import Array
from saturate.ir import expr, scalar
from saturate.ir.builder import Builder, current
from saturate.ir.expr import Size, Symbol
from saturate.ir.program import symbols_in
from saturate.ir.types import BOOL, I64, Type
from saturate.ir.value import Value, as_value

# With more trips, a loop that shortens an array stays a loop, although its sizes are then unknown.
_LONG = 32


class Carried(NamedTuple):
    """One value that a body carries: what it is before the loop, and at a trip's start and end."""

    known: Varying
    entry: Any
    start: Any
    input: Value
    end: Any


@dataclass(frozen=True)
class Loop:
    """`step(trip)` runs the body, and says whether to go on: a bool or a boolean scalar.

    `runs()` is whether there is a first trip for certain.
    """

    step: Callable[[Size], Any]
    count: Size | None
    go: Any
    runs: Callable[[], bool]


def _leaves(joined: dict[Slot, Join], objects: dict[Slot, Any]) -> list[tuple[Varying, Any]]:
    return [
        leaf
        for slot, known in joined.items()
        for leaf in joins.varying_leaves(known, objects[slot])
    ]


def _assign(joined: dict[Slot, Join], leaves: Sequence[Any]) -> None:
    rest, sizes = iter(leaves), dict[int, Size]()
    for slot, known in joined.items():
        slot.set(joins.filled(known, rest, sizes))


def emit_loop(loop: Loop, state: Snapshot, assigned: Collection[Slot]) -> None:
    """Trace the body until what it carries is settled, then emit it. Raises `Unstable`."""
    outer = current()
    typical = 64 if loop.count is None else max(expr.hint(loop.count) // 2, 0)
    counter = outer.symbol("i", 0, None if loop.count is None else loop.count - 1, typical)
    joined: dict[Slot, Join] = {
        slot: joins.as_carried(known)
        for slot in state.before
        if slot in assigned and slot not in state.dead
        if (known := joins.number(slot.get()))
    }
    long = not isinstance(loop.count, int) or loop.count > _LONG
    sharing.check_unchanged()
    trails = _Trails(state)
    while True:
        region = Region(Builder(outer), repeats=True)
        region.counter = counter
        region.builder.repeats *= max(2 * region.counter.hint, 1)
        entries = _leaves(joined, state.before)
        with region.active():
            inputs = [region.builder.input(known.type) for known, _ in entries]
            starts = [joins.traced(known, x) for (known, _), x in zip(entries, inputs, strict=True)]
            _assign(joined, starts)
            copies = sharing.Copies(joined)
            copies.started()
            trails.trip_starts(joined)
            again = loop.step(counter.expr)
            sharing.keep_lists(state)
            sharing.check_unchanged()
            ends = {slot: slot.get() for slot in (*joined, *state.changed())}
            state.restore()
            found = {
                slot: joins.as_carried(
                    joins.join_variable(
                        joined.get(slot, Kept(state.before[slot])), end, slot.name, long
                    )
                )
                for slot, end in ends.items()
                if type(end) is not rows.Rows
            }
        _peel_if_none_ends(loop, state, ends, found)
        most = None if loop.count is None else expr.maximum(loop.count, 0)
        trips = joins.Trips(counter, most, most is not None and loop.go is again is True)
        lists = [slot for slot, end in ends.items() if type(end) is rows.Rows]
        for slot in lists:
            assumed: Any = joined[slot].in_trip if slot in joined else rows.entering  # type: ignore[union-attr]
            found[slot] = assumed(state.before[slot], ends[slot], trips)
        found = {slot: known for slot, known in found.items() if known != Kept(state.before[slot])}
        paths = ([objects[slot] for slot in found] for objects in (state.before, ends))
        found = dict(zip(found, joins.tied(found.values(), *paths), strict=True))
        if found == joined:
            break
        joined = found
        inner = {counter, *(op.binds for op in region.builder.ops)}
        if any(inner & symbols_in(known.type) for known, _ in _leaves(joined, state.before)):
            raise Unstable("an array whose shape changes from trip to trip is used after the loop")
    trails.trip_ends(ends)
    copies.arrived(state, {})
    copies.arrived(state, ends)
    carried = [
        Carried(known, entry, start, input, end)
        for (known, entry), start, input, (_, end) in zip(
            entries, starts, inputs, _leaves(joined, ends), strict=True
        )
    ]
    results = _emit(loop, counter, region, carried, again)
    for slot in state.dead:
        slot.set(MISSING)
    final = {slot: joined[slot].after(state.before[slot], trips) for slot in lists}  # type: ignore[union-attr]
    _assign(joined | final, results)
    for slot in joined:
        slot.set(joins.narrowed(slot.get(), ends[slot], loop.runs))
    trails.loop_ends(ends)
    copies.made({slot: slot.get() for slot in joined})
    sharing.check_unchanged(joined)


def _peel_if_none_ends(
    loop: Loop, state: Snapshot, ends: dict[Slot, Any], found: dict[Slot, Join]
) -> None:
    """A variable that is None only before the first trip needs no flag once that has run."""
    for slot, known in found.items():
        definite = ends[slot] is not None and type(ends[slot]) is not joins.PerhapsNone
        if (
            type(known) is joins.Nullable
            and state.before[slot] is None
            and definite
            and loop.runs()
        ):
            raise Unstable(f"{slot.name} is None only before the first trip")


def _emit(
    loop: Loop, counter: Symbol, region: Region, carried: list[Carried], again: Any
) -> list[Any]:
    with region.active():
        outputs = [joins.as_joined(c.known, c.end) for c in carried]
    memory = _Sharing(carried, region, loop.runs)
    written, body = region.written, region.builder
    # Buffers that only trade places carry a tag each, which says whose memory they are.
    tags = {at: body.input(Type(I64, ())) for at in memory.swapped}
    inputs = [*(c.input for c in carried), *tags.values(), *(region.at_start[s] for s in written)]
    outputs += [*(tags[memory.swapped[at]] for at in tags), *(region.at_end[s] for s in written)]
    operands = [
        *(joins.as_joined(c.known, c.entry) for c in carried),
        *(as_value(at, I64) for at in tags),
        *(region.outside[storage] for storage in written),
    ]
    with body.active():
        program = body.finish([as_value(again, BOOL), *outputs], "body").pruned()
    used = {*program.outputs, *(var for op in program.ops for var in op.operands)}
    shared = {
        region.at_start[s].var: value for s, value in region.outside.items() if s not in written
    }
    shared |= {var: value for value, var in body.captured.values()}
    shared = {var: value for var, value in shared.items() if var in used}
    program = program.replace(inputs=(*(value.var for value in inputs), *shared))
    attrs = {"counter": counter, "count": loop.count}
    values = current().emit(
        "loop", [as_value(loop.go, BOOL), *operands, *shared.values()], attrs, [program]
    )
    for storage, value in zip(written, values[len(carried) + len(tags) :], strict=True):
        storage.store(value)
    results = [joins.traced(_after(c, loop), x) for c, x in zip(carried, values, strict=False)]
    owners = dict(zip(tags, values[len(carried) :], strict=False))
    for at in tags:
        places = memory.sources(at)
        final = values[places[0]]
        for place in places[1:]:
            final = scalar.select(owners[place] == at, values[place], final)
        carried[at].entry.write(final)
    memory.link(results)
    return results


def _after(carried: Carried, loop: Loop) -> Varying:
    """If a trip runs for certain, an array has the memory order that the body gives it."""
    known, end = carried.known, carried.end
    if type(end) is Array and not known.order and end.order and loop.runs():
        return replace(known, order=end.order)
    return known


class _Sharing:
    """Which memory the carried arrays may be.

    In the body each has memory of its own. That is right unless one of them is written while
    another name reaches the same memory, or that memory is written while one of them is read.
    """

    def __init__(self, carried: list[Carried], region: Region, runs: Callable[[], bool]) -> None:
        self.arrays = {at: c for at, c in enumerate(carried) if type(c.start) is Array}
        self.places = {c.start.storage: at for at, c in self.arrays.items()}
        self.first = {at: _aliases(c.entry) for at, c in self.arrays.items()}
        self.next = {at: _aliases(c.end) for at, c in self.arrays.items()}
        self.runs, self.region = runs, region
        if any(storage.stale for storage in region.outside):
            raise Unstable("a write in this loop may or may not change an array that it reads")
        writes = {
            at
            for at, c in self.arrays.items()
            if c.start.storage.stale or c.start.storage.value.var is not c.input.var
        }
        self.swapped = self._swapped() if writes else {}
        self.spoiled: set[Memory] = set()
        for at in self.arrays:
            reach = self._reach(at)
            problem = any(storage in reach for storage in region.written)
            if at in writes or at in self.swapped:
                outside = {s for s in reach if s not in self.places and s.region is not region}
                problem = problem or any(storage in region.outside for storage in outside)
                problem = problem or (at not in self.swapped and any(s.external for s in outside))
                problem = problem or self._doubled(at)
                self.spoiled |= set() if at in self.swapped else outside
            if problem:
                raise Unstable("this loop writes to an array that two names may share; use .copy()")

    def sources(self, at: int) -> list[int]:
        """The carried arrays whose memory this one may have on some trip, itself first."""
        found = [at]
        for place in found:
            found += {self.places[s] for s in self.next[place] if s in self.places} - set(found)
        return found

    def _reach(self, at: int) -> set[Memory]:
        return {s for place in self.sources(at) for s in self.first[place] | self.next[place]}

    def _doubled(self, at: int) -> bool:
        """Whether two carried arrays may be the memory that this one writes."""
        return any(
            self.first[place] & self.first[other] or self.next[place] & self.next[other]
            for place in self.sources(at)
            for other in self.arrays
            if other != place
        )

    def _swapped(self) -> dict[int, int]:
        """For arrays that only trade places, whose memory each has on the next trip."""
        moves = {
            at: place
            for at, c in self.arrays.items()
            for place, other in self.arrays.items()
            if c.end is other.start and type(c.entry) is Array
        }
        while loose := {at for at in moves if moves[at] not in moves or at not in moves.values()}:
            moves = {at: place for at, place in moves.items() if at not in loose}
        return moves

    def link(self, results: list[Any]) -> None:
        """Record what the loop's results may be, and what its writes may have changed."""
        for storage in self.spoiled:
            storage.spoil()
        reach = {}
        for at in self.arrays:
            reach[at] = self._reach(at)
            sources = self.sources(at)
            returns = any(self.arrays[at].start.storage in self.next[place] for place in sources)
            if not returns and any(s.external for s in self.first[at]) and self.runs():
                reach[at] = {
                    s for p in sources for s in self.next[p] | (self.first[p] if p != at else set())
                }
        # An array that is only handed on, as in `old, now = now, new`, has one name at a time.
        fixed = {s for each in self.next.values() for s in each if s.region is not self.region}
        fixed -= self.places.keys()
        for at in self.arrays:
            results[at].storage.may_be(reach[at])
            results[at].storage.may_be(
                results[other].storage
                for other in self.arrays
                if at not in self.swapped and (shared := reach[at] & reach[other])
                if self._doubled(at) or self._doubled(other) or shared & fixed
            )


class _Trails:
    """Which of a loop's arrays are items of the lists that it grows.

    A list stores copies, so a result that may also be one of its items is refused. That need not
    stop the two usual ways to keep a trail: appending a variable before its step, and after it.
    """

    def __init__(self, state: Snapshot) -> None:
        self._before, self._began = state.before, now()
        lists = [x for x in state.before.values() if type(x) is rows.Rows]
        self._distinct = [x.originals for x in lists if Array not in x.originals.repeated]
        outer = {m for other in recording().loop_states if other is not state for m in other.memory}
        for items in lists:  # a place in a list is one more name
            outer |= items.originals.memory.aliases()
            outer |= {x.storage for x in leaves((items.head, items.tail)) if type(x) is Array}
        arrays = {slot: x.storage for slot, x in state.before.items() if type(x) is Array}
        names = collections.Counter(arrays.values())
        self._single = {
            slot for slot, m in arrays.items() if names[m] == 1 and not m.twins and m not in outer
        }
        self._starts: dict[Slot, Any] = {}
        self._fresh: set[Slot] = set()

    def trip_starts(self, carried: Mapping[Slot, Any]) -> None:
        """Earlier passes took a carried array for the same one on every trip."""
        self._starts = {slot: x for slot in carried if type(x := slot.get()) is Array}
        for originals in self._distinct:
            originals.repeated.discard(Array)

    def trip_ends(self, ends: Mapping[Slot, Any]) -> None:
        """An array that is appended as the trip found it must be new on every trip."""
        arrays = {slot: x.storage for slot, x in ends.items() if type(x) is Array}
        names = collections.Counter(arrays.values())
        self._fresh = {
            slot
            for slot, m in arrays.items()
            if m.made > self._began and names[m] == 1 and not m.twins
        } - {
            slot for slot in arrays if any(arrays[slot] is x.storage for x in self._starts.values())
        }
        for items in (x for x in ends.values() if type(x) is rows.Rows):
            listed = items.originals.memory.aliases()
            for slot, start in self._starts.items():
                if start.storage in listed and slot not in self._fresh & self._single:
                    items.originals.repeated.add(Array)

    def loop_ends(self, ends: Mapping[Slot, Any]) -> None:
        """Once the variables have their values after the loop."""
        arrays = {slot: x for slot in ends if type(x := slot.get()) is Array}
        fresh = tuple(x for slot, x in arrays.items() if slot in self._fresh)
        for slot, items in ends.items():
            if type(items) is rows.Rows:
                last = (x for k, x in arrays.items() if any(y is ends[k] for y in items.tail[-1:]))
                trail = Trail(next(last, None), fresh, self._before[slot].length)
                recording().trails[slot.get()] = trail


def _aliases(x: Any) -> set[Memory]:
    return x.storage.aliases() if type(x) is Array else set()
