"""Support vector machines, as converters from scikit-learn write them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from saturate import ops
from saturate.ir import control, primitives
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.value import Value, as_value
from saturate.onnx.labels import ML
from saturate.onnx.operators.classical import classified, rows_of, transformed
from saturate.onnx.operators.indexing import gather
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


def _coupled(wins: Value, pairs: Sequence[tuple[int, int]], classes: int) -> Value:
    """Each class's probability from those of the pairs, by Wu, Lin and Weng's second method.

    The iteration stops where LIBSVM's does, which is far enough from the limit to show.
    """
    number = np.zeros((classes, classes), np.int64)
    number[tuple(np.transpose(pairs))] = range(len(pairs))
    order = np.sign(np.arange(classes) - np.arange(classes)[:, None])
    chosen = gather(wins, as_value(number + number.T), axis=1)
    beats = np.where(order > 0, chosen, np.where(order < 0, 1 - chosen, 0))
    q = np.where(order == 0, np.square(beats).sum(1)[..., None], -beats * beats.mT)

    def excess(p: Value) -> Value:
        pull = (q * p[:, None]).sum(2)
        return pull - (p * pull).sum(1, keepdims=True)

    def improve(at: Size, p: Value) -> tuple[bool, list[Value]]:
        step = (-excess(p)[:, at] / q[:, at, at])[:, None]
        return True, [(p + np.where(primitives.arange(classes) == at, step, 0)) / (1 + step)]

    def sweep(trip: Size, p: Value) -> tuple[Value, list[Value]]:
        far = abs(excess(p)).max(1, keepdims=True) >= 0.005 / classes
        return far.any(), [np.where(far, control.loop(improve, [p], classes)[0], p)]

    start = primitives.full((wins.shape[0], classes), 1 / classes, wins.dtype)
    return control.loop(sweep, [start], 100)[0]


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
    prob_a: Floats = (),
    prob_b: Floats = (),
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
    if prob_a:
        wins = ops.sigmoid(-(scores * np.array(prob_a, np.float32) + np.array(prob_b, np.float32)))
        scores = _coupled(np.clip(wins, 1e-7, 1 - 1e-7), pairs, classes)
    elif classes == 2:
        scores = np.concatenate([-scores, scores], 1)
    return classified(votes, classlabels_ints, "NONE")[0], transformed(scores, post_transform)
