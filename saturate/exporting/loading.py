"""`load_compiled`: a `.satx` file as a callable."""

from __future__ import annotations

import ctypes
import os
import warnings
from typing import Any

import numpy as np

from saturate.calls.traced_call import assemble, overlapping
from saturate.exporting import processors, signature, units
from saturate.exporting.container import Unpacked, unpack
from saturate.ir.errors import Error, user_depth
from saturate.ir.interpreter import bind_sizes
from saturate.ir.program import Program, Var
from saturate.lower.runtime.python.entry import native_entry
from saturate.lower.runtime.python.executable import Executable
from saturate.lower.runtime.python.loader import obstacle, runtime
from saturate.lower.runtime.python.table import dispatcher
from saturate.options import Options
from saturate.target.host import thread_count


def load_compiled(path: str | os.PathLike[str], *, recompile: bool = True) -> LoadedProgram:
    """The callable that `export` wrote to a .satx file. Load only files that you trust.

    If the file has no code for this release and processor, its program is compiled afresh, with a
    warning. Without `recompile`, that is an error.
    """
    return LoadedProgram(os.path.abspath(path), recompile)


class LoadedProgram:
    """`cpu` names the processor whose code it runs, and is None if it was compiled afresh."""

    __slots__ = ("__call__", "__dict__", "__weakref__")

    def __init__(self, path: str, recompile: bool) -> None:
        file = unpack(path)
        if cause := obstacle():
            raise Error(cause)
        manifest, self._source = file.manifest, (path, recompile)
        self.__name__ = manifest["name"]
        self._names, self._forms = manifest["names"], manifest["arguments"]
        self._result = signature.recipe_of(manifest["result"])
        self._states = [file.tensor(state).array.copy() for state in manifest["states"]]
        self._thread_limit = ctypes.c_int64(thread_count())

        same = manifest["build"] == units.build()
        usable = [x for x in manifest["code"] if same and processors.runs_here(x["needs"])]
        best = max(usable, key=lambda x: len(x["needs"]["features"]), default=None)
        self.cpu: str | None = best and best["cpu"]
        if best:
            runtime(bytes(file.parts[best["runtime"]]))
            unit = units.unpacked_unit(best["unit"], file)
            self._executable = self._linked(unit, tuple(map(units.unpacked_size, best["assumed"])))
        else:
            cpus = ", ".join(x["cpu"] for x in manifest["code"])
            cause = f"its code is for another processor or system ({cpus})"
            cause = cause if same else "another release of saturate compiled it"
            self._executable = _compiled_afresh(file, cause, recompile)

        binary, assumed = self._executable.binary, self._executable.assumptions
        inputs = tuple(map(Var, binary.inputs, manifest["inputs"]))
        self._program = Program(inputs, (), (), self.__name__, assumed)
        usual = signature.usual_call(
            self._program, binary.written, self._forms, self._states, self._result
        )
        table = usual and native_entry(usual, self._executable)
        self.__call__ = dispatcher([table] if table else [], self._converting)

    def _linked(self, unit: units.Precompiled, assumptions: Any = ()) -> Executable:
        regions = {op: self._linked(region) for op, region in unit.regions.items()}
        imports = {units.THREAD_LIMIT: ctypes.addressof(self._thread_limit)}
        return Executable(unit.compiled, assumptions=assumptions, regions=regions, imports=imports)

    def _converting(self, /, *args: Any, **kwargs: Any) -> Any:
        """Any call but the usual one, a wrong one included."""
        names = [name or f"argument {at}" for at, name in enumerate(self._names)]
        rest = self._names[len(args) :]
        if len(args) > len(names) or set(rest) != kwargs.keys():
            got = ", ".join([f"{len(args)} by position", *kwargs])
            listed = ", ".join(names) or "no arguments"
            raise TypeError(f"{self.__name__} takes {listed}, but got {got}")
        given = zip(self._forms, [*args, *map(kwargs.get, rest)], names, strict=True)
        found = [x for each in given for x in signature.leaves_of(*each)]
        arrays = [*(self._array(at, x) for at, x in enumerate(found)), *self._states]
        bind_sizes(self._program, arrays)
        written = self._executable.binary.written
        if written and any(written.intersection(group) for group in overlapping(arrays)):
            raise ValueError(f"{self.__name__} writes to an argument that overlaps another")
        return assemble(self._result, (), self._executable(*arrays))

    def _array(self, at: int, x: Any) -> np.ndarray:
        var = self._program.inputs[at]
        if type(x) in (np.ndarray, np.memmap):
            return np.asarray(x)
        if isinstance(x, np.ndarray) or at in self._executable.binary.written:
            raise TypeError(
                f"argument {var.name or at} of {self.__name__} must be a plain array,"
                f" not a {type(x).__name__}"
            )
        weak = type(x) in (int, float, complex)
        return np.asarray(x, np.result_type(x, var.type.dtype) if weak else None)

    def __reduce__(self) -> Any:
        return LoadedProgram, self._source, self._states

    def __setstate__(self, values: list[np.ndarray]) -> None:
        for state, value in zip(self._states, values, strict=True):
            state[...] = value

    def __repr__(self) -> str:
        return f"<compiled {self.__name__} from {self._source[0]}>"


def _compiled_afresh(file: Unpacked, cause: str, allowed: bool) -> Executable:
    if not allowed:
        raise Error(f"{file.path} must be exported again: {cause}")
    warnings.warn(f"{file.path} is compiled afresh: {cause}", RuntimeWarning, user_depth())
    from saturate import compiler

    manifest = file.manifest
    options = Options(
        manifest["numerics"], manifest.get("threads"), disabled=frozenset(manifest["disabled"])
    )
    return compiler.executable(units.unpacked_program(manifest["program"], file), options, True)
