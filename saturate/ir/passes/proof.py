"""Proofs about sizes and index maps, given what a program assumes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.expr import Atom, Axis, Expr, Floor, Size, Symbol, Variable
from saturate.ir.index import IndexMap, Shape, flatten
from saturate.ir.program import symbols_in

# Where no proof is found, a static map of at most this many elements is tried point by point.
ENUMERATED = 1 << 22
_RELEVANT_FACTS = 12  # pairs of facts are tried, so their number is kept small


def atoms_in(e: Size | None) -> Iterator[Atom]:
    """The atoms of an expression, with those inside floors and minima."""
    for atom in e.atoms() if isinstance(e, Expr) else ():
        yield atom
        for part in () if isinstance(atom, Variable) else atom.parts:
            yield from atoms_in(part)


def _rewritten(e: Any, values: Mapping[Symbol, Size]) -> Any:
    """`e` with symbols replaced, in the ranges of its variables too."""

    def variable(v: Variable) -> Size:
        if isinstance(v, Axis):
            return Axis(v.position, _rewritten(v.extent, values)).expr
        assert isinstance(v, Symbol)
        if v in values:
            return values[v]
        return Symbol(v.name, _rewritten(v.low, values), _rewritten(v.high, values), v.hint).expr

    if not isinstance(e, Expr) or symbols_in(e).isdisjoint(values):
        return e
    return expr.substitute(e, {v: variable(v) for v in e.variables})


def _lowest_terms(fact: Size) -> Size:
    """The same fact about integers without a common factor, as when strides are given in bytes."""
    factor = math.gcd(*(c for monomial, c in expr.terms_of(fact) if monomial))
    return fact // factor if factor > 1 else fact


class KnownBounds:
    """Expressions known not to be negative.

    An equation or a divisor eliminates a symbol, and a constant bound narrows one's range. The
    other facts are subtracted from what is to be proved.
    """

    def __init__(self, facts: Iterable[Size]) -> None:
        self._proved: dict[Size, bool] = {}
        self.given = tuple(dict.fromkeys(map(_lowest_terms, facts)))
        self._steps: list[dict[Symbol, Size]] = []
        self._rest = [fact for fact in self.given if not expr.nonnegative(fact)]
        for _ in range(4 * len(self._rest)):
            if not any(map(self._absorb, self._rest)):
                break

    def _absorb(self, fact: Size) -> bool:
        for symbol in sorted(symbols_in(fact) & expr.variables(fact), reverse=True):
            value = self._solved(fact, symbol)
            if value is None:
                continue
            low, high = symbol.low, symbol.high
            lost = [0 if low is None else value - low, 0 if high is None else high - value]
            self._steps.append({symbol: value})
            rewritten = (_rewritten(other, self._steps[-1]) for other in self._rest + lost)
            self._rest = [other for other in rewritten if not expr.nonnegative(other)]
            return True
        return False

    def _solved(self, fact: Size, symbol: Symbol) -> Size | None:
        """What can stand for `symbol` wherever `fact` holds."""
        c, rest = expr.split(fact, symbol)
        (_, k), *others = expr.terms_of(rest)
        if not isinstance(c, int) or not c:
            return None
        if not others and k > 1 and fact == -(symbol.expr % k):  # it is a multiple of k
            return k * Symbol(f"{symbol.key}/{k}", None, None, symbol.hint // k).expr
        if symbol in symbols_in(rest):
            return None
        if abs(c) == 1 and -fact in self._rest:
            return -c * rest
        low, high = symbol.low, symbol.high
        if not isinstance(rest, int) or isinstance(low if c > 0 else high, Expr):
            return None
        low, high = (-(rest // c), high) if c > 0 else (low, rest // -c)
        return Symbol(symbol.name, low, high, symbol.hint).expr

    def prove(self, e: Size) -> bool:
        """Whether `e >= 0` follows."""
        if e not in self._proved:
            self._proved[e] = self._prove(e)
        return self._proved[e]

    def _prove(self, e: Size) -> bool:
        if expr.nonnegative(e) or _lowest_terms(e) in self.given:
            return True
        e = functools.reduce(_rewritten, self._steps, e)
        symbols = symbols_in(e)
        useful = [f for f in self._rest if not symbols.isdisjoint(symbols_in(f))][:_RELEVANT_FACTS]
        scales = {1, *(abs(c) for _, c in expr.terms_of(e))}
        attempts = itertools.chain(
            [e],
            (e - k * fact for fact in useful for k in scales),
            (e - f - g for f, g in itertools.combinations_with_replacement(useful, 2)),
        )
        return any(map(expr.nonnegative, attempts))

    def in_domain(self, shape: Shape) -> KnownBounds:
        """What also holds at any element of an array of this shape: it is not empty."""
        more: list[Size] = []
        for n in filter(lambda n: isinstance(n, Expr), shape):
            (factors, c), *others = expr.terms_of(n)
            lone = not others and c > 0 and all(expr.nonnegative(f.expr) for f in factors)
            more += [n - 1, *(factor.expr - 1 for factor in factors if lone)]
        return facts_of((*self.given, *more))


facts_of = functools.lru_cache(maxsize=1 << 10)(KnownBounds)


def divisors_positive(e: Size | None, facts: KnownBounds) -> bool:
    """Every proof about a floor rests on this."""
    return all(facts.prove(a.divisor - 1) for a in atoms_in(e) if isinstance(a, Floor))


def _enumerated(e: Size, shape: Shape) -> np.ndarray | None:
    """The values of `e` over the axes that it mentions, unless they are symbolic or too many."""
    used = {v.position for v in expr.variables(e) if isinstance(v, Axis)}
    sparse: Any = tuple(n if i in used else 1 for i, n in enumerate(shape))
    if symbols_in((e, sparse)) or math.prod(sparse) > ENUMERATED:
        return None
    if any(end is None or abs(end) >= 1 << 62 for end in expr.limits(e)):
        return None
    grid = np.indices(sparse, sparse=True)
    return np.asarray(expr.evaluate(e, lambda axis: grid[axis.position]))


def inside(map: IndexMap, source: Shape, facts: KnownBounds) -> bool:
    """Whether every index is shown to lie inside an array of the shape `source`."""
    if map.within(source):
        return True
    facts = facts.in_domain(map.shape)

    def holds(i: Size, n: Size) -> bool:
        if facts.prove(i) and facts.prove(n - 1 - i):
            return True
        values = _enumerated(i, map.shape)
        return values is not None and values.min() >= 0 and facts.prove(n - 1 - int(values.max()))

    return all(itertools.starmap(holds, zip(map.index, source, strict=True)))


def at_typical_sizes(
    map: IndexMap, source: Shape, facts: KnownBounds
) -> tuple[IndexMap, Shape] | None:
    """The map and the shape with each symbol at its hint, if the facts hold there and they are
    small enough to try point by point."""
    values = {symbol: symbol.hint for symbol in symbols_in((map, source))}
    ranges = [s.hint - s.low for s in values if s.low is not None]
    ranges += [s.high - s.hint for s in values if s.high is not None]
    shape, index, source = (tuple(_rewritten(e, values) for e in x) for x in (*map, source))
    if any(expr.hint(e) < 0 for e in (*facts.given, *ranges)) or expr.product(shape) > 1 << 16:
        return None
    return IndexMap(shape, index), source


def _determined(e: Size, unknown: set[Axis], facts: KnownBounds) -> set[Axis]:
    """The unknown axes that the value of `e` gives away, as digits of a mixed-radix number."""
    digits = []
    for axis in unknown & expr.variables(e):
        step, e = expr.split(e, axis)
        if not unknown.isdisjoint(expr.variables(step)):
            return set()
        digits.append((-step if expr.hint(step) < 0 else step, axis))
    if not unknown.isdisjoint(expr.variables(e)):
        return set()
    reach: Size = 0
    for step, axis in sorted(digits, key=lambda digit: (expr.hint(digit[0]), digit[1])):
        if not facts.prove(step - reach - 1):
            return set()
        reach += step * (axis.extent - 1)
    return {axis for _, axis in digits}


def one_to_one(map: IndexMap, target: Shape, facts: KnownBounds) -> bool:
    """Whether no two elements of the domain are shown to share an index inside `target`."""
    if 0 in map.shape:
        return True
    facts = facts.in_domain(map.shape)
    unknown = {Axis(i, n) for i, n in enumerate(map.shape) if not facts.prove(1 - n)}
    # A reshape spreads one number over several indices with floors, which cancel in their sum.
    floored = [i for i, e in enumerate(map.index) if any(type(a) is Floor for a in atoms_in(e))]
    orders = [
        order for count in range(2, 5) for order in itertools.permutations(floored[:6], count)
    ]
    sums = (flatten([map.index[i] for i in o], tuple(target[i] for i in o)) for o in orders)
    position = flatten(map.index, target)
    clues = [*map.index, position, *sums]
    while unknown and (found := set().union(*(_determined(e, unknown, facts) for e in clues))):
        unknown -= found
    if not unknown:
        return True
    values = _enumerated(position, map.shape)
    return values is not None and np.unique(values).size == expr.product(map.shape)
