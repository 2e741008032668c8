"""What takes the place of builtins and of library functions while the user's code is traced."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.arrays import dispatch, views
from saturate.frontend.control import branches, comprehensions, flow, queues, summing
from saturate.frontend.control.cases import as_elements, by_cases, cased
from saturate.frontend.control.joins import PerhapsNone
from saturate.frontend.control.lists import Growing
from saturate.frontend.control.nullable import either_way, opened
from saturate.frontend.python import list_arguments, numbers, records
from saturate.frontend.python.containers import Container
from saturate.frontend.scipy import objects as scipy_objects
from saturate.frontend.state import convert, purity
from saturate.frontend.state.convert import Replacement, real, stand_in
from saturate.frontend.state.proxies import Proxy, class_of, side_effect, subject
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import (
    NUMBERS,
    UNKNOWN_CLASS,
    Array,
    Mixed,
    PerhapsMapped,
    as_python,
    is_traced,
)


def refused(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise side_effect(name)

    return refuse


def _traced_when(real_class: type, traced: Callable[..., Any]) -> Any:
    def construct(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_traced, leaves(args))):
            return traced(*args, **kwargs)
        return convert.result(real_class(*map(real, args), **kwargs))

    return stand_in(real_class, cased(construct))


def _complex(real: Any = 0, imag: Any = None) -> Any:
    if imag is None:
        return numbers.as_number(complex, real)
    if any(isinstance(part, np.ndarray | np.complex64) for part in (real, imag)):
        raise refusal("complex() of two parts is not supported for arrays and complex64")
    if any(isinstance(part, complex) for part in (real, imag)):
        a, b = (_complex(part) if is_traced(part) else complex(part) for part in (real, imag))
        return numbers.pair(a.real - b.imag, a.imag + b.real)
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
        raise refusal("making a class inside a traced function is not supported")
    if type(args[0]) in (Mixed, PerhapsNone):
        return by_cases(_type, args[0])
    if type(args[0]) is convert.StandIn:
        return REPLACED[id(type)]
    if isinstance(args[0], Proxy):
        return class_of(args[0])
    if args[0].__class__ is PerhapsMapped:
        raise refusal(UNKNOWN_CLASS)
    return recording().environment.held(real(args[0]).__class__)


def _isinstance(x: Any, classes: Any) -> Any:
    if type(x) is PerhapsNone:
        return either_way(lambda value: _isinstance(value, classes), x)
    if type(x) is Mixed:
        return by_cases(_isinstance, x, classes)
    if (
        type(x) is Array
        and x.kind is PerhapsMapped
        and len({issubclass(c, _real_classes(classes)) for c in (np.ndarray, np.memmap)}) > 1
    ):
        raise refusal(UNKNOWN_CLASS)
    # An abstract class would look at our own methods too.
    if is_traced(x) or isinstance(x, Container):
        return issubclass(x.__class__, _real_classes(classes))
    return isinstance(real(x), _real_classes(classes))


def _attribute(fn: Callable[..., Any], x: Any, name: str, *default: Any) -> Any:
    """`getattr` or `hasattr`, which must find no attribute that is only a stand-in's."""
    if type(x) in (Mixed, PerhapsNone):
        return by_cases(_attribute, fn, x, name, *default)
    if type(x) is Array and x.kind is not np.ndarray and not hasattr(np.ndarray, name):
        raise refusal(f"memmap.{name} is not supported")
    if is_traced(x) and fn is hasattr and name != "mT":
        return hasattr(x.__class__, name)
    return _AS_TRACED_CODE(fn, x, name, *default)


# Stand-ins tell the user's code from ours by its builtins.
_AS_TRACED_CODE = types.FunctionType(
    (lambda fn, *args: fn(*args)).__code__, {"__builtins__": {"__saturate__": flow}}
)


def _real_classes(classes: Any) -> Any:
    return map_leaves(lambda c: recording().environment.original(c), classes)


def _len(x: Any) -> Any:
    if hasattr(type(x), "__saturate_len__"):
        return x.__saturate_len__()
    x = x.operand() if type(x) is PerhapsNone else x
    if type(x) is Growing:
        return as_python(x.rows.length)
    return as_python(x.type.shape[0]) if type(x) is Array and x.type.shape else len(x)


