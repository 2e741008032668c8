"""A Binary, loaded and ready to call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from saturate.calls.copies import WorkingCopy
from saturate.ir.expr import Expr, hint
from saturate.ir.interpreter import bind_sizes
from saturate.ir.program import Op, Program, Var
from saturate.ir.types import Type
from saturate.lower import jit
from saturate.lower.compiled import Compiled
from saturate.lower.draws.library import sampler_imports
from saturate.lower.runtime.python.abi import ALIGNED, C_CONTIGUOUS, DATA, WRITEABLE
from saturate.lower.runtime.python.callbacks import Callbacks, RegionCompiler
from saturate.lower.runtime.python.failures import Failures
from saturate.lower.runtime.python.loader import address_of, runtime
from saturate.lower.runtime.python.opcodes import Opcode
from saturate.lower.runtime.python.table import Operand, Table, dispatcher
from saturate.numpy_loops import loop_imports

# Releasing the GIL costs about 50 ns, and 5 ms if another thread takes it. Shorter calls keep it.
_BRIEF_SECONDS = 5e-6


class Executable:
    """Called with arrays of the Binary's input types, it returns a list of new arrays.

    `compile_region(program)` gives a callable like this one, for a `redo` op's region; without it
    the region is interpreted. `assumptions` are the program's, and are checked on each call.
    `compile_written()` gives the program without reordering, for when its checks keep failing.
    If it `gives_way`, a run that fails raises `GaveWay`. An exported program comes with its
    `regions` compiled, and has `imports` of its own.
    """

    def __init__(
        self,
        compiled: Compiled,
        compile_region: RegionCompiler | None = None,
        assumptions: Sequence[Expr] = (),
        compile_written: Callable[[], Executable] | None = None,
        gives_way: Callable[[BaseException], object] | None = None,
        regions: Mapping[Op, Executable] | None = None,
        imports: Mapping[str, int] | None = None,
    ) -> None:
        binary = compiled.binary
        self.binary, self.assumptions = binary, tuple(assumptions)
        known = dict(runtime().services)
        for code in binary.code, *binary.parts:
            known |= sampler_imports(code) | loop_imports(code)
        self._library = jit.Library(
            binary.code, ["run"], {**known, **(imports or {})}, binary.parts
        )
        checked = any(op.name == "redo" for op in compiled.host_ops)
        self._failures = (
            Failures(binary.seconds, compile_written) if checked and compile_written else None
        )
        self._callbacks = Callbacks(
            compiled, compile_region, self._failures, gives_way, regions or {}
        )

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        if self._failures and (written := self._failures.instead()):
            return written(*arrays)
        results = self._on_dense(*arrays)
        return self._on_copies(list(map(np.asarray, arrays))) if results is None else results

    def emit(
        self, table: Table, inputs: Sequence[Operand], scalars: Collection[int] = ()
    ) -> list[Operand]:
        """Add a run to a table whose symbols are settled, given the inputs' data.

        Gives the outputs' objects: NumPy scalars for those in `scalars`, which have no axes.
        """
        if self._failures:
            self._failures.guard(table)
        return self._launch(table, inputs, scalars)

    def _launch(
        self, table: Table, inputs: Sequence[Operand], scalars: Collection[int] = ()
    ) -> list[Operand]:
        binary = self.binary
        spans = [(data, type.nbytes) for data, type in zip(inputs, binary.inputs, strict=True)]
        table.apart(
            [span for i, span in enumerate(spans) if i in binary.written],
            [span for i, span in enumerate(spans) if i not in binary.written],
        )
        if self._failures:
            self._failures.count(table)
        objects = table.owners(len(binary.outputs))
        outputs: list[Operand] = []
        for k, type in enumerate(binary.outputs):
            if k in scalars:
                outputs.append(table.words([0, 0]))
            elif k in binary.late_outputs:
                outputs.append(0)
            else:
                outputs.append(table.step(Opcode.LOAD, table.new_array(type, objects[k]), DATA))
        constants = [tensor.array.ctypes.data for tensor in binary.constants]
        sizes = [table.size(s.expr) if s in table.symbols else 0 for s in binary.symbols]
        table.pin(self._library)
        launch = self._library["run"], table.pin(self._callbacks), binary.slots, self._long(table)
        table.step(
            Opcode.CALL_OR_RAISE,
            address_of("launch"),
            table.read_only_words(launch),
            table.words([*inputs, *constants, *outputs]),
            table.words([*sizes, 0]),
            table.step(Opcode.ADDRESS, objects[0]) if binary.late_outputs else 0,
        )
        for k in scalars:
            dtype = table.pin(binary.outputs[k].dtype)
            table.make("PyArray_Scalar", outputs[k], dtype, 0, into=objects[k])
        return list(objects)

    def _long(self, table: Table) -> Operand:
        """Not 0 unless the call is predicted to be brief, at sizes no smaller than its own."""
        if self.binary.seconds > _BRIEF_SECONDS or len(self.binary.symbols) > len(table.symbols):
            return 1
        slack: Operand = 0
        for symbol in table.symbols:
            slack = table.step(
                Opcode.MINIMUM, slack, table.size(2 * hint(symbol.expr) - symbol.expr)
            )
        return slack

    @functools.cached_property
    def _on_dense(self) -> Callable[..., list[np.ndarray] | None]:
        table = Table(len(self.binary.inputs))
        inputs = [
            table.array(table.arguments[i], type, C_CONTIGUOUS | ALIGNED | self._flags(i))
            for i, type in enumerate(self.binary.inputs)
        ]
        table.settle(self.assumptions)
        entry = table.finish(table.sequence(list, self._launch(table, inputs)))
        return dispatcher([entry], lambda *arrays: None)

    def _flags(self, i: int) -> int:
        return WRITEABLE if i in self.binary.written else 0

    def _on_copies(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """For arrays that are strided, byte-swapped, unaligned or overlapping; or wrong."""
        types, written = self.binary.inputs, self.binary.written
        bind_sizes(Program(tuple(map(Var, types)), (), (), "the program", self.assumptions), arrays)
        if not all(arrays[i].flags.writeable for i in written):
            raise ValueError("assignment destination is read-only")
        copies = {i: WorkingCopy(arrays[i]) for i in sorted(written)}
        dense = [
            copies[i].array if i in copies else _dense(array, type)
            for i, (array, type) in enumerate(zip(arrays, types, strict=True))
        ]
        results = self._on_dense(*dense)
        if results is None:  # the types fit, so only arithmetic on their sizes can have failed
            raise MemoryError("the size of an array does not fit in 64 bits")
        for copy in copies.values():
            copy.commit()
        return results


def _dense(array: np.ndarray, type: Type) -> np.ndarray:
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    copy = runtime().empty(type.dtype, array.shape)
    copy[...] = array
    return copy
