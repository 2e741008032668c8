"""The routine for decision trees, on tables that no importer would write."""

import numpy as np

import saturate
from saturate.ir.builder import build
from saturate.ir.types import Type
from saturate.ops.routines.trees import INDEX, tree_leaves


def test_links_that_lead_nowhere_or_in_circles_are_clamped_and_end():
    rng = np.random.default_rng(0)
    links, roots = (rng.integers(0, 40, shape, INDEX) for shape in ((2, 30, 2), (2, 11)))
    links[:, ::7] = np.iinfo(INDEX).max
    arrays = rng.normal(size=(2, 300, 20)), rng.normal(size=(2, 30)), links, roots
    program = build(
        lambda *xs: tree_leaves(*xs, depth=9), *(Type(x.dtype, x.shape) for x in arrays)
    )
    np.testing.assert_array_equal(saturate.optimize(program)(*arrays), program.run(*arrays))
