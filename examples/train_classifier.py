"""Train a classifier with one compiled step: the forward pass, the backward pass and Adam."""

import numpy as np

import saturate
from saturate import Parameter, ops

CLASSES, HIDDEN, RATE = 3, 32, 0.02
rng = np.random.default_rng(0)


def spirals(count):
    """Points on interleaved arms, and the arm that each is on."""
    labels, radius = rng.integers(CLASSES, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 4 * radius + rng.normal(0, 0.15, count)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.astype(np.float32), labels


shapes = {"w1": (2, HIDDEN), "b1": (HIDDEN,), "w2": (HIDDEN, CLASSES), "b2": (CLASSES,)}
weights = {k: Parameter(k, rng.normal(0, 0.5, s).astype(np.float32)) for k, s in shapes.items()}
means = {k: Parameter(f"{k}_mean", np.zeros(s, np.float32)) for k, s in shapes.items()}
squares = {k: Parameter(f"{k}_square", np.zeros(s, np.float32)) for k, s in shapes.items()}
steps = Parameter("steps", np.float32(0))


def logits(points):
    return ops.gelu(points @ weights["w1"] + weights["b1"]) @ weights["w2"] + weights["b2"]


def loss(points, labels):
    return -np.mean(ops.index_sample(ops.log_softmax(logits(points)), labels[:, None]))


@saturate.optimize(fallback=False)
def step(points, labels):
    value, gradients = saturate.value_and_grad(loss, weights)(points, labels)
    steps.set(steps + 1)
    for name, gradient in gradients.items():
        means[name].set(0.9 * means[name] + 0.1 * gradient)
        squares[name].set(0.999 * squares[name] + 0.001 * gradient**2)
        mean, square = means[name] / (1 - 0.9**steps), squares[name] / (1 - 0.999**steps)
        weights[name].set(weights[name] - RATE * mean / (np.sqrt(square) + 1e-8))
    return value


if __name__ == "__main__":
    for number in range(1001):
        value = step(*spirals(256))
        if number % 250 == 0:
            print(f"step {number:4}: loss {value:.4f}")
    points, labels = spirals(2000)
    print(f"accuracy on new points: {np.mean(logits(points).argmax(axis=1) == labels):.3f}")
    print(f"compilations: {step.compilations}")
