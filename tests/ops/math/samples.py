"""The values at which math functions go wrong, and a comparison in ULP."""

import numpy as np


def corners(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 5, 12, 55, 63, 64, 89, 127, 150, 1074, 2100, info.max, info.max - 1]
        values += [1134903170, 1836311903, 4660046610375530309, 7540113804746346429]  # Fibonacci
        values += [info.min, *(-v for v in values)]
        return np.array([v for v in values if info.min <= v <= info.max], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal / 3, info.smallest_normal, info.eps]
    sizes += [
        0.1,
        0.5,
        1 - info.epsneg,
        1,
        1 + info.eps,
        np.pi / 2,
        2,
        2.5,
        3,
        10,
        88.5,
        100,
        709.5,
    ]
    sizes += [740, 52000.5, 1 / info.eps + 1, np.sqrt(info.max), info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def assert_agrees(got, want, operands, ulp=0, floor=0, signed_zeros=True):
    """Within `ulp` of the size of `want`, or of `floor` if that is more; NaN for NaN."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    fine = got == want
    if want.dtype.kind in "fc":
        info, fine = np.finfo(want.dtype), True
        parts = [(got.real, want.real), (got.imag, want.imag)]
        with np.errstate(all="ignore"):
            size = np.max([np.where(np.isfinite(b), abs(b), 0) for _, b in parts], 0, initial=floor)
            allowed = ulp * np.spacing(np.minimum(size, info.max / 2)).astype(float)
            for a, b in parts:
                close = (a == b) | (abs(a.astype(float) - b) <= allowed)
                if signed_zeros:
                    close &= (a != b) | (np.signbit(a) == np.signbit(b))
                fine = fine & (close | (np.isnan(a) & np.isnan(b)))
    wrong = [([x[at] for x in operands], got[at], want[at]) for at in np.flatnonzero(~fine)[:4]]
    assert not wrong, f"(operands, ours, theirs): {wrong}"
