"""Formulas on ill-conditioned data, and how far from the true value their results may be."""

import numpy as np

# Large enough that reordering pays. They differ, so an axis is known by its length.
SIZES = [48, 64, 65, 96, 130, 160, 200, 256]

# A formula, and the axes of x0, x1, ... An operand after "~" is close to that expression.
# Shuffling an axis in all operands must only shuffle the result, so there are no slices or scans.
REORDERED = [
    ("x0 @ x1 @ x2", "nm", "mk", "k"),
    ("x0 @ x1 @ x2", "nm", "mk", "k2"),
    ("x0 @ (x1 @ x2)", "n", "nm", "mk"),
    ("x0 @ x1.T @ x2", "n8", "m8", "mk"),
    ("x0.T @ x0 @ x1", "nm", "m"),
    ("(x0 @ x1).sum(0)", "nm", "mk"),
    ("(x0 @ x1).mean(1)", "nm", "mk"),
    ("(x0 @ x1).sum()", "nm", "mk"),
    ("x0 @ x1 + x0 @ x2", "nm", "m", "m"),
    ("x0 @ x2 - x1 @ x2", "nm", "nm~x0", "mk"),
    ("(x2 - x0 @ x1).mean()", "nm", "m", "n~x0 @ x1"),
    ("((x2 - x0 @ x1) ** 2).sum()", "nm", "m", "n~x0 @ x1"),
    ("x0.T @ (x0 @ x1 - x2)", "nm", "m", "n~x0 @ x1"),
    ("(x2 - np.outer(x0, x1)) @ x3", "n", "m", "nm~np.outer(x0, x1)", "m"),
    ("(x0 - x0.mean(0)) @ x1", "nm", "m"),
    ("(x0 - x0.mean(0)).T @ (x0 - x0.mean(0))", "n8"),
    ("np.linalg.norm(x0 @ x1.T)", "n8", "m8"),
    ("((x0 @ x1.T) ** 2).sum()", "n8", "m8"),
    ("((x0[:, None] - x1) ** 2).sum(-1)", "nk", "mk"),
    ("np.trace(x0 @ x1)", "nm", "mn"),
    ("np.diag(x0 @ x1 @ x0.T)", "nm", "mm"),
    ("(x0[:, None] * x1).sum(1)", "n", "m"),
    ("(x0[:, None] - x1).sum(1)", "n", "m"),
    ("(x0 * x1 - x0 * x2).sum(1)", "nm", "m", "m~x1"),
    ("(x0 @ x1 + x2) * x3", "nm", "mk", "k", "k"),
    ("(x0 / x1[:, None]).sum(1)", "nm", "n"),
    ("np.var(x0, 0)", "nm"),
    ("np.einsum('ij,jk->i', x0, x1)", "nm", "mk"),
]
# These must have NumPy's bits.
ELEMENTWISE = [
    ("(x0 + x1) - x1", "nm", "m"),
    ("(x0 - ((x0 + x1) - ((x0 + x1) - x0))) + (x1 - ((x0 + x1) - x0))", "nm", "nm"),
    ("x0 * x1 - x2", "nm", "nm", "nm~x0 * x1"),
    ("x0 * x2 - x1 * x2", "nm", "nm~x0", "m"),
    ("x0 * x0 - x1 * x1", "nm", "nm~x0"),
    ("x0 / x1 / x2", "nm", "m", "nm"),
    ("x0 / x1 * x1 + x0 / 49", "nm", "m"),
    ("x0 * 0.1 * 10 + 1e8 - 1e8", "nm"),
]
# Conditions of data.py, which the operands that share an axis take in turn. Three conditions
# go to all of the operands.
PAIRINGS = [
    *[("offset", "differences"), ("offset", "one difference"), ("offset", "centred")],
    *[("mild offset", "centred"), ("offset", "normal"), ("offset", "offset")],
    *[("subspace", "null space"), ("subspace", "nearly null"), ("rising", "falling")],
    *[("rising", "normal"), ("huge", "tiny", "partly tiny"), ("tiny", "huge", "huge")],
    *[("normal", "positive"), ("whole", "whole", "whole"), ("whole", "whole", "whole")],
    *[("offset", "differences"), ("offset", "one difference")],
]

# The contract's "modest multiple" of NumPy's own error.
MULTIPLE = 32
# NumPy may get an element right by luck, so its error is the largest in this many orders of terms.
ORDERS = 8

WIDER = {"float32": np.float64}
if np.finfo(np.longdouble).eps < np.finfo(np.float64).eps:
    WIDER["float64"] = np.longdouble


def _shuffled(x, orders):
    return x[np.ix_(*[orders[size] for size in x.shape])] if x.ndim else x


def _doubt(function, wide, true, rng):
    """How wrong the extended-precision value may be itself, from how it moves with its last bits.

    That matters where it loses a small term just as NumPy does, and a reordering keeps the term.
    """
    moves = []
    for _ in range(4):
        nudged = [x + x * np.finfo(x.dtype).eps * rng.integers(-32, 33, x.shape) for x in wide]
        moves.append(abs(function(*nudged)[0] - true))
    return 2 * np.max(moves, 0)


@np.errstate(all="ignore")
def accurate(function, arguments, got):
    """Where `got` is about as near to the true value as the plain function's results are."""
    wide = [x.astype(WIDER[x.dtype.name]) for x in arguments]
    true = np.asarray(function(*wide)[0])
    limits, rng = np.finfo(got.dtype), np.random.default_rng(0)
    own, orders = (
        np.zeros_like(true),
        {size: np.arange(size) for x in arguments for size in x.shape},
    )
    for _ in range(ORDERS):
        result = np.asarray(function(*[_shuffled(x, orders) for x in arguments])[0])
        result = _shuffled(result, {size: np.argsort(order) for size, order in orders.items()})
        own = np.maximum(own, np.where(np.isfinite(result), abs(result - true), np.inf))
        orders = {size: rng.permutation(size) for size in orders}
    allowed = MULTIPLE * (own + limits.eps * abs(true) + limits.smallest_subnormal)
    if (abs(got - true) > allowed).any():
        allowed = allowed + _doubt(function, wide, true, rng)
    # Once terms overflow, their order decides between NaN and either infinity.
    return np.isinf(own) | (abs(got - true) <= allowed)
