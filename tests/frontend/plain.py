"""Compares traced functions with the plain ones.

The programs run on the interpreter, or as machine code if SATURATE_TEST_COMPILED is set.
"""

import copy
import functools
import itertools
import os

import numpy as np

from saturate import compiler
from saturate.calls.trees import leaves
from saturate.frontend.prebuilt import with_state
from saturate.frontend.state.recording import ObservedSizes
from saturate.frontend.tracer import Untraceable, trace_call
from saturate.ir.interpreter import run
from saturate.ir.passes.verifier import verify
from saturate.ir.program import walk


def random(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


class Traced:
    """Like an optimized function without a fallback; `calls` are its traces."""

    def __init__(self, fn, dynamic=None):
        self.fn, self.dynamic, self.history, self.calls = fn, dynamic, ObservedSizes(), []

    def __call__(self, *args, **kwargs):
        if not any(call.match(args, kwargs) for call in self.calls):
            try:
                call = trace_call(self.fn, args, kwargs, self.history, self.dynamic)
                self.calls.append(with_state(call))
            except Untraceable as failure:
                raise failure.error from failure.error.__cause__
        call = next(call for call in self.calls if call.match(args, kwargs))
        return call.run(_runner(call.program), call.match(args, kwargs))

    def ops(self):
        return [op.name for op in walk(self.calls[-1].program)]


@functools.lru_cache(maxsize=8)
def _runner(program):
    if os.environ.get("SATURATE_TEST_COMPILED"):
        return compiler.executable(program)
    verify(program)
    return lambda *arrays: run(program, arrays)


def assert_same(got, want):
    """Equal in types, values, and in which arrays share memory."""
    got, want = list(leaves(got)), list(leaves(want))
    assert [type(x) for x in got] == [type(x) for x in want]
    for g, w in zip(got, want, strict=True):
        if isinstance(w, np.ndarray | np.generic | float | complex):
            dtype = np.asarray(w).dtype
            if dtype.kind not in "fc":  # a tolerance would pass large integers that differ
                np.testing.assert_array_equal(g, w, strict=True)
                continue
            tolerance = 1e-5 if dtype.char in "fF" else 1e-12
            np.testing.assert_allclose(g, w, tolerance, tolerance, strict=True)
        else:
            assert g == w
    arrays = [pair for pair in zip(got, want, strict=True) if isinstance(pair[1], np.ndarray)]
    for (g, w), (h, x) in itertools.combinations(arrays, 2):
        assert np.shares_memory(g, h) == np.shares_memory(w, x)


def agree(fn, *args, make=None, **kwargs):
    """Check results and effects on arguments. `make` gives arguments that copying spoils."""
    traced = fn if isinstance(fn, Traced) else Traced(fn)
    ours, theirs = (make() if make else copy.deepcopy(args) for _ in range(2))
    with np.errstate(all="ignore"):
        assert_same((traced(*ours, **kwargs), ours), (traced.fn(*theirs, **kwargs), theirs))
    return traced


def cases(table):
    """A decorator that files a function, with its arguments, in the table."""

    def with_arguments(*args):
        def add(fn):
            table[fn.__name__] = fn, args
            return fn

        return add

    return with_arguments
