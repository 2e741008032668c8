"""Functions that are decorated for Numba give what Numba gives."""

import math
import subprocess
import sys

import numpy as np
import pytest

import saturate
from saturate.ir.errors import UnsupportedError
from tests.frontend.plain import Traced, agree, cases, random

numba = pytest.importorskip("numba")

CASES = {}
case = cases(CASES)
BYTES = np.array([200, 100, 255, 3] * 4, np.uint8)
SINGLES = random(16, dtype=np.float32)
WEIGHTS, STEP = np.array([0.25, 0.5, 0.25]), 0.125


@case(BYTES, SINGLES)
@numba.njit
def scalars_widen(b, f):
    return (
        b[0] + b[1],
        b[0] - b[1],
        -f[3],
        f[0] * 0.1,
        f[0] * f[1],
        b[0] > f[0],
        ~(b[0] > 1),
        b[0] / 3,
    )


@case(BYTES, SINGLES)
@numba.njit
def expressions_on_arrays_round_once(b, f):
    total = b + b
    return (b + b) // b, total // b, f * 0.5, 3 * f + f, np.sqrt(b), b**2, ~(f > 0) & (b > 3)


@case(np.arange(20), 7)
@numba.njit
def integers_wrap(x, seed):
    for i in range(len(x)):
        seed = seed * 6364136223846793005 + 1442695040888963407
        x[i] = (seed >> 33) % 10 + (seed << 3) // 7
    return seed, seed**3, np.uint8(seed), np.uint64(seed) >> np.uint64(60)


@case(np.zeros(0), 0)
@numba.njit
def variables_have_one_type(x, flag):
    total, big = 0, 2**62
    for v in x:
        total += v
    if flag:
        big = 0.5
    return total, big * 4, (2**62 if flag == 0 else 0.5) * 4


@case(random(12), BYTES)
@numba.njit
def stores_convert(x, b):
    for i, v in enumerate(x):
        b[i] += 100
        b[i + 1] = b[i] * 3 if 0 < v < 1 else i
    x[1:] = x[:-1]
    x *= 2
    return x


@case(random(12))
@numba.njit(error_model="numpy")
def math_does_not_raise(x):
    out = np.empty((len(x), 4), dtype=numba.float64)
    for i in range(len(x)):
        out[i, 0], out[i, 1] = math.sqrt(x[i]), math.log(x[i]) + 1 / (x[i] - x[0])
        out[i, 2] = max(x[i], 0) + min(i, 3) + abs(x[i]) ** 0.5 + x[i] ** -2 + x[i] ** i
        out[i, 3] = int(x[i] * 9) + math.floor(x[i]) + round(x[i]) + float(i) + abs(i - 5)
    return out


@case(random(3, 4).astype(np.float32), BYTES)
@numba.njit
def library_calls(m, b):
    m[0] += m[1]
    picked = np.where(m > 0, m, 0.0)
    return picked, b.sum(), b.mean(), m.max(), m.T.copy(), np.array([1, 2.5]), m.shape, m.argmax()


@numba.njit("float32(int32, float32)")
def converting(n, x):
    return n * x


@case(2.75, 0.1)
def signatures_convert(n, x):
    return converting(n, x), converting(2**32 + 3, 1)


@numba.njit
def smoothed(x, i, scale=2):
    if i == 0 or i == len(x) - 1:
        return 0
    return scale * STEP * (WEIGHTS * x[i - 1 : i + 2]).sum()


@case(random(20))
@numba.njit
def helpers_and_globals(x):
    out = np.zeros_like(x)
    for i in numba.prange(len(x)):
        out[i] = smoothed(x, i) + smoothed(x, i, scale=3)
    return out


@numba.vectorize(["int32(int32, int32)", "float64(float64, float64)"])
def gap(a, b):
    return a - b if a > b else b - a


@numba.vectorize
def halved(a):
    return a / 2


@case(random(3, 12), BYTES)
def ufuncs(m, b):
    return gap(m, m[0]), gap(b, 7), gap(1.5, 2), halved(b), halved(m)


@case(random(12))
@numba.njit
def ufuncs_inside(x):
    return gap(x, 1.0), gap(x[0], x[1]), halved(x[0])


@numba.guvectorize(["f8[:], f8, f8[:], f8[:]"], "(n),()->(n),()")
def running(x, start, out, last):
    for i in range(len(x)):
        start += x[i]
        out[i] = start
    last[0] = start


@case(random(10, 12))
def generalized_ufuncs(m):
    return running(m, 1), running(m[0], m[:, 0])


@case(np.ones(12, [("x", "f4"), ("n", "i4")]))
@numba.njit
def records(t):
    for row in t:
        row["x"] += row["n"] * 0.5
    return t[0]["x"]


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_numba(name):
    fn, args = CASES[name]
    agree(fn, *args)


def test_a_ufunc_is_a_target():
    agree(gap, random(20), 0.5)


def test_prange_is_range_in_plain_code():
    def doubled(x):
        for i in numba.prange(len(x)):
            x[i] *= 2

    assert "loop" in agree(doubled, random(50)).ops()


def test_numba_raises_its_own_errors():
    @numba.njit
    def ratio(x):
        if x[0] < 0:
            raise AssertionError("negative")
        return x[0] / x[1]

    fast = saturate.optimize(ratio, fallback=False)
    assert fast(np.array([1.0, 2.0])) == 0.5
    with pytest.raises(ZeroDivisionError):
        fast(np.array([1.0, 0.0]))
    with pytest.raises(AssertionError, match="negative"):
        fast(np.array([-1.0, 1.0]))


def test_globals_stay_frozen():
    scale, table = 2.0, np.ones(2)

    @numba.njit
    def scaled(x):
        return x * scale * table[0]

    fast = Traced(scaled)
    assert fast(1.0) == 2
    scale, table[0] = 3.0, 5
    assert fast(1.0) == scaled(1.0) == 2
    scaled.recompile()
    with pytest.raises(UnsupportedError, match="has changed"):
        fast(1.0)


@pytest.mark.parametrize("now", [2.0, 3.0])
def test_globals_of_code_that_numba_compiled_earlier_are_checked(now):
    scale = 2.0

    @numba.njit("f8(f8)")
    def scaled(x):
        return x * scale

    scale = now
    if now == 2:
        agree(scaled, 1.0)
        return
    with pytest.raises(UnsupportedError, match="another value of scale"):
        Traced(scaled)(1.0)


@numba.njit
def draws(x):
    return x + np.random.random()


@numba.njit
def overlapping(x):
    x[1:] += x[:-1]


@numba.njit
def ill_typed(x):
    return x.mean(keepdims=True)


@pytest.mark.parametrize("fn", [draws, overlapping, ill_typed])
def test_the_rest_is_left_to_numba(fn):
    with pytest.raises(UnsupportedError):
        Traced(fn)(random(4))


def test_numba_is_not_imported():
    code = "import sys, saturate; saturate.trace(abs, 'f32[2]'); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
