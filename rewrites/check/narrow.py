"""Shapes and attributes for the rules whose guards random draws would hardly ever satisfy.

Each function gives a shape for every array of the rule of its name, and its attributes. The other
draws of such a rule stay random, and probe its guard from outside.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir.index import IndexMap, axes
from saturate.rewrites.patterns import Function

Pick = Callable[[Sequence[Any]], Any]
Drawn = dict[str, Any]
NARROW: dict[str, Callable[[Pick], Drawn]] = {}
_SIZES = (2, 3, 4, 5)


def _for(*names: str) -> Callable[[Callable[[Pick], Drawn]], None]:
    return lambda draw: NARROW.update(dict.fromkeys(names, draw))


def _along(shape: tuple[int, ...], *kept: int) -> tuple[tuple[int, ...], IndexMap]:
    """The shape of an array that is broadcast to the other axes, and the map that does it."""
    return tuple(shape[i] for i in kept), IndexMap(shape, tuple(axes(shape)[i] for i in kept))


def _stretch(shape: tuple[int, ...], axis: int, start: int, stop: int) -> IndexMap:
    part = (*shape[:axis], stop - start, *shape[axis + 1 :])
    return IndexMap(part, tuple(e + start * (i == axis) for i, e in enumerate(axes(part))))


@_for("solve_kronecker")
def _kronecker(pick: Pick) -> Drawn:
    m, n = pick(_SIZES[:3]), pick(_SIZES[:3])
    f = IndexMap.reshape((m, n, m, n), (m * n, m * n))
    f = pick([f, f, f, IndexMap.transpose(f.shape, (1, 0)).through(f)])
    spec = pick(["ab,cd->acbd"] * 3 + ["ab,cd->bcad"])
    return {"p": (m, m), "q": (n, n), "b": (m * n, pick([1, 2, 3])), "spec": spec, "f": f}


@_for("symmetric_product")
def _gram(pick: Pick) -> Drawn:
    shape = pick(_SIZES), pick(_SIZES)
    f = pick([IndexMap.transpose(shape, (1, 0))] * 5 + [_stretch(shape, 0, 1, shape[0])])
    spec = pick(["ab,bc->ac", "ab,cb->ac", "ab,ac->bc", "ab,ca->cb", "ab,ac->cb", "ab,ab->a"])
    return {"x": shape, "f": f, "spec": spec}


@_for("solve_low_rank")
def _low_rank(pick: Pick) -> Drawn:
    n, k = pick(_SIZES), pick([1, 2, 3])
    left, right, out = pick(["ab", "ba"]), pick(["bc", "cb"]), pick(["ac", "ac", "ca"])
    u, v = (tuple(k if label == "b" else n for label in labels) for labels in (left, right))
    return {"u": u, "v": v, "d": (n, n), "b": (n, pick([1, 2])), "spec": f"{left},{right}->{out}"}


@_for("multiply_blocks", "leading_blocks")
def _blocks(pick: Pick) -> Drawn:
    shape, axis = (pick(_SIZES[1:]), pick(_SIZES[1:])), pick([0, 1])
    stop = shape[axis] - pick([0, 1])
    f = _stretch(shape, axis, pick(range(stop)), stop)
    g = _stretch(shape, axis, 0, pick([stop, stop, stop, stop - 1]))
    spec, b = pick([("ab,bc->ac", (shape[1], 2)), ("ab,a->b", shape[:1]), ("ab,ab->b", shape)])
    return {"base": shape, "x": f.shape, "f": f, "g": g, "b": b, "spec": spec}


@_for("squares_of_pairs", "sum_of_sines", "sum_of_cosines")
def _pairs(pick: Pick) -> Drawn:
    shape = tuple(pick(_SIZES) for _ in range(pick([2, 2, 3])))
    shared = pick([(), (2,)]) if len(shape) == 3 else ()
    first = pick([0, 1])
    p, f = _along(shape, first, *shared)
    q, g = _along(shape, 1 - first, *range(2, len(shape)))
    over = pick([(0,), (1,), (0, 1), tuple(range(1, len(shape))), tuple(range(len(shape)))])
    dtype = np.dtype(pick([np.int64, np.float64]))
    return {"p": p, "p.map": f, "q": q, "q.map": g, "w": shape, "over": over, "dtype": dtype}


@_for("count_by_sorting")
def _compared_pairs(pick: Pick) -> Drawn:
    name = pick(["less", "less_equal", "less", "less_equal", "equal"])
    return NARROW["squares_of_pairs"](pick) | {"op": Function(name, flipped=not pick(range(8)))}


@_for("gather_for_one_hot", "sum_by_key")
def _keys(pick: Pick) -> Drawn:
    shape, axis = (pick(_SIZES), pick(_SIZES)), pick([0, 1])
    (keys, f), (x, terms) = _along(shape, 1 - axis), _along(shape, pick([1 - axis] * 5 + [axis]))
    g = IndexMap(shape, (axes(shape)[axis] * pick([1] * 5 + [2]) + pick([0, 0, 1, -1]),))
    k, kept = "ab"[axis], "ab"[1 - axis]
    spec, b = pick([(f"ab,{k}c->{kept}c", (shape[axis], 2)), (f"ab,{k}->{kept}", (shape[axis],))])
    drawn = {"keys": keys, "f": f, "g": g, "x": x, "x.map": terms, "b": b, "spec": spec}
    return drawn | {"over": (pick([1 - axis] * 5 + [axis]),), "dtype": np.dtype(np.float64)}


@_for("share_between_windows")
def _windows(pick: Pick) -> Drawn:
    shape, step = (pick(_SIZES), pick([*_SIZES, 7]), pick([1, 2])), pick([1, 1, 2])
    i, k, j = axes(shape)
    x = shape[0] + step * (shape[1] - 1) + pick([0, 1]), shape[2]
    combine, over = pick(["add", "maximum", "minimum", "multiply"]), pick([(1,), (1, 2)])
    return {"x": x, "f": IndexMap(shape, (i + step * k, j)), "combine": combine, "over": over}


@_for("minimal_filtering")
def _convolution(pick: Pick) -> Drawn:
    images, height, width, channels = pick([1, 2]), pick(_SIZES), pick(_SIZES), pick(_SIZES)
    shape = images, height, width, 3, 3, channels
    n, row, column, i, j, c = axes(shape)
    rows = pick([row + i] * 4 + [2 * row + i, row + 2 * i, row + 2 - i, row + i + 1])
    spec = pick(["abcdef,defg->abcg"] * 3 + ["abcdef,defg->agbc", "abcdef,edfg->abcg"])
    f, source = (
        IndexMap(shape, (n, rows, column + j, c)),
        (images, 2 * height + 4, width + 2, channels),
    )
    return {"x": source, "f": f, "w": (3, 3, channels, pick([1, 2, 3])), "spec": spec}
