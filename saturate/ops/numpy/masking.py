"""The elements that a mask selects, whose number is known only at run time.

Packing them takes their positions and a gather. A reduction or a store under the same mask
needs none of that: `unpacked` gives it the same elementwise computation on the whole arrays.
"""

from __future__ import annotations

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.builder import at_run_time, current, emit
from saturate.ir.composite import composite
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Expr, Size
from saturate.ir.index import IndexMap, Shape, axes, row_major
from saturate.ir.numbering import bind_once, history
from saturate.ir.program import Op, Var
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.shapes import ravel, reshape
from saturate.ops.routines.order import mask_positions


def count(mask: Value) -> Size:
    """How many elements are true."""
    total = primitives.reduce(mask.astype(I64), "add", range(mask.ndim))
    return bind_once(total, 0, mask.size, max(expr.hint(mask.size) // 2, 1))


@composite
def true_positions(mask: Value, size: Size) -> Value:
    """The flat positions of the `size` true elements."""
    return mask_positions(ravel(mask), size=size)


@composite
def pack(x: Value, mask: Value, size: Size) -> Value:
    """`x[mask]`, for a mask over the leading axes that has `size` true elements."""
    rows = reshape(x, (mask.size, *x.shape[mask.ndim :]))
    return primitives.gather(rows, [true_positions(mask, size)])


def flat_positions(mask: Value) -> Value:
    if mask.constant is not None:
        return as_value(np.flatnonzero(mask.constant.array))
    return true_positions(mask, count(mask))


def coordinates(flat: Value, shape: Shape) -> tuple[Value, ...]:
    """The index along each axis of positions that lie inside `shape`."""
    heads = [flat if n == 1 else scalar.quotient(flat, n) for n in row_major(shape)]
    return tuple(head - heads[i - 1] * shape[i] if i else head for i, head in enumerate(heads))


def positions(mask: Value) -> tuple[Value, ...]:
    """`np.nonzero` of a mask."""
    if mask.constant is not None:
        return tuple(map(as_value, np.nonzero(mask.constant.array)))
    return coordinates(flat_positions(mask), mask.shape)


def selected(x: Value, mask: Value) -> Value:
    """`x[mask]`, for a mask that has the shape of the leading axes."""
    if mask.constant is not None:
        return primitives.gather(x, positions(mask))
    return pack(x, mask, count(mask))


def spread(mask: Value, shape: Shape) -> Value:
    """A mask over the leading axes, viewed with the whole `shape`."""
    return primitives.view(mask, IndexMap(shape, axes(shape)[: mask.ndim]))


def same(a: Value, b: Value) -> bool:
    """Whether two values are computed alike."""
    first, second = current().var(a), current().var(b)
    past = history(current())
    return past.first(first) is past.first(second)


def unpacked(x: Value) -> tuple[Value, Value] | None:
    """`(whole, mask)` with `x == whole[mask]`, if `x` is computed row by row from selections."""
    if not x.shape or not isinstance(rows := x.shape[0], Expr) or x.builder is not current():
        return None
    builder = x.builder
    if not at_run_time(rows):
        return None
    past = history(builder)
    needed: set[Op] = set()
    pending = [x.var]
    while pending:
        op = past.producers.get(pending.pop())
        if op is None or (sources := _row_sources(op, rows)) is None:
            return None
        if op not in needed:
            needed.add(op)
            pending += sources
    ops = sorted(needed, key=past.places.__getitem__)
    masks = [op.operands[1] for op in ops if op.name == "pack"]
    if len(set(map(past.first, masks))) != 1:
        return None
    mask = Value(masks[0], builder)
    wholes: dict[Var, Value] = {}
    for op in ops:
        operands = [wholes.get(var, Value(var, builder)) for var in op.operands]
        wholes[op.result] = _on_whole(op, operands, mask.shape, op.operands[0] in wholes)
    return wholes[x.var], mask


def _row_sources(op: Op, rows: Size) -> list[Var] | None:
    """The operands whose row `i` makes row `i` of the result; None if rows are mixed."""
    if len(op.results) != 1 or rows in op.result.type.shape[1:]:
        return None
    if op.name == "pack":
        return []
    if op.definition.elementwise:
        return [var for var in op.operands if var.type.shape]
    if op.name == "reduce" and 0 not in op.attrs["axes"]:
        return list(op.operands)
    if op.name != "view":
        return None
    mapping, source = op.attrs["map"], op.operands[0]
    row = axes(mapping.shape)[0]
    moving = [i for i in mapping.index if expr.variables(row) & expr.variables(i)]
    if rows not in source.type.shape:
        return None if moving else []
    return [source] if moving == [row] == [mapping.index[0]] else None


def _on_whole(op: Op, operands: list[Value], lead: Shape, by_row: bool) -> Value:
    """`op` with the axes `lead` in place of the selected rows."""
    shape = (*lead, *op.result.type.shape[1:])
    if op.name == "pack":
        return broadcast(operands[0], shape)
    if op.name == "reduce":
        over = [axis + len(lead) - 1 for axis in op.attrs["axes"]]
        return primitives.reduce(operands[0], op.attrs["combine"], over)
    if op.name != "view":
        return emit(op.name, *operands, **op.attrs)
    index = op.attrs["map"].at((0, *axes(shape)[len(lead) :]))
    index = (*axes(shape)[: len(lead)], *index[1:]) if by_row else index
    return primitives.view(operands[0], IndexMap(shape, index))
