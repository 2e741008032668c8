"""LLVM code that is written with Python's operators, so that an algorithm reads as published.

Nothing is reordered or fused: a sampler that rounds differently may accept another number, and
then its whole stream differs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from saturate.lower.emit.builder import LlvmFunction, LlvmValue, literal, type_bytes
from saturate.lower.emit.module import LlvmModule

_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "udiv": "fdiv"}
_ORDERED = {"eq": "oeq", "ne": "une", "slt": "olt", "sle": "ole", "sgt": "ogt", "sge": "oge"}


def _operator(name: str, swapped: bool = False) -> Callable[[Word, Operand], Word]:
    def apply(self: Word, other: Operand) -> Word:
        a, b = (self.like(other), self.value) if swapped else (self.value, self.like(other))
        op = _FLOAT[name] if self.is_float else name
        return self.code.word(f"{op} {a}, {b.text}", a.scalar, a.lanes)

    return apply


def _comparison(name: str) -> Callable[[Word, Operand], Word]:
    def compare(self: Word, other: Operand) -> Word:
        op = f"fcmp {_ORDERED[name]}" if self.is_float else f"icmp {name}"
        x = self.value
        return self.code.word(f"{op} {x}, {self.like(other).text}", "i1", x.lanes)

    return compare


class Word:
    """A number or a pointer. Integers compare with their sign, and shift and divide without."""

    def __init__(self, code: ScalarCode, value: LlvmValue) -> None:
        self.code, self._value = code, value

    @property
    def value(self) -> LlvmValue:
        return self._value

    @property
    def is_float(self) -> bool:
        return self._value.scalar in ("float", "double")

    def like(self, other: Operand) -> LlvmValue:
        if isinstance(other, Word):
            return other.value
        return self.code.fn.splat(literal(other, self._value.scalar), self._value.lanes)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("udiv"), _operator("udiv", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__, __mod__ = _operator("shl"), _operator("lshr"), _operator("urem")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("slt", "sle", "sgt", "sge"))
    equals, differs, below, at_most = map(_comparison, ("eq", "ne", "ult", "ule"))

    def __neg__(self) -> Word:
        x = self.value
        return self.code.word(f"fneg {x}", x.scalar, x.lanes) if self.is_float else 0 - self

    def __invert__(self) -> Word:
        return self ^ -1

    def _cast(self, op: str, scalar: str) -> Word:
        return self.code.word(f"{op} {self.value} to {scalar}", scalar)

    def resized(self, bits: int) -> Word:
        """An integer, cut or extended with zeros."""
        own = int(self._value.scalar[1:])
        return self if own == bits else self._cast("zext" if own < bits else "trunc", f"i{bits}")

    def real(self, scalar: str = "double") -> Word:
        return self._cast("sitofp", scalar)

    def whole(self) -> Word:
        """A float without its fraction. Out of range it is the nearest int64."""
        return self.code.call("llvm.fptosi.sat.i64.f64", "i64", self)

    def bits_as(self, scalar: str) -> Word:
        return self._cast("bitcast", scalar)

    def at(self, index: Word | int, scalar: str = "i8", lanes: int = 0) -> Cell:
        """An element of the array that this points to, or so many lanes from there on."""
        step = index.value if isinstance(index, Word) else literal(index, "i64")
        place = self.code.word(f"getelementptr {scalar}, {self.value}, {step}", "ptr")
        return Cell(place, scalar, lanes)


Operand = Word | float


class Cell(Word):
    """A place in memory, which is read each time that it is used."""

    def __init__(self, place: Word, scalar: str, lanes: int = 0) -> None:
        super().__init__(place.code, LlvmValue("", scalar, lanes))
        self.place = place
        loose = f", align {min(type_bytes(scalar), 4)}" if lanes or scalar == "i128" else ""
        self._address = f"{place.value}{loose}"

    @property
    def value(self) -> LlvmValue:
        _, scalar, lanes, *_ = self._value
        return self.code.fn.here(f"load {self._value.type}, {self._address}", scalar, lanes)

    def get(self) -> Word:
        return Word(self.code, self.value)

    def set(self, x: Operand) -> None:
        self.code.fn.emit(f"store {self.like(x)}, {self._address}")


class ScalarCode:
    """A function that is being written."""

    def __init__(self, module: LlvmModule) -> None:
        self.fn, self.module = LlvmFunction(module), module
        self.result = "void"

    def word(self, text: str, scalar: str, lanes: int = 0) -> Word:
        return Word(self, self.fn.here(text, scalar, lanes))

    def number(self, x: float, scalar: str = "") -> Word:
        return Word(self, literal(x, scalar or ("double" if isinstance(x, float) else "i64")))

    def named(self, name: str) -> Word:
        return Word(self, LlvmValue(name, "ptr"))

    def parameter(self, scalar: str, attributes: str = "") -> Word:
        return Word(self, self.fn.parameter(scalar, 0, attributes))

    def room(self, words: int) -> Word:
        return Word(self, self.fn.alloca(f"[{words} x i64]"))

    def variable(self, first: Operand) -> Cell:
        value = (first if isinstance(first, Word) else self.number(first)).value
        slot = self.fn.alloca(value.type)
        self.fn.put(slot, value)
        return Cell(Word(self, slot), value.scalar, value.lanes)

    def call(self, name: str, result: str, *args: Word, attributes: str = "") -> Word:
        """Call a function of this module, whose name starts with @, or else one from outside."""
        values = [x.value for x in args]
        if name.startswith("@"):
            text = f"call {result} {name}({', '.join(map(str, values))})"
        else:
            text = self.fn.declared(result, name, values, attributes)
        if result != "void":
            return self.word(text, result)
        self.fn.emit(text)
        return self.number(0)

    def libm(self, name: str, *args: Word) -> Word:
        """The C library's own function, which NumPy and Python call too."""
        pure = "nobuiltin nounwind willreturn speculatable memory(none)"
        return self.call(name, "double", *args, attributes=pure)

    def log(self, x: Word) -> Word:
        return self.libm("log", x)

    def exp(self, x: Word) -> Word:
        return self.libm("exp", x)

    def pow(self, x: Word, y: Word) -> Word:
        return self.libm("pow", x, y)

    def exact(self, name: str, x: Word) -> Word:
        """sqrt, floor, ceil or fabs."""
        return self.call(f"llvm.{name}.f64", "double", x)

    def sqrt(self, x: Word) -> Word:
        return self.exact("sqrt", x)

    def bit_length(self, x: Word) -> Word:
        return 64 - self.call("llvm.ctlz.i64", "i64", x, self.number(False, "i1"))

    def copy(self, to: Word, source: Word, nbytes: int) -> None:
        flags = self.number(nbytes), self.number(False, "i1")
        self.call("llvm.memmove.p0.p0.i64", "void", to, source, *flags)

    def fill(self, to: Word, byte: int, nbytes: Word) -> None:
        flags = nbytes, self.number(False, "i1")
        self.call("llvm.memset.p0.i64", "void", to, self.number(byte, "i8"), *flags)

    def select(self, condition: Word, a: Word, b: Operand) -> Word:
        first = a.value
        return self.word(f"select {condition.value}, {first}, {a.like(b)}", *first[1:3])

    def when(self, condition: Word, weights: str = "") -> contextlib.AbstractContextManager[None]:
        return self.fn.when(condition.value, weights)

    def give(self, x: Word | None = None) -> None:
        """Return from the function."""
        value = "void" if x is None else x.value
        self.result = str(value).split()[0]
        self.fn.emit(f"ret {value}\n{self.fn.label()}:")

    def give_if(self, condition: Word, x: Word, weights: str = "") -> None:
        with self.when(condition, weights):
            self.give(x)

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Callable[[Word], None]]:
        """An endless loop. Yields `until(condition)`, which leaves it."""
        head, end = self.fn.label(), self.fn.label()
        with self.fn.block([f"br label %{head}", f"{head}:"], [f"br label %{head}", f"{end}:"]):
            yield lambda condition: self.fn.leave_unless((~condition).value, end)

    def count(self, start: Word | int, stop: Word | int, step: int = 1) -> Iterator[Word]:
        """`for i in code.count(...)` writes its body once, as a loop over that range."""
        i = self.variable(start)
        with self.repeat() as until:
            until(i >= stop if step > 0 else i <= stop)
            yield i.get()
            i.set(i + step)

    def finish(self, attributes: str = "") -> str:
        self.fn.emit("ret void" if self.result == "void" else "unreachable")
        return self.module.define(self.fn, self.result, attributes)
