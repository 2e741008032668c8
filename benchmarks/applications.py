"""Numerical code as it stands in applications: with random draws, objects, SciPy and messages.

    python compare_calls.py applications.py

Needs scipy, pandas, tqdm and numba. `least` is the speedup over plain Python that a user expects.
"""

import heapq
import logging
import math
import random
import tempfile
import time
import warnings
import zlib

import numba
import numpy as np
import pandas as pd
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import scipy.special
import scipy.stats
from cases import Cases
from tqdm import tqdm

CASES = Cases()
case = CASES.case


# Random numbers: the same stream as NumPy's or Python's, and the same state afterwards


@case(10, lambda r: (200_000, 0.9))
def mean_reversion(steps, pull):
    path = np.zeros(steps)
    for t in range(1, steps):
        path[t] = pull * path[t - 1] + np.random.standard_normal()
    return path


@case(10, lambda r: (r, 100_000))
def metropolis(rng, steps):
    x, chain = 0.0, np.empty(steps)
    for t in range(steps):
        proposal = x + rng.normal(0, 0.8)
        if math.log(rng.random()) < (x**4 - proposal**4) / 4:
            x = proposal
        chain[t] = x
    return chain


@case(1.2, lambda r: (r, 20_000, 50))
def asian_option(rng, paths, dates):
    prices = 100 * np.exp(np.cumsum(0.001 + 0.03 * rng.standard_normal((paths, dates)), axis=1))
    return np.maximum(prices.mean(axis=1) - 100, 0).mean()


@case(20, lambda r: (r.choice([-1, 1], (40, 40)), 0.4))
def ising(spins, beta):
    n = len(spins)
    for _ in range(30_000):
        i, j = np.random.randint(n), np.random.randint(n)
        field = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
        if np.random.rand() < np.exp(-2 * beta * spins[i, j] * field):
            spins[i, j] *= -1
    return spins.mean()


@case(5, lambda r: (200_000,))
def needle_drops(count):
    hits = 0
    for _ in range(count):
        hits += random.uniform(0, 1) < math.sin(random.random() * math.pi) / 2
    return count / hits


@case(3, lambda r: (r.normal(size=(300, 8)), (r.random(300) < 0.5) * 1.0))
def train_from_random_start(x, y):
    w = np.random.uniform(-0.1, 0.1, x.shape[1])
    for epoch in range(3000):
        p = 1 / (1 + np.exp(-x @ w))
        w -= 0.1 * x.T @ (p - y) / len(y)
        if epoch % 1000 == 0:
            print(f"epoch {epoch}: error {np.abs(p - y).mean():.4f}")
    return w


# Objects with state


class Tracker:
    def __init__(self):
        self.x, self.p, self.steps, self.surprises = np.zeros(4), np.eye(4), 0, []
        self.f, self.h = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)

    def predict(self):
        self.x = self.f @ self.x
        self.p = self.f @ self.p @ self.f.T + 0.01 * np.eye(4)

    def update(self, z):
        miss = z - self.h @ self.x
        gain = self.p @ self.h.T @ np.linalg.inv(self.h @ self.p @ self.h.T + np.eye(2))
        self.x = self.x + gain @ miss
        self.p = (np.eye(4) - gain @ self.h) @ self.p
        self.steps += 1
        self.surprises.append(miss @ miss)


@case(10, lambda r: (Tracker(), r.normal(size=(2000, 2))))
def follow(tracker, sightings):
    for z in sightings:
        tracker.predict()
        tracker.update(z)
    return tracker.x


class Adam:
    def __init__(self):
        self.t, self.m, self.v = 0, {}, {}


def layers(r):
    return {f"layer{k}": r.standard_normal((400, 400), np.float32) for k in range(4)}


@case(2, lambda r: (Adam(), layers(r), layers(r)))
def adam_update(self, weights, gradients):
    self.t += 1
    for name, g in gradients.items():
        self.m[name] = 0.9 * self.m.get(name, 0) + 0.1 * g
        self.v[name] = 0.999 * self.v.get(name, 0) + 0.001 * g * g
        m, v = self.m[name] / (1 - 0.9**self.t), self.v[name] / (1 - 0.999**self.t)
        weights[name] -= 0.01 * m / (np.sqrt(v) + 1e-8)


# SciPy


@case(1.5, lambda r: (r.random(300), np.array([[-1.0], [3.0], [-1.0]]).repeat(300, 1)))
def implicit_reaction(u, bands):
    for _ in range(1000):
        u = scipy.linalg.solve_banded((1, 1), bands, u + 0.1 * u * (1 - u) * (u - 0.3))
    return u


@case(3, lambda r: ((r.random((300, 300)) < 0.3).astype(np.int32),))
def life(board):
    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
    for _ in range(30):
        near = scipy.ndimage.convolve(board, ring, mode="wrap")
        board = ((near == 3) | ((board == 1) & (near == 2))).astype(np.int32)
    return board


def laplacian(n):
    offsets = [-n, -1, 0, 1, n]
    return scipy.sparse.diags([-1, -1, 4.1, -1, -1], offsets, (n * n, n * n), format="csr")


@case(1.5, lambda r: (laplacian(100), r.random(10_000)))
def conjugate_gradients(a, b):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    size = r @ r
    while size > 1e-20:
        ap = a @ p
        step = size / (p @ ap)
        x += step * p
        r -= step * ap
        size, before = r @ r, size
        p = r + size / before * p
    return x


