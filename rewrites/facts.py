"""What is known about a value beyond its type. Rules use it to tell which rewrites may pay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from saturate.ir.builder import Builder
from saturate.ir.expr import hint
from saturate.ir.program import Var
from saturate.ir.types import Type
from saturate.ir.value import Value


class Facts(NamedTuple):
    type: Type
    known: bool = False  # it can be computed at compile time
    counted: bool = False  # it is made of indices
    repeats: bool = False  # it is a broadcast of more than one element
    structured: bool = False  # it holds a product of matrices, an outer product or a diagonal
    additive: bool = False  # it is a sum or a difference of arrays, perhaps scaled
    assembled: bool = False  # it is a blank array, with pieces stored into it


class Matched(Value):
    """An array that a rule's left side has matched."""

    __slots__ = ("facts",)

    def __init__(self, var: Var, builder: Builder, facts: Facts) -> None:
        super().__init__(var, builder)
        self.facts = facts


def facts(x: Value) -> Facts:
    """The facts about one of a rule's array parameters."""
    return x.facts if isinstance(x, Matched) else Facts(x.type)


def derive(name: str, type: Type, operands: Sequence[Facts], known: bool) -> Facts:
    """The facts about an op's result."""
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
