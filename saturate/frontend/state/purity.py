"""Whose code a thing is, and which of the libraries' code may run while a function is traced.

The lists are closed: what is not named here may act on the world or depend on it, so only Python
may run it, on every call.
"""

from __future__ import annotations

import enum
import fractions
import os
import re
import sys
import types
from typing import Any

import numpy as np


class CodeOrigin(enum.Enum):
    USER = enum.auto()  # with every package that is not named below
    NUMERIC = enum.auto()  # NumPy and SciPy
    STANDARD = enum.auto()
    SATURATE = enum.auto()


# By the module that users import them from. A star is every public function of the module.
_PURE = {
    "builtins": """abs all any ascii bin bool bytearray bytes callable chr classmethod complex
        delattr dict divmod enumerate filter float format frozenset getattr hasattr hash hex int
        isinstance issubclass iter len list locals map max min next object oct ord pow property
        range repr reversed round set setattr slice sorted staticmethod str sum super tuple type
        vars zip dir""",
    "bisect": "*",
    "cmath": "*",
    "collections": "ChainMap Counter OrderedDict defaultdict deque namedtuple",
    "contextlib": "ExitStack closing contextmanager nullcontext",
    "copy": "copy deepcopy",
    "fractions": "Fraction",
    "functools": "cmp_to_key partial reduce update_wrapper wraps",
    "heapq": "*",
    "itertools": """accumulate batched chain combinations combinations_with_replacement compress
        count cycle dropwhile filterfalse groupby islice pairwise permutations product repeat
        starmap takewhile tee zip_longest""",
    "math": "*",
    "operator": """abs add and_ attrgetter concat contains eq floordiv ge getitem gt iadd imul
        index inv invert isub itemgetter itruediv le lshift lt matmul methodcaller mod mul ne neg
        not_ or_ pos pow rshift setitem sub truediv truth xor""",
    "re": "compile escape findall fullmatch match search split sub",
    "struct": "calcsize pack unpack",
    "textwrap": "dedent indent",
    "types": "MappingProxyType MethodType SimpleNamespace",
    "typing": "cast",
    "numpy": """arange array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray
        bartlett base_repr binary_repr blackman broadcast_shapes diag_indices dtype empty eye finfo
        full hamming hanning identity iinfo indices isdtype isscalar issubdtype iterable kaiser
        mask_indices ndindex ones promote_types require tri tril_indices triu_indices zeros""",
    "numpy.fft": "*",
    "numpy.lib.stride_tricks": "as_strided sliding_window_view",
    "numpy.polynomial.chebyshev": "chebgauss chebpts1 chebpts2 chebval chebvander",
    "numpy.polynomial.hermite": "hermgauss",
    "numpy.polynomial.hermite_e": "hermegauss",
    "numpy.polynomial.laguerre": "laggauss",
    "numpy.polynomial.legendre": "leggauss legval legvander",
    "numpy.polynomial.polynomial": "polyval polyvander",
    "scipy.fft": """dct dst fft fft2 fftfreq fftn fftshift idct idst ifft ifft2 ifftn ifftshift
        irfft next_fast_len rfft rfftfreq""",
    "scipy.linalg": """block_diag cho_factor cho_solve cholesky circulant companion det dft eig eigh
        eigvalsh expm hadamard hankel helmert hilbert inv logm lstsq lu lu_factor lu_solve norm
        null_space orth pascal pinv qr solve solve_banded solve_continuous_are
        solve_continuous_lyapunov solve_discrete_are solve_discrete_lyapunov solve_triangular sqrtm
        svd svdvals toeplitz""",
    "scipy.signal": """bessel bilinear butter cheby1 cheby2 convolve convolve2d correlate ellip
        firwin get_window iirfilter iirnotch lfilter_zi savgol_coeffs sosfilt_zi""",
    "scipy.signal.windows": "*",
    "scipy.special": "*",
}
# NumPy hands calls of its array functions to their arguments. These few also use files, the print
# options or the time zone.
_ARRAY_FUNCTION = type(np.sum)
_WORLDLY = {
    *(np.save, np.savetxt, np.savez, np.savez_compressed),
    *(np.array2string, np.array_repr, np.array_str, np.datetime_as_string),
    *(np.is_busday, np.busday_count, np.busday_offset),
}
# Their Python code is traced like the user's, since it works on the user's objects.
_TRACED = {"enum", "types"}
# The parts of saturate that build on the active program, and touch nothing else.
_BUILDING = (
    "saturate.ops",
    "saturate.autodiff",
    "saturate.ir.structure",
    "saturate.ir.distributed",
)
_DATA = (
    *(bool, int, float, complex, str, bytes, range, fractions.Fraction, re.Pattern),
    *(types.NoneType, types.EllipsisType, types.UnionType, types.GenericAlias),
    *(np.str_, np.bytes_, np.finfo, np.iinfo, object),
)
_STANDARD = (os.path.join(os.path.dirname(os.__file__), ""), "<frozen")


def module_of(thing: Any) -> str:
    """The name of the module that defines a function or a class."""
    if type(thing) is types.FunctionType:
        return thing.__globals__.get("__name__") or ""
    if type(thing) is types.ModuleType:
        return thing.__name__
    owner = getattr(thing, "__objclass__", thing)
    return getattr(owner, "__module__", None) or ("numpy" if type(thing) is np.ufunc else "")


def origin(thing: Any) -> CodeOrigin:
    package = module_of(thing).partition(".")[0]
    if package == "saturate":
        return CodeOrigin.SATURATE
    if package in ("numpy", "scipy"):
        return CodeOrigin.NUMERIC
    file = getattr(sys.modules.get(package), "__file__", None) or _STANDARD[0]
    if package in sys.stdlib_module_names and file.startswith(_STANDARD):
        return CodeOrigin.STANDARD
    return CodeOrigin.USER


def is_data(x: Any) -> bool:
    """Whether it is a value that cannot change, and that holds no other object."""
    if issubclass(type(x), np.dtype):
        return x.names is None and x.metadata is None
    if issubclass(type(x), type):
        return x.__module__ in ("builtins", "numpy")
    return type(x) in _DATA or issubclass(type(x), np.number | np.bool)


def is_pure(thing: Any) -> bool:
    """Whether a library's function or class gives a result that depends on its arguments alone."""
    kind = type(thing)
    if kind is np.ufunc:  # one from `np.frompyfunc` has only a loop for objects
        return any("O" not in loop for loop in thing.types)
    if kind is _ARRAY_FUNCTION:
        return thing not in _WORLDLY
    if not callable(thing) or issubclass(kind, types.MethodType):
        return False
    if origin(thing if hasattr(kind, "__qualname__") else kind) is CodeOrigin.SATURATE:
        return module_of(thing).startswith(_BUILDING)
    if issubclass(kind, type) and issubclass(thing, BaseException):
        return origin(thing) is not CodeOrigin.USER
    name = getattr(thing, "__name__", None)
    for module, names in _PURE.items():
        if getattr(sys.modules.get(module), "__dict__", {}).get(name) is thing:
            listed = name in names.split() or (names == "*" and not issubclass(kind, type))
            if listed and origin(thing) is not CodeOrigin.USER:  # else it has been patched
                return True
    return False


def is_traced_like_the_users(function: types.FunctionType) -> bool:
    """Whether a copy of this function is run, with guards on all that it reads."""
    return origin(function) is CodeOrigin.USER or module_of(function) in _TRACED
