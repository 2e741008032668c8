"""The innermost part of a matrix product: one strip of rows against packed panels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saturate.ir.expr import Size, floor_div, minimum
from saturate.ir.program import Attrs
from saturate.ir.types import Tensor
from saturate.lower.emit import vectors
from saturate.lower.emit.arithmetic import apply, constant, multiply_add, primitive
from saturate.lower.emit.builder import LlvmFunction, LlvmValue, memory_type
from saturate.lower.emit.byte_products import add_byte_products, add_pair_products, widened
from saturate.lower.emit.module import LlvmModule
from saturate.lower.emit.vectors import Lanes, new_lanes
from saturate.plan.nests.nest import Apply, Constant
from saturate.target.machine import LINE

UNROLL = 4  # steps of the depth in one trip of the innermost loop


class Widening(NamedTuple):
    """An elementwise op on one value and some constants."""

    name: str
    dtypes: tuple[np.dtype, ...]
    attrs: Attrs
    constants: tuple[Tensor, ...]


def steps_of(nodes: Sequence[Apply]) -> tuple[Widening, ...]:
    return tuple(
        Widening(
            node.name,
            tuple(x.dtype for x in node.args),
            node.attrs,
            tuple(x.value for x in node.args if isinstance(x, Constant)),
        )
        for node in nodes
    )


class Strip(NamedTuple):
    """What a microkernel is specialized on."""

    dtype: np.dtype
    rows: int
    lanes: int
    vectors: int
    depth_loops: int
    step: int  # of `a`, along the innermost loop of the depth
    run: int | None  # that loop's count, where it is so short that it is unrolled whole
    tail: int | None  # the columns after the last whole panel, where that is known
    fetches: bool  # whether each panel prefetches one row of the next strip
    pace: int  # or else, the elements of its successor that it prefetches at each step
    byte_kind: str  # "i" or "u" if `a` is words of signed or unsigned bytes, and `b` of the others
    in_pairs: bool  # whether each word of `a` is packed as two: its even bytes, and its odd ones
    b_dtype: np.dtype  # in the panels
    widening: tuple[Widening, ...]  # from that to `dtype`


def microkernel(module: LlvmModule, strip: Strip) -> str:
    """A function of: each row of `a`, each row of `c`, what to prefetch and its stride, the
    panels, whether to add to `c`, the panels' stride, the columns, each depth loop's count, and
    the outer ones' strides in `a`."""
    return module.shared(strip, lambda: _Microkernel(module, strip).define())


