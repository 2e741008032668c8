import warnings

import numpy as np
import pytest

import saturate
from saturate.ir.expr import hint
from tests.frontend.plain import Traced, agree, random


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def mlp(x, w=random(4, 4)):  # noqa: B008
    return x + np.tanh(x @ w) @ w


def arithmetic(x):
    n, d = x.shape
    both = np.concatenate([x, x[::-1]]).reshape(n, 2 * d)
    mean = np.vstack([x, np.ones(d)]).mean(0)
    return both[: n // 2].sum(0) / n, np.zeros(len(x) + 1), mean, np.arange(n) * 0.5, x.size


def compares(x):
    return x * 2 if x.shape[0] == 5 else x[:3] if len(x) > 6 else x.squeeze()


def walks(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x[1:], x.T


@pytest.mark.parametrize("fn", [softmax, mlp])
def test_a_size_that_changes_is_traced_once_more_and_planned_as_large(fn):
    traced = Traced(fn)
    for n in 3, 7, 1, 4, 2, 900:
        agree(traced, random(n, 4))
    assert len(traced.calls) == 2
    assert hint(traced.calls[-1].program.inputs[0].type.shape[0]) >= 256


@pytest.mark.parametrize("fn", [arithmetic, compares, walks])
@pytest.mark.parametrize("order", "CF")
def test_what_a_program_assumes_is_checked_on_each_call(fn, order):
    traced = Traced(fn)
    for n in 20, 9, 5, 1, 0, 2, 3, 4, 6, 7, 30:
        agree(traced, random(n, 4).copy(order))
    assert len(traced.calls) <= 7


def test_sizes_that_were_equal_may_part_or_broadcast():
    traced = Traced(lambda a, b: a + b)
    for m, n in (3, 3), (5, 5), (1, 4), (6, 1), (2, 2):
        agree(traced, random(m), random(n))
    with pytest.raises(ValueError, match="broadcast"):
        traced(random(3), random(4))


def test_strided_arguments_of_many_sizes_share_a_program():
    def bump(x):
        x += x.sum()

    traced = Traced(bump)
    for n in range(3, 9):
        agree(traced, make=lambda: [random(4, 10)[:, :n]])  # noqa: B023
    assert len(traced.calls) == 2


def test_a_chain_of_products_is_planned_again_far_from_its_sizes():
    traced, w = Traced(lambda x, a, b: x @ a @ b), random(4, 4)
    for n in range(1, 257):
        traced(random(n, 4), w, w)
    assert 2 < len(traced.calls) <= 4


def test_named_sizes_are_symbolic_from_the_first_call():
    def add(x, y):
        return x + y

    traced = Traced(add, {0: {0: "batch"}, "y": {-2: "batch"}})
    for n in 1, 5, 9:
        agree(traced, random(n, 2), random(n, 2))
    assert len(traced.calls) == 1
    with pytest.raises(ValueError, match="batch is 2 in one place and 3"):
        traced(random(2, 2), random(3, 2))


def test_a_named_size_that_python_needs_is_specialized_with_a_warning():
    with pytest.warns(RuntimeWarning, match="specialized"):
        agree(Traced(lambda x: [{"row": row} for row in x], {0: {0: "n"}}), random(3, 2))


def test_dynamic_false_always_specializes():
    traced = Traced(softmax, False)
    for n in 2, 3, 4:
        agree(traced, random(n, 4))
    assert len(traced.calls) == 3


def test_trace_takes_types_arrays_and_numbers():
    program = saturate.trace(lambda x, w, s: mlp(x) @ w * s, "f64[batch,4]", random(4), 0.5)
    assert [str(var.type) for var in program.inputs] == ["f64[batch,4]", "f64[4]", "f64[]"]
    x, w = random(7, 4), random(4, seed=3)
    np.testing.assert_allclose(saturate.parse(str(program)).run(x, w, 2.0), mlp(x) @ w * 2)


def test_a_traced_program_refuses_other_values_of_what_python_needed():
    program = saturate.trace(lambda x, axis: x.sum(axis), random(2, 2), 0)
    np.testing.assert_allclose(program.run(np.eye(2), 0), [1, 1])
    with pytest.raises(ValueError, match="axis = 0"):
        program.run(np.eye(2), 1)


def test_an_integer_that_gives_an_arrays_size_is_that_size():
    def sweep(n, a):
        for i in range(1, n):
            a[i, 1 : n - 1] += a[i - 1, 2:n] / n

    traced = Traced(sweep)
    for n in 10, 12, 15, 11:
        agree(traced, n, random(n, n))
    assert len(traced.calls) == 2
    assert "bind" not in traced.ops()
    agree(traced, 9, random(12, 12))


def test_weights_are_compared_with_a_selection_at_run_time():
    traced = agree(lambda x: np.average(x[x > 6], weights=x[1:4]), np.arange(10.0))
    with pytest.raises(TypeError, match="Axis must be specified"):
        traced(np.arange(10.0) + 1)


def test_an_error_reports_the_real_size_of_a_selection():
    with pytest.raises(IndexError, match="with size 3$"):
        saturate.optimize(lambda x: x[x > 6][50], cache=False)(np.arange(10.0))


def test_a_size_may_be_compared_with_any_integer():
    fast = saturate.optimize(lambda x, most: x * (len(x) <= most), dynamic={0: {0: "n"}})
    with warnings.catch_warnings(action="ignore"):
        for most in 2**64, 2**63, 2, 5:
            np.testing.assert_array_equal(fast(np.ones(3), most), np.ones(3) * (most >= 3))


def test_a_refusal_builds_no_array_of_the_guessed_sizes():
    def misuse(x):
        return np.ldexp(np.broadcast_to(x, x.shape * 6), 0.5)

    with pytest.raises(saturate.UnsupportedError, match="not supported with these arguments"):
        saturate.trace(misuse, "f64[n]")
