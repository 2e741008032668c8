"""Programs from other fields, with odd sizes, short inner axes, strided inputs and integers.

python compare.py --suite fields.py
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import float32, float64, int32, int64, uint8, uint32


@dataclass(frozen=True)
class Workload:
    fn: Callable
    dtype: type  # of the results
    draw: Callable
    group: str = "fields"
    grad_args: int = 0

    def inputs(self):
        return list(self.draw(np.random.default_rng(0)))


WORKLOADS: dict[str, Workload] = {}


def workload(dtype, draw):
    def register(fn):
        WORKLOADS[fn.__name__] = Workload(fn, dtype, draw)
        return fn

    return register


def normal(rng, *shape, dtype=float64):
    return rng.standard_normal(shape).astype(dtype)


def pixels(rng, *shape):
    return rng.integers(0, 256, shape, uint8)


# Images


@workload(uint8, lambda r: [pixels(r, 1081, 1921, 3)])
def grayscale(rgb):
    wide = rgb.astype(np.int32)
    return ((77 * wide[..., 0] + 150 * wide[..., 1] + 29 * wide[..., 2]) >> 8).astype(np.uint8)


@workload(float32, lambda r: [normal(r, 1203, 1601, dtype=float32)])
def sobel(image):
    down = image[:-2] + 2 * image[1:-1] + image[2:]
    across = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    return np.sqrt((down[:, 2:] - down[:, :-2]) ** 2 + (across[2:] - across[:-2]) ** 2)


@workload(float32, lambda r: [normal(r, 721, 1283, 3, dtype=float32)])
def blur_colour(image):
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), mode="edge")
    x = (padded[:-4] + 4 * padded[1:-3] + 6 * padded[2:-2] + 4 * padded[3:-1] + padded[4:]) / 16
    return (x[:, :-4] + 4 * x[:, 1:-3] + 6 * x[:, 2:-2] + 4 * x[:, 3:-1] + x[:, 4:]) / 16


@workload(float32, lambda r: [pixels(r, 9, 301, 451, 3), *r.uniform(0.2, 0.6, (2, 3)).astype("f")])
def channels_first(batch, mean, deviation):
    scaled = (batch.astype(np.float32) / 255 - mean) / deviation
    return np.transpose(scaled, (0, 3, 1, 2)).copy()


@workload(uint8, lambda r: [r.integers(0, 2, (1001, 1503), uint8)])
def game_of_life(board):
    rows = board + np.roll(board, 1, 0) + np.roll(board, -1, 0)
    total = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1)
    return ((total == 3) | ((board == 1) & (total == 4))).astype(np.uint8)


# Finance


@workload(float64, lambda r: [np.exp(np.cumsum(0.01 * normal(r, 2521, 503), 0))])
def max_drawdown(prices):
    return np.max(1 - prices / np.maximum.accumulate(prices, axis=0), axis=0)


@workload(float64, lambda r: [normal(r, 10007, 127)])
def asian_option(shocks):
    paths = 100 * np.exp(np.cumsum(0.0001 + 0.012 * shocks, axis=1))
    return np.mean(np.maximum(np.mean(paths, axis=1) - 100, 0))


@workload(float64, lambda r: [r.uniform(90, 110, (503, 2521)).T])
def sharpe_ratios(prices):
    returns = prices[1:] / prices[:-1] - 1
    return np.sqrt(252.0) * np.mean(returns, axis=0) / np.std(returns, axis=0)


@workload(float64, lambda r: [r.uniform(1, 5, (30011, 21)), r.uniform(0.01, 0.08, 30011)])
def bond_duration(payments, rate):
    years = np.arange(1, payments.shape[1] + 1) * 0.5
    present = payments / (1 + rate[:, None]) ** years
    return np.sum(present * years, axis=1) / np.sum(present, axis=1)


# Statistics


@workload(float64, lambda r: [normal(r, 50021, 37)])
def correlations(x):
    z = (x - np.mean(x, axis=0)) / np.std(x, axis=0)
    return z.T @ z / x.shape[0]


@workload(float32, lambda r: [normal(r, 100003, 3, dtype=float32), normal(r, 7, 3, dtype=float32)])
def mixture_weights(x, centres):
    density = np.exp(-0.5 * np.sum((x[:, None, :] - centres) ** 2, axis=2))
    return density / np.sum(density, axis=1, keepdims=True)


@workload(int64, lambda r: [normal(r, 40009, 5, dtype=float32), normal(r, 23, 5, dtype=float32)])
def assign_clusters(x, centres):
    return np.argmin(np.sum((x[:, None, :] - centres) ** 2, axis=2), axis=1)


@workload(float64, lambda r: [np.where(r.random((3001, 701)) < 0.1, np.nan, normal(r, 3001, 701))])
def fill_missing(x):
    return np.where(np.isnan(x), np.nanmean(x, axis=0), x)


@workload(float64, lambda r: [r.integers(0, 1000, 2_000_003), normal(r, 2_000_003), r.random(1000)])
def group_residuals(group, value, level):
    return np.sum((value - level[group]) ** 2)


# Signals


@workload(float32, lambda r: [normal(r, 1_000_003, dtype=float32), normal(r, 31, dtype=float32)])
def fir_filter(signal, taps):
    return np.convolve(signal, taps, mode="valid")


@workload(float32, lambda r: [normal(r, 2_000_006, dtype=float32)])
def demodulate(samples):
    i, q = samples[0::2], samples[1::2]
    return np.arctan2(q[1:] * i[:-1] - i[1:] * q[:-1], i[1:] * i[:-1] + q[1:] * q[:-1])


@workload(uint32, lambda r: [r.integers(0, 1 << 32, 3_000_017, uint32)])
def hash_words(x):
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return (x ^ (x >> 16)) % np.uint32(1009)


# Geometry


@workload(float32, lambda r: [normal(r, 300_007, 3, 3, dtype=float32)])
def triangle_normals(corners):
    n = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return n / np.sqrt(np.sum(n * n, axis=1, keepdims=True))


@workload(float64, lambda r: [r.uniform(1, 2, (400_009, 3)), r.uniform(1, 2, (3, 4))])
def project_points(points, camera):
    seen = points @ camera[:, :3].T + camera[:, 3]
    return seen[:, :2] / seen[:, 2:]


@workload(int32, lambda r: [r.integers(0, 1000, (n, 4), int32) for n in (1201, 907)])
def box_overlaps(a, b):
    low = np.maximum(a[:, None, :2], b[None, :, :2])
    high = np.minimum(a[:, None, :2] + a[:, None, 2:], b[None, :, :2] + b[None, :, 2:])
    sides = np.maximum(high - low, 0)
    return sides[..., 0] * sides[..., 1]
