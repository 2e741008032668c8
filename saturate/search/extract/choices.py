"""What extraction chooses among: for each value, the terms that may compute it, with their prices.

A slot is a set of terms that need no self-check to stand for one another. The slots that the
written program leads to are *trusted*. The other terms of an e-class are options of its first
trusted slot, at the price of a check, as that slot is of the class's other trusted slots.
"""

from __future__ import annotations

import copy
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from saturate.ir.passes import folding
from saturate.ir.program import Op
from saturate.rewrites.loops.rule import LoopRule
from saturate.rewrites.rule import Numerics, Rule
from saturate.search.egraphs.loading import Loaded
from saturate.search.egraphs.terms import INPUT, RESULT, ENode, Head, key
from saturate.search.extract.estimates import Estimates
from saturate.search.extract.prices import STEP, check_price, price, scale_price, traffic

# Prices are rough, so a new contraction must gain more than this to replace the written one.
DOUBT = 1.03


class Option(NamedTuple):
    """`needs` is the operands, and then the binds and effects that must come first."""

    term: int | None  # None: the value of the one operand
    operands: tuple[int, ...]
    needs: tuple[int, ...]
    price: float
    reordered: bool = False
    readers: int = 1  # the fewest ops that read it, wherever it is used


class Prices:
    """The price of each term of a program, which may be the body of `loop`."""

    def __init__(self, loaded: Loaded, estimates: Estimates, loop: Op | None) -> None:
        machine, nodes = estimates.machine, loaded.terms.nodes
        self.machine, self._nodes, self._estimates = machine, nodes, estimates
        self._heads: dict[Head, float] = {}
        self._trips: dict[int, int] = {}  # among which a hoisted term's price is shared
        written = set(loaded.written)
        overwritten: dict[int, int] = {}
        for term in loaded.written:
            if nodes[term].head.name in ("update", "put"):
                overwritten.setdefault(nodes[term].operands[0], nodes[term].origin.position)
        layers = {self._layer(nodes, term) for term in written}
        self.of: list[float] = []
        for term, node in enumerate(nodes):
            cost = self._plain(node)
            if node.head.name == "view" and nodes[node.operands[0]].head.name == "view":
                cost += STEP
            if term not in written:
                if node.head.name != "contract":
                    cost *= 1.001
                elif (layer := self._layer(nodes, term)) is None or layer not in layers:
                    cost *= DOUBT
                for operand in node.operands:  # reading an array after its update forces a copy
                    if overwritten.get(operand, node.origin.position) < node.origin.position:
                        cost += 2 * traffic(nodes[operand].facts.type, machine)
            self.of.append(cost)
        if loop:
            self._amortize(loaded, loop)

    def favouring(self, rules: Iterable[Rule | LoopRule]) -> Prices:
        """These prices, with what stems from some rules so cheap that it is chosen. Exact ones
        only serve the others, so they come second."""
        shares = {rule.name: 0.6 if rule.numerics == Numerics.EXACT else 0.01 for rule in rules}
        cheaper = copy.copy(self)
        cheaper.of = [
            cost * min((shares.get(name, 1) for name in node.origin.rules), default=1)
            for cost, node in zip(self.of, self._nodes, strict=True)
        ]
        return cheaper

    def of_scale(self, term: int) -> float:
        """What a self-check spends on a term that the written order does not have."""
        return scale_price(self._nodes[term].head, self.machine) / self._trips.get(term, 1)

    @staticmethod
    def _layer(nodes: Sequence[ENode], term: int) -> object:
        """The types of a product with constant weights. Other weights leave its cost as it is."""
        head, operands = nodes[term].head, nodes[term].operands
        if head.name != "contract" or all(nodes[x].data is None for x in operands):
            return None
        return frozenset(head.operands), head.results

    def _of_head(self, head: Head) -> float:
        if head.op and "counter" in head.attrs:
            return self._estimates.of_loop(head.op)
        return price(head, self.machine)

    def _plain(self, node: ENode) -> float:
        head = node.head
        if head not in self._heads:
            self._heads[head] = 0.0 if head.composite else self._of_head(head)
        return self._heads[head] * (
            1e-6 if folding.is_folded(head.name, head.size, node.data) else 1
        )

    def _amortize(self, loaded: Loaded, loop: Op) -> None:
        """What does not depend on the trip will be hoisted, and paid for once."""
        counter = loop.attrs["counter"]
        varying = {counter, *loaded.binders}
        invariant = set(loaded.inputs[len(loop.results) :])
        for term, (head, operands, *_) in enumerate(loaded.terms.nodes):
            if (
                head.hoistable
                and invariant.issuperset(operands)
                and varying.isdisjoint(head.symbols)
            ):
                invariant.add(term)
                self._trips[term] = max(1, 2 * counter.hint)
                self.of[term] /= self._trips[term]


