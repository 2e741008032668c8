"""Backward rules of sorting and of the Fourier transforms."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from saturate.autodiff.node import RULES, TapeValue, backward
from saturate.ir import primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap
from saturate.ir.value import Value, call_numpy
from saturate.ops.numpy.slicing import ramp


def _positions(x: Value, axis: int) -> list[Value]:
    """The indices that put `x` in order along `axis`."""
    order = call_numpy(np.argsort, x, axis, stable=True)
    return [order if i == axis else ramp(x.shape, i) for i in range(x.ndim)]


@backward("sort")
def _sort(g: Value, y: Value, x: TapeValue, axis: int, kind: Any) -> None:
    x.add(primitives.scatter(x.take(), broadcast(g, y.shape), _positions(x.value, axis), "add"))


@backward("partition")
def _partition(g: Value, y: Value, x: TapeValue, axis: int, kind: Any, kth: Any) -> None:
    _sort(primitives.gather(broadcast(g, y.shape), _positions(y, axis)), y, x, axis, kind)


_DUAL_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _fourier(name: str, g: Value, y: Value, x: TapeValue, n: Size, axis: int, norm: Any) -> None:
    """The adjoint of a transform is its inverse, scaled on the other side."""
    g, dual = broadcast(g, y.shape), _DUAL_NORM[norm]
    if name in ("irfft", "hfft"):  # all but the ends of a half spectrum count twice
        half = np.fft.rfft if name == "irfft" else np.fft.ihfft
        found = call_numpy(half, g, n, axis, dual)
        k = ramp(found.shape, axis)
        found = scalar.select((k == 0) | (2 * k == n), found, 2 * found)
    else:
        found = call_numpy(np.fft.ifft if name in ("fft", "rfft") else np.fft.fft, g, n, axis, dual)
    x.add(primitives.pad(found, IndexMap.identity(x.shape)))


for _name in "fft", "ifft", "rfft", "irfft", "hfft", "ihfft":
    RULES[f"fft_{_name}"] = functools.partial(_fourier, _name)
