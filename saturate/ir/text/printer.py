"""Writes programs as text. `docs/programs.md` describes the format."""

from __future__ import annotations

import base64
import dataclasses
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from saturate.ir.attributes import RECORDS, Operand, list_items
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Atom, Axis, Expr, Floor, Size, Symbol
from saturate.ir.index import IndexMap, Shape
from saturate.ir.program import Op, Program, Var
from saturate.ir.text.syntax import LITERALS, RESERVED, STATEMENTS, VERSION, WORD
from saturate.ir.types import DTYPE_NAMES, State, Tensor, TupleType, Type

INLINE_ELEMENTS = 16  # larger tensors would bury the ops, so they follow the last program


def program_text(program: Program) -> str:
    """The text of a program, with all its data."""
    return Printer().document([program])


def _name(name: str, reserved: Iterable[str] = ()) -> str:
    return name if WORD.fullmatch(name) and name.lower() not in reserved else json.dumps(name)


def _element(x: Any) -> str:
    """The shortest text that gives back the bits of a NumPy scalar."""
    if x.dtype.kind == "c":
        return f"complex({_element(x.real)}, {_element(x.imag)})"
    if x.dtype.kind != "f":
        return str(x.item()).lower()
    with np.errstate(all="ignore"):
        # A float32's shortest digits can round the other way when they are read as a float64.
        for text in np.format_float_scientific(x), repr(float(x)):
            if x.dtype.type(float(text)).tobytes() == x.tobytes():
                return repr(float(text))
    return f"bits({int(x.view(f'u{x.itemsize}')):#x})"


