"""Makes the caller's list from the columns of one whose length is known only at run time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from saturate.calls.traced_call import Build, Recipe
from saturate.frontend.control import joins
from saturate.frontend.control.joins import Join
from saturate.frontend.control.lists import Growing
from saturate.frontend.control.rows import Listed
from saturate.frontend.state import layout, purity
from saturate.frontend.state.convert import real
from saturate.frontend.state.proxies import Proxy, fields, rebuilt, subject
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array, as_python
from saturate.ir.errors import UnsupportedError
from saturate.ir.value import Value
from saturate.ops.numpy.sizes import require

# Takes its columns from an iterator, and gives as many items as the number says.
Reader = Callable[[Iterator[np.ndarray], int], Iterable[Any]]


def list_recipe(
    items: Growing, recipe: Callable[[Any], Recipe], is_result: Callable[[Array], bool]
) -> Recipe:
    if items.rows.is_plain:
        return recipe(list(items.rows.tail))
    last, fresh, before = recording().trails.get(items.rows, (None, (), 0))
    rows = items.settled()
    kept = {x.storage for x in rows.head if type(x) is Array}
    listed = rows.originals.memory.aliases()
    if any(memory.external for memory in listed - kept):
        raise refusal("this list holds views of an argument; append a .copy(), or return an array")
    columns = [
        recipe(_column(*x)) for x in zip(rows.trimmed(), joins.layout(rows.element), strict=True)
    ]
    ends = [last] if last is not None and is_result(last) else []
    if ends or any(is_result(x) and x.storage.aliases() & listed for x in fresh):
        require(
            rows.length - before - 1, "the loop that fills a list made no trip", UnsupportedError
        )
    parts = recipe(as_python(rows.length)), recipe(list(rows.head)), recipe(ends), *columns
    return Build(functools.partial(_list, _reader(rows.element)), parts)


def _column(value: Value, item: joins.Varying) -> Array:
    """An array whose rows lie in memory as the items do."""
    if item.dense or not layout.has_order(item.type.shape):
        return Array.new(value, tuple(range(value.ndim)))
    return Array.new(value, item.order and (0, *(axis + 1 for axis in item.order)))


def _list(read: Reader, parts: list[Any]) -> list[Any]:
    count, head, ends, *columns = parts
    made = list(read(iter(columns), count))
    made[: len(head)] = head
    made[count - len(ends) :] = ends
    return made


def _reader(element: Join | None) -> Reader:
    if type(element) is joins.Varying:
        return functools.partial(_values, element.form)
    if type(element) is joins.Either:
        return functools.partial(_numbers, element)
    if type(element) is joins.Nullable:
        return functools.partial(_or_none, _reader(element.inner))
    if type(element) is Listed:
        return functools.partial(_lists, element, _reader(element.element))
    if type(element) is joins.Nested:
        example, make = element.parts.make(element.parts.items), element.parts.make
        if isinstance(example, Proxy):
            make = functools.partial(_object, subject(example).kind, tuple(fields(example)))
        return functools.partial(_containers, make, tuple(map(_reader, element.items)))
    value = real(element.value) if type(element) is joins.Kept else None
    if not purity.is_data(value):
        raise refusal(f"returning a list of run-time length that holds a {type(value).__name__}")
    return lambda columns, count: itertools.repeat(value, count)


def _object(kind: type, names: tuple[str, ...], values: list[Any]) -> Any:
    return rebuilt(kind, dict(zip(names, values, strict=True)))


def _values(form: str, columns: Iterator[np.ndarray], count: int) -> Iterable[Any]:
    column = next(columns)
    if form == "array" and column.ndim == 1:
        return [column[at, ...] for at in range(count)]
    return column.tolist() if form == "python" else column


def _numbers(element: joins.Either, columns: Iterator[np.ndarray], count: int) -> Iterable[Any]:
    flags = [next(columns) for _ in element.kinds[:-1]]
    held = {dtype: next(columns) for dtype in element.dtypes}
    cases = [held[dtype].tolist() if python else held[dtype] for dtype, python in element.kinds]
    chosen = np.select(flags, range(len(flags)), len(flags))
    return [cases[kind][at] for at, kind in enumerate(chosen.tolist())]


def _or_none(read: Reader, columns: Iterator[np.ndarray], count: int) -> Iterable[Any]:
    present = next(columns).tolist()
    return [x if there else None for there, x in zip(present, read(columns, count), strict=True)]


def _lists(known: Listed, read: Reader, columns: Iterator[np.ndarray], count: int) -> Iterable[Any]:
    own = [next(columns) for _ in joins.layout(known)]
    width = own[0].shape[1] if own else int(known.capacity)
    return [list(read((column[at] for column in own), width)) for at in range(count)]


def _containers(
    make: Any, readers: tuple[Reader, ...], columns: Iterator[np.ndarray], count: int
) -> Iterable[Any]:
    parts = [read(columns, count) for read in readers]
    rows = zip(*parts, strict=True) if parts else itertools.repeat((), count)
    return rows if make is tuple else map(make, map(list, rows))
