"""Looks a whole model over before any of it is imported."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx
from onnx import NodeProto

from saturate.ir.errors import Source, UnsupportedError
from saturate.onnx.graph import Functions, domain_of, function_key, opsets_of, schema_of
from saturate.onnx.registry import OPERATORS
from saturate.onnx.tensors import ModelError

MAX_NODES = 1_000_000  # after the model's own functions are expanded
MAX_NESTING = 32  # of subgraphs and function calls
_READINGS = {"Loop": 3, "Scan": 2}  # a body is read for its types before it becomes a region
_RANDOM = {"Bernoulli"}  # operators whose standard bodies draw random numbers


def _gaps(node: NodeProto, opsets: Mapping[str, int]) -> list[str]:
    """What keeps a standard node from being imported."""
    domain = domain_of(node)
    name = f"{domain}.{node.op_type}" if domain else node.op_type
    if domain not in opsets and (domain, node.op_type) in OPERATORS:
        raise ModelError(f"the model uses {name}, but imports no opset for it")
    schema = schema_of(domain, node.op_type, opsets.get(domain, 0))
    if schema is None:
        return [
            f"{name} in opset {opsets[domain]}" if (domain, node.op_type) in OPERATORS else name
        ]
    if operator := OPERATORS.get((domain, node.op_type)):
        unknown = [a.name for a in node.attribute if a.name not in operator.parameters]
        return [f"{name} with the attribute {attribute}" for attribute in unknown]
    has_body = schema.all_function_opset_versions  # type: ignore[attr-defined]
    return [] if has_body and name not in _RANDOM else [name]


def survey(model: onnx.ModelProto, functions: Functions, name: str) -> None:
    """Refuse a model that has unsupported operators, naming them all, or that is too big."""
    gaps: set[str] = set()
    measured: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(
        nodes: Iterable[NodeProto], opsets: Mapping[str, int], level: int
    ) -> tuple[int, int]:
        """How many nodes these expand to, and how deep."""
        count = depth = 0
        for node in nodes if level <= MAX_NESTING else ():
            inner = [
                measure(a.g.node, opsets, level + 1) for a in node.attribute if a.HasField("g")
            ]
            if function := functions.get(key := function_key(node)):
                if key not in measured:
                    measured[key] = measure(
                        function.node, {**opsets, **opsets_of(function)}, level + 1
                    )
                inner.append(measured[key])
            else:
                gaps.update(_gaps(node, opsets))
            count += 1 + _READINGS.get(node.op_type, 1) * sum(n for n, _ in inner)
            depth = max([depth, *(1 + d for _, d in inner)])
        if level + depth > MAX_NESTING:
            raise ModelError(f"{name} nests graphs and functions more than {MAX_NESTING} deep")
        if count > MAX_NODES:
            raise ModelError(f"{name} expands to more than {MAX_NODES:,} nodes")
        return count, depth

    opsets = opsets_of(model)
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        cause = f"opset {opsets['']} is newer than the installed onnx package knows ({newest})"
        raise UnsupportedError(cause, Source(name, 0))
    measure(model.graph.node, opsets, 0)
    if gaps:
        raise UnsupportedError(f"unsupported operators: {', '.join(sorted(gaps))}", Source(name, 0))
