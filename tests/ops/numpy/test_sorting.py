"""Long rows, whose order is found otherwise than NumPy finds it."""

import numpy as np
import pytest

import saturate

RNG = np.random.default_rng(0)


def compiled(fn):
    return saturate.optimize(fn, fallback=False, cache=False)


@pytest.mark.parametrize(
    ("kth", "axis"), [(0, 1), (7, -1), (-5, 1), (699, 1), (40, None), (350, 1), (1, 0)]
)
def test_an_argpartition_is_valid_among_ties_and_nans(kth, axis):
    x = RNG.integers(0, 50, (3, 700)).astype(float)
    x[0, ::90] = np.nan
    found = compiled(lambda x: np.argpartition(x, kth, axis))(x)
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    np.testing.assert_array_equal(np.sort(found, axis), np.indices(x.shape)[axis], strict=True)
    parts = np.split(np.take_along_axis(x, found, axis), kth % x.shape[axis] + np.arange(2), axis)
    ordered = np.concatenate([np.sort(part, axis) for part in parts], axis)
    np.testing.assert_array_equal(ordered, np.sort(x, axis))


def test_the_end_of_an_argpartition_is_only_a_selection():
    report = compiled(lambda x: np.argpartition(x, 5)[:, :5]).explain("f32[100,5000]")
    assert [call["op"] for call in report.to_dict()["library_calls"]] == ["selected_ranks"]


def test_a_kth_out_of_bounds_is_numpys_error():
    with pytest.raises(ValueError, match="out of bounds"):
        saturate.optimize(lambda x: np.argpartition(x, 700))(np.ones(700))


@pytest.mark.parametrize("first", [False, True])
def test_unique_finds_each_element_again(first):
    def groups(x):
        return np.unique(x, return_index=first, return_inverse=True, return_counts=True)

    x = RNG.integers(-300, 300, 20_000)
    for got, want in zip(compiled(groups)(x), groups(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_dear_function_of_bytes_is_a_table_and_a_cheap_one_is_not():
    def linear(image):
        x = image / 255
        return np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)

    image = RNG.integers(0, 256, (300, 300), np.uint8)
    np.testing.assert_allclose(compiled(linear)(image), linear(image), rtol=1e-15, strict=True)
    assert "power" not in compiled(linear).explain(image).show("plan")
    assert "gather" not in compiled(lambda x: x * np.float32(2) + 1).explain(image).show("plan")


def agrees(fn, *arrays):
    np.testing.assert_array_equal(compiled(fn)(*arrays), fn(*arrays), strict=True)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64])
def test_narrow_integers_sort(dtype):
    x = RNG.integers(-300, 300, 5000).astype(dtype)
    agrees(lambda x: np.sort(x, stable=True), x)
    agrees(lambda x: x[np.argsort(x)], x)


def test_a_lexsort_is_by_the_last_key_first():
    keys = RNG.integers(0, 6, (3, 2, 900))
    agrees(lambda keys: np.lexsort(keys), keys)
    agrees(lambda keys: np.lexsort((keys[0], keys[1] / 2), 0), keys)
    with pytest.raises(ValueError, match="same shape"):
        saturate.optimize(lambda a, b: np.lexsort((a, b)))(np.ones(900), np.ones(901))


def test_members_are_found_whether_they_lie_close_together_or_not():
    limits, isin = np.iinfo(np.int64), compiled(lambda x, among: np.isin(x, among))
    x = np.concatenate([RNG.integers(-99, 99, 996), [limits.min, limits.max, -51, 51]])
    close = RNG.integers(-50, 50, 60)
    for ends in [-50, 50], [limits.min, limits.max], [0, 10**12], [limits.min, -1]:
        among = np.concatenate([close, ends])
        np.testing.assert_array_equal(isin(x, among), np.isin(x, among), strict=True)
    for end, near in (limits.min, close + 50), (limits.max, close - 50):
        among = np.concatenate([end + near, [end, end]])
        np.testing.assert_array_equal(isin(x, among), np.isin(x, among), strict=True)


def test_many_keys_are_searched_for_and_interpolated():
    knots, x = np.sort(RNG.random(500)), RNG.random((3, 1000)) * 1.2 - 0.1
    x[0, ::7] = knots[:143]
    x[1, 5] = np.nan
    agrees(lambda knots, x: np.searchsorted(knots, x, "right"), knots, x)
    agrees(lambda knots, x: np.interp(x, knots, knots * knots), knots, x)


@pytest.mark.parametrize("locate", [np.argmax, np.argmin])
def test_the_first_extreme_of_a_long_row_is_found(locate):
    fast = compiled(lambda x: locate(x, -1))
    for places, value in [([0], 9), ([4998, 4999], -9), ([255, 256], 9), ([4900, 77], np.nan)]:
        x = RNG.integers(-3, 3, (2, 5000)).astype(float)
        x[0, places] = value
        np.testing.assert_array_equal(fast(x), locate(x, -1), strict=True)


def test_a_lexsort_needs_an_axis():
    with pytest.raises(TypeError):
        saturate.optimize(lambda a: np.lexsort((a, a), None))(np.ones(900))
