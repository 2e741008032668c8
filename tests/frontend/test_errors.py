"""Errors are Python's own, and so are the writes that come before them."""

import contextlib
import math
import signal

import numpy as np
import pytest

import saturate
from tests.frontend.contract import alike, compiled, runs_in_python

GOOD, BAD = np.arange(1.0, 13), np.arange(1.0, 13) * np.where(np.arange(12) == 7, -1, 1)


class Negative(ValueError):
    def __init__(self, where):
        super().__init__("negative", where)


def bare(x):
    x += 0.5
    if x.min() < 0:
        raise RuntimeError
    x *= 2


def formatted(x):
    for i, v in enumerate(x):
        if v < 0:
            raise KeyError(f"{v:.1f} at {i}", i)
        x[i] = 0


def own_class(x):
    if (x < 0).any():
        raise Negative(int(x.argmin()))
    return x


def handled(x):
    try:
        x[0] += 1
        if x.min() < 0:
            raise Negative(0)
    except Negative:
        x[1] += 1
    finally:
        x[2] += 1


def suppressed(x):
    with contextlib.suppress(IndexError):
        x[0] = x[int(abs(x.min())) * 2]
    return x.sum()


class Lenient:
    def __enter__(self):
        return 2

    def __exit__(self, kind, *_):
        return kind is not None


def own_manager(x):
    with Lenient() as n:
        x[0] = n // int(x.min() > 0)
    return x.sum()


def chained(x):
    try:
        return x[int(x.min()) * 2]
    except IndexError as error:
        raise ValueError("no such element") from error


@pytest.mark.parametrize(
    "fn", [bare, formatted, own_class, handled, suppressed, own_manager, chained]
)
def test_a_check_on_data_compiles_and_fails_as_in_python(fn):
    assert not runs_in_python(compiled(fn, GOOD, BAD), GOOD.copy())


def test_an_assert_needs_no_message(tmp_path, monkeypatch):
    (tmp_path / "asserting.py").write_text("def f(x):\n    assert x.min() > 0\n    return x * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    from asserting import f

    compiled(f, GOOD, BAD)
    with pytest.raises(AssertionError):
        saturate.optimize(saturate.parse(str(saturate.trace(f, GOOD))))(BAD)


@pytest.mark.parametrize("fallback", [True, False])
def test_writes_before_an_error_that_tracing_finds_are_made_once(fallback):
    def fn(x):
        x += 1
        return x.reshape(5)

    alike(saturate.optimize(fn, fallback=fallback), GOOD)


def test_a_handler_does_not_see_the_errors_of_stand_ins():
    def fn(x):
        try:
            return bytearray(x[:1].astype(np.uint8))[0] + (3).__add__(len(x[x > 0]))
        except TypeError:
            return -1

    with pytest.warns(RuntimeWarning, match="plain NumPy"):
        alike(saturate.optimize(fn), GOOD)


def test_errors_of_python_objects_are_handled_while_tracing():
    def fn(x, table):
        try:
            return x * table["gain"]
        except KeyError:
            return x.missing if hasattr(x, "missing") else x + 1

    compiled(fn, (GOOD, {}), (GOOD, {"gain": 2.0}))


@pytest.mark.parametrize(
    ("risk", "numbers"),
    [
        (lambda s: 1 / s, [0.0, 2.0]),
        (lambda s: 7 % (s - 1), [1, 4]),
        (lambda s: int(s), [math.nan, math.inf, 2.5]),
        (lambda s: math.sqrt(s), [-1.0, 4.0]),
        (lambda s: math.exp(s), [1000.0, 0.0]),
        (lambda s: 1 << s, [-1, 3]),
    ],
)
def test_an_error_that_one_number_raises_is_not_kept_for_the_next(risk, numbers):
    def fn(x, s):
        try:
            return x * risk(s)
        except (ArithmeticError, ValueError) as error:
            return error.args

    compiled(fn, *[(GOOD, s) for s in numbers])


def test_a_handler_does_not_see_an_error_of_made_up_data(monkeypatch):
    def broken(*args, **kwargs):
        raise TypeError("no such argument")

    def fn(x):
        try:
            return np.average(x, weights=x)  # weights of zero raise
        except ZeroDivisionError:
            return 0.0

    monkeypatch.setattr("saturate.frontend.state.convert.call_numpy", broken)
    with pytest.warns(RuntimeWarning, match="plain NumPy"):
        alike(saturate.optimize(fn), GOOD)


def test_sizes_that_broadcast_only_at_run_time():
    compiled(lambda x: x[x < 0] * x[x > 9] + x[: int(x[0])], GOOD, BAD)


@pytest.mark.parametrize("where", ["plain", "try", "branch"])
def test_a_signal_handlers_exception_passes_through_tracing(where, monkeypatch):
    def expire(*_):
        raise ValueError("time is up")

    def plain(x):
        return np.cbrt(x)

    def in_try(x):
        with contextlib.suppress(Exception):
            return np.cbrt(x)

    def in_branch(x):
        return np.cbrt(x) if x[0] > 0 else x

    from saturate.ir.value import NUMPY

    monkeypatch.setitem(NUMPY, np.cbrt, lambda x: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, expire)
    try:
        with pytest.raises(ValueError, match="time is up"):
            saturate.optimize({"plain": plain, "try": in_try, "branch": in_branch}[where])(GOOD)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_message_with_data_for_a_size_that_has_changed():
    def checked(x):
        assert len(x) > 4, f"got {x[0]}"

    fast = saturate.optimize(checked)
    fast(np.ones(5))
    with pytest.raises(AssertionError, match="got 7.0"):
        fast(np.full(3, 7.0))
