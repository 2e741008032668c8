"""Meshes of processes, and how an array is placed along each dimension of one."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.attributes import record

Coordinates = tuple[int, ...]

# What the blocks of a partial array still have to go through, and the combiner that does it.
REDUCTIONS = {
    **{"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"},
    **{"avg": "add", "any": "maximum", "all": "minimum"},
}

MOST_PROCESSES = 1 << 20


@record
@dataclass(frozen=True, init=False)
class Mesh:
    """MPI ranks arranged in a grid, in row-major order. Making one needs no MPI."""

    shape: tuple[int, ...]
    process_ids: tuple[int, ...]
    dim_names: tuple[str, ...]

    def __init__(self, shape: Any, process_ids: Any = None, dim_names: Any = None) -> None:
        sizes = tuple(map(operator.index, [shape] if np.ndim(shape) == 0 else shape))
        count = math.prod(sizes)
        if not sizes or min(sizes) < 1 or count > MOST_PROCESSES:
            raise ValueError(
                f"a mesh has positive sizes and at most {MOST_PROCESSES} processes, not {sizes}"
            )
        given = range(count) if process_ids is None else np.ravel(process_ids)
        ids = tuple(map(operator.index, given))
        if len(ids) != count or len(set(ids)) != count or min(ids) < 0:
            raise ValueError(f"a mesh of shape {sizes} needs {count} distinct ranks, not {ids}")
        if dim_names is None:
            dim_names = [f"d{i}" for i in range(len(sizes))]
        names = (dim_names,) if isinstance(dim_names, str) else tuple(dim_names)
        if not len(names) == len(set(names)) == len(sizes) or {type(n) for n in names} != {str}:
            raise ValueError(f"a mesh of shape {sizes} needs {len(sizes)} distinct names: {names}")
        vars(self).update(shape=sizes, process_ids=ids, dim_names=names)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.process_ids)

    def coordinates(self, rank: int) -> Coordinates | None:
        """Where a process stands, or None if it is not in the mesh."""
        if rank not in self.process_ids:
            return None
        return tuple(map(int, np.unravel_index(self.process_ids.index(rank), self.shape)))

    def rank_at(self, at: Sequence[int]) -> int:
        return self.process_ids[np.ravel_multi_index(tuple(at), self.shape)]

    def around(self, at: Coordinates, dims: Sequence[int]) -> list[Coordinates]:
        """The places that differ from `at` only along `dims`, in order."""
        ranges = [range(n) if i in dims else [at[i]] for i, n in enumerate(self.shape)]
        return list(itertools.product(*ranges))

    def submesh(self, dim: int | str, index: int | slice) -> Mesh:
        """The processes at `index` along a dimension. An integer drops the dimension."""
        if dim not in (*self.dim_names, *range(-self.ndim, self.ndim)):
            raise ValueError(f"{self} has no dimension {dim!r}")
        at = self.dim_names.index(dim) if isinstance(dim, str) else dim % self.ndim
        return self[(*[slice(None)] * at, index)]

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> Mesh:
        """A sub-mesh, indexed as an array of the ranks would be."""
        items = key if isinstance(key, tuple) else (key,)
        dropped = [i for i, item in enumerate(items) if not isinstance(item, slice)]
        ids = np.reshape(self.process_ids, self.shape)[
            tuple(operator.index(k) if i in dropped else k for i, k in enumerate(items))  # type: ignore[arg-type]
        ]
        names = [name for i, name in enumerate(self.dim_names) if i not in dropped]
        return Mesh(ids.shape or (1,), ids, names or self.dim_names[-1:])


@dataclass(frozen=True)
class Replicate:
    """Each process along the dimension holds the same."""


@dataclass(frozen=True)
class Shard:
    """The processes along the dimension split `axis` as `np.array_split` does."""

    axis: int

    def __post_init__(self) -> None:
        vars(self).update(axis=operator.index(self.axis))

    def __repr__(self) -> str:
        return f"Shard({self.axis})"


@dataclass(frozen=True)
class Partial:
    """The array is the `reduction` of what the processes along the dimension hold."""

    reduction: str = "sum"

    def __post_init__(self) -> None:
        if self.reduction not in REDUCTIONS:
            raise ValueError(f"Partial takes one of {', '.join(REDUCTIONS)}: {self.reduction!r}")

    def __repr__(self) -> str:
        return f"Partial({self.reduction!r})"


Placement = Replicate | Shard | Partial
Placements = tuple[Placement, ...]


def span(n: Any, parts: int, index: int) -> tuple[Any, Any]:
    """The start and stop of one of the `parts` of an axis, whose size may be symbolic."""
    size = n // parts
    start = index * size + expr.minimum(index, n - size * parts)
    return start, start + (n + parts - 1 - index) // parts


def block(shape: Sequence[Any], mesh: Mesh, placements: Placements, at: Coordinates) -> list[Any]:
    """The start and stop, along each axis, of what the process at `at` holds."""
    spans = [(0, n) for n in shape]
    for placement, parts, index in zip(placements, mesh.shape, at, strict=True):
        if isinstance(placement, Shard):
            spans[placement.axis] = span(shape[placement.axis], parts, index)
    return spans


def extents(spans: Sequence[tuple[Any, Any]]) -> tuple[Any, ...]:
    return tuple(stop - start for start, stop in spans)
