"""Cases for the functions that make, move and select elements."""

import operator

import numpy as np

from tests.ops.numpy.cases import Table
from tests.ops.numpy.drawing import DTYPES, FLOATS, INTEGERS, OMITTED, REALS, call

case = Table()

case(np.shape, np.ndim, np.copy, np.matrix_transpose, np.linalg.matrix_transpose, np.flipud)(
    any_array := lambda g: call(g.array(special=True))
)
case(np.fliplr, np.atleast_1d, np.nonzero, np.flatnonzero, np.argwhere, np.iscomplex)(any_array)
case(np.isposinf, np.isneginf, np.fix)(any_array)
case(np.isreal, np.iscomplexobj, np.isrealobj, np.asarray_chkfinite)(any_array)
case(np.atleast_2d, np.atleast_3d)(lambda g: call(g.array(), g.one(g.array(), 1.5)))
case(np.astype, np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)(
    lambda g: call(g.array(dtypes=("u1", "?", "i4")), g.one(*DTYPES))
)
case(np.array)(lambda g: call([g.array((2,)), [1, g.array(())]], ndmin=g.maybe(1, 3)))
case(np.result_type)(lambda g: call(g.array(), g.one(g.array(), 1.5, "i2")))
case(np.size, np.flip)(lambda g: call(a := g.array(), g.axes(a)))
case(np.ravel)(lambda g: call(g.array(), g.one("C", "F")))
case(np.transpose)(lambda g: call(a := g.array(), g.one(None, g.rng.permutation(a.ndim).tolist())))
case(np.swapaxes, np.moveaxis, np.rollaxis)(lambda g: call(a := g.array(), g.axis(a), g.axis(a)))
case(np.moveaxis)(lambda g: call(g.array(rank=3), (0, g.one(1, 2)), (-1, g.one(0, 1))))
case(np.expand_dims)(lambda g: call(a := g.array(), g.one(g.axis(a), (0, -1), a.ndim)))
case(np.squeeze)(lambda g: call(a := g.array(g.shrunk(g.shape())), g.one(None, g.axes(a))))
case(np.broadcast_to)(lambda g: call(g.array(g.shrunk(shape := g.shape())), shape))
case(np.broadcast_arrays)(lambda g: call(g.array(g.shrunk(s := g.shape())), g.array(g.shrunk(s))))
case(np.rot90)(lambda g: call(g.array(rank=(2, 3)), g.int(-4, 4), g.one((0, 1), (1, 0), (0, -1))))


@case(np.reshape)
def reshape(g):
    a = g.array()
    shape = g.one(a.shape[::-1], -1, (2, -1), (1, -1, *a.shape[:1]), (a.size, 1), (g.scalar(2), 3))
    return call(a, shape, order=g.maybe("C", "F"))


case(operator.getitem)(lambda g: call(a := g.array(rank=(0, 4)), g.key(a.shape, advanced=False)))
case(operator.getitem)(lambda g: call(a := g.array(rank=(1, 4)), g.key(a.shape)))


def stored(g, a, key, dtypes):
    try:
        shape = np.shape(a[key])
    except IndexError:
        shape = ()
    return g.array(g.shrunk(shape), dtypes)


@case(operator.setitem)
def setitem(g):
    a = g.array(rank=(0, 4))
    key = g.key(a.shape, advanced=g.int(0, 3) > 0)
    return call(a, key, g.one(1, *[stored(g, a, key, (a.dtype, "u1"))] * 3))


@case("at", exact=False)
def at(g):
    a = g.array(dtypes=(*FLOATS, "i8", "i4", "c16"), rank=(1, 2), least=1)
    key = g.one(g.indices(g.shape((0, 2)), len(a)), (..., g.indices(4, a.shape[-1])), g.slice(2))
    ufunc = g.one(np.add, np.add, np.subtract, np.multiply, np.maximum, np.fmin, np.negative)
    values = stored(g, a, key, (a.dtype, "f8", "i8"))
    if a.ndim == values.ndim == 1 < np.ndim(key if type(key) is np.ndarray else 0):
        values = values[None]  # NumPy 2.4 reads past the end of a vector here
    return call(ufunc, a, key, *[values] * (ufunc.nin - 1))


@case(np.where)
def where(g):
    shape = g.shape()
    x, y = (g.one(g.array(g.shrunk(shape)), g.array(g.shrunk(shape)), 2, 0.5) for _ in range(2))
    return call(g.array(g.shrunk(shape)), *[x, y][: g.one(2, 2, 0)])


