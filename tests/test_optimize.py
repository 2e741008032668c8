import gc

import numpy as np
import pytest

import saturate


def test_named_outputs_come_from_the_program_that_calls_use():
    @saturate.optimize(fallback=False)
    def spread(x):
        centred = saturate.named_output("centred", x - x.mean())
        return centred @ centred

    x = np.array([1.0, 2.0, 6.0])
    assert [spread(x), spread(x)] == [14, 14]
    named = spread.named_outputs(x)
    assert {name: array.tolist() for name, array in named.items()} == {"centred": [-2, -1, 3]}
    assert spread.compilations == 1


@pytest.mark.parametrize("name", saturate.__all__)
def test_every_public_name_loads(name):
    assert getattr(saturate, name).__name__.rpartition(".")[2] == name


def test_the_disk_cache_tells_apart_composites_of_one_name():
    def scaled_by(factor):
        @saturate.composite
        def rescaled(x):
            return x * factor

        return saturate.optimize(lambda x: rescaled(x), fallback=False)(np.ones(2)).tolist()

    assert [scaled_by(2), scaled_by(3)] == [[2, 2], [3, 3]]


def test_changing_sizes_compile_twice():
    def softmax(x):
        e = np.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    fast, x = saturate.optimize(softmax, fallback=False), np.arange(400.0).reshape(50, 8) % 7
    for rows in [*range(2, 51), 1]:
        np.testing.assert_allclose(fast(x[:rows]), softmax(x[:rows]))
    assert fast.compilations == 2


def test_a_scalar_that_is_both_an_input_and_a_constant_keeps_the_native_path(monkeypatch):
    fast = saturate.optimize(lambda x, n: (x / n)[:n], fallback=False)
    fast(np.ones(4), 2)
    monkeypatch.delattr("saturate.calls.traced_call.TracedCall.match")
    assert fast(np.arange(4.0), 2).tolist() == [0, 0.5]


@pytest.mark.parametrize("dynamic", [False, {"y": {0: "n"}}])
def test_a_mask_that_selects_one_element_broadcasts(dynamic):
    fast = saturate.optimize(lambda x, y: x[x > 0] - y, fallback=False, dynamic=dynamic)
    y = np.arange(3.0)
    assert fast(np.array([0.0, 5, 0, 0]), y).tolist() == [5, 4, 3]
    assert fast(np.array([7.0, 5, 0, 2]), y).tolist() == [7, 4, 0]
    for x in np.zeros(4), np.ones(4):
        with pytest.raises(ValueError, match="broadcast"):
            fast(x, y)


def test_a_limit_of_clip_past_the_dtype_is_none_beside_a_wider_one():
    fast, x = saturate.optimize(lambda x, a, b: np.clip(x, a, b)), np.arange(3, dtype=np.uint8)
    for low, high in (300.0, 7), (400.0, 8), (500.0, 255), (600.0, 1000), (1.5, 999):
        np.testing.assert_array_equal(fast(x, low, high), np.clip(x, low, high), strict=True)


def test_a_mask_of_one_element_is_counted():
    def fn(x):
        twice = np.repeat(x, 2)
        return twice[twice == 1], x[x < x]

    np.testing.assert_equal(saturate.optimize(fn)(np.ones(1)), fn(np.ones(1)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("entries", [127, 128, 129, 255, 256])
def test_bytes_index_a_table_unchecked_only_if_none_can_miss_it(dtype, entries):
    table, index = np.arange(entries) * 0.5, np.arange(256).astype(dtype)
    fast = saturate.optimize(lambda table, index: table[index], fallback=False)
    if entries > np.iinfo(dtype).max:
        np.testing.assert_array_equal(fast(table, index), table[index])
    else:
        with pytest.raises(IndexError):
            fast(table, index)


def test_compiling_leaves_the_collector_as_it_was():
    before = gc.get_threshold()
    saturate.optimize(lambda x: x * 3 + 1, cache=False)(np.ones(100))
    assert gc.get_threshold() == before
