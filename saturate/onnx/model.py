"""An ONNX model as a function: loaded, checked, and imported for each signature."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import NodeProto

from saturate.ir.builder import Builder
from saturate.ir.errors import Source, UnsupportedError
from saturate.ir.program import Program
from saturate.ir.types import Type
from saturate.ir.value import Value
from saturate.onnx.folding import KnownValues
from saturate.onnx.graph import Namespace, domain_of, opsets_of, schema_of
from saturate.onnx.survey import survey
from saturate.onnx.tensors import ModelError, dtype_of, initializers
from saturate.onnx.weights import Weights

Dimensions = tuple[int | str | None, ...]


def as_function(model: onnx.ModelProto | str | os.PathLike[str]) -> Model:
    """Load and check a model, or the file at a path with the external data in its folder."""
    if isinstance(model, onnx.ModelProto):
        return Model(model, model.graph.name or "model")
    path = os.fspath(model)
    try:
        proto = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError as error:
        raise ModelError(f"{path} is truncated, or is not an ONNX model") from error
    try:
        onnx.load_external_data_for_model(proto, os.path.dirname(os.path.abspath(path)))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ModelError(f"cannot read the external data of {path}: {error}") from error
    return Model(proto, os.path.basename(path))


def _dimensions(value: onnx.ValueInfoProto) -> Dimensions | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        d.dim_value
        if d.HasField("dim_value") and d.dim_value >= 0
        else (d.dim_param if d.dim_param.isidentifier() else None)
        for d in value.type.tensor_type.shape.dim
    )


def _fits(shape: Sequence[Any], dimensions: Dimensions) -> bool:
    return len(shape) == len(dimensions) and all(
        n == d for n, d in zip(shape, dimensions, strict=True) if type(n) is type(d) is int
    )


def _without_weights(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """A copy of the model whose stored tensors have become its last inputs, and those tensors."""
    stored, graph = initializers(model.graph), model.graph
    bare = onnx.ModelProto(
        ir_version=min(max(model.ir_version, 4), onnx.IR_VERSION),
        opset_import=model.opset_import,
        functions=model.functions,
        graph=onnx.GraphProto(name="main"),
    )
    for node in graph.node:
        kind = domain_of(node), node.op_type, [a.name for a in node.attribute], len(node.output)
        if kind == ("", "Constant", ["value"], 1) and node.output[0] not in stored:
            stored[node.output[0]] = node.attribute[0].t
        else:
            bare.graph.node.append(node)
    # Exporters often leave out the types that the checker insists on, so these are stand-ins.
    inputs = [*(v.name for v in graph.input if v.name not in stored), *stored]
    for values, names in (
        (bare.graph.input, inputs),
        (bare.graph.output, [v.name for v in graph.output]),
    ):
        values.extend(onnx.helper.make_tensor_value_info(name, 1, ()) for name in names)
    return bare, stored


def _without_deprecated(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model for the checker, which would stop at the first deprecated operator.

    Such operators keep their last meaning here, so they move to a domain that it leaves alone.
    """

    def deprecated(nodes: Iterable[NodeProto], opsets: Mapping[str, int]) -> Iterator[NodeProto]:
        for node in nodes:
            for attribute in node.attribute:
                yield from deprecated(attribute.g.node, opsets)
            schema = schema_of(domain_of(node), node.op_type, opsets.get(domain_of(node), 0))
            if schema is not None and schema.deprecated:
                yield node

    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for owner, nodes in (copy, copy.graph.node), *((f, f.node) for f in copy.functions):
        found = list(deprecated(nodes, {**opsets_of(model), **opsets_of(owner)}))
        for node in found:
            node.domain = "deprecated"
        if found:
            owner.opset_import.add(domain="deprecated", version=1)
    return copy


