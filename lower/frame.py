"""The memory and run-time services of a plan's one entry function."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from saturate.ir.expr import Size, Symbol, maximum
from saturate.ir.index import Shape, row_major
from saturate.ir.program import Op
from saturate.ir.types import Tensor, Type
from saturate.lower.binary import HOST_ERROR, NO_MEMORY
from saturate.lower.buffers import Storage, arena_offsets, slot_numbers
from saturate.lower.llvm import UNLIKELY, Function, Module, Operand, literal, memory_type

NULL = Operand("null", "ptr")


class Frame:
    """The body is a function of every array, so that LLVM knows that they do not overlap."""

    def __init__(self, module: Module) -> None:
        self.fn = fn = Function(module)
        self.sizes, self.call, self.arena = (fn.parameter("ptr", 0, "noalias") for _ in range(3))
        self.arrays: list[tuple[str, int]] = []  # what each further parameter is
        self.constants: dict[Tensor, Storage] = {}
        self.temporaries: list[Storage] = []
        self.symbols: dict[Symbol, int] = {}
        self.checks: list[Op] = []
        self.host_ops: list[Op] = []
        self.time = 0
        self.arena_bytes = self.slots = 0
        self._failed_value = Storage(Operand(fn.name(), "ptr"), 8)
        fn.emit(self._failed_value)
        fn.missing = self._argument_size

    def _size_slot(self, symbol: Symbol) -> Operand:
        return self.fn.offset(self.sizes, "i64", self.symbols.setdefault(symbol, len(self.symbols)))

    def _argument_size(self, symbol: Symbol) -> Operand:
        self.fn.atoms[symbol] = self.fn.pure(f"load i64, {self._size_slot(symbol)}", "i64", 0)
        return self.fn.atoms[symbol]

    def array(self, kind: str, number: int, nbytes: Size) -> Storage:
        self.arrays.append((kind, number))
        return Storage(self.fn.parameter("ptr", 0, "noalias"), nbytes)

    def constant(self, tensor: Tensor) -> Storage:
        if tensor not in self.constants:
            self.constants[tensor] = self.array("constant", len(self.constants), tensor.type.nbytes)
        return self.constants[tensor]

    def pointer(self, memory: Storage | Tensor) -> Operand:
        """A constant is passed to the program only if some code asks for it."""
        storage = self.constant(memory) if isinstance(memory, Tensor) else memory
        storage.touch(self.time)
        return storage.pointer

    def late(self, nbytes: Size) -> Storage:
        """A pointer that is defined here, by text that is settled later."""
        storage = Storage(
            Operand(self.fn.name(), "ptr", 0, self.fn.scope), nbytes, self.time, self.time
        )
        self.fn.emit(storage)
        return storage

    def temporary(self, nbytes: Size) -> Storage:
        size = self.fn.index(maximum(nbytes, 0))
        storage = self.late(nbytes)
        storage.temporary, storage.definition = True, str(size)
        self.temporaries.append(storage)
        return storage

    def allocate(self, type: Type) -> Storage:
        """Scalars live on the stack, from where LLVM moves them to registers."""
        if type.shape:
            return self.temporary(type.nbytes)
        count = 1 + (type.dtype.kind == "c")
        return Storage(self.fn.alloca(f"[{count} x {memory_type(type.dtype)}]"), type.nbytes)

    def copy(
        self, to: Storage, source: Storage | Tensor, start: Size = 0, nbytes: Size | None = None
    ) -> None:
        fn, size = self.fn, to.nbytes if nbytes is None else nbytes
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
    def failing(self, condition: Operand, status: int) -> Iterator[None]:
        with self.fn.when(condition, UNLIKELY):
            yield
            self.fn.emit(f"ret i32 {status}\n{self.fn.label()}:")

    def check(self, op: Op, failed: Operand, value: Operand) -> None:
        self.checks.append(op)
        with self.failing(failed, len(self.checks)):
            self.fn.put(self._failed_value.pointer, value)

    def runtime(self, name: str, result: str, *args: Operand, attributes: str = "") -> Operand:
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
            self.fn.put(self._size_slot(symbol), self.fn.index(symbol.expr))

    def host(self, op: Op, memories: Sequence[Storage | Tensor]) -> None:
        fn = self.fn
        self.publish(op.symbols)
        pointers = fn.alloca(f"[{len(memories)} x ptr]")
        for at, memory in enumerate(memories):
            fn.put(fn.offset(pointers, "ptr", at), self.pointer(memory))
        self.runtime("host", "i32", fn.index(len(self.host_ops)), pointers, self.sizes)
        self.host_ops.append(op)

    def finish(self, inputs: int) -> str:
        """Place the temporaries, and give the text of `@run`."""
        fn = self.fn
        fn.emit("ret i32 0")
        after_sizes = f"getelementptr i64, {self.sizes}, i64 {len(self.symbols)}"
        self._failed_value.definition = f"{self._failed_value.pointer.text} = {after_sizes}"
        blocks = [block for block in self.temporaries if block.temporary]
        offsets, self.arena_bytes = arena_offsets([b for b in blocks if b.static_bytes is not None])
        slots = slot_numbers([b for b in blocks if b.static_bytes is None])
        for block, offset in offsets.items():
            block.definition = (
                f"{block.pointer.text} = getelementptr i8, {self.arena}, i64 {offset}"
            )
        for block, slot in slots.items():
            block.definition = _reserve(fn, block.pointer, self.call, slot, block.definition)
        self.slots = max(slots.values(), default=0) + 1
        body = fn.module.define(fn, "i32", "noinline")
        run = Function(fn.module)
        arrays, sizes, call = (run.parameter("ptr") for _ in range(3))
        arena = Operand(run.name(), "ptr") if self.arena_bytes else NULL
        if self.arena_bytes:
            run.emit(_reserve(run, arena, call, 0, f"i64 {self.arena_bytes}"))
        first = {"input": 0, "constant": inputs, "output": inputs + len(self.constants)}
        args = [
            run.get(run.offset(arrays, "ptr", first[kind] + k), "ptr") for kind, k in self.arrays
        ]
        status = run.here(
            f"call i32 {body}({', '.join(map(str, [sizes, call, arena, *args]))})", "i32"
        )
        run.emit(f"ret {status}")
        return f"define i32 @run({', '.join(run.parameters)}) nounwind {run.body()}"


def _reserve(fn: Function, pointer: Operand, call: Operand, slot: int, size: str) -> str:
    fn.module.declarations["declare noalias ptr @saturate_scratch(ptr, i64, i64)"] = None
    missing, failed, got = fn.name(), fn.label(), fn.label()
    return (
        f"{pointer.text} = call ptr @saturate_scratch({call}, i64 {slot}, {size})\n"
        f"{missing} = icmp eq {pointer}, null\n"
        f"br i1 {missing}, label %{failed}, label %{got}{UNLIKELY}\n"
        f"{failed}:\nret i32 {NO_MEMORY}\n{got}:"
    )
