"""What sizes that change, and long loops, cost.

python benchmarks/dynamic.py
"""

import functools
import statistics
import time
import timeit

import numpy as np
from workloads import WORKLOADS

import saturate

ROUNDS = 3
PAIRS = 300  # the two plans take turns, so that a change in the machine's load meets both


def changing_sizes(name):
    work = WORKLOADS[name]
    x, *rest = work.inputs()
    general, special = (
        saturate.optimize(work.fn, fallback=False, cache=False, dynamic=dynamic)
        for dynamic in (None, False)
    )
    for rows in np.linspace(1, len(x) - 1, 50).astype(int):
        general(x[:rows], *rest)
    compilations, want = general.compilations, work.fn(x, *rest)
    np.testing.assert_allclose(general(x, *rest), want, atol=1e-4 * abs(want).max())
    calls = [functools.partial(fast, x, *rest) for fast in (general, special)]
    pairs = [[timeit.timeit(call, number=1) for call in calls] for _ in range(PAIRS)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{name:12}{compilations:14}{ours * 1e3:9.2f} ms{theirs * 1e3:10.2f} ms{ours / theirs:7.2f}"
    )


def compile_seconds(steps):
    """The first call less a later one, with the count as a constant of the function."""

    def diffuse(u):
        for _ in range(steps):
            u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])

    fast, u, seconds = saturate.optimize(diffuse, fallback=False, cache=False), np.ones(256), []
    for _ in range(2):
        start = time.perf_counter()
        fast(u)
        seconds.append(time.perf_counter() - start)
    return seconds[0] - seconds[1]


def main():
    print(f"{'50 sizes':12}{'compilations':>14}{'general':>12}{'specialized':>13}{'ratio':>7}")
    for name in "softmax", "layer_norm", "mlp":
        changing_sizes(name)
    for steps in 10, 100_000:
        seconds = statistics.median(compile_seconds(steps) for _ in range(ROUNDS))
        print(f"compiling a loop of {steps:,} steps: {seconds:.3f} s")


if __name__ == "__main__":
    main()
