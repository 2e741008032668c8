"""On every rank: functions on two sub-meshes, and sharded parameters, equal one process."""

import sys
from pathlib import Path

import numpy as np
import pytest
from meshes import RANK, SIZE
from numpy.testing import assert_allclose, assert_array_equal

import saturate
from saturate import Mesh, Parameter, Replicate, Shard, distribute, optimize, reshard

grid, line, rng = Mesh((2, SIZE // 2)), Mesh(SIZE), np.random.default_rng(0)
first, second, rows, whole = grid[0], grid[1], [Shard(0)], [Replicate()]
x, labels = rng.normal(size=(2, 6, 5)), rng.integers(3, size=(2, 6))
a, b = rng.normal(size=(5, 4)), rng.normal(size=(4, 3))
up, down = (
    Parameter("up", distribute(a, first, whole)),
    Parameter("down", distribute(b, second, rows)),
)
steps = Parameter("steps", 0.0)


def loss(up, down, x, labels):
    total = 0.0
    for i in range(2):
        hidden = reshard(np.tanh(x[i] @ up), [saturate.Shard(0)], grid[1])
        total = total + np.sum(np.sin(hidden @ down)[np.arange(6), labels[i]])
    return total


@optimize
def train(x, labels):
    value, slopes = saturate.value_and_grad(loss, (0, 1))(up, down, x, labels)
    up.set(up - 0.1 * slopes[0])
    down.set(down - 0.1 * slopes[1])
    steps.set(steps + value)
    return value, slopes


total = 0
for _ in range(2):
    value, slopes = train(distribute(x, first, [Shard(1)]), labels)
    wanted, (by_a, by_b) = saturate.value_and_grad(loss, (0, 1))(a, b, x, labels)
    a, b, total = a - 0.1 * by_a, b - 0.1 * by_b, total + wanted
    assert [y.mesh for y in (value, *slopes)] == [second, first, second]
    for found, expected in zip(
        (value, *slopes, up.value, down.value), (wanted, by_a, by_b, a, b), strict=True
    ):
        assert_allclose(found.gather(), expected)
    assert_allclose(steps.value, total)
assert train.compilations == 1

# Operands on two meshes meet without a reshard, and plain arguments may change their sizes.
left, right = distribute(a, first, rows), distribute(a + 1, second, [Shard(1)])
mixed = optimize(lambda p, q, z: ((p * q).sum() + z.sum(), q[q > 0], p))
for z in np.ones(2), np.ones(3):
    found = [y.gather() for y in mixed(left, right, z)]
    for y, expected in zip(found, mixed.__wrapped__(a, a + 1, z), strict=True):
        assert_allclose(y, expected)

# On one mesh, reshard states placements. The function's only sharded array is a parameter.
wide = Parameter("wide", distribute(np.zeros((1, 9)), line, [Shard(1)]))
wide.set(np.arange(9)[None])
stated, peak = optimize(lambda: (reshard(wide + 1, whole), wide.max()))()
assert (stated.placements, stated.local.tolist(), float(peak)) == (
    tuple(whole),
    [[*range(1, 10)]],
    8,
)

path = Path(sys.argv[1], "model.sat")
module = saturate.Module({"main": saturate.trace(lambda: (up @ down).sum() + wide + steps)})
saturate.save(module, path)
for name, loaded in saturate.load(path).parameters.items():
    own = module.parameters[name].value
    assert repr(loaded.value) == repr(own)
    assert_array_equal(getattr(loaded.value, "local", 0), getattr(own, "local", 0))


def wandering(p):
    while p.sum() > 0:
        p = reshard(reshard(p, rows, second) - 1, rows, first)
    return p


# Sizes that change are planned once, unless there are halos or a block would be empty.
def centred(z, picks, plain):
    y = np.tanh((z - z.mean(0)) @ b) + plain[:, None] * np.arange(len(z))[:, None]
    return y.T, y[np.arange(len(z)), picks].sum(), reshard(y, [Shard(1)]), y[picks]


def smoothed(z, picks, plain):
    return [z[1:] + z[:-1]]


for fn, sizes, count in (centred, (9, 11, 14, 21, 1), 3), (smoothed, (9, 11), 3):
    fast = optimize(fn)
    for n in sizes:
        z, picks, plain = rng.normal(size=(n, 4)), rng.integers(min(n, 3), size=n), np.arange(n)
        found = fast(distribute(z, line, rows), distribute(picks, line, rows), plain)
        for y, expected in zip(found, fn(z, picks, plain), strict=True):
            assert_allclose(y.gather(), expected, atol=1e-12)
        assert found[0].placements != tuple(whole) or n == 1
    assert fast.compilations == count, fast.compilations
assert "halo" in str(fast.explain(distribute(z, line, rows), distribute(picks, line, rows), plain))

target = [first, second][RANK % 2]
for call, error, message in [
    (lambda: saturate.save(module, path / "x"), (OSError, saturate.Error), "cannot save"),
    (lambda: optimize(lambda p, q: reshard(p, rows, target))(left, right), ValueError, "differ"),
    (lambda: optimize(wandering)(left), saturate.UnsupportedError, "stages.py.*fixed number"),
    (lambda: optimize(lambda p: reshard(p[p > 0], whole, second))(left), saturate.Error, "on data"),
    (lambda: optimize(lambda p: reshard(p, rows, Mesh(9)))(left), ValueError, "needs rank 8"),
    (lambda: optimize(lambda p: reshard(p, rows + whole))(left), saturate.Error, "2 placements"),
    (lambda: wide.set(left), ValueError, "has the shape"),
]:
    with pytest.raises(error, match=message):
        call()
assert_allclose(left.gather(), a)
print("passed")
