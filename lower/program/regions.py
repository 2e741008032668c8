"""Emits the steps of a plan, and those of its regions, into the entry function."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from saturate.ir.errors import RangeCheck
from saturate.ir.expr import Size, Symbol, hint, nonnegative, product, variables
from saturate.ir.interpreter import range_check
from saturate.ir.program import Family, Op, OpTable, Var
from saturate.ir.types import Tensor
from saturate.lower.binary import NO_MEMORY
from saturate.lower.draws.emit import drawing_function, scratch_bytes
from saturate.lower.emit.builder import NULL, UNLIKELY, LlvmValue, literal
from saturate.lower.kernel.launch import KernelCode, emit_kernel, launch
from saturate.lower.loops.looptree import NEGLIGIBLE, LoopTree, build_tree
from saturate.lower.program import equal_kernels
from saturate.lower.program.buffers import Liveness, Storage, branch_origins
from saturate.lower.program.each import run_each
from saturate.lower.program.frame import UNSEEN, Frame
from saturate.lower.program.overflow import SizeChecks
from saturate.lower.program.writes import Writes
from saturate.lower.routines.code import FAILED
from saturate.lower.routines.emit import routine_function
from saturate.numpy_loops import LAPACK_ERRORS
from saturate.plan.nests.nest import Nest
from saturate.plan.overwrite import fills_a_box, reads_only_ahead, reads_own_writes
from saturate.plan.plan import INLINE_SECONDS, LONG_PROGRAM, Kernel, Plan, Step
from saturate.plan.scheduling.bandwidth import Surroundings, last_level
from saturate.plan.tracker import FusionGroup

POLL_SECONDS = 1e-3  # of work between two looks for Ctrl-C
# In a long program, unrolling short kernels costs more time than it can save.
LEAN_SECONDS = 2e-4

Memory = Any  # a Storage, or the Tensor of a constant

# `(emitter, op, *the plans of its regions)` emits an op that is no kernel.
STEPS: OpTable[Callable[..., None]] = OpTable("lowering as a step")


class RegionEmitter:
    """Emits the steps of one region. It may overwrite `owned` storage whose values are dead."""

    def __init__(
        self,
        frame: Frame,
        plan: Plan,
        inputs: Sequence[Memory],
        owned: Iterable[Storage] = (),
        looped: bool = False,
        repeats: Size = 1,
        outer: RegionEmitter | None = None,
    ) -> None:
        self.frame, self.fn, self.plan, self.looped = frame, frame.fn, plan, looped
        self.live = Liveness(plan, inputs, owned)
        self.writes = Writes(frame, self.live, repeats)
        self.sizes: SizeChecks = SizeChecks(frame, plan.program, outer.sizes if outer else None)
        self.made: set[Storage] = set()
        self.codes: dict[Hashable, tuple[KernelCode, list[Hashable]]] = {}
        self.footprint = Surroundings(plan.program, self.fn.machine).footprint
        # The argument that each value is written back to.
        self.written = {
            op.operands[1]: op.operands[0] for op in plan.program.ops if op.name == "write_back"
        }

    def run(self, *counters: Symbol) -> list[Memory]:
        self.sizes.learn(*counters)
        steps = self.plan.steps
        failing = [
            at for at, step in enumerate(steps) if isinstance(step, Step) and step.op.may_fail
        ]
        fails_later = self.frame.may_fail
        for self.live.now, step in enumerate(steps):
            self.frame.time += 1
            # Inside a branch, its own steps tell whether one that can fail is still to come.
            ahead = self.live.now + (isinstance(step, Step) and step.op.name == "branch")
            self.frame.may_fail = fails_later or (bool(failing) and ahead <= failing[-1])
            if isinstance(step, Kernel):
                self.kernel(step)
            else:
                STEPS[step.op.name](self, step.op, *step.regions)
            self.frame.time += 1
            for memory in self.memories((*step.operands, *step.results)):
                if isinstance(memory, Storage):
                    memory.touch(self.frame.time)
        self.frame.may_fail = fails_later
        return self.memories(self.plan.program.outputs)

    def write_back(self, values: Mapping[Var, Var]) -> None:
        """Leave each value in its argument. Of an updated copy, only the updates are stored."""
        whole, partial = {}, []
        for var, value in values.items():
            source, target = self.memories([value, var])
            parts = self.writes.parts_to_commit(value, target.argument)
            if parts is None or any(source.may_be(t) for t in self.memories(values)):
                whole[var] = value
            else:
                partial += [(target, source, var.type, part) for part in parts]
        self.deliver(self.memories(whole.values()), self.memories(whole), ())
        for copy in partial:
            self.frame.copy_part(*copy)

    def memories(self, variables: Iterable[Var]) -> list[Memory]:
        return [self.live.storage[var] for var in variables]

    def new(self, var: Var) -> Storage:
        storage = self.frame.allocate(var.type)
        self.made.add(storage)
        return self.own(var, storage)

    def own(self, var: Var, storage: Storage) -> Storage:
        self.live.owned.add(storage)
        self.live.assign(var, storage)
        return storage

    def take(self, result: Var, var: Var, operands: Sequence[Var]) -> Storage:
        """Storage for `result` that starts as `var`: its own if it is dead, or else a copy."""
        source = self.live.storage[var]
        if var.type.shape and self.live.can_take(var, operands):
            return self.own(result, source)
        self.frame.copy(self.new(result), source)
        return self.live.storage[result]

    def is_movable(self, memory: Memory) -> bool:
        return memory in self.made and memory.temporary

    def scalar(self, memory: Memory, scalar: str) -> LlvmValue:
        value = self.fn.get(self.frame.pointer(memory), "i8" if scalar == "i1" else scalar)
        return self.fn.binary("icmp ne", value, literal(0, "i8")) if scalar == "i1" else value

    @functools.cached_property
    def negligible_seconds(self) -> float:
        """The kernels shorter than this take next to none of the region's time together."""
        times = sorted(step.seconds for step in self.plan.steps if isinstance(step, Kernel))
        spent = zip(times, itertools.accumulate(times), strict=True)
        most = NEGLIGIBLE * sum(times)
        return next((own for own, total in spent if total > most), 0.0)

    def kernel(self, kernel: Kernel) -> None:
        pattern = kernel.pattern
        for nest in pattern.nests:
            if nest.op.result in pattern.roots:
                self.place_root(pattern, nest)
        lean = len(self.plan.program.ops) > LONG_PROGRAM and kernel.seconds < LEAN_SECONDS
        lean |= kernel.seconds < self.negligible_seconds
        streamed = self.streamed(kernel)
        if not (self.frame.written or self.looped or streamed):
            signature, memories = equal_kernels.signature(kernel, self.live.storage.__getitem__)
            if (key := (signature, lean)) not in self.codes:
                tree = build_tree(kernel, self.fn.machine, None, lean)
                self.codes[key] = self.code(tree, not pattern.space and not tree.loops), memories
            self.start(equal_kernels.moved(*self.codes[key], memories))
            return
        tree = build_tree(kernel, self.fn.machine, streamed, lean, self.looped)
        if not self.looped or isinstance(tree.tasks, int):
            short = not pattern.space or self.looped and kernel.seconds < INLINE_SECONDS
            self.launch(kernel, tree, inline=short and not tree.loops)
            return
        # The sizes change from trip to trip, and most trips may be far too small for tiles.
        tiles = product(loop.trips for loop in tree.loops)
        with self.fn.provided(1 - tiles):
            self.launch(kernel, build_tree(kernel.untiled(), self.fn.machine), inline=True)
        with self.fn.provided(tiles - 2):
            self.launch(kernel, tree, inline=False)

    def launch(self, kernel: Kernel, tree: LoopTree, inline: bool) -> None:
        self.start(self.code(self.writes.guarded(kernel, tree), inline))

    def code(self, tree: LoopTree, inline: bool) -> KernelCode:
        def memory_of(var: Var) -> Memory:
            return self.frame.logs.get(var) or self.live.storage[var]

        return emit_kernel(self.fn.module, tree, memory_of, self.data, inline)

    def start(self, code: KernelCode) -> None:
        scratch = (
            self.frame.temporary(code.scratch_bytes).pointer if code.scratch_bytes != 0 else NULL
        )
        launch(self.fn, code, scratch, self.frame.pointer)

    def streamed(self, kernel: Kernel) -> dict[Var, Size]:
        """Large results that would only push the program's inputs out of the last cache, each with
        the bytes by which it is large enough. The footprint is taken to grow as the result does."""
        machine, found = self.fn.machine, {}
        for var in () if self.looped else kernel.results:
            if var not in self.plan.program.outputs or self.live.storage[var] not in self.made:
                continue
            share = hint(var.type.nbytes) / max(self.footprint, 1)
            excess = var.type.nbytes - max(4 * machine.l2 + 1, int(share * last_level(machine)))
            if not nonnegative(-1 - excess) and all(var not in s.operands for s in self.plan.steps):
                found[var] = excess
        return found

    def data(self, var: Var) -> Tensor | None:
        memory = self.live.storage.get(var)
        return memory if isinstance(memory, Tensor) else None

    def place_root(self, pattern: FusionGroup, nest: Nest) -> None:
        op, live = nest.op, self.live
        base = op.overwritten[0] if op.overwritten else self.written.get(op.result)
        storage = live.storage[base] if base else None
        if storage is not None and live.is_free(storage):
            names = live.live_names(storage)
            if op.overwritten:
                safe = not reads_own_writes(pattern.nests, nest, names, bool(pattern.blocks))
            else:
                # A whole new array is cheaper to copy at the end than to keep undoable.
                safe = not self.frame.may_fail and reads_only_ahead(pattern, nest, names)
            if safe:
                live.assign(op.result, storage)
                return
        target = self.new(op.result)
        if storage is None or not op.overwritten:
            return
        if box := fills_a_box(op):
            self.frame.copy_around(target, storage, op.result.type, box)
        else:
            self.frame.copy(target, storage)

    @STEPS.register(Family.HOST)
    def _call_python(self, op: Op) -> None:
        self.frame.host(op, [*self.memories(op.operands), *map(self.new, op.results)])

    @STEPS.register(Family.ROUTINE)
    def _routine(self, op: Op) -> None:
        fn, frame, step = self.fn, self.frame, self.plan.steps[self.live.now]
        assert isinstance(step, Step)
        name, symbols, nbytes = routine_function(fn.module, step)
        arrays = [*self.memories(op.operands), *map(self.new, op.results)]
        args = [NULL if nbytes == 0 else frame.temporary(nbytes).pointer]
        args += [*map(frame.pointer, arrays), *(fn.index(symbol.expr) for symbol in symbols)]
        status = fn.here(f"call i64 {name}({', '.join(map(str, args))})", "i64")
        if op.has_effect:
            failed = fn.binary("icmp eq", status, fn.index(FAILED))
            message = LAPACK_ERRORS[op.attrs["name"]]
            frame.check(RangeCheck("LinAlgError", message, op.source), failed, status)
        elif op.may_fail:
            with frame.failing(fn.binary("icmp ne", status, fn.index(0)), NO_MEMORY):
                pass

    @STEPS.register("constant")
    def _constant(self, op: Op) -> None:
        self.live.assign(op.result, op.attrs["value"])

    @STEPS.register("empty")
    def _empty(self, op: Op) -> None:
        self.new(op.result)

    @STEPS.register("view")
    def _view(self, op: Op) -> None:
        self.live.assign(op.result, self.live.storage[op.operands[0]])

    @STEPS.register("write_back")
    def _write_back(self, op: Op) -> None:
        """Made by the entry function, after the last step."""

    @STEPS.register("hand_back")
    def _hand_back(self, op: Op) -> None:
        """Made by the entry function, once nothing else can fail."""
        self.frame.states.append(self.memories(op.operands))

    @STEPS.register("draw")
    def _draw(self, op: Op) -> None:
        fn, frame, drawn = self.fn, self.frame, op.results[-1]
        pairs = zip(op.results, op.overwritten, strict=False)
        states = [frame.pointer(self.take(new, old, op.operands)) for new, old in pairs]
        scratch = NULL if scratch_bytes(op) == 0 else frame.temporary(scratch_bytes(op)).pointer
        args = [*states, NULL][:2] + [frame.pointer(self.new(drawn)), fn.index(drawn.type.size)]
        args += [scratch, fn.index(op.attrs["total"])]
        for var in op.operands[len(states) :]:
            args += [frame.pointer(self.live.storage[var]), fn.index(var.type.size)]
        fn.call(drawing_function(fn.module, op, self.looped), args)

    @STEPS.register("bind")
    def _bind(self, op: Op) -> None:
        fn, symbol = self.fn, op.attrs["symbol"]
        value = self.scalar(self.live.storage[op.operands[0]], "i64")
        ends = [
            (test, end)
            for test, end in (("slt", symbol.low), ("sgt", symbol.high))
            if end is not None
        ]
        failed = literal(False, "i1")
        for test, end in ends:
            failed = fn.binary("or", failed, fn.binary(f"icmp {test}", value, fn.index(end)))
        if ends:
            self.frame.check(range_check(op), failed, value)
        fn.atoms[symbol] = value
        self.sizes.learn(symbol)

    @STEPS.register("redo")
    def _redo(self, op: Op) -> None:
        failed, _, *others = self.memories(op.operands)
        result = self.take(op.result, op.operands[1], op.operands)
        if result.argument:
            result.argument.private = True
        with self.fn.when(self.scalar(failed, "i1"), UNLIKELY):
            self.frame.host(op, [failed, result, *others, result])

    @STEPS.register("branch")
    def _branch(self, op: Op, *arms: Plan) -> None:
        condition, *inputs = self.memories(op.operands)
        results: list[Storage] = []
        dead = [memory for memory in inputs if self.live.is_free(memory)]
        for result, at in zip(op.results, branch_origins(op.regions), strict=True):
            origin: Memory = None if at is None else inputs[at]
            reused = result.type.shape and origin in dead and origin not in results
            results.append(self.own(result, origin) if reused else self.new(result))
        taken = self.scalar(condition, "i1")
        for arm, test in zip(
            arms, (taken, self.fn.binary("xor", taken, literal(True, "i1"))), strict=True
        ):
            with self.fn.when(test):
                region = RegionEmitter(
                    self.frame, arm, inputs, dead, self.looped, self.writes.repeats, self
                )
                region.deliver(region.run(), results, [r for r in results if r not in inputs])

    def deliver(
        self, sources: Sequence[Memory], targets: Sequence[Storage], unused: Sequence[Storage]
    ) -> None:
        """Leave each source in its target, all at once. Nothing has read the `unused` targets."""
        copies = []
        for source, target in zip(sources, targets, strict=True):
            if source is target:
                continue
            if self.is_movable(source) and target in unused:
                source.place(target)
                continue
            if isinstance(source, Storage) and any(
                source.may_be(t) for t in targets if t is not target and t not in unused
            ):
                kept = self.frame.temporary(target.nbytes)
                self.frame.copy(kept, source)
                source = kept
            copies.append((target, source))
        for target, source in copies:
            self.frame.copy(target, source)

    @STEPS.register("each")
    def _each(self, op: Op, body: Plan) -> None:
        step = self.plan.steps[self.live.now]
        assert isinstance(step, Step)

        def trip(frame: Frame, inputs: list[Memory], targets: list[Storage]) -> None:
            region = RegionEmitter(frame, body, inputs, (), True, 1, self)
            region.deliver(region.run(op.attrs["counter"]), targets, targets)

        run_each(
            self.frame, step, self.memories(op.operands), list(map(self.new, op.results)), trip
        )

    @STEPS.register("loop")
    def _loop(self, op: Op, body: Plan) -> None:
        """Runs of trips, with a look for Ctrl-C after each whole one and none inside it."""
        fn, count = self.fn, op.attrs["count"]
        carried = _Carried(self, op)
        go, trip = self.scalar(self.live.storage[op.operands[0]], "i1"), fn.alloca("i64")
        fn.put(trip, fn.index(0))
        limit = fn.index(1 << 62 if count is None else count)
        last = next((o for o in body.program.ops if body.program.outputs[0] in o.results), None)
        counted = count is not None and last and last.name == "constant"
        trips = count if counted and variables(count) <= self.frame.given else 1
        outer_start = self.frame.loop_start
        self.frame.loop_start = self.frame.time if outer_start is None else outer_start
        run = max(1, int(POLL_SECONDS / max(body.seconds, 1e-9)))

        def until(end: LlvmValue) -> AbstractContextManager[str]:
            return fn.repeated(lambda: fn.binary("icmp slt", fn.get(trip, "i64"), end))

        def one_trip(done: str) -> None:
            i = fn.atoms[op.attrs["counter"]] = fn.get(trip, "i64")
            inputs = carried.enter()
            captured = self.memories(op.operands[1 + len(inputs) :])
            region = RegionEmitter(
                self.frame,
                body,
                [*inputs, *captured],
                inputs,
                True,
                self.writes.repeats * trips,
                self,
            )
            condition, *outputs = region.run(op.attrs["counter"])
            again = self.scalar(condition, "i1")
            carried.advance(region, inputs, outputs)
            fn.put(trip, fn.binary("add nuw nsw", i, fn.index(1)))
            fn.leave_unless(again, done)  # its only use, so LLVM can branch on each comparison

        with fn.when(go), until(limit) as done:
            if isinstance(count, int) and count <= 8 * run:
                one_trip(done)
            else:
                pause = fn.binary("add nuw nsw", fn.get(trip, "i64"), fn.index(run))
                with until(pause if count is None else fn.intrinsic("smin", pause, limit)):
                    one_trip(done)
                with fn.when(fn.binary("icmp eq", fn.get(trip, "i64"), pause), UNLIKELY):
                    self.frame.runtime("interrupted", "i32", attributes=UNSEEN)
        self.frame.loop_start = outer_start
        carried.leave()


