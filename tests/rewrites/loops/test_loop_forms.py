"""What becomes of the loops that users write, and that they still do what Python does."""

import dataclasses

import numpy as np
import pytest

import saturate
from tests.compiling import HOST
from tests.search.searching import assert_close, normal


def product(a, b):
    out = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                out[i, j] += a[i, k] * b[k, j]
    return out


def halvings(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        y = abs(x[i]) * 1e9
        while y > 1:
            y, out[i] = y / 2, out[i] + 1
    return out


def alignment(cost):
    d = cost.copy()
    for i in range(1, len(d)):
        for j in range(1, d.shape[1]):
            d[i, j] += min(d[i - 1, j], d[i, j - 1], d[i - 1, j - 1])
    return d


def smoothed(x):
    out = x.copy()
    for i in range(1, len(x)):
        out[i] = 0.9 * out[i - 1] + x[i]
    return out


def shifted(a, steps):
    for k in range(len(steps)):
        for i in range(len(a) - 40):
            a[i] += a[i + steps[k]]
    return a


@pytest.mark.parametrize(
    ("fn", "shapes", "form"),
    [
        (product, [(40, 50), (50, 60)], "arrays"),
        (halvings, [5000], "lanes"),
        (alignment, [(200, 300)], "wavefront"),
        (smoothed, [5000], "serial"),
    ],
)
def test_a_report_says_what_became_of_a_loop(fn, shapes, form):
    args, fast = normal(*shapes), saturate.optimize(fn, fallback=False)
    assert_close(fast(*args), fn(*args))
    outer = fast.explain(*args).to_dict()["loops"][0]
    assert outer["form"] == form and outer["text"].startswith("for i")
    if form == "serial":
        assert (outer["cause"], outer["cause_line"]) == (
            "it may read an element that an earlier trip wrote",
            outer["line"] + 1,
        )


@pytest.mark.parametrize("steps", [[1, 40, 7], [0, 3], [-1, -39, 2], [5, 41], [-2001]])
def test_a_shift_from_data_may_be_anything(steps):
    fast, ends = saturate.optimize(shifted, fallback=False), []
    for fn in shifted, fast:
        (a,) = normal(2000)
        try:
            ends.append([fn(a, np.array(steps)), a])
        except IndexError as error:
            ends.append([str(error), a])
    np.testing.assert_equal(*ends)
    assert "check_shifts_once" in fast.explain(a, np.array(steps)).to_dict()["rules"]


def test_an_error_in_one_trip_leaves_the_writes_of_those_before_it():
    def look_up(out, table, keys):
        for i in range(len(keys)):
            out[i] = np.sin(table[keys[i]])

    (table,), keys = normal(100), np.arange(300_000) % 100
    keys[200_001] = 100
    out = np.full(len(keys), 7.0)
    with pytest.raises(IndexError, match="index 100 is out of bounds"):
        saturate.optimize(look_up, fallback=False)(out, table, keys)
    assert_close(out[:200_001], np.sin(table[keys[:200_001]]))
    assert (out[200_001:] == 7).all()


def test_strict_keeps_the_order_of_a_written_accumulation():
    def total(x):
        s = np.float32(0)
        for i in range(len(x)):
            s += x[i]
        return s

    (x,) = normal(100_000, dtype=np.float32)
    assert saturate.optimize(total, numerics="strict", fallback=False)(x) == total(x)
    assert "checked_sum_of_trips" in saturate.optimize(total).explain(x).to_dict()["rules"]


def test_a_loop_of_no_trips_makes_none_of_its_calls():
    def steps(a, x, count):
        for _ in range(count):
            x = np.linalg.inv(a) @ x + 1
        return x

    fast, x = saturate.optimize(steps, fallback=False), np.ones(3)
    for count in 50, 60:
        assert_close(fast(2 * np.eye(3), x, count), steps(2 * np.eye(3), x, count))
    np.testing.assert_array_equal(fast(np.zeros((3, 3)), x, 0), x)
    with pytest.raises(np.linalg.LinAlgError):
        fast(np.zeros((3, 3)), x, 70)


def test_a_stencil_that_outgrows_the_cache_is_stepped_by_bands(monkeypatch):
    def diffuse(u):
        for _ in range(45):
            u[1:-1] += 0.25 * (u[2:] + u[:-2] - 2 * u[1:-1])
            u[-1] = u[-2]

    small = dataclasses.replace(HOST, l2=1 << 16, l3=1 << 19)
    monkeypatch.setattr(saturate.compiler, "host_machine", lambda threads: small)
    ours, theirs = normal(200_003)[0], normal(200_003)[0]
    fast = saturate.optimize(diffuse, fallback=False, cache=False)
    fast(ours), diffuse(theirs)
    np.testing.assert_array_equal(ours, theirs)
    assert [loop["form"] for loop in fast.explain(ours).to_dict()["loops"]] == ["bands"]


def test_a_steady_step_keeps_its_written_rounding():
    def clock(t, dt, x):
        y = x.copy()
        for _ in range(1000):
            t -= dt
        for _ in range(100):
            for _ in range(50):
                t += dt / 3
        for _ in range(1000):
            y += dt * x
        return t, y

    args = 0.7, 0.1, *normal(5)
    np.testing.assert_equal(saturate.optimize(clock, fallback=False)(*args), clock(*args))


def test_a_sum_that_overflows_only_in_blocks_is_added_as_written():
    def total(x):
        s = 0.0
        for v in x:
            s += v
        return np.tanh(s)

    fast, x = saturate.optimize(total, fallback=False), np.tile([1e308, -1e308], 5000)
    x[-2:] = 0.25
    assert "checked_sum_of_trips" in fast.explain(x).to_dict()["rules"]
    for _ in range(6):  # also once the check has failed so often that it is skipped
        assert_close(fast(x), total(x))
