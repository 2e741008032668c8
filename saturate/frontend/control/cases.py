"""Operations on numbers whose type depends on data: each is traced once for each type.

Most give the same ops for every type, and `merging.py` then keeps one copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.control.branches import fork
from saturate.frontend.control.joins import Unstable
from saturate.frontend.control.nullable import opened
from saturate.frontend.control.snapshot import Snapshot
from saturate.frontend.state import bounds
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Mixed, Scalar, is_traced, range_of
from saturate.ir import checks
from saturate.ir.errors import UnsupportedError
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value

# The cases multiply, so with more such numbers each is assumed to have its likeliest type.
_MOST = 3
_OTHER_TYPE = "a number whose type depends on data has a type that the program does not cover"


def by_cases(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`fn(*args, **kwargs)`, where `fn` sees no `Mixed`, also inside containers."""
    if not recording().mixed:
        return fn(*args, **kwargs)
    if recording().nullable:
        args, kwargs = opened((args, kwargs))
    found = list({id(x): x for x in leaves((args, kwargs)) if type(x) is Mixed}.values())
    if not found:
        return fn(*args, **kwargs)

    def given(cases: dict[int, Any]) -> Any:
        positional, named = map_leaves(lambda x: cases.get(id(x), x), (args, kwargs))
        return by_cases(fn, *positional, **named)

    x = found[0]
    if len(found) <= _MOST:
        arms = [functools.partial(given, {id(x): case}) for case in (x.case(x.kinds[0]), x.rest())]
        try:
            return fork(x.flags[0], arms, Snapshot(()))
        except Unstable:  # as when the results are arrays of different dtypes
            found = [x]
    return given({id(x): assumed(x) for x in found})


def cased(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: by_cases(fn, *args, **kwargs)


def assumed(x: Mixed) -> Scalar:
    """The number with its likeliest type. If it has another, Python makes the call."""
    checks.check(x.has(x.kinds[-1]), UnsupportedError, _OTHER_TYPE)
    return x.case(x.kinds[-1])


def widest(x: Any) -> Any:
    """A number in the dtype that holds all its cases, for results that have no Python types."""
    if type(x) is not Mixed:
        return x
    dtype = np.result_type(*(k.dtype.type(0).item() if k.python else k.dtype for k in x.kinds))
    if dtype.kind in "iu" and I64 in x.held and not bounds.within(x.bounds, range_of(dtype)):
        dtype = np.result_type(dtype, I64)
    return Scalar(x.cast(dtype).weakened(all(k.python for k in x.kinds)))


def as_element(x: Any) -> tuple[Any, Value | bool]:
    """A number as an element of a new array, and whether it gives the array that dtype by itself.

    If none of the elements does, NumPy picks a narrower dtype.
    """
    if type(x) is not Mixed:
        return x, True
    dtype = np.result_type(*x.held)
    flags = [x.has(kind) for kind in x.kinds if kind.dtype == dtype]
    if not flags:
        return assumed(x), True
    sure = len(flags) == len(x.kinds) or functools.reduce(lambda a, b: a | b, flags)
    return Scalar(x.cast(dtype)), sure


def check_dtype(given: Any) -> None:
    """Check that an element gave an array its dtype."""
    if given is not True:
        checks.check(given.read() if is_traced(given) else given, UnsupportedError, _OTHER_TYPE)


def as_elements(items: Any) -> Any:
    """Nested lists that NumPy will make an array of, without any `Mixed`."""
    if type(items) not in (list, tuple) or not any(type(x) is Mixed for x in leaves(items)):
        return items
    elements = {id(x): (x, *as_element(x)) for x in leaves(items) if type(x) is Mixed}
    others = {_dtype(x) for x in leaves(items) if type(x) is not Mixed}
    dtype = np.result_type(*others, *(element.type.dtype for _, element, _ in elements.values()))
    flags = [sure for _, element, sure in elements.values() if element.type.dtype == dtype]
    if dtype not in others and not any(flag is True for flag in flags):
        if not flags:
            raise refusal("the dtype of this array depends on data; give it with dtype=")
        check_dtype(np.stack([as_value(flag) for flag in flags]).any())
    return map_leaves(lambda x: elements[id(x)][1] if id(x) in elements else x, items)


def _dtype(x: Any) -> np.dtype:
    return x.type.dtype if is_traced(x) else np.asarray(x).dtype
