"""The optimizers of ONNX's training preview. Each updates any number of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from saturate.ir.value import Value
from saturate.onnx.registry import choose, operator

TRAINING = "ai.onnx.preview.training"


def _each(
    step: Callable[..., tuple[Value, ...]], inputs: Sequence[Value], kinds: int
) -> tuple[Value, ...]:
    """Inputs and results are grouped by kind: all the weights, then all their gradients, ..."""
    count, extra = divmod(len(inputs), kinds)
    if extra:
        raise ValueError(f"it takes {kinds} inputs for each tensor, but has {len(inputs)}")
    results = [step(*inputs[i::count]) for i in range(count)]
    return tuple(
        y.astype(x.dtype)
        for kind in zip(*results, strict=True)
        for x, y in zip(inputs, kind, strict=False)
    )


@operator("Adagrad", domain=TRAINING)
def adagrad(
    rate: Value,
    time: Value,
    *inputs: Value,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Value, ...]:
    def step(x: Value, gradient: Value, squares: Value) -> tuple[Value, ...]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        decayed = (rate / (1 + time * decay_factor)).astype(x.dtype)
        return x - decayed * gradient / (np.sqrt(squares) + epsilon), squares

    return _each(step, inputs, 3)


@operator("Momentum", domain=TRAINING)
def momentum(
    rate: Value,
    time: Value,
    *inputs: Value,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Value, ...]:
    looks_ahead = choose({"standard": False, "nesterov": True}, mode, "mode")

    def step(x: Value, gradient: Value, velocity: Value) -> tuple[Value, ...]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + np.where(time > 0, beta * gradient, gradient)
        return x - rate * (gradient + alpha * velocity if looks_ahead else velocity), velocity

    return _each(step, inputs, 3)


@operator("Adam", domain=TRAINING)
def adam(
    rate: Value,
    time: Value,
    *inputs: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Value, ...]:
    corrected = np.where(time > 0, rate * np.sqrt(1 - beta**time) / (1 - alpha**time), rate)

    def step(x: Value, gradient: Value, mean: Value, squares: Value) -> tuple[Value, ...]:
        gradient = norm_coefficient * x + gradient
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        x = x - corrected.astype(x.dtype) * mean / (np.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * x, mean, squares

    return _each(step, inputs, 4)
