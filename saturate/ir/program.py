"""Programs: immutable lists of ops in static single assignment form."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from saturate.ir.errors import Source, UnsupportedError
from saturate.ir.expr import Expr, Symbol, Variable
from saturate.ir.types import Type

Entry = TypeVar("Entry")


class Var:
    """An input of a program or a result of an op. Two are equal only if they are the same."""

    __slots__ = ("name", "type")

    def __init__(self, type: Type, name: str | None = None) -> None:
        self.type, self.name = type, name

    def __repr__(self) -> str:
        return f"%{self.name or format(id(self) & 0xFFFFF, 'x')}: {self.type}"


def _exact(value: object) -> object:
    """A key that keeps apart what Python calls equal: 1, 1.0 and True, or 0.0 and -0.0."""
    if type(value) is tuple:
        return tuple(map(_exact, value))
    return (repr(value),) if isinstance(value, bool | float | complex) else value


class Attrs(Mapping[str, Any]):
    """An op's attributes: hashable values by name."""

    __slots__ = ("_items", "_key")

    def __init__(self, items: Mapping[str, Any] = {}) -> None:  # noqa: B006 (copied)
        self._items = dict(items)
        self._key = tuple((name, _exact(items[name])) for name in sorted(items))

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attrs) and self._key == other._key

    def __repr__(self) -> str:
        return repr(self._items)


class Kind(enum.IntEnum):
    """How an op's elements depend on those of its operands, which decides what it fuses with."""

    OPAQUE = 0  # no loop nest: data, effects, regions and calls of Python
    INDEXING = 1  # views, pads and values generated from an index
    ELEMENTWISE = 2
    REDUCTION = 3  # with contractions too thin to pack
    PRODUCT = 4
    SCAN = 5
    WRITE = 6


class Family(enum.Enum):
    """Primitives that are all costed and lowered in one way."""

    ELEMENTWISE = enum.auto()
    HOST = enum.auto()
    ROUTINE = enum.auto()


class Routine(NamedTuple):
    """The costs of a routine, as functions of one item's shapes and of the op's attributes."""

    ranks: Callable[..., tuple[int, ...]]  # of the items, from the attributes alone
    cycles: Callable[..., float]
    flops: Callable[..., float]
    has_threads: Callable[..., bool] | None = None  # whether one item is shared among threads
    pace: float = 0  # its share of a core's peak, if `cycles` leaves out the flops
    allocates: bool = False  # it asks the system for memory


@dataclass(frozen=True)
class Definition:
    """What an op's name means.

    `infer(*operand_types, **attrs)` gives the result's type, or a list of them.
    `evaluate(*arrays, **attrs)` is the NumPy reference; it sees symbols replaced by their values.
    An op with regions gets them as `regions=`: programs in `infer`, callables in `evaluate`.
    `decompose(*values, **attrs)` builds a composite op from simpler ones.
    `gradient(cotangents, results, operands, **attrs)` gives one cotangent, or None, per operand.

    A primitive must state its `kind`, unless its family does, and whether it `may_fail` on some
    data. Either can be a function of the op. Its cost and its lowering are in the `OpTable`s.
    """

    name: str
    infer: Callable[..., Any]
    evaluate: Callable[..., Any] | None
    decompose: Callable[..., Any] | None = None
    gradient: Callable[..., Any] | None = None
    _: dataclasses.KW_ONLY
    kind: Kind | Callable[[Op], Kind] | None = None
    may_fail: bool | Callable[[Op], bool] | None = None  # if so, it runs even if nothing reads it
    effect: bool = False  # never dropped, and kept in order with other effects
    overwrites: Callable[[Op], tuple[Var, ...]] | None = None  # see `Op.overwritten`
    body: Callable[[Op], Program] | None = None  # what `decompose` builds for an op
    elementwise: bool = False
    host: bool = False  # compiled code calls back to `evaluate`
    native: Callable[..., Any] | None = None  # a host op's decomposition, where it has one
    routine: Routine | None = None  # see `routine.py`
    deferred: bool = False  # its regions are compiled when they are first needed, and run apart
    structural: bool = False  # it only organizes a program, and is removed before the search

    def __post_init__(self) -> None:
        if self.family and self.kind is None:
            object.__setattr__(self, "kind", Kind.OPAQUE if self.library else Kind.ELEMENTWISE)
        for name in ("kind", "may_fail") if self.primitive else ():
            if getattr(self, name) is None:
                raise TypeError(f"the definition of the primitive {self.name!r} needs {name}=")

    @property
    def primitive(self) -> bool:
        """Whether the planner and the back end meet it."""
        return self.decompose is None and not self.structural

    @property
    def family(self) -> Family | None:
        if self.library:
            return Family.HOST if self.host else Family.ROUTINE
        return Family.ELEMENTWISE if self.elementwise else None

    @property
    def library(self) -> bool:
        """Whether it is the call of a routine."""
        return self.host or self.routine is not None

    @property
    def calls_python(self) -> bool:
        return self.host or self.deferred


