"""Binary searches for many keys, a block at a time.

The searches of a block take each step together, so that they do not wait for one another's loads.
They start between the places of its least and its greatest key, which are close if the keys are
nearly in order, as the points of a new grid are.
"""

from __future__ import annotations

import math

import numpy as np

from saturate.ir.expr import Size
from saturate.lower.emit.builder import UNLIKELY
from saturate.lower.emit.scalar_code import Word
from saturate.lower.routines.code import ROUTINES, Items, RoutineCode
from saturate.lower.routines.order import less

_BLOCK = 128
_TASK = 32 * _BLOCK


def _at_most(a: Word, b: Word, dtype: np.dtype) -> Word:
    return a.at_most(b) if dtype.kind == "u" else a <= b


def _search(
    code: RoutineCode,
    arrays: list[Word],
    count: Word,
    span: list[Word],
    dtype: np.dtype,
    right: bool,
) -> None:
    """The places of so many keys, which all lie within a span. A NaN gets the span's start."""
    ordered, keys, places = arrays
    for i in code.count(0, count):
        places.at(i, "i64").set(span[0])
    left = code.variable(span[1] - span[0])
    with code.repeat() as until:
        until(left <= 0)
        step = (left + 1) >> 1
        for i in code.count(0, count):
            place, key = places.at(i, "i64").get(), code.load(keys, i)
            last = code.load(ordered, place + step - 1)
            passed = _at_most(last, key, dtype) if right else less(last, key, dtype)
            # A product, since LLVM would turn a select into a branch, which the keys mispredict.
            places.at(i, "i64").set(place + passed.resized(64) * step)
        left.set(left - step)


def _search_blocks(
    items: Items, code: RoutineCode, own: list[Word], first: Word, end: Word
) -> None:
    (ordered, keys, places, n), dtype, right = own, items.types[0].dtype, items.attrs["right"]
    limits = (
        (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    ends, span = code.room(2), code.room(2)
    for start in code.count(first, end, _BLOCK):
        count, block = code.least(end - start, _BLOCK), code.moved(keys, start)
        high, low = (code.variable(code.number(x, code.scalar)) for x in limits)
        gaps = code.variable(code.number(False, "i1"))
        for i in code.count(0, count):
            key = code.load(block, i)
            low.set(code.select(less(key, low, dtype), key, low.get()))
            high.set(code.select(less(high, key, dtype), key, high.get()))
            gaps.set(gaps | key.differs(key))
        code.store(ends, 0, low.get())
        code.store(ends, 1, high.get())
        _search(code, [ordered, ends, span], code.number(2), [code.number(0), n], dtype, right)
        bounds, found = [span.at(k, "i64").get() for k in (0, 1)], places.at(start, "i64").place
        _search(code, [ordered, block, found], count, bounds, dtype, right)
        if dtype.kind != "f":
            continue
        with code.when(gaps.get(), UNLIKELY):  # NaNs sort last, after the infinities
            code.store(ends, 0, math.inf)
            _search(code, [ordered, ends, span], code.number(1), [code.number(0), n], dtype, True)
            for i in code.count(0, count):
                with code.when((key := code.load(block, i)).differs(key)):
                    found.at(i, "i64").set(n if right else span.at(0, "i64").get())


@ROUTINES.register("places_in_order")
def _places_in_order(items: Items) -> Size:
    code, n, total = items.code, items.size(0, 0), items.size(1, 0)
    for arrays in items.each():
        if items.threads == 1:
            _search_blocks(items, code, [*arrays, n], code.number(0), total)
            continue
        tasks, threads = (total + (_TASK - 1)) / _TASK, code.number(items.threads)
        for task, at, _, own in code.in_threads(tasks, threads, [*arrays, n, total]):
            _search_blocks(items, task, own[:4], at * _TASK, task.least((at + 1) * _TASK, own[4]))
    return 0
