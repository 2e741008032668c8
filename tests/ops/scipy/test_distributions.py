"""`scipy.stats` and `scipy.special` against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

import saturate
from saturate.ops.scipy.catalog import NATIVE
from tests.frontend.contract import alike, compiled, runs_in_python
from tests.ops.scipy.comparing import assert_matches, matches, native, numbers

POINTS = np.array([-np.inf, -9, -1, -0.0, 0.05, 0.3, 0.5, 0.9, 1, 2, 2.5, 7, 11, np.inf, np.nan])
SHAPES = {"lognorm": (0.7,), "gamma": (2.5,), "chi2": (3,), "beta": (2, 3.5), "t": (4,)}
SHAPES |= {"poisson": (3.5,), "binom": (7, 0.3), "bernoulli": (0.3,)}
UNIVARIATE = [p.split(".")[1:] for p in NATIVE if p.startswith("stats.") and "multi" not in p]


@pytest.mark.parametrize(("family", "method"), UNIVARIATE)
def test_a_distribution(family, method):
    fn, shapes = getattr(getattr(stats, family), method), SHAPES.get(family, ())
    left = matches(lambda x: fn(x, *shapes), POINTS)
    assert all(path.startswith("special.") for path in left)
    assert not (left and method.endswith(("pdf", "pmf")))
    # Parameters as data, with some that are not valid.
    column = np.array([[1.0], [0], [-1], [np.nan], [2]])
    place = (
        {"loc": np.full((5, 1), 0.5), "scale": column}
        if hasattr(fn.__self__, "pdf")
        else {"loc": np.ones((5, 1), int)}
    )
    varied = [column[::-1] * shape for shape in shapes]
    matches(lambda x, varied, place: fn(x, *varied, **place), POINTS, varied, place, floor=1e-3)


@pytest.mark.parametrize("x", [0.5, np.float32(2), 3, numbers(4, dtype="f4"), np.arange(3)])
def test_types_of_results(x):
    native(lambda x: (stats.norm.pdf(x), stats.expon.cdf(x, scale=2), stats.poisson.pmf(x, 2)), x)


def test_other_distributions_and_methods_are_library_calls():
    assert matches(lambda x, c: stats.weibull_min.pdf(x, c), POINTS, 2.0)
    assert matches(lambda q: stats.binom(100, 0.5).ppf(q), POINTS) == ["stats.binom.ppf"]


def test_frozen_distributions():
    x = numbers(5)
    native(lambda x, mean: stats.norm(mean, scale=2).logpdf(x), x, 1.5)
    fast = saturate.optimize(lambda d, x: d.logpdf(x), fallback=False)
    for frozen in stats.norm(1.0, 2.0), stats.norm(3.0, 0.5), stats.laplace(1.0, 2.0):
        assert_matches(fast(frozen, x), frozen.logpdf(x))
    assert saturate.optimize(lambda x: stats.norm(x[0]))(x).mean() == x[0]


def test_a_distribution_with_another_support_is_left_to_python():
    half = type(stats.norm)(a=0, name="norm")
    alike(saturate.optimize(lambda x: half.pdf(x)), numbers(5))


@pytest.mark.parametrize("shape", [(3,), (1, 3), (6, 3), (2, 4, 3)])
def test_multivariate_normal(shape):
    x, mean, root = numbers(*shape), numbers(3, seed=1), numbers(3, 3, seed=2)
    cov, normal = root @ root.T + np.eye(3), stats.multivariate_normal
    frozen = normal(mean, cov)
    native(lambda *args: (normal.logpdf(*args), normal.pdf(*args)), x, mean, cov)
    native(lambda x, mean, cov: normal(mean=mean, cov=cov).logpdf(x), x, mean, cov)
    native(lambda x: frozen.pdf(x), x)


def test_a_singular_covariance_raises_as_in_scipy():
    def density(x, cov):
        return stats.multivariate_normal.pdf(x, np.zeros(2), cov)

    compiled(density, (numbers(4, 2), np.eye(2)), (numbers(4, 2), np.ones((2, 2))))


@pytest.mark.parametrize("options", [{}, {"axis": 1}, {"axis": (0, 1), "keepdims": True}])
def test_logsumexp(options):
    inf = np.inf
    edges = np.array([[0, -40], [-inf, -inf], [inf, 1], [np.nan, 0], [800, 800], [-inf, 3]])
    for a in edges, edges[:1], numbers(6, 2, dtype="f4"), np.arange(12).reshape(6, 2):
        native(lambda a: special.logsumexp(a, **options), a)
        for b in [1.0, 2.0], [0.0, 3.0], [2.0, -1.0]:
            native(lambda a, b: special.logsumexp(a, b=b, **options), a, np.array(b))
    assert matches(lambda a: special.logsumexp(a, return_sign=True, **options), numbers(6, 2))


def test_log_ndtr_in_both_tails():
    x = np.concatenate([-np.geomspace(1e-3, 1e150, 300), np.linspace(-45, 5, 200), POINTS])
    native(lambda x: special.log_ndtr(x), x)


def test_a_mixture_is_fitted_in_compiled_code():
    def responsibilities(x, means):
        logs = stats.norm.logpdf(x[:, None], means, 2.0)
        return np.exp(logs - special.logsumexp(logs, axis=1, keepdims=True))

    args = numbers(50), numbers(3)
    assert not runs_in_python(compiled(responsibilities, args), *args)
