import inspect

import numpy as np
import pytest

import saturate
from saturate.ir.builder import build
from saturate.ir.types import F64, Type
from saturate.ops.numpy.registry import PROVIDED

X = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[2],
        lambda x: x[0, 0, 0],
        lambda x: x[0.5],
        lambda x: x[::0],
        lambda x: x[[0, 1], [0, 1, 2]],
        lambda x: x[x[0] > 0],
        lambda x: x[x.astype(int)],
        lambda x: x.reshape(4),
        lambda x: x.sum(2),
        lambda x: x[:0].max(),
        lambda x: x @ x,
        lambda x: np.concatenate([x, x.T]),
        lambda x: np.bincount(x[0].astype(int) - 1),
        lambda x: np.average(x, weights=x * 0),
        lambda x: np.linalg.inv(x),
        lambda x: np.linalg.inv(x.T @ x * 0),
    ],
)
def test_a_bad_call_raises_what_numpy_raises(fn):
    with pytest.raises(Exception) as expected:  # noqa: B017 (the kind is what is compared)
        fn(X)
    with pytest.raises(expected.type):
        build(fn, Type(F64, X.shape)).run(X)
    with pytest.raises(expected.type):
        saturate.optimize(fn, fallback=False, cache=False)(X)


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x: np.quantile(x, 0.5, weights=x, method="inverted_cdf"), "`weights`"),
        (lambda x: np.sum(x, 0, None, x[0]), "`out`"),
        (lambda x: np.matmul(x, x.T, axes=[(0, 1)] * 3), "`axes`"),
        (lambda x: np.histogram(x, "auto"), "'auto'"),
        (lambda x: np.linalg.eigvals(x @ x.T), "depends on its data"),
    ],
)
def test_an_unsupported_argument_is_named_with_the_line(fn, cause):
    with pytest.raises(saturate.UnsupportedError, match=f"test_refusals.py:.*{cause}"):
        build(fn, Type(F64, X.shape))


def test_parameters_have_the_names_and_order_of_numpy():
    differing = []
    for function, ours in PROVIDED.items():
        original = getattr(function, "_implementation", None)
        if inspect.isfunction(original):
            theirs = inspect.signature(original).parameters.values()
            mine = inspect.signature(ours).parameters
            differing += [
                (function.__name__, name, p.name)
                for name, p in zip(mine, theirs, strict=False)
                if p.kind is p.POSITIONAL_OR_KEYWORD and name != p.name
            ]
    assert not differing
