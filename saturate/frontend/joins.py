"""What a variable is where two paths meet: after a branch, or at the head of a loop."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saturate.frontend import trees
from saturate.frontend.convert import check_fits, operand
from saturate.frontend.guards import MISSING, same_value
from saturate.frontend.proxies import Proxy, fields, remade, subject
from saturate.frontend.recording import recording
from saturate.frontend.traced import NUMBERS, PYTHON_TYPES, Array, Scalar, is_traced
from saturate.ir import expr, primitives
from saturate.ir.builder import current
from saturate.ir.elementwise import broadcast
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.types import I64, Type, as_dtype
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.history import bind_once
from saturate.ops.numpy.slicing import stretch


class Unstable(UnsupportedError):
    """Two paths leave things that no one value of the program can stand for."""


@dataclass(frozen=True)
class Varying:
    """A value of the program: an "array", a NumPy "scalar" or a "python" number."""

    form: str
    type: Type
    dense: bool = True
    padded: bool = False  # whether a path's array may fill only its first rows

    def __str__(self) -> str:
        python = self.form == "python"
        return PYTHON_TYPES[self.type.dtype.kind].__name__ if python else str(self.type)


@dataclass(frozen=True, eq=False)
class Kept:
    """The same object on every path."""

    value: Any

    def __eq__(self, other: Any) -> bool:
        return type(other) is Kept and _same(self.value, other.value)


@dataclass(frozen=True)
class Nested:
    parts: trees.Parts
    items: tuple[Join, ...]

    def __eq__(self, other: Any) -> bool:
        return type(other) is Nested and self.items == other.items


@dataclass(frozen=True)
class Ragged:
    """An array whose length differs between paths: the start of a `buffer`, and that length.

    Those with one `tie` have equal lengths on every path, and so share a size.
    """

    buffer: Varying
    tie: int | None = None

    def __str__(self) -> str:
        return f"a part of {self.buffer}"


Join = Varying | Kept | Nested | Ragged

_MOST_ROWS = 1 << 31  # a higher ceiling comes from a dtype's range, and not from any array
_LENGTH = Varying("python", Type(I64, ()))


def _same(a: Any, b: Any) -> bool:
    if type(a) is Scalar and type(b) is Scalar:
        return a is b or (
            isinstance(a.source, expr.Expr)
            and isinstance(b.source, expr.Expr)
            and a.source == b.source
        )
    plain = type(a) in NUMBERS or type(a) is str or issubclass(type(a), np.generic)
    return a is b or (plain and same_value(a, b))


def _parts(x: Any) -> trees.Parts | None:
    if isinstance(x, Proxy) and subject(x).read is None:
        kind = subject(x).kind
        return trees.keyed(functools.partial(remade, kind), fields(x), kind)
    return trees.parts(x)


def varying(x: Any) -> Varying | None:
    if type(x) is Array:
        return Varying("array", x.type, x.is_dense())
    if type(x) is Scalar:
        return Varying("python" if x.weak else "scalar", x.type)
    if type(x) in NUMBERS or issubclass(type(x), np.number | np.bool):
        dtype = as_dtype(np.asarray(x).dtype)
        return Varying("python" if type(x) in NUMBERS else "scalar", Type(dtype, ()))
    return (
        Varying("array", Type(as_dtype(x.dtype), x.shape), False) if type(x) is np.ndarray else None
    )


def _alone(x: Any) -> Join:
    """The join with a path on which the variable is unbound."""
    if found := _parts(x):
        return Nested(found, tuple(map(_alone, found.items)))
    return varying(x) if is_traced(x) else Kept(x)  # type: ignore[return-value]


def _described(x: Any) -> str:
    return "None" if x is None else str(varying(x) or f"a {x.__class__.__name__}")


def join(known: Join, x: Any, name: str, shrinks: bool = False) -> Join:
    """The join of what is known so far with one more path's object.

    An array may be shorter there by an amount that depends on data, or with `shrinks` by any.
    """
    if type(known) is Kept and _same(known.value, x):
        return known
    if type(known) is Kept and known.value is MISSING:
        return _alone(x)
    if x is MISSING:
        return _alone(known.value) if type(known) is Kept else known
    before = (
        _described(known.value)
        if type(known) is Kept
        else "a container"
        if type(known) is Nested
        else str(known)
    )
    if type(known) is Kept and (found := _parts(known.value)):
        known = Nested(found, tuple(map(Kept, found.items)))
    if type(known) is Nested:
        if (found := _parts(x)) and found.form == known.parts.form:
            pairs = zip(known.items, found.items, strict=True)
            return Nested(known.parts, tuple(join(old, new, name, shrinks) for old, new in pairs))
    elif type(known) is Ragged:
        if (new := varying(x)) and _holds(known.buffer, new):
            return replace(
                known, buffer=replace(known.buffer, dense=known.buffer.dense and new.dense)
            )
    else:
        old, new = varying(known.value) if type(known) is Kept else known, varying(x)
        if old and new and (both := _common(old, new)):  # type: ignore[arg-type]
            return both
        if isinstance(old, Varying) and new and (ragged := _ragged(old, new, shrinks)):
            return ragged
    raise Unstable(
        f"{name} is {before} on one path and {_described(x)} on another; give it one type and shape"
    )


def _common(a: Varying, b: Varying) -> Varying | None:
    """A Python number joins a NumPy scalar as it would promote beside it."""
    if len(a.type.shape) != len(b.type.shape):
        return None
    for m, n in zip(a.type.shape, b.type.shape, strict=True):
        decidable = expr.variables(m - n) <= current().root.argument_symbols
        if not (decidable and expr.equal(m, n)):
            return None
    kinds = [
        PYTHON_TYPES[v.type.dtype.kind]() if v.form == "python" else v.type.dtype for v in (a, b)
    ]
    forms = {a.form, b.form} - {"python"}
    dtype = as_dtype(np.result_type(*kinds))
    if "python" not in (a.form, b.form) and a.type.dtype != b.type.dtype:
        return None
    recording().promotions += a.type.dtype != b.type.dtype
    form = "scalar" if "scalar" in forms else forms.pop() if forms else "python"
    return Varying(form, Type(dtype, a.type.shape), a.dense and b.dense)


def _at_run_time(size: Size) -> bool:
    return not expr.variables(size) <= current().root.argument_symbols


def _ceiling(size: Size | None) -> Size | None:
    """An upper bound that is known before the program runs."""
    if size is None or not _at_run_time(size):
        return size
    symbol, *others = expr.variables(size)
    return _ceiling(symbol.high) if not others and size == symbol.expr else expr.limits(size)[1]


def _holds(buffer: Varying, x: Varying) -> bool:
    (dtype, room), shape = buffer.type, x.type.shape
    alike = bool(shape) and (dtype, room[1:]) == (x.type.dtype, shape[1:])
    return alike and expr.nonnegative(room[0] - shape[0])


def _ragged(a: Varying, b: Varying, shrinks: bool) -> Ragged | None:
    if not a.type.shape or not b.type.shape:
        return None
    lengths = [v.type.shape[0] for v in (a, b)]
    for length in lengths if any(map(_at_run_time, lengths)) else lengths[:shrinks]:
        if (room := _ceiling(length)) is not None and expr.hint(room) <= _MOST_ROWS:
            type = Type(a.type.dtype, (room, *a.type.shape[1:]))
            buffer = Varying("array", type, a.dense and b.dense, padded=True)
            if _holds(buffer, a) and _holds(buffer, b):
                return Ragged(buffer)
    return None


def tied(joined: Iterable[Join], *paths: Iterable[Any]) -> list[Join]:
    """The joins, given each one's object on each path. Ties only ever split."""
    ties: dict[Any, int] = {}

    def tie(known: Join, *objects: Any) -> Join:
        if type(known) is not Ragged or any(type(x) is not Array for x in objects):
            return replace(known, tie=None) if type(known) is Ragged else known
        key = known.tie, known.buffer.type.shape[0], *(x.type.shape[0] for x in objects)
        return replace(known, tie=ties.setdefault(key, len(ties)))

    return list(map(tie, joined, *paths))


