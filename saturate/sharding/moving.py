"""Moves blocks between any two tilings of an array: on two meshes, or with other cuts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from saturate.sharding.job import job

Box = tuple[tuple[int, int], ...]


def _slices(box: Box, within: Box) -> tuple[slice, ...]:
    return tuple(
        slice(a - start, b - start) for (a, b), (start, _) in zip(box, within, strict=True)
    )


def moved(
    local: np.ndarray | None, dtype: np.dtype, held: Mapping[int, Box], wanted: Mapping[int, Box]
) -> np.ndarray | None:
    """This rank's block of `wanted`. Both tilings give a box by rank; every rank must call."""
    me, holders = job().rank, {}  # type: ignore[var-annotated]
    for rank, box in held.items():
        holders.setdefault(box, []).append(rank)

    def sources(rank: int) -> Sequence[tuple[int, Box]]:
        """For each part of a rank's block, a rank that has it: itself, or replicas in turn."""
        found = []
        for box, ranks in holders.items():
            pairs = zip(box, wanted[rank], strict=True)
            part = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in pairs)
            if all(start < stop for start, stop in part):
                found.append((rank if rank in ranks else ranks[rank % len(ranks)], part))
        return found

    sends = [
        (rank, np.require(local[(*_slices(part, held[me]), ...)], requirements="C"))
        for rank in wanted
        if local is not None
        for source, part in sources(rank)
        if source == me
    ]
    parts = sources(me) if me in wanted else []
    receives = [(source, np.empty([b - a for a, b in part], dtype)) for source, part in parts]
    job().world.exchange(sends, receives)
    if me not in wanted:
        return None
    result = np.empty([stop - start for start, stop in wanted[me]], dtype)
    for (_, part), (_, piece) in zip(parts, receives, strict=True):
        result[_slices(part, wanted[me])] = piece
    return result
