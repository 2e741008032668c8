"""`np.fft`: a library call for each transform along one axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import checks, primitives, scalar
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import Shape
from saturate.ir.value import Value, is_weak
from saturate.ops.numpy.library import LibraryCall
from saturate.ops.numpy.registry import array, as_axis, provides
from saturate.ops.numpy.sizes import as_items, as_size, require, resized
from saturate.ops.numpy.warning import warns
from saturate.ops.routines import decompositions

Transform = Callable[..., Value]


def _transform(name: str, half_in: bool = False, half_out: bool = False) -> Transform:
    """Register a transform. A half is the side of it that holds only `n // 2 + 1` frequencies."""

    def shapes(a: Shape, n: Size, axis: int, norm: str | None) -> list[Shape]:
        return [resized(a, axis, n // 2 + 1 if half_out else n)]

    function = getattr(np.fft, name)
    native = decompositions.transform(name)
    call = LibraryCall(
        f"fft_{name}", function, shapes, lambda **attrs: {**attrs, "n": 2}, native=native
    )

    def transform(
        a: Value, n: Any = None, axis: int = -1, norm: str | None = None, out: None = None
    ) -> Value:
        axis, problem = as_axis(axis, a.ndim), "Invalid number of FFT data points specified."
        if n is None:
            n = 2 * (a.shape[axis] - 1) if half_in else a.shape[axis]
        require((n := as_size(n, problem)) - 1, problem)
        return call(a, n=n, axis=axis, norm=norm)

    return provides(function, library=True)(transform)


fft, ifft = _transform("fft"), _transform("ifft")
rfft, irfft = _transform("rfft", half_out=True), _transform("irfft", half_in=True)
_transform("hfft", half_in=True)
_transform("ihfft", half_out=True)


def _nested(name: str, last: Transform, others: Transform, default: Any) -> None:
    """Register a transform over several axes, as one along each of them."""

    def nested(
        a: Value, s: Any = None, axes: Any = default, norm: str | None = None, out: None = None
    ) -> Value:
        over = range(-(a.ndim if s is None else len(s)), 0) if axes is None else as_items(axes)
        lengths = [None] * len(over) if s is None else as_items(s)
        if s is not None and (axes is None or any(n is None for n in lengths)):
            warns("`s` without `axes`, or with None in it, is deprecated")
        if len(lengths) != len(over):
            raise ValueError("Shape and axes have different lengths.")
        if not over:
            raise UnsupportedError("a transform over no axes is not supported")
        steps = [
            (last if i == len(over) - 1 else others, a.shape[axis] if n == -1 else n, axis)
            for i, (n, axis) in enumerate(zip(lengths, over, strict=True))
        ]
        # The real side of a transform is at its start, or else at its end.
        for transform, n, axis in steps if last is irfft else reversed(steps):
            a = transform(a, n, axis, norm)
        return a

    provides(getattr(np.fft, name), library=True)(nested)


for _suffix, _default in ("2", (-2, -1)), ("n", None):
    _nested(f"fft{_suffix}", fft, fft, _default)
    _nested(f"ifft{_suffix}", ifft, ifft, _default)
    _nested(f"rfft{_suffix}", rfft, fft, _default)
    _nested(f"irfft{_suffix}", irfft, ifft, _default)


def _resolution(n: Size, d: Any) -> Any:
    if not is_weak(d):
        if array(d).dtype.kind not in "fc":
            raise UnsupportedError("a spacing that is one of NumPy's integers is not supported")
        return 1.0 / (n * d)
    span = n * (d * 1.0)  # a product of Python integers cannot wrap
    checks.check(array(span) != 0, UnsupportedError, "the samples span no time")
    return 1.0 / span


@provides(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Value:
    cycles = primitives.arange(n := as_size(n))
    return scalar.select(cycles < (n + 1) // 2, cycles, cycles - n) * _resolution(n, d)


@provides(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Value:
    return primitives.arange((n := as_size(n)) // 2 + 1) * _resolution(n, d)
