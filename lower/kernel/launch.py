"""Emits a kernel's loop tree as functions, and the code that launches them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from saturate.ir.expr import Size, Symbol, floor_div, product
from saturate.ir.index import unflatten
from saturate.ir.program import Var
from saturate.ir.types import Tensor
from saturate.lower.emit.builder import LlvmFunction, LlvmValue
from saturate.lower.emit.module import LlvmModule
from saturate.lower.kernel.gemm import ProductEmitter
from saturate.lower.kernel.nests import NestEmitter
from saturate.lower.kernel.packing import PackedWeights, pack_constant
from saturate.lower.loops.looptree import LoopTree, Stage, loop_depth, padded


@dataclass(frozen=True)
class TaskFunction:
    """A function of `task`, `thread`, `scratch`, and then of `arguments`."""

    name: str
    arguments: tuple[Any, ...]  # the memory of values, packed weights and symbols


@dataclass(frozen=True)
class KernelCode:
    tree: LoopTree
    task: TaskFunction
    finish: TaskFunction | None
    thread_bytes: Size
    memos: tuple[Size, ...]  # offsets, in a thread's scratch, of words that must start as -1

    @property
    def scratch_bytes(self) -> Size:
        return (
            self.tree.partial_bytes * self.tree.most_tasks + self.thread_bytes * self.tree.threads
        )


class _RoutineEmitter:
    """Scratch holds each task's partial results, and then each thread's tiles."""

    def __init__(
        self,
        module: LlvmModule,
        tree: LoopTree,
        memory_of: Callable[[Var], Hashable],
        data: Callable[[Var], Tensor | None],
    ) -> None:
        self.tree, self.memory_of, self.data = tree, memory_of, data
        self.fn = fn = LlvmFunction(module)
        self.task, self.thread = (
            fn.variable(fn.parameter("i64"), n) for n in (tree.most_tasks, tree.threads)
        )
        self.arguments: dict[Any, LlvmValue] = {}
        self.partials = fn.offset(fn.parameter("ptr", 0, "noalias"), "i8", 0)
        fn.missing = lambda symbol: self.argument(symbol, "i64")
        self.tiles = LlvmValue(fn.name(), "ptr")  # defined at the end, when its size is known
        self.thread_bytes = tree.tile_bytes
        self.memos: list[Size] = []
        self.tile: Size = 0
        self.stage: Stage

    def argument(self, key: Any, scalar: str) -> LlvmValue:
        if key not in self.arguments:
            self.arguments[key] = self.fn.parameter(scalar, 0, "noalias" if scalar == "ptr" else "")
        return self.arguments[key]

    def packed(self, weights: PackedWeights) -> LlvmValue:
        return self.argument(weights, "ptr")

    def base(self, var: Var) -> LlvmValue:
        buffer = self.stage.buffers.get(var)
        if buffer is None:
            return self.argument(self.memory_of(var), "ptr")
        if buffer.place == "tile":
            return self.fn.offset(self.tiles, "i8", buffer.offset)
        return self.fn.offset(
            self.partials, "i8", self.task * self.tree.partial_bytes + buffer.offset
        )

    def scratch(self, nbytes: Size) -> LlvmValue:
        offset, self.thread_bytes = self.thread_bytes, self.thread_bytes + padded(nbytes)
        return self.fn.offset(self.tiles, "i8", offset)

    def changed(self, sizes: Sequence[Size], depth: int) -> LlvmValue | None:
        """Whether the loops that `sizes` depend on have moved since this thread last came here.

        None if that is so whenever one of the first `depth` loops has moved.
        """
        own = loop_depth(self.tree.loops, sizes)
        return self.moved(own) if own < depth else None

    def moved(self, depth: int) -> LlvmValue:
        fn = self.fn
        self.memos.append(self.thread_bytes)
        memo = self.scratch(8)
        key = fn.index(
            floor_div(self.tile, product(loop.trips for loop in self.tree.loops[depth:]))
        )
        differs = fn.binary("icmp ne", fn.get(memo, "i64"), key)
        fn.put(memo, key)
        return differs

    def run(self, stages: Sequence[Stage]) -> None:
        for self.stage in stages:
            if self.stage.schedule:
                NestEmitter(self.fn, self.stage, self.base).emit()
            else:
                ProductEmitter(self.fn, self.stage, self).emit()

    def tile_loop(self) -> None:
        fn, tree = self.fn, self.tree
        trips = tuple(loop.trips for loop in tree.loops)
        first, end = (floor_div(t * product(trips), tree.tasks) for t in (self.task, self.task + 1))
        count = product(trips) if tree.tasks == 1 else end - first
        for i in fn.loop(count):
            if tree.loops:
                self.tile = fn.variable(fn.index(first + i), product(trips))
            for loop, position in zip(tree.loops, unflatten(self.tile, trips), strict=True):
                fn.atoms[loop.counter] = fn.index(position)
            for stage in tree.stages:
                hoisted = stage.depth < len(tree.loops)
                with fn.when(self.moved(stage.depth)) if hoisted else contextlib.nullcontext():
                    self.run([stage])

    def define(self, attributes: str) -> TaskFunction:
        fn, tree = self.fn, self.tree
        if any(stage.streamed for stage in tree.stages):
            fn.emit(fn.machine.architecture.store_fence)
        fn.emit("ret void")
        # Nothing before it is known to dominate, so the tiles' address gets a prologue of its own.
        body, fn.top.lines, fn.top.known = fn.top.lines, [], {}
        own = fn.offset(
            self.partials,
            "i8",
            tree.partial_bytes * tree.most_tasks + self.thread * self.thread_bytes,
        )
        fn.emit(f"{self.tiles.text} = getelementptr i8, {own}, i64 0")
        fn.top.lines += body
        return TaskFunction(fn.module.define(fn, attributes=attributes), tuple(self.arguments))


def emit_kernel(
    module: LlvmModule,
    tree: LoopTree,
    memory_of: Callable[[Var], Hashable],
    data: Callable[[Var], Tensor | None],
    inline: bool,
) -> KernelCode:
    """Values with the same `memory_of` share a pointer. `data` gives a constant's contents."""
    task = _RoutineEmitter(module, tree, memory_of, data)
    task.run(tree.init)
    task.tile_loop()
    routine, finish = task.define("alwaysinline" if inline else "noinline"), None
    if tree.finish:
        last = _RoutineEmitter(module, tree, memory_of, data)
        last.run(tree.finish)
        finish = last.define("noinline")
    return KernelCode(tree, routine, finish, task.thread_bytes, tuple(task.memos))


