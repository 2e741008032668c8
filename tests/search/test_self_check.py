"""A reordered plan notices when its order has lost a value, and computes it as written."""

import functools

import numpy as np
import pytest

import saturate
from saturate.compiler import compile_program, executable
from saturate.lower.runtime.python.executable import Executable
from saturate.lower.runtime.python.failures import RETRY, STREAK, Failures
from saturate.options import Options
from tests.search.searching import normal

N = 256


@functools.cache
def compiled(fn, *types):
    """A function that gives the result, and how many values it computed again."""
    redone = []

    @functools.cache
    def as_written(region):
        run = executable(region, Options(numerics="strict"))
        return lambda *arrays: redone.append(region) or run(*arrays)

    binary = compile_program(saturate.trace(fn, *types))
    program = Executable(binary, as_written)

    def call(*args):
        redone.clear()
        return program(*args)[0], len(redone)

    return call


def run(fn, *args):
    got, redone = compiled(fn, *(f"f32[{','.join(map(str, x.shape))}]" for x in args))(*args)
    with np.errstate(all="ignore"):
        want = fn(*args)
    scale = abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * scale)
    return got, redone


def project(a, b, v):
    return a @ b @ v


def operands(*scales):
    arrays = normal((N, N), (N, N), (N,), dtype=np.float32)
    return [x * np.float32(scale) for x, scale in zip(arrays, scales, strict=True)]


def test_ordinary_data_is_computed_once():
    assert run(project, *operands(1, 1, 1))[1] == 0


@pytest.mark.parametrize(
    "scales", [(1e-25, 1e25, 1e25), (1e25, 1e-25, 1e-25), (1e22, 1e-22, 1e-21)]
)
def test_an_intermediate_that_overflows_or_underflows_is_not_used(scales):
    got, redone = run(project, *operands(*scales))
    assert redone == 1 and np.isfinite(got).all() and got.all()


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("position", range(3))
def test_infinities_and_nans_land_where_the_written_order_puts_them(special, position):
    args = operands(1, 1, 1)
    args[position].flat[7] = special
    assert run(project, *args)[1] == 1


def test_an_infinity_does_not_vanish_with_the_zeros_of_a_diagonal_matrix():
    def scaled(d, a):
        return np.diag(d) @ a

    d, a = normal((N,), (N, N), dtype=np.float32)
    assert run(scaled, d, a)[1] == 0
    a[3, 5] = np.inf
    got, redone = run(scaled, d, a)
    assert redone == 1 and np.isnan(got[:, 5]).sum() == N - 1


def test_a_later_function_cannot_hide_an_overflow():
    def squashed(a, b, v):
        return np.tanh(a @ b @ v * 1e-28)

    got, redone = run(squashed, *operands(1e-25, 1e25, 1e25))
    assert redone == 1 and abs(got).max() < 1


def attention(x, wq, wk, v, mask):
    scores = x[:4] @ wq @ (x @ wk).T / 16 + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("sharpness", [0.05, 1])
