"""NumPy's functions on Values, one module a topic. Importing registers them."""

from saturate.ops.numpy import core  # noqa: F401
