"""Reductions and scans by a ufunc, and the functions that are named after them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import control, expr, primitives, scalar
from saturate.ir.composite import composite
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.index import axes, flatten
from saturate.ir.types import I64, as_dtype
from saturate.ir.value import Value, as_element, call_numpy
from saturate.ops.numpy import masking
from saturate.ops.numpy.indexing import as_mask, store
from saturate.ops.numpy.joining import join
from saturate.ops.numpy.registry import NO_VALUE, array, as_axes, as_axis, provides, sample
from saturate.ops.numpy.shapes import expand_dims, moveaxis, ravel, reshape
from saturate.ops.numpy.sizes import greatest, require, resized
from saturate.ops.numpy.slicing import along, shifted
from saturate.ops.numpy.warning import give_way_if

_ON_BOOLEANS = {"logical_and": "multiply", "logical_or": "add", "logical_xor": "bitwise_xor"}
_SKIPPING_NAN = {"fmax": "maximum", "fmin": "minimum"}


def combiner(ufunc: np.ufunc, dtype: np.dtype) -> str | None:
    """The primitives' name for what `ufunc` does on `dtype`, if they have one."""
    name = ufunc.__name__
    if dtype.kind == "b":
        name = _ON_BOOLEANS.get(name, name)
    if dtype.kind in "biu":
        name = _SKIPPING_NAN.get(name, name)
    return name if name in primitives.COMBINERS and (dtype.kind != "c" or name == "add") else None


def loop_dtype(method: Callable[..., Any], x: Value, **arguments: Any) -> np.dtype:
    """The dtype in which NumPy runs a ufunc's method; what it rejects raises its own error."""
    return as_dtype(method(sample(x), **arguments).dtype)


class Reduced(NamedTuple):
    """What a reduction reads: the axes `over` of `x`, where `mask` holds."""

    x: Value
    over: tuple[int, ...]
    mask: Value | None
    kept: tuple[int, ...]  # the axes to put back in the result

    @property
    def length(self) -> Size:
        return expr.product(self.x.shape[i] for i in self.over)

    def filled(self, fill: Any) -> Value:
        """`x`, with `fill` where the mask does not hold."""
        if self.mask is None:
            return self.x
        return scalar.select(self.mask, self.x, array(fill, self.x.dtype))

    def population(self) -> Size | Value:
        """How many elements each result stands for."""
        if self.mask is None:
            return self.length
        return primitives.reduce(self.mask.astype(I64), "add", self.over)


def reduced_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """A scalar has an axis 0 or -1 for this purpose."""
    return () if not ndim and axis in (0, -1) else tuple(sorted(as_axes(axis, ndim)))


def span(a: Value, axis: Any, keepdims: Any = False, where: Any = True) -> Reduced:
    """Read a reduction's arguments. Reducing `x[mask]` becomes a reduction of `x` under `mask`."""
    over = reduced_axes(axis, a.ndim)
    kept = over if keepdims and keepdims is not NO_VALUE else ()
    if where is not True and where is not NO_VALUE:
        return Reduced(a, over, as_mask(where, a.shape), kept)
    if 0 in over and (found := masking.unpacked(a)):
        whole, mask = found
        over = (*range(mask.ndim), *(i + mask.ndim - 1 for i in over[1:]))
        return Reduced(whole, over, masking.spread(mask, whole.shape), kept)
    return Reduced(a, over, None, kept)


def _rows(x: Value, part: Reduced) -> Value:
    """`x` with the reduced axes as its first."""
    x = moveaxis(x, part.over, range(len(part.over)))
    return reshape(x, (part.length, *x.shape[len(part.over) :]))


def _product(part: Reduced) -> Value:
    """Floats, in order. Partial products in vector lanes can overflow where NumPy's do not."""
    running = primitives.scan(_rows(part.filled(1), part), "multiply", 0)
    return shifted(running, 0, 1 - part.length, fill=1, length=1)[0]


def _fold(ufunc: np.ufunc, part: Reduced, initial: Value | None) -> Value:
    """Any ufunc, applied row after row in a loop."""
    x, mask = _rows(part.x, part), None if part.mask is None else _rows(part.mask, part)
    skipped = int(initial is None)

    def body(i: Size, total: Value) -> tuple[bool, list[Value]]:
        step = call_numpy(ufunc, total, x[i + skipped]).astype(x.dtype)
        return True, [step if mask is None else scalar.select(mask[i + skipped], step, total)]

    first = x[0] if initial is None else broadcast(initial, x.shape[1:])
    trips = greatest(part.length - skipped, 0)
    return first if trips == 0 else control.loop(body, [first], trips)[0]


