"""The windows of signal processing, for a length that may be known only at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import primitives, scalar
from saturate.ir.expr import Expr, maximum
from saturate.ir.types import F64
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.registry import array, known, provides


def _taper(function: Any, height: Callable[[Any], Any]) -> None:
    """`height` takes places from -1 to 1."""

    def taper(M: Any) -> Value:
        if not isinstance(M, Expr):
            return array(function(known(M)))
        last = as_value(M - 1).astype(F64)
        places = (2 * primitives.arange(maximum(M, 0)).astype(F64) - last) / last
        return scalar.select(last == 0, np.float64(1), height(places))

    provides(function)(taper)


_taper(np.bartlett, lambda x: 1 - abs(x))
_taper(np.blackman, lambda x: 0.42 + 0.5 * np.cos(np.pi * x) + 0.08 * np.cos(2 * np.pi * x))
_taper(np.hamming, lambda x: 0.54 + 0.46 * np.cos(np.pi * x))
_taper(np.hanning, lambda x: 0.5 + 0.5 * np.cos(np.pi * x))
