"""SciPy's routines on Values. They are known by name, so that SciPy need not be imported."""

from saturate.ops.scipy import distance, linalg, ndimage, signal, special, stats  # noqa: F401 (they register)
