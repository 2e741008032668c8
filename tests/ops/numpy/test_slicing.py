import itertools

import numpy as np
import pytest

import saturate
from saturate.ir import checks, control
from saturate.ir.builder import build
from saturate.ir.expr import Symbol
from saturate.ir.passes.verifier import verify
from saturate.ir.types import F64, I64, Type
from saturate.ops.numpy.slicing import basic_index

N = Symbol("n", 1, None, 8).expr
SCALAR = Type(I64, ())


@pytest.mark.parametrize("step", [1, 2, -1, -3])
@pytest.mark.parametrize("low", [None, 0], ids=["signed", "non-negative"])
def test_run_time_bounds_wrap_and_clamp_as_in_python(step, low):
    def cut(x, start, stop):
        return x[checks.bind(start, low) : checks.bind(stop, low) : step]

    program, x = verify(build(cut, Type(F64, (N,)), SCALAR, SCALAR)), np.arange(4.0)
    for start, stop in itertools.product(range(-6 if low is None else 0, 7), repeat=2):
        assert program.run(x, start, stop).tolist() == x[start:stop:step].tolist()


def test_a_run_time_index_wraps_or_is_named_in_the_error():
    program, x = build(lambda x, i: x[i], Type(F64, (3,)), SCALAR), np.arange(3.0)
    assert [program.run(x, i) for i in range(-3, 3)] == [0, 1, 2] * 2
    for i in 3, -4:
        with pytest.raises(IndexError, match=f"index {i} is out of bounds for axis 0 with size 3"):
            program.run(x, i)


def test_what_a_counter_keeps_in_range_needs_no_check_and_no_minimum():
    def body(k, a):
        assert a[k + 1 :, k].shape == (N - 1 - k,)
        assert a[:k, -1 - k].shape == (k,)
        return True, [a + a[k, k]]

    program = build(lambda a: control.loop(body, [a], N), Type(F64, (N, N)))
    assert "bind" not in {op.name for op in program.ops[-1].regions[0].ops}


def test_a_slice_of_a_symbolic_size_assumes_that_it_fits():
    program = build(lambda x: x[1:-1], Type(F64, (N,)))
    assert program.outputs[0].type.shape == (N - 2,)
    assert program.assumptions == (N - 2,)


def test_equal_bounds_give_one_size():
    def twice(x, i):
        assert x[: i + 1].shape == x[: i + 1].shape != x[: i + 2].shape
        return x

    build(twice, Type(F64, (9,)), SCALAR)


def test_a_list_of_computed_indices_swaps_rows():
    def pivot(a):
        p = np.argmax(a[:, 0])
        a[[0, p]] = a[[p, 0]]

    a = np.array([[0.0, 1], [2, 3], [4, 5]])
    saturate.optimize(pivot, fallback=False, cache=False)(a)
    assert a.tolist() == [[4, 5], [2, 3], [0, 1]]


def test_an_advanced_key_has_no_basic_map():
    def check():
        assert basic_index((3, 4), (0, [1, 2])) is None
        assert basic_index((3, 4), (None, -1)).shape == (1, 4)
        return []

    build(check)
