"""A traced call's reads and guards, as steps of a table."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

import numpy as np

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
from saturate.lower.runtime.python import abi
from saturate.lower.runtime.python.opcodes import Opcode
from saturate.lower.runtime.python.table import Operand, Table

_MOST_READS = 5000  # a table's registers are on the caller's stack
_FIXED_IN_A_FUNCTION = ("__closure__", "__globals__", "__builtins__")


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
            if constant := self._constant(read):
                self._know(number, *constant)
            else:
                self.objects[number] = self._fetch(read)
            if read.guard:
                self._guard(number, read.guard)
        self._guard_context()

    def object(self, read: int) -> Operand:
        if read not in self.objects:
            raise PythonOnly
        return self.objects[read]

    def _know(self, read: int, value: Any) -> None:
        self.known[read], self.objects[read] = value, self.table.pin(value)

    def _constant(self, read: Read) -> tuple[Any] | None:
        """The object of a read, if nothing can change it: then it takes no step."""
        if read.kind == "object":
            return (read.key,)
        parent, key = self.known.get(read.parent), read.key
        if read.kind == "item" and type(parent) is tuple and _is_position(key, len(parent)):
            return (parent[key],)
        is_function = read.kind == "attribute" and type(parent) is types.FunctionType
        return (getattr(parent, key),) if is_function and key in _FIXED_IN_A_FUNCTION else None

    def _fetch(self, read: Read) -> Operand:
        table, key, guard = self.table, read.key, read.guard
        if read.kind == "apply":
            return table.fetch(*table.invocation(key[0], *map(self.object, key[1:])))
        if read.kind == "item" and read.parent < 2 and (read.parent, key) in self.arguments:
            return self.arguments[read.parent, key]
        parent, outer = self.object(read.parent), self.reads[read.parent].guard
        if read.kind == "member":
            return self._found(table.call("_PyType_Lookup", parent, table.pin(key)), guard)
        length = outer.length if isinstance(outer, Sized) and outer.type is tuple else 0
        if read.kind == "item" and _is_position(key, length):
            return self._tuple_item(parent, key)
        if field := self._field(read):
            return field
        if (namespace := self._namespace(read)) is not None:
            if not isinstance(guard, Is):
                return table.fetch("PyObject_GetItem", table.pin(namespace), table.pin(key))
            table.entry(namespace, key, 0 if guard.value is MISSING else id(guard.value))
            return table.pin(guard.value)
        if not _is_missing(guard):
            getter = "PyObject_GetItem" if read.kind == "item" else "PyObject_GetAttr"
            return table.fetch(getter, parent, table.pin(key))
        if read.kind == "attribute":
            lookup = table.invocation(getattr, parent, table.pin(key), table.pin(MISSING))
            return table.fetch(*lookup)
        present = table.call("PySequence_Contains", parent, table.pin(key))
        return self._found(table.step(Opcode.MASK, present, 0xFFFFFFFF), guard)

    def _tuple_item(self, parent: Operand, position: int) -> Operand:
        """A borrowed reference, since the tuple outlives the call."""
        return self.table.step(Opcode.LOAD, parent, abi.TUPLE_ITEMS + 8 * position)

    def _field(self, read: Read) -> Operand | None:
        """An attribute of a known function or cell, loaded from where CPython keeps it."""
        if read.kind != "attribute" or read.parent not in self.known:
            return None
        table, parent = self.table, self.objects[read.parent]
        offset = abi.field_offsets().get((type(self.known[read.parent]), read.key))
        if offset is None:
            return None
        # A function's `__dict__` is never null here: tracing has read it, and it cannot be deleted.
        null = MISSING if read.key == "cell_contents" else None
        if isinstance(read.guard, Is) and read.guard.value is not null:
            table.step(Opcode.HOLDS, parent, offset, id(read.guard.value))
            return table.pin(read.guard.value)
        return table.step(Opcode.FIELD, parent, offset, table.pin(null), into=table.owners(1)[0])

    def _namespace(self, read: Read) -> dict[str, Any] | None:
        """The dict that answers a read, if it is the same one on every call."""
        parent, key = self.known.get(read.parent), read.key
        if type(key) is not str:
            return None
        if read.kind == "item":
            return parent if type(parent) is dict else None
        if type(parent) is not types.ModuleType or _is_missing(read.guard):
            return None  # a module's `__getattr__` may answer for a name that its dict lacks
        return vars(parent) if key in vars(parent) and not hasattr(types.ModuleType, key) else None

    def _found(self, found: Operand, guard: Guard | None) -> Operand:
        """The object for a borrowed reference, which is null if there is none."""
        table = self.table
        if _is_missing(guard):
            table.step(Opcode.SAME, found, 0)
            return table.pin(MISSING)
        if isinstance(guard, Is):
            return found
        table.step(Opcode.DIFFER, found, 0)
        return table.fetch("Py_NewRef", found)

    def _guard(self, read: int, guard: Guard) -> None:
        table, x = self.table, self.objects[read]
        match guard:
            case Is(value):
                if x != id(value):
                    table.step(Opcode.SAME, x, table.pin(value))
                self._know(read, value)
            case Equal(value):
                self._equal(x, value)
            case Same(other):
                table.step(Opcode.SAME, x, self.object(other))
            case OfType(kind, limit):
                self._of_type(x, kind)
                if kind is int:
                    overflow = table.words([0])
                    self.data[read] = table.call("PyLong_AsLongLongAndOverflow", x, overflow)
                    table.step(Opcode.HOLDS, overflow, 0, 0)
                    if limit < 2**63:
                        table.step(Opcode.AT_LEAST, self.data[read], -limit)
                        table.step(Opcode.AT_LEAST, limit - 1, self.data[read])
            case Sized(kind, length):
                self._of_type(x, kind)
                table.step(Opcode.HOLDS, x, abi.LENGTH, length)
            case Keyed(kind, keys):
                self._of_type(x, kind)
                if keys:
                    self._equal(table.fetch("PySequence_Tuple", x), keys)
                else:
                    table.step(Opcode.HOLDS, x, abi.LENGTH, 0)
            case Shaped():
                self._shaped(read, guard)
            case _:
                raise PythonOnly

    def _of_type(self, x: Operand, kind: type) -> None:
        self.table.step(Opcode.HOLDS, x, abi.TYPE, self.table.pin(kind))

    def _equal(self, x: Operand, value: Any) -> None:
        """Guard `same_value(x, value)`."""
        table = self.table
        self._of_type(x, type(value))
        if type(value) in (tuple, list):
            if len(value) > _MOST_READS:
                raise PythonOnly
            table.step(Opcode.HOLDS, x, abi.LENGTH, len(value))
            for i, item in enumerate(value):
                if type(value) is tuple:
                    self._equal(self._tuple_item(x, i), item)
                else:
                    self._equal(table.fetch("PySequence_GetItem", x, i), item)
        elif type(value) in (float, complex) or isinstance(value, np.number | np.bool):
            number = np.asarray(value)
            if number.dtype.kind not in "biufc" or number.dtype.char in "gG":
                raise PythonOnly
            bits = number.tobytes()
            for at in range(0, len(bits), 8):
                expected = int.from_bytes(bits[at : at + 8], "little", signed=len(bits) >= 8)
                if len(bits) >= 8:
                    table.step(Opcode.HOLDS, x, abi.NUMBER + at, expected)
                else:
                    word = table.step(Opcode.LOAD, x, abi.NUMBER)
                    low = table.step(Opcode.MASK, word, (1 << 8 * len(bits)) - 1)
                    table.step(Opcode.SAME, low, expected)
        elif type(value) in (int, str, bytes):
            table.equal(x, value)
        elif type(value) in (set, frozenset, range) or isinstance(value, np.dtype | np.character):
            same = table.fetch(*table.invocation(same_value, x, table.pin(value)))
            table.step(Opcode.SAME, same, id(True))
        else:
            table.step(Opcode.SAME, x, table.pin(value))

    def _shaped(self, read: int, guard: Shaped) -> None:
        table, x, shape = self.table, self.objects[read], sizes(guard)
        if guard.kind is not np.ndarray:
            self._of_type(x, guard.kind)
            x = table.fetch(*table.invocation(np.asarray, x))
        axes = tuple(range(len(shape)))
        dense = {axes[::-1]: abi.F_CONTIGUOUS, axes: abi.C_CONTIGUOUS}.get(guard.order, 0)  # type: ignore[arg-type]
        states = [(abi.ALIGNED, guard.aligned), (abi.WRITEABLE, guard.writeable)]
        flags = dense | sum(flag for flag, state in states if state)
        self.data[read] = table.array(x, Type(guard.dtype, shape), flags)
        if clear := sum(flag for flag, state in states if state is False):
            table.step(
                Opcode.SAME,
                table.step(Opcode.MASK, table.step(Opcode.LOAD, x, abi.FLAGS), clear),
                0,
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
                actual = table.step(Opcode.LOAD, table.step(Opcode.LOAD, x, abi.STRIDES), 8 * axis)
                length = table.step(Opcode.MULTIPLY, actual, unit // abs(unit))
                table.bind(symbol.expr, table.step(Opcode.FLOOR, length, abs(unit)))
        for axis, stride in strides:
            table.step(
                Opcode.HOLDS, table.step(Opcode.LOAD, x, abi.STRIDES), 8 * axis, table.size(stride)
            )
        if guard.anchor:
            other, distance = guard.anchor
            table.step(
                Opcode.SAME, self.data[read], table.step(Opcode.ADD, self.data[other], distance)
            )

    def _guard_context(self) -> None:
        """Guard that no program is being built, and that NumPy is not to act on errors."""
        table, name = self.table, abi.error_state_name()
        if name is None:
            raise PythonOnly
        passive = {*np.geterr().values()} <= {"ignore", "warn"}
        usual = abi.ERROR_STATE.get() if passive else None
        pinned = map(table.pin, (builder._CURRENT, abi.ERROR_STATE, usual))
        table.require("context_is_plain", *pinned, name)


def sizes(guard: Shaped) -> Shape:
    return tuple(size.expr if isinstance(size, Symbol) else size for size in guard.shape)


def _is_missing(guard: Guard | None) -> bool:
    return isinstance(guard, Is) and guard.value is MISSING


def _is_position(key: object, length: int) -> bool:
    return type(key) is int and 0 <= key < length
