"""Joining arrays, and splitting one."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.composite import composite
from saturate.ir.elementwise import result_type
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import as_dtype
from saturate.ir.value import Value
from saturate.ops.numpy import shapes
from saturate.ops.numpy.registry import array, as_axis, provides
from saturate.ops.numpy.sizes import (
    as_items,
    conform,
    is_sequence,
    least,
    require_equal,
    resized,
    shown,
)
from saturate.ops.numpy.slicing import along, narrow, stretch


@composite
def concatenate(arrays: Sequence[Value], axis: int = 0) -> Value:
    """Join arrays of one dtype whose sizes along the other axes are the same."""
    ends = list(itertools.accumulate(a.shape[axis] for a in arrays))
    result = primitives.empty(resized(arrays[0].shape, axis, ends[-1]), arrays[0].dtype)
    for a, end in zip(arrays, ends, strict=True):
        if (n := a.shape[axis]) != 0:
            result = primitives.update(result, a, stretch(result.shape, axis, end - n, n))
    return result


@composite
def stack(arrays: Sequence[Value], axis: int = 0) -> Value:
    """Join arrays along a new axis."""
    arrays = _alike(arrays)
    shape = arrays[0].shape
    axis = as_axis(axis, len(shape) + 1)
    result = primitives.empty((*shape[:axis], len(arrays), *shape[axis:]), arrays[0].dtype)
    for i, a in enumerate(arrays):
        layer = IndexMap(shape, (*axes(shape)[:axis], i, *axes(shape)[axis:]))
        result = primitives.update(result, a, layer)
    return result


def _promoted(arrays: Any, dtype: Any, casting: Any) -> list[Value]:
    values = [array(a) for a in arrays]
    if not values:
        raise ValueError("need at least one array to join")
    dtype = result_type(*values) if dtype is None else as_dtype(dtype)
    for value in values:
        if not np.can_cast(value.dtype, dtype, casting):
            raise TypeError(
                f"Cannot cast array data from {value.dtype!r} to {dtype!r}"
                f" according to the rule {casting!r}"
            )
    return [value.astype(dtype) for value in values]


def _alike(arrays: Any, dtype: Any = None, casting: str = "same_kind") -> list[Value]:
    values = _promoted(arrays, dtype, casting)
    problem = "all input arrays must have the same shape"
    return [conform(value, values[0].shape, problem) for value in values]


@provides(np.concatenate)
def join(
    arrays: Any,
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Value:
    if axis is None and dtype is None and len(arrays):
        dtype = result_type(*arrays)  # the one case in which a Python scalar can be among them
        arrays = [array(a).astype(dtype) for a in arrays]
    values = _promoted(arrays, dtype, casting)
    if axis is None:
        values, axis = [shapes.ravel(value) for value in values], 0
    first = values[0]
    if not first.ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    if any(value.ndim != first.ndim for value in values):
        raise ValueError("all the input arrays must have same number of dimensions")
    axis = as_axis(axis, first.ndim)
    problem = (
        "all the input array dimensions except for the concatenation axis must match exactly,"
        f" but the shapes are {' '.join(dict.fromkeys(shown(value.shape) for value in values))}"
    )
    parts = [conform(x, resized(first.shape, axis, x.shape[axis]), problem) for x in values]
    return concatenate(parts, axis)


@provides(np.stack)
def join_on_new_axis(
    arrays: Any, axis: int = 0, out: None = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Value:
    values = _alike(arrays, dtype, casting)
    return stack(values, as_axis(axis, values[0].ndim + 1))


@provides(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Value:
    return join([shapes.atleast_2d(a) for a in tup], 0, dtype=dtype, casting=casting)


@provides(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Value:
    values = [shapes.atleast_1d(a) for a in tup]
    return join(values, int(bool(values) and values[0].ndim > 1), dtype=dtype, casting=casting)


@provides(np.dstack)
def dstack(tup: Any) -> Value:
    return join([shapes.atleast_3d(a) for a in tup], 2)


@provides(np.column_stack)
def column_stack(tup: Any) -> Value:
    return join([a if a.ndim > 1 else shapes.with_rank(a, 2).T for a in map(array, tup)], 1)


@provides(np.append)
def append(arr: Value, values: Value, axis: int | None = None) -> Value:
    return join([arr, values], axis)


@provides(np.block)
def block(arrays: Any) -> Value:
    def measure(tree: Any) -> tuple[int, int]:
        """The depth of the lists, and the greatest rank among their leaves."""
        if isinstance(tree, tuple):
            raise TypeError("only lists can be used to arrange blocks, not tuples")
        if not isinstance(tree, list):
            return 0, array(tree).ndim
        if not tree:
            raise ValueError("a list of blocks cannot be empty")
        depths, ranks = zip(*map(measure, tree), strict=True)
        if len(set(depths)) > 1:
            raise ValueError("List depths are mismatched")
        return depths[0] + 1, max(ranks)

    def leaves(tree: Any) -> list[Value]:
        return (
            [x for item in tree for x in leaves(item)] if isinstance(tree, list) else [array(tree)]
        )

    def assemble(tree: Any, level: int) -> Value:
        if not level:
            return shapes.with_rank(array(tree), max(depth, rank)).astype(dtype)
        return join([assemble(item, level - 1) for item in tree], -level)

    (depth, rank), dtype = measure(arrays), result_type(*leaves(arrays))
    return assemble(arrays, depth)


@provides(np.array_split)
def array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    axis = as_axis(axis, ary.ndim)
    if is_sequence(indices_or_sections):
        cuts = [None, *as_items(indices_or_sections), None]
        return [along(ary, axis, slice(*ends)) for ends in itertools.pairwise(cuts)]
    if (sections := operator.index(indices_or_sections)) <= 0:
        raise ValueError("number sections must be larger than 0.")
    each, extra = expr.floor_div(ary.shape[axis], sections), ary.shape[axis] % sections
    starts = [i * each + least(i, extra) for i in range(sections + 1)]
    return [narrow(ary, axis, start, stop - start) for start, stop in itertools.pairwise(starts)]


@provides(np.split)
def split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if is_sequence(indices_or_sections) or (sections := operator.index(indices_or_sections)) < 0:
        return array_split(ary, indices_or_sections, axis)
    axis = as_axis(axis, ary.ndim)
    each = ary.shape[axis] // sections
    problem = "array split does not result in an equal division"
    require_equal(each * sections, ary.shape[axis], problem)
    return [narrow(ary, axis, i * each, each) for i in range(sections)]


def _split_of_rank(ary: Value, indices_or_sections: Any, axis: int, rank: int) -> list[Value]:
    if ary.ndim < rank:
        raise ValueError(f"this split only works on arrays of {rank} or more dimensions")
    return split(ary, indices_or_sections, axis)


@provides(np.hsplit)
def hsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split_of_rank(ary, indices_or_sections, int(ary.ndim > 1), 1)


@provides(np.vsplit)
def vsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split_of_rank(ary, indices_or_sections, 0, 2)


@provides(np.dsplit)
def dsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split_of_rank(ary, indices_or_sections, 2, 3)


@provides(np.unstack)
def unstack(x: Value, *, axis: int = 0) -> tuple[Value, ...]:
    axis = as_axis(axis, x.ndim)
    return tuple(along(x, axis, i) for i in range(x.shape[axis]))
