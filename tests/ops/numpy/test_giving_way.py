"""Compiled code drops none of NumPy's errors and warnings, and leaves its odd cases to Python."""

import itertools
import math

import numpy as np
import pytest

import saturate
from saturate.compiler import executable
from tests.frontend.contract import alike
from tests.frontend.plain import Traced, agree
from tests.ops.numpy.comparison import unless_warning

FINE, SINGULAR, UNDEFINED = np.eye(3) + 1, np.zeros((3, 3)), np.full((3, 3), np.nan)


def in_a_loop(a):
    for i in range(20):
        np.linalg.inv(a * (i + 1))


@pytest.mark.parametrize(
    ("call", "bad"),
    [
        (np.linalg.cholesky, SINGULAR),
        (np.linalg.inv, SINGULAR),
        (lambda a: np.linalg.solve(a, a[0]), SINGULAR),
        (lambda a: np.linalg.matrix_power(a, -2), SINGULAR),
        (lambda a: [np.linalg.inv(a), np.linalg.cholesky(a), np.linalg.inv(a)], SINGULAR),
        (in_a_loop, SINGULAR),
        (np.linalg.svd, UNDEFINED),
        (np.linalg.pinv, UNDEFINED),
        (lambda a: np.linalg.norm(a, 2), UNDEFINED),
        (lambda a: 2 ** (a.astype(int) - 1), SINGULAR),
        (lambda a: a[a > 0].max(), SINGULAR),
        (lambda a: a[0][a.astype(int) * 4 - 6], SINGULAR),
        (np.nanargmax, UNDEFINED),
        (np.asarray_chkfinite, UNDEFINED),
    ],
)
def test_a_call_whose_result_is_unused_still_raises(call, bad):
    def checked(a):
        call(a)
        return a * 2

    with pytest.raises((ValueError, IndexError)) as expected:
        checked(bad)
    run = executable(saturate.trace(checked, FINE))
    np.testing.assert_array_equal(run(FINE)[0], FINE * 2)
    with pytest.raises(expected.type):
        run(bad)


def test_a_call_still_raises_after_the_search_has_removed_its_readers():
    run = executable(saturate.trace(lambda a: np.where(False, np.linalg.inv(a), a), FINE))
    with pytest.raises(np.linalg.LinAlgError):
        run(SINGULAR)


def test_a_check_inside_an_unused_composite_op_is_kept():
    @saturate.composite
    def inverted(a):
        return np.linalg.inv(a)

    run = executable(saturate.trace(lambda a: [inverted(a), a * 2][1], FINE))
    with pytest.raises(np.linalg.LinAlgError):
        run(SINGULAR)


def test_an_unused_call_that_cannot_raise_is_dropped():
    traced = agree(lambda a: [np.sort(a), np.fft.fft(a), np.linalg.det(a), -a][-1], FINE)
    assert traced.ops() == ["negative"]


@pytest.mark.parametrize(
    ("call", "bad"),
    [
        (lambda a: a[a > 0].mean(), SINGULAR),
        (lambda a: a.mean(1, where=a > 0), SINGULAR),
        (lambda a: a[a > 0].std(ddof=1), np.diag([1.0, 0, 0])),
        (lambda a: np.median(a[a > 0]), SINGULAR),
        (lambda a: np.polyfit(a[0], a[1], 1), FINE * 0 + 1),
        (lambda a: np.cov(a[0][a[0] > 0]), np.eye(3)),
        *((f, UNDEFINED) for f in (np.nanmean, np.nanvar, np.nanmax, np.nanmin, np.nanmedian)),
        (lambda a: np.nanquantile(a, 0.3, axis=0), UNDEFINED),
    ],
)
def test_a_check_fails_on_the_data_for_which_numpy_warns(call, bad):
    with pytest.raises(Warning):
        unless_warning(call, bad)
    traced = agree(call, FINE)
    with pytest.raises(ValueError):
        traced(bad)


