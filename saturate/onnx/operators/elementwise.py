"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from saturate import ops
from saturate.ir import scalar
from saturate.ir.errors import UnsupportedError
from saturate.ir.value import Value, as_value
from saturate.onnx.folding import known, numbers
from saturate.onnx.registry import choose, operator
from saturate.onnx.tensors import dtype_of
from saturate.ops.nn.conventions import narrowed, widened

_UNARY: dict[str, Any] = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": lambda x: ops.erf(widened(x)).astype(x.dtype),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "HardSwish": ops.hardswish,
    "IsNaN": np.isnan,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.invert,
    "Reciprocal": np.reciprocal,
    "Relu": ops.relu,
    "Round": np.rint,
    "Sigmoid": ops.sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": ops.softsign,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_FOLDED: dict[str, Any] = {
    "Add": np.add,
    "And": np.bitwise_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Or": np.bitwise_or,
    "Sub": np.subtract,
    "Sum": np.add,
    "Xor": np.bitwise_xor,
}


def _fold(function: Any, *operands: Value) -> Value:
    return functools.reduce(function, operands)


for _name, _function in _UNARY.items():
    operator(_name)(functools.partial(lambda function, x: function(x), _function))
for _name, _function in _FOLDED.items():
    operator(_name)(functools.partial(_fold, _function))


@operator("Identity")
def identity(x: Any = None) -> Any:
    return x


@operator("Mean")
def mean(*operands: Value) -> Value:
    return _fold(np.add, *operands) / len(operands)


@operator("Div")
def divide(a: Value, b: Value) -> Value:
    return a / b if a.dtype.kind == "f" else scalar.quotient(a, b)


@operator("Mod")
def modulo(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return np.fmod(a, b) if fmod else a % b


def _integer_power(x: Value, y: Value) -> Value:
    """A negative power is rounded towards zero, which leaves only those of 1 and -1."""
    whole = x ** np.where(y < 0, y & 1, y).astype(x.dtype)
    return np.where((y < 0) & (abs(x) != 1), 0, whole)


@operator("Pow")
def power(x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        if y.dtype.kind == "f":
            return (x.astype(np.float64) ** y).astype(x.dtype)
        return _integer_power(x, y)
    exponent = known(y) if y.size == 1 and y.ndim <= x.ndim else None
    if exponent is not None and exponent.dtype != object:
        return x ** exponent.item()
    return (x**y).astype(x.dtype)


@operator("BitShift")
def bit_shift(x: Value, y: Value, *, direction: str) -> Value:
    return choose({"LEFT": np.left_shift, "RIGHT": np.right_shift}, direction, "direction")(x, y)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return x == (np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@operator("Where")
def where(condition: Value, x: Value, y: Value) -> Value:
    return scalar.select(condition, x, y)


@operator("Clip")
def clip(x: Value, min: Any = None, max: Any = None, *, opset: int) -> Value:
    if 6 <= opset < 11 and x.dtype != np.float16:  # the attributes default to float32's limits
        most = float(np.finfo(np.float32).max)
        min, max = -most if min is None else min, most if max is None else max
    for bound, limit in (min, np.maximum), (max, np.minimum):
        if bound is not None:
            x = limit(x, as_value(bound, x.dtype).reshape(()))
    return x


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
@operator("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.astype(dtype_of(to))


@operator("CastLike")
def cast_like(x: Value, target: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.astype(target.dtype)


@operator("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = dtype_of(to)
    if {x.dtype.kind, dtype.kind} & set("bc") and x.dtype.itemsize == dtype.itemsize:
        if "c" in (x.dtype.kind, dtype.kind):
            raise UnsupportedError("complex numbers cannot be reinterpreted")
        return x.astype(dtype)
    return scalar.bitcast(x, dtype)


@operator("Dropout")
def dropout(
    x: Value, ratio: Any = 0.5, training_mode: Any = False, *, seed: int = 0, opset: int
) -> tuple[Value, Value]:
    if numbers(training_mode) and (ratio is None or numbers(ratio)):
        raise UnsupportedError("random masks are not supported: export the model for inference")
    return x, np.ones_like(x, bool if opset >= 10 else x.dtype)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Value, slope: Value, *, opset: int) -> Value:
    if opset < 7 and slope.ndim == 1:  # one for each channel
        slope = slope.reshape(slope.shape + (1,) * (x.ndim - 2))
    return np.where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return np.where(x > alpha, x, 0)


# Its standard body rounds the attributes to the type of `x`, and cannot negate an unsigned one.
@operator("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.elu(x, alpha)


@operator("Selu")
def selu(
    x: Value, *, alpha: float = 1.67326319217681885, gamma: float = 1.05070102214813232
) -> Value:
    return narrowed(gamma * ops.elu(widened(x), alpha), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.hardsigmoid(x, alpha, beta)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    y = ops.gelu(x, choose({"none": False, "tanh": True}, approximate, "approximate"))
    # ONNX's formula gives 0 here. The true value would be subnormal, and slow down a product.
    return np.where(x < -9.5, 0 * x, y)
