"""The code around a program that makes its writes all or nothing.

An argument that is written before a step that can fail is protected in one of two ways, chosen on
each call. If little of it is written, each store first notes the old element in a log, which a
failure plays backwards. Otherwise the program works on a copy, and on success the elements whose
bits differ from a snapshot are stored. A program whose log fills up is undone, and run again on a
copy. Neither way stores to an element that the program did not write.

A log is two words, its length and its capacity, and then for each entry a position and an element.
"""

from __future__ import annotations

import numpy as np

from saturate.ir.expr import Size, ceil_div, maximum
from saturate.lower.emit import vectors
from saturate.lower.emit.builder import NULL, UNLIKELY, LlvmFunction, LlvmValue, literal
from saturate.lower.emit.module import LlvmModule
from saturate.lower.loops.arguments import Argument
from saturate.target.machine import LINE

LOG_FULL = -4  # the status, less the argument's number; it never leaves `@run`

# Copying, with its snapshot and comparison, costs about as much for these bytes as an entry does.
_BYTES_AN_ENTRY = 64
_ALWAYS_COPIED = 1 << 14  # bytes, which stay in the first cache
_HEADER = 16


def _entry_bytes(itemsize: int) -> int:
    return 8 + max(itemsize, 8)


def _move(fn: LlvmFunction, to: LlvmValue, source: LlvmValue, nbytes: Size) -> None:
    args = [to, source, fn.index(nbytes), literal(False, "i1")]
    fn.emit(fn.declared("void", "llvm.memmove.p0.p0.i64", args))


def lacks_room(fn: LlvmFunction, log: LlvmValue, entries: Size) -> LlvmValue:
    length, capacity = (fn.get(fn.offset(log, "i64", at), "i64") for at in range(2))
    return fn.binary("icmp sgt", fn.index(entries), fn.binary("sub", capacity, length))


def record(
    fn: LlvmFunction,
    log: LlvmValue,
    base: LlvmValue,
    dtype: np.dtype,
    address: Size,
    lanes: vectors.Lanes | None,
    written: LlvmValue | None,
    threaded: bool,
) -> None:
    """Note the elements that a store is about to replace."""
    count = lanes.count if lanes else 0
    mask = vectors.active(fn, written, lanes) if lanes else written or literal(True, "i1")
    positions = fn.select(mask, fn.splat(fn.index(address), count), fn.index(-1))
    key = "record", dtype.itemsize, count, threaded
    name = fn.module.shared(key, lambda: _recorder(fn.module, dtype.itemsize, count, threaded))
    fn.call(name, [log, base, positions])


def _recorder(module: LlvmModule, itemsize: int, count: int, threaded: bool) -> str:
    fn = LlvmFunction(module)
    log, base, positions = fn.parameter("ptr"), fn.parameter("ptr"), fn.parameter("i64", count)
    for lane in fn.loop(count or 1):
        position = positions
        if count:
            position = fn.here(f"extractelement {positions}, {fn.index(lane)}", "i64")
        with fn.when(fn.binary("icmp sge", position, fn.index(0))):
            if threaded:
                length = fn.here(f"atomicrmw add {log}, i64 1 monotonic", "i64")
            else:
                length = fn.get(log, "i64")
                fn.put(log, fn.binary("add", length, fn.index(1)))
            # Room was made sure of before the kernel; the log's bounds do not rest on that.
            last = fn.binary("sub", fn.get(fn.offset(log, "i64", 1), "i64"), fn.index(1))
            length = fn.intrinsic("smin", length, last)
            at = _HEADER + fn.variable(length, 1 << 56) * _entry_bytes(itemsize)
            fn.put(fn.offset(log, "i8", at), position)
            element = fn.offset(base, "i8", fn.variable(position, 1 << 56) * itemsize)
            _move(fn, fn.offset(log, "i8", at + 8), element, itemsize)
    fn.emit("ret void")
    return module.define(fn, attributes="noinline")


