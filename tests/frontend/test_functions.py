"""Every NumPy function through the tracer, which adds views and memory order to the ops."""

import random
import warnings

import numpy as np
import pytest
from hypothesis import settings

import saturate
from saturate.frontend.results import Results
from tests.frontend.plain import Traced, agree
from tests.ops.numpy.comparison import (
    REFUSALS,
    as_user_code,
    assert_same,
    flat,
    separated,
    unless_warning,
)
from tests.ops.numpy.drawing import Draw
from tests.ops.numpy.test_functions import each_case

LAYOUTS = (
    lambda a: a.copy("C"),
    lambda a: a.copy("F"),
    lambda a: np.repeat(a, 2, -1)[..., ::2] if a.ndim else a,
)


@pytest.fixture
def returned(monkeypatch):
    """The tracer's own arrays for the results of a trace."""
    arrays, recipe = [], Results._array
    monkeypatch.setattr(Results, "_array", lambda self, x: arrays.append(x) or recipe(self, x))
    return arrays


def form(result):
    """The classes of a result and of its parts, and which arrays may be written to."""
    if isinstance(result, list | tuple):
        return type(result), [form(item) for item in result]
    return type(result), isinstance(result, np.ndarray) and result.flags.writeable


@each_case
def test_values_types_views_and_strides_are_numpys(case, returned):
    """Wrong strides would make a later reshape or `ascontiguousarray` share what NumPy copies."""
    wanted, compared = settings().max_examples // 3, 0
    for seed in range(20 * wanted):
        draw = Draw(random.Random(f"{case.name}{seed}"), (2, 3, 4, 3, 2, 5, 1))
        arrays, fill = separated(case.draw(draw))
        arrays, function = list(map(LAYOUTS[seed % 3], arrays)), as_user_code(case.function, fill)
        returned.clear()
        with warnings.catch_warnings(action="ignore"):
            try:
                want = unless_warning(function, *arrays)
            except (*REFUSALS, Warning):
                with pytest.raises((*REFUSALS, saturate.UnsupportedError)):
                    Traced(function)(*arrays)
                continue
            got = Traced(function)(*arrays)
            assert form(got) == form(want), seed
        assert_same(got, want, case.exact, arrays)
        pairs = [p for p in zip(flat(got), flat(want), strict=True) if type(p[0]) is np.ndarray]
        for at, (ours, theirs) in enumerate(pairs):
            for x, y in (*zip(arrays, arrays, strict=True), *pairs[:at]):
                assert (ours is x) == (theirs is y), seed
                assert np.shares_memory(ours, x) == np.shares_memory(theirs, y), seed
        for (_, theirs), traced in zip(pairs, returned, strict=False):
            if traced.layout and theirs.size:
                steps = zip(theirs.shape, traced.layout.strides, theirs.strides, strict=True)
                assert all(a == b for n, a, b in steps if n > 1 and type(a) is int), seed
        if (compared := compared + 1) == wanted:
            break
    assert compared == wanted, "NumPy refused too many of the calls that were drawn"


@pytest.mark.parametrize("order", ["F", "f", "A", "C"])
@pytest.mark.parametrize("shape", [(6,), (1, 6), (6, 1), (3, 2)])
def test_a_reshape_fills_in_the_order_asked_for(shape, order):
    x = np.arange(6.0).reshape(shape)
    for layout in LAYOUTS:
        agree(lambda x: x.reshape(2, 3, order=order), make=lambda: [layout(x)])  # noqa: B023


def test_the_indices_of_a_matrix_are_not_taken_to_be_contiguous():
    def mark(x):
        rows = np.nonzero(x)[0]
        np.ascontiguousarray(rows)[0] = 9
        return rows

    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(saturate.optimize(mark)(np.eye(3)), [0, 1, 2])


ORDERED = {
    "astype": lambda x, order: x.astype(x.dtype, order, copy=False),
    "cast": lambda x, order: x.astype("f4", order),
    "asarray": lambda x, order: np.asarray(x, "f4", order),
    "ufunc": lambda x, order: np.add(x, x[..., :1], order=order),
    "clip": lambda x, order: np.clip(x, 1, 4, order=order),
}


@pytest.mark.parametrize("name", ORDERED)
@pytest.mark.parametrize("order", "CFAK")
def test_an_order_argument_lays_out_the_result_as_in_numpy(name, order):
    def walked(x):
        return (y := ORDERED[name](x, order)).ravel("K") + 0, y

    x = np.arange(24.0).reshape(2, 3, 4)
    for view in x, x.T, x.transpose(1, 0, 2), x.T[::2]:
        agree(walked, make=lambda: [view])  # noqa: B023


def test_a_grid_without_copies_sees_later_writes():
    def grid(x, y):
        across, _ = np.meshgrid(x, y, copy=False)
        x[0] = 7
        return across.ravel("K"), across.flatten("K"), across.copy("K").ravel("K")

    agree(grid, np.arange(3.0), np.arange(2.0))


@pytest.mark.parametrize("optimize", [False, True, "optimal"])
@pytest.mark.parametrize("spec", ["i,i", "i,j->", "i,ij,j", "ii", "i,i,j,j"])
@pytest.mark.parametrize("n", [1, 3])
def test_an_einsum_gives_a_scalar_or_an_array_as_numpy_does(spec, optimize, n):
    arrays = [np.ones((n,) * len(term)) for term in spec.removesuffix("->").split(",")]
    agree(lambda *arrays: np.einsum(spec, *arrays, optimize=optimize), *arrays)


def test_a_polynomial_without_coefficients_gives_an_array():
    agree(lambda p, x: (np.polyval(p, x), np.polyval(p[:0], x)), np.ones(2), np.array(2.0))


def test_a_read_only_view_of_a_new_array_stays_read_only():
    def views(x):
        return np.diag(x @ x), np.broadcast_to(x + 1, (2, 3, 3)), np.broadcast_to(x[0, 0], 2)

    assert form(saturate.optimize(views, fallback=False)(np.eye(3))) == form(views(np.eye(3)))
