"""Structured arrays, record arrays and their rows.

The program sees the records as one array of words, with a last axis that runs through a record.
Fields are views of that array, so they are read and written where they are.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from saturate.calls.guards import Equal, Is, OfType
from saturate.calls.traced_call import retyped
from saturate.calls.trees import map_leaves
from saturate.frontend.arrays import dispatch, views
from saturate.frontend.control.cases import by_cases
from saturate.frontend.control.snapshot import Holder
from saturate.frontend.python.containers import Container
from saturate.frontend.state.convert import real
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array, PerhapsMapped, as_index, as_python, python_shape
from saturate.ir import expr
from saturate.ir.expr import product
from saturate.ir.index import IndexMap, axes, flatten
from saturate.ir.types import DTYPES

_CLASSES = (np.ndarray, np.recarray, np.memmap, np.void, np.record)


def _is_number(dtype: np.dtype) -> bool:
    return dtype.isnative and dtype in DTYPES.values()


def _fields(dtype: np.dtype) -> list[tuple[np.dtype, int]]:
    """The dtype and the offset of each field."""
    return [dtype.fields[name][:2] for name in dtype.names or ()]  # type: ignore[index]


def _numbers(dtype: np.dtype) -> Iterator[tuple[np.dtype, int]]:
    """The dtypes in a record, each with a number of bytes that divides all its offsets."""
    for field, offset in _fields(dtype):
        base = field.base
        inner = _numbers(base) if base.names else [(base, 0)] if _is_number(base) else []
        yield from ((kind, math.gcd(at, offset, base.itemsize)) for kind, at in inner)


def _overlap(dtype: np.dtype) -> bool:
    spans = sorted((at, at + field.itemsize) for field, at in _fields(dtype))
    crossing = any(a[1] > b[0] for a, b in zip(spans, spans[1:], strict=False))
    return crossing or any(_overlap(field.base) for field, _ in _fields(dtype))


def _word(dtype: np.dtype) -> np.dtype:
    """The widest dtype of which every field takes up a whole number."""
    numbers = [(np.finfo(d).dtype if d.kind == "c" else d, at) for d, at in _numbers(dtype)]
    if dtype.hasobject or not numbers or not dtype.itemsize or _overlap(dtype):
        raise refusal("records must hold numbers, and neither objects nor fields that overlap")
    size = math.gcd(dtype.itemsize, *(math.gcd(d.itemsize, at) for d, at in numbers))
    # Parts of wider numbers must not pass for floats, whose NaNs may lose their bits.
    whole = all(d.itemsize == size and d.kind != "b" for d, _ in numbers)
    kinds = {d for d, _ in numbers}
    return next(iter(kinds)) if whole and len(kinds) == 1 else np.dtype(f"u{size}")


def _words(x: Any, word: np.dtype) -> np.ndarray:
    return np.asarray(x)[..., None].view(word)


def _records(dtype: np.dtype, kind: type, items: list[np.ndarray]) -> Any:
    """The records that an array of words holds."""
    (words,) = items
    array = retyped(dtype, [np.require(words, requirements="C")[..., 0]])
    return array[()] if issubclass(kind, np.void) else array.view(kind)


def _guarded(read: int) -> np.dtype:
    """A structured dtype. Its names can be changed in place, so the guard has a copy."""
    trace = recording()
    dtype = copy.deepcopy(trace.seen[read])
    trace.guard(read, Equal(dtype))
    trace.guard(trace.read("attribute", read, "type")[0], Is(dtype.type))
    return dtype


class RecordType(Container):
    """A structured dtype. NumPy takes any object for the `dtype` that it has."""

    _dtype: np.dtype

    def __init__(self, dtype: np.dtype) -> None:
        vars(self).update(_kind=type(dtype), _dtype=dtype)

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    def _attribute(self, name: str) -> Any:
        known = name in ("names", "itemsize", "kind")
        return getattr(self.dtype, name) if known else Container._attribute(self, name)


class Records(Container, Holder):
    """An array of records, or one record if its class is `np.void` or `np.record`."""

    _dtype: np.dtype

    def __init__(self, words: Array, dtype: np.dtype, kind: type) -> None:
        vars(self).update(held={"words": words}, _dtype=dtype, _kind=kind)

    @property
    def _words(self) -> Array:
        return self.held["words"]

    @property
    def _shape(self) -> tuple[Any, ...]:
        return self._words.type.shape[:-1]

    @property
    def _is_row(self) -> bool:
        return issubclass(self._kind, np.void)

    def _part(self, words: Array, dtype: np.dtype, row: bool) -> Records:
        if self._dtype.type is np.record and (row or self._kind is np.recarray):
            dtype = np.dtype((np.record, dtype))
        return Records(
            words, dtype, dtype.type if row else np.ndarray if self._is_row else self._kind
        )

    def _field(self, name: str) -> Array | Records:
        """A field as an array, even that of one record."""
        if name not in (self._dtype.fields or ()):
            raise refusal(f"the records have no field {name!r}")
        field, offset = self._dtype.fields[name][:2]  # type: ignore[index]
        base, word, rank = field.base, self._words.type.dtype, len(self._shape)
        if not base.names and not _is_number(base):
            raise refusal(f"the field {name!r} has the dtype {base}, which cannot be compiled")
        length = base.itemsize // word.itemsize
        shape = (*self._shape, *field.shape, *([length] if base.names else []))
        index = axes(shape)
        inside = flatten(index[rank:], shape[rank:]) * (1 if base.names else length)
        view = self._words.through(
            IndexMap(shape, (*index[:rank], offset // word.itemsize + inside))
        )
        if base.names:
            return self._part(view, base, self._is_row and not shape[:-1])
        if base != word:
            view.packed, view.map = base, view.map or IndexMap.identity(shape)
        view.kind = PerhapsMapped if self._kind is np.memmap else np.ndarray
        return view

    def _name(self, key: Any) -> str | None:
        """The field that a key selects, if it selects one."""
        if isinstance(key, str):
            return str(key)
        if not self._is_row:
            return None
        names = self._dtype.names or ()
        if not isinstance(key, int | np.integer) or not -len(names) <= (at := int(key)) < len(
            names
        ):
            self._refuse()
        return names[at]

    def _selected(self, key: Any) -> Records:
        items = map_leaves(as_index, key if type(key) is tuple else (key,))
        if any(type(x) is list and any(isinstance(y, str) for y in x) for x in items):
            raise refusal("a list of fields is not supported as an index")
        dots = any(x is ... for x in items)
        words = by_cases(views.getitem, self._words, (*items, *[...] * (not dots), slice(None)))
        part = self._part(words, self._dtype, len(words.type.shape) == 1 and not dots)
        if self._kind is np.memmap and not part._is_row:
            vars(part)["_kind"] = np.ndarray if words.origin is None else np.memmap
        return part

    def __getitem__(self, key: Any) -> Any:
        if (name := self._name(key)) is None:
            return self._selected(key)
        field = self._field(name)
        single = self._is_row and type(field) is Array and not field.type.shape
        return views.getitem(field, ()) if single else field

    def __setitem__(self, key: Any, value: Any) -> None:
        if (name := self._name(key)) is None:
            target: Any = self._selected(key)
            if target._words.storage is not self._words.storage:
                raise refusal("assign to records through a mask one field at a time")
        else:
            target = self._field(name)
        _assign(target, value)

    def __len__(self) -> int:
        return operator.index(self.__saturate_len__())

    def __saturate_len__(self) -> Any:
        if self._is_row:
            return len(self._dtype)
        return as_python(self._shape[0]) if self._shape else self._refuse()

    def __saturate_rows__(self) -> Any:
        """The number of rows, where a loop's counter can index them."""
        return self._shape[0] if self._shape else None

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def _is_field_attribute(self, name: str) -> bool:
        named = self._kind in (np.recarray, np.record) and name in (self._dtype.names or ())
        return named and not hasattr(self._kind, name)

    def _attribute(self, name: str) -> Any:
        if self._is_field_attribute(name):
            return self[name]
        known = {
            "shape": lambda: python_shape(self._shape),
            "ndim": lambda: len(self._shape),
            "size": lambda: as_python(product(self._shape)),
            "dtype": lambda: RecordType(self._dtype),
            "copy": lambda: self._copy,
        }
        return known[name]() if name in known else Container._attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._is_field_attribute(name):
            self._refuse()
        self[name] = value

    def _copy(self, *args: Any, **kwargs: Any) -> Records:
        if args or kwargs or self._kind is np.memmap:
            self._refuse()
        return Records(views.array(self._words, order="C"), self._dtype, self._kind)

    def __saturate_numpy__(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        plain = not args and not kwargs and self._kind is np.ndarray
        if plain and function is np.asarray:
            return self
        if plain and function in (np.zeros_like, np.empty_like) and self._words.is_dense():
            return _made(np.zeros, python_shape(self._shape), self._dtype)
        return Container.__saturate_numpy__(self, function)

    def __saturate_result__(self) -> tuple[Any, Array]:
        """How to make the real object of a list that holds the words, and those words."""
        whole = self._words.origin is None and self._words.map is None
        if self._kind is np.memmap or not (whole or self._words.is_dense()):
            raise refusal("this view of records cannot be returned; return a .copy()")
        return functools.partial(_records, self._dtype, self._kind), self._words


def _assign(target: Array | Records, value: Any) -> None:
    if isinstance(target, Array):
        if isinstance(value, Container):
            value._refuse()
        target[... if target.type.shape else ()] = value  # type: ignore[index]
        return
    names = target._dtype.names or ()
    if type(value) is Records and value._dtype == target._dtype:
        if len(value._shape) not in (0, len(target._shape)):
            target._refuse()
        items = [value._field(name) for name in names]
    elif type(value) is tuple and len(value) == len(names):
        items = list(value)
        for name, item in zip(names, items, strict=True):
            if type(item) in (Array, list) and not target._dtype[name].shape:
                target._refuse()
    elif type(value) in (int, float, bool):
        items = [value] * len(names)
    else:
        raise refusal("records can be assigned records of their dtype, a tuple or a number")
    for name, item in zip(names, items, strict=True):
        field = target._field(name)
        if type(item) is Array and type(field) is Array and not item.type.shape:
            item = views.getitem(item, ())
        _assign(field, item)


def _made(function: Any, shape: Any, dtype: np.dtype) -> Records:
    word = _word(dtype)
    sizes = (*shape,) if type(shape) in (tuple, list) else (shape,)
    words = dispatch.function_call(function, (*sizes, dtype.itemsize // word.itemsize), word)
    return Records(words, dtype, np.ndarray)


def created(function: Any, shape: Any = None, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """`np.zeros` or `np.empty`, if it is asked for records; otherwise None."""
    if type(dtype) not in (RecordType, list, dict) or args or kwargs:
        return None
    wanted = dtype.dtype if type(dtype) is RecordType else np.dtype(map_leaves(real, dtype))
    return _made(function, shape, wanted)


def adopted(read: int, x: Any) -> Container | None:
    """What traced code sees for records or for their dtype; None for any other object."""
    trace = recording()
    if issubclass(type(x), np.dtype) and x.names and x.metadata is None:
        return RecordType(_guarded(read))
    if type(x) not in _CLASSES or not x.dtype.names:
        return None
    if not trace.guarded:
        raise refusal("a structured array compiles only under optimize")
    trace.guard(read, OfType(type(x)))
    dtype = _guarded(trace.read("attribute", read, "dtype")[0])
    words = trace.read("apply", 0, (_words, read, trace.hold(_word(dtype))))[0]
    trace.paths[words] = trace.paths[read]  # for `dynamic=`, which names the argument
    held = trace.environment.adopt(words)
    expr.equal(held.type.shape[-1], trace.seen[words].shape[-1])  # the dtype fixes this size
    return Records(held, dtype, type(x))
