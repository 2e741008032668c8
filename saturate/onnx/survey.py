"""Looks a whole model over before any of it is imported."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping

import onnx
from onnx import NodeProto

from saturate.ir.errors import Source, UnsupportedError
from saturate.onnx.graph import Functions, domain_of, function_key, opsets_of, schema_of
from saturate.onnx.operators.random import RANDOM
from saturate.onnx.registry import OPERATORS, VENDORS, Operator
from saturate.onnx.tensors import ModelError

MAX_NODES = 1_000_000  # after the model's own functions are expanded
MAX_NESTING = 32  # of subgraphs and function calls
_READINGS = {"Loop": 3, "Scan": 2}  # a body is read for its types before it becomes a region
_ADVICE = {
    "com.microsoft.nchwc": "save the model with ONNX Runtime's ORT_ENABLE_EXTENDED or less",
    "com.microsoft": "load the model as it was before ONNX Runtime's tools optimized it",
    "ai.onnx.ml": "export the estimator alone, and prepare its numeric features beforehand",
}


def _check_vendors(node: NodeProto, operator: Operator, name: str) -> list[str]:
    """The inputs that are not supported. Raises if a required input or attribute is missing."""
    parameters = inspect.signature(operator.convert).parameters.values()
    inputs = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    given = {p.name for p, value in zip(inputs, node.input, strict=False) if value}
    given |= {"opset", "outputs", *(a.name for a in node.attribute)}
    for p in parameters:
        optional = p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or "None" in str(p.annotation)
        if p.default is p.empty and not optional and p.name not in given:
            what = "attribute" if p.kind is p.KEYWORD_ONLY else "input"
            raise ModelError(f"node {node.name or node.op_type} ({name}) lacks its {what} {p.name}")
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return []
    return [f"{name} with input {at}" for at, x in enumerate(node.input) if x and at >= len(inputs)]


def _gaps(node: NodeProto, opsets: Mapping[str, int]) -> list[str]:
    """What keeps a standard node from being imported."""
    key = domain, _ = domain_of(node), node.op_type
    name = f"{domain}.{node.op_type}" if domain else node.op_type
    if domain not in opsets and key in OPERATORS:
        raise ModelError(f"the model uses {name}, but imports no opset for it")
    schema = schema_of(*key, opsets.get(domain, 0))
    if schema is None and key not in VENDORS:
        return [f"{name} in opset {opsets[domain]}" if key in OPERATORS else name]
    if operator := OPERATORS.get(key):
        gaps = [] if schema else _check_vendors(node, operator, name)
        for a in node.attribute:
            if a.name in operator.only:
                if a.ref_attr_name or onnx.helper.get_attribute_value(a) != operator.only[a.name]:
                    gaps.append(f"{name} with {a.name} other than {operator.only[a.name]!r}")
            elif a.name not in operator.parameters:
                gaps.append(f"{name} with the attribute {a.name}")
        return gaps
    return [] if schema.all_function_opset_versions else [name]  # type: ignore[union-attr]


def survey(model: onnx.ModelProto, functions: Functions, name: str) -> bool:
    """Refuse a model that has unsupported operators, naming them all, or that is too big.

    Gives whether it draws random numbers.
    """
    gaps: set[str] = set()
    measured: dict[tuple[str, str, str], tuple[int, int, bool]] = {}

    def measure(
        nodes: Iterable[NodeProto], opsets: Mapping[str, int], level: int
    ) -> tuple[int, int, bool]:
        """How many nodes these expand to, how deep, and whether one of them draws."""
        count, depth, draws = 0, 0, False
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
            count += 1 + _READINGS.get(node.op_type, 1) * sum(n for n, _, _ in inner)
            depth = max([depth, *(1 + d for _, d, _ in inner)])
            within = any(random for _, _, random in inner)
            if within and node.op_type in _READINGS:
                gaps.add(f"{node.op_type} with a random operator in its body")
            draws |= within or node.op_type in RANDOM
        if level + depth > MAX_NESTING:
            raise ModelError(f"{name} nests graphs and functions more than {MAX_NESTING} deep")
        if count > MAX_NODES:
            raise ModelError(f"{name} expands to more than {MAX_NODES:,} nodes")
        return count, depth, draws

    opsets = opsets_of(model)
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        cause = f"opset {opsets['']} is newer than the installed onnx package knows ({newest})"
        raise UnsupportedError(cause, Source(name, 0))
    *_, draws = measure(model.graph.node, opsets, 0)
    if gaps:
        advice = [text for domain, text in _ADVICE.items() if any(domain in gap for gap in gaps)]
        cause = f"unsupported operators: {', '.join(sorted(gaps))}"
        raise UnsupportedError("; ".join([cause, *advice[:1]]), Source(name, 0))
    return draws
