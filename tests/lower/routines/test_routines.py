"""Each routine's code against its reference, at sizes on both sides of every block and vector."""

import dataclasses
import itertools

import numpy as np
import pytest

from saturate.lower.runtime.python.executable import Executable
from saturate.ops.routines import dense, order
from tests.compiling import HOST, NARROW, WIDE, binary_of, program_of
from tests.guarded import guard_pages

MACHINES = pytest.mark.parametrize("machine", [HOST, NARROW, WIDE], ids=["host", "narrow", "wide"])
RNG = np.random.default_rng(0)


def agree(fn, arrays, machine, tolerance=1e-9):
    program = program_of(fn, *arrays)
    wanted = program.run(*arrays)
    compiled = binary_of(program, machine)
    for at_end in True, False:
        with guard_pages(at_end):
            found = Executable(compiled)(*(np.array(x) for x in arrays))
            for got, want in zip(found, wanted, strict=True):
                want = np.asarray(want)
                scale = np.abs(want[np.isfinite(want)], dtype=float).max(initial=0)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, strict=True)


def definite(*shape):
    a = RNG.normal(size=(*shape, shape[-1]))
    return a @ a.mT + np.eye(shape[-1])


@MACHINES
def test_factorizations(machine):
    shapes = [(1,), (3,), (11, 6), (7,), (3, 17), (100,), (131,)]
    arrays = [RNG.normal(size=(*shape, shape[-1])) for shape in shapes]
    agree(lambda *xs: [dense.lu_factors(x)[..., :-1, :] for x in xs], arrays, machine)
    agree(
        lambda *xs: [(dense.lu_factors(x)[..., -1, :] < 0).sum(-1) % 2 for x in xs], arrays, machine
    )
    arrays = [definite(*shape) for shape in shapes]
    agree(lambda *xs: [dense.cholesky_factor(x) for x in xs], arrays, machine)


def test_the_factors_of_a_large_symmetric_matrix_multiply_to_it():
    for a in definite(120), definite(120) - 40 * np.eye(120):
        (f,) = Executable(binary_of(program_of(dense.lu_factors, a)))(a)
        product = (np.tril(f[:120], -1) + np.eye(120)) @ np.triu(f[:120])
        np.testing.assert_allclose(product, a[f[120 + dense.SOURCES].astype(int)], atol=1e-10)
        assert (f[120 + dense.PLACES] == np.argsort(f[120 + dense.SOURCES])).all()


@pytest.mark.parametrize("n", [3, 20, 100])
@pytest.mark.parametrize("flaw", ["repeated row", np.nan, np.inf])
def test_a_doubtful_matrix_has_factors_of_nans(n, flaw):
    a = definite(n)
    if flaw == "repeated row":
        a[-1], a[:, -1] = a[0], a[:, 0]
        a[-1, -1] = a[0, 0]
    else:
        a[0, -1] = a[-1, 0] = flaw
    both = program_of(lambda a: [dense.lu_factors(a), dense.cholesky_factor(a)], a)
    assert all(np.isnan(f[:n]).all() for f in Executable(binary_of(both))(a))


@MACHINES
@pytest.mark.parametrize("lower", [False, True])
def test_triangular_solves(machine, lower):
    shapes = [(5, 4, 2), (9, 1), (37, 3), (37, 5), (2, 70, 101)]
    ts = [RNG.normal(size=(*s[:-1], s[-2])) / s[-2] + 2 * np.eye(s[-2]) for s in shapes]
    flags = [{"unit": flag, "transposed": flag, "stairs": False} for flag in (False, True)]

    def solves(*xs):
        pairs = zip(xs[: len(shapes)], xs[len(shapes) :], strict=True)
        return [dense.triangular_solve(t, b, lower=lower, **f) for t, b in pairs for f in flags]

    agree(solves, [*ts, *(RNG.normal(size=s) for s in shapes)], machine)


