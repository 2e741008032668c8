"""Several reductions of one large matrix, beside the time of reading it once for a sum."""

import timeit

import numpy as np

import saturate

PROGRAMS = {
    "A.sum()": lambda A, v: A.sum(),
    "v @ A, A @ v": lambda A, v: (v @ A, A @ v),
    "A.mean(0), A.var(0)": lambda A, v: (A.mean(0), A.var(0)),
    "np.exp(A).sum()": lambda A, v: np.exp(A).sum(),
    "log of a sum of exp": lambda A, v: A.max() + np.log(np.exp(A - A.max()).sum()),
    "(A @ v) @ A": lambda A, v: (A @ v) @ A,
}


def main():
    rng = np.random.default_rng(0)
    args = rng.normal(size=(6000, 6000)), rng.normal(size=6000)
    fast = {name: saturate.optimize(fn, fallback=False) for name, fn in PROGRAMS.items()}
    for name, fn in fast.items():
        np.testing.assert_allclose(fn(*args), PROGRAMS[name](*args), rtol=1e-7, atol=1e-9)
    best = dict.fromkeys(fast, np.inf)
    for _ in range(20):
        for name, fn in fast.items():
            best[name] = min(best[name], *timeit.repeat(lambda f=fn: f(*args), number=1, repeat=3))
    for name, seconds in best.items():
        print(f"{name:<22}{seconds * 1e3:6.2f} ms  {seconds / best['A.sum()']:.2f} of the sum")


if __name__ == "__main__":
    main()
