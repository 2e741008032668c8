"""Sorts that need not be finished, comparisons that a sort saves, and windows that overlap."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.builder import emit
from saturate.ir.expr import Axis, Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.primitives import LABELS
from saturate.ir.types import I64, is_plain_real
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.reductions import argmax, argmin
from saturate.ops.numpy.searching import bisect
from saturate.ops.numpy.slicing import positions
from saturate.ops.routines.order import mask_positions, selected_ranks, sorted_rows
from saturate.rewrites.labels import Labelled, arranged, moving, size, unbroadcast, without
from saturate.rewrites.patterns import (
    Axes,
    Combiner,
    DType,
    Flag,
    Function,
    Mask,
    Spread,
    cast,
    reduce,
    view,
)
from saturate.rewrites.rule import THRIFTY, require, rule, worthwhile

_MANY = 256  # samples and keys, from which a sort and a search beat comparing all pairs
_BLOCK_BYTES = 2048  # long enough to hide the combining of a vector's lanes
_RUN = 8  # neighbours that are combined once, for all the windows that hold them


def _span(e: Size, shape: tuple[Size, ...]) -> tuple[Size, Size]:
    """The least and the greatest value of an affine index."""
    low: Size = 0
    high: Size = 0
    for axis in moving([e]):
        step, e = expr.split(e, Axis(axis, shape[axis]))
        require(isinstance(step, int))
        reach = step * (shape[axis] - 1)
        low, high = (low + reach, high) if step < 0 else (low, high + reach)
    require(not moving([e]))
    return e + low, e + high


@rule(
    "exact",
    lambda x, stable, indices, f: view(emit("sorted_rows", x, stable=stable, indices=indices), f),
)
def select_instead_of_sorting(x: Value, stable: Flag, indices: Flag, f: IndexMap) -> Value:
    """sort(x)[i:j] sorts only the elements near those ranks"""
    require(is_plain_real(x.dtype))
    low, high = _span(f.index[-1], f.shape)
    require(all(map(expr.nonnegative, (low, high - low, x.shape[-1] - 1 - high))))
    worthwhile(4 * expr.hint(high - low + 1) <= expr.hint(x.shape[-1]))
    part = selected_ranks(x, start=low, count=high - low + 1, stable=stable, indices=indices)
    return primitives.view(part, IndexMap(f.shape, (*f.index[:-1], f.index[-1] - low)))


@rule("exact", lambda op, p, q, dtype, over: reduce(cast(op(p, q), dtype), "add", over))
def count_by_sorting(op: Function, p: Spread, q: Spread, dtype: DType, over: Axes) -> Value:
    """(samples <= keys[:, None]).sum(1) = searchsorted(sort(samples), keys, "right")"""
    require(op.name in ("less", "less_equal") and not op.flipped)
    require(p.map and q.map and p.map.shape == q.map.shape)
    require(is_plain_real(p.array.dtype) and dtype.itemsize == 8)
    shape = view(p.array, p.map).shape  # type: ignore[arg-type]
    require(shape)  # one element of an array is a scalar operand
    labels = LABELS[: len(shape)]
    out = without(labels, [labels[i] for i in over])
    left, right = unbroadcast(p, labels), unbroadcast(q, labels)
    below = not without(right.labels, out)  # the samples are on the left
    samples, keys = (left, right) if below else (right, left)
    require(sorted(samples.labels) == sorted(without(labels, out)) and samples.labels)
    require(not without(keys.labels, out) and isinstance(samples.array.size, int))
    worthwhile(min(size(samples.array), size(keys.array)) >= _MANY)
    ordered = sorted_rows(samples.array.ravel(), stable=False, indices=False)
    count = bisect(ordered, keys.array, (op.name == "less_equal") == below)
    count = count if below else (ordered == ordered).sum() - count
    count = scalar.cast(np.where(keys.array == keys.array, count, 0), dtype)
    return arranged(Labelled(count, keys.labels), out, dict(zip(labels, shape, strict=True)))


def _first_true(mask: Value, axis: int | None) -> Value:
    require(mask.dtype == bool and mask.ndim)
    rows = mask.ravel() if axis is None else np.moveaxis(mask, axis, -1)
    worthwhile(expr.hint(rows.shape[-1]) >= _MANY)
    return mask_positions(rows, size=1)[..., 0]


@rule("exact", lambda mask, axis: argmax(mask, axis), lambda mask: argmax(mask, None))
def stop_at_first_true(mask: Mask, axis: int | None = None) -> Value:
    """mask.argmax() stops at the first True"""
    return _first_true(mask, axis)


@rule("exact", lambda mask, axis: argmin(mask, axis), lambda mask: argmin(mask, None))
def stop_at_first_false(mask: Mask, axis: int | None = None) -> Value:
    """mask.argmin() stops at the first False"""
    require(mask.dtype == bool)
    return _first_true(~mask, axis)


def _by_blocks(x: Value, axis: int | None, combine: str, locate: Any) -> Value:
    require(is_plain_real(x.dtype) and x.ndim)
    rows = x.ravel() if axis is None else np.moveaxis(x, axis, -1)
    n, width = rows.shape[-1], _BLOCK_BYTES // x.dtype.itemsize if THRIFTY.get() else 2
    worthwhile(axis in (None, x.ndim - 1) and expr.hint(n) >= 16 * width)
    require(expr.nonnegative(n - width))
    # The last block starts early, and so overlaps the one before it.
    shape = (*rows.shape[:-1], expr.ceil_div(n, width), width)
    *row, block, within = axes(shape)
    blocks = view(rows, IndexMap(shape, (*row, expr.minimum(block * width, n - width) + within)))
    first = locate(reduce(blocks, combine, (rows.ndim,)), rows.ndim - 1)
    start, around = np.minimum(first * width, as_value(n - width, I64)), (*first.shape, width)
    *places, offsets = positions(around)
    found = primitives.gather(rows, [*places, start[..., None] + offsets])
    return start + locate(found, rows.ndim - 1)


@rule("exact", lambda x, axis: argmax(x, axis), lambda x: argmax(x, None))
def argmax_by_blocks(x: Value, axis: int | None = None) -> Value:
    """x.argmax() reads x once: it looks again only in the first block that holds the maximum"""
    return _by_blocks(x, axis, "maximum", argmax)


@rule("exact", lambda x, axis: argmin(x, axis), lambda x: argmin(x, None))
def argmin_by_blocks(x: Value, axis: int | None = None) -> Value:
    """x.argmin() reads x once: it looks again only in the first block that holds the minimum"""
    return _by_blocks(x, axis, "minimum", argmin)


def _sliding(f: IndexMap, over: Axes) -> tuple[int, int, int]:
    """The longest reduced axis that slides, the source's axis that it is on, and its step."""
    found = []
    for along, e in enumerate(f.index):
        used = moving([e])
        alone = (k for k in used if k in over and sum(k in moving([x]) for x in f.index) == 1)
        for k in alone if set(used) - set(over) else ():
            step, rest = expr.split(e, Axis(k, f.shape[k]))
            if type(step) is type(f.shape[k]) is int and step > 0 and k not in moving([rest]):
                found.append((f.shape[k], k, along, step))
    require(found)
    return max(found)[1:]


