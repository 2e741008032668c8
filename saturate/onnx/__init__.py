"""The ONNX front end. It needs the `onnx` package, which the `onnx` extra installs."""

from saturate.onnx.model import Model, as_function
from saturate.onnx.tensors import ModelError

__all__ = ["Model", "ModelError", "as_function"]
