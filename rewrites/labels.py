"""Arrays with a label on each axis, as in an einsum: what contraction rules are written with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from saturate.ir import primitives
from saturate.ir.builder import emit
from saturate.ir.expr import Axis, Size, hint, variables
from saturate.ir.index import IndexMap, axes
from saturate.ir.primitives import LABELS, contraction_labels
from saturate.ir.value import Value
from saturate.rewrites.patterns import Spread
from saturate.rewrites.rule import require


class Labelled(NamedTuple):
    array: Value
    labels: str

    @property
    def sizes(self) -> dict[str, Size]:
        return dict(zip(self.labels, self.array.shape, strict=True))


def size(x: Value | IndexMap) -> int:
    """The typical number of elements."""
    return math.prod(map(hint, x.shape))


def among(labels: Iterable[str], others: Iterable[str]) -> str:
    return "".join(k for k in dict.fromkeys(labels) if k in others)


def without(labels: Iterable[str], others: Iterable[str]) -> str:
    return "".join(k for k in dict.fromkeys(labels) if k not in others)


def fresh(taken: str, count: int) -> Iterator[str]:
    """`count` labels that are not taken."""
    free = without(LABELS, taken)
    require(count <= len(free))
    return iter(free)


def operands(a: Value, b: Value, spec: str) -> tuple[Labelled, Labelled, str]:
    left, right, out = contraction_labels(spec)
    return Labelled(a, left), Labelled(b, right), out


def nested(a: Value, b: Value, spec: str, result: str, taken: str) -> tuple[Labelled, Labelled]:
    """The operands of a contraction whose result has the labels `result`."""
    left, right, out = contraction_labels(spec)
    summed = without(left, out)
    names = dict(zip(out + summed, (*result, *fresh(taken, len(summed))), strict=False))
    table = str.maketrans(names)
    return Labelled(a, left.translate(table)), Labelled(b, right.translate(table))


def moving(index: Iterable[Size]) -> list[int]:
    """The axes that these indices depend on, in order of appearance."""
    each = (sorted(v.position for v in variables(e) if isinstance(v, Axis)) for e in index)
    return list(dict.fromkeys(position for positions in each for position in positions))


def restricted(map: IndexMap, kept: list[int]) -> IndexMap:
    """`map` on the domain of only the axes `kept`, in that order, which are all that it uses."""
    shape = tuple(map.shape[i] for i in kept)
    position = [axes(shape)[kept.index(i)] if i in kept else 0 for i in range(len(map.shape))]
    return IndexMap(shape, map.at(position))


def is_broadcast(map: IndexMap) -> bool:
    used = moving(map.index)
    return any(n != 1 for i, n in enumerate(map.shape) if i not in used)


def is_transposition(map: IndexMap, source: Value) -> bool:
    """Whether a view only reorders the axes of `source`, and adds ones."""
    return not is_broadcast(map) and restricted(map, moving(map.index)).is_identity(source.shape)


def unbroadcast(x: Spread, labels: str) -> Labelled:
    """A view with these labels, without the axes along which it only repeats."""
    if x.map is None:
        return Labelled(x.array, "")
    require(len(x.map.shape) in (0, len(labels)))  # the labels may be those of a scalar operand
    kept = moving(x.map.index)
    array = primitives.view(x.array, restricted(x.map, kept))
    return Labelled(array, "".join(labels[i] for i in kept))


def arranged(x: Labelled, out: str, sizes: Mapping[str, Size]) -> Value:
    """`x` transposed and broadcast to the labels `out`. A repeated label takes a diagonal."""
    shape = tuple(sizes[k] for k in out)
    index = tuple(axes(shape)[out.index(k)] for k in x.labels)
    return primitives.view(x.array, IndexMap(shape, index))


def combined(name: str, a: Labelled, b: Labelled, out: str) -> Labelled:
    """An elementwise op on two arrays that are matched by their labels."""
    sizes = a.sizes | b.sizes
    arrays = (arranged(x, out, sizes) if x.labels else x.array for x in (a, b))
    return Labelled(emit(name, *arrays), out)


def _summed(x: Labelled, wanted: str) -> Labelled:
    over = [i for i, k in enumerate(x.labels) if k not in wanted]
    if not over:
        return x
    return Labelled(primitives.reduce(x.array, "add", over), among(x.labels, wanted))


def product(a: Labelled, b: Labelled, wanted: str) -> Labelled:
    """The product of two arrays, summed over all labels but `wanted`, whose order it keeps."""
    a, b = _summed(a, wanted + b.labels), _summed(b, wanted + a.labels)
    out = among(wanted, a.labels + b.labels)
    if not without(a.labels, out):
        return combined("multiply", a, b, out)
    if out and out[-1] not in b.labels:
        a, b = b, a
    return Labelled(primitives.contract(a.array, b.array, f"{a.labels},{b.labels}->{out}"), out)


def intermediate(a: Labelled, b: Labelled, wanted: str) -> Labelled:
    """`product`, with its axes in an order that does not depend on how it was arrived at.

    An operand that ends with the summed axis comes first, as in a product of matrices.
    """
    shared = among(a.labels, b.labels)
    if not without(shared, wanted):
        wide, narrow = sorted((a.labels, b.labels), key=len, reverse=True)
        return product(a, b, among(wide + narrow, wanted))

    def rank(x: Labelled) -> tuple[bool, bool, int]:
        first = min(map(wanted.index, among(without(x.labels, shared), wanted)), default=0)
        return x.labels[-1] in wanted, x.labels[0] not in wanted, first

    first, second = sorted((a, b), key=rank)
    return product(first, second, among(shared + first.labels + second.labels, wanted))
