"""A whole plan as one LLVM module, and that module as a Binary."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from saturate.ir.program import Program, symbols_in, walk
from saturate.lower.binary import Binary
from saturate.lower.compiled import Compiled
from saturate.lower.emit.module import LlvmModule
from saturate.lower.program.buffers import Storage
from saturate.lower.program.frame import Frame
from saturate.lower.program.regions import RegionEmitter
from saturate.plan.plan import Plan, Step
from saturate.target.machine import Machine


@dataclass(frozen=True)
class Lowered:
    text: str
    has_loops: bool  # then scalar code is worth LLVM's own optimizer
    arena_bytes: int
    compiled: Compiled  # without its code


def lower_plan(
    plan: Plan,
    machine: Machine,
    fuse_products: bool = True,
    source: Program | None = None,
    hand_on: Callable[[str, bool], object] | None = None,
    undoable: bool = False,
    thread_limit: str | None = None,
) -> Lowered:
    """The sizes of the `source` program are checked too, whose arrays a rewrite may have spared.

    The parts that `hand_on` was given, each with `has_loops`, are left out of the text. If it must
    be `undoable`, a loop that is interrupted leaves the arguments as they were.
    """
    loops = undoable and any("counter" in op.attrs for op in walk(plan.program))
    has_loops = _has_scalar_code(plan)
    parts = (lambda text: hand_on(text, has_loops)) if hand_on else None
    # Only the finished code shows whether it asks for memory after a write. That is rare.
    for taker, log_all in (parts, loops), (None, True):
        module = LlvmModule(machine, fuse_products, taker, thread_limit)
        if lowered := _lowered(plan, module, source, has_loops, log_all):
            return lowered
    raise AssertionError("memory is asked for after a write that is not logged")


def _has_scalar_code(plan: Plan) -> bool:
    """Whether it has regions or draws, which are worth LLVM's own optimizer."""
    return any(isinstance(s, Step) and (s.regions or s.op.name == "draw") for s in plan.steps)


def _lowered(
    plan: Plan, module: LlvmModule, source: Program | None, has_loops: bool, log_all: bool
) -> Lowered | None:
    program = plan.program
    known = symbols_in(tuple(var.type for var in program.inputs))
    frame = Frame(module, known)
    inputs = [frame.array("input", k, var.type.nbytes) for k, var in enumerate(program.inputs)]
    written = {op.operands[0]: op.operands[1] for op in program.ops if op.name == "write_back"}
    for k, var in enumerate(program.inputs):
        if var in written:
            frame.mark_written(k, var, inputs[k])
    late = frozenset(
        k for k, var in enumerate(program.outputs) if not symbols_in(var.type) <= known
    )
    frame.may_fail = log_all or bool(late) or any(op.name == "hand_back" for op in program.ops)
    region = RegionEmitter(frame, plan, inputs, [memory for memory in inputs if memory.argument])
    if source:
        region.sizes.include(source)
    results = region.run()
    outputs = []
    for k, var in enumerate(program.outputs):
        if k in late:
            frame.publish(symbols_in(var.type))
            pointer = frame.runtime("output", "ptr", frame.fn.index(k), frame.sizes)
            frame.copy(Storage(pointer, var.type.nbytes), results[k])
        else:
            outputs.append((results[k], frame.array("output", k, var.type.nbytes)))
    targets = [target for _, target in outputs]
    region.deliver([source for source, _ in outputs], targets, targets)
    if frame.states:
        frame.hand_back()
    frame.may_fail = False
    region.write_back(written)
    if frame.may_lack_memory_after_writes:
        return None
    run = frame.finish(len(inputs))
    binary = Binary(
        b"",
        tuple(var.type for var in program.inputs),
        tuple(frame.constants),
        tuple(var.type for var in program.outputs),
        late,
        frozenset(map(program.inputs.index, written)),
        tuple(frame.symbols),
        tuple(frame.checks),
        frame.slots,
        plan.seconds,
    )
    compiled = Compiled(binary, tuple(frame.host_ops))
    return Lowered(f"{module.text()}\n{run}\n", has_loops, frame.arena_bytes, compiled)
