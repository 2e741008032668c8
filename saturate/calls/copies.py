"""Stands in for an array that is written, but that compiled code cannot reach where it is."""

from __future__ import annotations

import numpy as np


class WorkingCopy:
    """`array` is dense, aligned and in native byte order."""

    def __init__(self, original: np.ndarray) -> None:
        self._original = original
        self._before = np.array(original, original.dtype.newbyteorder("="), order="C")
        self.array = self._before.copy()

    def commit(self) -> None:
        """Store the elements whose bits changed. Other threads may own the rest."""
        words = f"u{min(self.array.itemsize, 8)}"
        before, after = (x[..., None].view(words) for x in (self._before, self.array))
        np.copyto(self._original, self.array, where=(before != after).any(axis=-1))
