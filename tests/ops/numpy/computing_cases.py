"""Cases for the functions that compute with elements."""

import numpy as np

from tests.ops.numpy.cases import Table
from tests.ops.numpy.drawing import FLOATS, INEXACT, INTEGERS, NUMBERS, OMITTED, REALS, call

case = Table()
WIDE = (*FLOATS, "i8", "i4", "c16")
WIDE_REALS = (*FLOATS, "i8", "i4")
ORDERED = (*REALS, "?")
UFUNCS = (np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.subtract, np.logaddexp, np.hypot)
UFUNCS += (np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_xor, np.gcd)


def reduced(g, a, **options):
    where = g.maybe(g.mask(g.shrunk(a.shape)))
    return call(a, g.axes(a), keepdims=g.maybe(True, False), where=where, **options)


case(np.sum, np.nansum, exact=False)(
    lambda g: reduced(g, g.array(special=True), initial=g.maybe(2), dtype=g.maybe("c16", "c8"))
)
case(np.prod, np.nanprod, exact=False)(
    lambda g: reduced(
        g, g.array(rank=(0, 2), dtypes=(*WIDE, "?", "u1"), special=[np.nan]), initial=g.maybe(2)
    )
)
case(np.max, np.amax, np.min, np.amin, np.nanmax, np.nanmin)(
    lambda g: reduced(g, g.array(special=True), initial=g.one(OMITTED, 1, 1))
)
case(np.any, np.all)(lambda g: reduced(g, g.array(special=True)))
case(np.mean, np.nanmean, exact=False)(
    lambda g: reduced(g, g.array(special=[np.nan], rank=(1, 3)), dtype=g.maybe("c16"))
)
case(np.var, np.std, np.nanvar, np.nanstd, exact=False)(
    lambda g: reduced(
        g, g.array(special=[np.nan], rank=(1, 3)), **{g.one("ddof", "correction"): g.maybe(1, 1.5)}
    )
)
case(np.var, np.std, exact=False)(
    lambda g: call(
        a := g.array(dtypes=WIDE_REALS, rank=2),
        0,
        g.one(None, "f4"),
        mean=g.array((1, a.shape[1]), FLOATS),
    )
)
case(np.ptp, np.count_nonzero)(
    lambda g: call(a := g.array(special=True), g.axes(a), keepdims=g.flag())
)
case(np.argmax, np.argmin, np.nanargmax, np.nanargmin)(
    lambda g: call(a := g.array(special=True), g.one(None, g.axis(a)), keepdims=g.flag())
)
case(np.cumsum, np.cumprod, np.nancumsum, np.nancumprod, exact=False)(
    lambda g: call(
        a := g.array(dtypes=(*WIDE, "?", "u1"), rank=(0, 2), special=[np.nan]),
        g.one(None, g.axis(a)),
        dtype=g.maybe("c16"),
    )
)
case(np.cumulative_sum, np.cumulative_prod, exact=False)(
    lambda g: call(a := g.array(), axis=g.one(None, g.axis(a), g.axis(a)), include_initial=g.flag())
)


def operand(g, rank):
    return g.array(dtypes=(*WIDE_REALS, "?", "u1"), rank=rank, special=[np.nan])


@case("reduce", exact=False)
def reduce(g):
    (a, axis), options = reduced(g, operand(g, (0, 2)), initial=g.maybe(1))
    return call(g.one(*UFUNCS), a, axis, **options)


case("accumulate", exact=False)(lambda g: call(g.one(*UFUNCS), a := operand(g, (1, 2)), g.axis(a)))
case("outer", exact=False)(
    lambda g: call(g.one(*UFUNCS, np.less), operand(g, (0, 2)), operand(g, (0, 2)))
)


@case("reduceat", exact=False)
def reduceat(g):
    a = operand(g, (1, 2))
    axis = g.axis(a)
    return call(g.one(*UFUNCS[:6]), a, g.given(g.indices(g.int(1, 4), a.shape[axis], False)), axis)