def _combined(ufunc: np.ufunc, part: Reduced) -> Value | None:
    """The reduction in closed form, if it has one. No elements give what changes no result."""
    name, dtype = ufunc.__name__, part.x.dtype
    if name == "multiply" and dtype.kind == "f" and not expr.nonnegative(2 - part.length):
        return _product(part)
    if combine := combiner(ufunc, dtype):
        neutral = 0 if combine == "add" else primitives.identity(combine, dtype)
        return primitives.reduce(part.filled(neutral), combine, part.over)
    if dtype.kind == "f" and (combine := _SKIPPING_NAN.get(name)):
        x = part.filled(np.nan)
        numbers = Reduced(x, part.over, x == x, ())
        best = primitives.reduce(
            numbers.filled(primitives.identity(combine, dtype)), combine, part.over
        )
        return scalar.select(primitives.reduce(x == x, "add", part.over), best, np.nan)
    if name in ("logaddexp", "logaddexp2"):
        exp, log = (np.exp, np.log) if name == "logaddexp" else (np.exp2, np.log2)
        x = part.filled(-np.inf)
        peak = primitives.reduce(x, "maximum", part.over)
        shift = scalar.select(abs(peak) < np.inf, peak, 0)
        terms: Any = exp(x - expand_dims(shift, part.over))
        return shift + log(primitives.reduce(terms, "add", part.over))
    return None


