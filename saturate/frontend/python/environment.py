"""The recording environment: what traced code sees for each object that it reads, with its guard.

Nothing of the user's is patched or changed. Traced code sees copies of functions and containers,
proxies for other objects, and traced arrays.
"""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.guards import MISSING, Equal, Is, Keyed, OfType, Same, Sized
from saturate.frontend.control import flow, lists
from saturate.frontend.control.snapshot import Globals, Slot, place_of
from saturate.frontend.effects.journal import Journal
from saturate.frontend.effects.messages import Messages
from saturate.frontend.python import list_arguments, objects
from saturate.frontend.python.functions import FunctionCopies
from saturate.frontend.python.objects import VALUES, is_plain_record
from saturate.frontend.state import purity
from saturate.frontend.state.convert import real
from saturate.frontend.state.inputs import ARRAYS, Declared, Inputs
from saturate.frontend.state.proxies import Opaque, Proxy, fields, subject
from saturate.frontend.state.recording import Recording, refusal
from saturate.frontend.state.traced import (
    NUMBERS,
    Traced,
    is_traced,
    numpy_error,
)
from saturate.ir.errors import Obstacle, Source, UnsupportedError

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_SINGLETONS = (None, True, False, ..., NotImplemented, MISSING)

# A sequence of more numbers than this is one constant, not that many inputs.
_MANY = 32
_MAX_NESTING = 100
_MOST_ITEMS = 4096


class Trace(Recording):
    """A recording with all its parts."""

    environment: Environment
    inputs: Inputs


