"""What traced code sees for a generator, for its methods and for the ways to make one."""

from __future__ import annotations

import functools
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls import generators
from saturate.calls.generators import BIT_GENERATORS, PYTHON
from saturate.calls.guards import Equal, Is, Keyed, OfType
from saturate.frontend.arrays import dispatch
from saturate.frontend.control.cases import cased
from saturate.frontend.draws import choices, standard
from saturate.frontend.draws.distributions import distribution
from saturate.frontend.draws.stream import TracedStream, no_normal, seeded
from saturate.frontend.state import purity
from saturate.frontend.state.convert import Replacement, stand_in
from saturate.frontend.state.memory import Memory
from saturate.frontend.state.recording import recording, refusal
from saturate.ir.errors import UnsupportedError
from saturate.ir.value import as_value
from saturate.ops import draws

# Each of Python's methods is written with some of these.
_UNDERNEATH = ("random", "getrandbits", "_randbelow")
# These give or change more than numbers, so they cannot be run ahead of time on a copy.
_NEVER_FOLDED = ("shuffle", "seed", "spawn", "get_state", "set_state", "getstate", "setstate")
# `RandomState` draws its integers as C's long, which is narrower on Windows. These draw none.
_LONG_BYTES = np.dtype("long").itemsize
_WITHOUT_LONGS = "seed rand randn random random_sample uniform normal standard_normal".split()  # noqa: SIM905


class TracedGenerator:
    """A generator or a bit generator. It shows only the methods of the real type."""

    def __init__(self, kind: type, stream: TracedStream) -> None:
        object.__setattr__(self, "parts", (kind, stream))

    def __getattribute__(self, name: str) -> Any:
        kind, stream = _parts(self)
        if name == "__class__":
            return kind
        if name.startswith("__saturate") or not (hasattr(kind, name) or name == "gauss_next"):
            raise AttributeError(name)
        if name[0] == "_" or not stream.family or not callable(getattr(kind, name, None)):
            raise refusal(f"{kind.__name__}.{name} is not supported")
        return cased(functools.partial(_call, stream, name))

    def __setattr__(self, name: str, value: Any) -> None:
        raise refusal("setting an attribute of a random generator is not supported")

    def __repr__(self) -> str:
        raise refusal("the text of a random generator is not known")

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise refusal("copying a random generator is not supported")


def _parts(generator: TracedGenerator) -> tuple[type, TracedStream]:
    return object.__getattribute__(generator, "parts")


def _call(stream: TracedStream, name: str, /, *args: Any, **kwargs: Any) -> Any:
    family = stream.family
    if family == PYTHON:
        _guard_methods(name)
        method = standard.METHODS.get(name)
    else:
        method = choices.METHODS[family].get(name) or distribution(family, name)
    method = _seed if name == "seed" else method
    if name not in _NEVER_FOLDED and (known := _known_states(stream)):
        trace = recording()
        before, memories = trace.refusal, stream.memories(len(known) > 1)
        try:
            return _natively(method, stream, name, args, kwargs)
        except UnsupportedError:
            trace.refusal = before
        generator = draws.real_generator(family, stream.source, known)
        drawn = dispatch.compute_now(getattr(generator, name), args, kwargs)
        states = draws.states_of(generator, family, stream.source, known)
        for memory, state in zip(memories, states, strict=True):
            memory.store(as_value(state))
        return drawn
    return _natively(method, stream, name, args, kwargs)


def _natively(
    method: Callable[..., Any] | None, stream: TracedStream, name: str, args: Any, kwargs: Any
) -> Any:
    if method is None:
        raise refusal(f"{stream.family}.{name} is not supported")
    if stream.family == "RandomState" and _LONG_BYTES != 8 and name not in _WITHOUT_LONGS:
        raise refusal(f"RandomState.{name} is not supported where C's long has 32 bits")
    before = stream.bits().load().var
    try:
        return method(stream, *args, **kwargs)
    except (UnsupportedError, TypeError, ValueError, OverflowError) as error:
        # NumPy checks its arguments before it draws.
        if error is recording().numpy_error and stream.bits().load().var is before:
            raise
        cause = error.cause if isinstance(error, UnsupportedError) else error
        raise refusal(f"this call of {stream.family}.{name} is not supported: {cause}") from None


def _known_states(stream: TracedStream) -> list[np.ndarray] | None:
    """The states, if they follow from a fixed seed. Any method can then be run while tracing."""
    if stream.bits().load().constant is None:
        return None
    states = [memory.load().constant for memory in stream.memories(stream.family != "Generator")]
    return [state.array for state in states if state] if None not in states else None


def _seed(stream: TracedStream, seed: Any = None, **named: Any) -> None:
    """Python calls the parameter `a`."""
    if stream.family == PYTHON and named.keys() == {"a"} and seed is None:
        seed = named.pop("a")
    if named or stream.source not in (PYTHON, "MT19937"):
        raise UnsupportedError("only a Mersenne twister can be seeded again, in the default way")
    stream.bits().store(seeded(stream.source, True, seed))
    stream.cache().store(no_normal(stream.family))


def _guard_methods(name: str) -> None:
    """The class can be patched, as tests often do."""
    trace = recording()
    for used in name, *_UNDERNEATH:
        read, method = trace.read("member", trace.hold(random.Random), used)
        trace.guard(read, Is(method))
        if purity.module_of(method) not in ("random", "_random"):
            raise refusal(f"random.Random.{used} has been replaced")


