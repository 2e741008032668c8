"""Reads program text. Whatever it returns has been verified."""

from __future__ import annotations

import base64
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.attributes import Operand, list_items, map_lists
from saturate.ir.composite import COMPOSITES, as_attribute
from saturate.ir.distributed.distribution import Layout
from saturate.ir.errors import Source
from saturate.ir.expr import Expr
from saturate.ir.passes.verifier import VerificationError, result_types, unknown_op, verify
from saturate.ir.program import DEFINITIONS, Attrs, Op, Program, Var
from saturate.ir.text.literals import Literals
from saturate.ir.text.module import Module
from saturate.ir.text.syntax import VERSION
from saturate.ir.text.tokens import Token
from saturate.ir.types import State, Tensor, TupleType, Type

MAX_ASSUMPTIONS = 1000

# Gives the array at some position of a tensor file, which the text names, with the declared type.
# A sharded parameter has a layout too.
TensorReader = Callable[[str, int, Type, Layout | None], Any]


def parse(text: str) -> Any:
    """The Program, or the Module, that a text describes."""
    if not isinstance(text, str):
        raise TypeError(f"parse() takes a str, not {type(text).__name__}; load() reads a file")
    return Parser(text).document()


def parse_type(text: str) -> Type:
    """An array's type, such as "f32[batch,512]". A name is a symbol for a size of at least 1."""
    reader = Literals(text, None)
    type = reader.type()
    reader.take("end", "the end of the type")
    if isinstance(type, TupleType) or any(isinstance(n, int) and n < 0 for n in type.shape):
        reader.fail(f"{type} is not the type of an array", reader.all[0])
    return type


