"""The terms of a search, and the derivations that equate them.

egglog sees a term as its number, its head's number and its operands' numbers. Attributes, index
maps and constant data stay here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from saturate.ir.builder import native_form
from saturate.ir.errors import Source
from saturate.ir.expr import Symbol, hint
from saturate.ir.passes import folding
from saturate.ir.primitives import LABELS, contraction_labels
from saturate.ir.program import DEFINITIONS, Attrs, Op, symbols_in
from saturate.ir.types import Tensor, Type
from saturate.rewrites.facts import Facts, derive
from saturate.rewrites.loops.rule import LoopRule
from saturate.rewrites.patterns import RESULT
from saturate.rewrites.rule import Rule

# Not maximum and minimum, which prefer one operand when given zeros of both signs.
COMMUTATIVE = {"add", "multiply", "equal", "not_equal", "bitwise_and", "bitwise_or", "bitwise_xor"}
INPUT = "<input>"
DONE = "<done>"  # no value: the checks of its operand have passed


@dataclass(eq=False)
class Head:
    """An op without its operands.

    One with an `op` stands for that op alone and is equal to no other. `mirror` is the same op on
    two operands in the other order; if no op is, then the mirror is `flipped`.
    """

    number: int
    name: str
    attrs: Attrs
    operands: tuple[Type, ...]
    results: tuple[Type, ...]
    op: Op | None = None
    mirror: Head | None = field(default=None, repr=False)
    flipped: bool = False

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:
        if self.op:
            return self.op.symbols
        return frozenset(symbols_in((self.results, *self.attrs.values())))

    @functools.cached_property
    def composite(self) -> bool:
        if self.name not in DEFINITIONS:
            return False
        return bool(
            DEFINITIONS[self.name].decompose or native_form(self.name, self.operands, self.attrs)
        )

    @functools.cached_property
    def elementwise(self) -> bool:
        return self.name in DEFINITIONS and DEFINITIONS[self.name].elementwise

    @functools.cached_property
    def size(self) -> int:
        return sum(map(elements, self.results))

    @functools.cached_property
    def pure(self) -> bool:
        """Whether it may be computed at any time: it raises nothing and calls no library."""
        if self.name in (INPUT, RESULT, DONE) or (self.op and self.name != "empty"):
            return False
        return not DEFINITIONS[self.name].library

    @functools.cached_property
    def hoistable(self) -> bool:
        """Whether it leaves a loop if it is the same on every trip."""
        found = DEFINITIONS.get(self.name)
        routine = found.routine if found and not found.may_fail else None
        return self.pure or self.composite or (routine is not None and not routine.allocates)


def elements(type: Type) -> int:
    return math.prod(max(0, hint(n)) for n in type.shape)


class Origin(NamedTuple):
    """The op of the written program that a term stems from, and the rules that led from there."""

    position: int
    source: Source | None = None
    rules: tuple[str, ...] = ()


class ENode(NamedTuple):
    head: Head
    operands: tuple[int, ...]
    origin: Origin
    facts: Facts
    data: int | None  # how many constant elements it is computed from, if from nothing else
    spread: int | None  # the same, to an elementwise op


class Derivation(NamedTuple):
    """`left` equals `right` by `rule`, given the equalities that its match relied on.

    Without a rule they are the same by definition.
    """

    left: int
    right: int
    rule: Rule | LoopRule | None = None
    given: tuple[tuple[int, int], ...] = ()


class Partition:
    """Disjoint sets of terms, each known by its earliest."""

    def __init__(self, parents: Iterable[int] = ()) -> None:
        self.parents = list(parents)

    def find(self, term: int) -> int:
        parents = self.parents
        while parents[term] != term:
            parents[term] = term = parents[parents[term]]
        return term

    def union(self, a: int, b: int) -> bool:
        a, b = self.find(a), self.find(b)
        self.parents[max(a, b)] = min(a, b)
        return a != b


def key(head: Head, operands: tuple[int, ...]) -> tuple[int, ...]:
    """A term's identity, which is the same with commuting operands in either order."""
    own = (head.number, *operands)
    return min(own, (head.mirror.number, operands[1], operands[0])) if head.mirror else own


