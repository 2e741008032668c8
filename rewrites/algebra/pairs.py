"""Sums over all pairs of two arrays that are sums over each."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.primitives import LABELS
from saturate.ir.value import Value, as_value
from saturate.rewrites.algebra.arithmetic import is_float
from saturate.rewrites.labels import (
    Labelled,
    among,
    arranged,
    combined,
    fresh,
    operands,
    product,
    size,
    unbroadcast,
    without,
)
from saturate.rewrites.patterns import Addition, Axes, Spec, Spread, contract, reduce, view
from saturate.rewrites.rule import require, rule, worthwhile

_FEWER = 16  # times as many pairs as elements, from which these rules can pay for their check


class _Pairs:
    """Two broadcasts of one shape, of which at least one is repeated along each summed axis."""

    def __init__(self, p: Spread, q: Spread, over: Axes) -> None:
        require(p.map and q.map and p.map.shape == q.map.shape and is_float(p.array))
        self.whole = view(p.array, p.map)  # type: ignore[arg-type]
        self.labels = labels = LABELS[: self.whole.ndim]
        self.sizes = Labelled(self.whole, labels).sizes
        self.out = without(labels, [labels[i] for i in over])
        self.x, self.y = unbroadcast(p, labels), unbroadcast(q, labels)
        require(not without(labels, self.x.labels + self.y.labels + self.out))
        worthwhile(_FEWER * (size(self.x.array) + size(self.y.array)) <= size(self.whole))

    def total(
        self, f: Callable[[Value], Value], g: Callable[[Value], Value], w: Value | None
    ) -> Value:
        """The sum of `w * f(x) * g(y)`."""
        x, y = Labelled(f(self.x.array), self.x.labels), Labelled(g(self.y.array), self.y.labels)
        if w is not None:
            require(w.shape == self.whole.shape)
            x, y = (y, x) if without(x.labels, self.out) else (x, y)
            y = product(Labelled(w, self.labels), y, self.out + without(x.labels, self.out))
        return arranged(product(x, y, self.out), self.out, self.sizes)


@rule(
    "reorders",
    lambda op, p, q, over: reduce(np.sin(op(p, q)), "add", over),
    lambda op, p, q, w, over: reduce(w * np.sin(op(p, q)), "add", over),
)
def sum_of_sines(op: Addition, p: Spread, q: Spread, over: Axes, w: Value | None = None) -> Value:
    """sin(x - y[:, None]).sum(1) = sin(x).sum() * cos(y) - cos(x).sum() * sin(y)"""
    pairs = _Pairs(p, q, over)
    return op(pairs.total(np.sin, np.cos, w), pairs.total(np.cos, np.sin, w))


@rule(
    "reorders",
    lambda op, p, q, over: reduce(np.cos(op(p, q)), "add", over),
    lambda op, p, q, w, over: reduce(w * np.cos(op(p, q)), "add", over),
)
def sum_of_cosines(op: Addition, p: Spread, q: Spread, over: Axes, w: Value | None = None) -> Value:
    """cos(x - y[:, None]).sum(1) = cos(x).sum() * cos(y) + sin(x).sum() * sin(y)"""
    pairs = _Pairs(p, q, over)
    cosines, sines = pairs.total(np.cos, np.cos, w), pairs.total(np.sin, np.sin, w)
    return cosines - sines if op.name == "add" else cosines + sines


@rule("reorders", lambda p, q, over: reduce((d := p - q) * d, "add", over), stable=True)
def squares_of_pairs(p: Spread, q: Spread, over: Axes) -> Value:
    """((x[:, None] - y)**2).sum(1) = n * (x - m)**2 + ((y - m)**2).sum(), with the mean m of y"""
    pairs = _Pairs(p, q, over)
    x, y, sizes = pairs.x, pairs.y, pairs.sizes
    x, y = (x, y) if without(y.labels, pairs.out + x.labels) else (y, x)
    own = without(y.labels, pairs.out + x.labels)
    require(own)

    def summed(z: Value) -> Labelled:
        along = [y.labels.index(k) for k in own]
        return Labelled(primitives.reduce(z, "add", along), without(y.labels, own))

    count = as_value(expr.product(sizes[k] for k in own)).astype(p.array.dtype)
    mean = Labelled(summed(y.array).array / count, without(y.labels, own))
    near, rest = combined("subtract", y, mean, y.labels).array, without(pairs.labels, own)
    gap = arranged(x, rest, sizes) - arranged(mean, rest, sizes)
    squares, left = (arranged(summed(z), rest, sizes) for z in (near * near, near))
    # The rounding of the mean leaves the deviations a small sum, which a large gap magnifies.
    each = squares + gap * (count * gap - 2 * left)
    along = [rest.index(k) for k in without(rest, pairs.out)]
    return primitives.reduce(each, "add", along) if along else each


@rule("reorders", lambda a, b, spec, over: reduce((c := contract(a, b, spec)) * c, "add", over))
def squares_of_product(a: Value, b: Value, spec: Spec, over: Axes) -> Value:
    """sum((U @ W)**2) = sum((U.T @ U) * (W @ W.T))"""
    x, y, out = operands(a, b, spec)
    summed, kept = without(x.labels, out), without(out, [out[i] for i in over])
    require(summed)
    names = fresh(spec, len(summed))
    twins = "".join(next(names) for _ in summed)
    wanted = among(out, kept + among(x.labels, y.labels)) + summed + twins
    table = str.maketrans(summed, twins)
    x, y = (product(z, Labelled(z.array, z.labels.translate(table)), wanted) for z in (x, y))

    worthwhile(4 * (size(a) + size(b)) <= size(contract(a, b, spec)))
    return product(x, y, kept).array
