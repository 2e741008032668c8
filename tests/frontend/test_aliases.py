"""Variables that hold different containers on different paths."""

import dataclasses
import itertools
import random
import types

import numpy as np
import pytest

import saturate
from tests.frontend.contract import alike, compiled

pytestmark = pytest.mark.filterwarnings("ignore:.*runs as plain NumPy")

SIGNS = [np.array(signs) * np.arange(1.0, 4) for signs in itertools.product((1, -1), repeat=3)]
LONG = [np.random.default_rng(seed).normal(size=40) for seed in range(4)]


@dataclasses.dataclass
class Point:
    x: float


def second_name(x):
    a = b = [x[0]]
    if x[1] > 0:
        a = [x[2]]
    a[0] = 5.0
    return b[0]


def chosen_object(x):
    a, b = Point(x[0]), Point(x[1])
    (a if x[2] > 0 else b).x += 10
    return a.x, b.x


def chosen_namespace(x):
    a, b = types.SimpleNamespace(v=x[0]), types.SimpleNamespace(v=x[1])
    either = a if x[2] > 0 else b
    a.v = 7.0
    return either.v


def changed_or_replaced(x):
    a = {"v": x[0]}
    if x[1] > 0:
        a["v"] = x[2]
    else:
        a = {"v": -x[2]}
    return a


def bound_on_one_path(x):
    a = [x[0]]
    if x[1] > 0:
        b = a
    a[0] = x[2]
    return b[0] if x[1] > 0 else 0.0


def same_object(x):
    a, b = [x[0]], [x[1]]
    return (a if x[2] > 0 else b) is a


def being_run_over(x):
    a, total = [x[0], x[1]], 0.0
    for v in a:
        if x[2] > 0:
            a = [x[2], v]
        a[1] = 9.0
        total += v
    return total


@pytest.mark.parametrize(
    "fn",
    [
        second_name,
        chosen_object,
        chosen_namespace,
        changed_or_replaced,
        bound_on_one_path,
        same_object,
        being_run_over,
    ],
)
def test_a_change_shows_under_every_name(fn):
    fast = saturate.optimize(fn)
    for x in SIGNS:
        alike(fast, x)


def best_is_current(x):
    current, best = [0.0, 0.0], [0.0, 0.0]
    for v in x:
        current[0] += v
        if v > 1:
            best = current
    return best[0]


def both_are_carried(x):
    a = b = [0.0]
    for v in x:
        a[0] += v
        a, b = [b[0] + 1], a
        if v > 0:
            b = a
    return a[0], b[0]


def first_list_is_kept(x):
    first = todo = [0.0]
    for v in x:
        todo.append(v)
        if v > 1:
            todo = [w for w in todo if w > 0]
    return first, todo


@pytest.mark.parametrize("fn", [best_is_current, both_are_carried, first_list_is_kept])
def test_a_change_on_a_later_trip_shows_too(fn):
    fast = saturate.optimize(fn)
    for x in LONG:
        alike(fast, x)


def test_the_callers_own_list_is_changed_and_returned():
    def fill(x, a, b):
        (a if x[0] > 0 else b)[0] = x[1]

    def pick(x, a, b):
        return a if x[0] > 0 else b

    fill, pick = saturate.optimize(fill), saturate.optimize(pick)
    for x in SIGNS:
        a, b = [1.0], [2.0]
        alike(fill, x, a, b)
        assert pick(x, a, b) is (a if x[0] > 0 else b)


def swapped_rows(x):
    old, new = [0.0, 1.0], [0.0, 0.0]
    for v in x:
        new[0], new[1] = old[1] + v, old[0] * 0.5
        old, new = new, old
    return old


def best_so_far(x):
    best = Point(0.0)
    for v in x:
        tried = Point(v)
        if tried.x > best.x:
            best = tried
    return best.x


def replaced_and_changed(x):
    state = {"level": 0.0}
    for v in x:
        if v > 1:
            state = {"level": v}
        state["level"] += 1
    return state


def frontiers(x):
    frontier, seen = [0], np.zeros(len(x), bool)
    while frontier:
        reached = []
        for at in frontier:
            for other in (2 * at + 1) % len(x), (3 * at) % len(x):
                if x[other] > -1 and not seen[other]:
                    seen[other] = True
                    reached.append(other)
        frontier = reached
    return seen


def survivors(x):
    alive = []
    for v in x:
        alive.append(v)
        if v > 1:
            alive = [w * 0.5 for w in alive if w > 0]
    return alive


def generations(x):
    now, following = [1.0], []
    for v in x[:12]:
        for size in now:
            following.append(size + v)
            if size > 0:
                following.append(-size)
        now, following = following, []
    return now


@pytest.mark.parametrize(
    "fn", [swapped_rows, best_so_far, replaced_and_changed, frontiers, survivors, generations]
)
def test_a_container_with_one_name_compiles(fn):
    compiled(fn, *LONG)


def test_a_dict_is_stored_to_by_data():
    def tally(x):
        counts = {-1: 0, 0: 0, 1: 0.5}
        for v in x:
            counts[int(np.clip(v, -1, 1) * 1.5)] += 1
        return counts

    def gains_a_key(x):
        counts = {0: 0}
        for v in x:
            counts[int(v)] = v
        return counts

    compiled(tally, *LONG)
    alike(saturate.optimize(gains_a_key), LONG[0])


def test_tuples_of_data_are_compared():
    def compare(x):
        a, b = (x[0] > 0, x[1]), (x[2] > 0, 2.0)
        found = a == b, a != b, a < b, a <= b, a > (*b, 1), (1, a) >= (1, b), list(a) == list(b)
        return found, a in [(True, 2.0), (False, -2.0)], a == list(a)

    compiled(compare, *SIGNS)


def test_a_nan_in_a_tuple_equals_itself():
    def compare(x):
        v = x[0]
        w = v if x[1] > 0 else x[0]
        return (v,) == (w,)

    fast = saturate.optimize(compare)
    for sign in 1, -1:
        alike(fast, np.array([np.nan, sign]))


def test_draws_from_a_list_of_run_time_length():
    def draw(x):
        own, rng = random.Random(int(abs(x[0]) * 100)), np.random.default_rng(len(x))
        items = [i for i in range(len(x)) if x[i] > 0]
        own.shuffle(items)
        return own.choice(items), own.sample(items, 2), rng.choice(items), items

    compiled(draw, *LONG)


def test_a_shuffle_that_is_refused_draws_nothing():
    def attempt(x, rng):
        try:
            rng.shuffle(np.broadcast_to(x, (2, 3)))
        except ValueError:
            return rng.random()

    fast = saturate.optimize(attempt)
    assert fast(SIGNS[0], np.random.default_rng(1)) == np.random.default_rng(1).random()