@pytest.mark.parametrize("fallback", [False, True])
def test_python_then_gives_the_warning_and_each_write_is_made_once(fallback):
    def counted(a, calls):
        calls += 1
        return a[a > 0].mean()

    fast, calls = saturate.optimize(counted, fallback=fallback), np.zeros(1)
    assert fast(FINE, calls) == FINE.mean()
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match="^Mean of empty slice"):
        assert np.isnan(fast(SINGULAR, calls))
    assert calls[0] == 2


def test_a_program_that_stands_alone_gives_the_result_without_the_warning():
    assert np.isnan(saturate.trace(lambda a: a[a > 0].mean(), FINE).run(SINGULAR))


def test_a_gradient_gives_no_warning_and_so_needs_no_check():
    gradient = saturate.grad(lambda a: a[a > 0].mean())
    assert not agree(gradient, SINGULAR)(SINGULAR).any()


def stores(a, value):
    a[0] = value


@pytest.mark.parametrize(
    "call",
    [
        lambda a: (a * 1j).astype(float),
        lambda a: np.asarray(a * 1j, int),
        lambda a: (a * 1j).mean(dtype=float),
        lambda a: stores(a, a[1] * 1j),
        lambda a: stores(a, np.complex128(1j)),
        lambda a: np.add(a, 1j, out=a, casting="unsafe"),
        lambda a: a[:0].mean(),
        lambda a: a.var(ddof=9),
        lambda a: np.cross(a[:, :2], a[:, 1:]),
        lambda a: np.fft.fftn(a, (2, 2)),
        lambda a: np.histogram(a > 1),
        lambda a: stores(np.broadcast_arrays(a[0], a)[0], 1),
    ],
)
def test_a_call_for_which_numpy_always_warns_is_refused(call):
    with pytest.raises(Warning):
        unless_warning(call, FINE.copy())
    with pytest.raises(saturate.UnsupportedError):
        Traced(call)(FINE.copy())


@pytest.mark.parametrize(
    "call",
    [
        lambda a: stores(a[0], a[1, :1]),
        lambda a: np.asarray(a, "f4", copy=False),
        lambda a: np.asarray(a.T, order="C", copy=False),
        lambda a: np.arange(int(a[0, 0]) * 150, 310, dtype="u1"),
        lambda a: np.power(int(a[0, 0]), -1),
        lambda a: stores(a.imag, 1),
        lambda a: stores(np.broadcast_to(3, 2), 1),
    ],
)
def test_a_call_that_numpy_refuses_gives_no_result(call):
    with pytest.raises((ValueError, OverflowError)) as expected:
        call(FINE.copy())
    with pytest.raises((expected.type, saturate.UnsupportedError)):
        Traced(call)(FINE.copy())


def test_a_complex_power_of_infinity_is_left_to_python():
    traced = agree(lambda z: z**1.5, np.array([1 + 2j]))
    with pytest.raises(ValueError, match="not finite"):
        traced(np.array([complex(np.inf, np.nan)]))


@pytest.mark.parametrize("at_run_time", [False, True])
def test_a_store_across_its_own_source_is_numpys_or_is_left_to_python(at_run_time):
    outcomes = set()
    for i, j, step, swap in itertools.product(range(3), range(3), (1, -1), (False, True)):

        def cross(a, at, fixed=(i, j), step=step, swap=swap):
            row, column = (at[0], at[1]) if at_run_time else fixed
            lines = a[:, column], a[row, ::step]
            lines[swap][...] = lines[not swap]

        start = np.arange(9.0).reshape(3, 3)
        ours, theirs = start.copy(), start.copy()
        cross(theirs, (i, j))
        try:
            Traced(cross)(ours, np.array([i, j]))
        except (saturate.UnsupportedError, ValueError) as error:
            assert "its own source" in str(error) and i != j and step == 1
            outcomes.add("left")
        else:
            np.testing.assert_array_equal(ours, theirs)
            outcomes.add("compiled")
    assert outcomes == {"left", "compiled"}


def test_mirroring_a_triangle_needs_no_check():
    def mirror(a):
        for i in range(len(a)):
            a[i:, i] = a[i, i:]
            a[i + 1 :, i] = a[i, i + 1 :]

    traced = agree(mirror, np.arange(400.0).reshape(20, 20))
    assert "loop" in traced.ops() and "bind" not in traced.ops()


