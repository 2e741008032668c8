"""On every rank: optimized functions take and give sharded arrays, and refuse bad ones together."""

import numpy as np
import pytest
from meshes import MESHES, RANK, SIZE
from numpy.testing import assert_allclose

import saturate
from saturate import Mesh, Partial, Replicate, Shard, ShardedArray, distribute, optimize
from saturate.sharding import fetching

mesh, rng = MESHES[-1], np.random.default_rng(0)
rows, columns = [Shard(0), Shard(1)][: mesh.ndim], [Shard(1), Replicate()][: mesh.ndim]
a, b = rng.normal(size=(2, 7, 3))
x, captured = distribute(a, mesh, rows), distribute(b, mesh, columns)


@optimize
def mixed(tree, bias, scale):
    u = tree["u"]
    u[1:] = (u[1:] + u[:-1]) * scale
    return {"product": (u @ captured.T + bias).T, "peak": u.max(), "rows": len(u)}


for scale in 0.5, 0.25:
    found = mixed({"u": x}, np.arange(7.0), scale)
    a[1:] = (a[1:] + a[:-1]) * scale
    assert_allclose(x.gather(), a)
    assert_allclose(found["product"].gather(), (a @ b.T + np.arange(7)).T)
    assert (found["peak"], found["rows"], mixed.compilations) == (a.max(), 7, 1)


def diffuse(u):
    for _ in range(40):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return np.roll(u, 2, 0) * np.arange(53) - u


# Each block computes its interior while the halos travel.
fetching.OVERLAP_SECONDS, heat = -1, rng.random((61, 53))
assert_allclose(optimize(diffuse)(distribute(heat, mesh, rows)).gather(), diffuse(heat), atol=1e-11)

# A program on a sub-mesh, where some shards are empty and some ranks have none.
part = Mesh(SIZE - 1, range(1, SIZE))
short = distribute(b[:1], part, [Shard(0)])
picked = optimize(saturate.trace(lambda z: np.cumsum(z, 0)[:, ::2], "f64[n,3]"))(short)
assert (picked.local is None) == (RANK == 0)
assert_allclose(picked.gather(), b[:1, ::2])
positive = optimize(lambda z: z[z > 0])(distribute(b, part, [Shard(0)]))
assert_allclose(positive.gather(), b[b > 0])
assert positive.shape == b[b > 0].shape

# Reordered, this overflows on the last rank alone, and all must redo it as it is written.
line, tall = Mesh(SIZE), np.ones((64, 64))
tall[-1] = 1e200
factors = [np.full((64, 64), 1e-200), tall]
chained = optimize(lambda a, b, v: a @ b @ v)
for vector in np.full(64, 1e200), np.ones(64):
    product = chained(*(distribute(m, line, [Shard(0)]) for m in factors), vector)
    assert_allclose(product.gather(), factors[0] @ factors[1] @ vector)

assert complex(distribute(1 + 2j, line, [Replicate()])) == 1 + 2j
counted = ShardedArray.from_function(5, int, line, [Shard(0)], np.ma.arange(5).__getitem__)
assert counted.gather().tolist() == [0, 1, 2, 3, 4]

masked = np.ma.array(a, mask=True)
for call, error, message in [
    (lambda: distribute(masked, line, [Shard(0)]), TypeError, "masked elements"),
    (lambda: ShardedArray.from_local(masked, line, [Shard(0)]), TypeError, "masked elements"),
    (lambda: ShardedArray.from_local(None, line, [Shard(0)]), TypeError, "cannot be None"),
    (lambda: ShardedArray.from_function([-1], int, line, [Shard(0)], id), ValueError, "negative"),
    (lambda: distribute(a, Mesh(SIZE + 1), [Shard(0)]), ValueError, f"the job has {SIZE} ranks"),
    (lambda: distribute(a[RANK:], line, [Shard(0)]), ValueError, r"rank 1 has .* f64\[6,3\]"),
    (lambda: x.reshard([Shard(RANK % 2)], line), ValueError, "the ranks differ"),
    (lambda: ShardedArray.from_local(a[RANK:], line, [Shard(1)]), ValueError, "the ranks differ"),
    (lambda: ShardedArray.from_local(a, line, [Partial("any")]), ValueError, "partial any"),
    (lambda: distribute(a, line, [Shard(2 * RANK)]), (ValueError, saturate.Error), "not have"),
    (lambda: mixed({"u": x}, np.arange(7.0), RANK + 0.5), ValueError, "the ranks differ"),
    (lambda: optimize(np.add).explain(x, short), ValueError, "covers one mesh"),
    (lambda: optimize(lambda z: z.tobytes())(x), saturate.UnsupportedError, "compiled.py"),
    (lambda: saturate.grad(np.sum)(x), TypeError, "pass the gradient to optimize"),
    (lambda: x + 1, TypeError, "call gather"),
]:
    with pytest.raises(error, match=message):
        call()
assert_allclose(x.gather(), a)
print("passed")