@case(np.average, exact=False)
def average(g):
    a = g.array(dtypes=WIDE, rank=(1, 3), least=1)
    axis = g.axes(a)
    shape = (
        a.shape
        if axis is None or g.flag()
        else tuple(np.array(a.shape)[np.array(axis, int, ndmin=1)])
    )
    return call(
        a,
        axis,
        g.one(None, g.array(shape, WIDE), g.array(shape, ["u1"])),
        g.flag(),
        keepdims=g.flag(),
    )


@case(np.cov, exact=False)
def cov(g):
    rowvar, n = g.flag(), g.int(3, 6)
    m = g.array(g.one((n,), (2, n) if rowvar else (n, 2)), WIDE)
    counts, weights = g.rng.integers(1, 4, n), g.rng.random(n) + 0.5
    y = g.one(None, g.array(m.shape, WIDE))
    return call(
        m, y, rowvar, g.flag(), g.one(None, 0, 1), g.one(None, counts), g.one(None, weights)
    )


case(np.corrcoef, exact=False, grows=False)(
    lambda g: call(a := g.rng.normal(size=g.shape((1, 2), 3)), g.one(None, a**2 + 1j), g.flag())
)
case(np.median, np.nanmedian, exact=False)(
    lambda g: call(
        a := g.array(dtypes=REALS, rank=(1, 3), least=1, special=[np.nan]),
        g.axes(a) or None,
        keepdims=g.flag(),
    )
)


def quantiles(whole):
    def draw(g):
        # In NumPy, a first row of float32 NaNs decides the dtype of the whole result.
        a = g.array(dtypes=("f8", "i4"), rank=(1, 3), least=1, special=[np.nan])
        a = g.one(a, a, g.array(a.shape, ["f4"]))
        q = g.one(0, whole, 0.5 * whole, 0.3 * whole, g.given(np.array([0, 0.25, 0.75, 1]) * whole))
        method = g.maybe(
            *("lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"),
            *("closest_observation", "interpolated_inverted_cdf", "hazen", "weibull"),
            *("median_unbiased", "normal_unbiased"),
        )
        return call(a, q, g.axes(a) or None, method=method, keepdims=g.flag())

    return draw


case(np.quantile, np.nanquantile, exact=False)(quantiles(1))
case(np.percentile, np.nanpercentile, exact=False)(quantiles(100))


def batched(g, left, right):
    batch = g.shape((0, 2))
    return call(g.array((*g.shrunk(batch), *left)), g.array((*g.shrunk(batch), *right)))


@case(np.matmul, np.linalg.matmul, np.dot, exact=False)
def matmul(g):
    m, k, n = g.shape(3)
    return g.one(
        batched(g, (m, k), (k, n)),
        batched(g, (m, k), (k, n)),
        call(g.vector(k), g.array(g.one((k,), (m, k, n), (), (n,)))),
    )


case(np.matvec, exact=False)(lambda g: batched(g, shape := g.shape(2), shape[1:]))
case(np.vecmat, exact=False)(lambda g: batched(g, (shape := g.shape(2))[:1], shape))
case(np.vecdot, np.linalg.vecdot, np.inner, exact=False)(lambda g: batched(g, k := g.shape(1), k))
case(np.vdot, exact=False)(lambda g: call(a := g.array(), g.array(g.one(a.shape, a.shape[::-1]))))
case(np.outer, np.kron, exact=False)(lambda g: call(g.array(rank=(0, 2)), g.array(rank=(0, 2))))
case(np.linalg.outer, exact=False)(lambda g: call(g.vector(), g.vector()))
case(np.tensordot, np.linalg.tensordot, exact=False)(
    lambda g: call(
        g.array((2, 3, 4)), g.array((3, 4, 2)), axes=g.one(0, 1, 2, (0, -1), ([2, 0], [1, 2]))
    )
)
case(np.cross, exact=False, grows=False)(
    lambda g: call(
        g.array((3, g.int(2, 3)), WIDE), g.array((g.one(3, 1), g.int(2, 3)), WIDE), axisc=g.maybe(0)
    )
)
case(np.linalg.cross, exact=False)(
    lambda g: call(g.array((3, 3), WIDE), g.array((3, 3), WIDE), axis=g.int(-1, 1))
)


