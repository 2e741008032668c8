"""Checks that a program is well formed. Compiled code trusts what is checked here."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.attributes import Operand, list_items
from saturate.ir.builder import decomposition
from saturate.ir.composite import COMPOSITES
from saturate.ir.distributed.distribution import Distribution
from saturate.ir.elementwise import ELEMENTWISE, expansion
from saturate.ir.errors import Error
from saturate.ir.expr import Axis, Expr, Size, Symbol
from saturate.ir.index import IndexMap, Shape
from saturate.ir.passes import proof
from saturate.ir.passes.proof import KnownBounds
from saturate.ir.program import DEFINITIONS, Attrs, Op, Program, Var, symbols_in, walk
from saturate.ir.types import DTYPE_NAMES, Tensor, TupleType, Type

MAX_RANK = 64  # NumPy's
MAX_BYTES = 1 << 62  # so that offsets fit in an int64

_TAKE_TUPLES = {"tuple_combine", "tuple_slice", "tuple_split", "stop_gradient"}
_NEST_TUPLES = {"group", "loop", "branch"}

# What an attribute must be, by its annotation in the op's type rule.
_ATTRIBUTE_KINDS: dict[str, Callable[[Any], bool]] = {
    "int": lambda x: isinstance(x, int | np.integer | Expr) and not isinstance(x, bool),
    "str": lambda x: isinstance(x, str),
    "tuple[int, ...]": lambda x: type(x) is tuple and all(map(_ATTRIBUTE_KINDS["int"], x)),
    "Size": lambda x: _ATTRIBUTE_KINDS["int"](x),
    "Size | None": lambda x: x is None or _ATTRIBUTE_KINDS["int"](x),
    "IndexMap": lambda x: isinstance(x, IndexMap),
    "Symbol": lambda x: isinstance(x, Symbol),
    "Tensor": lambda x: isinstance(x, Tensor),
}


class VerificationError(Error, ValueError):
    """A program breaks a rule of the IR. `where` is the op, or the program, at fault."""

    def __init__(self, cause: str, where: Op | Program | None = None) -> None:
        super().__init__(cause)
        self.cause, self.where = cause, where

    def __str__(self) -> str:
        source = getattr(self.where, "source", None)
        return f"{source}: {self.cause}" if source else self.cause


def unknown_op(name: str) -> str:
    """The message for a name that no op has."""
    nearest = difflib.get_close_matches(name[:100].lower(), DEFINITIONS, 1, 0.5)
    return f"there is no op called {name!r}" + "".join(f"; did you mean {n!r}?" for n in nearest)


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise VerificationError(cause)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items)) or "nothing"


def result_types(op: Op) -> list[Type]:
    """What the op's type rule gives for its operands, attributes and regions."""
    if op.name not in DEFINITIONS:
        raise VerificationError(unknown_op(op.name))
    for name, kind in _annotations(op.definition.infer).items():
        holds = name not in op.attrs or _ATTRIBUTE_KINDS[kind](op.attrs[name])
        _require(holds, f"{op.name}: the attribute {name} must be of the kind {kind}")
    extra = {"regions": op.regions} if op.regions else {}
    _require("regions" not in op.attrs, f"{op.name}: regions are not attributes")
    try:
        types = op.definition.infer(*(var.type for var in op.operands), **op.attrs, **extra)
        types = [types] if isinstance(types, Type) else list(types)
    except Exception as error:  # the rule is any Python, given any attributes
        operands = _listed(var.type for var in op.operands)
        raise VerificationError(f"{op.name} of {operands}: {error}") from error
    _require(all(isinstance(t, Type) for t in types), f"{op.name} has an attribute of a wrong kind")
    return types


@functools.cache
def _annotations(rule: Callable[..., Any]) -> dict[str, str]:
    parameters = inspect.signature(rule).parameters.values()
    return {p.name: p.annotation for p in parameters if p.annotation in _ATTRIBUTE_KINDS}


@functools.lru_cache(maxsize=1 << 10)
def _check_elementwise(name: str, dtypes: tuple[np.dtype, ...], attrs: Attrs) -> None:
    """Type rules of elementwise ops are lenient, so the reference is tried on one element."""
    op, reference = ELEMENTWISE[name], DEFINITIONS[name].evaluate
    assert reference
    _require(not (attrs and op.ufunc), f"{name} takes no attributes")
    same = name in ("complex", "fma", "quotient")
    _require(not same or len(set(dtypes)) == 1, f"the operands of {name} must have one dtype")
    try:
        with np.errstate(all="ignore"):
            reference(*(np.ones(1, dtype) for dtype in dtypes), **attrs)
        if op.native:
            expansion(name, dtypes, attrs)
    except Exception as error:
        raise VerificationError(f"{name} of {_listed(dtypes)}: {error}") from error


