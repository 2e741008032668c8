"""A forward value, and the cotangent that accumulates for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from saturate.autodiff.hazards import FLOW, Hazard
from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.types import F32
from saturate.ir.value import Value, as_value

F = TypeVar("F", bound=Callable[..., Any])

# rule(cotangent, result, *operands, **attrs) adds to the cotangents of its operands, which are
# Nodes. For an op with several results it gets a list of cotangents, or Nones, and of results.
RULES: dict[str, Callable[..., None]] = {}


def backward(*names: str) -> Callable[[F], F]:
    """Register the backward rule of these ops."""

    def register(rule: F) -> F:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def is_inexact(x: Any) -> bool:
    return x.dtype.kind in "fc"


def widened(x: Value) -> Value:
    """float16 as float32. Its range is too short for the counts and reciprocals inside a rule."""
    return scalar.cast(x, F32) if x.dtype == np.float16 else x


class TapeValue:
    """A value of the forward pass. It is `active` if it depends on what is differentiated.

    Cotangents are kept compact: a scalar, or of the value's rank with one element along the axes
    that it does not vary on. Work that follows a sum is then done once for each row.
    """

    __slots__ = ("active", "compact", "cotangent", "given", "hazards", "support", "value", "varies")

    def __init__(self, value: Value, active: bool = False, given: bool = False) -> None:
        self.value, self.active = value, active and is_inexact(value)
        self.given = given and self.active  # it is what is differentiated, or a view of that
        self.varies = False  # it depends on what a loop around it carries
        self.cotangent: Value | None = None
        self.hazards = Hazard.NONE  # of the cotangent
        self.compact = self  # the node that this one is a broadcast of
        self.support: Sequence[tuple[Size, Size]] | None = None  # a box around what is active

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def standing_in(self, value: Value) -> TapeValue:
        """The node of an input that passes this one to a region."""
        node = TapeValue(value, self.active, self.given)
        node.varies = self.varies
        return node

    def add(self, cotangent: Value) -> None:
        if not self.active:
            return
        self.hazards |= FLOW.get().leaving
        if cotangent.dtype.kind == "c" and self.value.dtype.kind != "c":
            cotangent = scalar.real(cotangent)
        cotangent = scalar.cast(cotangent, self.value.dtype)
        self.cotangent = cotangent if self.cotangent is None else self.cotangent + cotangent

    def take(self) -> Value:
        """Remove the cotangent so far, and return it at full size."""
        cotangent, self.cotangent = self.cotangent, None
        if cotangent is None:
            cotangent = as_value(0, self.value.dtype)
        return broadcast(cotangent, self.shape)


def summed(cotangent: Value, shape: Shape, over: Sequence[int]) -> Value:
    """The sum over some axes of a compact cotangent of `shape`; the result is compact too."""
    varying = [i for i in over if cotangent.shape and cotangent.shape[i] != 1]
    repeats = expr.product(shape[i] for i in over if i not in varying)
    if cotangent.shape and over:
        rest = tuple(n for i, n in enumerate(cotangent.shape) if i not in over)
        total = primitives.reduce(cotangent, "add", varying) if varying else cotangent
        cotangent = reshaped(total, rest)
    if repeats == 1:
        return cotangent
    wide = widened(cotangent)
    return scalar.cast(wide * as_value(repeats, wide.dtype), cotangent.dtype)


def restored(x: Value, over: Sequence[int]) -> Value:
    """`x` with axes of one element at the positions `over`. A scalar stays as it is."""
    if not x.shape:
        return x
    sizes = iter(x.shape)
    shape = tuple(1 if i in over else next(sizes) for i in range(x.ndim + len(over)))
    index = tuple(at for i, at in enumerate(axes(shape)) if i not in over)
    return primitives.view(x, IndexMap(shape, index))


def unbroadcast(cotangent: Value, shape: Shape, target: Shape) -> Value:
    """The adjoint of broadcasting `target`, a scalar's shape or one of equal rank, to `shape`."""
    over = [i for i, n in enumerate(shape) if not target or target[i] != n]
    return restored(summed(cotangent, shape, over), over)


def reshaped(x: Value, shape: Shape) -> Value:
    return primitives.view(x, IndexMap.reshape(x.shape, shape))
