"""Runs the algebra search alone, and measures the programs that it gives."""

import math

import numpy as np

import saturate
from saturate.ir.primitives import contraction_labels
from saturate.options import Options
from saturate.search.algebra import rewrite
from saturate.search.extract.emission import CHECK
from tests.compiling import HOST


def rewritten(fn, *args, **options):
    return rewrite(saturate.trace(fn, *args), Options(**options), HOST)


def best(fn, *args, **options):
    return rewritten(fn, *args, **options).candidates[0]


def normal(*shapes, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def products(program):
    """How many multiplications its contractions and elementwise products make, checks aside."""
    program = program.replace(ops=tuple(op for op in program.ops if op.rules[:1] != (CHECK,)))
    total = sum(op.result.type.size for op in program.ops if op.name == "multiply")
    for op in program.ops:
        if op.name == "contract":
            left, right, _ = contraction_labels(op.attrs["spec"])
            a, b = (var.type.shape for var in op.operands)
            total += math.prod(dict(zip(left + right, a + b, strict=True)).values())
    return total


def rules(program):
    return {name for op in program.ops for name in op.rules}


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-10 * np.abs(want).max())
