"""Where NumPy would warn. Compiled code prints nothing, so such a call is left to Python."""

from __future__ import annotations

from contextvars import ContextVar

import numpy as np

from saturate.ir import checks
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.value import Value
from saturate.ops.numpy.sizes import require, settled

# Whether a Python function can take over. A program that stands alone computes NumPy's result.
HEEDED: ContextVar[bool] = ContextVar("heeded", default=False)


def is_numpy_from(version: str) -> bool:
    return np.lib.NumpyVersion(np.__version__) >= version


def warns(warning: str) -> None:
    """NumPy gives this warning whatever the data."""
    if HEEDED.get():
        raise UnsupportedError(f"NumPy warns here: {warning}")


def give_way_if(condition: Value, reason: str) -> None:
    """Leave the call to Python if any element of the condition holds."""
    if HEEDED.get():
        checks.check(~np.any(condition), ValueError, reason)


def warns_unless_positive(count: Size | float | Value, warning: str) -> None:
    if not HEEDED.get():
        return
    if isinstance(count, Value):
        give_way_if(count <= 0, warning)
    elif isinstance(count, float | np.number):
        warns_unless_positive(int(not count <= 0), warning)
    elif settled(count - 1) is False:
        warns(warning)
    else:
        require(count - 1, warning)