class Labels:
    """Gives each thing a label of its own: its name, or that and a number."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.of: dict[Any, str] = {}
        self._taken: set[str] = set()
        self._next: dict[str | None, int] = {}

    def add(self, key: Any, stem: str | None) -> str:
        label = stem
        while not label or label in self._taken:
            number = self._next[stem] = self._next.get(stem, 0 if stem else -1) + 1
            label = f"{stem}{self.separator}{number}" if stem else str(number)
        self._taken.add(label)
        self.of[key] = label
        return label


class Printer:
    """Prints one document. Afterwards `data` lists the arrays that it names with `@`.

    An attribute that has no text is shown for debugging, in a form that the parser refuses. A
    `strict` printer refuses it at once.
    """

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.data: list[tuple[str, Tensor | State]] = []
        self._data_labels = Labels(".")
        self._start_program()

    def _start_program(self) -> None:
        self._vars, self._symbols = Labels("."), Labels("_")
        self._declarations: list[str] = []

    def document(self, programs: Iterable[Program], module: str | None = None) -> str:
        return self.code(programs, module) + self.data_section()

    def code(self, programs: Iterable[Program], module: str | None = None) -> str:
        lines = [f"saturate {VERSION}", *([] if module is None else [f"module {_name(module)}"])]
        for program in programs:
            self._start_program()
            body = list(self._block(program, "program", ""))
            lines += ["", *self._declarations, *body]
        return "\n".join(lines) + "\n"

    def data_section(self, archive: str | None = None) -> str:
        """The declarations of `data`, with the elements unless an archive holds them."""
        inline = archive is None
        text = "\n" * bool(self.data) + ("" if inline else f"tensors {json.dumps(archive)}\n")
        for label, item in self.data:
            kind = "parameter" if isinstance(item, State) else "tensor"
            text += f"{kind} @{label}: {item.type}" + " frozen" * getattr(item, "frozen", False)
            if isinstance(item, State) and item.sharded:  # no rank has the data
                text += f" on {self._value(item.array.__saturate_layout__())}"
            elif inline and item.array.size <= INLINE_ELEMENTS:
                text += f" = {self._elements(item.array)}"
            elif inline:
                little = item.array.astype(item.array.dtype.newbyteorder("<"), copy=False)
                text += f' = "{base64.b64encode(little.tobytes()).decode()}"'
            text += "\n"
        return text

    def _block(self, program: Program, keyword: str, indent: str, lead: str = "") -> Iterator[str]:
        inputs = ", ".join(map(self._definition, program.inputs))
        yield f"{lead}{keyword} {_name(program.name)}({inputs}) {{"
        inner = indent + "  "
        for assumption in program.assumptions:
            yield f"{inner}assume {self._size(assumption)} >= 0"
        for op in program.ops:
            line = inner + self._op(op)
            for region in op.regions:
                *lines, line = self._block(region, "region", inner, line + " ")
                yield from lines
            yield line
        for pair in program.gradients:
            if all(var in self._vars.of for var in pair):
                yield f"{inner}gradient {self._use(pair[0])} of {self._use(pair[1])}"
        yield f"{inner}return {', '.join(map(self._use, program.outputs))}".rstrip()
        yield indent + "}"

    def _definition(self, var: Var) -> str:
        label = self._vars.add(var, None if var.name is None else _name(var.name))
        return f"%{label}: {self._type(var.type)}"

    def _use(self, var: Var) -> str:
        return "%" + self._vars.of.get(var, "<undefined>")

    def _op(self, op: Op) -> str:
        operands = list(map(self._use, op.operands))
        slots = [x.position for x in list_items(list(op.attrs.values())) if isinstance(x, Operand)]
        in_place = slots == list(range(len(operands)))  # as in `softmax(x=%0, axis=-1)`
        stem = op.attrs.get("name") if op.name == "named_constant" else None
        arguments = [] if in_place else operands
        arguments += [
            f"{_name(name)}={self._value(value, operands if in_place else None, stem)}"
            for name, value in op.attrs.items()
        ]
        text = f"{_name(op.name, STATEMENTS)}({', '.join(arguments)})"
        text += " kept" * op.kept
        if op.distribution is not None:
            text += f" on {self._value(op.distribution)}"
        return f"{', '.join(map(self._definition, op.results))} = {text}" if op.results else text

    def _value(self, value: Any, operands: list[str] | None = None, stem: str | None = None) -> str:
        if isinstance(value, Operand):
            slot = operands[value.position] if operands else f"operand({value.position})"
            return "weak " * value.weak + slot
        if type(value) is tuple:
            items = [self._value(item, operands) for item in value]
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        if isinstance(value, Tensor) and value.array.size <= INLINE_ELEMENTS:
            return f"{value.type}{self._elements(value.array)}"
        if isinstance(value, Tensor | State):
            return self._reference(value, stem)
        if isinstance(value, Type):
            return self._type(value)
        if isinstance(value, IndexMap):
            index = ", ".join(self._size(e, value.shape) for e in value.index)
            return f"{self._shape(value.shape)} -> [{index}]"
        if isinstance(value, Expr):
            return self._size(value)
        if isinstance(value, Symbol):
            return f"symbol {self._symbol(value)}"
        if (record := RECORDS.get(type(value).__name__)) is type(value):
            names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(record)]
            fields = (f"{name}={self._value(getattr(value, name))}" for name in names)
            return f"{type(value).__name__}({', '.join(fields)})"
        text = _literal(value)
        if text is None and self.strict:
            raise UnsupportedError(f"the attribute {value!r} cannot be written as text")
        return text or f"<{value!r}>"

    def _elements(self, array: np.ndarray) -> str:
        return f"{{{', '.join(map(_element, array.flat))}}}"

    def _reference(self, item: Tensor | State, stem: str | None) -> str:
        key = id(item) if isinstance(item, State) else item
        if key not in self._data_labels.of:
            stem = item.name if isinstance(item, State) else stem
            self.data.append((self._data_labels.add(key, _name(stem) if stem else None), item))
        return "@" + self._data_labels.of[key]

    def _type(self, type: Type) -> str:
        if isinstance(type, TupleType):
            return f"tuple[{', '.join(map(self._type, type.members))}]"
        return DTYPE_NAMES[type.dtype] + self._shape(type.shape)

    def _shape(self, shape: Shape) -> str:
        return f"[{','.join(map(self._size, shape))}]"

    def _size(self, size: Size, domain: Shape = ()) -> str:
        if not isinstance(size, Expr):
            return str(int(size))
        text = ""
        for monomial, c in sorted(size.terms, key=lambda term: (term[1] < 0, not term[0])):
            factors = [str(abs(c))] if abs(c) != 1 or not monomial else []
            factors += [self._atom(atom, domain) for atom in monomial]
            text += (" - " if c < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def _atom(self, atom: Atom, domain: Shape) -> str:
        if isinstance(atom, Symbol):
            return self._symbol(atom)
        if isinstance(atom, Axis):
            if domain[atom.position : atom.position + 1] == (atom.extent,):
                return f"${atom.position}"
            return f"axis({atom.position}, {self._size(atom.extent)})"
        parts = ", ".join(self._size(part, domain) for part in atom.parts if part is not None)
        return f"{'floor' if isinstance(atom, Floor) else 'min'}({parts})"

    def _symbol(self, symbol: Symbol) -> str:
        """A symbol's label. Its first use declares it, after the symbols of its range."""
        if symbol not in self._symbols.of:
            low, high = (
                "none" if end is None else self._size(end) for end in (symbol.low, symbol.high)
            )
            plain = _name(symbol.name, RESERVED) == symbol.name
            label = self._symbols.add(symbol, symbol.name if plain else "s")
            renamed = f", name={json.dumps(symbol.name)}" * (label != symbol.name)
            self._declarations.append(
                f"symbol {label}(low={low}, high={high}, hint={int(symbol.hint)}{renamed})"
            )
        return self._symbols.of[symbol]


def _literal(value: Any) -> str | None:
    for word, literal in LITERALS.items():
        if value is literal:
            return word
    if isinstance(value, np.dtype):
        return DTYPE_NAMES[value]
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, np.generic) and value.dtype in DTYPE_NAMES:
        return f"{DTYPE_NAMES[value.dtype]}({_element(value)})"
    if isinstance(value, complex):
        return f"complex({_literal(value.real)}, {_literal(value.imag)})"
    if isinstance(value, float):
        return _element(np.float64(value)) if math.isnan(value) else repr(value)
    if isinstance(value, int):
        return str(int(value))
    return None
