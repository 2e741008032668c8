"""A stable argsort, by sorting words that hold a key above an index.

NumPy sorts plain integers in vectors, three times as fast as it finds their order and ten times as
fast as it finds a stable one. Where a word has no room for the whole key, the elements whose
leading bits agree are sorted once more by the rest.
"""

from __future__ import annotations

import numpy as np

from saturate.ir.routine import SHORTEST_PACKED
from saturate.ir.types import I64
from saturate.lower.emit.scalar_code import Word
from saturate.lower.routines.code import RoutineCode
from saturate.numpy_loops import sort_function

_LONGEST = 1 << 31  # so that an index fits beside the bits that the first sort leaves out
_LARGEST = (1 << 63) - 1
_PROBES = 128  # pairs of neighbours that show whether a row is nearly in order
_MOST_TASKS = 8  # each reads the whole row twice, so more would gain little
_SAMPLES = 64  # for each task


def is_packable(dtype: np.dtype) -> bool:
    """NumPy has a radix sort for narrower types."""
    return dtype.kind in "iuf" and dtype.itemsize >= 4


def _key(code: RoutineCode, x: Word, at: Word, dtype: np.dtype) -> Word:
    """A signed word that sorts as the element does: NaNs last, and -0.0 as 0.0."""
    value, bits = code.load(x, at), 8 * dtype.itemsize
    if dtype.kind == "u":
        return value.resized(64) ^ (-1 << 63) if bits == 64 else value.resized(64)
    if dtype.kind == "i":
        return value if bits == 64 else code.word(f"sext {value.value} to i64", "i64")
    raw = value.bits_as(f"i{bits}")
    size = (raw & ((1 << bits - 1) - 1)).resized(64)
    return code.select(
        value.equals(value), code.select(raw < 0, -size, size), _LARGEST >> 64 - bits
    )


def _sort_words(code: RoutineCode, words: Word, count: Word) -> None:
    with code.when(count > 1):
        code.call(sort_function(I64, False, False), "i32", words, count, code.named("null"))


def pays(code: RoutineCode, x: Word, n: Word, dtype: np.dtype) -> Word:
    """Not for a row that is nearly in order or reversed, which NumPy merges in a few passes."""
    mixed = code.variable(code.number(False, "i1"))
    with code.when((n >= SHORTEST_PACKED) & (n < _LONGEST)):
        falls, step = code.variable(0), (n - 1) / _PROBES
        for i in code.count(0, _PROBES):
            first, second = (_key(code, x, i * step + k, dtype) for k in (0, 1))
            falls.set(falls + (second < first).resized(64))
        mixed.set((falls > 2) & (falls < _PROBES - 2))
    return mixed.get()


def _break_ties(
    code: RoutineCode, x: Word, words: Word, count: Word, dtype: np.dtype, layout: list[Word]
) -> None:
    """Sorts each run of words with equal keys by the bits that their keys left out."""
    least, shift, width = layout
    one, start = code.number(1), code.variable(0)
    with code.repeat() as until:
        until(start + 1 >= count)
        end, leading = code.variable(start + 1), words.at(start.get(), "i64") >> width
        with code.repeat() as ended:
            ended(end >= count)
            ended((words.at(end.get(), "i64") >> width).differs(leading))
            end.set(end + 1)
        run, length = words.at(start.get(), "i64").place, end - start
        with code.when(length > 1):
            before, falls = code.variable(0), code.variable(code.number(False, "i1"))
            for i in code.count(0, length):
                at = run.at(i, "i64") & ((one << width) - 1)
                word = ((_key(code, x, at, dtype) - least) & ((one << shift) - 1)) << width | at
                run.at(i, "i64").set(word)
                falls.set(falls | (word < before))
                before.set(word)
            with code.when(falls.get()):
                _sort_words(code, run, length)
        start.set(end.get())


def _order_part(
    code: RoutineCode, x: Word, n: Word, order: Word, dtype: np.dtype, low: Word, high: Word
) -> None:
    """Fills the stretch of `order` that belongs to the keys from `low` to `high`."""
    below, through = code.variable(0), code.variable(0)
    smallest, largest = code.variable(_LARGEST), code.variable(-_LARGEST - 1)
    for i in code.count(0, n):
        key = _key(code, x, i, dtype)
        below.set(below + (key < low).resized(64))
        through.set(through + (key <= high).resized(64))
        smallest.set(code.least(smallest.get(), key))
        largest.set(code.most(largest.get(), key))
    words, count = order.at(below.get(), "i64").place, through - below
    least, width = code.most(smallest.get(), low), code.bit_length(n - 1)
    spread = code.least(largest.get(), high) - least
    shift = code.most(code.bit_length(spread) + width - 63, 0)
    at, filled = code.variable(0), code.variable(0)
    with code.repeat() as until:  # without a branch, which the keys would mispredict
        until((filled >= count) | (at >= n))
        key = _key(code, x, at.get(), dtype) - least
        words.at(filled.get(), "i64").set((key >> shift) << width | at)
        filled.set(filled + key.at_most(spread).resized(64))
        at.set(at + 1)
    _sort_words(code, words, filled.get())
    with code.when(shift > 0):
        _break_ties(code, x, words, filled.get(), dtype, [least, shift, width])
    for i in code.count(0, count):
        words.at(i, "i64").set(words.at(i, "i64") & ((code.number(1) << width) - 1))


def find_order(
    code: RoutineCode, x: Word, n: Word, order: Word, dtype: np.dtype, threads: int
) -> None:
    """Each thread takes a range of keys, which a sample makes about as full as the others."""
    tasks = min(threads, _MOST_TASKS)
    if tasks == 1:
        _order_part(code, x, n, order, dtype, code.number(-_LARGEST - 1), code.number(_LARGEST))
        return
    taken = tasks * _SAMPLES
    sample = code.room(taken)
    for i in code.count(0, taken):  # an uneven step, so that periodic data is sampled fairly
        sample.at(i, "i64").set(_key(code, x, ((i * 2654435761) & 0xFFFFFFFF) * n >> 32, dtype))
    _sort_words(code, sample, code.number(taken))
    sample.at(0, "i64").set(-_LARGEST - 1)
    count = code.number(tasks)
    for task, at, _, own in code.in_threads(count, count, [x, n, order, sample]):
        last = at.equals(tasks - 1)
        low = own[3].at(at * _SAMPLES, "i64").get()
        above = own[3].at(task.least(at + 1, tasks - 1) * _SAMPLES, "i64").get()
        with task.when(last | (low < above)):
            high = task.select(~last, above - 1, _LARGEST)
            _order_part(task, own[0], own[1], own[2], dtype, low, high)
