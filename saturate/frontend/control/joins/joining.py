"""Finds the one description that covers a variable's object on every path."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from saturate.calls import trees
from saturate.calls.guards import MISSING
from saturate.frontend.control.joins.descriptions import (
    Either,
    Join,
    Joinable,
    Kept,
    Nested,
    Nullable,
    Optional,
    Ragged,
    SelfJoining,
    Unstable,
    Varying,
    kinds_of,
    number,
    parts_of,
    same,
    varying,
)
from saturate.frontend.control.joins.leaves import layout
from saturate.frontend.control.joins.perhaps import PerhapsBound, PerhapsNone
from saturate.frontend.control.joins.scope import in_scope
from saturate.frontend.state import bounds, purity
from saturate.frontend.state.bounds import Bounds
from saturate.frontend.state.recording import recording
from saturate.frontend.state.traced import (
    Array,
    Mixed,
    NumberKind,
    is_traced,
)
from saturate.ir import expr
from saturate.ir.builder import at_run_time
from saturate.ir.expr import Size
from saturate.ir.types import I64, Type

_MOST_ROWS = 1 << 31  # a higher ceiling comes from a dtype's range, and not from any array


def _copied_parts(x: Any) -> trees.Parts | None:
    """The parts of a container that the join will make a copy of."""
    if id(x) in recording().listed:
        raise Unstable("a container is in a list of run-time length, and is used by another name")
    return parts_of(x)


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
    if type(known) is Kept and same(known.value, x):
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
    return _of_kinds((*kinds_of(a), *kinds_of(b)), limits)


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
    if last is None or kinds_of(last) == x.kinds or not runs():
        return x
    kinds = kinds_of(last)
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
    """The joins, given each one's object on each path. Arrays stay tied only if they were
    before, and have equal lengths on these paths too."""
    ties: dict[Any, int] = {}

    def tie(known: Join, *objects: Any) -> Join:
        if type(known) is not Ragged or any(type(x) is not Array for x in objects):
            return replace(known, tie=None) if type(known) is Ragged else known
        key = known.tie, known.buffer.type.shape[0], *(x.type.shape[0] for x in objects)
        return replace(known, tie=ties.setdefault(key, len(ties)))

    return list(map(tie, joined, *paths))