@MACHINES
def test_banded_solves(machine):
    cases = [(1, 3, 1, 1), (30, 3, 1, 1), (30, 4, 2, 11), (5, 2, 0, 2), (3, 5, 4, 1)]
    bands = [RNG.normal(size=(n, width)) for n, width, _, _ in cases]
    for band, (_, _, below, _) in zip(bands, cases, strict=True):
        band[:, below] += np.sign(band[:, below])

    def solves(*xs):
        return [dense.band_solve(xs[i], xs[5 + i], below=c[2]) for i, c in enumerate(cases)]

    agree(solves, [*bands, *(RNG.normal(size=(n, k)) for n, _, _, k in cases)], machine)


@MACHINES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_half_products(machine, dtype):
    x, t = (RNG.integers(-3, 4, shape).astype(dtype) for shape in ((211, 53), (211, 211)))

    def products(x, low, high):
        grams = [dense.gram_matrix(x, of_rows=flag) for flag in (False, True)]
        pairs = (low, True), (high, False)
        return grams + [dense.triangular_product(t, x, lower=flag) for t, flag in pairs]

    agree(products, [x, np.tril(t), np.triu(t)], machine, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint16, np.int64])
def test_sorts_and_selections_with_ties_and_nans(dtype):
    short, long = (RNG.integers(0, 90, shape).astype(dtype) for shape in ((13, 9), (3, 3001)))
    if short.dtype.kind == "f":
        short[::2, 3] = long[0, ::2] = long[1, 7] = np.nan

    def ordered(short, long):
        flags = [{"stable": flag, "indices": flag} for flag in (False, True)]
        found = [order.sorted_rows(x, **f) for x in (short, long) for f in flags]
        ranks = (0, 1), (0, 9), (0, 40), (1495, 10), (2990, 11), (2951, 50)
        return found + [
            order.selected_ranks(long, start=a, count=n, **f) for a, n in ranks for f in flags
        ]

    agree(ordered, [short, long], HOST, 0)


@MACHINES
def test_positions_of_a_mask(machine):
    masks = [RNG.random(n) < share for n, share in ((7, 0.5), (200_003, 0.3), ((4, 999), 0.002))]

    def positions(*masks):
        return [order.mask_positions(m, size=size) for m in masks for size in (1, 5, 70_000)]

    agree(positions, masks, machine, 0)


def awkward_keys(dtype, n):
    """Rows that are random, tied, close together with outliers, in order, and reversed."""
    raw = np.frombuffer(RNG.bytes(8 * n), dtype)[:n]
    few = RNG.choice(raw[:5], n)
    close = (np.ones(n, dtype).view(f"u{raw.itemsize}") + RNG.integers(0, 999, n, "u2")).view(dtype)
    close[:9] = raw[:9]
    if raw.dtype.kind == "f":
        ends = RNG.choice(np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-42], dtype), n)
    else:
        ends = RNG.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype), n)
    return np.stack([raw, few, close, ends, np.sort(raw), np.sort(raw)[::-1]])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "u4", "u8"])
@pytest.mark.parametrize(("n", "threads"), [(256, 1), (4097, 1), (20_011, 3)])
def test_a_stable_order_is_numpys(dtype, n, threads):
    rows, machine = awkward_keys(dtype, n), dataclasses.replace(HOST, threads=threads)
    program = program_of(lambda x: order.sorted_rows(x, stable=True, indices=True), rows[0])
    compiled = binary_of(program, machine)
    for row, at_end in itertools.product(rows, (True, False)):
        with guard_pages(at_end):
            (found,) = Executable(compiled)(np.array(row))
            np.testing.assert_array_equal(found, np.argsort(row, stable=True), strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u2", "i8", "u8"])
@pytest.mark.parametrize(("n", "count"), [(0, 5), (1, 129), (1000, 9001)])
def test_places_in_a_sorted_row(dtype, n, count):
    wide = np.dtype(dtype).itemsize > 2
    rows = awkward_keys(dtype, 9001) if wide else RNG.integers(-99, 99, (2, 9001)).astype(dtype)
    ordered = np.sort(RNG.choice(rows.ravel(), n))

    def places(ordered, *rows):
        return [
            order.places_in_order(ordered, x, right=flag) for x in rows for flag in (False, True)
        ]

    agree(places, [ordered, *rows[:, :count]], HOST, 0)
