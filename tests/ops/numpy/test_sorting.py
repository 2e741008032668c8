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
