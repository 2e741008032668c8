"""Elementwise math. Each function is an op with a derivative and an expansion into primitives."""

from saturate.ops.math import arithmetic, comparison, representation  # noqa: F401 (they register)
from saturate.ops.math.declared import erf, erfc, expit

__all__ = ["erf", "erfc", "expit"]
