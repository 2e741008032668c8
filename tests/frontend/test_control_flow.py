import cmath
import dataclasses
import itertools
import math

import numpy as np
import pytest

import saturate
from saturate import UnsupportedError
from tests.frontend.plain import Traced, agree, cases, random

LOOPS, UNROLLED, BRANCHES = {}, {}, {}
loop, unrolled, branching = cases(LOOPS), cases(UNROLLED), cases(BRANCHES)


@loop(random(12))
def stencil(u):
    for _ in range(20):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])


@loop(random(10, 10), random(10))
def triangular(a, b):
    x = np.zeros_like(b)
    for i in reversed(range(len(b))):
        s = b[i]
        for j in range(i + 1, len(b)):
            s -= a[i, j] * x[j]
        x[i] = s / (a[i, i] + 10) + a[i, :i] @ b[:i]
    return x


@loop(random(20, dtype=np.float32))
def accumulators_take_their_types(x):
    total, count, best, where = 0, 0, -math.inf, -1
    for i, v in enumerate(x):
        if v < 0:
            continue
        total += v
        count += 1
        if v > best:
            best, where = v, i
    return total, count, best, where, i


@loop(random(12, 3))
def a_scalar_becomes_an_array(x):
    total, last = 0, None
    for row in x:
        total = total + row
        last = row * 2 if last is None else last + row
    return total, last


@loop(random(30))
def leaves_early(x):
    for i in range(len(x)):
        if x[i] > 1.2:
            return i, x[i]
    return -1, x[0]


@loop(random(12, 12))
def returns_from_a_nest(x):
    for i in range(12):
        for j in range(12):
            if x[i, j] > 2:
                return i * 12 + j
            if x[i, j] < -1:
                break
        else:
            x[i] = 0
    return -1


@loop(np.array([2.0, 9.0]))
def newton(a):
    x = a.copy()
    for step in range(100):  # noqa: B007
        new = 0.5 * (x + a / x)
        if np.abs(new - x).max() < 1e-12:
            break
        x = new
    return x, step


@loop(np.array(27))
def collatz(start):
    n, steps = int(start), 0
    while True:
        if n == 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1


