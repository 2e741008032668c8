"""What the user's function returned, as outputs of the program and a recipe for the caller."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
from typing import Any

import numpy as np

from saturate.calls import trees
from saturate.calls.guards import MISSING
from saturate.calls.traced_call import Build, Given, Literal, Output, Recipe, View, retyped
from saturate.frontend.control.joins import PerhapsBound, PerhapsNone, argument_of
from saturate.frontend.control.lists import Growing
from saturate.frontend.effects.journal import commit
from saturate.frontend.python.containers import Container
from saturate.frontend.python.environment import Trace
from saturate.frontend.python.list_results import list_recipe
from saturate.frontend.state import layout, purity
from saturate.frontend.state.convert import real
from saturate.frontend.state.layout import Order, Strides
from saturate.frontend.state.memory import Memory
from saturate.frontend.state.proxies import Opaque, Proxy, fields, rebuilt, subject
from saturate.frontend.state.recording import refusal
from saturate.frontend.state.traced import (
    NUMBERS,
    UNKNOWN_CLASS,
    Array,
    Mixed,
    Scalar,
    is_traced,
    settled,
)
from saturate.ir import checks, primitives
from saturate.ir.errors import Obstacle, UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap
from saturate.ir.value import Value, as_value

_CONSTANT = (*NUMBERS, str, bytes, range, type, np.dtype, np.generic, enum.Enum)


def _transposed(order: Order, items: list[np.ndarray]) -> np.ndarray:
    return items[0].transpose(order)


def _mapped(items: list[np.ndarray]) -> np.ndarray:
    return items[0].view(np.memmap)


def _copied(items: list[Any]) -> Any:
    return items[0].copy()


def _read_only(items: list[np.ndarray]) -> np.ndarray:
    items[0].flags.writeable = False
    return items[0]


def _chosen(items: list[Any]) -> Any:
    """A `Mixed` number, given its flags and then its value as each kind."""
    count = len(items) // 2
    return items[count + [*items[:count], True].index(True)]


def _argument_or_new(reads: tuple[int, ...], items: list[Any]) -> Any:
    """Given `Memory.argument`, the new array, and the caller's arrays of these reads."""
    return items[2 + reads.index(items[0])] if items[0] else items[1]


def _if_bound(items: list[Any]) -> Any:
    return items[1] if items[0] else MISSING


def _if_present(items: list[Any]) -> Any:
    return items[1] if items[0] else None


def _is_packed(array: Array) -> bool:
    """Whether NumPy's array is known to have no gaps, and its axes in a known order."""
    return array.layout is not None and array.is_dense(layout.by_stride(array.layout.strides))


