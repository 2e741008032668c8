import subprocess
import sys

import mpmath
import numpy as np
import pytest
from scipy import special

from saturate.ops.scipy.special import UFUNCS
from tests.frontend.plain import Traced
from tests.ops.math.expanded import run_expanded, traced
from tests.ops.math.samples import assert_agrees

POINTS = [0, -0.0, 1e-20, 0.01, 0.3, 0.5, 0.75, 1, 1.7, 2, 3.5, 9.75, 12, 25.25, 200]
POINTS += [-0.25, -0.5, -1, -2.5, -7.3, -11.5, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs_agree_with_scipy_interpreted_and_expanded(name, dtype):
    function = getattr(special, name)
    points = np.arange(-3, 5) if dtype == "i8" else np.array(POINTS, dtype)
    if name == "log_ndtr":  # SciPy's is 300 ULP from the true value here, which a later test takes
        points = points[points != 25.25]
    args = [x.ravel() for x in np.meshgrid(*[points] * function.nin)]
    # SciPy's ndtr and Python's lgamma lose digits at these points, and the terms of kl_div cancel.
    ulp = 128 if name in ("ndtr", "log_ndtr", "gammaln", "kl_div") else 8
    for got in (run_expanded(function, *args), traced(function, *args).run(*args)):
        assert_agrees(got, function(*args), args, ulp, signed_zeros=False)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
@pytest.mark.parametrize("function", [special.softmax, special.log_softmax, special.logsumexp])
def test_reductions_agree_with_scipy(function, axis):
    x = np.array([[900.0, 899.0, -np.inf], [-3.0, 0.5, 2.0]])
    got = Traced(lambda x: function(x, axis=axis))(x)
    np.testing.assert_allclose(got, function(x, axis=axis), rtol=1e-14, strict=True)


def test_log_ndtr_is_near_the_true_value():
    x = np.linspace(-45, 30, 151)
    with mpmath.workdps(250):
        want = np.array([float(mpmath.log(mpmath.ncdf(point))) for point in x])
    assert_agrees(run_expanded(special.log_ndtr, x), want, [x], 4)


def test_scipy_is_not_imported():
    code = "import sys, saturate.ops as ops; ops.erf(0.5); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
