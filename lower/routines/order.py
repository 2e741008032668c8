"""Sorting by NumPy's functions or by a network, selecting by rank, and packing a mask."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from saturate.ir import expr
from saturate.ir.expr import Size
from saturate.ir.routine import SHORTEST_UNSTABLE, is_few, is_packed, sorting_network
from saturate.lower.binary import NO_MEMORY
from saturate.lower.emit import vectors
from saturate.lower.emit.builder import UNLIKELY
from saturate.lower.emit.scalar_code import Cell, Word
from saturate.lower.routines import argsort
from saturate.lower.routines.code import ROUTINES, Items, RoutineCode, is_at_most, padded_bytes
from saturate.numpy_loops import sort_function

_LONGEST_NETWORK = 20
_TESTED_AT_ONCE = 4  # vectors
_ROWS_AHEAD = 8
_STRETCH = 1 << 15  # elements of a mask that one task packs


def less(a: Word, b: Word, dtype: np.dtype) -> Word:
    return a.below(b) if dtype.kind in "ub" else a < b


def _sort_by_network(items: Items, n: int) -> None:
    code, dtype = items.code, items.types[0].dtype
    for x, result in items.side_by_side():
        row = [x[i] for i in range(n)]
        for i, j in sorting_network(n):
            a, b = row[i], row[j]
            wrong = less(b, a, dtype) | a.differs(a)  # NaNs go last
            row[i], row[j] = code.select(wrong, b, a), code.select(wrong, a, b)
        for i, value in enumerate(row):
            result[i] = value


def _is_radix_quicker(dtype: np.dtype, length: int) -> bool:
    """NumPy's stable sort of narrow integers takes a pass for each byte."""
    return dtype.kind in "iub" and dtype.itemsize <= 2 and length >= SHORTEST_UNSTABLE


def _sort(items: Items, data: Word, n: Word, order: Word | None = None) -> None:
    """Sorts the data in place, or else finds its `order`."""
    code = items.code
    for i in code.count(0, n) if order else ():
        assert order
        order.at(i, "i64").set(i)
    dtype, stable = items.types[0].dtype, items.attrs["stable"]
    if dtype.kind in "iub" and order is None:  # equal integers are alike, so any method will do
        stable = False
    if _is_radix_quicker(dtype, expr.hint(items.types[0].shape[0])):
        stable = True
    name = sort_function(dtype, stable, order is not None)
    with code.when(n > 1):
        status = code.call(name, "i32", data, *[order] if order else [], n, code.named("null"))
        code.give_if(status < 0, code.number(NO_MEMORY), UNLIKELY)


@ROUTINES.register("sorted_rows")
def _sorted_rows(items: Items) -> Size:
    code, (dtype, (size,)), attrs = items.code, items.types[0], items.attrs
    # Equal floats may differ, as -0.0 and 0.0 do, and a network does not keep their order.
    plain = dtype.kind in "iub" or (
        dtype.kind == "f" and dtype.itemsize > 2 and not attrs["stable"]
    )
    if plain and is_at_most(size, _LONGEST_NETWORK) and not attrs["indices"]:
        _sort_by_network(items, expr.hint(size))
        return 0
    for x, result in items.each():
        n = items.size(0, 0)
        if not attrs["indices"]:
            code.copy_row(result, x, n * (1 + (dtype.kind == "c")))
            _sort(items, result, n)
        elif argsort.is_packable(dtype) and is_packed(expr.hint(size), **attrs):
            with code.when(packs := argsort.pays(code, x, n, dtype)):
                argsort.find_order(code, x, n, result, dtype, items.threads)
            with code.when(~packs):
                _sort(items, x, n, result)
        else:
            _sort(items, x, n, result)
    return 0


