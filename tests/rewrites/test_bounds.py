"""Guards that change no value, but keep a read behind the check that makes it safe."""

import numpy as np
import pytest

import saturate
from saturate import compiler
from saturate.ir import checks, primitives
from saturate.ir.builder import build
from saturate.ir.expr import Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import F64, I64, Type
from saturate.rewrites.algebra.views import stays_checked
from tests.guarded import run_guarded

N = Symbol("n", 0, None, 8).expr  # the array may be empty
K = Symbol("k", 1, N, 4).expr  # checked at run time, which shows that it is not
HEAD, FIRST = IndexMap((K,), axes((K,))), IndexMap((), (0,))


def composes(size, f, g):
    found = []

    def fn(x):
        found.append(stays_checked(x, g.through(f), f, g))
        return x

    build(fn, Type(F64, (size,)))
    return found[0]


def test_views_do_not_compose_if_that_drops_the_only_proof():
    assert not composes(N, HEAD, FIRST)


def test_views_compose_if_the_checked_symbol_stays_or_is_not_needed():
    assert composes(N, HEAD, IndexMap((), (K - 1,)))
    assert composes(N + 1, HEAD, FIRST)


def first_of_head(x, k):
    count = checks.bind(k, 1, N, 4)
    return primitives.view(primitives.view(x, IndexMap((count,), axes((count,)))), FIRST) + 1


def test_the_rule_keeps_the_view_that_waits_for_the_check():
    program = build(first_of_head, Type(F64, (N,)), Type(I64, ()))
    for candidate in compiler.search(program).rewritten.candidates:
        (bind,) = (op for op in candidate.ops if op.binds)
        readers = [op for op in candidate.ops if candidate.inputs[0] in op.operands]
        assert readers and all(bind.binds in op.symbols for op in readers)


def repeats(x, k):
    """`k` copies of the first element, which is there unless `k` is 0."""
    count = checks.bind(k, 0, N, 4)
    return primitives.view(x, IndexMap((count,), (0,)))


REPEATED = {
    "sum": lambda x, k: repeats(x, k).sum(),
    "map": lambda x, k: np.exp(repeats(x, k)).sum(),
    "product": lambda x, k: (y := repeats(x, k)) @ primitives.arange(y.shape[0]).astype(F64),
}


@pytest.mark.parametrize("name", REPEATED)
def test_an_element_that_is_repeated_no_times_is_not_read(name):
    program = build(REPEATED[name], Type(F64, (N,)), Type(I64, ()))
    assert run_guarded(compiler.compile_program(program), np.ones(0), np.array(0))[0] == 0


@pytest.mark.parametrize("finish", [np.sum, lambda y: np.exp(y).sum(), lambda y: y @ y])
def test_repeats_of_an_empty_slice_read_nothing(finish):
    x = np.ones(4)
    program = saturate.trace(lambda x, k: finish(np.repeat(x[k[0] :][:1], 3)), x, np.array([0]))
    binary = compiler.compile_program(program)
    for k in 3, 4:
        assert run_guarded(binary, x, np.array([k]))[0] == finish(np.repeat(x[k:][:1], 3))


def test_an_empty_array_fails_the_check_and_is_not_read():
    binary = compiler.compile_program(build(first_of_head, Type(F64, (N,)), Type(I64, ())))
    assert run_guarded(binary, np.ones(3), np.array(2))[0] == 2
    with pytest.raises(IndexError):
        run_guarded(binary, np.ones(0), np.array(1))
