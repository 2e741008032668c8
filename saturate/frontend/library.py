"""What takes the place of builtins and of library functions while the user's code is traced."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import operator
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.frontend import branches, convert, dispatch, numbers, views
from saturate.frontend.convert import Replacement, real, stand_in
from saturate.frontend.proxies import Proxy, class_of, subject
from saturate.frontend.recording import recording, refusal
from saturate.frontend.traced import Array, as_python, is_traced
from saturate.frontend.trees import leaves, map_leaves

NUMERIC = ("numpy", "scipy")

# Modules whose functions neither act on the world nor depend on it.
_PURE = """abc bisect builtins cmath collections contextlib copy dataclasses decimal
    enum fractions functools heapq itertools math numbers operator re statistics
    string struct textwrap types typing"""
_IMPURE_BUILTINS = """breakpoint eval exec globals id input memoryview open print"""
_IMPURE_NUMPY = """fromfile fromregex genfromtxt geterr load loadtxt memmap nditer save savetxt
    savez savez_compressed set_printoptions setbufsize seterr seterrcall"""
_STANDARD = (os.path.join(os.path.dirname(os.__file__), ""), "<frozen")


def module_of(thing: Any) -> str:
    """The name of the module that defines a function or a class."""
    if type(thing) is types.FunctionType:
        return thing.__globals__.get("__name__") or ""
    if type(thing) is types.ModuleType:
        return thing.__name__
    owner = getattr(thing, "__objclass__", thing)
    return getattr(owner, "__module__", None) or ("numpy" if type(thing) is np.ufunc else "")


def origin(thing: Any) -> str:
    """Whose code it is: "numpy", "saturate", "pure", "impure" or "user"."""
    module = module_of(thing)
    package = module.partition(".")[0]
    if package == "saturate":
        return package
    if package in NUMERIC:
        random = ".random" in module or ".testing" in module or module.startswith("scipy.stats")
        return (
            "impure"
            if random or getattr(thing, "__name__", "") in _IMPURE_NUMPY.split()
            else "numpy"
        )
    file = getattr(sys.modules.get(package), "__file__", None) or _STANDARD[0]
    if package in sys.stdlib_module_names and file.startswith(_STANDARD):
        return "pure" if package.lstrip("_") in _PURE.split() else "impure"
    return "user"


def refused(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise refusal(
            f"{name} may have side effects or give another result each time;"
            " call it outside the optimized function"
        )

    return refuse


def _traced_when(real_class: type, traced: Callable[..., Any]) -> Any:
    def construct(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_traced, leaves(args))):
            return traced(*args, **kwargs)
        return map_leaves(convert.result, real_class(*args, **kwargs))

    return stand_in(real_class, construct)


def _complex(real: Any = 0, imag: Any = None) -> Any:
    if imag is None:
        return numbers.as_number(complex, real)
    if any(isinstance(part, complex) for part in (real, imag)):
        return real + imag * 1j
    return numbers.pair(real, imag)


def _numpy_scalar(kind: type, x: Any) -> Any:
    convert.check_fits(x, np.dtype(kind))
    array = views.array(x, kind, copy=None if type(x) is Array else True)
    if array.type.shape:
        return array
    made = views.getitem(array, ())
    made.term = dispatch.derived(kind, (x,))
    return made


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    if type(args[0]) is convert.StandIn:
        return REPLACED[id(type)]
    if isinstance(args[0], Proxy):
        return class_of(args[0])
    kind = args[0].__class__ if is_traced(args[0]) else type(args[0])
    return replacement(kind) or kind


def _real_classes(classes: Any) -> Any:
    return map_leaves(lambda c: recording().environment.original(c), classes)


def _len(x: Any) -> Any:
    return as_python(x.type.shape[0]) if type(x) is Array and x.type.shape else len(x)


def _extreme(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not args:
        return fn(*args, **kwargs)
    if len(args) == 1 and type(args[0]) is Array and len(args[0].type.shape) == 1:
        # Nothing beats a NaN that comes first, and a later NaN beats nothing.
        first: Any = views.getitem(args[0], 0) if _len(args[0]) else fn(())
        rest = (np.fmin if fn is min else np.fmax).reduce(args[0])
        return branches.choose(first != first, first, rest)
    items = list(args[0]) if len(args) == 1 else args
    if not any(map(is_traced, items)):
        return fn(items)
    return functools.reduce(lambda a, b: numbers.extreme(fn, a, b, branches.choose), items)


def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(items) is Array and items.type.shape and _len(items) > 8:
        return start + np.sum(items, 0, (0 + np.zeros(1, items.type.dtype)).dtype)
    return sum(items, start)


def _quantifier(fn: Any, items: Any) -> Any:
    if type(items) is Array and len(items.type.shape) == 1:
        return numbers.as_number(bool, getattr(items, fn.__name__)())
    return fn(items)


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(2)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    start, instance = _real_classes(args[0]), args[1]
    return Proxy.above(instance, start) if isinstance(instance, Proxy) else super(start, instance)


def _replace(instance: Any, /, **changes: Any) -> Any:
    if not isinstance(instance, Proxy):
        return dataclasses.replace(instance, **changes)
    names = [field.name for field in dataclasses.fields(subject(instance).kind) if field.init]
    return class_of(instance)(**{name: getattr(instance, name) for name in names} | changes)


def _errstate(**settings: Any) -> Any:
    if not {*settings.values()} <= {"ignore", "warn", None}:
        raise refusal("compiled code cannot raise floating-point errors, as np.errstate asks")
    return np.errstate(**settings)


def _ndarray(shape: Any, dtype: Any = float, buffer: Any = None, *rest: Any, **kwargs: Any) -> Any:
    if buffer is not None or rest or kwargs.keys() - {"order"}:
        raise refusal("np.ndarray over a buffer or with strides is not supported")
    return dispatch.function_call(np.empty, shape, dtype, **kwargs)


def _seeded(make: Any, seed: Any = None) -> Any:
    """A generator that is made from a fixed seed on every call draws the same numbers."""
    if not isinstance(seed, int):
        return refused(f"np.random.{make.__name__}")()
    return make(operator.index(seed))


class _Indexer:
    """`np.r_`, `np.mgrid` and their kin."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if not any(type(item) is Array for item in items) or any(
            isinstance(item, slice | str) for item in items
        ):
            plain = map_leaves(lambda x: x.concrete() if is_traced(x) else x, key)
            return map_leaves(convert.result, self.original[plain])
        if self.original is np.c_:
            return dispatch.function_call(np.column_stack, items)
        dtype = dispatch.function_call(
            np.result_type, *(x if is_traced(x) or np.isscalar(x) else np.asarray(x) for x in items)
        )
        return dispatch.function_call(
            np.concatenate, [views.array(x, dtype, ndmin=1) for x in items]
        )


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    len: _len,
    sum: _sum,
    isinstance: lambda x, classes: isinstance(real(x), _real_classes(classes)),
    issubclass: lambda x, classes: issubclass(_real_classes(x), _real_classes(classes)),
    super: _super,
    dataclasses.replace: _replace,
    **{fn: functools.partial(_extreme, fn) for fn in (min, max)},
    **{fn: functools.partial(_quantifier, fn) for fn in (any, all)},
    **{getattr(builtins, name): refused(f"{name}()") for name in _IMPURE_BUILTINS.split()},
    **numbers.MATH,
}