def parts(g, shape, axis=None):
    """Arrays of one shape, but for their sizes along `axis`."""
    sizes = [[g.int(0, 3) if i == axis else n for i, n in enumerate(shape)] for _ in range(3)]
    return [g.array(tuple(size)) for size in sizes[: g.int(1, 3)]]


@case(np.concatenate)
def concatenate(g):
    shape = g.shape((1, 3))
    axis = g.int(0, len(shape) - 1)
    chosen = g.one(axis, axis - len(shape), None)
    return call(parts(g, shape, axis), chosen, dtype=g.maybe("c16", "f4"))


case(np.stack)(lambda g: call(parts(g, s := g.shape()), g.int(-len(s) - 1, len(s))))
case(np.vstack, np.hstack, np.dstack, np.column_stack)(
    lambda g: call(parts(g, g.shape(), g.one(None, 0, 1)))
)
case(np.append)(lambda g: call(a := g.array(), g.array(a.shape), g.one(None, g.axis(a))))
case(np.block)(
    lambda g: call([[g.array((2, 3)), g.array((2, 1))], g.one([g.vector(4)], [1, g.vector(3)])])
)
case(np.unstack)(lambda g: call(a := g.array(least=1), axis=g.axis(a)))


def cuts(g):
    return g.one(1, 2, 3, [1, 3], [4, 2, -1], g.indices(2, 4))


case(np.split, np.array_split, grows=False)(
    lambda g: call(a := g.array(rank=(1, 3)), cuts(g), g.axis(a))
)
case(np.hsplit, np.vsplit, np.dsplit, grows=False)(lambda g: call(g.array(rank=(1, 4)), cuts(g)))

case(np.zeros, np.ones)(
    made := lambda g: call(tuple(map(g.scalar, g.shape())), dtype=g.maybe(*DTYPES))
)
case(np.empty, exact=None)(made)
case(np.zeros_like, np.ones_like)(
    alike := lambda g: call(g.array(), dtype=g.maybe(*DTYPES), shape=g.maybe(3, (2, 1)))
)
case(np.empty_like, exact=None)(alike)
case(np.full)(
    lambda g: call(
        s := g.shape(), g.one(2, 1.5, g.array(g.shrunk(s), ["u1"])), dtype=g.maybe(*DTYPES)
    )
)
case(np.full_like)(lambda g: call(g.array(), g.scalar(g.one(2, 1.5)), dtype=g.maybe(*DTYPES)))
case(np.identity)(lambda g: call(g.int(0, 4), dtype=g.maybe(*DTYPES)))
case(np.eye, np.tri)(
    lambda g: call(
        g.scalar(g.int(0, 4)), g.one(None, 3), g.scalar(g.int(-4, 4)), dtype=g.maybe(*DTYPES)
    )
)
case(np.tril, np.triu)(lambda g: call(g.array(rank=(1, 3), special=True), g.scalar(g.int(-3, 3))))
case(np.diag, np.diagflat)(lambda g: call(g.array(rank=(1, 2), special=True), g.int(-3, 3)))
case(np.diagonal, np.trace)(
    lambda g: call(a := g.array(rank=(2, 4)), g.scalar(g.int(-3, 3)), g.axis(a), g.axis(a))
)
case(np.linalg.diagonal, np.linalg.trace)(lambda g: call(g.array(rank=(2, 3)), offset=g.int(-2, 2)))
case(np.indices)(lambda g: call(g.shape((1, 3)), dtype=g.maybe("i4", "f4"), sparse=g.flag()))
case(np.meshgrid)(
    lambda g: call(
        *[g.vector() for _ in range(g.int(1, 3))], sparse=g.flag(), indexing=g.one("xy", "ij")
    )
)


@case(np.arange)
def arange(g):
    start, stop, step = g.one(0, 2, -3, 0.5), g.one(7, 0, -5, 3.3), g.one(1, 2, -1, -3, 0.1, 0.3)
    bounds = g.one([stop], [start, stop], [start, stop, step])
    return call(*map(g.scalar, bounds), dtype=g.maybe("f4", "f8", "i4"))


@case(np.linspace, np.logspace, np.geomspace, exact=False)
def spaced(g):
    start, stop = (g.one(1, 2.5, abs(g.vector(2, FLOATS)) + 1) for _ in range(2))
    return call(start, stop, g.scalar(g.int(0, 6)), g.flag(), dtype=g.maybe("f4"), axis=g.maybe(-1))


