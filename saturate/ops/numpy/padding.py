"""`np.pad`. The modes that copy elements are views, so they fuse into what reads them."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.elementwise import broadcast
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value, as_element, call_numpy
from saturate.ops.numpy.creation import linspace
from saturate.ops.numpy.rearranging import spliced
from saturate.ops.numpy.registry import array, as_axis, provides
from saturate.ops.numpy.shapes import flip
from saturate.ops.numpy.sizes import (
    as_items,
    as_size,
    is_sequence,
    least,
    require,
    resized,
    settled,
)
from saturate.ops.numpy.slicing import along, narrow

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(("edge", "wrap", "empty")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _pairs(x: Any, ndim: int) -> list[tuple[Any, Any]]:
    """An argument broadcast to a (before, after) pair for each axis."""
    rows = as_items(x)
    table = [as_items(row) for row in rows] if rows and is_sequence(rows[0]) else [rows]
    if len(table) not in (1, ndim) or any(len(row) not in (1, 2) for row in table):
        raise ValueError(f"could not broadcast a padding argument to shape ({ndim},2)")
    return [(row[0], row[-1]) for row in table] * (ndim if len(table) == 1 else 1)


def _source(mode: str, at: Size, n: Size) -> Size:
    """The element that stands at `at` of an axis continued beyond both ends."""
    if mode == "wrap":
        at = at % n
    elif mode != "edge":
        doubled = int(mode == "symmetric")
        period = expr.maximum(2 * (n - 1 + doubled), 1)
        at = expr.minimum(at % period, period - doubled - at % period)
    return expr.minimum(expr.maximum(at, 0), n - 1)


def _continued(a: Value, axis: int, mode: str, start: Size, length: Size) -> Value:
    shape = resized(a.shape, axis, length)
    index = _source(mode, axes(shape)[axis] + start, a.shape[axis])
    return primitives.view(a, IndexMap(shape, resized(axes(shape), axis, index)))


def _rounded(x: Value, dtype: np.dtype) -> Value:
    return (np.rint(x) if dtype.kind in "iu" and x.dtype.kind == "f" else x).astype(dtype)


def _border(a: Value, axis: int, mode: str, width: Size, option: Any, after: bool) -> Value:
    """What goes before `a` along `axis`, or after it."""
    n, shape = a.shape[axis], resized(a.shape, axis, width)
    if mode in ("constant", "empty"):
        return broadcast(_fill(option, a.dtype), shape)
    edge = narrow(a, axis, n - 1 if after else 0, 1)
    if mode == "linear_ramp":
        end = array(0 if option is None else option)
        rise = linspace(end, along(edge, axis, 0), width, False, dtype=a.dtype, axis=axis)
        return flip(rise, axis) if after else rise
    if mode in _STATISTICS:
        length = n if option is None else least(as_size(option), n)
        near = narrow(a, axis, n - length if after else 0, length)
        return broadcast(
            _rounded(call_numpy(_STATISTICS[mode], near, axis, keepdims=True), a.dtype), shape
        )
    skipped = int(mode == "reflect")
    if mode == "edge" or not settled(n - skipped - width):
        if option == "odd" and n != 1:
            raise UnsupportedError("an odd reflection that is wider than the array")
        return _continued(a, axis, mode, n if after else -width, width)
    if mode == "wrap":
        return narrow(a, axis, 0 if after else n - width, width)
    image = narrow(a, axis, n - 1 - skipped if after else width - 1 + skipped, width, -1)
    return (2 * edge - image).astype(a.dtype) if option == "odd" else image


@provides(np.pad)
def pad(
    array: Value,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    end_values: Any = None,
    reflect_type: str | None = None,
    stat_length: Any = None,
) -> Value:
    if callable(mode):
        raise UnsupportedError("padding by a function is not supported")
    if mode not in _KEYWORDS:
        raise ValueError(f"mode '{mode}' is not supported")
    given = {
        "constant_values": constant_values,
        "end_values": end_values,
        "reflect_type": reflect_type,
        "stat_length": stat_length,
    }
    keyword, a = _KEYWORDS[mode], array
    option = given.pop(keyword) if keyword else None
    if extra := [name for name, value in given.items() if value is not None]:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {extra}")
    if isinstance(pad_width, dict):
        chosen = {as_axis(axis, a.ndim): _pairs(w, 1)[0] for axis, w in pad_width.items()}
        pad_width = [chosen.get(axis, (0, 0)) for axis in range(a.ndim)]
    problem = "index can't contain negative values"
    for width in () if a.ndim else _pairs(pad_width, 1)[0]:
        as_size(width, problem)  # it is checked even where there is no axis to pad
    pairs = _pairs(pad_width, a.ndim)
    if any(isinstance(w, Value | np.generic) and w.dtype.kind == "u" for p in pairs for w in p):
        raise TypeError("`pad_width` must be of a signed integer type.")
    widths = [[as_size(w, problem) for w in pair] for pair in pairs]
    if mode in ("constant", "empty") and not is_sequence(option):
        shape = tuple(n + sum(pair) for n, pair in zip(a.shape, widths, strict=True))
        index = tuple(i - before for i, (before, _) in zip(axes(shape), widths, strict=True))
        return primitives.pad(a, IndexMap(shape, index), _fill(option, a.dtype))
    for axis, ((before, after), options) in enumerate(
        zip(widths, _pairs(option, a.ndim), strict=True)
    ):
        if before == after == 0:
            continue
        if mode != "constant":
            require(a.shape[axis] - 1, f"can't extend empty axis {axis} using mode '{mode}'")
        if (
            mode in ("edge", "wrap", "reflect", "symmetric")
            and option != "odd"
            and axis < a.ndim - 1
        ):
            a = _continued(a, axis, mode, -before, before + a.shape[axis] + after)
        else:  # along the last axis, affine pieces keep loads contiguous
            head = _border(a, axis, mode, before, options[0], after=False)
            a = spliced([head, a, _border(a, axis, mode, after, options[1], after=True)], axis)
    return a


def _fill(value: Any, dtype: np.dtype) -> Value:
    return array(as_element(array(0 if value is None else value), dtype))
