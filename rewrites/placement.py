"""Placement rules: the ways in which processes can share the work of a primitive.

A way concerns one dimension of the mesh. It says that the op, applied to each process's blocks of
operands in these placements, gives blocks of the results in those. An op takes one way for each
dimension, so the rules hold on meshes of any rank.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from saturate.ir import expr
from saturate.ir.distributed.mesh import REDUCTIONS, Partial, Placement, Replicate, Shard
from saturate.ir.expr import Axis, Size
from saturate.ir.primitives import contraction_labels
from saturate.ir.program import Op, Var
from saturate.rewrites.rule import Numerics

WHOLE = Replicate()

Pair = tuple[Sequence[Placement], Sequence[Placement]]  # of the operands, and of the results


class Context(NamedTuple):
    """The op that made each value, and the partial placements that occur in the program."""

    producers: Mapping[Var, Op]
    partials: Sequence[Partial]


@dataclass(frozen=True)
class PlacementRule:
    """`ways` is the guard too: it yields nothing where the rule does not apply.

    `numerics` is its class on floating-point data, or gives that for an op. On integers, which
    wrap around alike in any order, every rule is exact.
    """

    name: str
    ops: tuple[str, ...]
    numerics: Numerics | Callable[[Op], Numerics]
    ways: Callable[[Op, Context], Iterator[Pair]]

    def applies(self, op: Op) -> bool:
        family = "elementwise" if op.definition.elementwise else op.name.partition("_")[0]
        return not self.ops or op.name in self.ops or family in self.ops

    def numerics_of(self, op: Op) -> Numerics:
        if not any(var.type.dtype.kind in "fc" for var in op.results):
            return Numerics.EXACT
        return self.numerics(op) if callable(self.numerics) else self.numerics


PLACEMENT_RULES: list[PlacementRule] = []


def _rule(
    *ops: str, numerics: Numerics | Callable[[Op], Numerics] = Numerics.EXACT
) -> Callable[..., PlacementRule]:
    def register(ways: Callable[[Op, Context], Iterator[Pair]]) -> PlacementRule:
        PLACEMENT_RULES.append(PlacementRule(ways.__name__, ops, numerics, ways))
        return PLACEMENT_RULES[-1]

    return register


def _shape(var: Var) -> tuple[Size, ...]:
    return var.type.shape


def _axes(var: Var) -> range:
    return range(len(var.type.shape))


def axes_read(e: Size) -> list[int]:
    return sorted(v.position for v in expr.variables(e) if isinstance(v, Axis))


def partial_of(combine: str | None, var: Var) -> Partial | None:
    """The placement of results that are still to be combined in this way."""
    if var.type.dtype.kind == "b" and combine not in (None, "bitwise_xor"):
        return Partial("any" if combine in ("add", "maximum", "bitwise_or") else "all")
    return next((Partial(name) for name, how in REDUCTIONS.items() if how == combine), None)


def _regrouping(op: Op) -> Numerics:
    """The class of combining in blocks what a scan or a scatter combines one at a time.

    The terms of a sum stay within that sum, and an extremum can only pick the other zero. But a
    block's product may overflow or vanish where the running one does not, and nothing checks it.
    """
    return Numerics.REAL if op.attrs["combine"] == "multiply" else Numerics.REORDERS


@_rule()
def replicate(op: Op, _: Context) -> Iterator[Pair]:
    """Each process does all of it."""
    yield [WHOLE] * len(op.operands), [WHOLE] * len(op.results)


@_rule("elementwise", "iota", "empty", "reshard")
def split_elements(op: Op, _: Context) -> Iterator[Pair]:
    """f(a, b)[block] = f(a[block], b[block])"""
    for axis in _axes(op.result):
        yield [Shard(axis) if _shape(x) else WHOLE for x in op.operands], [Shard(axis)]


@_rule("add", "subtract", "negative", numerics=Numerics.REAL)
def add_partials(op: Op, context: Context) -> Iterator[Pair]:
    """sum(a) + sum(b) = sum(a + b), over the processes

    This moves the program's own additions, on whose order compensated sums rely, and no self-check
    follows.
    """
    if Partial("sum") in context.partials and op.result.type.dtype.kind != "b":
        yield [Partial("sum")] * len(op.operands), [Partial("sum")]


@_rule("view", "reshard")
def view_partials(op: Op, context: Context) -> Iterator[Pair]:
    """sum(a)[map] = sum(a[map]), and so for every reduction"""
    for partial in context.partials:
        yield [partial], [partial]


@_rule("view", "pad")
def split_view(op: Op, _: Context) -> Iterator[Pair]:
    """x[map][block] = x[map[block]]"""
    for axis in _axes(op.result):
        yield [WHOLE] * len(op.operands), [Shard(axis)]


@_rule("view", "pad")
def view_with_halo(op: Op, _: Context) -> Iterator[Pair]:
    """Each process fetches just the parts of others' blocks that its own result reads."""
    fill = [WHOLE] * (len(op.operands) - 1)
    for axis, index in enumerate(op.attrs["map"].index):
        for along in axes_read(index):
            yield [Shard(axis), *fill], [Shard(along)]
        yield [Shard(axis), *fill], [WHOLE]


@_rule("update")
def split_update(op: Op, _: Context) -> Iterator[Pair]:
    """Each process stores the part of the value that falls in its block, and fetches no more."""
    map = op.attrs["map"]
    for axis, index in enumerate(map.index):
        if isinstance(index, int):
            yield [Shard(axis), WHOLE], [Shard(axis)]
        for along in axes_read(index):
            n = map.shape[along]
            if all(isinstance(x, int) for x in (n, *expr.split(index, Axis(along, n)))):
                yield [Shard(axis), WHOLE], [Shard(axis)]
                yield [Shard(axis), Shard(along)], [Shard(axis)]


