"""Sums of products of atoms: their arithmetic, and what the ranges prove about them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, TypeAlias

import numpy as np

from saturate.ir.errors import Undecided, UnsupportedError
from saturate.ir.expr.atoms import Atom, Floor, Min, Variable
from saturate.ir.expr.evaluation import hint, limits

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"

# While tracing, settles a condition `expr >= 0` that the ranges leave open.
ORACLE: ContextVar[Callable[[Expr], bool] | None] = ContextVar("oracle", default=None)


def _arithmetic(method: Callable[[Expr, Size], Any]) -> Callable[[Expr, Any], Any]:
    """Let integers through; with anything else the expression acts as a run-time scalar."""

    @functools.wraps(method)
    def checked(self: Expr, other: Any) -> Any:
        if isinstance(other, int | Expr):
            return method(self, other)
        if isinstance(other, np.integer):
            return method(self, int(other))
        return getattr(self.as_scalar(), method.__name__)(other)

    return checked


class Expr:
    """A sum of terms, each a coefficient times a product of atoms.

    `==` compares structure. Ordering, truth and `int()` need the value: what the ranges do not
    prove, the tracer assumes and checks on each call.
    """

    __slots__ = ("_hash", "_key", "terms", "variables")
    __array_ufunc__ = None

    # Set by `value.py`: the expression as a weakly typed scalar of the program being built.
    as_scalar: ClassVar[Callable[[Expr], Any]]

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms, self._hash = terms, hash(terms)
        self._key: str | None = None
        self.variables: frozenset[Variable] = frozenset().union(
            *[atom.variables for monomial, _ in terms for atom in monomial]
        )

    @property
    def key(self) -> str:
        self._key = self._key or "+".join(
            "*".join([str(c), *(atom.key for atom in m)]) for m, c in self.terms
        )
        return self._key

    def atoms(self) -> list[Atom]:
        return [atom for monomial, _ in self.terms for atom in monomial]

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __repr__(self) -> str:
        text = ""
        for monomial, c in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            factors = [
                *([str(abs(c))] if abs(c) != 1 or not monomial else []),
                *map(repr, monomial),
            ]
            text += (" - " if c < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    @_arithmetic
    def __add__(self, other: Size) -> Size:
        if isinstance(other, Expr):
            return _sum(self, other)
        (first, c), terms = self.terms[0], self.terms
        c, terms = (other, terms) if first else (c + other, terms[1:])
        return self if not other else Expr((((), c), *terms) if c else terms)

    @_arithmetic
    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    @_arithmetic
    def __sub__(self, other: Size) -> Size:
        return self + -other

    @_arithmetic
    def __rsub__(self, other: Size) -> Size:
        return -self + other

    @_arithmetic
    def __floordiv__(self, other: Size) -> Size:
        return floor_div(self, other)

    @_arithmetic
    def __rfloordiv__(self, other: Size) -> Size:
        return floor_div(other, self)

    @_arithmetic
    def __mod__(self, other: Size) -> Size:
        return self - floor_div(self, other) * other

    @_arithmetic
    def __rmod__(self, other: Size) -> Size:
        return other - floor_div(other, self) * self

    def __truediv__(self, other: Any) -> Any:
        return self.as_scalar() / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / self.as_scalar()

    def __pow__(self, other: Any) -> Any:
        if isinstance(other, int) and other >= 0:
            return product([self] * other)
        return self.as_scalar() ** other

    @_arithmetic
    def __ge__(self, other: Size) -> bool:
        return decide(self - other)

    @_arithmetic
    def __le__(self, other: Size) -> bool:
        return decide(other - self)

    @_arithmetic
    def __gt__(self, other: Size) -> bool:
        return decide(self - other - 1)

    @_arithmetic
    def __lt__(self, other: Size) -> bool:
        return decide(other - self - 1)

    def __bool__(self) -> bool:
        return not equal(self, 0)

    def __index__(self) -> int:
        value = hint(self)
        if not equal(self, value):
            raise UnsupportedError(f"the value of {self} is needed before it is known")
        return value


Atom.sum_type = Expr


def terms_of(e: Size) -> tuple[tuple[Monomial, int], ...]:
    return e.terms if isinstance(e, Expr) else (((), e),)


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, c in terms:
        total[monomial] = total.get(monomial, 0) + c
    kept = sorted(term for term in total.items() if term[1])
    if not kept:
        return 0
    return Expr(tuple(kept)) if kept[-1][0] else kept[0][1]


@functools.lru_cache(maxsize=1 << 12)
def _sum(a: Expr, b: Expr) -> Size:
    return from_terms(a.terms + b.terms)


@functools.lru_cache(maxsize=1 << 12)
def _product(a: Expr, b: Size) -> Size:
    if isinstance(b, int):
        return Expr(tuple((m, c * b) for m, c in a.terms)) if b else 0
    return from_terms((tuple(sorted(m + n)), c * d) for m, c in a.terms for n, d in b.terms)


def variables(e: Size | None) -> frozenset[Variable]:
    return e.variables if isinstance(e, Expr) else frozenset()


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def split(e: Size, atom: Atom) -> tuple[Size, Size]:
    """`(p, r)` with `e == p * atom + r`, where no term of `r` has `atom` as a factor."""
    factor, rest = [], []
    for monomial, c in terms_of(e):
        if atom in monomial:
            at = monomial.index(atom)
            factor.append((monomial[:at] + monomial[at + 1 :], c))
        else:
            rest.append((monomial, c))
    return from_terms(factor), from_terms(rest)


def nonnegative(e: Size) -> bool:
    """Whether the ranges of the variables prove `e >= 0`."""
    return _nonnegative(e, 24) if isinstance(e, Expr) else e >= 0


@functools.lru_cache(maxsize=1 << 14)
def _nonnegative(e: Size, fuel: int) -> bool:
    if not isinstance(e, Expr):
        return e >= 0
    if not fuel:
        return False
    atom = max(e.atoms(), key=lambda a: (a.depth, a.key))
    factor, rest = split(e, atom)
    rising = _nonnegative(factor, fuel - 1)
    if not rising and not _nonnegative(-factor, fuel - 1):
        return False

    def holds_at(end: Size | None) -> bool:
        return end is not None and _nonnegative(factor * end + rest, fuel - 1)

    if isinstance(atom, Variable):
        return holds_at(atom.low if rising else atom.high)
    if isinstance(atom, Min):
        return (all if rising else any)(map(holds_at, (atom.left, atom.right)))
    assert isinstance(atom, Floor)
    x, k = atom.dividend, atom.divisor
    # k * floor(x / k) lies between x - k + 1 and x; and e >= 0 is k * e > -k for integers.
    scaled = factor * (x - k + 1 if rising else x) + rest * k + k - 1
    return holds_at(limits(atom.expr)[not rising]) or _nonnegative(scaled, fuel - 1)


def decide(e: Size) -> bool:
    """Whether `e >= 0`: proved, or else assumed by the tracer."""
    if nonnegative(e):
        return True
    if nonnegative(-e - 1):
        return False
    oracle = ORACLE.get()
    assert isinstance(e, Expr)
    if oracle is None:
        raise Undecided(f"whether {e} >= 0 is known only at run time")
    return oracle(e)


def equal(a: Size, b: Size) -> bool:
    """Whether two sizes have the same value: proved, or else assumed by the tracer."""
    return a == b or (decide(a - b) and decide(b - a))


def _divide(e: Size, k: Size) -> tuple[Size, Size]:
    """Polynomial long division that takes only whole multiples of `k`."""
    lead, scale = max(terms_of(k), key=lambda term: (len(term[0]), term[0]))
    quotient: list[tuple[Monomial, int]] = []
    for monomial, c in terms_of(e):
        left = list(monomial)
        if c % scale == 0 and all(left.count(a) >= lead.count(a) for a in lead):
            for atom in lead:
                left.remove(atom)
            quotient.append((tuple(left), c // scale))
    q = from_terms(quotient)
    return q, e - q * k


@functools.lru_cache(maxsize=1 << 14)
def floor_div(e: Size, k: Size) -> Size:
    """`e // k`. A symbolic `k` is taken to be positive."""
    if isinstance(k, int):
        if isinstance(e, int):
            return e // k
        if k <= 0:
            return floor_div(-e, -k) if k else 1 // k
    q, r = _divide(e, k)
    if isinstance(k, int):
        carry = dict(terms_of(r)).get((), 0) // k
        q, r = q + carry, r - carry * k
    for step in 0, -1:
        if nonnegative(r - step * k) and nonnegative((step + 1) * k - 1 - r):
            return q + step
    if isinstance(k, int):
        low, high = limits(r)
        if low is not None and high is not None and low // k == high // k:
            return q + low // k
        for g in sorted({math.gcd(c, k) for _, c in terms_of(r)} - {1, k}, reverse=True):
            coarse, fine = _divide(r, g)
            if isinstance(carried := floor_div(fine, g), int):
                return q + floor_div(coarse + carried, k // g)
        (monomial, c), *others = terms_of(r)
        if not others and c == 1 and len(monomial) == 1 and isinstance(monomial[0], Floor):
            return q + floor_div(monomial[0].dividend, monomial[0].divisor * k)
    return q + Floor(r, k).expr


def ceil_div(e: Size, k: Size) -> Size:
    return floor_div(e + k - 1, k)


def minimum(a: Size, b: Size) -> Size:
    if nonnegative(b - a):
        return a
    return b if nonnegative(a - b) else Min(*sorted((a, b), key=str)).expr


def maximum(a: Size, b: Size) -> Size:
    return -minimum(-a, -b)


def substitute(e: Size, values: Mapping[Any, Size]) -> Size:
    """`e` with variables replaced, and simplified again."""
    if not isinstance(e, Expr) or e.variables.isdisjoint(values):
        return e
    terms: list[tuple[Monomial, int]] = []
    for monomial, c in e.terms:
        term: Size = c
        for atom in monomial:
            if isinstance(atom, Variable) or atom.variables.isdisjoint(values):
                term = term * values.get(atom, atom.expr)
            else:
                a, b = (substitute(part, values) for part in atom.parts if part is not None)
                term = term * (
                    minimum(a, b) if isinstance(atom, Min) else b != 0 and floor_div(a, b)
                )
        if len(e.terms) == 1:
            return term + 0
        terms += terms_of(term)
    return from_terms(terms)
