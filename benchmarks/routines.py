"""Sorting, factorizations, transforms and other calls that are hard to make faster than NumPy.

    python compare_calls.py routines.py

`least` is the speedup over NumPy that a user expects.
"""

import numpy as np
from cases import Cases

CASES, MUST_COMPILE = Cases(), True
case = CASES.case


def small_systems(r, count=2000, n=4):
    return np.eye(n) + 0.1 * r.random((count, n, n)), r.random(n)


@case(20, small_systems)
def small_solves_in_turn(gains, state):
    for k in range(len(gains)):
        state = np.linalg.solve(gains[k], state) + 1
    return state


@case(8, lambda r: small_systems(r, 50_000, 3)[:1])
def batch_of_inverses(jacobians):
    return np.linalg.inv(jacobians) * np.linalg.det(jacobians)[:, None, None]


@case(20, lambda r: (r.random((1000, 4)), np.eye(4) + 0.1))
def invariant_pseudoinverse(points, spread):
    score = np.empty(len(points))
    for k in range(len(points)):
        score[k] = points[k] @ np.linalg.pinv(spread) @ points[k]
    return score


@case(0.9, lambda r: (r.random((2000, 30, 3)),))
def normals_in_turn(patches):
    flatness = np.empty(len(patches))
    for k in range(len(patches)):
        flatness[k] = np.linalg.eigvalsh(patches[k].T @ patches[k])[0]
    return flatness


@case(20, lambda r: (r.random(20_000),))
def running_median(trace):
    middle = np.zeros(len(trace) - 8)
    for k in range(len(middle)):
        middle[k] = np.sort(trace[k : k + 9])[4]
    return middle


@case(1.5, lambda r: (r.random((10_000, 100)),))
def sort_rows(a):
    return np.sort(a)


@case(2, lambda r: (r.random((4000, 300)),))
def robust_scale(x):
    centre = np.median(x, axis=1, keepdims=True)
    return (x - centre) / np.median(np.abs(x - centre), axis=1, keepdims=True)


@case(1.5, lambda r: (r.random((400, 400)), r.random((400, 400))))
def spectral_filter(field, response):
    return np.fft.ifft2(response * np.fft.fft2(field)).real


@case(2, lambda r: (r.random(256), np.exp(-0.01j * np.fft.fftfreq(256) ** 2)))
def split_step(wave, spread):
    psi = wave + 0j
    for _ in range(1000):
        psi = np.fft.ifft(spread * np.fft.fft(psi * np.exp(0.01j * np.abs(psi) ** 2)))
    return psi


@case(0.9, lambda r: (r.random((2000, 700)),))
def gram(x):
    return x.T @ x


@case(0.9, lambda r: tuple(r.normal(size=s) + 1j * r.normal(size=s) for s in ((1000, 1000), 1000)))
def complex_matvec(a, v):
    return a @ v


@case(0.9, lambda r: (r.random((1000, 10_000)) > 0.9,))
def first_true_by_row(mask):
    return mask.argmax(1), mask.any()


@case(0.9, lambda r: (np.where(r.random(2**20) < 0.3, np.nan, r.random(2**20)).astype(np.float32),))
def log_with_gaps(x):
    return np.log(x)


@case(2, lambda r: (np.linspace(0, 600, 2**20, dtype=np.float32),))
def long_tone(t):
    return np.sin(2 * np.pi * 440 * t)
