"""The recording environment: the user's functions, copied so that all they read is guarded.

Nothing of the user's is patched or changed. Traced code sees copies of functions and containers,
proxies for other objects, and traced arrays.
"""

from __future__ import annotations

import builtins
import collections
import contextvars
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.frontend import flow, library, mapping, sources
from saturate.frontend.convert import Replacement, real
from saturate.frontend.guards import MISSING, Equal, Is, Keyed, OfType, Same, Sized
from saturate.frontend.inputs import Declared
from saturate.frontend.proxies import Proxy, fields, subject
from saturate.frontend.recording import Recording, recording, refusal
from saturate.frontend.slots import Globals, contents
from saturate.frontend.traced import NUMBERS, is_traced
from saturate.ir.errors import Source, UnsupportedError

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_IMMUTABLE = (str, bytes, range, frozenset, np.dtype, np.generic)
_SINGLETONS = (None, True, False, ..., NotImplemented, MISSING)
_FOREIGN_ARRAY = ("__array_ufunc__", "__array_function__", "__array_interface__", "__array__")
_CACHED = type(functools.cache(int))

# A sequence of more numbers than this is one constant, not that many inputs.
_MANY = 32
_MAX_NESTING = 100


def _import(
    name: str, globals: Any = None, locals: Any = None, names: Any = (), level: int = 0
) -> Any:
    module = builtins.__import__(name, globals and globals.original, None, names, level)
    return recording().environment.held(module)


_BUILTINS = vars(builtins) | {"__import__": _import, "__saturate__": flow}


def _has_code(kind: type) -> bool:
    """Whether the user wrote methods for this named tuple or enumeration."""
    members = [m for c in kind.__mro__ if library.origin(c) == "user" for m in vars(c).values()]
    functions = [
        getattr(m, "fget", getattr(m, "__func__", m)) for m in members if not isinstance(m, kind)
    ]
    return any(
        type(f) is types.FunctionType and library.module_of(f) == kind.__module__ for f in functions
    )