case(np.linspace, exact=False)(
    lambda g: call(g.scalar(-2), 7, g.int(0, 7), g.flag(), g.flag(), g.one(None, int))
)
case(np.logspace, exact=False)(
    lambda g: call(0, 2, 4, base=g.one(2, abs(g.vector(3, FLOATS))), axis=g.one(0, -1))
)
case(np.fft.fftfreq, np.fft.rfftfreq)(lambda g: call(g.int(1, 8), g.scalar(g.one(1.0, 0.3))))
case(np.fft.fftshift, np.fft.ifftshift)(
    lambda g: call(a := g.array(rank=(1, 3)), g.one(None, g.axis(a)))
)

case(np.roll)(lambda g: call(a := g.array(), g.scalar(g.int(-7, 7)), g.one(None, g.axis(a))))
case(np.roll)(lambda g: call(a := g.array(rank=(2, 3)), g.one(1, (2, -1)), (g.axis(a), g.axis(a))))
case(np.tile, np.resize)(lambda g: call(g.array(), g.one(g.shape(), 2)))
case(np.trim_zeros)(
    lambda g: call(
        a := g.array(dtypes=("?", "u1"), rank=(1, 2)), g.one("fb", "f", "B"), g.one(None, g.axis(a))
    )
)
case(np.packbits)(
    lambda g: call(
        a := g.array(dtypes=("?", "i4")), g.one(None, g.axis(a)), bitorder=g.one("big", "little")
    )
)
case(np.unpackbits)(
    lambda g: call(
        a := g.array(dtypes=["u1"], least=1),
        g.one(None, g.axis(a)),
        g.one(None, 5, -3, 11),
        g.one("big", "little"),
    )
)
case(np.lib.stride_tricks.sliding_window_view)(
    lambda g: call(
        a := g.array(rank=2, least=2), (g.int(1, 3), 2), g.one(None, (g.axis(a), g.axis(a)))
    )
)


def with_axis(g):
    """An array, an axis or None, and the size along it."""
    a = g.array(rank=(1, 3))
    axis = g.one(None, g.axis(a), g.axis(a))
    return a, axis, a.size if axis is None else a.shape[axis]


@case(np.repeat)
def repeat(g):
    a, axis, n = with_axis(g)
    return call(a, g.one(g.scalar(g.int(0, 3)), g.given(g.indices(n, 3, wrap=False))), axis)


@case(np.delete)
def delete(g):
    a, axis, n = with_axis(g)
    return call(
        a,
        g.one(slice(1, None, 2), g.given(g.one(g.indices((), n), g.indices(2, n), g.mask(n)))),
        axis,
    )


@case(np.insert)
def insert(g):
    a, axis, n = with_axis(g)
    places = g.given(g.rng.integers(-n, n + 2, g.one((), 1, 3)))
    return call(
        a, g.one(slice(1, None, 2), places, places), g.array(g.one((), 1, 3), [a.dtype]), axis
    )


@case(np.take)
def take(g):
    (a, axis, n), mode = with_axis(g), g.one("raise", "wrap", "clip")
    return call(
        a, g.given(g.indices(g.shape((0, 2), 1), n + 3 * (mode != "raise"))), axis, mode=mode
    )


@case(np.compress)
def compress(g):
    a, axis, n = with_axis(g)
    return call(g.given(g.mask(max(n + g.one(0, 0, -1, min(a.size, 1)), 0))), a, axis)


def along_axis(g):
    a, axis, n = with_axis(g)
    shape = [1] if axis is None else [g.one(m, m, 1) for m in a.shape]
    shape[axis or 0] = g.int(1, 3)
    return a, g.indices(shape, n), axis


case(np.take_along_axis)(lambda g: call(*along_axis(g)))


@case(np.put_along_axis)
def put_along_axis(g):
    a, indices, axis = along_axis(g)
    return call(a, indices, g.array(g.shrunk(indices.shape), [a.dtype]), axis)


