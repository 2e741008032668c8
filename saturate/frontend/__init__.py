"""The NumPy front end: traces Python functions into programs."""

from saturate.frontend.state.convert import on_values
from saturate.frontend.tracer import call_on_values, trace

__all__ = ["call_on_values", "on_values", "trace"]
