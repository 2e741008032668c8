"""Cuts a nest where its padding, clamps and joins change case, so that each piece is plain.

`pad(x)[i]` tests every index, and an edge or a wrap-around gathers its elements one at a time. Over
the interior of the axis the tests are settled and the loads are dense.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from saturate.ir.expr import (
    Axis,
    Expr,
    Floor,
    Min,
    Size,
    floor_div,
    hint,
    limits,
    nonnegative,
    product,
    split,
    substitute,
    variables,
)
from saturate.ir.index import axes
from saturate.ir.types import Tensor
from saturate.plan.nests.nest import (
    Access,
    Apply,
    Constant,
    Indexed,
    Inside,
    Nest,
    NestValue,
    Reduce,
    Store,
    axis_atoms,
)

MOST_PIECES = 7
LONG = 24  # elements in a row, below which a loop gains nothing from being plain
SHORT_AXIS = 4  # up to this length, the last axis becomes one statement for each position
LEAST_ELEMENTS = 256  # in a nest, to repay compiling it several times


class Piece(NamedTuple):
    """`nest` computes the elements from `start` on, along the axis at `position`."""

    nest: Nest
    position: int
    start: Size
    extent: Size


def pieces(nest: Nest) -> tuple[Piece, ...]:
    """The parts to cut the nest into; none if it is best left whole."""
    if "pieces" not in nest.memo:
        nest.memo["pieces"] = tuple(_pieces(nest))
    return nest.memo["pieces"]


def _pieces(nest: Nest) -> Sequence[Piece]:
    if nest.kind not in ("map", "reduce") or hint(product(nest.domain)) < LEAST_ELEMENTS:
        return ()
    if nest.inner_stores:  # they need the reduction's loops, which a plain piece may do without
        return ()
    tested = frozenset().union(*map(variables, _conditions(nest)))
    inner = 1
    for axis in reversed(axis_atoms(axes(nest.domain)[: nest.rank])):
        n = axis.extent
        if axis in tested:
            if inner == 1 and nest.kind == "map" and isinstance(n, int) and n <= SHORT_AXIS:
                return [_written_out(nest, axis, n)]
            found = _cut(nest, axis, 0, n, LONG / inner, 2)
            if 1 < len(found) <= MOST_PIECES:
                return found
        inner *= max(hint(n), 1)
        if inner >= LONG:
            break
    return ()


def _cut(nest: Nest, axis: Axis, start: Size, end: Size, long: float, depth: int) -> list[Piece]:
    """A clamp of a clamp shows its second case only once the first is settled, hence `depth`."""
    piece = _between(nest, axis, start, end)
    if hint(end - start) < long or not depth:
        return [piece]
    own, cuts = Axis(axis.position, end - start), [start]
    turns = {turn + start for e in _conditions(piece.nest) for turn in _turns(e, own)}
    for turn in sorted(turns, key=lambda e: (hint(e), str(e))):
        inside = hint(cuts[-1]) < hint(turn) < hint(end)
        if inside and nonnegative(turn - cuts[-1]) and nonnegative(end - turn):
            cuts.append(turn)
    cuts.append(end)
    spans = [span for span in itertools.pairwise(cuts) if hint(span[1] - span[0]) >= long]
    if not 0 < len(spans) <= MOST_PIECES or len(cuts) == 2:
        return [piece]
    kept = [cut for cut in cuts if cut in (start, end) or any(cut in span for span in spans)]
    return [p for a, b in itertools.pairwise(kept) for p in _cut(nest, axis, a, b, long, depth - 1)]


def _conditions(nest: Nest) -> Iterator[Size]:
    """The expressions whose signs decide what the nest does."""
    for node in nest.nodes:
        if isinstance(node, Indexed) and not node.indirect:
            yield from node.guards
            for e in node.index + node.guards:
                yield from _cases(e)


def _cases(e: Size | None) -> Iterator[Size]:
    for atom in e.atoms() if isinstance(e, Expr) else ():
        if isinstance(atom, Min):
            yield atom.left - atom.right
        elif isinstance(atom, Floor):
            low, high = limits(atom.expr)
            if low is not None and high is not None and high - low <= 2:
                yield from (atom.dividend - k * atom.divisor for k in range(low + 1, high + 1))
        if isinstance(atom, Min | Floor):
            for part in atom.parts:
                yield from _cases(part)


def _turns(e: Size, axis: Axis) -> list[Size]:
    """Where along `axis` the sign of `e` starts to change, and where it has, for all other axes."""
    step, rest = split(e, axis)
    if not isinstance(step, int) or not step:
        return []
    ends = [rest, rest]
    for other in (v for v in variables(rest) if isinstance(v, Axis)):
        slope, others = split(rest, other)
        if not isinstance(slope, int) or other in variables(others):
            return []
        far = [0, other.extent - 1][:: 1 if slope > 0 else -1]
        ends = [substitute(end, {other: at}) for end, at in zip(ends, far, strict=True)]
    return [-floor_div(end, step) if step > 0 else floor_div(end, -step) + 1 for end in ends]


def _between(nest: Nest, axis: Axis, start: Size, end: Size) -> Piece:
    if end - start != axis.extent:
        nest = _rebuilt(nest, axis, end - start, [start])
    return Piece(nest, axis.position, start, end - start)


def _written_out(nest: Nest, axis: Axis, n: int) -> Piece:
    return Piece(_rebuilt(nest, axis, 1, range(n)), axis.position, 0, n)


def _rebuilt(nest: Nest, axis: Axis, extent: Size, starts: Sequence[Size]) -> Nest:
    """The nest with `axis` shortened to `extent`, and its stores repeated from each start."""
    domain = (*nest.domain[: axis.position], extent, *nest.domain[axis.position + 1 :])
    stores = []
    for start in starts:
        settle = _Settling(axis, axes(domain)[axis.position] + start)
        for store in nest.stores:
            target = settle.node(store.target)
            assert isinstance(target, Access)
            stores.append(Store(target, settle.node(store.value), store.combine, store.may_collide))
    nodes = _in_order([node for store in stores for node in (store.value, *store.target.args)])
    return Nest(nest.op, nest.kind, domain, nest.rank, stores, nodes, nest.inlined)


def _in_order(roots: Sequence[NestValue]) -> list[NestValue]:
    found: dict[NestValue, None] = {}

    def visit(node: NestValue) -> None:
        if node not in found:
            for arg in node.args:
                visit(arg)
            found[node] = None

    for root in roots:
        visit(root)
    return list(found)


def _constant(value: bool | int, dtype: np.dtype) -> Constant:
    return Constant(Tensor(np.asarray(value, dtype)))


@dataclasses.dataclass
class _Settling:
    """Puts `value` for `axis` in a nest's nodes, and folds the tests that this settles."""

    axis: Axis
    value: Size
    done: dict[NestValue, NestValue] = dataclasses.field(default_factory=dict)

    def node(self, node: NestValue) -> NestValue:
        if self.axis not in node.free:
            return node
        if node not in self.done:
            self.done[node] = self.indexed(node) if isinstance(node, Indexed) else self.other(node)
        return self.done[node]

    def indexed(self, node: Indexed) -> NestValue:
        index, guards = (
            tuple(substitute(e, {self.axis: self.value}) for e in given)
            for given in (node.index, node.guards)
        )
        if any(nonnegative(-e - 1) for e in guards):
            return _constant(0, node.dtype)
        guards = tuple(e for e in guards if not nonnegative(e))
        if isinstance(node, Inside) and not guards:
            return _constant(True, node.dtype)
        indirect = dict(zip(node.indirect, map(self.node, node.args), strict=True))
        if isinstance(node, Access):
            return Access(node.var, index, guards, indirect)
        return type(node)(node.dtype, index, guards, indirect)

    def other(self, node: NestValue) -> NestValue:
        if isinstance(node, Reduce):
            over = tuple(axis.expr for axis in node.axes)
            return Reduce(node.combine, over, tuple(map(self.node, node.args)))
        assert isinstance(node, Apply)
        if node.name == "select" and isinstance(test := self.node(node.args[0]), Constant):
            return self.node(node.args[1 if test.value.array else 2])
        new = Apply(node.name, node.dtype, tuple(map(self.node, node.args)), node.attrs)
        if node.dtype.kind == "b" and node.name in ("bitwise_and", "bitwise_or"):
            for known, other in new.args, new.args[::-1]:
                if isinstance(known, Constant):
                    return other if known.value.array == (node.name == "bitwise_and") else known
        return new
