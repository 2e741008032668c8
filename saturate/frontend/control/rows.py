"""What a list of run-time length holds: one array, or column, for each varying part of an item.

`Rows` never changes. An append gives new rows with a longer `tail`, and where paths meet the tail
is stored in the columns, which have spare capacity.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saturate.calls.guards import MISSING
from saturate.calls.room import FULL, Room
from saturate.calls.trees import leaves
from saturate.frontend.control import joins
from saturate.frontend.control.joins import Join, Joinable, SelfJoining, Unstable, Varying, layout
from saturate.frontend.control.originals import Listing, Originals, is_changeable
from saturate.frontend.state import bounds
from saturate.frontend.state.convert import front_end
from saturate.frontend.state.recording import recording
from saturate.frontend.state.traced import Array, Scalar
from saturate.ir import control, expr, primitives
from saturate.ir.builder import current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.numbering import bind_once
from saturate.ir.types import I64, Type
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.slicing import narrow, stretch

_COUNT = Varying("scalar", Type(I64, ()))
# A buffer for all that a loop might append is wasteful beyond this, and one that grows is used.
_SPARE_BYTES = 1 << 26
_LONGEST_BOUND = 2000  # characters


@dataclass(frozen=True, eq=False)
class Rows(Joinable):
    """The first `stored` items are in the columns, and the others in the `tail`.

    `added` is a bound on the appends so far, if there is one; a loop takes from it how many a trip
    makes. Inside such a loop the capacity is `reserved`. If that may not suffice, it is `checked`.
    `head` are the first items as the objects that they were before they were stored.
    """

    originals: Originals
    tail: tuple[Any, ...] = ()
    element: Join | None = None
    columns: tuple[Value, ...] = ()
    capacity: Size = 0
    stored: Size = 0
    added: Size | None = 0
    reserved: bool = False
    checked: bool = False
    head: tuple[Any, ...] = ()

    @property
    def length(self) -> Size:
        return self.stored + len(self.tail)

    @property
    def is_plain(self) -> bool:
        return self.element is None

    def reaches(self) -> Sequence[Any]:
        return self.tail

    def extended(self, items: Sequence[Any]) -> Rows:
        added = None if self.added is None else self.added + len(items)
        return replace(self, tail=(*self.tail, *items), added=added)

    def described(self, known: Join | None = None) -> Join | None:
        """The join of all the items, and of what is `known`."""
        if self.element is not None and known is not self.element:
            known = self.element if known is None else _with(known, _specimen(self.element))
        counts = collections.Counter(map(id, self.tail))
        memory = [x.storage for x in leaves(self.tail) if type(x) is Array]
        if len({*memory}) < len(memory):
            self.originals.repeated.add(Array)
        for item in {id(x): x for x in self.tail}.values():
            if counts[id(item)] > 1 and is_changeable(item, joins.parts_of(item)):
                self.originals.repeated.add(type(item))
            self.originals.add(item)
            known = _with(known, frozen(item))
        return known

    def alone(self) -> Listed:
        """As an item of another list."""
        return Listed(self.originals, self.described(), self.length, self.length)

    def join(self, other: Any) -> SelfJoining:
        """With the rows that the other arm of a branch leaves."""
        element = other.described(self.described())
        added = _bound_of(self.added, other.added)
        head = self.head if self.head is other.head else _shared(self.first, other.first)
        alike = self.length == other.length and joins.in_scope(self.length)
        known = Listed(self.originals, element, self.capacity, self.length if alike else None)
        known = replace(known, added=added, head=head)
        if not self.reserved:
            most = _bound_of(ceiling(self.length), ceiling(other.length))
            capacity, checked = _capacity(most, element, alike, 0)
            return replace(known, capacity=capacity, checked=checked)
        known = replace(known, reserved=True, checked=self.checked)
        same = self.columns is other.columns and self.stored is other.stored
        if same and not alike and not any(part.type.shape for part in layout(element)):
            return _Pending(known, self, max(len(self.tail), len(other.tail)))
        return known

    @property
    def first(self) -> tuple[Any, ...]:
        return self.tail if self.is_plain else self.head

    def in_columns(self, element: Join | None, capacity: Size, checked: bool) -> tuple[Value, ...]:
        """All the items, in columns of this form."""
        count = len(self.tail)
        if self.is_plain and count and (capacity == count or count > 2):
            cells = {key: _cells(element, x) for key, x in {id(x): x for x in self.tail}.items()}
            whole = tuple(map(_stacked, zip(*(cells[id(x)] for x in self.tail), strict=True)))
            packed = Rows(self.originals, (), element, whole, count, count)
            return packed.in_columns(element, capacity, checked)
        columns = list(self.columns)
        if self.is_plain or self.element != element or self.capacity != capacity:
            columns = self._moved(element, capacity, checked)
        for at, item in enumerate(self.tail):
            columns = put(
                columns, _cells(element, item), _within(self.stored + at, capacity - 1, checked)
            )
        return tuple(columns)

    def _moved(self, element: Join | None, capacity: Size, checked: bool) -> list[Value]:
        types = [part.type for part in layout(element)]
        columns = [primitives.empty((capacity, *shape), dtype) for dtype, shape in types]
        if self.stored == 0 or not columns:
            return columns
        count = _within(self.stored, expr.minimum(capacity, self.capacity), checked)
        if self.element == element:
            return [
                primitives.update(new, narrow(old, 0, 0, count), stretch(new.shape, 0, 0, count))
                for new, old in zip(columns, self.columns, strict=True)
            ]

        def convert(at: Size, *columns: Value) -> tuple[bool, list[Value]]:
            return True, put(columns, _cells(element, self.item(at, False)), at)

        return control.loop(convert, columns, count)

    def settled(self, known: Join | None = None) -> Rows:
        """The same list with no tail, and with columns that suit what is `known` too."""
        element = self.described(known)
        if not self.tail and element == self.element:
            return self
        capacity = self.capacity if self.reserved else self.length
        columns = self.in_columns(element, capacity, self.checked)
        changes = {"columns": columns, "capacity": capacity, "stored": self.length, "tail": ()}
        return replace(self, element=element, head=self.first, **changes)  # type: ignore[arg-type]

    def trimmed(self) -> list[Value]:
        """The stored part of each column."""
        self.originals.check()
        return [narrow(x, 0, 0, _within(self.stored, self.capacity)) for x in self.columns]

    def item(self, at: Size, linked: bool = True) -> Any:
        """A stored item. Its arrays are `linked` to those that it stands for."""
        at = _within(at, self.capacity - 1)
        cells = [primitives.view(x, _row(x, at)) for x in self.columns]
        made = list(map(joins.traced, layout(self.element), cells))
        if linked:
            self.originals.check()
            for x in made:
                if type(x) is Array:
                    x.storage.may_be(self.originals.memory.aliases())
        return joins.filled(self.element, iter(made), {})  # type: ignore[arg-type]

    def replaced(self, at: Size, item: Any) -> Rows:
        self.originals.add(item)
        rows = self.settled(_with(self.described(), frozen(item)))
        columns = put(rows.columns, _cells(rows.element, item), _within(at, rows.capacity - 1))
        return replace(rows, columns=tuple(columns), head=())


@dataclass(frozen=True, eq=False)
class Listed(SelfJoining):
    """The join of lists: their columns, and then their length unless it is the same `length`."""

    originals: Originals
    element: Join | None
    capacity: Size
    length: Size | None
    added: Size | None = 0
    reserved: bool = False
    checked: bool = False
    head: tuple[Any, ...] = ()
    growth: Size | None = None  # in a loop: the most that a trip appends
    step: Size | None = None  # in a loop: by how much every trip changes the length

    def __eq__(self, other: Any) -> bool:
        names = "element", "capacity", "length", "checked", "growth", "step"
        return (
            type(other) is Listed
            and all(getattr(self, name) == getattr(other, name) for name in names)
            and len(self.head) == len(other.head)
        )

    def __str__(self) -> str:
        return "a list"

    def join(self, x: Any, name: str) -> Join:
        """With another item of the list that these lists are items of."""
        if type(x) is not Rows or x.length != self.length:
            raise Unstable("the lists in a list of run-time length must all have one length")
        return replace(self, element=x.described(self.element))

    def leaves(self, x: Any) -> Iterator[tuple[Varying, Any]]:
        columns = functools.cache(lambda: x.in_columns(self.element, self.capacity, self.checked))
        for at, (dtype, shape) in enumerate(part.type for part in layout(self.element)):
            column = Varying("array", Type(dtype, (self.capacity, *shape)))
            yield column, x if x is MISSING else functools.partial(lambda at: columns()[at], at)
        if self.length is None:
            yield _COUNT, x if x is MISSING else functools.partial(as_value, x.length, I64)

    def filled(self, leaves: Iterator[Any]) -> Rows:
        columns = tuple(next(leaves).read() for _ in layout(self.element))
        length = self._bound(next(leaves).read()) if self.length is None else self.length
        fixed = self.capacity, length, self.added, self.reserved, self.checked, self.head
        return Rows(self.originals, (), self.element, columns, *fixed)

    def _bound(self, length: Value) -> Size:
        # Items with no varying part are stored nowhere, so nothing has checked their number.
        error = UnsupportedError if self.checked else None
        typical = min(max(expr.hint(self.capacity) // 2, 1), 1 << 16)
        return bind_once(length, 0, self.capacity, typical, error, FULL)

    def in_trip(self, before: Rows, end: Rows, trips: joins.Trips) -> Listed:
        """What a loop assumes of a list, once a trip that assumed this has left it as `end`."""
        growth = None if None in (self.growth, end.added) else ceiling(end.added)
        growth = None if growth is None else _larger(self.growth, growth)  # type: ignore[arg-type]
        regular = self.length is not None and end.length - self.length == self.step
        return _in_loop(
            before, end, end.described(self.element), trips, growth, self.step if regular else None
        )

    def after(self, before: Rows, trips: joins.Trips) -> Listed:
        """The list once the loop is over."""
        length = None if self.step is None else before.length + self.step * trips.most  # type: ignore[operator]
        gained = _gained(self.growth, trips)
        added = None if gained is None or before.added is None else before.added + gained
        return replace(self, length=length, added=added, reserved=before.reserved)


@dataclass(frozen=True, eq=False)
class _Pending(SelfJoining):
    """The join of arms that append a few numbers or none. The numbers are stored after the branch
    in any case, and only the length says whether they count: so no jump is needed."""

    whole: Listed
    base: Rows
    count: int

    def leaves(self, x: Any) -> Iterator[tuple[Varying, Any]]:
        for item in (*map(frozen, x.tail), *[MISSING] * (self.count - len(x.tail))):
            yield from joins.varying_leaves(self.whole.element, item)  # type: ignore[arg-type]
        yield _COUNT, functools.partial(as_value, len(x.tail), I64)

    def filled(self, leaves: Iterator[Any]) -> Rows:
        known, stored = self.whole, self.base.stored
        columns = replace(self.base, tail=()).in_columns(
            known.element, known.capacity, known.checked
        )
        for at in range(self.count):
            place = _within(stored + at, known.capacity - 1, known.checked)
            columns = tuple(put(columns, [next(leaves).read() for _ in columns], place))
        length = Scalar(next(leaves).read() + as_value(stored, I64))
        return known.filled(iter([*(Array.new(x, None) for x in columns), length]))


def entering(before: Rows, end: Rows, trips: joins.Trips) -> Listed:
    """What a loop first assumes of a list, after a trip that started with it as it was."""
    growth = (
        None if before.added is None or end.added is None else ceiling(end.added - before.added)
    )
    element = end.described(before.described())
    # With no bound so far, the next pass counts from zero.
    growth = 0 if before.added is None else growth
    return _in_loop(before, end, element, trips, growth, end.length - before.length)


def _in_loop(
    before: Rows, end: Rows, element: Any, trips: joins.Trips, growth: Any, step: Size | None
) -> Listed:
    if not (trips.all_run and step is not None and joins.in_scope(step) and expr.nonnegative(step)):
        step = None
    length = None if step is None else before.length + step * trips.counter.expr
    capacity, checked = before.capacity, before.checked
    if not before.reserved:
        gained = _gained(growth, trips)
        most = None if gained is None else before.length + gained
        capacity, checked = _capacity(most, element, step is not None, before.length)
    head = _shared(before.first, end.first)
    return Listed(before.originals, element, capacity, length, 0, True, checked, head, growth, step)


def _gained(growth: Size | None, trips: joins.Trips) -> Size | None:
    return (
        0 if growth == 0 else None if growth is None or trips.most is None else growth * trips.most
    )


@front_end(None)
def _capacity(most: Size | None, element: Any, filled: bool, least: Size) -> tuple[Size, bool]:
    """The capacity for `most` items, and whether it may be too small. They may well be fewer,
    unless the columns will be `filled`."""
    trace = recording()
    nbytes = sum(part.type.nbytes for part in layout(element))
    if most is not None:
        given = expr.variables(most) <= current().root.argument_symbols
        linear = given and all(len(atoms) < 2 for atoms, _ in expr.terms_of(most))
        small = bounds.of_size(most * nbytes)[1] <= _SPARE_BYTES
        if filled or small or (linear and type(most) is not int) or not trace.guarded:
            return most, False
    if not trace.guarded:
        raise Unstable("a list whose length has no bound can grow only under optimize")
    trace.room = trace.room or Room()
    read = trace.read("attribute", trace.hold(trace.room), "nbytes")[0]
    trace.varying.add(read)
    spare = trace.environment.adopt(read).read() // as_value(expr.maximum(nbytes, 1), I64)
    return least + bind_once(spare, 0, bounds.LARGEST_SIZE, 1 << 16), True


def ceiling(size: Size | None) -> Size | None:
    """An upper bound in symbols that are known here, if there is one."""
    if size is None or joins.in_scope(size):
        return size
    symbol: Any = max((s for s in expr.variables(size) if not joins.in_scope(s.expr)), key=_depth)
    if floors := [
        a
        for atoms, _ in expr.terms_of(size)
        for a in atoms
        if symbol in a.variables and a != symbol
    ]:
        return _ceiling_over(size, floors[0])
    return _ceiling_over(size, symbol)


def _depth(atom: expr.Atom) -> tuple[int, str]:
    return atom.depth, atom.key


def _ceiling_over(size: Size, atom: Any) -> Size | None:
    """The ceiling of a size that only rises, or only falls, with one of its factors."""
    rest = expr.from_terms(term for term in expr.terms_of(size) if atom not in term[0])
    factor = expr.from_terms(
        (tuple(a for a in atoms if a != atom), c)
        for atoms, c in expr.terms_of(size)
        if atom in atoms
    )
    if factor * atom.expr + rest != size:
        return None
    sign = 1 if expr.nonnegative(factor) else -1 if expr.nonnegative(-factor) else 0
    end = _extreme(atom, sign) if sign else None
    return None if end is None else ceiling(rest + factor * end)


def _extreme(atom: Any, sign: int) -> Size | None:
    """An atom's greatest value, or with a negative sign its least."""
    if isinstance(atom, expr.Variable):
        return atom.high if sign > 0 else atom.low
    ends = [ceiling(sign * part) for part in atom.parts]
    if isinstance(atom, expr.Floor):
        fixed = ends[0] is not None and joins.in_scope(atom.divisor)
        return expr.floor_div(sign * ends[0], atom.divisor) if fixed else None  # type: ignore[operator]
    known = [sign * end for end in ends if end is not None]
    return functools.reduce(expr.minimum, known) if len(known) > (sign < 0) else None


