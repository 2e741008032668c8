"""The smallest programs that showed each fault that the campaign has found."""

import pytest

from tests.campaign.cases import Case
from tests.campaign.checking import check

VECTOR = "filled(rng, [n], 'float32')"


def case(inputs, *statements, sizes=(5, 3, 2), **options):
    """The last statement's variable, `v`, is the result."""
    return Case(tuple(inputs), (sizes,), statements, ("v",), **options)


def agree(case):
    assert all(check(case)), "a call was left to Python"


@pytest.mark.parametrize(
    "value",
    [
        *["x0[0].reshape(())", "np.squeeze(x0[0])", "x0[0].transpose()", "x0[0].view()"],
        *["np.pad(x0[0], 1, 'edge')", "np.flip(x0[0, ...])", "np.isin(x0[0], [1])"],
        *["np.resize(x0, ())", "x0[0].flat[0]"],
    ],
)
def test_a_result_without_axes_is_a_scalar_or_an_array_as_in_numpy(value):
    agree(case([VECTOR], f"v = {value}"))


@pytest.mark.parametrize("statement", ["v = x0[x1 > 0]", "x0[x1 > 0] = 1; v = x0 + 1"])
def test_an_empty_axis_of_a_mask_fits_any_axis(statement):
    agree(case(["filled(rng, [n, m], 'int32')", "filled(rng, [0, m], 'int32')"], statement))


def test_a_read_only_view_may_be_copied_onto_itself():
    agree(case([VECTOR], "v = np.broadcast_to(x0, (2, 5))", "np.copyto(v, v)"))


@pytest.mark.parametrize("call", ["np.convolve(x0, x1, 'same')", "np.correlate(x1, x0, 'full')"])
def test_an_infinite_tap_does_not_meet_a_convolutions_padding(call):
    agree(case(["np.arange(1.0, 7)", "np.array([np.inf, 2, 3])"], f"v = {call}"))


def test_a_selection_of_at_most_one_element_may_be_empty():
    agree(case(["np.ones(0)", "np.ones(1)"], "v = np.einsum('i,i', x0, x1[x1 < 0])"))
    agree(case(["np.ones(0)"], "v = np.einsum('i,i', x0, x0[x0 < 0])"))


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_product_does_not_overflow_after_a_zero(symbolic):
    threes = "np.float32(3) * (np.arange(8000) > 0)"
    products = "v = np.array([np.prod(x0), np.prod(x0[x0 < 0])])"
    agree(case([threes], products, symbolic=symbolic))


def test_a_sum_that_two_sums_share_is_not_vectorized_twice():
    inputs = ["filled(rng, [k, n, m], 'complex128')", "filled(rng, [n, m], 'complex128')"]
    statements = "z = np.einsum('...i,...i', x1, x0)", "v = np.sum(z, -1, where=~np.isnan(z))"
    agree(case(inputs, *statements, sizes=(15, 130, 3), machine="narrow", threads=3))


def test_a_broadcast_infinity_meets_each_zero_of_a_product():
    operands = "np.broadcast_to(x0[0] * 0 + np.inf, (5,))", "np.arange(5, dtype='f') + x0 * 0"
    agree(case([VECTOR], "v = {} @ ({})".format(*operands)))


@pytest.mark.parametrize("value", ["np.maximum(v[i:], x1[i])", "x1[i] + v[i:]", "x1[i]"])
def test_a_changing_size_of_one_broadcasts_to_a_slice_of_a_loop(value):
    inputs = VECTOR, "filled(rng, [n, m], 'float32')"
    loop = f"for i in range(len(v)):\n    v[i:] = {value}"
    agree(case(inputs, "v = x0.copy()", loop, sizes=(4, 1, 1), symbolic=True))


def test_a_sum_that_every_row_shares_still_stores_every_row():
    inputs = "filled(rng, [n, n], 'int32')", "filled(rng, [n], 'int64')"
    statements = "x0[...] = x1 * 3", "v = (x0 * np.float32(2)).sum(1)"
    agree(Case(inputs, ((1, 1, 1), (40, 1, 1)), statements, ("v",), (), "strict", symbolic=True))


@pytest.mark.parametrize("machine", ["wide", "narrow"])
@pytest.mark.parametrize("rows", [5, 40])
def test_rows_with_a_sum_of_their_own_are_not_walked_as_one_axis(rows, machine):
    statement = "v = (x0 * x0.sum(-1, keepdims=True)).argmax() % 5"
    agree(case(["filled(rng, [n, m], 'int64')"], statement, sizes=(rows, 4, 1), machine=machine))


def test_a_zero_that_equals_its_own_sums_and_products_does_not_stall_the_search():
    inputs = "filled(rng, [n, 1], 'complex128')", "k > 3"
    loop = "s = 0.0\nfor i, (p, q) in enumerate(zip(x0, x0)):\n    s += p * q - i % 2"
    agree(case(inputs, loop, "v = np.vdot(x1, s)", sizes=(2, 9, 3), numerics="fast"))


@pytest.mark.parametrize("size", [3, 6, 7])
def test_a_loop_may_count_a_few_booleans(size):
    loop = "v, i = x0 > 0, 0\nwhile i < 6 and v.sum() > -2.0:\n    v = np.roll(v, 1)\n    i += 1"
    agree(case([VECTOR], loop, sizes=(size, 1, 1)))


def test_a_view_of_a_global_is_compared_as_it_was_when_returned():
    changes = (0, "captured.shape = (-1, 1)"), (1, "captured[1] = 0")
    agree(Case((VECTOR,), ((5, 3, 2),) * 2, ("v = captured[1]",), ("v",), changes=changes))


def test_a_loop_may_store_an_element_to_itself():
    statements = (
        "n, m = x0.shape[0] - 2, x0.shape[1] - 2",
        "a, k, w = x0 * 2, 0, x1[0]",
        "for i in range(n):\n    k += 2\n    for j in range(i, m):\n"
        "        assert x1[i] < 3\n        w = a[i, j]\n        k += j % 3 > 0\n"
        "    for q in range(min(n, m) - 1, -1, -1):\n        a[i, -1] = a[i, -1]\n"
        "        if w > 0:\n            k += q % 3 > 0",
    )
    inputs = "filled(rng, [n + 2, m + 2], 'float64')", "filled(rng, [n + 2], 'float64')"
    agree(Case(inputs, ((2, 17, 1), (0, 12, 1)), statements, ("w",), symbolic=None))
