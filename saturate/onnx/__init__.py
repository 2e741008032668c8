"""The ONNX front end. It needs the `onnx` package, which the `onnx` extra installs."""

from saturate.onnx.description import ModelMetadata, NodeArg
from saturate.onnx.model import Model, as_function
from saturate.onnx.session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from saturate.onnx.tensors import ModelError
from saturate.onnx.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Model",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "as_function",
    "get_available_providers",
    "get_device",
]
