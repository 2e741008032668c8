"""Routines: primitives that are not loop nests, but calls that work on arrays in memory.

Each takes a stack. The last axes of an operand are one *item*, and the axes before them are the
same in all the operands and results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from saturate.ir import expr
from saturate.ir.builder import as_list, current
from saturate.ir.errors import expect
from saturate.ir.expr import Size
from saturate.ir.index import Shape
from saturate.ir.program import DEFINITIONS, Attrs, Definition, Op, Routine, define
from saturate.ir.types import Type
from saturate.ir.value import Value

# A pivot that has cancelled to this share of its column may be zero in another order of operations.
DOUBTFUL_PIVOT = 2.0**-36
LEAST_PIVOT = 2.0**-960
SHORTEST_PACKED = 256
# Where any order of ties will do, a shorter row has little to gain, and keeps NumPy's order.
SHORTEST_UNSTABLE = 4096


def declare(
    name: str,
    routine: Routine,
    item_types: Callable[..., Type | list[Type]],
    evaluate: Callable[..., Any],
    may_fail: bool | Callable[[Op], bool] = False,
) -> Callable[..., Any]:
    """Declare a routine by the type rule of one item. Gives the function that emits it."""

    def infer(*types: Type, **attrs: Any) -> list[Type]:
        stack, items = _split(routine, types, attrs)
        found = item_types(*items, **attrs)
        results = [found] if isinstance(found, Type) else found
        return [Type(dtype, (*stack, *shape)) for dtype, shape in results]

    def emit(*operands: Value, **attrs: Any) -> Any:
        results = as_list(current().emit(name, operands, attrs))
        return results[0] if len(results) == 1 else results

    define(Definition(name, infer, evaluate, may_fail=may_fail, routine=routine))
    return emit


def _split(routine: Routine, types: Sequence[Type], attrs: Any) -> tuple[Shape, list[Type]]:
    ranks = routine.ranks(**attrs)
    expect(len(types) == len(ranks), f"this routine takes {len(ranks)} operands")
    cuts = [(type, len(type.shape) - rank) for type, rank in zip(types, ranks, strict=True)]
    expect(all(at >= 0 for _, at in cuts), "an operand of a routine has too few axes")
    stack, *others = {type.shape[:at] for type, at in cuts}
    expect(not others, "the operands of a routine must be stacks of one shape")
    return stack, [Type(type.dtype, type.shape[at:]) for type, at in cuts]


def items_of(name: str, types: Sequence[Type], attrs: Attrs) -> tuple[Shape, list[Type]]:
    """The shape of the stack, and the type of one item of each operand."""
    routine = DEFINITIONS[name].routine
    assert routine
    return _split(routine, types, attrs)


def cycles_of(
    name: str, types: Sequence[Type], attrs: Attrs, vector_bytes: int
) -> tuple[int, float]:
    """The typical number of items, and the cycles that one core takes for each."""
    routine, (stack, items) = DEFINITIONS[name].routine, items_of(name, types, attrs)
    assert routine
    shapes = [_typical(x.shape) for x in items]
    cycles = routine.cycles(*shapes, **attrs)
    if routine.pace:  # the peak is two fused multiply-adds of whole vectors a cycle
        peak = 4 * vector_bytes / items[0].dtype.itemsize / (1 + (items[0].dtype.kind == "c"))
        cycles += routine.flops(*shapes, **attrs) / (routine.pace * peak)
    return math.prod(_typical(stack)), cycles


def flops_of(op: Op) -> float:
    routine = op.definition.routine
    stack, items = items_of(op.name, [var.type for var in op.operands], op.attrs)
    assert routine
    each = routine.flops(*(_typical(x.shape) for x in items), **op.attrs)
    return math.prod(_typical(stack)) * each


def _typical(shape: Shape) -> tuple[int, ...]:
    return tuple(max(expr.hint(n), 0) for n in shape)


def is_few(ranks: Size, length: int) -> bool:
    """Whether so many ranks at one end of a row are found by insertion.

    In a row that is already in order every element is inserted, which must not take much longer.
    """
    return isinstance(ranks, int) and ranks <= 32 and ranks * length**0.5 <= 1000


def is_packed(length: int, *, stable: bool, indices: bool) -> bool:
    """Whether the order of such a row is found by sorting keys with their indices."""
    return indices and length >= (SHORTEST_PACKED if stable else SHORTEST_UNSTABLE)


def sorting_network(n: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's merge exchange compares (Knuth, algorithm 5.2.2M)."""
    top = p = 1 << max((n - 1).bit_length() - 1, 0)
    while p:
        q, r, d = top, 0, p
        while d:
            yield from ((i, i + d) for i in range(n - d) if i & p == r)
            d, q, r = q - p, q // 2, p
        p //= 2
