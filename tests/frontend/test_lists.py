"""Lists whose length is known only at run time."""

import collections

import numpy as np
import pytest

import saturate
from tests.frontend.contract import alike, compiled, runs_in_python
from tests.frontend.plain import assert_same

X = np.random.default_rng(0).normal(size=60)
ROWS = np.random.default_rng(1).normal(size=(50, 3))
Event = collections.namedtuple("Event", "when size")


def crossings(x):
    found = []
    for i in range(1, len(x)):
        if x[i - 1] < 0 <= x[i]:
            found.append(i)
    return found, np.array(found), len(found)


def hailstones(x):
    n, seen = int(abs(x[0]) * 200) + 2, []
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        seen.append(n)
    return seen, max(seen), sum(seen), seen[-3:], seen[::-2], 16 in seen


def close_pairs(x):
    pairs = []
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < 0.02:
                pairs.append((i, j, x[i]))
    return pairs, np.array(pairs), sorted(pairs, key=lambda p: p[2]), min(pairs)


def clipped(x):
    out = [0]
    for v in x:
        out.append(v if v > 0 else 0)
    return out, np.array(out), np.mean(out), sum(out)


def smoothed(x):
    out = []
    for v in x:
        if out:
            out.append(0.5 * (out[-1] + v))
        else:
            out.append(v)
    return out


def rising_stack(x):
    stack = []
    for v in x:
        while stack and stack[-1] > v:
            stack.pop()
        stack.append(v)
    return stack, [i * v for i, v in enumerate(stack)]


def _note_large(x, notes):
    for i, v in enumerate(x):
        if v > 1:
            notes["large"].append(Event(i, float(v)))


def through_a_helper(x):
    large = []
    _note_large(x, {"large": large})
    _note_large(-x, {"large": large})
    return large


def until_large(x):
    taken = []
    for v in x:
        if v > 1.2:
            break
        taken += [v, -v]
    taken.append(x[0])
    taken.sort(reverse=True)
    return taken


def comprehensions(x):
    grid = [[a * b for a in x[:40]] for b in x]
    picked = [(i, j) for i, a in enumerate(x) if a > 0 for j in range(i) if x[j] > a]
    return np.array(grid), grid[3][4], picked, [v for v in x[:5] if v > 0], grid


def generators(x):
    return (
        sum(1 for v in x if v > 0),
        any(v > 1 for v in x),
        all(a + b < 9 for a in x for b in x),
        max(abs(v) for v in x if v < 0),
        min((v for v in x if v > 100), default=None),
        min(range(len(x)), key=lambda i: abs(x[i])),
        sorted(v * v for v in x),
        list(zip(x, x[1:])),  # noqa: B905
    )


def histogram(x):
    counts = [0] * 12
    for v in x:
        counts[int(v * 2) % 12] += 1
    return counts


def with_gaps(x):
    return [v if v > 0 else None for v in x]


@pytest.mark.parametrize(
    "fn",
    [crossings, hailstones, close_pairs, clipped, smoothed, rising_stack, through_a_helper]
    + [until_large, comprehensions, generators, histogram, with_gaps],
)
def test_lists_of_numbers_and_tuples(fn):
    assert not runs_in_python(compiled(fn, X, X[::-1].copy()), X)


def test_every_way_to_join_arrays():
    def kept(rows):
        out = []
        for row in rows:
            if row[0] > 0:
                out.append(row * 2)
        joined = [join(out) for join in (np.vstack, np.hstack, np.dstack, np.column_stack)]
        return out, joined, np.stack(out, axis=1), np.concatenate(out), np.mean(out, axis=0)

    compiled(kept, ROWS)


def test_an_empty_list_makes_an_array_of_floats():
    fast = compiled(crossings, X, np.ones(60))
    assert fast(np.ones(60))[1].dtype == np.float64


def test_a_list_with_no_bound_outgrows_its_buffer_without_python():
    def countdown(start, steps):
        n, out = start[0], []
        while n > 0:
            out.append(n)
            steps[0] += 1
            n -= 1
        return np.array(out)

    fast = compiled(countdown, (np.array([5]), np.zeros(1)))
    assert not runs_in_python(fast, np.array([2_000_000]), steps := np.zeros(1))
    assert steps[0] == 2_000_000 and fast.compilations == 1


def test_the_program_does_not_grow_with_the_list():
    def doubled(rows):
        return np.vstack([row * 2 for row in rows])

    small, large = (saturate.trace(doubled, f"f64[{n},3]") for n in (100, 100_000))
    assert len(small.ops) == len(large.ops)


