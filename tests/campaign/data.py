"""The arrays that generated programs are called with."""

import functools

import numpy as np


def filled(rng, shape, dtype, special=False):
    """Small numbers; with `special`, also a few of the dtype's extremes."""
    dtype = np.dtype(dtype)
    data = rng.integers(0 if dtype.kind in "bu" else -3, 2 if dtype.kind == "b" else 4, shape)
    if dtype.kind == "c":
        data = data + 1j * rng.integers(-2, 3, shape)
    data = np.array(data / 2 if dtype.kind == "f" else data, dtype)
    if special and data.size and dtype.kind in "iuf":
        extremes = [np.nan, np.inf, -np.inf, -0.0]
        if dtype.kind != "f":
            extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        data.flat[rng.integers(data.size, size=2)] = rng.choice(np.array(extremes, dtype), 2)
    return data


@functools.cache
def _basis(size):
    return np.linalg.qr(np.random.default_rng(size).standard_normal((size, size)))[0]


def _in_half(x, half):
    """Rows in one of two subspaces that are at right angles to each other."""
    basis = _basis(x.shape[-1])[half::2]
    return x @ basis.T @ basis


def _differences(x):
    """Rows that take one element from another, and so remove an offset without rounding."""
    places = np.arange(x.shape[-1])
    return 1.0 * (places == x.argmax(-1)[..., None]) - (places == x.argmin(-1)[..., None])


def _one_difference(x):
    rows = abs(x).reshape(-1, x.shape[-1])
    rows[0] = _differences(rows[0])
    return rows.reshape(x.shape)


def _grades(x, largest):
    return largest ** np.linspace(-1, 1, x.shape[-1])


# Each shapes the last axis of normal data `x`. `f` is the `finfo` of the dtype that it will have.
CONDITIONS = {
    "normal": lambda x, f: x,
    "positive": lambda x, f: abs(x),
    # One product of these does not round, so NumPy's residual is exact. A sum of products rounds.
    "whole": lambda x, f: np.floor(abs(x) * f.eps**-0.5 / 32),
    "offset": lambda x, f: x + 0.1 / f.eps,
    "mild offset": lambda x, f: x + f.eps**-0.5,
    "centred": lambda x, f: x - x.mean(-1, keepdims=True),
    "differences": lambda x, f: _differences(x),
    "one difference": lambda x, f: _one_difference(x),
    "subspace": lambda x, f: _in_half(x, 0),
    "null space": lambda x, f: _in_half(x, 1),
    "nearly null": lambda x, f: _in_half(x, 1) + x * f.eps**0.75,
    "rising": lambda x, f: x * _grades(x, 1 / f.eps),
    "falling": lambda x, f: x / _grades(x, 1 / f.eps),
    # The product of two of these leaves the dtype's range.
    "huge": lambda x, f: x * float(f.max) ** 0.65,
    "tiny": lambda x, f: x / float(f.max) ** 0.65,
    "partly tiny": lambda x, f: x / float(f.max) ** (0.65 * (np.arange(x.shape[-1]) % 2)),
}


def conditioned(rng, shape, dtype, condition, axis=-1):
    x = np.moveaxis(rng.standard_normal(shape), axis, -1)
    return np.moveaxis(CONDITIONS[condition](x, np.finfo(dtype)), -1, axis).astype(dtype, "C")