def _bounds(items: Items, x: Word, sample: Word) -> tuple[Word, Word, Word]:
    """Two values that very likely enclose the wanted ranks, by a sorted sample.

    The third result says whether the upper one excludes nothing.
    """
    code, (dtype, (size,)) = items.code, items.types[0]
    n, (start, count) = items.size(0, 0), (items.attrs[name] for name in ("start", "count"))
    typical = max(expr.hint(size), 1)
    share = min(expr.hint(start + count), typical - expr.hint(start)) / typical
    wanted = round(max(typical ** (2 / 3) * min(share, 0.5) ** (1 / 3), 2 * math.sqrt(typical)))
    taken, margin = code.least(n, wanted), 4 + round(3 * math.sqrt(wanted * min(share, 0.25)))
    step = n / taken
    for i in code.count(0, taken):  # an uneven step, so that periodic data is sampled fairly
        code.store(sample, i, code.load(x, i * step + ((i * 2654435761) >> 7) % step))
    _sort(items, sample, taken)
    ratio = taken.real() / n.real()
    first = (code.integer(start).real() * ratio).whole() - margin
    last = (code.integer(start + count).real() * ratio).whole() + margin
    ends = (
        (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    low = code.select(first >= 0, code.load(sample, code.most(first, 0)), ends[0])
    high = code.select(last < taken, code.load(sample, code.least(last, taken - 1)), ends[1])
    return low, high, last >= taken


def _collect(items: Items, x: Word, bounds: tuple[Word, ...], to: Word, at: Word) -> list[Cell]:
    """Copies what lies within the bounds, and the NaNs. Counts those below, and those kept."""
    code, dtype = items.code, items.types[0].dtype
    below, kept = code.variable(0), code.variable(0)
    for i, lanes in code.along(0, items.size(0, 0), _TESTED_AT_ONCE):
        values, (low, high) = code.load(x, i, lanes), (code.splat(b, lanes) for b in bounds)
        under, over = less(values, low, dtype), less(high, values, dtype)
        under, inside = (m.bits_as(f"i{lanes or 1}") for m in (under, ~(under | over)))
        below.set(below + _widened(code.intrinsic("ctpop", under)))
        for place in _set_bits(code, inside, i):
            code.store(to, kept.get(), code.load(x, place))
            if items.attrs["indices"]:
                at.at(kept.get(), "i64").set(place)
            kept.set(kept + 1)
    return [below, kept]


def _set_bits(code: RoutineCode, mask: Word, first: Word) -> Iterator[Word]:
    """Loops over the places of the bits that are set. The lowest bit has the place `first`."""
    left = code.variable(mask)
    with code.repeat() as until:
        until(left.equals(0))
        bits = left.get()
        yield first + _widened(code.intrinsic("ctpop", ~bits & (bits - 1)))
        left.set(bits & (bits - 1))


def _widened(x: Word) -> Word:
    return x.resized(64)


def _few_from_an_end(items: Items, count: int, highest: bool) -> Size:
    """Keeps the best so far in order. Few later elements beat the worst of them."""
    code, dtype, row = items.code, items.types[0].dtype, padded_bytes(count, 8)
    values, places = (items.scratch.at(code.integer(k * row)).place for k in (0, 1))

    def beats(new: Word, old: Word) -> Word:
        """NaNs rank last, and of equal elements the later one ranks higher."""
        lower = less(new, old, dtype) | (old.differs(old) & new.equals(new))
        return ~lower if highest else lower

    def insert(new: Word, place: Word, free: Word) -> None:
        at = code.variable(free)
        with code.repeat() as until:
            until(at.equals(0))
            until(~beats(new, old := code.load(values, at - 1)))
            code.store(values, at.get(), old)
            places.at(at.get(), "i64").set(places.at(at - 1, "i64").get())
            at.set(at - 1)
        code.store(values, at.get(), new)
        places.at(at.get(), "i64").set(place)

    last = code.integer(count - 1)
    for x, result in items.each():
        for i in code.count(0, count):
            insert(code.load(x, i), i, i)
        for i, lanes in code.along(count, items.size(0, 0), _TESTED_AT_ONCE):
            hopeful = beats(code.load(x, i, lanes), code.splat(code.load(values, last), lanes))
            for place in _set_bits(code, hopeful.bits_as(f"i{lanes or 1}"), i):
                with code.when(beats(new := code.load(x, place), code.load(values, last))):
                    insert(new, place, last)
        for i in code.count(0, count):
            rank = last - i if highest else i
            if items.attrs["indices"]:
                result.at(rank, "i64").set(places.at(i, "i64").get())
            else:
                code.store(result, rank, code.load(values, i))
    return 2 * row


@ROUTINES.register("selected_ranks")
def _selected_ranks(items: Items) -> Size:
    """After Floyd and Rivest. If the sample misleads, the whole row is sorted."""
    code, (size,), indices = items.code, items.types[0].shape, items.attrs["indices"]
    first, wanted = items.attrs["start"], items.attrs["count"]
    if is_few(wanted, expr.hint(size)) and first in (0, size - wanted):
        return _few_from_an_end(items, wanted, first != 0)
    n, (start, count) = items.size(0, 0), (code.integer(items.attrs[k]) for k in ("start", "count"))
    row = padded_bytes(size, 8)
    near, places, order = (items.scratch.at(code.integer(k * row)).place for k in range(3))

    def deliver(result: Word, first: Word, mapped: bool) -> None:
        if not indices:
            code.copy_row(result, code.moved(near, first), count)
        for i in code.count(0, count) if indices else ():
            at = order.at(first + i, "i64").get()
            result.at(i, "i64").set(places.at(at, "i64").get() if mapped else at)

    for x, result in items.each():
        *bounds, is_open = _bounds(items, x, near)
        below, kept = _collect(items, x, tuple(bounds), near, places)
        found = code.variable((below <= start) & (start + count <= below + kept))
        with code.when(found.get()):
            _sort(items, near, kept.get(), order if indices else None)
            at = start + count - 1 - below
            last = code.load(near, order.at(at, "i64").get() if indices else at)
            found.set(is_open | last.equals(last))
            deliver(result, start - below, True)
        with code.when(~found.get(), UNLIKELY):
            code.copy_row(near, x, n)
            _sort(items, near, n, order if indices else None)
            deliver(result, start, False)
    return row * (3 if indices else 1)


def _eight(code: RoutineCode, mask: Word, at: Word) -> Word:
    """Eight elements of a mask, as the bits of a byte."""
    return mask.at(at, "i8", 8).get().differs(0).bits_as("i8")


def _packed_lanes(code: RoutineCode, bits: Word) -> Word:
    """The numbers of the bits that are set, at the front of a vector."""
    numbers = [[i for i in range(8) if byte >> i & 1] for byte in range(256)]
    words = ", ".join(f"i64 {int.from_bytes(bytes(row), 'little')}" for row in numbers)
    code.module.declarations[f"@set_bits = private constant [256 x i64] [{words}]"] = None
    narrow = code.named("@set_bits").at(_widened(bits) * 8, "i8", 8).get()
    return code.word(f"zext {narrow.value} to <8 x i64>", "i64", 8)


def _pack(code: RoutineCode, mask: Word, span: list[Word], result: Word, room: list[Word]) -> Word:
    """The true positions in a span go into a room of the result. Gives where they end."""
    i, at = code.variable(span[0]), code.variable(room[0])
    with code.repeat() as until:
        until((i + 8 > span[1]) | (at + 8 > room[1]))
        bits = _eight(code, mask, i.get())
        result.at(at.get(), "i64", 8).set(_packed_lanes(code, bits) + code.splat(i.get(), 8))
        at.set(at + _widened(code.intrinsic("ctpop", bits)))
        i.set(i + 8)
    with code.repeat() as until:
        until(at >= room[1])
        with code.repeat() as found:
            found(i + 64 > span[1])
            bits = mask.at(i.get(), "i8", 64).get().differs(0).bits_as("i64")
            i.set(i + code.intrinsic("ctpop", ~bits & (bits - 1)))
            found(bits.differs(0))
        until(i >= span[1])
        result.at(at.get(), "i64").set(i.get())
        at.set(at + _widened(mask.at(i.get()).differs(0)))
        i.set(i + 1)
    return at.get()


def _count(code: RoutineCode, mask: Word, span: list[Word]) -> Word:
    total = code.variable(0)
    for at, lanes in code.along(span[0], span[1]):
        bits = code.load(mask, at, lanes).differs(0).bits_as(f"i{lanes or 1}")
        total.set(total + _widened(code.intrinsic("ctpop", bits)))
    return total.get()


@ROUTINES.register("mask_positions")
def _mask_positions(items: Items) -> Size:
    """The threads count their stretches first, and so know where to store."""
    code, n, size, threads = items.code, items.size(0, 0), items.size(1, 0), items.threads
    zero = code.number(0)
    for mask, result in items.each():
        if items.stacked:  # the search of a row may end too soon for the processor to look ahead
            vectors.prefetch(code.fn, mask.at(n * _ROWS_AHEAD).place.value, False)
        if threads == 1:
            end = _pack(code, mask, [zero, n], result, [zero, size])
        else:
            tasks, starts = (n + (_STRETCH - 1)) / _STRETCH, items.scratch
            for counting in True, False:
                words = [mask, n, starts, result]
                for task, at, _, own in code.in_threads(tasks, code.number(threads), words):
                    span = [task.least((at + e) * _STRETCH, own[1]) for e in (0, 1)]
                    room = [own[2].at(at + e, "i64") for e in (0, 1)]
                    if counting:
                        room[1].set(_count(task, own[0], span))
                    else:
                        _pack(task, own[0], span, own[3], [x.get() for x in room])
                starts.at(0, "i64").set(0)
                for k in code.count(0, tasks) if counting else ():
                    total = starts.at(k, "i64") + starts.at(k + 1, "i64")
                    starts.at(k + 1, "i64").set(code.least(total, size))
            end = starts.at(tasks, "i64").get()
        code.fill(result.at(end, "i64").place, 0, (size - end) * 8)
    return 8 * (expr.ceil_div(items.types[0].shape[0], _STRETCH) + 1) * (threads > 1)
