"""What a routine is written with: vectors along a row or across a stack, and the threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from saturate.ir import expr
from saturate.ir.expr import Size
from saturate.ir.program import Attrs, OpTable
from saturate.ir.types import Type
from saturate.lower.emit.builder import mangled, memory_type, type_bytes
from saturate.lower.emit.module import LlvmModule
from saturate.lower.emit.scalar_code import Operand, ScalarCode, Word


class RoutineCode(ScalarCode):
    """A function of a routine, on numbers of one `scalar` type."""

    def __init__(self, module: LlvmModule, scalar: str = "double") -> None:
        super().__init__(module)
        self.scalar, self.lanes = scalar, module.machine.vector_bytes // type_bytes(scalar)

    def parameters(self, kinds: str) -> list[Word]:
        """One for each letter: "p" for a pointer, and "i" for an integer."""
        return [self.parameter("ptr" if kind == "p" else "i64") for kind in kinds]

    def integer(self, x: Word | Size) -> Word:
        return x if isinstance(x, Word) else Word(self, self.fn.index(x))

    def run(self, name: str, *args: Word | Size) -> None:
        self.call(name, "void", *map(self.integer, args))

    def moved(self, pointer: Word, by: Word | int) -> Word:
        return pointer.at(by, self.scalar).place

    def load(self, pointer: Word, at: Word | int, lanes: int = 0) -> Word:
        return pointer.at(at, self.scalar, lanes).get()

    def store(self, pointer: Word, at: Word | int, x: Operand, lanes: int = 0) -> None:
        pointer.at(at, self.scalar, x.value.lanes if isinstance(x, Word) else lanes).set(x)

    def splat(self, x: Operand, lanes: int) -> Word:
        word = x if isinstance(x, Word) else self.number(x, self.scalar)
        return Word(self, self.fn.splat(word.value, lanes))

    def intrinsic(self, name: str, *operands: Word) -> Word:
        words = [Word(self, x) for x in self.fn.aligned(*(x.value for x in operands))]
        first = words[0].value
        text = self.fn.declared(
            first.type, f"llvm.{name}.{mangled(first)}", [x.value for x in words]
        )
        return self.word(text, first.scalar, first.lanes)

    def least(self, a: Word, b: Word | int) -> Word:
        return self.intrinsic("smin", a, self.integer(b))

    def most(self, a: Word, b: Word | int) -> Word:
        return self.intrinsic("smax", a, self.integer(b))

    def magnitude(self, x: Word) -> Word:
        return self.intrinsic("fabs", x)

    def multiply_add(self, a: Word, b: Word, c: Word) -> Word:
        return self.intrinsic("fmuladd", a, b, c)

    def larger(self, a: Word, b: Word) -> Word:
        return self.select(a > b, a, b)

    def across(self, combine: Callable[[Word, Word], Word], x: Word) -> Word:
        """The lanes of a vector, combined into one number."""
        parts = [Word(self, self.fn.extract(x.value, i)) for i in range(x.value.lanes or 1)]
        while len(parts) > 1:
            parts = [*parts[2:], combine(*parts[:2])]
        return parts[0]

    def along(
        self, start: Word | int, stop: Word | int, copies: int = 1
    ) -> Iterator[tuple[Word, int]]:
        """Covers a range in vectors and then in scalars. Yields a position and its lanes."""
        i, end = self.variable(self.integer(start)), self.integer(stop)
        for lanes in dict.fromkeys((self.lanes * copies, self.lanes, 0)):
            with self.repeat() as until:
                until(i + (lanes or 1) > end)
                yield i.get(), lanes
                i.set(i + (lanes or 1))

    def copy_row(self, to: Word, source: Word, count: Word) -> None:
        flags = count * type_bytes(self.scalar), self.number(False, "i1")
        self.call("llvm.memmove.p0.p0.i64", "void", to, source, *flags)

    def fill_row(self, to: Word, x: float, count: Word) -> None:
        for i, lanes in self.along(0, count):
            self.store(to, i, x, lanes)

    def in_threads(
        self, tasks: Word, threads: Word, words: Sequence[Word]
    ) -> Iterator[tuple[RoutineCode, Word, Word, list[Word]]]:
        """Writes a task's function. Yields its code, its number, its thread and its own `words`."""
        values, frame = [x.value for x in words], self.room(len(words))
        for at, value in enumerate(values):
            self.fn.put(frame.at(at, "i64").place.value, value)
        task = RoutineCode(self.module, self.scalar)
        shared, number, thread = task.parameters("pii")
        own = [Word(task, shared.at(at, "i64").place.value) for at in range(len(values))]
        pairs = zip(own, values, strict=True)
        yield task, number, thread, [place.at(0, value.scalar).get() for place, value in pairs]
        self.fn.in_parallel(
            self.named(task.finish()).value, frame.value, tasks.value, threads.value
        )


