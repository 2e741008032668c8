"""Linear quantization, and the integer products that go with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from saturate.ir import expr, primitives
from saturate.ir.value import Value, as_value
from saturate.onnx.operators.windows import Numbers, kernel_of, padding_of
from saturate.onnx.registry import operator
from saturate.onnx.tensors import dtype_of
from saturate.ops.nn.conventions import widened
from saturate.ops.nn.quantized import dequantized
from saturate.ops.numpy.slicing import along
from saturate.ops.spatial.convolution import mix_patches
from saturate.ops.spatial.windows import channels_first, channels_last, patches, sliding

I32 = np.dtype(np.int32)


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


def _is_zero(x: Value | None) -> bool:
    return x is None or (x.constant is not None and not x.constant.array.any())


def _offset(zero: Value | None, x: Value, axis: int) -> Value | None:
    """A zero point, ready to broadcast, unless it is known to be 0."""
    return None if zero is None or _is_zero(zero) else _spread(zero, x, axis).astype(I32)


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
    if x.constant is not None and _is_zero(zero):
        y = x.astype(factor.dtype) * factor
    elif not factor.ndim and (zero is None or zero.size == 1):
        y = dequantized(x, factor, as_value(0, x.dtype) if zero is None else zero.reshape(()))
    else:
        y = _centred(x, zero, axis, block_size).astype(factor.dtype) * factor
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    if b.ndim != 2 or not a.ndim or not expr.equal(a.shape[-1], b.shape[0]):
        return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)
    # The zero points stay out of the product, so that its factors keep their 8 bits.
    rows, x, y = primitives.LABELS[: a.ndim - 1], a.astype(I32), b.astype(I32)
    total = primitives.contract(x, y, f"{rows}K,KN->{rows}N")
    if (shift := _offset(a_zero, a, -2)) is not None:
        total = total - shift * y.sum(0, dtype=I32)
    if (shift := _offset(b_zero, b, -1)) is not None:
        total = total - shift * _centred(a, a_zero, -2).sum(-1, dtype=I32, keepdims=True)
    return total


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


@operator("ConvInteger")
def conv_integer(
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = 1,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Numbers = 1,
) -> Value:
    if (
        x.ndim != weight.ndim
        or x.ndim < 3
        or group < 1
        or weight.shape[0] % group
        or not expr.equal(x.shape[1], weight.shape[1] * group)
    ):
        raise ValueError(f"cannot convolve {x.type} with {weight.type} in {group} groups")
    kernel, zero = kernel_of(weight, kernel_shape), 0 if x_zero is None else x_zero.reshape(())
    padding = padding_of(x, kernel, strides, dilations, pads, auto_pad)
    windows = patches(channels_last(x), sliding(kernel, strides, padding, dilations), zero)
    sums = weight.astype(I32).sum(tuple(range(1, x.ndim)), dtype=I32)
    y = mix_patches(windows, weight, group, I32) - as_value(zero, I32) * sums
    if (shift := _offset(weight_zero, y, -1)) is not None:
        ones = primitives.full((group, *weight.shape[1:]), 1, I32)
        totals = mix_patches(_centred(windows, x_zero, 0), ones, group)
        y = y - shift * np.repeat(totals, weight.shape[0] // group, -1)
    return channels_first(y)


@operator("QLinearConv", like=conv_integer)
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
    y = conv_integer(x, weight, x_zero, weight_zero, **window)
    y = y if bias is None else y + _spread(bias, y, 1)
    factor = _spread(x_scale * weight_scale / scale, y, 1)
    return _rounded(y.astype(factor.dtype) * factor, zero.reshape(()), zero.dtype)