@case(5, lambda r: (r.normal(size=20_000), np.array([-1.0, 0.0, 2.0])))
def fit_mixture(x, means):
    spreads, shares = np.ones(3), np.full(3, 1 / 3)
    for _ in range(20):
        logs = scipy.stats.norm.logpdf(x[:, None], means, spreads) + np.log(shares)
        owns = np.exp(logs - scipy.special.logsumexp(logs, axis=1, keepdims=True))
        shares, means = owns.mean(0), x @ owns / owns.sum(0)
        spreads = np.sqrt((owns * (x[:, None] - means) ** 2).sum(0) / owns.sum(0))
    return means, spreads, shares


# Messages, clocks and calls that only Python can make


@case(4, lambda r: (r.random((60, 60)),))
def with_progress_bar(u):
    start = time.perf_counter()
    for _ in tqdm(range(2000), disable=True):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    logging.getLogger("solver").debug("took %.2f s", time.perf_counter() - start)
    return u


@case(20, lambda r: (r.random(100_000),))
def with_unused_warning(flows):
    level = 0.0
    for t, flow in enumerate(flows):
        level = 0.99 * level + flow
        if level > 1e6:
            warnings.warn(f"overflow at step {t}", stacklevel=1)
    return level


@case(10, lambda r: (r.integers(0, 50, 200_000),))
def with_foreign_call(samples):
    steps = np.zeros(len(samples), np.int8)
    for i in range(1, len(samples)):
        steps[i] = max(-8, min(8, samples[i] - samples[i - 1]))
    return zlib.crc32(steps.tobytes()), np.abs(steps).mean()


# Python's own forms


def slot(value, slots):
    if not 0 <= value < 1:
        return None
    return int(value * slots)


@case(20, lambda r: (r.normal(size=200_000), 10))
def tally(values, slots):
    counts = np.zeros(slots, np.int64)
    for value in values:
        where = slot(value, slots)
        if where is not None:
            counts[where] += 1
    return counts


@case(20, lambda r: (r.random(200_000),))
def find_peaks(trace):
    peaks = []
    for i in range(1, len(trace) - 1):
        if trace[i - 1] < trace[i] > trace[i + 1]:
            peaks.append(i)
    return np.array(peaks)


@case(20, lambda r: (r.random((100_000, 4)),))
def walk(votes):
    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    east = north = 0
    for row in votes:
        dx, dy = moves[row.argmax()]
        east, north = east + dx, north + dy
    return east, north


@case(3, lambda r: (r.normal(size=(3000, 3, 3)) * 0.5 + np.eye(3),))
def count_definite(matrices):
    count = 0
    for m in matrices:
        try:
            np.linalg.cholesky(m + m.T)
            count += 1
        except np.linalg.LinAlgError:
            pass
    return count


def merged(cells):
    if len(cells) == 1:
        return cells
    low, high = merged(cells[: len(cells) // 2]), merged(cells[len(cells) // 2 :])
    out, a, b = np.empty_like(cells), 0, 0
    for k in range(len(cells)):
        if b >= len(high) or (a < len(low) and low[a] <= high[b]):
            out[k], a = low[a], a + 1
        else:
            out[k], b = high[b], b + 1
    return out


@case(0.9, lambda r: (r.random(3000),))
def merge_sort(cells):
    return merged(cells)


@case(0.9, lambda r: (r.random((200, 200)),))
def shortest_paths(tolls):
    settled, frontier = {}, [(0.0, 0)]
    while frontier:
        cost, node = heapq.heappop(frontier)
        if node not in settled:
            settled[node] = cost
            for other in np.argsort(tolls[node])[:10].tolist():
                heapq.heappush(frontier, (cost + float(tolls[node, other]), other))
    return settled


# Other containers


def quotes(r):
    return (
        pd.DataFrame({"close": 100 + r.normal(size=100_000).cumsum(), "range": r.random(100_000)}),
    )


@case(10, quotes)
def trailing_stop(table):
    close, margin = table["close"].to_numpy(), 3 * table["range"].values
    stop = np.zeros(len(table))
    for t in range(1, len(close)):
        rising = close[t] > stop[t - 1]
        stop[t] = max(stop[t - 1], close[t] - margin[t]) if rising else close[t] + margin[t]
    return pd.Series(stop, index=table.index)


def mapped(r):
    record = np.memmap(tempfile.TemporaryFile(), np.float32, "w+", shape=(2000, 1000))  # noqa: SIM115 (the map keeps it open)
    record[:] = r.random(record.shape)
    return (record,)


@case(3, mapped)
def loudest_frame(record):
    return int(np.sqrt(((record - record.mean(1, keepdims=True)) ** 2).mean(1)).argmax())


@case(20, lambda r: (r.random(150_000).view([("x", "f8"), ("v", "f8"), ("mass", "f8")]),))
def bounce(bodies):
    for body in bodies:
        body["x"] += 0.1 * body["v"]
        if body["x"] > 1:
            body["v"] *= -1
    return (bodies["mass"] * bodies["v"] ** 2).sum()


# Code that was written for Numba, as it is


@numba.njit
def softened(gap):
    return 1 / math.sqrt(gap * gap + 0.01)


@case(0.9, lambda r: (r.random(1500),))
@numba.njit(parallel=True)
def potentials(places):
    out = np.zeros(len(places))
    for i in numba.prange(len(places)):
        for j in range(len(places)):
            out[i] += softened(places[i] - places[j])
    return out
