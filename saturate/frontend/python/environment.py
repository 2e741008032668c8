"""The recording environment: the user's functions, copied so that all they read is guarded.

Nothing of the user's is patched or changed. Traced code sees copies of functions and containers,
proxies for other objects, and traced arrays.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import contextvars
import enum
import functools
import operator
import sys
import traceback
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.guards import MISSING, Equal, Is, Keyed, OfType, Same, Sized
from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.control import flow, lists
from saturate.frontend.control.snapshot import Globals, Slot, place_of
from saturate.frontend.draws import objects as generators
from saturate.frontend.effects.journal import Journal
from saturate.frontend.effects.messages import Messages
from saturate.frontend.python import (
    containers,
    higher_order,
    intrinsics,
    list_arguments,
    records,
    substitutes,
)
from saturate.frontend.python.jitted import functions as jitted_functions
from saturate.frontend.source import lookup
from saturate.frontend.state import purity
from saturate.frontend.state.convert import Replacement, real
from saturate.frontend.state.inputs import ARRAYS, Declared, Inputs
from saturate.frontend.state.memory import REGION
from saturate.frontend.state.proxies import CACHED, Opaque, Proxy, fields, subject
from saturate.frontend.state.purity import CodeOrigin
from saturate.frontend.state.recording import Recording, Retrace, recording, refusal
from saturate.frontend.state.traced import (
    NUMBERS,
    UNKNOWN_CLASS,
    PerhapsMapped,
    Traced,
    is_traced,
    numpy_error,
)
from saturate.ir.composite import USER_OPS, Composite
from saturate.ir.errors import Obstacle, Source, UnsupportedError
from saturate.ir.structure import group

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_VALUES = (str, bytes, range, np.str_, np.bytes_)
_SINGLETONS = (None, True, False, ..., NotImplemented, MISSING)
_FOREIGN_ARRAY = ("__array_ufunc__", "__array_function__", "__array_interface__", "__array__")
# What every named tuple's class holds, beside its fields.
_NAMED_TUPLE = {*vars(collections.namedtuple("Empty", ())), "__annotations__", "__orig_bases__"}
_NAMED_TUPLE |= {"__annotate_func__", "__annotations_cache__", "__classdictcell__"}
_NAMED_TUPLE |= {"__firstlineno__", "__static_attributes__", "__slotnames__"}
# These only wrap a function, so they are applied again to our copy of it. By their wrappers' code.
_WRAPPING: tuple[Any, ...] = contextlib.contextmanager, group, group(boundary=True)
_DECORATORS = {wrap(len).__code__: wrap for wrap in _WRAPPING}
_SINGLE_DISPATCH = functools.singledispatch(int).__code__  # type: ignore[attr-defined]

# A sequence of more numbers than this is one constant, not that many inputs.
_MANY = 32
_PLACEHOLDER = getattr(functools, "Placeholder", MISSING)  # from Python 3.14
_MAX_NESTING = 100
_MOST_ITEMS = 4096
# The code of functions whose recursion has outgrown a trace. Frugal traces do not try it again.
RECURSIVE: weakref.WeakSet[types.CodeType] = weakref.WeakSet()
_ROOMY = 16  # a smaller cache may well drop a result between two calls


def _import(
    name: str, globals: Any = None, locals: Any = None, names: Any = (), level: int = 0
) -> Any:
    module = builtins.__import__(name, globals and globals.original, None, names, level)
    trace = recording()
    if sys.modules.get(module.__name__) is module:
        return trace.environment.adopt(
            trace.read("item", trace.hold(sys.modules), module.__name__)[0]
        )
    return trace.environment.held(module)


# Python takes these straight from the builtins. All other names are looked up by `Globals`.
_BUILTINS = {
    "__import__": _import,
    "__build_class__": substitutes.refused("a class statement"),
    "__saturate__": intrinsics,
}


def _is_plain_record(kind: type) -> bool:
    """Whether a class is a named tuple to which the user has added nothing."""
    if not (issubclass(kind, tuple) and hasattr(kind, "_make") and kind.__bases__ == (tuple,)):
        return False
    functions = [m for m in vars(kind).values() if type(m) is types.FunctionType]
    return vars(kind).keys() <= {*_NAMED_TUPLE, *kind._fields} and all(  # type: ignore[attr-defined]
        purity.module_of(f) != kind.__module__ or f.__name__ == "__annotate__" for f in functions
    )


class Trace(Recording):
    """A recording with all its parts."""

    environment: Environment
    inputs: Inputs


class Environment:
    """`call_composite(op, *args, **kwargs)` makes a call of one of the user's composite ops."""

    def __init__(self, recording: Trace, call_composite: Callable[..., Any]) -> None:
        self.recording, self._call_composite = recording, call_composite
        self.names: dict[int, str] = {}  # of the reads that are parameters
        self._adopted: dict[int, Any] = {}  # by read
        self._first: dict[int, int] = {}  # the first read of each object, by `id`
        self.reads: dict[int, int] = {}  # the read of each copy that the code may change, by `id`
        self.journal, self.messages = Journal(recording), Messages(recording)
        self._cells: dict[int, tuple[types.CellType, int]] = {}  # each copy and its read, by `id`
        self.codes: dict[types.CodeType, types.CodeType] = {}  # the user's, for each copy's
        self._globals: dict[int, Globals] = {}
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
        valued = issubclass(first.__class__, (*NUMBERS - {bool}, np.number, *_VALUES))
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
        if kind in _VALUES or (issubclass(kind, np.dtype) and purity.is_data(x)):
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
                self._adopted[first].__dict__ = self._attributes(first)  # the code can now see them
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
        if _is_plain_record(kind):
            return self.held(kind)._make(self.items(read))
        if kind is slice:
            trace.guard(read, OfType(kind))
            return slice(*(self._member(read, name) for name in ("start", "stop", "step")))
        return self._object(read, x)

    def _member(self, read: int, name: str) -> Any:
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
                copy.default_factory = self._member(read, "default_factory")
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

    def note_recursion(self, error: Exception) -> None:
        """Remember the functions that had called themselves when a trace grew too long."""
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        RECURSIVE.update(code for copy, code in self.codes.items() if codes.count(copy) > 1)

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

    def _object(self, read: int, x: Any) -> Any:
        """An object is known by its type, and read through a proxy. Code is known by itself."""
        trace, kind = self.recording, type(x)
        if (generator := generators.adopted(read, x)) is not None:
            return generator
        if x is PerhapsMapped:
            raise refusal(UNKNOWN_CLASS)
        held = (
            containers.PandasObject(read)
            if containers.is_pandas(kind)
            else records.adopted(read, x)
        )
        if held is not None:
            self.reads[id(held)] = read
            return held
        if kind is types.MethodType and type(x.__func__) is not types.BuiltinFunctionType:
            trace.guard(read, OfType(kind))
            function, owner = self._member(read, "__func__"), self._member(read, "__self__")
            ours = purity.origin(type(x.__self__)) is CodeOrigin.SATURATE
            return (
                x if ours and type(function) is Replacement else types.MethodType(function, owner)
            )
        if kind is functools.partial:
            trace.guard(read, OfType(kind))
            parts = [self._member(read, name) for name in ("func", "args", "keywords", "__dict__")]
            made = functools.partial(parts[0], *parts[1], **parts[2])
            vars(made).update(parts[3])
            return made
        if kind is np.vectorize:
            trace.guard(read, OfType(kind))
            settings = {name: self._member(read, name) for name in higher_order.VECTORIZE_SETTINGS}
            return higher_order.vectorize(**settings)
        known = higher_order.REPLACED.get(id(x), substitutes.replacement(x))
        known = jitted_functions.adopted(x) if known is None else known
        if known is None and kind is types.FunctionType and purity.is_traced_like_the_users(x):
            return self._function(read, x)
        trace.guard(read, Is(x))
        if known is not None:
            return known
        if (sender := self.messages.replacement(x)) is not None:
            return sender
        if isinstance(x, type):
            return self._class(read, x)
        if kind is types.ModuleType:
            return Proxy.of(kind, x, read)
        if hasattr(kind, "__saturate_inline__"):
            return self.held(x.__saturate_inline__())
        if kind is CACHED:
            return Replacement(x, functools.partial(self._cached, x))
        if kind is types.FunctionType and x.__code__ in _DECORATORS:
            return _DECORATORS[x.__code__](self._member(read, "__wrapped__"))
        if kind is types.FunctionType and x.__code__ is _SINGLE_DISPATCH:
            return Replacement(x, functools.partial(self._dispatched, x))
        if kind is Composite and x.name in USER_OPS:
            return Replacement(x, functools.partial(self._call_composite, x))
        origin = purity.origin(kind)
        if origin is CodeOrigin.SATURATE:
            for name in getattr(kind, "__saturate_reads__", ()):
                trace.guard(trace.read("attribute", read, name)[0], Is(getattr(x, name)))
            return x
        if purity.is_data(x) or kind.__module__ == "typing" or x is _PLACEHOLDER:
            return x
        compiled = origin is not CodeOrigin.USER or "cython_function" in kind.__name__
        if compiled and callable(x) and (kind is np.ufunc or hasattr(x, "__qualname__")):
            return substitutes.routine(x)
        named = isinstance(x, enum.Enum)
        trace.guard(read, Is(x) if named else OfType(kind))
        foreign = any(hasattr(kind, name) for name in _FOREIGN_ARRAY)
        if foreign or (issubclass(kind, (*NUMBERS, *_VALUES, list, dict)) and not named):
            raise refusal(
                f"a {kind.__name__} has semantics of its own",
                None,
                Obstacle.OBJECT,
                "use a plain array, number or container",
            )
        return Proxy.of(kind, x, read)

    def _class(self, read: int, kind: type) -> Any:
        trace = self.recording
        if _is_plain_record(kind):
            trace.assume(len, trace.hold(vars(kind)))
            return kind
        abstract = kind.__module__ in ("collections.abc", "numbers", "typing") or (
            kind.__module__ == "numpy" and issubclass(np.float64, kind)
        )
        abstract |= kind in (np.integer, np.signedinteger, np.unsignedinteger, np.complexfloating)
        if abstract or purity.is_pure(kind):
            return kind
        if purity.origin(kind) is CodeOrigin.USER:
            return Proxy.of(type(kind), kind, read)
        return substitutes.impure(kind)

    def _cached(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """A function with a cache is really called, now and before each run of the program.

        That is as often as Python would run its body, if the call is certain and its result stays
        in the cache.
        """
        trace, room = self.recording, function.cache_parameters()["maxsize"]
        if kwargs or REGION.get() is not None or (room is not None and room < _ROOMY):
            raise refusal(
                "a cached function compiles without keywords, outside loops and branches that"
                f" depend on data, and with room for {_ROOMY} results"
            )
        if any(issubclass(type(x), Proxy) and self.read_of(x) is None for x in leaves(args)):
            raise refusal("a cached function is given an object that the traced code has made")
        reads = [self.read_of(x) for x in args]
        plain = map_leaves(lambda x: x.concrete() if is_traced(x) else self.original(x), args)
        given = (
            trace.hold(x) if read is None else read for x, read in zip(plain, reads, strict=True)
        )
        return self.adopt(contextvars.Context().run(trace.read, "apply", 0, (function, *given))[0])

    def _dispatched(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """A call of a `functools.singledispatch` function, whose registry may change."""
        trace = self.recording
        kind = trace.hold(real(args[0]).__class__)
        return self.adopt(trace.read("apply", 0, (function.dispatch, kind))[0])(*args, **kwargs)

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

    def _function(self, read: int, function: types.FunctionType) -> Callable[..., Any]:
        trace, code = self.recording, function.__code__
        trace.guard(
            read,
            OfType(types.FunctionType)
            if code.co_freevars or trace.is_argument(read)
            else Is(function),
        )
        trace.guard(trace.read("attribute", read, "__code__")[0], Is(code))
        if isinstance(trace.reads[read].guard, OfType):
            trace.guard(trace.read("attribute", read, "__globals__")[0], Is(function.__globals__))
        if trace.frugal and code in RECURSIVE:
            cause = f"{function.__name__} calls itself too often to be unrolled"
            raise refusal(cause, None, Obstacle.TOO_LONG, "write it as a loop")
        holders = [
            trace.read("item", trace.read("attribute", read, "__closure__")[0], at)[0]
            for at in range(len(code.co_freevars))
        ]
        new = [holder for holder in holders if id(trace.seen[holder]) not in self._cells]
        cells = dict(zip(code.co_freevars, map(self._cell, holders), strict=True))
        try:
            rewritten = lookup.rewritten(code, function.__globals__)
        except UnsupportedError as error:
            raise refusal(error.cause, error.source) from None
        if rewritten is code and lookup.tests_for_none(code) and not trace.choices.unrewritten:
            trace.choices.unrewritten = True
            if trace.nullable:
                raise Retrace
        closure = tuple(cells[name] for name in rewritten.co_freevars)
        copy = types.FunctionType(
            rewritten, self._namespace(function.__globals__), function.__name__, None, closure
        )
        copy.__qualname__, copy.__doc__ = function.__qualname__, function.__doc__
        self._adopted[read], self.reads[id(copy)] = copy, read
        self.codes[rewritten] = code
        trace.allow_for(len({line for *_, line in code.co_lines()}))
        for holder, (name, cell) in zip(holders, cells.items(), strict=True):
            if holder in new:
                inside = trace.read("attribute", holder, "cell_contents")[0]
                self.names[holder] = self.names[inside] = name
                (slot := Slot(cell, None, name)).set(self.adopt(inside))
                self.journal.watch_slot(slot, setattr, holder, "cell_contents")
        for name in lookup.assigned_globals(code):
            self._assigned_global(function.__globals__, name)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                setattr(copy, name, self._member(read, name))
        if trace.reads[read].kind != "object" or vars(function):
            copy.__dict__ = self._attributes(read)
        return copy

    def _attributes(self, function: int) -> dict[str, Any]:
        found = self._member(function, "__dict__")
        if type(found) is not dict:
            raise refusal("the attributes of this function keep changing")
        return found

    def _cell(self, read: int) -> types.CellType:
        """Functions that share a variable share its copy."""
        trace = self.recording
        copy, first = self._cells.setdefault(id(trace.seen[read]), (types.CellType(), read))
        if first == read:
            self.journal.objects.append(read)
        elif first < read:
            trace.guard(read, Same(first))
        return copy

    def _assigned_global(self, original: dict[str, Any], name: str) -> None:
        namespace, read = self._namespace(original), self.recording.hold(original)
        if name not in namespace:
            found = self.adopt(self.recording.read("item", read, name)[0])
            if found is MISSING:
                raise refusal(f"making the global {name!r} is not supported", None, Obstacle.EFFECT)
            namespace[name] = found
            self.journal.watch_slot(Slot(namespace, name, name), operator.setitem, read, name)

    def _namespace(self, original: dict[str, Any]) -> Globals:
        if id(original) not in self._globals:
            read = self.recording.hold(original)
            namespace = Globals(original, functools.partial(self._global, read))
            namespace.update(__builtins__=_BUILTINS, __name__=original.get("__name__"))
            self._globals[id(original)] = namespace
        return self._globals[id(original)]

    def _global(self, namespace: int, name: str) -> Any:
        if name == "__saturate__":
            return intrinsics
        trace = self.recording
        for names in namespace, trace.hold(vars(builtins)):
            if (found := self.adopt(trace.read("item", names, name)[0])) is not MISSING:
                return found
        raise KeyError(name)
