"""Writes to the caller's objects, and messages: compiled, in order, and never made twice."""

import copy
import logging
import sys
import time
import types
import warnings

import numpy as np
import pytest
from tqdm import tqdm, trange

import saturate
from tests.frontend.contract import outcome, runs_in_python
from tests.frontend.plain import assert_same

X = np.linspace(0, 1, 20)
TOTAL = 0.0
LOGGER = logging.getLogger("effects")


class Filter:
    def __init__(self):
        self.level, self.gains, self.steps, self.seen = 0.0, np.ones(2), 0, []
        self.inner = types.SimpleNamespace(peak=0.0)

    def step(self, v):
        self.level = 0.5 * self.level + v
        self.gains = self.gains * 0.9 + v
        self.steps += 1
        if v > self.inner.peak:
            self.inner.peak = v

    def run(self, x):
        for v in x:
            self.step(v)
            self.seen.append(self.level)
        return self.gains


def test_attributes_and_appends_in_a_loop():
    fast, ours, theirs = saturate.optimize(Filter.run, fallback=False), Filter(), Filter()
    seen = ours.seen
    for k in range(6):
        result = fast(ours, X * k)
        theirs.run(X * k)
        assert_same(vars(ours), vars(theirs))
        assert result is ours.gains
        assert ours.seen is seen
    assert fast.compilations <= 3
    assert not runs_in_python(fast, ours, X)


@pytest.mark.parametrize("back", [1, 2, 3])
def test_a_loop_reads_what_it_has_just_appended(back):
    def record(log, x):
        total = 0.0
        for v in x:
            log.append(v)
            log.append(2 * v + total)
            total += log[-back]
        return total

    fast, ours, theirs = saturate.optimize(record, fallback=False), [5.0], [5.0]
    assert_same(fast(ours, X), record(theirs, X))
    assert_same(ours, theirs)
    if back < 3:  # the list's earlier length does not matter, so one program serves every call
        for _ in range(4):
            assert_same(fast(ours, X), record(theirs, X))
        assert_same(ours, theirs)
        assert fast.compilations == 1


def test_an_attribute_that_is_not_set_keeps_its_array():
    def update(state, x):
        if x[0] > 0:
            state.best, state.found = x * 2, True

    fast, state = saturate.optimize(update, fallback=False), types.SimpleNamespace(best=X.copy())
    best = state.best
    fast(state, X)
    assert state.best is best
    assert not hasattr(state, "found")
    fast(state, X + 1)
    assert_same(vars(state), {"best": 2 * X + 2, "found": True})


def test_a_result_that_may_be_an_argument_is_that_argument():
    def halved(x):
        while x.max() > 1:
            x = x / 2
        return x

    fast = saturate.optimize(halved, fallback=False)
    assert fast(X) is X
    assert_same(fast(X * 3), halved(X * 3))


def test_items_globals_and_closure_variables():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    def fn(x, table, pair):
        global TOTAL
        for v in x:
            table["sum"] = table.get("sum", 0) + v
            TOTAL += v
            count()
        pair[1] = calls

    fast, table, pair = saturate.optimize(fn, fallback=False), {}, ["a", 0]
    before = TOTAL
    for _ in range(3):
        fast(X, table, pair)
    assert_same((table, pair, calls), ({"sum": 3 * X.sum()}, ["a", 60], 60))
    assert pytest.approx(30) == TOTAL - before


def test_two_names_for_one_object_see_its_writes():
    def fn(a, b):
        a.level += 1
        return b.level

    fast, one, other = saturate.optimize(fn, fallback=False), Filter(), Filter()
    assert [fast(one, other), fast(one, other), fast(one, one), fast(one, other)] == [0, 0, 3, 0]


def test_a_call_that_gives_way_writes_once():
    def fn(state, x):
        state.steps += 1
        state.seen.append(1)
        return x[int(x[0])]

    fast = saturate.optimize(fn, fallback=False)
    for x in X, X + 99:
        got, want = (outcome(f, (Filter(), x)) for f in (fast, fn))
        assert_same((got[0], vars(got[1][0])), (want[0], vars(want[1][0])))


