"""Which sizes of the arguments are symbols, and for which sizes a program is planned."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from saturate.frontend.state.bounds import LARGEST_SIZE
from saturate.frontend.state.recording import ObservedSizes, Path, refusal
from saturate.ir.builder import Builder, decomposition
from saturate.ir.errors import Obstacle
from saturate.ir.expr import Expr, Size, Symbol, evaluate, hint
from saturate.ir.program import USER_OPS, Program, Var

# A size that varies is planned as if its array had about this many elements, within these limits:
# a plan for large arrays costs little on small ones, while the reverse gives up tiles and threads.
_ELEMENTS, _LEAST, _MOST = 1 << 21, 256, 1 << 20

# Where the best plan depends on the sizes, it serves those within this factor of its own. Below
# the floor, every order of work is quick.
_NEAR, _FLOOR = 8, 16

# A model's plan whose products are packed, as they are from 4 rows on, serves a short text whole.
_PACKED, _SHORT = 4, 64

_LINEAR = {"view", "cast", "add", "subtract", "negative", "reduce"}


class Misled(BaseException):
    """The sizes that a trace plans for would take it down another path than the real ones."""


@dataclass
class Sizing:
    """Chooses the shapes of one trace's inputs.

    `named` are the axes that the user made symbols. Without it, an axis becomes one when `history`
    has seen it change. With `enlarge`, hints are typical sizes rather than this call's.
    """

    named: Mapping[Path, Mapping[int, str]] | None = None
    history: ObservedSizes | None = None
    enlarge: bool = False
    sizes: dict[Symbol, int] = field(default_factory=dict)
    misuse: Exception | None = None  # what is wrong with `named`

    def shape(self, path: Path, shape: tuple[int, ...]) -> tuple[int | Symbol, ...]:
        names: dict[int, str | None] = {}
        for axis, name in (self.named or {}).get(path, {}).items():
            if not -len(shape) <= axis < len(shape):
                raise self._misused(
                    f"dynamic= names axis {axis} of an array with {len(shape)} axes"
                )
            names[axis % len(shape)] = name
        for axis, n in enumerate(shape if self.history else ()):
            if self.history and self.history.varies((path, len(shape), axis), n):
                names[axis] = None
        if 0 in shape or max(shape, default=0) > LARGEST_SIZE:
            return shape
        fixed = math.prod(n for axis, n in enumerate(shape) if axis not in names)
        typical = round((_ELEMENTS / fixed) ** (1 / max(len(names), 1)))
        typical = min(max(typical, _LEAST), _MOST if len(shape) == 1 else 16 * _LEAST)
        return tuple(
            self._symbol(names[axis], n, typical) if axis in names else n
            for axis, n in enumerate(shape)
        )

    def _symbol(self, name: str | None, size: int, typical: int) -> Symbol:
        """Unnamed sizes that are equal now share a symbol, and so must stay equal."""
        for symbol, known in self.sizes.items():
            if symbol.name == name and known != size:
                raise self._misused(
                    f"the size {name} is {known} in one place and {size} in another"
                )
            if symbol.name == name or (name is None and known == size):
                return symbol
        planned = max(size, typical) if self.enlarge else size
        while any(symbol.hint == planned for symbol in self.sizes) and self.enlarge:
            planned += 1  # so that sizes which differ are not taken to be equal
        symbol = Symbol(name or f"d{len(self.sizes)}", 1, None, planned)
        self.sizes[symbol] = size
        return symbol

    def conditions(self, program: Program) -> tuple[Expr, ...]:
        """What the sizes of a call must satisfy for the program to be right, and well planned."""
        found: list[Size] = [*program.assumptions]
        narrow = bool(self.sizes) and order_matters(program)
        for symbol in self.sizes:
            found.append(symbol.expr - (max(symbol.hint // _NEAR, 1) if narrow else 1))
            most = max(symbol.hint * _NEAR, _FLOOR) if narrow else LARGEST_SIZE
            found.append(min(most, LARGEST_SIZE) - symbol.expr)
        return tuple(e for e in dict.fromkeys(found) if isinstance(e, Expr))

    def suits(self, program: Program) -> bool:
        """Whether the symbols serve the program: none is left only one value by its assumptions,
        and no order of work is chosen for sizes other than the real ones.
        """
        for symbol in self.sizes:
            ends = {symbol.expr - symbol.hint, symbol.hint - symbol.expr}
            if ends <= {*program.assumptions, symbol.expr - 1}:
                return False
        return not (self.enlarge and self.sizes and order_matters(program))

    def _misused(self, message: str) -> Exception:
        self.misuse = ValueError(message)
        return self.misuse


@dataclass
class OpenSizing(Sizing):
    """For a model. A size that it leaves open is a symbol from the first call on, unless it is 1.

    `declared` has each input's sizes, of which the fixed ones are integers. A plan is made for the
    sizes of its first call, and serves those near them.
    """

    declared: Sequence[Sequence[object] | None] = ()

    def shape(self, path: Path, shape: tuple[int, ...]) -> tuple[int | Symbol, ...]:
        declared = dict(enumerate(self.declared)).get(path)  # type: ignore[call-overload]
        if declared is None:
            return super().shape(path, shape)
        if 0 in shape or max(shape, default=0) > LARGEST_SIZE:
            return shape
        pairs = zip(shape, declared, strict=True)
        return tuple(n if n == 1 or d == n else self._symbol(None, n, n) for n, d in pairs)

    def conditions(self, program: Program) -> tuple[Expr, ...]:
        found: list[Size] = [*program.assumptions]
        for symbol in self.sizes:
            most = max(symbol.hint * _NEAR, _SHORT if symbol.hint >= _PACKED else 0)
            found += (
                symbol.expr - max(symbol.hint // _NEAR, 1),
                min(most, LARGEST_SIZE) - symbol.expr,
            )
        return tuple(e for e in dict.fromkeys(found) if isinstance(e, Expr))

    def suits(self, program: Program) -> bool:
        return True


class SizedBuilder(Builder):
    """Makes only such assumptions as hold for the call being traced."""

    def __init__(self, sizing: Sizing) -> None:
        super().__init__()
        self.sizing = sizing

    def assume(self, condition: Expr) -> bool:
        sizes = self.sizing.sizes
        known = sizes and condition.variables <= sizes.keys()
        if known and (evaluate(condition, sizes.__getitem__) >= 0) != (hint(condition) >= 0):
            raise Misled
        holds = super().assume(condition)
        for symbol in condition.variables & sizes.keys() if self.sizing.history else ():
            size = sizes[symbol]  # type: ignore[index]
            fixed = {symbol.expr - size, size - symbol.expr} <= self.assumptions.keys()
            if fixed and self.sizing.history.keeps_changing("sizes", size):  # type: ignore[union-attr]
                raise refusal("Python needs a size that keeps changing", None, Obstacle.CHANGING)
        return holds


def order_matters(program: Program) -> bool:
    """Whether one contraction feeds another, so that sizes decide in which order they are best."""
    return _chained(program, set()) is None


def _chained(program: Program, products: set[Var]) -> set[Var] | None:
    """The values that are linear in a contraction; None once one goes into another."""
    for op in program.ops:
        fed = [var in products for var in op.operands]
        if op.name == "contract" and any(fed):
            return None
        if op.definition.decompose and (op.name in USER_OPS or len(op.operands) > 1):
            body = decomposition(op)
            inner = _chained(body, {var for var, f in zip(body.inputs, fed, strict=True) if f})
            if inner is None:
                return None
            products.update(r for r, o in zip(op.results, body.outputs, strict=True) if o in inner)
        elif any(order_matters(region) for region in op.regions):
            return None
        scaled = op.name in ("multiply", "divide") and not all(v.type.shape for v in op.operands)
        if op.name == "contract" or (any(fed) and (op.name in _LINEAR or scaled)):
            products.update(op.results)
    return products