class Parser(Literals):
    def __init__(self, text: str, file: str | None = None, tensors: TensorReader | None = None):
        super().__init__(text, file)
        self._tensors = tensors
        self._places: dict[int, Token] = {}  # of each op and block, by identity

    def document(self) -> Program | Module:
        if not self.accept("saturate"):
            self.expected(f"`saturate {VERSION}`, which starts every program text")
        token = self.take("integer", "the version of the format")
        if not 1 <= int(token.text) <= VERSION:
            self.fail(
                f"the text has version {token.text}, but this saturate reads {VERSION}", token
            )
        name = self.name("the module's name") if self.accept("module") else None
        end = self._read_data()
        programs: dict[str, Program] = {}
        while self.at < end or (name is None and not programs):
            token, program = self.peek(), self._program()
            if programs and name is None:
                self.fail("several programs need a `module NAME` line before them", token)
            if programs.setdefault(program.name, program) is not program:
                self.fail(f"there are two programs called {program.name}", token)
        return program if name is None else Module(programs, name)

    def _read_data(self) -> int:
        """Read the section after the programs, which they refer to. Returns where it starts."""
        code = self.at
        closers = (i for i in range(len(self.all) - 1, code, -1) if self.all[i].key == "return")
        self.at = next(closers, code)
        while self.peek().kind != "end" and not self._at_data():
            self.at += 1
        start = self.at
        file = self.string() if self.accept("tensors") else None
        position = 0
        while self.peek().kind != "end":
            kind = self.peek().key
            if not (self.accept("tensor") or self.accept("parameter")):
                self.expected("`tensor` or `parameter`")
            token = self.take("data", "a label such as @weights")
            if token.text in self.data:
                self.fail(f"{token.text} is declared twice", token)
            self.expect(":")
            type = self.type()
            if isinstance(type, TupleType):
                self.fail("data cannot be a tuple", token)
            frozen = kind == "parameter" and bool(self.accept("frozen"))
            layout = self._layout(type) if kind == "parameter" and self.accept("on") else None
            if layout is None and self.accept("="):
                array = self._inline_data(type)
            elif file is None or self._tensors is None:
                self.fail(f"the data of {token.text} is not in the text; use load()", token)
            else:
                self.element_count(type)
                array, position = self._tensors(file, position, type, layout), position + 1
            name = self.label_name(token) or token.text[1:]
            made = State(name, array, frozen) if kind == "parameter" else Tensor(array)
            self.data[token.text] = made
        self.at = code
        return start

    def _layout(self, type: Type) -> Layout:
        token, layout = self.peek(), self.value()
        if not isinstance(layout, Layout) or layout.mesh is None or layout.partial:
            self.fail("a parameter is `on` a Layout that has a mesh and is not partial", token)
        try:
            layout.check(type, layout.mesh)
        except (AttributeError, TypeError, ValueError) as error:
            self.fail(str(error), token)
        return layout

    def _at_data(self) -> bool:
        following = {"tensors": "string", "tensor": "data", "parameter": "data"}
        return (self.peek().key, self.peek(1).kind) in following.items()

    def _inline_data(self, type: Type) -> np.ndarray:
        if self.peek().kind != "string":
            return self.elements(type)
        count, token = self.element_count(type), self.peek()
        try:
            raw = base64.b64decode(self.string(), validate=True)
        except ValueError:
            self.fail("this data is not valid base64", token)
        if len(raw) != count * type.dtype.itemsize:
            self.fail(f"{type} needs {type.nbytes} bytes, not {len(raw)}", token)
        if type.dtype == bool and raw.translate(None, b"\0\1"):
            self.fail("a bool is the byte 0 or 1", token)
        return np.frombuffer(raw, type.dtype.newbyteorder("<")).reshape(type.shape)

    def _program(self) -> Program:
        self.symbols = {}
        while self.accept("symbol"):
            self.declare_symbol()
        self.expect("program")
        program = self._block()
        try:
            return verify(program)
        except VerificationError as error:
            self.fail(error.cause, self._places[id(error.where)])

    def _block(self) -> Program:
        token, name = self.peek(), self.name("a name")
        scope: dict[str, Var] = {}

        def argument() -> Var:
            label = self.take("var", "an input such as %x: f32[4]")
            self.expect(":")
            return self._define(scope, label, self.type())

        inputs = self.items("()", argument)
        with self.nested():
            self.expect("{")
            assumptions, ops, pairs = self._assumptions(), [], []
            while not self.accept("return"):
                if (self.peek().key, self.peek(1).kind) == ("gradient", "var"):
                    pairs.append(self._gradient(scope))
                else:
                    ops.append(self._op(scope))
            outputs = [self._use(scope)] if self.peek().kind == "var" else []
            while outputs and self.accept(","):
                outputs.append(self._use(scope))
            self.expect("}")
        program = Program(
            tuple(inputs), tuple(ops), tuple(outputs), name, assumptions, tuple(pairs)
        )
        self._places[id(program)] = token
        return program

    def _gradient(self, scope: dict[str, Var]) -> tuple[Var, Var]:
        token = self.peek()
        self.expect("gradient")
        gradient = self._use(scope)
        self.expect("of")
        if gradient.type != (value := self._use(scope)).type:
            self.fail(f"a gradient {gradient.type} cannot belong to a value {value.type}", token)
        return gradient, value

    def _assumptions(self) -> tuple[Expr, ...]:
        found = []
        while self.accept("assume"):
            token, left = self.peek(), self.size()
            self.expect(">=")
            found.append(left - self.size())
            if not isinstance(found[-1], Expr):
                self.fail("an assumption must mention a symbol", token)
            if len(found) > MAX_ASSUMPTIONS:
                self.fail(f"a program has at most {MAX_ASSUMPTIONS} assumptions", token)
        return tuple(found)  # type: ignore[arg-type]

    def _define(self, scope: dict[str, Var], label: Token, type: Type) -> Var:
        if label.text in scope:
            self.fail(f"{label.text} is defined twice", label)
        scope[label.text] = Var(type, self.label_name(label))
        return scope[label.text]

    def _use(self, scope: dict[str, Var]) -> Var:
        label = self.take("var", "a variable")
        if label.text not in scope:
            self.fail(f"{label.text} is not defined here", label)
        return scope[label.text]

    def _op(self, scope: dict[str, Var]) -> Op:
        results: list[tuple[Token, Type | None]] = []
        if self.peek().kind == "var":
            while not results or self.accept(","):
                label = self.take("var", "a variable")
                results.append((label, self.type() if self.accept(":") else None))
            self.expect("=")
        token, name = self.peek(), self.name("an op or `return`")
        name = name if name in DEFINITIONS else name.lower()
        if name not in DEFINITIONS:
            self.fail(unknown_op(name), token)
        operands, attrs = self._arguments_of(name, scope)
        kept = name in COMPOSITES and self.peek(1).key != "(" and bool(self.accept("kept"))
        distribution = self.value() if self.accept("on") else None
        regions = []
        while self.accept("region"):
            regions.append(self._block())
        source = Source(self.file or "<text>", token.line)
        op = Op(name, operands, (), Attrs(attrs), tuple(regions), source, (), distribution, kept)
        types: list[Any] = [type for _, type in results]
        if any(type is None for type in types):
            types = self._inferred(op, types, token)
        labelled = zip(results, types, strict=True)
        op = op.replace(results=tuple(self._define(scope, label, t) for (label, _), t in labelled))
        self._places[id(op)] = token
        return op

    def _inferred(self, op: Op, given: list[Any], token: Token) -> list[Type]:
        try:
            inferred = result_types(op)
        except VerificationError as error:
            self.fail(error.cause, token)
        if len(inferred) != len(given):
            self.fail(f"{op.name} has {len(inferred)} results, not {len(given)}", token)
        return [own or type for own, type in zip(given, inferred, strict=True)]

    def _arguments_of(self, name: str, scope: dict[str, Var]) -> tuple[tuple[Var, ...], Any]:
        operands: list[Var] = []
        positional: list[Operand] = []
        attrs: dict[str, Any] = {}

        def operand() -> int:
            operands.append(self._use(scope))
            return len(operands) - 1

        def argument() -> None:
            if self.peek().kind == "var":
                positional.append(Operand(operand()))
            else:
                self.field(attrs, operand)

        token = self.peek()
        self.items("()", argument)
        if name in COMPOSITES:
            placed = {
                x.position for x in list_items(list(attrs.values())) if isinstance(x, Operand)
            }
            loose = [slot for slot in positional if slot.position not in placed]
            try:
                attrs = _completed(COMPOSITES[name].signature, loose, attrs)
            except TypeError as error:
                self.fail(f"{name}: {error}", token)
        return tuple(operands), attrs


def _completed(signature: inspect.Signature, loose: list[Operand], attrs: Any) -> dict[str, Any]:
    """A composite op's attributes, with operands given by position and with defaults filled in.

    So a text stays readable when an op gains an argument that has a default.
    """
    found = dict(signature.bind_partial(*loose).arguments)
    for name in attrs:
        if name in found or name not in signature.parameters:
            raise TypeError(f"{name} is {'given twice' if name in found else 'not an argument'}")
    bound = inspect.BoundArguments(signature, found | attrs)
    bound.apply_defaults()
    for name in signature.parameters:
        if name not in bound.arguments:
            raise TypeError(f"{name} is missing")
    return {name: map_lists(as_attribute, value) for name, value in bound.arguments.items()}
