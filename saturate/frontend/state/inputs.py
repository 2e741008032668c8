"""The caller's arrays and scalars as inputs of the program."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from saturate.calls.generators import state_type
from saturate.calls.guards import Equal, OfType, Shaped, address
from saturate.calls.traced_call import Input, overlapping
from saturate.frontend.state import layout
from saturate.frontend.state.bounds import LARGEST_SIZE
from saturate.frontend.state.layout import Strides
from saturate.frontend.state.memory import REGION, Memory
from saturate.frontend.state.recording import GuardedScalar, Recording, Retrace, refusal
from saturate.frontend.state.sizing import Sizing
from saturate.frontend.state.traced import NUMBERS, Array, PerhapsMapped, Scalar
from saturate.ir import control
from saturate.ir.expr import Expr, Size, Symbol, hint
from saturate.ir.index import IndexMap, axes
from saturate.ir.passes.flatten import states_of
from saturate.ir.program import Program, symbols_in
from saturate.ir.types import BOOL, State, Tensor, Type, as_dtype
from saturate.ir.value import Value

ARRAYS = (np.ndarray, np.memmap)


class Declared(NamedTuple):
    """An argument of `trace` that is only a type."""

    type: Type


class Binding(NamedTuple):
    input: Input
    value: Value
    storage: Memory | None


def dense_order(x: np.ndarray) -> tuple[int, ...] | None:
    """The order of axes in which an array is contiguous, if there is one."""
    if x.flags.c_contiguous:
        return tuple(range(x.ndim))
    order = layout.by_stride(x.strides)
    return order if x.transpose(order).flags.c_contiguous else None


def _has_size(x: np.ndarray, axis: int, size: int) -> bool:
    return x.shape[axis] == size


def _inner_first(x: np.ndarray) -> list[int]:
    return sorted(range(x.ndim), key=lambda axis: abs(x.strides[axis]))


def _addressable(x: np.ndarray) -> bool:
    """Whether compiled code can reach its elements where they are."""
    return x.dtype.isnative and x.flags.aligned and not any(s % x.itemsize for s in x.strides)


class Inputs:
    """Arrays that overlap are taken as apart, until one of them turns out to be written.

    The trace then starts again with `choices.shared`, which gives each member of such a group the
    group's number and the ends of its memory, in bytes from that member's data.
    """

    def __init__(self, recording: Recording, sizing: Sizing) -> None:
        self.recording, self.sizing = recording, sizing
        self.bindings: list[Binding] = []
        self.arrays: dict[int, Array] = {}
        self._groups: dict[int, tuple[int, Memory]] = {}

    def _name(self, read: int) -> str | None:
        key = self.recording.reads[read].key
        return self.recording.environment.names.get(read, key if str(key).isidentifier() else None)

    def _bind(self, input: Input, type: Type) -> Memory:
        self.recording.handles(len(self.bindings))
        value = self.recording.builder.input(type, self._name(input.read))
        storage = self._outermost(value)
        self.bindings.append(Binding(input, value, storage))
        return storage

    def _outermost(self, value: Value) -> Memory:
        token = REGION.set(None)
        storage = Memory(value)
        REGION.reset(token)
        storage.external = True
        return storage

    def scalar(self, read: int, x: Any) -> Any:
        """A number: a run-time value if it is an argument or has changed, or else a constant."""
        recording = self.recording
        path, history = recording.paths[read], recording.history
        kind: Any = type(x)
        if history and (history.varies((path, kind), x) or path in history.varying):
            recording.varying.add(read)
        dtype = np.asarray(x).dtype
        constant = (
            type(x) is bool or dtype.kind not in "biufc" or (kind is int and dtype.kind != "i")
        )
        wanted = recording.is_argument(read) or read in recording.varying
        if constant or not wanted or (recording.guarded and path in recording.choices.pinned):
            recording.guard(read, Equal(x))
            return x
        # Arithmetic on an integer that is known to be small needs no checks for overflow.
        small = kind is int and recording.guarded and -LARGEST_SIZE <= x < LARGEST_SIZE
        recording.guard(read, OfType(kind, LARGEST_SIZE) if small else OfType(kind))
        recording.handles(len(self.bindings))
        value = recording.builder.input(Type(as_dtype(dtype), ()), self._name(read))
        self.bindings.append(Binding(Input(read, "scalar"), value, None))
        term = GuardedScalar(x, frozenset([read]))
        if path in recording.choices.pinned:
            return recording.pin(term)
        bounds = (-LARGEST_SIZE, LARGEST_SIZE) if small else None
        return Scalar(value.weakened(kind in NUMBERS), term, bounds)

    def size_given_by(self, read: int) -> Expr | None:
        """The symbolic size that a changing integer equals, as `n` does in `solve(n, a)`."""
        recording = self.recording
        for array in self.arrays if read in recording.varying else ():
            guard = recording.reads[array].guard
            for axis, size in enumerate(guard.shape if isinstance(guard, Shaped) else ()):
                if isinstance(size, Symbol) and self.sizing.sizes[size] == recording.seen[read]:
                    recording.assume(_has_size, array, recording.hold(axis), read)
                    return size.expr
        return None

    def declared(self, read: int, type: Type, form: str = "dense") -> Array:
        rows = tuple(range(len(type.shape)))
        storage = self._bind(Input(read, form, order=rows), type)
        return self._adopted(
            read, Array(storage, layout.dense(type.shape, rows, type.dtype.itemsize))
        )

    def generator(self, read: int, source: str) -> Memory:
        """A state of the random generator that a read gives. All its names share it."""
        for input, _, storage in self.bindings:
            if not storage or input.source != source:
                continue
            if input.read == read or self.recording.assume(operator.is_, input.read, read):
                return storage
        return self._bind(Input(read, "state", source=source), state_type(source))

    def sharded(self, read: int, x: Any) -> Array:
        """A sharded array is traced as the whole array."""
        if not self.recording.guarded and not self.recording.is_argument(read):
            raise refusal("a sharded array must be an argument here, or used under optimize")
        self.recording.guard(read, OfType(type(x)))
        recording, whole = self.recording, x.__saturate_sharded__()[0]
        known = recording.guarded and not symbols_in(whole)
        sizes = self.sizing.shape(recording.paths[read], whole.shape) if known else whole.shape
        if sizes == whole.shape:
            recording.assume(type(x).__saturate_sharded__, read)
            return self.declared(read, whole, "sharded")
        recording.assume(type(x).__saturate_placed__, read)
        outline, _ = recording.read("apply", 0, (type(x).__saturate_outline__, read))
        recording.guard(outline, Shaped(BOOL, sizes, None, None, None))
        whole = Type(whole.dtype, tuple(n.expr if isinstance(n, Symbol) else n for n in sizes))
        for axis, n in enumerate(whole.shape):
            if isinstance(n, Expr):  # a block does not tell the size of the whole
                self._carry(Input(outline, "size", axis=axis), n)
        return self.declared(read, whole, "sharded")

    @property
    def any_sharded(self) -> bool:
        given = any(binding.input.form == "sharded" for binding in self.bindings)
        so_far = Program((), tuple(self.recording.builder.ops if State.ever_sharded else ()), ())
        return given or any(state.sharded for state in states_of(so_far))

    def _adopted(self, read: int, array: Array) -> Array:
        array.origin, self.arrays[read] = read, array
        recording = self.recording
        if type(recording.seen[read]) is np.memmap:
            # A copy of a memory map has its class, but no file, and hands the class on less often.
            file, found = recording.read("attribute", read, "_mmap")
            recording.guard(file, OfType(type(found)))
            array.kind = PerhapsMapped if found is None else np.memmap
        return array

    def array(self, read: int, x: np.ndarray) -> Array:
        recording = self.recording
        dtype, order, actual = as_dtype(x.dtype), dense_order(x), Strides(0, x.strides)
        if not recording.guarded:
            if recording.is_argument(read):
                storage = self._bind(Input(read, "copy"), Type(dtype, x.shape))
            else:
                storage = self._outermost(
                    recording.builder.constant(Tensor(np.array(x, order="C")))
                )
            return self._adopted(read, Array(storage, actual))
        guard = Shaped(x.dtype, x.shape, None, x.strides, x.flags.aligned, kind=type(x))
        if shared := recording.choices.shared.get(recording.paths[read]):
            return self._flat(read, x, guard, *shared)
        sizes = self.sizing.shape(recording.paths[read], x.shape)
        shape = tuple(n.expr if isinstance(n, Symbol) else n for n in sizes)
        if order is not None:
            guard = dataclasses.replace(guard, shape=sizes, order=order, strides=None)
            recording.guard(read, guard)
            strides = layout.dense(shape, order, dtype.itemsize)
            if _addressable(x):
                stored = Type(dtype, tuple(shape[i] for i in order))
                storage = self._bind(Input(read, "dense", order=order), stored)
                back = IndexMap.transpose(stored.shape, layout.inverse(order))
                return self._adopted(
                    read, Array(storage, strides, None if back.is_identity(stored.shape) else back)
                )
            return self._copied(read, Type(dtype, shape), strides)
        history, path = recording.history, recording.paths[read]
        changing = [
            bool(history and history.varies((path, x.ndim, "stride", axis), stride))
            for axis, stride in enumerate(x.strides)
        ]
        if shape != x.shape and _addressable(x):
            return self._spanned(read, x, sizes, changing)
        if shape != x.shape:
            recording.guard(read, Shaped(x.dtype, sizes, None, None, None, kind=type(x)))
            return self._copied(read, Type(dtype, shape), None)
        if not _addressable(x):
            recording.guard(read, guard)
            return self._copied(read, Type(dtype, shape), actual)
        low, high = byte_bounds(x)
        return self._flat(read, x, guard, None, low - address(x), high - address(x))

    def _copied(self, read: int, type: Type, strides: Strides | None) -> Array:
        return self._adopted(read, Array(self._bind(Input(read, "copy"), type), strides))

    def _spanned(
        self, read: int, x: np.ndarray, sizes: tuple[int | Symbol, ...], changing: list[bool]
    ) -> Array:
        """A strided array of symbolic size, as a view of all the memory between its ends.

        A stride is a symbol too if it has changed, or if it steps over an axis whose size is one.
        """
        shape = tuple(n.expr if isinstance(n, Symbol) else n for n in sizes)
        strides: list[Size] = list(x.strides)
        index: Size = 0
        reach: Size = 1  # of the axes so far, in elements
        actual_reach = 1
        for axis in _inner_first(x):
            n, actual = shape[axis], abs(x.strides[axis]) // x.itemsize
            step: Size = actual
            if isinstance(n, Expr):
                self._carry(Input(read, "size", axis=axis), n)
            if actual > 1 and (changing[axis] or isinstance(reach, Expr)):
                planned = max(actual, hint(reach)) if actual >= actual_reach else actual
                symbol = Symbol(f"stride{len(self.sizing.sizes)}", 1, None, planned)
                self.sizing.sizes[symbol], step = actual, symbol.expr
                self._carry(Input(read, "stride", axis=axis), step)
                strides[axis] = step * (x.strides[axis] // actual)
            i = axes(shape)[axis]
            index += step * (n - 1 - i if x.strides[axis] < 0 else i)
            reach += step * (n - 1)
            actual_reach += actual * (x.shape[axis] - 1)
        self.recording.guard(read, Shaped(x.dtype, sizes, None, tuple(strides), kind=type(x)))
        storage = self._bind(Input(read, "span"), Type(as_dtype(x.dtype), (reach,)))
        array = Array(storage, None, IndexMap(shape, (index,)))
        array.rough = Strides(0, tuple(strides))
        return self._adopted(read, array)

    def _carry(self, input: Input, size: Size) -> None:
        """Only the shapes of its inputs tell a program its sizes."""
        value = self.recording.builder.input(Type(BOOL, (0, size)))
        self.bindings.append(Binding(input, value, None))

    def _assume_no_overlap(self, x: np.ndarray, guard: Shaped) -> None:
        """With other sizes, the same strides could put two elements at one address."""
        reach: Size = x.itemsize
        for axis in _inner_first(x) if guard.strides else ():
            assert guard.strides
            size, stride = guard.shape[axis], guard.strides[axis]
            n = size.expr if isinstance(size, Symbol) else size
            stride = -stride if x.strides[axis] < 0 else stride
            condition = 1 - n if x.shape[axis] == 1 else stride - reach
            if isinstance(condition, Expr):
                self.recording.builder.assume(condition)
            reach += stride * (n - 1) if x.shape[axis] > 1 else 0

    def _flat(
        self, read: int, x: np.ndarray, guard: Shaped, group: int | None, low: int, high: int
    ) -> Array:
        """A view of a one-dimensional input, which the members of a group share."""
        if group in self._groups:
            first, storage = self._groups[group]
            distance = address(x) - address(self.recording.seen[first])
            guard = dataclasses.replace(guard, anchor=(first, distance))
        else:
            length = (high - low) // x.itemsize
            input = Input(read, "flat", offset=low, length=length)
            storage = self._bind(input, Type(as_dtype(x.dtype), (length,)))
            if group is not None:
                self._groups[group] = read, storage
                guard = dataclasses.replace(guard, writeable=x.flags.writeable)
        self.recording.guard(read, guard)
        steps = (
            i * (stride // x.itemsize) for i, stride in zip(axes(x.shape), x.strides, strict=True)
        )
        map = IndexMap(x.shape, (sum(steps, -low // x.itemsize),))
        return self._adopted(read, Array(storage, Strides(0, x.strides), map))

    def is_given(self, array: Array) -> bool:
        """Whether it is the caller's array itself, and no view of it."""
        return array.origin is not None and array is self.arrays[array.origin]

    def may_write(self, read: int) -> bool:
        x, guard = self.recording.seen[read], self.recording.reads[read].guard
        if type(x) not in ARRAYS:
            return True
        if not self.recording.guarded and not self.recording.is_argument(read):
            raise refusal("a captured array is written; pass it as an argument")
        if x.flags.writeable and _overlaps_itself(x):
            raise refusal("an array whose elements share memory is written")
        if isinstance(guard, Shaped):
            if x.flags.writeable:
                self._assume_no_overlap(x, guard)
            self.recording.guard(read, dataclasses.replace(guard, writeable=x.flags.writeable))
        return x.flags.writeable

    def write_back(self) -> None:
        """Leave in the caller's arrays what the function wrote to them."""
        for at, (input, value, storage) in enumerate(self.bindings):
            if storage and (final := storage.load()).var is not value.var:
                if input.form == "state":
                    self.recording.builder.emit("hand_back", [value, final], {})
                    continue
                x = self.recording.seen[input.read]
                if type(x) in ARRAYS and not x.flags.writeable:  # it stands for its whole group
                    raise refusal("an array that overlaps a read-only one is written")
                control.write_back(value, final)
                self.bindings[at] = Binding(input._replace(written=True), value, storage)
        bound = [
            b.input for b in self.bindings if type(self.recording.seen[b.input.read]) in ARRAYS
        ]
        memory = [input.memory(self.recording.seen[input.read]) for input in bound]
        groups = [[bound[at] for at in group] for group in overlapping(memory)]
        groups = [group for group in groups if any(input.written for input in group)]
        for group in groups:
            self._share([input.read for input in group])
        if groups:
            raise Retrace

    def _share(self, reads: list[int]) -> None:
        recording, shared = self.recording, self.recording.choices.shared
        joined = {shared[path][0] for read in reads if (path := recording.paths[read]) in shared}
        reads += [r for r in self.arrays if shared.get(recording.paths[r], (None,))[0] in joined]
        arrays = [recording.seen[read] for read in reads]
        first = arrays[0]
        if not recording.guarded or not all(
            _addressable(x)
            and x.dtype == first.dtype
            and not (address(x) - address(first)) % x.itemsize
            for x in arrays
        ):
            raise refusal("arguments that overlap in this way are written; pass a .copy()")
        lows, highs = zip(*map(byte_bounds, arrays), strict=True)
        for read, x in zip(reads, arrays, strict=True):
            shared[recording.paths[read]] = (
                min(lows),
                min(lows) - address(x),
                max(highs) - address(x),
            )


def _overlaps_itself(x: np.ndarray) -> bool:
    """Whether its strides leave it open that two elements are at one address."""
    reach = x.itemsize
    for stride, n in sorted((abs(s), n) for s, n in zip(x.strides, x.shape, strict=True) if n > 1):
        if stride < reach and x.size:
            return True
        reach += stride * (n - 1)
    return False
