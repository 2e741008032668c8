"""Vector loops, and the loads and stores that follow from an address's stride along the lanes.

No access touches a lane that is not in use, so tails stay inside their arrays.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from saturate.ir.expr import (
    Min,
    Size,
    ceil_div,
    floor_div,
    hint,
    minimum,
    nonnegative,
    substitute,
    terms_of,
    variables,
)
from saturate.lower.emit.arithmetic import Element, assemble, parts
from saturate.lower.emit.builder import (
    LlvmFunction,
    LlvmValue,
    literal,
    literal_vector,
    mangled,
    memory_type,
    type_bytes,
    vector_type,
)
from saturate.plan.nests.addresses import lane_offsets, stride
from saturate.plan.nests.nest import axis_atoms
from saturate.plan.scheduling.schedule import widest_record
from saturate.target.machine import LINE


@dataclass(frozen=True)
class Lanes:
    """`index` is the lane's number. The first `used` lanes count, where that is known."""

    index: Size
    count: int
    used: int | None
    mask: LlvmValue | None


def new_lanes(fn: LlvmFunction, count: int, used: Size) -> Lanes:
    numbers = literal_vector(range(count), "i64")._replace(scope=fn.scope)
    if isinstance(used, int):
        mask = literal_vector([i < used for i in range(count)], "i1") if used < count else None
        return Lanes(fn.variable(numbers, min(used, count)), count, min(used, count), mask)
    index = fn.variable(numbers, count)
    lanes = Lanes(index, count, None, None)
    return replace(lanes, mask=guard_mask(fn, [used - 1 - index], lanes))


def multiple_of(e: Size, k: int) -> bool:
    return all(
        c % k == 0
        or (
            len(m) == 1
            and isinstance(m[0], Min)
            and multiple_of(m[0].left, k)
            and multiple_of(m[0].right, k)
        )
        for m, c in terms_of(e)
    )