class Choices:
    """Each slot's options. The first is its definition, and definitions form no cycle.

    `same` gives the earliest term that each equals without a check, and `equal` with one.
    """

    def __init__(
        self,
        loaded: Loaded,
        prices: Prices,
        same: Sequence[int],
        equal: Sequence[int] | None = None,
    ) -> None:
        self.loaded, self.nodes, self.prices = loaded, loaded.terms.nodes, prices
        self.members: dict[int, list[int]] = {}
        for term, node in enumerate(self.nodes):
            picked = node.head.name == RESULT and self.nodes[node.operands[0]].head.composite
            if not (node.head.composite or picked):
                self.members.setdefault(same[term], []).append(term)
        steps = loaded.terms.derivations
        self._checked_rules = {x.rule.name: x.rule for x in steps if x.rule and x.rule.checked}
        self.slot = same
        self.roots = [same[x] for x in loaded.roots]
        self._same, self._hosts = same, {}  # type: ignore[var-annotated]
        self.options = self._reachable()
        self.trusted = set(self.options)
        if equal is not None:
            self._pool(same, equal)
            self.options = self._reachable()

    def is_stable(self, term: int) -> bool:
        """Whether the checked rules that led to a term are all such as cannot cancel."""
        known = self._checked_rules
        used = [known[name] for name in self.nodes[term].origin.rules if name in known]
        return bool(used) and all(rule.stable for rule in used)

    def dropped_calls(self, chosen: Container[int]) -> list[int]:
        """The slots of the calls that may raise, for which nothing that is chosen stands."""
        return [
            self.slot[call]
            for call, forms in self.loaded.calls.items()
            if not any(self.slot[term] in chosen for term in (call, *forms))
        ]

    def _pool(self, same: Sequence[int], equal: Sequence[int]) -> None:
        hosts = {equal[slot]: slot for slot in sorted(self.trusted, reverse=True)}
        self.slot = [
            own if own in self.trusted else hosts.get(equal[own], equal[own]) for own in same
        ]
        for own in sorted(self.members):
            if self.slot[own] != own:
                self.members[self.slot[own]] += self.members.pop(own)
        self._hosts = {slot: hosts[equal[slot]] for slot in self.trusted}

    def _reachable(self) -> dict[int, list[Option]]:
        options: dict[int, list[Option]] = {}
        stack = [*self.roots, *(self.slot[call] for call in self.loaded.calls)]
        while stack:
            if (slot := stack.pop()) not in options:
                options[slot] = self._options(slot)
                for option in options[slot]:
                    stack += option.needs
        return options

    def _options(self, slot: int) -> list[Option]:
        loaded, machine, slots = self.loaded, self.prices.machine, self.slot
        first = self.nodes[slot].head
        members = self.members[slot][:1] if first.name == INPUT else self.members[slot]
        inexact = bool(self._hosts and first.results) and first.results[0].dtype.kind in "fc"
        trusted = slot in self._hosts
        found: dict[tuple[int, ...], Option] = {}
        for term in members:
            node = self.nodes[term]
            needs = operands = tuple([slots[x] for x in node.operands])
            if (signature := key(node.head, operands)) in found:
                continue
            if loaded.binders or loaded.preceding:
                waits = {loaded.binders.get(symbol) for symbol in node.head.symbols}
                waits |= {loaded.preceding.get(term), loaded.preceding.get(slot)}
                needs += tuple(sorted(slots[x] for x in waits if x is not None))
            if slot in needs:
                continue
            cost, reordered = self.prices.of[term], inexact and trusted and self._same[term] != slot
            if reordered:
                cost += check_price(first, machine, self.is_stable(term))
            scaled = reordered or (inexact and not trusted and node.data is None)
            if scaled and not self.is_stable(term):
                cost += self.prices.of_scale(term)
            readers = 3 if node.head.name == "lu_factors" else 1
            found[signature] = Option(term, operands, needs, cost, reordered, readers)
        if trusted and (host := self._hosts[slot]) != slot:
            found[()] = Option(
                None, (host,), (host,), inexact * check_price(first, machine), inexact
            )
        return list(found.values())