def _made(kind: type, family: str, source: str, bits: Callable[[], Memory]) -> TracedGenerator:
    cache = Memory(no_normal(family))
    return TracedGenerator(kind, TracedStream(family, source, bits, lambda: cache))


def _from_seed(kind: type, family: str, source: str, seed: Any) -> TracedGenerator:
    try:
        bits = Memory(seeded(source, family == "RandomState", seed))
    except UnsupportedError as error:
        raise refusal(f"this seed is not supported: {error.cause}") from None
    return _made(kind, family, source, lambda: bits)


def _around(kind: type, bit_generator: Any) -> TracedGenerator:
    if type(bit_generator) is not TracedGenerator or _parts(bit_generator)[1].family:
        raise refusal(f"{kind.__name__} is not supported on a {bit_generator.__class__.__name__}")
    stream = _parts(bit_generator)[1]
    return _made(kind, kind.__name__, stream.source, stream.bits)


def _default_rng(seed: Any = None) -> Any:
    if type(seed) is not TracedGenerator:
        return _from_seed(np.random.Generator, "Generator", "PCG64", seed)
    return seed if seed.__class__ is np.random.Generator else _around(np.random.Generator, seed)


def _random_state(seed: Any = None) -> TracedGenerator:
    if type(seed) is TracedGenerator:
        return _around(np.random.RandomState, seed)
    return _from_seed(np.random.RandomState, "RandomState", "MT19937", seed)


def _family(kind: type) -> str | None:
    """The name of exactly one of the generators' classes; "" for a bit generator's."""
    if kind is random.Random:
        return PYTHON
    name = kind.__name__
    if kind.__module__.startswith("numpy.random.") and getattr(np.random, name, None) is kind:
        return name if name in choices.METHODS else "" if name in BIT_GENERATORS else None
    return None


def _given(read: int, x: Any, family: str) -> TracedGenerator:
    """One of the caller's generators."""
    trace, bits = recording(), read
    trace.guard(read, OfType(type(x)))
    if not trace.guarded:
        raise refusal("a program cannot keep a random generator; make it here, from a seed")
    if family == PYTHON:
        attributes, found = trace.read("attribute", read, "__dict__")
        trace.guard(attributes, Keyed(dict, tuple(found)))
        if tuple(found) != ("gauss_next",):
            raise refusal("this random.Random has attributes of its own")
    elif family:
        bits, found = trace.read("attribute", read, "_bit_generator")
        trace.guard(bits, OfType(type(found)))
        if _family(type(found)) != "":
            raise refusal(f"the bit generator {type(found).__name__} is not supported")
    source = type(trace.seen[bits]).__name__
    states = (
        functools.partial(_state, *which)
        for which in ((bits, source), (read, draws.cache_of(family)))
    )
    made = TracedGenerator(type(x), TracedStream(family, source, *states))
    trace.environment.reads[id(made)] = read
    return made


def _state(read: int, source: str) -> Memory:
    if generators.layout(source) is None:
        raise refusal(f"the state of a {source} is not laid out as expected")
    return recording().inputs.generator(read, source)


def _bound(read: int, method: Any) -> Any:
    """A method of a generator. Those of the modules' own generators are always the same objects."""
    trace, name = recording(), method.__name__
    owner = method.__self__
    if name[0] == "_" or not callable(getattr(type(owner), name, None)):
        return None
    if getattr(type(owner), name).__get__(owner) != method:
        return None
    if any(getattr(sys.modules.get(m), name, None) is method for m in ("random", "numpy.random")):
        trace.guard(read, Is(method))
        generator = trace.environment.held(owner)
    else:
        trace.guard(read, OfType(type(method)))
        trace.guard(trace.read("attribute", read, "__name__")[0], Equal(name))
        if type(method) is types.MethodType:
            trace.guard(trace.read("attribute", read, "__func__")[0], Is(method.__func__))
        generator = trace.environment.adopt(trace.read("attribute", read, "__self__")[0])
    made = Replacement(method, getattr(generator, name))
    trace.environment.reads[id(made)] = read
    return made


def _maker(x: Any) -> Any:
    """What stands for a class or a function that makes or seeds a generator."""
    family = _family(x) if isinstance(x, type) else None
    makers: dict[str | None, Any] = {
        PYTHON: lambda x=None: _from_seed(random.Random, PYTHON, PYTHON, x),
        "RandomState": _random_state,
        "Generator": lambda bit_generator: _around(x, bit_generator),
        "": lambda seed=None: _from_seed(x, "", x.__name__, seed),
    }
    if family is not None:
        return stand_in(x, cased(makers[family]))
    if "cython_function" not in type(x).__name__ or x.__module__ != "numpy.random":
        return None
    if x.__name__ == "default_rng":
        return Replacement(x, cased(_default_rng))
    name = {"seed": "seed", "sample": "random", "ranf": "random"}.get(x.__name__)
    if name is None:
        return None
    trace = recording()
    own = trace.read("attribute", trace.hold(np.random.mtrand), "_rand")[0]
    return Replacement(x, getattr(trace.environment.adopt(own), name))


def adopted(read: int, x: Any) -> Any:
    """What traced code sees for the object of a read, or None if it is nothing of this kind."""
    kind = type(x)
    if (family := _family(kind)) is not None:
        return _given(read, x, family)
    if kind in (types.MethodType, types.BuiltinMethodType):
        return _bound(read, x) if _family(type(x.__self__)) else None
    if (made := _maker(x)) is not None:
        recording().guard(read, Is(x))
    return made
