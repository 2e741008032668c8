"""The values of an integer expression: at a point, typically, and at its extremes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from saturate.ir.expr.atoms import Atom, Min, Symbol, Variable

if TYPE_CHECKING:
    from saturate.ir.expr.polynomial import Expr, Size

_WHOLE = int, np.integer


def limits(e: Size | None) -> tuple[int | None, int | None]:
    """Constant lower and upper bounds by interval arithmetic; None is unbounded."""
    low, high = _interval(e)
    return None if low == -math.inf else int(low), None if high == math.inf else int(high)


@functools.lru_cache(maxsize=1 << 14)
def _interval(e: Size | None) -> tuple[float, float]:
    if e is None or isinstance(e, _WHOLE):
        return (-math.inf, math.inf) if e is None else (e, e)
    total: list[float] = [0, 0]
    for monomial, c in e.terms:
        ends: list[float] = [c]
        for atom in monomial:
            ends = [a * b if a and b else 0 for a in ends for b in _atom_interval(atom)]
        total = [total[0] + min(ends), total[1] + max(ends)]
    return total[0], total[1]


def _atom_interval(atom: Atom) -> tuple[float, float]:
    (low, high), (other_low, other_high) = map(_interval, atom.parts)
    if isinstance(atom, Variable):
        return low, max(low, other_high)
    if isinstance(atom, Min):
        return min(low, other_low), min(high, other_high)
    divisors = max(other_low, 1), max(other_high, 1)
    ends = [x if math.isinf(x) else x // k for x in (low, high) for k in divisors]
    return min(ends), max(ends)


def evaluate(e: Size, value_of: Callable[[Any], Any]) -> Any:
    """The value of `e`, given each variable's as an integer or an integer array."""
    if isinstance(e, _WHOLE):
        return e
    total = 0
    for monomial, term in e.terms:
        for atom in monomial:
            if isinstance(atom, Variable):
                term = term * value_of(atom)
                continue
            a, b = (evaluate(part, value_of) for part in atom.parts if part is not None)
            term = term * (b + (a - b) * (a < b) if isinstance(atom, Min) else a // (b + (b == 0)))
        total = total + term
    return total


def hint(e: Size) -> int:
    """The value that `e` typically has."""
    return e if isinstance(e, _WHOLE) else _hint(e)


@functools.lru_cache(maxsize=1 << 12)
def _hint(e: Expr) -> int:
    return evaluate(e, lambda v: v.hint if isinstance(v, Symbol) else hint(v.extent) // 2)
