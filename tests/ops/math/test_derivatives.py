import mpmath
import numpy as np
import pytest
from scipy import special

import saturate.ops.chain
from saturate.ir.elementwise import ELEMENTWISE
from saturate.ops.math.gamma import polygamma
from tests.ops.math.expanded import traced

BINARY = {"float_fmod", "chain"}
OPS = [op for op in ELEMENTWISE.values() if op.derivative and not op.native and op is not polygamma]


def slopes(op, *arrays):
    def partials(*operands):
        found = op.derivative(op(*operands), *operands)
        return [np.where(True, 0.0 if slope is None else slope, operands[0]) for slope in found]

    return np.reshape(traced(partials, *arrays).run(*arrays), (len(arrays), -1))


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_derivatives_match_finite_differences(op):
    count = op.ufunc.nin if op.ufunc else 1 + (op.name in BINARY)
    args = [np.array([0.3, 0.85, 1.6, -0.45]), np.array([0.7, -2.0, 0.9, 3.0])][:count]
    if op.name == "ldexp":
        args[1] = args[1].astype(int)
    run, step = traced(op, *args).run, 1e-6
    for at, got in enumerate(slopes(op, *args)):
        if args[at].dtype.kind == "f":
            up, down = (
                [x + h if i == at else x for i, x in enumerate(args)] for h in (step, -step)
            )
            want = (run(*up) - run(*down)) / (2 * step)
            defined = np.isfinite(want)
            assert defined.any()
            np.testing.assert_allclose(got[defined], want[defined], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "operands", "want"),
    [
        ("logaddexp", (0, 0), (0.5, 0.5)),
        ("logaddexp", (900, 0), (1, 0)),
        ("logaddexp", (-900, 0), (0, 1)),
        ("logaddexp", (-np.inf, -np.inf), (0.5, 0.5)),
        ("power", (0, 0), (0, 0)),
        ("power", (0, 3), (0, 0)),
        ("hypot", (0, 0), (0, 0)),
        ("arctan2", (0, 2.0**600), (2.0**-600, 0)),
        ("expit", (-900,), (0,)),
    ],
)
def test_derivatives_where_a_plain_formula_fails(name, operands, want):
    arrays = [np.array([x], float) for x in operands]
    assert tuple(slopes(ELEMENTWISE[name], *arrays).ravel()) == want


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_digamma_has_derivatives_of_higher_orders(dtype, tolerance):
    x, fn = np.array([-17.3, -2.75, -0.4, 0.01, 0.9, 3.5, 9.9, 400], dtype), special.digamma
    for order in 1, 2, 3, 4:
        fn = saturate.grad(lambda x, fn=fn: fn(x).sum())
        want = np.array([mpmath.psi(order, float(point)) for point in x], dtype)
        np.testing.assert_allclose(fn(x), want, tolerance, strict=True)
    np.testing.assert_allclose(saturate.optimize(fn, fallback=False)(x), want, tolerance)
