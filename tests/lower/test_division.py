"""Division by a constant avoids the divider, and still rounds every quotient correctly."""

from fractions import Fraction

import numpy as np
import pytest

from saturate.lower.emit import division
from saturate.lower.program.entry import lower_plan
from saturate.lower.runtime.python.executable import Executable
from saturate.search.fusion.planner import best_plan
from tests.compiling import HOST, binary_of, program_of


def rounded(numerator, denominator, bits):
    """To the nearest float of `bits` bits, in units of 2**-40. Ties go to the even one."""
    unit = 1 << (((numerator << 40) // denominator).bit_length() - bits)
    return round(Fraction(numerator << 40, denominator * unit)) * unit


def test_a_divisor_is_accepted_exactly_if_every_quotient_is_right(monkeypatch):
    bits, refused = 8, 0
    significands = range(1 << (bits - 1), 1 << bits)
    verdicts = {c: division.split_reciprocal(Fraction(c), bits) for c in significands[1:]}
    monkeypatch.setattr(division, "hard_dividends", lambda divisor, bits: ())
    for c, verdict in verdicts.items():
        high, low = division.split_reciprocal(Fraction(c), bits)
        small = (
            Fraction(rounded(*(x * low).as_integer_ratio(), bits), 1 << 40) for x in significands
        )
        right = all(
            rounded(*(x * high + part).as_integer_ratio(), bits) == rounded(x, c, bits)
            for x, part in zip(significands, small, strict=True)
        )
        assert right == (verdict is not None), c
        refused += not right
    assert 0 < refused < len(verdicts) / 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("divisor", [0.3, -7.0, 255.0, 1e-5, -123456.789, 1e30])
def test_quotients_have_numpys_bits(dtype, divisor):
    c, limits, rng = dtype(divisor), np.finfo(dtype), np.random.default_rng(0)
    bits = limits.nmant + 1
    hard = list(division.hard_dividends(int(np.ldexp(abs(np.frexp(c)[0]), bits)), bits))
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.max, -limits.max, *hard]
    anything = np.frombuffer(rng.bytes(80_000), dtype)
    # In order of size too, so that tiny dividends do not send their neighbours to the divider.
    x = np.concatenate([np.array(edges, dtype), np.ones(64, dtype), anything, np.sort(anything)])
    (got,) = Executable(binary_of(program_of(lambda x: x / c, x)))(x)
    with np.errstate(all="ignore"):
        want = x / c
    np.testing.assert_array_equal(got, want, strict=True)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.skipif(not HOST.has_fma, reason="it takes a fused multiply-add")
def test_many_quotients_are_multiplied_and_few_are_divided():
    for n, multiplied in (10_000, True), (100, False):
        plan = best_plan([program_of(lambda x: x / 3.0, np.ones(n))], HOST)
        assert ("llvm.fma" in lower_plan(plan, HOST).text) == multiplied


def test_a_division_among_much_other_work_is_left_to_the_divider():
    def polynomial(x):
        y = x / 3.0
        for k in range(40):
            y = y * x + k
        return y

    plan = best_plan([program_of(polynomial, np.ones(10_000))], HOST)
    assert "llvm.fma" not in lower_plan(plan, HOST).text
