"""The runtime's own machine code: compiled from the `.ll` files here, and loaded once."""

from __future__ import annotations

import ctypes
import functools
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath

from saturate.ir.errors import Error
from saturate.lower import jit
from saturate.process.forking import COMPILING
from saturate.target.host import named_machine
from saturate.target.machine import Machine

_SERVICES = ("parallel", "scratch", "host", "output", "interrupted")
_EXPORTS = (
    *(f"saturate_{name}" for name in _SERVICES),
    *("dispatch_method", "launch", "new_array", "spans_apart"),
    *("handler", "handler_name", "handler_capsule", "kept_bytes"),
    *("forget_workers", "recover_blocks"),
)

# Positions in NumPy's table of C functions, which stay fixed within a major version.
_NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_GetHandler": 305,
    "PyDataMem_DefaultHandler": 306,
}

Word, Object = ctypes.c_void_p, ctypes.py_object
_loaded: list[Runtime] = []


class Runtime:
    """It is never unloaded: workers run its code, and arrays are freed by it, until the exit."""

    def __init__(self, code: bytes) -> None:
        if object.__basicsize__ != 16:
            raise Error("saturate needs a 64-bit CPython with the GIL")
        self.code = code
        self.library = jit.Library(code, _EXPORTS, numpy_api())
        self.services = {name: self.library[name] for name in _EXPORTS[: len(_SERVICES)]}
        self._capsule = c_function("PyCapsule_New", Object, Word, Word, Word)(
            self.library["handler"], self.library["handler_name"], None
        )
        Word.from_address(self.library["handler_capsule"]).value = id(self._capsule)
        self._new_array = ctypes.PYFUNCTYPE(Object, Object, Word, Word, Word)(
            self.library["new_array"]
        )
        for name in "forget_workers", "recover_blocks":
            os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(self.library[name]))
        c_function("Py_IncRef", None, Object)(self)

    def empty(self, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        """Like `np.empty`, with recycled memory if it is large."""
        nbytes = functools.reduce(int.__mul__, shape, dtype.itemsize)
        return self._new_array(dtype, len(shape), (ctypes.c_int64 * len(shape))(*shape), nbytes)

    @property
    def kept_bytes(self) -> int:
        """How much freed memory is waiting to be used again."""
        return ctypes.c_int64.from_address(self.library["kept_bytes"]).value


def runtime(code: bytes | None = None) -> Runtime:
    """The one runtime of this process. `code`, from an earlier one, spares compiling it."""
    if not _loaded:
        with COMPILING:
            if not _loaded:
                _loaded.append(Runtime(code or runtime_code(baseline())))
    return _loaded[0]


def runtime_code(machine: Machine) -> bytes:
    folder = Path(__file__).parent
    parts = [
        (folder / f"{name}.ll").read_text() for name in ("dispatch", "call", "memory", "threads")
    ]
    x86 = machine.triple.startswith("x86_64")
    pause = "@llvm.x86.sse2.pause()" if x86 else "@llvm.aarch64.isb(i32 15)"
    parts.append(f"define internal void @relax() alwaysinline {{ call void {pause} ret void }}")
    parts.append(
        f"define internal i32 @monotonic_clock() alwaysinline {{ ret i32 {time.CLOCK_MONOTONIC} }}"
    )
    return jit.object_code("\n".join(parts), machine)


def baseline() -> Machine:
    """What the runtime is compiled for: any processor of this architecture."""
    triple = jit.llvm.get_process_triple()
    return named_machine("x86-64" if triple.startswith("x86_64") else "generic", triple)


@functools.cache
def numpy_api() -> dict[str, int]:
    capsule = _multiarray_umath._ARRAY_API
    table = c_function("PyCapsule_GetPointer", Word, Object, Word)(capsule, None)
    return {
        name: ctypes.c_int64.from_address(table + 8 * i).value for name, i in _NUMPY_API.items()
    }


@functools.cache
def address_of(name: str) -> int:
    """Where a function of the runtime, of NumPy or of CPython is."""
    if name in _EXPORTS:
        return runtime().library[name]
    return numpy_api().get(name) or ctypes.cast(ctypes.pythonapi[name], Word).value or 0


@functools.cache
def c_function(name: str, *signature: Any) -> Any:
    """A function of CPython, with a prototype of our own: `ctypes.pythonapi`'s are shared."""
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))
