import math

import numpy as np
import pytest

from saturate import UnsupportedError
from tests.frontend.plain import Traced, agree, cases, random

CASES = {}
case = cases(CASES)


@np.vectorize
def soft(x, limit=1.0):
    if abs(x) < limit:
        return x * x / 2
    return math.fabs(x) - 0.5


@case(random(10, 11), random(11))
def vectorized(x, y):
    pair = np.vectorize(lambda a, b: (a > b, 0 if a < 0 else b), otypes=[bool, np.float32])
    return soft(x), soft(x[0], limit=y), pair(x, y), soft(y[0])


@case(random(3, 5, 4))
def along_axes(x):
    return (
        np.apply_along_axis(lambda v: v.max() - v[0], 1, x),
        np.apply_along_axis(lambda v, k: np.outer(v, v[:k]), -2, x, 2),
        np.apply_along_axis(np.cumsum, 0, x[0, 0]),
    )


@case(random(20))
def pieces(x):
    masks = [x < -1, x > 0.5, x > 99]
    return (
        np.piecewise(x, masks, [-1, np.sqrt, lambda v: v - v.max(), lambda v: v - v.mean()]),
        np.piecewise(x, x > 0, [lambda v, k: v * k], 3),
    )


@case(random(5) > 0, 2)
def squared_booleans(mask, n):
    return mask**2, mask**3, mask**n, np.power(mask, 2)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    fn, args = CASES[name]
    agree(fn, *args)


def test_a_dtype_that_the_first_element_decides_is_refused():
    with pytest.raises(UnsupportedError, match="otypes"):
        Traced(lambda x: np.vectorize(lambda v: 0 if v < 0 else v)(x))(random(12))


def test_effects_of_the_applied_function_happen_for_every_row():
    def collect(x):
        seen = []
        np.apply_along_axis(lambda v: seen.append(v[0]) or v[1], 1, x)
        return len(seen), seen[-1]

    agree(collect, random(12, 2))