def chatty(x, at):
    total = 0
    print("start", x[:2], sep="|")
    for i, v in enumerate(x):
        total += v
        if i % 7 == 0:
            note = f"{total:.3f}"
            print(f"{i:3d}: " + note, "%.1f" % v, str(v), round(float(v), 2), file=sys.stderr)  # noqa: UP031
            LOGGER.warning("at %d of %s", i, "{}".format(len(x)))  # noqa: UP032
            warnings.warn(f"trip {i}", DeprecationWarning, stacklevel=1)
        LOGGER.debug("never shown %s", v)
    print(x[at[0]])


@pytest.mark.parametrize("at", [3, 99])
def test_messages_come_once_and_in_order_also_if_the_call_gives_way(at, capsys, caplog):
    def said(fn):
        caplog.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = outcome(fn, (X, np.array([at])))[0]
        logged = [(r.getMessage(), r.pathname, r.lineno, r.funcName) for r in caplog.records]
        warned = [(str(w.message), w.category, w.filename, w.lineno) for w in caught]
        return result, capsys.readouterr(), logged, warned

    fast, want = saturate.optimize(chatty, fallback=False), said(chatty)
    assert [said(fast), said(fast)] == [want, want]
    assert len(want[2]) == len(want[3]) == 3
    assert fast.compilations == 1
    assert type(print) is types.BuiltinFunctionType


def test_a_warning_may_name_the_caller():
    def check(x):
        if x[1] > 0:
            warnings.warn("positive", stacklevel=2)

    def outer(x):
        check(x)

    for fn in check, outer:
        places = []
        for f in fn, *[saturate.optimize(fn, fallback=False)] * 2:
            with pytest.warns(UserWarning) as caught:
                f(X)
            places.append((caught[0].filename, caught[0].lineno))
        assert len(set(places)) == 1


def test_a_logger_that_is_switched_on_is_heard(caplog):
    fast = saturate.optimize(lambda x: logging.getLogger("effects").info("%.1f", x.sum()))
    fast(X)
    with caplog.at_level(logging.INFO):
        fast(X)
    assert caplog.messages == ["10.0"]


def test_clocks_are_read_on_each_call():
    def wait(x):
        start = time.perf_counter()
        while time.perf_counter() - start < 0.002:
            x = x + 1
        return start, x

    fast = saturate.optimize(wait, fallback=False)
    for _ in range(2):
        before = time.perf_counter()
        start, _ = fast(X)
        assert before < start < time.perf_counter() - 0.002


def with_bars(x, stop, at):
    total = 0.0
    for _ in trange(2, desc="outer"):
        for i, v in enumerate(tqdm(x, "inner", leave=False)):
            total += v * i
    for i in tqdm(range(stop), desc=f"until {stop}"):
        if i == 12:
            break
    return total, x[at[0]]


@pytest.mark.parametrize(("stop", "at"), [(0, 0), (11, 0), (500, 0), (500, 99)])
def test_progress_bars_end_as_in_python(stop, at, capsys):
    def shown(fn):
        result = outcome(fn, (X, stop, np.array([at])))[0]
        lines = [line.rpartition("\r")[2] for line in capsys.readouterr().err.split("\n")]
        return result, [line.partition(" [")[0] for line in lines if line.startswith(("o", "u"))]

    fast, want = saturate.optimize(with_bars, fallback=False), shown(with_bars)
    assert_same(shown(fast), want)
    assert len(want[1]) >= 2


def test_text_that_python_needs_is_refused():
    with pytest.raises(saturate.UnsupportedError, match="text that depends on data"):
        saturate.optimize(lambda x: {f"{x[0]}": 1}, fallback=False)(X)


def test_a_program_has_no_effects():
    for fn in lambda x: print(x), lambda x, s=copy.copy(Filter()): s.step(x[0]):  # noqa: B008
        with pytest.raises(saturate.UnsupportedError, match="side effect"):
            saturate.trace(fn, X)
