"""If, Loop and Scan, which become regions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir import checks, control, expr, primitives
from saturate.ir.builder import Builder, current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.program import symbols_in
from saturate.ir.types import BOOL, I64
from saturate.ir.value import Value, as_value
from saturate.onnx.folding import known, sizes
from saturate.onnx.registry import operator
from saturate.onnx.tensors import ModelError
from saturate.ops.numpy.sizes import conform

Graph = Callable[..., list[Any]]
# A loop that no region can hold, because its shapes change, is unrolled up to this many trips.
MAX_UNROLLED = 1024


def _types(values: Sequence[Any]) -> list[Any] | None:
    return [v.type for v in values] if all(isinstance(v, Value) for v in values) else None


@operator("If")
def branch(condition: Value, *, then_branch: Graph, else_branch: Graph) -> tuple[Any, ...]:
    condition = condition.reshape(())
    if (settled := known(condition)) is None:
        arms, results = [Builder(current()), Builder(current())], []
        problem: Exception = UnsupportedError("its branches give tensors of different types")
        try:
            for arm, graph in zip(arms, (then_branch, else_branch), strict=True):
                with arm.active():
                    results.append(graph())
        except (ModelError, UnsupportedError) as error:  # perhaps in the branch that is not taken
            problem = error
        else:
            if _types(results[0]) == _types(results[1]) is not None:
                return tuple(control.join_arms(condition, arms, results))
        if (settled := known(condition, specialize=True)) is None:
            raise problem
    return tuple(then_branch() if settled else else_branch())


def collecting(
    step: Callable[..., Sequence[Value]], carried: Sequence[Value], count: Size
) -> list[Value]:
    """Repeat `step(trip, *carried)`, which gives the new `carried` and then values to stack."""
    probe, state = Builder(current()), len(carried)
    with probe.active():
        trip = probe.symbol("i", 0, count - 1, 0).expr
        rows = step(trip, *(probe.input(value.type) for value in carried))[state:]
    inner = {op.binds for op in probe.ops} | expr.variables(trip)
    if inner & symbols_in(tuple(row.type for row in rows)):
        raise UnsupportedError("the shape of a scan output changes from trip to trip")

    def body(trip: Size, *values: Value) -> tuple[bool, list[Value]]:
        results = list(step(trip, *values[:state]))
        for at, row in enumerate(results[state:], state):
            results[at] = primitives.update(
                values[at], row, IndexMap(row.shape, (trip, *axes(row.shape)))
            )
        return True, results

    stacks = [primitives.empty((count, *row.shape), row.dtype) for row in rows]
    return control.loop(body, [*carried, *stacks], count)


def _unrolled(
    body: Graph, count: Value | None, go: Value | None, carried: list[Any], outputs: int
) -> tuple[Any, ...]:
    limit, stacks = None if count is None else sizes(np.maximum(count, 0))[0], []
    for trip in itertools.count():
        if limit is not None and trip >= limit:
            break
        if (
            again := True if go is None else known(go, specialize=True)
        ) is None or trip == MAX_UNROLLED:
            raise UnsupportedError(
                "it carries a sequence or changes a shape, so it must make a known number of"
                f" trips, at most {MAX_UNROLLED}"
            )
        if not again:
            break
        condition, *results = body(as_value(trip, I64), as_value(True, BOOL), *carried)
        go, carried = None if go is None else condition, results[: len(carried)]
        stacks.append(results[len(carried) :])
    if not stacks and outputs > len(carried):  # only the body knows the types of the empty stacks
        with Builder(current()).active():
            rows = body(as_value(0, I64), as_value(True, BOOL), *carried)[1 + len(carried) :]
        return *carried, *(primitives.empty((0, *row.shape), row.dtype) for row in rows)
    return *carried, *map(np.stack, zip(*stacks, strict=True))


@operator("Loop")
def loop(
    count: Value | None = None, go: Value | None = None, *carried: Any, body: Graph, outputs: int
) -> tuple[Any, ...]:
    state = len(carried)
    if count is None and go is None:
        raise ValueError("it has neither a trip count nor a condition, and would never end")
    if _types(carried) is None:
        return _unrolled(body, count, go, list(carried), outputs)

    def run(trip: Size, *values: Value) -> list[Value]:
        return body(as_value(trip, I64), as_value(True, BOOL), *values)

    limit: Size | None = None
    probe = Builder(current())
    with probe.active():
        condition, *results = run(
            probe.symbol("i", 0, None, 0).expr, *(probe.input(v.type) for v in carried)
        )
        always = go is None or bool(known(condition))
    stacks, steady = len(results) > state, _types(results[:state]) == _types(carried)
    if count is not None:
        count = np.maximum(count.reshape(()), 0)
        if always and go is not None:
            count, go = np.where(go.reshape(()), count, 0), None
        (limit,) = sizes(count, specialize=always and stacks or not steady)
    if not steady:  # the counter's range may yet show that the shapes stay the same
        with (probe := Builder(current())).active():
            trip = probe.symbol("i", 0, None if limit is None else limit - 1, 0).expr
            results = run(trip, *(probe.input(v.type) for v in carried))[1:]
        if _types(results[:state]) != _types(carried):
            return _unrolled(body, count, go, list(carried), outputs)
    if go is not None:

        def counting(trip: Size, _: Value, *values: Value) -> tuple[Value, list[Value]]:
            again, *results = run(trip, *values)
            return again.reshape(()), [as_value(trip + 1, I64), *results[:state]]

        trips, *finals = control.loop(counting, [as_value(0, I64), *carried], limit, go.reshape(()))
        if not stacks:
            return tuple(finals)
        limit = checks.bind(trips, 0, limit)  # now that their length is known, fill the stacks
    assert limit is not None
    return tuple(collecting(lambda *args: run(*args)[1:], carried, limit))


@operator("Scan")
def scan(
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    opset: int,
) -> tuple[Value, ...]:
    if opset < 9:  # every tensor has a batch axis
        if inputs[0] is not None:
            raise UnsupportedError("sequence_lens is not supported")
        options: Any = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}

        def one(row: Size) -> Sequence[Value]:
            return scan(*(x[row] for x in inputs[1:]), body=body, opset=9, **options)

        return tuple(collecting(one, [], inputs[1].shape[0]))
    state = len(inputs) - num_scan_inputs
    if not 0 <= state < len(inputs):
        raise ValueError(f"it cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    scanned = []
    for x, axis, back in itertools.zip_longest(
        inputs[state:], scan_input_axes, scan_input_directions
    ):
        x = np.moveaxis(x, axis or 0, 0)
        scanned.append(x[::-1] if back else x)
    count = scanned[0].shape[0]
    scanned = [
        conform(x, (count, *x.shape[1:]), "the scanned inputs differ in length") for x in scanned
    ]
    results = collecting(
        lambda i, *values: body(*values, *(x[i] for x in scanned)), inputs[:state], count
    )
    stacks = itertools.zip_longest(results[state:], scan_output_axes, scan_output_directions)
    return *results[:state], *(
        np.moveaxis(y[::-1] if back else y, 0, axis or 0) for y, axis, back in stacks
    )