def _extreme(fn: Any, *args: Any, **kwargs: Any) -> Any:
    args = args if kwargs else opened(args)
    if not args or (len(args) > 1 and "default" in kwargs):
        return fn(*args, **kwargs)
    if kwargs or (len(args) == 1 and type(args[0]) is Growing):
        return comprehensions.best(fn, args[0] if len(args) == 1 else args, **kwargs)
    if len(args) == 1 and type(args[0]) is Array and len(args[0].type.shape) == 1:
        # Nothing beats a NaN that comes first, and a later NaN beats nothing.
        first: Any = views.getitem(args[0], 0) if _len(args[0]) else fn(())
        rest = (np.fmin if fn is min else np.fmax).reduce(args[0])
        return branches.choose(first != first, first, rest)
    items = list(args[0]) if len(args) == 1 else args
    if not any(is_traced(x) or type(x) is Mixed for x in items):
        return comprehensions.best(fn, items)
    return functools.reduce(functools.partial(numbers.extreme, fn), items)


def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(items) is Array and items.type.shape and _len(items) > 8:
        return start + np.sum(items, 0, (0 + np.zeros(1, items.type.dtype)).dtype)
    if type(items) is Growing:
        return comprehensions.total(items, start)
    if not summing.COMPENSATES or start.__class__ not in NUMBERS:
        return sum(items, start)
    total, lost = start, summing.NOTHING
    for item in items:
        total, lost = summing.added(total, lost, item)
    return summing.corrected(total, lost)


def _quantifier(fn: Any, items: Any) -> Any:
    if type(items) is Array and len(items.type.shape) == 1:
        return numbers.as_number(bool, getattr(items, fn.__name__)())
    return (
        comprehensions.quantify(fn, items) if type(items) in (Growing, list, tuple) else fn(items)
    )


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


def _fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*dispatch.function_call(np.indices, shape, dtype=dtype), **kwargs)


def _suppress(*classes: Any) -> Any:
    return contextlib.suppress(*_real_classes(classes))


class _Indexer:
    """`np.r_`, `np.mgrid` and their kin."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        return by_cases(self._indexed, key)

    def _indexed(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if not any(type(item) is Array for item in items) or any(
            isinstance(item, slice | str) for item in items
        ):
            plain = map_leaves(lambda x: x.concrete() if is_traced(x) else x, key)
            return map_leaves(convert.result, self._original[plain])
        if self._original is np.c_:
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
    sorted: comprehensions.ordered,
    isinstance: _isinstance,
    **{fn: functools.partial(_attribute, fn) for fn in (getattr, hasattr)},
    callable: lambda x: not is_traced(x) and callable(x),
    operator.is_: flow.same,
    operator.is_not: lambda a, b: flow.negation(flow.same(a, b)),
    contextlib.suppress: _suppress,
    np.fromfunction: _fromfunction,
    issubclass: lambda x, classes: issubclass(_real_classes(x), _real_classes(classes)),
    super: _super,
    dataclasses.replace: _replace,
    **{fn: functools.partial(_extreme, fn) for fn in (min, max)},
    **{fn: functools.partial(_quantifier, fn) for fn in (any, all)},
    **queues.HEAPS,
    **{fn: cased(substitute) for fn, substitute in numbers.MATH.items()},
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
    id(collections.deque): stand_in(collections.deque, queues.deque),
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
    return REPLACED[id(thing)] if id(thing) in REPLACED else scipy_objects.replacement(thing)


def _array_function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Container):
        return args[0].__saturate_numpy__(function, *args[1:], **kwargs)
    if (
        function in (np.zeros, np.empty)
        and (made := records.created(function, *args, **kwargs)) is not None
    ):
        return made
    for x in leaves((args, kwargs)):
        if isinstance(x, Container):
            x._refuse()
    if any(type(x) is np.ndarray and x.flags.writeable for x in leaves((args, kwargs))):
        raise refusal("this array was made by code that is not traced")
    if any(type(x) is Growing for x in leaves((args, kwargs))):
        return list_arguments.numpy_call(
            functools.partial(_array_function, function), function, args, kwargs
        )
    if args and function in _FROM_LISTS and recording().mixed:
        args = as_elements(opened(args[0])), *args[1:]
    return by_cases(dispatch.function_call, function, *args, **kwargs)


_FROM_LISTS = {np.array, np.asarray, np.asanyarray, *dispatch.OF_LISTS}


def routine(x: Any) -> Any:
    """What the user's code gets for a function that is not traced."""
    owner = getattr(x, "__self__", None)
    if isinstance(owner, np.ufunc) and purity.is_pure(owner):
        return Replacement(x, cased(functools.partial(dispatch.ufunc_method, owner, x.__name__)))
    if not purity.is_pure(x):
        return impure(x)
    if purity.origin(x) is purity.CodeOrigin.NUMERIC or isinstance(x, np.ufunc):
        return Replacement(x, functools.partial(_array_function, x))
    return x


def impure(thing: Any) -> Replacement:
    module = purity.module_of(thing)
    name = getattr(thing, "__qualname__", None) or type(thing).__name__
    return Replacement(thing, refused(name if module in ("", "builtins") else f"{module}.{name}"))