class OpTable(Generic[Entry]):
    """A part of each primitive's definition that belongs to a later stage, such as its cost.

    The IR cannot import those stages, so each keeps a table. An op's own entry comes before that
    of its family, and there is no default.
    """

    def __init__(self, part: str) -> None:
        self.part = part
        self.entries: dict[str | Family | None, Entry] = {}

    def register(self, *ops: str | Family) -> Callable[[Entry], Entry]:
        def add(entry: Entry) -> Entry:
            for op in ops:
                if self.entries.setdefault(op, entry) is not entry:
                    raise ValueError(f"{op} already has a {self.part}")
            return entry

        return add

    def __contains__(self, name: str) -> bool:
        return name in self.entries or DEFINITIONS[name].family in self.entries

    def __getitem__(self, name: str) -> Entry:
        entry = self.entries.get(name) or self.entries.get(DEFINITIONS[name].family)
        if entry is None:
            raise UnsupportedError(f"the op {name!r} has no {self.part}")
        return entry


DEFINITIONS: dict[str, Definition] = {}
USER_OPS: set[str] = set()  # the composite ops that users have declared


def define(definition: Definition) -> Definition:
    """Declare an op, or amend the one with this name and this type rule."""
    if DEFINITIONS.get(definition.name, definition).infer != definition.infer:
        raise ValueError(f"two ops are called {definition.name!r}")
    DEFINITIONS[definition.name] = definition
    return definition


def symbols_in(value: object) -> set[Symbol]:
    """The symbols in a size, a type, an index map or any tuple of them."""
    if isinstance(value, Variable):
        return set(_symbols_of(value))
    if isinstance(value, Expr):
        return set().union(*map(_symbols_of, value.variables))
    return set().union(*map(symbols_in, value)) if isinstance(value, tuple) else set()


@functools.lru_cache(maxsize=1 << 12)
def _symbols_of(variable: Variable) -> frozenset[Symbol]:
    own = {variable} if isinstance(variable, Symbol) else set()
    return frozenset(own | symbols_in((variable.low, variable.high)))


