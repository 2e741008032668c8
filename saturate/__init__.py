"""An equality-saturation optimizer for array programs."""

from saturate import ops
from saturate.ir.errors import Error, UnsupportedError

__all__ = ["Error", "UnsupportedError", "ops"]