@dataclass
class Items:
    """A run of `count` items of a stack. `arrays` point to the first, of operands and results."""

    code: RoutineCode
    types: Sequence[Type]  # of one item
    attrs: Attrs
    arrays: Sequence[Word]
    count: Word
    scratch: Word
    threads: int  # that one item may use
    stacked: bool  # whether the run may have several items

    def size(self, array: int, axis: int) -> Word:
        return self.code.integer(self.types[array].shape[axis])

    def _item(self, at: Word) -> list[Word]:
        pairs = zip(self.arrays, self.types, strict=True)
        return [x.at(at * self.code.integer(type.nbytes)).place for x, type in pairs]

    def each(self) -> Iterator[list[Word]]:
        if not self.stacked:
            yield list(self.arrays)
        for at in self.code.count(0, self.count) if self.stacked else ():
            yield self._item(at)

    def side_by_side(self) -> Iterator[list[Lanewise]]:
        """Items in the lanes of vectors. Lanes past the end repeat the last item."""
        code, lanes = self.code, min(self.code.lanes, 8)
        if not self.stacked:
            yield [Lanewise([x], type) for x, type in zip(self.arrays, self.types, strict=True)]
        for at in code.count(0, self.count, lanes) if self.stacked else ():
            items = [self._item(code.least(at + i, self.count - 1)) for i in range(lanes)]
            pairs = zip(zip(*items, strict=True), self.types, strict=True)
            yield [Lanewise(pointers, type) for pointers, type in pairs]


class Lanewise:
    """One array of several items. An element is a vector, with a lane for each item."""

    def __init__(self, pointers: Sequence[Word], type: Type) -> None:
        self.pointers, self.scalar, self.code = pointers, memory_type(type.dtype), pointers[0].code
        self.lanes = len(pointers) if len(pointers) > 1 else 0

    def __getitem__(self, at: Word | int) -> Word:
        first, *others = (pointer.at(at, self.scalar).get() for pointer in self.pointers)
        found = Word(self.code, self.code.fn.splat(first.value, self.lanes))
        for lane, x in enumerate(others, 1):
            text = f"insertelement {found.value}, {x.value}, i32 {lane}"
            found = self.code.word(text, self.scalar, self.lanes)
        return found

    def __setitem__(self, at: Word | int, x: Word) -> None:
        for lane, pointer in enumerate(self.pointers):
            pointer.at(at, self.scalar).set(Word(self.code, self.code.fn.extract(x.value, lane)))


def is_at_most(n: Size, most: int) -> bool:
    return isinstance(n, int) and 0 < n <= most


def padded_bytes(count: Size, item_bytes: int) -> Size:
    return expr.ceil_div(count * item_bytes, 64) * 64


# Writes the code for a run of items, and gives the bytes of scratch memory that it uses. The code
# may `give` a status other than 0: `FAILED` for the op's own error, or `NO_MEMORY`.
ROUTINES: OpTable[Callable[[Items], Size]] = OpTable("code as a routine")
FAILED = 1
