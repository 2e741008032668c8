"""The product that backward rules apply the chain rule with."""

import numpy as np

from saturate.ir import scalar
from saturate.ir.elementwise import elementwise
from saturate.ir.value import Value


def _chain(cotangent: np.ndarray, derivative: np.ndarray) -> np.ndarray:
    return np.where(cotangent == 0, cotangent, cotangent * derivative)


# An op of its own, because the derivative of the selection would vanish at a zero cotangent and
# so spoil higher orders.
@elementwise(_chain, "chain", kinds="fc", derivative=lambda y, g, d: (d, g))
def chain(cotangent: Value, derivative: Value) -> Value:
    """The product of two values of one dtype; a zero cotangent wins over a NaN or an infinity."""
    return scalar.select(cotangent == 0, cotangent, cotangent * derivative)
