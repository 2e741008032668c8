"""The self-checks of a reordered program: what each tests, and what it computes again."""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from saturate.ir.builder import build
from saturate.ir.program import Program
from saturate.ir.value import Value
from saturate.search.egraphs.terms import Head, elements
from saturate.search.extract import accuracy
from saturate.search.extract.accuracy import Scaled, is_followed, is_sum, magnitude
from saturate.search.extract.choices import Choices, Option

DEPTH = 12  # how far back the written form is followed in search of values that are stored anyway
ADDITIONS = ("add", "subtract")


class Check(NamedTuple):
    """`test` says from the slots `tested` whether the check fails.

    `written` are then the slots to compute again, by their definitions, from `operands`.
    """

    test: Program
    tested: list[int]
    operands: list[int]
    written: list[int]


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
        # For each slot that is checked, the reordered values that end in it.
        self.marked: dict[int, list[int]] = {}
        summed = sorted({self._last_sum(slot) for slot in reordered})
        for slot in summed:
            self.marked.setdefault(self._kept(slot, summed), []).append(slot)

    def _head(self, slot: int) -> Head:
        term = self.chosen[slot].term
        return self.nodes[slot if term is None else term].head

    def _only_user(self, slot: int) -> int | None:
        if slot in self.choices.roots or len(self.users[slot]) != 1:
            return None
        (user,) = self.users[slot]
        return user if user in self.choices.trusted and self.chosen[user].term is not None else None

    def _last_sum(self, slot: int) -> int:
        """A value that only feeds a smaller sum is checked there, where no infinity is lost."""
        while (user := self._only_user(slot)) is not None and is_sum(self._head(user)):
            if self._head(user).size > self.nodes[slot].head.size:
                break
            self.deferred.add(slot)
            slot = user
        return slot

    def _kept(self, slot: int, checked: Container[int]) -> int:
        """A value that is only scaled and added to another is checked in that total.

        The step of an iteration cancels as it converges, and the updated value does not.
        """
        path = [slot]
        while (user := self._only_user(path[-1])) is not None and user not in checked:
            head, operands = self._head(user), self.chosen[user].operands
            linear = head.name in (*ADDITIONS, "multiply", "negative") or (
                head.name == "divide" and operands[0] == path[-1]
            )
            if not linear or operands.count(path[-1]) > 1 or head.size > self._head(slot).size:
                break
            path.append(user)
        while len(path) > 1 and self._head(path[-1]).name not in ADDITIONS:
            path.pop()
        self.deferred.update(path[:-1])
        return path[-1]

    def _written_from(self, slot: int) -> set[int]:
        """The slots that the written order computes on its way to this one."""
        found: set[int] = set()
        stack = [slot]
        while stack:
            fresh = set(self.choices.options[stack.pop()][0].operands) - found
            found |= fresh
            stack += fresh
        return found

    def _differing(self, slot: int) -> list[int]:
        """The slots under one whose errors the written order does not share, operands first."""
        found: set[int] = set()
        shared = functools.cache(self._written_from)
        # Each slot comes with the reordered value that it is a part of, if any.
        stack: list[tuple[int, int | None]] = [(slot, None)]
        seen = set(stack)
        while stack:
            current, whole = stack.pop()
            option, unchecked = self.chosen[current], current == slot or current in self.deferred
            if not unchecked and (whole is None or current in shared(whole)):
                continue
            if option.term is None or is_followed(self._head(current)):
                found.add(current)
                whole = current if unchecked and option.reordered else whole
                stack += (fresh := {(x, whole) for x in option.operands} - seen)
                seen |= fresh
        graph = {x: [y for y in self.chosen[x].operands if y in found] for x in sorted(found)}
        return list(TopologicalSorter(graph).static_order())

    def _largest_plain_sum(self, slot: int, differing: Container[int]) -> int | None:
        """Among the addends of a slot, the dearest sum of written values, as in `W @ x + ...`.

        Its scale is not needed. The written order has the same terms, and so the same errors,
        unless the other addends cancel them first, and then their scales are as large.
        """
        found, stack = [], [slot]
        while stack:
            if (current := stack.pop()) in differing and self.chosen[current].term is not None:
                head, operands = self._head(current), self.chosen[current].operands
                if head.name in ADDITIONS:
                    stack += [x for x in operands if len(self.users[x]) == 1]
                elif is_sum(head) and not any(x in differing for x in operands):
                    found.append((sum(map(elements, head.operands)), current))
        return max(found)[1] if found else None

    def _test(self, slot: int) -> tuple[Program, list[int]]:
        differing, sources = self._differing(slot), self.marked[slot]
        new = (
            x
            for x in (*differing, *sources)
            if self.chosen[x].reordered or x not in self.choices.trusted
        )
        terms = (self.chosen[x].term for x in new)
        if all(term is not None and self.choices.is_stable(term) for term in terms):
            differing = []
        read = (x for each in differing for x in self.chosen[each].operands)
        tested = list(dict.fromkeys((slot, *sources, *differing, *read)))
        plain = self._largest_plain_sum(sources[0], differing)

        def failed(*arrays: Value) -> Value:
            known = {x: Scaled(array) for x, array in zip(tested, arrays, strict=True)}
            for x in differing:
                value, given = known[x].value, [known[y] for y in self.chosen[x].operands]
                if self.chosen[x].term is None:
                    known[x] = Scaled(value, given[0].scale)
                elif x == plain:
                    known[x] = Scaled(value, None if x in sources else magnitude(value))
                else:
                    last = x in sources or x == slot
                    known[x] = accuracy.scaled(self._head(x), value, given, last)
            flags = [accuracy.overflowed(known[x].value) for x in sources]
            if (scale := known[slot].scale) is not None:
                flags.append(accuracy.inaccurate(scale, self._rounded(slot, sources, known)))
            return functools.reduce(operator.or_, flags)

        types = (self.nodes[x].facts.type for x in tested)
        return build(failed, *types).pruned(), tested

    def _rounded(self, slot: int, sources: Container[int], known: Mapping[int, Scaled]) -> Value:
        """The largest magnitudes that the written order rounds in the last step to a slot."""
        sizes = [magnitude(known[slot].value)]
        if slot not in sources:  # what cancels in this addition cancels as written too
            sizes += [magnitude(known[x].value) for x in self.chosen[slot].operands]
        return functools.reduce(np.maximum, sizes)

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
        return Check(*self._test(slot), sorted(operands), sorted(written))
