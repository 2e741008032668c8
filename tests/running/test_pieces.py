"""A statement that only Python can run costs that statement."""

import collections
import contextlib
import copy
import os
import sys
import types
import warnings
import zlib

import numpy as np
import pytest

import saturate
from saturate.ir.errors import Source
from saturate.running import profile
from tests.frontend.contract import outcome
from tests.frontend.plain import assert_same

X = np.sin(np.arange(300.0))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def lines_run(fast, *args):
    """How many lines of this file Python runs in a call."""
    count = 0

    def follow(frame, event, _):
        nonlocal count
        count += event == "line"
        return follow if frame.f_code.co_filename == __file__ else None

    sys.settrace(follow)
    try:
        outcome(fast, copy.deepcopy(args))
    finally:
        sys.settrace(None)
    return count


def in_pieces(fn, *args, most=60):
    """Python's results, with few lines left to Python."""
    fast = saturate.optimize(fn)
    for _ in range(3):
        assert_same(outcome(fast, copy.deepcopy(args)), outcome(fn, copy.deepcopy(args)))
    assert lines_run(fast, *args) <= most < lines_run(fn, *args)
    return fast


def smoothed(x):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = 0.5 * out[i - 1] + x[i]
    return out


def checksum(x):
    return zlib.crc32((x > 0).tobytes())


def before_and_after(x):
    total = 0
    for v in x:
        total += v * v
    key = checksum(x)
    for i in range(len(x)):
        x[i] += key % 7 + total
    return key, total


def around(x):
    keys = collections.deque()
    for _ in range(3):
        for i in range(1, len(x)):
            x[i] -= 0.5 * x[i - 1]
        keys.append(checksum(x))
    return list(keys)


def in_a_helper(x):
    return checksum(smoothed(x)), before_and_after(x)


def jumps(x):
    for rounds in range(9):
        os.getpid()
        for i in range(len(x)):
            x[i] = x[i] * 0.5
            if x[i] > 7:
                return "large"
        if rounds == 0:
            continue
        if x.max() < 0.2:
            break
        rounds = -1
    else:
        return "never"
    return rounds


def unbound(x, limit=0.9):
    os.getpid()
    for i, v in enumerate(x):
        if v > limit:
            last = i
    os.getpid()
    return last


def handled(x):
    try:
        y = smoothed(x)
        os.stat("\0")
        y = None
    except ValueError:
        return y


def with_closure(x):
    def show():
        return str(scale) + os.sep

    scale = 1
    y = smoothed(x)
    scale = 2
    return show(), y


def rare(x):
    for i in range(len(x)):
        if x[i] > 5:
            os.getpid()
        x[i] += 1


@pytest.mark.parametrize(
    "fn", [before_and_after, around, in_a_helper, jumps, unbound, handled, with_closure, rare]
)
def test_the_rest_is_compiled(fn):
    in_pieces(fn, X, most=110)


def test_what_pieces_leave_unbound_or_return_early():
    in_pieces(unbound, X, 2.0)
    in_pieces(jumps, X + (np.arange(300) == 299) * 99)


def test_a_rare_path_that_is_taken_runs_once():
    def noting(x, notes):
        y = smoothed(x)
        if y[-1] > 5:
            notes.appendleft(1)
        return y

    fast, notes = saturate.optimize(noting), collections.deque()
    for x in X, X + 9, X + 9, X:
        assert_same(fast(x, notes), smoothed(x))
    assert len(notes) == 2
    assert lines_run(fast, X + 9, notes) < 40


class Model:
    def __init__(self):
        self.__scale = 2

    def __call__(self, x):
        __y = smoothed(x) * self.__scale
        return checksum(__y), super().__eq__(self)


def test_methods_objects_and_lambdas():
    for fn in Model(), Model().__call__, lambda x: checksum(smoothed(x)):
        in_pieces(fn, X)


