"""Checks that no array of a program is so large that its size or its bytes wrap around.

A shape is checked as soon as its symbols have values, whether or not the array is ever stored.
All later arithmetic on its sizes and addresses can then do without checks.
"""

from __future__ import annotations

from collections.abc import Iterator

from saturate.ir.expr import Atom, Floor, Min, Size, Symbol, limits, nonnegative, product, terms_of
from saturate.ir.index import Shape
from saturate.ir.program import Program, symbols_in
from saturate.lower.binary import NO_MEMORY
from saturate.lower.emit.builder import LlvmFunction, LlvmValue, literal
from saturate.lower.program.frame import Frame

# Elements. No machine can hold the first number, so NumPy fails too, where a fused loop would run
# for days. A view takes no memory, and need only leave room for its bytes to be counted.
_MOST_COMPUTED, _MOST_VIEWED = 1 << 46, 1 << 58
_MOST_COMPARED = 16  # shapes that each new one is compared with, which bounds the time of proofs


def _shapes(program: Program, nested: bool) -> Iterator[tuple[Shape, int]]:
    read = {var for op in program.ops if op.name != "view" for var in op.operands}
    for op in program.ops:
        for var in op.results:
            viewed = op.name == "view" and (op.operands[0].type.shape or var not in read)
            yield var.type.shape, _MOST_VIEWED if viewed else _MOST_COMPUTED
        for region in op.regions if nested and not op.definition.calls_python else ():
            yield from _shapes(region, nested)


def _fits_in(shape: Shape, outer: Shape) -> bool:
    spare = list(outer)
    for n in (n for n in shape if n != 1):
        at = next((at for at, m in enumerate(spare) if nonnegative(m - n)), None)
        if at is None:
            return False
        del spare[at]
    return all(nonnegative(m - 1) for m in spare)


class SizeChecks:
    """The checks that the sizes of one region's arrays do not overflow."""

    def __init__(self, frame: Frame, program: Program, outer: SizeChecks | None) -> None:
        self.frame = frame
        self.known: set[Symbol] = set(outer.known if outer else frame.given)
        given = {(var.type.shape, _MOST_COMPUTED): None for var in program.inputs}
        self.safe: dict[tuple[Shape, int], None] = dict(outer.safe) if outer else given
        # What is checked before the first write needs no undoing.
        self.pending = dict.fromkeys(_shapes(program, nested=bool(frame.written)))

    def include(self, program: Program) -> None:
        self.pending |= dict.fromkeys(_shapes(program, nested=False))

    def learn(self, *symbols: Symbol) -> None:
        """These symbols now have values: check each shape whose symbols all do."""
        self.known.update(symbols)
        for shape, most in [key for key in self.pending if symbols_in(key[0]) <= self.known]:
            del self.pending[shape, most]
            if (shape, most) not in self.safe and not self._is_bounded(shape, most):
                self.frame.last_size_check = self.frame.time
                with self.frame.failing(_exceeds(self.frame.fn, shape, most), NO_MEMORY):
                    self.safe[shape, most] = None

    def _is_bounded(self, shape: Shape, most: int) -> bool:
        highs = [limits(n)[1] for n in shape]
        if None not in highs and product(max(n or 1, 1) for n in highs) <= most:
            return True
        others = [other for other, bound in self.safe if bound <= most and other]
        return any(_fits_in(shape, other) for other in others[:_MOST_COMPARED])


def _exceeds(fn: LlvmFunction, shape: Shape, most: int) -> LlvmValue:
    wrapped = literal(False, "i1")

    def checked(op: str, a: LlvmValue, b: LlvmValue) -> LlvmValue:
        nonlocal wrapped
        call = fn.declared("{ i64, i1 }", f"llvm.s{op}.with.overflow.i64", [a, b])
        pair = fn.pure(call, "{ i64, i1 }", 0, a, b)
        wrapped = fn.binary("or", wrapped, fn.pure(f"extractvalue {pair}, 1", "i1", 0, pair))
        return fn.pure(f"extractvalue {pair}, 0", "i64", 0, pair)

    def factor(atom: Atom) -> LlvmValue:
        for part in atom.parts if isinstance(atom, Min | Floor) else ():
            assert part is not None
            value(part)
        return fn.index(atom.expr)

    def value(size: Size) -> LlvmValue:
        nonlocal wrapped
        total = fn.index(0)
        for monomial, c in terms_of(size):
            if not -(1 << 63) <= c < 1 << 63:
                wrapped = literal(True, "i1")
            term = fn.index(c)
            for atom in monomial:
                term = checked("mul", term, factor(atom))
            total = checked("add", total, term)
        return total

    elements, empty = fn.index(1), literal(False, "i1")
    for n in map(value, shape):
        elements = checked("mul", elements, fn.intrinsic("smax", n, fn.index(1)))
        empty = fn.binary("or", empty, fn.binary("icmp sle", n, fn.index(0)))
    limit = fn.select(empty, fn.index(_MOST_VIEWED), fn.index(most))
    return fn.binary("or", wrapped, fn.binary("icmp sgt", elements, limit))
