"""SciPy's routines as library calls inside compiled code."""

import itertools
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
from scipy import fft, integrate, interpolate, linalg, ndimage, signal, spatial, special, stats

import saturate
from saturate.ops.scipy.catalog import ROUTINES, routine_at
from saturate.ops.scipy.listening import Listener
from tests.frontend.contract import compiled, runs_in_python
from tests.frontend.plain import Traced
from tests.ops.scipy.comparing import assert_matches, matches, numbers

SQUARE = numbers(6, 6) @ numbers(6, 6).T + np.eye(6)
CALLS = {
    "ufunc": lambda a, x: special.jv(2, x) + special.j0(a),
    "ufunc with two results": lambda a, x: special.fresnel(x),
    "complex ufunc": lambda a, x: special.erf(x * 1j),
    "banded": lambda a, x: linalg.solve_banded((1, 1), a[:3], x * 1j),
    "definite bands": lambda a, x: linalg.solveh_banded(np.stack([x, 9 + x * x]), x),
    "triangular": lambda a, x: linalg.solve_triangular(a, x * 1j, lower=True),
    "cholesky": lambda a, x: linalg.cho_solve(linalg.cho_factor(a), x),
    "lu": lambda a, x: linalg.lu_solve(linalg.lu_factor(a), a),
    "expm": lambda a, x: linalg.expm(a * x[0]),
    "det": lambda a, x: (linalg.det(a), linalg.norm(x)),
    "fft": lambda a, x: fft.irfft(fft.rfft(a, axis=0), n=len(a), axis=0) + fft.dct(x),
    "trapezoid": lambda a, x: (integrate.trapezoid(x, dx=x[0]), integrate.simpson(a)),
    "pchip": lambda a, x: interpolate.pchip_interpolate(np.arange(6), x, abs(x)),
    "median": lambda a, x: ndimage.median_filter(a, 6),
    "label": lambda a, x: ndimage.label(a > 0),
    "sos": lambda a, x: signal.sosfilt(signal.butter(2, 0.3, output="sos"), x),
    "zscore": lambda a, x: stats.zscore(a, axis=1),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_library_call(name):
    assert matches(CALLS[name], SQUARE, numbers(6))


def test_every_listed_routine_exists():
    assert all(callable(routine_at(f"{m}.{name}")) for m in ROUTINES for name in ROUTINES[m])


@pytest.mark.parametrize("path", ["io.savemat", "special.seterr", "stats.norm.rvs", "os.system"])
def test_a_program_can_name_no_other_code(path):
    with pytest.raises(saturate.UnsupportedError, match="not a routine"):
        routine_at(path)


def test_shapes_follow_changing_sizes():
    traced = Traced(lambda x, k: (fft.rfft(x), signal.fftconvolve(x, k), fft.fft(k, len(x))))
    for n in 20, 31, 40, 57:
        args = numbers(n), numbers(n // 4)
        assert_matches(traced(*args), traced.fn(*args))
    assert len(traced.calls) == 2


def test_a_shape_without_a_formula_is_specialized_on():
    traced = Traced(lambda x, factor: ndimage.zoom(x, factor))
    for args in (numbers(9), 1.5), (numbers(14), 1.5), (numbers(17), 2.5), (numbers(17), 3.0):
        assert_matches(traced(*args), traced.fn(*args))


def test_a_dtype_that_depends_on_data_gives_way():
    fast = compiled(lambda a: linalg.sqrtm(a), SQUARE, -SQUARE)
    assert not runs_in_python(fast, SQUARE)


def test_an_unused_call_still_raises():
    def factor(a):
        linalg.cho_factor(a)
        return a + 1

    compiled(factor, SQUARE, -SQUARE)


def test_a_warning_is_given_once_for_each_call():
    def solve(a, b):
        b += 1
        return linalg.solve(a, b) + linalg.solve(a, b)

    fast, nearly_singular = compiled(solve, (np.eye(2), np.ones(2))), np.array([[1, 2], [0, 1e-17]])
    heard = []
    for fn in solve, fast, fast:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fn(nearly_singular, b := np.ones(2))
        heard.append([(w.category, w.filename, w.lineno) for w in caught])
        assert list(b) == [2, 2]
    assert len(heard[0]) == 2 and heard[0] == heard[1] == heard[2]


def test_a_listener_leaves_other_warnings_as_they_were():
    def warn(message):
        warnings.warn(message, stacklevel=1)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        warn("before")
        with Listener() as listener:
            warn("inside")
            thread = threading.Thread(target=warn, args=("elsewhere",))
            thread.start()
            thread.join()
        warn("before")
        warn("inside")
    assert listener.heard == "inside"
    assert [str(w.message) for w in caught] == ["before", "elsewhere", "inside"]


def test_a_routine_that_may_write_is_refused_by_its_name():
    with pytest.raises(saturate.UnsupportedError, match=r"scipy\.linalg\.inv .*overwrite_a"):
        Traced(lambda a: linalg.inv(a, True))(SQUARE)


def test_a_saved_program_loads_without_scipy(tmp_path):
    x, path = numbers(6), str(tmp_path / "bessel.sat")
    saturate.save(saturate.trace(CALLS["cholesky"], SQUARE, x), path)
    assert_matches(saturate.load(path).run(SQUARE, x), CALLS["cholesky"](SQUARE, x))
    code = "import saturate, sys; saturate.load(sys.argv[1]); assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True)


@pytest.mark.parametrize("scale", [1.0, 1e100, 1e-100])
def test_the_angle_between_vectors_overflows_where_scipys_does(scale):
    def angles(u, v):
        return spatial.distance.cosine(u, v), spatial.distance.correlation(u, v)

    compiled(angles, (scale * numbers(9), scale * numbers(9, seed=1)))


def test_gammaln_overflows_where_scipys_does():
    edge = 2.0**-1024
    x = np.array([1e-310, -1e-310, edge, np.nextafter(edge, 1), 2.556e305, 2.557e305, -np.inf])
    compiled(lambda x: special.gammaln(x), x)


@pytest.mark.parametrize("name", ["fft", "ifft", "fft2", "fftn", "ifftn", "rfftn", "irfftn"])
def test_a_transform_spreads_an_infinity_as_scipys_does(name):
    transform = getattr(fft, name)
    traced = Traced(lambda x: transform(x))
    for at, dtype in itertools.product(range(0, 210, 11), "d" if name == "rfftn" else "dD"):
        x = numbers(5, 6, 7, dtype=dtype)
        x.flat[at] = np.inf
        with np.errstate(all="ignore"):
            got, want = traced(x), transform(x)
        assert_matches((got.real, got.imag), (want.real, want.imag), 100)
