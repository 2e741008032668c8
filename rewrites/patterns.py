"""The left side of a rule: array code, traced into a tree of ops for egglog to match.

A parameter's annotation says what it stands for. `view`, `contract` and the others here are the
primitives with their attributes left open.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from saturate.ir.builder import Builder, emit
from saturate.ir.errors import Error, Source
from saturate.ir.index import IndexMap
from saturate.ir.program import Attrs, Op, Program, Var
from saturate.ir.types import BOOL, F64, I64, Type
from saturate.ir.value import Value

Matrix = Annotated[Value, "Matrix"]
Vector = Annotated[Value, "Vector"]
Banded = Annotated[Value, "Banded"]  # a matrix, for a rule that asks where its zeros are
Scalar = Annotated[Value, "Scalar"]
Mask = Annotated[Value, "Mask"]
Integers = Annotated[Value, "Integers"]
Bytes = Annotated[Value, "Bytes"]  # integers of 8 bits, signed or not
Byte = Annotated[Value, "Byte"]  # likewise, a scalar
Constant = Annotated[Any, "Constant"]  # a NumPy scalar that is known at compile time
Truth = Annotated[np.bool_, "Truth"]  # likewise, a boolean
Data = Annotated[np.ndarray, "Data"]  # an array that is known at compile time
Spec = Annotated[str, "Spec"]
Combiner = Annotated[str, "Combiner"]
Axes = Annotated[tuple[int, ...], "Axes"]
DType = Annotated[np.dtype, "DType"]
Blank = Annotated[Type, "Blank"]
Flag = Annotated[bool, "Flag"]


class Function(NamedTuple):
    """Any elementwise op. A `flipped` one takes its two operands the other way round."""

    name: str
    attrs: Attrs = Attrs()
    flipped: bool = False

    def __call__(self, *operands: Value) -> Value:
        return emit(self.name, *(operands[::-1] if self.flipped else operands), **self.attrs)


Scaling = Annotated[Function, "Scaling"]  # multiply or divide
Addition = Annotated[Function, "Addition"]  # add or subtract


class Spread(NamedTuple):
    """An operand of an elementwise op that is `view(array, map)`, or a scalar without a map."""

    array: Value
    map: IndexMap | None


ANY = "*"  # the name of a `Function` in a pattern
SQUARE = (3, 3)
ARRAYS = {
    "Value": Type(F64, SQUARE),
    "Matrix": Type(F64, SQUARE),
    "Banded": Type(F64, SQUARE),
    "Vector": Type(F64, SQUARE[:1]),
    "Scalar": Type(F64, ()),
    "Mask": Type(BOOL, SQUARE),
    "Integers": Type(I64, SQUARE),
    "Byte": Type(np.dtype(np.uint8), ()),
    "Bytes": Type(np.dtype(np.uint8), SQUARE),
}
CONSTANTS = {"Constant": Type(F64, ()), "Truth": Type(BOOL, ()), "Data": Type(F64, SQUARE)}
ATTRIBUTES = ("IndexMap", "Spec", "Combiner", "Axes", "DType", "Blank", "Flag")
FUNCTIONS = {"Function": (ANY,), "Scaling": ("multiply", "divide"), "Addition": ("add", "subtract")}
KINDS = (*ARRAYS, *CONSTANTS, *ATTRIBUTES, *FUNCTIONS, "Spread", "int")
RESULT = "<result>"  # the op that picks one of the results of another


def view(x: Value, map: IndexMap) -> Value:
    return emit("view", x, map=map)


def pad(x: Value, map: IndexMap, fill: Value) -> Value:
    return emit("pad", x, fill, map=map)


def update(base: Value, value: Value, map: IndexMap) -> Value:
    return emit("update", base, value, map=map)


def empty(type: Blank) -> Value:
    return emit("empty", type=type)


def iota(map: IndexMap) -> Value:
    return emit("iota", map=map)


def reduce(x: Value, combine: Combiner, axes: Axes) -> Value:
    return emit("reduce", x, combine=combine, axes=axes)


def contract(a: Value, b: Value, spec: Spec) -> Value:
    return emit("contract", a, b, spec=spec)


def cast(x: Value, dtype: DType) -> Value:
    return emit("cast", x, dtype=dtype)


class Hole(NamedTuple):
    """An attribute that a pattern leaves open, and the parameter that receives it."""

    parameter: str


class Term(NamedTuple):
    """One op of a pattern. An operand is a parameter's name, or the position of another term."""

    name: str
    attrs: Attrs
    operands: tuple[int | str, ...]
    type: Type  # as it was traced
    function: str | None = None  # the parameter that receives the op itself


