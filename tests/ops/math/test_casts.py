import warnings

import numpy as np
import pytest

from saturate.ir.types import DTYPES
from tests.ops.math.expanded import run_expanded
from tests.ops.math.samples import assert_agrees, corners

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)


def check(x, dtype):
    with warnings.catch_warnings(action="ignore"):
        assert_agrees(run_expanded(lambda x: x.astype(dtype), x), x.astype(dtype), [x])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, bool])
def test_every_half_widens_exactly(dtype):
    check(HALVES, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_narrowing_rounds_once_at_every_tie(dtype):
    steps = np.append(HALVES[:0x7C00].astype(dtype), dtype(65536))
    ties = (steps[1:] + steps[:-1]) / 2
    x = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    check(np.concatenate([x, -x, corners(np.dtype(dtype))]), np.float16)


@pytest.mark.parametrize("special", ["f16", "c64", "c128"])
@pytest.mark.parametrize("other", DTYPES)
def test_casts_in_both_directions(special, other):
    special, other = DTYPES[special], DTYPES[other]
    x = np.array([0, 1, 2.75, 100.5]) + (np.array([1j, 0, 0, -2j]) if special.kind == "c" else 0)
    check(x.astype(special), other)
    check(corners(other) if other.kind != "c" else x.astype(other), special)
