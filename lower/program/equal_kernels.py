"""Kernels that differ only in their memory, as those of repeated layers do, share their code."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from saturate.ir.program import Var
from saturate.ir.types import Tensor
from saturate.lower.kernel.launch import KernelCode, TaskFunction
from saturate.lower.kernel.packing import PackedWeights
from saturate.plan.plan import Kernel


def signature(
    kernel: Kernel, memory_of: Callable[[Var], Hashable]
) -> tuple[Hashable, list[Hashable]]:
    """All that its code depends on, and its memories in an order that equal kernels share."""
    pattern = kernel.pattern
    numbers = {var: at for at, var in enumerate((*pattern.operands, *pattern.forms))}
    memories = [memory_of(var) for var in (*pattern.operands, *pattern.roots)]
    ops = tuple(
        (
            op.name,
            op.attrs,
            numbers[op.result],
            pattern.forms[op.result],
            *map(numbers.get, op.operands),
        )
        for op in pattern.ops
    )
    roots = tuple((numbers[var], aligned) for var, aligned in pattern.roots.items())
    types, shared = tuple(var.type for var in numbers), tuple(map(memories.index, memories))
    constants = tuple(isinstance(memory, Tensor) for memory in memories)  # they may be packed
    return (ops, roots, types, shared, constants, pattern.space, pattern.blocks), memories


def moved(code: KernelCode, old: Sequence[Hashable], new: Sequence[Hashable]) -> KernelCode:
    """The same code, called on other memory."""
    places: dict[Any, Any] = dict(zip(old, new, strict=True))

    def argument(x: Any) -> Any:
        if isinstance(x, PackedWeights):
            return x._replace(source=places[x.source])
        return places.get(x, x)

    def called(routine: TaskFunction) -> TaskFunction:
        return TaskFunction(routine.name, tuple(map(argument, routine.arguments)))

    return dataclasses.replace(
        code, task=called(code.task), finish=code.finish and called(code.finish)
    )
