"""The layers that ONNX Runtime's optimizers fuse, taken apart again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate import ops
from saturate.ir import primitives
from saturate.ir.value import Value
from saturate.onnx.operators import elementwise
from saturate.onnx.operators.indexing import gather
from saturate.onnx.operators.reductions import gemm
from saturate.onnx.operators.windows import conv
from saturate.onnx.registry import choose, vendor
from saturate.ops.nn.conventions import narrowed, widened


def plus(x: Value, *others: Value | None) -> Value:
    return sum((other for other in others if other is not None), x)


def _per_feature(values: Value, x: Value) -> Value:
    if values.shape != x.shape[-1:]:
        raise ValueError(f"{values.type} does not have one number for each feature of {x.type}")
    return values


@vendor("Gelu", "BiasGelu")
def gelu(x: Value, bias: Value | None = None) -> Value:
    return elementwise.gelu(plus(x, bias))


@vendor("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return elementwise.gelu(plus(x, bias), approximate="tanh")


@vendor("QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * ops.sigmoid(alpha * x)


def _layer_norm(x: Value, gamma: Value, beta: Value | None, epsilon: float) -> Value:
    return plus(ops.layer_norm(x, x.shape[-1:], epsilon=epsilon) * _per_feature(gamma, x), beta)


@vendor("SimplifiedLayerNormalization", domain="")
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    wide, over = widened(x), tuple(range(x.ndim))[axis:]
    factor = 1 / np.sqrt((wide * wide).mean(over, keepdims=True) + epsilon)
    return narrowed(wide * factor * scale, scale), factor


@vendor("SkipLayerNormalization")
def skip_layer_norm(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = plus(x, bias, skip)
    wide = widened(total)
    factor = 1 / np.sqrt(np.var(wide, -1, keepdims=True) + epsilon)
    return _layer_norm(total, gamma, beta, epsilon), wide.mean(-1, keepdims=True), factor, total


@vendor("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = plus(x, bias, skip)
    y, factor = rms_norm(total, _per_feature(gamma, x), epsilon=epsilon)
    return y, np.zeros_like(factor), factor, total


@vendor("EmbedLayerNormalization")
def embed(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    place_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    batch, length = ids.shape
    total = gather(words, ids)
    total = total + gather(places, primitives.arange(length) if place_ids is None else place_ids)
    if segment_ids is not None and segments is not None:
        total = total + gather(segments, segment_ids)
    lengths = primitives.full((batch,), 0, np.int32) if mask is None else (mask == 1).sum(1)
    return _layer_norm(total, gamma, beta, epsilon), lengths.astype(np.int32), total


@vendor("FusedMatMul", "TransposeMatMul")
def scaled_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def turned(x: Value, matrices: int, batch: int) -> Value:
        x = np.moveaxis(x, 0, -2) if batch else x
        return x.mT if matrices and x.ndim > 1 else x

    y = turned(a, transA, transBatchA) @ turned(b, transB, transBatchB)
    return y if alpha == 1 else y * alpha


def _activated(x: Value, name: str, parameters: Sequence[float]) -> Value:
    functions: dict[str, Any] = {"Relu": ops.relu, "Tanh": np.tanh, "Sigmoid": ops.sigmoid}
    functions |= {"LeakyRelu": ops.leaky_relu, "HardSigmoid": ops.hardsigmoid, "Clip": np.clip}
    functions |= {"Elu": ops.elu, "Softsign": ops.softsign, "HardSwish": ops.hardswish}
    return choose(functions, name, "activation")(x, *parameters) if name else x


@vendor("FusedGemm", like=gemm)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **attributes: Any,
) -> Value:
    parameters = [x for x in (activation_alpha, activation_beta) if x is not None]
    return _activated(gemm(a, b, c, **attributes), activation, parameters)


@vendor("FusedConv", like=conv)
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Value:
    y = plus(conv(x, weight, bias, **window), residual)
    return _activated(y, activation, activation_params)
