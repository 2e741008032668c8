"""Linear quantization, and the integer products that go with it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from saturate.ir.value import Value
from saturate.onnx.operators.windows import conv
from saturate.onnx.registry import operator
from saturate.onnx.tensors import dtype_of
from saturate.ops.nn.conventions import widened
from saturate.ops.numpy.slicing import along


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point for the whole of `x`, each slice or each block, ready to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = normalize_axis_index(axis, x.ndim)
    if block_size:
        return along(np.repeat(parameter, block_size, axis), axis, slice(x.shape[axis]))
    return (
        parameter.reshape((parameter.size, *[1] * (x.ndim - axis - 1)))
        if parameter.ndim == 1
        else parameter
    )


def _centred(x: Value, zero: Value | None, axis: int, block_size: int = 0) -> Value:
    x = x.astype(np.int32)
    return x if zero is None else x - _spread(zero, x, axis, block_size).astype(np.int32)


def _rounded(x: Value, zero: Any, dtype: np.dtype) -> Value:
    limits = np.iinfo(dtype)
    return np.clip(widened(np.rint(x)) + zero, limits.min, limits.max).astype(dtype)


@operator("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = (
        dtype_of(output_dtype)
        if output_dtype
        else np.dtype(np.uint8)
        if zero is None
        else zero.dtype
    )
    division = dtype_of(precision) if precision else scale.dtype
    ratio = x.astype(division) / _spread(scale, x, axis, block_size).astype(division)
    return _rounded(ratio, 0 if zero is None else _spread(zero, x, axis, block_size), dtype)


@operator("DynamicQuantizeLinear")
def quantize_by_range(x: Value) -> tuple[Value, Value, Value]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = _rounded(-low / scale, 0, np.dtype(np.uint8))
    return quantize(x, scale, zero), scale, zero


@operator("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    factor = widened(_spread(scale, x, axis, block_size))
    y = _centred(x, zero, axis, block_size).astype(factor.dtype) * factor
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    factor = widened(_spread(a_scale, a, -2)) * _spread(b_scale, b, -1) / _spread(scale, a, -2)
    y = matmul_integer(a, b, a_zero, b_zero).astype(factor.dtype)
    return _rounded(y * factor, _spread(zero, y, -2), zero.dtype)


@operator("ConvInteger", like=conv)
def conv_integer(
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    **window: Any,
) -> Value:
    return conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), **window)


@operator("QLinearConv", like=conv)
def quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    y = conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), bias, **window)
    factor = _spread(x_scale * weight_scale / scale, y, 1)
    return _rounded(y.astype(factor.dtype) * factor, zero.reshape(()), zero.dtype)
