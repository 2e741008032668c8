import numpy as np
import pytest

import saturate
from saturate import ops

X = np.ones((4, 6))


def test_log_softmax_is_accurate_when_one_logit_dominates():
    result = ops.log_softmax(np.float32([[40, 0, -np.inf], [1, 1, 1]]))
    np.testing.assert_allclose(result, [[-np.exp(-40), -40, -np.inf], [-np.log(3)] * 3], 1e-6)


def test_logarithmic_sums_take_extreme_values():
    x = np.array([-np.inf, -2000, -2000, 2000])
    np.testing.assert_allclose(ops.logcumsumexp(x), np.logaddexp.accumulate(x))
    assert (ops.logsumexp(x), ops.logsumexp(x[:1]), ops.logsumexp(x[:0])) == (
        2000,
        -np.inf,
        -np.inf,
    )


def test_dropout_depends_on_its_seed_alone():
    x = np.ones(100_000, np.float32)
    first, again, other = (ops.dropout(x, 0.2, seed=seed) for seed in (1, np.int32(1), 2))
    np.testing.assert_array_equal(first, again, strict=True)
    assert set(first) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.005)
    assert abs(np.corrcoef([first[1:], first[:-1], other[1:]]) - np.eye(3)).max() < 0.015
    assert not np.ptp(ops.dropout(X, axis=1, seed=3), axis=0).any()


def test_training_updates_running_statistics_that_are_parameters():
    mean, variance = saturate.Parameter("mean", np.zeros(2)), np.ones(2)
    ops.batch_norm(np.array([[1.0, 2.0], [3.0, 6.0]]), mean, variance, training=True)
    np.testing.assert_allclose([mean.value, variance], [[0.2, 0.4], [1, 1]])


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ops.layer_norm(X, 4), ValueError, "not the end of the shape"),
        (lambda: ops.layer_norm(X, 6, np.ones(4)), ValueError, "weight must have the shape"),
        (lambda: ops.group_norm(X, 4), ValueError, "6 channels do not make 4"),
        (lambda: ops.dropout(X), TypeError, "needs seed="),
        (lambda: ops.one_hot(np.array([-1]), 3), IndexError, "-1 is negative"),
        (lambda: ops.index_select(X, np.array([4])), IndexError, "4 is out of bounds"),
        (lambda: ops.kldiv_loss(X, X, "total"), ValueError, "reduction must be one of"),
        (lambda: ops.topk(X, 7), ValueError, "k is 7"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
