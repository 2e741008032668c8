"""Index maps: for each axis of an array, an expression over the axes of a domain."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from saturate.ir.expr import (
    Atom,
    Axis,
    Expr,
    Size,
    Variable,
    floor_div,
    hint,
    nonnegative,
    product,
    split,
    substitute,
    variables,
)

Shape = tuple[Size, ...]
# Floors and minima in a composed index. Each that nests in another doubles the text of the index
# and the work of a proof about it, and so many divisions an element take longer than a copy.
MOST_CASES = 6


@functools.lru_cache(maxsize=1 << 12)
def axes(shape: Shape) -> tuple[Size, ...]:
    """The index along each axis of `shape`; along an axis of one element it is 0."""
    return tuple(0 if n == 1 else Axis(i, n).expr for i, n in enumerate(shape))


@functools.lru_cache(maxsize=1 << 10)
def row_major(shape: Shape) -> Shape:
    """The strides, in elements, of a dense array."""
    return tuple(product(shape[i + 1 :]) for i in range(len(shape)))


def flatten(index: Sequence[Size], shape: Shape) -> Size:
    return sum(i * stride for i, stride in zip(index, row_major(shape), strict=True))


def unflatten(position: Size, shape: Shape) -> tuple[Size, ...]:
    if 0 in shape:
        return (0,) * len(shape)
    heads = [floor_div(position, stride) for stride in row_major(shape)]
    return tuple(
        0 if shape[i] == 1 else head - (heads[i - 1] * shape[i] if i else 0)
        for i, head in enumerate(heads)
    )


@functools.lru_cache(maxsize=1 << 12)
def _cases(e: Size | None) -> frozenset[Atom]:
    """The floors and minima of axes in an expression, at any depth."""
    found: set[Atom] = set()
    for atom in e.atoms() if isinstance(e, Expr) else ():
        if not isinstance(atom, Variable) and any(isinstance(v, Axis) for v in atom.variables):
            found.update([atom], *map(_cases, atom.parts))
    return frozenset(found)


def stays_simple(index: Iterable[Size], position: Iterable[Size]) -> bool:
    """Whether `index` is still small enough to work with once its axes stand for `position`."""
    counts = [len(frozenset().union(*map(_cases, each))) for each in (index, position)]
    return 0 in counts or sum(counts) <= MOST_CASES


class IndexMap(NamedTuple):
    """Element `i` of a domain of `shape` stands at `index(i)` of another array."""

    shape: Shape
    index: tuple[Size, ...]  # type: ignore[assignment]  # hides the tuple's method

    @staticmethod
    def identity(shape: Shape) -> IndexMap:
        return IndexMap(shape, axes(shape))

    @staticmethod
    def transpose(source: Shape, order: Sequence[int]) -> IndexMap:
        shape = tuple(source[i] for i in order)
        return IndexMap(shape, tuple(axes(shape)[order.index(i)] for i in range(len(source))))

    @staticmethod
    def broadcast(source: Shape, shape: Shape) -> IndexMap:
        trailing = axes(shape)[len(shape) - len(source) :]
        return IndexMap(
            shape, tuple(0 if n == 1 else i for n, i in zip(source, trailing, strict=True))
        )

    @staticmethod
    def reshape(source: Shape, shape: Shape) -> IndexMap:
        """Axes are regrouped in the shortest runs of equal size, which keeps floors rare."""
        index: list[Size] = []
        i = j = 0
        while i < len(source):
            stop, end = i + 1, j
            while (have := product(source[i:stop])) != (want := product(shape[j:end])):
                if end < len(shape) and (hint(want) <= hint(have) or stop == len(source)):
                    end += 1
                elif stop < len(source):
                    stop += 1
                else:
                    break
            index += unflatten(flatten(axes(shape)[j:end], shape[j:end]), source[i:stop])
            i, j = stop, end
        return IndexMap(shape, tuple(index))

    def at(self, position: Sequence[Size]) -> tuple[Size, ...]:
        """The index of the domain's element at `position`."""
        return _apply(self, tuple(position))

    def through(self, inner: IndexMap) -> IndexMap:
        """The map of `view(view(x, inner), self)`."""
        return IndexMap(self.shape, inner.at(self.index))

    def is_identity(self, source: Shape) -> bool:
        return self.shape == source and self.index == axes(source)

    def within(self, source: Shape) -> bool:
        """Whether every index provably lies inside an array of shape `source`."""
        return 0 in self.shape or all(
            nonnegative(i) and nonnegative(n - 1 - i)
            for i, n in zip(self.index, source, strict=True)
        )

    def strides(self, source: Sequence[Size]) -> tuple[Size, Shape] | None:
        """The offset and strides over an array with strides `source`, if the map is affine."""
        rest: Size = sum(i * stride for i, stride in zip(self.index, source, strict=True))
        steps = []
        for position, extent in enumerate(self.shape):
            step, rest = split(rest, Axis(position, extent))
            steps.append(step)
        if any(isinstance(v, Axis) for e in (rest, *steps) for v in variables(e)):
            return None
        return rest, tuple(steps)


@functools.lru_cache(maxsize=1 << 14)
def _apply(mapping: IndexMap, position: tuple[Size, ...]) -> tuple[Size, ...]:
    values = {
        v: position[v.position] for e in mapping.index for v in variables(e) if isinstance(v, Axis)
    }
    return tuple(substitute(e, values) for e in mapping.index)
