"""What is compiled for a long chain of ops grows no faster than the chain."""

import numpy as np
import pytest

import saturate
from saturate import compiler
from saturate.plan.plan import Kernel
from saturate.search.fusion.state import MOST_NESTED_REDUCTIONS


def searched(fn, *args):
    return compiler.search(saturate.trace(fn, *args))


def nests(search):
    kernels = (step for step in search.plan.steps if isinstance(step, Kernel))
    return [nest for kernel in kernels for nest in kernel.pattern.nests]


@pytest.mark.parametrize("between", [lambda x: x, lambda x: x + 1], ids=["views", "arithmetic"])
def test_repeated_shuffles_keep_short_indices(between):
    def riffle(x):
        for _ in [*range(12)]:
            x = between(x.reshape(4, -1).T.ravel().reshape(-1, 9)[::-1].T.ravel())
        return x

    x = np.arange(180.0)
    assert max(len(str(e)) for nest in nests(searched(riffle, x)) for e in nest.indices) < 10_000
    np.testing.assert_array_equal(saturate.optimize(riffle, fallback=False)(x), riffle(x))


def test_reductions_that_need_each_other_nest_only_a_few_deep():
    def recentre(x):
        for k in [*range(12)]:
            x = x - x.mean() / (k + 2)
        return x

    x = np.arange(300.0)
    depths = [d for nest in nests(searched(recentre, x)) for d in nest.reduction_depths.values()]
    assert max(depths) <= MOST_NESTED_REDUCTIONS
    np.testing.assert_allclose(
        saturate.optimize(recentre, fallback=False)(x), recentre(x), rtol=0, atol=1e-12
    )


def waves(count):
    def fn(x):
        for k in [*range(count)]:
            x = np.cos(x) * (k + 1)
        return x

    return fn


def test_many_math_functions_are_calls_of_one_copy():
    x = np.ones(1003)
    few, many = (searched(waves(n), x).lowered().text.count("@llvm.fma") for n in (4, 16))
    assert 0 < many < few


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (1003,)])
def test_called_math_functions_give_what_written_out_ones_do(dtype, shape):
    # The largest arguments take the rare path, which is a call within the call.
    x = np.geomspace(1e25, 0.1, np.prod(shape, dtype=int), dtype=dtype).reshape(shape)
    want, step = x, saturate.optimize(lambda x, k: np.cos(x) * k, fallback=False)
    for k in range(16):
        want = step(np.asarray(want), dtype(k + 1))
    np.testing.assert_array_equal(saturate.optimize(waves(16), fallback=False)(x), want)
