"""Builds the tables that `dispatch.ll` interprets, so that a call runs no Python bytecode."""

from __future__ import annotations

import array
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from saturate.ir.errors import Error, GaveWay
from saturate.ir.expr import Atom, Expr, Min, Size, Symbol, Variable, terms_of
from saturate.ir.types import Type
from saturate.lower.runtime.python import abi
from saturate.lower.runtime.python.abi import Object, Word, c_function
from saturate.lower.runtime.python.loader import address_of
from saturate.lower.runtime.python.opcodes import OPERANDS, Opcode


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
        self.keywords = Computed(0)  # the tuple of their names
        self.arguments = [Computed(i) for i in range(1, len(self._image))]
        if keywords:
            self.equal(Computed(0), keywords)

    def step(self, opcode: Opcode, *operands: Operand, into: Computed | None = None) -> Computed:
        if into is None:
            into = Computed(self._fresh(0) if opcode >= Opcode.LOAD else 0)
        registers = [self._register(operand) for operand in operands]
        self._steps += [opcode, into.register, *registers, *[0] * (OPERANDS - len(registers))]
        return into

    def _fresh(self, value: int) -> int:
        self._image.append(value)
        return len(self._image) - 1

    def _register(self, operand: Operand) -> int:
        if isinstance(operand, Computed):
            return operand.register
        if operand not in self._constants:
            self._constants[operand] = self._fresh(_fitting(operand))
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
                self.step(Opcode.COPY, value, into=Computed(first + i))
        return self.step(Opcode.ADDRESS, Computed(first))

    def shared_words(self, values: Sequence[int]) -> int:
        """The address of words that last as long as the table, and that all its calls share."""
        words = array.array("q", map(_fitting, values or [0]))
        self.pin(words)
        return words.buffer_info()[0]

    def read_only_words(self, values: Sequence[Operand]) -> Operand:
        """Like `words`, for those that nothing writes. It takes no step if they are constants."""
        constants = [value for value in values if not isinstance(value, Computed)]
        return self.shared_words(constants) if len(constants) == len(values) else self.words(values)

    def call(self, name: str, *operands: Operand, into: Computed | None = None) -> Computed:
        return self.step(Opcode.CALL, address_of(name), *operands, into=into)

    def make(self, name: str, *operands: Operand, into: Computed | None = None) -> Computed:
        """The new object that a C function returns. If it raises, so does the call."""
        owner = into or self.owners(1)[0]
        return self.step(Opcode.CALL_OR_RAISE, address_of(name), *operands, into=owner)

    def fetch(self, name: str, *operands: Operand) -> Computed:
        """The new object that a C function returns. If it raises, the table misses."""
        return self.step(Opcode.CALL_OR_MISS, address_of(name), *operands, into=self.owners(1)[0])

    def require(self, name: str, *operands: Operand) -> None:
        """Guard that a C function returns a word other than 0."""
        self.step(Opcode.CALL_OR_MISS, address_of(name), *operands)

    def entry(self, namespace: dict[str, object], key: str, address: int) -> None:
        """Guard that a dict has the object at this address under a key; nothing, if that is 0."""
        version = self.shared_words([-1]) if abi.dicts_have_versions() else 0
        self.step(Opcode.ENTRY, self.pin(namespace), self.pin(key), address, version)

    def invocation(self, function: Any, *arguments: Operand) -> tuple[Any, ...]:
        """What to `make` or `fetch` to call a Python callable on objects."""
        return "PyObject_Vectorcall", self.pin(function), self.words(arguments), len(arguments), 0

    def new_array(self, type: Type, into: Computed | None = None) -> Computed:
        shape = self.read_only_words([self.size(size) for size in type.shape])
        layout = self.pin(type.dtype), len(type.shape), shape, self.size(type.nbytes)
        return self.make("new_array", *layout, into=into)

    def equal(self, value: Operand, expected: Any) -> None:
        """Guard that an object `==` this one."""
        answer = self.call("PyObject_RichCompareBool", value, self.pin(expected), 2)
        self.step(Opcode.SAME, self.step(Opcode.MASK, answer, 0xFFFFFFFF), 1)

    def array(
        self, value: Operand, type: Type, flags: int = abi.C_CONTIGUOUS | abi.ALIGNED
    ) -> Computed:
        """The data of an array, guarded to be of this type once `settle` has run."""
        symbolic = {axis: size for axis, size in enumerate(type.shape) if isinstance(size, Expr)}
        sizes = self.shared_words([-1 if isinstance(n, Expr) else n for n in type.shape])
        form = len(type.shape) | flags << 32
        data = self.step(Opcode.ARRAY, value, self.pin(type.dtype), form, sizes)
        shape = self.step(Opcode.LOAD, value, abi.SHAPE) if symbolic else 0
        for axis, size in symbolic.items():
            self.bind(size, self.step(Opcode.LOAD, shape, 8 * axis))
        return data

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
                self.step(Opcode.AT_LEAST, self._known[symbol], self.size(symbol.low))
            if symbol.high is not None:
                self.step(Opcode.AT_LEAST, self.size(symbol.high), self._known[symbol])
        for value, size in self._unchecked:
            self.step(Opcode.SAME, value, self.size(size))
        for assumption in assumptions:
            self.step(Opcode.AT_LEAST, self.size(assumption), 0)

    def size(self, size: Size) -> Operand:
        if not isinstance(size, Expr):
            return int(size)
        if size not in self._known:
            terms = []
            for monomial, c in terms_of(size):
                factors = [*map(self._atom, monomial), *([c] if c != 1 or not monomial else [])]
                terms.append(
                    functools.reduce(functools.partial(self.step, Opcode.MULTIPLY), factors)
                )
            self._known[size] = functools.reduce(functools.partial(self.step, Opcode.ADD), terms)
        return self._known[size]

    def _atom(self, atom: Atom) -> Operand:
        if atom not in self._known:
            if isinstance(atom, Variable):
                raise Error(f"no argument gives the size {atom}")
            parts = (self.size(part) for part in atom.parts if part is not None)
            self._known[atom] = self.step(
                Opcode.MINIMUM if isinstance(atom, Min) else Opcode.FLOOR, *parts
            )
        return self._known[atom]

    def apart(
        self, written: Sequence[tuple[Operand, Size]], read: Sequence[tuple[Operand, Size]]
    ) -> None:
        """Guard that no written span, an address and its bytes, overlaps any other."""
        spans = [*written, *read]
        if written and len(spans) > 1:
            words = self.words([w for data, size in spans for w in (data, self.size(size))])
            self.require("spans_apart", words, len(written), len(spans))

    def sequence(self, kind: type, items: Sequence[Operand]) -> Computed:
        """A new tuple or list."""
        name = f"Py{kind.__name__.title()}"
        made = self.make(f"{name}_New", len(items))
        for i, item in enumerate(items):
            self.call("Py_IncRef", item)
            self.call(f"{name}_SetItem", made, i, item)
        return made

    def finish(self, result: Operand) -> Entry:
        self.step(Opcode.RETURN, result)
        image = [0] * self._owning + self._image
        steps = array.array("i", self._steps + [0] * (len(self._steps) % 2)).tobytes()
        header = [8 * (5 + len(image)) + len(steps), *self._counts, self._owning, len(image)]
        return Entry(array.array("q", header + image).tobytes() + steps, tuple(self._pinned))


def _fitting(word: int) -> int:
    if not -(1 << 63) <= word < 1 << 63:
        raise MemoryError(f"a size of {word} does not fit in 64 bits")
    return word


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
