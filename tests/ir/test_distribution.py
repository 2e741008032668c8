"""Meshes, layouts, and the distributed attributes of ops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import saturate
from saturate import Mesh, Partial, Replicate, Shard, ops
from saturate.ir.distributed.distribution import Distribution, Layout, checked_placements
from saturate.ir.distributed.mesh import span
from saturate.ir.passes.verifier import VerificationError, verify
from saturate.ir.types import F32, Type

MESH = Mesh((2, 3), [5, 4, 3, 2, 1, 0], ["x", "y"])
ROWS, VECTOR = Layout((0, -1)), Layout((-1,), mesh=MESH[0])


def test_meshes_are_values_with_sub_meshes():
    assert {MESH, Mesh([2, 3], np.arange(6)[::-1].reshape(2, 3), ("x", "y"))} == {MESH}
    assert eval(repr(MESH)) == MESH
    assert MESH[1] == MESH.submesh("x", 1) == Mesh(3, [2, 1, 0], ["y"])
    assert MESH[:, 1:] == Mesh((2, 2), [4, 3, 1, 0], ["x", "y"])
    assert (MESH.coordinates(1), MESH.coordinates(6), MESH[1, 2].process_ids) == (
        (1, 1),
        None,
        (0,),
    )
    with pytest.raises(AttributeError):
        MESH.shape = (6,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mesh((2, 0)), "positive sizes"),
        (lambda: Mesh((10**6, 10**6)), "at most"),
        (lambda: Mesh(2, [1, 1]), "2 distinct ranks"),
        (lambda: Mesh((1, 2), dim_names=["x", "x"]), "2 distinct names"),
        (lambda: MESH.submesh("z", 0), "no dimension 'z'"),
        (lambda: Partial("mean"), "one of sum, prod"),
        (lambda: checked_placements([Shard(0)], Type(F32, (4,)), MESH), "needs 2 placements"),
        (lambda: checked_placements([Shard(0), Shard(-1)], Type(F32, (4,)), MESH), "one axis"),
    ],
)
def test_bad_meshes_and_placements(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@given(st.integers(0, 30), st.integers(1, 9))
def test_blocks_are_those_of_array_split(n, parts):
    blocks = [list(range(*span(n, parts, i))) for i in range(parts)]
    assert blocks == [part.tolist() for part in np.array_split(range(n), parts)]


@given(st.permutations([Shard(0), Shard(2), Replicate(), Partial("max"), Partial()]))
def test_placements_and_dims_mappings_convert_both_ways(choices):
    layout = Layout.of(tuple(choices[:2]), 3)
    assert layout.placements(MESH) == tuple(choices[:2])
    assert layout.dims_mapping[2] == (
        choices[:2].index(Shard(2)) if Shard(2) in choices[:2] else -1
    )


def layer_norm_on(distribution):
    """Its weight is absent, so its operands are the input and the bias."""
    program = saturate.trace(lambda x, b: ops.layer_norm(x, 6, None, b).max(), "f32[4,6]", "f32[6]")
    first, *rest = program.ops
    return program.replace(ops=(first.replace(distribution=distribution), *rest))


def test_attributes_of_optional_and_list_operands_survive_the_text():
    stacked = saturate.trace(lambda a, b: ops.add_n([a, b]), "f32[4,6]", "f32[4,6]")
    partial = Layout((-1, 1), ((0, "sum"),))
    marked = stacked.ops[0].replace(distribution=Distribution(MESH, (partial, None), (ROWS,), 2))
    for program in (
        stacked.replace(ops=(marked,)),
        layer_norm_on(Distribution(MESH, (ROWS, VECTOR), (ROWS,))),
    ):
        assert saturate.parse(str(program)) == program
        assert "dims_mapping=(0, -1)" in str(program)


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (Distribution(MESH, (Layout((0, 0)), None), (None,)), "mapped to two tensor axes"),
        (
            Distribution(MESH, (None, None), (Layout((0, -1), ((0, "sum"),)),)),
            "sharded and partial",
        ),
        (Distribution(MESH[1], (None, VECTOR), (None,)), "outside the op's"),
        (Distribution(None, (ROWS, None), (ROWS,)), "has no mesh"),
        (Distribution(MESH, (Layout((2, -1)), None), (None,)), "no dimension 2"),
        (Distribution(MESH, (None, ROWS), (None,)), r"does not fit f32\[6\]"),
        (Distribution(MESH, (ROWS,), (ROWS,)), "a layout for each of its operands"),
        (Distribution(MESH, (None, None), (None,), -1), "numbered from 0"),
        (MESH, "must be on a Distribution"),
    ],
)
def test_the_verifier_refuses(distribution, message):
    with pytest.raises(VerificationError, match=f"layer_norm.*{message}"):
        verify(layer_norm_on(distribution))


def test_decomposition_keeps_the_mesh_the_chunk_and_the_outer_layouts():
    program = layer_norm_on(Distribution(MESH, (ROWS, VECTOR), (ROWS,), 3))
    lowered = verify(saturate.decompose(program).program)
    inner = [op for op in lowered.ops[:-1] if op.name != "constant"]
    assert {(op.distribution.mesh, op.distribution.chunk) for op in inner} == {(MESH, 3)}
    read = {
        pair for op in inner for pair in zip(op.operands, op.distribution.operands, strict=True)
    }
    assert {pair for pair in read if pair[1]} == set(
        zip(lowered.inputs, (ROWS, VECTOR), strict=True)
    )
    assert inner[-1].distribution.results == (ROWS,)


def test_a_gradient_is_laid_out_like_its_value():
    backward = verify(saturate.grad(layer_norm_on(Distribution(MESH, (ROWS, VECTOR), (ROWS,), 3))))
    (last,) = (op for op in backward.ops if backward.outputs[0] in op.results)
    assert (last.distribution.chunk, last.distribution.results[0]) == (3, ROWS)
