"""Loss functions."""

from __future__ import annotations

import numpy as np

from saturate.ir.composite import composite
from saturate.ir.value import Value
from saturate.ops.chain import chain
from saturate.ops.nn.activation import sigmoid
from saturate.ops.nn.conventions import choose, gradient_op, narrowed, summed_to, widened

__all__ = ["bce_loss", "huber_loss", "kldiv_loss", "log_loss", "sigmoid_cross_entropy_with_logits"]

_LOG_FLOOR = -100  # as in Paddle and PyTorch, so that a certain, wrong answer has a finite loss


def _reduced(loss: Value, reduction: str, like: Value) -> Value:
    choose("reduction", reduction, "mean", "sum", "none")
    if reduction != "none":
        loss = loss.sum() / loss.size if reduction == "mean" else loss.sum()
    return narrowed(loss, like)


def _weighted(loss: Value, weight: Value | None) -> Value:
    return loss if weight is None else loss * weight.astype(loss.dtype)


def _logs(p: Value) -> tuple[Value, Value]:
    return np.maximum(np.log(p), _LOG_FLOOR), np.maximum(np.log1p(-p), _LOG_FLOOR)


@composite
def bce_loss(
    input: Value, label: Value, weight: Value | None = None, reduction: str = "mean"
) -> Value:
    """The binary cross entropy of probabilities."""
    p = widened(input)
    y, (yes, no) = label.astype(p.dtype), _logs(p)
    return _reduced(_weighted((y - 1) * no - y * yes, weight), reduction, input)


@gradient_op(bce_loss, "input", "label", "weight")
def bce_loss_grad(
    input: Value, label: Value, weight: Value | None, out_grad: Value, reduction: str
) -> tuple[Value, ...]:
    """Finite at probabilities of 0 and 1, where the decomposition's gradient is not."""
    p = widened(input)
    y, (yes, no) = label.astype(p.dtype), _logs(p)
    loss = (y - 1) * no - y * yes
    g = widened(out_grad) / (_weighted(loss, weight).size if reduction == "mean" else 1)
    slopes = [(input, (p - y) / np.maximum(p * (1 - p), 1e-12)), (label, no - yes)]
    slopes = [(x, _weighted(slope, weight)) for x, slope in slopes]
    slopes += [] if weight is None else [(weight, _weighted(loss, np.ones_like(weight)))]
    return tuple(narrowed(summed_to(chain(g, slope), x.shape), x) for x, slope in slopes)


@composite
def softplus(x: Value) -> Value:
    """log(1 + exp(x)), without overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@gradient_op(softplus)
def softplus_grad(x: Value, out_grad: Value) -> Value:
    return chain(out_grad, sigmoid(x))


@composite
def sigmoid_cross_entropy_with_logits(
    logit: Value,
    label: Value,
    weight: Value | None = None,
    reduction: str = "mean",
    pos_weight: Value | None = None,
) -> Value:
    """The binary cross entropy of `sigmoid(logit)`. `pos_weight` scales the positives' term."""
    x = widened(logit)
    y = label.astype(x.dtype)
    loss = (1 - y) * softplus(x) + _weighted(y * softplus(-x), pos_weight)
    return _reduced(_weighted(loss, weight), reduction, logit)


@composite
def huber_loss(input: Value, label: Value, reduction: str = "mean", delta: float = 1.0) -> Value:
    """Half the squared error up to an error of `delta`, and linear beyond it."""
    x = widened(input)
    error = x - label.astype(x.dtype)
    loss = np.where(abs(error) <= delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))
    return _reduced(loss, reduction, input)


@composite
def kldiv_loss(
    input: Value, label: Value, reduction: str = "mean", log_target: bool = False
) -> Value:
    """label * (log(label) - input), for log-probabilities `input`. "batchmean" is per sample."""
    choose("reduction", reduction, "mean", "batchmean", "sum", "none")
    x = widened(input)
    y = label.astype(x.dtype)
    loss = np.exp(y) * (y - x) if log_target else np.where(y <= 0, 0, y * (np.log(y) - x))
    if reduction == "batchmean":
        return narrowed(loss.sum() / (loss.shape[0] if loss.ndim else 1), input)
    return _reduced(loss, reduction, input)


@composite
def log_loss(input: Value, label: Value, epsilon: float = 1e-4) -> Value:
    """Each element's binary cross entropy, with `epsilon` added inside the logarithms."""
    p = widened(input)
    y = label.astype(p.dtype)
    return narrowed(-y * np.log(p + epsilon) - (1 - y) * np.log(1 - p + epsilon), input)
