"""The memory and run-time services of a plan's one entry function."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from saturate.ir.errors import RangeCheck
from saturate.ir.expr import Size, Symbol, maximum, substitute, variables
from saturate.ir.index import IndexMap, Shape, axes, flatten, row_major
from saturate.ir.program import Op, Var
from saturate.ir.types import Tensor, Type
from saturate.lower.binary import DRAWN_MEANWHILE, HOST_ERROR, NO_MEMORY
from saturate.lower.emit.builder import (
    NULL,
    UNLIKELY,
    LlvmFunction,
    LlvmValue,
    literal,
    memory_type,
)
from saturate.lower.emit.module import LlvmModule
from saturate.lower.kernel.undo import LOG_FULL, Protection
from saturate.lower.loops.arguments import Argument
from saturate.lower.program.buffers import Storage, arena_offsets, slot_numbers
from saturate.plan.nests.addresses import stride
from saturate.plan.nests.nest import axis_atoms

# In the frame of an `each`, the number of the slot before those of this thread.
FIRST_SLOT = Symbol("@slot")
UNSEEN = "memory(inaccessiblemem: readwrite)"  # of a function that touches none of our arrays


class Frame:
    """The body is a function of every array, so that LLVM knows that they do not overlap."""

    def __init__(self, module: LlvmModule, given: Iterable[Symbol]) -> None:
        self.given = frozenset(given)  # by the arguments' shapes
        self.fn = fn = LlvmFunction(module)
        self.sizes, self.call, self.arena = (fn.parameter("ptr", 0, "noalias") for _ in range(3))
        self.arrays: list[tuple[str, int]] = []  # what each further parameter is
        self.constants: dict[Tensor, Storage] = {}
        self.temporaries: list[Storage] = []
        self.symbols: dict[Symbol, int] = {s: at for at, s in enumerate(sorted(self.given))}
        self.checks: list[RangeCheck] = []
        self.host_ops: list[Op] = []
        self.states: list[list[Storage | Tensor]] = []  # of generators: as loaded, and at the end
        self.time = 0
        self.written: list[Argument] = []
        self.logs: dict[Var, Storage] = {}
        self.may_fail = False  # whether a step that can fail is still to come
        self.loop_start: int | None = None  # the time of the outermost loop that is open
        self.last_size_check = 0
        self.arena_bytes = self.slots = 0
        self.lent_slots = 0  # to the threads of an `each`. They come first, after the arena's.
        self.failed_value = Storage(LlvmValue(fn.name(), "ptr"), 8)
        fn.emit(self.failed_value)
        fn.missing = self._argument_size
        self._first_slot = fn.index(FIRST_SLOT.expr if FIRST_SLOT in self.given else 0)

    def size_slot(self, symbol: Symbol) -> LlvmValue:
        return self.fn.offset(self.sizes, "i64", self.symbols.setdefault(symbol, len(self.symbols)))

    def _argument_size(self, symbol: Symbol) -> LlvmValue:
        self.fn.atoms[symbol] = self.fn.pure(f"load i64, {self.size_slot(symbol)}", "i64", 0)
        return self.fn.atoms[symbol]

    def array(self, kind: str, number: int, nbytes: Size) -> Storage:
        self.arrays.append((kind, number))
        return Storage(self.fn.parameter("ptr", 0, "noalias"), nbytes)

    def mark_written(self, number: int, var: Var, storage: Storage) -> None:
        storage.argument = argument = Argument(number, var, Var(var.type, "log"))
        argument.private = not var.type.shape  # scalars are joined in ways that are not followed
        self.written.append(argument)
        self.logs[argument.log] = self.array("log", number, 0)

    def stores_to(self, argument: Argument, logged: bool) -> None:
        argument.stores += 1
        argument.logged |= logged
        if not logged and argument.exposed is None:
            argument.exposed = self.time if self.loop_start is None else self.loop_start

    def _reserved_after_writes(self) -> list[Storage]:
        """The temporaries whose memory is asked for after a store that cannot be undone."""
        return [
            block
            for block in self.temporaries
            if block.temporary and block.static_bytes is None and self._is_exposed(block.start)
        ]

    def _is_exposed(self, time: int) -> bool:
        return any(
            a.exposed is not None and a.exposed < time and not a.private for a in self.written
        )

    @property
    def may_lack_memory_after_writes(self) -> bool:
        """Sizes that the arguments give do not count: that memory is reserved beforehand."""
        return self._is_exposed(self.last_size_check) or any(
            not variables(block.nbytes) <= self.given for block in self._reserved_after_writes()
        )

    def constant(self, tensor: Tensor) -> Storage:
        if tensor not in self.constants:
            self.constants[tensor] = self.array("constant", len(self.constants), tensor.type.nbytes)
        return self.constants[tensor]

    def pointer(self, memory: Storage | Tensor) -> LlvmValue:
        """A constant is passed to the program only if some code asks for it."""
        storage = self.constant(memory) if isinstance(memory, Tensor) else memory
        storage.touch(self.time)
        return storage.pointer

    def late(self, nbytes: Size) -> Storage:
        """A pointer that is defined here, by text that is settled later."""
        storage = Storage(
            LlvmValue(self.fn.name(), "ptr", 0, self.fn.scope), nbytes, self.time, self.time
        )
        self.fn.emit(storage)
        return storage

    def temporary(self, nbytes: Size) -> Storage:
        size = self.fn.index(maximum(nbytes, 0))
        storage = self.late(nbytes)
        storage.temporary, storage.size = True, size
        self.temporaries.append(storage)
        return storage

    def allocate(self, type: Type) -> Storage:
        """Scalars live on the stack, from where LLVM moves them to registers."""
        if type.shape:
            return self.temporary(type.nbytes)
        count = 1 + (type.dtype.kind == "c")
        slot = self.fn.alloca(f"[{count} x {memory_type(type.dtype)}]")
        return Storage(slot, type.nbytes, is_scalar=True)

    def copy(
        self, to: Storage, source: Storage | Tensor, start: Size = 0, nbytes: Size | None = None
    ) -> None:
        if isinstance(source, Storage):
            to.receive(source.holds.mix())
        if argument := to.argument:
            unwritten = isinstance(source, Storage) and argument in source.holds.mixed
            argument.private |= unwritten or self.may_fail
            self.stores_to(argument, logged=False)
        self._move(to, source, start, to.nbytes if nbytes is None else nbytes)

    def copy_part(self, to: Storage, source: Storage, type: Type, part: IndexMap) -> None:
        """Copy the elements that an index map reaches."""
        at, over = flatten(part.index, type.shape), list(axis_atoms(axes(part.shape)))
        run: Size = 1
        if over and stride(at, over[-1]) == 1:
            at, run = substitute(at, {over[-1]: 0}), over.pop().extent

        def walk(at: Size, depth: int) -> None:
            if depth == len(over):
                self._move(to, source, at * type.dtype.itemsize, run * type.dtype.itemsize)
                return
            for i in self.fn.loop(over[depth].extent):
                walk(substitute(at, {over[depth]: i}), depth + 1)

        if 0 not in part.shape:
            with self.fn.provided(*(n - 1 for n in part.shape)):
                walk(at, 0)

    def _move(self, to: Storage, source: Storage | Tensor, start: Size, size: Size) -> None:
        fn = self.fn
        if size != 0:
            ends = [fn.offset(self.pointer(x), "i8", start) for x in (to, source)]
            args = [*ends, fn.index(maximum(size, 0)), literal(False, "i1")]
            fn.emit(fn.declared("void", "llvm.memmove.p0.p0.i64", args))

    def copy_around(
        self, to: Storage, source: Storage | Tensor, type: Type, box: Sequence[tuple[Size, Size]]
    ) -> None:
        """Copy all but a box, which is given by its start and extent along each axis."""
        strides: Shape = tuple(s * type.dtype.itemsize for s in row_major(type.shape))

        def walk(axis: int, at: Size) -> None:
            (start, extent), n, step = box[axis], type.shape[axis], strides[axis]
            self.copy(to, source, at, start * step)
            self.copy(to, source, at + (start + extent) * step, (n - start - extent) * step)
            if any(
                part != (0, n) for part, n in list(zip(box, type.shape, strict=True))[axis + 1 :]
            ):
                for i in self.fn.loop(extent):
                    walk(axis + 1, at + (start + i) * step)

        with self.fn.provided(*(extent - 1 for _, extent in box)):
            walk(0, 0)
        for _, extent in box:  # the start of an empty box may lie anywhere
            if not isinstance(extent, int) or not extent:
                with self.fn.provided(-extent):
                    self.copy(to, source)

    @contextlib.contextmanager
    def failing(self, condition: LlvmValue, status: int) -> Iterator[None]:
        with self.fn.when(condition, UNLIKELY):
            yield
            self.fn.emit(f"ret i32 {status}\n{self.fn.label()}:")

    def check(self, error: RangeCheck, failed: LlvmValue, value: LlvmValue) -> None:
        self.checks.append(error)
        with self.failing(failed, len(self.checks)):
            self.fn.put(self.failed_value.pointer, value)

    def runtime(self, name: str, result: str, *args: LlvmValue, attributes: str = "") -> LlvmValue:
        """Call the runtime, and return if that raised."""
        fn = self.fn
        value = fn.here(
            fn.declared(result, f"saturate_{name}", [self.call, *args], attributes), result
        )
        failed = (
            fn.binary("icmp eq", value, NULL)
            if result == "ptr"
            else fn.binary("icmp ne", value, literal(0, result))
        )
        with self.failing(failed, HOST_ERROR):
            return value

    def publish(self, symbols: Iterable[Symbol]) -> None:
        for symbol in sorted(symbols):
            self.fn.put(self.size_slot(symbol), self.fn.index(symbol.expr))

    def host(self, op: Op, memories: Sequence[Storage | Tensor]) -> None:
        fn = self.fn
        self.publish(op.symbols)
        pointers = fn.alloca(f"[{len(memories)} x ptr]")
        for at, memory in enumerate(memories):
            fn.put(fn.offset(pointers, "ptr", at), self.pointer(memory))
        self.runtime("host", "i32", fn.index(len(self.host_ops)), pointers, self.sizes)
        self.host_ops.append(op)

    def hand_back(self) -> None:
        """Leave the final states in their generators, or fail if one has been used meanwhile."""
        fn = self.fn
        pointers = fn.alloca(f"[{2 * len(self.states)} x ptr]")
        for at, memory in enumerate(memory for pair in self.states for memory in pair):
            fn.put(fn.offset(pointers, "ptr", at), self.pointer(memory))
        args = [self.call, fn.index(len(self.states)), pointers]
        status = fn.here(fn.declared("i32", "saturate_hand_back", args), "i32")
        with self.failing(fn.binary("icmp ne", status, literal(0, "i32")), DRAWN_MEANWHILE):
            pass

    def finish(self, inputs: int) -> str:
        """The text of `@run`."""
        body, early = self.define()
        return self._run(body, inputs, early)

    def define(self) -> tuple[str, list[tuple[int, Size]]]:
        """Place the temporaries. Gives the function's name, and the slots to reserve before it."""
        fn = self.fn
        after_sizes = f"getelementptr i64, {self.sizes}, i64 {len(self.symbols)}"
        self.failed_value.definition = f"{self.failed_value.pointer.text} = {after_sizes}"
        blocks = [block for block in self.temporaries if block.temporary]
        offsets, self.arena_bytes = arena_offsets([b for b in blocks if b.static_bytes is not None])
        slots = slot_numbers([b for b in blocks if b.static_bytes is None])
        for block, offset in offsets.items():
            block.definition = (
                f"{block.pointer.text} = getelementptr i8, {self.arena}, i64 {offset}"
            )
        slots = {block: slot + self.lent_slots for block, slot in slots.items()}
        early = {
            (slots[block], block.nbytes): None
            for block in self._reserved_after_writes()
            if variables(block.nbytes) <= self.given
        }
        for block, slot in slots.items():
            number = LlvmValue(fn.name(), "i64")
            reserve = _reserve(fn, block.pointer, self.call, number, str(block.size))
            block.definition = f"{number.text} = add {self._first_slot}, {slot}\n{reserve}"
        self.slots = max(slots.values(), default=self.lent_slots) + 1
        fn.emit("ret i32 0")
        return fn.module.define(fn, "i32", "noinline"), list(early)

    def _run(self, body: str, inputs: int, early: Iterable[tuple[int, Size]]) -> str:
        run = LlvmFunction(self.fn.module)
        arrays, sizes, call = (run.parameter("ptr") for _ in range(3))
        for symbol in sorted(self.given):
            run.atoms[symbol] = run.get(run.offset(sizes, "i64", self.symbols[symbol]), "i64")

        def reserve(slot: int, size: LlvmValue) -> LlvmValue:
            pointer = LlvmValue(run.name(), "ptr", 0, run.scope)
            run.emit(_reserve(run, pointer, call, run.index(slot), str(size)))
            return pointer

        # More than any machine has is refused, where a larger number would wrap around.
        arena = reserve(0, run.index(min(self.arena_bytes, 1 << 62))) if self.arena_bytes else NULL
        for slot, nbytes in early:  # a slot only grows, so asking for these again cannot fail
            reserve(slot, run.index(maximum(nbytes, 0)))
        first = {"input": 0, "constant": inputs, "output": inputs + len(self.constants)}
        args = {
            (kind, k): run.get(run.offset(arrays, "ptr", first[kind] + k), "ptr")
            if kind in first
            else NULL
            for kind, k in self.arrays
        }
        # A full log makes the program start again, which would repeat an effect.
        once = any(op.definition.effect for op in self.host_ops)
        protections = []
        for argument in self.written:
            argument.private |= argument.logged and once
            if argument.private or argument.logged:
                protections.append(Protection(run, argument, args["input", argument.number]))
        with run.repeated(lambda: literal(True, "i1")):
            for protection in protections:
                k, scratch = protection.argument.number, reserve(self.slots, protection.choose())
                args["input", k], args["log", k] = protection.begin(scratch)
                self.slots += 1
            listed = ", ".join(map(str, [sizes, call, arena, *args.values()]))
            status = run.here(f"call i32 {body}({listed})", "i32")
            for protection in protections:
                protection.end(status)
            with run.when(run.binary("icmp sgt", status, literal(LOG_FULL, "i32"))):
                run.emit(f"ret {status}\n{run.label()}:")
        run.emit("unreachable")
        return f"define i32 @run({', '.join(run.parameters)}) nounwind {run.body()}"


def _reserve(
    fn: LlvmFunction, pointer: LlvmValue, call: LlvmValue, slot: LlvmValue, size: str
) -> str:
    fn.module.declarations["declare noalias ptr @saturate_scratch(ptr, i64, i64)"] = None
    missing, failed, got = fn.name(), fn.label(), fn.label()
    return (
        f"{pointer.text} = call ptr @saturate_scratch({call}, {slot}, {size})\n"
        f"{missing} = icmp eq {pointer}, null\n"
        f"br i1 {missing}, label %{failed}, label %{got}{UNLIKELY}\n"
        f"{failed}:\nret i32 {NO_MEMORY}\n{got}:"
    )
