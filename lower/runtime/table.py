"""Builds the tables that `dispatch.ll` interprets, so that a call runs no Python bytecode."""

from __future__ import annotations

import array
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from saturate.ir.errors import Error, GaveWay
from saturate.ir.expr import Atom, Expr, Min, Size, Symbol, Variable, terms_of
from saturate.ir.types import Type
from saturate.lower.runtime.native import Object, Word, address_of, c_function

# Offsets of fields in CPython's and NumPy's objects, and NumPy's flags.
TYPE, LENGTH, NUMBER, DATA, SHAPE, STRIDES, FLAGS = 8, 16, 16, 16, 32, 40, 64
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400


class Step(enum.IntEnum):
    """In the order of the interpreter's `switch`. A guard that fails makes the table miss."""

    RETURN = 0
    SAME = enum.auto()  # guard: x == y
    DIFFER = enum.auto()  # guard: x != y
    AT_LEAST = enum.auto()  # guard: x >= y
    HOLDS = enum.auto()  # guard: the word at x + y is z
    ARRAY = enum.auto()  # guard: x is an array of dtype y, with z's rank and flags
    NEED = enum.auto()  # raise the pending exception if x is 0
    LOAD = enum.auto()  # the word at x + y
    COPY = enum.auto()
    ADDRESS = enum.auto()  # of the register x itself
    ADD = enum.auto()  # like MULTIPLY, it makes the table miss if it overflows
    MULTIPLY = enum.auto()
    FLOOR = enum.auto()
    MINIMUM = enum.auto()
    MASK = enum.auto()
    CALL = enum.auto()  # the C function x, on up to four words


class Computed(NamedTuple):
    """An operand that a step gives. Other operands are plain integers."""

    register: int


Operand = int | Computed


class Entry(NamedTuple):
    """A finished table, and the objects whose addresses are in it."""

    code: bytes
    pinned: tuple[Any, ...]


