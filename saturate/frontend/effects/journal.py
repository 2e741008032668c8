"""Writes to the caller's attributes, items, globals and closure cells, and appends to its lists.

The traced code changes our copies. What they hold at the end is stored in the real objects once the
program has run, so a call that gives way to Python has changed nothing.
"""

from __future__ import annotations

import collections
import numbers
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from saturate.calls.guards import MISSING
from saturate.frontend.control.snapshot import Holder, Slot
from saturate.frontend.state import purity
from saturate.frontend.state.aliases import contents
from saturate.frontend.state.recording import Recording, Retrace, recording, refusal
from saturate.frontend.state.traced import in_traced_code
from saturate.ir.errors import Obstacle, UnsupportedError


class Write(NamedTuple):
    """`store(object of the read, key, value)`."""

    store: Callable[[Any, Any, Any], object]
    read: int
    key: Any
    value: Any


def _extend(items: list[Any], _: None, added: list[Any]) -> None:
    items += added


def _distinct(*objects: Any) -> bool:
    return len(set(map(id, objects))) == len(objects)


class Appended(Holder):
    """A caller's list that the function only adds to, so that its length needs no guard.

    Any other use starts the trace again to read it, unless there is a reason `against` that.
    """

    def __init__(self, read: int, against: UnsupportedError | None) -> None:
        self.held, self._read, self._against = {"added": []}, read, against

    def append(self, item: Any) -> None:
        self.held["added"].append(item)

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Any) -> Appended:  # type: ignore[misc]
        self.extend(items)
        return self

    def __getitem__(self, key: Any) -> Any:
        """An item that was just added, counted from the end, is known whatever came before it."""
        added = self.held["added"]
        last = added if type(added) is list else added.rows.tail
        return last[key] if type(key) is int and -len(last) <= key < 0 else self._reading()

    def _reading(self, *_: Any, **__: Any) -> NoReturn:
        if error := self._against:
            raise refusal(error.cause, None, error.kind, error.instead)
        trace = recording()
        trace.choices.appended[trace.paths[self._read]] = False
        raise Retrace

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return list
        if in_traced_code(1) and name not in ("append", "extend"):
            Appended._reading(self)
        return object.__getattribute__(self, name)

    __len__ = __iter__ = __reversed__ = __contains__ = __eq__ = __repr__ = __array__ = _reading
    __setitem__ = __delitem__ = __add__ = __radd__ = __mul__ = __rmul__ = _reading


class Journal:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._slots: list[tuple[Slot, Write]] = []  # each with what it held at first
        self._containers: list[tuple[Any, dict[Any, Any], int]] = []
        self._lists: list[tuple[Appended, int]] = []
        self.objects: list[int] = []  # the first read of each object that may change

    def watch_slot(self, slot: Slot, store: Callable[..., object], read: int, key: str) -> None:
        self._slots.append((slot, Write(store, read, key, slot.get())))
        self.recording.outlives(slot)

    def watch_container(self, copy: Any, read: int) -> None:
        self._containers.append((copy, contents(copy), read))
        self.recording.outlives(copy)

    def appended(self, read: int, against: UnsupportedError | None) -> Appended:
        self._lists.append((made := Appended(read, against), read))
        self.recording.outlives(made)
        return made

    def has_grown(self, items: list[Any]) -> None:
        """If this is a caller's list, start again with one that can only be added to."""
        trace = self.recording
        for copy, _, read in self._containers:
            if copy is items and trace.paths[read] in trace.choices.appended:
                cause = "a caller's list is read, and grows where control depends on data"
                raise refusal(cause, None, Obstacle.EFFECT, "append to a new list")
            if copy is items:
                trace.choices.appended[trace.paths[read]] = True
                raise Retrace

    def writes(self) -> list[Write]:
        """What the traced code has changed."""
        found = [w._replace(value=s.get()) for s, w in self._slots if s.get() is not w.value]
        for copy, before, read in self._containers:
            found += self._changes(copy, before, read)
        for stand_in, read in self._lists:
            added = stand_in.held["added"]
            found += (
                [] if type(added) is list and not added else [Write(_extend, read, None, added)]
            )
        for write in found:
            if write.value is MISSING:
                raise self._refusal(write.read, "deleting")
        self._expect_changes(found)
        self._keep_apart(found)
        return found

    def _changes(self, copy: Any, before: dict[Any, Any], read: int) -> Iterator[Write]:
        now, trace = contents(copy), self.recording
        kept = len(now) >= len(before) and all(map(_same_key, now, before))
        if not kept or (isinstance(copy, set) and len(now) > len(before)):
            raise self._refusal(read, "removing from or reordering")
        if type(copy) is list and len(now) > len(before):
            if trace.guarded and trace.paths[read] not in trace.choices.appended:
                self.has_grown(copy)
            yield Write(_extend, read, None, copy[len(before) :])
            now = dict(enumerate(copy[: len(before)]))
        for key, value in now.items():
            if value is not before.get(key, before):
                yield Write(operator.setitem, read, key, value)

    def _expect_changes(self, writes: list[Write]) -> None:
        """A number that the function sets will differ next time, so it is no constant."""
        trace, keys = self.recording, {write.key for write in writes if type(write.key) is str}
        paths = {
            path
            for read, x, path in zip(trace.reads, trace.seen, trace.paths, strict=True)
            if type(read.key) is str and read.key in keys and isinstance(x, numbers.Number)
        }
        if trace.history and not paths <= trace.history.varying:
            trace.history.varying |= paths
            raise Retrace

    def _keep_apart(self, writes: list[Write]) -> None:
        """Guard that nothing that is written is also read by another route."""
        trace, kinds = self.recording, collections.defaultdict[type, list[int]](list)
        for read in self.objects if writes else ():
            kinds[type(trace.seen[read])].append(read)
        for kind in dict.fromkeys(type(trace.seen[write.read]) for write in writes):
            if len(kinds[kind]) > 1:
                trace.assume(_distinct, *kinds[kind])
        dicts = [trace.seen[read] for read in kinds[dict]]
        for write in writes:
            target = trace.seen[write.read]
            names = target if type(target) is dict else getattr(target, "__dict__", None)
            routes = (
                vars(owner) if type(owner := trace.seen[read.parent]) is types.ModuleType else owner
                for read in trace.reads
                if type(read.key) is str and read.key == write.key and read.parent != write.read
                if read.kind == "attribute" or write.store is operator.setitem
                if read.kind == "attribute" or trace.reads[read.parent].key == "__dict__"
            )
            others = dicts if write.read not in kinds[dict] else ()
            if names is not None and any(x is names for x in (*others, *routes)):
                raise self._refusal(write.read, "reaching by two routes and changing")

    def _refusal(self, read: int, doing: str) -> UnsupportedError:
        trace = self.recording
        name = trace.environment.names.get(read, trace.reads[read].key)
        what = repr(name) if isinstance(name, str) else f"a {type(trace.seen[read]).__name__}"
        return UnsupportedError(f"{doing} {what} is not supported", None, Obstacle.EFFECT)


def _same_key(a: Any, b: Any) -> bool:
    return a is b or (purity.is_data(a) and a == b)


def commit(stores: tuple[Callable[..., object], ...], items: list[Any]) -> Any:
    """Make the writes, of which each has three items after the function's result."""
    for at, store in enumerate(stores):
        target, key, value = items[3 * at + 1 : 3 * at + 4]
        if value is not MISSING:  # an attribute that only other paths make
            store(target, key, value)
    return items[0]
