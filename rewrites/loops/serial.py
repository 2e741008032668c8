"""Rules on loops whose trips must run in order: what can still leave them, and other orders."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from saturate.ir import control, expr, primitives
from saturate.ir.builder import current
from saturate.ir.expr import Size, Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Op, Program, Var, symbols_in, walk
from saturate.ir.types import is_plain_real
from saturate.ir.value import Value
from saturate.rewrites.loops import dependence
from saturate.rewrites.loops.independent import dependence_of, is_counted, run_trip, trips_of
from saturate.rewrites.loops.rule import Setting, loop_rule, primitive
from saturate.rewrites.rule import Declined, require, worthwhile

_FREE = ("constant", "view", "pad", "iota", "empty")
_ONE_CYCLE = ("cast", "add", "subtract", "less", "less_equal", "equal", "not_equal", "bitwise_and")
_MOST_KEPT_BYTES = 512  # for each trip, of the values that are computed ahead
# The rows of a wavefront. Their cache lines stay in the first cache as the front moves along them.
_STRIP = 16
_LONGEST_CHAIN = 15  # products, all of whose orders fit in the search's budget


def _item(stacked: Value, trip: Size) -> Value:
    return primitives.view(stacked, IndexMap(stacked.shape[1:], (trip, *axes(stacked.shape[1:]))))


def _serial_body(op: Op, operands: Sequence[Value], setting: Setting) -> Program:
    """The body of a loop that runs all its trips, and whose trips depend on each other."""
    require(is_counted(op) and operands[0].constant is not None and operands[0].constant.array)
    worthwhile(dependence_of(op, setting, current().root))
    return primitive(op.regions[0])


def _waiting(body: Program, carried: int) -> set[Op]:
    """The ops that need the trip before, and those that must keep their place among its effects."""
    ordered = any(op.definition.effect and op.binds is None for op in walk(body))

    def stays(op: Op) -> bool:
        return op.name == "empty" or (ordered and op.has_effect)

    return set(dependence.reached_from(body, body.inputs[:carried], stays))


def _shorter_loop(
    op: Op, body: Program, operands: Sequence[Value], ahead: dict[Var, Value], left: set[Op]
) -> list[Value]:
    """The loop, with only the ops that are `left` and what they need, reading each of `ahead`."""
    rest = body.replace(
        inputs=(*body.inputs, *ahead),
        ops=tuple(x for x in body.ops if ahead.keys().isdisjoint(x.results) or x in left),
    )
    wanted = [*rest.outputs, *(var for x in left for var in x.operands)]
    symbols = {s for x in left for s in x.symbols | symbols_in(x.binds)}
    wanted += [x.operands[0] for x in rest.ops if x.binds in symbols]
    needed = {*dependence.needed_for(rest, wanted).ops, *left}
    rest = rest.replace(ops=tuple(x for x in rest.ops if x in needed or x.binds in symbols))

    def trip(i: Size, *carried: Value) -> tuple[bool, list[Value]]:
        read = [x if x.type == var.type else _item(x, i) for var, x in ahead.items()]
        args = [*carried, *operands[1 + len(carried) :], *read]
        return True, run_trip(rest, op.attrs["counter"], i, args)[1:]

    return control.loop(trip, operands[1 : 1 + len(op.results)], trips_of(op))


def _ahead(op: Op, program: Program, operands: Sequence[Value]) -> list[Value]:
    """The outputs of some of a body's ops, which need no carried value, for every trip."""
    counter = op.attrs["counter"]
    return control.each(lambda i: run_trip(program, counter, i, operands[1:]), trips_of(op))


def _is_trifling(op: Op) -> bool:
    """Whether it takes no longer than storing its result and loading it again."""
    return op.name in _ONE_CYCLE and not op.result.type.shape