def test_masks_and_softmax_tails_do_not_set_it_off(sharpness):
    x, wq, wk, v = normal((N, N), (N, N), (N, N), (N, 8), dtype=np.float32)
    mask = np.where(np.arange(N) < N // 2 + np.arange(4)[:, None], 0, -np.inf).astype(np.float32)
    args = x, wq * np.float32(sharpness), wk / 16, v, mask
    assert "self_check" in saturate.optimize(attention).explain(*args).to_dict()["rules"]
    assert run(attention, *args)[1] == 0


def test_an_argument_is_updated_once_with_the_checked_value():
    def accumulate(a, b, v):
        v += a @ b @ v

    a, b, v = operands(1e-25, 1e25, 1e25)
    want = v + a @ b @ v
    saturate.optimize(accumulate, fallback=False, cache=False)(a, b, v)
    np.testing.assert_allclose(v, want, rtol=0, atol=1e-4 * abs(want).max())


def offset(*shape):
    """Small whole numbers far from zero, whose differences the written order gets exactly."""
    return (2**20 + np.random.default_rng(1).integers(0, 8, shape)).astype(np.float32)


def differences(n):
    return (np.eye(n, k=1) - np.eye(n))[:-1].astype(np.float32)


@pytest.mark.parametrize("scale", [1, 2.0**-90, 2.0**70], ids=["plain", "tiny", "huge"])
@pytest.mark.parametrize("columns", [(), (2,), (24,)], ids=["vector", "thin", "matrix"])
def test_cancellation_is_found_at_any_scale(columns, scale):
    (v,) = normal((N, *columns), dtype=np.float32)
    assert run(project, differences(N), offset(N, N) * np.float32(scale), v)[1] == 1


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("columns", [(), (24,)], ids=["vector", "matrix"])
def test_cancellation_in_a_few_small_rows_is_found(columns, rows):
    a, v = (abs(x) for x in normal((N, N), (N, *columns), dtype=np.float32))
    a[:rows], b = differences(N)[:rows], offset(N, N)
    got, redone = run(project, a, b, v)
    assert redone == 1
    np.testing.assert_allclose(got[:rows], (a @ b @ v)[:rows], rtol=0, atol=1e-3)


def test_underflow_in_one_column_is_found():
    a, b, _ = operands(1e20, 1e-24, 1)
    v = np.ones((N, 2), np.float32) * np.float32([1, 1e-24])
    got, redone = run(project, a, b, v)
    assert redone == 1 and got.all()


def test_a_product_that_is_also_written_is_not_taken_for_exact():
    def both(a, b, v):
        return a @ b @ v + (b @ v * np.float32(1e-12))[1:]

    assert run(both, differences(N), offset(N, N), *normal((N,), dtype=np.float32))[1] == 1


def mean_residual(x, w, y):
    return (x @ w - y).sum()


def shifted(x, u, mean, w):
    return (x - u @ mean) @ w


def perturbed(d, base, p):
    return d @ base + d @ p


def test_sums_that_are_taken_apart_or_joined_are_checked():
    x, u = offset(4 * N, N), np.ones((4 * N, 16), np.float32)
    w, p = normal((N,), (N, N), dtype=np.float32)
    mean = np.full((16, N), 2**16, np.float32)
    assert run(shifted, x, u, mean, w)[1] == 1
    # Each of the two products is small here, and only their terms are large.
    assert run(shifted, x, u, mean, np.resize(np.float32([1, -1]) / 3, N))[1] == 1
    assert run(perturbed, differences(N), np.full_like(p, 2**20), p / 100)[1] == 1
    x, w = offset(8 * N, N) % 1024, np.ones((N, 16), np.float32)
    assert run(mean_residual, x, w, x @ w - np.float32(0.125))[1] == 1


def chain(a, b, v):
    for _ in range(6):
        a = a @ b
    return a @ v


@pytest.mark.parametrize("columns", [(), (24,)], ids=["vector", "matrix"])
@pytest.mark.parametrize(
    "shape",
    [
        lambda x: x,
        abs,
        lambda x: x * (x > 1.5),
        lambda x: x * np.logspace(-3, 0, len(x), dtype=np.float32).reshape(-1, *[1] * (x.ndim - 1)),
        lambda x: (x.T * (np.arange(len(x)) % 3 > 0)).T,
        np.zeros_like,
    ],
    ids=["normal", "positive", "sparse", "graded rows", "zero rows", "zeros"],
)
def test_well_conditioned_data_passes(shape, columns):
    args = [shape(x) / 8 for x in normal((N, N), (N, N), (N, *columns), dtype=np.float32)]
    assert run(project, *args)[1] == run(chain, *args)[1] == 0


def descend(a, b, x):
    target = a.T @ b
    for _ in range(300):
        x = x - np.float32(3e-4) * (a.T @ (a @ x) - target)
    return x


def step(a, b, x):
    return x - np.float32(3e-4) * (a.T @ a @ x - a.T @ b)


@pytest.mark.parametrize("fn", [descend, step])
def test_an_iteration_passes_while_its_residual_vanishes(fn):
    a, noise = normal((8 * N, 64), (8 * N,), dtype=np.float32)
    b = a @ np.linspace(1, 2, 64, dtype=np.float32) + noise
    solution = np.linalg.lstsq(a, b)[0]
    assert "self_check" in saturate.optimize(fn).explain(a, b, solution).to_dict()["rules"]
    assert run(fn, a, b, solution)[1] == 0


def test_a_plan_that_keeps_failing_goes_straight_to_the_written_order_and_comes_back(monkeypatch):
    failures, note = [], Failures.note
    monkeypatch.setattr(Failures, "note", lambda *args: failures.append(1) or note(*args))
    fast = saturate.optimize(project, fallback=False, cache=False)
    good, bad = operands(1, 1, 1), operands(1e-25, 1e25, 1e25)
    reordered = fast(*good)
    for _ in range(2 * STREAK):  # failures that are not in a row
        fast(*bad)
        np.testing.assert_array_equal(fast(*good), reordered)
    failures.clear()
    for _ in range(20):
        np.testing.assert_allclose(fast(*bad), project(*bad), rtol=0, atol=1e23)
    assert len(failures) == STREAK
    results = [fast(*good) for _ in range(RETRY)]
    assert (results[0] != reordered).any() and (results[-1] == reordered).all()


@pytest.mark.parametrize("numerics", ["strict", "safe", "fast"])
@pytest.mark.parametrize("shape", [(256, 64), (4096, 3), (5, 1000)])
@pytest.mark.parametrize(
    "total",
    [
        lambda x, signs: (x * signs).sum(1).sum(),
        lambda x, signs: np.einsum("ij,ij->i", x, signs).sum(),
        lambda x, signs: np.trace(x @ signs.T),
    ],
)
def test_terms_that_cancel_within_rows_do_not_pile_up_in_their_total(total, shape, numerics):
    x, signs = np.random.default_rng(0).integers(100, size=shape) + 2.0**52, np.zeros(shape)
    signs[:, 0], signs[:, 1] = 1, -1
    got = saturate.optimize(total, numerics=numerics, fallback=False)(x, signs)
    assert got == (x[:, 0] - x[:, 1]).sum()