case(np.put)(
    lambda g: call(
        a := g.array(least=1),
        g.indices(4, a.size),
        g.vector(None, [a.dtype]),
        g.one("raise", "wrap", "clip"),
    )
)
case(np.putmask, np.place)(
    lambda g: call(a := g.array(), g.mask(a.shape), g.vector(None, [a.dtype]))
)
case(np.extract)(lambda g: call(g.array(shape := g.shape()), g.array(shape)))
case(np.copyto)(
    lambda g: call(
        a := g.array(),
        g.one(1, g.array(g.shrunk(a.shape), [a.dtype, "u1"])),
        where=g.maybe(g.mask(g.shrunk(a.shape))),
    )
)
case(np.fill_diagonal)(
    lambda g: call(
        a := g.array(g.one(g.shape(2, 1), (3, 3, 3))), g.one(1, g.vector(None, [a.dtype])), g.flag()
    )
)
case(np.select)(
    lambda g: call(
        [g.mask(s := g.shape()), g.mask(g.shrunk(s))],
        [g.array(s), g.one(2.5, g.array(s))],
        g.one(0, 1.5),
    )
)
case(np.choose)(
    lambda g: call(
        g.indices(s := g.shape(), 3, g.flag()),
        [g.array(s), g.array(g.shrunk(s)), 1],
        mode=g.one("raise", "wrap", "clip"),
    )
)
case(np.ix_)(lambda g: call(g.vector(None, INTEGERS), g.given(g.mask(3))))
case(np.unravel_index)(
    lambda g: call(g.indices(g.shape(), 24, False), g.one((2, 3, 4), (24,)), g.one("C", "F"))
)
case(np.ravel_multi_index)(
    lambda g: call(
        (g.indices(3, 4, g.flag()), g.indices((2, 1), 3, False)),
        (4, 3),
        g.one("raise", "wrap", ("clip", "wrap")),
        g.one("C", "F"),
    )
)
case(np.diag_indices_from)(lambda g: call(g.array((g.int(0, 3),) * g.int(1, 3))))
case(np.tril_indices_from, np.triu_indices_from)(lambda g: call(g.array(rank=2), g.int(-2, 2)))


def widths(g, a):
    each = [(g.int(0, 7), g.int(0, 2)) for _ in a.shape]
    return g.one(1, 2, (1, 3), each, each)


@case(np.pad)
def pad_by_copying(g):
    a = g.array(rank=(1, 3))
    return call(a, widths(g, a), g.one("constant", "edge", "wrap", "reflect", "symmetric"))


@case(np.pad, exact=False)
def pad_by_computing(g):
    a = g.array(dtypes=(*FLOATS, "i8"), rank=(1, 2), least=3)
    mode, name, values = g.one(
        ("constant", "constant_values", (2, (1, 2), g.array((a.ndim, 2), ["i8"]))),
        ("linear_ramp", "end_values", (OMITTED, 3, (1, -2))),
        (g.one("maximum", "minimum", "mean", "median"), "stat_length", (OMITTED, 2, (1, 9))),
        (g.one("reflect", "symmetric"), "reflect_type", ("odd",)),
    )
    return call(a, g.one(1, (2, 1), (0, 2)), mode, **{name: g.one(*values)})


case(np.sort, np.argsort)(
    lambda g: call(a := g.array(special=True), g.one(None, g.axis(a)), stable=True)
)
case(np.sort_complex)(lambda g: call(g.array(rank=(1, 2))))
case(np.partition, np.argpartition, grows=False)(
    lambda g: call(
        a := g.rng.permutation(12).reshape(3, 4), g.one(1, -1, [0, 2], 4), g.one(None, g.axis(a))
    )
)
case(np.lexsort)(
    lambda g: call(g.one(g.array(rank=(2, 3), least=1), tuple(parts(g, g.shape((1, 2))))))
)
case(np.unique)(
    lambda g: call(
        g.array(dtypes=(*REALS, "?"), special=True),
        g.flag(),
        g.flag(),
        g.flag(),
        equal_nan=g.flag(),
    )
)
case(np.unique)(
    lambda g: call(
        a := g.array(dtypes=("?", "u1", "f4"), rank=(1, 3), least=1),
        g.flag(),
        g.flag(),
        g.flag(),
        g.axis(a),
    )
)
case(np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values)(
    lambda g: call(g.array(dtypes=FLOATS, special=[np.inf]))
)
case(np.isin)(
    lambda g: call(g.array(special=True), g.vector(g.one(0, 3, 200), special=True), invert=g.flag())
)
case(np.isin)(lambda g: call(g.array(), g.rng.choice([-3, 0, 2], 200).tolist(), invert=g.flag()))
case(np.union1d, np.intersect1d, np.setxor1d, np.setdiff1d)(
    lambda g: call(g.array(dtypes=REALS), g.array(dtypes=REALS))
)
