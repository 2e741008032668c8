"""The inner loops of `np.linalg` and `np.fft`, which call LAPACK and pocketfft."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.errors import expect
from saturate.ir.expr import Size
from saturate.ir.program import Routine
from saturate.ir.routine import declare
from saturate.ir.types import BOOL, F64, Type
from saturate.numpy_loops import LAPACK_ERRORS, inner_loop, item_axes, ufunc_named

Sizes = tuple[int, ...]

# Flops, in units of the square of the shorter side times the longer one.
_WORK: dict[str, float] = {
    "eigvalsh": 2,
    "eigh": 9,
    "eigvals": 12,
    "eig": 27,
    "svd": 4,
    "svd_s": 14,
    "svd_f": 22,
}
_WORK |= {"inv": 2.7, "cholesky": 0.35, "qr_r_raw": 2, "qr_reduced": 2, "qr_complete": 4}
_WORK |= {"lstsq": 6}
# Measured with OpenBLAS on AVX2: its share of the peak, and the cycles of a call and of each
# element, which NumPy copies to the order of Fortran and back.
_PACE, _CALL, _ELEMENT = 0.35, 700, 6
_LARGE = 1 << 20  # flops, from which OpenBLAS starts threads of its own


def _lapack_flops(a: Sizes, *others: Sizes, name: str, errors: str) -> float:
    share = _WORK.get(name.removesuffix("_lo").removesuffix("_up"), 0.7)
    return share * min(a) * math.prod(a) + 2 * a[0] * sum(map(math.prod, others))


def _lapack_cycles(*shapes: Sizes, **attrs: Any) -> float:
    return _CALL + _ELEMENT * sum(map(math.prod, shapes))


def _results(name: str, items: tuple[Type, ...], sizes: dict[str, Size]) -> list[Type]:
    """By the signature of NumPy's function. `sizes` are those that no operand has."""
    axes = item_axes(ufunc_named(name))
    for labels, item in zip(axes, items, strict=False):
        for label, n in zip(labels, item.shape, strict=True):
            expect(sizes.setdefault(label, n) == n, f"the operands of {name} do not fit together")
    _, dtypes = inner_loop(name, [item.dtype for item in items])
    pairs = list(zip(dtypes, axes, strict=True))[len(items) :]
    return [Type(dtype, tuple(sizes[label] for label in labels)) for dtype, labels in pairs]


def _lapack_types(*items: Type, name: str, errors: str) -> list[Type]:
    expect(name in LAPACK_ERRORS, f"there is no LAPACK routine {name!r}")
    expect(errors in ("raise", "nan", "flag"), "errors are raised, or give NaN or a flag")
    expect(np.finfo(items[0].dtype).dtype == F64, "LAPACK is called in double precision")
    (rows, columns), least = items[0].shape, expr.minimum(*items[0].shape)
    expect(name != "qr_reduced" or items[1].shape == (least,), "qr needs a scale for each column")
    expect(name != "qr_complete" or expr.nonnegative(rows - columns), "qr needs a tall matrix")
    found = _results(name, items, {"p": least})
    return found + [items[0]] * (name == "qr_r_raw") + [Type(BOOL, ())] * (errors == "flag")


def _lapack(*arrays: np.ndarray, name: str, errors: str) -> list[np.ndarray]:
    def called(*operands: np.ndarray) -> tuple[list[np.ndarray], bool]:
        heard: list[object] = []
        first = operands[0].copy()  # qr leaves its result there
        with np.errstate(all="ignore", invalid="call", call=lambda *error: heard.append(error)):
            found = ufunc_named(name)(first, *operands[1:])
        results = list(found) if type(found) is tuple else [found]
        return results + [first] * (name == "qr_r_raw"), bool(heard)

    results, failed = called(*arrays)
    if failed and errors == "raise":
        raise np.linalg.LinAlgError(LAPACK_ERRORS[name])
    if errors == "flag":
        stack = arrays[0].shape[:-2]
        flags = [called(*(x[at] for x in arrays))[1] for at in np.ndindex(stack)]
        results.append(np.array(flags, bool).reshape(stack))
    return results


def _ranks(name: str, **attrs: Any) -> tuple[int, ...]:
    ufunc = ufunc_named(name)
    return tuple(map(len, item_axes(ufunc)[: ufunc.nin]))


# With errors="nan" a matrix that fails gives NaNs, and with "flag" a last result says so too.
lapack: Callable[..., Any] = declare(
    "lapack",
    Routine(
        _ranks,
        _lapack_cycles,
        _lapack_flops,
        has_threads=lambda *shapes, **attrs: _lapack_flops(*shapes, **attrs) > _LARGE,
        pace=_PACE,
    ),
    _lapack_types,
    _lapack,
    may_fail=lambda op: op.attrs["errors"] == "raise",
)


def _transform_types(x: Type, scale: Type, *, name: str, size: Size) -> list[Type]:
    expect(name in ("fft", "ifft", "rfft_n_even", "rfft_n_odd", "irfft"), f"no transform {name!r}")
    least = 2 if name == "rfft_n_even" else 1
    expect(not isinstance(size, int) or size >= least, "a transform needs some points")
    return _results(name, (x, scale), {item_axes(ufunc_named(name))[2][0]: size})


def _transform(x: np.ndarray, scale: np.ndarray, *, name: str, size: int) -> np.ndarray:
    dtype = inner_loop(name, [x.dtype, scale.dtype])[1][2]
    return ufunc_named(name)(x, scale, out=np.empty((*x.shape[:-1], size), dtype))


def _transform_flops(x: Sizes, scale: Sizes, *, name: str, size: Size) -> float:
    n = max(*x, expr.hint(size), 2)
    return (2.5 if "rfft" in name else 5) * n * math.log2(n)


# `size` is the length of the result.
pocketfft: Callable[..., Any] = declare(
    "pocketfft",
    Routine(
        _ranks, lambda *xs, **attrs: 200 + _transform_flops(*xs, **attrs) / 2, _transform_flops
    ),
    _transform_types,
    _transform,
)
