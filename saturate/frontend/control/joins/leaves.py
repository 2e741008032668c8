"""Takes an object apart into values of the program, as its join says, and builds it again."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from saturate.calls.guards import MISSING
from saturate.frontend.control.joins.descriptions import (
    Either,
    Join,
    Kept,
    Nested,
    Nullable,
    Optional,
    Ragged,
    SelfJoining,
    Varying,
    kinds_of,
    number,
    parts_of,
)
from saturate.frontend.control.joins.perhaps import PerhapsBound, PerhapsNone
from saturate.frontend.state.bounds import INT64
from saturate.frontend.state.convert import operand
from saturate.frontend.state.recording import recording
from saturate.frontend.state.traced import (
    Array,
    Mixed,
    NumberKind,
    Scalar,
    is_traced,
)
from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Size
from saturate.ir.numbering import bind_once
from saturate.ir.types import BOOL, F64, I64, Type
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.slicing import stretch

_FLAG = Varying("scalar", Type(BOOL, ()))
_LENGTH = Varying("python", Type(I64, ()))


def layout(known: Join | None) -> list[Varying]:
    """The parts of a join that are values of the program."""
    return [] if known is None else [part for part, _ in varying_leaves(known, MISSING)]


def varying_leaves(known: Join, x: Any) -> Iterator[tuple[Varying, Any]]:
    """Each part of `x` that is a value of the program, with its description."""
    if type(known) is Varying:
        yield known, x
        if known.borrowed:
            yield _LENGTH, functools.partial(argument_of, x)
    elif type(known) is Ragged:
        yield from varying_leaves(known.buffer, x)
        yield _LENGTH, x if x is MISSING else x.shape[0]
    elif type(known) is Either:
        for kind in known.kinds[:-1]:
            yield _FLAG, functools.partial(_has_kind, x, kind)
        for dtype in known.dtypes:
            yield Varying("scalar", Type(dtype, ())), functools.partial(_held_as, x, dtype)
    elif type(known) is Optional:
        yield _FLAG, x.bound if type(x) is PerhapsBound else x is not MISSING
        yield from varying_leaves(known.inner, x.value if type(x) is PerhapsBound else x)
    elif type(known) is Nullable:
        x = MISSING if x is None else x
        yield _FLAG, x.present if type(x) is PerhapsNone else x is not MISSING
        yield from varying_leaves(known.inner, x.value if type(x) is PerhapsNone else x)
    elif isinstance(known, SelfJoining):
        yield from known.leaves(x)
    elif type(known) is Nested:
        found = parts_of(x)
        for at, item in enumerate(known.items):
            yield from varying_leaves(item, found.items[at] if found else MISSING)


def argument_of(x: Any) -> Value:
    """Which of the caller's arrays `x` is, in the terms of `Memory.argument`."""
    if type(x) is Array and x.origin is not None:
        return as_value(x.origin if recording().inputs.is_given(x) else -1, I64)
    if type(x) is not Array or x.storage.argument is None:
        return as_value(0, I64)
    return x.storage.argument if x.map is None else -(x.storage.argument != 0).astype(I64)


def _has_kind(x: Any, kind: NumberKind) -> Value:
    if type(x) is Mixed:
        return x.has(kind)
    known = number(x)
    return as_value(known is not None and kind in kinds_of(known), BOOL)


def _held_as(x: Any, dtype: np.dtype) -> Value:
    """What a `Mixed` holds for a dtype, on a path where it is `x`."""
    known = number(x)
    if known is None or not any(kind.promotes_to(dtype) for kind in kinds_of(known)):
        return as_value(0, dtype)
    if type(x) is Mixed:
        return x.held[dtype] if dtype in x.held else x.cast(dtype)
    if not is_traced(x):
        with np.errstate(all="ignore"):
            return as_value(np.asarray(x, dtype if dtype.kind in "fc" else None).astype(dtype))
    # NumPy makes a Python integer a Python float first.
    value = x.read()
    if value.weak and value.dtype == I64 and dtype.kind in "fc":
        value = value.astype(F64)
    return scalar.cast(value.weakened(False), dtype)


def as_joined(known: Varying, x: Any) -> Value:
    """One path's object as a value of the joined type."""
    if type(x) is functools.partial:  # a value that must be made on its path
        return x()
    if x is MISSING:
        return primitives.full(known.type.shape, 0, known.type.dtype)
    if known.padded:
        value, (dtype, shape) = as_value(operand(x)), known.type
        start = stretch(shape, 0, 0, value.shape[0])
        return primitives.update(primitives.empty(shape, dtype), value, start)
    return broadcast(as_value(operand(x), known.type.dtype), known.type.shape)


def traced(known: Varying, value: Value) -> Any:
    if known.form == "array":
        order = tuple(range(value.ndim)) if known.dense else known.order
        return Array.new(value, order, gaps=not known.dense and value.ndim > 1)
    return Scalar(value.weakened(known.form == "python"), None, known.bounds)


def filled(known: Join, leaves: Iterator[Any], sizes: dict[int, Size]) -> Any:
    """The variable's object, given those of its varying leaves. `sizes` collects those of ties."""
    if isinstance(known, Nested):
        return known.parts.make([filled(item, leaves, sizes) for item in known.items])
    if isinstance(known, Either):
        flags = tuple(next(leaves).read() for _ in known.kinds[:-1])
        held = {dtype: next(leaves).read() for dtype in known.dtypes}
        return Mixed(known.kinds, flags, held, known.bounds or INT64)
    if isinstance(known, Optional):
        return PerhapsBound(next(leaves).read(), filled(known.inner, leaves, sizes))
    if isinstance(known, Nullable):
        return PerhapsNone(next(leaves).read(), filled(known.inner, leaves, sizes))
    if isinstance(known, SelfJoining):
        return known.filled(leaves)
    if isinstance(known, Ragged):
        buffer, length, shape = (
            filled(known.buffer, leaves, sizes),
            next(leaves),
            known.buffer.type.shape,
        )
        size = bind_once(length.read(), 0, shape[0], max(expr.hint(shape[0]) // 2, 1))
        size = size if known.tie is None else sizes.setdefault(known.tie, size)
        return buffer.through(stretch(shape, 0, 0, size))
    if isinstance(known, Kept):
        return known.value
    x = next(leaves)
    if known.borrowed:
        x.storage.argument = next(leaves).read()
    return x