def _check_distribution(op: Op) -> None:
    _require(isinstance(op.distribution, Distribution), f"{op.name} must be on a Distribution")
    try:
        op.distribution.check(op)
    except (TypeError, ValueError) as error:
        raise VerificationError(f"{op.name}: {error}") from None


class _Scope:
    """The symbols that have values at some point of a program, and what is known of them."""

    def __init__(self, symbols: Iterable[Symbol], facts: KnownBounds, tried: bool = False) -> None:
        self.symbols, self.facts, self.tried = set(symbols), facts, tried
        self._checked: set[Any] = set()  # types and composite ops, which tend to repeat

    def size(self, e: Size | None, domain: Shape | None = None) -> None:
        """An expression over symbols in scope and, in an index map, the axes of its domain."""
        if not isinstance(e, Expr):
            _require(e is None or abs(e) < 1 << 63, f"{e} does not fit in 64 bits")
            return
        for symbol in sorted(symbols_in(e) - self.symbols):
            raise VerificationError(f"the symbol {symbol} has no value here")
        for v in e.variables:
            if isinstance(v, Axis):
                extent = (domain or ())[v.position : v.position + 1]
                _require(extent == (v.extent,), f"{v} is not an axis of an index map here")
        _require(all(abs(c) < 1 << 63 for _, c in e.terms), f"{e} does not fit in 64 bits")
        facts = self.facts.in_domain(domain) if domain else self.facts
        _require(proof.divisors_positive(e, facts), f"a divisor in {e} may not be positive")

    def shape(self, shape: Shape) -> None:
        _require(len(shape) <= MAX_RANK, f"an array has at most {MAX_RANK} axes")
        for n in shape:
            self.size(n)
            _require(self.facts.prove(n), f"the size {n} may be negative")

    def type(self, type: Type) -> None:
        if isinstance(type, TupleType):
            for member in type.members:
                self.type(member)
        elif type not in self._checked:
            known = isinstance(type.dtype, np.dtype) and type.dtype in DTYPE_NAMES
            _require(known, f"the dtype {type.dtype!r} is not supported")
            self.shape(type.shape)
            self._checked.add(type)

    def attribute(self, value: Any) -> None:
        if isinstance(value, Type):
            self.type(value)
        elif isinstance(value, IndexMap):
            self.shape(value.shape)
            for e in value.index if 0 not in value.shape else ():
                self.size(e, value.shape)
        elif isinstance(value, Expr | Symbol):
            self.size(value if isinstance(value, Expr) else value.expr)

    def declare(self, symbol: Symbol) -> None:
        _require(symbol not in self.symbols, f"the symbol {symbol} is bound twice")
        self.size(symbol.low)
        self.size(symbol.high)
        self.symbols.add(symbol)

    def block(self, program: Program, top: bool = False) -> None:
        defined: set[Var] = set()

        def define(variables: Iterable[Var]) -> None:
            for var in variables:
                _require(var not in defined, f"{var} is defined twice")
                defined.add(var)

        def use(variables: Iterable[Var]) -> None:
            for var in variables:
                _require(var in defined, f"{var} is used where it is not defined")

        where: Op | Program = program
        try:
            define(program.inputs)
            for var in program.inputs:
                self.type(var.type)
            for assumption in program.assumptions:
                self.size(assumption)
                _require(self.facts.prove(assumption), f"this needs `assume {assumption} >= 0`")
            writable = set(program.inputs if top else ())
            for where in program.ops:
                use(where.operands)
                self.op(where)
                define(where.results)
                if where.name == "write_back":
                    cause = "write_back takes an input of the program, once, outside any region"
                    _require(where.operands[0] in writable, cause)
                    writable.remove(where.operands[0])
            where = program
            use(program.outputs)
        except VerificationError as error:
            error.where = error.where or where
            raise

    def op(self, op: Op) -> None:
        introduced = {"bind": "symbol", "loop": "counter", "each": "counter"}.get(op.name)
        for name, value in op.attrs.items():
            for leaf in list_items(value) if name != introduced else ():
                self.attribute(leaf)
                slot = not isinstance(leaf, Operand) or 0 <= leaf.position < len(op.operands)
                _require(slot, f"{op.name}: {name} refers to an operand that is not there")
        if any(isinstance(var.type, TupleType) for var in op.operands):
            _require(op.name in _TAKE_TUPLES | _NEST_TUPLES, f"{op.name} does not take a tuple")
        inferred, declared = result_types(op), [var.type for var in op.results]
        for type in inferred:
            self.type(type)
        if inferred != declared:
            raise VerificationError(f"{op.name} gives {_listed(inferred)}, not {_listed(declared)}")
        if op.distribution is not None:
            _check_distribution(op)
        for region in op.regions:
            inner = _Scope(self.symbols, self.facts, self.tried)
            if introduced == "counter":
                inner.declare(op.attrs["counter"])
            inner.block(region)
        if op.binds is not None:
            self.declare(op.binds)
        elif op.name in ("view", "update"):
            self.map(op, op.attrs["map"], op.operands[0].type)
        elif op.name in ELEMENTWISE:
            _require(not op.regions, f"{op.name} has no regions")
            _check_elementwise(op.name, tuple(var.type.dtype for var in op.operands), op.attrs)
        elif op.name in COMPOSITES:
            self.composite(op)

    def map(self, op: Op, map: IndexMap, array: Type) -> None:
        if self.tried and symbols_in((map, array)) and not map.within(array.shape):
            found = proof.at_typical_sizes(map, array.shape, self.facts)
            if found is None:
                return
            map, array = found[0], Type(array.dtype, found[1])
        if not proof.inside(map, array.shape, self.facts):
            raise VerificationError(
                f"{op.name}: the index [{_listed(map.index)}] over [{_listed(map.shape)}]"
                f" is not provably inside {array}"
            )
        if op.name == "update" and not proof.one_to_one(map, array.shape, self.facts):
            raise VerificationError(
                f"update: the index [{_listed(map.index)}] may reach an element twice"
            )

    def composite(self, op: Op) -> None:
        """A decomposition may rely on its arguments, so what it makes of these is checked."""
        types = tuple(var.type for var in op.operands)
        if (op.name, types, op.attrs) in self._checked:
            return
        try:
            _Scope(symbols_in((types, *op.attrs.values())), self.facts).block(decomposition(op))
        except VerificationError as error:
            raise VerificationError(f"{op.name}: {error.cause}") from None
        self._checked.add((op.name, types, op.attrs))


