"""The adjoint of an index map adds up exactly what a scatter would."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saturate.autodiff.adjoint import adjoint
from saturate.ir import expr, primitives
from saturate.ir.builder import build
from saturate.ir.elementwise import broadcast
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import I64, Type

shapes = st.lists(st.integers(1, 5), max_size=3).map(tuple)


def adjoint_program(map, source, given_shape):
    return build(lambda g: broadcast(adjoint(g, map, source), source), Type(I64, given_shape))


def check(map, source, given_shape):
    g = np.random.default_rng(0).integers(1, 1000, given_shape)
    numbered = np.arange(int(np.prod(source))).reshape(source)
    read = build(lambda x: primitives.pad(x, map, -1), Type(I64, source)).run(numbered)
    want = np.zeros(numbered.size + 1, int)
    np.add.at(want, read, np.broadcast_to(g, map.shape))
    program = adjoint_program(map, source, given_shape)
    np.testing.assert_array_equal(program.run(g), want[:-1].reshape(source))
    return {op.name for op in program.pruned().ops}


@st.composite
def expressions(draw, shape, depth):
    e = draw(st.integers(-2, 4)) + sum(
        draw(st.sampled_from([0, 0, 1, 1, -1, 2, 3, -4])) * at for at in axes(shape)
    )
    for _ in range(draw(st.integers(0, depth))):
        k = draw(st.integers(2, 4))
        e = draw(st.sampled_from([e // k, e % k, e % k, expr.minimum(e, k)]))
    return e


@settings(max_examples=8 * settings().max_examples)
@given(st.data(), shapes, shapes, st.integers(0, 2))
def test_any_map_even_one_that_leaves_its_source(data, shape, source, depth):
    index = tuple(data.draw(expressions(shape, depth)) for _ in source)
    compact = tuple(data.draw(st.sampled_from([n, n, 1])) for n in shape)
    check(IndexMap(shape, index), source, compact)


def mapped(shape, index):
    return IndexMap(shape, index(*axes(shape)))


@pytest.mark.parametrize(
    ("map", "source", "ops"),
    [
        (IndexMap.transpose((2, 3, 4), (2, 0, 1)), (2, 3, 4), {"view"}),
        (IndexMap.reshape((6, 10), (4, 15)), (6, 10), {"view"}),
        (IndexMap.reshape((2, 3, 4), (24,)), (2, 3, 4), {"view"}),
        (IndexMap.broadcast((3,), (4, 3)), (3,), {"reduce"}),
        (mapped((12,), lambda i: (i % 4, i // 4)), (4, 3), {"view"}),  # transposed, then flat
        (mapped((5,), lambda i: (4 - i,)), (5,), {"view"}),  # flip
        (mapped((12,), lambda i: (i % 4,)), (4,), {"view", "reduce"}),  # tile
        (mapped((12,), lambda i: (i // 3,)), (4,), {"view", "reduce"}),  # repeat
        (mapped((3,), lambda i: (1 + 2 * i,)), (8,), {"view", "pad"}),  # strided slice
        (mapped((4,), lambda i: (i, i)), (4, 4), {"view", "pad"}),  # diagonal
        (mapped((7,), lambda i: ((i - 2) % 7,)), (7,), {"view", "pad", "reduce"}),  # roll
        (mapped((9, 3), lambda i, k: (2 * i + k,)), (20,), {"view", "pad", "reduce"}),  # windows
    ],
)
def test_familiar_maps_need_no_scatter(map, source, ops):
    assert check(map, source, map.shape) - {"constant"} <= ops
