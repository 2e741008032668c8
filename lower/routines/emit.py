"""A routine as a step of a plan: its items, on one thread or shared out among all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from saturate.ir import expr
from saturate.ir.expr import Size, Symbol
from saturate.ir.program import Op
from saturate.ir.routine import items_of
from saturate.ir.types import Type
from saturate.lower.emit.builder import memory_type
from saturate.lower.emit.module import LlvmModule
from saturate.lower.emit.scalar_code import Word
from saturate.lower.routines import (
    factorizations,
    library,
    order,
    products,
    searching,
    substitution,
    trees,
)
from saturate.lower.routines.code import ROUTINES, Items, RoutineCode, padded_bytes
from saturate.plan.plan import INLINE_SECONDS, Step, shares_items

# They fill the table.
__all__ = ["factorizations", "library", "order", "products", "searching", "substitution", "trees"]

_RUNS_A_THREAD = 4


class RoutineFunction(NamedTuple):
    """`i64 name(scratch, *arrays, *symbols)` gives a status."""

    name: str
    symbols: list[Symbol]
    scratch_bytes: Size


def _started(module: LlvmModule, op: Op) -> tuple[RoutineCode, Word, list[Word], list[Word]]:
    code = RoutineCode(module, memory_type(op.operands[0].type.dtype))
    scratch, *arrays = code.parameters("p" * (1 + len(op.operands) + len(op.results)))
    sizes = code.parameters("i" * len(op.symbols))
    _learn(code, op, sizes)
    return code, scratch, arrays, sizes


def _learn(code: RoutineCode, op: Op, sizes: Sequence[Word]) -> None:
    code.fn.atoms.update(zip(sorted(op.symbols), (x.value for x in sizes), strict=True))


def routine_function(module: LlvmModule, step: Step) -> RoutineFunction:
    op = step.op
    stack, _ = items_of(op.name, [var.type for var in op.operands], op.attrs)
    types = [Type(v.type.dtype, v.type.shape[len(stack) :]) for v in (*op.operands, *op.results)]
    total, shared = expr.product(stack), step.threads > 1 and shares_items(op, step.threads)

    code, scratch, arrays, _ = _started(module, op)
    count, threads = code.parameter("i64"), 1 if shared else step.threads
    items = Items(code, types, op.attrs, arrays, count, scratch, threads, total != 1)
    nbytes = padded_bytes(ROUTINES[op.name](items), 1)
    code.give(code.number(0))
    linkage = "alwaysinline" if step.seconds < INLINE_SECONDS else "noinline"
    run = code.finish(linkage)

    code, scratch, arrays, sizes = _started(module, op)
    count, status = code.integer(total), code.variable(0)
    if not shared:
        with code.when(count > 0):
            status.set(code.call(run, "i64", scratch, *arrays, *sizes, count))
    else:
        tasks = code.least(count, step.threads * _RUNS_A_THREAD)
        words = [status.place, count, tasks, scratch, *arrays, *sizes]
        for task, at, thread, own in code.in_threads(tasks, code.integer(step.threads), words):
            failure, count, tasks, scratch, *rest = own
            _learn(task, op, sizes := rest[len(arrays) :])
            first, end = at * count / tasks, (at + 1) * count / tasks
            pairs = zip(rest, types, strict=False)
            starts = [x.at(first * task.integer(type.nbytes)).place for x, type in pairs]
            memory = scratch.at(thread * task.integer(nbytes)).place
            found = task.call(run, "i64", memory, *starts, *sizes, end - first)
            with task.when(found.differs(0)):
                task.fn.emit(f"store atomic {found.value}, {failure.value} monotonic, align 8")
    code.give(status.get())
    nbytes *= step.threads if shared else 1
    return RoutineFunction(code.finish("alwaysinline"), sorted(op.symbols), nbytes)
