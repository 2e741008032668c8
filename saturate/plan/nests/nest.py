"""Loop nests: how each element of a stored or staged value is computed.

A nest holds its op and every producer that is inlined into it, as one graph of scalar nodes over
the axes of its domain. The cost model and the back end read the same nests.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from saturate.ir.expr import (
    Axis,
    Expr,
    Floor,
    Size,
    Symbol,
    nonnegative,
    terms_of,
    variables,
)
from saturate.ir.index import Shape, axes
from saturate.ir.primitives import contraction_labels, label_sizes
from saturate.ir.program import Attrs, Family, Kind, Op, OpTable, Var
from saturate.ir.types import BOOL, I64, Tensor
from saturate.plan.nests.op_costs import work

Index = tuple[Size, ...]
NO_ATTRS = Attrs()


class NestValue:
    """A scalar. `free` are the axes that it varies along."""

    __slots__ = ("args", "dtype", "free")

    def __init__(
        self, dtype: np.dtype, args: tuple[NestValue, ...], free: Iterable[Axis] = ()
    ) -> None:
        self.dtype, self.args = dtype, args
        self.free: frozenset[Axis] = frozenset(free).union(*[arg.free for arg in args])


class Constant(NestValue):
    __slots__ = ("value",)

    def __init__(self, value: Tensor) -> None:
        super().__init__(value.type.dtype, ())
        self.value = value


class Apply(NestValue):
    __slots__ = ("attrs", "name")

    def __init__(
        self, name: str, dtype: np.dtype, args: tuple[NestValue, ...], attrs: Attrs
    ) -> None:
        super().__init__(dtype, args)
        self.name, self.attrs = name, attrs


class Indexed(NestValue):
    """A node made of index expressions. Its `args` give the values of their `indirect` symbols."""

    __slots__ = ("guards", "index", "indirect")

    def __init__(
        self, dtype: np.dtype, index: Index, guards: Index, indirect: dict[Symbol, NestValue]
    ) -> None:
        used = sorted(frozenset().union(*map(variables, index + guards)))
        self.index, self.guards = index, guards
        self.indirect = tuple(v for v in used if isinstance(v, Symbol) and v in indirect)
        args = tuple(indirect[symbol] for symbol in self.indirect)
        super().__init__(dtype, args, (v for v in used if isinstance(v, Axis)))


class Position(Indexed):
    """The value of its one index expression, wrapped around to its dtype."""

    __slots__ = ()


class Inside(Indexed):
    """Whether none of its guards is negative."""

    __slots__ = ()


class Access(Indexed):
    """An element of an array in memory. It is not touched where a guard is negative."""

    __slots__ = ("var",)

    def __init__(
        self, var: Var, index: Index, guards: Index, indirect: dict[Symbol, NestValue]
    ) -> None:
        super().__init__(var.type.dtype, index, guards, indirect)
        self.var = var


class Reduce(NestValue):
    """Combines its argument over `axes`; with two arguments, sums their product."""

    __slots__ = ("axes", "combine")

    def __init__(self, combine: str, over: Index, args: tuple[NestValue, ...]) -> None:
        super().__init__(args[0].dtype, args)
        self.combine, self.axes = combine, axis_atoms(over)
        self.free -= set(self.axes)


def reachable(roots: Sequence[NestValue]) -> list[NestValue]:
    found: dict[NestValue, None] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found[node] = None
            pending += node.args
    return list(found)


def axis_atoms(index: Iterable[Size]) -> tuple[Axis, ...]:
    return tuple(v for e in index for v in variables(e) if isinstance(v, Axis))


@dataclass(frozen=True)
class Store:
    target: Access
    value: NestValue
    combine: str | None = None  # with what is there already
    may_collide: bool = False  # two iterations may store to one element, so their order matters


@dataclass(eq=False)
class Nest:
    """`kind` is "map", "reduce", "product" (a packed matrix product), "scan" or "put".

    The domain's first `rank` axes select an element; the rest are reduced.
    """

    op: Op
    kind: str
    domain: Shape
    rank: int
    stores: list[Store]
    nodes: list[NestValue]
    inlined: dict[Var, list[Index]]  # where each inlined producer is evaluated
    memo: dict[Any, Any] = field(default_factory=dict)  # for what is derived from the nest

    @functools.cached_property
    def reads(self) -> list[Access]:
        return [node for node in self.nodes if isinstance(node, Access)]

    @functools.cached_property
    def irregular(self) -> set[Var]:
        """The arrays that it reads by data, or through a floor of an axis."""
        return {
            read.var
            for read in self.reads
            if read.indirect
            or any(
                isinstance(atom, Floor)
                for e in read.index
                if isinstance(e, Expr)
                for atom in e.atoms()
            )
        }

    @functools.cached_property
    def inner_stores(self) -> list[Store]:
        """The stores that vary along the reduced axes."""
        return [s for s in self.stores if any(a.position >= self.rank for a in s.target.free)]

    @functools.cached_property
    def instructions(self) -> int:
        return sum(map(instructions, self.nodes))

    @functools.cached_property
    def indices(self) -> set[Size]:
        """Every index expression that it evaluates."""
        return {e for n in self.nodes if isinstance(n, Indexed) for e in n.index + n.guards}

    @functools.cached_property
    def reduction_depths(self) -> dict[NestValue, int]:
        """For each node, how many reductions at most lie on a path that leads to it."""
        depth: dict[NestValue, int] = {}
        for node in self.nodes:
            below = max([depth.get(arg, 0) for arg in node.args], default=0)
            depth[node] = below + isinstance(node, Reduce)
        return depth

    @property
    def serial_axes(self) -> range:
        """The axes that must be walked whole and in order."""
        if self.kind == "scan":
            return range(self.op.attrs["axis"], self.op.attrs["axis"] + 1)
        return range(len(self.op.operands[2].type.shape) if self.kind == "put" else 0)


def instructions(node: NestValue) -> int:
    if isinstance(node, Apply):
        return work(node.name, tuple(arg.dtype for arg in node.args), node.attrs).instructions
    return int(not isinstance(node, Constant))


# How a primitive is lowered inside a loop nest. Its kind says which of these it needs.
# INDEXING and ELEMENTWISE: `(builder, op, index, guards)` gives one element.
ELEMENTS: OpTable[Callable[[NestBuilder, Op, Index, Index], NestValue]] = OpTable("element rule")
# REDUCTION and PRODUCT: the reduced sizes; one element from `(builder, op, index, over, guards)`.
REDUCED_SHAPES: OpTable[Callable[[Op], Shape]] = OpTable("reduced shape")
REDUCERS: OpTable[Callable[[NestBuilder, Op, Index, Index, Index], NestValue]] = OpTable("reducer")
# SCAN and WRITE: `(builder, op, index)` gives what one iteration stores.
STORES: OpTable[Callable[[NestBuilder, Op, Index], Store]] = OpTable("store rule")

_REDUCING = (Kind.REDUCTION, Kind.PRODUCT)
_NEST_KINDS = {
    Kind.INDEXING: "map",
    Kind.ELEMENTWISE: "map",
    Kind.WRITE: "map",
    Kind.REDUCTION: "reduce",
    Kind.PRODUCT: "product",
    Kind.SCAN: "scan",
}


@REDUCED_SHAPES.register("reduce")
def _reduced_axes(op: Op) -> Shape:
    return tuple(op.operands[0].type.shape[axis] for axis in op.attrs["axes"])


@REDUCED_SHAPES.register("contract", "contract_bytes")
def _summed_labels(op: Op) -> Shape:
    result = contraction_labels(op.attrs["spec"])[2]
    return tuple(n for label, n in label_sizes(op).items() if label not in result)


def reduced_shape(op: Op) -> Shape:
    return REDUCED_SHAPES[op.name](op) if op.kind in _REDUCING else ()


def domain_of(op: Op) -> Shape:
    """The sizes of its loops. A write loops over its second operand, the values that it stores."""
    if op.kind == Kind.WRITE:
        return op.operands[1].type.shape
    return op.result.type.shape + reduced_shape(op)


def build_nest(ops: Sequence[Op], inlined: Callable[[Var], Op | None]) -> Nest:
    """One nest for ops that share a domain. `inlined` gives the op of each inlined value.

    Maps may come before reductions, and are then stored from inside the reductions' loops.
    """
    last, builder = ops[-1], NestBuilder(domain_of(ops[0]), inlined)
    stores = [builder.store(op) for op in ops]
    nest = Nest(
        last,
        "put" if stores[-1].may_collide else _NEST_KINDS[last.kind],
        builder.domain,
        len(builder.domain) - len(reduced_shape(last)),
        stores,
        builder.nodes,
        builder.evaluated,
    )
    # A reduction runs wherever the stores inside it must, even if its value is the same there.
    for store in nest.inner_stores:
        stores[-1].value.free |= {a for a in store.target.free if a.position < nest.rank}
    return nest


def _index_of(node: NestValue) -> Size | None:
    """The node as an index expression, if it is one and too small for a difference to wrap."""
    if node.dtype != I64 or not isinstance(node, Position | Constant):
        return None
    e = node.index[0] if isinstance(node, Position) else int(node.value.array)
    small = all(abs(c) < 1 << 31 for _, c in terms_of(e))
    return e if small and all(v.low is not None for v in variables(e)) else None


class NestBuilder:
    def __init__(self, domain: Shape, inlined: Callable[[Var], Op | None]) -> None:
        self.domain, self.inlined = domain, inlined
        self.nodes: list[NestValue] = []
        self.known: dict[tuple[Var, Index, Index], NestValue] = {}
        self.indirect: dict[Symbol, NestValue] = {}
        self.evaluated: dict[Var, list[Index]] = {}

    def add(self, node: NestValue) -> NestValue:
        self.nodes.append(node)
        return node

    def store(self, op: Op) -> Store:
        index, rank = axes(self.domain), len(op.result.type.shape)
        at = index[:rank]
        if op.kind in (Kind.WRITE, Kind.SCAN):
            return STORES[op.name](self, op, index)
        if op.kind in _REDUCING:
            value = REDUCERS[op.name](self, op, at, index[rank:], ())
        else:
            value = self.known[op.result, at, ()] = self.compute(op, at, ())
        return Store(Access(op.result, at, (), self.indirect), value)

    @STORES.register("update")
    def _update(self, op: Op, index: Index) -> Store:
        value = self.element(op.operands[1], index, ())
        return Store(Access(op.result, op.attrs["map"].index, (), self.indirect), value)

    @STORES.register("put")
    def _put(self, op: Op, index: Index) -> Store:
        at, guards = self.indirect_index(op.operands[0], op.operands[2:], index, ())
        target = Access(op.result, at, guards, self.indirect)
        value = self.element(op.operands[1], index, ())
        return Store(target, value, op.attrs["combine"], may_collide=True)

    @STORES.register("scan")
    def _scan(self, op: Op, index: Index) -> Store:
        value = self.element(op.operands[0], index, ())
        return Store(Access(op.result, index, (), self.indirect), value)

    def element(self, var: Var, index: Index, guards: Index) -> NestValue:
        key = var, index, guards if index else ()
        node = self.known.get(key)
        if node is None:
            op = self.inlined(var)
            if op is None:
                node = self.add(Access(var, index, key[2], self.indirect))
            else:
                self.evaluated.setdefault(var, []).append(index)
                node = self.compute(op, index, key[2])
            self.known[key] = node
        return node

    def compute(self, op: Op, index: Index, guards: Index) -> NestValue:
        if op.kind not in _REDUCING:
            return ELEMENTS[op.name](self, op, index, guards)
        # Numbered after every axis that the element varies along, so that equal reductions
        # get equal axes wherever they are reached from.
        outer = Indexed(I64, index, guards, self.indirect).free
        start = max([len(self.domain), *(axis.position + 1 for axis in outer)])
        over = axes((1,) * start + reduced_shape(op))[start:]
        return REDUCERS[op.name](self, op, index, over, guards)

    @ELEMENTS.register("view")
    def _view(self, op: Op, index: Index, guards: Index) -> NestValue:
        return self.element(op.operands[0], op.attrs["map"].at(index), guards)

    @ELEMENTS.register("constant")
    def _constant(self, op: Op, index: Index, guards: Index) -> NestValue:
        return self.add(Constant(op.attrs["value"]))

    @ELEMENTS.register("iota")
    def _iota(self, op: Op, index: Index, guards: Index) -> NestValue:
        return self.add(Position(I64, op.attrs["map"].at(index), (), self.indirect))

    @ELEMENTS.register("pad")
    def _pad(self, op: Op, index: Index, guards: Index) -> NestValue:
        x, fill = op.operands
        at = op.attrs["map"].at(index)
        ends = tuple(e for i, n in zip(at, x.type.shape, strict=True) for e in (i, n - 1 - i))
        return self.guarded(x, at, guards, ends, self.element(fill, (), ()))

    @ELEMENTS.register("gather")
    def _gather(self, op: Op, index: Index, guards: Index) -> NestValue:
        at, ends = self.indirect_index(op.operands[0], op.operands[1:], index, guards)
        zero = self.add(Constant(Tensor(np.zeros((), op.result.type.dtype))))
        return self.guarded(op.operands[0], at, guards, ends, zero)

    @ELEMENTS.register("contract")
    def _outer_product(self, op: Op, index: Index, guards: Index) -> NestValue:
        factors = self._factors(op, index, guards)
        return self.add(Apply("multiply", factors[0].dtype, factors, NO_ATTRS))

    @ELEMENTS.register(Family.ELEMENTWISE)
    def _elementwise(self, op: Op, index: Index, guards: Index) -> NestValue:
        dtype = op.result.type.dtype
        args = [self.element(v, index if v.type.shape else (), guards) for v in op.operands]
        return self.add(self.of_indices(op, args) or Apply(op.name, dtype, tuple(args), op.attrs))

    def of_indices(self, op: Op, args: Sequence[NestValue]) -> NestValue | None:
        """Indices that are narrowed or compared stay index expressions, in narrow lanes."""
        known = [e for e in map(_index_of, args) if e is not None]
        if len(known) < len(args) or not any(isinstance(arg, Position) for arg in args):
            return None
        if op.name == "cast" and op.result.type.dtype.kind in "iu":
            return Position(op.result.type.dtype, (*known,), (), self.indirect)
        gap = known[-1] - known[0]
        tests = {"less": (gap - 1,), "less_equal": (gap,), "equal": (gap, -gap)}
        return Inside(BOOL, (), tests[op.name], self.indirect) if op.name in tests else None

    def guarded(
        self, x: Var, index: Index, guards: Index, ends: Index, fill: NestValue
    ) -> NestValue:
        """The element of `x` where none of `ends` is negative, and `fill` elsewhere."""
        if any(nonnegative(-e - 1) for e in ends):
            return fill
        ends = tuple(e for e in ends if not nonnegative(e))
        value = self.element(x, index, tuple(dict.fromkeys(guards + ends)))
        if not ends:
            return value
        inside = self.add(Inside(BOOL, (), ends, self.indirect))
        return self.add(Apply("select", value.dtype, (inside, value, fill), NO_ATTRS))

    def indirect_index(
        self, x: Var, indices: Sequence[Var], index: Index, guards: Index
    ) -> tuple[Index, Index]:
        """Where a gather or scatter meets `x`, and the guards that hold unless `x` is empty."""
        rank, leading = len(indices[0].type.shape), []
        for var, n in zip(indices, x.type.shape, strict=False):
            node = self.element(var, index[:rank], guards)
            symbol = Symbol(f"@{len(self.indirect)}", 0, n - 1, 0)
            self.indirect[symbol] = node
            leading.append(symbol.expr)
        ends = tuple(n - 1 for n in x.type.shape[: len(indices)] if not nonnegative(n - 1))
        return (*leading, *index[rank:]), ends

    @REDUCERS.register("reduce")
    def _reduce(self, op: Op, index: Index, over: Index, guards: Index) -> NestValue:
        kept, reduced = iter(index), iter(over)
        rank = len(index) + len(over)
        at = tuple(next(reduced if i in op.attrs["axes"] else kept) for i in range(rank))
        body = self.element(op.operands[0], at, guards)
        return self.add(Reduce(op.attrs["combine"], over, (body,)))

    @REDUCERS.register("contract")
    def _contract(self, op: Op, index: Index, over: Index, guards: Index) -> NestValue:
        return self.add(Reduce("add", over, self._factors(op, index + over, guards)))

    @REDUCERS.register("contract_bytes")
    def _contract_bytes(self, op: Op, index: Index, over: Index, guards: Index) -> NestValue:
        words = self._factors(op, index + over, guards)
        dots = self.add(Apply("dot_bytes", op.result.type.dtype, words, NO_ATTRS))
        return self.add(Reduce("add", over, (dots,)))

    def _factors(self, op: Op, index: Index, guards: Index) -> tuple[NestValue, ...]:
        """`index` runs over the result's labels, and then over the summed ones."""
        *operands, result = contraction_labels(op.attrs["spec"])
        summed = [label for label in label_sizes(op) if label not in result]
        at_label = dict(zip([*result, *summed], index, strict=True))
        return tuple(
            self.element(var, tuple(at_label[label] for label in labels), guards)
            for var, labels in zip(op.operands, operands, strict=True)
        )
