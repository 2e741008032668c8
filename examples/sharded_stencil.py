"""Heat diffusion on a sharded grid: mpiexec -n 4 python examples/sharded_stencil.py

No rank ever holds the grid. In each step neighbours exchange one row or column.
"""

import numpy as np
from mpi4py import MPI

import saturate
from saturate import Shard, ShardedArray

N = 256
mesh = saturate.Mesh(MPI.Compute_dims(MPI.COMM_WORLD.size, 2), dim_names=["rows", "columns"])


def hot_spot(slices):
    rows, columns = np.ogrid[slices]
    return np.exp(-((rows - N / 2) ** 2 + (columns - N / 2) ** 2) / 50)


@saturate.optimize
def diffuse(u):
    for _ in range(200):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u.sum(), u.max()


u = ShardedArray.from_function((N, N), np.float64, mesh, [Shard(0), Shard(1)], hot_spot)
for steps in 200, 400, 600:
    heat, peak = diffuse(u)
    if MPI.COMM_WORLD.rank == 0:
        print(f"after {steps} steps: heat {heat:.4f}, peak {peak:.4f}")
