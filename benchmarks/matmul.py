"""Time a plain `a @ b` beside NumPy's BLAS, which runs its native kernel.

    python benchmarks/matmul.py [--threads N]

A figure is the best of several rounds' medians. The ratio is NumPy's time over ours.
"""

import argparse
import statistics

from compare import ROUNDS, median_seconds  # first, since it unpins the BLAS kernel

# isort: split
import numpy as np
import threadpoolctl

import saturate

# Rows, depth, columns, and which operands are transposed.
SHAPES = [
    *((n, n, n, "") for n in (64, 128, 256, 512, 1024, 2048)),
    (97, 101, 103, ""),
    (333, 777, 555, ""),
    (1001, 999, 1003, ""),
    (4096, 64, 64, ""),
    (64, 4096, 64, ""),
    (64, 64, 4096, ""),
    (2048, 512, 8, ""),
    (8, 512, 2048, ""),
    (2048, 16, 2048, ""),
    (2048, 2048, 1, ""),
    (1, 2048, 2048, ""),
    *((n, n, n, which) for n in (200, 1024) for which in ("a", "b", "ab")),
]


def operand(rows, columns, dtype, transposed):
    data = np.random.default_rng(0).standard_normal((rows, columns)).astype(dtype)
    return np.asfortranarray(data) if transposed else data


def measure(a, b, threads):
    fast = saturate.optimize(lambda a, b: a @ b, fallback=False, cache=False, threads=threads)
    np.testing.assert_allclose(fast(a, b), a @ b, rtol=0, atol=1e4 * np.finfo(a.dtype).eps)
    calls = (lambda: a @ b), (lambda: fast(a, b))
    rounds = [[median_seconds(call, 1) for call in calls] for _ in range(ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int)
    threads = parser.parse_args().threads
    threadpoolctl.threadpool_limits(threads)
    print("BLAS kernel:", *(pool.get("architecture") for pool in threadpoolctl.threadpool_info()))
    print(f"{'GFLOP/s':32}{'numpy':>8}{'saturate':>10}{'ratio':>8}")
    for dtype in np.float32, np.float64:
        ratios = []
        for m, k, n, which in SHAPES:
            a, b = operand(m, k, dtype, "a" in which), operand(k, n, dtype, "b" in which)
            theirs, ours = measure(a, b, threads)
            ratios.append(theirs / ours)
            label, work = f"{a.dtype} {m}x{k}x{n} {which}", 2e-9 * m * k * n
            print(f"{label:32}{work / theirs:8.1f}{work / ours:10.1f}{ratios[-1]:8.2f}", flush=True)
        mean = statistics.geometric_mean(ratios)
        print(f"{a.dtype}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
