"""What an elementwise op costs, derived from its expansion into primitives."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from saturate.ir.elementwise import expansion
from saturate.ir.expr import Size, nonnegative, product
from saturate.ir.program import Attrs
from saturate.target.machine import Machine

# Cycles between two independent vector instructions, rounded from the published tables of recent
# x86 cores. Arithmetic mixes over about three pipes.
USUAL = 0.4
FREE = {"constant", "bitcast", "real", "imag", "complex"}
SLOW = {"maximum": 1.0, "minimum": 1.0, "rarely": 1.0, "fma": 0.5}
DIVIDER = {"divide": (3.5, 5.0), "sqrt": (5.0, 8.5)}  # for float32 and float64
PER_LANE = {"quotient": 6.0, "fmod": 20.0, "lookup": 1.5}
SHORT_SUM = 32  # terms; in longer sums the order of the additions decides what cancels


class Work(NamedTuple):
    instructions: int
    vector_cycles: float  # paid once a vector
    lane_cycles: float  # paid for each element
    divider_cycles: float = 0.0  # paid once a vector, at the pace of the machine's divider

    def per_vector(self, machine: Machine) -> float:
        return self.vector_cycles + self.divider_cycles * machine.divider_pace


@functools.lru_cache(maxsize=1 << 12)
def work(name: str, dtypes: tuple[np.dtype, ...], attrs: Attrs) -> Work:
    if name in FREE:
        return Work(0, 0.0, 0.0)
    program = expansion(name, dtypes, attrs)
    if program is not None:
        parts = [
            work(op.name, tuple(v.type.dtype for v in op.operands), op.attrs) for op in program.ops
        ]
        return Work(
            sum(part.instructions for part in parts),
            sum(part.vector_cycles for part in parts),
            sum(part.lane_cycles for part in parts),
            sum(part.divider_cycles for part in parts),
        )
    if name in DIVIDER:
        return Work(1, 0.0, 0.0, DIVIDER[name][dtypes[0].itemsize == 8])
    return Work(1, SLOW.get(name, USUAL), PER_LANE.get(name, 0.0))


def cycles(name: str, dtypes: tuple[np.dtype, ...], attrs: Attrs, machine: Machine) -> float:
    """Cycles for one element of a vectorized loop."""
    cost = work(name, dtypes, attrs)
    widest = min(8, max(dtype.itemsize for dtype in dtypes))
    return cost.per_vector(machine) * widest / machine.vector_bytes + cost.lane_cycles


def is_long_sum(shape: Iterable[Size]) -> bool:
    """Whether a sum of products over these axes may leave the products unrounded, in an FMA.

    Geometry relies on `x * -y + y * x` being 0, which it is only if both products are rounded.
    """
    return nonnegative(product(shape) - SHORT_SUM - 1)