@loop_rule("exact", "loop")
def split_loop(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i: s = g(s, f(i)) = t = each(i, f(i)); for i: s = g(s, t[i])"""
    body, counter = _serial_body(op, operands, setting), op.attrs["counter"]
    waiting = _waiting(body, len(op.results))
    varying = set(dependence.reached_from(body, [counter])) - waiting
    own = set(dependence.own_symbols(body)) | {counter}
    read = {*body.outputs, *(var for x in waiting for var in x.operands)}
    symbols = {s for x in waiting for s in x.symbols}
    for x in reversed(body.ops):  # a view is made again, from what it is a view of
        if x.name in _FREE and x.result in read:
            read.update(x.operands)
            symbols |= x.symbols
        elif x.binds in symbols:
            read.update(x.operands)
    moved = [x for x in body.ops if x in varying and x.name not in _FREE and read & {*x.results}]
    require(moved)
    kept = [var for x in moved for var in x.results]
    require(all(own.isdisjoint(symbols_in(var.type)) for var in kept))
    worthwhile(sum(expr.hint(var.type.nbytes) for var in kept) <= _MOST_KEPT_BYTES)
    first = body.replace(ops=tuple(x for x in body.ops if x not in waiting), outputs=tuple(kept))
    work = [x for x in first.pruned().ops if x.name not in _FREE and x in varying]
    worthwhile(len(work) > 2 * len(kept) or not all(map(_is_trifling, work)))
    made = _ahead(op, first.pruned(), operands)
    return _shorter_loop(op, body, operands, dict(zip(kept, made, strict=True)), waiting)


@loop_rule("exact", "loop")
def running_total(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i: s += f(i); g(s) = t = cumsum(each(i, f(i))); for i: g(t[i])"""
    body, count = _serial_body(op, operands, setting), trips_of(op)
    waiting = _waiting(body, len(op.results))
    late = {*body.inputs[: len(op.results)], *(var for x in waiting for var in x.results)}
    for at, start in enumerate(body.inputs[: len(op.results)]):
        step = next((x for x in body.ops if body.outputs[1 + at] in x.results), None)
        real = is_plain_real(start.type.dtype)
        if step and real and step.name in primitives.COMBINERS and not start.type.shape:
            terms = [var for var in step.operands if var is not start]
            if len(terms) == 1 and terms[0] not in late and step.name[:3] not in ("max", "min"):
                break
    else:
        raise Declined
    (each,) = _ahead(op, dependence.needed_for(body, terms), operands)
    given = np.concatenate([operands[1 + at][None], each])
    totals = primitives.scan(given, step.name, 0)  # type: ignore[arg-type]
    shortened = body.replace(outputs=(*body.outputs[: 1 + at], *body.outputs[2 + at :])).pruned()

    def trip(i: Size, *carried: Value) -> tuple[bool, list[Value]]:
        args = [*carried[:at], _item(totals, i), *carried[at:], *operands[2 + len(carried) :]]
        return True, run_trip(shortened, op.attrs["counter"], i, args)[1:]

    others = [*operands[1 : 1 + at], *operands[2 + at : 1 + len(op.results)]]
    results = control.loop(trip, others, count)
    return [*results[:at], _item(totals, count), *results[at:]]


@loop_rule("exact", "loop")
def hoist_calls(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i: g(i, f(x)) = y = f(x); for i: g(i, y), where f may raise and a trip is certain"""
    count, go = op.attrs["count"], operands[0].constant
    require(go is not None and go.array and (count is None or setting.facts.prove(count - 1)))
    body, counter = primitive(op.regions[0]), op.attrs["counter"]
    waiting = _waiting(body, len(op.results)) | set(dependence.reached_from(body, [counter]))
    own = set(dependence.own_symbols(body))
    fixed = [x for x in body.ops if x not in waiting]
    calls = [x for x in fixed if x.results and (x.definition.library or x.regions)]
    require(calls and all(own.isdisjoint(symbols_in(v.type)) for x in calls for v in x.results))
    kept = [var for x in calls for var in x.results]
    first = renamed(body.replace(ops=tuple(fixed), outputs=tuple(kept)).pruned())
    made = current().inline(first, operands[1:])
    mentioned = {s for x in body.ops for s in x.symbols}
    ops = (
        x
        for x in body.ops
        if x not in calls and (x in waiting or x.results or x.binds in mentioned)
    )
    rest = body.replace(inputs=(*body.inputs, *kept), ops=tuple(ops)).pruned()

    def trip(i: Size, *carried: Value) -> tuple[Value, list[Value]]:
        again, *ends = run_trip(rest, counter, i, [*carried, *operands[1 + len(carried) :], *made])
        return again, ends

    return control.loop(trip, operands[1 : 1 + len(op.results)], count)


@loop_rule("exact", "loop")
def unroll_products(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i in range(3): M = M @ P = M @ P @ P @ P, which other rules may reorder"""
    count, go = op.attrs["count"], operands[0].constant
    require(is_counted(op) and isinstance(count, int) and go is not None and go.array)
    body = op.regions[0]
    work = [x for x in body.ops if x.name not in _FREE]
    worthwhile(count <= _LONGEST_CHAIN and [x.name for x in work] == ["contract"])
    worthwhile(all(len(var.type.shape) == 2 for var in op.results))
    carried, others = operands[1 : 1 + len(op.results)], operands[1 + len(op.results) :]
    for trip in range(count):
        carried = run_trip(body, op.attrs["counter"], trip, [*carried, *others])[1:]
    return carried


def _distance(write: IndexMap, other: IndexMap, counters: Sequence[Symbol]) -> list[int] | None:
    """By how many trips of each loop an access comes after the write that it meets, if any."""
    found: dict[Symbol, int] = {}
    for mine, theirs in zip(write.index, other.index, strict=True):
        gap, used = mine - theirs, [c for c in counters if c in expr.variables(mine)]
        require(isinstance(gap, int) and len(used) <= 1)
        if gap and not used:
            return None
        for counter in used:
            step, rest = expr.split(mine, counter)
            require(step in (1, -1) and counter not in symbols_in(rest) and counter not in found)
            found[counter] = gap * step  # type: ignore[assignment]
    require(len(found) == len(counters))
    return [found[counter] for counter in counters]


@loop_rule("exact", "loop")
def wavefront(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i: for j: a[i, j] = f(a[i-1, j], a[i, j-1]) = for t: for i: the same at j = t - i"""
    outer = _serial_body(op, operands, setting)
    loops = [x for x in outer.ops if x.name != "constant"]
    require(len(loops) == 1 and loops[0].name == "loop" and is_counted(loops[0]))
    (inner,), carried = loops, len(op.results)
    (body,), counters = inner.regions, (op.attrs["counter"], inner.attrs["counter"])
    go = next((x for x in outer.ops if inner.operands[0] in x.results), None)
    require(go and go.attrs["value"].array and counters[0] not in symbols_in(inner.attrs["count"]))
    require(sorted(map(id, inner.results)) == sorted(map(id, outer.outputs[1:])))
    require(not any(x.regions or x.definition.effect and x.binds is None for x in body.ops))
    for at, (start, end) in enumerate(zip(body.inputs, body.outputs[1:], strict=False)):
        place = outer.outputs.index(inner.results[at]) - 1
        found = dependence.versions_of(body, start)
        require(inner.operands[1 + at] is outer.inputs[place] and start.type.shape)
        require([x for x in body.outputs if x in found.variables] == [end])
        maps = [x.attrs["map"] for x in found.accesses]
        require(not any(map.shape for map in maps))
        require(symbols_in(tuple(maps)).isdisjoint(dependence.own_symbols(body)))
        writes = [x.attrs["map"] for x in found.accesses if x.name == "update"]
        for write, other in itertools.product(writes, maps):
            down, across = _distance(write, other, counters) or (0, 0)
            require(down * across >= 0)
    require({*outer.inputs[:carried]}.isdisjoint(inner.operands[1 + carried :]))
    rows, columns = trips_of(op), trips_of(inner)
    worthwhile(min(expr.hint(rows), expr.hint(columns)) >= 4 * _STRIP)
    values = dict(zip(outer.inputs, operands[1:], strict=True))
    shared = [values[var] for var in inner.operands[1 + carried :]]

    def cell(i: Size, j: Size, arrays: Sequence[Value]) -> tuple[bool, list[Value]]:
        own = renamed(body, dict(zip(counters, (i, j), strict=True)))
        return True, current().inline(own, [*arrays, *shared])[1:]

    def strip(at: Size, *arrays: Value) -> tuple[bool, list[Value]]:
        height = expr.minimum(_STRIP, rows - at * _STRIP)

        def front(t: Size, *arrays: Value) -> tuple[bool, list[Value]]:
            low, high = expr.maximum(t - columns + 1, 0), expr.minimum(t, height - 1)

            def along(k: Size, *arrays: Value) -> tuple[bool, list[Value]]:
                return cell(at * _STRIP + low + k, t - low - k, arrays)

            return True, control.loop(along, arrays, high - low + 1)

        return True, control.loop(front, arrays, height + columns - 1)

    starts = [values[var] for var in inner.operands[1 : 1 + carried]]
    ends = dict(
        zip(inner.results, control.loop(strip, starts, expr.ceil_div(rows, _STRIP)), strict=True)
    )
    return [ends[var] for var in outer.outputs[1:]]
