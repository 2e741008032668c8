"""A size that no memory can hold is an error: never a crash, a wrapped size or an endless loop."""

import numpy as np
import pytest

import saturate
from saturate import compiler
from tests.guarded import _in_child

FROM_DATA = {
    "bincount": (lambda k: np.bincount(k), [2**61]),
    "bincount of the largest": (lambda k: np.bincount(k), [2**63 - 1]),
    "minlength": (lambda k: np.bincount(k * 0, minlength=k[0]), [2**61 + 1]),
    "counts that wrap": (lambda k: np.repeat(k, k), [2**63 - 1, 2**63 - 1, 5]),
    "repeat": (lambda k: np.repeat(k, k[0]), [2**62, 1, 1, 1]),
    "zeros": (lambda k: np.zeros(k[0]), [2**61]),
    "arange": (lambda k: np.arange(k[0]), [2**61 + 2]),
    "tile": (lambda k: np.tile(k, k[0]), [2**62 + 1, 1, 1, 1]),
    "pad": (lambda k: np.pad(k, (k[0], k[1])), [2**63 - 1, 2**63 - 1, 1]),
    "product": (lambda k: np.ones((k[0], k[1])).ravel(), [2**32, 2**32]),
    "three sizes": (lambda k: np.ones((k[0], k[1], k[2])).cumsum(0)[-1, 0, 0], [2**22] * 3),
    "scratch": (lambda k: np.cumsum(np.ones(k[0]))[-1], [2**61 + 8]),
    "never stored": (lambda k: np.arange(k[0]).sum(), [2**50]),
    "library": (lambda k: np.sort(np.arange(k[0]))[0], [2**61 + 8]),
    "static": (lambda k: np.cumsum(np.broadcast_to(k, (2**59, 1)) > 0)[-1], [1]),
}


def assert_refused(run, *args):
    with pytest.raises((MemoryError, ValueError)):
        _in_child(lambda: run(*args), True)


@pytest.mark.parametrize("case", FROM_DATA)
def test_sizes_from_data(case):
    fn, data = FROM_DATA[case]
    data = np.array(data)
    assert_refused(compiler.executable(saturate.trace(fn, data)), data)


@pytest.mark.parametrize("finish", [np.ravel, np.sum, lambda x: np.cumsum(x)[-1]])
@pytest.mark.parametrize("n", [2**31, 2**32, 2**61])
def test_sizes_from_arguments(finish, n):
    def fn(x):
        return finish(np.ones((x.shape[1], x.shape[1])))

    run = compiler.executable(saturate.trace(fn, "bool[0,n]"))
    np.testing.assert_array_equal(run(np.empty((0, 3), bool))[0], fn(np.empty((0, 3))))
    assert_refused(run, np.empty((0, n), bool))


def test_large_sizes_that_take_no_memory_are_allowed():
    def fn(k):
        return np.broadcast_to(k, (k[0], 2))[-1] + np.zeros((k[0], k[1])).size

    data = np.array([2**50, 0])
    np.testing.assert_array_equal(compiler.executable(saturate.trace(fn, data))(data)[0], fn(data))
