"""The bound of 4 ULP, and the results that users expect to be exact."""

import functools
import math

import mpmath
import numpy as np
import pytest
from scipy import special

from tests.ops.math.expanded import run_expanded
from tools import check_accuracy

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def worst(function, dtype, run):
    with np.errstate(all="ignore"):
        args = check_accuracy.operands(function, np.random.default_rng(1), dtype, 4000)
        return check_accuracy.worst(function, run, [args], 4 if dtype is np.float64 else 0)


@FLOATS
@pytest.mark.parametrize("function", check_accuracy.EXACT, ids=lambda f: f.__name__)
def test_error_is_within_the_bound(function, dtype):
    error, point = worst(function, dtype, functools.partial(run_expanded, function))
    assert error <= 4, point


@FLOATS
def test_the_measure_sees_a_small_error(dtype):
    error, _ = worst(np.tanh, dtype, lambda x: np.tanh(x) * (1 + 8 * np.finfo(dtype).eps))
    assert 4 < error < 32


def test_the_exhaustive_search_finds_one_bad_input(monkeypatch):
    def spoiled(x):
        return np.where(x == -2, x * (1 + 8 * float(np.finfo(x.dtype).eps)), x)

    monkeypatch.setitem(check_accuracy.MIRRORED, spoiled, lambda x, y: -y)
    assert any(-2 in x for (x,) in check_accuracy.suspect_float32s(spoiled, 256, count=1))


@FLOATS
def test_erfinv_of_either_zero_is_positive_as_in_scipy(dtype):
    zeros = np.array([0.0, -0.0], dtype)
    assert run_expanded(special.erfinv, zeros).tobytes() == np.zeros(2, dtype).tobytes()


def test_gammaln_keeps_its_digits_around_its_negative_zeros():
    def gap(x):
        return abs(mpmath.rgamma(x)) - 1

    sides = [(-n, -n + side) for n in range(2, 16) for side in (0.39, -0.6 if n == 2 else -0.39)]
    zeros = np.array([mpmath.findroot(gap, ends, "anderson") for ends in sides[1:]], float)
    steps = np.array([0, 1, -1, 2, -2, 1e3, -1e6, 1e9, -1e12])[:, None]
    x = np.append(zeros + steps * np.spacing(zeros), [-2.4908610479062103, -47.5, -48 - 1e-14])
    for point, got in zip(x, run_expanded(special.gammaln, x), strict=True):
        assert check_accuracy.exact_error(special.gammaln, [point], got) <= 4, point


@pytest.mark.parametrize("function", [special.gamma, special.gammaln], ids=["gamma", "gammaln"])
def test_the_hardest_known_arguments_of_gamma(function):
    x = np.array([-71.81475391170635, -9.408525607837245, 1.4289936625550572, -175.00000001, 0.5])
    for point, got in zip(x, run_expanded(function, x), strict=True):
        assert check_accuracy.exact_error(function, [point], got) <= 4, point


def test_digamma_keeps_its_digits_around_its_zeros():
    zeros = np.array([mpmath.findroot(mpmath.digamma, guess) for guess in (-0.5, 1.46)], float)
    steps = np.array([0, 1, -1, 1e3, -1e6, 1e9, -1e12, 1e15, -1e15])[:, None]
    x = np.append(zeros + steps * np.spacing(zeros), [-0.999, 1e-300, 0.5, 9.99, 10, 1e300])
    for point, got in zip(x, run_expanded(special.digamma, x), strict=True):
        with mpmath.workprec(160):
            assert abs(got - mpmath.digamma(float(point))) <= 4 * abs(np.spacing(got)), point


def test_the_double_closest_to_a_multiple_of_half_pi():
    x = np.array([math.ldexp(6381956970095103, 797), 45.553093477052, 1e22])
    for function in (np.sin, np.cos, np.tan):
        results = run_expanded(function, x)
        for point, got in zip(x, results, strict=True):
            assert check_accuracy.exact_error(function, [point], got) <= 4


@FLOATS
def test_exact_cases_are_exact(dtype):
    n = np.arange(1, 11, dtype=dtype)
    for function, args, want in [
        (np.exp, [n * 0], 1),
        (np.exp2, [n], [2**k for k in range(1, 11)]),
        (np.log, [n / n], 0),
        (np.log2, [2**n], n),
        (np.cbrt, [n * n * n], n),
        (np.hypot, [3 * n, 4 * n], 5 * n),
        (np.cos, [n * 0], 1),
        (np.cos, [n * 0 + math.pi], -1),
        (np.sin, [n * 0 + math.pi / 2], 1),
        (np.arccos, [n / n], 0),
        (np.tanh, [n * 30], 1),
        (special.expit, [n * 0], 0.5),
        (special.expit, [n * 50], 1),
        (special.erf, [n * 7], 1),
        (special.gamma, [n], [math.factorial(k) for k in range(10)]),
    ]:
        np.testing.assert_array_equal(run_expanded(function, *args), want, function.__name__)


@FLOATS
def test_logarithms_of_powers_of_ten_are_whole(dtype):
    exponents = range(-np.finfo(dtype).precision * 5, np.finfo(dtype).precision * 5)
    x = np.array([float(f"1e{k}") for k in exponents], dtype)
    np.testing.assert_array_equal(run_expanded(np.log10, x), exponents)


@FLOATS
def test_whole_powers_that_fit_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(a, n, a**n) for a in range(-300, 300) for n in range(54) if abs(a**n) < limit]
    a, n, want = np.array(cases, dtype).T
    np.testing.assert_array_equal(run_expanded(np.power, a, n), want)


@FLOATS
def test_bounded_functions_stay_bounded(dtype):
    near = np.linspace(-1, 1, 4001, dtype=dtype) * np.sqrt(np.finfo(dtype).eps) * 4
    far = np.linspace(3, 40, 4001, dtype=dtype)
    for function, x in [(np.cos, near), (np.sin, near + math.pi / 2)] + [
        (function, far) for function in (np.tanh, special.expit, special.erf)
    ]:
        assert run_expanded(function, x).max() == 1, function
