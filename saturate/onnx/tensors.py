"""ONNX's element types and stored tensors, as NumPy's."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from saturate.ir import scalar
from saturate.ir.errors import Error, UnsupportedError
from saturate.ir.types import DTYPES
from saturate.ir.value import Value, as_value

ELEMENT_TYPES = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES.values()}
_DTYPES: dict[int, np.dtype] = {code: dtype for dtype, code in ELEMENT_TYPES.items()}


class ModelError(Error, ValueError):
    """The model is damaged, or contradicts itself or the ONNX specification."""


def dtype_of(element_type: int) -> np.dtype:
    if element_type in _DTYPES:
        return _DTYPES[element_type]
    if not element_type or element_type not in TensorProto.DataType.values():
        raise ValueError(f"{element_type} is not an ONNX element type")
    name = TensorProto.DataType.Name(element_type).lower()
    raise UnsupportedError(f"tensors of type {name} are not supported")


def array_of(tensor: TensorProto | onnx.SparseTensorProto, path: str | None = None) -> np.ndarray:
    """`path` is the model's file, beside which external data lies."""
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices = array_of(tensor.values), array_of(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        np.put(
            dense,
            indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape),
            values,
        )
        return dense
    if onnx.external_data_helper.uses_external_data(tensor) and path is None:
        raise ModelError(
            f"the data of {tensor.name!r} is in a file that was not loaded: pass the model's path"
        )
    try:
        dtype_of(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        return onnx.numpy_helper.to_array(tensor, os.path.dirname(os.path.abspath(path or "")))
    except ValueError as error:
        raise ModelError(f"the tensor {tensor.name!r} is damaged: {error}") from error
    except (onnx.checker.ValidationError, OSError) as error:
        raise ModelError(f"cannot read the external data of {path}: {error}") from error


def initializers(graph: onnx.GraphProto) -> dict[str, TensorProto | onnx.SparseTensorProto]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**{tensor.name: tensor for tensor in graph.initializer}, **sparse}


# Stored types that NumPy lacks, and those that hold them. A bfloat16 is held as its bits.
_WIDER: dict[int, Any] = {
    TensorProto.INT4: np.int8,
    TensorProto.UINT4: np.uint8,
    TensorProto.BFLOAT16: np.uint16,
}


def widen(stored: dict[str, Any], graph: onnx.GraphProto) -> dict[str, Any]:
    """Tensors of narrow numbers in a wider type, where every reader only converts them."""
    others = {value.name for value in graph.output}
    for node in graph.node:
        if any(a.HasField("g") for a in node.attribute):
            return stored
        if node.op_type == "DequantizeLinear":
            others.update(node.input[1:2])  # the scale's type is the result's
        elif node.op_type != "Cast":
            others.update(node.input)
    return stored | {
        name: _held(onnx.numpy_helper.to_array(x), _WIDER[x.data_type])
        for name, x in stored.items()
        if getattr(x, "data_type", 0) in _WIDER and name not in others
        if not onnx.external_data_helper.uses_external_data(x)
    }


def _held(array: np.ndarray, dtype: Any) -> np.ndarray:
    return array.view(dtype) if array.itemsize == 2 else array.astype(dtype)


def is_bfloat16(stored: Any) -> bool:
    return getattr(stored, "data_type", 0) == TensorProto.BFLOAT16


def from_bfloat16(bits: np.ndarray) -> Value:
    """Its bits are the upper half of a float32's."""
    return scalar.bitcast(as_value(bits).astype(np.uint32) << 16, np.float32)
