"""The part of an array that a tile needs."""

import functools

from saturate.ir.expr import Symbol, evaluate
from saturate.plan.nests.demand import Span, _join


def test_joined_bounds_stay_short_and_cover_every_read():
    places = {Symbol(f"k{i}", 0, 99): i * 37 % 100 for i in range(40)}
    reads = (Span((), k.expr, k.expr) for k in places)
    joined = functools.reduce(lambda a, b: _join(a, b, 100, ()), reads)
    assert len(repr(joined)) < 200
    low, high = (evaluate(e, places.__getitem__) for e in joined[1:])
    assert low <= min(places.values()) and max(places.values()) <= high
