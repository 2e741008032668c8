import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import zeros

from saturate import UnsupportedError, optimize
from tests.frontend.plain import Traced, agree, cases, random

CASES = {}
case = cases(CASES)


@case(random(4, 5))
def views_see_writes(x):
    y = x * 2
    row, column, flipped, flat = y[1], y.T[2], np.flip(y, 0), y.ravel()
    y[1, 2] = 9
    column += 1
    flat[::3] = 0
    return row + 0, column + 0, flipped + 0, y.flatten(), np.diagonal(y) + 0


@case(random(6, 4))
def pieces_of_a_split_are_views(x):
    top, bottom = np.split(x, 2)
    top -= bottom
    np.moveaxis(np.expand_dims(bottom, 0), 0, 2)[..., 0] *= 2
    np.einsum("ii->i", x[:4])[:] = 7


@case(random(7))
def overlapping_stores(a):
    a[2:] = a[:-2]
    a[1:] += a[:-1]
    a[::-1] = a


@case(random(5), random(5, seed=1))
def out_and_where(a, b):
    c = np.add(a, b, out=np.zeros(5), where=a > 0)
    np.multiply(a, 2, b)
    np.sqrt(abs(a), out=a)
    np.copyto(c[:2], 3.0, where=b[:2] > 0)
    np.cumsum(c, out=c)
    np.clip(b, -0.5, 0.5, b)
    np.dot(np.eye(5), a, out=c)
    return c, np.divmod(a, 0.25, out=(a, None))


@case(random(3, 4))
def methods_in_place(x):
    y = x.copy()
    y.sort(axis=0)
    y[0].fill(2)
    y.flat[5] = 4
    y.T.flat[::5] = 1
    y.put([0, 1], [5, 6])
    np.fill_diagonal(x, 0)
    np.putmask(x, x > 1, 1.0)
    y.shape = (2, 6)
    return y, y.item(3), y[0, :2].tolist(), y.clip(max=1), y.T.copy().strides


@case(random(9), np.array([1, 1, -1, 4]))
def advanced_stores(x, at):
    x[at] += 1
    np.add.at(x, at, 2)
    x[x < 0] = 0
    x[x > 1] *= 3
    picked = x[at]
    picked[0] = 100
    return picked, x[x > 2].sum()


@case(random(4))
def buffers_made_inside(x):
    a, b, c = zeros(4, np.int32), np.ndarray((2, 4), dtype=float), np.array([1.0, 2, 3, 4])
    a[:] = x * 3
    b[0], b[1] = x, np.asarray(x)[::-1]
    c[1:] = x[:-1]
    d = np.linspace(0, 1, 4)
    d[2] = x[0]
    return a, b, c, d, np.array([x[0], 1.5]), np.r_[x, 0, x], np.arange(4)[np.argmax(x)]


@case(random(3), np.array(2.0))
def scalars_and_arrays_without_axes(x, z):
    first, held = x[0], x[0, ...]
    x[0] = 5
    total = x.sum()
    other = total
    total += 1
    z += 1
    return first, held, total, other, z, z + 1, np.asarray(total), float(total), z[()]


@case(random(3, 4))
def returned_views(x):
    y = x + 1
    return x, x[1:, ::-1], x.T, y, y[1], y.reshape(2, 6).T, y, np.asarray(x), x.astype(float)


@case(random(4) + 1j * random(4, seed=1))
def complex_parts(z):
    z.real = z.imag * 2
    return z.conj(), z[0].real, complex(z[1]) * 1j


@case({"w": random(3), "more": [random(2), (random(1), 2.0)]})
def containers_in_and_out(tree):
    tree["w"] -= 0.5
    return {"sum": tree["w"].sum() * tree["more"][1][1], "same": tree["more"], "text": "a", 1: None}


@case(random(3), np.float32(2), 3)
def types_are_what_python_sees(x, s, n):
    return (
        *(isinstance(x, np.ndarray), isinstance(x[0], float), isinstance(s, np.floating)),
        *(type(x) is np.ndarray, type(n) is int, np.isscalar(s), x.dtype.type is np.float64),
        *(x.dtype == float, hasattr(n, "shape"), np.result_type(s, n), np.ndim(n), [0] * n),
        *(np.finfo(np.float32).eps, np.float32(x[0]), np.prod(x.shape), (x > 0) ** 2),
    )


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    fn, args = CASES[name]
    agree(fn, *args)


