"""The native path gives NumPy's results, runs no bytecode, and misses when something changed."""

import collections
import copy
import pickle
import sys
import types

import numpy as np
import pytest

import saturate

X = np.arange(1.0, 7.0)
M = np.arange(24.0).reshape(2, 3, 4)
Pair = collections.namedtuple("Pair", "low high")


def optimize(fn, **options):
    return saturate.optimize(fn, **{"fallback": False, "cache": False} | options)


def profiled(fast, *args, **kwargs):
    """The result, and the names of the Python functions that ran."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        result = fast(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return result, names


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, dict):
        got, wanted = list(got.items()), list(wanted.items())
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def check(fast, *args, **kwargs):
    """Calls it twice beside NumPy. Gives the Python functions that the second call ran."""
    for _ in range(2):
        wanted = fast.__wrapped__(*args, **kwargs)
        got, names = profiled(fast, *args, **kwargs)
        assert_same(got, wanted)
    return names


@pytest.mark.parametrize(
    "x",
    [X, X[::-2], X.astype(">f8"), pickle.loads(pickle.dumps(X)), M.T, M.transpose(1, 0, 2)]
    + [M[:, 1:, ::2], np.broadcast_to(X, (2, 6)), np.array(2.0), X[:0]],
)
def test_any_layout_is_checked_and_run_natively(x):
    assert "_python_call" not in check(optimize(lambda x: x * 2 + 1), x)


def test_one_function_tells_its_kinds_of_call_apart():
    fast = optimize(lambda x, y=2.0, *, z=1.0: x * y - z, dynamic=False)
    calls = [((x,), {}) for x in (X, X[:3], X.astype(np.float32), X.astype(int), X[::2], M[0])]
    calls += [
        ((X,), {"y": X}),
        ((X,), {"z": X}),
        ((), {"y": 3.0, "x": X}),
        ((), {"x": 3.0, "y": X}),
    ]
    for args, kwargs in calls:
        check(fast, *args, **kwargs)
    for args, kwargs in calls:
        assert check(fast, *args, **kwargs) == []


@pytest.mark.parametrize(
    "values",
    [(0.5, -0.0, np.inf), (3, -(2**63), 7, 2**40), (True, False), (1j, 2 - 3j)]
    + [(np.float32(2), np.float32(3)), (np.int8(2), np.int8(-3)), (np.True_, np.False_)],
)
def test_scalars_are_run_time_values(values):
    fast = optimize(lambda x, s: x * s)
    for s in values:
        assert check(fast, X, s) == []
    assert fast.compilations <= 2


def test_an_int_beyond_int64_is_not_truncated():
    fast = optimize(lambda x, s: x + s, fallback=True)
    for s in 1, 2, 3:
        check(fast, X, s)
    assert_same(fast(X, 2**64 + 3), X + (2**64 + 3))


def test_values_that_python_needed_are_guarded():
    fast = optimize(lambda x, how: x + len(repr(how)))
    for how in "a", "bcd", (1, 2), (1, 20), (True, 2), None:
        assert check(fast, X, how) == []


def test_symbolic_sizes_are_bound_and_compared():
    fast = optimize(lambda x, y: (x + y)[1:], dynamic={0: {0: "n"}, 1: {0: "n"}})
    for n in 6, 4, 5:
        assert "_python_call" not in check(fast, X[:n], X[:n])
    assert fast.compilations == 1
    with pytest.raises(ValueError):
        fast(X[:4], X[:5])


def test_results_take_every_form():
    def fn(x):
        total = x.sum()
        return [x, (total, x.max() > 2, x.argmax()), None, "text", len(x), float(total)]

    assert check(fast := optimize(fn), X) == []
    assert fast(X)[0] is X
    built = optimize(lambda x: {"pair": Pair(x.min(), x[x > 2]), "view": x[::2]})
    assert "_python_call" not in check(built, X)
    assert np.shares_memory(built(X)["view"], X)


def test_nested_arguments_are_guarded():
    fast = optimize(lambda tree: sum(tree["xs"]) * tree.get("scale", 1.0))
    for tree in {"xs": [X, X + 1]}, {"xs": (X,)}, {"xs": [X, X + 1], "scale": 3.0}:
        assert check(fast, tree) == []


def test_written_arguments_may_not_overlap_or_be_read_only():
    def fn(out, x):
        out += x[::-1] * 2

    fast = optimize(fn)
    for _ in range(2):
        out = np.zeros(6)
        result, names = profiled(fast, out, X)
        assert result is None and list(out) == list(2 * X[::-1])
    assert names == []
    for shift in 0, 1, 5, 6:
        ours, theirs = np.arange(12.0), np.arange(12.0)
        fast(ours[:6], ours[shift : shift + 6]), fn(theirs[:6], theirs[shift : shift + 6])
        assert_same(ours, theirs)
    with pytest.raises(ValueError, match="read-only"):
        fast(np.frombuffer(bytes(48)), X)


def test_globals_cells_attributes_and_captured_arrays_are_never_stale(monkeypatch):
    settings, weights = types.SimpleNamespace(gain=2.0, step=np.floor), X.copy()
    monkeypatch.setitem(globals(), "OFFSET", 1)
    fast = optimize(lambda x: abs(settings.step(x / 4) * settings.gain) * weights + OFFSET)  # noqa: F821
    assert check(fast, X) == []
    for change in [
        lambda: setattr(settings, "gain", 3.0),
        lambda: setattr(settings, "step", np.ceil),
        lambda: monkeypatch.setitem(globals(), "OFFSET", 5),
        lambda: monkeypatch.setitem(globals(), "abs", np.negative),
        lambda: weights.fill(9),
    ]:
        change()
        assert check(fast, X) == []
    weights, settings = X[:1], copy.copy(settings)
    assert check(fast, X) == []
    del settings.gain
    with pytest.raises(AttributeError):
        fast(X)


def test_a_subclass_is_not_taken_for_an_array():
    fast = optimize(lambda x: x + 1)
    check(fast, X)
    with pytest.raises(saturate.UnsupportedError):
        fast(np.ma.masked_less(X, 3))


def test_the_error_state_is_seen():
    fast = optimize(lambda x: x + 1)
    with np.errstate(all="ignore"):
        assert check(fast, X) == []
    for kind in "divide", "over", "under", "invalid":
        with np.errstate(**{kind: "raise"}), pytest.raises(saturate.UnsupportedError):
            fast(X)


def test_a_compiled_function_is_inlined_into_a_trace():
    inner = optimize(lambda x: x + 1)
    check(inner, X)
    assert_same(optimize(lambda x: inner(x) * inner(X))(X), (X + 1) ** 2)


def test_a_failed_check_raises_from_the_native_path():
    fast = optimize(lambda x, i: x[i])
    assert check(fast, X, np.array([0, -6])) == []
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        fast(X, np.array([0, 6]))


def test_memory_is_flat_over_a_million_calls():
    scale = X.copy()
    fast = optimize(lambda x, s: (x * scale, [x.sum() * s, x]))
    fast(X, s=0.5), fast(X[:1], s=0.5)
    before = sys.getallocatedblocks(), sys.getrefcount(X), sys.getrefcount(scale)
    for _ in range(1_000_000):
        fast(X, s=0.5)
    assert sys.getallocatedblocks() < before[0] + 1000
    assert (sys.getrefcount(X), sys.getrefcount(scale)) == before[1:]
