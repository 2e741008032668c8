"""`OrtValue` and `IOBinding`: tensors that pass from one run to the next without being arrays.

Nobody can write to a value until `numpy` has given it an array of its own. Until then, a cache and
the longer ones that were made from it can share their memory.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from saturate.onnx.caches import Stored
from saturate.onnx.description import tensor_type

# A run can append at least this many tokens in place. One with more may have to copy.
_SPARE = 64


def _check_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise ValueError(f"the only device is 'cpu', not {device_type!r}")


class OrtValue:
    """An input or an output. Make one with `ortvalue_from_numpy`."""

    def __init__(self, data: Any) -> None:
        self._data = data
        # Only one longer cache can use the room behind this one. Popping it is atomic.
        self._unclaimed = [data] if isinstance(data, Stored) else []

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """A value in the array's own memory."""
        _check_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise TypeError(f"an OrtValue holds an array, not a {type(numpy_obj).__name__}")
        return cls(numpy_obj)

    def numpy(self) -> Any:
        """The array that holds the value from now on."""
        if isinstance(self._data, Stored):
            self._unclaimed.clear()
            self._data = self._seen().copy()
        return self._data

    def update_inplace(self, data: np.ndarray) -> None:
        np.copyto(self.numpy(), data, "no")

    def shape(self) -> list[int]:
        return list(self._seen().shape)

    def element_type(self) -> int:
        return onnx.helper.np_dtype_to_tensor_dtype(self._seen().dtype)

    def data_type(self) -> str:
        return tensor_type(self.element_type())

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray | Stored)

    def _seen(self) -> Any:
        """The value, for reading only."""
        data = self._data
        return data.front() if isinstance(data, Stored) else data

    def _with_room(self, axis: int) -> Stored:
        """The value at the front of an array whose other elements are the caller's to write."""
        try:
            stored = self._unclaimed.pop()
            if axis == stored.axis and stored.room.shape[axis] >= len(stored.filled) + _SPARE:
                return stored
        except IndexError:
            pass
        past = self._seen()
        shape = list(past.shape)
        shape[axis] = 2 * (shape[axis] + _SPARE)  # doubling copies each token about twice in all
        stored = Stored(np.empty(shape, past.dtype), np.empty(past.shape[axis], bool), axis)
        stored.front()[...] = past
        return stored


class IOBinding:
    """The inputs and the outputs of `run_with_iobinding`."""

    def __init__(self) -> None:
        self.inputs: dict[str, OrtValue] = {}
        self.targets: dict[str, OrtValue | None] = {}
        self.outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self.inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        _check_cpu(device_type)
        self.targets[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.targets[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self.outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value._seen().copy() for value in self.outputs]

    def clear_binding_inputs(self) -> None:
        self.inputs = {}

    def clear_binding_outputs(self) -> None:
        self.targets, self.outputs = {}, []

    def synchronize_inputs(self) -> None:
        """Nothing is pending on the CPU."""

    def synchronize_outputs(self) -> None:
        """Nothing is pending on the CPU."""
