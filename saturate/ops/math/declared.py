"""Transcendental functions and their derivatives."""

import math
from typing import Any

import numpy as np

from saturate.ir import control, primitives, scalar
from saturate.ir.elementwise import Elementwise, promoted
from saturate.ir.value import Value, as_value, implements

LN2 = math.log(2)
for _ufunc, _derivative in {
    np.exp: lambda y, x: (y,),
    np.exp2: lambda y, x: (y * LN2,),
    np.expm1: lambda y, x: (np.exp(x),),
    np.log: lambda y, x: (1 / x,),
    np.log2: lambda y, x: (1 / LN2 / x,),
    np.log10: lambda y, x: (1 / math.log(10) / x,),
    np.log1p: lambda y, x: (1 / (1 + x),),
    np.sin: lambda y, x: (np.cos(x),),
    np.cos: lambda y, x: (-np.sin(x),),
    np.tan: lambda y, x: (1 + y * y,),
    np.arcsin: lambda y, x: (1 / np.sqrt((1 - x) * (1 + x)),),
    np.arccos: lambda y, x: (-1 / np.sqrt((1 - x) * (1 + x)),),
    np.arctan: lambda y, x: (1 / (1 + x * x),),
    np.arctan2: lambda y, a, b: (b / np.hypot(a, b) ** 2, -a / np.hypot(a, b) ** 2),
    np.sinh: lambda y, x: (np.cosh(x),),
    np.cosh: lambda y, x: (np.sinh(x),),
    np.tanh: lambda y, x: (1 - y * y,),
    np.arcsinh: lambda y, x: (1 / np.hypot(x, 1),),
    np.arccosh: lambda y, x: (1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    np.arctanh: lambda y, x: (1 / ((1 - x) * (1 + x)),),
    np.cbrt: lambda y, x: (1 / (3 * y * y),),
    np.hypot: lambda y, a, b: (a / y, b / y),
    np.logaddexp: lambda y, a, b: (expit(a - b), expit(b - a)),
    np.logaddexp2: lambda y, a, b: (expit((a - b) * LN2), expit((b - a) * LN2)),
}.items():
    Elementwise(_ufunc, derivative=_derivative)

expit = Elementwise(
    lambda x: 1 / (1 + np.exp(-x)), "expit", like=np.exp, derivative=lambda y, x: (y * expit(-x),)
)
erf = Elementwise(
    np.vectorize(math.erf, "d"),
    "erf",
    like=np.exp,
    derivative=lambda y, x: (2 / math.sqrt(math.pi) * np.exp(-x * x),),
)
erfc = Elementwise(
    np.vectorize(math.erfc, "d"),
    "erfc",
    like=np.exp,
    derivative=lambda y, x: (-2 / math.sqrt(math.pi) * np.exp(-x * x),),
)


def _known(x: Value) -> Any:
    return x.constant.array[()] if x.constant is not None and not x.shape else None


def _power_derivative(y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    known = _known(b)
    by_base = np.where(b == 0, 0, b * a ** (b - 1)) if known is None else b * a ** (known - 1)
    return by_base, np.where(a == 0, 0, y * np.log(a))


power = Elementwise(np.power, derivative=_power_derivative)


@promoted(np.power, np.float_power)
def raise_to(a: Value, b: Value) -> Value:
    known = _known(b)
    if known == 2:
        return a * a
    if a.dtype.kind in "fc" and known in (0.5, -1, 1):
        return {0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}[known](a)
    return power(a, b)


implements(np.real)(lambda val: scalar.real(val) if val.dtype.kind == "c" else val)
implements(np.imag)(lambda val: scalar.imag(val) if val.dtype.kind == "c" else np.zeros_like(val))
promoted(np.conjugate)(lambda z: scalar.make_complex(z.real, -z.imag) if z.dtype.kind == "c" else z)
