"""Sums over one array run in the same loops, wherever they stand in their kernel."""

import numpy as np
import pytest

import saturate
from saturate import compiler
from saturate.lower.loops.looptree import build_tree
from saturate.options import Options
from saturate.plan.nests.nest import Reduce
from saturate.plan.plan import Kernel
from saturate.plan.scheduling.companions import companions
from saturate.search.fusion.planner import best_plan
from tests.compiling import MACHINES, WIDE, assert_runs_as_interpreted, program_of


def stages(plan, machine):
    kernels = (step for step in plan.steps if isinstance(step, Kernel))
    return [stage for k in kernels for stage in build_tree(k, machine, {}, False, False).stages]


@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (lambda a, b: (a @ b).sum(), [(300, 300)] * 2),
        (lambda a, b, c, v: a @ b @ c @ v, [*[(600, 600)] * 3, (600,)]),
    ],
)
def test_a_self_check_adds_no_pass_over_a_matrix(fn, shapes):
    args = [np.random.default_rng(k).random(shape) for k, shape in enumerate(shapes)]
    search = compiler.search(saturate.trace(fn, *args), Options(threads=1))
    assert any(op.name == "redo" for op in search.plan.program.ops)
    read = [{r.var for r in stage.nest.reads} for stage in stages(search.plan, search.machine)]
    for var in search.plan.program.inputs:
        assert len(var.type.shape) == 1 or sum(var in each for each in read) == 1
    np.testing.assert_allclose(saturate.optimize(fn, threads=1)(*args), fn(*args), rtol=1e-13)


def moments(x):
    return x.sum() * (x * x).sum() - np.where(x < x.max(), x, 0).sum()


def test_inlined_sums_share_loops_unless_one_needs_the_other():
    plan = best_plan([program_of(moments, np.ones(100))], WIDE)
    found = [
        (stage.nest.reduction_depths[x], companions(x, stage.nest, stage.schedule, 1, WIDE))
        for stage in stages(plan, WIDE)
        for x in stage.nest.nodes
        if isinstance(x, Reduce)
    ]
    assert any(others for _, others in found)
    assert not any(others for depth, others in found if depth > 1)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("shape", [(100,), (37, 5), (6, 203)])
def test_sums_that_share_loops_keep_their_values(machine, shape):
    def rows(x):
        return x.sum(-1) * (x * x).sum(-1) - x.max(-1) + x.min(-1)

    x = np.random.default_rng(0).integers(-9, 9, shape).astype(float)
    for fn in moments, rows:
        assert_runs_as_interpreted(program_of(fn, x), [x], machine)