class Results:
    def __init__(self, recording: Trace, returned: Any) -> None:
        self.recording = recording
        self.outputs: list[Value] = []
        self._sharing: dict[Memory, set[int]] = collections.defaultdict(set)
        self._made: dict[Any, Any] = {}
        self._containers: dict[int, Any] = {}
        writes = recording.environment.journal.writes()
        for x in returned, *(write.value for write in writes):
            self._count(x)
        self.recipe = self._recipe(returned)
        self.changes_objects = bool(writes)
        if writes:
            parts = [(Given(w.read), self._key(w.key), self._recipe(w.value)) for w in writes]
            stores = functools.partial(commit, tuple(write.store for write in writes))
            self.recipe = Build(stores, (self.recipe, *itertools.chain(*parts)))

    def _key(self, key: Any) -> Recipe:
        if any(map(is_traced, trees.leaves(key))):
            key = trees.map_leaves(lambda x: x.concrete() if is_traced(x) else x, key)
        return self._recipe(key)

    def _parts(self, x: Any) -> trees.Parts | None:
        if self.recording.environment.read_of(x) is not None:
            return None
        if hasattr(type(x), "__saturate_result__"):
            make, words = x.__saturate_result__()
            return trees.Parts(None, [words], make)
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
        elif type(x) in (PerhapsBound, PerhapsNone):
            self._count(x.value)
        elif type(x) is Growing:
            if id(x.held) in self._made:
                raise refusal("a list of run-time length is kept in two places")
            self._made[id(x.held)] = x
            self._count(x.rows.tail if x.rows.is_plain else x.rows.head)
        elif found := self._parts(x):
            if id(x) in self._containers and not issubclass(type(x), tuple):
                raise refusal(f"a new {x.__class__.__name__} is kept in two places")
            self._containers[id(x)] = x
            if len(self._containers) + len(self._sharing) > self.recording.most_ops:
                raise refusal("the result has too many parts", None, Obstacle.TOO_LONG)
            for item in found.items:
                self._count(item)

    def _output(self, value: Value, form: str = "array") -> Output:
        self.outputs.append(value)
        form = "array" if form == "scalar" and self.recording.inputs.any_sharded else form
        return Output(len(self.outputs) - 1, form)

    def _recipe(self, x: Any) -> Recipe:
        if type(x) is Opaque:
            return Given(subject(x).read or 0)
        if type(x) is PerhapsBound:
            return Build(_if_bound, (self._output(x.bound, "scalar"), self._recipe(x.value)))
        x = real(settled(x))
        if type(x) is Array:
            if id(x) not in self._made:  # the array is kept, or another could get its `id`
                self._made[id(x)] = x, self._perhaps_given(x, self._of_its_class(x))
            return self._made[id(x)][1]
        if type(x) is Scalar:
            return self._output(x.read(), "python" if x.weak else "scalar")
        if type(x) is Mixed:
            flags = (self._output(flag, "scalar") for flag in x.flags)
            return Build(_chosen, (*flags, *(self._recipe(x.case(kind)) for kind in x.kinds)))
        if type(x) is PerhapsNone:
            return Build(_if_present, (self._output(x.present, "scalar"), self._recipe(x.value)))
        if type(x) is Growing and self.recording.environment.read_of(x) is None:
            return list_recipe(x, self._recipe, lambda a: id(a) in self._sharing.get(a.storage, ()))
        if type(x) is Value:
            return self._output(x, "array" if x.shape else "scalar")
        if found := self._parts(x):
            return Build(found.make, tuple(map(self._recipe, found.items)))
        if (read := self.recording.environment.read_of(x)) is not None:
            return Given(read)
        if isinstance(x, Container):
            raise refusal(f"returning this {x.__class__.__name__} is not supported")
        if (
            x is None
            or x is ...
            or x is MISSING
            or isinstance(x, _CONSTANT)
            or type(x).__module__.startswith("saturate.ir")
        ):
            return Literal(x)
        if type(x) in (set, frozenset) and all(map(purity.is_data, x)):
            return Build(_copied, (Literal(x),))
        raise refusal(f"returning a {type(x).__name__} is not supported")

    def _perhaps_given(self, array: Array, made: Recipe) -> Recipe:
        """After a branch or a loop, a variable may still be the caller's array."""
        inputs, aliases = self.recording.inputs, array.storage.aliases()
        reads = tuple(read for read, x in inputs.arrays.items() if x.storage in aliases)
        if array.storage.argument is None or not reads or inputs.any_sharded:
            return made
        which = argument_of(array)
        checks.check(which >= 0, UnsupportedError, "the result is a view of an argument")
        items = self._output(which, "python"), made, *map(Given, reads)
        return Build(functools.partial(_argument_or_new, reads), items)

    def _of_its_class(self, array: Array) -> Recipe:
        if array.kind is np.ndarray or self.recording.inputs.is_given(array):
            return self._array(array)
        if array.kind is not np.memmap or array.origin is not None:
            raise refusal(UNKNOWN_CLASS)
        return Build(_mapped, (self._array(array),))

    def _array(self, array: Array) -> Recipe:
        if self.recording.inputs.any_sharded:  # blocks have no views, and no order in memory
            return self._output(array.read())
        if array.origin is not None:
            if self.recording.inputs.is_given(array):
                return Given(array.origin)
            return self._view(Given(array.origin), array, array.layout)
        storage = array.storage
        for twin in storage.twins or ():
            if (
                twin in self._sharing
                and not twin.external
                or (twin.external and storage.argument is None)
            ):
                raise refusal(
                    "this result may or may not share its memory with another array;"
                    " return a .copy()"
                )
        history = self.recording.history
        if history and history.shows_order and not _is_packed(array):
            raise refusal("how this array lies in memory may matter to the Python that follows")
        # A broadcast array stays a view, since a copy of it could be of any size.
        repeats = array.steps and array.order is None and storage.order is not None
        alone = len(self._sharing[storage]) == 1 and not repeats
        known = array.steps if alone else storage.order
        if self.recording.frugal and not known and layout.has_order(array.type.shape):
            raise refusal(
                "the order of this result's axes in memory is known only at run time",
                instead="return np.ascontiguousarray(...) of it",
            )
        if alone:
            made = self._ordered(array.read(), array.order or ())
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

    def _view(self, base: Output | Given, array: Array, place: Strides | None) -> Recipe:
        if place is None:
            raise refusal(
                "this view cannot be returned, as its strides are unknown; return a .copy()"
            )

        def number(size: Size) -> int | Output:
            return size if isinstance(size, int) else self._output(as_value(size), "python")

        shape, strides = (tuple(map(number, sizes)) for sizes in (array.type.shape, place.strides))
        view = View(base, number(place.offset), shape, strides, array.writeable is not False)
        if array.packed is None:
            return view
        return Build(functools.partial(retyped, array.packed), (view,))
