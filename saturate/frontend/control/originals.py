"""What the items of a list of run-time length are copies of."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from saturate.frontend.control import joins
from saturate.frontend.control.snapshot import Holder, place_of
from saturate.frontend.state.aliases import contents, differs
from saturate.frontend.state.memory import REGION, Memory
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array
from saturate.ir.builder import current
from saturate.ir.types import I64
from saturate.ir.value import as_value

if TYPE_CHECKING:
    from saturate.frontend.control.rows import Rows


class Listing(Holder):
    """A list that has `Rows`. `lists.py` gives it its methods.

    `before_change` is called ahead of each change, and may refuse it.
    """

    before_change: Callable[[], None] | None = None

    def __init__(self, rows: Rows) -> None:
        self.held = {"list": rows}

    @property
    def rows(self) -> Rows:
        return self.held["list"]


def is_changeable(item: Any, parts: Any) -> bool:
    return bool(parts) and not issubclass(type(item), tuple | slice)


class Originals:
    """The arrays and containers that a list's items are copies of, which must then not change."""

    def __init__(self) -> None:
        token = REGION.set(None)
        with current().root.active():
            self.memory = Memory(as_value(0, I64))  # a write to any of the arrays spoils it
        REGION.reset(token)
        self.containers: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self.inner: dict[Originals, None] = {}
        self.repeated: set[type] = set()  # the types of those that may be in the list twice

    def note_repeats(self, item: Any) -> None:
        """Before the list is given an item."""
        trace, found = recording(), joins.parts_of(item)
        if type(item) is Array:
            memory, states = item.storage.aliases(), trace.loop_states
            if len(memory) > 1 or any(memory & state.memory for state in states):
                self.repeated.add(Array)
        elif issubclass(type(item), Listing) or is_changeable(item, found):
            key = id(item.held if issubclass(type(item), Listing) else place_of(item))
            is_older = any(state.has_seen(id(item)) for state in trace.loop_states)
            if is_older or key in self.containers or key in trace.picked:
                self.repeated.add(type(item))
        for part in found.items if found else ():
            self.note_repeats(part)

    def add(self, item: Any) -> None:
        if type(item) is Array:
            self.memory.may_be(item.storage.aliases())
        elif type(item) is joins.PerhapsNone:
            self.add(item.value)
        elif issubclass(type(item), Listing):
            self._keep(item.held)
            self.add(item.rows.tail)
            self.take_in(item.rows.originals)
        elif found := joins.parts_of(item):
            if is_changeable(item, found):
                recording().listed[id(item)] = item
                self._keep(place_of(item))
            for part in found.items:
                self.add(part)

    def take_in(self, other: Originals) -> None:
        self.inner |= dict.fromkeys(x for x in (other, *other.inner) if x is not self)
        self.memory.may_be(other.memory.aliases())

    def _keep(self, place: Any) -> None:
        self.containers.setdefault(id(place), (place, contents(place)))

    def check(self) -> None:
        """Before the items are read."""
        for other in self, *self.inner:
            other.memory.load()
            other.check_containers()

    def check_containers(self) -> None:
        if any(differs(place, before) for place, before in self.containers.values()):
            raise refusal("an item of a list of run-time length is changed; use a copy")