class Environment:
    """`call_composite(op, *args, **kwargs)` makes a call of one of the user's composite ops."""

    def __init__(self, recording: Trace, call_composite: Callable[..., Any]) -> None:
        self.recording, self.call_composite = recording, call_composite
        self.names: dict[int, str] = {}  # of the reads that are parameters
        self._adopted: dict[int, Any] = {}  # by read
        self._first: dict[int, int] = {}  # the first read of each object, by `id`
        self.reads: dict[int, int] = {}  # the read of each copy that the code may change, by `id`
        self.journal, self.messages = Journal(recording), Messages(recording)
        self.functions = FunctionCopies(self)
        self._depth = 0

    def held(self, thing: Any) -> Any:
        """What traced code sees for an object that a guard elsewhere keeps in place."""
        kind = type(thing)
        ours = kind is types.FunctionType and type(thing.__globals__) is Globals
        if ours or issubclass(kind, Proxy | Traced) or real(thing) is not thing:
            return thing
        return self.adopt(self.recording.hold(thing))

    def read_of(self, x: Any) -> int | None:
        """The read of the user's object that `x` stands for, if it is a proxy or a copy."""
        return subject(x).read if issubclass(type(x), Proxy) else self.reads.get(id(x))

    growable = staticmethod(lists.growable)

    def original(self, x: Any) -> Any:
        """The user's object that `x` stands for."""
        read = self.read_of(x)
        return real(x) if read is None else self.recording.seen[read]

    def identical(self, a: Any, b: Any) -> bool:
        """`a is b` of the objects that these stand for, with a guard that it stays so."""
        trace, reads = self.recording, [self.read_of(x) for x in (a, b)]
        if a is not b and trace.aliases.may_be_one(place_of(a), place_of(b)):
            raise refusal("whether these are the same object is known only at run time")
        first, second = self.original(a), self.original(b)
        if a is b or first.__class__ is not second.__class__:
            return a is b or first is second
        known = [read for read in reads if read is not None]
        if len(known) == 2:
            found = [trace.reads[read] for read in known]
            fixed = all(read.kind == "object" or type(read.guard) is Is for read in found)
            return first is second if fixed else trace.assume(operator.is_, *known)
        # Guards keep the values of these, and not which objects they are.
        copied = tuple | slice | frozenset | types.MethodType | functools.partial
        valued = issubclass(first.__class__, (*NUMBERS - {bool}, np.number, *VALUES))
        if isinstance(first, copied) or (valued and (is_traced(a) or is_traced(b) or not a != b)):
            raise refusal(f"whether two {first.__class__.__name__}s are one object is not known")
        return first is second

    def adopt(self, read: int) -> Any:
        """What traced code sees for the object of a read, which gets its guard."""
        if read not in self._adopted:
            trace, x = self.recording, self.recording.seen[read]
            before = trace.refusal
            self._depth += 1
            try:
                if self._depth > _MAX_NESTING:
                    raise refusal(f"objects are nested more than {_MAX_NESTING} deep")
                self._adopted[read] = self._convert(read, x)
            except UnsupportedError as error:  # it matters only if the object is used
                trace.refusal = before
                self._adopted[read] = self._opaque(read, error)
            finally:
                self._depth -= 1
        return self._adopted[read]

    def stand_for(self, read: int, copy: Any) -> None:
        """Adopt a copy before what it holds, which may lead back to it."""
        self._adopted[read], self.reads[id(copy)] = copy, read

    def _opaque(self, read: int, why: UnsupportedError) -> Opaque:
        trace, x = self.recording, self.recording.seen[read]
        trace.guard(read, OfType(type(x)) if type(x) is not int else Equal(x))
        if type(x) is np.ndarray:
            trace.assume(operator.attrgetter("dtype.char"), read)
        return Opaque(x, read, why)

    def _against_reading(self, read: int, x: Any) -> UnsupportedError | None:
        """Why guards on what a string or a container holds would not pay."""
        trace, kind = self.recording, type(x)
        if not trace.frugal or not trace.history or kind not in (str, list, tuple, set, *_DICTS):
            return None
        name = self.names.get(read, f"a {kind.__name__}")
        if len(x) > _MOST_ITEMS and kind is not str:
            cause = f"{name} has more than {_MOST_ITEMS} items, which each call would have to check"
            return UnsupportedError(cause, None, Obstacle.OBJECT, "pass an array")
        plain = len(x) > _MANY and all(type(item) in NUMBERS or type(item) is str for item in x)
        state = hash(x if kind is str else tuple(x)) if kind is str or plain else len(x)
        if trace.history.keeps_changing(trace.paths[read], state):
            return UnsupportedError(
                f"{name} keeps changing", None, Obstacle.CHANGING, "pass an array"
            )
        return None

    def _convert(self, read: int, x: Any) -> Any:
        trace, kind = self.recording, type(x)
        if kind in ARRAYS and not x.dtype.names:
            trace.guard(read, OfType(kind))
            return trace.inputs.array(read, x)
        if kind is Declared:
            return trace.inputs.declared(read, x.type)
        if hasattr(kind, "__saturate_sharded__"):
            return trace.inputs.sharded(read, x)
        if any(x is singleton for singleton in _SINGLETONS):
            trace.guard(read, Is(x))
            return x
        if kind in NUMBERS or (
            issubclass(kind, np.number | np.bool) and kind.__module__ == "numpy"
        ):
            return trace.inputs.scalar(read, x)
        against = self._against_reading(read, x)
        if against and kind is not list:
            raise against
        if kind in VALUES or (issubclass(kind, np.dtype) and purity.is_data(x)):
            trace.guard(read, Equal(x))
            return x
        if kind is tuple:
            return self.items(read)
        if kind is frozenset:
            return self._set(read, x)
        if (first := self._first.setdefault(id(x), read)) in self._adopted:
            if trace.reads[first].kind == "object" or type(trace.reads[first].guard) is Is:
                trace.guard(read, Is(x))
            elif first < read and trace.reads[read].kind != "object":
                trace.guard(read, Same(first))
            else:
                trace.assume(operator.is_, first, read)
            if type(x) is types.FunctionType and id(self._adopted[first]) in self.reads:
                # The code can now see its attributes.
                self._adopted[first].__dict__ = self.functions.attributes(first)
            return self._adopted[first]
        self.journal.objects.append(read)
        appended = kind is list and trace.choices.appended.get(trace.paths[read])
        if kind is list and not appended:
            numbers = list_arguments.generalized(trace, read)
            if numbers is not None:
                self.reads[id(numbers)] = read
                return numbers
        if kind is list and (against or appended):
            trace.guard(read, OfType(kind))
            self.reads[id(made := self.journal.appended(read, against))] = read
            return made
        if kind is list or kind is set or kind in _DICTS:
            return self._container(read, x)
        if is_plain_record(kind):
            return self.held(kind)._make(self.items(read))
        if kind is slice:
            trace.guard(read, OfType(kind))
            return slice(*(self.member(read, name) for name in ("start", "stop", "step")))
        return objects.adopted(self, read, x)

    def member(self, read: int, name: str) -> Any:
        return self.adopt(self.recording.read("attribute", read, name)[0])

    def items(self, read: int) -> tuple[Any, ...]:
        """What traced code sees for the items of a tuple or a list."""
        trace = self.recording
        x = trace.seen[read]
        if len(x) > _MANY and all(type(item) in NUMBERS or type(item) is str for item in x):
            trace.guard(read, Equal(x[:]))
            return tuple(x)
        trace.guard(read, Sized(type(x), len(x)))
        return tuple(self.adopt(trace.read("item", read, at)[0]) for at in range(len(x)))

    def _container(self, read: int, x: Any) -> Any:
        trace = self.recording
        copy = self._adopted[read] = x.copy()  # before its items, which may lead back to it
        if type(x) is list:
            copy[:] = self.items(read)
        elif type(x) is set:
            copy = self._adopted[read] = self._set(read, x)
        else:
            trace.guard(read, Keyed(type(x), tuple(x)))
            copy.clear()
            copy.update({self._key(k): self.adopt(trace.read("item", read, k)[0]) for k in x})
            if type(x) is collections.defaultdict:
                copy.default_factory = self.member(read, "default_factory")
        self._watch(copy, read)
        return copy

    def _key(self, key: Any) -> Any:
        """What traced code sees for a key or a member, which its container's guard keeps."""
        if type(key) is tuple:
            return tuple(map(self._key, key))
        if type(key) is float and key != key:
            raise refusal("a NaN is a key, or a member of a set")
        return key if purity.is_data(key) and not isinstance(key, type) else self.held(key)

    def _set(self, read: int, x: Any) -> Any:
        """The members must come in the same order too."""
        self.recording.guard(read, OfType(type(x)))
        members = list(map(self._key, self.recording.assume(tuple, read)))
        copy = x.copy() if all(map(operator.is_, members, x)) else type(x)(members)
        if not all(map(operator.is_, members, copy)):
            raise refusal("the order of this set's members cannot be followed; use a list")
        return copy

    def _watch(self, copy: Any, read: int) -> None:
        self.reads[id(copy)] = read
        self.journal.watch_container(copy, read)

    def will_set(self, proxy: Proxy, name: str) -> None:
        slot = Slot(fields(proxy), name, name)
        self.journal.watch_slot(slot, object.__setattr__, subject(proxy).read or 0, name)

    def has_grown(self, items: list[Any]) -> None:
        self.journal.has_grown(items)

    def bound(self, x: Any) -> Any:
        return x if x is MISSING else flow.bound(x)

    def check_unchanged(self, source: Source | None) -> None:
        """Refuse a trace whose code changed an object, where no call is there to change it too."""
        for write in self.journal.writes():
            name = write.key if isinstance(write.key, str) else self.names.get(write.read, "a list")
            cause = f"changing {name!r}, which outlives the call, is a side effect"
            instead = "return the value, or write into an array with [...] ="
            raise UnsupportedError(cause, source, Obstacle.EFFECT, instead)

    def library_attribute(self, owner: Any, name: str) -> Any:
        """An attribute of a function or a class that is not traced."""
        trace = self.recording
        if name.startswith("__saturate_") or name == "dtype":  # we and NumPy ask every object
            raise AttributeError(name)
        if isinstance(owner, np.ufunc):  # its methods are made anew for each look
            return self.held(getattr(owner, name))
        found = self.adopt(trace.read("attribute", trace.hold(owner), name)[0])
        if found is MISSING:
            raise numpy_error(AttributeError(f"{owner!r} has no attribute {name!r}"))
        return found
