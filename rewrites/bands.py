"""The diagonals of a matrix that may hold anything but zeros, however it was built."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saturate.ir import expr
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.program import Attrs
from saturate.ir.types import I64, Type


class Band(NamedTuple):
    """An element is zero unless `low <= column - row <= high`.

    If the band is not `sure`, such an element may also be NaN: it was a zero times something.
    """

    low: float = -math.inf
    high: float = math.inf
    sure: bool = True

    @property
    def width(self) -> float:
        return max(self.high - self.low + 1, 0)

    @property
    def is_full(self) -> bool:
        return (self.low, self.high) == FULL[:2]

    def union(self, other: Band) -> Band:
        return _band(min(self.low, other.low), max(self.high, other.high), self.sure & other.sure)

    def meet(self, other: Band) -> Band:
        return _band(max(self.low, other.low), min(self.high, other.high), self.sure & other.sure)

    def doubted(self, doubt: bool = True) -> Band:
        return _band(self.low, self.high, self.sure and not doubt)


FULL, ZERO = Band(), Band(math.inf, -math.inf)


def _band(low: float, high: float, sure: bool = True) -> Band:
    if low > high:
        return ZERO._replace(sure=sure)
    return FULL if (low, high) == FULL[:2] else Band(low, high, sure)


class Zeros(NamedTuple):
    """What is known of where an array is zero, and what that is worked out from."""

    band: Band = FULL
    unset: Band = FULL  # where a mask may be false
    formula: Size | None = None  # each element's value, if it follows from its position
    finite: bool = False  # it is a scalar that is known to be finite


UNKNOWN = Zeros()
_KEEP_ZERO_AND_NAN = frozenset(
    ("negative", "absolute", "sqrt", "square", "tanh", "sin", "sinh", "expm1", "log1p", "floor")
)


def _slant(e: Size, shape: Shape) -> tuple[int, int] | None:
    """The `s` of 1 or -1 and the `c` with `e = s * (column - row) + c`."""
    if len(shape) == 2 and 1 not in shape:
        row, column = axes(shape)
        for s in 1, -1:
            if isinstance(c := e - s * (column - row), int):
                return s, c
    return None


def _where_within(e: Size, shape: Shape, band: Band) -> Band:
    """Where `band.low <= e <= band.high`."""
    if not band.width or not (slant := _slant(e, shape)):
        return FULL if band.width else band
    s, c = slant
    ends = s * (band.low - c), s * (band.high - c)
    return _band(min(ends), max(ends), band.sure)


def _values(e: Size) -> Band:
    low, high = expr.limits(e)
    return _band(-math.inf if low is None else low, math.inf if high is None else high)


def _of_constant(data: np.ndarray) -> Zeros:
    if not data.shape:
        index = int(data) if data.dtype == I64 and abs(int(data)) < 1 << 31 else None
        return Zeros(FULL if data else ZERO, FULL, index, bool(np.isfinite(data)))
    if data.ndim != 2 or not data.size or (data[0, -1] and data[-1, 0]):
        return UNKNOWN
    present = data != 0
    rows = np.flatnonzero(present.any(1))
    if not rows.size:
        return Zeros(ZERO)
    low = int((present.argmax(1)[rows] - rows).min())
    high = int((data.shape[1] - 1 - present[:, ::-1].argmax(1)[rows] - rows).max())
    return Zeros(
        _band(low if not data[-1, 0] else -math.inf, high if not data[0, -1] else math.inf)
    )


def _of_view(x: Zeros, source: Shape, f: IndexMap) -> Zeros:
    index = None if x.formula is None else f.through(IndexMap(source, (x.formula,))).index[0]
    if len(source) != 2:
        return Zeros(FULL if x.band.width else x.band, FULL, index)
    gap = f.index[1] - f.index[0]
    return Zeros(_where_within(gap, f.shape, x.band), _where_within(gap, f.shape, x.unset), index)


def _of_comparison(name: str, gap: Size, shape: Shape) -> Zeros:
    """`gap` is the second operand less the first."""
    if name in ("equal", "not_equal"):
        on = _where_within(gap, shape, Band(0, 0))
        return Zeros(on) if name == "equal" else Zeros(FULL, on)
    least = int(name == "less")
    holds, fails = Band(least, math.inf), Band(-math.inf, least - 1)
    return Zeros(_where_within(gap, shape, holds), _where_within(gap, shape, fails))


def _chosen(mask: Band, x: Band) -> Band:
    return mask if x.is_full else mask.meet(x)


def _of_arithmetic(name: str, a: Zeros, b: Zeros) -> Zeros:
    if name in ("add", "subtract"):
        known = a.formula is not None and b.formula is not None
        sign = 1 if name == "add" else -1
        return Zeros(a.band.union(b.band), FULL, a.formula + sign * b.formula if known else None)  # type: ignore[operator]
    if name == "divide":
        return Zeros(a.band.doubted())
    return Zeros(a.band.meet(b.band).doubted(not (a.finite or b.finite)))


def zeros_of(
    name: str, attrs: Attrs, type: Type, types: Sequence[Type], given: Sequence[Zeros]
) -> Zeros:
    """For an op's result, from the types of its operands and what is known of them."""
    if name == "constant":
        return _of_constant(attrs["value"].array)
    if name == "iota":
        return Zeros(formula=attrs["map"].index[0])
    if name == "lapack" and attrs["name"].startswith("cholesky") and len(type.shape) == 2:
        return Zeros(Band(high=0) if attrs["name"].endswith("lo") else Band(low=0))
    if all(x is UNKNOWN for x in given):
        return UNKNOWN
    found = _derived(name, attrs, type, types, given)
    return UNKNOWN if found == UNKNOWN else found


