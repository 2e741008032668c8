"""A traced call's reads and guards, as steps of a table."""

from __future__ import annotations

import ctypes
import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core.umath import _extobj_contextvar

from saturate.calls.guards import (
    MISSING,
    Equal,
    Guard,
    Is,
    Keyed,
    OfType,
    Read,
    Same,
    Shaped,
    Sized,
    same_value,
)
from saturate.ir import builder, expr
from saturate.ir.expr import Size, Symbol
from saturate.ir.index import Shape
from saturate.ir.types import Type
from saturate.lower.runtime import table as layout
from saturate.lower.runtime.native import Object, Word, c_function
from saturate.lower.runtime.table import Operand, Step, Table

_MOST_READS = 5000  # a table's registers are on the caller's stack

# NumPy's error state is a capsule that starts with a mask of three bits for each of four
# errors. Values above 1, which is "warn", ask for something that compiled code does not do.
_ERROR_MASK, _BEYOND_WARNING = 0, 0o6666


class PythonOnly(Exception):
    """The call has a part that tables do not express."""


class Reads:
    """Starts a table with the steps that fetch and guard each read."""

    def __init__(self, reads: Sequence[Read]) -> None:
        args, kwargs = (read.guard for read in reads[:2])
        if not (isinstance(args, Sized) and isinstance(kwargs, Keyed)) or len(reads) > _MOST_READS:
            raise PythonOnly
        self.reads, self.table = reads, Table(args.length, kwargs.keys)
        places = [*((0, i) for i in range(args.length)), *((1, name) for name in kwargs.keys)]
        self.arguments = dict(zip(places, self.table.arguments, strict=True))
        self.objects: dict[int, Operand] = {}  # by read, but for the first two
        self.known: dict[int, Any] = {}  # the reads whose object is the same on every call
        self.data: dict[int, Operand] = {}  # an array's data, or an int's value
        for number, read in enumerate(reads[2:], 2):
            self.objects[number] = self._fetch(read)
            if read.kind == "object":
                self.known[number] = read.key
            if read.guard:
                self._guard(number, read.guard)
        self._guard_context()

    def object(self, read: int) -> Operand:
        if read not in self.objects:
            raise PythonOnly
        return self.objects[read]

    def _fetch(self, read: Read) -> Operand:
        table, key = self.table, read.key
        if read.kind == "object":
            return table.pin(key)
        if read.kind == "apply":
            return table.fetch(*table.invocation(key[0], *map(self.object, key[1:])))
        if read.kind == "item" and read.parent < 2 and (read.parent, key) in self.arguments:
            return self.arguments[read.parent, key]
        parent, known = self.object(read.parent), self.known.get(read.parent)
        guard = read.guard
        if read.kind == "member":
            return self._found(table.call("_PyType_Lookup", parent, table.pin(key)), guard)
        if isinstance(guard, Is) and type(key) is str:
            # The object is only compared, so a borrowed reference will do.
            namespace = known if read.kind == "item" and type(known) is dict else None
            if read.kind == "attribute" and type(known) is types.ModuleType:
                plain = key in vars(known) and not hasattr(types.ModuleType, key)
                namespace = vars(known) if plain and guard.value is not MISSING else None
            if namespace is not None:
                lookup = "PyDict_GetItemWithError", table.pin(namespace), table.pin(key)
                return self._found(table.call(*lookup), guard)
        if not (isinstance(guard, Is) and guard.value is MISSING):
            getter = "PyObject_GetItem" if read.kind == "item" else "PyObject_GetAttr"
            return table.fetch(getter, parent, table.pin(key))
        if read.kind == "attribute":
            lookup = table.invocation(getattr, parent, table.pin(key), table.pin(MISSING))
            return table.fetch(*lookup)
        present = table.call("PySequence_Contains", parent, table.pin(key))
        return self._found(table.step(Step.MASK, present, 0xFFFFFFFF), guard)

    def _found(self, found: Operand, guard: Guard | None) -> Operand:
        """The object for a borrowed reference, which is null if there is none."""
        table = self.table
        if isinstance(guard, Is) and guard.value is MISSING:
            table.step(Step.SAME, found, 0)
            return table.pin(MISSING)
        if isinstance(guard, Is):
            return found
        table.step(Step.DIFFER, found, 0)
        return table.fetch("Py_NewRef", found)

    def _guard(self, read: int, guard: Guard) -> None:
        table, x = self.table, self.objects[read]
        match guard:
            case Is(value):
                if x != id(value):
                    table.step(Step.SAME, x, table.pin(value))
                self.known[read], self.objects[read] = value, table.pin(value)
            case Equal(value):
                self._equal(x, value)
            case Same(other):
                table.step(Step.SAME, x, self.object(other))
            case OfType(kind, limit):
                self._of_type(x, kind)
                if kind is int:
                    overflow = table.words([0])
                    self.data[read] = table.call("PyLong_AsLongLongAndOverflow", x, overflow)
                    table.step(Step.HOLDS, overflow, 0, 0)
                    if limit < 2**63:
                        table.step(Step.AT_LEAST, self.data[read], -limit)
                        table.step(Step.AT_LEAST, limit - 1, self.data[read])
            case Sized(kind, length):
                self._of_type(x, kind)
                table.step(Step.HOLDS, x, layout.LENGTH, length)
            case Keyed(kind, keys):
                self._of_type(x, kind)
                if keys:
                    self._equal(table.fetch("PySequence_Tuple", x), keys)
                else:
                    table.step(Step.HOLDS, x, layout.LENGTH, 0)
            case Shaped():
                self._shaped(read, guard)
            case _:
                raise PythonOnly

    def _of_type(self, x: Operand, kind: type) -> None:
        self.table.step(Step.HOLDS, x, layout.TYPE, self.table.pin(kind))

    def _equal(self, x: Operand, value: Any) -> None:
        """Guard `same_value(x, value)`."""
        table = self.table
        self._of_type(x, type(value))
        if type(value) in (tuple, list):
            if len(value) > _MOST_READS:
                raise PythonOnly
            table.step(Step.HOLDS, x, layout.LENGTH, len(value))
            for i, item in enumerate(value):
                self._equal(table.fetch("PySequence_GetItem", x, i), item)
        elif type(value) in (float, complex) or isinstance(value, np.number | np.bool):
            number = np.asarray(value)
            if number.dtype.kind not in "biufc" or number.dtype.char in "gG":
                raise PythonOnly
            bits = number.tobytes()
            for at in range(0, len(bits), 8):
                word = table.step(Step.LOAD, x, layout.NUMBER + at)
                if len(bits) < 8:
                    word = table.step(Step.MASK, word, (1 << 8 * len(bits)) - 1)
                expected = int.from_bytes(bits[at : at + 8], "little", signed=len(bits) >= 8)
                table.step(Step.SAME, word, expected)
        elif type(value) in (int, str, bytes):
            table.equal(x, value)
        elif type(value) in (set, frozenset, range) or isinstance(value, np.dtype | np.character):
            same = table.fetch(*table.invocation(same_value, x, table.pin(value)))
            table.step(Step.SAME, same, id(True))
        else:
            table.step(Step.SAME, x, table.pin(value))

    def _shaped(self, read: int, guard: Shaped) -> None:
        table, x, shape = self.table, self.objects[read], sizes(guard)
        axes = tuple(range(len(shape)))
        dense = {axes[::-1]: layout.F_CONTIGUOUS, axes: layout.C_CONTIGUOUS}.get(guard.order, 0)  # type: ignore[arg-type]
        states = [(layout.ALIGNED, guard.aligned), (layout.WRITEABLE, guard.writeable)]
        flags = dense | sum(flag for flag, state in states if state)
        self.data[read] = table.array(x, Type(guard.dtype, shape), flags)
        if clear := sum(flag for flag, state in states if state is False):
            table.step(
                Step.SAME, table.step(Step.MASK, table.step(Step.LOAD, x, layout.FLAGS), clear), 0
            )
        strides: list[tuple[int, Size]] = list(enumerate(guard.strides or ()))
        if guard.order is not None and not dense:
            strides += [
                (axis, guard.dtype.itemsize * expr.product(shape[i] for i in guard.order[at + 1 :]))
                for at, axis in enumerate(guard.order)
                if shape[axis] != 1
            ]
        for axis, stride in enumerate(guard.strides or ()):
            if isinstance(stride, expr.Expr):
                (((symbol,), unit),) = expr.terms_of(stride)
                actual = table.step(Step.LOAD, table.step(Step.LOAD, x, layout.STRIDES), 8 * axis)
                length = table.step(Step.MULTIPLY, actual, unit // abs(unit))
                table.bind(symbol.expr, table.step(Step.FLOOR, length, abs(unit)))
        for axis, stride in strides:
            table.step(
                Step.HOLDS, table.step(Step.LOAD, x, layout.STRIDES), 8 * axis, table.size(stride)
            )
        if guard.anchor:
            other, distance = guard.anchor
            table.step(Step.SAME, self.data[read], table.step(Step.ADD, self.data[other], distance))

    def _guard_context(self) -> None:
        """Guard that no program is being built, and that NumPy is not to act on errors."""
        table = self.table
        building, state = table.owners(2)
        for variable, register in (builder._CURRENT, building), (_extobj_contextvar, state):
            table.call(
                "PyContextVar_Get", table.pin(variable), 0, table.step(Step.ADDRESS, register)
            )
        table.step(Step.SAME, building, id(None))
        settings = table.call("PyCapsule_GetPointer", state, _error_state_name())
        mask = table.step(Step.LOAD, settings, _ERROR_MASK)
        table.step(Step.SAME, table.step(Step.MASK, mask, _BEYOND_WARNING), 0)


def sizes(guard: Shaped) -> Shape:
    return tuple(size.expr if isinstance(size, Symbol) else size for size in guard.shape)


@functools.cache
def _error_state_name() -> int:
    """The address of the capsule's name, once the mask is seen to be where it is expected."""
    with np.errstate(divide="raise", over="warn", under="ignore", invalid="log"):
        state = _extobj_contextvar.get()
    name = c_function("PyCapsule_GetName", Word, Object)(state)
    settings = c_function("PyCapsule_GetPointer", Word, Object, Word)(state, name)
    if ctypes.c_int.from_address(settings + _ERROR_MASK).value != 0o5012:
        raise PythonOnly
    return name
