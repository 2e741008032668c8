"""The runtime's own machine code: compiled from the `.ll` files, and loaded once."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path
from string import Template

import numpy as np

from saturate.calls import generators
from saturate.ir.errors import Error
from saturate.lower import jit
from saturate.lower.binary import HOST_ERROR
from saturate.lower.runtime import core
from saturate.lower.runtime.python import abi, opcodes
from saturate.lower.runtime.python.abi import Object, Word, c_function, numpy_api
from saturate.process.forking import COMPILING, in_forked_child
from saturate.target.host import baseline_machine
from saturate.target.machine import Machine

_SERVICES = (
    *core.SERVICES,
    "saturate_host",
    "saturate_output",
    "saturate_interrupted",
    "saturate_hand_back",
)
_EXPORTS = (
    *_SERVICES,
    *core.AFTER_FORK,
    *(
        "dispatch_method",
        "launch",
        "new_array",
        "spans_apart",
        "context_is_plain",
        "load_generator",
    ),
    *("handler", "handler_name", "handler_capsule", "kept_bytes", "tuple_items"),
)

_loaded: list[Runtime] = []


class Runtime:
    """It is never unloaded: workers run its code, and arrays are freed by it, until the exit."""

    def __init__(self, code: bytes) -> None:
        abi.check()
        self.code = code
        support = baseline_machine().system.support
        self.library = jit.Library(code, (*_EXPORTS, *support), numpy_api())
        self.services = {name: self.library[name] for name in (*_SERVICES, *support)}
        Word.from_address(self.library["tuple_items"]).value = abi.TUPLE_ITEMS
        self._capsule = c_function("PyCapsule_New", Object, Word, Word, Word)(
            self.library["handler"], self.library["handler_name"], None
        )
        Word.from_address(self.library["handler_capsule"]).value = id(self._capsule)
        self._new_array = ctypes.PYFUNCTYPE(Object, Object, Word, Word, Word)(
            self.library["new_array"]
        )
        for name in core.AFTER_FORK:
            in_forked_child(ctypes.PYFUNCTYPE(None)(self.library[name]))
        c_function("Py_IncRef", None, Object)(self)

    def empty(self, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        """Like `np.empty`, with recycled memory if it is large."""
        nbytes = functools.reduce(int.__mul__, shape, dtype.itemsize)
        return self._new_array(dtype, len(shape), (ctypes.c_int64 * len(shape))(*shape), nbytes)

    @property
    def kept_bytes(self) -> int:
        """How much freed memory is waiting to be used again."""
        return ctypes.c_int64.from_address(self.library["kept_bytes"]).value


def obstacle() -> str | None:
    """Why compiled code cannot run in this process, if it cannot."""
    try:
        abi.check()
        _ = baseline_machine().system
    except Error as error:
        return str(error)
    return None


def runtime(code: bytes | None = None) -> Runtime:
    """The one runtime of this process. `code`, from an earlier one, spares compiling it."""
    if not _loaded:
        with COMPILING:
            if not _loaded:
                _loaded.append(Runtime(code or runtime_code(baseline_machine())))
    return _loaded[0]


def runtime_code(machine: Machine) -> bytes:
    """The core and the Python side as one object file, so that calls between them are inlined."""
    folder = Path(__file__).parent
    files = (
        folder / f"{name}.ll" for name in ("dispatch", "guards", "call", "arrays", "generators")
    )
    text = Template("\n".join(file.read_text("utf-8") for file in files)).substitute(
        abi.constants(),
        **{name: getattr(generators, name) for name in generators.SHARED_WITH_THE_RUNTIME},
        HOST_ERROR=HOST_ERROR,
        OPERANDS=opcodes.OPERANDS,
        OPCODE_CASES=opcodes.switch_cases(),
    )
    return jit.object_code(f"{core.core_text(machine)}\n{text}", machine)


@functools.cache
def address_of(name: str) -> int:
    """Where a function of the runtime, of NumPy or of CPython is."""
    if name in _EXPORTS:
        return runtime().library[name]
    return numpy_api().get(name) or ctypes.cast(ctypes.pythonapi[name], Word).value or 0