# By the `id` of what they replace.
REPLACED: dict[int, Any] = {
    **{id(fn): Replacement(fn, substitute) for fn, substitute in _SUBSTITUTES.items()},
    **{
        id(kind): _traced_when(kind, functools.partial(numbers.as_number, kind))
        for kind in (int, float)
    },
    id(bool): _traced_when(bool, lambda x: branches.negation(branches.negation(x))),
    id(complex): _traced_when(complex, _complex),
    id(type): stand_in(type, _type),
    id(np.ndarray): stand_in(np.ndarray, _ndarray),
    id(np.errstate): stand_in(np.errstate, _errstate),
    **{id(x): _Indexer(x) for x in (np.r_, np.c_, np.mgrid, np.ogrid)},
    **{id(x): x for x in (np.s_, np.index_exp)},
}


def replacement(thing: Any) -> Any:
    """What the user's code gets in place of one of these objects; None for any other."""
    if id(thing) not in REPLACED and type(thing) is type and issubclass(thing, np.number | np.bool):
        REPLACED[id(thing)] = _traced_when(thing, functools.partial(_numpy_scalar, thing))
    return REPLACED.get(id(thing))


def numpy_function(function: Any) -> Replacement:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return Replacement(
            function, functools.partial(dispatch.ufunc_method, owner, function.__name__)
        )
    return Replacement(function, functools.partial(dispatch.function_call, function))


def impure(thing: Any) -> Replacement:
    name = getattr(thing, "__qualname__", None) or type(thing).__name__
    if module_of(thing).startswith("numpy.random") and name in ("default_rng", "RandomState"):
        return Replacement(thing, functools.partial(_seeded, thing))
    return Replacement(thing, refused(".".join(filter(None, (module_of(thing), name)))))
