"""Containers that are two objects in the trace, and may be one in Python."""

from __future__ import annotations

import types
from collections.abc import Collection, Sequence
from typing import Any

CHANGED = "a container is changed that may have a second name; use a copy"


def contents(place: Any) -> dict[Any, Any]:
    """What a cell, a list, a dict or a set holds now."""
    if type(place) is types.CellType:
        try:
            return {None: place.cell_contents}
        except ValueError:
            return {}
    if isinstance(place, dict):
        return dict(place)
    return dict(enumerate(place)) if isinstance(place, list) else dict.fromkeys(place)


class Aliases:
    """Groups of lists and dicts, which include those that hold an object's attributes.

    A change to one would have to show in the others, so none of them may change. Nor may the
    `copies` that were read from lists of run-time length, or the containers that they stand for.
    """

    def __init__(self) -> None:
        self._groups: dict[int, set[int]] = {}
        self._places: dict[int, Any] = {}
        self._items: dict[int, dict[Any, Any]] = {}
        self.copies: dict[int, Any] = {}  # by `id`: the `Originals`, of which it is one
        self.originals: set[int] = set()

    def __contains__(self, place: Any) -> bool:
        return id(place) in self._groups

    def __bool__(self) -> bool:
        return bool(self._groups)

    def link(self, places: Sequence[Any]) -> None:
        group = set[int]().union(*(self._groups.get(id(x), {id(x)}) for x in places))
        self._groups.update(dict.fromkeys(group, group))
        for place in places:
            self._places[id(place)], self._items[id(place)] = place, contents(place)

    def may_be_one(self, a: Any, b: Any) -> bool:
        for x, other in (id(a), id(b)), (id(b), id(a)):
            if x in self.copies and (other in self.copies or other in self.originals):
                return True
        return id(b) in self._groups.get(id(a), ())

    def is_copy(self, place: Any) -> bool:
        """Whether it may stand for another container."""
        return place in self or id(place) in self.copies

    def is_fixed(self, place: Any) -> bool:
        return self.is_copy(place) or id(place) in self.originals

    def any_two_among(self, ids: Collection[int]) -> bool:
        return any(sum(key in ids for key in group) > 1 for group in self._groups.values())

    def any_changed(self) -> bool:
        return any(differs(place, self._items[key]) for key, place in self._places.items())

    def refresh(self) -> None:
        """After the tracer itself has set items, to undo a path or to join paths."""
        self._items = {key: contents(place) for key, place in self._places.items()}


def differs(place: Any, before: dict[Any, Any]) -> bool:
    now = contents(place)
    return list(now) != list(before) or any(now[key] is not x for key, x in before.items())
