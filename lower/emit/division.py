"""Correctly rounded division of floats by a constant, without the processor's slow divider.

With `high + low` the reciprocal to twice the precision, `fma(x, high, x * low)` is so near `x / c`
that it rounds the same way, unless the quotient is almost halfway between two floats. A divisor
has only a few such dividends, and each is tried here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from saturate.ir.expr import hint
from saturate.ir.types import F32, F64
from saturate.lower.emit.arithmetic import Element
from saturate.lower.emit.builder import UNLIKELY, LlvmFunction, LlvmValue, literal
from saturate.plan.nests.nest import Apply, Constant, Nest
from saturate.plan.nests.op_costs import work
from saturate.target.machine import Machine

# For a significand of p bits, two roundings of `low` leave a relative error below 4 / 4**p. A
# quotient whose remainder in `hard_dividends` is k lies further than k / 2 / 4**p from halfway.
NEAREST_SAFE = 9
LEAST_ELEMENTS = 4096  # fewer quotients do not repay compiling the longer code


class Reciprocal(NamedTuple):
    """Both parts have one sign, so that infinities and zeros come out right."""

    high: float
    low: float
    least: float  # below this magnitude, a dividend's product with `low` may underflow


def _unit(x: Fraction, bits: int) -> Fraction:
    """The spacing of floats at a positive number."""
    exponent = x.numerator.bit_length() - x.denominator.bit_length()
    return Fraction(2) ** (exponent + (x >= Fraction(2) ** exponent) - bits)


def _rounded(x: Fraction, bits: int) -> Fraction:
    return round(x / _unit(x, bits)) * _unit(x, bits)


def hard_dividends(divisor: int, bits: int) -> Iterator[int]:
    """The significands whose quotients by this one may be almost halfway between two floats.

    Halfway is `m / 2**shift` for an odd `m`, so they solve `x * 2**shift - m * divisor = k`.
    """
    for shift in bits, bits + 1:
        common = math.gcd(divisor, 1 << shift)
        period = divisor // common
        for k in range(common, NEAREST_SAFE, common):
            x = k // common * pow((1 << shift) // common, -1, period)
            for start in x % period, -x % period:
                yield from (n for n in range(start, 1 << bits, period) if n >> (bits - 1))


def split_reciprocal(divisor: Fraction, bits: int) -> tuple[Fraction, Fraction] | None:
    """`high` and `low` for a positive divisor, if they give every quotient correctly rounded."""
    exact = 1 / divisor
    high = exact - exact % _unit(exact, bits)
    if high == exact:
        return None
    low = _rounded(exact - high, bits)
    for x in hard_dividends(int(divisor / _unit(divisor, bits)), bits):
        if _rounded(x * high + _rounded(x * low, bits), bits) != _rounded(x * exact, bits):
            return None
    return high, low


@functools.lru_cache(maxsize=1 << 8)
def _reciprocal(divisor: float, dtype: np.dtype) -> Reciprocal | None:
    limits = np.finfo(dtype)
    # Beyond this range `low` could be subnormal, or ordinary dividends be below `least`.
    if not 2.0 ** (limits.minexp // 4) < abs(divisor) < 2.0 ** (limits.maxexp // 4):
        return None
    parts = split_reciprocal(Fraction(abs(divisor)), limits.nmant + 1)
    if parts is None:
        return None
    high, low = (math.copysign(part, divisor) for part in parts)
    return Reciprocal(high, low, float(dtype.type(2 * float(limits.tiny) / min(abs(low), 1))))


def _divider_is_busiest(node: Apply, nest: Nest, machine: Machine) -> bool:
    """The divider works beside the other units, so among enough other work it costs nothing."""
    beside = [
        work(x.name, tuple(arg.dtype for arg in x.args), x.attrs)
        for x in nest.nodes
        if isinstance(x, Apply) and x.free >= node.free
    ]
    dividing = sum(x.divider_cycles for x in beside) * machine.divider_pace
    return dividing > sum(x.vector_cycles for x in beside)


def reciprocal_for(node: Apply, first: Element, nest: Nest, machine: Machine) -> Reciprocal | None:
    """What to multiply its `first` operand by, if a node divides many vectors by a constant."""
    divisor = node.args[-1]
    if node.name != "divide" or not isinstance(divisor, Constant) or node.dtype not in (F32, F64):
        return None
    many = math.prod(hint(axis.extent) for axis in node.free) >= LEAST_ELEMENTS
    if not (many and first.lanes and machine.has_fma and _divider_is_busiest(node, nest, machine)):
        return None
    return _reciprocal(float(divisor.value.array), node.dtype)


def divide(
    fn: LlvmFunction, dividends: Sequence[LlvmValue], divisor: LlvmValue, by: Reciprocal
) -> list[LlvmValue]:
    """The quotients of vectors. If any dividend is tiny but not zero, all are really divided."""
    scalar, lanes = divisor.scalar, dividends[0].lanes
    high, low, least, zero = (literal(x, scalar) for x in (*by, 0))
    tests = [
        fn.binary(
            "and",
            fn.binary("fcmp olt", fn.intrinsic("fabs", x), least),
            fn.binary("fcmp une", x, zero),
        )
        for x in dividends
    ]
    with fn.at(fn.deepest(dividends)):
        tiny = functools.reduce(functools.partial(fn.binary, "or"), tests)
        bits = fn.here(f"bitcast {tiny} to i{lanes}", f"i{lanes}")
        slots = [fn.alloca(x.type) for x in dividends]
        for slot, x in zip(slots, dividends, strict=True):
            fn.put(slot, fn.intrinsic("fma", x, high, fn.binary("fmul", x, low)))
        with fn.when(fn.here(f"icmp ne {bits}, 0", "i1"), UNLIKELY):
            for slot, x in zip(slots, dividends, strict=True):
                fn.put(slot, fn.here(f"fdiv {x}, {fn.splat(divisor, lanes).text}", scalar, lanes))
        return [fn.get(slot, scalar, lanes) for slot in slots]
