"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from saturate.ir import control, primitives, scalar
from saturate.ir.elementwise import broadcast_shapes, result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.types import I64
from saturate.ir.value import Value
from saturate.ops.numpy.joining import join
from saturate.ops.numpy.linalg import lstsq
from saturate.ops.numpy.registry import provides
from saturate.ops.numpy.shapes import expand_dims, flip, with_rank
from saturate.ops.numpy.sizes import as_size, conform, greatest
from saturate.ops.numpy.slicing import ramp, shifted
from saturate.ops.numpy.warning import give_way_if

# Horner's rule is unrolled, so that it fuses, up to this many coefficients.
LONGEST_UNROLLED = 64


@provides(np.polyval)
def polyval(p: Value, x: Value) -> Value:
    if not p.ndim:
        raise TypeError("iteration over a 0-d array")
    total = primitives.full(x.shape, 0, x.dtype)
    if isinstance(p.shape[0], int) and p.shape[0] <= LONGEST_UNROLLED:
        for coefficient in p:
            total = total * x + coefficient
        return total

    def body(i: Size, total: Value) -> tuple[bool, list[Value]]:
        return True, [total * x + p[i]]

    start = primitives.full(broadcast_shapes(x.shape, p.shape[1:]), 0, result_type(p, x))
    return control.loop(body, [start], p.shape[0])[0]


def _aligned(a: Value, b: Value) -> list[Value]:
    a, b = with_rank(a, 1), with_rank(b, 1)
    n = greatest(a.shape[0], b.shape[0])
    return [shifted(p, 0, n - p.shape[0], length=n) for p in (a, b)]


@provides(np.polyadd)
def polyadd(a1: Value, a2: Value) -> Value:
    return operator.add(*_aligned(a1, a2))


@provides(np.polysub)
def polysub(a1: Value, a2: Value) -> Value:
    return operator.sub(*_aligned(a1, a2))


@provides(np.polyder)
def polyder(p: Value, m: int = 1) -> Value:
    for _ in range(as_size(m, "Order of derivative must be positive (see polyint)")):
        p = p[:-1]
        p = p * (p.shape[0] - primitives.arange(p.shape[0]))
    return p


@provides(np.polyint)
def polyint(p: Value, m: int = 1, k: Value | None = None) -> Value:
    m = operator.index(as_size(m, "Order of integral must be positive (see polyder)"))
    k = primitives.full((m,), 0, float) if k is None else with_rank(k, 1)
    if k.size != 1 and k.size < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for i in range(m):
        constant = k if k.size == 1 else k[i : i + 1]
        p = join([p / (p.shape[0] - primitives.arange(p.shape[0])), constant])
    return p


@provides(np.vander)
def vander(x: Value, N: Any = None, increasing: bool = False) -> Value:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    shape = (x.size, x.size if N is None else as_size(N))
    factors = scalar.select(
        ramp(shape, 1) == 0, 1, x.astype(np.promote_types(x.dtype, I64))[:, None]
    )
    powers = factors.cumprod(1)
    return powers if increasing else flip(powers, 1)


@provides(np.polyfit, library=True)
def polyfit(
    x: Value,
    y: Value,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Value | None = None,
    cov: Any = False,
) -> Value:
    if full or cov:
        raise UnsupportedError("the `full` and `cov` arguments of polyfit are not supported")
    order, x, y = as_size(deg, "expected deg >= 0") + 1, x + 0.0, y + 0.0
    if x.ndim != 1 or y.ndim not in (1, 2) or not x.size > 0:
        raise TypeError("expected a non-empty vector for x, and a vector or a matrix for y")
    y = conform(y, (x.size, *y.shape[1:]), "expected x and y to have same length", TypeError)
    powers, columns = vander(x, order), range(1, y.ndim)
    if w is not None:
        w = conform(w, x.shape, "expected w and y to have the same length", TypeError) + 0.0
        powers, y = powers * w[:, None], (y * expand_dims(w, columns)).astype(y.dtype)
    scale = scalar.sqrt((powers * powers).sum(0))  # columns of one length are better conditioned
    rcond = operator.index(x.size) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    coefficients, _, rank, _ = lstsq(powers / scale, y, rcond)
    give_way_if(rank != order, "Polyfit may be poorly conditioned")
    return coefficients / expand_dims(scale, columns)
