import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from saturate.ir import expr
from saturate.ir.expr import Axis, Symbol
from saturate.ir.index import IndexMap

N = Symbol("n", 1, 5, 3)
VARIABLES = N, Axis(0, N.expr), Axis(1, 4), Symbol("s", -3, 2, 0)
POINTS = [
    dict(zip(VARIABLES, point, strict=True))
    for point in itertools.product(range(1, 6), range(5), range(4), range(-3, 3))
    if point[1] < point[0]
]
COLUMNS = {v: np.array([point[v] for point in POINTS]) for v in VARIABLES}


def combined(pairs):
    """Each pair is an expression and its values, computed apart, at every point."""
    divisors = st.sampled_from([(k, k) for k in (2, 3, 4, 6, -2)] + [(N.expr, COLUMNS[N])])

    def both(f, g, right=pairs):
        return st.builds(lambda a, b: (f(a[0], b[0]), g(a[1], b[1])), pairs, right)

    return st.one_of(
        both(lambda a, b: a + b, np.add),
        both(lambda a, b: a - b, np.subtract),
        both(lambda a, b: a * b, np.multiply),
        both(expr.minimum, np.minimum),
        both(expr.floor_div, np.floor_divide, divisors),
    )


LEAVES = st.sampled_from(
    [(v.expr, COLUMNS[v]) for v in VARIABLES] + [(k, k) for k in (-5, 1, 2, 4, 12)]
)
EXPRESSIONS = st.recursive(LEAVES, combined, max_leaves=7)


@settings(max_examples=1500)
@given(EXPRESSIONS)
def test_simplification_and_bounds_are_sound(pair):
    e, values = pair
    assert np.all(expr.evaluate(e, COLUMNS.get) == values)
    low, high = expr.limits(e)
    assert low <= np.min(values) and np.max(values) <= high
    assert not expr.nonnegative(e - int(np.min(values)) - 1)
    assert not expr.nonnegative(int(np.max(values)) - e - 1)


def test_a_reshape_there_and_back_is_the_identity():
    for a, b in ((6, 10), (4, 15)), ((N.expr, 3, 4), (N.expr * 3, 4)), ((2, 3, 4), (24,)):
        assert IndexMap.reshape(b, a).through(IndexMap.reshape(a, b)).is_identity(a)
        assert IndexMap.reshape(a, b).within(a)
