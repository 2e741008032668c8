"""Moves blocks between any two tilings of an array: on two meshes, or with other cuts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from saturate.ir.distributed.mesh import extents
from saturate.sharding.job import job

Box = tuple[tuple[int, int], ...]


def slices_of(box: Box, within: Box) -> tuple[slice, ...]:
    return tuple(
        slice(a - start, b - start) for (a, b), (start, _) in zip(box, within, strict=True)
    )


def common(a: Box, b: Box) -> Box | None:
    part = tuple((max(p, r), min(q, s)) for (p, q), (r, s) in zip(a, b, strict=True))
    return part if all(start < stop for start, stop in part) else None


class Move:
    """Starts to fetch this rank's block of `wanted`. Both tilings give a box by rank.

    Every rank must make its moves in the same order. `local` may not change until `sends` are done.
    """

    def __init__(
        self,
        local: np.ndarray | None,
        dtype: np.dtype,
        held: Mapping[int, Box],
        wanted: Mapping[int, Box],
    ) -> None:
        me, holders = job().rank, {}  # type: ignore[var-annotated]
        for rank, box in held.items():
            holders.setdefault(box, []).append(rank)

        def sources(rank: int) -> Sequence[tuple[int, Box]]:
            """For each part of a rank's block, a rank that has it: itself, or replicas in turn."""
            return [
                (rank if rank in ranks else ranks[rank % len(ranks)], part)
                for box, ranks in holders.items()
                if (part := common(box, wanted[rank])) is not None
            ]

        sends = [
            (rank, np.require(local[(*slices_of(part, held[me]), ...)], requirements="C"))
            for rank in wanted
            if local is not None
            for source, part in sources(rank)
            if source == me
        ]
        parts = sources(me) if me in wanted else []
        receives = [(source, np.empty(extents(part), dtype)) for source, part in parts]
        self.sends, self.receives = job().world.post(sends, receives)
        self._pieces = {part: x for (_, part), (_, x) in zip(parts, receives, strict=True)}
        self._box, self._dtype = wanted.get(me), dtype

    def block(self) -> np.ndarray | None:
        """Once `receives` are done."""
        if self._box is None or self._box in self._pieces:
            return None if self._box is None else self._pieces[self._box]
        result = np.empty(extents(self._box), self._dtype)
        for part, piece in self._pieces.items():
            result[slices_of(part, self._box)] = piece
        return result


def moved(
    local: np.ndarray | None, dtype: np.dtype, held: Mapping[int, Box], wanted: Mapping[int, Box]
) -> np.ndarray | None:
    move = Move(local, dtype, held, wanted)
    job().world.wait([*move.receives, *move.sends])
    return move.block()
