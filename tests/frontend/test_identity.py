"""Code that can tell a copy from its original, or an iterator that ran on from one that stopped."""

import copy
import heapq
from collections import deque

import numpy as np
import pytest

import saturate
from tests.frontend.contract import alike

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
A = np.array([3.0, 1, 4, 1.5, 5, 9, 2, 6, 5.5, 3.5, 8, 7])
K = A.astype(int) % 3


class Point:
    def __init__(self, v):
        self.v = v


def check(fn, *more):
    fast = saturate.optimize(fn)
    for a in A, -A, A:
        alike(fast, a, K, *more)


def test_write_through_sorted_list():
    def fn(a, k):
        cells = [{"v": x, "rank": 0} for x in a]
        order = sorted(cells, key=lambda c: c["v"])
        for i, c in enumerate(order):
            c["rank"] = i
        return [c["rank"] for c in cells]

    check(fn)


def test_write_through_filtered_list():
    def fn(a, k):
        cells = [Point(x) for x in a]
        big = [c for c in cells if c.v > 3]
        for c in big:
            c.v = 0.0
        return [c.v for c in cells]

    check(fn)


def test_write_through_picked_object():
    def fn(a, k):
        cells = [Point(a.sum()), Point(a.max()), Point(a.min())]
        c = cells[np.argmax(a[:3])]
        c.v += 1
        return [c.v for c in cells]

    check(fn)


def test_write_to_callers_sorted_dicts():
    def fn(a, k, d):
        s = (a * a).sum()
        ranked = sorted(d, key=lambda r: r["w"] * a[0])
        ranked[0]["w"] += s

    check(fn, [{"w": 0.0}, {"w": 2.0}, {"w": 30.0}])


def test_write_to_callers_filtered_dicts():
    def fn(a, k, d):
        low = [r for r in d if r["w"] < a[0] + 3.5]
        for r in low:
            r["w"] += 1

    check(fn, [{"w": 0.0}, {"w": 2.0}, {"w": 30.0}])


def test_heap_entry_marked_removed():
    def fn(a, k):
        h = []
        entries = []
        for i in range(len(a)):
            e = [a[i], i, True]
            heapq.heappush(h, e)
            entries.append(e)
        entries[1][2] = False
        return heapq.heappop(h)

    check(fn)


def test_array_in_two_lists():
    def fn(a, k):
        every = []
        big = []
        for x in a:
            v = np.full(2, x)
            every.append(v)
            if x > 3:
                big.append(v)
        for v in big:
            v *= 0
        return np.array(every)

    check(fn)


def test_appended_array_written_later():
    def fn(a, k):
        out = []
        u = np.zeros(2)
        for x in a:
            if x > 2:
                out.append(u)
        u += 1
        return np.array(out)

    check(fn)


def test_is_not_in_pair_loop():
    def fn(a, k):
        points = [Point(x) for x in a if x > 0]
        t = 0.0
        for p in points:
            for q in points:
                if p is not q:
                    t += p.v * q.v
        return t

    check(fn)


def test_is_not_with_counter_index():
    def fn(a, k):
        points = [Point(x) for x in a]
        t = 0.0
        for i in range(len(points)):
            for q in points:
                if points[i] is not q:
                    t += q.v
        return t

    check(fn)


def test_is_not_picked_object():
    def fn(a, k):
        points = [Point(a[0]), Point(a[1]), Point(a[2])]
        me = points[k[0]]
        t = 0.0
        for p in points:
            if p is not me:
                t += p.v
        return t

    check(fn)


def test_is_not_sorted_first():
    def fn(a, k):
        points = [Point(a[0]), Point(a[1]), Point(a[2])]
        me = sorted(points, key=lambda p: p.v)[0]
        return sum(p.v for p in points if p is not me)

    check(fn)


def test_is_root_from_stack():
    def fn(a, k):
        root = Point(0.0)
        stack = [root]
        for x in a:
            if x > 2:
                stack.append(Point(x))
        t = 0
        while stack:
            p = stack.pop()
            if p is root:
                t += 100
            t += 1
        return t

    check(fn)


def test_picked_in_its_list():
    def fn(a, k):
        points = [Point(a[0]), Point(a[1]), Point(a[2])]
        me = points[k[0]]
        return me in points

    check(fn)


def test_generator_runs_on_after_break():
    def fn(a, k):

        def halved(u):
            for _ in range(6):
                u *= 0.5
                yield u

        for u in halved(a.copy()):
            last = u
            if u.max() < 3:
                break
        return last

    check(fn)


def test_generator_writes_argument_after_break():
    def fn(a, k):

        def steps(u):
            for _ in range(5):
                u *= 0.5
                yield u.max()

        for e in steps(a):
            if e < 3:
                break
        return e

    check(fn)


def test_generator_draws_after_break():
    def fn(a, k):
        rng = np.random.default_rng(0)
        for x in (rng.random() for _ in range(5)):
            if x * 10 > a[0]:
                break
        return rng.random()

    check(fn)


def test_map_runs_on_after_break():
    def fn(a, k):

        def step(r):
            a[:] *= r
            return a.max()

        for e in map(step, [0.5, 0.5, 0.5, 0.5]):
            if e < 3:
                break
        return a.sum()

    check(fn)


def test_iterator_used_after_break():
    def fn(a, k):
        it = iter([1.0, 2.0, 3.0, 4.0, 5.0])
        t = 0.0
        for x in it:
            if x > a[0]:
                break
        for x in it:
            t += x
        return a * t

    check(fn)


def test_iterator_used_after_any():
    def fn(a, k):
        it = iter([1.0, 2.0, 3.0, 4.0, 5.0])
        r = any(x > a[0] for x in it)
        return (r, list(it))

    check(fn)


