"""Values that may be None, tables that data indexes, and NumPy's iterators."""

import math

import numpy as np
import pytest

import saturate
from tests.frontend.contract import alike, compiled, runs_in_python

X = np.random.default_rng(0).normal(size=60)
CODES = np.random.default_rng(1).integers(-4, 4, 60)
GRID = X.reshape(6, 10)


def _root(v):
    if v < 0:
        return None
    return math.sqrt(v)


def roots(x):
    total = 0.0
    for v in x:
        root = _root(v)
        if root is not None and root > 0.5:
            total += root
        total += (root or 2.0) + isinstance(root, float) + (root == None)  # noqa: E711
    return total


def first_large(x):
    for i, v in enumerate(x):
        if v > 1:
            return i, x[i] * np.ones(2)
    return None


def least_positive(x):
    best = None
    for v in x:
        if v > 0 and (best is None or v < best):
            best = v
    return best


def perhaps_an_array(x):
    bias = x * 2 if x[0] > 0 else None
    return (x + 1 if bias is None else np.tanh(x + bias)), bias


@pytest.mark.parametrize("fn", [roots, first_large, least_positive, perhaps_an_array])
def test_none_on_some_paths(fn):
    fast = compiled(fn, X, -abs(X))
    assert not runs_in_python(fast, X) and not runs_in_python(fast, -abs(X))


def test_using_none_raises_pythons_error():
    compiled(lambda x: _root(x[0]) + 1, X, -X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_code_without_source_sees_the_real_none():
    missing = eval("lambda value: 1 if value is None else 2")
    fast = saturate.optimize(lambda x: missing(_root(x[0])) * x)
    for x in X, -X:
        alike(fast, x)


STEPS = ((1, 0.5), (0, 2), (-1, 0.25), (2, 1.0))
KERNELS = [np.full(3, k / 2) for k in range(4)]
PRICES = {-4: 1.5, 0: 2.5, 3: 4.0, 1000: 0.0}
SQUARES = {k: k * k for k in range(-30, 30)}
BOARD = [[1, 2, 3, 4], [5, 6, 7, 8]]


def _step(code):
    return STEPS[code]


def looked_up(codes):
    place, total, blend = 0, 0, np.zeros(3)
    for code in codes:
        move, weight = _step(code)
        place += move + SQUARES[code] + BOARD[code % 2][code]
        total += weight * PRICES.get(code, 1.0)
        blend += KERNELS[code]
        if code in (1, 2) or code not in range(-3, 4, 2) or code + 28 in SQUARES:
            place += 1
    return place, total, blend


def test_tables_indexed_by_data():
    assert not runs_in_python(compiled(looked_up, CODES), CODES)


def test_what_is_not_in_a_table_raises_pythons_error():
    compiled(lambda k: STEPS[k[0]], np.array([4]), np.array([-5]), np.array([1]))
    compiled(lambda k: PRICES[k[0]], np.array([4]), np.array([1000]))


def test_iterators_over_elements():
    def visit(a):
        total = 0.0
        for (i, j), v in np.ndenumerate(a):
            total = total / 2 + v * (i - j)
        for v in np.nditer(a):
            total = total / 2 + v
        for k, v in enumerate(a.flat):
            total = total / 2 + v * k
        return total

    compiled(visit, GRID, GRID.T, GRID[:2, :2].copy())
