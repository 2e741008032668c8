"""A reduction that needs another over the same array, in one pass: by blocks that are merged.

Each block is reduced around a value of its own while it is in the cache, and the result is then
moved to the value that was asked for. That is more arithmetic, so it pays only once it is fused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.primitives import LABELS
from saturate.ir.value import Value, as_value
from saturate.ops.routines.solving import only_where
from saturate.rewrites.labels import Labelled, arranged, fresh, operands, unbroadcast, without
from saturate.rewrites.patterns import Axes, Combiner, Spec, Spread, contract, reduce
from saturate.rewrites.rule import THRIFTY, require, rule, worthwhile

# In bytes. A second pass over less than the first finds it in a cache, and the second is so
# short that the next block is fetched while this one is worked on.
_LONG, _BLOCK = 1 << 23, 1 << 12
_LEAST_TERMS = 64  # of a block's reduction, so that what is kept of the blocks is small
_SAMPLE = 32  # elements, whose mean is well within one deviation of the true mean
_LONG_ROW, _KEYS = 4096, 512  # of attention, whose rows are many and are multiplied in tiles


class _Cut(NamedTuple):
    """One axis as a `number` of blocks of `length`, and then a rest."""

    axis: int
    number: Size
    length: int

    def blocks(self, x: Value, axis: int | None = None) -> Value:
        at = self.axis if axis is None else axis
        shape = (*x.shape[:at], self.number, self.length, *x.shape[at + 1 :])
        here = axes(shape)
        index = (*here[:at], here[at] * self.length + here[at + 1], *here[at + 2 :])
        return primitives.view(x, IndexMap(shape, index))

    def rest(self, x: Value, axis: int | None = None) -> Value:
        at, start = self.axis if axis is None else axis, self.number * self.length
        shape = (*x.shape[:at], x.shape[at] - start, *x.shape[at + 1 :])
        here = axes(shape)
        return primitives.view(x, IndexMap(shape, (*here[:at], here[at] + start, *here[at + 1 :])))

    def within(self, over: Axes) -> list[int]:
        """The axes that are reduced in each block."""
        return [i + 1 for i in over]


def _cut(x: Value, over: Axes, wanted: int | None = None) -> _Cut:
    """The first reduced axis, in blocks that divide it if some of a good length do."""
    require(over)
    axis, n = over[0], x.shape[over[0]]
    row = expr.hint(expr.product(x.shape[axis + 1 :])) * x.dtype.itemsize
    others = expr.hint(expr.product(x.shape[i] for i in over[1:]))
    wanted = wanted or max(_BLOCK // row, -(-_LEAST_TERMS // max(others, 1)), 2)
    worthwhile(expr.hint(n) >= 4 * wanted)
    if not THRIFTY.get():  # the property test has only small arrays
        wanted = 2
    even = (k for k in range(wanted, 2 * wanted) if isinstance(n, int) and n % k == 0)
    length = next(even, wanted)
    require(n // length != 0)
    return _Cut(axis, n // length, length)


def _is_long(x: Value, over: Axes) -> bool:
    return bool(over) and expr.hint(expr.product(x.shape[over[0] :])) * x.dtype.itemsize > _LONG


def _is_attention(x: Value, over: Axes) -> bool:
    long = over == (x.ndim - 1,) and expr.hint(x.shape[-1]) >= _LONG_ROW
    return long and expr.hint(x.size) * x.dtype.itemsize > 8 * _LONG


def _usual_cut(x: Value, over: Axes) -> tuple[_Cut, Axes, Axes]:
    """With the axes that are reduced by blocks, and those that are reduced afterwards."""
    worthwhile(_is_long(x, over) or _is_attention(x, over))
    if not _is_long(x, over):
        return _cut(x, over, _KEYS), over, ()
    rows_are_long = expr.hint(x.shape[over[-1]]) * x.dtype.itemsize >= 8 * _BLOCK
    at = -1 if rows_are_long and over[-1] == x.ndim - 1 else 0
    return _cut(x, over[at:]), over[at:], over[:at]


def _finished(x: Value, combine: str, over: Axes) -> Value:
    return primitives.reduce(x, combine, over) if over else x


def _spread_over(each: Value, shape: tuple[Size, ...], over: Sequence[int]) -> Value:
    """A result of reducing over some axes, with those axes again."""
    index = tuple(e for at, e in enumerate(axes(shape)) if at not in over)
    return primitives.view(each, IndexMap(shape, index))


def _by_blocks(
    x: Value, centre: Spread, over: Axes, merged: Callable[..., Value], plain: Callable[..., Value]
) -> Value:
    """`merged(blocks, axes, centre)` gives each block's sum of `plain(x - centre)`."""
    require(x.dtype in (np.float32, np.float64) and x.ndim)
    labels = LABELS[: x.ndim]
    out, small = without(labels, [labels[i] for i in over]), unbroadcast(centre, labels)
    require(not without(small.labels, out))
    cut, over, later = _usual_cut(x, over)
    sizes = dict(zip(labels, x.shape, strict=True))
    kept = without(labels, [labels[i] for i in over[1:]])
    each = arranged(small, kept, sizes | {labels[cut.axis]: cut.number})
    total = primitives.reduce(merged(cut.blocks(x), cut.within(over), each), "add", [cut.axis])
    rest = cut.rest(x)
    if 0 not in rest.shape:
        around = arranged(small, labels, dict(zip(labels, rest.shape, strict=True)))
        total = total + primitives.reduce(plain(rest - around), "add", over)
    return _finished(total, "add", later)


