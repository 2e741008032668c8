"""What the user's function returned, as outputs of the program and a recipe for the caller."""

from __future__ import annotations

import collections
import enum
import functools
from typing import Any

import numpy as np

from saturate.calls import trees
from saturate.calls.traced_call import Build, Given, Literal, Output, Recipe, View
from saturate.frontend.python.environment import Trace
from saturate.frontend.state import layout, purity
from saturate.frontend.state.convert import real
from saturate.frontend.state.layout import Order, Strides
from saturate.frontend.state.memory import Memory
from saturate.frontend.state.proxies import Proxy, fields, rebuilt, subject
from saturate.frontend.state.recording import refusal
from saturate.frontend.state.traced import NUMBERS, Array, Mixed, Scalar, settled
from saturate.ir import primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap
from saturate.ir.value import Value, as_value

_CONSTANT = (*NUMBERS, str, bytes, range, type, np.dtype, np.generic, enum.Enum)


def _transposed(order: Order, items: list[np.ndarray]) -> np.ndarray:
    return items[0].transpose(order)


def _copied(items: list[Any]) -> Any:
    return items[0].copy()


def _read_only(items: list[np.ndarray]) -> np.ndarray:
    items[0].flags.writeable = False
    return items[0]


def _chosen(items: list[Any]) -> Any:
    """A `Mixed` number, given its flags and then its value as each kind."""
    count = len(items) // 2
    return items[count + [*items[:count], True].index(True)]


class Results:
    def __init__(self, recording: Trace, returned: Any) -> None:
        self.recording = recording
        self.outputs: list[Value] = []
        self._sharing: dict[Memory, set[int]] = collections.defaultdict(set)
        self._made: dict[Any, Any] = {}
        self._count(returned)
        self.recipe = self._recipe(returned)

    def _parts(self, x: Any) -> trees.Parts | None:
        if id(x) in self.recording.environment.reads:
            return None
        if isinstance(x, Proxy) and subject(x).read is None:
            return trees.keyed(functools.partial(rebuilt, subject(x).kind), fields(x), None)
        if isinstance(x, dict) and not all(map(purity.is_data, trees.leaves(tuple(x)))):
            raise refusal(
                "returning a dict whose keys are objects or traced numbers is not supported"
            )
        return trees.parts(x)

    def _count(self, x: Any) -> None:
        if type(x) is Array:
            self._sharing[x.storage].add(id(x))
        elif found := self._parts(x):
            for item in found.items:
                self._count(item)

    def _output(self, value: Value, form: str = "array") -> Output:
        self.outputs.append(value)
        form = "array" if form == "scalar" and self.recording.inputs.any_sharded else form
        return Output(len(self.outputs) - 1, form)

    def _recipe(self, x: Any) -> Recipe:
        x = real(settled(x))
        if type(x) is Array:
            if id(x) not in self._made:
                self._made[id(x)] = self._array(x)
            return self._made[id(x)]
        if type(x) is Scalar:
            return self._output(x.read(), "python" if x.weak else "scalar")
        if type(x) is Mixed:
            flags = (self._output(flag, "scalar") for flag in x.flags)
            return Build(_chosen, (*flags, *(self._recipe(x.case(kind)) for kind in x.kinds)))
        if type(x) is Value:
            return self._output(x, "array" if x.shape else "scalar")
        if found := self._parts(x):
            return Build(found.make, tuple(map(self._recipe, found.items)))
        if (read := self.recording.environment.read_of(x)) is not None:
            return Given(read)
        if (
            x is None
            or x is ...
            or isinstance(x, _CONSTANT)
            or type(x).__module__.startswith("saturate.ir")
        ):
            return Literal(x)
        if type(x) in (set, frozenset) and all(map(purity.is_data, x)):
            return Build(_copied, (Literal(x),))
        raise refusal(f"returning a {type(x).__name__} is not supported")

    def _array(self, array: Array) -> Recipe:
        if self.recording.inputs.any_sharded:  # blocks have no views, and no order in memory
            return self._output(array.read())
        if array.origin is not None:
            if self.recording.inputs.is_given(array):
                return Given(array.origin)
            return self._view(Given(array.origin), array, array.layout)
        storage = array.storage
        if len(self._sharing[storage]) == 1:
            if array.layout and 0 not in array.layout.strides and not array.is_dense():
                made = self._ordered(array.read(), layout.by_stride(array.layout.strides))
            else:
                made = self._output(array.read())
            return Build(_read_only, (made,)) if array.writeable is False else made
        whole = storage.load()
        order = storage.order or tuple(range(whole.ndim))
        if storage not in self._made:
            self._made[storage] = self._output(
                primitives.view(whole, IndexMap.transpose(whole.shape, order))
            )
        if array.map is None and order == tuple(sorted(order)):
            return self._made[storage]
        strides = layout.dense(whole.shape, order, whole.dtype.itemsize)
        place = array.layout if storage.order else None
        return self._view(
            self._made[storage],
            array,
            place or (layout.viewed(strides, array.map) if array.map else strides),
        )

    def _ordered(self, value: Value, order: Order) -> Recipe:
        """A new array whose axes lie in memory as NumPy's would."""
        if order == tuple(sorted(order)):
            return self._output(value)
        stored = self._output(primitives.view(value, IndexMap.transpose(value.shape, order)))
        return Build(functools.partial(_transposed, layout.inverse(order)), (stored,))

    def _view(self, base: Output | Given, array: Array, place: Strides | None) -> View:
        if place is None:
            raise refusal(
                "this view cannot be returned, as its strides are unknown; return a .copy()"
            )

        def number(size: Size) -> int | Output:
            return size if isinstance(size, int) else self._output(as_value(size), "python")

        shape, strides = (tuple(map(number, sizes)) for sizes in (array.type.shape, place.strides))
        return View(base, number(place.offset), shape, strides, array.writeable is not False)
