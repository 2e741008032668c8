"""A two-stage network and its gradient on 8 micro-batches: one process, and two ranks.

    python benchmarks/pipeline.py

Each has one thread. The single process gets the faster of the same function and of the whole batch
at once, on plain arrays.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import saturate
from saturate import Mesh, Replicate

ROWS, WIDTH, LAYERS, CALLS = 4096, 512, 2, 9
FIRST, SECOND = Mesh(1, [0]), Mesh(1, [1])


def stage(x, weights):
    for w in weights:
        x = np.tanh(x @ w)
    return x


def loss(early, late, x, batches):
    total = 0
    for part in np.split(x, batches):
        y = stage(saturate.reshard(stage(part, early), [Replicate()], SECOND), late)
        total = total + np.sum(y * y)
    return total / len(x)


def measure():
    from mpi4py import MPI

    world, rng = MPI.COMM_WORLD, np.random.default_rng(0)
    early, late = rng.normal(0, WIDTH**-0.5, (2, LAYERS, WIDTH, WIDTH)).astype("f4")
    args = list(early), list(late), rng.standard_normal((ROWS, WIDTH), "f4")
    if world.size > 1:
        weights = (
            [saturate.distribute(w, mesh, [Replicate()]) for w in each]
            for each, mesh in ((early, FIRST), (late, SECOND))
        )
        args = *weights, saturate.distribute(args[2], FIRST, [Replicate()])
    found = {}
    for batches in (8,) if world.size > 1 else (8, 1):
        slopes = saturate.value_and_grad(lambda a, b, x, n=batches: loss(a, b, x, n), (0, 1))
        for name, fn in ("forward", slopes.__wrapped__), ("gradient", slopes):
            fast, seconds = saturate.optimize(fn, threads=1, fallback=False), []
            fast(*args)
            for _ in range(CALLS):
                world.Barrier()
                start = time.perf_counter()
                fast(*args)
                seconds.append(time.perf_counter() - start)
            found[name] = min(found.get(name, np.inf), statistics.median(seconds))
    if world.rank == 0:
        print(json.dumps(found))


def launch(ranks):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--measure"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    one, two = launch(1), launch(2)
    print(f"{'':10}{'1 rank, ms':>12}{'2 ranks, ms':>13}{'ratio':>8}")
    for name in one:
        print(
            f"{name:10}{1e3 * one[name]:12.1f}{1e3 * two[name]:13.1f}{one[name] / two[name]:8.2f}"
        )


if __name__ == "__main__":
    measure() if "--measure" in sys.argv else main()