def test_ne_after_min():
    def fn(a, k):
        points = [Point(a[0]), Point(a[1]), Point(a[2])]
        me = min(points, key=lambda p: p.v)
        return sum(p.v for p in points if p != me)

    check(fn)


def test_eq_after_branch():
    def fn(a, k):
        p, q = (Point(a[0]), Point(a[1]))
        best = p if a[0] > a[1] else q
        return a.sum() * (2 if best == p else 3)

    check(fn)


def test_in_after_branch():
    def fn(a, k):
        p, q = (Point(a[0]), Point(a[1]))
        best = p if a[0] > a[1] else q
        return a.sum() * (2 if best in [p, q] else 3)

    check(fn)


def test_dict_key_after_branch():
    def fn(a, k):
        p, q = (Point(a[0]), Point(a[1]))
        w = {p: 1.0, q: 2.0}
        best = p if a[0] > a[1] else q
        return a * w.get(best, 0.0)

    check(fn)


def test_picked_changed_and_restored():
    def fn(a, k):
        points = [Point(1.0), Point(2.0), Point(3.0)]
        p = points[k[0]]
        old = p.v
        p.v = old + 0.5
        s = sum(q.v for q in points)
        p.v = old
        return s * a

    check(fn)


def test_original_changed_and_restored():
    def fn(a, k):
        rows = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
        row = rows[k[0]]
        old = rows[0][0]
        rows[0][0] = 10.0
        s = row[0] * a
        rows[0][0] = old
        return s

    check(fn)


def test_alias_changed_and_restored():
    def fn(a, k):
        x, y = ({"w": 1.0}, {"w": 2.0})
        p = x if a[0] > 0 else y
        old = p["w"]
        p["w"] = old + 0.5
        s = x["w"] + y["w"]
        p["w"] = old
        return s * a

    check(fn)


def test_copy_of_deque():
    def fn(a, k):
        q = deque()
        for x in a:
            if x > 2:
                q.append(x)
        return (copy.copy(q).popleft(), len(q), q.popleft())

    check(fn)


def test_function_attribute_in_loop():
    def fn(a, k):

        def g(x):
            g.calls += 1
            return x * 2

        g.calls = 0
        t = 0.0
        for x in a:
            t += g(x)
        return (t, g.calls)

    check(fn)


def test_set_member_changed_in_branch():
    def fn(a, k):
        s = {Point(1.0)}
        if a[0] > 0:
            for p in s:
                p.v += 1
        return a * sum(p.v for p in s)

    check(fn)


def test_keyword_default_in_loop():
    def fn(a, k):

        def make():

            def add(x, *, acc=[0]):  # noqa: B006
                acc[0] += 1
                return acc[0] * x

            return add

        add = make()
        t = 0.0
        for x in a:
            t += add(x)
        return t

    check(fn)


def test_dict_view_in_loop():
    def fn(a, k):
        vs = {"a": [0], "b": [1]}.values()
        for _ in a:
            for v in vs:
                v[0] += 1
        return next(iter(vs))[0] * a

    check(fn)


@pytest.mark.parametrize(
    "pick",
    [
        lambda a, rows: [rows[np.argmax(a[:3])]],
        lambda a, rows: [r for r in rows if r["w"] < a[0]],
        lambda a, rows: sorted(rows, key=lambda r: r["w"] * a[0]),
    ],
    ids=["picked", "filtered", "sorted"],
)
def test_returned_items_are_the_callers(pick):
    rows = [{"w": 0.0}, {"w": 2.0}, {"w": 30.0}]
    assert saturate.optimize(pick)(A, rows)[0] is pick(A, rows)[0]


def test_one_row_appended_many_times():
    def fn(a, k):
        row, out = [0.0, 1.0], []
        for x in a:
            if x > 2:
                out.append(row)
        return out

    out = saturate.optimize(fn)(A, K)
    assert out[0] is out[-1]


def test_resampled_rows_are_shared():
    def fn(a, k):
        rows = [{"w": x} for x in a]
        out = [rows[i] for i in k]
        for row in out:
            row["w"] += 1
        return [row["w"] for row in out]

    check(fn)


def test_fresh_items_still_compile():
    def fn(a):
        rows = [{"w": x, "at": i} for i, x in enumerate(a) if x > 2]
        return sorted(rows, key=lambda row: row["w"])

    assert saturate.optimize(fn, fallback=False)(A) == fn(A)


def test_array_in_two_lists_written_by_a_helper():
    def fn(a, k):
        def zero(v):
            v.fill(0)

        every = []
        big = []
        for x in a:
            v = np.full(2, x)
            every.append(v)
            if x > 3:
                big.append(v)
        _ = [zero(v) for v in big]
        return np.array(every)

    check(fn)


def test_one_array_appended_many_times():
    def fn(a, k):
        u = np.zeros(2)
        out = []
        for x in a:
            if x > 2:
                out.append(u)
        if out:
            out[0] += 1
        return np.array(out)

    check(fn)


def test_array_that_is_new_on_only_some_trips():
    def fn(a, k):
        x = np.zeros(2)
        h = []
        for v in a:
            if v > 3:
                x = x + v
            h.append(x)
        for y in h:
            y += 1
        return np.array(h)

    check(fn)


def test_last_appended_array_written_later():
    def fn(a, k):
        x = np.zeros(2)
        h = []
        for v in a:
            x = x + v
            h.append(x)
        x += 1
        return np.array(h)

    check(fn)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_generator_that_is_left_cleans_up():
    def fn(a, k):
        def g():
            try:
                for i in range(4):
                    yield a[i]
            finally:
                a[0] = 7

        for x in g():
            if x > 3:
                break
        return a.sum()

    check(fn)
