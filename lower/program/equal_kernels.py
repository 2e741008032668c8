"""Kernels that differ only in their memory, as those of repeated layers do, share their code."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence

from saturate.ir.program import Kind, Var
from saturate.lower.kernel.launch import KernelCode, TaskFunction
from saturate.plan.plan import Kernel


def signature(
    kernel: Kernel, memory_of: Callable[[Var], Hashable]
) -> tuple[Hashable, list[Hashable]] | None:
    """All that a kernel's code depends on, and its memories in an order that equal kernels share.

    None for a product, whose code may hold a packed copy of its constants.
    """
    pattern = kernel.pattern
    if any(op.kind == Kind.PRODUCT for op in pattern.ops):
        return None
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
    return (ops, roots, types, shared, pattern.space, pattern.blocks), memories


def moved(code: KernelCode, old: Sequence[Hashable], new: Sequence[Hashable]) -> KernelCode:
    """The same code, called on other memory."""
    places = dict(zip(old, new, strict=True))

    def called(routine: TaskFunction) -> TaskFunction:
        return TaskFunction(routine.name, tuple(places.get(x, x) for x in routine.arguments))

    return dataclasses.replace(
        code, task=called(code.task), finish=code.finish and called(code.finish)
    )