class Environment:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.names: dict[int, str] = {}  # of the reads that are parameters
        self._adopted: dict[int, Any] = {}  # by read
        self._first: dict[int, int] = {}  # the first read of each object, by `id`
        self.reads: dict[int, int] = {}  # the read of each copy that the code may change, by `id`
        self._watched: list[tuple[Any, Any, int]] = []
        self._globals: dict[int, Globals] = {}
        self._depth = 0

    def held(self, thing: Any) -> Any:
        """What traced code sees for an object that a guard elsewhere keeps in place."""
        ours = isinstance(thing, Proxy) or type(getattr(thing, "__globals__", None)) is Globals
        return (
            thing
            if ours or is_traced(thing) or real(thing) is not thing
            else self.adopt(self.recording.hold(thing))
        )

    def original(self, x: Any) -> Any:
        """The user's object that `x` stands for."""
        read = subject(x).read if isinstance(x, Proxy) else self.reads.get(id(x))
        return real(x) if read is None else self.recording.seen[read]

    def adopt(self, read: int) -> Any:
        """What traced code sees for the object of a read, which gets its guard."""
        if read not in self._adopted:
            self._depth += 1
            try:
                if self._depth > _MAX_NESTING:
                    raise refusal(f"objects are nested more than {_MAX_NESTING} deep")
                self._adopted[read] = self._convert(read, self.recording.seen[read])
            finally:
                self._depth -= 1
        return self._adopted[read]

    def _convert(self, read: int, x: Any) -> Any:
        trace, kind = self.recording, type(x)
        if kind is np.ndarray:
            trace.guard(read, OfType(kind))
            return trace.inputs.array(read, x)
        if kind is Declared:
            return trace.inputs.declared(read, x.type)
        if hasattr(kind, "__saturate_sharded__"):
            return trace.inputs.sharded(read, x)
        if any(x is singleton for singleton in _SINGLETONS):
            trace.guard(read, Is(x))
            return x
        if kind in NUMBERS or issubclass(kind, np.number | np.bool):
            return trace.inputs.scalar(read, x)
        if issubclass(kind, _IMMUTABLE) and not issubclass(kind, enum.Enum):
            trace.guard(read, Equal(x))
            return x
        if kind is tuple:
            return self.items(read)
        if (first := self._first.setdefault(id(x), read)) in self._adopted:
            if trace.reads[first].kind == "object":
                trace.guard(read, Is(x))
            else:
                trace.guard(read, Same(first) if first < read else Is(x))
            if first > read:
                trace.guard(first, Same(read))
            return self._adopted[first]
        if kind is list or kind is set or kind in _DICTS:
            return self._container(read, x)
        if issubclass(kind, tuple) and hasattr(kind, "_make") and not _has_code(kind):
            return kind._make(self.items(read))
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
            trace.guard(read, Equal(x.copy()))
        else:
            trace.guard(read, Keyed(type(x), tuple(x)))
            copy.update({key: self.adopt(trace.read("item", read, key)[0]) for key in x})
        self._watch(copy, read)
        return copy

    def _watch(self, copy: Any, read: int) -> None:
        self.reads[id(copy)] = read
        self._watched.append((copy, contents(copy), read))

    def check_unchanged(self, source: Source | None) -> None:
        """Refuse a trace whose code changed our copy of something that outlives the call."""
        for copy, before, read in self._watched:
            now = contents(copy)
            if list(now) != list(before) or any(now[key] is not before[key] for key in now):
                name = (
                    next(iter(now.keys() - before.keys()))
                    if type(copy) is Globals
                    else self.names.get(read, self.recording.reads[read].key)
                )
                what = repr(name) if isinstance(name, str) else f"a {copy.__class__.__name__}"
                raise UnsupportedError(
                    f"changing {what}, which outlives the call, is a side effect; return the"
                    " value, or write into an array with [...] =",
                    source,
                )

    def _object(self, read: int, x: Any) -> Any:
        trace, kind = self.recording, type(x)
        if kind is types.MethodType and library.origin(x.__func__) in ("user", "saturate"):
            trace.guard(read, OfType(kind))
            return types.MethodType(self._member(read, "__func__"), self._member(read, "__self__"))
        if kind is functools.partial:
            trace.guard(read, OfType(kind))
            parts = [self._member(read, name) for name in ("func", "args", "keywords")]
            return functools.partial(parts[0], *parts[1], **parts[2])
        if kind is np.vectorize:
            trace.guard(read, OfType(kind))
            settings = {name: self._member(read, name) for name in mapping.VECTORIZE_SETTINGS}
            return mapping.vectorize(**settings)
        foreign = library.origin(kind) != "user" or "cython_function" in kind.__name__
        routine = isinstance(x, type | types.ModuleType | np.ufunc) or (
            foreign and hasattr(x, "__qualname__")
        )
        origin = library.origin(x if routine else kind)
        if kind is types.FunctionType and (origin == "user" or self._wraps_user_code(x, origin)):
            return self._function(read, x)
        trace.guard(read, Is(x))
        if (found := mapping.REPLACED.get(id(x), library.replacement(x))) is not None:
            return found
        if hasattr(kind, "__saturate_inline__"):
            return self.held(x.__saturate_inline__())
        if kind is _CACHED:
            return Replacement(x, functools.partial(self._cached, x))
        if isinstance(x, types.ModuleType):
            fixed = origin in ("numpy", "pure", "saturate")
            return Replacement(x, library.refused(x.__name__)) if fixed else Proxy.of(kind, x, read)
        if library.origin(kind) == "saturate":
            return x
        if isinstance(x, type):
            plain = issubclass(x, BaseException) or (
                issubclass(x, tuple | enum.Enum) and not _has_code(x)
            )
            if origin == "user" and not plain:
                return Proxy.of(kind, x, read)
            return library.impure(x) if origin == "impure" and not plain else x
        if routine:
            return self._routine(x, origin)
        if (
            isinstance(x, enum.Enum)
            and not _has_code(kind)
            or kind.__module__ in ("typing", "re")
            or kind in (object, np.finfo, np.iinfo, types.UnionType)
        ):
            return x
        if any(hasattr(kind, name) for name in _FOREIGN_ARRAY) or issubclass(
            kind, (*NUMBERS, list, dict)
        ):
            trace.guard(read, OfType(kind))
            raise refusal(
                f"a {kind.__name__} has semantics of its own;"
                " pass a plain array, number or container"
            )
        trace.guard(read, Is(x) if isinstance(x, enum.Enum) else OfType(kind))
        proxy = Proxy.of(kind, x, read)
        self._watch(fields(proxy), read)
        return proxy

    def _routine(self, x: Any, origin: str) -> Any:
        """A function that is not the user's Python code."""
        owner = getattr(x, "__self__", None)
        if isinstance(x, np.ufunc) or isinstance(owner, np.ufunc):
            return library.numpy_function(x)
        if owner is not None and not isinstance(owner, types.ModuleType | type):
            return library.impure(x)
        if origin == "numpy":
            return library.numpy_function(x)
        return x if origin in ("pure", "saturate") else library.impure(x)

    def _wraps_user_code(self, function: Any, origin: str) -> bool:
        wrapped = getattr(function, "__wrapped__", None)
        return (
            origin in ("pure", "saturate")
            and callable(wrapped)
            and bool(function.__closure__)
            and library.origin(wrapped) == "user"
        )

    def _cached(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """A function with a cache is really called, now and before each run of the program."""
        trace = self.recording
        args = tuple(x.concrete() if is_traced(x) else self.original(x) for x in args)
        if kwargs:
            raise refusal("passing keywords to a cached function is not supported")
        return self.adopt(
            contextvars.Context().run(trace.read, "apply", 0, (function, *map(trace.hold, args)))[0]
        )

    def library_attribute(self, owner: Any, name: str) -> Any:
        """An attribute of a library's module or function, which is taken never to change."""
        found = getattr(owner, name)
        plain = found is None or type(found) in NUMBERS or isinstance(found, _IMMUTABLE)
        return found if plain else self.held(found)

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
        cells = {name: types.CellType() for name in code.co_freevars}
        rewritten = (
            sources.rewritten(code, function.__globals__)
            if library.origin(function) == "user"
            else code
        )
        closure = tuple(cells[name] for name in rewritten.co_freevars)
        copy = types.FunctionType(
            rewritten, self._namespace(function.__globals__), function.__name__, None, closure
        )
        copy.__qualname__, copy.__doc__ = function.__qualname__, function.__doc__
        self._adopted[read], self.reads[id(copy)] = copy, read
        for at, (name, cell) in enumerate(cells.items()):
            holder = trace.read("item", trace.read("attribute", read, "__closure__")[0], at)[0]
            self.names[holder] = name
            if contents(function.__closure__[at]):  # type: ignore[index]
                inside, original = trace.read("attribute", holder, "cell_contents")
                self.names[inside] = name
                cell.cell_contents = original if name == "__class__" else self.adopt(inside)
            self._watch(cell, holder)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                setattr(copy, name, self._member(read, name))
        if vars(function).keys() - {"__wrapped__"}:
            vars(copy).update(self._member(read, "__dict__"))
        self._watch(vars(copy), read)
        return flow.protected(copy) if rewritten is code and sources.catches(code) else copy

    def _namespace(self, original: dict[str, Any]) -> Globals:
        if id(original) not in self._globals:
            read = self.recording.hold(original)
            namespace = Globals(original, functools.partial(self._global, read))
            namespace.update(__builtins__=_BUILTINS, __name__=original.get("__name__"))
            self._globals[id(original)] = namespace
            self._watch(namespace, read)
        return self._globals[id(original)]

    def _global(self, namespace: int, name: str) -> Any:
        if name == "__saturate__":
            return flow
        found = self.adopt(self.recording.read("item", namespace, name)[0])
        if found is MISSING:
            found = _BUILTINS[name]
            return library.REPLACED.get(id(found), found)
        return found
