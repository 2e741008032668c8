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
from saturate.ir.errors import expect
from saturate.ir.program import Definition, Program, define
from saturate.ir.types import Tensor, TupleType, Type
from saturate.ir.value import Value, as_value


def _group_type(*operands: Type, regions: tuple[Program]) -> list[Type]:
    (body,) = regions
    inputs = tuple(var.type for var in body.inputs)
    expect(operands == inputs, "a group's operands must match its inputs")
    return [var.type for var in body.outputs]


define(
    Definition(
        "group", _group_type, lambda *operands, regions: regions[0](operands), structural=True
    )
)


def group(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with the ops of each traced call nested in a block that has its name."""
    if not callable(fn):
        raise TypeError(f"group() takes a function, not {type(fn).__name__}")

    @functools.wraps(fn)
    def grouped(*args: Any, **kwargs: Any) -> Any:
        if not building():
            return fn(*args, **kwargs)
        builder = current()
        start = len(builder.ops)
        results = fn(*args, **kwargs)
        # What leaves the block, by mutation too, is known only when the program is finished.
        name = getattr(fn, "__name__", "group").strip("<>")
        builder.groups.append((name, builder.ops[start:]))
        return results

    return grouped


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


def named_constant(name: str, array: Any) -> Value:
    """A constant whose data goes by `name` in the text and in a saved program."""
    return emit("named_constant", value=Tensor(array), name=name)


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


def tuple_combine(*members: Value) -> Value:
    return emit("tuple_combine", *members)


def tuple_slice(packed: Value, index: int) -> Value:
    return emit("tuple_slice", packed, index=index)


def tuple_split(packed: Value) -> list[Value]:
    return current().emit("tuple_split", [packed], {})
