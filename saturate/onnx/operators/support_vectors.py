"""Support vector machines, as converters from scikit-learn write them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from saturate.ir.errors import UnsupportedError
from saturate.ir.value import Value
from saturate.onnx.operators.classical import ML, classified, rows_of, transformed
from saturate.onnx.registry import choose, operator

Floats = Sequence[float]


def _similarities(x: Value, vectors: Floats, kernel_type: str, parameters: Floats) -> Value:
    """The kernel between each row of `x` and each of the vectors."""
    x, (gamma, offset, degree) = rows_of(x), parameters or (0, 0, 0)
    rows = np.array(vectors, np.float32).reshape(-1, int(x.shape[1]))
    kernels = {
        "LINEAR": lambda: x @ rows.T,
        "POLY": lambda: (gamma * (x @ rows.T) + offset) ** degree,
        "RBF": lambda: np.exp(-gamma * np.square(x[:, None] - rows).sum(2)),
        "SIGMOID": lambda: np.tanh(gamma * (x @ rows.T) + offset),
    }
    return choose(kernels, kernel_type, "kernel_type")()


@operator("SVMRegressor", domain=ML)
def regressor(
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = (),
) -> Value:
    y = np.array(coefficients, np.float32)[:, None]
    if n_supports:
        y = _similarities(x, support_vectors, kernel_type, kernel_params) @ y + rho[0]
    else:
        y = rows_of(x) @ y + rho[0]
    if one_class:
        y = np.where(y > 0, np.float32(1), np.float32(-1))
    return transformed(y, post_transform)


@operator("SVMClassifier", domain=ML)
def classifier(
    x: Value,
    *,
    classlabels_ints: Sequence[int],
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Value, Value]:
    """Each pair of classes has a score, whose sign is a vote for one of the two."""
    if not support_vectors:
        raise UnsupportedError("a classifier without support vectors is not supported")
    classes = len(classlabels_ints)
    owners = np.repeat(np.arange(classes), vectors_per_class)
    duals = np.array(coefficients, np.float32).reshape(classes - 1, len(owners))
    pairs = list(itertools.combinations(range(classes), 2))
    weights = np.stack(
        [duals[j - 1] * (owners == i) + duals[i] * (owners == j) for i, j in pairs], 1
    )
    scores = _similarities(x, support_vectors, kernel_type, kernel_params) @ weights
    scores = scores + np.array(rho, np.float32)
    first, second = np.array(pairs).T
    winners = np.where(scores > 0, first, second)
    votes = (winners[..., None] == np.arange(classes)).sum(1)
    if classes == 2:
        scores = np.concatenate([-scores, scores], 1)
    return classified(votes, classlabels_ints, "NONE")[0], transformed(scores, post_transform)
