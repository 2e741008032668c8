"""The order of a pipeline's tasks and transfers, which needs no MPI."""

import numpy as np
import pytest

import saturate
from saturate import Mesh, Replicate
from saturate.sharding.stages import stages
from saturate.sharding.stages.steps import Transfer

FIRST, SECOND, WHOLE = Mesh(1, [0]), Mesh(1, [1]), (Replicate(),)
HOMES, BATCHES = [(FIRST, WHOLE), (SECOND, WHOLE), None], 40


def loss(up, down, x):
    total = 0.0
    for i in range(BATCHES):
        total += np.sum(np.sin(saturate.reshard(np.tanh(x[i] @ up), WHOLE, SECOND) @ down))
    return total


def accumulated(up, down, x):
    def one(up, down, row):
        return np.sum(np.sin(saturate.reshard(np.tanh(row @ up), WHOLE, SECOND) @ down))

    by_up, by_down = np.zeros_like(up), np.zeros_like(down)
    for i in range(BATCHES):
        slopes = saturate.grad(one, (0, 1))(up, down, x[i])
        by_up, by_down = by_up + slopes[0], by_down + slopes[1]
    return by_up, by_down


@pytest.mark.parametrize("fn", [loss, saturate.grad(loss, (0, 1)), accumulated])
def test_stages_overlap_and_give_the_programs_results(fn):
    rng = np.random.default_rng(0)
    args = *rng.normal(size=(2, 3, 3)), rng.normal(size=(BATCHES, 2, 3))
    program = saturate.trace(fn, *args)
    schedule, values = stages(program, HOMES, Mesh(2)), dict(zip(program.inputs, args, strict=True))
    ready, clock, work = dict.fromkeys(program.inputs, 0), {FIRST: 0, SECOND: 0}, 0
    for step in schedule.steps:
        if isinstance(step, Transfer):
            values[step.result], ready[step.result] = values[step.source], ready[step.source]
            continue
        inputs, outputs = step.program.inputs, step.program.outputs
        found = step.program.run(*map(values.get, inputs))
        values |= zip(outputs, [found] if len(outputs) == 1 else found, strict=True)
        products = sum(op.name in ("contract", "matmul") for op in step.program.ops)
        clock[step.mesh] = max(clock[step.mesh], *map(ready.get, inputs), 0) + products
        ready |= dict.fromkeys(outputs, clock[step.mesh])
        work += products
    found = np.squeeze([values[var] for var in schedule.outputs])
    np.testing.assert_allclose(found, program.run(*args))
    assert work >= 2 * BATCHES
    assert max(clock.values()) <= 0.62 * work  # the second stage has three products of five
