"""What the ops built so far say about a value: which op made it, and whether it is a repeat.

Two equal masks or slice bounds must give the very same size symbol, or every op that combines
their results would have to compare sizes at run time.
"""

from __future__ import annotations

import weakref
from typing import Any

from saturate.ir import checks
from saturate.ir.builder import Builder, current
from saturate.ir.expr import Size
from saturate.ir.program import Op, Var
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value


class Numbering:
    """An index of one builder's ops. It holds no Value, so it does not keep the builder alive."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.places: dict[Op, int] = {}
        self.producers: dict[Var, Op] = {}
        self.bound: dict[tuple[Var, Size | None, Size | None], Size] = {}
        self._firsts: dict[Var, Var] = {}
        self._computations: dict[Any, tuple[Var, ...]] = {}

    def first(self, var: Var) -> Var:
        """The earliest variable that is computed just as `var` is."""
        return self._firsts.get(var, var)

    def same(self, a: Var, b: Var) -> bool:
        """Whether two variables are computed alike."""
        return self.first(a) is self.first(b)

    def record(self, op: Op) -> None:
        self.places[op] = len(self.ops)
        self.ops.append(op)
        self.producers.update(dict.fromkeys(op.results, op))
        operands = tuple(map(self.first, op.operands))
        if op.binds is not None:
            self.bound[operands[0], op.binds.low, op.binds.high] = op.binds.expr
        elif not (op.regions or op.has_effect) and (op.operands or op.name in ("constant", "iota")):
            firsts = self._computations.setdefault((op.name, operands, op.attrs), op.results)
            self._firsts.update(zip(op.results, firsts, strict=True))


_HISTORIES: weakref.WeakKeyDictionary[Builder, Numbering] = weakref.WeakKeyDictionary()


def history(builder: Builder) -> Numbering:
    """The builder's history, brought up to date."""
    found = _HISTORIES.get(builder)
    if found is None or builder.ops[len(found.ops) - 1 : len(found.ops)] != found.ops[-1:]:
        found = _HISTORIES[builder] = Numbering()
    for op in builder.ops[len(found.ops) :]:
        found.record(op)
    return found


def producer(x: Value) -> Op | None:
    return history(x.builder).producers.get(x.var)


def bind_once(
    x: Any,
    low: Size | None,
    high: Size | None,
    hint: int,
    error: type[Exception] | None = None,
    message: str = "",
) -> Size:
    """`checks.bind`, unless the same computation is already bound to the same range.

    Without an `error`, the caller vouches that `x` is in range.
    """
    value, builder = as_value(x, I64), current()
    var = builder.var(value)
    past = history(builder)
    symbol = past.bound.get((past.first(var), low, high))
    return checks.bind(value, low, high, hint, error, message) if symbol is None else symbol