def _derived(
    name: str, attrs: Attrs, type: Type, types: Sequence[Type], given: Sequence[Zeros]
) -> Zeros:
    a, b = given[0], given[-1]
    if name == "view":
        return _of_view(a, types[0].shape, attrs["map"])
    if name in ("equal", "not_equal", "less", "less_equal"):
        if a.formula is not None and b.formula is not None:
            return _of_comparison(name, b.formula - a.formula, type.shape)
    elif type.dtype == bool:
        if name == "invert":
            return Zeros(a.unset, a.band)
        if name == "bitwise_and":
            return Zeros(a.band.meet(b.band), a.unset.union(b.unset))
        if name == "bitwise_or":
            return Zeros(a.band.union(b.band), a.unset.meet(b.unset))
    elif name in ("add", "subtract", "multiply", "divide"):
        return _of_arithmetic(name, a, b)
    elif name == "select":
        return Zeros(_chosen(a.band, given[1].band).union(_chosen(a.unset, b.band)))
    elif name in _KEEP_ZERO_AND_NAN or (name == "cast" and (a.band.sure or type.dtype.kind == "f")):
        return Zeros(a.band)
    elif name == "update" and len(type.shape) == 2:
        row, column = attrs["map"].index
        return Zeros(a.band.union(_values(column - row) if b.band.width else b.band))
    elif name == "put" and len(type.shape) == 2 and len(given) == 4:
        return Zeros(a.band.union(_of_places(given[2].formula, b.formula, type.shape)))
    elif name == "contract" and attrs["spec"] == "ab,bc->ac" and a.band.width and b.band.width:
        return Zeros(_band(a.band.low + b.band.low, a.band.high + b.band.high, False))
    return UNKNOWN


def _of_places(row: Size | None, column: Size | None, shape: Shape) -> Band:
    """Indices outside the matrix would be moved to its edge."""
    if row is None or column is None:
        return FULL
    pairs = zip((row, column), shape, strict=True)
    inside = all(expr.nonnegative(e) and expr.nonnegative(n - 1 - e) for e, n in pairs)
    return _values(column - row) if inside else FULL
