"""An object file for C: the program, its weights and the runtime's core behind one function."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from saturate.exporting.capturing import Captured
from saturate.exporting.compiling import Generated, generate
from saturate.exporting.header import BAD_SIZE, given_sizes
from saturate.exporting.processors import Processor
from saturate.exporting.units import THREAD_LIMIT, alone
from saturate.frontend.state.bounds import LARGEST_SIZE
from saturate.ir.errors import Error, UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.program import symbols_in, walk
from saturate.ir.types import Tensor
from saturate.lower import jit
from saturate.lower.binary import HOST_ERROR, NO_MEMORY
from saturate.lower.emit.builder import NULL, LlvmFunction, LlvmValue, literal
from saturate.lower.emit.module import LlvmModule
from saturate.lower.runtime.core import AFTER_FORK, core_text
from saturate.options import Options
from saturate.target.machine import MAX_THREADS, Machine
from saturate.target.system import WINDOWS

MOST_DATA_BYTES = 1 << 30  # code reaches its data by offsets of 32 bits
_INSTEAD = "export to a .satx file"

_SERVICES = """
@{limit} = global i64 {threads}
define void @{prefix}_limit_threads(i64 %threads) {{
  store atomic i64 %threads, ptr @{limit} monotonic, align 8
  ret void
}}
define void @{prefix}_after_fork() {{
  {after_fork}
  ret void
}}
define i32 @saturate_interrupted(ptr %call) {{
  ret i32 0
}}
"""


def c_object(prefix: str, captured: Captured, generated: Generated, processor: Processor) -> bytes:
    machine = processor.generated_for
    if machine.system is WINDOWS:
        raise Error(f"a .o file is for Linux or macOS; for Windows, {_INSTEAD}")
    _check_needs_no_python(generated, processor.machine)
    linker = _Linker(machine)
    entry = linker.entry(f"{prefix}_run", captured, generated)
    services = _SERVICES.format(
        limit=THREAD_LIMIT,
        threads=MAX_THREADS,
        prefix=prefix,
        after_fork="\n".join(f"call void @{name}()" for name in AFTER_FORK),
    )
    core = jit.optimized_text(core_text(machine) + services, machine)
    texts = [core, *linker.texts, "\n".join([linker.module.text(), *linker.lines, entry])]
    exports = [f"{prefix}_{name}" for name in ("run", "limit_threads", "after_fork")]
    return jit.linked_object(texts, exports, machine)


def _calls_numpy(generated: Generated) -> bool:
    return "@numpy." in generated.lowered.text.replace('@"', "@")


def _check_needs_no_python(generated: Generated, machine: Machine) -> None:
    compiled, ops = generated.lowered.compiled, list(walk(generated.program))
    for op in compiled.host_ops:
        if op not in generated.regions:
            raise UnsupportedError(f"{op.name} runs in Python", op.source, instead=_INSTEAD)
        _check_needs_no_python(generated.regions[op], machine)
    if _calls_numpy(generated):
        routines = (op for op in ops if op.definition.routine)
        strict = Options("strict")
        found = (op for op in routines if _calls_numpy(generate(alone(op), strict, machine)))
        source = next((op.source for op in found), None)
        raise UnsupportedError("this calls a C function of NumPy", source, instead=_INSTEAD)
    for k in compiled.binary.late_outputs:
        symbols = symbols_in(compiled.binary.outputs[k])
        source = next((op.source for op in ops if op.binds in symbols), None)
        cause = "the size of a result depends on data, so a C caller could not allocate it"
        raise UnsupportedError(cause, source, instead=_INSTEAD)


class _Linker:
    """Stands in for the Python side of the runtime, with code that is generated for one program."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.module = machine, LlvmModule(machine, False)
        self.texts: list[str] = []  # a module for each program
        self.lines: list[str] = []
        self._constants: dict[Tensor, LlvmValue] = {}
        self._bytes = 0

    def entry(self, name: str, captured: Captured, generated: Generated) -> str:
        fn, binary = LlvmFunction(self.module), generated.lowered.compiled.binary
        inputs = [fn.parameter("ptr") for _ in range(len(binary.inputs) - len(captured.states))]
        outputs = [fn.parameter("ptr") for _ in binary.outputs]
        sizes = given_sizes(binary)
        fn.atoms.update({symbol: fn.parameter("i64") for symbol in sizes})
        for symbol in sizes:
            _return_if(fn, "icmp ugt", fn.atoms[symbol], fn.index(LARGEST_SIZE), BAD_SIZE)
        ordered: list[tuple[Size | None, Size | None]] = [
            *((s.low, s.expr) for s in sizes),
            *((s.expr, s.high) for s in sizes),
            *((0, e) for e in captured.program.assumptions),
            *((0, n) for type in binary.inputs for n in type.shape if not isinstance(n, int)),
        ]
        for low, high in dict.fromkeys(ordered):
            if low is not None and high is not None:
                _return_if(fn, "icmp sgt", fn.index(low), fn.index(high), BAD_SIZE)
        states = [self._data("global", state.array) for state in captured.states]
        status = self._call(fn, generated, [*inputs, *states], outputs)
        # Only a region can fail in this way, and only for the size of its arrays.
        _return_if(fn, "icmp eq", status, literal(HOST_ERROR, "i32"), NO_MEMORY)
        fn.emit(f"ret {status}")
        return f"define i32 @{name}({', '.join(fn.parameters)}) nounwind {fn.body()}"

    def _call(
        self,
        fn: LlvmFunction,
        generated: Generated,
        inputs: Sequence[LlvmValue],
        outputs: Sequence[LlvmValue],
    ) -> LlvmValue:
        """Run a program, as `binary.py` describes. `fn` knows the symbols of its inputs."""
        lowered, number = generated.lowered, len(self.texts)
        binary, given = lowered.compiled.binary, given_sizes(lowered.compiled.binary)
        text = lowered.text.replace("@run(", f"@run.{number}(")
        text = text.replace("@saturate_host(", f"@host.{number}(")
        self.texts.append(jit.optimized_text(text, self.machine, lowered.has_loops))
        if generated.regions:
            self._host(f"host.{number}", generated)
        for tensor in binary.constants:
            if tensor not in self._constants:
                self._constants[tensor] = self._data("constant", tensor.array)
        constants = [self._constants[tensor] for tensor in binary.constants]
        sizes = [fn.index(s.expr if s in given else 0) for s in binary.symbols]
        slots = _stacked(fn, [NULL] * binary.slots)
        args = [*inputs, *constants, *outputs], [*sizes, fn.index(0)], [slots]
        run = fn.declared("i32", f"run.{number}", [_stacked(fn, words) for words in args])
        status = fn.here(run, "i32")
        fn.emit(fn.declared("void", "release_scratch", [slots, fn.index(binary.slots)]))
        return status

    def _host(self, name: str, generated: Generated) -> None:
        """Define what `saturate_host` does for a program whose host ops are all `redo`."""
        fn, compiled = LlvmFunction(self.module), generated.lowered.compiled
        _, k, arrays, sizes = map(fn.parameter, ("ptr", "i64", "ptr", "ptr"))
        for at, symbol in enumerate(compiled.binary.symbols):
            fn.atoms[symbol] = fn.get(fn.offset(sizes, "i64", at), "i64")
        for number, op in enumerate(compiled.host_ops):
            with fn.when(fn.binary("icmp eq", k, fn.index(number))):
                places = range(2, len(op.operands) + 1)
                *inputs, result = (fn.get(fn.offset(arrays, "ptr", at), "ptr") for at in places)
                inputs += [NULL] * len(op.symbols)
                status = self._call(fn, generated.regions[op], inputs, [result])
                fn.emit(f"ret {status}\n{fn.label()}:")
        fn.emit("unreachable")
        self.lines.append(f"define i32 @{name}({', '.join(fn.parameters)}) nounwind {fn.body()}")

    def _data(self, kind: str, array: np.ndarray) -> LlvmValue:
        self._bytes += array.nbytes
        if self._bytes > MOST_DATA_BYTES:
            raise Error(f"a .o file holds at most {MOST_DATA_BYTES} bytes of weights; {_INSTEAD}")
        name, digits = f"@data.{len(self.lines)}", array.tobytes().hex("\\")
        value = f'c"\\{digits}"' if digits else "zeroinitializer"
        self.lines.append(f"{name} = internal {kind} [{array.nbytes} x i8] {value}, align 64")
        return LlvmValue(name, "ptr")


def _stacked(fn: LlvmFunction, words: Sequence[LlvmValue]) -> LlvmValue:
    place = fn.alloca(f"[{len(words)} x i64]")
    for at, word in enumerate(words):
        fn.put(fn.offset(place, "i64", at), word)
    return place


def _return_if(fn: LlvmFunction, test: str, a: LlvmValue, b: LlvmValue, status: int) -> None:
    with fn.when(fn.binary(test, a, b)):
        fn.emit(f"ret i32 {status}\n{fn.label()}:")
