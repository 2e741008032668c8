"""What a variable is where two paths meet: after a branch, or at the head of a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from saturate.calls import trees
from saturate.calls.guards import MISSING, same_value
from saturate.frontend.state import bounds, purity
from saturate.frontend.state.bounds import INT64, Bounds
from saturate.frontend.state.convert import operand
from saturate.frontend.state.memory import REGION
from saturate.frontend.state.proxies import Proxy, fields, remade, subject
from saturate.frontend.state.recording import recording
from saturate.frontend.state.traced import (
    NUMBERS,
    PYTHON_TYPES,
    UNKNOWN_CLASS,
    Array,
    Deferred,
    Mixed,
    NumberKind,
    Scalar,
    bounds_of,
    in_traced_code,
    is_traced,
    truth,
)
from saturate.ir import checks, expr, primitives, scalar
from saturate.ir.builder import at_run_time, current
from saturate.ir.elementwise import broadcast
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size, Symbol
from saturate.ir.numbering import bind_once
from saturate.ir.types import BOOL, F64, I64, Type, as_dtype
from saturate.ir.value import Value, as_value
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


class PerhapsBound:
    """What such a variable holds. Rewritten code opens it wherever it reads the variable."""

    def __init__(self, bound: Value, value: Any) -> None:
        self.bound, self.value = bound, value


@dataclass(frozen=True)
class Nullable:
    """A value that is None on some paths: whether it is present, and then its object."""

    inner: Join


class PerhapsNone(Deferred):
    """What the user's code holds for such a value. `nullable.py` gives it its operators."""

    def __init__(self, present: Value, value: Any) -> None:
        self.present, self.value = present, value

    def __getattribute__(self, name: str) -> Any:
        if in_traced_code(1):
            return getattr(self.operand(), name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__saturate_"):
            raise AttributeError(name)
        return getattr(self.operand(), name)

    def truth(self) -> bool | Value:
        value = self.value
        if type(value) is Array and value.type.size != 1:
            checks.check(~self.present, UnsupportedError, "the truth of an array is ambiguous")
            return False
        return self.present & as_value(truth(value, 0), BOOL)

    def operand(self) -> Any:
        checks.check(self.present, TypeError, "a value is None where it is used")
        return self.value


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
    """The join of such values. Its methods are the functions of this file."""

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
_FLAG = Varying("scalar", Type(BOOL, ()))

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


def in_scope(size: Size) -> bool:
    """Whether all the symbols of a size have values here."""
    open_ = set(expr.variables(size) - current().root.argument_symbols)
    region, builder = REGION.get(), current()
    while region and open_:
        open_.discard(region.counter)  # type: ignore[arg-type]
        region = region.parent
    while builder and open_:
        open_.difference_update(op.binds for op in builder.ops)
        builder = builder.parent  # type: ignore[assignment]
    return not open_


def layout(known: Join | None) -> list[Varying]:
    """The parts of a join that are values of the program."""
    return [] if known is None else [part for part, _ in varying_leaves(known, MISSING)]


def _copied_parts(x: Any) -> trees.Parts | None:
    """The parts of a container that the join will make a copy of."""
    if id(x) in recording().listed:
        raise Unstable("a container is in a list of run-time length, and is used by another name")
    return parts_of(x)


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


def alone(x: Any) -> Join:
    """The join with a path on which there is no object."""
    if type(x) is PerhapsBound:
        return Optional(alone(x.value))
    if type(x) is PerhapsNone:
        return Nullable(alone(x.value))
    if issubclass(type(x), Joinable):
        return x.alone()
    if found := _copied_parts(x):
        return Nested(found, tuple(map(alone, found.items)))
    return (number(x) or varying(x)) if is_traced(x) or type(x) is Mixed else Kept(x)  # type: ignore[return-value]


def _described(x: Any) -> str:
    return "None" if x is None else str(number(x) or varying(x) or f"a {x.__class__.__name__}")


def join_variable(known: Join, x: Any, name: str, shrinks: bool = False) -> Join:
    """`join` for a variable, which may be unbound. Those that the rewriting made are never read
    while they are."""
    before = known.value if type(known) is Kept else None
    unbound = [y is MISSING or type(y) is PerhapsBound for y in (before, x)]
    if name.startswith("_saturate") or not (type(known) is Optional or any(unbound)):
        return join(known, x, name, shrinks)
    if type(known) is Kept and before is x:
        return known
    if type(known) is Optional:
        known = known.inner
    elif type(before) is PerhapsBound:
        known = Kept(before.value)
    return Optional(join(known, x.value if type(x) is PerhapsBound else x, name, shrinks))


def join(known: Join, x: Any, name: str, shrinks: bool = False) -> Join:
    """The join of what is known so far with one more path's object.

    An array may be shorter there by an amount that depends on data, or with `shrinks` by any.
    """
    if type(known) is Kept and _same(known.value, x):
        return known
    if type(known) is Kept and known.value is MISSING:
        return alone(x)
    if x is MISSING:
        return alone(known.value) if type(known) is Kept else known
    if isinstance(known, SelfJoining):
        return known.join(x, name)
    if type(known) is Kept and issubclass(type(known.value), Joinable):
        return known.value.join(x)
    if nullable := _nullable(known, x, name, shrinks):
        return nullable
    before = (
        _described(known.value)
        if type(known) is Kept
        else "a container"
        if type(known) is Nested
        else str(known)
    )
    if type(known) is Kept and (found := _copied_parts(known.value)):
        known = Nested(found, tuple(map(Kept, found.items)))
    if type(known) is Nested:
        if (found := _copied_parts(x)) and found.form == known.parts.form:
            pairs = zip(known.items, found.items, strict=True)
            return Nested(known.parts, tuple(join(old, new, name, shrinks) for old, new in pairs))
    elif type(known) is Ragged:
        if (part := varying(x)) and _holds(known.buffer, part):
            return replace(known, buffer=_with_array(known.buffer, part))
    else:
        old = (number(known.value) or varying(known.value)) if type(known) is Kept else known
        new: Any = number(x) or varying(x)
        if _is_number(old) and _is_number(new):
            return _either(old, new)  # type: ignore[arg-type]
        arrays = isinstance(old, Varying) and isinstance(new, Varying)
        if arrays and (both := _common(old, new) or _ragged(old, new, shrinks)):  # type: ignore[arg-type]
            return both
    raise Unstable(
        f"{name} is {before} on one path and {_described(x)} on another; give it one type and shape"
    )


def _nullable(known: Join, x: Any, name: str, shrinks: bool) -> Nullable | None:
    """The join, if there is None on some path and something unchangeable on the others."""
    ends = [x, *([known.value] if type(known) is Kept else [])]
    if type(known) is not Nullable and not any(y is None or type(y) is PerhapsNone for y in ends):
        return None
    x, *before = (MISSING if y is None else y.value if type(y) is PerhapsNone else y for y in ends)
    known = known.inner if type(known) is Nullable else Kept(*before) if before else known
    inner, trace = join(known, x, name, shrinks), recording()
    sizes = (size for part in layout(inner) for size in part.type.shape)
    if trace.choices.unrewritten or not _is_value(inner) or not all(map(in_scope, sizes)):
        return None
    trace.mixed = trace.nullable = True
    return Nullable(inner)


def _is_value(known: Join) -> bool:
    """Whether a copy of it is as good as itself. The tracer follows which arrays may be one."""
    if type(known) is Nested:
        whole = known.parts.make(known.parts.items)
        return issubclass(type(whole), tuple) and all(map(_is_value, known.items))
    if type(known) is Kept:
        plain = known.value is MISSING or purity.is_data(known.value) or type(known.value) is tuple
        return plain or is_traced(known.value) or type(known.value) is Mixed
    return type(known) in (Varying, Either, Ragged, Nullable)


def _is_number(known: Join | None) -> bool:
    return type(known) is Either or (type(known) is Varying and known.form != "array")


def _kinds(known: Varying | Either) -> tuple[NumberKind, ...]:
    if isinstance(known, Either):
        return known.kinds
    return (NumberKind(known.type.dtype, known.form == "python"),)


def _of_kinds(kinds: Iterable[NumberKind], limits: Bounds | None) -> Varying | Either:
    """The likeliest kind goes last: NumPy's before Python's, and then the widest."""
    ordered = sorted(
        set(kinds), key=lambda k: (not k.python, "buifc".index(k.dtype.kind), k.dtype.itemsize)
    )
    limits = limits if NumberKind(I64, True) in ordered else None
    if len(ordered) > 1:
        recording().mixed = True
        return Either(tuple(ordered), limits)
    ((dtype, python),) = ordered
    return Varying("python" if python else "scalar", Type(dtype, ()), bounds=limits)


def _either(a: Varying | Either, b: Varying | Either) -> Varying | Either:
    limits = bounds.hull(a.bounds, b.bounds) if a.bounds and b.bounds else a.bounds or b.bounds
    return _of_kinds((*_kinds(a), *_kinds(b)), limits)


def _common(a: Varying, b: Varying) -> Varying | None:
    """The join of two arrays of one type."""
    if (a.form, a.type.dtype, len(a.type.shape)) != (b.form, b.type.dtype, len(b.type.shape)):
        return None
    for m, n in zip(a.type.shape, b.type.shape, strict=True):
        decidable = not at_run_time(m - n)
        if not (decidable and expr.equal(m, n)):
            return None
    return _with_array(a, b)


def _with_array(a: Varying, b: Varying) -> Varying:
    order = a.order if a.order == b.order else None
    return replace(a, dense=a.dense and b.dense, borrowed=a.borrowed or b.borrowed, order=order)


def as_carried(known: Join) -> Join:
    """The join with the bounds that a loop assumes of its integers on every trip."""
    if isinstance(known, Nested):
        return Nested(known.parts, tuple(map(as_carried, known.items)))
    if isinstance(known, Optional | Nullable):
        return type(known)(as_carried(known.inner))
    if isinstance(known, Varying | Either) and known.bounds:
        return replace(known, bounds=bounds.carried(known.bounds))
    return known


def narrowed(x: Any, end: Any, runs: Callable[[], bool]) -> Any:
    """A variable after a loop. If a trip `runs` for certain, it is as the body's `end` left it."""
    if type(x) is PerhapsBound and end is not MISSING and type(end) is not PerhapsBound and runs():
        x = x.value
    last = number(end) if type(x) is Mixed else None
    if last is None or _kinds(last) == x.kinds or not runs():
        return x
    kinds = _kinds(last)
    if len(kinds) == 1:
        return x.case(kinds[0])
    held = {kind.dtype: x.held[kind.dtype] for kind in kinds}
    return Mixed(kinds, tuple(map(x.has, kinds[:-1])), held, x.bounds)


def _ceiling(size: Size | None) -> Size | None:
    """An upper bound that is known before the program runs."""
    if size is None or not at_run_time(size):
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
    for length in lengths if any(map(at_run_time, lengths)) else lengths[:shrinks]:
        if (room := _ceiling(length)) is not None and expr.hint(room) <= _MOST_ROWS:
            type = Type(a.type.dtype, (room, *a.type.shape[1:]))
            buffer = replace(_with_array(a, b), type=type, padded=True)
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
    return as_value(known is not None and kind in _kinds(known), BOOL)


def _held_as(x: Any, dtype: np.dtype) -> Value:
    """What a `Mixed` holds for a dtype, on a path where it is `x`."""
    known = number(x)
    if known is None or not any(kind.promotes_to(dtype) for kind in _kinds(known)):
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