@case(np.linalg.multi_dot, exact=False)
def multi_dot(g):
    sizes = g.shape((3, 5), 1)
    arrays = [g.array(sizes[i : i + 2], WIDE) for i in range(len(sizes) - 1)]
    return call(
        [g.one(arrays[0], arrays[0][0]), *arrays[1:-1], g.one(arrays[-1], arrays[-1][:, 0])]
    )


@case(np.einsum, exact=False)
def einsum(g):
    sizes, batch = dict(zip("ijkL", g.shape(4), strict=True)), g.shape((0, 2))
    dots = g.one("", "", "...")
    terms = ["".join(g.one(*sizes) for _ in range(g.int(0, 3))) for _ in range(g.int(1, 3))]
    dtypes = [g.one(*WIDE, "?"), "i1"]
    arrays = []
    for term in terms:
        own = {k: g.one(n, n, n, n, 1) for k, n in sizes.items()}
        arrays.append(g.array((*(g.shrunk(batch) if dots else ()), *map(own.get, term)), dtypes))
    labels = sorted(set("".join(terms)))
    result = "".join(g.random.sample(labels, g.int(0, len(labels))))
    return call(", ".join(dots + term for term in terms) + g.one("", f"->{result}{dots}"), *arrays)


case(np.einsum, exact=False)(
    lambda g: call(
        g.array((2, 3), WIDE), [27, 1], g.array((3, 4), WIDE), [1, 2], *g.one([], [[2, 27]])
    )
)
case(np.convolve, np.correlate, exact=False)(
    lambda g: call(g.vector(), g.vector(), g.one("full", "same", "valid"))
)


@case(np.diff)
def diff(g):
    a = g.array(rank=(1, 3))
    return call(
        a, g.int(0, 3), g.axis(a), prepend=g.maybe(0, g.array(a.shape)), append=g.maybe(g.array(()))
    )


case(np.ediff1d)(
    lambda g: call(
        a := g.array(dtypes=NUMBERS), g.one(None, g.vector(2, [a.dtype])), g.one(None, 1)
    )
)
case(np.unwrap, exact=False)(
    lambda g: call(
        a := g.array(dtypes=WIDE_REALS, rank=(1, 2)),
        g.one(None, 2.5),
        g.axis(a),
        period=g.maybe(4, 3, 2.0),
    )
)


@case(np.gradient, exact=False, grows=False)
def gradient(g):
    a = g.array(dtypes=WIDE, rank=(1, 2), least=2)
    axis = g.one(None, g.axis(a))
    uneven = [g.increasing(n) for n in (a.shape if axis is None else [a.shape[axis]])]
    return call(a, *g.one([], [g.scalar(0.5)], uneven), axis=axis, edge_order=g.int(1, 2))


@case(np.trapezoid, exact=False)
def trapezoid(g):
    y = g.array(dtypes=WIDE, rank=(1, 3))
    axis = g.axis(y)
    return call(
        y, g.one(None, g.vector(y.shape[axis], WIDE), g.array(y.shape, WIDE)), g.scalar(0.5), axis
    )


@case(np.searchsorted, grows=False)
def searchsorted(g):
    a, keys = g.vector(g.int(0, 20), ORDERED, special=True), g.array(dtypes=ORDERED, special=True)
    a, sorter = g.one((np.sort(a), None), (a, np.argsort(a)))
    return call(a, keys, g.one("left", "right"), sorter)


