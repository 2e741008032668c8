"""What is taken from the NumPy that is installed: its samplers, and its ziggurats' tables."""

from __future__ import annotations

import ctypes
import functools
import re
from typing import NamedTuple

import numpy as np

from saturate.ir.errors import UnsupportedError

NUMPY = "numpy."  # starts the symbol of a sampler in generated code


@functools.cache
def sampler_address(name: str) -> int:
    """NumPy documents these exports, under "Extending" in `numpy.random`."""
    from numpy.random import _generator

    try:
        return ctypes.cast(ctypes.CDLL(_generator.__file__)[name], ctypes.c_void_p).value or 0
    except (AttributeError, OSError):
        raise UnsupportedError(f"this build of NumPy does not export {name}") from None


def sampler_imports(code: bytes) -> dict[str, int]:
    """The address of each of NumPy's samplers that an object file names."""
    names = re.findall(re.escape(NUMPY.encode()) + rb"(random_\w+)\0", code)
    return {NUMPY + name.decode(): sampler_address(name.decode()) for name in names}


class Ziggurat(NamedTuple):
    """A draw picks a layer and a mantissa. Under the layer's `limit`, it gives their product."""

    widths: list[float]
    limits: list[int]


@functools.cache
def ziggurat(method: str, layer_at: int, mantissa_at: int, mantissa_bits: int) -> Ziggurat:
    """The tables are private, so they are measured, with a generator whose next word is chosen.

    A limit may be a little low, or 0. NumPy's sampler then gets a draw that had no need of it.
    """
    bits = np.random.SFC64(0)
    draw, state = getattr(np.random.Generator(bits), method), bits.state

    def accepted(layer: int, mantissa: int) -> float | None:
        state["state"]["state"][:] = layer << layer_at | mantissa << mantissa_at, 0, 1 << 40, 0
        bits.state = state
        x = draw()
        return x if bits.state["state"]["state"][3] == 1 else None  # this counts the words drawn

    widths = [accepted(layer, 1) or 0.0 for layer in range(256)]
    limits = []
    for layer, width in enumerate(widths):
        # Where the next narrower layer ends, a point is still certain to be under the curve.
        share = widths[layer - 1] / width if width else 0.0
        limit = int(min(share, 1) * (1 - 2**-30) * 2**mantissa_bits)
        limits.append(limit if limit and accepted(layer, limit) == limit * width else 0)
    return Ziggurat(widths, limits)
