"""What traced code sees for an object, a class or a callable: all that is not plain data."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import functools
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from saturate.calls.guards import MISSING, Is, OfType
from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.draws import objects as generators
from saturate.frontend.python import containers, higher_order, records, substitutes
from saturate.frontend.python.jitted import functions as jitted_functions
from saturate.frontend.state import purity
from saturate.frontend.state.convert import Replacement, real
from saturate.frontend.state.memory import REGION
from saturate.frontend.state.proxies import CACHED, Proxy
from saturate.frontend.state.purity import CodeOrigin
from saturate.frontend.state.recording import refusal
from saturate.frontend.state.traced import (
    NUMBERS,
    UNKNOWN_CLASS,
    PerhapsMapped,
    is_traced,
)
from saturate.ir.composite import USER_OPS, Composite
from saturate.ir.errors import Obstacle
from saturate.ir.structure import group

if TYPE_CHECKING:
    from saturate.frontend.python.environment import Environment


VALUES = (str, bytes, range, np.str_, np.bytes_)
_FOREIGN_ARRAY = ("__array_ufunc__", "__array_function__", "__array_interface__", "__array__")
# What every named tuple's class holds, beside its fields.
_NAMED_TUPLE = {*vars(collections.namedtuple("Empty", ())), "__annotations__", "__orig_bases__"}
_NAMED_TUPLE |= {"__annotate_func__", "__annotations_cache__", "__classdictcell__"}
_NAMED_TUPLE |= {"__firstlineno__", "__static_attributes__", "__slotnames__"}
# These only wrap a function, so they are applied again to our copy of it. By their wrappers' code.
_WRAPPING: tuple[Any, ...] = contextlib.contextmanager, group, group(boundary=True)
_DECORATORS = {wrap(len).__code__: wrap for wrap in _WRAPPING}
_SINGLE_DISPATCH = functools.singledispatch(int).__code__  # type: ignore[attr-defined]
_PLACEHOLDER = getattr(functools, "Placeholder", MISSING)  # from Python 3.14
_ROOMY = 16  # a smaller cache may well drop a result between two calls


def is_plain_record(kind: type) -> bool:
    """Whether a class is a named tuple to which the user has added nothing."""
    if not (issubclass(kind, tuple) and hasattr(kind, "_make") and kind.__bases__ == (tuple,)):
        return False
    functions = [m for m in vars(kind).values() if type(m) is types.FunctionType]
    return vars(kind).keys() <= {*_NAMED_TUPLE, *kind._fields} and all(  # type: ignore[attr-defined]
        purity.module_of(f) != kind.__module__ or f.__name__ == "__annotate__" for f in functions
    )


def adopted(environment: Environment, read: int, x: Any) -> Any:
    """An object is known by its type, and read through a proxy. Code is known by itself."""
    trace, kind = environment.recording, type(x)
    if (generator := generators.adopted(read, x)) is not None:
        return generator
    if x is PerhapsMapped:
        raise refusal(UNKNOWN_CLASS)
    held = containers.PandasObject(read) if containers.is_pandas(kind) else records.adopted(read, x)
    if held is not None:
        environment.reads[id(held)] = read
        return held
    if kind is types.MethodType and type(x.__func__) is not types.BuiltinFunctionType:
        trace.guard(read, OfType(kind))
        function, owner = environment.member(read, "__func__"), environment.member(read, "__self__")
        ours = purity.origin(type(x.__self__)) is CodeOrigin.SATURATE
        return x if ours and type(function) is Replacement else types.MethodType(function, owner)
    if kind is functools.partial:
        trace.guard(read, OfType(kind))
        parts = [
            environment.member(read, name) for name in ("func", "args", "keywords", "__dict__")
        ]
        made = functools.partial(parts[0], *parts[1], **parts[2])
        vars(made).update(parts[3])
        return made
    if kind is np.vectorize:
        trace.guard(read, OfType(kind))
        settings = {
            name: environment.member(read, name) for name in higher_order.VECTORIZE_SETTINGS
        }
        return higher_order.vectorize(**settings)
    known = higher_order.REPLACED.get(id(x), substitutes.replacement(x))
    known = jitted_functions.adopted(x) if known is None else known
    if known is None and kind is types.FunctionType and purity.is_traced_like_the_users(x):
        return environment.functions.copy(read, x)
    trace.guard(read, Is(x))
    if known is not None:
        return known
    if (sender := environment.messages.replacement(x)) is not None:
        return sender
    if isinstance(x, type):
        return _class(environment, read, x)
    if kind is types.ModuleType:
        return Proxy.of(kind, x, read)
    if hasattr(kind, "__saturate_inline__"):
        return environment.held(x.__saturate_inline__())
    if kind is CACHED:
        return Replacement(x, functools.partial(_cached, environment, x))
    if kind is types.FunctionType and x.__code__ in _DECORATORS:
        return _DECORATORS[x.__code__](environment.member(read, "__wrapped__"))
    if kind is types.FunctionType and x.__code__ is _SINGLE_DISPATCH:
        return Replacement(x, functools.partial(_dispatched, environment, x))
    if kind is Composite and x.name in USER_OPS:
        return Replacement(x, functools.partial(environment.call_composite, x))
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
    if foreign or (issubclass(kind, (*NUMBERS, *VALUES, list, dict)) and not named):
        raise refusal(
            f"a {kind.__name__} has semantics of its own",
            None,
            Obstacle.OBJECT,
            "use a plain array, number or container",
        )
    return Proxy.of(kind, x, read)


def _class(environment: Environment, read: int, kind: type) -> Any:
    trace = environment.recording
    if is_plain_record(kind):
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


def _cached(environment: Environment, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function with a cache is really called, now and before each run of the program.

    That is as often as Python would run its body, if the call is certain and its result stays
    in the cache.
    """
    trace, room = environment.recording, function.cache_parameters()["maxsize"]
    if kwargs or REGION.get() is not None or (room is not None and room < _ROOMY):
        raise refusal(
            "a cached function compiles without keywords, outside loops and branches that"
            f" depend on data, and with room for {_ROOMY} results"
        )
    if any(issubclass(type(x), Proxy) and environment.read_of(x) is None for x in leaves(args)):
        raise refusal("a cached function is given an object that the traced code has made")
    reads = [environment.read_of(x) for x in args]
    plain = map_leaves(lambda x: x.concrete() if is_traced(x) else environment.original(x), args)
    given = (trace.hold(x) if read is None else read for x, read in zip(plain, reads, strict=True))
    return environment.adopt(
        contextvars.Context().run(trace.read, "apply", 0, (function, *given))[0]
    )


def _dispatched(environment: Environment, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call of a `functools.singledispatch` function, whose registry may change."""
    trace = environment.recording
    kind = trace.hold(real(args[0]).__class__)
    return environment.adopt(trace.read("apply", 0, (function.dispatch, kind))[0])(*args, **kwargs)
