"""On every rank: each reshard keeps the array, and leaves each rank the block that it should."""

import itertools

import numpy as np
from meshes import MESHES, RANK, SIZE, random_placements
from numpy.testing import assert_array_equal

from saturate import Mesh, Partial, Replicate, Shard, ShardedArray, distribute

rng = np.random.default_rng(SIZE)
COMBINED = {
    **{"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min},
    **{"avg": np.mean, "any": np.any, "all": np.all},
}


def block_of(array, mesh, placements, cut=np.array_split):
    for placement, parts, index in zip(placements, mesh.shape, mesh.coordinates(RANK), strict=True):
        if isinstance(placement, Shard):
            array = cut(array, parts, placement.axis)[index]
    return array


def check(x, array, mesh, placements):
    assert (x.mesh, x.placements, x.shape) == (mesh, tuple(placements), array.shape)
    if RANK not in mesh.process_ids:
        assert x.local is None
    elif not x.partial_status:
        assert_array_equal(x.local, block_of(array, mesh, placements), strict=True)
    assert_array_equal(x.gather(), array, strict=True)


def every_pair_of_placements(mesh):
    choices = [Replicate(), Shard(0), Shard(1), Partial("sum")]
    every = itertools.product(choices, repeat=mesh.ndim)
    valid = [ps for ps in every if all(ps.count(Shard(axis)) < 2 for axis in (0, 1))]
    for source in valid:
        array = rng.normal(size=rng.integers(0, 7, 2))
        x = distribute(array, mesh, source)
        for target in valid:
            check(x.reshard(target), array, mesh, target)


def partial_terms(mesh):
    """Each rank has a term of its own. Reductions apply from the last dimension to the first."""
    for dtype, kinds in {
        np.float32: ("sum", "prod", "max", "min", "avg"),
        np.float16: ("sum", "max"),
        np.complex128: ("sum", "prod"),
        np.int8: ("sum", "prod", "min"),
        np.bool: ("any", "all"),
    }.items():
        for first in kinds:
            names = [first, *rng.choice(kinds, mesh.ndim - 1).tolist()]
            terms = (rng.integers(-2, 3, (*mesh.shape, 5, 2)) * 12).astype(dtype)
            if dtype == np.float32:
                terms[(-1,) * terms.ndim] = np.nan
            x = ShardedArray.from_local(terms[mesh.coordinates(RANK)], mesh, [*map(Partial, names)])
            for dim in reversed(range(mesh.ndim)):
                terms = COMBINED[names[dim]](terms, axis=dim).astype(dtype)
            for _ in range(2):
                target = random_placements(rng, mesh, 2, [*map(Partial, kinds)])
                check(x.reshard(target), terms, mesh, target)


def between_meshes():
    whole = MESHES[-1]
    meshes = [*MESHES, Mesh(SIZE, range(SIZE)[::-1]), whole[0], whole[1:], Mesh(1, [SIZE - 1])]
    for source, target in itertools.product(meshes, repeat=2):
        array = rng.integers(-9, 9, rng.integers(1, 6, rng.integers(0, 4)))
        old, new = (random_placements(rng, m, array.ndim, [Partial()]) for m in (source, target))
        check(distribute(array, source, old).reshard(new, target), array, target, new)


def blocks_cut_anywhere(mesh):
    def lopsided(array, parts, axis):
        return np.split(array, range(parts - 1), axis)

    for _ in range(4):
        array, placements = rng.normal(size=(7, 5)), random_placements(rng, mesh, 2)
        block = block_of(array, mesh, placements, lopsided)
        check(ShardedArray.from_local(block, mesh, placements), array, mesh, placements)
        made = ShardedArray.from_function((7, 5), float, mesh, placements, array.__getitem__)
        check(made, array, mesh, placements)


for mesh in MESHES:
    every_pair_of_placements(mesh)
    partial_terms(mesh)
    blocks_cut_anywhere(mesh)
between_meshes()
print("passed")
