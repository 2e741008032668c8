"""Winograd's minimal filtering: 2 x 2 results of a 3 x 3 filter from 16 products in place of 36.

Along one axis, with inputs `d` and weights `g`:

    m0 = (d0 - d2) g0                     y0 = m0 + m1 + m2
    m1 = (d1 + d2) (g0 + g1 + g2) / 2     y1 = m1 - m2 - m3
    m2 = (d1 - d2) (g1 - g0 - g2) / 2
    m3 = (d1 - d3) g2

Each result uses only the inputs in its own window. Larger tiles would save more, but would carry
the rounding errors of a large neighbour into a small result.
"""

from __future__ import annotations

import numpy as np

from saturate.ir import expr, primitives
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.value import Value, as_value
from saturate.rewrites.facts import facts
from saturate.rewrites.labels import operands, without
from saturate.rewrites.patterns import Spec, contract, view
from saturate.rewrites.rule import require, rule, worthwhile

_WEIGHTS = [[1, 0, 0], [0.5, 0.5, 0.5], [-0.5, 0.5, -0.5], [0, 0, 1]]
_SIGNS = [-1, 1, -1, -1]
_RESULTS = np.array([[1, 1, 1], [1, -1, -1]])
# With fewer, the additions, the self-check and the larger weights cost what the products save.
# Measured inside whole networks, where weights come from memory and the check stops fusion.
_LEAST_CHANNELS, _LEAST_PIXELS = 256, 512


def _spread_inputs(image: Value, rows: expr.Size, columns: expr.Size) -> Value:
    """(image, tile's row, tile's column, 4, 4, channel), from (image, row, column, channel)."""
    images, *_, channels = image.shape
    shape: Shape = images, 2 * rows + 2, 2 * columns + 2, channels
    image = primitives.pad(image, IndexMap(shape, axes(shape)))
    shape = images, rows, columns, 4, 4, channels
    n, t, u, i, j, c = axes(shape)
    down, across = (
        primitives.view(as_value(_SIGNS, image.dtype), IndexMap(shape, (k,))) for k in (i, j)
    )

    def along_row(row: expr.Size) -> Value:
        first, second = (
            primitives.view(image, IndexMap(shape, (n, 2 * t + row, 2 * u + column, c)))
            for column in ((j + 2) // 3, 2 + j // 3)
        )
        return first + across * second

    return along_row((i + 2) // 3) + down * along_row(2 + i // 3)


@rule("reorders", lambda x, f, w, spec: contract(view(x, f), w, spec), tentative=True)
def minimal_filtering(x: Value, f: IndexMap, w: Value, spec: Spec) -> Value:
    """a 3 x 3 convolution = sums of 16 products for each 2 x 2 tile, after Winograd"""
    require(len(f.shape) == 6 and w.ndim == 4 and f.shape[3:5] == (3, 3))
    require(w.dtype.kind == "f" and w.dtype.itemsize >= 4)
    a, b, out = operands(view(x, f), w, spec)
    require(a.labels[3:] == b.labels[:3] and without(out, a.labels[:3]) == b.labels[3])
    require(len(out) == 4 and b.labels[3] not in a.labels)
    images, height, width, _, _, channels = f.shape
    n, row, column, i, j, c = axes(f.shape)
    shape: Shape = images, height + 2, width + 2, channels
    slid = IndexMap(shape, f.at((*axes(shape)[:3], 0, 0, axes(shape)[3])))
    require(slid.at((n, row + i, column + j, c)) == f.index)
    worthwhile(facts(w).known and min(map(expr.hint, w.shape[2:])) >= _LEAST_CHANNELS)
    worthwhile(expr.hint(expr.product(f.shape[:3])) >= _LEAST_PIXELS)

    rows, columns = expr.ceil_div(height, 2), expr.ceil_div(width, 2)
    inputs = _spread_inputs(primitives.view(x, slid), rows, columns)
    mixing = as_value(np.einsum("ia,jb->ijab", _WEIGHTS, _WEIGHTS), w.dtype)
    weights = primitives.contract(mixing, w, "ijab,abcf->ijcf")
    products = primitives.contract(inputs, weights, "ntuijc,ijcf->ntuijf")
    shape = images, rows, 2, columns, 2, 3, 3, w.shape[3]
    n, t, r, u, s, i, j, k = axes(shape)
    windows = primitives.view(products, IndexMap(shape, (n, t, u, r + i, s + j, k)))
    signs = as_value(np.einsum("ri,sj->rsij", _RESULTS, _RESULTS), w.dtype)
    tiles = primitives.contract(windows, signs, "ntrusijf,rsij->ntrusf")
    order = a.labels[:3] + b.labels[3]
    shape = tuple((a.sizes | b.sizes)[label] for label in out)
    n, row, column, k = (axes(shape)[out.index(label)] for label in order)
    return primitives.view(
        tiles, IndexMap(shape, (n, row // 2, row % 2, column // 2, column % 2, k))
    )
