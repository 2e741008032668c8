"""Composite ops. They work on traced values and on plain arrays."""

from saturate.ops import numpy  # noqa: F401 (registers NumPy's functions)

__all__: list[str] = []