class Protection:
    """One argument's copy or log, as code of `@run`."""

    def __init__(self, fn: LlvmFunction, argument: Argument, data: LlvmValue) -> None:
        self.fn, self.argument, self.data = fn, argument, data
        self.itemsize = argument.var.type.dtype.itemsize
        self.nbytes = argument.var.type.nbytes
        # Streams that are a whole number of pages apart contend for the same cache sets.
        self.apart = (ceil_div(self.nbytes, LINE) + 5) * LINE
        self.capacity = 2 * ceil_div(self.nbytes, _BYTES_AN_ENTRY)
        self.choice = fn.alloca("i1")
        worthwhile = fn.holds(_ALWAYS_COPIED + _BYTES_AN_ENTRY * argument.expected - self.nbytes)
        fn.put(self.choice, literal(True, "i1") if argument.private else worthwhile)

    def choose(self) -> LlvmValue:
        """The bytes of scratch that this attempt needs."""
        fn = self.fn
        self.copied = literal(True, "i1") if self.argument.private else fn.get(self.choice, "i1")
        self.logging = fn.binary("xor", self.copied, literal(True, "i1"))
        log_bytes = _HEADER + self.capacity * _entry_bytes(self.itemsize)
        return fn.select(self.copied, fn.index(2 * self.apart), fn.index(log_bytes))

    def begin(self, scratch: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
        """The memory that the program is to take for the argument, and its log or null."""
        fn = self.fn
        self.scratch, self.snapshot = scratch, fn.offset(scratch, "i8", self.apart)
        with fn.when(self.copied):
            # The argument is read once, as other threads may be writing their parts of it.
            _move(fn, self.snapshot, self.data, maximum(self.nbytes, 0))
            _move(fn, scratch, self.snapshot, maximum(self.nbytes, 0))
        if self.argument.private:
            return scratch, NULL
        with fn.when(self.logging):
            fn.put(scratch, fn.index(0))
            fn.put(fn.offset(scratch, "i64", 1), fn.index(self.capacity))
        return fn.select(self.copied, scratch, self.data), fn.select(self.copied, NULL, scratch)

    def end(self, status: LlvmValue) -> None:
        fn, zero = self.fn, literal(0, "i32")
        with fn.when(fn.binary("and", self.copied, fn.binary("icmp eq", status, zero))):
            unit = min(self.itemsize, 8)
            name = fn.module.shared(("commit", unit), lambda: _committer(fn.module, unit))
            count = fn.index(self.argument.var.type.size * (self.itemsize // unit))
            fn.call(name, [self.data, self.scratch, self.snapshot, count])
        if self.argument.private:
            return
        with fn.when(fn.binary("and", self.logging, fn.binary("icmp ne", status, zero)), UNLIKELY):
            self._play_backwards()
            with fn.when(
                fn.binary("icmp eq", status, literal(LOG_FULL - self.argument.number, "i32"))
            ):
                fn.put(self.choice, literal(True, "i1"))

    def _play_backwards(self) -> None:
        fn = self.fn
        length = fn.variable(
            fn.intrinsic("smin", fn.get(self.scratch, "i64"), fn.index(self.capacity)), 1 << 56
        )
        for i in fn.loop(length):
            at = _HEADER + (length - 1 - i) * _entry_bytes(self.itemsize)
            position = fn.variable(fn.get(fn.offset(self.scratch, "i8", at), "i64"), 1 << 56)
            element = fn.offset(self.data, "i8", position * self.itemsize)
            _move(fn, element, fn.offset(self.scratch, "i8", at + 8), self.itemsize)


def _committer(module: LlvmModule, unit: int) -> str:
    """A function that stores the words of a copy that differ from those of a snapshot."""
    fn, dtype = LlvmFunction(module), np.dtype(f"u{unit}")
    data, copy, snapshot = (fn.parameter("ptr", 0, "noalias") for _ in range(3))
    count = fn.variable(fn.parameter("i64"), 1 << 56)
    for (at,), lanes in vectors.vector_loop(fn, count, fn.machine.vector_bytes // unit, 1):
        assert lanes
        new, old = (vectors.load(fn, base, dtype, at, lanes) for base in (copy, snapshot))
        assert isinstance(new, LlvmValue) and isinstance(old, LlvmValue)
        differs = vectors.active(fn, fn.binary("icmp ne", new, old), lanes)
        word = f"i{lanes.count}"
        bits = fn.pure(f"bitcast {differs} to {word}", word, 0, differs)
        # Most vectors are changed whole or not at all, and masked stores can be slow.
        every, none = LlvmValue("-1", word), LlvmValue("0", word)
        with fn.when(fn.binary("icmp eq", bits, every)):
            vectors.store(fn, data, dtype, at, lanes, new)
        some = fn.binary("and", *(fn.binary("icmp ne", bits, x) for x in (every, none)))
        with fn.when(some):
            vectors.store_where(fn, data, dtype, at, lanes, new, differs)
    fn.emit("ret void")
    return module.define(fn, attributes="noinline")
