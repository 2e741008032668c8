"""The random operators: their distributions, and when they repeat."""

import math

import numpy as np
import pytest

import saturate
from saturate.onnx import as_function
from tests.onnx.models import optimized, parsed, single

N = 40_000
X = np.zeros((2, N // 2), np.float32)
NOISE = 5 / math.sqrt(N)  # five standard errors


def test_draws_follow_their_distributions_and_are_independent():
    fast = optimized(
        parsed(f"""g (float[2,{N // 2}] x) => (a, b, c) {{
        a = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
        b = RandomNormalLike(x)
        c = RandomUniform <shape = [{N}], low = -1.0, high = 3.0, dtype = 11> ()
    }}""")
    )
    (a, b, c), (again, _, _) = fast(X), fast(X)
    assert (a.dtype, a.shape, c.dtype, fast.compilations) == (X.dtype, X.shape, np.float64, 1)
    for x in -2, -0.5, 0, 1:
        assert abs((a < 3 + 2 * x).mean() - math.erfc(-x / math.sqrt(2)) / 2) < NOISE / 2
        assert abs((c < x + 1).mean() - (x + 2) / 4) < NOISE / 2
    series = [x.ravel() for x in (a, b, c, again, np.roll(a, 1))]
    assert abs(np.corrcoef(series) - np.eye(5)).max() < NOISE


def test_choices_follow_their_probabilities():
    p = np.float32([[0.2, 0, 0.8], [0.5, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        drawn = as_function(single("Multinomial", 17, p, sample_size=N))(np.log(p) + 200)
    shares = [np.bincount(row, minlength=3) / N for row in drawn]
    assert drawn.dtype == np.int32 and abs(shares - p).max() < NOISE / 2 and not shares[0][1]
    many = np.repeat(p, N, 0)
    hits = as_function(single("Bernoulli", 17, many))(many)
    assert abs(hits.reshape(2, N, 3).mean(1) - p).max() < NOISE / 2


def test_a_seed_repeats_the_series_of_calls():
    def series(**seed):
        fast = optimized(single("RandomUniformLike", 17, X[:, :4], **seed))
        return [fast(X[:, :4]).tolist() for _ in range(2)]

    first = series(seed=1.0)
    assert first == series(seed=1.0) and first[0] != first[1] and series() != series()


def test_a_draw_in_a_loop_is_refused_on_loading():
    model = parsed("""g (float[3] x) => (y) {
        y = Scan (x) <num_scan_inputs = 1, body = b (e) => (r) { r = RandomNormalLike(e) }>
    }""")
    with pytest.raises(saturate.UnsupportedError, match="Scan with a random operator"):
        optimized(model)
