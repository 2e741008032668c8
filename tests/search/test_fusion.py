import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import saturate
from saturate import compiler
from saturate.ir import primitives
from saturate.options import Options
from saturate.rewrites.fusion import FUSION_RULES, MERGE_SIBLINGS
from saturate.search.fusion.planner import best_plan
from tests.compiling import CRAMPED, HOST, assert_runs_as_interpreted, program_of

RULES = {rule.name for rule in FUSION_RULES} | {MERGE_SIBLINGS}


# For each rule, a program of a matrix that it alone fuses into one kernel.
SHOWCASES = {
    "inline_view": lambda x: np.negative(x[::-1]),
    "inline_elementwise": lambda x: np.negative(x + x),
    "reduce_tree": lambda x: primitives.reduce(primitives.reduce(x, "add", [1]), "maximum", [0]),
    "reduce_tree_plus_trivial": lambda x: np.negative(primitives.reduce(x, "add", [1])),
    "stage_view": lambda x: np.negative(x[::-1]),
    "stage_elementwise": lambda x: np.negative(x + x),
    "stage_reduction": lambda x: np.negative(primitives.reduce(x, "maximum", [1])),
    "stage_product": lambda x: np.negative(primitives.contract(x, x, "ik,jk->ij")),
    "stage_scan": lambda x: np.negative(primitives.scan(x, "add", 1)),
    MERGE_SIBLINGS: lambda x: (x + x, x * x),
}


def kernels(plan):
    return [kernel for kernel, _ in plan.kernels()]


def test_every_fusion_rule_has_a_showcase():
    assert set(SHOWCASES) == RULES


@pytest.mark.parametrize("rule", sorted(RULES))
def test_switching_a_rule_off_removes_its_fusion(rule):
    program = program_of(SHOWCASES[rule], np.ones((20000, 12), np.float32))
    alone = best_plan([program], HOST, RULES - {rule})
    assert alone.rules == {rule}
    assert len(kernels(best_plan([program], HOST, RULES))) == len(kernels(alone)) + 1


@pytest.mark.parametrize("rule", sorted(RULES))
@given(
    shape=st.tuples(st.integers(12, 90), st.integers(8, 70)),
    dtype=st.sampled_from(["f4", "f8", "i4"]),
)
def test_each_rule_keeps_the_bits(rule, shape, dtype):
    x = np.random.default_rng(shape).integers(-9, 9, shape).astype(dtype)
    if x.dtype.kind == "f":
        x[1, 2], x[3, 0], x[-1, -1] = np.nan, np.inf, -np.inf
    assert_runs_as_interpreted(program_of(SHOWCASES[rule], x), [x], CRAMPED, RULES - {rule})


def search(fn, *shapes):
    program = saturate.trace(fn, *(f"f32[{','.join(map(str, shape))}]" for shape in shapes))
    return compiler.search(program, Options(threads=2))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


@pytest.mark.parametrize(
    "shape, axis",
    [((4096, 512), 1), ((8, 300, 200), 2), ((64, 50, 128), 1), ((32, 16, 20, 24), (1, 3))],
)
def test_softmax_is_one_kernel_at_any_rank_and_axes(shape, axis):
    assert len(kernels(search(lambda x: softmax(x, axis), shape).plan)) == 1


def forces(position, mass):
    d = position[None] - position[:, None]
    return (d * (((d * d).sum(2) + 0.01) ** -1.5 * mass)[:, :, None]).sum(1)


@pytest.mark.parametrize(
    "fn, shapes",
    [
        (lambda p, c: ((p[:, None] - c[None]) ** 2).sum(2).min(1), [(20000, 16), (32, 16)]),
        (forces, [(1000, 3), (1000,)]),
        (lambda s, g: np.exp(-0.5 * ((g[:, None] - s) / 0.3) ** 2).mean(1), [(2000,), (2000,)]),
    ],
)
def test_no_intermediate_is_stored_at_its_broadcast_size(fn, shapes):
    assert search(fn, *shapes).lowered().arena_bytes < 300_000


def test_attention_never_stores_its_scores():
    found = search(lambda q, k, v: softmax(q @ k.T * 0.125) @ v, *[(16384, 64)] * 3)
    assert found.lowered().arena_bytes < 64 << 20


def test_a_cheap_shared_producer_is_recomputed_and_a_dear_one_stored():
    def uses(f):
        def program(x):
            y = f(x)
            return y.sum(0), y.sum(1)

        plan = best_plan([program_of(program, np.ones((2000, 2000)))], HOST, {MERGE_SIBLINGS})
        return len(kernels(plan))

    assert (uses(lambda x: x + 1), uses(lambda x: np.sin(x) ** x)) == (2, 3)


def test_updates_of_one_state_merge_into_one_kernel():
    def adam(p, g, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        return p - m / (np.sqrt(v) + 1e-8), m, v

    assert len(kernels(search(adam, *[(2_000_000,)] * 4).plan)) == 1
