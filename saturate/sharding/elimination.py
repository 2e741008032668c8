"""Minimizes a sum of cost tables over discrete choices, by eliminating one choice at a time.

This is exact while the tables stay small, as they do in programs that are not very tangled.
Beyond that a choice's tables are eliminated in groups (mini-buckets), which approximates.
"""

from __future__ import annotations

import collections
import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_ENTRIES = 1 << 18


class CostTable(NamedTuple):
    """`costs` has one axis for each of `choices`."""

    choices: tuple[int, ...]
    costs: np.ndarray


def _total(tables: Sequence[CostTable], choices: Sequence[int]) -> np.ndarray:
    """The tables' sum, with its axes in the order of `choices`."""
    total = np.zeros((1,) * len(choices))
    for own, costs in tables:
        order = sorted(range(len(own)), key=lambda axis: choices.index(own[axis]))
        absent = [axis for axis, choice in enumerate(choices) if choice not in own]
        total = total + np.expand_dims(costs.transpose(order), absent)
    return total


def _scope(tables: Sequence[CostTable]) -> set[int]:
    return {choice for table in tables for choice in table.choices}


def minimize(sizes: Sequence[int], tables: Sequence[CostTable]) -> list[int]:
    """For each choice, which of its `sizes` options to take."""
    buckets: dict[int, dict[int, CostTable]] = collections.defaultdict(dict)
    keys = itertools.count()

    def add(table: CostTable) -> None:
        key = next(keys)
        for choice in table.choices:
            buckets[choice][key] = table

    def entries(group: Sequence[CostTable]) -> int:
        return math.prod(sizes[choice] for choice in _scope(group))

    def width(choice: int) -> int:
        return entries(list(buckets[choice].values()))

    for own, costs in tables:
        free = tuple(choice for choice in own if sizes[choice] > 1)
        add(CostTable(free, costs.reshape([sizes[choice] for choice in free])))
    heap, eliminated = sorted((width(choice), choice) for choice in buckets), []
    while heap:
        known, choice = heapq.heappop(heap)
        if choice not in buckets:
            continue
        if known != width(choice):
            heapq.heappush(heap, (width(choice), choice))
            continue
        bucket = buckets.pop(choice)
        eliminated.append((choice, list(bucket.values())))
        groups: list[list[CostTable]] = []
        for key, table in bucket.items():
            for other in set(table.choices) - {choice}:
                del buckets[other][key]
            group = next((g for g in groups if entries([*g, table]) <= MOST_ENTRIES), None)
            groups.append([table]) if group is None else group.append(table)
        for group in groups:
            others = sorted(_scope(group) - {choice})
            add(CostTable(tuple(others), _total(group, [choice, *others]).min(axis=0)))
            for other in others:
                if len(buckets[other]) <= 8:  # a hub's width is looked at when it comes up
                    heapq.heappush(heap, (width(other), other))
    taken = [0] * len(sizes)
    for choice, group in reversed(eliminated):
        rows = (
            costs[tuple(slice(None) if c == choice else taken[c] for c in own)]
            for own, costs in group
        )
        taken[choice] = int(np.argmin(sum(rows, np.zeros(sizes[choice]))))
    return taken
