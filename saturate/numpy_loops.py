"""Where NumPy keeps the C functions behind `np.linalg`, `np.fft` and its sorts.

Generated code names each by a symbol, which gets its address when the code is loaded. The structs
that are read here are those of NumPy's C API, `PyUFuncObject` and `PyArray_ArrFuncs`.
"""

from __future__ import annotations

import ctypes
import importlib
import re
from collections.abc import Sequence

import numpy as np

_SINGULAR, _INDEFINITE = "Singular matrix", "Matrix is not positive definite"
LAPACK_ERRORS = {
    **dict.fromkeys(("solve", "inv", "det", "slogdet"), _SINGULAR),
    **dict.fromkeys(("cholesky_lo", "cholesky_up"), _INDEFINITE),
    **dict.fromkeys(
        ("eig", "eigvals", "eigh_lo", "eigh_up", "eigvalsh_lo", "eigvalsh_up"),
        "Eigenvalues did not converge",
    ),
    **dict.fromkeys(("svd", "svd_s", "svd_f"), "SVD did not converge"),
    **dict.fromkeys(
        ("qr_r_raw", "qr_reduced", "qr_complete"),
        "Incorrect argument found while performing QR factorization",
    ),
    "lstsq": "SVD did not converge in Linear Least Squares",
}
_SYMBOL = re.compile(rb"numpy\.(loop|data|sort|argsort)\.(\w+)\.(\w+)\0")
_FIRST_SORT = 21 + 12  # the casts, and the other functions ahead of the sorts
_SORT_KINDS = 3  # quick, heap and stable
_GET_FUNCTIONS = 365  # the place of `PyDataType_GetArrFuncs` in the table of the C API


class _Ufunc(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def ufunc_named(name: str) -> np.ufunc:
    module = "linalg._umath_linalg" if name in LAPACK_ERRORS else "fft._pocketfft_umath"
    found = getattr(importlib.import_module(f"numpy.{module}"), str(name), None)
    if not isinstance(found, np.ufunc):
        raise TypeError(f"NumPy has no routine {name!r}")
    return found


def item_axes(ufunc: np.ufunc) -> list[list[str]]:
    """The names of the axes of one item, for each operand and then each result."""
    return [re.findall(r"\w+", part) for part in re.findall(r"\(.*?\)", ufunc.signature or "")]


def inner_loop(name: str, operands: Sequence[np.dtype]) -> tuple[str, list[np.dtype]]:
    """The symbol of the loop for these operands, and the dtypes of all its arrays."""
    given = "".join(dtype.char for dtype in operands)
    for codes in ufunc_named(name).types:
        if codes.startswith(f"{given}->"):
            return f"numpy.loop.{name}.{given}", list(map(np.dtype, codes.replace("->", "")))
    raise TypeError(f"{name} does not take {', '.join(map(str, operands))}")


def sort_function(dtype: np.dtype, stable: bool, indices: bool) -> str:
    """The symbol of `int sort(data, n, null)` or of `int argsort(data, indices, n, null)`."""
    return f"numpy.{'arg' * indices}sort.{dtype.name}.{'stable' if stable else 'quick'}"


def loop_imports(code: bytes) -> dict[str, int]:
    """The address of each of these functions that an object file names."""
    found = {tuple(part.decode() for part in parts) for parts in _SYMBOL.findall(code)}
    return {
        f"numpy.{kind}.{a}.{b}": (_sort_address if "sort" in kind else _loop_address)(kind, a, b)
        for kind, a, b in found
    }


def api_function(place: int) -> int:
    """The address of a function of NumPy's C API."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = pointer(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return ctypes.cast(table, ctypes.POINTER(ctypes.c_int64))[place]


def _loop_address(kind: str, name: str, given: str) -> int:
    """Of a loop, or of the `data` that it is called with."""
    ufunc = ufunc_named(name)
    fields = _Ufunc.from_address(id(ufunc))
    assert (fields.nin, fields.nout, fields.ntypes) == (ufunc.nin, ufunc.nout, ufunc.ntypes)
    table = fields.functions if kind == "loop" else fields.data
    return table[[codes.split("->")[0] for codes in ufunc.types].index(given)]


def _sort_address(kind: str, dtype: str, order: str) -> int:
    functions = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object)
    table = functions(api_function(_GET_FUNCTIONS))(np.dtype(dtype))
    return table[_FIRST_SORT + _SORT_KINDS * (kind == "argsort") + 2 * (order == "stable")]