def verify(program: Program) -> Program:
    """Raise VerificationError unless the program is well formed and its arrays could be addressed.

    Returns the program.
    """
    check_well_formed(program)
    made: dict[Op | Program, Sequence[Var]] = {program: program.inputs}
    made |= {op: op.results for op in walk(program, composites=False)}
    for where, variables in made.items():
        for var in variables:
            if not isinstance(var.type, TupleType) and _least_bytes(var.type) >= MAX_BYTES:
                raise VerificationError(f"{var.type} is too large", where)
    return program


def _least_bytes(type: Type) -> Size:
    return expr.product(max(expr.limits(n)[0] or 1, 1) for n in type.shape) * type.dtype.itemsize


def check_well_formed(program: Program, derived: bool = False) -> None:
    """What the compiler relies on. For an array that is too large, its code raises MemoryError.

    Maps that stay inside their arrays still do once they are composed, but the proof may then be
    out of reach. So in a program that the compiler has `derived`, those are tried at typical sizes.
    """
    for var in (*program.inputs, *program.outputs):
        if isinstance(var.type, TupleType):
            raise VerificationError("a program takes and returns arrays, not tuples", program)
    sizes = [n for var in program.inputs for n in var.type.shape if isinstance(n, Expr)]
    whole = {atom for n in sizes if n == (atom := n.atoms()[0]).expr and isinstance(atom, Symbol)}
    ranges = _Scope(whole, proof.facts_of(()))
    try:
        for e in (*program.assumptions, *(end for s in whole for end in (s.low, s.high))):
            ranges.size(e)
    except VerificationError as error:
        raise VerificationError(error.cause, program) from None
    facts = proof.facts_of((*program.assumptions, *(symbol.expr for symbol in sorted(whole))))
    _Scope(whole, facts, derived).block(program, top=True)
