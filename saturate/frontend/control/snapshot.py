"""The Python state that a loop's body or a branch's arm can reach, and what it changed there."""

from __future__ import annotations

import array
import collections
import dis
import functools
import gc
import types
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from saturate.calls.guards import MISSING
from saturate.frontend.control.joins import Joinable, PerhapsBound, PerhapsNone, Unstable
from saturate.frontend.state.aliases import contents
from saturate.frontend.state.memory import Memory
from saturate.frontend.state.proxies import Proxy, fields, subject
from saturate.frontend.state.recording import Retrace, recording
from saturate.frontend.state.traced import NUMBERS, Array, Scalar
from saturate.ir.errors import Source, UnsupportedError, from_signal

_LEAVES = {Array, Scalar, str, type(None), *NUMBERS}
_OPAQUE = (collections.deque, bytearray, array.array)
_VIEWS: tuple[type, ...] = (
    type({}.keys()),
    type({}.values()),
    type({}.items()),
    types.MappingProxyType,
)


class Globals(dict[str, Any]):
    """The globals of traced code. It holds what the code assigns; all else is looked up."""

    def __init__(self, original: dict[str, Any], look_up: Callable[[str], Any]) -> None:
        self.original, self.look_up = original, functools.cache(look_up)

    def __missing__(self, name: str) -> Any:
        return self.look_up(name)


def _frames(error: BaseException) -> list[types.TracebackType]:
    found, entry = [], error.__traceback__
    while entry:
        found.append(entry)
        entry = entry.tb_next
    return found


