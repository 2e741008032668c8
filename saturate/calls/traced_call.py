"""A traced call, described as data: when it applies, what the program gets, what is returned."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from saturate.calls import generators
from saturate.calls.copies import WorkingCopy
from saturate.calls.guards import Read, address, run_reads
from saturate.calls.sending import Outbox
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr, evaluate
from saturate.ir.program import Program
from saturate.ir.types import as_dtype


def window(base: np.ndarray, offset: int, shape: Any, strides: Any, writeable: bool) -> np.ndarray:
    """A view of the memory around `base`; the offset and strides are in bytes."""
    interface = base.__array_interface__ | {
        "data": (address(base) + offset, not (writeable and base.flags.writeable)),
        "shape": tuple(shape),
        "strides": tuple(strides),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, base=base))


def retyped(dtype: np.dtype, items: list[np.ndarray]) -> np.ndarray:
    """An array with the addresses of the only item's elements, and elements of another size."""
    (base,) = items
    raw = f"|V{dtype.itemsize}"
    interface = base.__array_interface__ | {
        "typestr": raw,
        "descr": [("", raw)],
        "strides": base.strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, base=base)).view(dtype)


class Input(NamedTuple):
    """How one input of the program is made from the object of a read.

    form       the input is
    "dense"    `x.transpose(order)`: the same data pointer
    "flat"     `length` elements, from `offset` bytes past the data pointer
    "span"     the elements from the lowest address of `x` to its highest
    "size"     an array of no elements, whose shape is `(0, x.shape[axis])`
    "stride"   the same for the length of a stride, in elements
    "copy"     a dense copy in native byte order; the elements that change are copied back
    "scalar"   a Python or NumPy scalar, as a 0-d array of the input's dtype
    "sharded"  this rank's block of a sharded array
    "state"    a copy of a random generator's state, of the kind `source`

    The memory of an input that is `written` must not overlap that of any other.
    """

    read: int
    form: str
    written: bool = False
    order: tuple[int, ...] = ()
    offset: int = 0
    length: int = 0
    axis: int = 0
    source: str = ""

    def memory(self, x: Any) -> np.ndarray:
        if self.form == "dense":
            return np.asarray(x).transpose(self.order)
        if self.form == "flat":
            return window(x, self.offset, (self.length,), (x.itemsize,), True)
        if self.form == "span":
            low, high = byte_bounds(x)
            return window(x, low - address(x), ((high - low) // x.itemsize,), (x.itemsize,), True)
        if self.form == "size":
            return np.empty((0, x.shape[self.axis]), bool)
        if self.form == "stride":
            return np.empty((0, abs(x.strides[self.axis]) // x.itemsize), bool)
        if self.form == "state":
            return generators.saved(self.source, x)
        if self.form == "sharded":
            return np.empty(0) if x.local is None else x.local
        return np.asarray(x)


class Output(NamedTuple):
    """An output of the program, as an "array", a NumPy "scalar" or a "python" number."""

    position: int
    form: str = "array"


class Given(NamedTuple):
    """The object of a read, such as an argument that is returned."""

    read: int


class Literal(NamedTuple):
    value: Any


class View(NamedTuple):
    """A view of an array. Its numbers count bytes, and are ints or outputs in "python" form."""

    base: Output | Given
    offset: int | Output
    shape: tuple[int | Output, ...]
    strides: tuple[int | Output, ...]
    writeable: bool


class Build(NamedTuple):
    """`make(items)` for the list of the items' results; `make` is often `tuple` or `list`."""

    make: Callable[[list[Any]], Any]
    items: tuple[Recipe, ...]


Recipe = Output | Given | Literal | View | Build


def assemble(recipe: Recipe | int, seen: Sequence[Any], outputs: Sequence[np.ndarray]) -> Any:
    """A recipe that is in two places gives one object."""
    return _assembled(recipe, seen, outputs, {})


def _assembled(
    recipe: Recipe | int, seen: Sequence[Any], outputs: Sequence[np.ndarray], made: dict[int, Any]
) -> Any:
    def part(item: Recipe | int) -> Any:
        if id(item) not in made:
            made[id(item)] = _assembled(item, seen, outputs, made)
        return made[id(item)]

    match recipe:
        case Output(position, form):
            array = outputs[position]
            return array if form == "array" else array[()] if form == "scalar" else array.item()
        case Given(read):
            return seen[read]
        case Literal(value):
            return value
        case View(base, offset, shape, strides, writeable):
            return window(part(base), part(offset), map(part, shape), map(part, strides), writeable)
        case Build(make, items):
            return make([part(item) for item in items])
    return recipe


def overlapping(arrays: Sequence[np.ndarray]) -> list[list[int]]:
    """The positions of the arrays whose ranges of memory meet, in groups of two or more."""
    groups: list[list[int]] = []
    end = 0
    for (low, high), at in sorted((byte_bounds(a), at) for at, a in enumerate(arrays) if a.size):
        if low >= end:
            groups.append([])
        groups[-1].append(at)
        end = max(end, high)
    return [sorted(group) for group in groups if len(group) > 1]


@dataclass(frozen=True, eq=False)
class TracedCall:
    """A program that stands for a Python function on every call that passes the guards.

    `conditions` are expressions over the guards' symbols that must not be negative. They include
    the symbols' ranges and the program's assumptions.
    """

    program: Program
    reads: tuple[Read, ...]
    conditions: tuple[Expr, ...]
    inputs: tuple[Input, ...]
    result: Recipe
    names: tuple[str, ...] = ()  # of the program's last outputs, which `result` does not use
    outbox: Outbox | None = None  # the messages that the program sends
    unlikely: tuple[UnsupportedError, ...] = ()  # why some arms were left out
    changes_objects: bool = False  # `result` stores in the caller's objects

    def match(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
        """The object of each read, or None if this is not the program for the call."""
        found = run_reads(self.reads, args, kwargs)
        if found is None:
            return None
        seen, sizes = found
        if any(evaluate(condition, sizes.__getitem__) < 0 for condition in self.conditions):
            return None
        if any(input.written for input in self.inputs):
            groups = overlapping([input.memory(seen[input.read]) for input in self.inputs])
            if any(self.inputs[at].written for group in groups for at in group):
                return None
        return seen

    def for_named_outputs(self) -> TracedCall:
        """The same call, whose result is a dict of its named outputs."""
        total = len(self.program.outputs)
        outputs = tuple(map(Output, range(total - len(self.names), total)))
        return replace(
            self, result=Build(lambda items: dict(zip(self.names, items, strict=True)), outputs)
        )

    def run(self, execute: Callable[..., Sequence[np.ndarray]], seen: Sequence[Any]) -> Any:
        """The function's result, given the program as a callable and what `match` found."""
        arrays = [input.memory(seen[input.read]) for input in self.inputs]
        copies = []
        for at, input in enumerate(self.inputs):
            if input.form == "copy" and input.written:
                copies.append(WorkingCopy(arrays[at]))
                arrays[at] = copies[-1].array
            elif input.form == "copy":
                arrays[at] = np.array(arrays[at], as_dtype(arrays[at].dtype), order="C")
            elif input.form == "state":
                generators.attach(arrays[at], input.source, seen[input.read])
        outputs = execute(*arrays)
        for copy in copies:
            copy.commit()
        return assemble(self.result, seen, outputs)
