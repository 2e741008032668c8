"""Speed and memory of a compute-bound program on one rank and on several, one thread each.

    python benchmarks/sharding.py [RANKS]

Memory is how far a rank's peak resident set rises when it makes its block and runs the program.
The compiler has been loaded by then. It is read from /proc, so this needs Linux.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import saturate

ROWS, WIDTH, HIDDEN, CALLS = 1 << 17, 256, 512, 7


def network(x, up, down):
    y = x + np.tanh(x @ up) @ down
    return y, np.mean(y * y)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure():
    from mpi4py import MPI

    world, rng = MPI.COMM_WORLD, np.random.default_rng(0)
    up, down = (rng.normal(0, 0.05, s).astype("f4") for s in ((WIDTH, HIDDEN), (HIDDEN, WIDTH)))
    fast = saturate.optimize(network, threads=1, fallback=False, cache=False)
    mesh = saturate.Mesh(world.size)
    fast(saturate.distribute(np.ones((64, WIDTH), "f4"), mesh, [saturate.Shard(0)]), up, down)
    before = megabytes("VmRSS")
    block = np.random.default_rng(world.rank).random((ROWS // world.size, WIDTH), np.float32)
    x = saturate.ShardedArray.from_local(block, mesh, [saturate.Shard(0)])
    fast(x, up, down)
    seconds = []
    for _ in range(CALLS):
        world.Barrier()
        start = time.perf_counter()
        fast(x, up, down)
        seconds.append(time.perf_counter() - start)
    peak = world.reduce(megabytes("VmHWM") - before, MPI.MAX)
    if world.rank == 0:
        print(json.dumps([statistics.median(seconds), peak]))


def launch(ranks):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--measure"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(ranks=2):
    (alone, whole), (shared, part) = launch(1), launch(ranks)
    print(f"{'ranks':>6}{'ms a call':>12}{'MB a rank':>12}")
    print(f"{1:6}{1e3 * alone:12.1f}{whole:12.0f}")
    print(f"{ranks:6}{1e3 * shared:12.1f}{part:12.0f}")
    print(f"{alone / shared:.2f}x the speed, with {part / whole:.2f} of the memory on each rank")


if __name__ == "__main__":
    measure() if "--measure" in sys.argv else main(*map(int, sys.argv[1:]))
