"""The trips of an `each`, as a function with a frame of its own that the threads call.

The threads take runs of trips from a shared counter. A thread that fails leaves its status there,
and the others stop after their run.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence

from saturate.ir.expr import Symbol, ceil_div, maximum
from saturate.ir.types import Tensor
from saturate.lower.binary import HOST_ERROR
from saturate.lower.emit.builder import NULL, UNLIKELY, LlvmFunction, LlvmValue, literal
from saturate.lower.loops.looptree import padded
from saturate.lower.program.buffers import Storage
from saturate.lower.program.frame import FIRST_SLOT, UNSEEN, Frame
from saturate.plan.plan import Step

Trip = Callable[[Frame, list[Storage | Tensor], list[Storage]], None]

_RUNS_A_THREAD = 32  # trips may differ much in length, and short runs even that out
_LONGEST_RUN_SECONDS = 1e-3  # between two looks for Ctrl-C
# The words that the threads share, ahead of the function's arguments.
_NEXT, _BUSY, _STATUS, _VALUE, _COUNT, _RUN, _CALL, _ARENAS, _ARGUMENTS = range(9)
_FIRST, _LENGTH = Symbol("@first"), Symbol("@length")


def run_each(
    outer: Frame,
    step: Step,
    inputs: Sequence[Storage | Tensor],
    results: Sequence[Storage],
    trip: Trip,
) -> None:
    """`trip(frame, inputs, targets)` emits the body."""
    fn, op, threads = outer.fn, step.op, step.threads
    frame, passed = _body(outer, step, inputs, results, trip)
    name, _ = frame.define()
    symbols = [s for s in frame.symbols if s in op.symbols]
    arena, first_slot = padded(frame.arena_bytes), outer.lent_slots
    outer.lent_slots += (frame.slots - 1) * threads
    most = max(int(_LONGEST_RUN_SECONDS / max(step.regions[0].seconds, 1e-9)), 1)
    run = fn.index(
        maximum(ceil_div(op.attrs["count"], threads * _RUNS_A_THREAD if threads > 1 else 1), 1)
    )
    constants = list(frame.constants)
    words = [fn.index(0)] * _COUNT + [
        fn.index(op.attrs["count"]),
        fn.intrinsic("smin", run, fn.index(most)),
        outer.call,
        outer.temporary(arena * threads).pointer if arena else NULL,
        *(fn.index(symbol.expr) for symbol in symbols),
        *(
            outer.pointer(constants[k] if kind == "constant" else passed[k])
            for kind, k in frame.arrays
        ),
    ]
    shared = fn.alloca(f"[{len(words)} x i64]")
    for at, word in enumerate(words):
        fn.put(fn.offset(shared, "i64", at), word)
    task = _task(frame, name, symbols, int(arena), first_slot, threads)
    if threads == 1:
        fn.call(task, [shared, fn.index(0), fn.index(0)])
    else:
        fn.in_parallel(LlvmValue(task, "ptr"), shared, fn.index(threads), fn.index(threads))
    status = fn.get(fn.offset(shared, "i64", _STATUS), "i64")
    with fn.when(fn.binary("icmp ne", status, fn.index(0)), UNLIKELY):
        fn.put(outer.failed_value.pointer, fn.get(fn.offset(shared, "i64", _VALUE), "i64"))
        fn.emit(f"ret {fn.convert('trunc', status, 'i32')}\n{fn.label()}:")
    outer.last_size_check = outer.time  # the trips ask for their own memory
    outer.time += 1
    for memory in (*outer.temporaries[-1:] * bool(arena), *passed):
        memory.touch(outer.time)


def _body(
    outer: Frame,
    step: Step,
    inputs: Sequence[Storage | Tensor],
    results: Sequence[Storage],
    trip: Trip,
) -> tuple[Frame, list[Storage]]:
    """The frame of a function that makes a run of trips, and the memory that it is passed."""
    module, counter = copy.copy(outer.fn.module), step.op.attrs["counter"]
    module.machine = dataclasses.replace(module.machine, threads=1)
    frame = Frame(module, {*step.op.symbols, _FIRST, _LENGTH, FIRST_SLOT})
    frame.checks, frame.written = outer.checks, outer.written
    fn, passed = (
        frame.fn,
        list(dict.fromkeys(x for x in (*inputs, *results) if isinstance(x, Storage))),
    )
    own = {x: frame.array("passed", k, x.nbytes) for k, x in enumerate(passed)}
    for memory, inner in own.items():
        inner.origin = memory.holds
    for i in fn.loop(_LENGTH.expr):
        fn.atoms[counter] = fn.index(_FIRST.expr + i)
        targets = []
        for result, var in zip(results, step.regions[0].program.outputs, strict=True):
            row = fn.offset(own[result].pointer, "i8", counter.expr * var.type.nbytes)
            targets.append(Storage(row, var.type.nbytes))
        with fn.fenced():
            trip(frame, [own[x] if isinstance(x, Storage) else x for x in inputs], targets)
        for result, target in zip(results, targets, strict=True):
            result.receive(target.holds.mix())
    return frame, passed


def _task(
    frame: Frame, name: str, symbols: Sequence[Symbol], arena: int, first_slot: int, threads: int
) -> str:
    """What each thread runs: it takes runs of trips until there are none."""
    fn = LlvmFunction(frame.fn.module)
    shared, _, thread = fn.parameter("ptr"), fn.parameter("i64"), fn.parameter("i64")

    def word(at: int, scalar: str = "i64") -> LlvmValue:
        return fn.get(fn.offset(shared, "i64", at), scalar)

    def atomic(op: str, at: int, x: LlvmValue) -> LlvmValue:
        return fn.here(f"atomicrmw {op} {fn.offset(shared, 'i64', at)}, {x} seq_cst", "i64")

    def interrupted() -> LlvmValue:
        status = fn.here(fn.declared("i32", "saturate_interrupted", [call], UNSEEN), "i32")
        return fn.binary("icmp ne", status, literal(0, "i32"))

    def fail(status: LlvmValue, value: LlvmValue) -> None:
        place = fn.offset(shared, "i64", _STATUS)
        pair = fn.here(f"cmpxchg {place}, i64 0, {status} seq_cst seq_cst", "{ i64, i1 }")
        with fn.when(fn.here(f"extractvalue {pair}, 1", "i1")):
            fn.put(fn.offset(shared, "i64", _VALUE), value)
        atomic("max", _NEXT, count)

    call, count, run = word(_CALL, "ptr"), word(_COUNT), word(_RUN)
    sizes = fn.alloca(f"[{len(frame.symbols) + 1} x i64]")
    for at, symbol in enumerate(symbols, _ARGUMENTS):
        fn.put(fn.offset(sizes, "i64", frame.symbols[symbol]), word(at))
    start = _ARGUMENTS + len(symbols)
    pointers = [word(start + at, "ptr") for at in range(len(frame.arrays))]
    own = fn.variable(thread, threads)
    arenas = fn.offset(word(_ARENAS, "ptr"), "i8", own * arena)
    fn.put(
        fn.offset(sizes, "i64", frame.symbols[FIRST_SLOT]),
        fn.index(first_slot + own * (frame.slots - 1)),
    )
    atomic("add", _BUSY, fn.index(1))
    with fn.repeated(lambda: literal(True, "i1")) as end:
        first = atomic("add", _NEXT, run)
        fn.leave_unless(fn.binary("icmp slt", first, count), end)
        length = fn.intrinsic("smin", run, fn.binary("sub", count, first))
        for symbol, value in (_FIRST, first), (_LENGTH, length):
            fn.put(fn.offset(sizes, "i64", frame.symbols[symbol]), value)
        listed = ", ".join(map(str, [sizes, call, arenas, *pointers]))
        status = fn.convert("sext", fn.here(f"call i32 {name}({listed})", "i32"), "i64")
        with fn.when(fn.binary("icmp ne", status, fn.index(0)), UNLIKELY):
            fail(status, fn.get(fn.offset(sizes, "i64", len(frame.symbols)), "i64"))
        with (
            fn.when(fn.binary("icmp slt", fn.binary("add", first, run), count)),
            fn.when(interrupted(), UNLIKELY),
        ):
            fail(fn.index(HOST_ERROR), fn.index(0))
    atomic("sub", _BUSY, fn.index(1))
    if threads > 1:
        # Only the caller sees Ctrl-C, so it keeps looking while another thread's trip goes on.
        def others_are_busy() -> LlvmValue:
            busy = fn.here(
                f"load atomic i64, {fn.offset(shared, 'i64', _BUSY)} acquire, align 8", "i64"
            )
            return fn.binary("icmp sgt", busy, fn.index(0))

        with (
            fn.when(fn.binary("icmp eq", thread, fn.index(0))),
            fn.repeated(others_are_busy) as end,
        ):
            fn.emit(fn.machine.architecture.pause)
            with fn.when(interrupted(), UNLIKELY):
                fail(fn.index(HOST_ERROR), fn.index(0))
                fn.leave_unless(literal(False, "i1"), end)
    fn.emit("ret void")
    return fn.module.define(fn)
