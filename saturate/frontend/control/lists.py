"""Lists whose length is known only at run time, as the user's code sees them.

A list starts as Python's own. If its length then changes where control depends on data, the trace
starts again, and the expression that made the list gives a `Growing` one.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.control import flow, joins
from saturate.frontend.control.cases import as_element, check_dtype
from saturate.frontend.control.joins import Join, Kept, Nested, Unstable, Varying, layout
from saturate.frontend.control.originals import Listing, Originals
from saturate.frontend.control.rows import Listed, Rows
from saturate.frontend.control.sequences import Counted, Indexable, as_counted
from saturate.frontend.state import convert
from saturate.frontend.state.constants import CHEAP, data_of
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import (
    Array,
    Deferred,
    Scalar,
    as_index,
    as_python,
    in_traced_code,
    is_traced,
    numpy_error,
    truth,
)
from saturate.ir import expr, primitives
from saturate.ir.builder import current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import Shape
from saturate.ir.numbering import bind_once
from saturate.ir.types import F64
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.sizes import require
from saturate.ops.numpy.slicing import extent, narrow, position, stretch

_METHODS = {"append", "extend", "pop", "clear", "copy", "reverse", "sort"}


def growable(items: Any, site: Hashable = None) -> Any:
    """A list that was just made at a `site`, which by default is the place of this call."""
    if type(items) is not list:
        return items
    trace, frame = recording(), sys._getframe(1)
    key = trace.choices.maker(site or (frame.f_code, frame.f_lasti))
    if key in trace.choices.growing:
        return Growing.of(items)
    trace.list_sites[id(items)] = items, key
    return items


def _plainly(method: Callable[..., Any]) -> Callable[..., Any]:
    """Python's own method serves while the list has no columns."""

    @functools.wraps(method)
    def call(self: Growing, /, *args: Any, **kwargs: Any) -> Any:
        traced = any(type(x) is Growing or is_traced(x) for x in leaves(args))
        if self.rows.is_plain and not traced:
            return self.as_python(method.__name__, *args, **kwargs)
        return method(self, *args, **kwargs)

    return call