def traced_source(error: BaseException) -> Source | None:
    """The innermost line of traced code that an error came through."""
    for entry in reversed(_frames(error)):
        if type(entry.tb_frame.f_globals) is Globals:
            return Source(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
    return None


def is_genuine(error: BaseException) -> bool:
    """Whether the plain function would raise this too. Other errors may come from our stand-ins."""
    last = _frames(error)[-1:]
    if not last or isinstance(error, UnsupportedError) or from_signal(error):
        return False
    if error is recording().numpy_error:
        return True
    frame, at = last[0].tb_frame, last[0].tb_lasti
    on_purpose = frame.f_code.co_code[at] == dis.opmap["RAISE_VARARGS"]
    natural = isinstance(error, LookupError | ArithmeticError | StopIteration | NameError)
    return type(frame.f_globals) is Globals and (on_purpose or natural)


def place_of(x: Any) -> Any:
    """The list or dict that changes when a container does."""
    kind = type(x)
    return fields(x) if issubclass(kind, Proxy) else vars(x) if kind is types.SimpleNamespace else x


class Slot(NamedTuple):
    """A variable, an item or an attribute. `MISSING` stands for one that is unbound."""

    place: Any
    key: Any
    name: str

    def get(self) -> Any:
        if type(self.place) is types.CellType:
            return contents(self.place).get(None, MISSING)
        return self.place[self.key]

    def set(self, value: Any) -> None:
        if type(self.place) is not types.CellType:
            self.place[self.key] = value
        elif value is not MISSING:
            self.place.cell_contents = value
        elif contents(self.place):
            del self.place.cell_contents

    def __hash__(self) -> int:
        return hash((id(self.place), self.key))

    def __eq__(self, other: Any) -> bool:
        return self.place is other.place and self.key == other.key


def variables(function: Any) -> dict[str, Slot]:
    """The variables that a function shares with the one around it."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: Slot(cell, None, name) for name, cell in cells}


class Holder:
    """An object of ours whose `held` items are part of the state."""

    held: dict[str, Any]


def must_grow(items: Any) -> None:
    """Start again with a list of run-time length in place of this one, if its maker is known."""
    trace = recording()
    if id(items) in trace.list_sites:
        trace.choices.growing.add(trace.list_sites[id(items)][1])
        raise Retrace


class Snapshot:
    """A snapshot of all that some functions can reach. The `dead` variables are not joined."""

    def __init__(self, roots: Iterable[Any], dead: Collection[str] = ()) -> None:
        self.roots = roots = list(roots)
        self.before: dict[Slot, Any] = {}
        self.dead = {
            slot
            for root in roots
            if type(root) is types.FunctionType
            for name, slot in variables(root).items()
            if name in dead
        }
        self._shapes: list[tuple[Any, Any]] = []
        self._arrays: list[Array] = []
        self._seen: dict[int, Any] = {}
        self.add([*recording().outliving, *roots])
        recording().snapshots.add(self)

    def add(self, roots: list[Any]) -> None:
        """Include all that these things reach, as it is now."""
        while roots:
            x = roots.pop()
            if type(x) is Array:
                self._arrays.append(x)
            if type(x) not in _LEAVES and id(x) not in self._seen:
                self._seen[id(x)] = x
                roots += self._visit(x)

    def has_seen(self, key: int) -> bool:
        """Whether the object with this `id` could be reached at the start."""
        return key in self._seen

    @property
    def memory(self) -> set[Memory]:
        """What the arrays that can be reached may be."""
        return {storage for x in self._arrays for storage in x.storage.aliases()}

    def _visit(self, x: Any) -> Iterable[Any]:
        kind = type(x)
        if kind is types.FunctionType:
            slots = (
                variables(x).values()
                if type(x.__globals__) is Globals or hasattr(x, "__wrapped__")
                else ()
            )
            self.before.update({slot: slot.get() for slot in slots if slot not in self.before})
            own = (vars(x), x.__kwdefaults__) if type(x.__globals__) is Globals else ()
            # What a dead variable holds may have another name. A region follows arrays by itself.
            values = (s.get() for s in slots if s not in self.dead or type(s.get()) is not Array)
            return [*values, x.__defaults__, *own]
        if kind is Slot:
            return [self.before.setdefault(x, x.get())]
        if kind is PerhapsBound or kind is PerhapsNone:
            return [x.value]
        if issubclass(kind, Joinable):
            return x.reaches()
        if issubclass(kind, Holder):
            growable = recording().environment.growable
            x.held.update({name: growable(item, (id(kind), name)) for name, item in x.held.items()})
            return [x.held]
        if issubclass(kind, Proxy):
            return [fields(x)] if subject(x).read is None else ()
        if issubclass(kind, list | dict | set | np.ndarray):
            self._shapes.append((x, _shape(x)))
            held = contents(x) if issubclass(kind, list | dict) else {}
            self.before.update({Slot(x, key, f"item {key!r}"): item for key, item in held.items()})
            return x if issubclass(kind, set) else held.values()
        if issubclass(kind, tuple | frozenset):
            return x
        if issubclass(kind, _VIEWS):
            return gc.get_referents(x)
        if kind in (types.MethodType, types.BuiltinMethodType):
            return [x.__self__, getattr(x, "__func__", None)]
        if kind is functools.partial:
            return [x.func, x.args, x.keywords, vars(x)]
        if issubclass(kind, type | types.ModuleType) or kind.__module__.startswith("saturate."):
            return ()
        slotted = any(
            vars(c).get("__slots__") for c in kind.__mro__
        ) and not kind.__module__.startswith(("fractions", "numpy", "typing"))
        if (
            hasattr(kind, "__next__")
            or issubclass(kind, _OPAQUE)
            or kind.__module__.startswith("numpy.random")
            or slotted
        ):
            must_grow(x)
            raise UnsupportedError(f"a {kind.__name__} is used where control depends on data")
        return [getattr(x, "__dict__", None)]

    @property
    def is_reshaped(self) -> bool:
        """Whether a container has gained or lost items, which `changed` then deals with."""
        return any(_shape(place) != shape for place, shape in self._shapes)

    def changed(self) -> list[Slot]:
        for place, shape in self._shapes:
            if _shape(place) != shape:
                if type(place) is list and len(place) > shape:
                    recording().environment.has_grown(place)
                must_grow(place)
                if isinstance(place, dict) and tuple(place)[: len(shape)] == shape:
                    for key in tuple(place)[len(shape) :]:  # a loop then runs one trip by itself
                        del place[key]
                    raise Unstable("a dict gains a key where control depends on data")
                raise UnsupportedError(
                    f"a {type(place).__name__} changes where control depends on data;"
                    " fill an array instead"
                )
        return [s for s, old in self.before.items() if s not in self.dead and s.get() is not old]

    def restore(self) -> None:
        for slot, value in self.before.items():
            slot.set(value)
        recording().aliases.refresh()


def _shape(place: Any) -> Hashable:
    """What must stay the same, although items may change."""
    if isinstance(place, np.ndarray):
        return place.tobytes()
    return len(place) if isinstance(place, list) else tuple(place)
