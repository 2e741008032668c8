"""How compile time and memory grow with a program's length.

    python benchmarks/scaling.py

Each figure is the first call, with the cache off, in a process of its own.
"""

import multiprocessing
import resource
import time

import numpy as np

import saturate


def elementwise(x, y, step):
    return np.tanh(x * (1 + step / 1000) + y), y - 0.5 * x


def normalizing(x, y, step):
    centred = x - x.max(axis=step % 2, keepdims=True) * (1 + step / 1000)
    return np.exp(centred) + y, y


def products(x, y, step):
    return np.maximum(x @ y + step, 0) * 0.01, y


def first_call(body, ops):
    x = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)
    steps = -(-ops * 10 // len(saturate.trace(chain(body, 10), x, x).ops))
    fast = saturate.optimize(chain(body, steps), fallback=False, cache=False)
    start = time.perf_counter()
    fast(x, x / 8)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def chain(body, steps):
    def program(x, y):
        # A comprehension stays unrolled, where a long `for` would become one loop.
        state = [(x, y)]
        [state.append(body(*state[-1], step)) for step in range(steps)]
        return state[-1]

    return program


def main():
    print(f"{'':14}{'1,000 ops':>12}{'10,000 ops':>12}{'ratio':>8}{'peak MB':>10}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for body in elementwise, normalizing, products:
            (short, _), (long, peak) = (pool.apply(first_call, (body, n)) for n in (1000, 10_000))
            print(f"{body.__name__:14}{short:10.2f} s{long:10.2f} s{long / short:8.1f}{peak:10.0f}")


if __name__ == "__main__":
    main()
