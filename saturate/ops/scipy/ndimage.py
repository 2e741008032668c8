"""The linear, extreme and median filters of `scipy.ndimage`.

SciPy sums in float64 and truncates each pass to the output's dtype. An integer result shows the
slightest change of rounding, so its terms are added in SciPy's order.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir import checks, primitives
from saturate.ir.routine import sorting_network
from saturate.ir.types import F64, as_dtype
from saturate.ir.value import Value
from saturate.ops.numpy.registry import array, as_axes, as_axis, known
from saturate.ops.numpy.sizes import resized
from saturate.ops.numpy.warning import give_way_if
from saturate.ops.scipy import stencils
from saturate.ops.scipy.catalog import NATIVE, native, only_if, routine_at
from saturate.ops.scipy.stencils import UNROLLED, plain, real_array, tap, times

# By the names that `np.pad` has for them.
_MODES = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    **{"nearest": "edge", "mirror": "reflect"},
}
_EPSILON = np.finfo(F64).eps  # SciPy skips smaller weights, and takes closer ones as equal
_LONGEST_EXTREME = 64  # beyond about this, SciPy's running extreme does less work


def _output(x: Value, output: Any) -> np.dtype:
    dtype = x.dtype if output is None else as_dtype(output)
    only_if(dtype.kind in "iuf" and dtype not in (np.float16, np.uint64))
    return dtype


def _stored(total: Value, dtype: np.dtype) -> Value:
    """As C converts it: a narrow or unsigned integer wraps around."""
    if total.dtype.kind == "f" and (dtype.kind == "u" or dtype.itemsize < 4):
        total = total.astype(np.int32 if dtype.itemsize < 4 else np.int64)
    return total.astype(dtype)


def _each(x: Any, count: int) -> list[Any]:
    x = plain(x)
    return x if isinstance(x, list) else [x] * count


def _around(x: Value, window: Sequence[int], origins: Sequence[int], mode: Any, cval: Any) -> Value:
    margins = [(n // 2 + at, n - 1 - n // 2 - at) for n, at in zip(window, origins, strict=True)]
    return stencils.extended(x, margins, _MODES[mode], cval)


def _summing_dtype(x: Value, weights: Any, cval: Any) -> np.dtype:
    """int32 where that is exact, since a vector holds twice as many."""
    if x.dtype.itemsize > 2 or isinstance(weights, Value) or isinstance(cval, Value):
        return F64
    whole = np.all(weights == np.rint(weights)) and abs(cval) < 2**16 and cval == int(cval)
    return np.dtype(np.int32) if whole and abs(weights).sum() < 2**14 else F64


def _prepared(
    x: Value, weights: Value, origins: Sequence[Any], mode: Any, cval: Any
) -> tuple[Value, Any]:
    """The extended array, and the weights as data if they are known, in the dtype of the sum."""
    data, cval = known(weights).astype(F64), known(cval)
    dtype = _summing_dtype(x, data, cval)
    window = stencils.fixed_shape(weights)
    if _MODES[mode] == "constant":
        return _around(x.astype(dtype), window, origins, mode, cval), data.astype(dtype)
    return _around(x, window, origins, mode, cval).astype(dtype), data.astype(dtype)


def _flipped(weights: Value) -> Value:
    return array(np.flip(known(weights)))


def _filter(
    flip: bool,
    /,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Value:
    x, weights = real_array(input), real_array(weights)
    dtype, window, origins = (
        _output(x, output),
        stencils.fixed_shape(weights),
        _each(origin, x.ndim),
    )
    if flip:
        weights = _flipped(weights)
        origins = [-at - (1 - n % 2) for at, n in zip(origins, window, strict=True)]
    x, w = _prepared(x, weights, origins, mode, cval)
    kept = abs(w) > _EPSILON
    taps = list(np.ndindex(window)) if isinstance(w, Value) else list(map(tuple, np.argwhere(kept)))
    only_if(taps)
    if len(taps) > UNROLLED:
        only_if(dtype.kind == "f" or x.dtype.kind == "i")
        if not isinstance(w, Value) and kept.all():
            return _stored(stencils.weighted_sums(x, array(w)), dtype)
        products = np.where(kept, stencils.windows(x, window) * w, 0)
        return _stored(primitives.reduce(products, "add", range(x.ndim, 2 * x.ndim)), dtype)
    terms = [times(tap(x, window, at), w[at]) for at in taps]
    if isinstance(w, Value):
        terms = [np.where(kept[at], term, 0) for at, term in zip(taps, terms, strict=True)]
    return _stored(functools.reduce(operator.add, terms), dtype)


def _line(x: Value, weights: Value, axis: int, dtype: np.dtype, *edges: Any) -> Value:
    """One pass along an axis. `edges` are the mode, the fill and the origin."""
    mode, cval, origin = edges
    (size,) = stencils.fixed_shape(weights)
    window, start = resized((1,) * x.ndim, axis, size), (0,) * x.ndim
    spread = array(known(weights).reshape(window))
    x, w = _prepared(x, spread, resized(start, axis, origin), mode, cval)
    if isinstance(w, Value) or size > 2 * UNROLLED:
        only_if(dtype.kind == "f" or x.dtype.kind == "i")
        return _stored(stencils.weighted_sums(x, array(w)), dtype)
    w, middle = w.ravel(), size // 2
    taps = [tap(x, window, resized(start, axis, i)) for i in range(size)]
    for pair, mirrored in (operator.add, w[::-1]), (operator.sub, -w[::-1]):
        if size % 2 and np.all(abs(w - mirrored)[:middle] <= _EPSILON):
            terms = [times(taps[middle], w[middle])]
            terms += [times(pair(taps[i], taps[-1 - i]), w[i]) for i in range(middle)]
            break
    else:
        terms = [times(taps[i], w[i]) for i in range(-1, size - 1)]
    return _stored(functools.reduce(operator.add, terms), dtype)


def _filter1d(
    flip: bool,
    /,
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Value:
    x, weights, origin = real_array(input), real_array(weights), plain(origin)
    if flip:
        weights, origin = _flipped(weights), -origin - (1 - stencils.fixed_shape(weights)[0] % 2)
    return _line(x, weights, as_axis(plain(axis), x.ndim), _output(x, output), mode, cval, origin)


def _gaussian(sigma: float, order: int, truncate: float, radius: int | None) -> Value:
    """SciPy's own weights, to the last bit: its response to an impulse."""
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    impulse = np.eye(1, 2 * radius + 1, radius)[0]
    respond = routine_at("ndimage.gaussian_filter1d")
    return array(respond(impulse, sigma, 0, order, mode="constant", radius=radius)[::-1].copy())


