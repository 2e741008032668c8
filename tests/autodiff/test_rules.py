"""Each op's gradient agrees with finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from saturate import ops
from saturate.ir.elementwise import ELEMENTWISE
from tests.autodiff.differences import check_gradient, sample

seeds = st.integers(0, 2**32 - 1)
sizes = st.integers(2, 4)
few = settings(max_examples=max(2, settings().max_examples // 12))


def picks(n, count=5):
    """Indices with repeats."""
    return np.arange(count) ** 2 % n


def stored(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def scattered(ufunc):
    def at(x, y):
        x = x.copy()
        ufunc.at(x, picks(len(x), len(y)) // 2, y * 1.03)
        return x

    return at


def put_along_axis(x, y):
    x = x.copy()
    np.put_along_axis(x, np.argsort(y, 1)[:, :2], y[:, :2], 1)
    return x


def aliased(x, y):
    z = x * y
    row = z[0]
    z[:, 1:] += np.sin(z[:, :-1])
    row *= y[1]
    return z, row


def normalized(norm):
    return lambda x, y: norm(np.stack([x, y * x]), y[:, 0], y[:, 1])


# Functions of two matrices of one shape.
CASES = {
    "abs": lambda x, y: abs(x),
    "add": lambda x, y: (x + y[0], x + y[0, 0], x + x),
    "subtract": lambda x, y: x[:, :1] - y,
    "multiply": lambda x, y: (x * y[:, :1], x * x),
    "divide": lambda x, y: (x / y, x[0] / y[:, :1], 2 / y, x / y[0, 0]),
    "amax": lambda x, y: (np.amax(x, 0), y.max(), x.max(1, keepdims=True)),
    "amin": lambda x, y: (np.amin(x, 1), y.min()),
    "angle": lambda x, y: np.angle(x + 1j * y),
    "argsort": lambda x, y: np.take_along_axis(x, np.argsort(y, 1), 1) * np.argsort(x, 0),
    "assign": lambda x, y: (np.copy(x), stored(x, 0, y[1]), stored(x, np.s_[:, ::2], y[0, 0])),
    "atan2": lambda x, y: np.arctan2(x, y[0]),
    "batch_norm": normalized(lambda x, w, b: ops.batch_norm(x, None, None, w, b, training=True)),
    "batch_norm_inference": normalized(lambda x, w, b: ops.batch_norm(x, b, w * w, w, b)),
    "bce_loss": lambda x, y: ops.bce_loss(abs(x) / 2, abs(y) / 2),
    "cast": lambda x, y: (x.astype(complex) * y, x.astype(int) * y),
    "clip": lambda x, y: np.clip(x, -1.001, abs(y) * 1.03),
    "concat": lambda x, y: (np.concatenate([x, y, x], 1), np.concatenate([x, np.ones_like(y), y])),
    "cumprod": lambda x, y: (np.cumprod(x, 0), np.cumprod(y)),
    "cumsum": lambda x, y: (np.cumsum(x, 1), np.cumsum(y)),
    "cummax": lambda x, y: (np.maximum.accumulate(x, 1), np.minimum.accumulate(y)),
    "diagonal": lambda x, y: (np.diagonal(x, 1), np.trace(y), np.diag(x[0]), np.tril(y)),
    "dot": lambda x, y: (np.dot(x[0], y[1]), np.dot(x, y.T)),
    "dropout": lambda x, y: ops.dropout(x, 0.4, seed=3),
    "einsum": lambda x, y: np.einsum("ij,kj,kl->li", x, y, x),
    "embedding": lambda x, y: ops.embedding(picks(len(x)), x),
    "expand": lambda x, y: np.broadcast_to(x[:, None], (2, x.shape[0], 3, x.shape[1])),
    "fmax": lambda x, y: (np.fmax(x, y * 1.03), np.fmax(x, np.nan)),
    "fmin": lambda x, y: np.fmin(x, y * 1.03),
    "gather": lambda x, y: (x[picks(len(x))], y[:, picks(2)], x[picks(2), picks(2)]),
    "gather_nd": lambda x, y: ops.gather_nd(x, np.array([[0, 1], [1, 1], [0, 1]])),
    "gelu": lambda x, y: (ops.gelu(x), ops.gelu(y, approximate=True)),
    "group_norm": normalized(lambda x, w, b: ops.group_norm(x, 1, weight=w, bias=b)),
    "hardsigmoid": lambda x, y: ops.hardsigmoid(2.9 * x),
    "hardswish": lambda x, y: ops.hardswish(2.9 * x),
    "instance_norm": normalized(lambda x, w, b: ops.instance_norm(x, weight=w, bias=b)),
    "kron": np.kron,
    "kthvalue": lambda x, y: ops.kthvalue(x, 2)[0],
    "layer_norm": lambda x, y: (ops.layer_norm(x, x.shape[1], *y[:2]), ops.layer_norm(y, y.shape)),
    "leaky_relu": lambda x, y: ops.leaky_relu(x),
    "log_softmax": lambda x, y: ops.log_softmax(x, 0),
    "logcumsumexp": lambda x, y: (ops.logcumsumexp(x, 1), ops.logcumsumexp(y)),
    "logsumexp": lambda x, y: (ops.logsumexp(x, 1), ops.logsumexp(y)),
    "masked_select": lambda x, y: (np.sum(x[y > 0] ** 2), stored(x, y > 0, x[y > 0] * 3)),
    "matmul": lambda x, y: (x @ y.T, x @ y[0], np.stack([x, y]) @ y.T),
    "maximum": lambda x, y: np.maximum(x, y[0] * 1.03),
    "minimum": lambda x, y: np.minimum(x, y[0] * 1.03),
    "mean": lambda x, y: (x.mean(), y.mean(0), x.var(1), y.std()),
    "median": lambda x, y: np.median(x, 1),
    "mutation": aliased,
    "p_norm": lambda x, y: (ops.p_norm(x, 3, 1), ops.p_norm(y), np.linalg.norm(x, axis=0)),
    "pad": lambda x, y: [
        np.pad(x, (1, 2), mode) for mode in ("constant", "edge", "reflect", "wrap")
    ],
    "partition": lambda x, y: np.partition(x, 1)[:, 1],
    "pow": lambda x, y: (x**3, abs(x) ** y, 2.0**y, abs(x) ** 0.5),
    "prod": lambda x, y: (x.prod(), y.prod(0), stored(x, (0, 1), x[0, 1] - x[0, 1]).prod(1)),
    "put_along_axis": put_along_axis,
    "reduce_as": lambda x, y: ops.reduce_as(x, y[0]),
    "relu": lambda x, y: (ops.relu(x), ops.relu6(5.9 * y)),
    "reshape": lambda x, y: (x.reshape(x.shape[::-1]), y.T.ravel()),
    "roll": lambda x, y: (np.roll(x, 1, 0), np.roll(y, -3), np.flip(x)),
    "rsqrt": lambda x, y: ops.rsqrt(abs(x)),
    "scale": lambda x, y: ops.scale(x, 3.0, 1.0),
    "scatter": lambda x, y: (ops.scatter(x, picks(2, len(y)), y), stored(x, picks(2, len(y)), y)),
    "scatter_add": scattered(np.add),
    "scatter_max": scattered(np.maximum),
    "scatter_multiply": scattered(np.multiply),
    "scatter_nd_add": lambda x, y: ops.scatter_nd_add(x, picks(2, len(y))[:, None], y),
    "sigmoid": lambda x, y: (ops.sigmoid(x), ops.silu(x), ops.swish(y), ops.softsign(y)),
    "slice": lambda x, y: (x[1:, ::-2], x[0], x[:, -1], y[None, :1], x[0, 0], x[1, 1], x[:0]),
    "softmax": lambda x, y: (ops.softmax(x), ops.softmax(y, 0)),
    "sort": lambda x, y: (np.sort(x, 0), np.sort(y, None)),
    "split": lambda x, y: np.array_split(x, 2, 1),
    "square": lambda x, y: (ops.square(x), np.square(y)),
    "squeeze": lambda x, y: (ops.squeeze(x[:1]), ops.unsqueeze(y, 1)),
    "stack": lambda x, y: np.stack([x, y, x], 1),
    "sum": lambda x, y: (x.sum(), x.sum(0), y.sum(1, keepdims=True)),
    "swiglu": ops.swiglu,
    "take_along_axis": lambda x, y: np.take_along_axis(x, picks(2)[None], 1),
    "tile": lambda x, y: (np.tile(x, (2, 3)), np.repeat(y, 3, 1)),
    "topk": lambda x, y: ops.topk(x, 2)[0],
    "transpose": lambda x, y: np.stack([x, y]).transpose(2, 0, 1),
    "where": lambda x, y: np.where(x > 0, np.sin(x), y[0]),
    "windows": lambda x, y: np.lib.stride_tricks.sliding_window_view(x, (2, 2)),
    "conv": lambda x, y: ops.conv(np.tile(x, (1, 2, 2, 2)), np.stack([y, y * y])[None]),
    "pool": lambda x, y: (ops.max_pool(x[None, None], (2, 2)), ops.avg_pool(y[None, None], (2, 1))),
    "convolve": lambda x, y: np.convolve(x.ravel(), y[0]),
}
SECOND_ORDER = (
    *("concat", "cumprod", "divide", "gather", "gelu", "layer_norm", "logsumexp", "matmul"),
    *("mutation", "pad", "pow", "prod", "scatter_multiply", "softmax", "sort", "where"),
)


@pytest.mark.parametrize("name", CASES)
@few
@given(seed=seeds, shape=st.tuples(sizes, sizes))
def test_array_op(name, seed, shape):
    rng = np.random.default_rng(seed)
    check_gradient(CASES[name], sample(rng, shape), sample(rng, shape), seed=seed)


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_second_order(name):
    rng = np.random.default_rng(0)

    def cubed(x, y):
        found = CASES[name](x, y)
        return [np.sin(z) for z in (found if isinstance(found, tuple | list) else [found])]

    check_gradient(cubed, sample(rng, (3, 2)), sample(rng, (3, 2)), order=2)


UFUNCS = sorted(
    name
    for name, op in ELEMENTWISE.items()
    if op.ufunc and {"d->d", "dd->d"} & set(op.ufunc.types) and name not in ("nextafter", "spacing")
)


@pytest.mark.parametrize("name", UFUNCS)
@few
@given(seed=seeds)
def test_ufunc(name, seed):
    ufunc, rng = ELEMENTWISE[name].ufunc, np.random.default_rng(seed)
    args = [sample(rng, (12,)) * scale for scale in (0.97, 1.31)[: ufunc.nin]]
    with np.errstate(all="ignore"):
        inside = np.isfinite(ufunc(*args))
    check_gradient(ufunc, *(x[inside] for x in args), seed=seed)


@pytest.mark.parametrize("name", ["erf", "erfc", "ndtr", "gamma", "gammaln", "digamma"])
@few
@given(seed=seeds)
def test_special_function(name, seed):
    x = sample(np.random.default_rng(seed), (9,))
    check_gradient(getattr(special, name), x[abs(x + 1) > 0.05], seed=seed, order=2)


@pytest.mark.parametrize(
    "fn",
    [
        *(np.absolute, np.angle, np.conjugate, np.sign, np.real, np.imag, np.exp, np.log, np.sqrt),
        lambda z: z @ z.T / z[0] ** 3,
        lambda z: (z.sum(0), np.cumsum(z), np.linalg.norm(z), np.where(z.real > 0, z, 1)),
    ],
)
def test_complex(fn):
    check_gradient(fn, sample(np.random.default_rng(0), (3, 3), complex))


def shifted(a):
    return a + 6 * np.eye(a.shape[-1])


def rebuilt(vectors, values, others):
    """A product that does not depend on the phases of the vectors."""
    return (vectors * np.sin(values)[..., None, :]) @ others


def eigh(a, triangle):
    w, v = np.linalg.eigh(a, triangle)
    return w, rebuilt(v, w, v.conj().mT)


LINALG = {
    "inv": lambda a: np.linalg.inv(shifted(a)),
    "det": np.linalg.det,
    "slogdet": lambda a: np.linalg.slogdet(shifted(a)),
    "solve": lambda a: (np.linalg.solve(shifted(a), a[0, 0]), np.linalg.solve(shifted(a[0]), a)),
    "cholesky": lambda a: [np.linalg.cholesky(shifted(a), upper=side) for side in (False, True)],
    "eigh": lambda a: (*eigh(a, "L"), *eigh(a, "U"), np.linalg.eigvalsh(a)),
    "svd": lambda a: [rebuilt(*np.linalg.svd(b, False)) for b in (a, a[:, :2], a[..., :2])],
    "svdvals": lambda a: (np.linalg.svdvals(a[:, :2]), np.linalg.svd(a[:, :2]).S),
    "qr": lambda a: [abs(z) for z in (*np.linalg.qr(a[..., :2]), np.linalg.qr(a, "r")[:, 0])],
    "pinv": lambda a: (np.linalg.pinv(a[:, :2]), np.linalg.pinv(a[..., :2])),
    "lstsq": lambda a: [np.linalg.lstsq(a[0, :, :2], b)[0] for b in (a[1], a[1, 0])],
    "fft": lambda a: (np.fft.fft2(a), np.fft.ifft(a, 5, 1, "ortho"), np.fft.fft(a, 2)),
    "rfft": lambda a: (np.fft.rfft(a.real, 4), np.fft.ihfft(a.real, norm="forward")),
    "irfft": lambda a: (np.fft.irfft(a), np.fft.irfft(a, 7), np.fft.hfft(a, 3)),
}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", LINALG)
def test_library_call(name, dtype):
    check_gradient(LINALG[name], sample(np.random.default_rng(1), (2, 3, 3), dtype))
