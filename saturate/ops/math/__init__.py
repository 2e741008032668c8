"""Elementwise math. Each function is an op with a derivative and an expansion into primitives."""

from saturate.ops.math import (  # noqa: F401 (they register NumPy's functions)
    arithmetic,
    casts,
    comparison,
    complex_arithmetic,
    complex_functions,
    exponential,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    representation,
    trigonometric,
)
from saturate.ops.math.error_function import erf, erfc
from saturate.ops.math.exponential import expit

__all__ = ["erf", "erfc", "expit"]
