"""Unusual arguments on which the obvious formula is not NumPy's or SciPy's."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import saturate
from tests.frontend.contract import alike

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(fn, *calls):
    fast = saturate.optimize(fn)
    for args in calls:
        alike(fast, *args)
        alike(fast, *args)


def batches(x, k):
    s = 0.0
    for i in range(0, len(x), k):
        s += x[i : i + k].sum()
    return s


def test_range_step_of_zero_after_other_steps():
    check(batches, *[(np.ones(300), k) for k in (2, 3, 4, 0)])


def member(x, t):
    return np.isin(x, t)


def test_isin_of_int64_in_uint64():
    check(member, (np.array([2**60 + 1, 2**60 + 2]), np.arange(40, dtype=np.uint64) + 2**60))


def interpolate(x, xp):
    return np.interp(x, xp, xp * 2)


def test_interp_with_falling_knots():
    check(interpolate, (np.linspace(0, 19, 300), np.arange(20.0)[::-1].copy()))


MAKERS = {
    "sort": lambda x: np.sort(x.T),
    "columns": lambda x: x[:, np.argsort(x[0])],
    "fft": lambda x: np.fft.fft(x.T),
    "softmax": lambda x: special.softmax(x.T, 0),
    "log_softmax": lambda x: special.log_softmax(x.T, 0),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x.T, 3, axis=0).sum(-1),
    "solve_triangular": lambda x: linalg.solve_triangular(x.T + 9 * np.eye(30), x.T),
}


@pytest.mark.parametrize("name", MAKERS)
def test_write_through_ravel_of_a_result_in_fortran_order(name):
    make = MAKERS[name]

    def fn(x):
        y = make(x)
        y.ravel()[1] = 99
        return y

    check(fn, (np.random.default_rng(0).normal(size=(30, 30)),))


def log_density(x, s):
    return stats.norm.logpdf(x, 0, s)


@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.float32])
def test_logpdf_with_a_narrow_scale(kind):
    check(log_density, (np.linspace(-1, 1, 300), kind(201)))


def normal_quantile(q):
    return stats.norm.ppf(q)


def test_ppf_of_float32():
    check(normal_quantile, (np.array([0.1, 0.3], np.float32),))


def averaged(x, q):
    return np.quantile(x, q, method="averaged_inverted_cdf")


def test_averaged_inverted_cdf_beside_an_infinity():
    check(averaged, (np.array([1, 2, 3, 4, np.inf]), 0.7))


def median_sign(x):
    return np.signbit(np.median(x))


def test_median_of_negative_zeros():
    check(median_sign, (-np.zeros(5),))


def sampled(x):
    s = 0.0
    for i in range(0, len(x), len(x) // 10):
        s += x[i]
    return s


def test_range_step_that_a_short_array_makes_zero():
    check(sampled, *[(np.ones(n),) for n in (100, 200, 305, 5)])


def doubled_copy(x):
    y = np.sort(x.T)
    z = np.ascontiguousarray(y)
    z *= 2
    return y


def test_ascontiguousarray_of_a_sorted_transpose_is_a_copy():
    check(doubled_copy, (np.random.default_rng(0).normal(size=(30, 30)),))


def swapping_lists(x):
    one, two = [0.0], [1.0]
    for p in x.tolist():
        if p > 1:
            one, two = two, one
        else:
            two.append(two[0])
    return two


def test_a_long_chain_of_branches_on_lists_keeps_their_bounds_short():
    check(swapping_lists, (np.arange(48.0) % 3,))


def written_after_copying(x):
    rows = np.nonzero(x)[0]
    packed = np.ascontiguousarray(rows)
    id(packed)
    rows[:] = 2
    return packed


def test_the_rows_that_nonzero_gives_have_gaps():
    check(written_after_copying, (np.ones((33, 8)),))


def either(x, flag):
    return np.logical_or(x, flag)


def test_a_logical_function_of_a_huge_integer():
    check(either, *[(np.ones(3, np.int16), flag) for flag in (-1, 10**30, -(2**63) - 1)])