case(np.digitize, grows=False)(
    lambda g: call(
        g.array(dtypes=REALS, special=True),
        g.given(g.increasing(g.int(1, 5))[:: g.one(1, -1)]),
        g.flag(),
    )
)


@case(np.interp, exact=False, grows=False)
def interp(g):
    xp = g.increasing(g.int(1, 5), WIDE_REALS)
    x, fp = g.array(dtypes=REALS, special=True), g.vector(len(xp), WIDE, special=True)
    return call(x, xp, fp, left=g.maybe(7), right=g.maybe(-7.5), period=g.maybe(20))


case(np.bincount)(
    lambda g: call(
        x := g.vector(None, ("u1", "u4", "?", "i4")),
        g.one(None, g.vector(len(x), REALS)),
        g.one(0, 3, 9),
    )
)


def bins(g):
    return g.one(1, 3, 10, g.given(g.increasing(g.int(3, 5))))


@case(np.histogram, exact=False, grows=False)
def histogram(g):
    a = g.array(dtypes=(*WIDE_REALS, "u1"))
    return call(
        a, bins(g), g.one(None, (-1, 1), (0.5, 0.5)), g.flag(), g.one(None, g.array(a.shape, WIDE))
    )


case(np.histogram_bin_edges, grows=False)(
    lambda g: call(g.array(dtypes=WIDE_REALS, special=True), bins(g), g.one(None, (-1, 2.5)))
)


def binning(g, n):
    limits = g.one(None, [(-1, 1), (0, 3)])
    return g.one(4, [bins(g), bins(g)]), limits, g.flag(), g.one(None, g.vector(n, FLOATS))


case(np.histogram2d, exact=False, grows=False)(
    lambda g: call(g.vector(9, WIDE_REALS), g.vector(9, WIDE_REALS), *binning(g, 9))
)
case(np.histogramdd, exact=False, grows=False)(
    lambda g: call(g.array((9, 2), WIDE_REALS), *binning(g, 9))
)

case(np.isclose, np.allclose)(
    lambda g: call(
        a := g.array(special=True),
        g.one(a, 1, g.array(g.shrunk(a.shape), special=True)),
        g.one(1e-5, 0.5),
        g.one(0, 1.0),
        g.flag(),
    )
)
case(np.array_equal)(
    lambda g: call(a := g.array(special=True), g.one(a, a, g.array(a.shape), g.array()), g.flag())
)
case(np.array_equiv)(lambda g: call(a := g.array(), g.one(np.stack([a, a]), g.array())))

case(np.polyval, exact=False)(
    lambda g: call(g.given(g.vector(g.one(0, 1, 4), WIDE)), g.array(dtypes=WIDE))
)
case(np.polyval, exact=False)(
    lambda g: call(g.vector(70, FLOATS), g.array(dtypes=FLOATS) / np.array([4]))
)
case(np.polyadd, np.polysub)(lambda g: call(g.vector(None, WIDE), g.vector(None, WIDE)))
case(np.polyder, exact=False)(lambda g: call(g.vector(None, WIDE, 1), g.int(0, 2)))
case(np.polyint, exact=False)(
    lambda g: call(g.vector(None, WIDE), g.int(0, 2), g.one(None, 3, g.vector(2, WIDE)))
)
case(np.vander, exact=False)(
    lambda g: call(g.vector(None, (*WIDE, "u1")), g.one(None, 0, 1, 4), g.flag())
)
case(np.polyfit, exact=False)(
    lambda g: call(
        g.increasing(6, ["f8", "i8"]),
        g.array(g.one(6, (6, 2)), ["f8"]),
        g.int(0, 2),
        w=g.maybe(g.rng.random(6) + 1),
    )
)