class _Carried:
    """The values that a loop carries. An array is updated in place, or swaps with a spare."""

    def __init__(self, outer: RegionEmitter, op: Op) -> None:
        self.outer, self.op, self.frame, self.fn = outer, op, outer.frame, outer.fn
        pairs = zip(op.results, op.operands[1:], strict=False)
        self.first = [outer.take(result, var, op.operands) for result, var in pairs]
        self.arrays = [at for at, var in enumerate(op.results) if var.type.shape]
        self.spares = {at: self.frame.temporary(self.first[at].nbytes) for at in self.arrays}
        self.slots: dict[Storage, LlvmValue] = {}
        for storage in (*(self.first[at] for at in self.arrays), *self.spares.values()):
            self.slots[storage] = self.fn.alloca("ptr")
            self.fn.put(self.slots[storage], storage.pointer)
        self.pool: list[Storage] = []

    def load_into(self, storage: Storage, holder: Storage) -> Storage:
        storage.temporary = False
        storage.receive(holder.holds)
        storage.definition = f"{storage.pointer.text} = load ptr, {self.slots[holder]}"
        return storage

    def enter(self) -> list[Storage]:
        inputs = list(self.first)
        for at in self.arrays:
            inputs[at] = self.load_into(self.frame.late(inputs[at].nbytes), inputs[at])
            inputs[at].argument = self.first[at].argument
        return inputs

    def advance(self, body: RegionEmitter, inputs: list[Storage], outputs: list[Memory]) -> None:
        fn, frame = self.fn, self.frame
        moved = [at for at in self.arrays if outputs[at] is not inputs[at]]
        for at in self.arrays:
            if isinstance(outputs[at], Storage):
                self.first[at].receive(outputs[at].holds.mix())
            if at in moved and (argument := self.first[at].argument):
                argument.private = True  # its memory becomes a spare, which is overwritten whole
        following: dict[Storage, LlvmValue] = {}
        left, spent = {inputs[at]: at for at in moved}, []
        for at in moved:
            source = outputs[at]
            if source in left and source.nbytes == inputs[at].nbytes:
                del left[source]
            else:
                spent.append(self.spares[at])
                if body.is_movable(source):
                    self.load_into(source, spent[-1])
                else:
                    source = self.load_into(frame.late(inputs[at].nbytes), spent[-1])
                    frame.copy(source, outputs[at])
            following[self.first[at]] = source.pointer
        for spare in spent:
            free = next(storage for storage in left if storage.nbytes == spare.nbytes)
            following[spare] = free.pointer
            del left[free]
        scalars = [
            at
            for at in range(len(inputs))
            if at not in self.arrays and outputs[at] is not inputs[at]
        ]
        held = [frame.allocate(self.op.results[at].type) for at in scalars]
        for at, storage in zip(scalars, held, strict=True):
            frame.copy(storage, outputs[at])
        for at, storage in zip(scalars, held, strict=True):
            frame.copy(inputs[at], storage)
        for holder, pointer in following.items():
            fn.put(self.slots[holder], pointer)
        self.pool = list(following)

    def leave(self) -> None:
        self.frame.time += 1
        for spare in self.spares.values():
            if spare not in self.pool:
                spare.place(Storage(NULL, 0))
        for holder in self.pool:
            holder.touch(self.frame.time)
            self.outer.live.owned.discard(holder)
        for result, first in zip(self.op.results, self.first, strict=True):
            if first in self.pool:
                storage = self.load_into(self.frame.late(first.nbytes), first)
                storage.parts = [holder for holder in self.pool if holder.nbytes == first.nbytes]
                self.outer.own(result, storage)
