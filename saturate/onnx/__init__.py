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

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Model",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "as_function",
    "get_available_providers",
    "get_device",
]