def vector_loop(
    fn: LlvmFunction, extent: Size, lanes: int, copies: int
) -> Iterator[tuple[list[Size], Lanes | None]]:
    """Cover `extent` in steps of `copies` vectors, then a tail. With 0 lanes, in scalars.

    Yields, for each piece of code, the position of each copy and the lanes.
    """
    width = lanes or 1
    step = width * copies

    def piece(start: Size, count: int, used: Size) -> tuple[list[Size], Lanes | None]:
        shape = new_lanes(fn, lanes, used) if lanes else None
        return [start + c * width + (shape.index if shape else 0) for c in range(count)], shape

    whole = floor_div(extent, step)
    for i in fn.loop(whole):
        yield piece(i * step, copies, width)
    if multiple_of(extent, step):
        return
    start, rest = whole * step, extent - whole * step
    if isinstance(rest, int):
        if rest >= width:
            yield piece(start, rest // width, width)
        if rest % width:
            yield piece(start + rest // width * width, 1, rest % width)
        return
    exact = multiple_of(extent, width)
    for i in fn.loop(ceil_div(rest, width)):
        yield piece(start + i * width, 1, width if exact else minimum(rest - i * width, width))


def lane_stride(fn: LlvmFunction, e: Size, lanes: Lanes | None) -> Size | None:
    """0 if `e` is the same in every lane, and None if it is not affine in the lane."""
    varying = [v for v in variables(e) if v in fn.atoms and fn.atoms[v].lanes]
    if not varying:
        return 0
    assert lanes
    (lane,) = axis_atoms([lanes.index])
    return stride(e, lane) if varying == [lane] else None


def in_lane(e: Size, lanes: Lanes, number: int) -> Size:
    return substitute(e, dict.fromkeys(variables(lanes.index), number))


def positions(fn: LlvmFunction, e: Size, dtype: np.dtype, lanes: Lanes | None) -> LlvmValue:
    """An index expression, computed in lanes as narrow as `dtype`."""
    scalar, step = memory_type(dtype), lane_stride(fn, e, lanes)
    if not lanes or not isinstance(step, int) or not step:
        return fn.convert("trunc", fn.index(e), scalar)
    first = fn.convert("trunc", fn.index(in_lane(e, lanes, 0)), scalar)
    return fn.binary("add", first, literal_vector([step * i for i in range(lanes.count)], scalar))


def guard_mask(fn: LlvmFunction, guards: Sequence[Size], lanes: Lanes | None) -> LlvmValue:
    """Whether no guard is negative."""
    tests = []
    for e in guards:
        step = lane_stride(fn, e, lanes)
        wide = lanes and 8 * lanes.count > fn.machine.vector_bytes
        if lanes and wide and isinstance(step, int) and 0 < abs(step) < 1 << 20:
            # Narrow lanes compare faster, and the clamp keeps the sign of every lane.
            first = fn.intrinsic("smin", fn.index(in_lane(e, lanes, 0)), fn.index(1 << 30))
            first = fn.convert("trunc", fn.intrinsic("smax", first, fn.index(-1 << 30)), "i32")
            least = literal_vector([-step * i for i in range(lanes.count)], "i32")
            tests.append(fn.binary("icmp sge", first, least))
        else:
            tests.append(fn.holds(e))
    return functools.reduce(functools.partial(fn.binary, "and"), tests)


def active(fn: LlvmFunction, guard: LlvmValue | None, lanes: Lanes) -> LlvmValue:
    masks = [fn.splat(m, lanes.count) for m in (guard, lanes.mask) if m]
    masks = masks or [fn.splat(literal(True, "i1"), lanes.count)]
    return masks[0] if len(masks) == 1 else fn.binary("and", *masks)


def _part_addresses(dtype: np.dtype, address: Size) -> list[Size]:
    return [2 * address, 2 * address + 1] if dtype.kind == "c" else [address]


def load(
    fn: LlvmFunction,
    base: LlvmValue,
    dtype: np.dtype,
    address: Size,
    lanes: Lanes | None,
    guards: Sequence[Size] = (),
) -> Element:
    guard = guard_mask(fn, guards, lanes) if guards else None
    scalar = memory_type(dtype)
    whole = lanes and lanes.used == lanes.count and not guard
    if dtype.kind == "c" and lanes and whole and lane_stride(fn, address, lanes) == 1:
        return _load_pairs(fn, base, scalar, 2 * in_lane(address, lanes, 0), lanes.count)
    found = [_load(fn, base, scalar, at, lanes, guard) for at in _part_addresses(dtype, address)]
    if dtype.kind == "b":
        return fn.binary("icmp ne", found[0], literal(0, "i8"))
    return found if dtype.kind == "c" else found[0]


def _load_pairs(
    fn: LlvmFunction, base: LlvmValue, scalar: str, first: Size, count: int
) -> list[LlvmValue]:
    """The real and the imaginary parts of neighbours, out of the same two vectors."""
    a, b = (load_block(fn, fn.offset(base, scalar, first + at), scalar, count) for at in (0, count))
    return [fn.shuffle(a, b, range(part, 2 * count, 2)) for part in (0, 1)]


def load_block(fn: LlvmFunction, pointer: LlvmValue, scalar: str, count: int) -> LlvmValue:
    text = f"load {vector_type(scalar, count)}, {pointer}, align {type_bytes(scalar)}"
    return fn.pure(text, scalar, count, pointer, floor=fn.floor)


def _zeros(fn: LlvmFunction, nbytes: int) -> LlvmValue:
    """What a load reads in place of its array where its guard fails."""
    name = f"@zeros{nbytes}"
    declaration = f"{name} = private constant [{nbytes} x i8] zeroinitializer, align {LINE}"
    fn.module.declarations[declaration] = None
    return LlvmValue(name, "ptr")


def _load(
    fn: LlvmFunction,
    base: LlvmValue,
    scalar: str,
    address: Size,
    lanes: Lanes | None,
    guard: LlvmValue | None,
) -> LlvmValue:
    def plain(at: Size, count: int) -> LlvmValue:
        pointer = fn.offset(base, scalar, at)
        if guard:
            pointer = fn.select(guard, pointer, _zeros(fn, max(count, 1) * type_bytes(scalar)))
        return load_block(fn, pointer, scalar, count)

    step, varies = lane_stride(fn, address, lanes), guard and guard.lanes
    if step == 0 and not varies:
        return plain(address, 0)
    assert lanes
    if lanes.used is not None and not varies:
        offsets = _offsets(fn, address, step, lanes)
        span = max(offsets) - min(offsets) + 1 if offsets else 0
        if not 1 < span <= lanes.used * widest_record(lanes.count, fn.machine):
            each = _each_lane(fn, address, lanes)
            return assemble(fn, [plain(at, 0) for at in each], lanes.count)
        if widened := _widened(fn, plain, scalar, in_lane(address, lanes, 0), offsets, lanes):
            return widened
        if fn.machine.vector_bytes == 64 and span > lanes.count:
            return _picked(fn, plain, in_lane(address, lanes, 0), offsets, lanes.count)
        block = plain(in_lane(address, lanes, 0) + min(offsets), span)
        picks = [at - min(offsets) for at in offsets] + [span] * (lanes.count - lanes.used)
        return block if picks == list(range(span)) else fn.shuffle(block, None, picks)
    zero, mask = LlvmValue("zeroinitializer", scalar, lanes.count), active(fn, guard, lanes)
    pointer, name = _masked_pointer(fn, base, scalar, address, lanes, ("load", "gather"))
    call = fn.declared(
        zero.type, f"{name}.{mangled(zero)}.{mangled(pointer)}", [pointer, mask, zero]
    )
    return fn.pure(call, scalar, lanes.count, pointer, mask, floor=fn.floor)


def _picked(
    fn: LlvmFunction,
    read: Callable[[Size, int], LlvmValue],
    first: Size,
    offsets: Sequence[int],
    count: int,
) -> LlvmValue:
    """Elements out of several whole vectors, by one shuffle of two registers for each.

    AVX-512 has that as an instruction. LLVM does not find it in a shuffle of one long vector.
    """
    low, last = min(offsets), max(offsets) - count + 1
    starts = [*range(low, last, count), last]
    found, picks = read(first + low, count), [min(at - low, count - 1) for at in offsets]
    for start in starts[1:]:
        for lane, at in enumerate(offsets):
            if start <= at < start + count:
                picks[lane] = count + at - start
        picks += range(len(picks), count)
        found, picks = fn.shuffle(found, read(first + start, count), picks), list(range(count))
    return found


def _widened(
    fn: LlvmFunction,
    read: Callable[[Size, int], LlvmValue],
    scalar: str,
    first: Size,
    offsets: Sequence[int],
    lanes: Lanes,
) -> LlvmValue | None:
    """Narrow integers that lie apart, such as one colour of some pixels, in lanes that fill a
    register. Each segment of it loads a window of its own, so that one shuffle places them all.

    None, with nothing emitted, if they are neighbours or a segment's lanes do not fit a window.
    """
    size, wide = type_bytes(scalar), fn.machine.vector_bytes // lanes.count
    segment = fn.machine.shuffle_bytes
    window, ratio = segment // size, wide // size
    if scalar[0] != "i" or ratio < 2 or wide > 8 or len(offsets) < lanes.count:
        return None
    if max(offsets) - min(offsets) < lanes.count:
        return None  # one load will do, and LLVM 22 can spin for ever on windows that coincide
    each = segment // wide
    groups = [offsets[at : at + each] for at in range(0, lanes.count, each)]
    last = max(offsets) - window + 1
    if last < min(offsets) or any(max(group) - min(group) >= window for group in groups):
        return None
    starts = [min(*group, last) for group in groups]
    block = joined(fn, [read(first + start, window) for start in starts])
    # An element fills its lane. LLVM then masks it, and so knows that products of it are narrow.
    places = (i // each * window + at - starts[i // each] for i, at in enumerate(offsets))
    picks = [place for place in places for _ in range(ratio)]
    placed, whole = fn.shuffle(block, None, picks), f"i{8 * wide}"
    text = f"bitcast {placed} to {vector_type(whole, lanes.count)}"
    return fn.convert("trunc", fn.pure(text, whole, lanes.count, placed), scalar)


def joined(fn: LlvmFunction, rows: Sequence[LlvmValue]) -> LlvmValue:
    """Vectors end to end, and zeros up to a power of two."""
    while len(rows) > 1:
        pairs = itertools.zip_longest(rows[::2], rows[1::2])
        rows = [fn.shuffle(a, b, range(2 * a.lanes)) for a, b in pairs]
    return rows[0]


def _offsets(fn: LlvmFunction, address: Size, step: Size | None, lanes: Lanes) -> Sequence[int]:
    """How far each lane in use is from the first; empty if that is not known."""
    assert lanes.used
    if isinstance(step, int):
        return [step * i for i in range(lanes.used)]
    varying = [v for v in variables(address) if v in fn.atoms and fn.atoms[v].lanes]
    lane = axis_atoms([lanes.index])
    return lane_offsets(address, lane[0]) if step is None and varying == [*lane] else ()


def _each_lane(fn: LlvmFunction, address: Size, lanes: Lanes) -> Iterator[Size]:
    indirect = [
        v
        for v in variables(address) - variables(lanes.index)
        if v in fn.atoms and fn.atoms[v].lanes
    ]
    for number in range(lanes.used or 0):
        scalars = {
            v: fn.variable(fn.extract(fn.atoms[v], number), v.extent)
            for v in axis_atoms(v.expr for v in sorted(indirect))
        }
        yield substitute(in_lane(address, lanes, number), scalars)


def _masked_pointer(
    fn: LlvmFunction,
    base: LlvmValue,
    scalar: str,
    address: Size,
    lanes: Lanes,
    names: tuple[str, str],
) -> tuple[LlvmValue, str]:
    if lane_stride(fn, address, lanes) == 1:
        return fn.offset(base, scalar, in_lane(address, lanes, 0)), f"llvm.masked.{names[0]}"
    return fn.splat(fn.offset(base, scalar, address), lanes.count), f"llvm.masked.{names[1]}"


def store(
    fn: LlvmFunction,
    base: LlvmValue,
    dtype: np.dtype,
    address: Size,
    lanes: Lanes | None,
    value: Element,
) -> None:
    scalar = memory_type(dtype)
    values = [fn.convert("zext", x, scalar) for x in parts(value)]
    if lanes is None:
        for at, x in zip(_part_addresses(dtype, address), values, strict=True):
            put(fn, base, at, x)
        return
    values = [fn.splat(x, lanes.count) for x in values]
    step = lane_stride(fn, address, lanes)
    if lanes.used is not None and lanes.used > 1 and step in (1, -1):
        order = range(lanes.used)[:: 1 if step == 1 else -1]
        picks = [i + part * lanes.count for i in order for part in range(len(values))]
        block = values[0]
        if picks != list(range(lanes.count)):
            block = fn.shuffle(values[0], values[-1], picks)
        put(fn, base, in_lane(address, lanes, order[0]) * len(values), block)
        return
    for at, x in zip(_part_addresses(dtype, address), values, strict=True):
        if lanes.used is not None:
            for number, one in enumerate(_each_lane(fn, at, lanes)):
                put(fn, base, one, fn.extract(x, number))
            continue
        pointer, name = _masked_pointer(fn, base, scalar, at, lanes, ("store", "scatter"))
        args = [x, pointer, active(fn, None, lanes)]
        fn.emit(fn.declared("void", f"{name}.{mangled(x)}.{mangled(pointer)}", args))


def store_where(
    fn: LlvmFunction,
    base: LlvmValue,
    dtype: np.dtype,
    address: Size,
    lanes: Lanes | None,
    value: Element,
    written: LlvmValue,
) -> None:
    """A store that touches only the lanes where `written` holds."""
    scalar = memory_type(dtype)
    native = fn.machine.has_masked_store(type_bytes(scalar))
    for at, part in zip(_part_addresses(dtype, address), parts(value), strict=True):
        x = fn.convert("zext", part, scalar)
        if lanes and (lanes.used is None or (native and lane_stride(fn, at, lanes) == 1)):
            x = fn.splat(x, lanes.count)
            pointer, name = _masked_pointer(fn, base, scalar, at, lanes, ("store", "scatter"))
            args = [x, pointer, active(fn, written, lanes)]
            fn.emit(fn.declared("void", f"{name}.{mangled(x)}.{mangled(pointer)}", args))
            continue
        # A branch for each lane would often be mispredicted, so the others go to a spare word.
        spare = fn.alloca(scalar)
        for number, one in enumerate(_each_lane(fn, at, lanes) if lanes else [at]):
            pointer = fn.select(fn.extract(written, number), fn.offset(base, scalar, one), spare)
            put(fn, pointer, 0, fn.extract(x, number))


def put(fn: LlvmFunction, base: LlvmValue, address: Size, x: LlvmValue) -> None:
    fn.emit(f"store {x}, {fn.offset(base, x.scalar, address)}, align {type_bytes(x.scalar)}")


def prefetch(fn: LlvmFunction, pointer: LlvmValue, write: bool, level: int = 1) -> None:
    """Ask for a line in one level of cache. This never faults, wherever the pointer points."""
    flags = [literal(flag, "i32") for flag in (int(write), 4 - level, 1)]
    fn.emit(fn.declared("void", "llvm.prefetch.p0", [pointer, *flags]))


def fetch_ahead(
    fn: LlvmFunction, base: LlvmValue, dtype: np.dtype, address: Size, ahead: Size, lanes: Lanes
) -> None:
    """Prefetch for a dense vector access, once a line. What is far ahead stays out of L1."""
    if lane_stride(fn, address, lanes) == 1:
        first = in_lane(address + ahead, lanes, 0) * dtype.itemsize
        if dict(terms_of(first)).get((), 0) % LINE < lanes.count * dtype.itemsize:
            far = hint(ahead) * dtype.itemsize > fn.machine.l1 // 4
            prefetch(fn, fn.offset(base, "i8", first), False, level=2 if far else 1)


def _whole_lines(
    fn: LlvmFunction, dtype: np.dtype, addresses: Sequence[Size], lanes: Lanes
) -> bool:
    """Whether these are full vectors, side by side, that add up to some cache lines."""
    size, steps = fn.machine.vector_bytes, [address - addresses[0] for address in addresses]
    return (
        not lanes.mask
        and lanes.count * dtype.itemsize == size
        and dtype.kind not in "bc"
        and lane_stride(fn, addresses[0], lanes) == 1
        and steps == [i * lanes.count for i in range(len(steps))]
        and len(steps) * size % LINE == 0
    )


def unless_streamed(
    fn: LlvmFunction,
    base: LlvmValue,
    dtype: np.dtype,
    addresses: Sequence[Size],
    lanes: Lanes | None,
    values: Sequence[Element],
    excess: Size | None,
) -> Iterator[None]:
    """Store whole cache lines without reading them first, where they are aligned and `excess` is
    a size that is not negative. Yields once, for the plain stores of every other case."""
    if excess is None or not lanes or not _whole_lines(fn, dtype, addresses, lanes):
        yield
        return
    size = fn.machine.vector_bytes
    pointers = [fn.offset(base, memory_type(dtype), in_lane(at, lanes, 0)) for at in addresses]
    low_bits = fn.binary("and", fn.convert("ptrtoint", pointers[0], "i64"), fn.index(size - 1))
    if not nonnegative(excess):
        low_bits = fn.binary("or", low_bits, fn.convert("zext", fn.holds(-1 - excess), "i64"))
    with fn.when(fn.binary("icmp eq", low_bits, fn.index(0))):
        for pointer, value in zip(pointers, values, strict=True):
            stored = fn.splat(value, lanes.count)
            fn.emit(f"store {stored}, {pointer}, align {size}, !nontemporal !{{i32 1}}")
    with fn.when(fn.binary("icmp ne", low_bits, fn.index(0))):
        yield
