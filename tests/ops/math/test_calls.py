"""Promotion, keywords, scalars and the functions that are not ufuncs."""

import numpy as np
import pytest

import saturate.ops
from tests.ops.math.expanded import run_expanded, traced
from tests.ops.math.samples import assert_agrees, corners

COMPARISONS = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]


def check(fn, *arrays, **tolerance):
    with np.errstate(all="ignore"):
        assert_agrees(run_expanded(fn, *arrays), fn(*arrays), arrays, **tolerance)


def of(dtype):
    return corners(np.dtype(dtype))


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("number", [-1, 300, 2**63, -(2**70), 2**64 - 1, 5, 2.5, True])
def test_integers_compare_with_python_numbers_by_value(compare, number):
    for dtype in ("u1", "i1", "i8", "u8"):
        check(lambda x: compare(x, number), of(dtype))
        check(lambda x: compare(number, x), of(dtype))


@pytest.mark.parametrize("compare", COMPARISONS)
def test_a_python_integer_known_only_at_run_time_compares_by_value(compare):
    for dtype in ("u1", "u8"):
        for number in (-1, 259):
            got = run_expanded(lambda x, n: compare(x, n.weakened()), of(dtype), np.array(number))
            np.testing.assert_array_equal(got, compare(of(dtype), number))


def test_a_python_integer_out_of_range_is_refused_in_arithmetic():
    x = of("u1")
    with pytest.raises(OverflowError):
        traced(lambda x: x + 300, x)


@pytest.mark.parametrize("dtype", ["i1", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 41, 0.5, 2.0, -1.0, -1.5, np.float32(0.5)])
def test_scalar_exponents(dtype, exponent):
    check(lambda x: x**exponent, of(dtype), ulp=1)


def test_negative_integer_exponents_raise():
    x = np.array([2, 3])
    with pytest.raises(ValueError, match="negative integer powers"):
        traced(lambda x: x**-1, x)
    with pytest.raises(ValueError, match="negative integer powers"):
        run_expanded(np.power, x, np.array([1, -1]))


def test_dtype_chooses_the_loop():
    check(lambda x: np.add(x, x, dtype=np.int32), of("i1"))
    check(lambda x: np.square(x, dtype="f8"), of("f4"))
    check(lambda x: np.multiply(x, 3, dtype="i2", casting="unsafe"), np.array([1.9, -2.9]))
    check(lambda x: np.sqrt(x, signature="f->f"), of("f8"))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.add(x, x, dtype=int),
        lambda x: np.exp(x, dtype="f4", casting="safe"),
        lambda x: np.gcd(x, x),
        lambda x: np.exp(x, colour=1),
    ],
)
def test_calls_that_numpy_refuses_are_refused(fn):
    with pytest.raises(TypeError):
        fn(np.ones(2))
    with pytest.raises(TypeError):
        traced(fn, np.ones(2))


@pytest.mark.parametrize("dtype", ["u1", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.round(x),
        lambda x: np.round(x, 2),
        lambda x: np.round(np.clip(x, -100, 100), -1),
        lambda x: np.clip(x, -1000, 3),
        lambda x: np.clip(x, 0.5, None),
        lambda x: np.clip(x, min=2, max=1),
        lambda x: np.nan_to_num(x),
        lambda x: np.nan_to_num(x, nan=2, neginf=-7),
        lambda x: np.real(x) - np.imag(x),
        lambda x: np.logical_or(x, 0.0),
    ],
)
def test_exact_functions(fn, dtype):
    check(fn, of(dtype))


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_angle_and_sinc(dtype):
    check(np.sinc, of(dtype), ulp=8)
    check(np.angle, of(dtype))
    check(lambda x: np.angle(x + 2j, deg=True), of(dtype), ulp=8)


def test_our_own_functions_take_plain_arrays():
    assert saturate.ops.expit(np.array([0, 900])).tolist() == [0.5, 1]
    assert saturate.ops.erf(np.zeros(2, np.float32)).dtype == np.float32


def test_remainders_of_huge_numbers_are_exact():
    check(np.remainder, np.array([7.5573159315503e303]), np.array([-3.9181654948542266e301]))