class Model:
    """Takes its inputs by position or by name. Calling it runs the reference interpreter.

    `dimensions` has, for each input, None if its rank is open, or else for each axis a fixed size,
    a name or None.
    """

    def __init__(self, model: onnx.ModelProto, name: str) -> None:
        if not model.graph.output or not model.opset_import:
            raise ModelError(f"{name} is truncated or empty: it has no outputs or no opset")
        self.name = name
        self._proto, stored = _without_weights(model)
        self._functions = {(domain_of(f), f.name, f.overload): f for f in self._proto.functions}
        survey(self._proto, self._functions, name)
        inputs = [value for value in model.graph.input if value.name not in stored]
        self.names = tuple(value.name for value in inputs)
        self.output_names = tuple(value.name for value in model.graph.output)
        self.dimensions = tuple(map(_dimensions, inputs))
        self._output_types = [value.type.tensor_type.elem_type for value in model.graph.output]
        try:
            onnx.checker.check_model(_without_deprecated(self._proto))
            for value in (*inputs, *model.graph.output):
                if value.type.WhichOneof("value") not in ("tensor_type", None):
                    raise UnsupportedError(f"{value.name!r} is not a tensor")
            self.dtypes = tuple(dtype_of(value.type.tensor_type.elem_type) for value in inputs)
            self.weights = Weights(stored)
        except UnsupportedError as error:
            raise UnsupportedError(error.cause, Source(name, 0)) from None
        except (onnx.checker.ValidationError, IndexError, ValueError) as error:
            raise ModelError(f"{name} is not a valid model: {error}") from error

    def arguments(self, /, *args: Any, **kwargs: Any) -> list[np.ndarray]:
        """The inputs in order, after checking their names, dtypes and shapes."""
        expected = f"{self.name} takes {', '.join(self.names) or 'no inputs'}"
        if len(args) > len(self.names):
            raise TypeError(f"{expected}, but got {len(args)} inputs")
        given = dict(zip(self.names, args, strict=False))
        for name in kwargs:
            if name in given or name not in self.names:
                raise TypeError(f"{expected}, but got {name!r}{' twice' * (name in given)}")
        given |= kwargs
        if missing := [name for name in self.names if name not in given]:
            raise TypeError(f"{expected}, but did not get {', '.join(missing)}")
        arrays = [np.asarray(given[name]) for name in self.names]
        self._check_inputs(arrays)
        self._check_named_sizes(arrays)
        return arrays

    def _check_inputs(self, inputs: Sequence[np.ndarray | Type]) -> None:
        declared = zip(self.names, inputs, self.dtypes, self.dimensions, strict=True)
        for name, x, dtype, dimensions in declared:
            if x.dtype.newbyteorder("=") != dtype:
                raise TypeError(f"input {name!r} of {self.name} must be {dtype}, not {x.dtype}")
            if dimensions is not None and not _fits(x.shape, dimensions):
                shape = ", ".join("?" if d is None else str(d) for d in dimensions)
                raise ValueError(
                    f"input {name!r} of {self.name} must have shape [{shape}], not {list(x.shape)}"
                )

    def _check_named_sizes(self, arrays: Sequence[np.ndarray]) -> None:
        first: dict[str, tuple[str, int]] = {}
        for name, array, dimensions in zip(self.names, arrays, self.dimensions, strict=True):
            for dimension, size in zip(dimensions or (), array.shape, strict=False):
                if isinstance(dimension, str):
                    other, expected = first.setdefault(dimension, (name, size))
                    if size != expected:
                        raise ValueError(
                            f"{dimension} is {expected} in {other!r} but {size} in {name!r}"
                        )

    def program(
        self, types: Sequence[Type], arrays: Sequence[np.ndarray | Type] | None = None
    ) -> tuple[Program, dict[int, np.ndarray]]:
        """The program for inputs of these types, and the inputs whose values it relies on.

        Those are taken from `arrays`, and are given by position.
        """
        self._check_inputs(types)
        builder = Builder()
        inputs = [builder.input(type, name) for type, name in zip(types, self.names, strict=True)]
        folder = KnownValues(inputs, arrays)
        scope = Namespace(ChainMap(), opsets_of(self._proto), self._functions)
        with builder.active(), folder.active():
            outputs = scope.run(self._proto.graph, *inputs, *self.weights.arrays.values())
        for value, output, code in zip(
            self._proto.graph.output, outputs, self._output_types, strict=True
        ):
            if not isinstance(output, Value):
                raise UnsupportedError(f"{value.name!r} is not a tensor", Source(self.name, 0))
            if code and output.dtype != dtype_of(code):
                raise ModelError(
                    f"output {value.name!r} is declared as {dtype_of(code)}, but is {output.dtype}"
                )
        return builder.finish(outputs).pruned(), folder.fixed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = self.arguments(*args, **kwargs)
        types = [Type(dtype, array.shape) for dtype, array in zip(self.dtypes, arrays, strict=True)]
        return self.program(types, arrays)[0].run(*arrays)