class Terms:
    """Terms, each of which is stored once and comes after its operands."""

    def __init__(self, fold: bool) -> None:
        self.fold = fold
        self.nodes: list[ENode] = []
        self.derivations: list[Derivation] = []
        self.equal = Partition()
        self._heads: dict[object, Head] = {}
        self._numbers: dict[tuple[int, ...], int] = {}

    def head(
        self, name: str, attrs: Attrs, operands: tuple[Type, ...], results: tuple[Type, ...]
    ) -> Head:
        found = self._heads.get(signature := (name, attrs, operands, results))
        if found:
            return found
        head = self._heads[signature] = Head(len(self._heads), *signature)
        if name in COMMUTATIVE:
            head.mirror = self.head(name, attrs, operands[::-1], results)
        elif name == "contract":
            left, right, out = contraction_labels(attrs["spec"])
            names = str.maketrans(dict(zip(dict.fromkeys(right + left), LABELS, strict=False)))
            spec = f"{right},{left}->{out}".translate(names)
            head.mirror = self.head(name, Attrs({"spec": spec}), operands[::-1], results)
        elif head.elementwise and len(operands) == 2:
            head.mirror = self.unique(name, attrs, operands[::-1], results)
            head.mirror.flipped = True
        return head

    def unique(
        self,
        name: str,
        attrs: Attrs,
        operands: tuple[Type, ...],
        results: tuple[Type, ...],
        op: Op | None = None,
    ) -> Head:
        head = Head(len(self._heads), name, attrs, operands, results, op)
        self._heads[head] = head
        return head

    def head_of(self, op: Op) -> Head:
        operands, results = (tuple([v.type for v in vs]) for vs in (op.operands, op.results))
        # Blank arrays are kept apart, or the updates of one would have to copy it.
        if op.regions or op.name == "empty" or op.definition.effect:
            return self.unique(op.name, op.attrs, operands, results, op)
        return self.head(op.name, op.attrs, operands, results)

    def add(self, head: Head, operands: tuple[int, ...], origin: Origin, fold: bool = True) -> int:
        """The number of this term. A scalar that is known is replaced by its value."""
        found = self._numbers.get(signature := key(head, operands))
        if found is not None and (fold or self.nodes[found].head.name == head.name):
            return found
        nodes = self.nodes
        data = spread = None
        if fold and self.fold and head.pure and not head.symbols:
            read = [nodes[i].spread if head.elementwise else nodes[i].data for i in operands]
            data = folding.footprint(head.name, head.size, read, head.operands)
            spread = folding.spread(head.name, data, read)
        facts = self._facts(head, operands, data is not None)
        type = facts.type
        number = self._numbers[signature] = len(nodes)
        nodes.append(ENode(head, operands, origin, facts, data, spread))
        self.equal.parents.append(number)
        if data is None or type.shape or head.name == "constant" or head.composite:
            return number
        if self._reads_blank(number):  # or a true zero could be taken from memory that is not set
            return number
        attrs = Attrs({"value": Tensor(self.value(number))})
        origin = origin._replace(rules=(*origin.rules, folding.NAME))
        constant = self.add(self.head("constant", attrs, (), (type,)), (), origin)
        self.equate(Derivation(number, constant))
        self._numbers[signature] = constant
        return constant

    def _reads_blank(self, term: int) -> bool:
        seen, waiting = {term}, [term]
        while waiting:
            if (node := self.nodes[waiting.pop()]).head.name == "empty":
                return True
            waiting += (fresh := set(node.operands) - seen)
            seen |= fresh
        return False

    def _facts(self, head: Head, operands: tuple[int, ...], known: bool) -> Facts:
        type = head.results[0] if head.results else Type(np.dtype(bool), ())
        given = [self.nodes[i].facts for i in operands]
        if head.name == RESULT:  # what is known of an op is about its first result
            return Facts(type, known)
        return derive(head.name, head.attrs, type, given, known)

    def forget_structure(self, built: set[int]) -> None:
        """Treat these terms as plain arrays, in the facts of what is made from them too."""
        changed: set[int] = set()
        for term, node in enumerate(self.nodes):
            if node.facts.structured and (term in built or not changed.isdisjoint(node.operands)):
                facts = self._facts(node.head, node.operands, node.facts.known)
                if term in built or not facts.structured:
                    changed.add(term)
                    self.nodes[term] = node._replace(facts=facts._replace(structured=False))

    def equate(self, derivation: Derivation) -> None:
        if derivation.left != derivation.right:
            self.derivations.append(derivation)
            self.equal.union(derivation.left, derivation.right)

    def cone(self, terms: Iterable[int]) -> list[int]:
        """These terms and all that they are computed from, in order."""
        seen, stack = set(), list(terms)
        while stack:
            if (term := stack.pop()) not in seen:
                seen.add(term)
                stack += self.nodes[term].operands
        return sorted(seen)

    def value(self, term: int) -> np.ndarray:
        """The data of a term that is known."""
        values: dict[int, np.ndarray] = {}
        for i in self.cone([term]):
            head, operands = self.nodes[i][:2]
            arrays = [values[x] for x in operands]
            values[i] = folding.evaluate(head.name, head.attrs, arrays, head.results[0])
        return values[term]

    def classes(self, derivations: Sequence[Derivation], start: Sequence[int] = ()) -> list[int]:
        """For each term, the earliest that these derivations and congruence make it equal to.

        The e-graph has one equality. This tells apart those that hold to the last bit.
        """
        partition = Partition(start or range(len(self.nodes)))
        find, changed = partition.find, True
        while changed:
            waiting = []
            changed = False
            for step in derivations:
                if all(find(a) == find(b) for a, b in step.given):
                    changed |= partition.union(step.left, step.right)
                else:
                    waiting.append(step)
            derivations = waiting
            if changed:
                while self._merge_congruent(partition):
                    pass
                changed = bool(waiting)
        return list(map(find, range(len(self.nodes))))

    def _merge_congruent(self, partition: Partition) -> bool:
        """One pass. Whether another is needed, since an earlier term's operand has changed."""
        first: dict[tuple[int, ...], int] = {}
        find, stale = partition.find, False
        for i, node in enumerate(self.nodes):
            if node.operands:
                j = first.setdefault(key(node.head, tuple(map(find, node.operands))), i)
                if j != i:
                    used = max(find(i), find(j)) < i
                    stale |= partition.union(i, j) and used
        return stale
