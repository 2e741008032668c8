"""Heaps and queues whose length depends on data."""

import collections
import heapq

import numpy as np
import pytest

import saturate
from tests.frontend.contract import alike, compiled

MAPS = [np.random.default_rng(seed).integers(1, 5, (9, 11)).astype(float) for seed in range(3)]


def neighbours(row, column):
    return (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)


def cheapest_routes(tolls):
    cost, waiting, order = np.full(tolls.shape, np.inf), [(0.0, 0, 0)], []
    while waiting:
        paid, row, column = heapq.heappop(waiting)
        if paid < cost[row, column]:
            cost[row, column] = paid
            order.append((row, column))
            for r, c in neighbours(row, column):
                if 0 <= r < tolls.shape[0] and 0 <= c < tolls.shape[1]:
                    heapq.heappush(waiting, (paid + float(tolls[r, c]), r, c))
    return cost, order


def largest_few(tolls):
    kept = []
    for at, toll in enumerate(tolls.ravel()):
        if len(kept) < 13:
            heapq.heappush(kept, (toll, -at))
        elif toll > kept[0][0]:
            heapq.heapreplace(kept, (toll, -at))
    return kept


def breadth_first(tolls):
    steps, waiting, longest = np.full(tolls.shape, -1), collections.deque([(4, 5)]), 0
    steps[4, 5] = 0
    while waiting:
        longest = max(longest, len(waiting))
        row, column = waiting.popleft()
        for r, c in neighbours(row, column):
            if 0 <= r < 9 and 0 <= c < 11 and tolls[r, c] < 4 and steps[r, c] < 0:
                steps[r, c] = steps[row, column] + 1
                waiting.append((r, c))
    return steps, longest


def taken_from_the_front(tolls):
    waiting, total = [], 0.0
    for toll in tolls.ravel():
        waiting.append(toll)
        while sum(waiting) > 9:
            total = 0.5 * total + waiting.pop(0)
    return total, waiting


@pytest.mark.parametrize("fn", [cheapest_routes, largest_few, breadth_first, taken_from_the_front])
def test_it_compiles_and_keeps_pythons_order(fn):
    compiled(fn, *MAPS)


@pytest.mark.filterwarnings("ignore:.*runs as plain NumPy")
@pytest.mark.parametrize(
    "use",
    [
        lambda queue, heap: queue.popleft(),
        lambda queue, heap: heapq.heappop(heap),
        lambda queue, heap: heap.pop(0),
        lambda queue, heap: list(queue),
        lambda queue, heap: queue,
        lambda queue, heap: (bool(queue), isinstance(queue, collections.deque), 4.0 in queue),
    ],
)
def test_empty_ones_raise_and_other_uses_are_left_to_python(use):
    def collect(tolls, least):
        queue, heap = collections.deque(), []
        for toll in tolls.ravel():
            if toll > least:
                queue.append(toll)
                heapq.heappush(heap, toll)
        found = use(queue, heap)
        return list(found) if type(found) is collections.deque else found

    fast = saturate.optimize(collect)
    for least in 2.5, 9.0:
        alike(fast, MAPS[0][0], least)


def test_a_queue_that_is_used_for_long_drops_what_was_taken():
    def delayed(x):
        waiting, total = collections.deque(), 0.0
        for v in x:
            waiting.append(v)
            if v > 0.9:
                waiting.append(-v)
            while len(waiting) > 1500 * v + 700:
                total = 0.999 * total + waiting.popleft()
        return total, len(waiting)

    compiled(delayed, np.random.default_rng(0).random(9000))
