"""The expansions as machine code, with rare and usual inputs in the same vectors."""

import numpy as np
import pytest
from scipy import special

from saturate.compiler import executable
from saturate.options import Options
from tests.ops.math.expanded import run_expanded, traced
from tests.ops.math.samples import assert_agrees, corners

UNARY = [np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tanh, np.arcsin, special.expit]
BINARY = [np.power, np.remainder, np.hypot, np.arctan2]


def compiled(fn, *arrays):
    return executable(traced(fn, *arrays), Options(numerics="strict"))(*arrays)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("functions", [UNARY, BINARY], ids=["unary", "binary"])
def test_machine_code_agrees_with_the_expansions(functions, dtype):
    args = [x.ravel() for x in np.meshgrid(*[corners(np.dtype(dtype))] * functions[0].nin)]
    results = compiled(lambda *xs: [function(*xs) for function in functions], *args)
    for function, got in zip(functions, results, strict=True):
        assert_agrees(got, run_expanded(function, *args), args, ulp=1)


def test_integer_slow_paths_are_exact():
    a, b = (x.ravel() for x in np.meshgrid(*[corners(np.dtype("u2"))] * 2))
    power, gcd = compiled(lambda a, b: (a**b, np.gcd(a, b)), a, b)
    assert_agrees(power, a**b, [a, b])
    assert_agrees(gcd, np.gcd(a, b), [a, b])