@_rule("reduce")
def split_reduction(op: Op, context: Context) -> Iterator[Pair]:
    """Blocks along a kept axis reduce alone. Along a reduced axis they give partial results."""
    over, partial = op.attrs["axes"], partial_of(op.attrs["combine"], op.result)
    for axis in _axes(op.operands[0]):
        if axis not in over:
            yield [Shard(axis)], [Shard(axis - sum(i < axis for i in over))]
        elif partial:
            yield [Shard(axis)], [partial]
    if partial:
        yield [partial], [partial]


@_rule("contract")
def split_contraction(op: Op, _: Context) -> Iterator[Pair]:
    """Each label can be split. A summed one gives partial results."""
    *operands, result = contraction_labels(op.attrs["spec"])
    for label in dict.fromkeys("".join(operands)):
        split = [Shard(labels.index(label)) if label in labels else WHOLE for labels in operands]
        gives = Shard(result.index(label)) if label in result else partial_of("add", op.result)
        assert gives
        yield split, [gives]


@_rule("scan", "sort", "argsort", "partition", "argpartition", "fft")
def split_lines(op: Op, _: Context) -> Iterator[Pair]:
    """An op along one axis treats each line alone."""
    for axis in _axes(op.result):
        if axis != op.attrs["axis"]:
            yield [Shard(axis)], [Shard(axis)]


@_rule("selected_ranks", "mask_positions")
def split_rows(op: Op, _: Context) -> Iterator[Pair]:
    """A routine along the last axis treats each row alone."""
    for axis in _axes(op.result)[:-1]:
        yield [Shard(axis)], [Shard(axis)]


@_rule("places_in_order")
def split_keys(op: Op, _: Context) -> Iterator[Pair]:
    """searchsorted(a, keys)[block] = searchsorted(a, keys[block])"""
    yield [WHOLE, Shard(last := len(_shape(op.result)) - 1)], [Shard(last)]


@_rule("scan", numerics=_regrouping)
def scan_with_carry(op: Op, _: Context) -> Iterator[Pair]:
    """scan(x)[block] = total(earlier blocks) + scan(x[block])"""
    yield [Shard(op.attrs["axis"])], [Shard(op.attrs["axis"])]


@_rule("linalg")
def split_batch(op: Op, _: Context) -> Iterator[Pair]:
    """A stack of matrices is factorized one matrix at a time."""
    if len({len(_shape(x)) for x in op.operands}) == 1:
        for axis in _axes(op.operands[0])[:-2]:
            yield [Shard(axis)] * len(op.operands), [Shard(axis)] * len(op.results)


def _counted_axis(index: Var, context: Context) -> int | None:
    """The axis that an index array counts along, as `np.arange` does, if it does."""
    maps = []
    while (op := context.producers.get(index)) and op.name == "view":
        maps.append(op.attrs["map"])
        index = op.operands[0]
    if op is None or op.name != "iota":
        return None
    map = op.attrs["map"]
    for outer in reversed(maps):
        map = outer.through(map)
    return next((i for i, n in enumerate(map.shape) if map.index[0] == Axis(i, n).expr), None)


def _indexed(table: Var, indices: Sequence[Var], context: Context) -> Iterator[list[Placement]]:
    """Placements of a table, of what is picked from it and of the indices, that line up."""
    count, picks = len(indices), _shape(indices[0])
    for axis in _axes(table)[count:]:
        yield [Shard(axis), Shard(axis - count + len(picks)), *[WHOLE] * count]
    for axis, index in enumerate(indices):
        along = _counted_axis(index, context)
        if along is not None and picks[along] == _shape(table)[axis]:
            yield [Shard(axis), *[Shard(along)] * (count + 1)]


@_rule("gather")
def split_gather(op: Op, context: Context) -> Iterator[Pair]:
    """Split the picks, or an axis that the picks keep or count along."""
    table, *indices = op.operands
    for axis in _axes(indices[0]):
        yield [WHOLE, *[Shard(axis)] * len(indices)], [Shard(axis)]
    for whole, picked, *at in _indexed(table, indices, context):
        yield [whole, *at], [picked]


@_rule("gather")
def gather_from_shards(op: Op, _: Context) -> Iterator[Pair]:
    """Each process picks the rows that it holds, and zeros for the others."""
    count, partial = len(op.operands) - 1, partial_of("add", op.result)
    assert partial
    for axis in range(count):
        yield [Shard(axis), *[WHOLE] * count], [partial]


@_rule("put")
def split_scatter(op: Op, context: Context) -> Iterator[Pair]:
    """Each process stores the picks that fall in its block."""
    table, _, *indices = op.operands
    for placements in _indexed(table, indices, context):
        yield placements, placements[:1]
    for axis in range(len(indices)):
        yield [Shard(axis), *[WHOLE] * (len(indices) + 1)], [Shard(axis)]


@_rule("put", numerics=_regrouping)
def scatter_partials(op: Op, _: Context) -> Iterator[Pair]:
    """Each process combines some of the picks into a table of its own."""
    if partial := partial_of(op.attrs["combine"], op.result):
        for axis in _axes(op.operands[2]):
            yield [partial, *[Shard(axis)] * (len(op.operands) - 1)], [partial]
