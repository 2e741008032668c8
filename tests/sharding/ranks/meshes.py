"""The meshes of the running job, and random placements on them."""

from mpi4py import MPI

from saturate import Mesh, Replicate, Shard

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
MESHES = [Mesh(SIZE), *([Mesh((2, 2), dim_names=["x", "y"])] if SIZE == 4 else [])]


def random_placements(rng, mesh, ndim, partials=()):
    choices, found = [Replicate(), *partials, *map(Shard, 2 * [*range(ndim)])], []
    for _ in range(mesh.ndim):
        free = [p for p in choices if not isinstance(p, Shard) or p not in found]
        found.append(free[rng.integers(len(free))])
    return found
