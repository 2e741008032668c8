"""How large a Python integer can get. One that surely fits in 64 bits needs no check."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from saturate.ir import expr
from saturate.ir.builder import current
from saturate.ir.expr import Atom, Floor, Size, Variable

Bounds = tuple[int, int]  # the least and the greatest value

INT64: Bounds = (-(2**63), 2**63 - 1)
# The guards keep sizes and small integer arguments below this. No memory holds more elements, and
# no loop lives to make more trips.
LARGEST_SIZE = 2**48
# A loop's variable that moves by at most `_STEP` a trip is taken to stay inside `COUNTER`. It could
# get `_STEP * LARGEST_SIZE` further, so what is computed from it must keep a margin of twice that.
COUNTER: Bounds = (-(2**62), 2**62)
_STEP = 2**12
_SAFE: Bounds = (-(2**63) + 2**61, 2**63 - 2**61)
EXACT_FLOATS: Bounds = (-(2**53), 2**53)  # float64 holds every integer in this range


def within(inner: Bounds, outer: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def hull(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])


def cannot_overflow(bounds: Bounds) -> bool:
    return within(bounds, _SAFE)


def carried(bounds: Bounds) -> Bounds:
    """What a loop assumes of a variable that has these bounds before a trip, or after one."""
    return COUNTER if within(bounds, (COUNTER[0] - _STEP, COUNTER[1] + _STEP)) else INT64


def of_result(op: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    """The bounds of Python's exact result, which may be outside `INT64`."""
    most = max(-a[0], a[1], 0)
    if op is operator.lshift:
        b = max(b[0], 0), max(min(b[1], 64), 0)  # a longer shift overflows just as surely
    if op is operator.rshift:
        b = max(b[0], 0), max(b[1], 0)
    if op is operator.mod:
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if op is operator.floordiv and b[0] < 1:
        return -most, most
    if op is operator.pow:
        power = max(most, 1) ** max(min(b[1], 64), 0)
        return -power, power
    if op is operator.and_ and max(a[0], b[0]) >= 0:
        return 0, min(x[1] for x in (a, b) if x[0] >= 0)
    if op in (operator.and_, operator.or_, operator.xor):
        top = 1 << max((~n if n < 0 else n).bit_length() for n in (*a, *b))
        return 0 if min(a[0], b[0]) >= 0 else -top, top - 1
    corners = [op(x, y) for x in a for y in b]
    return min(corners), max(corners)


def of_size(size: Size, largest: int = LARGEST_SIZE) -> Bounds:
    """The bounds of an expression, if no size of an argument is above `largest`."""
    low, high = expr.limits(size)
    most = _magnitude(size, largest) if low is None or high is None else 0
    return -most if low is None else low, most if high is None else high


def _magnitude(size: Size, largest: int) -> int:
    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Floor):
            return _magnitude(atom.parts[0], largest)  # type: ignore[arg-type]
        given = isinstance(atom, Variable) and atom in current().root.argument_symbols
        open_end = largest if given else LARGEST_SIZE
        return max(open_end if end is None else _magnitude(end, largest) for end in atom.parts)

    if isinstance(size, int):
        return abs(size)
    return sum(abs(c) * math.prod(map(of_atom, atoms)) for atoms, c in expr.terms_of(size))


def size_fits(size: Size) -> bool:
    """Whether an expression fits in int64, if need be by a guard on the arguments' sizes."""
    if cannot_overflow(of_size(size)):
        return True
    given = current().root.argument_symbols
    for largest in 2**31, 2**20:  # for products of two sizes, and of three
        if cannot_overflow(of_size(size, largest)) and all(s.hint <= largest for s in given):
            return all(expr.decide(largest - symbol.expr) for symbol in sorted(given))
    return False