@provides("reduce")
def reduce(
    ufunc: np.ufunc,
    array: Value,
    axis: Any = 0,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Value:
    name, over = ufunc.__name__, reduced_axes(axis, array.ndim)
    dtype = loop_dtype(ufunc.reduce, array, axis=over, dtype=dtype)
    start = None if initial is NO_VALUE or initial is None else _scalar(initial, dtype)
    unseeded = start is None and (ufunc.identity is None or initial is None)
    if unseeded and where is not True:
        raise ValueError(
            f"reduction operation '{name}' does not have an identity, so to use a where mask one"
            " has to specify 'initial'"
        )
    if unseeded:
        problem = f"zero-size array to reduction operation {name} which has no identity"
        require(expr.product(array.shape[i] for i in over) - 1, problem)
    part = span(array.astype(dtype), over, keepdims, where)
    result = _combined(ufunc, part)
    if result is None:
        if unseeded:
            part = Reduced(array.astype(dtype), over, None, part.kept)
        elif start is None:
            start = _scalar(ufunc.identity, dtype)
        result = _fold(ufunc, part, start)
    elif start is not None:
        result = call_numpy(ufunc, start, result)
    return expand_dims(result, part.kept)


def _scalar(x: Any, dtype: np.dtype) -> Value:
    value = array(as_element(x, dtype))
    if value.ndim:
        raise ValueError("the initial value of a reduction must be a scalar")
    return value


@provides("accumulate")
def accumulate(
    ufunc: np.ufunc, array: Value, axis: int = 0, dtype: Any = None, out: None = None
) -> Value:
    x = array.astype(loop_dtype(ufunc.accumulate, array, axis=axis, dtype=dtype))
    axis = as_axis(axis or 0, x.ndim)
    if combine := combiner(ufunc, x.dtype):
        return primitives.scan(x, combine, axis)

    def body(i: Size, totals: Value) -> tuple[bool, list[Value]]:
        step = call_numpy(ufunc, along(totals, axis, i), along(totals, axis, i + 1))
        return True, [store(totals, (*[slice(None)] * axis, i + 1), step)]

    trips = greatest(x.shape[axis] - 1, 0)
    return x if trips == 0 else control.loop(body, [x], trips)[0]


def _total(ufunc: np.ufunc) -> Callable[..., Value]:
    def total(
        a: Value,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> Value:
        return reduce(ufunc, a, axis, dtype, None, keepdims, initial, where)

    return total


def _extreme(ufunc: np.ufunc) -> Callable[..., Value]:
    def extreme(
        a: Value,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> Value:
        result = reduce(ufunc, a, axis, None, None, keepdims, initial, where)
        if ufunc.__name__ in _SKIPPING_NAN and a.dtype.kind in "fc":
            give_way_if(result != result, "All-NaN slice encountered")
        return result

    return extreme


def _truth(ufunc: np.ufunc) -> Callable[..., Value]:
    def truth(
        a: Value, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
    ) -> Value:
        return reduce(ufunc, a, axis, bool, None, keepdims, where=where)

    return truth


def _running(ufunc: np.ufunc) -> Callable[..., Value]:
    def running(a: Value, axis: int | None = None, dtype: Any = None, out: None = None) -> Value:
        return accumulate(ufunc, ravel(a) if axis is None or not a.ndim else a, axis or 0, dtype)

    return running


def _cumulative(ufunc: np.ufunc) -> Callable[..., Value]:
    def cumulative(
        x: Value,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: None = None,
        include_initial: bool = False,
    ) -> Value:
        if axis is None and x.ndim > 1:
            raise ValueError("an array of more than one dimension needs the `axis` argument")
        totals = _running(ufunc)(x, axis, dtype)
        if not include_initial:
            return totals
        axis = as_axis(axis or 0, totals.ndim)
        first = primitives.full(resized(totals.shape, axis, 1), ufunc.identity, totals.dtype)
        return join([first, totals], axis)

    return cumulative


provides(np.sum)(_total(np.add))
provides(np.prod)(_total(np.multiply))
provides(np.max, np.amax)(_extreme(np.maximum))
provides(np.min, np.amin)(_extreme(np.minimum))
provides(np.nanmax)(_extreme(np.fmax))
provides(np.nanmin)(_extreme(np.fmin))
provides(np.any)(_truth(np.logical_or))
provides(np.all)(_truth(np.logical_and))
provides(np.cumsum)(_running(np.add))
provides(np.cumprod)(_running(np.multiply))
provides(np.cumulative_sum)(_cumulative(np.add))
provides(np.cumulative_prod)(_cumulative(np.multiply))


@provides(np.ptp)
def ptp(a: Value, axis: Any = None, out: None = None, keepdims: bool = False) -> Value:
    high, low = (reduce(f, a, axis, keepdims=keepdims) for f in (np.maximum, np.minimum))
    return high - low


@provides(np.count_nonzero)
def count_nonzero(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    return reduce(np.add, a.astype(bool), axis, keepdims=keepdims)


def _first_extreme(combine: str, a: Value, axis: int | None) -> Value:
    """The position of the first NaN, or else of the first extreme; complex parts rank in turn."""
    over = reduced_axes(axis, a.ndim)
    parts = [scalar.real(a), scalar.imag(a)] if a.dtype.kind == "c" else [a]
    if len(parts) > 1:
        parts[0] = scalar.select(parts[1] == parts[1], parts[0], np.nan)
    hit = None
    for x in parts:
        candidates = Reduced(x, over, hit, ()).filled(primitives.identity(combine, x.dtype))
        best = x == expand_dims(primitives.reduce(candidates, combine, over), over)
        hit = best if hit is None else hit & best
    assert hit is not None
    if parts[0].dtype.kind == "f":
        hit = hit | (parts[0] != parts[0])
    sizes = tuple(a.shape[i] for i in over)
    places = primitives.iota(a.shape, flatten([axes(a.shape)[i] for i in over], sizes))
    # Positions as narrow as the data keep all the lanes of a vector busy.
    if a.dtype.itemsize <= 4 and expr.nonnegative(np.iinfo(np.int32).max - expr.product(sizes)):
        places = places.astype(np.int32)
    missed = primitives.identity("minimum", places.dtype)
    return primitives.reduce(Reduced(places, over, hit, ()).filled(missed), "minimum", over).astype(
        I64
    )


@composite
def argmax(a: Value, axis: int | None = None) -> Value:
    return _first_extreme("maximum", a, axis)


@composite
def argmin(a: Value, axis: int | None = None) -> Value:
    return _first_extreme("minimum", a, axis)


def _locating(op: Any) -> Callable[..., Value]:
    def locate(a: Value, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Value:
        over = reduced_axes(axis if axis is None else operator.index(axis), a.ndim)
        problem = f"attempt to get {op.name} of an empty sequence"
        require(expr.product(a.shape[i] for i in over) - 1, problem)
        return expand_dims(op(a, over[0] if len(over) == 1 else None), over if keepdims else ())

    return locate


provides(np.argmax)(_locating(argmax))
provides(np.argmin)(_locating(argmin))
