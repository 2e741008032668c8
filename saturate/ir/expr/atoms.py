"""The factors of an integer expression: symbols, axes, floors and minima."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from saturate.ir.expr.polynomial import Expr, Size


class Atom:
    """A factor of a term. An atom is deeper than the atoms that it, or its range, mentions."""

    __slots__ = ("_hash", "depth", "key", "parts", "variables")

    sum_type: ClassVar[type[Expr]]  # set by `polynomial.py`, as atoms and sums nest in each other

    def __init__(self, label: str, parts: tuple[Size | None, ...]) -> None:
        self.parts = parts
        self.key: str = f"{label}({','.join(getattr(p, 'key', None) or str(p) for p in parts)})"
        self._hash = hash(self.key)
        inner: list[Any] = [p for p in parts if hasattr(p, "terms")]
        self.depth: int = 1 + max((a.depth for p in inner for a in p.atoms()), default=0)
        self.variables: frozenset[Variable] = frozenset().union(*(p.variables for p in inner))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Atom) and self.key == other.key)

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parts

    @property
    def expr(self) -> Expr:
        return self.sum_type((((self,), 1),))


class Variable(Atom):
    """An integer between `low` and `high`, both included; None is unbounded."""

    __slots__ = ("high", "low")

    def __init__(self, label: str, low: Size | None, high: Size | None) -> None:
        super().__init__(label, (low, high))
        self.low, self.high = low, high
        self.variables = frozenset([self])


class Symbol(Variable):
    """A run-time integer: an argument's size, a loop's counter or a bound scalar.

    `hint` is the value that costs are predicted with.
    """

    __slots__ = ("hint", "name")

    def __init__(
        self, name: str, low: Size | None = 0, high: Size | None = None, hint: int = 128
    ) -> None:
        super().__init__(f"s{name!r}~{hint}", low, high)
        self.name, self.hint = name, hint

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.low, self.high, self.hint)

    def __repr__(self) -> str:
        return self.name


class Axis(Variable):
    """The index along one axis of an index map's domain."""

    __slots__ = ("extent", "position")

    def __init__(self, position: int, extent: Size) -> None:
        super().__init__(f"a{position:04}", 0, extent - 1)
        self.position, self.extent = position, extent

    def __reduce__(self) -> tuple[Any, ...]:
        return Axis, (self.position, self.extent)

    def __repr__(self) -> str:
        return f"${self.position}"


class Floor(Atom):
    """`dividend // divisor`, for a positive divisor."""

    __slots__ = ("dividend", "divisor")

    def __init__(self, dividend: Size, divisor: Size) -> None:
        super().__init__("floor", (dividend, divisor))
        self.dividend, self.divisor = dividend, divisor

    def __repr__(self) -> str:
        return f"floor({self.dividend}, {self.divisor})"


class Min(Atom):
    """The lesser of two expressions. A maximum is the negated minimum of the negations."""

    __slots__ = ("left", "right")

    def __init__(self, left: Size, right: Size) -> None:
        super().__init__("min", (left, right))
        self.left, self.right = left, right

    def __repr__(self) -> str:
        return f"min({self.left}, {self.right})"
