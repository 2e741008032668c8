"""What would cost more to trace, compile or guard than it saves is left to Python."""

import warnings
import zlib
from unittest import mock

import numpy as np
import pytest

import saturate
from saturate.calls.traced_call import TracedCall
from saturate.frontend.control import branches, flow

X = np.sin(np.arange(300.0))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_a_long_list_of_numbers_is_not_compiled_item_by_item():
    def middle(items):
        return np.median(items)

    fast, items = saturate.optimize(middle), list(np.sin(np.arange(3000.0)))
    assert fast(items) == middle(items)
    assert fast.compilations == 0


def traced_forks(fn, *args):
    """How many branches on data the first call traces, which is what takes its time."""
    with mock.patch.object(branches, "fork", wraps=branches.fork) as fork:
        with warnings.catch_warnings(action="ignore"):
            np.testing.assert_equal(saturate.optimize(fn)(*args), fn(*args))
        return fork.call_count


def test_a_recursion_that_branches_on_data_is_given_up_early():
    def largest(x):
        if len(x) == 1:
            return x[0]
        a, b = largest(x[: len(x) // 2]), largest(x[len(x) // 2 :])
        return a if a > b else b

    assert traced_forks(largest, np.sin(np.arange(4096))) < 200


def test_a_loop_that_cannot_be_compiled_is_not_traced_again_and_again():
    entered = []

    def visit(x):
        seen, at = {}, x.argmax()
        for k in range(5):
            at = at + 1 if x[k] > 0 else at
        while at > 0:
            seen[at] = x[at]
            at -= 1
        return seen

    with mock.patch.object(
        flow._Site, "region", lambda *a, f=flow._Site.region: entered.append(1) or f(*a)
    ):
        traced_forks(visit, np.sin(np.arange(50)))
    assert len(entered) <= 2  # in the whole function, and as a piece by itself


def test_a_long_list_is_not_joined_or_returned_item_by_item():
    def steps(x):
        known = dict(enumerate(x))
        return np.array([known[i] - known[i - 1] for i in range(1, len(x))])

    def listed(x):
        items = x.tolist()
        return zlib.crc32(repr(items).encode())

    for fn in steps, listed:
        fast, x = saturate.optimize(fn), np.sin(np.arange(900.0))
        np.testing.assert_array_equal(fast(x), fn(x))
        assert fast.compilations == 0


def test_a_piece_that_saves_less_than_its_guards_cost_is_not_compiled():
    def count(lines, places, totals):
        for line in lines:
            zlib.crc32(b"")
            for word in line.split():
                totals[places[word]] += 1

    places, totals = {f"w{k}": k for k in range(400)}, np.zeros(400)
    lines = [" ".join(f"w{(k * 7 + j) % 400}" for j in range(30)) for k in range(40)]
    fast = saturate.optimize(count)
    fast(lines, places, totals)
    assert totals.sum() == 1200
    assert fast.compilations == 0


def test_guarding_a_large_table_is_worth_it_only_for_much_work():
    table = {f"k{i}": float(i) for i in range(3000)}

    def scaled(x):
        return x * table["k7"]

    fast = saturate.optimize(scaled)
    for x, compiled in (X, 0), (np.ones(3_000_000), 1):
        np.testing.assert_array_equal(fast(x), scaled(x))
        assert min(fast.compilations, 1) == compiled


def test_calls_that_keep_fitting_no_version_stop_being_tried():
    def weighted(x, weights):
        return x * sum(weights.values())

    fast, calls = saturate.optimize(weighted), [{f"k{i}": 2.0} for i in range(600)]
    for weights in calls:
        np.testing.assert_array_equal(fast(X, weights), 2 * X)
    with mock.patch.object(TracedCall, "match", side_effect=AssertionError):
        np.testing.assert_array_equal(fast(X, {"new": 3.0}), 3 * X)