class Pattern(NamedTuple):
    """Terms in preorder, so the first is the root, and the traced type of each array parameter."""

    terms: tuple[Term, ...]
    leaves: Mapping[str, Type]
    literal: bool  # it holds a constant or an attribute, which may depend on the operands' types
    integers: tuple[str, ...] = ()  # the parameters that are bounds of slices, or indices

    @property
    def parameters(self) -> set[str]:
        holes = (x for term in self.terms for x in term.attrs.values() if isinstance(x, Hole))
        named = {x.parameter.removesuffix(".map") for x in holes}
        return {
            *self.leaves,
            *self.integers,
            *named,
            *(t.function for t in self.terms if t.function),
        }


class _Tracer(Builder):
    """Builds ops whose attributes are holes. Such an op has the type of its widest operand."""

    def __init__(self) -> None:
        super().__init__()
        self.source = Source("a pattern", 0)
        self.functions: dict[Op, str] = {}
        self.integers: list[str] = []

    def open(self, name: str, operands: Sequence[Value], attrs: Any, type: Type) -> Value:
        result = Var(type)
        self.ops.append(Op(name, tuple(map(self.var, operands)), (result,), Attrs(attrs)))
        return Value(result, self)

    def emit(
        self, name: str, operands: Sequence[Value], attrs: Any, regions: Any = ()
    ) -> list[Value]:
        if name == "gather":  # its result keeps the rank of the others
            return [self.open(name, operands, attrs, operands[0].type)]
        if name != ANY and not any(isinstance(x, Hole) for x in attrs.values()):
            return super().emit(name, operands, attrs, regions)
        dtype = operands[-1].dtype if operands else I64 if name == "iota" else F64
        dtype = F64 if name == "cast" else dtype
        return [self.open(name, operands, attrs, Type(dtype, SQUARE))]

    def argument(self, parameter: str, kind: str, choice: Any) -> Any:
        def function(*operands: Value) -> Value:
            (result,) = self.emit(choice, operands, {})
            self.functions[self.ops[-1]] = parameter
            return result

        if kind == "int":
            self.integers.append(parameter)
            return 1 + (len(self.integers) > 1)  # so that `x[a:b]` is a part of the traced array
        if kind in ARRAYS:
            return self.input(ARRAYS[kind], parameter)
        if kind in CONSTANTS:
            return self.open("constant", (), {"value": Hole(parameter)}, CONSTANTS[kind])
        if kind == "Spread":
            array = self.input(ARRAYS[choice], parameter)
            return view(array, Hole(f"{parameter}.map")) if array.shape else array  # type: ignore[arg-type]
        return function if kind in FUNCTIONS else Hole(parameter)


def needed_ops(program: Program) -> list[Op]:
    """Those that its output is computed by, without its checks."""
    live, kept = set(program.outputs), []
    for op in reversed(program.ops):
        if not live.isdisjoint(op.results):
            live.update(op.operands)
            kept.append(op)
    return kept[::-1]


def flattened(ops: Sequence[Op], root: Var) -> list[tuple[Op, list[int | Var]]]:
    """The tree of ops under `root` in preorder, each with the positions of its operands."""
    makers = {result: op for op in ops for result in op.results}
    for op in ops:
        if len(op.results) > 1:
            makers[whole := Var(op.results[0].type)] = op
            for at, var in enumerate(op.results):
                makers[var] = Op(RESULT, (whole,), (var,), Attrs({"index": at}))
    tree: list[tuple[Op, list[int | Var]]] = []

    def visit(var: Var) -> int | Var:
        if var not in makers:
            return var
        position, operands = len(tree), []  # type: ignore[var-annotated]
        tree.append((makers[var], operands))
        operands += map(visit, makers[var].operands)
        return position

    visit(root)
    return tree


def patterns(left: Callable[..., Any], kinds: Mapping[str, str]) -> Iterator[Pattern]:
    """A pattern for each form of the left side, whose parameters have these kinds."""
    forms = FUNCTIONS | {"Spread": ("Value", "Scalar")}
    for choices in itertools.product(*(forms.get(kind, (None,)) for kind in kinds.values())):
        tracer = _Tracer()
        with tracer.active():
            root = left(*map(tracer.argument, kinds, kinds.values(), choices))
        tree = flattened(tracer.ops, root.var) if isinstance(root, Value) else []
        if not tree or any(op.regions for op, _ in tree):
            raise Error("its left side must compute one array, without loops or branches")
        terms = tuple(
            Term(
                op.name,
                op.attrs,
                tuple(x if isinstance(x, int) else str(x.name) for x in operands),
                op.results[0].type,
                tracer.functions.get(op),
            )
            for op, operands in tree
        )
        used = {x for term in terms for x in term.operands}
        leaves = {str(v.name): v.type for v in tracer.inputs if v.name in used}
        literal = any(not isinstance(x, Hole) for term in terms for x in term.attrs.values())
        yield Pattern(terms, leaves, literal, tuple(tracer.integers))
