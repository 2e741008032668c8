"""Where CPython and NumPy keep the fields that native code reads. `check` tests each at load.

The `.ll` files here name these constants with a dollar sign.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy._core.umath import _extobj_contextvar as ERROR_STATE

from saturate.ir.errors import Error
from saturate.numpy_loops import api_function

Word, Object = ctypes.c_void_p, ctypes.py_object

# Offsets in bytes. LENGTH is that of a tuple, list or dict, and NUMBER the value of a float, a
# complex or a NumPy scalar.
TYPE, LENGTH, NUMBER, BYTES_DATA = 8, 16, 16, 32
TUPLE_ITEMS = tuple.__basicsize__  # from Python 3.14, a tuple's hash comes before them
DATA, RANK, SHAPE, STRIDES, DTYPE, FLAGS = 16, 24, 32, 40, 56, 64  # of an array
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400
DICT_VERSION = 24  # see `dicts_have_versions`
FASTCALL_WITH_KEYWORDS = 0x82

# NumPy's error state is a capsule that starts with a mask of three bits for each of four
# errors. Values above 1, which is "warn", ask for something that compiled code does not do.
BEYOND_WARNING = 0o6666

# Positions in NumPy's table of C functions, which stay fixed within a major version.
_NUMPY_MAJOR = 2
_NUMPY_API = {
    "PyArray_GetNDArrayCVersion": 0,
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_GetHandler": 305,
    "PyDataMem_DefaultHandler": 306,
}


def constants() -> dict[str, int]:
    return {name: x for name, x in globals().items() if name.isupper() and type(x) is int}


def check() -> None:
    """Raises unless this interpreter's objects are laid out as the constants above say."""
    for what, holds in _probes():
        if not holds:
            raise Error(
                f"saturate cannot run on {sys.implementation.name} {sys.version.split()[0]} with"
                f" NumPy {np.__version__}: {what} is not laid out as expected. It needs a 64-bit"
                f" CPython with the GIL, and NumPy {_NUMPY_MAJOR}"
            )


def _probes() -> Iterator[tuple[str, bool]]:
    """In an order in which no pointer is followed before the fields around it have been seen."""
    yield "an object", sys.implementation.name == "cpython" and object.__basicsize__ == 16
    items = (None, ..., "third")
    yield "an object's type", _word(items, TYPE) == id(tuple)
    sized = items, list(items), dict.fromkeys(items)
    yield "a container's length", all(_word(x, LENGTH) == 3 for x in sized)
    yield "a tuple", all(_word(items, TUPLE_ITEMS + 8 * i) == id(x) for i, x in enumerate(items))
    yield "a bytes object", _bytes(b"saturate", BYTES_DATA, 8) == b"saturate"
    for number in 0.1, 0.1 + 2j, np.True_, np.int16(-3), np.float32(0.1), np.complex128(0.1 + 2j):
        bits = np.asarray(number).tobytes()
        yield f"a {type(number).__name__}", _bytes(number, NUMBER, len(bits)) == bits

    array = np.zeros((3, 5), np.int16)
    yield "an array's data", _word(array, DATA) == array.ctypes.data
    yield "an array's rank", _int(id(array) + RANK) == array.ndim
    yield "an array's dtype", _word(array, DTYPE) == id(array.dtype)
    unaligned = np.frombuffer(bytes(9), np.int16, 4, 1)
    for x in array, array.T, unaligned:
        flags, named = _int(id(x) + FLAGS), x.flags
        wanted = named.c_contiguous, named.f_contiguous, named.aligned, named.writeable
        found = (bool(flags & bit) for bit in (C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE))
        yield "an array's flags", tuple(found) == wanted
    yield "an array's shape", _pair(_word(array, SHAPE)) == array.shape
    yield "an array's strides", _pair(_word(array, STRIDES)) == array.strides

    api = numpy_api()
    version = ctypes.PYFUNCTYPE(ctypes.c_uint)(api["PyArray_GetNDArrayCVersion"])()
    yield "NumPy's C API", version >> 24 == _NUMPY_MAJOR and api["PyArray_Type"] == id(np.ndarray)


@functools.cache
def field_offsets() -> dict[tuple[type, str], int]:
    """The attributes of functions and cells that are plain pointers, null if unset.

    They move between versions, so they are looked for. One that is not found is read by `getattr`.
    """
    cell = types.CellType(object())

    def function(a: int = 0, *, b: int = 0) -> object:
        return cell

    names = "__code__", "__defaults__", "__kwdefaults__", "__dict__"
    offsets = {}
    for probe, name in (*((function, name) for name in names), (cell, "cell_contents")):
        value, kind = getattr(probe, name), type(probe)
        found = [at for at in range(0, kind.__basicsize__, 8) if _word(probe, at) == id(value)]
        if len(found) == 1:
            offsets[kind, name] = found[0]
    return offsets


@functools.cache
def dicts_have_versions() -> bool:
    """Whether a dict has a number that changes whenever the dict does (PEP 509).

    From Python 3.13, an instance's attributes can change without it.
    """
    probe = {"a": 0}
    versions = {_word(probe, DICT_VERSION)}
    for change in lambda: probe.update(a=1), lambda: probe.update(b=1), probe.popitem, probe.clear:
        change()
        versions.add(_word(probe, DICT_VERSION))
    return sys.version_info < (3, 13) and len(versions) == 5


@functools.cache
def error_state_name() -> int | None:
    """The address of the name of the error state's capsule, if the mask is where it is expected."""
    with np.errstate(divide="raise", over="warn", under="ignore", invalid="log"):
        state = ERROR_STATE.get()
    name = c_function("PyCapsule_GetName", Word, Object)(state)
    settings = c_function("PyCapsule_GetPointer", Word, Object, Word)(state, name)
    return name if _int(settings) == 0o5012 else None


@functools.cache
def numpy_api() -> dict[str, int]:
    return {name: api_function(place) for name, place in _NUMPY_API.items()}


@functools.cache
def c_function(name: str, *signature: Any) -> Any:
    """A function of CPython, with a prototype of our own: `ctypes.pythonapi`'s are shared."""
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))


def _bytes(x: object, offset: int, count: int) -> bytes:
    return ctypes.string_at(id(x) + offset, count)


def _word(x: object, offset: int) -> int:
    return ctypes.c_int64.from_address(id(x) + offset).value


def _int(address: int) -> int:
    return ctypes.c_int.from_address(address).value


def _pair(address: int) -> tuple[int, ...]:
    return tuple((ctypes.c_int64 * 2).from_address(address)) if address else ()
