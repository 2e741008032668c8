"""RNN, GRU and LSTM: one product for the whole input, then a loop over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate import ops
from saturate.ir import primitives
from saturate.ir.expr import Size
from saturate.ir.value import Value
from saturate.onnx.operators.control import collecting
from saturate.onnx.registry import choose, operator

Activation = Callable[[Value], Value]
# Given a direction's number and its activations, the step from the input's share of the gates and
# the old states to the new states.
Cell = Callable[..., Callable[..., Sequence[Value]]]

# Each activation, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "relu": (ops.relu,),
    "tanh": (np.tanh,),
    "sigmoid": (ops.sigmoid,),
    "affine": (lambda x, alpha, beta: alpha * x + beta, 1.0, 0.0),
    "leakyrelu": (ops.leaky_relu, 0.01),
    "thresholdedrelu": (lambda x, alpha: np.where(x >= alpha, x, 0), 1.0),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), 1.0, 1.0),
    "hardsigmoid": (ops.hardsigmoid, 0.2, 0.5),
    "elu": (ops.elu, 1.0),
    "softsign": (ops.softsign,),
    "softplus": (lambda x: np.logaddexp(x, 0),),
}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    supplies = iter(alphas), iter(betas)

    def bound(function: Any, *defaults: float) -> Activation:
        parameters = [next(*pair) for pair in zip(supplies, defaults, strict=False)]
        return lambda x: function(x, *parameters)

    return [bound(*choose(_ACTIVATIONS, name.lower(), "an activation")) for name in names]


def _recur(
    cell: Cell,
    usual: list[str],
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    lengths: Value | None,
    initial: Sequence[Value | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Value, ...]:
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = choose(ways, direction, "direction")
    functions = _activations(
        activations or usual * len(backwards), activation_alpha, activation_beta
    )
    if layout:
        x, *initial = (None if v is None else v.swapaxes(0, 1) for v in (x, *initial))  # type: ignore[assignment]
    count, batch, _ = x.shape
    zeros = primitives.full((batch, recurrence.shape[-1]), 0, x.dtype)

    def clipped(gates: Value) -> Value:
        return gates if clip is None else np.clip(gates, -clip, clip)

    def one_way(way: int, backward: bool) -> list[Value]:
        driven = x @ weight[way].T
        driven = driven if bias is None else driven + bias[way]
        advance = cell(way, clipped, *functions[way * len(usual) : (way + 1) * len(usual)])

        def step(trip: Size, *old: Value) -> list[Value]:
            time = count - 1 - trip if backward else trip
            new = advance(driven[time], *old)
            if lengths is None:
                return [*new, new[0]]
            live = (lengths > time)[:, None]
            return [
                *(np.where(live, *pair) for pair in zip(new, old, strict=True)),
                np.where(live, new[0], 0),
            ]

        *states, history = collecting(
            step, [zeros if s is None else s[way] for s in initial], count
        )
        return [history[::-1] if backward else history, *states]

    history, *states = zip(*(one_way(*pair) for pair in enumerate(backwards)), strict=True)
    y = np.stack(history, 1)
    return y.transpose(2, 0, 1, 3) if layout else y, *(np.stack(s, layout) for s in states)


def _summed(bias: Value | None) -> Value | None:
    return None if bias is None else np.add(*np.split(bias, 2, 1))


@operator("RNN", like=_recur)
def rnn(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    **options: Any,
) -> tuple[Value, ...]:
    def cell(way: int, clipped: Activation, f: Activation) -> Any:
        matrix = recurrence[way]
        return lambda driven, h: [f(clipped(driven + h @ matrix.T))]

    return _recur(
        cell, ["Tanh"], x, weight, recurrence, _summed(bias), lengths, [hidden], **options
    )


@operator("GRU", like=_recur)
def gru(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Value, ...]:
    n = recurrence.shape[-1]

    def cell(way: int, clipped: Activation, f: Activation, g: Activation) -> Any:
        own = primitives.full((3 * n,), 0, x.dtype) if bias is None else bias[way, 3 * n :]
        gating, mixing = recurrence[way, : 2 * n], recurrence[way, 2 * n :]

        def advance(driven: Value, h: Value) -> list[Value]:
            update, reset = np.split(
                f(clipped(driven[:, : 2 * n] + h @ gating.T + own[: 2 * n])), 2, 1
            )
            if linear_before_reset:
                recalled = reset * (h @ mixing.T + own[2 * n :])
            else:
                recalled = (reset * h) @ mixing.T + own[2 * n :]
            return [(1 - update) * g(clipped(driven[:, 2 * n :] + recalled)) + update * h]

        return advance

    first = None if bias is None else bias[:, : 3 * n]
    return _recur(
        cell, ["Sigmoid", "Tanh"], x, weight, recurrence, first, lengths, [hidden], **options
    )


@operator("LSTM", like=_recur)
def lstm(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Value, ...]:
    def cell(
        way: int, clipped: Activation, f: Activation, g: Activation, squash: Activation
    ) -> Any:
        matrix = recurrence[way]
        peeps = None if peepholes is None else np.split(peepholes[way], 3)

        def advance(driven: Value, h: Value, c: Value) -> list[Value]:
            *gates, candidate = np.split(driven + h @ matrix.T, 4, 1)

            def gate(number: int, seen: Value) -> Value:
                return f(clipped(gates[number] + peeps[number] * seen if peeps else gates[number]))

            admit = gate(0, c)
            c = (1 - admit if input_forget else gate(2, c)) * c + admit * g(clipped(candidate))
            return [gate(1, c) * squash(c), c]

        return advance

    usual, states = ["Sigmoid", "Tanh", "Tanh"], [hidden, memory]
    return _recur(cell, usual, x, weight, recurrence, _summed(bias), lengths, states, **options)
