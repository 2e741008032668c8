"""The kinds of join, and the description of one path's object."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from saturate.calls import trees
from saturate.calls.guards import same_value
from saturate.frontend.state import bounds
from saturate.frontend.state.bounds import INT64, Bounds
from saturate.frontend.state.proxies import Proxy, fields, remade, subject
from saturate.frontend.state.traced import (
    NUMBERS,
    PYTHON_TYPES,
    UNKNOWN_CLASS,
    Array,
    Mixed,
    NumberKind,
    Scalar,
    bounds_of,
)
from saturate.ir import expr
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size, Symbol
from saturate.ir.types import I64, Type, as_dtype


class Unstable(UnsupportedError):
    """Two paths leave things that no one value of the program can stand for."""


@dataclass(frozen=True)
class Varying:
    """A value of the program: an "array", a NumPy "scalar" or a "python" number."""

    form: str
    type: Type
    dense: bool = True
    padded: bool = False  # whether a path's array may fill only its first rows
    bounds: Bounds | None = None  # of a Python integer
    borrowed: bool = False  # whether it may be the caller's array
    order: tuple[int, ...] | None = None  # of an array's axes in memory, if all paths agree

    def __str__(self) -> str:
        python = self.form == "python"
        return PYTHON_TYPES[self.type.dtype.kind].__name__ if python else str(self.type)


@dataclass(frozen=True, eq=False)
class Kept:
    """The same object on every path."""

    value: Any

    def __eq__(self, other: Any) -> bool:
        return type(other) is Kept and same(self.value, other.value)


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


@dataclass(frozen=True)
class Either:
    """A `Mixed` number: its flags, and then a value for each of its dtypes."""

    kinds: tuple[NumberKind, ...]
    bounds: Bounds | None  # of the Python integer, if that is among the kinds

    @property
    def dtypes(self) -> list[np.dtype]:
        return list(dict.fromkeys(kind.dtype for kind in self.kinds))

    def __str__(self) -> str:
        return "a number"


@dataclass(frozen=True)
class Optional:
    """A variable that is unbound on some paths: whether it is bound, and then its object."""

    inner: Join


@dataclass(frozen=True)
class Nullable:
    """A value that is None on some paths: whether it is present, and then its object."""

    inner: Join


class Joinable:
    """A value that knows how it joins, as the `Rows` of a list do."""

    def alone(self) -> Join:
        raise NotImplementedError

    def join(self, other: Any) -> Join:
        raise NotImplementedError

    def reaches(self) -> Iterable[Any]:
        """The user's objects that it holds."""
        raise NotImplementedError


class SelfJoining:
    """The join of such values, with its own cases of `join`, `varying_leaves` and `filled`."""

    def join(self, x: Any, name: str) -> Join:
        raise NotImplementedError

    def leaves(self, x: Any) -> Iterator[tuple[Varying, Any]]:
        raise NotImplementedError

    def filled(self, leaves: Iterator[Any]) -> Any:
        raise NotImplementedError


class Trips(NamedTuple):
    """A loop makes at `most` this many trips, or with `all_run` exactly so many."""

    counter: Symbol
    most: Size | None
    all_run: bool


Join = Varying | Kept | Nested | Ragged | Either | Optional | Nullable | SelfJoining


def same(a: Any, b: Any) -> bool:
    if type(a) is Scalar and type(b) is Scalar:
        return a is b or (
            isinstance(a.source, expr.Expr)
            and isinstance(b.source, expr.Expr)
            and a.source == b.source
        )
    plain = type(a) in NUMBERS or type(a) is str or issubclass(type(a), np.generic)
    return a is b or (plain and same_value(a, b))


def parts_of(x: Any) -> trees.Parts | None:
    if isinstance(x, Proxy) and subject(x).read is None:
        kind = subject(x).kind
        return trees.keyed(functools.partial(remade, kind), fields(x), kind)
    return trees.parts(x)


def varying(x: Any) -> Varying | None:
    if type(x) is Array and x.kind is not np.ndarray:
        raise UnsupportedError(UNKNOWN_CLASS)
    if type(x) is Array:
        borrowed = x.origin is not None or x.storage.argument is not None
        return Varying("array", x.type, x.is_dense(), borrowed=borrowed, order=x.order)
    if x.__class__ is int and type(x) in (int, Scalar):
        fits = bounds.within(bounds_of(x), INT64)
        return Varying("python", Type(I64, ()), bounds=bounds_of(x)) if fits else None
    if type(x) is Scalar:
        return Varying("python" if x.weak else "scalar", x.type)
    if type(x) in NUMBERS or issubclass(type(x), np.number | np.bool):
        dtype = as_dtype(np.asarray(x).dtype)
        return Varying("python" if type(x) in NUMBERS else "scalar", Type(dtype, ()))
    return (
        Varying("array", Type(as_dtype(x.dtype), x.shape), False) if type(x) is np.ndarray else None
    )


def number(x: Any) -> Varying | Either | None:
    """The description of a number of any kind; None for anything else."""
    if type(x) is Mixed:
        return Either(x.kinds, x.bounds if NumberKind(I64, True) in x.kinds else None)
    found = varying(x)
    return found if found and found.form != "array" else None


def kinds_of(known: Varying | Either) -> tuple[NumberKind, ...]:
    if isinstance(known, Either):
        return known.kinds
    return (NumberKind(known.type.dtype, known.form == "python"),)
