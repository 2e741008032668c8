"""A network in two stages on two halves of the job, which overlap on micro-batches.

mpiexec -n 2 python examples/two_stages.py
"""

import numpy as np
from mpi4py import MPI

import saturate
from saturate import Mesh, Parameter, Replicate, Shard, distribute

grid, rng = Mesh((2, MPI.COMM_WORLD.size // 2)), np.random.default_rng(0)
first, second = grid[0], grid[1]
up = Parameter("up", distribute(rng.normal(0, 0.2, (16, 64)), first, [Replicate()]))
down = Parameter("down", distribute(np.zeros(64), second, [Replicate()]))


def loss(x, y):
    total = 0.0
    for part, wanted in zip(x, y, strict=True):
        hidden = saturate.reshard(np.tanh(part @ up), [Shard(0)], second)
        total = total + np.mean((hidden @ down - wanted) ** 2)
    return total / len(x)


@saturate.optimize
def step(x, y):
    value, slopes = saturate.value_and_grad(loss, [up, down])(x, y)
    for w, slope in zip([up, down], slopes, strict=True):
        w.set(w - 0.1 * slope)
    return value


data = rng.normal(size=(4, 64, 16))
x, y = distribute(data, first, [Shard(1)]), distribute(data[..., 0], second, [Shard(1)])
for number in range(101):
    value = step(x, y).gather()
    if number % 25 == 0 and MPI.COMM_WORLD.rank == 0:
        print(f"step {number}: loss {value:.5f}")
