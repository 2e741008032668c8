"""Products of 8-bit integers, and the dequantization that moves out of the way to expose them."""

from __future__ import annotations

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.builder import emit
from saturate.ir.index import IndexMap, axes
from saturate.ir.value import Value, as_value
from saturate.ops.nn.quantized import SIGNED, UNSIGNED, dequantized
from saturate.rewrites.facts import facts
from saturate.rewrites.labels import (
    Labelled,
    among,
    arranged,
    moving,
    operands,
    unbroadcast,
    without,
)
from saturate.rewrites.patterns import (
    Byte,
    Bytes,
    Constant,
    DType,
    Spec,
    Spread,
    cast,
    contract,
    pad,
    view,
)
from saturate.rewrites.rule import require, rule, worthwhile

_LONGEST_SUM = 1 << 15  # of products of differences of bytes, for which 32 bits have room
_SCALES = 2.0**-60, 2.0**60  # within which no sum overflows, even times a moderate number


def _is_bytes(x: Value) -> bool:
    return x.dtype in (np.int8, np.uint8)


def _words(x: Value, axis: int, flipped: bool) -> Value:
    """The four quarters of an axis in the four bytes of each word, so that all reads are dense."""
    quarter = expr.ceil_div(x.shape[axis], 4)
    shape = (*x.shape[:axis], 4, quarter, *x.shape[axis + 1 :])
    at = axes(shape)
    index = (*at[:axis], at[axis] * quarter + at[axis + 1], *at[axis + 2 :])
    parts = primitives.pad(x, IndexMap(shape, index)).astype(np.uint8).astype(UNSIGNED)
    shifts = primitives.view(as_value([0, 8, 16, 24], UNSIGNED), IndexMap(shape, (at[axis],)))
    words = primitives.reduce(parts << shifts, "bitwise_or", [axis])
    words = words ^ 0x80808080 if flipped else words
    return words.astype(SIGNED) if (x.dtype.kind == "i") != flipped else words


def _viewed_words(x: Value, f: IndexMap, axis: int, flipped: bool) -> Value:
    """`_words` of a view that walks a whole axis of `x`, without making a word more than once."""
    along = [i for i, e in enumerate(f.index) if axis in moving([e])]
    require(len(along) == 1 and f.index[along[0]] == axes(f.shape)[axis])
    require(x.shape[along[0]] == f.shape[axis])
    words = _words(x, along[0], flipped)
    shape = (*f.shape[:axis], words.shape[along[0]], *f.shape[axis + 1 :])
    return primitives.view(words, IndexMap(shape, f.at(axes(shape))))


@rule(
    "exact",
    lambda a, b, spec: contract(a.astype(SIGNED), b.astype(SIGNED), spec),
    lambda a, f, b, spec: contract(view(a, f).astype(SIGNED), b.astype(SIGNED), spec),
)
def multiply_bytes(a: Bytes, b: Bytes, spec: Spec, f: IndexMap | None = None) -> Value:
    """int32(a) @ int32(b) takes four 8-bit products at a time"""
    require(_is_bytes(a) and _is_bytes(b))
    worthwhile(not facts(a).known)
    x, y, out = operands(a if f is None else view(a, f), b, spec)
    require(summed := without(x.labels, out))
    axis, other = (z.labels.index(summed[-1]) for z in (x, y))
    # One side must be signed and the other not. Flipping the top bit adds or takes away 128.
    flipped = a.dtype == b.dtype
    left = _words(a, axis, flipped) if f is None else _viewed_words(a, f, axis, flipped)
    pair = [Labelled(left, x.labels), Labelled(_words(b, other, False), y.labels)]
    signed, unsigned = pair[::-1] if left.dtype == UNSIGNED else pair
    labels = f"{signed.labels},{unsigned.labels}->{out}"
    total = emit("contract_bytes", signed.array, unsigned.array, spec=labels)
    if not flipped:
        return total
    sums = primitives.reduce(b.astype(SIGNED), "add", [y.labels.index(k) for k in summed])
    excess = Labelled(sums * (128 if a.dtype.kind == "i" else -128), among(y.labels, out))
    return total - arranged(excess, out, x.sizes | y.sizes)


@rule("exact", lambda x, scale, zero, f: view(dequantized(x, scale, zero), f))
def view_before_dequantizing(x: Bytes, scale: Constant, zero: Byte, f: IndexMap) -> Value:
    """dequantized(x)[f] = dequantized(x[f])"""
    return dequantized(view(x, f), scale, zero)


@rule("exact", lambda x, scale, zero, f, fill: pad(dequantized(x, scale, zero), f, fill))
def pad_before_dequantizing(
    x: Bytes, scale: Constant, zero: Byte, f: IndexMap, fill: Constant
) -> Value:
    """pad(dequantized(x), 0) = dequantized(pad(x, zero))"""
    require(scale.dtype.kind == "f" and 0 < scale < np.inf and zero.dtype == x.dtype)
    require(fill == 0 and not np.signbit(fill))
    return dequantized(pad(x, f, zero), scale, zero)


def _integer_product(x: Value, scale: Constant, zero: Value, w: Value, spec: str) -> Value:
    require(_is_bytes(x) and _is_bytes(w) and _is_bytes(zero) and scale.dtype.itemsize >= 4)
    require(scale.dtype.kind == "f" and _SCALES[0] < abs(scale) < _SCALES[1])
    a, b, out = operands(x, w.astype(SIGNED), spec)
    summed = without(b.labels, out)
    require(expr.nonnegative(_LONGEST_SUM - expr.product(b.sizes[k] for k in summed)))
    sums = primitives.reduce(b.array, "add", [b.labels.index(k) for k in summed])
    excess = Labelled(sums * zero.astype(SIGNED), among(b.labels, out))
    total = contract(x.astype(SIGNED), b.array, spec) - arranged(excess, out, a.sizes | b.sizes)
    return total.astype(scale.dtype) * scale


@rule(
    "rounds",
    lambda x, scale, zero, w, dtype, s, spec: contract(
        dequantized(x, scale, zero), cast(w, dtype) * s, spec
    ),
    lambda x, scale, zero, w, dtype, s, f, spec: contract(
        dequantized(x, scale, zero), view(cast(w, dtype) * s, f), spec
    ),
)
def dequantize_after_product(
    x: Bytes,
    scale: Constant,
    zero: Byte,
    w: Bytes,
    dtype: DType,
    s: Spread,
    spec: Spec,
    f: IndexMap | None = None,
) -> Value:
    """((x - z) * c) @ (w * s) = (x @ w - z * w.sum(0)) * c * s, for 8-bit x and w"""
    require(facts(s.array).moderate and (s.map is None or s.map.shape == w.shape))
    if f is not None:
        w, s = view(w, f), s if s.map is None else Spread(s.array, f.through(s.map))
    a, b, out = operands(x, w, spec)
    factors = unbroadcast(s, b.labels)
    require(not without(factors.labels, out))
    total = _integer_product(x, scale, zero, w, spec)
    return total * arranged(factors, out, a.sizes | b.sizes)
