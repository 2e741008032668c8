"""An equality-saturation optimizer for array programs."""

from saturate import ops
from saturate.frontend import trace
from saturate.ir.errors import Error, UnsupportedError
from saturate.optimize import optimize

__all__ = ["Error", "UnsupportedError", "ops", "optimize", "trace"]
