"""The structural ops: groups, tuples, named outputs and named constants.

They organize a program and compute nothing. `passes/flatten.py` removes them before the search.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.builder import building, current, emit
from saturate.ir.composite import dispatch
from saturate.ir.elementwise import elementwise
from saturate.ir.errors import expect
from saturate.ir.program import Attrs, Definition, Program, define
from saturate.ir.types import Tensor, TupleType, Type
from saturate.ir.value import Value, as_value


def _group_type(*operands: Type, regions: tuple[Program], boundary: bool = False) -> list[Type]:
    (body,) = regions
    inputs = tuple(var.type for var in body.inputs)
    expect(operands == inputs, "a group's operands must match its inputs")
    return [var.type for var in body.outputs]


define(
    Definition(
        "group", _group_type, lambda *operands, regions, **_: regions[0](operands), structural=True
    )
)


@elementwise(np.copy, "boundary", kinds="cefiub", derivative=lambda y, x: (1,))
def boundary(x: Value) -> Value:
    """`x`, stored in memory: the ops that read it are not fused with those that compute it."""
    return x


def group(fn: Callable[..., Any] | None = None, *, boundary: bool = False) -> Callable[..., Any]:
    """`fn`, with the ops of each traced call nested in a block that has its name.

    What enters or leaves a `boundary` goes through memory, so no fusion reaches across it.
    """
    if fn is None:
        return functools.partial(group, boundary=boundary)
    if not callable(fn):
        raise TypeError(f"group() takes a function, not {type(fn).__name__}")

    # The tracer wraps its own copy of `fn` anew, and tells by the wrapper's code how.
    def grouped(*args: Any, **kwargs: Any) -> Any:
        return _call_in_group(fn, Attrs(), args, kwargs)

    def bounded(*args: Any, **kwargs: Any) -> Any:
        return _call_in_group(fn, Attrs({"boundary": True}), args, kwargs)

    return functools.wraps(fn)(bounded if boundary else grouped)


def _call_in_group(fn: Callable[..., Any], attrs: Attrs, args: Any, kwargs: Any) -> Any:
    if not building():
        return fn(*args, **kwargs)
    builder = current()
    start = len(builder.ops)
    results = fn(*args, **kwargs)
    # What leaves the block, by mutation too, is known only when the program is finished.
    name = getattr(fn, "__name__", "group").strip("<>")
    builder.groups.append((name, attrs, builder.ops[start:]))
    return results


def _named_type(x: Type, *, name: str) -> Type:
    expect(isinstance(name, str) and name != "", f"a name must be a string, not {name!r}")
    return x


define(Definition("named_output", _named_type, lambda x, *, name: x, effect=True, structural=True))


def named_output(name: str, value: Any) -> Any:
    """Keep an inner value alive under a name. Returns the value."""
    _named_type(value, name=name)
    if building():
        dispatch(lambda x: emit("named_output", as_value(x), name=name), value)
    return value


define(
    Definition(
        "named_constant",
        lambda *, value, name: _named_type(value.type, name=name),
        lambda *, value, name: value.array,
        structural=True,
    )
)


def named_constant(name: str, array: Any) -> Any:
    """A copy of an array, whose data goes by `name` in the text and in a saved program."""
    _named_type(array, name=name)
    if not building():
        return np.array(array)

    def named(x: Any) -> Value:
        x = as_value(x)
        if x.constant is None:  # under `optimize`, a captured array is read anew on each call
            return x.weakened(False)
        return emit("named_constant", value=Tensor(x.constant.array.copy()), name=name)

    return dispatch(named, array)


def _members(packed: Type) -> list[Type]:
    expect(isinstance(packed, TupleType), f"{packed} is not a tuple")
    return list(packed.members)  # type: ignore[attr-defined]


def _member(packed: Type, *, index: int) -> Type:
    members = _members(packed)
    expect(type(index) is int and 0 <= index < len(members), f"{packed} has no member {index}")
    return members[index]


def _pack(*members: np.ndarray) -> np.ndarray:
    return np.fromiter(members, object, len(members))


define(Definition("tuple_combine", TupleType.of, _pack, structural=True))
define(Definition("tuple_slice", _member, lambda packed, *, index: packed[index], structural=True))
define(Definition("tuple_split", _members, lambda packed: list(packed), structural=True))


class Packed:
    """A tuple of the program being built. Only `tuple_slice` and `tuple_split` look into it."""

    def __init__(self, value: Value) -> None:
        self.value = value


def _wrapped(x: Value) -> Value | Packed:
    return Packed(x) if isinstance(x.type, TupleType) else x


def tuple_combine(*members: Any) -> Any:
    """Several arrays or tuples as one value. Outside a trace it is a Python tuple of copies."""
    if not building():
        return tuple(x if type(x) is tuple else np.array(x)[()] for x in members)

    def combined(*members: Any) -> Packed:
        values = (x.value if isinstance(x, Packed) else as_value(x) for x in members)
        return Packed(emit("tuple_combine", *values))

    return dispatch(combined, *members)


def _copied(x: Any) -> Any:
    return x.copy() if isinstance(x, np.ndarray) else x


def tuple_slice(packed: Any, index: int) -> Any:
    """One member of what `tuple_combine` gave."""
    if not isinstance(packed, Packed):
        return _copied(packed[index])
    at = range(len(_members(packed.value.type)))[index]
    return dispatch(lambda: _wrapped(emit("tuple_slice", packed.value, index=at)))


def tuple_split(packed: Any) -> list[Any]:
    """All its members."""
    if not isinstance(packed, Packed):
        return list(map(_copied, packed))
    return dispatch(lambda: list(map(_wrapped, current().emit("tuple_split", [packed.value], {}))))
