"""What is known about a value beyond its type. Rules use it to tell which rewrites may pay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from saturate.ir.builder import Builder
from saturate.ir.elementwise import ELEMENTWISE
from saturate.ir.expr import hint, variables
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.program import Attrs, Var
from saturate.ir.types import Type
from saturate.ir.value import Value
from saturate.rewrites.bands import UNKNOWN, Band, Zeros, zeros_of

MODERATE = 2.0**30
_MOST_READ = 1 << 18  # elements of a constant: enough for a scale for each word of a vocabulary


class Facts(NamedTuple):
    type: Type
    known: bool = False  # it can be computed at compile time
    counted: bool = False  # it is made of indices
    repeats: bool = False  # it is a broadcast of more than one element
    structured: bool = False  # it holds a product of matrices, an outer product or a diagonal
    additive: bool = False  # it is a sum or a difference of arrays, perhaps scaled
    assembled: bool = False  # it is a blank array, with pieces stored into it
    order: tuple[int, ...] = ()  # the transposition that undoes the one that it was made from
    zeros: Zeros = UNKNOWN
    patchy: bool = False  # it is assembled, and one of its pieces is sparse
    steady: bool = False  # it is the same on every trip of the loop whose body this is
    moderate: bool = False  # it is made of constants whose magnitudes are at most `MODERATE`

    @property
    def band(self) -> Band:
        return self.zeros.band

    @property
    def is_sparse(self) -> bool:
        return self.patchy or not self.band.is_full


class Matched(Value):
    """An array that a rule's left side has matched."""

    __slots__ = ("facts",)

    def __init__(self, var: Var, builder: Builder, facts: Facts) -> None:
        super().__init__(var, builder)
        self.facts = facts


def facts(x: Value) -> Facts:
    """The facts about one of a rule's array parameters."""
    return x.facts if isinstance(x, Matched) else Facts(x.type)


def permutation(f: IndexMap, source: Shape) -> tuple[int, ...] | None:
    """The order of axes for which `f` is a transpose, if there is one."""
    here = axes(f.shape)
    if len(here) != len(source) or Counter(here) != Counter(f.index):
        return None
    ones = (i for i, e in enumerate(f.index) if e == 0)
    order = tuple(next(ones) if e == 0 else f.index.index(e) for e in here)
    return order if f.shape == tuple(source[i] for i in order) else None


def stored_order(name: str, attrs: Attrs, type: Type, operands: Sequence[Facts]) -> tuple[int, ...]:
    """`Facts.order` of an op's result."""
    rank = len(type.shape)
    if name != "view":
        passes = name in ("update", "pad") or name in ELEMENTWISE
        return next((x.order for x in operands if passes and len(x.order) == rank), ())
    f, (x,) = attrs["map"], operands
    if len(f.index) != rank or x.known:
        return ()
    if (order := permutation(f, x.type.shape)) is None:  # a slice keeps its axes in place
        pairs = zip(f.index, axes(f.shape), strict=True)
        if all(variables(e) <= variables(i) for e, i in pairs):
            return x.order
        walked, own = ([variables(e) for e in index] for index in (f.index, axes(f.shape)))
        if not all(own) or Counter(walked) != Counter(own):
            return ()
        order = tuple(map(walked.index, own))  # a slice of a transpose
    back = tuple(map(order.index, x.order or range(rank)))
    return () if IndexMap.transpose(f.shape, back).is_identity(f.shape) else back


def derive(name: str, attrs: Attrs, type: Type, operands: Sequence[Facts], known: bool) -> Facts:
    """The facts about an op's result."""
    found = _structure(name, type, operands, known)
    zeros = zeros_of(name, attrs, type, [x.type for x in operands], [x.zeros for x in operands])
    return Facts(
        *found[:4],
        found.structured or (name == "lapack" and attrs["name"] == "inv"),
        *found[5:7],
        stored_order(name, attrs, type, operands),
        zeros,
        found.assembled and name == "update" and (operands[0].patchy or operands[1].is_sparse),
        bool(attrs.get("steady"))
        or (any(x.steady for x in operands) and all(x.steady or x.known for x in operands)),
        _is_moderate(name, attrs, type, operands),
    )


def _is_moderate(name: str, attrs: Attrs, type: Type, operands: Sequence[Facts]) -> bool:
    if type.dtype.kind != "f":
        return False
    if name == "constant":
        array = attrs["value"].array
        return array.size <= _MOST_READ and float(abs(array).max(initial=0)) <= MODERATE
    return (name == "view" or (name == "cast" and type.dtype.itemsize > 2)) and operands[0].moderate


def _structure(name: str, type: Type, operands: Sequence[Facts], known: bool) -> Facts:
    arrays = [x for x in operands if x.type.shape]
    if name == "view":
        (x,) = operands
        if not arrays:
            return Facts(type, known, assembled=True)
        if hint(type.size) > hint(x.type.size):
            return Facts(type, known, x.counted, repeats=hint(x.type.size) > 1)
        return x._replace(type=type, known=known, assembled=False)
    if name in ("add", "subtract"):
        structured = any(x.structured for x in arrays)
        return Facts(type, known, structured=structured, additive=len(arrays) > 1)
    if name in ("multiply", "divide", "negative"):
        dense = [x for x in arrays if not x.repeats]
        if len(dense) == 1:
            return Facts(type, known, structured=dense[0].structured, additive=dense[0].additive)
        return Facts(type, known, structured=len(arrays) == 2 and not dense)
    if name in ("iota", "equal"):
        return Facts(type, known, counted=all(x.counted for x in operands))
    if name in ("select", "cast"):
        return Facts(type, known, structured=operands[0].counted and operands[0].type.dtype == bool)
    assembled = name == "empty" or (name == "update" and operands[0].assembled)
    return Facts(type, known, structured=name == "contract", assembled=assembled)
