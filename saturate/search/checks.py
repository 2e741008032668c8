"""The self-checks of a reordered program: what each tests, and what it computes again."""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from saturate.ir import primitives
from saturate.ir.builder import build
from saturate.ir.program import Program
from saturate.ir.types import Type
from saturate.ir.value import Value
from saturate.search.choices import PRODUCTS, Choices, Option
from saturate.search.terms import Head, elements

DEPTH = 12  # how far back the written form is followed in search of values that are stored anyway


class Check(NamedTuple):
    """`written` are the slots to compute again, by their definitions, from `operands`."""

    intermediates: list[int]
    operands: list[int]
    written: list[int]


@functools.lru_cache(maxsize=1 << 8)
def failure(value: Type, *intermediates: Type) -> Program:
    """Whether a value holds an infinity or a NaN, or an intermediate has underflowed as a whole."""

    def largest(x: Value) -> Value:
        return primitives.reduce(abs(x), "maximum", range(x.ndim)) if x.shape else abs(x)

    def failed(result: Value, *steps: Value) -> Value:
        limits = [np.finfo(x.dtype) for x in steps]
        small = (largest(x) < f.tiny / f.eps for x, f in zip(steps, limits, strict=True))
        return functools.reduce(operator.or_, small, ~(largest(result) < np.inf))

    return build(failed, value, *intermediates)


def _is_sum(head: Head) -> bool:
    return head.name == "contract" or (head.name == "reduce" and head.attrs["combine"] == "add")


class Checks:
    """The check of each slot that needs one, given the options that were extracted."""

    def __init__(self, choices: Choices, chosen: Mapping[int, Option]) -> None:
        self.choices, self.chosen, self.nodes = choices, chosen, choices.nodes
        reordered = [slot for slot, option in chosen.items() if option.reordered]
        self.users: dict[int, set[int]] = {slot: set() for slot in chosen} if reordered else {}
        for slot, option in chosen.items() if reordered else ():
            for operand in option.operands:
                self.users[operand].add(slot)
        self.deferred: set[int] = set()
        self.marked = {self._deferred(slot) for slot in reordered}

    def _head(self, slot: int) -> Head:
        term = self.chosen[slot].term
        return self.nodes[slot if term is None else term].head

    def _deferred(self, slot: int) -> int:
        """A value that only feeds a smaller sum is checked there, where no infinity is lost."""
        while slot not in self.choices.roots and len(self.users[slot]) == 1:
            (user,) = self.users[slot]
            head = self._head(user)
            if user not in self.choices.trusted or not _is_sum(head):
                break
            if head.size > self.nodes[slot].head.size:
                break
            self.deferred.add(slot)
            slot = user
        return slot

    def _intermediates(self, slot: int) -> list[int]:
        """The new products under a slot that are multiplied again: an underflow there matters."""
        found, seen, stack = set(), set(), [(slot, False)]
        while stack:
            current, scaled = entry = stack.pop()
            new = current not in self.choices.trusted
            if entry in seen or not (new or current == slot or current in self.deferred):
                continue
            seen.add(entry)
            head = self._head(current)
            product = head.name in PRODUCTS and head.results[0].dtype.kind in "fc"
            if product and scaled and new:
                found.add(current)
            stack += [(x, scaled or product) for x in self.chosen[current].operands]
        return sorted(found)

    def _is_stored(self, slot: int, depth: int, limit: int) -> bool:
        """Whether a value is in memory anyway, or is far enough back to be put there."""
        if slot not in self.chosen or slot in self.deferred:
            return slot not in self.deferred
        head = self._head(slot)
        if not head.pure or head.name in ("update", "put") or slot in self.marked:
            return True
        if head.name == "contract" and head.size <= sum(map(elements, head.operands)):
            return True
        return depth > DEPTH and head.name not in ("view", "constant") and head.size <= limit

    def check(self, slot: int, computed: Container[int]) -> Check:
        """The check of a marked slot, which may read the slots that are `computed` by then."""
        operands: set[int] = set()
        written, level = {slot}, [slot]
        limit, depth = self.nodes[slot].head.size, 0
        while level:
            depth += 1
            needed = {x for user in level for x in self.choices.options[user][0].operands}
            level = []
            for x in sorted(needed - written - operands):
                if x in computed and self._is_stored(
                    x, depth, limit if depth < 4 * DEPTH else 1 << 62
                ):
                    operands.add(x)
                else:
                    written.add(x)
                    level.append(x)
        return Check(self._intermediates(slot), sorted(operands), sorted(written))
