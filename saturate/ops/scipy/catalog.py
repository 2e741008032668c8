"""The SciPy routines that compiled code may call, by their paths below `scipy`.

Each is pure, and the types of its results follow from the types of its arrays and from its other
arguments. A saved program can name no other code.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.errors import UnsupportedError

_LISTED = {
    "fft": """dct dctn dst dstn fft fft2 fftn fht hfft hfft2 hfftn idct idctn idst idstn ifft ifft2
        ifftn ifht ihfft ihfft2 ihfftn irfft irfft2 irfftn rfft rfft2 rfftn""",
    "fftpack": "dct diff dst fft fft2 fftn hilbert idct idst ifft ifft2 ifftn irfft rfft",
    "integrate": "cumulative_simpson cumulative_trapezoid romb simpson trapezoid",
    "interpolate": "griddata interpn krogh_interpolate pchip_interpolate splev splint",
    "linalg": """block_diag cho_factor cho_solve cho_solve_banded cholesky cholesky_banded circulant
        companion convolution_matrix coshm cosm det eig_banded eigh eigh_tridiagonal eigvals
        eigvals_banded eigvalsh eigvalsh_tridiagonal expm expm_frechet hankel hessenberg inv
        khatri_rao ldl logm lstsq lu lu_factor lu_solve matmul_toeplitz norm orthogonal_procrustes
        pinv pinvh polar qr rq schur sinhm sinm solve solve_banded solve_circulant
        solve_continuous_are solve_continuous_lyapunov solve_discrete_are solve_discrete_lyapunov
        solve_sylvester solve_toeplitz solve_triangular solveh_banded sqrtm subspace_angles svd
        svdvals tanhm tanm toeplitz""",
    "ndimage": """affine_transform binary_closing binary_dilation binary_erosion binary_fill_holes
        binary_hit_or_miss binary_opening binary_propagation black_tophat center_of_mass convolve
        convolve1d correlate correlate1d distance_transform_cdt distance_transform_edt
        fourier_gaussian fourier_shift fourier_uniform gaussian_filter gaussian_filter1d
        gaussian_gradient_magnitude gaussian_laplace grey_closing grey_dilation grey_erosion
        grey_opening label laplace map_coordinates maximum_filter maximum_filter1d median_filter
        minimum_filter minimum_filter1d morphological_gradient morphological_laplace
        percentile_filter prewitt rank_filter rotate shift sobel spline_filter spline_filter1d
        sum_labels uniform_filter uniform_filter1d white_tophat zoom""",
    "optimize": "linear_sum_assignment nnls",
    "signal": """bessel butter cheby1 cheby2 chirp coherence convolve convolve2d correlate
        correlate2d csd decimate deconvolve detrend ellip fftconvolve filtfilt firwin freqz hilbert
        hilbert2 iirnotch istft lfilter lfilter_zi lombscargle medfilt medfilt2d oaconvolve
        order_filter periodogram resample resample_poly savgol_filter sawtooth sepfir2d sosfilt
        sosfilt_zi sosfiltfilt spectrogram square stft upfirdn welch wiener""",
    "spatial.distance": """braycurtis canberra cdist chebyshev cityblock correlation cosine
        euclidean hamming jaccard jensenshannon mahalanobis minkowski pdist seuclidean sqeuclidean
        squareform""",
    "special": """comb factorial lambertw log_softmax logsumexp multigammaln perm polygamma
        sinc softmax softplus spherical_in spherical_jn spherical_kn spherical_yn zeta""",
    "stats": """entropy gmean hmean iqr kurtosis median_abs_deviation moment rankdata sem skew
        trim_mean variation wasserstein_distance zscore""",
}
ROUTINES = {module: frozenset(names.split()) for module, names in _LISTED.items()}

# These methods of a univariate distribution broadcast all their arguments, as a ufunc does.
DISTRIBUTION_METHODS = frozenset(
    ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
)
MULTIVARIATE = frozenset(f"stats.multivariate_normal.{name}" for name in ("pdf", "logpdf"))

# Our own versions. They take SciPy's arguments, once SciPy has accepted arguments of those types.
# One that has no such parameter, or raises `NotCovered`, leaves the call to the library.
NATIVE: dict[str, Callable[..., Any]] = {}


class NotCovered(Exception):
    """Our version of a routine does not cover these arguments."""


def only_if(condition: object) -> None:
    if not condition:
        raise NotCovered


def native(*paths: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(fn: Callable[..., Any]) -> Callable[..., Any]:
        NATIVE.update(dict.fromkeys(paths, fn))
        return fn

    return register


@functools.cache
def routine_at(path: str) -> Callable[..., Any]:
    """SciPy's function. While tracing it is already imported; a saved program imports it to run."""
    module, _, name = path.rpartition(".")
    if name in ROUTINES.get(module, ()):
        return getattr(importlib.import_module(f"scipy.{module}"), name)
    if module == "special":
        found = getattr(importlib.import_module("scipy.special"), name, None)
        if isinstance(found, np.ufunc):
            return found
    if module.startswith("stats.") and name in DISTRIBUTION_METHODS:
        stats = importlib.import_module("scipy.stats")
        found = getattr(stats, module.removeprefix("stats."), None)
        if isinstance(found, stats.rv_continuous | stats.rv_discrete) or path in MULTIVARIATE:
            return getattr(found, name)
    raise UnsupportedError(f"scipy.{path} is not a routine that compiled code may call")
