"""Gradients through branches, loops and sizes that are not known yet."""

import numpy as np
import pytest

import saturate
from saturate.autodiff import regions
from saturate.ir.expr import hint
from saturate.ir.program import walk
from tests.autodiff.differences import assert_agrees, check_gradient, sample


def stepping(x, w):
    for _ in range(60):
        x = x + 0.01 * np.tanh(w @ x)
    return x


def recurrence(x, w):
    a = np.zeros(40)
    for i in range(1, 40):
        a[i] = np.sin(a[i - 1] * w[0, 1]) + x[i % 4]
    return a


def triangular(x, w):
    a = np.tile(x, 10)
    for i in range(1, 40):
        a[i] += np.tanh(np.sum(a[:i]) * w[1, 1]) / i
    return a


def nested(x, w):
    total = 0.0
    for i in range(30):
        for j in range(i // 9 + 1):
            if x[j] > 0:
                total += np.cos(total) * x[j] * 0.01
            else:
                total -= w[j, i % 4] * 0.01
    return total


def converging(x, w):
    x = abs(x)
    while x.max() > 0.05:
        x = x * (0.5 + 0.1 * np.sin(w[0]))
    return x


def breaking(x, w):
    y = x * 0
    for i in range(1000):
        x, y = y + w[i % 4], np.sin(x) * 0.5 + y
        if i > 5 and y[0] ** 2 >= 0:
            break
    return y


def branching(x, w):
    y = x * x
    if x.sum() > 0:
        y = w @ y
    if x.sum() <= 0:
        y[1] = np.exp(y[0])
    return y * x


FUNCTIONS = [stepping, recurrence, triangular, nested, converging, breaking, branching]


def arguments(seed=0):
    rng = np.random.default_rng(seed)
    return sample(rng, (4,)), sample(rng, (4, 4))


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_regions_stay_regions_and_agree_with_differences(fn):
    program = saturate.trace(saturate.grad(lambda x, w: np.sum(fn(x, w))), *arguments())
    assert {"loop", "branch"} & {op.name for op in program.ops}
    check_gradient(fn, *arguments())


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_compiled(fn):
    check_gradient(fn, *arguments(1), run=lambda g: saturate.optimize(g, fallback=False))


@pytest.mark.parametrize("fn", [recurrence, converging, branching])
def test_second_order(fn):
    check_gradient(fn, *arguments(2), order=2)


@pytest.mark.parametrize("fn", [recurrence, triangular])
def test_a_loop_over_elements_records_elements_not_arrays(fn):
    program = saturate.trace(saturate.grad(lambda x, w: np.sum(fn(x, w))), *arguments())
    assert max(hint(var.type.size) for op in walk(program) for var in op.results) == 40


def test_a_stencil_records_its_array_once_a_step():
    def diffused(u):
        for _ in range(50):
            u[1:-1] += (u[2:] - u[:-2]) ** 2 * u[1:-1]
        return u.sum()

    program = saturate.trace(saturate.grad(diffused), "f64[100]")
    assert [op.result.type.shape for op in program.ops if op.name == "empty"] == [(50, 100)]


def test_a_trip_count_that_is_an_argument_compiles_once_it_varies():
    def power(x, n):
        y = np.ones_like(x)
        for _ in range(n):
            y = y * x
        return y.sum()

    fast, x = saturate.optimize(saturate.grad(power), fallback=False), np.array([1.01, 0.99])
    for n in 100, 101, 150, 170:
        np.testing.assert_allclose(fast(x, n), n * x ** (n - 1))
    assert fast.compilations <= 2


def resizing(x):
    rows = np.concatenate([x[1:] * x[:-1], np.roll(x, 1, 0), np.tile(x[::2], (2, 1))])
    return np.mean(np.sin(rows.reshape(-1)) ** 2) + np.cumsum(x[::-1], 0).max(0).prod()


def test_one_backward_program_serves_every_size():
    program, rng = saturate.grad(saturate.trace(resizing, "f64[n,3]")), np.random.default_rng(0)
    for n in 3, 4, 9:
        x = sample(rng, (n, 3))
        assert_agrees(resizing, [x], [program.run(x)], rng)


def guarded(x, w):
    a = np.zeros(40)
    for i in range(1, 40):
        if a[i - 1] < 0.5:
            a[i] = np.sin(a[i - 1] * w[0, 1]) + x[i % 4]
        elif x[i % 4] > 0:
            a[i] = a[i - 1] * a[i // 2]
            a[i // 2] = np.cos(a[i])
    return a


def table(x, w):
    a = np.zeros((40, 40))
    for i in range(1, 40):
        for j in range(1, 40):
            if a[i - 1, j] > a[i, j - 1]:
                a[i, j] = np.sin(a[i - 1, j]) * w[i % 4, j % 4]
            else:
                a[i, j] = np.tanh(a[i - 1, j - 1] + x[j % 4] * j)
    return a


def indirect(x, w):
    a, places = np.tile(x, 10), np.arange(40) ** 2 % 37
    for i in range(40):
        if i % 3:
            a[places[i]] += np.sin(a[places[i - 1]]) * w[1, 2]
    return a


def largest_array(fn):
    program = saturate.trace(saturate.grad(lambda x, w: np.sum(fn(x, w)), (0, 1)), *arguments())
    assert saturate.parse(str(program)) == program
    return max(hint(var.type.size) for op in walk(program) for var in op.results)


@pytest.mark.parametrize(("fn", "size"), [(guarded, 40), (table, 1600), (indirect, 40)])
def test_a_region_in_a_loop_records_what_it_reads_not_its_arrays(fn, size):
    assert largest_array(fn) == size
    check_gradient(fn, *arguments(3), run=lambda g: saturate.optimize(g, fallback=False))


def test_second_order_of_guarded_stores():
    check_gradient(guarded, *arguments(4), order=2)


def test_long_loops_keep_checkpoints(monkeypatch):
    assert largest_array(stepping) == 60 * 4
    monkeypatch.setattr(regions, "MOST_RECORDED_BYTES", 1000)
    assert largest_array(stepping) == 9 * 4
    for fn in stepping, converging, breaking:
        check_gradient(fn, *arguments(), run=lambda g: saturate.optimize(g, fallback=False))
    check_gradient(stepping, *arguments(), order=2)