def varying_leaves(known: Join, x: Any) -> Iterator[tuple[Varying, Any]]:
    """Each part of `x` that is a value of the program, with its description."""
    if type(known) is Varying:
        yield known, x
    elif type(known) is Ragged:
        yield known.buffer, x
        yield _LENGTH, x if x is MISSING else x.shape[0]
    elif type(known) is Nested:
        found = _parts(x)
        for at, item in enumerate(known.items):
            yield from varying_leaves(item, found.items[at] if found else MISSING)


def as_joined(known: Varying, x: Any) -> Value:
    """One path's object as a value of the joined type."""
    if x is MISSING:
        return primitives.full(known.type.shape, 0, known.type.dtype)
    if known.padded:
        value, (dtype, shape) = as_value(operand(x)), known.type
        start = stretch(shape, 0, 0, value.shape[0])
        return primitives.update(primitives.empty(shape, dtype), value, start)
    check_fits(x, known.type.dtype)
    return broadcast(as_value(operand(x), known.type.dtype), known.type.shape)


def traced(known: Varying, value: Value) -> Any:
    if known.form == "array":
        return Array.new(value, tuple(range(value.ndim)) if known.dense else None)
    return Scalar(value.weakened(known.form == "python"))


def filled(known: Join, leaves: Iterator[Any], sizes: dict[int, Size]) -> Any:
    """The variable's object, given those of its varying leaves. `sizes` collects those of ties."""
    if isinstance(known, Nested):
        return known.parts.make([filled(item, leaves, sizes) for item in known.items])
    if isinstance(known, Ragged):
        buffer, length, shape = next(leaves), next(leaves), known.buffer.type.shape
        size = bind_once(length.read(), 0, shape[0], max(expr.hint(shape[0]) // 2, 1))
        size = size if known.tie is None else sizes.setdefault(known.tie, size)
        return buffer.through(stretch(shape, 0, 0, size))
    return known.value if isinstance(known, Kept) else next(leaves)
