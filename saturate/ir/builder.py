"""Builds programs from Python functions on `Value`s."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from saturate.ir import expr
from saturate.ir.errors import Error, Source, Undecided, UnsupportedError, user_source
from saturate.ir.expr import Expr, Size, Symbol
from saturate.ir.groups import nest
from saturate.ir.program import DEFINITIONS, Attrs, Op, Program, Var, symbols_in
from saturate.ir.types import Tensor, Type
from saturate.ir.value import Value, as_value

_CURRENT: ContextVar[Builder | None] = ContextVar("builder", default=None)


class Builder:
    """Collects the ops of one program or region while it is `active()`.

    A region's builder has a `parent`. Values of enclosing builders that it uses become further
    inputs, listed in `captured`.
    """

    def __init__(self, parent: Builder | None = None) -> None:
        self.parent = parent
        self.root: Builder = parent.root if parent else self
        self.inputs: list[Var] = []
        self.ops: list[Op] = []
        self.captured: dict[Var, tuple[Value, Var]] = {}
        self.assumptions: dict[Expr, None] = {}
        self.groups: list[tuple[str, Attrs, list[Op]]] = []  # runs of ops that `finish` nests
        self.argument_symbols: set[Symbol] = set()
        self.source: Source | None = parent.source if parent else None  # None: the caller's line
        self.repeats: int = parent.repeats if parent else 1  # how often it typically runs
        self._symbol_names: set[str] = set()
        self._scalars: dict[Tensor, Value] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[Builder]:
        tokens = _CURRENT.set(self), expr.ORACLE.set(self.root.assume)
        try:
            yield self
        finally:
            _CURRENT.reset(tokens[0])
            expr.ORACLE.reset(tokens[1])

    def input(self, type: Type, name: str | None = None) -> Value:
        self.inputs.append(Var(type, name))
        if not self.parent:
            self.argument_symbols |= symbols_in(type)
            self._symbol_names |= {symbol.name for symbol in self.argument_symbols}
        return Value(self.inputs[-1], self)

    def symbol(self, stem: str, low: Size | None, high: Size | None, hint: int) -> Symbol:
        """A symbol whose name is new in this program."""
        names = self.root._symbol_names
        number = len(names)
        while f"{stem}{number}" in names:
            number += 1
        names.add(f"{stem}{number}")
        return Symbol(f"{stem}{number}", low, high, hint)

    def share_names(self, other: Builder) -> None:
        """From now on, the new symbols of the two programs differ from those of both."""
        self.root._symbol_names = other.root._symbol_names

    def reserve(self, symbols: Iterable[Symbol]) -> None:
        """Keep new symbols from taking the names of these."""
        self.root._symbol_names |= {symbol.name for symbol in symbols}

    def assume(self, condition: Expr) -> bool:
        """Settle `condition >= 0` as the hints do, and record that calls must agree."""
        if not condition.variables <= self.argument_symbols:
            raise Undecided(f"whether {condition} >= 0 is known only at run time")
        if any(abs(factor) >> 62 for _, factor in expr.terms_of(condition)):
            raise UnsupportedError(
                "a size is compared with an integer that is near 64 bits or more"
            )
        holds = expr.hint(condition) >= 0
        self.assumptions[condition if holds else -condition - 1] = None  # type: ignore[index]
        return holds

    def var(self, value: Value) -> Var:
        """The variable that stands for `value` here."""
        if value.builder is self:
            return value.var
        if value.constant is not None:
            return self.constant(value.constant).var
        if self.parent is None:
            raise UnsupportedError("a traced array was used outside the call that made it")
        if value.var not in self.captured:
            self.captured[value.var] = value, Var(value.type)
        return self.captured[value.var][1]

    def constant(self, tensor: Tensor) -> Value:
        if tensor in self._scalars:
            return self._scalars[tensor]
        (value,) = self.emit("constant", (), {"value": tensor})
        value.constant = tensor
        self._scalars[tensor] = value
        return value

    def emit(
        self, name: str, operands: Sequence[Value], attrs: Any, regions: Sequence[Program] = ()
    ) -> list[Value]:
        extra = {"regions": tuple(regions)} if regions else {}
        types = DEFINITIONS[name].infer(*(v.type for v in operands), **attrs, **extra)
        results = tuple(map(Var, [types] if isinstance(types, Type) else types))
        used = tuple(map(self.var, operands))
        source = self.source or user_source()
        self.ops.append(Op(name, used, results, Attrs(attrs), tuple(regions), source))
        return [Value(result, self) for result in results]

    def copy(self, op: Op, operands: Sequence[Value]) -> list[Value]:
        """Emit `op` again on other operands, keeping its source line and its other marks."""
        if op.binds is not None:
            self.root._symbol_names.add(op.binds.name)
        if op.name == "constant":
            return [self.constant(op.attrs["value"])]
        results = tuple(Var(result.type, result.name) for result in op.results)
        used = tuple(map(self.var, operands))
        self.ops.append(op.replace(operands=used, results=results, source=op.source or self.source))
        return [Value(result, self) for result in results]

    def inline(self, program: Program, args: Sequence[Value]) -> list[Value]:
        """Emit the ops of `program`, whose input types the arguments must have."""
        values = dict(zip(program.inputs, args, strict=True))
        for op in program.ops:
            results = self.copy(op, [values[var] for var in op.operands])
            values.update(zip(op.results, results, strict=True))
        return [values[var] for var in program.outputs]

    def finish(self, outputs: Sequence[Any], name: str = "main") -> Program:
        with self.active():
            results = tuple(self.var(as_value(output)) for output in outputs)
        inputs = (*self.inputs, *(var for _, var in self.captured.values()))
        program = Program(inputs, tuple(self.ops), results, name, tuple(self.assumptions))
        return nest(program, self.groups) if self.groups else program


def current() -> Builder:
    builder = _CURRENT.get()
    if builder is None:
        raise Error("a traced array was used outside the call that made it")
    return builder


def at_run_time(size: Size) -> bool:
    """Whether a size depends on data or on a loop's trip, and not just on the arguments' shapes."""
    return not expr.variables(size) <= current().root.argument_symbols


def building() -> bool:
    return _CURRENT.get() is not None


def emit(name: str, /, *operands: Value, **attrs: Any) -> Value:
    """Append an op with one result to the program being built."""
    (result,) = current().emit(name, operands, attrs)
    return result


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def build(fn: Callable[..., Any], *types: Type, name: str = "main") -> Program:
    """The program of a function that takes Values and returns one, or a sequence of them."""
    builder = Builder()
    with builder.active():
        return builder.finish(as_list(fn(*map(builder.input, types))), name)


def decomposition(op: Op) -> Program:
    """One step of a composite op's definition, as a program on its operands."""
    return decomposition_for(op.definition.decompose, tuple(v.type for v in op.operands), op.attrs)


