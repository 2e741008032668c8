"""Gradients where a naive chain rule meets 0 * inf, 0 * nan or a singular matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import saturate

GAPPY = np.array([[1, 2], [np.nan, 1], [3, 4], [np.inf, 2]])
KEPT = np.array([0, 2])
SKEW = np.array([[2.0, 1], [0, 3]])


def differences(fn, x, step=1e-6):
    with np.errstate(all="ignore"):
        steps = step * np.eye(x.size).reshape(-1, *x.shape)
        found = [(fn(x + s) - fn(x - s)) / (2 * step) for s in steps]
    return np.reshape(found, x.shape + np.shape(found[0]))


def accumulated(x):
    total = 0.0
    for i in range(50):
        total += i * x[i % 2] ** 2
    return np.sqrt(total)


def recurrent(w):
    h = GAPPY[:3] * 1
    for _ in range(50):
        h = np.tanh(h @ w)
    return h[KEPT].sum()


CASES = {
    "std": (lambda x: x.mean() + x.std(), np.ones(4)),
    "nanstd": (lambda x: np.nanstd(x, ddof=1) + x[0], np.ones(4)),
    "distances": (lambda r: np.sqrt(((r[:, None] - r) ** 2).sum(-1)).sum(), SKEW),
    "dot": (lambda x: np.sqrt(x @ x) + x[0], np.zeros(2)),
    "quadratic_form": (lambda x: (x @ SKEW @ x) ** 0.5 + x[1], np.zeros(2)),
    "weighted": (lambda x: np.sqrt(np.mean(SKEW[0] * x * x)) + x[1], np.zeros(2)),
    "accumulated": (accumulated, np.zeros(2)),
    "3-norm": (lambda x: np.linalg.norm(x, 3) + x[0], np.zeros(2)),
    "half-norm": (lambda x: np.linalg.norm(x, 0.5), np.array([0.0, 0.0])),
    "nanmean": (lambda w: np.nanmean((GAPPY[:3] @ w) ** 2), np.array([0.5, 0.2])),
    "picked": (lambda w: np.sum((GAPPY @ w)[KEPT] ** 2), SKEW),
    "sliced": (lambda w: np.sum(np.einsum("ij,kj->ki", GAPPY, w)[:, ::2] ** 2), SKEW),
    "two_layers": (lambda w: np.nansum(np.tanh(GAPPY[:3] @ w / 9) @ w), SKEW),
    "recurrent": (recurrent, SKEW / 4),
    "rank_one": (np.linalg.det, np.array([[1.0, 2], [2, 4]])),
    "rank_zero": (np.linalg.det, np.zeros((3, 3))),
    "stack": (lambda a: np.linalg.det(a) @ SKEW[0], np.array([SKEW, [[0, 1], [0, 5]]])),
}


@pytest.mark.parametrize("name", CASES)
def test_both_modes_agree_with_central_differences(name):
    fn, x = CASES[name]
    wanted, way = differences(fn, x), np.arange(1.0, x.size + 1).reshape(x.shape)
    assert_allclose(saturate.grad(fn)(x), wanted, rtol=1e-5, atol=1e-6)
    assert_allclose(saturate.jvp(fn, [x], [way])[1], np.sum(wanted * way), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["std", "distances", "dot", "two_layers", "stack"])
def test_compiled(name):
    fn, x = CASES[name]
    found = saturate.optimize(saturate.grad(fn), fallback=False)(x)
    assert_allclose(found, differences(fn, x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["nanmean", "two_layers", "rank_one"])
def test_second_order(name):
    fn, x = CASES[name]
    wanted = differences(saturate.grad(fn), x)
    assert_allclose(saturate.hessian(fn)(x), wanted, rtol=1e-5, atol=1e-6)


def test_a_complex_singular_determinant():
    found = saturate.grad(lambda a: np.linalg.det(a).real)(np.array([[1j, 2], [2j, 4]]))
    assert_allclose(found, [[4, 2j], [-2, -1j]], atol=1e-14)


def test_what_is_really_infinite_or_undefined_stays_so():
    assert_array_equal(saturate.grad(lambda x: np.sqrt(2 * x).sum())(np.zeros(1)), [np.inf])
    found = saturate.grad(lambda w: (GAPPY[:3] @ w)[1:].sum())(np.ones(2))
    assert_array_equal(found, [np.nan, 5])
