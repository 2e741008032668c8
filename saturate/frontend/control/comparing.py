"""Comparisons of tuples and lists that hold data."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from saturate.frontend.control.branches import branch, condition, negation
from saturate.frontend.state.traced import Mixed, Scalar, is_python_number, is_traced
from saturate.ir import checks
from saturate.ir.errors import UnsupportedError

Comparison = Callable[[Any, Any], Any]


def _kind(x: Any) -> type | None:
    """Which of Python's own comparisons it has."""
    kind = type(x)
    if kind is list or not issubclass(kind, tuple):
        return list if kind is list else None
    names = "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"
    return tuple if all(getattr(kind, name) is getattr(tuple, name) for name in names) else None


def _holds_data(x: Any) -> bool:
    return any(map(_holds_data, x)) if _kind(x) else type(x) in (Scalar, Mixed)


def is_real(x: Any) -> bool:
    return x.type.dtype.kind != "c" if type(x) is Scalar else type(x) in (bool, int, float)


def compared(op: Comparison, a: Any, b: Any) -> Any:
    """`op(a, b)`. Sequences are compared by their first items that differ."""
    if not _kind(a) or _kind(a) is not _kind(b) or not (_holds_data(a) or _holds_data(b)):
        return op(a, b)
    if op is operator.ne:
        return negation(compared(operator.eq, a, b))
    if op is operator.eq and type(a) is list and len(a) != len(b):
        return False
    return _from(0, op, a, b)


def _from(at: int, op: Comparison, a: Any, b: Any) -> Any:
    if at == min(len(a), len(b)):
        return op(len(a), len(b))
    x, y, rest = a[at], b[at], functools.partial(_from, at + 1, op, a, b)
    if x is y:
        return rest()
    # Python takes a NaN to equal itself here, and which objects are the same is not followed.
    if type(x) in (Scalar, Mixed, float) and is_traced(known := condition((x == x) | (y == y))):
        checks.check(known.read(), UnsupportedError, "tuples that hold a NaN are compared")
    same = compared(operator.eq, x, y)
    others = *a[at:], *b[at:]
    # Among numbers nothing can raise, so nothing need be skipped. NumPy's order gives its own bool.
    if all(is_real(z) and (op is operator.eq or is_python_number(z)) for z in others):
        later = condition(same) & condition(rest())
        return later if op is operator.eq else later | negation(same) & condition(op(x, y))
    return branch(same, rest, lambda: False if op is operator.eq else compared(op, x, y))


def comparable(x: Any) -> Any:
    """What rewritten code compares in place of `x`."""
    return _Sequence(x) if _kind(x) else x


class _Sequence:
    def __init__(self, items: Any) -> None:
        self.items = items


def _method(op: Comparison) -> Comparison:
    return lambda self, other: compared(op, self.items, other)


for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(_Sequence, f"__{_name}__", _method(getattr(operator, _name)))