LAYOUTS = {
    "rows": lambda a: a,
    "columns": np.asfortranarray,
    "permuted": lambda a: a.transpose(1, 0, 2).copy().transpose(1, 0, 2),
    "reversed": lambda a: a[::-1],
    "gaps": lambda a: np.repeat(a, 2, axis=2)[..., ::2],
    "padded": lambda a: np.pad(a, ((0, 0), (0, 1), (0, 0)))[:, :-1],
    "swapped": lambda a: a.astype(">f8"),
    "field": lambda a: np.rec.fromarrays([a, a.astype("i1")]).view(np.ndarray)["f0"],
}
STEPS = {
    "scale": lambda a: a * 2,
    "mixed": lambda a: a + np.ones(a.shape),
    "copy": lambda a: a.copy(),
    "keep": np.copy,
    "like": lambda a: np.ones_like(a),
    "transpose": lambda a: a.T,
    "swap": lambda a: a.swapaxes(0, -1),
    "slice": lambda a: a[..., ::2],
    "flat": lambda a: a.reshape(-1),
    "fold": lambda a: a.reshape(len(a), -1),
    "fortran": lambda a: a.reshape(-1, len(a), order="F"),
    "ravel": np.ravel,
    "contiguous": np.ascontiguousarray,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=3))
def test_a_write_reaches_exactly_the_arrays_that_numpy_makes_views(layout, names):
    steps = [STEPS[name] for name in names]

    def chain(x):
        made = [x]
        for step in steps:
            made.append(step(made[-1]))
        made[-1] += 1
        return [array + 0 for array in made]

    agree(chain, make=lambda: [LAYOUTS[layout](random(2, 3, 4))])


def test_results_have_numpys_memory_order():
    x = np.asfortranarray(random(3, 4))
    assert Traced(lambda x: np.exp(x) + 1)(x).flags.f_contiguous


def test_only_odd_byte_orders_and_alignments_are_copied():
    forms = {}
    for name, layout in LAYOUTS.items():
        (call,) = agree(lambda x: x + 1, make=lambda: [layout(random(2, 3, 4))]).calls  # noqa: B023
        forms[name] = call.inputs[0].form
    assert {name for name in forms if forms[name] == "copy"} == {"swapped", "field"}
    assert {name for name in forms if forms[name] == "dense"} == {"rows", "columns", "permuted"}


def test_arguments_may_overlap_on_some_calls():
    def blur(dst, src):
        dst[1:-1] = src[:-2] + src[2:]
        return src.sum(), dst is src

    def parts(first, second):
        def make():
            whole = np.arange(12.0)
            return whole[first], whole[second]

        return make

    traced = Traced(blur)
    for first, second in [
        (np.s_[:6], np.s_[6:]),
        (np.s_[:6], np.s_[:6]),
        (np.s_[:6], np.s_[1:7]),
        (np.s_[2:8], np.s_[:6]),
        (np.s_[::2], np.s_[1::2]),
        (np.s_[5::-1], np.s_[:6]),
    ]:
        agree(traced, make=parts(first, second))
    agree(traced, make=lambda: [np.arange(6.0)] * 2)


def test_writing_to_a_read_only_array_is_numpys_error():
    def bump(x):
        x += 1

    traced, frozen = agree(bump, random(3)), random(3)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        traced(frozen)
    with pytest.raises(ValueError, match="read-only"):
        Traced(lambda x: bump(np.broadcast_to(x, (2, 3))))(random(3))


@pytest.mark.parametrize(("right", "out"), [((1, 3), ()), ((3, 4), (4,))])
def test_an_out_that_drops_an_axis_of_a_product_gets_numpys_answer(right, out):
    def product(a, b, c):
        np.matmul(a, b, out=c)

    a, b, c = random(1, 3), random(*right), np.zeros(out)
    with pytest.warns(RuntimeWarning, match="matmul is not supported"):
        optimize(product)(a, b, c)
    np.testing.assert_array_equal(c, np.matmul(a, b, out=np.zeros(out)))
    with pytest.raises(ValueError, match="mismatch in its core dimension"):
        optimize(product)(a, random(2, 2), c)


def test_a_write_that_may_or_may_not_be_seen_is_refused():
    def uncertain(x):
        y = x if x[0] > 0 else x * 2
        y[1] = 0

    with pytest.raises(UnsupportedError, match="may or may not"):
        Traced(uncertain)(random(3))


def test_a_result_that_may_be_a_view_is_one():
    def parts(z):
        w = z * 2
        return z.real, w, w.imag

    def chosen(z):
        a, b = z * 2, z * 3
        return a, b, a if z[0].real > 0 else b

    z = np.arange(1, 5) + 1j
    with warnings.catch_warnings(action="ignore"):
        real, w, imag = optimize(parts)(z)
        a, _, either = optimize(chosen)(z)
    assert np.shares_memory(real, z) and np.shares_memory(imag, w) and either is a
