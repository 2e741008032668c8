"""Composite ops. They work on traced values and on plain arrays."""

from saturate.ops import numpy  # noqa: F401 (registers NumPy's functions)

__all__: list[str] = []

from saturate.ops.math import erf, erfc, expit  # noqa: E402

__all__ += ["erf", "erfc", "expit"]
