"""The predicted time of a kernel, as the least over its choices of outer loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from saturate.plan.scheduling.bandwidth import CALL, bandwidth, last_level
from saturate.plan.scheduling.schedule import MISS, STREAMS
from saturate.plan.scheduling.summary import Gemm, Part, Summary
from saturate.target.machine import LINE, Machine

Blocks = tuple[tuple[int, int], ...]  # the outer loops: an axis of the space, and its block size

# Cycles, measured on kernels that do nothing else.
DISPATCH = 2500  # handing a kernel to the thread pool and waiting for it
TILE = 25  # starting one nest on one tile
RUN = 192  # bytes that could have been streamed in the time of a jump to another row
FAR_RUN = 1024  # the same from memory, where the prefetchers must find the new row first
OVERLAP = 0.4  # the part of the lesser of arithmetic and traffic that the greater does not hide


@dataclass(frozen=True)
class Cost:
    blocks: Blocks
    seconds: float
    arithmetic_seconds: float
    memory_seconds: float
    flops: int
    bytes: int


class _Model:
    """Prices tiles of one kernel."""

    def __init__(self, kernel: Summary, machine: Machine) -> None:
        self.kernel, self.machine = kernel, machine
        self.sizes = [
            min(math.prod(a.part.extents(kernel.space)), a.touched) * a.itemsize
            for a in kernel.arrays
        ]
        self.bytes = sum(
            n for n, a in zip(self.sizes, kernel.arrays, strict=True) if a.kind != "staged"
        )
        self.priced: dict[tuple[int, ...], tuple[float, float, float]] = {}

    def cycles(self, sizes: tuple[int, ...]) -> tuple[float, float, float]:
        """The total, arithmetic and memory cycles, with tiles of these sizes."""
        if sizes not in self.priced:
            self.priced[sizes] = self._price(sizes)
        return self.priced[sizes]

    def _price(self, sizes: tuple[int, ...]) -> tuple[float, float, float]:
        kernel, machine = self.kernel, self.machine
        tiles, exact, changes_by_axis = 1, 1.0, []
        for n, size in zip(kernel.space, sizes, strict=True):
            tiles, exact = tiles * -(-n // size), exact * n / size
            changes_by_axis.append(exact if size < n else 0)
        threads = min(tiles, machine.threads)

        def changes(part: Part) -> float:
            """How often a part is made anew: each thread makes its own."""
            for axis in part.moved:
                if changes_by_axis[axis]:
                    return max(changes_by_axis[axis], min(threads, exact))
            return threads

        arithmetic = 0.0
        for item in kernel.work:
            extents, count = item.part.extents(sizes), changes(item.part)
            if isinstance(item, Gemm):
                arithmetic += self._gemm(item, extents, count)
                arithmetic += (
                    item.pack_b * math.prod(item.packed.extents(sizes)) * changes(item.packed)
                )
                continue
            for at in item.repeated:
                extents[at] = item.part.spans[at][0]
            long = math.prod(extents[item.rank :]) > STREAMS
            long &= item.strided * math.prod(extents) / MISS * LINE > machine.l2 // 16
            each = item.cycles + item.strided * long
            cycles = TILE * (tiles > 1) + each * math.prod(extents)
            arithmetic += count * (cycles + item.finish * math.prod(extents[: item.rank]))
        memory = self._traffic(sizes, changes)
        total = max(arithmetic, memory) + OVERLAP * min(arithmetic, memory)
        partial = max(
            [0, *(n for n, c in zip(kernel.partial_bytes, changes_by_axis, strict=True) if c)]
        )
        after = 3 * threads * partial / min(bandwidth(threads * partial, machine), 32)
        # The last tiles leave threads idle, and so does one thread running late.
        share = -(-tiles // threads) / exact + (threads > 1) * 0.04 / exact
        if tiles > 4 * threads:
            share = 1 / threads + (threads > 1) * 0.1 / exact
        return (
            total * share + after + (DISPATCH if threads > 1 else CALL),
            arithmetic * share,
            memory * share,
        )

    def _gemm(self, item: Gemm, extents: list[int], count: float) -> float:
        m, n = math.prod(extents[i] for i in item.rows), extents[item.column]
        k = math.prod(extents[i] for i in item.depth)
        vectors, repeats = -(-n // item.lanes), math.prod(extents) / (m * n * k)
        # A strip of fewer than four rows waits on latency.
        rows = m + (max(4 - m % item.height, 0) if m % item.height else 0)
        # Each block of the depth loads and stores the tile once.
        cycles = rows * vectors * (item.pace * k + 2.5 * -(-k // item.block[0]))
        cycles += -(-n // item.block[1]) * m * (item.pack_a * k + 10)
        return count * (repeats * cycles + 4 * TILE)

    def _traffic(self, sizes: tuple[int, ...], changes: Callable[[Part], float]) -> float:
        machine, arrays = self.machine, self.kernel.arrays
        extents = [array.part.extents(sizes) for array in arrays]
        tile_bytes = [
            min(math.prod(e) * array.itemsize, size)
            for e, array, size in zip(extents, arrays, self.sizes, strict=True)
        ]
        reused = sum(n for n, array in zip(tile_bytes, arrays, strict=True) if array.visits > 1)
        near = bandwidth(0.75 * reused + 0.25 * sum(tile_bytes), machine)
        staged = sum(
            n for n, array in zip(tile_bytes, arrays, strict=True) if array.kind == "staged"
        )
        # Tiles that outgrow the last cache are no better than stored values, and add up by thread.
        near /= max(1, staged * machine.threads / last_level(machine))
        looped = [axis for axis, n in enumerate(self.kernel.space) if sizes[axis] < n]
        cycles = 0.0
        for array, box, tile, size in zip(arrays, extents, tile_bytes, self.sizes, strict=True):
            moved = tile * changes(array.readers)
            if array.kind == "staged":
                # A large value that no loop cuts gains nothing, and would hide its producers.
                uncut = tile == size > 2 * machine.l1
                cycles += moved * (array.visits + 2 * uncut) / (array.bandwidth if uncut else near)
                continue
            run = array.itemsize
            for extent, (n, _, _) in zip(box[::-1], array.part.spans[::-1], strict=True):
                run *= extent
                if extent < n:
                    break
            far = array.bandwidth <= machine.memory_bandwidth
            jumps = 1 + (FAR_RUN if far else RUN) / run if run < tile else 1
            again = max(moved - size, 0) * array.exact
            cycles += size * jumps * (1.5 if array.kind == "written" else 1) / array.bandwidth
            # Neighbouring tiles overlap, unless an outer loop starts the whole array over.
            inner = max((axis for axis in looped if axis in array.part.moved), default=0)
            restarts = any(axis < inner and axis not in array.part.moved for axis in looped)
            cycles += again * jumps / bandwidth(size + tile if restarts else tile, machine)
            cycles += (moved if array.exact else size) * (array.visits - 1) * jumps / near
        return cycles

    def blocks(self, axis: int, factor: int) -> Iterator[int]:
        """Ever smaller blocks of an axis, preferring those that divide it."""
        n, granule = self.kernel.space[axis], self.kernel.granules[axis]
        heights = [g.height for g in self.kernel.work if isinstance(g, Gemm) and g.walks_rows(axis)]
        height = max(heights, default=1)  # whole register tiles may beat equal blocks
        trips, last = max(self.machine.threads, 2), n
        while granule and last > granule:
            block = -(-n // (trips * granule)) * granule
            steps = range(block, max(block * 3 // 4, granule) - 1, -granule)[:16]
            block = next((size for size in steps if n % size == 0), block)
            if block < last:
                yield block
                if block > height and block % height and granule == 1:
                    yield block - block % height
            trips, last = trips * factor, min(block, last)

    def improve(self, sizes: tuple[int, ...], axis: int, factor: int) -> tuple[int, ...]:
        best = sizes
        for block in self.blocks(axis, factor):
            tried = (*sizes[:axis], block, *sizes[axis + 1 :])
            if self.cycles(tried)[0] < self.cycles(best)[0] * 0.999:
                best = tried
            elif self.cycles(tried)[1] > self.cycles(best)[0] * 1.5:
                break
        return best

    def search(self, factor: int) -> tuple[int, ...]:
        space = self.kernel.space
        if self.cycles(space)[0] < DISPATCH * 1.5:
            return space
        axes = [axis for axis, n in enumerate(space) if 0 < self.kernel.granules[axis] < n]
        found, leading = [space], space
        for axis in axes:
            found.append(self.improve(space, axis, factor))
            if leading != space:
                found.append(self.improve(leading, axis, factor))
            if self.kernel.granules[axis] == 1:
                leading = (*leading[:axis], 1, *leading[axis + 1 :])
        best = min(found, key=self.cycles)
        for axis in axes if len(axes) > 1 else ():
            best = self.improve(best, axis, factor)
        return best


def kernel_cost(kernel: Summary, machine: Machine, thorough: bool = False) -> Cost:
    """The cost with the best tiles. `flops` is left 0, since no choice depends on it."""
    model = _Model(kernel, machine)
    sizes = model.search(2 if thorough else 4)
    blocks = tuple((axis, size) for axis, size in enumerate(sizes) if size < kernel.space[axis])
    total, arithmetic, memory = (cycles / machine.hertz for cycles in model.cycles(sizes))
    return Cost(blocks, total, arithmetic, memory, 0, model.bytes)
