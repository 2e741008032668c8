"""What generated code asks of Python during a call: host ops, late outputs and errors."""

from __future__ import annotations

import ctypes
import functools
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from saturate.ir.builder import Builder
from saturate.ir.errors import GaveWay, from_signal
from saturate.ir.interpreter import Sizes, concrete, run_op
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Op, Program
from saturate.ir.types import Type
from saturate.lower.binary import DRAWN_MEANWHILE, NO_MEMORY
from saturate.lower.compiled import Compiled
from saturate.lower.runtime.python.failures import Failures
from saturate.lower.runtime.python.opcodes import Opcode
from saturate.lower.runtime.python.table import Table, dispatcher

if TYPE_CHECKING:
    from saturate.lower.runtime.python.executable import Executable

RegionCompiler = Callable[[Program], "Executable"]


class Callbacks:
    """`call.ll` calls the public methods by name. `arrays` and `sizes` are addresses.

    If there is a `gives_way`, it is told of each error, and `GaveWay` is raised instead.
    """

    def __init__(
        self,
        compiled: Compiled,
        compile_region: RegionCompiler | None,
        failures: Failures | None,
        gives_way: Callable[[BaseException], object] | None,
        regions: Mapping[Op, Executable],
    ) -> None:
        self._ready = regions
        self._binary, self._host_ops = compiled.binary, compiled.host_ops
        self._failures, self._gives_way = failures, gives_way
        self._region = compile_region and functools.lru_cache(maxsize=16)(
            lambda op, sizes: compile_region(_specialized(op.regions[0], dict(sizes)))
        )

    def host(self, k: int, arrays: int, sizes: int) -> None:
        try:
            self._run(self._host_ops[k], arrays, self._sizes(sizes))
        except BaseException as error:
            # The frames hold views of scratch memory, which a debugger must not find later.
            urgent = not isinstance(error, Exception) or from_signal(error)
            traceback.clear_frames(error.__traceback__)
            if urgent:
                raise
            self._raise(error)

    @functools.cached_property
    def output(self) -> Callable[[int, int], np.ndarray]:
        """`output(k, sizes)` makes a late output. In Python that takes longer than `x[mask]`."""
        entries, binary = [], self._binary
        for k in sorted(binary.late_outputs):
            table = Table(2)
            asked, sizes = (table.call("PyLong_AsVoidPtr", x) for x in table.arguments)
            table.step(Opcode.SAME, asked, k)
            for at, symbol in enumerate(binary.symbols):
                table.bind(symbol.expr, table.step(Opcode.LOAD, sizes, 8 * at))
            entries.append(table.finish(table.new_array(binary.outputs[k])))
        return dispatcher(entries, _too_large)

    def fail(self, status: int, sizes: int) -> NoReturn:
        if status == NO_MEMORY:
            self._raise(MemoryError("out of memory for the arrays inside a compiled program"))
        if status == DRAWN_MEANWHILE:
            self._raise(RuntimeError("another thread drew from a generator that this call uses"))
        value = _words(sizes, len(self._binary.symbols) + 1)[-1]
        self._raise(self._binary.checks[status - 1].failure(value))

    def _raise(self, error: BaseException) -> NoReturn:
        if self._gives_way:
            self._gives_way(error)
            raise GaveWay from error
        raise error

    def _sizes(self, address: int) -> Sizes:
        symbols = self._binary.symbols
        return dict(zip(symbols, _words(address, len(symbols)), strict=True))

    def _run(self, op: Op, arrays: int, all_sizes: Sizes) -> None:
        sizes = {symbol: size for symbol, size in all_sizes.items() if symbol in op.symbols}
        variables, count = (*op.operands, *op.results), len(op.operands)
        views = [
            _view(address, concrete(var.type, sizes), writeable=i >= count)
            for i, (address, var) in enumerate(
                zip(_words(arrays, len(variables)), variables, strict=True)
            )
        ]
        with np.errstate(all="ignore"):
            if op.name != "redo":
                results: Sequence[np.ndarray] = run_op(op, sizes, views[:count])
            elif written := self._ready.get(op):  # its last inputs are empty, and give it sizes
                shapes = (concrete(t.shape, all_sizes) for t in written.binary.inputs[count - 2 :])
                results = written(*views[2:count], *(np.empty(shape, bool) for shape in shapes))
            elif self._region:
                written = self._region(op, tuple(sizes.items()))
                results = written(*views[2:count])
                if self._failures:
                    self._failures.note(written.binary.seconds)
            else:
                results = run_op(op, sizes, [np.array(True), *views[1:count]])
        for view, result in zip(views[count:], results, strict=True):
            view[...] = result


def _too_large(k: int, sizes: int) -> NoReturn:
    raise MemoryError("the size of an array does not fit in 64 bits")


def _words(address: int, count: int) -> list[int]:
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))[:count]


def _view(address: int, type: Type, writeable: bool) -> np.ndarray:
    if not address:  # nothing need be allocated for an empty array, or a flag that is known
        return np.zeros(type.shape, type.dtype)
    interface = {"data": (address, not writeable), "shape": type.shape, "typestr": type.dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))


def _specialized(region: Program, sizes: Sizes) -> Program:
    with Builder().active():
        return renamed(region, sizes).replace(assumptions=())
