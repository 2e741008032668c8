"""Sharded arrays as streams of their elements in row-major order, for files. All ranks call."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from saturate.ir.distributed.mesh import Mesh, Placements, extents
from saturate.ir.types import Type
from saturate.sharding.array import ShardedArray, tiling
from saturate.sharding.job import job
from saturate.sharding.moving import Box, common, moved, slices_of

MOST_BYTES = 1 << 24  # of a slab: enough to hide the latency of a message or of a disk


def _slabs(type: Type, mesh: Mesh) -> Iterator[Box]:
    """Consecutive boxes, none larger than a rank's share."""
    shape: Any = type.shape
    most = max(min(MOST_BYTES // type.dtype.itemsize, math.prod(shape) // mesh.size), 1)
    if not shape:
        yield ()
    elif 0 not in shape:
        axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= most)
        step, rest = most // math.prod(shape[axis + 1 :]), [(0, n) for n in shape[axis + 1 :]]
        for at in np.ndindex(shape[:axis]):
            for start in range(0, shape[axis], step):
                yield *((i, i + 1) for i in at), (start, min(start + step, shape[axis])), *rest


def streamed(x: ShardedArray) -> Iterator[np.ndarray]:
    """The slabs of an array on rank 0, and nothing elsewhere.

    An agreement comes before each, by which rank 0 can tell the others that it has failed.
    """
    type, mesh, placements = x.__saturate_sharded__()
    for box in _slabs(type, mesh):
        job().world.agree(f"{box} of {x!r} to save")
        slab = moved(x.local, type.dtype, tiling(type, mesh, placements), {0: box})
        if slab is not None:
            yield slab


def from_stream(
    take: Callable[[int], np.ndarray], type: Type, mesh: Mesh, placements: Placements
) -> ShardedArray:
    """The array whose next elements `take(count)` gives, on every rank."""

    def make(slices: tuple[slice, ...]) -> np.ndarray:
        own = tuple((part.start, part.stop) for part in slices)
        block = np.empty(extents(own), type.dtype)
        for box in _slabs(type, mesh):
            slab = take(math.prod(extents(box))).reshape(extents(box))
            if (part := common(box, own)) is not None:
                block[slices_of(part, own)] = slab[slices_of(part, box)]
        return block

    return ShardedArray.from_function(type.shape, type.dtype, mesh, placements, make)
