"""Writes LLVM IR as text.

A pure instruction goes to the outermost scope that holds its operands, once. That is all the
hoisting and value numbering that kernels need, so LLVM's slow optimizer can stay off.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir.expr import Atom, Axis, Floor, Min, Size, Variable, nonnegative, terms_of
from saturate.lower.emit.module import LlvmModule

UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 100000}'
_FIRST_VARIABLE = 1000  # the positions of a function's variables lie above those of a nest's axes


class Scope:
    """A run of instructions that dominates the scopes opened inside it."""

    __slots__ = ("depth", "known", "lines")

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.lines: list[Any] = []  # anything with a str(), which is taken at the very end
        self.known: dict[str, LlvmValue] = {}


class LlvmValue(NamedTuple):
    text: str
    scalar: str  # the type of one element
    lanes: int = 0  # 0 for a scalar
    scope: Scope | None = None
    constant: Any = None

    @property
    def type(self) -> str:
        return vector_type(self.scalar, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


NULL = LlvmValue("null", "ptr")


def vector_type(scalar: str, lanes: int) -> str:
    return f"<{lanes} x {scalar}>" if lanes else scalar


def register_type(dtype: np.dtype) -> str:
    """Of one real part. float16 is only ever moved, so it is held as its bits."""
    size = dtype.itemsize // (1 + (dtype.kind == "c"))
    if dtype.kind in "fc" and size > 2:
        return "float" if size == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * size}"


def memory_type(dtype: np.dtype) -> str:
    return "i8" if dtype.kind == "b" else register_type(dtype)


def type_bytes(scalar: str) -> int:
    return {"float": 4, "double": 8, "ptr": 8}.get(scalar) or max(int(scalar[1:]) // 8, 1)


def literal(value: Any, scalar: str) -> LlvmValue:
    if scalar in ("float", "double"):
        text = "0x" + struct.pack(">d", float(value)).hex().upper()
    elif scalar == "i1":
        text = "true" if value else "false"
    else:
        half = 1 << (8 * type_bytes(scalar) - 1)
        text = str((int(value) + half) % (2 * half) - half)
    return LlvmValue(text, scalar, constant=value)


def literal_vector(values: Sequence[Any], scalar: str) -> LlvmValue:
    return LlvmValue(f"<{', '.join(str(literal(v, scalar)) for v in values)}>", scalar, len(values))


def mangled(x: LlvmValue) -> str:
    """A type as the names of intrinsics spell it."""
    name = {"float": "f32", "double": "f64", "ptr": "p0"}.get(x.scalar, x.scalar)
    return f"v{x.lanes}{name}" if x.lanes else name


class LlvmFunction:
    def __init__(self, module: LlvmModule) -> None:
        self.module, self.machine = module, module.machine
        self.parameters: list[str] = []
        self.top = self.scope = Scope(0)
        self.floor = self.top  # loads are not hoisted out of it
        self.atoms: dict[Atom, LlvmValue] = {}  # the values of variables
        self.missing: Callable[[Any], LlvmValue] = self.atoms.__getitem__
        self._allocas: list[str] = []
        self._numbers = itertools.count()

    def body(self) -> str:
        return "\n".join(["{", *self._allocas, *map(str, self.top.lines), "}"])

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def parameter(self, scalar: str, lanes: int = 0, attributes: str = "") -> LlvmValue:
        x = LlvmValue(self.name(), scalar, lanes)
        self.parameters.append(f"{x.type} {attributes} {x.text}")
        return x

    def variable(self, value: LlvmValue, extent: Size) -> Size:
        """An index below `extent` whose value is `value`."""
        atom = Axis(_FIRST_VARIABLE + next(self._numbers), extent)
        self.atoms[atom] = value
        return atom.expr

    def deepest(self, operands: Sequence[LlvmValue], floor: Scope | None = None) -> Scope:
        scope = floor or self.top
        for x in operands:
            if x.scope is not None and x.scope.depth > scope.depth:
                scope = x.scope
        return scope

    def pure(
        self, text: str, scalar: str, lanes: int, *operands: LlvmValue, floor: Scope | None = None
    ) -> LlvmValue:
        scope = self.deepest(operands, floor)
        known = scope.known.get(text)
        if known is None:
            known = scope.known[text] = LlvmValue(self.name(), scalar, lanes, scope)
            scope.lines.append(f"{known.text} = {text}")
        return known

    def emit(self, line: Any) -> None:
        self.scope.lines.append(line)

    def here(self, text: str, scalar: str, lanes: int = 0) -> LlvmValue:
        """An instruction that stays where it is."""
        result = LlvmValue(self.name(), scalar, lanes, self.scope)
        self.emit(f"{result.text} = {text}")
        return result

    def splat(self, x: LlvmValue, lanes: int) -> LlvmValue:
        if x.lanes or not lanes:
            return x
        if x.constant is not None:
            return LlvmValue(f"splat ({x})", x.scalar, lanes, None, x.constant)
        empty = f"{vector_type(x.scalar, lanes)} poison"
        first = self.pure(f"insertelement {empty}, {x}, i32 0", x.scalar, lanes, x)
        return self.shuffle(first, None, [0] * lanes)

    def aligned(self, *operands: LlvmValue) -> list[LlvmValue]:
        """All vectors, if any of them is one."""
        lanes = max(x.lanes for x in operands)
        return [self.splat(x, lanes) for x in operands]

    def shuffle(self, a: LlvmValue, b: LlvmValue | None, picks: Sequence[int]) -> LlvmValue:
        b = b or LlvmValue("zeroinitializer", a.scalar, a.lanes)
        mask = f"<{len(picks)} x i32> <{', '.join([f'i32 {i}' for i in picks])}>"
        return self.pure(f"shufflevector {a}, {b}, {mask}", a.scalar, len(picks), a, b)

    def extract(self, x: LlvmValue, lane: int) -> LlvmValue:
        return self.pure(f"extractelement {x}, i32 {lane}", x.scalar, 0, x) if x.lanes else x

    def binary(self, op: str, a: LlvmValue, b: LlvmValue) -> LlvmValue:
        if a.lanes != b.lanes:
            a, b = self.aligned(a, b)
        scalar = "i1" if op[1:4] == "cmp" else a.scalar
        return self.pure(f"{op} {a}, {b.text}", scalar, a.lanes, a, b)

    def select(self, condition: LlvmValue, a: LlvmValue, b: LlvmValue) -> LlvmValue:
        condition, a, b = self.aligned(condition, a, b)
        return self.pure(f"select {condition}, {a}, {b}", a.scalar, a.lanes, condition, a, b)

    def convert(self, op: str, x: LlvmValue, scalar: str) -> LlvmValue:
        if x.scalar == scalar:
            return x
        return self.pure(f"{op} {x} to {vector_type(scalar, x.lanes)}", scalar, x.lanes, x)

    def declared(
        self, result: str, name: str, args: Sequence[LlvmValue], attributes: str = ""
    ) -> str:
        """The text of a call to an intrinsic or a function of the runtime."""
        types = ", ".join(x.type for x in args)
        self.module.declarations[f"declare {result} @{name}({types}) {attributes}"] = None
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def in_parallel(
        self, task: LlvmValue, frame: LlvmValue, tasks: LlvmValue, threads: LlvmValue
    ) -> None:
        """Share the tasks among the pool's threads."""
        if name := self.module.thread_limit:
            self.module.declarations[f"@{name} = external global i64"] = None
            limit = self.here(f"load atomic i64, ptr @{name} monotonic, align 8", "i64")
            threads = self.intrinsic("smin", limit, threads)
        self.emit(self.declared("void", "saturate_parallel", [task, frame, tasks, threads]))

    def intrinsic(
        self, name: str, *operands: LlvmValue, flags: Sequence[LlvmValue] = ()
    ) -> LlvmValue:
        x, *_ = args = self.aligned(*operands)
        call = self.declared(x.type, f"llvm.{name}.{mangled(x)}", [*args, *flags])
        return self.pure(call, x.scalar, x.lanes, *args)

    def call(self, name: str, args: Sequence[LlvmValue]) -> None:
        self.emit(f"call void {name}({', '.join(map(str, args))})")

    def alloca(self, type: str) -> LlvmValue:
        slot = LlvmValue(self.name(), "ptr")
        self._allocas.append(f"{slot.text} = alloca {type}")
        return slot

    def get(self, slot: LlvmValue, scalar: str, lanes: int = 0) -> LlvmValue:
        return self.here(f"load {vector_type(scalar, lanes)}, {slot}", scalar, lanes)

    def put(self, slot: LlvmValue, value: LlvmValue) -> None:
        self.emit(f"store {value}, {slot}")

    def _atom(self, atom: Atom) -> LlvmValue:
        if isinstance(atom, Variable):
            return self.atoms.get(atom) or self.missing(atom)
        if isinstance(atom, Min):
            return self.intrinsic("smin", self.index(atom.left), self.index(atom.right))
        assert isinstance(atom, Floor)
        x, k = self.index(atom.dividend), self.index(atom.divisor)
        if k.constant is None:  # hoisted out of an empty loop, it may meet a size of 0
            k = self.intrinsic("smax", k, self.index(1))
        elif k.constant & (k.constant - 1) == 0:
            return self.binary("ashr", x, self.index(k.constant.bit_length() - 1))
        if nonnegative(atom.dividend):
            return self.binary("udiv", x, k)
        sign = self.binary("ashr", x, self.index(63))
        return self.binary("xor", self.binary("udiv", self.binary("xor", x, sign), k), sign)

    def _terms(self, e: Size) -> list[LlvmValue]:
        """Outermost first, so that their partial sums hoist; the constant comes last."""
        terms = []
        for monomial, c in terms_of(e):
            factors = [
                *([self.index(c)] if c != 1 or not monomial else []),
                *map(self._atom, monomial),
            ]
            factors.sort(key=_depth)
            term = factors[0]
            for factor in factors[1:]:
                term = self.binary("mul", factor, term)
            terms.append(term)
        return sorted(terms, key=lambda x: (x.constant is not None, bool(x.lanes), _depth(x)))

    def index(self, e: Size) -> LlvmValue:
        if isinstance(e, int):
            return literal(e, "i64")
        total, *rest = self._terms(e)
        for term in rest:
            total = self.binary("add", total, term)
        return total

    def offset(self, pointer: LlvmValue, scalar: str, e: Size) -> LlvmValue:
        """`pointer` moved by `e` elements; a vector of pointers if `e` varies by lane."""
        for term in self._terms(e) if e != 0 else ():
            text = f"getelementptr {scalar}, {pointer}, {term}"
            pointer = self.pure(text, "ptr", max(pointer.lanes, term.lanes), pointer, term)
        return pointer

    def holds(self, e: Size) -> LlvmValue:
        """Whether `e >= 0`."""
        return self.binary("icmp sge", self.index(e), self.index(0))

    @contextlib.contextmanager
    def at(self, scope: Scope) -> Iterator[None]:
        """Emit in an enclosing scope, ahead of the scopes that are open inside it."""
        saved, self.scope = self.scope, scope
        yield
        self.scope = saved

    @contextlib.contextmanager
    def block(self, before: Sequence[str] = (), after: Sequence[str] = ()) -> Iterator[Scope]:
        outer = self.scope
        inner = self.scope = Scope(outer.depth + 1)
        yield inner
        self.scope = outer
        outer.lines += [*before, *inner.lines, *after]

    @contextlib.contextmanager
    def fenced(self) -> Iterator[None]:
        """A scope that no load leaves, since memory may have changed before it."""
        saved = self.floor
        with self.block() as self.floor:
            yield
        self.floor = saved

    @contextlib.contextmanager
    def when(self, condition: LlvmValue, weights: str = "") -> Iterator[None]:
        then, end = self.label(), self.label()
        before = [f"br {condition}, label %{then}, label %{end}{weights}", f"{then}:"]
        with self.block(before, [f"br label %{end}", f"{end}:"]):
            yield

    def provided(self, *conditions: Size) -> contextlib.AbstractContextManager[Any]:
        """Run the body only if none of these is negative."""
        tests = [self.holds(e) for e in conditions if not nonnegative(e)]
        for test in tests[1:]:
            tests[0] = self.binary("and", tests[0], test)
        return self.when(tests[0]) if tests else contextlib.nullcontext()

    @contextlib.contextmanager
    def repeated(self, condition: Callable[[], LlvmValue]) -> Iterator[str]:
        """A while loop. `condition` emits its test. Yields the label of its end."""
        head, end = self.label(), self.label()
        with self.block([f"br label %{head}", f"{head}:"], [f"br label %{head}", f"{end}:"]):
            self.leave_unless(condition(), end)
            yield end

    def leave_unless(self, condition: LlvmValue, end: str) -> None:
        inside = self.label()
        self.emit(f"br {condition}, label %{inside}, label %{end}\n{inside}:")

    def loop(self, count: Size) -> Iterator[Size]:
        """`for i in fn.loop(n)` emits its body once, inside a loop, or not at all if `n` is 0."""
        if isinstance(count, int) and count <= 1:
            yield from range(count)
            return
        limit = self.index(count)
        enter, head, latch, end = (self.label() for _ in range(4))
        i, following, more = self.name(), self.name(), self.name()
        start = f"br label %{enter}"
        if not nonnegative(count - 1):
            start = f"br {self.holds(count - 1)}, label %{enter}, label %{end}"
        before = [start, f"{enter}:", f"br label %{head}", f"{head}:"]
        before.append(f"{i} = phi i64 [0, %{enter}], [{following}, %{latch}]")
        after = [f"br label %{latch}", f"{latch}:", f"{following} = add nuw nsw i64 {i}, 1"]
        after.append(f"{more} = icmp ne i64 {following}, {limit.text}")
        after += [f"br i1 {more}, label %{head}, label %{end}", f"{end}:"]
        with self.block(before, after) as scope:
            yield self.variable(LlvmValue(i, "i64", 0, scope), count)


def _depth(x: LlvmValue) -> int:
    return x.scope.depth if x.scope else 0
