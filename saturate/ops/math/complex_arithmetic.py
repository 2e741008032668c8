"""Arithmetic and comparisons of complex numbers, in their real and imaginary parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.ir import scalar
from saturate.ir.elementwise import broadcast, promoted
from saturate.ir.scalar import fma, make_complex, select
from saturate.ir.value import Value, as_value, implements
from saturate.ops.math.comparison import isfinite, isinf, isnan, sign


@implements(np.real)
def real(val: Any) -> Value:
    x = as_value(val)
    return scalar.real(x) if x.dtype.kind == "c" else x


@implements(np.imag)
def imag(val: Any) -> Value:
    x = as_value(val)
    return scalar.imag(x) if x.dtype.kind == "c" else broadcast(as_value(0, x.dtype), x.shape)


promoted(np.conjugate)(lambda z: make_complex(z.real, -z.imag) if z.dtype.kind == "c" else z)
scalar.add.on("c")(lambda a, b: make_complex(a.real + b.real, a.imag + b.imag))
scalar.subtract.on("c")(lambda a, b: make_complex(a.real - b.real, a.imag - b.imag))
scalar.negative.on("c")(lambda z: make_complex(-z.real, -z.imag))
scalar.rint.on("c")(lambda z: make_complex(scalar.rint(z.real), scalar.rint(z.imag)))
scalar.absolute.on("c")(lambda z: np.hypot(z.real, z.imag))
scalar.equal.on("c")(lambda a, b: (a.real == b.real) & (a.imag == b.imag))
scalar.not_equal.on("c")(lambda a, b: (a.real != b.real) | (a.imag != b.imag))
scalar.less.on("c")(lambda a, b: _precedes(a, b, a.imag < b.imag))
scalar.less_equal.on("c")(lambda a, b: _precedes(a, b, a.imag <= b.imag))
scalar.maximum.on("c")(lambda a, b: select(isnan(a) | (a >= b), a, b))
scalar.minimum.on("c")(lambda a, b: select(isnan(a) | (a <= b), a, b))
isinf.on("c")(lambda z: isinf(z.real) | isinf(z.imag))
isfinite.on("c")(lambda z: isfinite(z.real) & isfinite(z.imag))


def _precedes(a: Value, b: Value, on_a_tie: Value) -> Value:
    """NumPy orders complex numbers by their real parts first."""
    by_real = (a.real < b.real) & ~isnan(a.imag) & ~isnan(b.imag)
    return by_real | ((a.real == b.real) & on_a_tie)


@scalar.multiply.on("c")
def _multiply(a: Value, b: Value) -> Value:
    """Rounded as NumPy's vector loop rounds it."""
    return make_complex(
        fma(a.real, b.real, -(a.imag * b.imag)), fma(a.real, b.imag, a.imag * b.real)
    )


@scalar.divide.on("c")
def _divide(a: Value, b: Value) -> Value:
    """Smith's method, as in NumPy: dividing through by the larger part avoids overflow."""
    flat = abs(b.real) >= abs(b.imag)
    large, small = select(flat, b.real, b.imag), select(flat, b.imag, b.real)
    ratio = select(b == 0, 0, small / large)
    scale = select(b == 0, np.inf, 1 / (large + small * ratio))
    x, y = a.real, a.imag
    first = select(b == 0, x, select(flat, x + y * ratio, x * ratio + y))
    second = select(b == 0, y, select(flat, y - x * ratio, y * ratio - x))
    return make_complex(first * scale, second * scale)


@sign.on("c")
def _direction(z: Value) -> Value:
    size, x, y = abs(z), z.real, z.imag
    far = isinf(size)
    across = select(far, select(isinf(x), sign(x), 0), x / size)
    up = select(far, select(isinf(x), 0, sign(y)), y / size)
    direction = select(isinf(x) & isinf(y), complex(np.nan, np.nan), make_complex(across, up))
    return select(size == 0, 0, direction)