linalg, ORDERS = np.linalg, (None, 1, 2, -1, -2, np.inf, -np.inf)
case(linalg.norm, exact=False)(
    lambda g: call(
        a := g.array(dtypes=(*WIDE, "?"), least=1),
        g.one(*ORDERS, 0, 3, "fro", "nuc"),
        g.axes(a),
        g.flag(),
    )
)
case(linalg.vector_norm, exact=False)(
    lambda g: call(
        a := g.array(dtypes=(*INEXACT, *INTEGERS), rank=(1, 3)),
        axis=g.axes(a) or None,
        keepdims=g.flag(),
        ord=g.maybe(0, 1, 3, np.inf),
    )
)
case(linalg.matrix_norm, exact=False)(
    lambda g: call(
        g.array(dtypes=WIDE, rank=(2, 3), least=1), keepdims=g.flag(), ord=g.one(*ORDERS, "nuc")
    )
)
case(linalg.det, linalg.slogdet, linalg.inv, exact=False, grows=False)(
    lambda g: call(g.one(g.matrix(), g.array(dtypes=WIDE)))
)
case(linalg.cholesky, exact=False, grows=False)(
    lambda g: call(g.matrix() * g.one(1, 1, -1), upper=g.flag())
)
case(linalg.eigh, linalg.eigvalsh, exact=False)(lambda g: call(g.matrix(), g.one("L", "U")))
case(linalg.eig, linalg.eigvals, exact=False)(lambda g: call(g.matrix(["c16", "c8"])))
case(linalg.cond, exact=False, grows=False)(lambda g: call(g.matrix(), g.one(*ORDERS, "fro")))
case(linalg.matrix_power, exact=False, grows=False)(lambda g: call(g.matrix(), g.int(-2, 5)))


def tensor(g):
    return (g.array((6, 6), WIDE) + 30 * np.eye(6, dtype="i1")).reshape(2, 3, 3, 2)


case(linalg.tensorinv, exact=False, grows=False)(lambda g: call(tensor(g), g.one(2, 2, 1)))
case(linalg.tensorsolve, exact=False, grows=False)(
    lambda g: call(tensor(g), g.array((2, 3), WIDE), g.one(None, (3, 2)))
)


def rectangle(g, rank=(2, 3)):
    return g.array(dtypes=WIDE, rank=rank, least=1)


case(linalg.svd, exact=False)(lambda g: call(rectangle(g), g.flag(), g.flag()))
case(linalg.svdvals, exact=False)(lambda g: call(rectangle(g)))
case(linalg.qr, exact=False)(lambda g: call(rectangle(g), g.one("reduced", "complete", "r")))
case(linalg.pinv, linalg.matrix_rank, exact=False)(
    lambda g: call(rectangle(g), rtol=g.one(0.11, 1e-3))
)
case(linalg.lstsq, exact=False)(
    lambda g: call(
        a := rectangle(g, 2), g.array((len(a), *g.shape((0, 1), 1)), WIDE), g.one(None, 1e-3)
    )
)


@case(linalg.solve, exact=False, grows=False)
def solve(g):
    a = g.matrix()
    return call(a, g.array(g.one((a.shape[-1],), (*g.shrunk(a.shape[:-2]), a.shape[-1], 2)), WIDE))


fft, NORMS = np.fft, (None, "ortho", "forward")
case(fft.fft, fft.ifft, fft.rfft, fft.irfft, fft.hfft, fft.ihfft, exact=False)(
    lambda g: call(a := rectangle(g, (1, 3)), g.one(None, None, 1, 5), g.axis(a), g.one(*NORMS))
)
case(
    *(getattr(fft, f"{kind}fft{rank}") for kind in ("", "i", "r", "ir") for rank in "2n"),
    exact=False,
)(
    lambda g: call(
        rectangle(g),
        **g.one({}, {"s": (3, 4), "axes": (-1, 0)}, {"axes": (0,)}),
        norm=g.one(*NORMS),
    )
)
case(np.bartlett, np.blackman, np.hamming, np.hanning)(lambda g: call(g.one(0, 1, 2, 9)))
