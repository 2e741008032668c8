"""Data-parallel training: mpiexec -n 4 python examples/data_parallel.py

Each rank makes only its own rows. The weights are replicated, and only their gradients travel.
"""

import numpy as np
from mpi4py import MPI

import saturate
from saturate import Shard, ShardedArray

rank, mesh = MPI.COMM_WORLD.rank, saturate.Mesh(MPI.COMM_WORLD.size, dim_names=["data"])

shared = np.random.default_rng(0)
hidden = saturate.Parameter("hidden", shared.normal(0, 0.3, (8, 32)))
output = saturate.Parameter("output", shared.normal(0, 0.3, 32))


def loss(x, y):
    return np.mean((np.tanh(x @ hidden) @ output - y) ** 2)


@saturate.optimize
def step(x, y):
    value, gradients = saturate.value_and_grad(loss, (hidden, output))(x, y)
    for weight, gradient in zip((hidden, output), gradients, strict=True):
        weight.set(weight - 0.05 * gradient)
    return value


rows = np.random.default_rng([1, rank]).normal(size=(1000, 8))
x = ShardedArray.from_local(rows, mesh, [Shard(0)])
y = ShardedArray.from_local(np.sin(rows[:, 0]) + 0.5 * rows[:, 1], mesh, [Shard(0)])
for number in range(301):
    value = step(x, y)
    if rank == 0 and number % 100 == 0:
        print(f"step {number:3}: loss {value:.4f}")
