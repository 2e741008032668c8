import numpy as np
import pytest

import saturate
from tests.ops.numpy.comparison import assert_same

X = np.random.default_rng(0).normal(size=(7, 5))


def rescale(x):
    x[x > 0] = np.sqrt(x[x > 0]) * 2
    return x


def increment(x):
    x[x < 0] += 1
    return x


def normalize_rows(x):
    rows = x[:, 0] > 0
    x[rows] = (x[rows] - x[0]) / np.abs(x[rows]).sum(1, keepdims=True)
    return x


def centre(x):
    mask = x > 0
    x[mask] -= x[mask].mean()
    return x


def reverse(x):
    x[x > 0] = x[x > 0][::-1]
    return x


def number(x):
    x[x > 0] = x[x > 0] + np.arange(len(x[x > 0]))
    return x


def exchange(x):
    x[x > 0] = x[x[::-1] > 0]
    return x


UNPACKED = [
    rescale,
    increment,
    normalize_rows,
    centre,
    lambda x: x[x > 0].sum(),
    lambda x: np.log(x[x > 0]).mean(),
    lambda x: x[x < 0].max(),
    lambda x: x[x < 0].std(ddof=1),
    lambda x: (x[x > 0] * (x + 1)[x > 0]).sum(keepdims=True),
    lambda x: x[x[:, 0] > 0].mean(axis=0),
    lambda x: x[x[:, 0] > 0][:, 1].min(),
]
PACKED = [
    reverse,
    number,
    exchange,
    lambda x: x[x > 0][1:].sum(),
    lambda x: x[x > 0].cumsum().sum(),
    lambda x: (x[x > 0][:, None] * x[x > 0]).sum(),
    lambda x: (x[x > 0] - x[x > 0][0]).argmax(),
]


def packs(fn):
    return "pack" in {op.name for op in saturate.trace(fn, X.copy()).pruned().ops}


@pytest.mark.parametrize("fn", UNPACKED)
def test_masked_reductions_and_updates_do_not_pack(fn):
    assert not packs(fn)


@pytest.mark.parametrize("fn", PACKED)
def test_what_mixes_selected_elements_packs_them(fn):
    assert packs(fn)


@pytest.mark.parametrize("fn", UNPACKED + PACKED)
def test_one_compilation_serves_any_count(fn):
    fast = saturate.optimize(fn, fallback=False, cache=False)
    for x in X, X + 0.5:
        assert_same(fast(x.copy()), fn(x.copy()), exact=False)
    assert fast.compilations == 1


def test_the_maximum_of_nothing_selected_is_an_error():
    with pytest.raises(ValueError, match="zero-size array"):
        saturate.optimize(lambda x: x[x > 99].max(), fallback=False, cache=False)(X)
