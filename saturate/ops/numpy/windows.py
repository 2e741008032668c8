"""Sliding windows, and convolution as a contraction over them."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import control, primitives, scalar
from saturate.ir.errors import UnsupportedError
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value
from saturate.ops.numpy.products import Factor, conjugate, matmul, multiply_out
from saturate.ops.numpy.registry import as_axis, provides
from saturate.ops.numpy.shapes import flip, with_rank
from saturate.ops.numpy.sizes import as_items, as_shape, require
from saturate.ops.numpy.slicing import shifted


@provides(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Value, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Value:
    if writeable:
        raise UnsupportedError("a writeable sliding window is not supported")
    window, sizes = as_shape(window_shape), list(x.shape)
    over = range(x.ndim) if axis is None else [as_axis(i, x.ndim) for i in as_items(axis)]
    if len(over) != len(window):
        raise ValueError("Must provide matching length window_shape and axis")
    for i, width in zip(over, window, strict=True):
        require(sizes[i] - width, "window shape cannot be larger than input array shape")
        sizes[i] -= width - 1
    shape = (*sizes, *window)
    index = list(axes(shape)[: x.ndim])
    for i, offset in zip(over, axes(shape)[x.ndim :], strict=True):
        index[i] += offset
    return primitives.view(x, IndexMap(shape, tuple(index)))


def _slide(signal: Value, kernel: Value, mode: str) -> Value:
    """The dot product of the kernel with each window of a signal that is no shorter."""
    n, width = signal.size, kernel.size
    margins = {"valid": (0, 0), "same": (width // 2, width - 1), "full": (width - 1, 2 * width - 2)}
    if mode not in margins:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    before, added = margins[mode]

    def windows() -> Value:
        return sliding_window_view(shifted(signal, 0, before, length=n + added), width)

    def quick() -> Value:
        return matmul(windows(), kernel)

    def careful() -> Value:
        """A zero of the padding, times an infinity of the kernel, would be NaN."""
        padded = windows()
        at = primitives.iota(padded.shape, sum(axes(padded.shape)) - before)
        weights = scalar.select((at >= 0) & (at < n), kernel, kernel.dtype.type(0))
        return multiply_out([Factor(padded, "ik"), Factor(weights, "ik")], "i")

    finite = kernel.constant is not None and np.isfinite(kernel.constant.array).all()
    if added == 0 or kernel.dtype.kind not in "fc" or finite:
        return quick()
    return control.branch(np.isfinite(kernel).all(), quick, careful)[0]


def _vectors(a: Value, v: Value) -> None:
    for x in a, v:
        if x.ndim != 1:
            raise ValueError("a convolution takes one-dimensional arrays")
        require(x.size - 1, "the arrays of a convolution cannot be empty")


@provides(np.convolve)
def convolve(a: Value, v: Value, mode: str = "full") -> Value:
    _vectors(a := with_rank(a, 1), v := with_rank(v, 1))
    return _slide(a, flip(v), mode) if a.size >= v.size else _slide(v, flip(a), mode)


@provides(np.correlate)
def correlate(a: Value, v: Value, mode: str = "valid") -> Value:
    _vectors(a, v)
    v = conjugate(v)
    return _slide(a, v, mode) if a.size >= v.size else flip(_slide(v, a, mode))
