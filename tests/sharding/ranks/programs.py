"""On every rank: random programs under random placements equal what one process computes.

Each is planned with random prices too, lowest for rules not yet used, so that all are tried.
"""

import os

import numpy as np
from meshes import MESHES, RANK, SIZE, random_placements
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import saturate
from saturate import Partial, ShardedArray, distribute
from saturate.ir.passes.verifier import verify
from saturate.ir.program import walk
from saturate.ops.routines import order
from saturate.options import Options
from saturate.rewrites.placement import PLACEMENT_RULES
from saturate.sharding import fetching
from saturate.sharding.extraction import op_seconds
from saturate.sharding.partition import partition
from saturate.sharding.planner import place
from saturate.sharding.rank import Seat

rng = np.random.default_rng(SIZE)
if SIZE % 2 == 0:  # every stencil overlaps with its exchange, however little that pays
    fetching.OVERLAP_SECONDS = -1
ROUNDS = 20 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 1


def stencil(a, b):
    new = a.copy()
    new[1:-1, 1:-1] = a[2:, 1:-1] + a[:-2, :-2] - b[1:-1, 2:]
    new[0], new[::-2, -1] = b[-1], 3
    return new


def stored(a, b):
    new, rows = a.copy(), np.argmax(b, 1) % len(a)
    np.add.at(new, rows, b)
    new[rows[:1]] = b[0]
    new[np.arange(len(a)), np.argmin(b, 1)] = 2
    return new


def stepping(a, b):
    for _ in range(12):
        a = 0.5 * np.roll(a, 1, 0) + b / (1 + abs(a).max())
    return a


def deciding(a, b):
    while abs(a).max() > 0.5:
        a = a * 0.5
    if b.sum() > 0:
        a = a + b[::-1]
    return a


def searched(a, b):
    least = order.selected_ranks(a, start=0, count=1, stable=True, indices=True)
    first = order.mask_positions(b > 0, size=1)
    return least + first + order.places_in_order(np.sort(a), b, right=True) * 0.5


# Each maps two matrices of one shape to a third.
STEPS = [
    *(stencil, stored, stepping, deciding, saturate.composite(searched)),
    lambda a, b: np.where(a > 0, np.tanh(a) * b, -b) + np.arange(a.shape[1]),
    lambda a, b: a @ (b.T @ a) / 9 + (a @ b.T - b @ a.T).T @ b / 9,
    lambda a, b: a - a.mean(0) + b.max(1, keepdims=True) + np.prod(np.tanh(b)) + a.min(),
    lambda a, b: a * (b > 1).any(0) + (b > -1).all(1)[:, None] + b.sum(0).sum(),
    lambda a, b: a.T.reshape(a.shape) + b.reshape(-1)[::-1].reshape(a.shape),
    lambda a, b: np.roll(a, (1, -2), (0, 1)) + np.tile(b[:2], (len(a), 1))[: len(a)],
    lambda a, b: np.concatenate([a[1:], b[:1]]) + np.pad(b, 1, constant_values=2)[2:, :-2],
    lambda a, b: sliding_window_view(np.pad(a, 1, "wrap"), (3, 3)).sum((2, 3)) + np.trace(b),
    lambda a, b: np.cumsum(a, 0) + np.maximum.accumulate(b, 1),
    lambda a, b: np.sort(a, 1) + np.fft.fft(b, axis=0).real,
    lambda a, b: a[np.argmin(b, 1) % len(a)] + np.take_along_axis(b, np.argsort(a, 1), 1),
    lambda a, b: a + np.linalg.det(a[:, :2, None] * b[:, None, :2] + np.eye(2))[:, None],
    saturate.grad(lambda a, b: np.sum(a[np.argmax(b, 1) % len(a)] * b)),
    lambda a, b: a + np.sum(b[a > 0]) + saturate.ops.softmax(b, 0),
    saturate.grad(lambda a, b: np.sum(np.sin(a[np.argmax(b, 0) % len(a)] @ b.T)[1:])),
]


def chain_of(steps):
    def chain(a, b):
        for step in steps:
            a, b = step(a, b), a
        return a, b.sum(0)

    return chain


def random_price(op, mesh, strategy):
    return rng.exponential(1e-5) - any(rule not in used for rule in strategy.rules)


def run(program, arrays, mesh, price):
    """The rules of the plan, after its results have been checked."""
    inputs = [tuple(random_placements(rng, mesh, 2, [Partial()])) for _ in arrays]
    placed = place(program, mesh, inputs, Options(numerics="fast"), price)
    local = verify(partition(placed.program, inputs, Seat(mesh, mesh.coordinates(RANK))))
    blocks = local.run(*(distribute(x, mesh, p).local for x, p in zip(arrays, inputs, strict=True)))
    results = zip(blocks, placed.program.outputs, placed.outputs, program.run(*arrays), strict=True)
    for block, var, placements, want in results:
        got = ShardedArray(block, var.type, mesh, placements).gather()
        assert_allclose(got, want, 1e-9, 1e-9, err_msg=f"{program.name} on {inputs}")
    return {rule for op in walk(placed.program) for rule in op.rules}


used, mesh = set(), MESHES[-1]
for number, step in enumerate(STEPS * ROUNDS):
    arrays = rng.normal(size=(2, *rng.integers(3, 8, 2)))
    alone = saturate.trace(chain_of([step]), *arrays)
    for _ in range(2 if SIZE == 2 else 1):
        used |= run(alone, arrays, mesh, random_price)
    if number % 6 == SIZE:
        several = chain_of([STEPS[i] for i in rng.integers(4, len(STEPS), 2)] + [step])
        used |= run(saturate.trace(several, *arrays), arrays, mesh, op_seconds)
unused = {rule.name for rule in PLACEMENT_RULES} - used
assert SIZE > 2 or not unused, unused
print("passed")
