"""`scipy.ndimage`, `scipy.signal` and `scipy.spatial.distance` against SciPy."""

import numpy as np
import pytest
from scipy import ndimage, signal
from scipy.spatial import distance

from tests.frontend.contract import compiled, runs_in_python
from tests.ops.scipy.comparing import matches, native, numbers

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
KERNEL, CROSS = numbers(3, 4, seed=1), np.array([[0, 1, 0], [1, -3, 1], [0, 1, 0]])
FILTERS = {
    "correlate": lambda x, **edge: ndimage.correlate(x, KERNEL, origin=(1, -1), **edge),
    "convolve": lambda x, **edge: ndimage.convolve(x, KERNEL, origin=(-1, 1), **edge),
    "whole weights": lambda x, **edge: ndimage.convolve(x, CROSS, **edge),
    "output": lambda x, **edge: ndimage.convolve(x, np.ones((7, 5)) / 35, np.float64, **edge),
    "convolve1d": lambda x, **edge: ndimage.convolve1d(x, [0.3, -1, 0.1, 2], 0, origin=1, **edge),
    "correlate1d": lambda x, **edge: ndimage.correlate1d(x, [0.1, 0.7, 0.1], **edge),
    "gaussian": lambda x, **edge: ndimage.gaussian_filter(x, (1.2, 0.7), (0, 1), **edge),
    "gaussian1d": lambda x, **edge: ndimage.gaussian_filter1d(x, 1, 0, 2, **edge),
    "uniform": lambda x, **edge: ndimage.uniform_filter(x, (3, 4), origin=(0, 1), **edge),
    "uniform1d": lambda x, **edge: ndimage.uniform_filter1d(x, 5, 0, **edge),
    "laplace": lambda x, **edge: ndimage.laplace(x, **edge),
    "sobel": lambda x, **edge: (ndimage.sobel(x, 0, **edge), ndimage.prewitt(x, **edge)),
    "minimum": lambda x, **edge: ndimage.minimum_filter(x, (2, 3), origin=(0, -1), **edge),
    "maximum": lambda x, **edge: ndimage.maximum_filter(x, footprint=KERNEL > 0, **edge),
    "median": lambda x, **edge: ndimage.median_filter(x, (3, 4), origin=(0, 1), **edge),
    "maximum1d": lambda x, **edge: ndimage.maximum_filter1d(x, 4, origin=1, **edge),
}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(
    ("mode", "dtype"),
    [*((m, "f8") for m in MODES), *zip(MODES, ["u1", "i2", "i4", "f4", "i8"], strict=True)],
)
def test_an_image_filter(name, mode, dtype):
    fn, x = FILTERS[name], numbers(9, 11, dtype=dtype)
    native(lambda x: fn(x, mode=mode, cval=2.0), x, floor=1)


def test_a_weight_of_zero_skips_a_nan():
    x = numbers(6, 6)
    x[2, 2] = np.nan
    native(lambda x: ndimage.correlate(x, CROSS), x, floor=1)
    for weights in CROSS, np.eye(6)[:, :5]:
        native(lambda x, w: ndimage.correlate(x, w), x, weights, floor=1)


def test_a_window_that_is_larger_than_the_image_is_left_to_scipy():
    assert matches(lambda x: ndimage.gaussian_filter(x, 3), numbers(4, 4))


def test_filters_whose_nans_depend_on_the_algorithm():
    def smoothed(x):
        return ndimage.uniform_filter(x, 3), ndimage.maximum_filter(x, 3)

    x = numbers(20)
    fast = compiled(smoothed, x, np.where(np.arange(20) == 4, np.nan, x))
    assert not runs_in_python(fast, x)


def test_an_output_array_is_written():
    def into(x, out):
        return ndimage.laplace(x, out) is out

    compiled(into, (numbers(5, 6), np.zeros((5, 6), np.float32)))


def test_filters_of_changing_sizes():
    def step(board):
        return ndimage.convolve(board, CROSS, mode="wrap")

    fast = compiled(step, *(numbers(n, n + 3, dtype="i4") for n in (8, 9, 12, 20)))
    assert fast.compilations == 2


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("window", [(3, 4), (6, 5)])
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_convolutions(mode, window, dtype):
    x, k = numbers(8, 9, dtype=dtype), numbers(*window, dtype=dtype, seed=1)
    for fn in signal.convolve, signal.correlate:
        for method in "auto", "direct":
            both = lambda x, k: (fn(x, k, mode, method), fn(x[0], k[0], mode, method))  # noqa: B023, E731
            native(both, x, k, floor=1)
    for edge in "fill", "wrap", "symm":
        for fn in signal.convolve2d, signal.correlate2d:
            native(lambda x, k: fn(x, k, mode, edge, 2), x, k, floor=1)  # noqa: B023
    assert matches(lambda x, k: signal.correlate2d(k, x, mode), x, k)


def test_lfilter():
    x, (b, a) = numbers(40), signal.butter(3, 0.2)
    native(lambda x: signal.lfilter([0.1], [2, -0.9], x), x)
    native(lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), b, a, x, numbers(3))
    compiled(lambda b, a, x: signal.lfilter(b, a, x), (b, a, x), (b, a * 0, x))


METRICS = "euclidean sqeuclidean cityblock chebyshev cosine correlation hamming minkowski"


@pytest.mark.parametrize("metric", METRICS.split())
def test_distances(metric):
    a, b, pairwise = numbers(6, 4), numbers(5, 4, dtype="f4", seed=1), getattr(distance, metric)
    options = {"p": 3} if metric == "minkowski" else {}
    native(lambda a, b: distance.cdist(a, b, metric, **options), a, b, floor=1)
    native(lambda a: distance.squareform(distance.pdist(a, metric, **options)), a, floor=1)
    native(lambda a: pairwise(a[0], a[1], **options), a, floor=1)


def test_a_square_form_must_be_symmetric():
    square = distance.squareform(np.arange(6.0))
    compiled(lambda d: distance.squareform(d), square, square + np.eye(4, k=1))


def test_other_metrics_are_library_calls():
    assert matches(lambda a: distance.cdist(a, a, "canberra"), numbers(4, 3))