class _Microkernel:
    def __init__(self, module: LlvmModule, strip: Strip) -> None:
        self.strip, self.scalar = strip, memory_type(strip.dtype)
        self.b_scalar = memory_type(strip.b_dtype)
        self.fn = fn = LlvmFunction(module)
        self.a, self.c = ([fn.parameter("ptr") for _ in range(strip.rows)] for _ in "ac")
        self.following, self.row = fn.parameter("ptr"), fn.variable(fn.parameter("i64"), 1 << 60)
        self.b, self.adds = fn.parameter("ptr"), fn.parameter("i1")
        sizes = [
            fn.variable(fn.parameter("i64"), 1 << 60) for _ in range(2 * strip.depth_loops + 1)
        ]
        self.panel, self.columns, *depth = sizes
        self.counts, self.steps = (
            depth[: strip.depth_loops],
            [*depth[strip.depth_loops :], strip.step],
        )

    def define(self) -> str:
        fn, strip = self.fn, self.strip
        width = strip.lanes * strip.vectors
        panels = floor_div(self.columns, width)
        for i in fn.loop(panels):
            self.tile(i, strip.vectors, strip.lanes)
        rest = self.columns - panels * width
        for count in range(1, strip.vectors + 1):
            before = (count - 1) * strip.lanes
            if strip.tail is None:
                with fn.provided(rest - before - 1, before + strip.lanes - rest):
                    self.tile(panels, count, rest - before)
            elif 0 < strip.tail - before <= strip.lanes:
                self.tile(panels, count, strip.tail - before)
        fn.emit("ret void")
        return fn.module.define(fn, attributes="noinline")

    def tile(self, panel: Size, count: int, used: Size) -> None:
        """A register tile of `count` vectors, `used` lanes of the last being inside `c`."""
        fn, strip = self.fn, self.strip
        zero = fn.splat(constant(strip.dtype.type(0)), strip.lanes)
        slots = [[fn.alloca(zero.type) for _ in range(count)] for _ in self.a]
        column = panel * strip.lanes * strip.vectors
        with fn.fenced():
            whole, last = new_lanes(fn, strip.lanes, strip.lanes), new_lanes(fn, strip.lanes, used)
            cells = [
                (slot, c, column + v * strip.lanes + lanes.index, lanes)
                for row, c in zip(slots, self.c, strict=True)
                for v, (slot, lanes) in enumerate(
                    zip(row, [*[whole] * (count - 1), last], strict=True)
                )
            ]
            for slot, *_ in cells:
                fn.put(slot, zero)
            for c in self.c:
                for v in range(0, count, max(1, LINE // fn.machine.vector_bytes)):
                    vectors.prefetch(fn, fn.offset(c, self.scalar, column + v * strip.lanes), True)
            row = minimum(panel, strip.rows - 1) if strip.fetches else panel
            self.ahead = fn.offset(
                self.following, self.b_scalar if strip.pace else self.scalar, row * self.row
            )
            self.depth(slots, fn.offset(self.b, self.b_scalar, panel * self.panel), whole, 0, 0, 0)
            # Rows may repeat at the edge, so all are read before any is written.
            with fn.when(self.adds), fn.fenced():
                for slot, c, at, lanes in cells:
                    old = vectors.load(fn, c, strip.dtype, at, lanes)
                    fn.put(slot, primitive(fn, "add", strip.dtype, {}, self.get(slot), old))
            for slot, c, at, lanes in cells:
                vectors.store(fn, c, strip.dtype, at, lanes, self.get(slot))

    def get(self, slot: LlvmValue) -> LlvmValue:
        return self.fn.get(slot, self.scalar, self.strip.lanes)

    def depth(
        self,
        slots: Sequence[Sequence[LlvmValue]],
        b: LlvmValue,
        lanes: Lanes,
        loop: int,
        k: Size,
        at: Size,
    ) -> None:
        fn, strip = self.fn, self.strip
        count, step = self.counts[loop], self.steps[loop]
        if loop + 1 < strip.depth_loops:
            for i in fn.loop(count):
                self.depth(slots, b, lanes, loop + 1, k * count + i, at + i * step)
            return
        count, unroll = strip.run or count, strip.run or UNROLL
        for positions, _ in vectors.vector_loop(fn, count, 0, unroll):
            if strip.fetches and len(positions) > 1:
                vectors.prefetch(
                    fn, fn.offset(self.ahead, self.scalar, at + positions[0] * step), False
                )
            for line in range(
                0, strip.pace * unroll * (len(positions) > 1), LINE // strip.b_dtype.itemsize
            ):
                ahead = (k * count + positions[0]) * strip.pace + line
                vectors.prefetch(fn, fn.offset(self.ahead, self.b_scalar, ahead), False, level=2)
            for i in positions:
                row = (k * count + i) * strip.lanes * strip.vectors + lanes.index
                ys = [
                    vectors.load(fn, b, strip.b_dtype, row + v * strip.lanes, lanes)
                    for v in range(len(slots[0]))
                ]
                for name, dtypes, attrs, constants in strip.widening:
                    rest = [constant(x.array) for x in constants]
                    ys = apply(fn, name, dtypes, attrs, [(y, *rest) for y in ys])
                if not strip.in_pairs:
                    self.multiply(slots, at + i * step, ys)
                for half in (0, 1) if strip.in_pairs else ():
                    pairs = [widened(fn, y, half, strip.byte_kind == "u") for y in ys]
                    self.multiply(slots, at + i * step + half, pairs)

    def multiply(
        self, slots: Sequence[Sequence[LlvmValue]], at: Size, ys: Sequence[LlvmValue]
    ) -> None:
        for a, accumulators in zip(self.a, slots, strict=True):
            x = vectors.load(self.fn, a, self.strip.dtype, at, None)
            for slot, y in zip(accumulators, ys, strict=True):
                self.fn.put(slot, self.added(self.get(slot), x, y))

    def added(self, total: LlvmValue, x: LlvmValue, y: LlvmValue) -> LlvmValue:
        if self.strip.in_pairs:
            return add_pair_products(self.fn, total, x, y)
        if kind := self.strip.byte_kind:
            return add_byte_products(self.fn, total, *((x, y) if kind == "i" else (y, x)))
        return multiply_add(self.fn, self.strip.dtype, x, y, total)