def _larger(a: Any, b: Any) -> Size:
    return a + expr.maximum(b - a, 0)


def _bound_of(a: Size | None, b: Size | None) -> Size | None:
    """The larger, if both are known. A chain of branches could double its formula with each."""
    larger = None if a is None or b is None else _larger(a, b)
    return None if len(getattr(larger, "key", "")) > _LONGEST_BOUND else larger


def _shared(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    pairs = enumerate(zip(a, b, strict=False))
    return a[: next((at for at, (x, y) in pairs if x is not y), min(len(a), len(b)))]


def _within(at: Size, last: Size, checked: bool = False) -> Size:
    """A size that is in `0..last`, in a form that proves it."""
    if expr.nonnegative(at) and expr.nonnegative(last - at):
        return at
    typical = max(min(expr.hint(at), expr.hint(last)), 0)
    return bind_once(at, 0, last, typical, UnsupportedError if checked else None, FULL)


def _row(column: Value, at: Size) -> IndexMap:
    return IndexMap(column.shape[1:], (at, *axes(column.shape[1:])))


def put(columns: Sequence[Value], cells: Sequence[Value], at: Size) -> list[Value]:
    return [primitives.update(x, cell, _row(x, at)) for x, cell in zip(columns, cells, strict=True)]


@front_end(None)
def _stacked(cells: Sequence[Value]) -> Value:
    if all(cell.constant is not None for cell in cells):
        return as_value(np.stack([cell.constant.array for cell in cells]))  # type: ignore[union-attr]
    return np.stack(cells)  # type: ignore[call-overload]


def _cells(element: Any, item: Any) -> list[Value]:
    return [
        joins.as_joined(*x).weakened(False) for x in joins.varying_leaves(element, frozen(item))
    ]


def frozen(item: Any) -> Any:
    """An item as the joins take it: with copies of its containers, and rows for its lists."""
    if issubclass(type(item), Listing):
        return frozen(list(item.rows.tail)) if item.rows.is_plain else item.rows
    found = joins.parts_of(item)
    return item if found is None else found.make(list(map(frozen, found.items)))


def _specimen(element: Join) -> Any:
    parts = (joins.traced(part, joins.as_joined(part, MISSING)) for part in layout(element))
    return joins.filled(element, parts, {})


def _with(known: Join | None, item: Any) -> Join:
    joined = joins.alone(item) if known is None else joins.join(known, item, "an item of this list")
    return _general(joins.as_carried(joined))


def _general(known: Join) -> Join:
    """Without what a column does not keep of an item."""
    if type(known) is joins.Nested:
        return joins.Nested(known.parts, tuple(map(_general, known.items)))
    if type(known) is joins.Nullable:
        return joins.Nullable(_general(known.inner))
    sizes = known.type.shape if type(known) is Varying else ()
    sizes = (known.capacity,) if type(known) is Listed else sizes
    if type(known) is joins.Ragged or not all(map(joins.in_scope, sizes)):
        raise Unstable("the items of a list of run-time length must all have one shape")
    if type(known) is Varying:
        return Varying(known.form, known.type, known.dense, bounds=known.bounds, order=known.order)
    return known
