"""The forms of an `each`: all its trips as array ops, or blocks of them side by side in lanes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from saturate.ir import control, expr, primitives
from saturate.ir.builder import Builder, current
from saturate.ir.expr import Size, Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.passes.dead_code import without_idle_binds
from saturate.ir.program import Attrs, Op, Program, Var, symbols_in, walk
from saturate.ir.types import Tensor
from saturate.ir.value import Value
from saturate.rewrites.loops import dependence
from saturate.rewrites.loops.batching import Batch, Batched
from saturate.rewrites.loops.independent import independent_trips, sum_of_trips
from saturate.rewrites.loops.rule import Dependence, Setting, loop_rule, primitive
from saturate.rewrites.rule import Declined, require, worthwhile

# A recurrence waits for its last result, so this many vectors run side by side to fill the time.
_VECTORS = 8
_MOST_TURNED_BYTES = 1 << 15  # of one trip's row, which is copied to lie along the lanes


def _as_arrays(op: Op, operands: Sequence[Value], setting: Setting) -> list[Value]:
    body = _without_loops(primitive(op.regions[0]), setting)
    batch = Batch(op.attrs["counter"], 0, op.attrs["count"], False, setting.facts)
    return list(map(batch.spread, batch.run(body, [Batched(x, False) for x in operands])))


def _without_loops(program: Program, setting: Setting) -> Program:
    """A region whose own loops are array ops."""
    if not any(op.regions for op in program.ops):
        return program
    builder = Builder(current())
    with builder.active():
        values = {var: builder.input(var.type) for var in program.inputs}
        for op in program.ops:
            operands = [values[var] for var in op.operands]
            if op.name == "loop":
                known = [x.constant for x in operands]
                apart = _apart(op, known, setting)
                results = builder.inline(_without_loops(apart, setting), operands)
            elif op.name == "each":
                results = _as_arrays(op, operands, setting)
            else:
                regions = tuple(_without_loops(region, setting) for region in op.regions)
                results = builder.copy(op.replace(regions=regions), operands)
            values.update(zip(op.results, results, strict=True))
    return without_idle_binds(builder.finish([values[var] for var in program.outputs]))


def _apart(op: Op, known: Sequence[Tensor | None], setting: Setting) -> Program:
    for rule in independent_trips, sum_of_trips:
        with contextlib.suppress(Declined):
            require(rule in setting.rules)
            return rule.right_side(op, known, setting._replace(may_check=False), current().root)
    raise Declined


@loop_rule("exact", "each")
def trips_as_arrays(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """each(i, f(x[i], y)) = f(x, y), with selects for branches"""
    return _as_arrays(op, operands, setting)


def _with_own_rows(body: Program, counter: Symbol, setting: Setting) -> Program:
    """A body that first takes its row of each array that its inner loops read."""
    for at in range(len(body.inputs)):
        array = body.inputs[at]
        try:
            found = dependence.versions_of(body, array)
        except Dependence:
            continue
        inner = set(found.accesses) - set(body.ops)
        if (
            not inner
            or len(found.variables & {*body.outputs})
            or any(op.name == "update" for op in found.accesses)
        ):
            continue
        slab = dependence.slab_of(body, array, found, counter, setting.facts)
        nbytes = expr.hint(expr.product(slab.map.shape)) * array.type.dtype.itemsize
        if counter in symbols_in(slab.map) and nbytes <= _MOST_TURNED_BYTES:
            local = dependence.localized(body, found, slab, whole := Var(array.type))
            row = Op("view", (whole,), (local.inputs[at],), Attrs({"map": slab.map}))
            inputs = (*local.inputs[:at], whole, *local.inputs[at + 1 : -1])
            body = local.replace(inputs=inputs, ops=(row, *local.ops))
    return body


@loop_rule("exact", "each")
def trips_in_lanes(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """each(i, while ...) = each(block, while any lane ...), with a trip in each lane"""
    counter, count = op.attrs["counter"], op.attrs["count"]
    require(any(inner.name == "loop" for inner in walk(op.regions[0])))
    body = _with_own_rows(primitive(op.regions[0]), counter, setting)
    sizes = [var.type.dtype.itemsize for inner in walk(body) for var in inner.results]
    most = _VECTORS * setting.vector_bytes // min(max(sizes), 8)
    while most > 4 and expr.hint(count) < 4 * most:
        most //= 2
    worthwhile(expr.hint(count) >= 4)
    width = expr.minimum(most, count)

    def block(at: Size) -> list[Value]:
        # The last block overlaps the one before, so that every lane has a trip.
        first = at * most if count % most == 0 else expr.minimum(at * most, count - width)
        batch = Batch(counter, first, width, True, setting.facts)
        return list(map(batch.spread, batch.run(body, [Batched(x, False) for x in operands])))

    return [_joined(x, count, most) for x in control.each(block, expr.ceil_div(count, most))]


def _joined(blocks: Value, count: Size, most: int) -> Value:
    """The results of the trips in order, from blocks that have theirs along the last axis."""
    total, *shape, width = blocks.shape
    result = primitives.empty((count, *shape), blocks.dtype)
    whole = (count // most, width, *shape)
    block, lane, *here = axes(whole)
    head = primitives.view(blocks, IndexMap(whole, (block, *here, lane)))
    if count % most == 0:
        return head.reshape(result.shape)
    result = primitives.update(result, head, IndexMap(whole, (block * most + lane, *here)))
    lane, *here = axes(whole[1:])
    tail = primitives.pad(blocks, IndexMap(whole[1:], (total - 1, *here, lane)))
    return primitives.update(result, tail, IndexMap(whole[1:], (count - width + lane, *here)))
