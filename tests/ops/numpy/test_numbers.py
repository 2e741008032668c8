"""A number that is known only at run time acts as the constant does in NumPy."""

import numpy as np
import pytest

import saturate
from tests.frontend.plain import Traced, assert_same
from tests.ops.numpy.comparison import REFUSALS


def assigned(x, key, k):
    y = x.copy()
    y[key] = k
    return y


def through(function):
    def write(x, k):
        function(y := x.copy(), k)
        return y

    return write


USES = {
    "clip below": lambda x, k: np.clip(x, k, None),
    "clip above": lambda x, k: np.clip(x, 1, k),
    "full_like": lambda x, k: np.full_like(x, k),
    "full": lambda x, k: np.full(2, k, x.dtype),
    "initial": lambda x, k: x.max(initial=k),
    "sum": lambda x, k: x.sum(dtype=x.dtype, initial=k),
    "pad": lambda x, k: np.pad(x, 1, constant_values=k),
    "where": lambda x, k: np.where(x > 2, x, k),
    "select": lambda x, k: np.select([x > 2], [k], x),
    "default": lambda x, k: np.select([x > 2], [x], k),
    "searchsorted": lambda x, k: np.searchsorted(x, k),
    "isin": lambda x, k: np.isin(x, [k, 3]),
    "list": lambda x, k: np.array([k, 1], x.dtype),
    "scalar": lambda x, k: np.uint8(k) + np.int16(k),
    "insert": lambda x, k: np.insert(x, 1, k),
    "concatenate": lambda x, k: np.concatenate([x, k], axis=None),
    "add": lambda x, k: x + k,
    "divide": lambda x, k: x / k,
    "compare": lambda x, k: x < k,
    "shift": lambda x, k: x << k,
    "ldexp": lambda x, k: np.ldexp(x, k),
    "element": lambda x, k: assigned(x, 0, k),
    "mask": lambda x, k: assigned(x, x > 2, k),
    "items": lambda x, k: assigned(x, slice(2), [k, 1]),
    "put": through(lambda y, k: np.put(y, [0], k)),
    "putmask": through(lambda y, k: np.putmask(y, y > 2, k)),
    "copyto": through(np.copyto),
    "fill": through(lambda y, k: y.fill(k)),
}
# NumPy wraps some numbers here that it refuses elsewhere. Our check fails, and Python does that.
WRAPPING = {"full": float, "full_like": float}
NUMBERS = 3, -1, 300, -200, 2**60 + 2**36 + 1, 2.5, -0.5, 300.5, 1e30, np.nan


def check(plain, traced, *args):
    """The same result, or an error where NumPy has one."""
    with np.errstate(all="ignore"):
        try:
            want = plain(*args)
        except REFUSALS:
            with pytest.raises((*REFUSALS, saturate.UnsupportedError)):
                traced(*args)
        else:
            got = traced(*args)
            assert_same(got, want)
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", USES)
def test_a_python_number_is_neither_wrapped_nor_narrowed(name):
    def use(x, k):
        return USES[name](x, k[0].item())

    traced = Traced(use)
    for dtype in "u1", "i1", "u8", "f4":
        for k in NUMBERS:
            args = np.array([0, 3, 44, 100], dtype), np.array([k])
            info = np.iinfo(dtype) if dtype != "f4" and type(k) is WRAPPING.get(name) else None
            if info and not info.min - 1 < k < info.max + 1:
                with pytest.raises(OverflowError):
                    traced(*args)
            else:
                check(use, traced, *args)


@pytest.mark.parametrize("name", ["element", "mask", "items", "fill", "list", "initial", "pad"])
def test_a_numpy_scalar_is_checked_where_numpy_checks_it(name):
    def use(x, k):
        return USES[name](x, k[0])

    traced = Traced(use)
    for dtype in "u1", "i1", "i8":
        for k in 3, 300, -1, np.uint64(2**64 - 1), 100.5:
            check(use, traced, np.array([0, 3, 44, 100], dtype), np.array([k]))


def test_compiled_code_takes_an_argument_that_has_changed_at_its_value():
    pixels, fast = (
        np.array([0, 90, 255], "u1"),
        saturate.optimize(USES["clip above"], fallback=False),
    )
    for high in 7, 100, 300, 2**40:
        assert_same(fast(pixels, high), np.clip(pixels, 1, high))


def test_a_counter_that_is_known_to_fit_is_not_checked():
    def number(out):
        for i in range(len(out)):
            out[i] = i

    traced = Traced(number)
    traced(np.zeros(200, "u1"))
    assert "loop" in traced.ops() and "bind" not in traced.ops()
    with pytest.raises(OverflowError):
        Traced(number)(np.zeros(300, "u1"))


HUGE = [np.uint64(2**64 - 1), np.uint64(2**63), np.int64(2**63 - 1), np.int64(-(2**63))]


@pytest.mark.parametrize("k", HUGE)
def test_a_huge_bound_of_a_slice_is_clamped(k):
    def cut(x, k):
        return x[: k[0]].sum(), x[k[0] :].sum(), x[k[0] :: -1].sum(), x[: 2**70].sum()

    args = np.arange(1.0, 6), np.array([k])
    assert_same(saturate.optimize(cut, fallback=False)(*args), cut(*args))


@pytest.mark.parametrize("k", HUGE[:2])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, k: x[k],
        lambda x, k: np.roll(x, k),
        lambda x, k: np.take(x, [k]),
        lambda x, k: np.partition(x, k),
        lambda x, k: np.delete(x, k),
        lambda x, k: x.reshape(k),
    ],
)
def test_a_huge_index_or_count_is_not_taken_for_a_negative_one(use, k):
    with pytest.raises((OverflowError, IndexError, saturate.UnsupportedError)):
        Traced(lambda x, k: use(x, k[0]))(np.arange(7.0), np.array([k]))


def test_an_exponent_that_turns_out_to_be_a_half_takes_a_square_root():
    x, fast = (
        np.array([-0.0, 0.0, -np.inf, np.inf, -4, 9]),
        saturate.optimize(lambda x, k: x**k, fallback=False),
    )
    for exponent in 1.5, 2.0, 0.5:
        with np.errstate(all="ignore"):
            got, want = fast(x, exponent), x**exponent
        np.testing.assert_array_equal(got, want)
        assert np.signbit(got[0]) == np.signbit(want[0])


@pytest.mark.parametrize("base", [-0.0, -np.inf, -4.0, 9.0])
def test_the_power_operator_of_a_scalar_is_not_the_ufunc(base):
    def roots(x):
        return x[0] ** 0.5, x[0] ** x[1], np.power(x[0], 0.5), np.power(x[0], x[1])

    x = np.array([base, 0.5])
    with np.errstate(all="ignore"):
        assert repr(saturate.optimize(roots, fallback=False)(x)) == repr(roots(x))