@rule("exact", lambda x, f, combine, over: reduce(view(x, f), combine, over), tentative=True)
def share_between_windows(x: Value, f: IndexMap, combine: Combiner, over: Axes) -> Value:
    """windows(x, a * b).sum(-1) = windows(windows(x, a).sum(-1), b, step=a).sum(-1)"""
    require(combine != "multiply" or x.dtype.kind != "f")
    k, along, step = _sliding(f, over)
    width = expr.hint(f.shape[k])
    run = (width if width < 2 * _RUN else _RUN) if THRIFTY.get() else 2
    length = x.shape[along] - step * (run - 1)
    require(expr.nonnegative(length))
    shape = (*x.shape[:along], length, *x.shape[along + 1 :], run)
    *here, within = axes(shape)
    here[along] += step * within
    runs = view(x, IndexMap(shape, tuple(here)))
    worthwhile(2 * (size(runs) + size(f) // run) < size(f))

    def part(source: Value, count: int, scale: int, start: int) -> Value:
        domain = (*f.shape[:k], count, *f.shape[k + 1 :])
        position = [e * scale + start if i == k else e for i, e in enumerate(axes(domain))]
        return reduce(view(source, IndexMap(domain, f.at(position))), combine, over)

    total = part(reduce(runs, combine, (x.ndim,)), width // run, run, 0)
    if width % run == 0:
        return total
    return emit(combine, total, part(x, width % run, 1, width - width % run))
