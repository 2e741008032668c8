"""A reordered plan notices when its order has lost a value, and computes it as written."""

import functools

import numpy as np
import pytest

import saturate
from saturate.compiler import compile_program, executable
from saturate.lower.runtime.executable import Executable
from saturate.plan.options import Options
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