@dataclass(frozen=True, eq=False)
class Op:
    """One operation. Regions are closed: they see their inputs and the symbols in scope."""

    name: str
    operands: tuple[Var, ...]
    results: tuple[Var, ...]
    attrs: Attrs = Attrs()  # noqa: RUF009 (immutable)
    regions: tuple[Program, ...] = ()
    source: Source | None = None
    rules: tuple[str, ...] = ()  # the rewrites that this op came from
    distribution: Any = None  # its mesh and placements, in a sharded program
    kept: bool = False  # a composite op that is to run whole

    @property
    def definition(self) -> Definition:
        return DEFINITIONS[self.name]

    @property
    def result(self) -> Var:
        (result,) = self.results
        return result

    @property
    def body(self) -> Program:
        """One step of a composite op's definition, as a program on its operands."""
        assert self.definition.body, f"{self.name} is no composite op"
        return self.definition.body(self)

    @property
    def binds(self) -> Symbol | None:
        """The symbol that this op defines for the ops after it."""
        return self.attrs["symbol"] if self.name == "bind" else None

    @functools.cached_property
    def kind(self) -> Kind:
        kind = self.definition.kind
        if kind is None:
            raise UnsupportedError(f"{self.name} is no primitive, so it has no plan", self.source)
        return kind if isinstance(kind, Kind) else kind(self)

    @property
    def overwritten(self) -> tuple[Var, ...]:
        """For each result, the operand whose memory it takes over if nothing later needs that."""
        overwrites = self.definition.overwrites
        return overwrites(self) if overwrites else ()

    @property
    def inner(self) -> tuple[Program, ...]:
        """Its regions, or the body of a composite op that a user has declared."""
        return (self.body,) if self.name in USER_OPS else self.regions

    @property
    def _fails_on_data(self) -> bool:
        fails = self.definition.may_fail
        return fails(self) if callable(fails) else bool(fails)

    @functools.cached_property
    def may_fail(self) -> bool:
        """Whether a run can stop here. Any call of Python can, if only for lack of memory."""
        routine = self.definition.routine
        own = self._fails_on_data or self.definition.calls_python
        own = own or (routine is not None and routine.allocates)
        return own or any(op.may_fail for region in self.inner for op in region.ops)

    @property
    def only_binds(self) -> bool:
        """Whether it defines a symbol without checking it, and so matters only to its users."""
        return self.binds is not None and not self.may_fail

    @functools.cached_property
    def has_effect(self) -> bool:
        """Whether it must run even if nothing reads its results."""
        if self.name in USER_OPS:
            return any(op.has_effect and not op.only_binds for op in self.body.ops)
        own = self.definition.effect or self._fails_on_data
        return own or any(op.has_effect for r in self.regions for op in r.ops)

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that must have values before this op runs."""
        types = tuple(v.type for v in (*self.operands, *self.results))
        used = symbols_in((types, *self.attrs.values()))
        for region in self.regions:
            inner = {op.binds for op in region.ops}
            used |= {s for op in region.ops for s in op.symbols if s not in inner}
        return frozenset(used - {self.binds, self.attrs.get("counter")})

    def replace(self, **changes: Any) -> Op:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A function on arrays. Programs are equal if they differ only in names and source lines.

    A symbol that is a whole size of an input takes its value from the argument. `assumptions`
    are expressions over such symbols that must not be negative. In a backward program,
    `gradients` pairs each gradient with the forward value that it belongs to.
    """

    inputs: tuple[Var, ...]
    ops: tuple[Op, ...]
    outputs: tuple[Var, ...]
    name: str = "main"
    assumptions: tuple[Expr, ...] = ()
    gradients: tuple[tuple[Var, Var], ...] = ()

    def run(self, *args: Any) -> Any:
        """Run the NumPy reference interpreter. One output is returned bare, others as a tuple."""
        from saturate.ir.interpreter import run

        outputs = run(self, args)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def named_outputs(self, *args: Any) -> dict[str, Any]:
        """Run the interpreter as `run` does, and return the values given to `named_output`."""
        from saturate.ir.interpreter import run
        from saturate.ir.passes.flatten import simplify

        plain, states, names = simplify(self)
        outputs = run(plain, [*args, *(state.array for state in states)])
        return dict(zip(names, outputs[len(self.outputs) :], strict=True))

    def with_named_outputs(self) -> Program:
        """The program that returns its named outputs too, in order, after its own."""
        from saturate.ir.passes.flatten import flatten, simplify

        flat = flatten(self)
        named = {op.attrs["name"]: op.operands[0] for op in flat.ops if op.name == "named_output"}
        return flat.replace(outputs=(*flat.outputs, *map(named.get, simplify(self).names)))

    def replace(self, **changes: Any) -> Program:
        return dataclasses.replace(self, **changes)

    def pruned(self) -> Program:
        """Without the ops that neither an output nor an effect needs."""
        live, kept = set(self.outputs), []
        for op in reversed(self.ops):
            if op.has_effect or not live.isdisjoint(op.results):
                live.update(op.operands)
                kept.append(op)
        return self.replace(ops=tuple(reversed(kept)))

    @functools.cached_property
    def _structure(self) -> tuple[object, ...]:
        defined = (*self.inputs, *(result for op in self.ops for result in op.results))
        number = {var: i for i, var in enumerate(defined)}
        ops = tuple(
            (op.name, tuple(map(number.get, op.operands)), op.attrs, op.regions, op.distribution)
            + (op.kept,)
            for op in self.ops
        )
        types = tuple(var.type for var in defined)
        return types, ops, tuple(map(number.get, self.outputs)), self.assumptions

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._structure == other._structure)

    def __hash__(self) -> int:
        return hash((len(self.ops), tuple(var.type for var in (*self.inputs, *self.outputs))))

    def __repr__(self) -> str:
        from saturate.ir.text.printer import program_text

        return program_text(self)


def walk(program: Program, composites: bool = True) -> Iterator[Op]:
    """Every op, with those in regions and those that the user's `composites` stand for."""
    for op in program.ops:
        yield op
        for region in op.inner if composites else op.regions:
            yield from walk(region, composites)
