"""What a model says about itself, in the terms of ONNX Runtime's interface."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import onnx


class NodeArg(NamedTuple):
    """An input or an output. Each size is a number, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class Description(NamedTuple):
    inputs: list[NodeArg]
    overridable: list[NodeArg]
    outputs: list[NodeArg]
    metadata: ModelMetadata


def _element(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code if known else 0).lower()


def tensor_type(code: int) -> str:
    return f"tensor({_element(code)})"


def _spelt(type: onnx.TypeProto) -> str:
    if type.HasField("sequence_type"):
        return f"seq({_spelt(type.sequence_type.elem_type)})"
    if type.HasField("map_type"):
        return f"map({_element(type.map_type.key_type)},{_spelt(type.map_type.value_type)})"
    return tensor_type(type.tensor_type.elem_type)


def _argument(value: onnx.ValueInfoProto) -> NodeArg:
    shape = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in value.type.tensor_type.shape.dim
    ]
    return NodeArg(value.name, _spelt(value.type), shape)


def describe(
    model: onnx.ModelProto, stored: Container[str], optional: Container[str]
) -> Description:
    graph = model.graph
    return Description(
        [_argument(value) for value in graph.input if value.name not in stored],
        [_argument(value) for value in graph.input if value.name in optional],
        list(map(_argument, graph.output)),
        ModelMetadata(
            model.producer_name,
            graph.name,
            graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        ),
    )