class Growing(Listing, Deferred, Indexable):
    @staticmethod
    def of(items: Any) -> Growing:
        return Growing(Rows(Originals()).extended(items))

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return list
        if not in_traced_code(1) or name in _METHODS:
            return object.__getattribute__(self, name)
        getattr(list, name)
        return functools.partial(self.as_python, name)

    def as_python(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """One of `list`'s own methods, which needs the items one by one."""
        items = [self._at(at) for at in range(len(self))]
        before = tuple(items)
        others = (list(x) if type(x) is Growing else x for x in args)
        try:
            found = getattr(items, name)(*others, **kwargs)
        except IndexError as error:
            raise numpy_error(error) from None
        if list(map(id, items)) != list(map(id, before)):
            if not self.rows.is_plain:
                raise refusal(f"{name} is not supported on a list of run-time length")
            self._become(replace(self.rows, tail=()).extended(items))
        return self if found is items else found

    def _become(self, rows: Rows) -> None:
        if self.before_change:
            self.before_change()
        self.held["list"] = rows

    def settled(self) -> Rows:
        """Its rows with no tail. They are kept, so that the columns are updated in place."""
        rows = self.rows.settled()
        if not self.rows.is_plain:
            self.held["list"] = rows
        return rows

    def _at(self, at: Size) -> Any:
        rows = self.rows
        if isinstance(late := at - rows.stored, int) and late >= 0:
            return rows.tail[late]
        if isinstance(at, int) and at < len(rows.head):
            return rows.head[at]
        return stored_item(rows if expr.nonnegative(-late - 1) else self.settled(), at, True)

    def _position(self, key: Any) -> Size:
        key, length = as_index(key), self.rows.length
        if not isinstance(key, int | np.integer):
            raise refusal(f"a list cannot be indexed with a {key.__class__.__name__}")
        if self.rows.is_plain and not self.rows.tail:
            raise Unstable("a list is read where it may have no item")
        index = convert.sized(key)
        return position(int(index) if type(index) is bool else index, length)

    def truth(self) -> bool | Value:
        return truth(as_python(self.rows.length) > 0)

    def operand(self) -> Any:
        return list(self.rows.tail) if self.rows.is_plain else self.array()

    def counted(self) -> Counted | None:
        if self.rows.is_plain:
            return None
        rows = self.settled()

        def item(at: Any) -> Any:
            if self.rows is not rows:
                raise UnsupportedError("a list changes while a loop runs over it")
            return stored_item(rows, convert.sized(at))

        size = rows.length
        return Counted(
            lambda: size, item, lambda k: truth(as_python(size) > k) is True, lambda: self
        )

    def array(self, dtype_given: bool = False) -> Array:
        """`np.array` of it. An empty list has neither the shape nor the dtype of its items."""
        rows = self.settled()
        value = _joined(rows.element, iter(rows.trimmed()), (rows.length,))
        if value.ndim > 1 or not (dtype_given or value.dtype == F64):
            require(rows.length - 1, "an array is made of an empty list", UnsupportedError)
        return Array.new(value, tuple(range(value.ndim)))

    def permuted(self, move: Callable[[Value], Value], length: Size) -> Growing:
        """A new list, whose columns are those of this one after `move`."""
        rows = self.settled()
        columns = tuple(map(move, rows.trimmed()))
        return Growing(Rows(rows.originals, (), rows.element, columns, length, length))

    def _take(self, other: Growing) -> None:
        if self.rows.reserved:
            raise refusal("a list is reordered in the loop in which it grows")
        self._become(replace(other.rows, added=self.rows.added))

    def reorder(self, order: Value) -> None:
        self._take(self.permuted(lambda x: primitives.gather(x, [order]), self.rows.length))

    def append(self, item: Any, /) -> None:
        self.rows.originals.note_repeats(item)
        self._become(self.rows.extended([item]))

    def extend(self, items: Any, /) -> None:
        def add(item: Any) -> None:
            self.append(item)

        source = items.copy() if items is self else items
        if as_counted(source) is None:
            source = list(source)
            self.rows.originals.note_repeats(tuple(source))
            return self._become(self.rows.extended(source))
        flow.for_each(source, add, self)

    def pop(self, at: Any = -1, /) -> Any:
        rows = self.rows
        if type(at) is int and at == 0 and not rows.is_plain:
            first = self[0]
            self.drop_first(1)
            return first
        if type(at) is not int or at != -1 or (rows.is_plain and not rows.tail):
            return self.as_python("pop", at)
        if rows.tail:
            self._become(replace(rows, tail=rows.tail[:-1]))
            return rows.tail[-1]
        last = rows.stored - 1
        if not expr.nonnegative(last):
            typical = max(expr.hint(last), 0)
            last = bind_once(last, 0, rows.capacity - 1, typical, IndexError, "pop from empty list")
        self._become(replace(rows, stored=last, head=()))
        return stored_item(rows, last)

    def drop_first(self, count: Size) -> None:
        """Of a list that has at least so many items."""
        rows = self.settled()
        left = bind_once(
            rows.length - count, 0, rows.capacity - count, max(expr.hint(rows.length) // 2, 0)
        )
        columns = tuple(
            primitives.update(x, narrow(x, 0, count, left), stretch(x.shape, 0, 0, left))
            for x in rows.columns
        )
        self._become(replace(rows, columns=columns, stored=left, head=()))

    def clear(self) -> None:
        self._become(replace(self.rows, tail=(), stored=0, head=()))

    def copy(self) -> Any:
        return self[:]

    @_plainly
    def reverse(self) -> None:
        self._take(self[::-1])

    def sort(self, *, key: Any = None, reverse: Any = False) -> None:
        found = recording().environment.held(sorted)(self, key=key, reverse=reverse)
        self._take(found if type(found) is Growing else Growing.of(found))

    @_plainly
    def __getitem__(self, key: Any) -> Any:
        if type(key) is not slice:
            return self._at(self._position(key))
        bounds = map_leaves(lambda x: convert.sized(as_index(x)), key)
        start, step, length = extent(bounds, self.rows.length)
        return self.permuted(lambda x: narrow(x, 0, start, length, step), length)

    @_plainly
    def __setitem__(self, key: Any, item: Any) -> None:
        if type(key) is slice or (self.rows.is_plain and type(key) is int):
            return self.as_python("__setitem__", key, item)
        self.rows.originals.note_repeats(item)
        self._become(self.rows.replaced(self._position(key), item))

    def __iadd__(self, items: Any) -> Growing:  # type: ignore[misc]
        self.extend(items)
        return self

    @_plainly
    def __add__(self, other: Any) -> Any:
        return _concatenated(self, other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return _concatenated(other, self) if isinstance(other, list) else NotImplemented

    def __len__(self) -> int:
        length = as_python(self.rows.length)
        return (
            length.concrete("Python needs the length of a list,") if is_traced(length) else length
        )

    def __bool__(self) -> bool:
        return bool(as_python(self.rows.length) > 0)

    def __iter__(self) -> Iterator[Any]:
        at = 0
        while at < len(self):
            yield self._at(at)
            at += 1

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.operand(), dtype)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise refusal("copy a list of run-time length with its own .copy()")

    __hash__ = None  # type: ignore[assignment]


def _delegated(name: str) -> Callable[..., Any]:
    return lambda self, *args: self.as_python(name, *args)


_COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
for _name in (*_COMPARISONS, "mul", "rmul", "imul", "contains", "delitem", "repr", "reversed"):
    setattr(Growing, f"__{_name}__", _delegated(f"__{_name}__"))


def _concatenated(first: Any, second: Any) -> Any:
    made = first[:]
    made = made if type(made) is Growing else Growing.of(made)
    made.extend(second)
    return list(made.rows.tail) if made.rows.is_plain else made


def _unchangeable() -> None:
    raise refusal("an item of a list of run-time length is changed; change a copy")


def stored_item(rows: Rows, at: Size, by_position: bool = False) -> Any:
    """An item from the columns. It is a copy, so a change to a container in it would be lost."""

    def inner(x: Any) -> Any:
        if type(x) is not Rows:
            return x
        made = Growing(replace(x, originals=rows.originals))
        made.before_change = _unchangeable
        return made

    item = map_leaves(inner, rows.item(at))
    if joins.parts_of(item):
        copies = Originals()
        copies.add(item)
        trace = recording()
        trace.final_checks += [copies.check_containers, rows.originals.check_containers]
        trace.aliases.copies |= dict.fromkeys(copies.containers, rows.originals)
        for originals in rows.originals, *rows.originals.inner:
            trace.aliases.originals.update(originals.containers)
        if by_position:
            trace.picked.update(copies.containers)
    return item


def is_known(x: Scalar) -> bool:
    """Whether Python may look at a number, if need be under a guard."""
    if isinstance(x.source, expr.Expr):
        return x.source.variables <= {*current().root.argument_symbols, *recording().counts}
    return bool(x.term) or data_of(x.source, CHEAP) is not None


def is_sortable(element: Join | None) -> bool:
    """Whether items compare as their columns do, from the first to the last."""
    if type(element) is Nested:
        return element.parts.make in (tuple, list) and all(map(is_sortable, element.items))
    if type(element) is Varying:
        return element.form != "array" and element.type.dtype.kind != "c"
    return type(element) is Kept and type(element.value) in (int, bool, str)


def _joined(element: Join | None, columns: Iterator[Value], shape: Shape) -> Value:
    """The array of some items, of which there are as many as `shape` says."""
    if type(element) is Varying:
        return next(columns)
    if type(element) is Kept and joins.number(element.value):
        return primitives.full(shape, element.value, np.asarray(element.value).dtype)
    if type(element) is Listed:
        return _joined(element.element, columns, (*shape, element.capacity))
    whole = element.parts.make(element.parts.items) if type(element) is Nested else None
    if isinstance(whole, list | tuple) and whole:
        parts = [_joined(x, columns, shape) for x in element.items]  # type: ignore[union-attr]
        with convert.front_end(None):
            return np.stack(parts, len(shape))  # type: ignore[call-overload]
    if type(element) is joins.Either:
        number = joins.filled(element, (Scalar(next(columns)) for _ in layout(element)), {})
        value, sure = (
            as_element(number) if np.result_type(*number.held) in number.held else (None, None)
        )
        if value is not None:
            check_dtype(sure is True or sure.any())  # type: ignore[union-attr]
            return value.read()
    raise refusal("these items of a list of run-time length make no array of numbers")


def of_numbers(column: Value) -> Growing:
    """The list of Python's numbers that `tolist` gives."""
    element, length = joins.varying(Scalar(as_value(0, column.dtype).weakened())), column.shape[0]
    return Growing(Rows(Originals(), (), element, (column,), length, length))
