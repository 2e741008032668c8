"""NumPy's functions on Values, one module a topic. Importing registers them."""

from saturate.ops.numpy import (  # noqa: F401
    creation,
    diagonals,
    indexing,
    joining,
    moments,
    products,
    reductions,
    shapes,
)