def test_the_first_item_is_still_the_argument():
    def orbit(x):
        path = [x]
        for _ in range(20):
            path.append(path[-1] * 0.5)
        return path

    assert compiled(orbit, X)(X)[0] is X


def one_array_many_times(x):
    state, out = np.zeros(2), []
    for v in x:
        state += v
        out.append(state)
    return np.array(out)


def written_afterwards(x):
    state, out = np.zeros(2), []
    for v in x:
        state = state + v
        out.append(state)
    state[0] = 9
    return np.array(out)


def written_through_the_list(x):
    out = [np.full(2, v) for v in x if v > 0]
    out[0][1] = 5
    return np.array(out)


def one_container_many_times(x):
    pair, out = [0.0, 0.0], []
    for v in x:
        pair[0] = v
        out.append(pair)
    return out


def container_changed_through_the_list(x):
    out = [[v, v] for v in x if v > 0]
    out[-1][0] = 3.0
    return out


def grows_while_it_is_read(x):
    queue = [v for v in x if v > 1]
    for v in queue:
        if v > 0.5:
            queue.append(v / 2)
    return queue


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "fn",
    [one_array_many_times, written_afterwards, written_through_the_list]
    + [one_container_many_times, container_changed_through_the_list, grows_while_it_is_read],
)
def test_items_are_the_objects_themselves(fn):
    alike(saturate.optimize(fn), X)


@pytest.mark.parametrize("kind", [int, float])
def test_an_argument_whose_length_changes(kind):
    def score(items, weights):
        return sum(items), items[-1], (weights[range(len(items))] * items).sum(), items

    calls = [([kind(k) for k in range(n)], X) for n in range(3, 12)]
    assert compiled(score, *calls).compilations == 2


@pytest.mark.filterwarnings("error")
def test_the_last_item_of_a_compiled_list_is_the_variable_that_was_appended():
    def halve(x):
        path = []
        while x.sum() > 1e-9:
            x = x / 2
            path.append(x)
        return x, path

    fast = saturate.optimize(halve)
    for x in np.ones(3), np.ones(3), np.zeros(3):
        last, path = fast(x)
        assert_same((last, path), halve(x))
        assert not path or path[-1] is last
    assert not runs_in_python(fast, np.ones(3))


def windows(x):
    y = x * 2
    return [y[k : k + 3] for k in range(37)]


def repeats(x):
    path, x = [], x + 1
    while x.sum() > 1e-3:
        path += [x, x]
        x = x / 2
    return path


def pairs(x):
    path = []
    while x.sum() > 1e-3:
        x = x / 2
        path.append((x.sum(), x))
    return x, path


def parts(x):
    path = []
    while x.sum() > 1e-3:
        x = x / 2
        path.append((x, x[:2]))
    return path


def idle(x):
    path, x, n = [], x + 1, x[0]
    while n < 20:
        path.append(x)
        n += 1
        if n % 3 == 0:
            x = x / 2
    return path


def first(x):
    path, start = [], x + 1
    x = start
    while x.sum() > 1e-3:
        path.append(x)
        x = x / 2
    return start, path


def twice_at_first(x):
    x = x + 1
    path = [x]
    while x.sum() > 1e-3:
        path.append(x)
        x = x / 2
    return path


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("plain", [windows, repeats, pairs, parts, idle, first, twice_at_first])
def test_a_list_shares_what_pythons_does(plain):
    fast = saturate.optimize(plain)
    for _ in range(2):
        assert_same(fast(np.ones(40)), plain(np.ones(40)))


@pytest.mark.filterwarnings("error")
def test_a_trail_of_the_states_before_each_step_compiles():
    def halve(x):
        x, path = x + 1, []
        while x.sum() > 1e-9:
            path.append(x)
            x = x / 2
        return x, path

    fast = saturate.optimize(halve)
    for x in np.ones(3), -np.ones(3):
        assert_same(fast(x), halve(x))
    assert not runs_in_python(fast, np.ones(3))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("change", [lambda x: x.append(1.0), lambda x: x.__setitem__(0, 9.0)])
def test_a_change_through_a_name_that_is_not_used_again_stays_in_its_arm(change):
    def plain(x):
        items = other = [float(x[0]), 3.0]
        if x[0] > 1:
            other = [0.0]
        else:
            change(other)
        return len(items), items[0]

    fast = saturate.optimize(plain)
    for x in np.array([2.0]), np.array([0.0]):
        assert fast(x) == plain(x)
