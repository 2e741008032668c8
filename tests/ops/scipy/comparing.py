"""Compares a traced call of SciPy with the plain one."""

import numpy as np

from saturate.calls.trees import leaves
from saturate.ir.passes.flatten import walk
from tests.frontend.plain import Traced


def numbers(*shape, dtype=np.float64, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape)
    if np.dtype(dtype).kind in "iu":
        return (values * 40).astype(np.int64).astype(dtype)
    return values.astype(dtype)


def assert_matches(got, want, floor=0.0):
    """Equal in types. Floats are near relative to themselves, or else to `floor`."""
    got, want = list(leaves(got)), list(leaves(want))
    assert list(map(type, got)) == list(map(type, want))
    for g, w in zip(got, want, strict=True):
        dtype = np.asarray(w).dtype
        if dtype.kind in "fc":
            tolerance = 64 * np.finfo(dtype).eps
            np.testing.assert_allclose(g, w, tolerance, tolerance * floor, strict=True)
        else:
            np.testing.assert_array_equal(g, w, strict=True)


def calls_of(traced):
    """The routines that the last trace leaves to SciPy."""
    ops = walk(traced.calls[-1].program)
    return [op.attrs["routine"] for op in ops if op.name == "scipy_call"]


def matches(fn, *args, floor=0.0):
    """Check the traced function, and give the routines that it leaves to SciPy."""
    traced = Traced(fn)
    with np.errstate(all="ignore"):
        assert_matches(traced(*args), fn(*args), floor)
    return calls_of(traced)


def native(fn, *args, floor=0.0):
    assert matches(fn, *args, floor=floor) == []