def _axes(x: Value, axes: Any) -> tuple[int, ...]:
    return as_axes(plain(axes), x.ndim)


@native("ndimage.gaussian_filter")
def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Value:
    x = real_array(input)
    # With a float32 sigma, SciPy finds the weights partly in float32.
    only_if(array(sigma).dtype != np.float32)
    dtype, along = _output(x, output), _axes(x, axes)
    settings = (_each(setting, len(along)) for setting in (sigma, order, mode, radius))
    for axis, width, derivative, edge, reach in zip(along, *settings, strict=True):
        if width > 1e-15:
            weights = _gaussian(width, derivative, plain(truncate), reach)
            x = _line(x, weights, axis, dtype, edge, cval, 0)
    return x.astype(dtype)


@native("ndimage.gaussian_filter1d")
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Value:
    only_if(plain(sigma) > 1e-15)
    settings = sigma, order, output, mode, cval, truncate
    return _gaussian_filter(input, *settings, radius=radius, axes=axis)


def _edges(
    smoothing: list[int],
    /,
    input: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Value:
    x = real_array(input)
    dtype, axis, modes = _output(x, output), as_axis(plain(axis), x.ndim), _each(mode, x.ndim)
    x = _line(x, array([-1, 0, 1]), axis, dtype, modes[axis], cval, 0)
    for other in range(x.ndim):
        if other != axis:
            x = _line(x, array(smoothing), other, dtype, modes[other], cval, 0)
    return x


@native("ndimage.laplace")
def _laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Value:
    x = real_array(input)
    dtype, along = _output(x, output), _axes(x, axes)
    only_if(along)
    pairs = zip(along, _each(mode, len(along)), strict=True)
    terms = (_line(x, array([1, -2, 1]), axis, dtype, edge, cval, 0) for axis, edge in pairs)
    return functools.reduce(operator.add, terms)


def _combined(x: Value, window: Sequence[int], combine: str) -> Value:
    """The sum or the extreme of every window."""
    if math.prod(window) > UNROLLED:
        return primitives.reduce(stencils.windows(x, window), combine, range(x.ndim, 2 * x.ndim))
    taps = (tap(x, window, at) for at in np.ndindex(*window))
    return functools.reduce(primitives.COMBINERS[combine], taps)


def _passes(x: Value, axes: Any, size: Any, origin: Any, mode: Any) -> list[tuple[Any, ...]]:
    """The window, the origins and the mode for each axis that a separable filter changes."""
    along = _axes(x, axes)
    settings = (_each(setting, len(along)) for setting in (size, origin, mode))
    return [
        (resized((1,) * x.ndim, axis, int(n)), resized((0,) * x.ndim, axis, at), edge)
        for axis, n, at, edge in zip(along, *settings, strict=True)
        if n > 1
    ]


@native("ndimage.uniform_filter")
def _uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Value:
    x, cval = real_array(input), plain(cval)
    dtype, passes = _output(x, output), _passes(x, axes, size, origin, mode)
    exact = x.dtype.kind != "f" and float(cval).is_integer() and abs(cval) < 2**32
    only_if(math.isfinite(cval) and (dtype.kind == "f" or exact))
    only_if(all(math.prod(window) <= _LONGEST_EXTREME for window, *_ in passes))
    if x.dtype.kind == "f":
        give_way_if(~np.isfinite(x), "SciPy's running sum carries a NaN along the whole line")
    elif x.dtype.itemsize == 8:
        give_way_if(abs(x.astype(F64)) > 2**46, "SciPy's running sum rounds such integers")
    for window, origins, edge in passes:
        total = _combined(_around(x.astype(F64), window, origins, edge, cval), window, "add")
        x = _stored(total / math.prod(window), dtype)
    return x.astype(dtype)


def _check_comparable(x: Value, cval: Any) -> None:
    only_if(np.array(cval, F64).astype(x.dtype) == cval)
    if x.dtype.kind == "f":
        give_way_if(np.isnan(x), "where a NaN ranks depends on SciPy's algorithm")
    elif x.dtype.itemsize == 8:
        give_way_if(abs(x.astype(F64)) >= 2**53, "SciPy rounds such integers to float64")


def _under(footprint: Any, x: Value, combine: str) -> Value:
    """The extreme of the elements that a footprint picks from every window."""
    window = stencils.fixed_shape(array(footprint))
    if isinstance(footprint, Value):
        checks.check(footprint.any(), ValueError, "All-zero footprint is not supported.")
        neutral = primitives.identity(combine, x.dtype)
        taps = [np.where(footprint[at], tap(x, window, at), neutral) for at in np.ndindex(window)]
    else:
        taps = [tap(x, window, at) for at in np.argwhere(footprint)]
    return functools.reduce(primitives.COMBINERS[combine], taps)


def _extreme_filter(
    combine: str,
    /,
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Value:
    x, cval = real_array(input), plain(cval)
    only_if(size is None or footprint is None)  # with both, SciPy warns
    only_if(output is None or as_dtype(output) == x.dtype)
    chosen = None if footprint is None else known(real_array(footprint)).astype(bool)
    if isinstance(chosen, np.ndarray) and chosen.all():
        size, chosen = chosen.shape, None
    if chosen is not None:
        window = stencils.fixed_shape(array(chosen))
        only_if(axes is None and isinstance(mode, str) and math.prod(window) <= 2 * UNROLLED)
    passes = [] if chosen is not None else _passes(x, axes, size, origin, mode)
    only_if(all(math.prod(window) <= _LONGEST_EXTREME for window, *_ in passes))
    _check_comparable(x, cval)
    if chosen is not None:
        return _under(chosen, _around(x, window, _each(origin, x.ndim), mode, cval), combine)
    for window, origins, edge in passes:
        x = _combined(_around(x, window, origins, edge, cval), window, combine)
    return x


@native("ndimage.median_filter")
def _median_filter(
    input: Any,
    size: Any = None,
    footprint: None = None,
    output: None = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Value:
    x, cval = real_array(input), plain(cval)
    only_if(size is not None and footprint is None and output is None and isinstance(mode, str))
    window = [operator.index(n) for n in _each(size, x.ndim)]
    count = math.prod(window)
    # For one axis SciPy has a running median, which does less work.
    only_if(x.ndim > 1 and x.dtype != bool and min(window) > 0 and 2 < count <= UNROLLED)
    _check_comparable(x, cval)
    x = _around(x, window, _each(origin, x.ndim), mode, cval)
    taps = [tap(x, window, at) for at in np.ndindex(*window)]
    for i, j in sorting_network(count):  # those that do not lead to the middle are dropped later
        taps[i], taps[j] = np.minimum(taps[i], taps[j]), np.maximum(taps[i], taps[j])
    return taps[count // 2]


def _along_one_axis(separable: Callable[..., Value]) -> Callable[..., Value]:
    def filter1d(
        input: Any,
        size: Any,
        axis: Any = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
    ) -> Value:
        only_if(plain(size) > 1)
        return separable(input, size, output=output, mode=mode, cval=cval, origin=origin, axes=axis)

    return filter1d


NATIVE.update(
    {
        "ndimage.correlate": functools.partial(_filter, False),
        "ndimage.convolve": functools.partial(_filter, True),
        "ndimage.correlate1d": functools.partial(_filter1d, False),
        "ndimage.convolve1d": functools.partial(_filter1d, True),
        "ndimage.sobel": functools.partial(_edges, [1, 2, 1]),
        "ndimage.prewitt": functools.partial(_edges, [1, 1, 1]),
        "ndimage.minimum_filter": functools.partial(_extreme_filter, "minimum"),
        "ndimage.maximum_filter": functools.partial(_extreme_filter, "maximum"),
    }
)
NATIVE.update(
    (f"ndimage.{name}_filter1d", _along_one_axis(NATIVE[f"ndimage.{name}_filter"]))
    for name in ("uniform", "minimum", "maximum")
)