def test_an_error_has_its_line_and_follows_the_writes_before_it():
    def fn(x):
        os.getpid()
        for i in range(len(x)):
            x[i] = x[int(x[i]) * 400]

    fast, x = saturate.optimize(fn), np.arange(300.0) // 250
    with pytest.raises(IndexError) as caught:
        fast(x)
    assert caught.traceback[-1].lineno + 1 == fn.__code__.co_firstlineno + 3
    assert_same(x, outcome(fn, (np.arange(300.0) // 250,))[1][0])


def test_a_piece_that_gives_way_repeats_no_message(capsys):
    def fn(x):
        os.getpid()
        p = 1
        for i in range(len(x)):
            if i % 100 == 0:
                print(i, p % 10)
            p *= 3
        return smoothed(x)[-1] + p % 7

    fast, want = saturate.optimize(fn), (fn(X), capsys.readouterr())
    for _ in range(12):
        assert_same((fast(X), capsys.readouterr().out), (want[0], want[1].out))


def test_an_assumption_that_keeps_failing_costs_its_statements():
    def fn(x):
        y = smoothed(x)
        p = int(x[1] * 1e18) * 1000
        return y, p

    fast = saturate.optimize(fn)
    for _ in range(40):
        assert_same(fast(X), fn(X))
    assert lines_run(fast, X) < 40


def test_recursion_is_left_to_python_and_its_loops_are_not():
    def spread(x):
        if len(x) < 3:
            return x.sum()
        total = 0.0
        for v in x:
            total += abs(v)
        return total + spread(x[: len(x) // 2]) + spread(x[len(x) // 2 :])

    fast = saturate.optimize(spread)
    assert fast(np.tile(X, 8)) == pytest.approx(spread(np.tile(X, 8)))
    assert 1 <= fast.compilations <= 8


def test_deep_recursion_needs_no_more_stack():
    def depth(x, n):
        return x[0] if not n else depth(x, n - 1) + 1

    assert saturate.optimize(depth)(X, 750) == 750


@pytest.mark.parametrize("read", [lambda t: float(f"{t:.1f}"), lambda t: len("a" * int(t))])
def test_a_value_that_keeps_changing_goes_to_python(read):
    def fn(x, t):
        k = read(t)
        return smoothed(x) * k

    fast = saturate.optimize(fn)
    for t in range(30):
        assert_same(fast(X, t + 0.5), fn(X, t + 0.5))
    assert fast.compilations <= 8
    assert lines_run(fast, X, 77.0) < 40


def test_sizes_and_strings_that_keep_changing():
    for fn in lambda x, s: x * len(s), lambda x, s: x * len([*range(len(x))]):
        fast = saturate.optimize(fn)
        for n in range(2, 30):
            assert_same(fast(X[:n], "a" * n), fn(X[:n], "a" * n))
        assert fast.compilations <= 9


def test_a_call_that_is_left_to_python_runs_none_of_our_bytecode():
    def fn(x, name):
        return os.path.basename(name)

    fast, files = saturate.optimize(fn), set()
    for _ in range(3):
        fast(X, name="a/b")
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        assert fast(X, name="c/d") == "d"
    finally:
        sys.setprofile(None)
    assert not any("running" in os.path.dirname(file) and file != __file__ for file in files)


def test_a_function_that_is_edited_is_cut_again():
    def fn(x, k=1):
        return os.getpid() * 0 + k

    fast = saturate.optimize(fn)
    assert [fast(X), fast(X)] == [1, 1]
    fn.__defaults__ = (2,)
    assert fast(X) == 2


@pytest.fixture
def log(tmp_path, monkeypatch):
    """A file's descriptor. To the profile, each byte written takes a second, and all else none."""
    with open(tmp_path / "log", "wb", buffering=0) as file:
        monkeypatch.setattr(profile, "time", types.SimpleNamespace(perf_counter=file.tell))
        yield file.fileno()


def logged(x, log, text):
    y = smoothed(x)
    os.write(log, text)
    return smoothed(y)


def test_the_report_and_the_warning_name_what_python_runs(log):
    fast = saturate.optimize(logged)
    assert "os.write(log, text)" in str(fast.explain(X, log, b"."))
    with pytest.warns(RuntimeWarning, match=r"logged spends 100% .*py:\d+: .*write") as caught:
        fast(X, log, b".")
    assert caught[0].filename == __file__
    report = fast.explain(X, log, b".")
    line = report.to_dict()["python"][0]
    assert (line["code"], line["kind"]) == ("os.write(log, text)", "side effect")
    assert line["share"] == 1
    assert line["instead"] in str(report)
    assert len(report.pieces) == 2
    assert "os.write" in report.to_html()


def test_a_brief_statement_gives_no_warning(log):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        saturate.optimize(logged)(X, log, b"")


@pytest.mark.parametrize(("compiled", "matters"), [(0.5, True), (2.0, False)])
def test_only_a_large_share_is_worth_a_warning(compiled, matters):
    found = profile.Profile()
    found.seconds.update({Source(__file__, 1): 1.0, None: compiled})
    assert found.matters() == matters


def test_without_fallback_any_statement_for_python_is_an_error():
    for fn in before_and_after, rare:
        with pytest.raises(saturate.UnsupportedError):
            saturate.optimize(fn, fallback=False)(x := X.copy())
        assert_same(x, X)


def _scaled_after_sorting(x):
    k = len(set(x[:1].tolist()))
    y = x * k
    return y


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_piece_that_was_too_small_is_compiled_for_a_larger_call():
    fast = saturate.optimize(_scaled_after_sorting)
    assert_same(fast(np.ones(2)), np.ones(2))
    assert fast.compilations == 0
    assert_same(fast(np.ones(100_000)), np.ones(100_000))
    assert fast.compilations == 1


@pytest.mark.parametrize("window", [np.bartlett, np.blackman, np.hamming, np.hanning])
def test_a_window_of_changing_length_is_compiled_once(window):
    fast = saturate.optimize(lambda x: x + window(len(x)), fallback=False, dynamic={0: {0: "n"}})
    for n in 9, 30, 2, 64, 1:
        np.testing.assert_allclose(fast(np.zeros(n)), window(n), atol=1e-15, rtol=0)
    assert fast.compilations <= 2


def test_a_piece_gives_back_what_a_failing_statement_would_have_replaced():
    def attempt(x):
        y = np.tanh(np.outer(x, x)).sum(0)
        found = 0
        with contextlib.suppress(Exception):
            found = y[y > -1e9].item()
        return found

    assert saturate.optimize(attempt)(X) == attempt(X)


def test_a_version_that_was_dropped_sends_no_message(capsys):
    def greet(weights, k):
        os.getpid()
        print("hello")
        level = 0.0
        for i in range(3000):
            level = level / 2 + i
        return level * sum(weights.values()), k * k

    fast = saturate.optimize(greet)
    for i in range(300):
        fast({f"k{i}": 2.0}, 3 + i)
    capsys.readouterr()
    for i in range(40):
        assert fast({f"k{i}": 2.0}, 2**40)[1] == 2**80
    assert capsys.readouterr().out == "hello\n" * 40


def test_python_runs_a_call_on_which_the_compiler_crashes(monkeypatch):
    monkeypatch.setattr("saturate.compiler.executable", lambda *_: [][0])
    monkeypatch.setenv("SATURATE_VERIFY", "0")
    with pytest.warns(RuntimeWarning, match="a fault in saturate.*IndexError"):
        assert_same(saturate.optimize(smoothed)(X), smoothed(X))
    with pytest.raises(IndexError):
        saturate.optimize(smoothed, fallback=False)(X)
    monkeypatch.setenv("SATURATE_VERIFY", "1")
    with pytest.raises(IndexError):
        saturate.optimize(smoothed)(X)