class Table:
    """The steps of one kind of call. Every guard must come before the first effect."""

    def __init__(self, positional: int, keywords: tuple[str, ...] = ()) -> None:
        self._counts = positional, len(keywords)
        self._image = [0] * (1 + positional + len(keywords))
        self._owning = 0
        self._steps: list[int] = []
        self._constants: dict[int, int] = {}
        self._pinned: list[Any] = []
        self._unchecked: list[tuple[Operand, Size]] = []
        self._known: dict[Atom | Expr, Operand] = {}
        self.symbols: list[Symbol] = []  # those that have a value
        self.arguments = [Computed(i) for i in range(1, len(self._image))]
        if keywords:
            self.equal(Computed(0), keywords)

    def step(self, step: Step, *operands: Operand, into: Computed | None = None) -> Computed:
        if into is None:
            into = Computed(self._fresh(0) if step >= Step.LOAD else 0)
        registers = [self._register(operand) for operand in operands]
        self._steps += [step, into.register, *registers, *[0] * (5 - len(registers))]
        return into

    def _fresh(self, value: int) -> int:
        self._image.append(value)
        return len(self._image) - 1

    def _register(self, operand: Operand) -> int:
        if isinstance(operand, Computed):
            return operand.register
        if not -(1 << 63) <= operand < 1 << 63:
            raise MemoryError(f"a size of {operand} does not fit in 64 bits")
        if operand not in self._constants:
            self._constants[operand] = self._fresh(operand)
        return self._constants[operand]

    def pin(self, value: Any) -> int:
        """The address of an object, which then lives as long as the table."""
        self._pinned.append(value)
        return id(value)

    def owners(self, count: int) -> list[Computed]:
        """Adjacent registers, at first null, whose references are released when the call ends."""
        self._owning += count
        return [Computed(i - self._owning) for i in range(count)]

    def words(self, values: Sequence[Operand]) -> Computed:
        """The address of adjacent registers that hold these values."""
        first = len(self._image)
        self._image += [0 if isinstance(value, Computed) else value for value in values] or [0]
        for i, value in enumerate(values):
            if isinstance(value, Computed):
                self.step(Step.COPY, value, into=Computed(first + i))
        return self.step(Step.ADDRESS, Computed(first))

    def call(self, name: str, *operands: Operand, into: Computed | None = None) -> Computed:
        return self.step(Step.CALL, address_of(name), *operands, into=into)

    def make(self, name: str, *operands: Operand, into: Computed | None = None) -> Computed:
        """The new object that a C function returns. If it raises, so does the call."""
        made = self.call(name, *operands, into=into or self.owners(1)[0])
        self.step(Step.NEED, made)
        return made

    def fetch(self, name: str, *operands: Operand) -> Computed:
        """The new object that a C function returns. If it raises, the table misses."""
        found = self.call(name, *operands, into=self.owners(1)[0])
        self.step(Step.DIFFER, found, 0)
        return found

    def invocation(self, function: Any, *arguments: Operand) -> tuple[Any, ...]:
        """What to `make` or `fetch` to call a Python callable on objects."""
        return "PyObject_Vectorcall", self.pin(function), self.words(arguments), len(arguments), 0

    def new_array(self, type: Type, into: Computed | None = None) -> Computed:
        shape = self.words([self.size(size) for size in type.shape])
        layout = self.pin(type.dtype), len(type.shape), shape, self.size(type.nbytes)
        return self.make("new_array", *layout, into=into)

    def equal(self, value: Operand, expected: Any) -> None:
        """Guard that an object `==` this one."""
        answer = self.call("PyObject_RichCompareBool", value, self.pin(expected), 2)
        self.step(Step.SAME, self.step(Step.MASK, answer, 0xFFFFFFFF), 1)

    def array(self, value: Operand, type: Type, flags: int = C_CONTIGUOUS | ALIGNED) -> Computed:
        """The data of an array, guarded to be of this type once `settle` has run."""
        self.step(Step.ARRAY, value, self.pin(type.dtype), len(type.shape) | flags << 32)
        shape = self.step(Step.LOAD, value, SHAPE) if type.shape else 0
        for axis, size in enumerate(type.shape):
            if isinstance(size, Expr):
                self.bind(size, self.step(Step.LOAD, shape, 8 * axis))
            else:
                self.step(Step.HOLDS, shape, 8 * axis, size)
        return self.step(Step.LOAD, value, DATA)

    def bind(self, size: Size, value: Operand) -> None:
        """Give a new symbol its value. Any other size is compared with the value by `settle`."""
        atom = size.atoms()[0] if isinstance(size, Expr) else None
        if isinstance(atom, Symbol) and size == atom.expr and atom not in self._known:
            self._known[atom] = value
            self.symbols.append(atom)
        else:
            self._unchecked.append((value, size))

    def settle(self, assumptions: Sequence[Size] = ()) -> None:
        """Guard the symbols' ranges, the sizes that depend on them, and `assumption >= 0`."""
        for symbol in self.symbols:
            if symbol.low is not None:
                self.step(Step.AT_LEAST, self._known[symbol], self.size(symbol.low))
            if symbol.high is not None:
                self.step(Step.AT_LEAST, self.size(symbol.high), self._known[symbol])
        for value, size in self._unchecked:
            self.step(Step.SAME, value, self.size(size))
        for assumption in assumptions:
            self.step(Step.AT_LEAST, self.size(assumption), 0)

    def size(self, size: Size) -> Operand:
        if not isinstance(size, Expr):
            return int(size)
        if size not in self._known:
            terms = []
            for monomial, c in terms_of(size):
                factors = [*map(self._atom, monomial), *([c] if c != 1 or not monomial else [])]
                terms.append(functools.reduce(functools.partial(self.step, Step.MULTIPLY), factors))
            self._known[size] = functools.reduce(functools.partial(self.step, Step.ADD), terms)
        return self._known[size]

    def _atom(self, atom: Atom) -> Operand:
        if atom not in self._known:
            if isinstance(atom, Variable):
                raise Error(f"no argument gives the size {atom}")
            parts = (self.size(part) for part in atom.parts if part is not None)
            self._known[atom] = self.step(
                Step.MINIMUM if isinstance(atom, Min) else Step.FLOOR, *parts
            )
        return self._known[atom]

    def apart(
        self, written: Sequence[tuple[Operand, Size]], read: Sequence[tuple[Operand, Size]]
    ) -> None:
        """Guard that no written span, an address and its bytes, overlaps any other."""
        spans = [*written, *read]
        if written and len(spans) > 1:
            words = self.words([w for data, size in spans for w in (data, self.size(size))])
            self.step(Step.SAME, self.call("spans_apart", words, len(written), len(spans)), 1)

    def sequence(self, kind: type, items: Sequence[Operand]) -> Computed:
        """A new tuple or list."""
        name = f"Py{kind.__name__.title()}"
        made = self.make(f"{name}_New", len(items))
        for i, item in enumerate(items):
            self.call("Py_IncRef", item)
            self.call(f"{name}_SetItem", made, i, item)
        return made

    def finish(self, result: Operand) -> Entry:
        self.step(Step.RETURN, result)
        image = [0] * self._owning + self._image
        steps = array.array("i", self._steps + [0] * (len(self._steps) % 2)).tobytes()
        header = [8 * (5 + len(image)) + len(steps), *self._counts, self._owning, len(image)]
        return Entry(array.array("q", header + image).tobytes() + steps, tuple(self._pinned))


def dispatcher(
    entries: Sequence[Entry],
    fallback: Callable[..., Any],
    plain: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """A built-in function that runs the first table that fits its call, or else `fallback`.

    After a run that raised `GaveWay`, it calls `plain`.
    """
    tables = b"".join(entry.code for entry in entries) + bytes(8)
    state = tables, fallback, () if plain is None else GaveWay, plain, tuple(entries)
    new_function = c_function("PyCFunction_NewEx", Object, Word, Object, Word)
    return new_function(address_of("dispatch_method"), state, None)
