"""A routine that takes rows down decision trees."""

from __future__ import annotations

import numpy as np

from saturate.ir.errors import expect
from saturate.ir.program import Routine
from saturate.ir.routine import declare
from saturate.ir.types import F32, F64, Type

INDEX = np.dtype(np.uint32)
_USUAL_DEPTH = 14  # the deepest of eight paths through fully grown trees on thousands of samples


def _leaves_type(x: Type, thresholds: Type, links: Type, roots: Type, *, depth: int) -> Type:
    expect(
        x.dtype in (F32, F64) and thresholds.dtype == x.dtype, f"cannot test {x} by {thresholds}"
    )
    expect(links == Type(INDEX, (*thresholds.shape, 2)) and roots.dtype == INDEX, "bad links")
    counts = x.shape[1], thresholds.shape[0], roots.shape[0]
    expect(all(type(n) is int and 0 < n < 1 << 31 for n in counts), "a forest cannot be empty")
    return Type(INDEX, (roots.shape[0], x.shape[0]))


def _leaves(
    x: np.ndarray, thresholds: np.ndarray, links: np.ndarray, roots: np.ndarray, *, depth: int
) -> np.ndarray:
    result, last = np.empty((*roots.shape, x.shape[-2]), INDEX), thresholds.shape[-1] - 1
    for at in np.ndindex(roots.shape[:-1]):
        rows, nodes = np.arange(x.shape[-2]), np.minimum(roots[at], last)[:, None]
        for _ in range(depth):
            feature, child = np.moveaxis(links[at][nodes].astype(np.int64), -1, 0)
            above = x[at][rows, np.minimum(feature, x.shape[-1] - 1)] > thresholds[at][nodes]
            nodes = np.minimum(child + above, last)
        result[at] = nodes
    return result


def _steps(x: tuple[int, ...], *tables: tuple[int, ...], depth: int) -> float:
    return x[0] * tables[-1][0] * min(depth, _USUAL_DEPTH)


# For each tree and row, the node that is reached in `depth` steps from the root. A node's links
# are a feature and a child: a row goes to that child, or to the node after it if the feature is
# above the threshold. A leaf is its own child, with an infinite threshold. Indices are clamped.
tree_leaves = declare(
    "tree_leaves",
    Routine(
        lambda depth: (2, 1, 2, 1),
        lambda *shapes, depth: 50 + 2.5 * _steps(*shapes, depth=depth),
        _steps,
        has_threads=lambda *shapes, depth: _steps(*shapes, depth=depth) > 1 << 13,
    ),
    _leaves_type,
    _leaves,
)
