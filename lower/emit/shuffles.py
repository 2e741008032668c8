"""Moves blocks of neighbouring elements between memory and lanes that lie far apart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from saturate.ir.expr import Size
from saturate.lower.emit.arithmetic import Element
from saturate.lower.emit.builder import LlvmFunction, LlvmValue, memory_type
from saturate.lower.emit.vectors import Lanes, in_lane, joined, lane_stride, load_block, put
from saturate.plan.scheduling.schedule import widest_record


def transpose(fn: LlvmFunction, rows: Sequence[LlvmValue]) -> list[LlvmValue]:
    """Each square block of these vectors, by exchanging ever larger parts between pairs of them."""
    rows, n = list(rows), rows[0].lanes
    size = 1
    while size < len(rows):
        for i in (i for i in range(len(rows)) if not i & size):
            a, b = rows[i], rows[i + size]
            rows[i] = fn.shuffle(a, b, [n + j - size if j & size else j for j in range(n)])
            rows[i + size] = fn.shuffle(a, b, [n + j if j & size else j + size for j in range(n)])
        size *= 2
    return rows


def load_turned(
    fn: LlvmFunction, base: LlvmValue, dtype: np.dtype, addresses: Sequence[Size], lanes: Lanes
) -> list[LlvmValue] | None:
    """Vectors that are neighbours in every lane, read as one short row for each lane.

    None, with nothing emitted, if they are no such block.
    """
    side = len(addresses)
    if side < 2 or lanes.count % side or lanes.used != lanes.count or dtype.kind in "bc":
        return None
    step = lane_stride(fn, addresses[0], lanes)
    if step is None or (
        isinstance(step, int) and abs(step) <= widest_record(lanes.count, fn.machine)
    ):
        return None
    if any(address - addresses[0] != i for i, address in enumerate(addresses)):
        return None
    starts = (in_lane(addresses[0], lanes, lane) for lane in range(lanes.count))
    rows = [
        load_block(fn, fn.offset(base, memory_type(dtype), at), memory_type(dtype), side)
        for at in starts
    ]
    return transpose(fn, [joined(fn, rows[i::side]) for i in range(side)])


def store_records(
    fn: LlvmFunction,
    base: LlvmValue,
    dtype: np.dtype,
    addresses: Sequence[Size],
    lanes: Lanes,
    values: Sequence[Element],
) -> bool:
    """Store vectors whose lanes are records apart, by shuffling them into whole records.

    False, with nothing emitted, unless together they fill those records.
    """
    step = lane_stride(fn, addresses[0], lanes)
    if not lanes.used or dtype.kind == "c" or not isinstance(step, int):
        return False
    if not 1 < step <= widest_record(lanes.count, fn.machine):
        return False
    fields, records = dict(zip(addresses, values, strict=True)), []
    while fields:
        first = next(iter(fields))
        if any(first + i not in fields for i in range(step)):
            return False
        records.append((first, [fields.pop(first + i) for i in range(step)]))
    for first, found in records:
        rows = [fn.splat(fn.convert("zext", x, memory_type(dtype)), lanes.count) for x in found]
        picks = [i * lanes.count + lane for lane in range(lanes.used) for i in range(step)]
        put(fn, base, in_lane(first, lanes, 0), fn.shuffle(joined(fn, rows), None, picks))
    return True