@loop(random(11), 7)
def swapped_buffers(u, steps):
    u, new = u.copy(), np.zeros_like(u)
    first = u
    for _ in range(steps):
        new[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, new = new, u
    return u + 0, new + 0, first + 0


@loop(random(11), random(11, seed=1))
def swapped_arguments(a, b):
    for _ in range(11):
        b[1:] = a[:-1] + 1
        a, b = b, a


@loop(random(5))
def writes_the_argument_on_the_first_trip_only(u):
    for _ in range(12):
        u[0] = 1
        u = u + np.roll(u, 1)
    u[1] = 0
    return u


@loop(random(9), random(9, seed=1))
def leapfrog(old, now):
    for _ in range(15):
        new = 2 * now - old
        new[0] = 0
        old, now = now, new
    return old, now


@loop(random(14))
def insertion_sort(a):
    for i in range(1, len(a)):
        j = i
        while j > 0 and a[j - 1] > a[j]:
            a[j - 1], a[j] = a[j], a[j - 1]
            j -= 1


@loop(np.array([0, 2, 2, 5, 6, 6, 7, 9, 10, 12]), np.arange(12) % 5, random(12), random(5))
def sparse_product(starts, columns, values, x):
    y, z = np.zeros(len(starts) - 1), np.zeros(len(starts) - 1)
    for row, (a, b) in enumerate(zip(starts[:-1], starts[1:], strict=True)):
        y[row] = values[a:b] @ x[columns[a:b]]
        for k in range(a, b):
            z[row] += values[k] * x[columns[k]]
    return y, z


@loop(np.arange(20, dtype=np.uint8) * 13)
def bits(data):
    crc, mixed, ones = 0xFFFF, 1, 0
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xA001 if crc & 1 else crc >> 1
        mixed = ((mixed + crc) * 2654435761 + 2**62) & 0xFFFFFFFF
        ones += (mixed << 40) % 2**41 != 0
    return crc, mixed, ones


@loop(random(10) * 0.6, random(10, seed=1) * 0.6)
def complex_scalars(re, im):
    counts = np.zeros(10, np.int32)
    for k in range(10):
        c, z = complex(re[k], im[k]), 0j
        for n in range(20):  # noqa: B007
            z = z * z + c
            if abs(z) > 2:
                break
        counts[k] = n
    return counts


@loop(random(12))
def scalar_math(x):
    s = 0.0
    for i, v in enumerate(x, start=1):
        s += math.sqrt(abs(v)) + math.exp(-i / 3) * math.sin(v) + math.floor(v) + round(v)
        s += min(v, 0.5, 1 / i) + max(i, 3) + math.log(i, 2) + math.hypot(v, i) + math.erf(v)
        s += (-1) ** i + x[max(i - 3, 0)] + x[i % 12] + x[-i] + (0 < v <= 1) + float(not v > 0)
    return s


@loop(random(4, 4))
def around_library_calls(a):
    v = np.ones(4)
    for _ in range(10):
        v = np.linalg.solve(a + 5 * np.eye(4), np.sort(v))
        v /= np.linalg.norm(v)
    return v


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    speed: np.ndarray

    def move(self, dt):
        self.position = self.position + dt * self.speed


@loop(random(3))
def state_in_containers(x):
    state, pair, particle, moves = {"x": x, "n": 0}, (x, 1.0), Particle(x, x * 2), 0

    def count():
        nonlocal moves
        moves += 1

    for _ in range(10):
        state["x"] = state["x"] * 0.5
        state["n"] += 2
        pair = pair[0] + pair[1], pair[1] / 2
        particle.move(0.1)
        count()
    return state, pair, particle.position, moves


@loop(random(3, 4))
def products_of_ranges(x):
    for i, j in np.ndindex(x.shape):
        x[i, j] += i * j
    for i, j in itertools.product(range(3), range(0, 4)):
        x[i, j] *= 2


@loop(random(10, 10))
def sums_of_generators(a):
    for i in range(10):
        a[i, 0] = sum(a[i, k] * a[k, i] for k in range(i)) / 9
    return sum([row * w for row, w in zip(a, a[0], strict=True)]), sum(k for k in range(3))


@loop(random(44))
def arrays_of_comprehensions(x):
    means = np.array([x[i : i + 5].mean() for i in range(40)])
    mixed = np.array([0 if i == 0 else x[i] for i in range(40)])
    return means, mixed, np.stack([x * v for v in x]), np.asarray([(v, 2 * v) for v in x])


@loop(random(10))
def complex_functions(x):
    total = 0j
    for k, v in enumerate(x):
        total += v * cmath.exp(-2j * k / 10) + cmath.sqrt(v) + cmath.phase(cmath.log(v))
    return total


@loop(random(30) + 1j * random(30, seed=1))
def drops_the_points_that_escape(c):
    where, z, counts = np.arange(30), np.zeros_like(c), np.zeros(30, int)
    for trip in range(12):
        if not len(z):
            break
        np.multiply(z, z, z)
        z += c
        gone = abs(z) > 2
        counts[where[gone]] = trip + 1
        z, c, where = z[~gone], c[~gone], where[~gone]
    return counts, z


@loop(random(30), random(30, seed=1))
def lengths_that_part_on_a_later_trip(a, b):
    c = a + b
    for trip in range(12):
        keep = a > trip / 8 - 2
        a, b, c = a[keep], b[: len(c)], c[keep]
    return a * c, b + 0


@loop(random(40, 2))
def shortens_an_array(v):
    for _ in range(37):
        v = 0.4 * v[1:] + 0.6 * v[:-1]
    return v


@loop(random(3))
def keeps_a_history(y):
    states, times, sizes, t = [y], [0], [], 0
    for _ in range(12):
        y, t = y + 0.1 * np.roll(y, 1), t + 0.5
        states.append(y)
        times.append(t)
        sizes.append(y @ y)
    return np.array(states), np.asarray(times), np.mean(sizes), times, len(sizes), sizes[3]


@unrolled(random(3))
def keeps_copies_and_looks_back(u):
    frames, totals = [], [1.0]
    for _ in range(12):
        u[1:] += u[:-1] / 4
        frames.append(u.copy())
        totals.append(totals[-1] / 2 + u[2])
    u[0] = 0
    frames[2][0] = 9
    return np.stack(frames), np.array(totals[2:])


@unrolled(random(3))
def appends_an_array_that_changes(u):
    frames = []
    for _ in range(10):
        u += 1
        frames.append(u)
    return np.array(frames)


@unrolled(random(3))
def changes_an_appended_array_afterwards(u):
    frames = []
    for _ in range(10):
        u = u + 1
        frames.append(u)
    u[0] = 0
    return np.array(frames)


@unrolled(random(10, 2))
def changes_the_array_whose_rows_it_appended(x):
    rows = []
    for row in x:
        rows.append(row)
    x[0, 0] = 7
    return np.array(rows)


@loop(random(10))
def reads_the_list_that_it_grows(x):
    items = [1.0]
    both = (items,)
    for v in x:
        items.append(v + len(both[0]))
    return np.array(items)


@unrolled(random(10))
def lists_one_buffer_many_times(x):
    buffer = np.zeros(2)

    def filled(v):
        buffer[0] = v
        return buffer

    return np.array([filled(v) for v in x])


@loop(random(3))
def counts_without_end(x):
    for k in itertools.count(1):
        x = x / 2
        if abs(x).max() < 1e-3:
            return k


@loop(random(2), 0.1, 2.0)
def time_steps(x, dt, end):
    t = 0.0
    while t < end:
        x = x + dt * np.sin(t)
        t += dt
    return x, t


@loop(random(6))
def a_long_static_while(x):
    k = 0
    while k < 40:
        x[k % 6] += k
        k += 1
    return k


@unrolled(random(3))
def short(x):
    for k in range(3):
        x = x * k + 1
    return x


@loop(random(3))
def appends(x):
    found = []
    for _ in range(12):
        x = x * 0.5
        found.append(x)
    return np.stack(found)


@unrolled(random(3), [random(3, seed=n) for n in range(10)])
def indexes_a_list(x, layers):
    for i in range(len(layers)):
        x = np.tanh(x + layers[i])
    return x


@unrolled(random(2))
def grows(x):
    for _ in range(10):
        x = np.concatenate([x, x[-1:] * 2])
    return x


@unrolled(random(3))
def draws_from_an_iterator(x):
    numbers = iter(range(100))
    for _ in range(10):
        x = x + next(numbers)
    return x


@unrolled(random(3))
def computes_a_size(x):
    n = 1
    while n < 2000:
        n *= 2
    return np.zeros(n)[:3] + x


@branching(random(4))
def arms_write(x):
    y = x * 2
    if x.sum() > 0:
        y[0] = 1
        scale = 2
    elif x[0] > 0 or not x[1] < 0:
        x[1:] = 0
        scale = 0.5 * x[0]
    else:
        return -y
    return y * scale


@branching(random(4))
def breaks_out_of_a_list(x):
    for weight in [0.5, -2.0, 3.0]:
        x = x * weight
        if x[0] > 0:
            break
    return x


@branching(random(4))
def expressions(x):
    pick = lambda v: np.exp(v) if v.max() > 0.5 else -v  # noqa: E731
    return pick(x), (x[0] > 0) and (x[1] > 0), max(x), any(x > 0), sum(x), bool(x[0] > 0)


@pytest.mark.parametrize("name", LOOPS)
def test_long_and_data_dependent_loops_are_regions(name):
    fn, args = LOOPS[name]
    assert "loop" in agree(fn, *args).ops()


@pytest.mark.parametrize("name", UNROLLED)
def test_other_loops_unroll(name):
    fn, args = UNROLLED[name]
    assert "loop" not in agree(fn, *args).ops()


@pytest.mark.parametrize("name", BRANCHES)
def test_one_program_serves_every_path(name):
    traced = Traced(BRANCHES[name][0])
    for seed in range(12):
        agree(traced, random(4, seed=seed))
    assert len(traced.calls) == 1


def test_a_trip_count_neither_retraces_nor_lengthens_the_program():
    traced = Traced(swapped_buffers)
    for steps in 3, 0, 1, 40:
        agree(traced, random(11), steps)
    assert len(traced.calls) == 1


def test_indices_that_the_ranges_prove_are_not_checked():
    def product(a, n):
        for i in range(1, n):
            for j in range(i, n):
                a[i, j] += a[i - 1, j] * a[j, n - 1 - i]

    traced = agree(product, random(12, 12), 12)
    assert "bind" not in traced.ops()
    for n in 10, 9, 1:
        agree(traced, random(12, 12), n)
    assert len(traced.calls) == 2
    with pytest.raises(IndexError):
        traced(random(12, 12), 13)


def test_errors_that_depend_on_data_are_raised_when_the_program_runs():
    def checked(x, at):
        if (x < 0).any():
            raise ValueError("negative")
        return x[at[0]] + 1 / int(at[1]) + math.sqrt(x[0] - 1) + int(at[2]) ** 3

    traced, x = Traced(checked), np.arange(1.0, 4)
    agree(traced, x, np.array([-3, 1, 5]))
    for error, args in [
        (ValueError, (-x, [0, 1, 1])),
        (IndexError, (x, [3, 1, 1])),
        (ZeroDivisionError, (x, [0, 0, 1])),
        (ValueError, (x / 2, [0, 1, 1])),
        (UnsupportedError, (x, [0, 1, 2**30])),
    ]:
        with pytest.raises(error, match=r"test_control_flow.py:\d+"):
            traced(args[0], np.array(args[1]))
    assert len(traced.calls) == 1


def test_what_no_region_can_hold_is_refused_with_its_cause():
    def collects(x):
        found = []
        while x.max() > 0.1:
            x = x / 2
            found.append(str(len(found)))
        return found

    def changes_shape(x):
        return x[None] if x[0] > 0 else x

    def handles(x):
        try:
            return x[x.argmax() + 1]
        except IndexError:
            return x[0]

    for fn, cause in (collects, "known only at run time"), (changes_shape, "one path"):
        with pytest.raises(UnsupportedError, match=rf"test_control_flow.py:\d+: .*{cause}"):
            Traced(fn)(random(4))
    with pytest.raises(UnsupportedError, match="cannot catch"):  # no Python is there to take over
        saturate.trace(handles, random(4))


@pytest.mark.parametrize(
    "sized", [np.bincount, lambda x: np.repeat(x, x), lambda x: np.arange(x.sum())]
)
def test_a_length_without_a_bound_cannot_differ_between_trips(sized):
    def replaces(x):
        a, b = x + 1, sized(x)
        while a.sum() < 20:
            a, b = b, b + 1
        return a

    with pytest.raises(UnsupportedError, match=r"a is i64\[3\] on one path and i64\[n\d+\]"):
        Traced(replaces)(np.array([2, 0, 1]))


def test_without_source_loops_unroll_and_conditions_are_refused():
    scope = {}
    exec("def f(x):\n for i in range(12): x = x + i\n return x", scope)
    exec("def g(x): return x if x[0] > 0 else -x", scope)
    assert "loop" not in agree(scope["f"], random(3)).ops()
    with pytest.raises(UnsupportedError, match="np.where"):
        Traced(scope["g"])(random(3))


def test_a_file_that_was_edited_since_is_not_trusted(tmp_path):
    path, scope = tmp_path / "edited.py", {}
    text = "def f(x):\n    for _ in range(12):\n        x = x + 1\n    return x\n"
    exec(compile(text, str(path), "exec"), scope)
    path.write_text(text.replace("+ 1", "+ 2"))
    agree(scope["f"], random(3))


def test_a_loop_that_is_too_long_to_unroll_is_refused_at_once():
    def collects(x):
        found = {}
        for i in range(10**8):
            found[f"step {i}"] = x * i
        return found

    with pytest.raises(UnsupportedError, match="more than 100000 operations"):
        Traced(collects)(random(3))


def test_of_a_deep_nest_of_short_loops_the_inner_ones_unroll():
    def nest(x):
        for a in range(3):
            for b in range(4):
                for c in range(4):
                    for d in range(3):
                        x[a, b] += x[d, c] / 9

    assert agree(nest, random(3, 4)).ops().count("loop") == 2


def test_an_endless_iterator_that_cannot_be_indexed_is_refused():
    def halve(x):
        for factor in itertools.cycle([0.5, 0.25]):
            x = x * factor
            if x[0] < 1e-3:
                break
        return x

    with pytest.raises(UnsupportedError, match="cannot be indexed"):
        Traced(halve)(np.ones(2))


@pytest.mark.parametrize("negate", [lambda n: -n, lambda n: abs(n), lambda n: n // -1])
def test_the_least_integer_is_not_its_own_negation(negate):
    traced = agree(lambda x: negate(int(x.min())), np.array([1 - 2**63, 5]))
    with pytest.raises(UnsupportedError, match="outgrew"):
        traced(np.array([-(2**63), 5]))
