"""Reads the values in program text: sizes, types, index maps, tensors and other attributes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.attributes import RECORDS, Operand
from saturate.ir.expr import Atom, Axis, Expr, Floor, Min, Size, Symbol
from saturate.ir.index import IndexMap, Shape
from saturate.ir.text.syntax import LITERALS, RESERVED
from saturate.ir.text.tokens import Token, Tokens
from saturate.ir.types import DTYPES, State, Tensor, TupleType, Type

# Products of sums, and ranges that mention ranges, would otherwise grow exponentially.
MAX_TERMS = 128
MAX_EXPANDED = 1 << 15  # characters of an expression with every symbol's range written out
MAX_DEPTH = 64


class Literals(Tokens):
    """`symbols` and `data` are what the text has declared, by label."""

    def __init__(self, text: str, file: str | None) -> None:
        super().__init__(text, file)
        self.symbols: dict[str, Symbol] = {}
        self.data: dict[str, Tensor | State] = {}

    def size(self, domain: Shape = ()) -> Size:
        total = self._product(domain)
        while (sign := self.peek().key) in ("+", "-"):
            self.at += 1
            total = self._bounded(total + self._product(domain) * (1 if sign == "+" else -1))
        return total

    def _product(self, domain: Shape) -> Size:
        total = self._factor(domain)
        while self.accept("*"):
            total = self._bounded(total * self._factor(domain))
        return total

    def _bounded(self, e: Size) -> Size:
        terms = expr.terms_of(e)
        if len(terms) > MAX_TERMS or any(len(m) > MAX_DEPTH or abs(c) >> 64 for m, c in terms):
            self.fail("this expression is too large")
        if isinstance(e, Expr) and sum(len(atom.key) for atom in e.atoms()) > MAX_EXPANDED:
            self.fail("this expression is too large")
        return e

    def _atom(self, atom: Atom) -> Size:
        if atom.depth > MAX_DEPTH:
            self.fail(f"expressions and the ranges of their symbols nest at most {MAX_DEPTH} deep")
        return self._bounded(atom.expr)

    def _factor(self, domain: Shape) -> Size:
        sign, token = -1 if self.accept("-") else 1, self.peek()
        if token.kind == "integer":
            return sign * int(self.advance().text)
        if token.kind == "axis":
            position = int(self.advance().text[1:])
            if position >= len(domain):
                self.fail(f"{token.text} is not an axis of an index map here", token)
            return sign * self._atom(Axis(position, domain[position]))
        if token.key == "(":
            return sign * self._arguments(1, domain)[0]
        if token.key in ("floor", "min", "max", "axis"):
            self.at += 1
            return sign * self._function(token, *self._arguments(2, domain))
        return sign * self.symbol().expr

    def _arguments(self, count: int, domain: Shape) -> list[Size]:
        token, found = self.peek(), self.items("()", lambda: self.size(domain))
        if len(found) != count:
            self.fail(f"expected {count} expressions in these brackets", token)
        return found

    def _function(self, token: Token, a: Size, b: Size) -> Size:
        """Floors and minima are kept as written, since they are compared by structure."""
        if token.key == "max":
            return self._bounded(expr.maximum(a, b))
        if token.key == "axis":
            if not isinstance(a, int) or a < 0:
                self.fail("an axis is given by its position", token)
            return self._atom(Axis(a, b))
        if token.key == "floor" and isinstance(b, int) and b <= 0:
            self.fail("a divisor must be positive", token)
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b) if token.key == "min" else a // b
        return self._atom(Min(a, b) if token.key == "min" else Floor(a, b))

    def symbol(self) -> Symbol:
        """A symbol by its label. One that was not declared is a size of at least 1."""
        if self.peek().key in RESERVED:
            self.expected("a size")
        label = self.take("word", "a size").text
        if label not in self.symbols:
            self.symbols[label] = Symbol(label, 1)
        return self.symbols[label]

    def declare_symbol(self) -> None:
        token = self.take("word", "the name of a symbol")
        fields = {"name": token.text, "low": 1, "high": None, "hint": 128}
        given = self.fields() if self.peek().key == "(" else {}
        fields |= {name.lower(): value for name, value in given.items()}
        if token.text in self.symbols or token.key in RESERVED:
            self.fail(f"the name {token.text} is taken", token)
        bound: set[type] = {int, Expr, type(None)}
        kinds: list[set[type]] = [{str}, bound, bound, {int}]
        if len(fields) > 4 or any(
            type(value) not in kind for value, kind in zip(fields.values(), kinds, strict=True)
        ):
            self.fail("a symbol has sizes or none for low and high, a whole hint and a name", token)
        symbol = Symbol(**fields)  # type: ignore[arg-type]
        self._atom(symbol)
        self.symbols[token.text] = symbol

    def shape(self) -> Shape:
        return tuple(self.items("[]", self.size))

    def type(self) -> Type:
        if self.accept("tuple"):
            return TupleType.of(*self.items("[]", self.type))
        if self.peek().key not in DTYPES:
            self.expected(f"a type such as f32[2,3] (the dtypes are {', '.join(DTYPES)})")
        return Type(DTYPES[self.advance().text.lower()], self.shape())

    def _float(self) -> Any:
        sign = -1 if self.accept("-") else 1
        token = self.peek()
        if token.kind not in ("integer", "float") and token.key not in ("inf", "nan"):
            self.expected("a number")
        self.at += 1
        return math.copysign(float(token.text), sign)

    def element(self, dtype: np.dtype) -> Any:
        """A NumPy scalar, which must be in the range of its dtype."""
        token = self.peek()
        if dtype.kind == "b":
            if not (self.accept("true") or self.accept("false")):
                self.expected("true or false")
            return np.bool_(token.key == "true")
        if dtype.kind == "c":
            self.expect("complex")
            parts = self.items("()", lambda: self.element(np.finfo(dtype).dtype))
            if len(parts) != 2:
                self.fail("a complex number has two parts", token)
            return np.array(parts).view(dtype)[0]
        try:
            if dtype.kind != "f":
                sign = -1 if self.accept("-") else 1
                return dtype.type(sign * int(self.take("integer", "a whole number").text))
            if self.accept("bits"):
                self.expect("(")
                bits = int(self.take("hex", "a hexadecimal number").text, 16)
                self.expect(")")
                return np.array(bits, f"u{dtype.itemsize}").view(dtype)[()]
            with np.errstate(all="ignore", over="raise"):
                return dtype.type(self._float())
        except (OverflowError, FloatingPointError):
            self.fail(f"this number does not fit in {dtype}", token)

    def elements(self, type: Type) -> np.ndarray:
        token, count = self.peek(), self.element_count(type)
        found = self.items("{}", lambda: self.element(type.dtype))
        if len(found) != count:
            self.fail(f"{type} has {count} elements, not {len(found)}", token)
        return np.array(found, type.dtype).reshape(type.shape)

    def element_count(self, type: Type) -> int:
        if len(type.shape) > 64 or not all(isinstance(n, int) and n >= 0 for n in type.shape):
            self.fail("data needs a type whose sizes are plain numbers")
        if math.prod(int(n) or 1 for n in type.shape) >> 56:
            self.fail(f"{type} is too large")
        return int(type.size)

    def fields(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        self.items("()", lambda: self.field(found))
        return found

    def field(self, found: dict[str, Any], operand: Callable[[], int] | None = None) -> None:
        token, name = self.peek(), self.name("a name, as in axis=0")
        if name in found:
            self.fail(f"{name} is given twice", token)
        self.expect("=")
        found[name] = self.value(operand)

    def value(self, operand: Callable[[], int] | None = None) -> Any:
        """An attribute. `operand` reads a variable, and gives its position among the operands."""
        token, key = self.peek(), self.peek().key
        if token.kind == "string":
            return self.string()
        if token.kind == "data":
            if token.text not in self.data:
                self.fail(f"{token.text} is not declared after the last program")
            return self.data[self.advance().text]
        if key in LITERALS:
            self.at += 1
            return LITERALS[key]
        if key == "(":
            return tuple(self.items("()", lambda: self.value(operand)))
        if key == "[":
            shape = self.shape()
            self.expect("->")
            return IndexMap(shape, tuple(self.items("[]", lambda: self.size(shape))))
        if key in DTYPES or key == "tuple":
            return self._typed()
        if token.kind == "var" or key in ("weak", "operand"):
            return self._operand(operand)
        if self.accept("symbol"):
            return self.symbol()
        if token.kind == "word" and key not in RESERVED and self.peek(1).key == "(":
            return self._record()
        number = self.peek(key == "-")
        if number.kind == "float" or number.key in ("inf", "nan", "bits", "complex"):
            return self.element(DTYPES["c128" if key == "complex" else "f64"]).item()
        if number.kind not in ("integer", "word", "axis") and number.key != "(":
            self.expected("a value")
        return self.size()

    def _typed(self) -> Any:
        """A dtype `f32`, a scalar `f32(1.0)`, a type `f32[2]` or a tensor `f32[2]{1.0, 2.0}`."""
        if self.peek(1).key == "[" or self.peek().key == "tuple":
            type = self.type()
            listed = self.peek().key == "{" and not isinstance(type, TupleType)
            return Tensor(self.elements(type)) if listed else type
        dtype = DTYPES[self.advance().text.lower()]
        if not self.accept("("):
            return dtype
        scalar = self.element(dtype)
        self.expect(")")
        return scalar

    def _operand(self, operand: Callable[[], int] | None) -> Operand:
        weak = self.accept("weak")
        if operand and self.peek().kind == "var":
            return Operand(operand(), weak)
        self.expect("operand")
        self.expect("(")
        position = int(self.take("integer", "the position of an operand").text)
        self.expect(")")
        return Operand(position, weak)

    def _record(self) -> Any:
        token = self.advance()
        if token.text not in RECORDS:
            self.fail(f"{token.text}(...) is not a kind of value that this version knows", token)
        fields = self.fields()
        try:
            return RECORDS[token.text](**fields)
        except (TypeError, ValueError) as error:
            self.fail(f"{token.text}: {error}", token)
