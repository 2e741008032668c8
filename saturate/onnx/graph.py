"""Turns the nodes of graphs and function bodies into ops."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto
from onnx.defs import OpSchema

from saturate.ir.builder import current
from saturate.ir.errors import Source, UnsupportedError
from saturate.ir.value import Value, as_value
from saturate.onnx import operators  # noqa: F401 (registers them)
from saturate.onnx.folding import folded
from saturate.onnx.registry import OPERATORS
from saturate.onnx.tensors import ELEMENT_TYPES, ModelError, array_of, initializers

Functions = Mapping[tuple[str, str, str], FunctionProto]


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def function_key(node: NodeProto) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def opsets_of(proto: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in proto.opset_import}


@functools.cache
def schema_of(domain: str, name: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None


@functools.cache
def _input_types(schema: OpSchema) -> list[tuple[str | None, set[np.dtype]]]:
    """For each input, the type variable that it shares with others, and the dtypes it takes."""
    names = {
        f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": dtype
        for dtype, code in ELEMENT_TYPES.items()
    }
    return [
        (i.type_str if i.is_homogeneous else None, {names[t] for t in i.types if t in names})
        for i in schema.inputs
    ]


def _check_types(schema: OpSchema, inputs: Sequence[Any]) -> None:
    formal, bound = _input_types(schema), {}  # type: ignore[var-annotated]
    for position, x in enumerate(inputs):
        variable, allowed = formal[min(position, len(formal) - 1)]
        if not isinstance(x, Value):
            continue
        if x.dtype not in allowed:
            raise TypeError(f"input {position} cannot be {x.dtype}")
        if variable and bound.setdefault(variable, x.dtype) != x.dtype:
            raise TypeError(f"inputs that must have one type are {bound[variable]} and {x.dtype}")


def _is_float(x: Any) -> bool:
    return isinstance(x, Value) and x.dtype.kind == "f"


def _type_proto(x: Any) -> bytes:
    if not isinstance(x, Value):
        return b""
    shape = [n if isinstance(n, int) else str(n) for n in x.shape]
    return onnx.helper.make_tensor_type_proto(ELEMENT_TYPES[x.dtype], shape).SerializeToString()


def _standard_body(
    schema: OpSchema, opset: int, node: NodeProto, inputs: Sequence[Any]
) -> FunctionProto:
    """The function that the specification defines an operator by."""
    versions = schema.all_function_opset_versions  # type: ignore[attr-defined]
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.SerializeToString(), list(map(_type_proto, inputs))
        )
    function = FunctionProto.FromString(body)
    if not function.node:
        raise ValueError("the operator is not defined for these attributes and inputs")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.add().CopyFrom(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


@dataclass(frozen=True)
class Namespace:
    """The names that a node can see. `attributes` are those of the function call it is in."""

    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    functions: Functions
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: Source | None = None

    def run(self, graph: GraphProto, *args: Any) -> list[Any]:
        """The outputs of a graph, which also sees the names of this scope."""
        stored = {name: array_of(tensor) for name, tensor in initializers(graph).items()}
        names = [value.name for value in graph.input if value.name not in stored]
        if len(names) != len(args):
            raise ValueError(f"the graph {graph.name} takes {len(names)} inputs, not {len(args)}")
        values = self.values.new_child(stored | dict(zip(names, args, strict=True)))
        return replace(self, values=values)._results(graph.node, [v.name for v in graph.output])

    def _results(self, nodes: Iterable[NodeProto], outputs: Iterable[str]) -> list[Any]:
        builder = current()
        outer = builder.source
        for node in nodes:
            name = node.name or f"{node.op_type} {next(iter(node.output), '')}"
            builder.source = source = self.caller or Source(name, 0)
            try:
                self._convert(node)
            except UnsupportedError as error:
                if error.source and not error.source.line:
                    raise
                raise UnsupportedError(f"{node.op_type}: {error.cause}", source) from error
            except ModelError:
                raise
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise ModelError(f"node {source} ({node.op_type}): {error}") from error
            finally:
                builder.source = outer
        return list(map(self._value, outputs))

    def _value(self, name: str) -> Any:
        value = self.values[name] if name else None
        return as_value(value) if isinstance(value, np.ndarray) else value

    def _convert(self, node: NodeProto) -> None:
        inputs = list(map(self._value, node.input))
        given = {
            a.name: self.attributes.get(a.ref_attr_name) if a.ref_attr_name else a
            for a in node.attribute
        }
        attributes = {name: a for name, a in given.items() if a is not None}
        results: Sequence[Any]
        if function := self.functions.get(function_key(node)):
            results = self._call(function, inputs, attributes, None)
        else:
            results = self._standard(node, inputs, attributes)
        if any(node.output[len(results) :]):
            raise ValueError(f"it gives {len(results)} outputs, not {len(node.output)}")
        constant = all(x.constant is not None for x in inputs if isinstance(x, Value))
        for name, result in zip(node.output, results, strict=False):
            if name and isinstance(result, Value):
                result = (folded(result) if constant else result).weakened(False)
            self.values[name] = result

    def _standard(
        self, node: NodeProto, inputs: list[Any], attributes: Mapping[str, AttributeProto]
    ) -> Sequence[Any]:
        domain = domain_of(node)
        opset = self.opsets[domain]
        schema = schema_of(domain, node.op_type, opset)
        if schema:
            _check_types(schema, inputs)
        elif len(floats := {x.dtype for x in inputs[:2] if _is_float(x)}) > 1:
            raise TypeError(f"inputs that must have one type are {' and '.join(map(str, floats))}")
        if schema and (domain, node.op_type) not in OPERATORS:
            call = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
            for name, attribute in attributes.items():
                call.attribute.append(attribute)
                call.attribute[-1].name = name
            for position, x in enumerate(inputs):
                call.input[position] = "" if x is None else call.input[position]
            body = _standard_body(schema, opset, call, inputs)
            return self._call(body, inputs, attributes, current().source)
        convert, parameters, only = OPERATORS[domain, node.op_type]
        keywords = {name: self._decoded(a) for name, a in attributes.items() if name not in only}
        context = {"opset": opset, "outputs": len(node.output)}
        keywords |= {name: value for name, value in context.items() if name in parameters}
        while inputs and inputs[-1] is None:
            inputs.pop()
        results = convert(*inputs, **keywords)
        return results if isinstance(results, tuple) else [results]

    def _call(
        self,
        function: FunctionProto,
        inputs: Sequence[Any],
        attributes: Mapping[str, AttributeProto],
        caller: Source | None,
    ) -> list[Any]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {**{a.name: a for a in function.attribute_proto}, **attributes}
        opsets = {**self.opsets, **opsets_of(function)}
        scope = Namespace(ChainMap(values), opsets, self.functions, attributes, caller)
        defined = {*values, *(name for node in function.node for name in node.output)}
        return scope._results(function.node, [name * (name in defined) for name in function.output])

    def _decoded(self, attribute: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.GRAPH:
                return functools.partial(self.run, value)
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return array_of(value)
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in value]
        return value
