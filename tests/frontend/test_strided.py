"""Strided arguments of changing size are read and written where they are, and results lie
in memory as NumPy's do."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from scipy import ndimage

import saturate
from saturate import compiler
from tests.frontend.contract import alike, compiled, runs_in_python
from tests.frontend.plain import assert_same, random

VIEWS = {
    "rows": lambda a: a[::2],
    "columns": lambda a: a[:, 1::3],
    "block": lambda a: a[2:-1, 1:-2],
    "reversed": lambda a: a[::-1, ::-2],
    "transposed": lambda a: a.T[1:, 2:],
    "column": lambda a: a[:, 3],
    "diagonal": lambda a: a.reshape(-1)[:: len(a) + 1],
}
READ_ONLY = {
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "windows": lambda a: sliding_window_view(a[0], 4),
}


def square(n):
    return np.arange(n * (n + 7.0)).reshape(n, -1) % 11


def reading(x):
    return x * 2 + x.sum(0), x[1:] - x[:-1]


def writing(x):
    x[1:] += x[:-1]
    x[x > 9] = -1
    x[np.array([0, 2])] = 5


@pytest.mark.parametrize(
    ("fn", "name"),
    [*((reading, name) for name in VIEWS | READ_ONLY), *((writing, name) for name in VIEWS)],
)
def test_one_program_serves_every_size(fn, name):
    fast, view = saturate.optimize(fn, fallback=False, cache=False), (VIEWS | READ_ONLY)[name]
    with mock.patch.object(compiler, "search", wraps=compiler.search) as search:
        for n in 12, 20, 31, 64, 17, 200:
            ours, theirs = square(n), square(n)
            np.testing.assert_equal(fast(view(ours)), fn(view(theirs)))
            np.testing.assert_array_equal(ours, theirs)
    assert search.call_count == 2


def test_a_huge_broadcast_is_not_copied():
    fast = saturate.optimize(lambda x: x[-3:].max(0), fallback=False)
    for rows in 5, 9, 2**52:
        np.testing.assert_array_equal(fast(np.broadcast_to([4, 7], (rows, 2))), [4, 7])


def test_a_strided_array_is_not_copied():
    def bump(x):
        x[-1] += 1

    fast, whole = saturate.optimize(bump, fallback=False), np.zeros((1 << 18, 4))
    for rows in 10, 20:
        fast(whole[:rows, :2])
    tracemalloc.start()
    fast(whole[:, :2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.nbytes // 100
    assert whole[-1].tolist() == [1, 1, 0, 0]


def test_rows_that_come_to_overlap_are_not_written_as_if_apart():
    def double(x):
        x *= 2
        return x.sum()

    fast = saturate.optimize(double)
    for shape in (5, 2), (6, 3), (7, 9):
        ours, theirs = np.ones(100), np.ones(100)
        assert fast(as_strided(ours, shape, (32, 8))) == double(as_strided(theirs, shape, (32, 8)))
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.filterwarnings("ignore:.*runs as plain NumPy")
def test_a_write_shows_in_a_read_only_view_that_comes_first():
    def reverse(view, x):
        x[...] = x[::-1]
        return view * 2

    fast = saturate.optimize(reverse)
    for writeable in True, False, True:
        x = np.arange(6.0)
        view = x[1:]
        view.flags.writeable = writeable
        np.testing.assert_array_equal(fast(view, x), [8, 6, 4, 2, 0])


def test_windows_by_as_strided():
    def windows(image, x):
        rows, columns = image.shape
        patches = as_strided(image, (rows - 2, columns - 2, 3, 3), image.strides * 2)
        frames = as_strided(x[2:], ((len(x) - 6) // 3, 4), (3 * x.itemsize, x.itemsize))
        x[3] = -1.0
        return patches.sum((2, 3)), frames.max(1), frames

    calls = [(np.arange(n * 7.0).reshape(n, 7), np.arange(4.0 * n)) for n in (5, 6, 9)]
    compiled(windows, *calls)


@pytest.mark.filterwarnings("ignore:.*runs as plain NumPy")
def test_as_strided_past_its_array_or_written_is_left_to_numpy():
    def beyond(x):
        return as_strided(x[:4], (6,), x.strides) * 2

    def written(x):
        as_strided(x, (3, 3), x.strides * 2)[1, 1] = 9

    for fn in beyond, written:
        alike(saturate.optimize(fn), np.arange(8.0))


ROWS = random(12, 12)
LAYOUTS = ROWS, np.asfortranarray(ROWS), random(24, 24)[::2, ::2], random(24, 12)[::2].T


def stepped(x):
    for _ in range(50):
        x = np.tanh(x) + 1
    return x


def multiplied(x):
    for _ in range(50):
        x = np.tanh(x @ x) / 4
    return x


def listed(x):
    return [x * k for k in range(50)]


ORDERED = {
    "cumsum": lambda x: np.cumsum(x, 0),
    "sort": lambda x: np.sort(x),
    "concatenate": lambda x: np.concatenate([x, x]),
    "pad": lambda x: np.pad(x, 1),
    "columns": lambda x: x[:, [0, 11, 3]] + 1,
    "einsum": lambda x: np.einsum("ij,jk->ki", x, x),
    "batched": lambda x: x.reshape(3, 4, 12).transpose(1, 0, 2) @ x,
    "spectrum": lambda x: np.fft.fft2(x).real,
    "linspace": lambda x: np.linspace(x[0], x[1], 7, axis=1),
    "filter": lambda x: ndimage.gaussian_filter(x, 1.0),
    **{fn.__name__: fn for fn in (stepped, multiplied, listed)},
}


def orders(result):
    arrays = result if type(result) is list else [result]
    return [np.argsort(x.strides).tolist() for x in arrays]


@pytest.mark.parametrize("name", ORDERED)
@pytest.mark.filterwarnings("error")
def test_a_compiled_result_has_numpys_order(name):
    plain = ORDERED[name]
    fast = saturate.optimize(plain)
    for x in LAYOUTS:
        assert_same(fast(x), plain(x))
        assert orders(fast(x)) == orders(plain(x))
        assert not runs_in_python(fast, x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_order_that_depends_on_data_is_left_to_python():
    def either(x):
        return x * 2 if x[0, 0] > 0 else x @ x

    fast = saturate.optimize(either)
    for x in LAYOUTS[1], -LAYOUTS[1]:
        assert orders(fast(x)) == orders(either(x))


def test_a_transposed_array_that_is_returned_twice_is_one_object():
    fast = saturate.optimize(lambda x: [x + 1] * 2, fallback=False)
    for _ in range(2):
        first, second = fast(LAYOUTS[1])
        assert first is second


def test_a_broadcast_result_takes_no_more_memory_than_numpys():
    found = compiled(lambda x: np.broadcast_to(x[0] + 1, (5, 12)), ROWS)(ROWS)
    assert found.strides == (0, 8) and not found.flags.writeable
