"""Arrays made from a shape, a range or other arrays. `order` concerns only memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import checks, expr, primitives, scalar
from saturate.ir.elementwise import result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import axes
from saturate.ir.types import I64, as_dtype
from saturate.ir.value import Value, as_element, is_weak
from saturate.ops.numpy.indexing import fitted
from saturate.ops.numpy.joining import stack
from saturate.ops.numpy.registry import array, inexact, known, provides
from saturate.ops.numpy.shapes import broadcast_arrays, expand_dims, moveaxis, ravel, with_rank
from saturate.ops.numpy.sizes import LARGEST, as_integer, as_shape, as_size, greatest, settled
from saturate.ops.numpy.slicing import ramp


@provides(np.array)
def array_of(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Value:
    return with_rank(array(object, dtype), ndmin)


@provides(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: str | None = None, *, copy: Any = None) -> Value:
    return array(a, dtype)


@provides(np.ascontiguousarray, np.asfortranarray)
def contiguous(a: Any, dtype: Any = None) -> Value:
    return with_rank(array(a, dtype), 1)


@provides(np.copy)
def copy(a: Value, order: str = "K", subok: bool = False) -> Value:
    return a


@provides(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Value:
    if type(fill_value) is int and fill_value.bit_length() > 63 and dtype is not None:
        try:  # NumPy fills by a cast, which refuses some integers that a conversion takes
            np.full((), fill_value, as_dtype(dtype))
        except OverflowError as error:
            raise UnsupportedError(str(error)) from None
    return fitted(array(fill_value, dtype), as_shape(shape))


@provides(np.full_like)
def full_like(
    a: Value,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Value:
    return full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )


def _filled(fill: int | None) -> Callable[..., Value]:
    def filled(shape: Any, dtype: Any = None, order: str = "C") -> Value:
        if fill is None:
            return primitives.empty(as_shape(shape), as_dtype(dtype))
        return full(shape, fill, as_dtype(dtype))

    return filled


def _filled_like(fill: int | None) -> Callable[..., Value]:
    def filled_like(
        a: Value, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
    ) -> Value:
        return _filled(fill)(
            a.shape if shape is None else shape, a.dtype if dtype is None else dtype
        )

    return filled_like


provides(np.empty)(_filled(None))
provides(np.zeros)(_filled(0))
provides(np.ones)(_filled(1))
provides(np.empty_like)(_filled_like(None))
provides(np.zeros_like)(_filled_like(0))
provides(np.ones_like)(_filled_like(1))


def _integer_range(start: Any, stop: Any, step: Any) -> Value | None:
    """The range as one `iota`, if its bounds are sizes."""
    if any(isinstance(x, int | np.integer) and abs(int(x)) > LARGEST for x in (start, stop, step)):
        raise UnsupportedError("a range of integers beyond 2**61 is not supported")
    start, stop, step = map(as_integer, (start, stop, step))
    if any(isinstance(x, Value) for x in (start, stop, step)):
        return None
    if step == 0:
        raise ZeroDivisionError("division by zero")
    for sign in 1, -1:
        if settled(sign * step - 1):
            shape = (expr.ceil_div(greatest(sign * (stop - start), 0), sign * step),)
            return primitives.iota(shape, start + step * axes(shape)[0])
    return None


def _check_first(start: Any, step: Any, length: Size, dtype: np.dtype) -> None:
    """NumPy assigns a range's first two elements, which must fit, and computes the rest."""
    for at in range(2) if dtype.kind in "iu" else ():
        if not expr.nonnegative(at - length):
            as_element(start + step if at else start, dtype)


@provides(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Value:
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() requires stop to be specified.")
    given = [known(x) for x in (0 if start is None else start, stop, 1 if step is None else step)]
    own = result_type(*map(array, given), np.int64(0))
    if own.kind == "c":
        raise UnsupportedError("a range of complex numbers is not supported")
    dtype = own if dtype is None else as_dtype(dtype)
    if own == I64 and (whole := _integer_range(*given)) is not None:
        _check_first(given[0], given[2], whole.size, dtype)
        return whole.astype(dtype)
    start, stop, step = given
    steps = (stop - start) / step
    # A step so long that the quotient is zero still leaves the start.
    ahead = ((stop > start) & (step > 0)) | ((stop < start) & (step < 0))
    if isinstance(steps, Value):
        checks.check(abs(steps) < 2.0**63, ValueError, "arange: cannot compute length")
        length = as_size(scalar.maximum(scalar.ceil(steps).astype(I64), ahead.astype(I64)))
    elif abs(steps) < 2.0**63:
        length = max(math.ceil(steps), int(ahead))
    else:
        raise ValueError("arange: cannot compute length")
    _check_first(start, step, length, dtype)
    # NumPy steps by the difference of the first two elements, as the dtype holds them.
    wide = np.float32 if dtype == np.float16 else dtype
    first, second = (array(x).astype(dtype).astype(wide) for x in (start, start + step))
    at = primitives.arange(length)
    # The start stands as it is, even if the next element is infinite.
    return scalar.select(at == 0, first, first + at.astype(wide) * (second - first)).astype(dtype)


def _samples(num: Any) -> Size:
    return as_size(num, "Number of samples must be non-negative.")


@provides(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    num, own = _samples(num), result_type(start, stop, 1.0)
    start, stop = broadcast_arrays(array(start, own), array(stop, own))
    gaps, delta = num - bool(endpoint), stop - start
    step = delta / expr.maximum(gaps, 1)
    at = ramp((num, *start.shape), 0)
    points = at.astype(own) * step + start
    if endpoint:
        points = scalar.select(at == expr.maximum(gaps, 1), stop, points)
    if dtype is not None:
        points = (scalar.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    points = moveaxis(points, 0, axis)
    if not retstep:
        return points
    return points, step if gaps > 0 else np.nan


@provides(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    if not is_weak(base) and array(base).ndim:
        rank = max(array(x).ndim for x in (start, stop, base))
        start, stop, base = (with_rank(array(x), rank) for x in (start, stop, base))
        base = expand_dims(base, axis)
    powers: Any = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return powers if dtype is None else powers.astype(dtype)


@provides(np.geomspace)
def geomspace(
    start: Value,
    stop: Value,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    num, own = _samples(num), result_type(start, stop, np.zeros((), dtype))
    start, stop = start.astype(own), stop.astype(own)
    checks.check(
        (start != 0).all() & (stop != 0).all(), ValueError, "Geometric sequence cannot include zero"
    )
    start, stop = broadcast_arrays(inexact(start), inexact(stop))
    sign: Any = np.sign(start)
    start, stop = start / sign, stop / sign
    points = logspace(np.log10(start), np.log10(stop), num, endpoint)
    at = ramp(points.shape, 0)
    if endpoint:
        points = scalar.select(at == num - 1, stop, points)
    points = moveaxis(scalar.select(at == 0, start, points) * sign, 0, axis)
    return points if dtype is None else points.astype(dtype)


@provides(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    places = list(range(len(xi)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    lines = [
        expand_dims(ravel(x), [i for i in range(len(xi)) if i != place])
        for x, place in zip(xi, places, strict=True)
    ]
    return tuple(lines) if sparse else broadcast_arrays(*lines)


@provides(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = as_shape(dimensions)
    if sparse:
        lines = (primitives.arange(n).astype(dtype) for n in shape)
        return meshgrid(*lines, sparse=True, indexing="ij")
    if not shape:
        return primitives.empty((0,), as_dtype(dtype))
    return stack([ramp(shape, i).astype(dtype) for i in range(len(shape))])
