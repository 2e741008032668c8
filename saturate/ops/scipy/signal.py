"""The direct convolutions of `scipy.signal`, and its recursive filter."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from saturate.ir import checks, control, primitives
from saturate.ir.elementwise import result_type
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap
from saturate.ir.value import Value
from saturate.ops.numpy.registry import array, known
from saturate.ops.numpy.sizes import conform, settled
from saturate.ops.numpy.warning import give_way_if
from saturate.ops.scipy import stencils
from saturate.ops.scipy.catalog import NATIVE, native, only_if
from saturate.ops.scipy.stencils import real_array

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_MOST_WEIGHTS = 256  # with more, SciPy's convolution by FFT may win


def _slid(
    x: Value,
    kernel: Value,
    flip: bool,
    mode: str,
    late: bool,
    edge: str = "constant",
    fill: Any = 0,
) -> Value:
    """Of the two middles of an even kernel, mode "same" takes the first if it is `late`."""
    dtype, window = result_type(x, kernel), stencils.fixed_shape(kernel)
    only_if(dtype.kind != "b" and mode in ("full", "same", "valid"))
    only_if(all(settled(n - k) for n, k in zip(x.shape, window, strict=True)))
    same = [((k - 1) // 2, k // 2) if late else (k // 2, (k - 1) // 2) for k in window]
    margins = same if mode == "same" else [((k - 1) * (mode == "full"),) * 2 for k in window]
    weights = known(kernel).astype(dtype)
    x = stencils.extended(x.astype(dtype), margins, edge, fill)
    return stencils.weighted_sums(x, array(np.flip(weights) if flip else weights))


def _convolve(flip: bool, /, in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Value:
    x, kernel = real_array(in1), real_array(in2)
    only_if(method != "fft" and settled(_MOST_WEIGHTS - kernel.size))
    found = _slid(x, kernel, flip, mode, late=False)
    for operand in (kernel, x) if method == "auto" else (kernel,):
        if operand.dtype.kind == "f":
            give_way_if(~np.isfinite(operand), "how far a NaN spreads depends on SciPy's method")
    return found


def _convolve2d(
    flip: bool,
    /,
    in1: Any,
    in2: Any,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Any = 0,
) -> Value:
    x, kernel, fill = real_array(in1), real_array(in2), stencils.plain(fillvalue)
    only_if(boundary in _BOUNDARIES and np.ndim(fill) == 0)
    only_if(np.array(fill).astype(result_type(x, kernel)) == fill)
    return _slid(x, kernel, flip, mode, not flip, _BOUNDARIES[boundary], fill)


NATIVE.update(
    {
        "signal.convolve": functools.partial(_convolve, True),
        "signal.correlate": functools.partial(_convolve, False),
        "signal.convolve2d": functools.partial(_convolve2d, True),
        "signal.correlate2d": functools.partial(_convolve2d, False),
    }
)


@native("signal.lfilter")
def _lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    """The transposed direct form in SciPy's order of operations, with its delays in registers."""
    b, a, x = real_array(b), real_array(a), real_array(x)
    only_if(b.ndim == a.ndim == x.ndim == 1 and (zi is None or real_array(zi).ndim == 1))
    dtype = result_type(b, a, x, *([] if zi is None else [array(zi)]))
    sizes = [math.prod(stencils.fixed_shape(c)) for c in (b, a)]
    only_if(dtype.kind == "f" and sizes[1] > 1 and max(sizes) <= stencils.UNROLLED)
    b, a, x, order = b.astype(dtype), a.astype(dtype), x.astype(dtype), max(sizes) - 1
    checks.check(a[0] != 0, ValueError, "the first coefficient of the denominator is 0")
    zero = array(0, dtype)
    forward, back = (
        [c[i] / a[0] if i < n else zero / a[0] for i in range(order + 1)]
        for c, n in zip((b, a), sizes, strict=True)
    )
    start = [zero] * order
    if zi is not None:
        start = list(conform(array(zi, dtype), (order,), "zi has the wrong length"))

    def step(t: Size, out: Value, *delays: Value) -> tuple[bool, list[Value]]:
        here = IndexMap((), (t,))
        sample = primitives.view(x, here)
        y = delays[0] + forward[0] * sample
        ahead = [delays[i] + sample * forward[i] for i in range(1, order)]
        ahead.append(sample * forward[order])
        later = [z - y * c for z, c in zip(ahead, back[1:], strict=True)]
        return True, [primitives.update(out, y, here), *later]

    out, *delays = control.loop(step, [primitives.empty(x.shape, dtype), *start], x.shape[0])
    return out if zi is None else (out, np.stack(delays))
