"""What a report says of each kernel and each library call."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from saturate.ir.errors import Source
from saturate.ir.program import Op, Var
from saturate.plan.plan import Kernel, Plan, Step

REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
WORKING = 0.5  # with less of its time in arithmetic or traffic, a kernel is bound by overhead


def walk(plan: Plan, runs: float = 1) -> Iterator[tuple[Kernel | Step, Plan, float]]:
    """Each step, those of regions too, with its plan and how often it is expected to run."""
    for step in plan.steps:
        yield step, plan, runs
        if isinstance(step, Step):
            for region in step.regions:
                yield from walk(region, runs * step.repeats)


def is_library_call(step: Kernel | Step) -> bool:
    return isinstance(step, Step) and step.op.definition.library


def op_label(op: Op) -> str:
    """An op's name, in NumPy's words where the primitive's would hide what it does."""
    if op.name in ("reduce", "scan"):
        combine = op.attrs["combine"]
        return "cum" * (op.name == "scan") + REDUCTIONS.get(combine, f"{combine}.reduce")
    return op.name


def working_ops(ops: Iterable[Op]) -> list[Op]:
    """Without the views and scalar constants, unless there is nothing else."""
    ops = list(ops)
    return [op for op in ops if op.name not in ("view", "constant")] or ops[-1:]


def source_entry(source: Source | None) -> dict[str, Any] | None:
    if source is None:
        return None
    text = linecache.getline(source.file, source.line).strip() if source.line else ""
    return {"file": source.file, "line": source.line, "text": text}


def source_entries(sources: Iterable[Source | None]) -> list[Any]:
    return [source_entry(source) for source in dict.fromkeys(sources) if source]


def kernel_entries(plan: Plan, names: Mapping[Var, str]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for kernel, region, runs in walk(plan):
        if not isinstance(kernel, Kernel):
            continue
        cost, ops = kernel.cost, working_ops(kernel.pattern.ops)
        limit = max(cost.arithmetic_seconds, cost.memory_seconds)
        bound = "memory" if cost.memory_seconds >= cost.arithmetic_seconds else "arithmetic"
        stores = [
            {"name": names[var], "type": str(var.type), "because": region.stored_because[var]}
            for var in kernel.results
        ]
        found.append(
            {
                "number": len(found) + 1,
                "ops": [op_label(op) for op in ops],
                "sources": source_entries(op.source for op in ops),
                "stores": stores,
                "runs": runs,
                "flops": cost.flops,
                "bytes": cost.bytes,
                "seconds": cost.seconds,
                "bound": bound if limit >= WORKING * cost.seconds else "overhead",
                "limit_seconds": limit,
            }
        )
    return found


def library_entries(plan: Plan) -> list[dict[str, Any]]:
    return [
        {
            "op": step.op.attrs["name"]
            if step.op.name in ("lapack", "pocketfft")
            else step.op.name,
            "native": not step.op.definition.host,
            "source": source_entry(step.op.source),
            "runs": runs,
            "seconds": step.seconds,
        }
        for step, _, runs in walk(plan)
        if isinstance(step, Step) and is_library_call(step)
    ]
