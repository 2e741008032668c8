"""ONNX Runtime's own quantized operators, as its quantizers and optimizers write them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir import primitives
from saturate.ir.errors import UnsupportedError
from saturate.ir.value import Value, as_value
from saturate.onnx.operators.attention import PLAIN_ATTENTION, self_attention
from saturate.onnx.operators.fused import plus
from saturate.onnx.operators.indexing import gather
from saturate.onnx.operators.quantization import (
    dequantize,
    matmul_integer,
    quantize,
    quantize_by_range,
)
from saturate.onnx.registry import OPERATORS, vendor
from saturate.ops.nn.conventions import narrowed, widened
from saturate.ops.spatial.windows import channels_first, channels_last

vendor("QuantizeLinear")(quantize)
vendor("DequantizeLinear")(dequantize)


def _like(x: Value, y: Value, scale: Value, zero: Value | None) -> Value:
    """`y`, quantized to the type of `x`."""
    return quantize(y, scale, as_value(0, x.dtype) if zero is None else zero)


def _binary(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def convert(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        y = function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return _like(a, y, scale, zero)

    return convert


vendor("QLinearAdd")(_binary(np.add))
vendor("QLinearMul")(_binary(np.multiply))


def _unary(function: Callable[..., Any]) -> Callable[..., Value]:
    def convert(
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
        **attributes: Any,
    ) -> Value:
        return _like(x, function(dequantize(x, x_scale, x_zero), **attributes), scale, zero)

    return convert


def _in_either_layout(pool: Callable[..., Any]) -> Callable[..., Value]:
    def convert(x: Value, **attributes: Any) -> Value:
        if attributes.pop("channels_last", 0):
            return channels_last(pool(channels_first(x), **attributes))
        return pool(x, **attributes)

    return convert


for _name in "Sigmoid", "LeakyRelu":
    _function = OPERATORS["", _name].convert
    vendor(f"QLinear{_name}", like=_function)(_unary(_function))
for _name in "AveragePool", "GlobalAveragePool":
    _function, _parameters, _ = OPERATORS["", _name]
    _key = "com.microsoft", f"QLinear{_name}"
    vendor(_key[1])(_unary(_in_either_layout(_function)))
    OPERATORS[_key] = OPERATORS[_key]._replace(parameters=_parameters | {"channels_last"})


@vendor("QLinearConcat")
def concatenate(scale: Value, zero: Value, *parts: Value, axis: int) -> Value:
    if not parts or len(parts) % 3:
        raise ValueError("each part needs a tensor, a scale and a zero point")
    triples = (parts[at : at + 3] for at in range(0, len(parts), 3))
    return np.concatenate([quantize(dequantize(*part), scale, zero) for part in triples], axis)


@vendor("MatMulIntegerToFloat")
def matmul_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    factor = widened(a_scale) * widened(b_scale)
    y = matmul_integer(a, b, a_zero, b_zero).astype(factor.dtype) * factor
    return narrowed(plus(y, bias), a_scale)


@vendor("DynamicQuantizeMatMul")
def quantizing_matmul(
    x: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, scale, zero = quantize_by_range(x)
    return matmul_to_float(a, b, scale, b_scale, zero, b_zero, bias)


@vendor("QGemm")
def quantized_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    total = plus(matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero), c)
    y = total.astype(a_scale.dtype) * (alpha * a_scale * b_scale)
    return y if scale is None else _like(a, y, scale, zero)


@vendor("QAttention", only=PLAIN_ATTENTION)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> tuple[Value, ...]:
    projected = matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    attend = functools.partial(self_attention, num_heads=num_heads, outputs=outputs, scale=scale)
    options: Any = {"mask_filter_value": mask_filter_value, "unidirectional": unidirectional}
    return attend(projected, mask, past, None, **options)


def _unpacked(packed: Any, bits: int) -> Any:
    """The numbers in the bytes of the last axis, the low bits first."""
    if packed.dtype != np.uint8 or bits not in (2, 4, 8):
        raise ValueError(f"cannot unpack numbers of {bits} bits from {packed.dtype}")
    fields = (packed[..., None] >> np.arange(0, 8, bits, np.uint8)) & ((1 << bits) - 1)
    return fields.reshape((*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


def _data(x: Value) -> Any:
    """Stored weights are rearranged now, and others whenever the model runs."""
    return x if x.constant is None else x.constant.array


def _dense(x: Any) -> Value:
    return x if isinstance(x, Value) else as_value(np.ascontiguousarray(x))


@vendor("MatMulNBits", only={"weight_prepacked": 0})
def matmul_in_blocks(
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """`accuracy_level` permits a coarser product, and does not ask for one."""
    if groups is not None:
        raise UnsupportedError("g_idx is not supported: quantize the model without act_order")
    blocks = -(-K // block_size)
    if x.shape[-1] != K or packed.size * 8 != N * blocks * block_size * bits:
        raise ValueError(f"{x.type} and {packed.type} do not fit K={K}, N={N} and {bits} bits")
    if block_size % 8:
        raise ValueError(f"block_size must be a multiple of 8, not {block_size}")
    # The weights stay packed, and the product widens them. For that the columns go last, and the
    # fields of a byte are from distant rows of a block.
    fields, size = 8 // bits, packed.size // N
    levels = _unpacked(_data(packed).reshape((N, size)), bits).reshape((N, blocks, fields, -1))
    turned = _dense(sum(levels[:, :, i] << i * bits for i in range(fields)).transpose(1, 2, 0))  # type: ignore[union-attr]
    shifts = np.arange(0, 8, bits, np.uint8)[:, None, None]
    found = (turned[:, None] >> shifts) & ((1 << bits) - 1)
    middle: Any = 1 << bits - 1
    if zeros is not None:
        middle = _data(zeros).reshape((N, zeros.size // N))
        middle = _unpacked(middle, bits) if zeros.dtype == np.uint8 else middle
        middle = _dense(middle[:, :blocks].T).astype(np.float32)[:, None, None]
    factors = widened(_dense(_data(scales).reshape((N, blocks)).T))[:, None, None]
    weights = (found.astype(np.float32) - middle) * factors
    rows = np.pad(widened(x), [(0, 0)] * (x.ndim - 1) + [(0, blocks * block_size - K)])
    rows, labels = (
        rows.reshape((*x.shape[:-1], *weights.shape[:3])),
        primitives.LABELS[: x.ndim - 1],
    )
    return narrowed(
        plus(primitives.contract(rows, weights, f"{labels}BFH,BFHN->{labels}N"), bias), x
    )


@vendor("GatherBlockQuantized", only={"gather_axis": 0})
def gather_blocks(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    quantize_axis: int = 1,
) -> Value:
    if quantize_axis not in (-1, table.ndim - 1):
        raise UnsupportedError("the blocks must lie along the last axis")
    levels, factors = _unpacked(gather(table, indices), bits), gather(scales, indices)
    block = primitives.arange(levels.shape[-1]) // block_size
    middle: Any = 1 << bits - 1
    if zeros is not None:
        middle = gather(_unpacked(gather(zeros, indices), bits), block, axis=-1)
    return (levels.astype(scales.dtype) - middle) * gather(factors, block, axis=-1)
