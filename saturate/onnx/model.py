"""An ONNX model as a function: loaded, checked, and imported for each signature."""

from __future__ import annotations

import contextlib
import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import NodeProto, TensorProto

from saturate.ir.builder import Builder, as_list
from saturate.ir.errors import Source, UnsupportedError
from saturate.ir.program import Program
from saturate.ir.types import I64, Type, as_dtype
from saturate.ir.value import Value
from saturate.onnx.description import describe
from saturate.onnx.folding import KnownValues
from saturate.onnx.graph import Namespace, domain_of, opsets_of, schema_of
from saturate.onnx.labels import TEXT, Vocabulary, is_text
from saturate.onnx.operators.random import KEY, Keys, drawing_from
from saturate.onnx.registry import VENDORS
from saturate.onnx.survey import survey
from saturate.onnx.tensors import (
    ELEMENT_TYPES,
    ModelError,
    dtype_of,
    from_bfloat16,
    initializers,
    is_bfloat16,
    widen,
)
from saturate.onnx.weights import Weights

Dimensions = tuple[int | str | None, ...]


def as_function(model: onnx.ModelProto | bytes | str | os.PathLike[str]) -> Model:
    """Load and check a model, or the file at a path with the external data in its folder."""
    if isinstance(model, bytes):
        try:
            model = onnx.ModelProto.FromString(model)
        except DecodeError as error:
            raise ModelError("the bytes are truncated, or are not an ONNX model") from error
    if isinstance(model, onnx.ModelProto):
        return Model(model, model.graph.name or "model")
    path = os.fspath(model)
    try:
        proto = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError as error:
        raise ModelError(f"{path} is truncated, or is not an ONNX model") from error
    # These are read one at a time later. In the proto, all would be in memory once more.
    weights = [
        x
        for x in proto.graph.initializer
        if x.data_location == TensorProto.EXTERNAL and x.data_type in ELEMENT_TYPES.values()
    ]
    for x in weights:
        x.data_location = TensorProto.DEFAULT
    try:
        onnx.load_external_data_for_model(proto, os.path.dirname(os.path.abspath(path)))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ModelError(f"cannot read the external data of {path}: {error}") from error
    for x in weights:
        x.data_location = TensorProto.EXTERNAL
    return Model(proto, os.path.basename(path), path)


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
    if not any(domain_of(entry) == "" for entry in bare.opset_import):
        bare.opset_import.add(domain="", version=13)  # for the Identity that a ZipMap becomes
    # Exporters often leave out the types that the checker insists on, so these are stand-ins.
    inputs = [*(v.name for v in graph.input if v.name not in stored), *stored]
    for values, names in (
        (bare.graph.input, inputs),
        (bare.graph.output, [v.name for v in graph.output]),
    ):
        values.extend(onnx.helper.make_tensor_value_info(name, 1, ()) for name in names)
    return bare, stored


