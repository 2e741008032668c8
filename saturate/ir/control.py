"""The primitives that have regions, and the write to an argument."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.builder import Builder, as_list, current
from saturate.ir.errors import expect
from saturate.ir.expr import Size, Symbol
from saturate.ir.program import Definition, Kind, Op, Program, Var, define, symbols_in
from saturate.ir.types import BOOL, Type
from saturate.ir.value import Value, as_value

FLAG = Type(BOOL, ())
UNCOUNTED_TRIPS = 64  # what every estimate of time assumes of a loop whose count is not known

Runnable = Callable[..., list[np.ndarray]]  # a region, as the interpreter hands it to an op


def _types(variables: Sequence[Var]) -> list[Type]:
    return [var.type for var in variables]


def _write_back_type(argument: Type, value: Type) -> list[Type]:
    expect(argument == value, f"cannot write {value} back to {argument}")
    return []


def _write_back(argument: np.ndarray, value: np.ndarray) -> list[np.ndarray]:
    argument[...] = value
    return []


define(
    Definition(
        "write_back", _write_back_type, _write_back, kind=Kind.OPAQUE, may_fail=False, effect=True
    )
)


def write_back(argument: Value, value: Value) -> None:
    """When the program ends, leave `value` in the memory of one of its inputs."""
    current().emit("write_back", [argument, value], {})


def _loop_type(
    go: Type, *operands: Type, counter: Symbol, count: Size | None, regions: tuple[Program]
) -> list[Type]:
    (body,) = regions
    again, *carried = _types(body.outputs)
    expect(go == again == FLAG, "a loop's condition must be a boolean scalar")
    expect(list(operands) == _types(body.inputs), "a loop's operands must match its body's inputs")
    expect(carried == list(operands[: len(carried)]), "a loop must keep the types that it carries")
    last = None if count is None else count - 1
    expect((counter.low, counter.high) == (0, last), f"{counter} must count the loop's trips")
    return carried


def _loop(
    go: np.ndarray,
    *operands: np.ndarray,
    counter: Symbol,
    count: int | None,
    regions: Sequence[functools.partial[list[np.ndarray]]],
) -> list[np.ndarray]:
    (body,) = regions
    values, carried = list(operands), len(body.args[0].outputs) - 1
    for trip in itertools.count() if count is None else range(count):
        if not go:
            break
        go, *values[:carried] = body(values, {counter: trip})
    return values[:carried]


def _carried(op: Op) -> tuple[Var, ...]:
    return op.operands[1 : 1 + len(op.results)]


define(Definition("loop", _loop_type, _loop, kind=Kind.OPAQUE, may_fail=False, overwrites=_carried))


def loop(
    body: Callable[..., tuple[Any, Sequence[Value]]],
    carried: Sequence[Value],
    count: Size | None = None,
    go: Value | bool = True,
) -> list[Value]:
    """Repeat `go, carried = body(trip, *carried)` while `go`, at most `count` times."""
    outer = current()
    typical = 64 if count is None else expr.hint(count) // 2
    counter = outer.symbol("i", 0, None if count is None else count - 1, typical)
    inner = Builder(outer)
    with inner.active():
        again, results = body(counter.expr, *(inner.input(value.type) for value in carried))
        region = inner.finish([as_value(again, BOOL), *results], "body").pruned()
    operands = [as_value(go, BOOL), *carried, *(value for value, _ in inner.captured.values())]
    return outer.emit("loop", operands, {"counter": counter, "count": count}, [region])


def _each_type(
    *operands: Type, counter: Symbol, count: Size, regions: tuple[Program]
) -> list[Type]:
    (body,) = regions
    expect(list(operands) == _types(body.inputs), "an each's operands must match its body's inputs")
    expect((counter.low, counter.high) == (0, count - 1), f"{counter} must count the trips")
    expect(counter not in symbols_in(tuple(_types(body.outputs))), "all trips must give one type")
    return [Type(dtype, (count, *shape)) for dtype, shape in _types(body.outputs)]


def _each(
    *operands: np.ndarray,
    counter: Symbol,
    count: int,
    regions: Sequence[functools.partial[list[np.ndarray]]],
) -> list[np.ndarray]:
    (body,) = regions
    program, sizes = body.args
    shapes = [[expr.evaluate(n, sizes.get) for n in var.type.shape] for var in program.outputs]
    results = [
        np.empty((count, *s), v.type.dtype) for s, v in zip(shapes, program.outputs, strict=True)
    ]
    for trip in range(count):
        for result, value in zip(results, body(operands, {counter: trip}), strict=True):
            result[trip] = value
    return results


define(Definition("each", _each_type, _each, kind=Kind.OPAQUE, may_fail=False))


def each(body: Callable[[Size], Sequence[Value]], count: Size) -> list[Value]:
    """The results of `body(trip)` for all the trips, stacked. They may run in any order."""
    outer = current()
    counter = outer.symbol("i", 0, count - 1, expr.hint(count) // 2)
    inner = Builder(outer)
    with inner.active():
        region = inner.finish(body(counter.expr), "body").pruned()
    operands = [value for value, _ in inner.captured.values()]
    return outer.emit("each", operands, {"counter": counter, "count": count}, [region])


def _branch_type(condition: Type, *operands: Type, regions: tuple[Program, Program]) -> list[Type]:
    then, otherwise = regions
    expect(condition == FLAG, "a branch's condition must be a boolean scalar")
    fits = _types(then.inputs) == _types(otherwise.inputs) == list(operands)
    expect(fits, "a branch's operands must match the inputs of both its arms")
    expect(_types(then.outputs) == _types(otherwise.outputs), "a branch's arms must agree in type")
    return _types(then.outputs)


def _branch(
    condition: np.ndarray, *operands: np.ndarray, regions: Sequence[Runnable]
) -> list[np.ndarray]:
    return regions[0 if condition else 1](operands)


define(Definition("branch", _branch_type, _branch, kind=Kind.OPAQUE, may_fail=False))


def branch(condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> list[Value]:
    """Run one of two functions, which return values of the same types."""
    arms = [Builder(current()), Builder(current())]
    outputs = []
    for arm, fn in zip(arms, (then, otherwise), strict=True):
        with arm.active():
            outputs.append([as_value(result) for result in as_list(fn())])
    return join_arms(condition, arms, outputs)


def join_arms(
    condition: Value, arms: Sequence[Builder], outputs: Sequence[Sequence[Value]]
) -> list[Value]:
    """Emit the branch between two regions that are built up to their outputs."""
    for arm, results in zip(arms, outputs, strict=True):
        for result in results:
            arm.var(result)
    captured = {var: value for arm in arms for var, (value, _) in arm.captured.items()}
    regions = []
    for arm, results, name in zip(arms, outputs, ("then", "else"), strict=True):
        inputs = tuple(map(arm.var, captured.values()))
        regions.append(arm.finish(results, name).replace(inputs=inputs).pruned())
    return current().emit("branch", [as_value(condition, BOOL), *captured.values()], {}, regions)


def _redo_type(failed: Type, value: Type, *operands: Type, regions: tuple[Program]) -> Type:
    (written,) = regions
    expect(failed == FLAG, "a self-check must be a boolean scalar")
    expect(
        _types(written.inputs) == list(operands), "a redo's operands must match its region's inputs"
    )
    expect(_types(written.outputs) == [value], "a redo's region must give the checked value's type")
    return value


def _redo(
    failed: np.ndarray, value: np.ndarray, *operands: np.ndarray, regions: Sequence[Runnable]
) -> list[np.ndarray]:
    return regions[0](operands) if failed else [value]


# redo(failed, value, *operands): `value`, unless its self-check failed; then the result of the
# region, which holds the computation as it was written and is compiled only when it is needed.
define(
    Definition(
        "redo",
        _redo_type,
        _redo,
        kind=Kind.OPAQUE,
        may_fail=False,
        overwrites=lambda op: op.operands[1:2],
        deferred=True,
    )
)