def launch(
    fn: LlvmFunction, code: KernelCode, scratch: LlvmValue, pointer: Callable[[Any], LlvmValue]
) -> None:
    tree, zero = code.tree, fn.index(0)

    def argument(x: Any) -> LlvmValue:
        if isinstance(x, PackedWeights):
            return pointer(fn.module.shared(x, lambda: pack_constant(x)))
        return fn.index(x.expr) if isinstance(x, Symbol) else pointer(x)

    def arguments(routine: TaskFunction) -> list[LlvmValue]:
        return [scratch, *map(argument, routine.arguments)]

    for thread in fn.loop(tree.threads if code.memos else 0):
        for memo in code.memos:
            at = tree.partial_bytes * tree.most_tasks + thread * code.thread_bytes + memo
            fn.put(fn.offset(scratch, "i8", at), fn.index(-1))
    args = arguments(code.task)
    if tree.threads == 1:
        for task in fn.loop(tree.tasks):
            fn.call(code.task.name, [fn.index(task), zero, *args])
    else:
        frame = fn.alloca(f"[{len(args)} x i64]")
        for at, x in enumerate(args):
            fn.put(fn.offset(frame, "i64", at), x)
        entry = LlvmValue(_unpacker(fn.module, code.task.name, [x.scalar for x in args]), "ptr")
        fn.in_parallel(entry, frame, fn.index(tree.tasks), fn.index(tree.threads))
    if code.finish:
        fn.call(code.finish.name, [zero, zero, *arguments(code.finish)])


def _unpacker(module: LlvmModule, name: str, types: Sequence[str]) -> str:
    fn = LlvmFunction(module)
    frame, task, thread = fn.parameter("ptr"), fn.parameter("i64"), fn.parameter("i64")
    args = [fn.get(fn.offset(frame, "i64", at), scalar) for at, scalar in enumerate(types)]
    fn.call(name, [task, thread, *args])
    fn.emit("ret void")
    return module.define(fn)
