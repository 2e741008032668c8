"""A tensor-parallel MLP: mpiexec -n 4 python examples/tensor_parallel.py

The first weight is split by columns and the second by rows, so one sum is all that travels.
"""

import numpy as np
from mpi4py import MPI

import saturate
from saturate import Shard, distribute


def mlp(x, up, down):
    return saturate.ops.gelu(x @ up) @ down


mesh = saturate.Mesh(MPI.COMM_WORLD.size, dim_names=["model"])
rng = np.random.default_rng(0)
x, up, down = (rng.normal(0, 0.1, shape) for shape in ((64, 128), (128, 512), (512, 128)))
result = saturate.optimize(mlp)(
    x, distribute(up, mesh, [Shard(1)]), distribute(down, mesh, [Shard(0)])
)
error = np.abs(result.gather() - mlp(x, up, down)).max()
if MPI.COMM_WORLD.rank == 0:
    print(f"placements {list(result.placements)}, largest error {error:.1e}")
