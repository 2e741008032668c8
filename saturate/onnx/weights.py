"""A model's stored tensors, kept where they take no memory once a plan has packed its own."""

from __future__ import annotations

import contextlib
import mmap
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from saturate.onnx.tensors import array_of

# Smaller tensors are biases and shapes: a small part of any model, and read on every call.
_LARGE_BYTES = 1 << 16
_ALIGNMENT = 64


class Weights:
    """`arrays`, of which the large ones are mapped from a temporary file that has no name.

    A plan for other sizes needs them as they were written, so they cannot be dropped. The model's
    own file will not do, as it may change. Where no file can be written, they stay in memory.
    """

    def __init__(self, tensors: Mapping[str, Any], path: str | None = None) -> None:
        self._mapping: mmap.mmap | None = None
        try:
            self.arrays = self._mapped(tensors, path)
        except OSError:
            self.arrays = {name: _array(tensor, path) for name, tensor in tensors.items()}

    def _mapped(self, tensors: Mapping[str, Any], path: str | None) -> dict[str, np.ndarray]:
        arrays, places = dict.fromkeys(tensors, np.empty(0)), {}
        with tempfile.TemporaryFile() as file:
            for name, tensor in tensors.items():
                array = _array(tensor, path)
                if array.nbytes < _LARGE_BYTES:
                    arrays[name] = array
                else:
                    places[name] = array.shape, array.dtype, file.tell()
                    file.writelines([array.ravel().data, bytes(-array.nbytes % _ALIGNMENT)])
            if places:
                file.flush()
                self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for name, (shape, dtype, start) in places.items():
            arrays[name] = np.ndarray(shape, dtype, self._mapping, start)
        return arrays

    def release(self) -> None:
        """Give the mapped pages back. Those that a plan reads as they are return on first use."""
        if self._mapping and hasattr(mmap, "MADV_DONTNEED"):
            with contextlib.suppress(OSError):  # the process has locked its memory
                self._mapping.madvise(mmap.MADV_DONTNEED)

    def __reduce__(self) -> Any:
        return Weights, (self.arrays,)


def _array(tensor: Any, path: str | None) -> np.ndarray:
    return tensor if isinstance(tensor, np.ndarray) else array_of(tensor, path)
