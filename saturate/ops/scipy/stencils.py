"""Windows that slide over an extended array, for the filters of `ndimage` and `signal`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.ir import primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value
from saturate.ops.numpy.padding import pad
from saturate.ops.numpy.registry import array, known
from saturate.ops.numpy.sizes import settled
from saturate.ops.scipy.catalog import only_if

# Up to this many weights, each gets a term of its own. More would be slow to compile.
UNROLLED = 27


def plain(x: Any) -> Any:
    """An argument that must be known while tracing, as Python data."""
    x = known(x)
    if isinstance(x, list | tuple):
        return [plain(item) for item in x]
    only_if(x is None or isinstance(x, int | float | str | np.generic | np.ndarray))
    return x.tolist() if isinstance(x, np.generic | np.ndarray) else x


def real_array(x: Any) -> Value:
    x = array(x)
    only_if(x.dtype.kind in "biuf" and x.dtype != np.float16 and x.ndim)
    only_if(all(settled(n - 1) for n in x.shape))
    return x


def fixed_shape(x: Value) -> tuple[int, ...]:
    only_if(all(settled(n - 1) is not None for n in x.shape))
    return tuple(map(operator.index, x.shape))


def extended(x: Value, margins: Sequence[tuple[int, int]], mode: str, fill: Any = 0) -> Value:
    """`np.pad`, as far as one reflection reaches: SciPy's routines differ beyond that."""
    if mode == "constant":
        return pad(x, margins, constant_values=fill)
    for n, margin in zip(x.shape, margins, strict=True):
        only_if(not max(margin) or settled(n - 1 - max(margin)))
    return pad(x, margins, mode)


def _places(x: Value, window: Sequence[int]) -> tuple[Size, ...]:
    return tuple(n - k + 1 for n, k in zip(x.shape, window, strict=True))


def tap(x: Value, window: Sequence[Any], at: Sequence[Any]) -> Value:
    """Element `at` of every window."""
    shape = _places(x, window)
    index = tuple(i + int(k) for i, k in zip(axes(shape), at, strict=True))
    return primitives.view(x, IndexMap(shape, index))


def windows(x: Value, window: Sequence[int]) -> Value:
    """All windows, along new last axes."""
    shape = (*_places(x, window), *window)
    index = tuple(map(operator.add, axes(shape)[: x.ndim], axes(shape)[x.ndim :]))
    return primitives.view(x, IndexMap(shape, index))


def times(x: Value, weight: Any) -> Value:
    return x if not isinstance(weight, Value) and weight == 1 else x * weight


def weighted_sums(x: Value, weights: Value) -> Value:
    """The dot product of the weights with every window. Both have one dtype."""
    window = fixed_shape(weights)
    if math.prod(window) <= UNROLLED:
        terms = (times(tap(x, window, at), known(weights)[at]) for at in np.ndindex(window))
        return functools.reduce(operator.add, terms)
    places = primitives.LABELS[: x.ndim]
    long = [axis for axis, n in enumerate(window) if n > 1]
    taps, sizes = primitives.LABELS[x.ndim : x.ndim + len(long)], [window[axis] for axis in long]
    sliding = windows(x, window).reshape((*_places(x, window), *sizes))
    return primitives.contract(sliding, weights.reshape(sizes), f"{places}{taps},{taps}->{places}")
