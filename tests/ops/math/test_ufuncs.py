"""Every ufunc, expanded into primitives, against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from saturate.ir.types import DTYPES
from tests.ops.math.expanded import run_expanded
from tests.ops.math.samples import assert_agrees, corners

UFUNCS = sorted(
    {u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature} - {np.isnat},
    key=lambda u: u.__name__,
)
CIRCULAR = [
    inverse + name + h
    for name in ("sin", "cos", "tan")
    for inverse in ("", "arc")
    for h in ("", "h")
]
APPROXIMATE = {*CIRCULAR, "log", "log2", "log10", "exp", "exp2", "expm1", "log1p"}
APPROXIMATE |= {"power", "float_power", "cbrt", "arctan2", "hypot", "logaddexp", "logaddexp2"}
# NumPy's own result for a pair of zeros depends on where in the array they are.
EITHER_ZERO = {np.fmax, np.fmin, np.maximum, np.minimum}


def loops(ufunc):
    """The operand dtypes of each of NumPy's loops, among those that we compile."""
    found = {tuple(map(np.dtype, types.split("->")[0])) for types in ufunc.types}
    return sorted((d for d in found if set(d) <= set(DTYPES.values())), key=str)


def check(ufunc, arrays):
    name, kind = ufunc.__name__, arrays[0].dtype.kind
    if ufunc is np.power and kind == "i":
        arrays = [arrays[0], np.maximum(arrays[1], 0)]
    with np.errstate(all="ignore"):
        want = ufunc(*arrays)
    got = run_expanded(ufunc, *arrays)
    if ufunc.nout == 1:
        got, want = [got], [want]
    for ours, theirs in zip(got, want, strict=True):
        assert_agrees(
            ours,
            theirs,
            arrays,
            ulp=8 if name in APPROXIMATE or kind == "c" else 0,
            floor=1 if name.startswith("logaddexp") else 0,  # these cancel around 0
            signed_zeros=ufunc not in EITHER_ZERO and kind != "c",
        )


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda u: u.__name__)
def test_special_values_of_every_real_dtype(ufunc):
    for dtypes in loops(ufunc):
        if dtypes[0].kind != "c":
            check(ufunc, [x.ravel() for x in np.meshgrid(*map(corners, dtypes))])


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda u: u.__name__)
@settings(max_examples=max(8, settings().max_examples // 3))
@given(data=st.data())
def test_arbitrary_real_operands(ufunc, data):
    dtypes = data.draw(st.sampled_from([d for d in loops(ufunc) if d[0].kind != "c"]))
    check(ufunc, [data.draw(hnp.arrays(dtype, 12)) for dtype in dtypes])


def complex_grid(parts, dtype):
    return np.array(list(itertools.starmap(complex, itertools.product(parts, parts))), dtype)


COMPLEX = [u for u in UFUNCS if any(d[0].kind == "c" for d in loops(u))]


@pytest.mark.parametrize("ufunc", COMPLEX, ids=lambda u: u.__name__)
def test_complex_operands_on_both_sides_of_the_branch_cuts(ufunc):
    parts = [0.0, -0.0, 0.3, -0.75, 1, -1, 2, -2.5]
    for dtype, *_ in (d for d in loops(ufunc) if d[0].kind == "c"):
        grid = complex_grid(parts, dtype)
        arrays = [x.ravel() for x in np.meshgrid(*[grid] * ufunc.nin)]
        with np.errstate(all="ignore"):
            want = ufunc(*arrays)
        ulp = 64 if "power" in ufunc.__name__ else 8
        assert_agrees(run_expanded(ufunc, *arrays), want, arrays, ulp, signed_zeros=False)


@pytest.mark.parametrize(
    "name", ["absolute", "sqrt", "log", *CIRCULAR, "exp", "log2", "log10", "sign"]
)
def test_complex_operands_of_extreme_size(name):
    parts = [0, 1e-310, -1e-200, 1e-9, 1, -50, 710.2, 1e200, -1.5e308]
    parts += [np.inf, -np.inf, np.nan]
    z, ufunc = complex_grid(parts, complex), getattr(np, name)
    with np.errstate(all="ignore"):
        assert_agrees(run_expanded(ufunc, z), ufunc(z), [z], 8, signed_zeros=False)


@pytest.mark.parametrize(
    "ufunc", [u for u in COMPLEX if "power" not in u.__name__], ids=lambda u: u.__name__
)
def test_complex_operands_with_infinite_and_nan_parts(ufunc):
    grid = complex_grid([0.0, -0.0, 1.5, -2, np.inf, -np.inf, np.nan], complex)
    arrays = [x.ravel() for x in np.meshgrid(*[grid] * ufunc.nin)]
    with np.errstate(all="ignore"):
        want = ufunc(*arrays)
    # The sign of a zero in cos(nan * 1j) is that of the NaN.
    assert_agrees(run_expanded(ufunc, *arrays), want, arrays, 8, signed_zeros=ufunc is not np.cos)
