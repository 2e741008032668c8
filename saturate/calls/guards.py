"""What a trace read from its arguments and surroundings, and what it assumed of each thing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from saturate.ir.errors import from_signal
from saturate.ir.expr import Expr, Size, Symbol, terms_of
from saturate.ir.interpreter import Sizes

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "MISSING"})()


def same_value(a: Any, b: Any) -> bool:
    """Whether no code could tell two values apart, other than by their identity.

    Unlike `==`, it keeps apart 1, 1.0 and True, or 0.0 and -0.0, and finds NaN equal to NaN.
    Objects of any type that is not listed here must be the same object.
    """
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind in (tuple, list, set, frozenset):
        return len(a) == len(b) and all(map(same_value, a, b))
    if kind is range:
        return (a.start, a.stop, a.step) == (b.start, b.stop, b.step)
    if kind in (float, complex) or issubclass(kind, np.number | np.bool):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    if issubclass(kind, np.dtype):
        return a == b and a.metadata is b.metadata
    return kind in (int, str, bytes, np.str_, np.bytes_) and bool(a == b)


def class_member(kind: type, name: str) -> Any:
    """An attribute as it stands in a class or in its bases, with no descriptor applied."""
    return next((vars(c)[name] for c in kind.__mro__ if name in vars(c)), MISSING)


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


@dataclass(frozen=True, eq=False)
class Is:
    """This very object, which may be `MISSING`."""

    value: Any

    def holds(self, x: Any, seen: Sequence[Any], sizes: Sizes) -> bool:
        return x is self.value


@dataclass(frozen=True, eq=False)
class Equal:
    """Of the same type and value, by `same_value`."""

    value: Any

    def holds(self, x: Any, seen: Sequence[Any], sizes: Sizes) -> bool:
        return same_value(x, self.value)


@dataclass(frozen=True)
class Same:
    """The object that an earlier read gave."""

    read: int

    def holds(self, x: Any, seen: Sequence[Any], sizes: Sizes) -> bool:
        return x is seen[self.read]


@dataclass(frozen=True)
class OfType:
    """Of exactly this type. A Python int must also be from `-limit` up to `limit - 1`."""

    type: Any
    limit: int = 2**63

    def holds(self, x: Any, seen: Sequence[Any], sizes: Sizes) -> bool:
        return self.type is type(x) and (self.type is not int or -self.limit <= x < self.limit)


@dataclass(frozen=True)
class Sized:
    """A tuple or list of exactly this type and length."""

    type: Any
    length: int

    def holds(self, x: Any, seen: Sequence[Any], sizes: Sizes) -> bool:
        return self.type is type(x) and len(x) == self.length


@dataclass(frozen=True)
class Keyed:
    """A dict of exactly this type, with these keys in this order."""

    type: Any
    keys: tuple[Any, ...]

    def holds(self, x: Any, seen: Sequence[Any], sizes: Sizes) -> bool:
        return self.type is type(x) and same_value(tuple(x), self.keys)


@dataclass(frozen=True)
class Shaped:
    """Exactly a `kind`, of this dtype and shape. A symbol takes its first size, and keeps it.

    With `order`, `x.transpose(order)` is C-contiguous; with `strides`, those are its strides; with
    neither, any will do. `aligned` and `writeable` are required if not None. `anchor` is an earlier
    read and the distance in bytes from that array's data to this one's.
    """

    dtype: np.dtype
    shape: tuple[int | Symbol, ...]
    order: tuple[int, ...] | None
    strides: tuple[Size, ...] | None  # each is a number, or a multiple of a symbol
    aligned: bool | None = True
    writeable: bool | None = None
    anchor: tuple[int, int] | None = None
    kind: Any = np.ndarray  # or np.memmap

    def holds(self, x: Any, seen: Sequence[Any], sizes: Sizes) -> bool:
        if type(x) is not self.kind or x.dtype != self.dtype or x.ndim != len(self.shape):
            return False
        for size, actual in zip(self.shape, x.shape, strict=True):
            if actual != (sizes.setdefault(size, actual) if isinstance(size, Symbol) else size):
                return False
        return (
            (self.order is None or x.transpose(self.order).flags.c_contiguous)
            and all(
                _steps_by(*pair, sizes) for pair in zip(self.strides or (), x.strides, strict=False)
            )
            and self.aligned in (None, x.flags.aligned)
            and self.writeable in (None, x.flags.writeable)
            and (not self.anchor or address(x) - address(seen[self.anchor[0]]) == self.anchor[1])
        )


def _steps_by(stride: Size, actual: int, sizes: Sizes) -> bool:
    if not isinstance(stride, Expr):
        return stride == actual
    (((symbol,), unit),) = terms_of(stride)
    assert isinstance(symbol, Symbol)
    return unit * sizes.setdefault(symbol, actual // unit) == actual


Guard = Is | Equal | Same | OfType | Sized | Keyed | Shaped


class Read(NamedTuple):
    """One object that a call looks at. Reads run in order, each followed by its guard.

    kind          gives
    "args"        the tuple of positional arguments (always read 0)
    "kwargs"      the dict of keyword arguments (always read 1)
    "object"      `key` itself
    "item"        `parent[key]`, or MISSING after a KeyError
    "attribute"   `getattr(parent, key, MISSING)`
    "member"      `class_member(parent, key)`
    "apply"       `key[0](*reads)`, where `key[1:]` are the numbers of earlier reads

    A read that raises anything else fails like a guard.
    """

    kind: str
    parent: int
    key: Any
    guard: Guard | None = None

    def fetch(self, seen: Sequence[Any]) -> Any:
        """The object, given those of the earlier reads. Not for "args" and "kwargs"."""
        if self.kind == "item":
            try:
                return seen[self.parent][self.key]
            except KeyError:
                return MISSING
        if self.kind == "attribute":
            try:
                return getattr(seen[self.parent], self.key, MISSING)
            except ValueError:
                if self.key != "cell_contents":
                    raise
                return MISSING
        if self.kind == "member":
            return class_member(seen[self.parent], self.key)
        if self.kind == "apply":
            return self.key[0](*(seen[read] for read in self.key[1:]))
        return self.key


def run_reads(reads: Sequence[Read], args: Any, kwargs: Any) -> tuple[list[Any], Sizes] | None:
    """Each read's object and each symbol's size, or None if a guard fails."""
    seen: list[Any] = [args, kwargs]
    sizes: Sizes = {}
    try:
        for number, read in enumerate(reads):
            if number > 1:
                seen.append(read.fetch(seen))
            if read.guard and not read.guard.holds(seen[number], seen, sizes):
                return None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        if from_signal(error):
            raise
        return None
    return seen, sizes


def renumbered(read: Read, by: int) -> Read:
    """A read of another trace, for a list in which that trace's reads come `by` places later."""
    kind, parent, key, guard = read
    if kind == "apply":
        key = (key[0], *(number + by for number in key[1:]))
    if isinstance(guard, Same):
        guard = Same(guard.read + by)
    return Read(kind, parent + by if parent > 1 else parent, key, guard)
