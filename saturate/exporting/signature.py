"""How a call's arguments become a program's inputs, and its outputs the result.

Both are described by forms, which are stored as JSON:

    ["array"], ["scalar"], ["python"]   the next input or output: an array, or a number
    ["constant", value]                 None, a bool or a string
    ["tuple", forms], ["list", forms]
    ["dict", forms, keys]
    ["record", forms, fields, name]     a named tuple
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from saturate.calls.guards import Equal, Guard, Keyed, OfType, Read, Shaped, Sized, same_value
from saturate.calls.traced_call import Build, Input, Literal, Output, Recipe, TracedCall
from saturate.calls.trees import keyed
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr, Symbol
from saturate.ir.program import Program
from saturate.ir.types import Type

Form = list[Any]
LEAVES = "array", "scalar", "python"


def form_of(x: Any, leaf: Callable[[Any], str]) -> Form:
    """`leaf` is given each array and number in order, and names its kind."""
    kind: Any = type(x)
    if x is None or kind in (bool, str):
        return ["constant", x]
    if kind is dict:
        if not all(type(key) in (str, int) for key in x):
            raise UnsupportedError("an exported dict must have strings or integers as its keys")
        return ["dict", [form_of(item, leaf) for item in x.values()], list(x)]
    if kind in (tuple, list):
        return [kind.__name__, [form_of(item, leaf) for item in x]]
    if issubclass(kind, tuple) and hasattr(kind, "_fields") and kind is not Type:
        return ["record", [form_of(item, leaf) for item in x], list(x._fields), kind.__name__]
    return [leaf(x)]


def recipe_of(form: Form, positions: Iterator[int] | None = None) -> Recipe:
    """How to put together something of this form, from outputs in order."""
    kind, positions = form[0], positions or itertools.count()
    if kind in LEAVES:
        return Output(next(positions), kind)
    if kind == "constant":
        return Literal(form[1])
    make: Any = list if kind == "list" else tuple
    if kind == "dict":
        make = keyed(dict, dict.fromkeys(form[2]), dict).make
    elif kind == "record":
        make = _record(form[3], tuple(form[2]))._make
    return Build(make, tuple(recipe_of(item, positions) for item in form[1]))


@functools.cache
def _record(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def leaves_of(form: Form, x: Any, where: str) -> Iterator[Any]:
    """The arrays and numbers in an argument, which must have this form."""
    kind = form[0]
    if kind in LEAVES:
        yield x
    elif kind == "constant":
        if not same_value(x, form[1]):
            raise ValueError(f"{where} was exported as {form[1]!r}, and cannot be {x!r}")
    elif kind == "dict":
        if not isinstance(x, dict) or x.keys() != set(form[2]):
            raise TypeError(f"{where} must be a dict with the keys {form[2]}")
        for key, item in zip(form[2], form[1], strict=True):
            yield from leaves_of(item, x[key], f"item {key!r} of {where}")
    else:
        if not isinstance(x, tuple | list) or len(x) != len(form[1]):
            raise TypeError(f"{where} must be a tuple or a list of {len(form[1])} items")
        if kind == "record" and hasattr(x, "_fields") and list(x._fields) != form[2]:
            raise TypeError(f"{where} must have the fields {form[2]}")
        for at, item in enumerate(form[1]):
            yield from leaves_of(item, x[at], f"item {at} of {where}")


def usual_call(
    program: Program,
    written: frozenset[int],
    arguments: Sequence[Form],
    states: Sequence[np.ndarray],
    result: Recipe,
) -> TracedCall | None:
    """The call that needs nothing converted, if guards can describe it."""
    reads = [
        Read("args", 0, None, Sized(tuple, len(arguments))),
        Read("kwargs", 0, None, Keyed(dict, ())),
    ]
    inputs: list[Input] = []

    def leaf(kind: str) -> Guard:
        (dtype, shape), is_written = program.inputs[len(inputs)].type, len(inputs) in written
        rows = tuple(range(len(shape)))
        inputs.append(Input(len(reads), "dense" if kind == "array" else "scalar", is_written, rows))
        if kind != "array":
            return OfType(dtype.type if kind == "scalar" else type(dtype.type(0).item()))
        sizes: Any = tuple(n.atoms()[0] if isinstance(n, Expr) else n for n in shape)
        return Shaped(dtype, sizes, rows, None, True, is_written or None)

    def add(form: Form, parent: int, key: Any) -> None:
        kind, number = form[0], len(reads)
        if kind in LEAVES or kind == "constant":
            reads.append(
                Read("item", parent, key, leaf(kind) if kind in LEAVES else Equal(form[1]))
            )
            return
        keys = form[2] if kind == "dict" else range(len(form[1]))
        sequence = Sized(list if kind == "list" else tuple, len(keys))
        reads.append(
            Read("item", parent, key, Keyed(dict, tuple(keys)) if kind == "dict" else sequence)
        )
        for item, inner in zip(form[1], keys, strict=True):
            add(item, number, inner)

    sizes = (n for var in program.inputs for n in var.type.shape if isinstance(n, Expr))
    if not all(isinstance(atom := n.atoms()[0], Symbol) and n == atom.expr for n in sizes):
        return None
    for at, form in enumerate(arguments):
        add(form, 0, at)
    for state in states:
        reads.append(Read("object", 0, state, leaf("array")))
    return TracedCall(program, tuple(reads), (), tuple(inputs), result)
