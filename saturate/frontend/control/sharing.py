"""Variables that hold one container on one path, and another on another.

Where the paths meet, the variable gets a new container. That is as good as the old ones if nothing
else leads to them. Otherwise they are all `Aliases`, which may be read but not changed.
"""

from __future__ import annotations

import collections
import gc
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from saturate.calls.guards import MISSING
from saturate.frontend.control import joins
from saturate.frontend.control.joins import Join, PerhapsBound, PerhapsNone
from saturate.frontend.control.originals import Listing
from saturate.frontend.control.snapshot import Globals, Holder, Slot, Snapshot, must_grow, place_of
from saturate.frontend.state.aliases import CHANGED, contents, differs
from saturate.frontend.state.proxies import Proxy, fields
from saturate.frontend.state.recording import recording, refusal

# The objects that some slots hold on one path. The key None is for the value of an expression.
Path = Mapping[Any, Any]


def _referents(x: Any) -> Iterable[Any]:
    kind = type(x)
    if kind is Slot:
        return [x.get()]
    if kind is PerhapsBound or kind is PerhapsNone:
        return [x.value]
    if kind is types.FunctionType:
        return [x.__closure__, x.__defaults__, x.__kwdefaults__]
    if issubclass(kind, Proxy):
        return [fields(x)]
    if issubclass(kind, Holder):
        return [x.held]
    if issubclass(kind, joins.Joinable):
        return x.reaches()
    ours = kind.__module__.startswith("saturate.")
    opaque = ours or issubclass(kind, type | types.ModuleType | types.FrameType)
    return () if opaque else gc.get_referents(x)


def reached(roots: list[Any], ends: Callable[[Any], bool] = lambda x: False) -> dict[int, Any]:
    """By `id`, all that some objects lead to, but not through those at which the search `ends`."""
    found: dict[int, Any] = {}
    while roots:
        if id(x := roots.pop()) not in found:
            found[id(x)] = x
            roots += () if ends(x) else _referents(x)
    return found


def named(hidden: tuple[str, ...] = ("_saturate", ".")) -> list[Any]:
    """All that the traced code has a name for, but for names that start with a `hidden` one."""
    roots, frame = list(recording().outliving), sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        if type(frame.f_globals) is Globals:
            roots += (x for name, x in frame.f_locals.items() if not name.startswith(hidden))
    return roots


def _otherwise_reached(state: Snapshot, path: Path, slots: Collection[Any]) -> dict[int, Any]:
    """What can be reached at the end of a path, other than through these slots."""
    held = {**path, **dict.fromkeys((*slots, *state.dead), MISSING)}
    roots = [held.pop(None, None), *state.roots]
    now = {slot: slot.get() for slot in held}
    for slot, x in held.items():
        slot.set(x)
    try:
        return reached([*roots, *named(()), *recording().iterated])
    finally:
        for slot, x in now.items():
            slot.set(x)


def _copied(known: Join, x: Any) -> Iterator[Any]:
    """For each container that the join makes anew, the place of the one in `x`, or None."""
    if type(known) is joins.Optional or type(known) is joins.Nullable:
        yield from _copied(known.inner, x.value if type(x) in (PerhapsBound, PerhapsNone) else x)
    elif type(known) is joins.Nested:
        form, found = known.parts.form, joins.parts_of(x)
        if not issubclass(form[0] if type(form) is tuple else form, tuple | slice):  # type: ignore[arg-type]
            yield found and place_of(x)
        for at, item in enumerate(known.items):
            yield from _copied(item, found.items[at] if found else MISSING)


class Copies:
    """The containers that a join makes anew, and those that each stands for."""

    def __init__(self, joined: Mapping[Any, Join]) -> None:
        self._joined = {slot: known for slot, known in joined.items() if [*_copied(known, MISSING)]}
        self._rows: list[list[Any]] = []
        self._shared: set[int] = set()
        self._unchanged: list[tuple[Any, dict[Any, Any]]] = []

    def _add(self, objects: Path) -> list[Any]:
        pairs = self._joined.items()
        self._rows.append([x for slot, known in pairs for x in _copied(known, objects[slot])])
        return [x for x in self._rows[-1] if x is not None]

    def started(self) -> None:
        """The slots now hold the copies that a trip of a loop starts with."""
        places = self._add({slot: slot.get() for slot in self._joined})
        self._unchanged = [(place, contents(place)) for place in places]

    def arrived(self, state: Snapshot, path: Path) -> None:
        """A path ends here. It has since been undone."""
        if not (places := self._add({**state.before, **path})):
            return
        counts = collections.Counter(map(id, places))
        if any(slot is not None and id(slot.place) in counts for slot in path):
            raise refusal(CHANGED)
        others = _otherwise_reached(state, path, self._joined)
        self._shared |= {key for key, count in counts.items() if count > 1 or key in others}

    def made(self, results: Path) -> None:
        """Record the copies that may be another name's container."""
        aliases = recording().aliases
        aliases.refresh()
        self._add(results)
        left = [[x for x in group if x is not None] for group in zip(*self._rows, strict=True)]
        while found := [g for g in left if any(id(x) in self._shared or x in aliases for x in g)]:
            left = [group for group in left if all(group is not other for other in found)]
            for group in found:
                aliases.link(group)
        if any(place in aliases and differs(place, items) for place, items in self._unchanged):
            raise refusal(CHANGED)


def check_unchanged(slots: Iterable[Slot] = ()) -> None:
    """`slots` are those that a loop sets on each trip."""
    aliases = recording().aliases
    if aliases and (aliases.any_changed() or any(slot.place in aliases for slot in slots)):
        raise refusal(CHANGED)


def changing(x: Any) -> Any:
    """What rewritten code is about to change. The change may be undone before the next check."""
    if recording().aliases.is_fixed(x):
        raise refusal(CHANGED)
    return x


def keep_lists(state: Snapshot, returned: Any = None) -> None:
    """Where a path gives a variable another list of run-time length, as in `frontier = reached`,
    move the items to the list that it had. A list can be joined only with itself."""
    moves = {}
    for slot, old in () if state.is_reshaped else state.before.items():
        if (new := slot.get()) is old or slot in state.dead:
            continue
        growing = [issubclass(type(x), Listing) for x in (old, new)]
        if any(growing) and all(x.__class__ is list for x in (old, new)):
            for x in old, new:
                must_grow(x)
            moves[slot] = old, new
    olds, news = ({id(pair[at]) for pair in moves.values()} for at in (0, 1))
    lists = [x for pair in moves.values() for x in pair]
    if not moves or len(olds) + len(news) < len(lists) or any(map(state.has_seen, news - olds)):
        return
    if not all(issubclass(type(x), Listing) and x.before_change is None for x in lists):
        return
    others = _otherwise_reached(state, {None: [returned, *(x.rows for x in lists)]}, moves)
    if (olds | news).isdisjoint(others):
        arriving = [new.rows for _, new in moves.values()]
        for (slot, (old, _)), rows in zip(moves.items(), arriving, strict=True):
            old.held["list"] = _in_place_of(old.rows, rows)
            slot.set(old)


def _in_place_of(old: Any, new: Any) -> Any:
    old.originals.take_in(new.originals)
    new = replace(new, originals=old.originals, added=None, head=())
    if not old.reserved:
        return replace(new, reserved=False)
    element = new.described(old.element)
    columns = new.in_columns(element, old.capacity, True)
    stored = replace(old, element=element, columns=columns, stored=new.length, tail=())
    return replace(stored, added=None, head=())
