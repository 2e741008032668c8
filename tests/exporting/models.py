"""Functions that the tests export."""

import numpy as np

TABLE = np.arange(60, dtype="f4").reshape(20, 3)
CHAIN_TYPES = "f32[n,256]", "f32[256,256]", "f32[256]"


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def lookup(total, index, scale):
    total += TABLE[index].sum(0) * scale
    return {"rows": TABLE[index], "largest": total.max()}


def chain(a, b, v):
    return a @ b @ v


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


def chain_arguments(n, scale=1.0):
    """At a scale of 1e25, `b @ v` overflows and the written order does not."""
    return normal(n, 256) / scale, normal(256, 256) * scale, normal(256) * scale


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * abs(want).max(), strict=True)
