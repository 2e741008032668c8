"""`jvp`, `jacobian` and `hessian`. Each op's tangent is checked beside its gradient."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import saturate
from saturate import hessian, jacobian, jvp
from saturate.ir.expr import hint
from saturate.ir.program import walk
from tests.autodiff.differences import sample
from tests.autodiff.test_regions import arguments, branching, converging, guarded, stepping
from tests.autodiff.test_special_points import differences

STEPS = [
    np.sin,
    lambda x: x * x[::-1],
    lambda x: np.cumsum(x) / (2 + x * x),
    lambda x: np.concatenate([x, x[:2] * x.mean()]),
    lambda x: np.tanh(np.outer(x, x) @ x / 9),
    lambda x: x[np.array([0, 0, 1])] * x[-1],
    lambda x: saturate.ops.softmax(x) * x,
    lambda x: np.linalg.solve(np.outer(x, x) + np.eye(len(x)), np.cos(x)),
    lambda x: np.stack([np.prod(np.cos(x)), np.linalg.norm(x)]),
]


@settings(max_examples=max(2, settings().max_examples // 2))
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3), st.integers(2, 5), st.integers(0))
def test_random_chains_agree_with_differences(steps, size, seed):
    def fn(x):
        for step in steps:
            x = step(x)
        return x

    def loss(x):
        return np.sum(np.cos(fn(x)))

    x, way = (sample(np.random.default_rng(seed + i), (size,)) for i in range(2))
    wanted = differences(fn, x).T
    assert_allclose(jacobian(fn)(x), wanted, rtol=1e-5, atol=1e-6)
    assert_allclose(jvp(fn, [x], [way])[1], wanted @ way, rtol=1e-5, atol=1e-6)
    assert_allclose(hessian(loss)(x), differences(saturate.grad(loss), x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("fn", [stepping, converging, branching, guarded])
def test_compiled_through_regions_in_both_modes(fn):
    x, w = arguments()
    by_x, by_w = saturate.optimize(
        lambda x, w: (jacobian(fn)(x, w), jacobian(lambda w: fn(x, w)[-3:])(w)), fallback=False
    )(x, w)
    assert_allclose(by_x, differences(lambda x: fn(x, w), x).T, rtol=1e-5, atol=1e-6)
    wanted = np.moveaxis(differences(lambda w: fn(x, w)[-3:], w), -1, 0)
    assert_allclose(by_w, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("rows", "columns"), [(50, 3), (3, 50)])
def test_the_passes_are_as_few_as_the_shorter_side(rows, columns):
    a = np.ones((rows, columns))
    program = saturate.trace(jacobian(lambda x: np.tanh(a @ x)), np.ones(columns))
    assert [hint(op.attrs["count"]) for op in walk(program) if op.name == "each"] == [3]


def test_nests_parameters_and_effects():
    w, calls = saturate.Parameter("w", [2.0, 3.0]), saturate.Parameter("calls", 0)

    def fn(tree, scale):
        calls.set(calls + 1)
        return {"y": w * tree["x"] * scale, "s": tree["x"].sum(), "n": None}

    found = saturate.optimize(jacobian(fn, (0, w)), fallback=False)({"x": np.array([5.0, 7])}, 2)
    assert_allclose(found["y"][0]["x"], np.diag([4, 6]))
    assert_allclose(found["y"][1], np.diag([10, 14]))
    assert_allclose([found["s"][0]["x"], found["s"][1]], [[1, 1], [0, 0]])
    value, slope = jvp(fn, ({"x": np.ones(2)}, 2), ({"x": np.array([1.0, 0])}, None))
    assert_allclose([value["y"], slope["y"]], [[4, 6], [4, 0]])
    assert (found["n"], int(calls)) == (None, 2)
    assert jvp(lambda p: (p * p).sum(), [w], [np.ones(2)]) == (13, 10)


def test_they_nest_and_take_programs_of_any_size():
    program = hessian(saturate.trace(lambda x: np.sum(x**4), "f64[n]"))
    assert saturate.parse(str(program)) == program
    fast = saturate.optimize(program)
    for x in np.arange(3.0), np.arange(20.0):
        assert_allclose(fast(x), np.diag(12 * x**2))
    x, curvature = np.arange(3.0), hessian(lambda x: np.sum(x**4))
    assert_allclose(saturate.grad(lambda x: curvature(x).sum())(x), 24 * x)
    assert_allclose(jacobian(curvature)(x).sum((0, 1)), 24 * x)


def test_an_op_without_a_rule_matters_only_on_the_way_to_a_result():
    a = np.array([[2.0, 1], [0, 3]])
    assert jvp(lambda a: a.sum() * (np.linalg.eigvals(a + 0j).real > 0).sum(), [a], [a])[1] == 12
    with pytest.raises(saturate.UnsupportedError, match=r"test_directions.py.*has no gradient"):
        jvp(lambda a: np.linalg.eigvals(a + 0j), [a], [a])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: jvp(np.sin, x, x), TypeError, "a tuple of primals"),
        (lambda x: jvp(np.sin, [x], []), TypeError, "1 primals but 0 tangents"),
        (lambda x: jvp(np.sin, [x], [x[1:]]), ValueError, r"f64\[3\] is f64\[2\]"),
        (lambda x: jvp(np.sin, [x], [x * 1j]), TypeError, r"is c128\[3\]"),
        (lambda x: jacobian(np.sin)(x * 1j), TypeError, "real arguments"),
        (lambda x: jacobian(np.sin)(x.astype(int)), TypeError, "pass it as floats"),
        (lambda x: jacobian(lambda x: None)(x), TypeError, "needs an array"),
        (lambda x: hessian(np.sin)(x), TypeError, "scalar"),
    ],
)
def test_misuse_names_the_cause_and_the_line(call, error, message):
    with pytest.raises(error, match=f"test_directions.py.*{message}"):
        call(np.ones(3))