def _checkable(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model for the checker, which would stop at a deprecated operator or at a vendor's.

    They move to a domain that it leaves alone, as do the tables that `Vocabulary` has rewritten.
    """

    def unchecked(nodes: Iterable[NodeProto], opsets: Mapping[str, int]) -> Iterator[NodeProto]:
        for node in nodes:
            for attribute in node.attribute:
                yield from unchecked(attribute.g.node, opsets)
            schema = schema_of(domain_of(node), node.op_type, opsets.get(domain_of(node), 0))
            vendors = schema is None and (domain_of(node), node.op_type) in VENDORS
            if vendors or node.op_type == "LabelEncoder" or (schema and schema.deprecated):
                yield node

    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for owner, nodes in (copy, copy.graph.node), *((f, f.node) for f in copy.functions):
        found = list(unchecked(nodes, {**opsets_of(model), **opsets_of(owner)}))
        for node in found:
            node.domain = "unchecked"
        if found:
            owner.opset_import.add(domain="unchecked", version=1)
    return copy


def _input_dtype(value: onnx.ValueInfoProto) -> np.dtype:
    code = value.type.tensor_type.elem_type
    return TEXT if code == TensorProto.STRING else dtype_of(code)


class Model:
    """Takes its inputs by position or by name. Calling it runs the reference interpreter.

    `dimensions` has, for each input, None if its rank is open, or else for each axis a fixed size,
    a name or None. The `optional` inputs have initializers, and come after those in `names`.
    A model that draws random numbers has `keys`, and its programs take one as their last input.
    """

    ties_named_sizes = True

    def __init__(self, model: onnx.ModelProto, name: str, path: str | None = None) -> None:
        if not model.graph.output or not model.opset_import:
            raise ModelError(f"{name} is truncated or empty: it has no outputs or no opset")
        self.name = name
        self._proto, stored = _without_weights(model)
        self._functions = {(domain_of(f), f.name, f.overload): f for f in self._proto.functions}
        inputs = [value for value in model.graph.input if value.name not in stored]
        # Before version 4 of the format, every initializer had to be listed as an input.
        listed = (v for v in model.graph.input if v.name in stored and model.ir_version >= 4)
        optional = [v for v in listed if v.type.tensor_type.elem_type in ELEMENT_TYPES.values()]
        self.names = tuple(value.name for value in inputs)
        self.optional = tuple(value.name for value in optional)
        self.output_names = tuple(value.name for value in model.graph.output)
        self.description = describe(model, stored, self.optional)
        self.dimensions = tuple(map(_dimensions, inputs))
        self._output_types = [value.type.tensor_type.elem_type for value in model.graph.output]
        try:
            texts = (v.name for v in inputs if v.type.tensor_type.elem_type == TensorProto.STRING)
            self.labels = Vocabulary(self._proto.graph, stored, texts)
            self.keys = Keys() if survey(self._proto, self._functions, name) else None
            onnx.checker.check_model(_checkable(self._proto))
            for value in (*inputs, *model.graph.output):
                plain = value.type.WhichOneof("value") in ("tensor_type", None)
                if not plain and value.name not in self.labels.decoders:
                    raise UnsupportedError(f"{value.name!r} is not a tensor")
            self.dtypes = tuple(map(_input_dtype, inputs))
            self._declared = [(v.name, _input_dtype(v), _dimensions(v)) for v in inputs + optional]
            self.weights = Weights(widen(stored, self._proto.graph), path)
            self._bfloat16 = [name for name, x in stored.items() if is_bfloat16(x)]
        except UnsupportedError as error:
            raise UnsupportedError(error.cause, Source(name, 0)) from None
        except ModelError:
            raise
        except (onnx.checker.ValidationError, IndexError, TypeError, ValueError) as error:
            raise ModelError(f"{name} is not a valid model: {error}") from error

    def arguments(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """The inputs in order, after checking their names, dtypes and shapes.

        The list ends with the last one that is given, and has None for optional ones before that.
        """
        names = self.names + self.optional
        expected = f"{self.name} takes {', '.join(self.names) or 'no inputs'}"
        if len(args) > len(names):
            raise TypeError(f"{expected}, but got {len(args)} inputs")
        given = dict(zip(names, args, strict=False))
        for name in kwargs:
            if name in given or name not in names:
                raise TypeError(f"{expected}, but got {name!r}{' twice' * (name in given)}")
        given |= kwargs
        if missing := [name for name in self.names if given.get(name) is None]:
            raise TypeError(f"{expected}, but did not get {', '.join(missing)}")
        arrays = [None if (x := given.get(name)) is None else np.asarray(x) for name in names]
        while arrays and arrays[-1] is None:
            arrays.pop()
        self._check_inputs(arrays, TEXT)
        if self.ties_named_sizes:
            self._check_named_sizes(arrays)
        return arrays

    def _check_inputs(self, inputs: Sequence[np.ndarray | Type | None], text: np.dtype) -> None:
        """`text` is the dtype in which strings come."""
        for (name, dtype, dimensions), x in zip(self._declared, inputs, strict=False):
            if x is None:
                continue
            found = TEXT if x.dtype.kind == "U" else x.dtype.newbyteorder("=")
            if found != (text if dtype == TEXT else dtype):
                wanted = "strings" if dtype == TEXT else dtype
                raise TypeError(f"input {name!r} of {self.name} must be {wanted}, not {x.dtype}")
            if dimensions is not None and not _fits(x.shape, dimensions):
                shape = ", ".join("?" if d is None else str(d) for d in dimensions)
                raise ValueError(
                    f"input {name!r} of {self.name} must have shape [{shape}], not {list(x.shape)}"
                )

    def _check_named_sizes(self, arrays: Sequence[Any]) -> None:
        first: dict[str, tuple[str, int]] = {}
        for name, array, dimensions in zip(self.names, arrays, self.dimensions, strict=False):
            for dimension, size in zip(dimensions or (), array.shape, strict=False):
                if isinstance(dimension, str):
                    other, expected = first.setdefault(dimension, (name, size))
                    if size != expected:
                        raise ValueError(
                            f"{dimension} is {expected} in {other!r} but {size} in {name!r}"
                        )

    def numeric(self, arrays: Sequence[Any]) -> list[Any]:
        """Arguments with numbers in place of strings."""
        return [self.labels.encoded(x) if is_text(x) else x for x in arrays]

    def program(
        self, types: Sequence[Type | None], arrays: Sequence[Any] | None = None
    ) -> tuple[Program, dict[int, np.ndarray]]:
        """The program for numeric inputs of these types, and those whose values it relies on.

        Those are taken from `arrays`, and are given by position.
        """
        self._check_inputs(types, I64)
        builder, names = Builder(), self.names + self.optional
        given = {at: builder.input(x, names[at]) for at, x in enumerate(types) if x is not None}
        folder = KnownValues(list(given.values()), arrays and [arrays[at] for at in given])
        with builder.active():
            wide = {name: from_bfloat16(self.weights.arrays[name]) for name in self._bfloat16}
        values = self.weights.arrays | wide | {names[at]: x for at, x in given.items()}
        drawing = drawing_from(builder.input(KEY, "key")) if self.keys else contextlib.nullcontext()
        scope = Namespace(ChainMap(), opsets_of(self._proto), self._functions)
        with builder.active(), folder.active(), drawing:
            outputs = scope.run(
                self._proto.graph, *(values[v.name] for v in self._proto.graph.input)
            )
        for name, output, code in zip(self.output_names, outputs, self._output_types, strict=True):
            if not isinstance(output, Value):
                raise UnsupportedError(f"{name!r} is not a tensor", Source(self.name, 0))
            if code and name not in self.labels.decoders and output.dtype != dtype_of(code):
                raise ModelError(
                    f"output {name!r} is declared as {dtype_of(code)}, but is {output.dtype}"
                )
        places = list(given)
        return builder.finish(outputs).pruned(), {places[at]: x for at, x in folder.fixed.items()}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = self.numeric(self.arguments(*args, **kwargs))
        types = [None if x is None else Type(as_dtype(x.dtype), x.shape) for x in arrays]
        given = [x for x in arrays if x is not None] + ([self.keys()] if self.keys else [])
        found = self.program(types, arrays)[0].run(*given)
        results = [
            decode([x]) if (decode := self.labels.decoders.get(name)) else x
            for name, x in zip(self.output_names, as_list(found), strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)