class NeedsPython(Exception):
    """A library call has no native form for these types and attributes."""


def native_form(name: str, types: tuple[Type, ...], attrs: Attrs) -> Program | None:
    """A library call in routines and loop nests, if it can be."""
    native = DEFINITIONS[name].native
    try:
        return decomposition_for(native, types, attrs) if native else None
    except (NeedsPython, UnsupportedError):
        return None


def expansion(op: Op) -> Program | None:
    """What is compiled in place of a composite op or of a library call."""
    if op.definition.decompose:
        return decomposition(op)
    return native_form(op.name, tuple(var.type for var in op.operands), op.attrs)


@functools.lru_cache(maxsize=1 << 10)
def decomposition_for(rule: Callable[..., Any], types: tuple[Type, ...], attrs: Attrs) -> Program:
    builder = Builder()
    builder.argument_symbols |= symbols_in(tuple(attrs.values()))
    with builder.active():
        program = builder.finish(as_list(rule(*map(builder.input, types), **attrs))).pruned()
    return program.replace(ops=tuple(map(_detached, program.ops)))


def _detached(op: Op) -> Op:
    """The op without its line, and with its own copy of any array that the rule has captured."""
    if op.name == "constant" and op.result.type.shape:
        op = op.replace(attrs=Attrs({"value": Tensor(op.attrs["value"].array.copy())}))
    return op.replace(source=None)
