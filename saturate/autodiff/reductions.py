"""Backward rules of reductions, scans and contractions."""

from __future__ import annotations

import numpy as np

from saturate.autodiff.hazards import FLOW, Hazard, only_meets_zeros, tamed
from saturate.autodiff.node import TapeValue, backward, reshaped, restored, widened
from saturate.autodiff.pointwise import times
from saturate.ir import control, expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.value import Value
from saturate.ops.numpy.sizes import resized
from saturate.ops.numpy.slicing import narrow, ramp, shifted, stretch


def _flipped(x: Value, axis: int) -> Value:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def _product_before(x: Value, axis: int) -> Value:
    return shifted(primitives.scan(x, "multiply", axis), axis, 1, fill=1)


def product_of_others(x: Value, over: tuple[int, ...]) -> Value:
    """Without a division, so that zeros are right in every order of derivative."""
    order = [*(i for i in range(x.ndim) if i not in over), *over]
    moved, last = x.transpose(order), x.ndim - len(over)
    rows = reshaped(moved, (*moved.shape[:last], expr.product(moved.shape[last:])))
    after = _flipped(_product_before(_flipped(rows, last), last), last)
    others = reshaped(_product_before(rows, last) * after, moved.shape)
    return others.transpose([order.index(i) for i in range(x.ndim)])


@backward("reduce")
def _reduce(g: Value, y: Value, x: TapeValue, combine: str, axes: tuple[int, ...]) -> None:
    if combine == "add" or not axes:
        x.add(restored(g, axes))
    elif combine == "multiply":
        x.add(times(restored(g, axes), product_of_others(x.value, axes)))
    else:  # a tie is split evenly
        g, won = widened(g), x.value == restored(y, axes)
        share = g / primitives.reduce(won.astype(g.dtype), "add", axes)
        x.add(scalar.select(won, restored(share, axes), 0))


def _cumprod_weights(g: Value, x: Value, axis: int) -> Value:
    """The solution of `s[i] = g[i] + x[i + 1] * s[i + 1]`, from the end of the axis."""
    n, shape = x.shape[axis], resized(x.shape, axis, 1)

    def step(trip: Size, weights: Value, later: Value) -> tuple[bool, list[Value]]:
        at = stretch(x.shape, axis, n - 1 - trip, 1)
        weight = primitives.view(g, at) + later
        return True, [primitives.update(weights, weight, at), times(weight, primitives.view(x, at))]

    start = [primitives.empty(x.shape, x.dtype), primitives.full(shape, 0, x.dtype)]
    return control.loop(step, start, n)[0]


@backward("scan")
def _scan(g: Value, y: Value, x: TapeValue, combine: str, axis: int) -> None:
    g = broadcast(g, y.shape)
    if combine == "add":
        x.add(_flipped(primitives.scan(_flipped(g, axis), "add", axis), axis))
    elif combine == "multiply":
        x.add(times(_cumprod_weights(g, x.value, axis), _product_before(x.value, axis)))
    else:  # each running extreme came from the latest element that equals it
        at = [ramp(y.shape, i) for i in range(y.ndim)]
        at[axis] = primitives.scan(scalar.select(x.value == y, at[axis], 0), "maximum", axis)
        x.add(primitives.scatter(widened(x.take()), widened(g), at, "add"))


@backward("contract")
def _contract(g: Value, y: Value, a: TapeValue, b: TapeValue, spec: str) -> None:
    left, right, result = primitives.contraction_labels(spec)
    g = broadcast(g, y.shape)

    def factors(x: TapeValue, labels: str, partner: TapeValue) -> tuple[Value, Value]:
        """The cotangent and `x`, without the elements that meet only zeros and would spoil them."""
        hazards, cotangent, factor = FLOW.get().arriving, g, x.value
        if Hazard.STEEP in hazards:
            cotangent = tamed(g, only_meets_zeros(g, result, x.value, labels))
        # Weights hide no NaN, and to guard them a sharded batch would have to communicate.
        if Hazard.MASKED in hazards and (partner.given or not x.given):
            unused = only_meets_zeros(factor, labels, g, result)
            factor = scalar.select(unused & ~np.isfinite(factor), 0, factor)
        return cotangent, factor

    if a.active:
        a.add(primitives.contract(*factors(b, right, a), f"{result},{right}->{left}"))
    if b.active:
        b.add(primitives.contract(*factors(a, left, b)[::-1], f"{left},{result}->{right}"))
