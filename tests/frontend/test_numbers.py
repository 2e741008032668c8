"""Python's numbers stay Python's: where paths meet, beyond 64 bits, and where they raise."""

import cmath
import math
import operator
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import saturate
from saturate.frontend.state import bounds
from tests.frontend.contract import alike, compiled, runs_in_python
from tests.frontend.plain import Traced, agree

LOW, HIGH = np.arange(12, dtype=np.uint8), np.arange(12, dtype=np.uint8) * 20


def floored(x):
    return max(x.max(), 100) * 50


def capped_squares(x):
    out = np.zeros(len(x))
    for i, v in enumerate(x):
        v = min(v, 200)
        out[i] = v * v
    return out


def mean_above(x):
    total = count = 0
    for v in x:
        if v > 100:
            total, count = total + v, count + 1
    return total, count and total / count


def largest(x):
    best = -np.inf
    for v in x:
        if v > best and v > 50:
            best = v
    return best, isinstance(best, float), best / 4


def three_kinds(x):
    t = 0
    for v in x:
        if v > 200:
            t = np.float32(v)
        elif v > 5:
            t = t + 0.1
    return t, -t, t > 0.5, math.sqrt(t), round(t), x.sum() * 1.0 + t


def clamped_items(x):
    return np.array([max(v - 50.0, 0) for v in x * 1.0 + 45]), sum(min(v, 7) for v in x)


def mixed_index(x):
    start, sums = 0, np.zeros(len(x))
    for i, stop in enumerate(x.astype(int) % 13):
        sums[i] = x[start:stop].sum()
        start = stop
    return sums


def flags(x):
    found = False
    for v in x:
        if v > 100:
            found = v % 3 == 0
    return found, found is False, not found


@pytest.mark.parametrize(
    "fn",
    [floored, capped_squares, mean_above, largest, three_kinds, clamped_items, mixed_index, flags],
)
def test_a_number_has_the_type_of_the_path_that_was_taken(fn):
    fast = compiled(fn, LOW, HIGH)
    assert not runs_in_python(fast, LOW)
    assert not runs_in_python(fast, HIGH)


def test_a_loop_of_no_trips_leaves_the_first_value():
    def total(x, n):
        s = 0
        for i in range(n[0]):
            s += x[i]
        return s

    compiled(total, *((np.ones(9, np.float32), np.array([n])) for n in (0, 4)))


def test_an_accumulator_that_starts_at_zero_carries_one_value():
    def total(x):
        s = 0
        for v in x:
            s += v
        return s

    (loop,) = (op for op in agree(total, np.ones(20)).calls[0].program.ops if op.regions)
    assert [str(var.type) for var in loop.results] == ["f64[]"]
    assert {op.name for op in loop.regions[0].ops} == {"view", "add", "constant"}


def test_an_array_whose_dtype_depends_on_data_is_left_to_python():
    def scaled(x):
        return x * max(x.mean(), 20)

    fast = compiled(scaled, LOW, HIGH)
    assert runs_in_python(fast, LOW)
    assert not runs_in_python(fast, HIGH)


def last_large(x):
    for v in x:
        if v > 100:
            last = v
    return last


def counted_on(x):
    if x[5] > 50:
        n = 1
    n += 1
    return n


def read_by_a_closure(x):
    def get():
        return found

    if x[5] > 50:
        found = x[0]
    return [get()]


@pytest.mark.parametrize("fn", [last_large, counted_on, read_by_a_closure])
def test_a_variable_that_is_unbound_raises(fn):
    assert not runs_in_python(compiled(fn, LOW, HIGH), HIGH)