@rule("exact", lambda x, combine, over: reduce(x, combine, over), fusing=True)
def reduce_by_blocks(x: Value, combine: Combiner, over: Axes) -> Value:
    """x.max() = max(x.reshape(-1, k).max(1)), which shares what another rule keeps of the blocks"""
    require(combine == "maximum" and x.dtype.kind == "f")
    cut, over, later = _usual_cut(x, over)
    each = primitives.reduce(cut.blocks(x), combine, cut.within(over))
    total, rest = primitives.reduce(each, combine, [cut.axis]), cut.rest(x)
    if 0 not in rest.shape:
        total = np.maximum(total, primitives.reduce(rest, combine, over))
    return _finished(total, combine, later)


@rule(
    "reorders",
    lambda x, c, over: reduce((d := x - c) * d, "add", over),
    stable=True,
    fusing=True,
)
def squares_around_a_sample(x: Value, c: Spread, over: Axes) -> Value:
    """sum((x - c)**2) = sum((x - m)**2) + (m - c) * (n * (m - c) + 2 * sum(x - m)), m near c"""
    require(x.dtype in (np.float32, np.float64) and over)
    worthwhile(_is_long(x, over) and expr.hint(x.shape[over[0]]) >= 16 * _SAMPLE)
    require(all(expr.nonnegative(x.shape[i] - 1) for i in over))
    labels = LABELS[: x.ndim]
    out, centre = without(labels, [labels[i] for i in over]), unbroadcast(c, labels)
    require(not without(centre.labels, out))
    axis, taken = over[0], _SAMPLE if THRIFTY.get() else 2
    shape = tuple(taken if i == axis else 1 if i in over else n for i, n in enumerate(x.shape))
    step = (x.shape[axis] - 1) // (taken - 1)
    index = tuple(e * step if i == axis else e for i, e in enumerate(axes(shape)))
    sample = primitives.view(x, IndexMap(shape, index))
    first = primitives.reduce(
        sample, "minimum", over
    )  # from there, equal numbers have an exact mean
    middle = (
        first + primitives.reduce(sample - _spread_over(first, shape, over), "add", over) / taken
    )
    near = x - _spread_over(middle, x.shape, over)
    squares, left = (primitives.reduce(y, "add", over) for y in (near * near, near))
    count = as_value(expr.product(x.shape[i] for i in over)).astype(x.dtype)
    gap = middle - arranged(centre, out, Labelled(x, labels).sizes)
    total = squares + gap * (count * gap + 2 * left)
    return only_where(squares <= 4 * total, total)  # or the sample has misled, and this cancels


def _around_own_maximum(blocks: Value, within: list[int], centre: Value) -> tuple[Value, Value]:
    """`exp(blocks - centre)` as its two factors: one for each element, and one for each block."""
    most = np.finfo(blocks.dtype).max
    top = np.minimum(np.maximum(primitives.reduce(blocks, "maximum", within), -most), most)
    return np.exp(blocks - _spread_over(top, blocks.shape, within)), np.exp(top - centre)  # type: ignore[return-value]


@rule("reorders", lambda x, c, over: reduce(np.exp(x - c), "add", over), stable=True, fusing=True)
def exponentials_by_blocks(x: Value, c: Spread, over: Axes) -> Value:
    """sum(exp(x - c)) = the sum over blocks of exp(m - c) * sum(exp(x - m)), with their maxima m"""

    def merged(blocks: Value, within: list[int], centre: Value) -> Value:
        each, scale = _around_own_maximum(blocks, within, centre)
        return primitives.reduce(each, "add", within) * scale

    return _by_blocks(x, c, over, merged, np.exp)


@rule("reorders", lambda x, c, v, spec: contract(np.exp(x - c), v, spec), stable=True, fusing=True)
def attention_by_blocks(x: Value, c: Spread, v: Value, spec: Spec) -> Value:
    """exp(S - c) @ V = the sum over blocks of exp(m - c) * (exp(S - m) @ V), with their maxima m"""
    scores, values, out = operands(x, v, spec)
    summed = without(scores.labels, out)
    require(x.dtype in (np.float32, np.float64) and len(summed) == 1)
    small = unbroadcast(c, scores.labels)
    require(summed not in small.labels)
    over, along = (scores.labels.index(summed),), values.labels.index(summed)
    worthwhile(_is_attention(x, over))
    cut, block = _cut(x, over, _KEYS), next(fresh(spec, 1))
    sizes = scores.sizes | values.sizes | {block: cut.number}
    kept = scores.labels.replace(summed, block)
    each, scale = _around_own_maximum(cut.blocks(x), cut.within(over), arranged(small, kept, sizes))
    left, right = (y.labels.replace(summed, block + summed) for y in (scores, values))
    parts = primitives.contract(each, cut.blocks(v, along), f"{left},{right}->{block}{out}")
    total = primitives.reduce(
        parts * arranged(Labelled(scale, kept), block + out, sizes), "add", [0]
    )
    rest = cut.rest(x)
    if 0 in rest.shape:
        return total
    around = arranged(small, scores.labels, Labelled(rest, scores.labels).sizes)
    return total + primitives.contract(np.exp(rest - around), cut.rest(v, along), spec)  # type: ignore[arg-type]
