"""An epidemic on a grid, written as a class with no thought of a compiler, and then optimized."""

import time

import numpy as np

import saturate


class Epidemic:
    def __init__(self, size, seed):
        self.rng = np.random.default_rng(seed)
        self.days_ill = np.zeros((size, size), np.int64)  # 0: not yet, and -1: recovered
        self.days_ill[size // 2, size // 2] = 1
        self.day, self.history = 0, []

    def step(self, contagion):
        ill, size = self.days_ill > 0, len(self.days_ill)
        for i in range(1, size - 1):
            for j in range(1, size - 1):
                if ill[i, j]:
                    self.days_ill[i, j] += 1
                    if self.days_ill[i, j] > 6:
                        self.days_ill[i, j] = -1
                elif self.days_ill[i, j] == 0:
                    contacts = ill[i - 1 : i + 2, j - 1 : j + 2].sum()
                    if contacts and self.rng.random() > (1 - contagion) ** contacts:
                        self.days_ill[i, j] = 1
        self.day += 1
        self.history.append(ill.sum())

    def run(self, days, contagion=0.15):
        for _ in range(days):
            self.step(contagion)
            if self.day % 50 == 0:
                print(f"day {self.day}: {self.history[-1]} ill")


def timed(run, model):
    start = time.perf_counter()
    run(model, 50)
    return time.perf_counter() - start


if __name__ == "__main__":
    fast = saturate.optimize(Epidemic.run, fallback=False)
    plain, ours = Epidemic(100, seed=1), Epidemic(100, seed=1)
    timed(fast, Epidemic(100, seed=2))  # the first call compiles
    before, after = timed(Epidemic.run, plain), timed(fast, ours)
    assert (ours.days_ill == plain.days_ill).all() and ours.history == plain.history
    assert ours.rng.random() == plain.rng.random()
    print(f"Python {before * 1e3:.0f} ms, saturate {after * 1e3:.2f} ms: {before / after:.0f}x")
