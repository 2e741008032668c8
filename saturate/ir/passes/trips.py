"""Other ways to write the trips of a loop. Each emits its form in the current builder."""

from __future__ import annotations

from collections.abc import Sequence

from saturate.ir import control, expr, primitives
from saturate.ir.builder import Builder, current
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Op, Program
from saturate.ir.types import Tensor
from saturate.ir.value import Value

MOST_UNROLLED = 64  # trips; each is compiled anew, and a pipeline gains under 2% from more


def trip_of(op: Op, trip: Size) -> Program:
    """The body of a loop or an `each` on one trip."""
    return renamed(op.regions[0], {op.attrs["counter"]: trip})


def makes_every_trip(loop: Op, go: Tensor | None) -> bool:
    """`go` is its first condition, if that is a constant."""
    (body,) = loop.regions
    again = next((inner for inner in body.ops if body.outputs[0] in inner.results), None)
    flags = go, again.attrs["value"] if again and again.name == "constant" else None
    return loop.attrs["count"] is not None and all(flag and flag.array for flag in flags)


def can_unroll(loop: Op, go: Tensor | None) -> bool:
    count = loop.attrs["count"]
    return makes_every_trip(loop, go) and isinstance(count, int) and count <= MOST_UNROLLED


def in_order(each: Op) -> Program:
    """An `each` as a loop that fills its results, in a program on its operands."""
    builder = Builder(current())
    with builder.active():
        operands = [builder.input(var.type) for var in each.operands]

        def body(trip: Size, *stacks: Value) -> tuple[bool, list[Value]]:
            rows = current().inline(trip_of(each, trip), operands)
            return True, [
                primitives.update(stack, row, IndexMap(row.shape, (trip, *axes(row.shape))))
                for stack, row in zip(stacks, rows, strict=True)
            ]

        blank = [primitives.empty(var.type.shape, var.type.dtype) for var in each.results]
        return builder.finish(control.loop(body, blank, each.attrs["count"]))


def in_segments(loop: Op, operands: Sequence[Value], count: Size, length: int) -> list[Value]:
    """The first `count` trips of a loop, as a loop over runs of `length` trips."""
    carried = len(loop.results)

    def segment(at: Size, *state: Value) -> tuple[bool, list[Value]]:
        def one(trip: Size, *state: Value) -> tuple[bool, list[Value]]:
            body = trip_of(loop, at * length + trip)
            return True, current().inline(body, [*state, *operands[carried:]])[1:]

        return True, control.loop(one, state, expr.minimum(length, count - at * length))

    return control.loop(segment, operands[:carried], expr.ceil_div(count, length))