EDGES = [0, 1, -1, 3, -7, 63, 64, 2**31, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
OPERATORS = "add sub mul truediv floordiv mod rshift and_ xor lt eq"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_integer_operators_at_the_ends_of_the_range(name):
    op = getattr(operator, name)
    pairs = [np.array([a, b]) for a in EDGES for b in EDGES]
    compiled(lambda x: (op(int(x[0]), int(x[1])), op(int(x[0]), 1)), *pairs)


FLOATS = [0.0, -0.0, 0.5, -2.0, 3.0, 1e200, 2.0**53, 2.0**63, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("name", ["lt", "le", "eq", "ge"])
def test_integers_and_floats_compare_exactly(name):
    op = getattr(operator, name)
    pairs = [(np.array([a]), np.array([b])) for a in EDGES for b in FLOATS]
    fast = compiled(lambda i, f: (op(int(i[0]), float(f[0])), op(float(f[0]), int(i[0]))), *pairs)
    assert not any(runs_in_python(fast, *pair) for pair in pairs)


@pytest.mark.parametrize(
    "op",
    [
        *(operator.pow, operator.truediv, operator.mod, math.pow, math.fmod, math.log),
        lambda a, b: (math.cos(a), math.tan(b)),
        lambda a, b: (math.acos(a), math.log1p(b)),
        lambda a, b: (math.exp(a), math.floor(b)),
        lambda a, b: abs(complex(a, b) ** 2),
        lambda a, b: cmath.exp(complex(min(a, 1.0), min(b, 1.0))),
    ],
)
def test_float_operations_raise_or_turn_complex_as_pythons_do(op):
    compiled(
        lambda x: op(float(x[0]), float(x[1])), *(np.array([a, b]) for a in FLOATS for b in FLOATS)
    )


def test_a_power_of_integers_is_a_float_if_its_exponent_is_negative():
    fast = compiled(lambda x: 3 ** int(x[0]), *(np.array([n]) for n in (-3, 0, 4, 39, 40, 100)))
    assert not runs_in_python(fast, np.array([-3]))


def test_a_complex_takes_a_float64_for_a_python_float():
    compiled(lambda x: (1j * x[0], x[0] * 1j), np.ones(1))


def test_a_big_integer_gives_way_without_repeating_a_write():
    def powers(out, base):
        p = 1
        for i in range(len(out)):
            out[i] += p % 1000
            p *= base
        return p

    fast = compiled(powers, (np.ones(30), 2), (np.ones(30), 1000))
    assert not runs_in_python(fast, np.ones(30), 2)


def test_a_product_of_sizes_does_not_wrap():
    def fn(x):
        n = len(x)
        return x[0] + n * n * n * n

    compiled(fn, *(np.zeros(n) for n in (3, 5, 100_000)))


def test_counters_need_no_checks():
    def count(x, start):
        n = start
        for row in x:
            for v in row:
                n += int(v) + 1
        return n

    assert "bind" not in agree(count, np.ones((20, 20), np.uint8), 5).ops()


def test_a_limit_that_is_never_reached_stays_compiled():
    def halvings(x, limit):
        for n in range(limit):  # noqa: B007
            x = x / 2
            if x.max() < 1:
                break
        return n

    fast = compiled(halvings, (np.full(3, 1e6), sys.maxsize), (np.full(3, 1e6), 10**30))
    assert not runs_in_python(fast, np.full(3, 1e6), sys.maxsize)


def test_a_program_has_the_widest_of_a_numbers_types():
    assert saturate.trace(floored, LOW).run(LOW) == 5000
    assert saturate.grad(lambda x: max(x.sum(), 0) * 3)(np.ones(2)).tolist() == [3, 3]


def test_a_program_that_cannot_give_way_says_so():
    with pytest.raises(saturate.UnsupportedError, match="outgrew 64 bits"):
        Traced(lambda x: int(x[0]) + 1)(np.array([sys.maxsize]))


ranges = st.tuples(*[st.integers(-70, 70) | st.integers(-(2**63), 2**63 - 1)] * 3).map(sorted)


@pytest.mark.parametrize("name", "add sub mul floordiv mod lshift rshift and_ or_ xor pow".split())  # noqa: SIM905
@given(ranges, ranges)
def test_bounds_hold_the_exact_result(name, a, b):
    op = getattr(operator, name)
    low, high = bounds.of_result(op, (a[0], a[2]), (b[0], b[2]))
    shifts = name in ("lshift", "rshift", "pow")
    for x in a:
        for y in (y for y in b if (0 <= y <= 64 if shifts else y)):
            assert low <= op(x, y) <= high


@pytest.mark.filterwarnings("ignore:.*runs as plain NumPy")
@pytest.mark.parametrize("dtype", [bool, np.uint64, np.float32])
def test_a_fill_beyond_64_bits(dtype):
    fast = saturate.optimize(lambda x, fill: np.full_like(x, fill))
    for fill in 2**63, 2**64, -(2**63) - 1:
        alike(fast, np.zeros(3, dtype), fill)