def test_a_masked_ufunc_that_casts_into_its_operand_is_refused():
    def bump(a, b):
        np.add(a[::-1], b, out=a, where=b > 1)

    agree(bump, np.arange(3.0), np.arange(3.0))
    with pytest.raises(saturate.UnsupportedError, match="overlaps"):
        Traced(bump)(np.arange(3, dtype="f4"), np.arange(3.0))


@pytest.mark.parametrize("odd", [np.nan, -1.0])
@pytest.mark.parametrize("at", [0, 1, 5, 11])
def test_interpolation_among_knots_that_do_not_rise_is_numpys(odd, at):
    fast = saturate.optimize(lambda x, xp: np.interp(x, xp, np.arange(12) ** 2.0))
    x, knots = np.linspace(-2, 13, 31), np.arange(12.0)
    knots[at] = odd
    np.testing.assert_allclose(fast(x, knots), np.interp(x, knots, np.arange(12) ** 2.0), 1e-15)


def test_numpy_is_not_asked_about_an_out_that_crashes_it():
    def accumulate(x):
        np.cumsum(x, 0, out=x)

    with pytest.raises(ValueError, match="0 dimensions"):
        saturate.optimize(accumulate)(np.array(2, np.uint8))


EMPTY, ROW = np.zeros(0), np.arange(4.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("call", "args"),
    [
        (lambda step: np.arange(0, 3, step), [np.inf]),
        (lambda step: np.arange(0, 3, step[0]), [np.full(1, np.inf)]),
        (lambda step: np.arange(0, 3, step[0], dtype="f4"), [np.full(1, 1e300)]),
        (lambda x: np.geomspace(0.0, x), [EMPTY]),
        (lambda x, n: np.split(x, n), [ROW, np.array(2)]),
        (lambda x: np.pad(x, -1), [np.array(1.0)]),
        (lambda x: np.ravel_multi_index(x, (4,), 0), [np.array([9])]),
        (lambda s: np.trim_zeros(s), [1.5]),
        (lambda s: np.isreal(s), [2]),
        (lambda x: np.setxor1d(x, 0, True), [np.arange(3, dtype="i1")]),
        (lambda x: np.linalg.tensordot(x, x), [FINE]),
        (lambda x: np.linalg.tensorsolve(x, x), [np.array(2.0)]),
        (lambda x: np.linalg.matrix_rank(x), [ROW]),
        (lambda x: np.fft.fftn(x), [np.array(2)]),
        (lambda x: np.fft.rfftfreq(len(x)), [EMPTY]),
        (lambda d: np.fft.fftfreq(4, d), [0.0]),
        (lambda d: np.fft.fftfreq(np.int64(4), d), [np.array(100, "i1")]),
        (lambda s: math.trunc(s), [np.float32(2.5)]),
        (lambda s: math.floor(s), [np.int64(2**60 + 1)]),
        (lambda s: round(s), [np.True_]),
        (lambda s: round(s, 1), [np.True_]),
        (lambda s: s.is_integer(), [np.float64(2)]),
        (lambda s: s @ s, [2.0]),
        (lambda s: complex(s, s), [np.complex64(3 + 1j)]),
        (lambda s: complex(s, 2), [3 + 1j]),
        (lambda z: z[0] < z[1], [np.array([complex(-1, np.nan), 1])]),
        (lambda x: np.std(x, mean=0), [ROW.astype("f4")]),
        (lambda x: np.median(x, keepdims=True), [np.array(5)]),
        (lambda x: np.quantile(x, x[:2], method="averaged_inverted_cdf"), [np.arange(4)]),
        (lambda s: np.diff(s, 0), [3]),
        (lambda x: np.nan_to_num(x, copy=False), [np.array(np.nan)]),
        (lambda x: np.random.default_rng(0).beta(-1.0, x), [EMPTY]),
        (lambda x: np.random.default_rng(0).binomial(-2, x[x > 9]), [ROW]),
    ],
)
def test_a_degenerate_call_has_numpys_result_and_type(call, args):
    alike(saturate.optimize(call), *args)
