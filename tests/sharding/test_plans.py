"""What plans communicate. None of this needs MPI."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import saturate
from saturate import Mesh, Partial, Replicate, Shard, ops
from saturate.compiler import search
from saturate.options import Options
from saturate.sharding.elimination import CostTable, minimize
from saturate.sharding.forecast import forecast

ROWS, COLUMNS, WHOLE = [Shard(0)], [Shard(1)], [Replicate()]


def plan(fn, types, placements, mesh=4, **options):
    return forecast(saturate.trace(fn, *types), Mesh(mesh), placements, Options(**options))


def sent(found):
    return [(collective.kind, collective.bytes) for collective in found.collectives]


def mlp(x, up, down, bias):
    return x + ops.gelu(x @ up) @ down + bias


def mlp_types(batch, width, hidden):
    shapes = f"{batch},{width}", f"{width},{hidden}", f"{hidden},{width}", width
    return [f"f32[{shape}]" for shape in shapes]


@pytest.mark.parametrize(("batch", "width", "hidden"), [(4, 6, 10), (4096, 16, 32), (8, 512, 2048)])
def test_a_tensor_parallel_mlp_sums_once(batch, width, hidden):
    found = plan(mlp, mlp_types(batch, width, hidden), [WHOLE, COLUMNS, ROWS, WHOLE])
    assert sent(found) == [("all_reduce", 4 * batch * width)]
    assert found.placed.outputs == [tuple(WHOLE)]


def test_data_and_tensor_parallelism_combine_on_a_large_mesh():
    placements = [ROWS + WHOLE, WHOLE + COLUMNS, WHOLE + ROWS, WHOLE + WHOLE]
    found = plan(mlp, mlp_types(4096, 1024, 4096), placements, (8, 32))
    assert [(c.kind, c.bytes, c.ranks) for c in found.collectives] == [("all_reduce", 2**21, 32)]


@pytest.mark.parametrize("batch", [64, 100_000])
def test_a_data_parallel_gradient_sends_only_gradients(batch):
    def loss(up, down, x, labels):
        logits = ops.log_softmax(np.tanh(x @ up) @ down)
        return -np.mean(logits[np.arange(len(x)), labels])

    types = "f32[8,16]", "f32[16,4]", f"f32[{batch},8]", f"i64[{batch}]"
    found = plan(saturate.value_and_grad(loss, (0, 1)), types, [WHOLE, WHOLE, ROWS, ROWS])
    assert {kind for kind, _ in sent(found)} == {"all_reduce"}
    assert sorted(size for _, size in sent(found) if size > 8) == [4 * 16 * 4, 4 * 8 * 16]
    assert set(found.placed.outputs) == {tuple(WHOLE)}


@pytest.mark.parametrize(
    "stencil",
    [lambda u: u[2:] + u[:-2] - 2 * u[1:-1], lambda u: np.roll(u, 1, 0) + np.roll(u, -1, 0)],
)
def test_shifted_slices_exchange_a_few_rows(stencil):
    found = plan(stencil, ["f64[1000,50]"], [ROWS])
    assert {kind for kind, _ in sent(found)} == {"halo_exchange"}
    assert sum(size for _, size in sent(found)) <= 4 * 50 * 8
    assert found.placed.outputs == [tuple(ROWS)]


def test_the_interior_of_a_stencil_is_computed_while_large_halos_travel():
    def steps(type):
        found = plan(lambda x: np.roll(x, 1, 0) - np.roll(x, -1, 0), [type], [ROWS])
        assert [kind for kind, _ in sent(found)] == ["halo_exchange"]
        return [
            step.op.name if hasattr(step, "op") else step.pattern.ops[-1].operands[1].type.shape[0]
            for step in search(found.local).plan.steps
            if hasattr(step, "op") or step.pattern.ops[-1].name == "update"
        ]

    assert steps("f64[400,300,300]") == ["halo_exchange", "empty", 98, "halo_wait", 1, 1]
    assert steps("f64[400,300]") == ["halo_exchange"]


def test_a_sort_along_the_split_axis_splits_another():
    found = plan(lambda x: np.sort(x, 0), ["f64[400,400]"], [ROWS])
    assert sent(found) == [("all_to_all", 400 * 100 * 8)]


def test_a_table_is_looked_up_where_it_lies():
    found = plan(lambda table, ids: table[ids], ["f32[100000,64]", "i64[10]"], [ROWS, WHOLE])
    assert sent(found) == [("all_reduce", 10 * 64 * 4)]


@pytest.mark.parametrize(
    ("dtype", "numerics", "collectives"),
    [("f64", "fast", 1), ("f64", "safe", 2), ("f64", "strict", 2), ("i64", "strict", 1)],
)
def test_partial_floats_are_added_before_they_are_sent_only_in_fast(dtype, numerics, collectives):
    found = plan(lambda a, b: a - b, [f"{dtype}[5]"] * 2, [[Partial()]] * 2, numerics=numerics)
    assert len(found.collectives) == collectives


@pytest.mark.parametrize(
    ("scan", "dtype", "modes"),
    [
        (np.cumsum, "f64", {"safe", "fast"}),
        (np.cumprod, "f64", {"fast"}),
        (np.cumprod, "i64", {"strict", "safe", "fast"}),
    ],
)
def test_a_scan_is_split_along_its_order_only_where_its_class_allows(scan, dtype, modes):
    for mode in "strict", "safe", "fast":
        found = plan(lambda x: scan(x), [f"{dtype}[100000]"], [ROWS], numerics=mode)
        split = any("scan_with_carry" in op.rules for op in found.placed.program.ops)
        assert split == (mode in modes)


def test_a_loop_sends_its_sum_once():
    def accumulate(x, w):
        total = np.zeros(16)
        for i in range(500):
            total = total + np.sin(x * i).sum(0)
        return total * w

    found = plan(accumulate, ["f64[4000,16]", "f64[16]"], [ROWS, WHOLE], numerics="fast")
    assert [(c.kind, c.repeats) for c in found.collectives] == [("all_reduce", 1)]


def test_a_chain_of_products_is_reordered_before_it_is_placed():
    types = ["f64[800,800]"] * 2 + ["f64[800]"]
    found = plan(lambda a, b, v: a @ b @ v, types, [ROWS, ROWS, WHOLE])
    assert max(c.bytes for c in found.collectives) == 800 * 8


def test_a_rule_that_is_switched_off_leaves_the_plan():
    arguments = lambda x: x[1:] - x[:-1], ["f64[1000]"], [ROWS]
    assert sent(plan(*arguments, disabled=frozenset(["view_with_halo"]))) == [("all_gather", 8000)]


def test_inputs_without_placements_are_split():
    found = plan(mlp, mlp_types(65536, 64, 256), [], (8,))
    assert (found.placed.inputs[0], found.collectives) == (tuple(ROWS), [])


def test_a_placed_program_is_text_that_runs_and_is_planned_alike_again():
    placements = [[Partial()], COLUMNS, ROWS, WHOLE]
    first = plan(mlp, mlp_types(4, 6, 10), placements)
    again = saturate.parse(str(first.placed.program))
    args = [np.random.default_rng(0).random(var.type.shape, np.float32) for var in again.inputs]
    assert again == first.placed.program
    np.testing.assert_allclose(again.run(*args), mlp(*args), 1e-5)
    assert sent(forecast(again, Mesh(4), placements)) == sent(first)
    with pytest.raises(saturate.UnsupportedError, match="on another mesh"):
        forecast(again, Mesh(2), placements)


def test_planning_does_not_load_mpi():
    code = (
        "import sys, numpy, saturate; from saturate.sharding.forecast import forecast;"
        "forecast(saturate.trace(numpy.sum, 'f32[999]'), saturate.Mesh(9));"
        "sys.exit('mpi4py' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@given(st.lists(st.integers(1, 3), min_size=2, max_size=6), st.integers(0, 2**32 - 1))
def test_elimination_finds_the_least_total(sizes, seed):
    rng = np.random.default_rng(seed)
    pairs = [tuple(rng.choice(len(sizes), 2, replace=False).tolist()) for _ in range(9)]
    tables = [CostTable(pair, rng.random([sizes[i] for i in pair])) for pair in pairs]

    def total(taken):
        return sum(costs[taken[i], taken[j]] for (i, j), costs in tables)

    least = min(map(total, itertools.product(*map(range, sizes))))
    assert total(minimize(sizes, tables)) == pytest.approx(least)


def test_reshard_states_the_placements_of_an_inner_value_and_of_a_result():
    def fn(x):
        return saturate.reshard(np.exp(saturate.reshard(x, [Shard(1)])), [Replicate()])

    program = saturate.parse(str(saturate.trace(fn, "f32[8,8]")))
    found = forecast(program, Mesh(2), [[Shard(0)]])
    assert [c.kind for c in found.collectives] == ["all_to_all", "all_gather"]
    assert found.placed.outputs == [(Replicate(),)]
    x = np.ones((8, 8), "f4")
    assert saturate.reshard(x, [Shard(0)]) is x
    np.testing.assert_allclose(saturate.optimize(fn, fallback=False)(x), np.exp(x), 1e-6)
    np.testing.assert_allclose(saturate.jvp(fn, [x], [x])[1], np.exp(x), 1e-6)


def test_the_directions_of_a_jacobian_are_placed():
    program = saturate.jacobian(saturate.trace(lambda w, x: np.sin(x @ w), "f64[2]", "f64[8,2]"))
    found, args = (
        forecast(program, Mesh(2), [[Replicate()], [Shard(0)]]),
        (np.ones(2), np.eye(8, 2)),
    )
    assert found.collectives == []
    np.testing.assert_allclose(found.placed.program.run(*args), program.run(*args))
