"""The calling conventions of grad, value_and_grad, vjp, stop_gradient and custom_vjp."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import saturate
from saturate import Parameter, grad, ops, stop_gradient, value_and_grad, vjp

X = np.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture(params=["plain", "compiled"])
def run(request):
    if request.param == "plain":
        return lambda fn: fn
    return lambda fn: saturate.optimize(fn, fallback=False)


def names(program):
    return [op.name for op in program.ops]


def test_gradients_have_the_structure_and_dtypes_of_their_arguments(run):
    def loss(tree, scale, *, power):
        left, right = tree["pair"]
        return np.sum(left**power * right) * scale, {"left": left.sum(), "note": "kept"}

    tree = {"pair": Pair(X, X.astype("f4")), "unused": [np.ones((2, 2)), None]}
    (value, aux), (found, by_scale) = run(value_and_grad(loss, (0, -1), True))(tree, 2.0, power=2)
    assert (value, by_scale, aux) == (2 * np.sum(X**3), np.sum(X**3), {"left": 1.5, "note": "kept"})
    assert_array_equal(found["pair"].left, 4 * X * X, strict=True)
    assert_array_equal(found["pair"].right, (2 * X * X).astype("f4"), strict=True)
    assert_array_equal(found["unused"][0], np.zeros((2, 2)), strict=True)
    assert found["unused"][1] is None


def test_one_array_passed_twice_has_two_gradients(run):
    left, right = run(grad(lambda a, b: np.sum(a * a * b), (0, 1)))(X, X)
    assert_array_equal([left, right], [2 * X * X, X * X])


def test_a_differentiated_argument_is_not_written(run):
    def loss(x):
        x *= x
        return x.sum()

    x = X.copy()
    assert_array_equal([run(grad(loss))(x), x], [2 * X, X])


def test_higher_orders_and_closures_do_not_confuse_their_variables(run):
    assert_allclose(run(grad(grad(grad(np.sin))))(0.3), -np.cos(0.3))
    assert run(grad(lambda x: x * grad(lambda y: x + y)(x)))(2.0) == 1


def test_a_zero_cotangent_does_not_hide_the_second_derivative(run):
    assert run(grad(grad(lambda x: np.sin(x) ** 2)))(0.0) == 2


@pytest.mark.parametrize(
    ("fn", "x", "want"),
    [
        (np.prod, [4, 0, -1.5], [0, -6, 0]),
        (np.prod, [0, 0, 3], [0, 0, 0]),
        (lambda x: np.cumprod(x).sum(), [2, 0, 3], [1, 8, 0]),
        (np.max, [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: np.logaddexp(x, 0).sum(), [0, 900, -900], [0.5, 1, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [16, -4, 0], [0.125, 0, 0]),
        (lambda x: np.where(x != 0, 1 / x, 0).sum(), [2, 0], [-0.25, 0]),
        (lambda x: np.log(x)[0], [2, 0], [0.5, 0]),
        (lambda x: np.sqrt(np.maximum(x, 0)).sum(), [4, -1], [0.25, 0]),
        (lambda x: np.nansum(x * x), [2, np.nan], [4, 0]),
        (lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, 0]),
    ],
)
def test_zeros_ties_and_branches_not_taken(run, fn, x, want):
    assert_allclose(run(grad(fn))(np.array(x, float)), want)


HALVES, SMALL = np.ones(1 << 17, np.float16), 2.0**-17  # their count and its reciprocal


@pytest.mark.parametrize(
    ("fn", "x", "want"),
    [
        (lambda x: np.mean(HALVES + x), 1, 1),
        (lambda x: np.mean(np.broadcast_to(x, HALVES.shape)), 1, 1),
        (lambda x: np.mean(x[np.zeros(HALVES.shape, int)]), [1, 2], [1, 0]),
        (np.max, HALVES, HALVES * SMALL),
        (lambda x: np.maximum.accumulate(x)[-4096:].mean(), np.eye(1, 4096)[0], np.eye(1, 4096)[0]),
        (lambda x: np.log(x) / 1024, SMALL, 128),
        (lambda x: x / np.float16(SMALL) / 1024, SMALL, 128),
        (lambda x: np.linalg.norm(x) * 4096, [0, 2**-5], [0, 4096]),
    ],
)
def test_float16_holds_gradients_whose_factors_it_cannot(run, fn, x, want):
    found = run(grad(fn))(np.array(x, np.float16))
    assert_array_equal(found, np.array(want, np.float16), strict=True)


@pytest.mark.parametrize(
    ("small", "dtype", "rcond", "want"),
    [
        (2**-14, "f4", None, [1, 2**14]),
        (1e-20, "f8", -1, [1, 0]),
        (1e-20, "f8", 0, [1, 0]),
        (0.5, "f8", 1, [1, 2]),
        (0.25, "f8", 0.5, [1, 0]),
    ],
)
def test_lstsq_drops_the_singular_values_that_its_solution_did(run, small, dtype, rcond, want):
    a = (np.eye(1000, 2) * [1, small]).astype(dtype)

    def total(b):
        return np.linalg.lstsq(a, b, rcond)[0].sum()

    assert_allclose([total(b) for b in np.eye(2, 1000, dtype=dtype)], want)
    assert_allclose(run(grad(total))(np.ones(1000, dtype))[:2], want)


@pytest.mark.parametrize("dtype", [float, complex])
def test_singular_vectors_that_are_not_used_may_have_the_value_zero(dtype):
    def leading(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return np.sum(np.outer(u[:, 0] * s[0], vh[0]).real)

    a, want = np.array([[2, 0], [0, 0], [0, 0]], dtype), np.array([[1, 1], [1, 0], [1, 0]])
    assert_allclose(grad(leading)(a), want)
    assert_allclose(grad(leading)(a.T), want.T)


def test_stopped_values_cost_nothing():
    w = Parameter("w", X)

    def loss(x):
        a, (b, c) = stop_gradient((np.sin(x), [np.sort(x), w]))
        return np.sum(a * b * c * x)

    by_x, by_w = grad(loss, (0, w))(X)
    assert_allclose(by_x, np.sin(X) * np.sort(X) * X)
    assert not by_w.any()
    assert not {"cos", "argsort"} & set(names(saturate.trace(grad(loss), X)))


def test_parameters_are_differentiated_where_they_are_read_and_set_once(run):
    w, calls = Parameter("w", X), Parameter("calls", np.zeros(()))

    def loss(x):
        calls.set(calls + 1)
        before = np.sum(w * x)
        w.set(w * 2)
        return before + np.sum(w * w)

    found = run(grad(loss, {"w": w}))(X)
    assert_array_equal([found["w"], w.value], [9 * X, 2 * X])
    assert calls.value == 1
    assert_array_equal(run(grad(lambda ws: np.sum(ws[0] * w)))([w])[0], 4 * X)


def test_a_pullback_can_be_called_again(run):
    def twice(x):
        out, pullback = vjp(lambda x, k: {"y": np.sin(x) * k, "z": x[0]}, x, 2.0)
        return out["y"], pullback({"z": None, "y": x}), pullback({"y": None, "z": 1.0})

    y, first, second = run(twice)(X)
    assert_allclose([y, first[0]], [2 * np.sin(X), 2 * X * np.cos(X)])
    assert_allclose([first[1], *second[0], second[1]], [X @ np.sin(X), 1, 0, 0, 0])


def test_a_cotangent_may_have_a_size_that_depends_on_data(run):
    pulled = run(lambda x, g: vjp(lambda x: x[x > 0] ** 2, x)[1](g)[0])
    assert_array_equal(pulled(X, np.array([3.0, 5.0])), [3, 0, 20])
    for wrong in np.ones(1), np.ones(3):
        with pytest.raises(ValueError, match="the cotangent of a result"):
            pulled(X, wrong)


def test_a_pullback_outlives_changes_to_its_primals():
    x = X.copy()
    _, pullback = vjp(np.square, x)
    x[:] = 0
    assert_array_equal(pullback(np.ones(3))[0], 2 * X)


def test_programs_become_programs():
    program = saturate.trace(lambda x, y: np.sum(np.sin(x) * y), X, X)
    assert_allclose(grad(program, (1, 0)).run(X, X), [np.sin(X), X * np.cos(X)])
    value, gradient = saturate.parse(str(value_and_grad(program))).run(X, X)
    assert_allclose([value, *gradient], [X @ np.sin(X), *(X * np.cos(X))])
    assert_allclose(vjp(program).run(X, X, np.array(3.0))[2], 3 * np.sin(X))
    assert_allclose(vjp(saturate.trace(np.sin, "f64[n]"), X)[1](X)[0], X * np.cos(X))


def test_gradient_ops_stay_until_they_are_decomposed_and_keep_their_forward_values():
    backward = grad(saturate.trace(lambda x: ops.softmax(x)[0], X))
    assert "softmax_grad" in names(backward)
    lowered = saturate.decompose(backward)
    assert "softmax_grad" not in names(lowered.program)
    assert lowered.gradient_of[lowered.program.outputs[0]] is lowered.program.inputs[0]
    assert_allclose(lowered.program.run(X), backward.run(X))


def test_backward_programs_of_slices_and_joins_neither_scatter_nor_copy():
    def loss(x):
        return np.sum(np.sin(np.concatenate([x[1:] - x[:-1], np.roll(x, 20), np.tile(x, 2)])))

    programs = (saturate.trace(f, np.ones(40)) for f in (loss, grad(loss)))
    forward, backward = (names(saturate.decompose(program).program) for program in programs)
    assert "put" not in backward
    assert backward.count("update") == forward.count("update")


@saturate.custom_vjp
def exp_scaled(x, scale):
    return np.exp(x)


def exp_forward(x, scale):
    y = exp_scaled(x, scale)
    return y, {"y": y, "scale": scale}


exp_scaled.defvjp(exp_forward, lambda kept, g: (g * kept["y"] * kept["scale"], None))


def test_a_custom_rule_replaces_the_derivative_in_every_order(run):
    assert_allclose(run(exp_scaled)(X, 3), np.exp(X))
    assert_allclose(run(grad(lambda x: exp_scaled(x, 3).sum()))(X), 3 * np.exp(X))
    assert_allclose(run(grad(grad(exp_scaled)))(1.0, 3), 9 * np.e)


def test_a_custom_rule_survives_the_text_form():
    program = saturate.parse(str(saturate.trace(lambda x: exp_scaled(x, 3).sum(), X)))
    assert_allclose(grad(program).run(X), 3 * np.exp(X))


def test_a_custom_rule_may_give_a_size_that_depends_on_data(run):
    fn = saturate.custom_vjp(lambda x: x)
    fn.defvjp(lambda x: (x, x), lambda x, g: (3 * g[x > 0],))
    assert_array_equal(run(grad(lambda x: fn(x[x > 0]).sum()))(X), [3, 0, 3])


def with_rule(backward, closed=1.0):
    fn = saturate.custom_vjp(lambda x: x * closed)
    fn.defvjp(lambda x: (x * closed, None), backward)
    return fn


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(np.sin)(X), TypeError, r"test_transform.py:\d+: .* sin returns f64\[3\]"),
        (lambda: grad(np.argmax)(X), TypeError, r"argmax returns i64\[\]"),
        (lambda: grad(lambda x: (x[0], x))(X), TypeError, "returns a tuple; pass has_aux"),
        (lambda: grad(np.sum, has_aux=True)(X), TypeError, r"must return \(loss, auxiliary\)"),
        (lambda: grad(np.sum)(np.arange(3)), TypeError, "argument 0 of sum, which is int64"),
        (lambda: grad(np.sin)(1), TypeError, "argument 0 of sin, which is int64"),
        (lambda: grad(len)("text"), TypeError, "argument 0 of len, which holds a str"),
        (lambda: grad(np.sum)(np.ma.masked_less(X, 0)), TypeError, "holds a MaskedArray"),
        (lambda: grad(np.multiply)(1.0, np.ma.masked), TypeError, "holds a MaskedConstant"),
        (lambda: vjp(np.sum, X.view(np.matrix)), TypeError, "holds a matrix"),
        (lambda: grad(np.sum, 1)(X), TypeError, "argument 1, but sum has 1 positional argument"),
        (lambda: grad(np.sum, "x")(X), TypeError, "positions and Parameters, not 'x'"),
        (lambda: grad(3), TypeError, "takes a function or a Program, not int"),
        (lambda: grad(saturate.trace(np.sum, "i32[2]")), TypeError, "input 0 of .* int32"),
        (lambda: grad(saturate.trace(np.modf, "f32[]")), TypeError, "has 2 outputs"),
        (
            lambda: grad(lambda x: np.linalg.cond(x))(np.eye(2)),
            saturate.UnsupportedError,
            r"test_transform.py:\d+: linalg_cond has no gradient",
        ),
        (lambda: vjp(np.sin, X)[1](np.ones(2)), ValueError, r"f64\[3\] is f64\[2\]"),
        (lambda: vjp(np.modf, X)[1](X), TypeError, r"must have the structure \(\.\.\., \.\.\.\)"),
        (lambda: grad(saturate.custom_vjp(np.sin))(1.0), TypeError, "sin has no backward rule"),
        (lambda: grad(with_rule(lambda _, g: g))(1.0), TypeError, "each of its 1 arguments"),
        (lambda: grad(with_rule(lambda _, g: (g * X,)))(1.0), ValueError, r"gave f64\[3\]"),
        (
            lambda: grad(lambda x: with_rule(lambda _, g: (g,), x)(x))(1.0),
            saturate.UnsupportedError,
            "not among its arguments",
        ),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_argument_that_is_not_differentiated_may_be_written(run):
    def loss(x, y):
        y[0] = 5
        return (x * y).sum()

    y = np.ones(3)
    assert_array_equal(run(grad(loss))(X, y), [5, 1, 1])
    assert_array_equal(y, 1)


def test_a_differentiated_argument_keeps_its_memory_order(run):
    found = run(grad(lambda x: x.ravel("K") @ np.arange(6.0)))(np.ones((2, 3), order="F"))
    assert_array_equal(found, [[0, 2, 4], [1, 3, 5]])


def test_interp_at_a_knot_has_the_slope_ahead(run):
    def curve(x):
        return np.interp(x, [0, 2, 4], [-0.0, 1, 5])

    x = np.array([0.0, 1, 2, 4])
    assert_array_equal(run(grad(lambda x: curve(x).sum()))(x), [0.5, 0.5, 2, 0])
    assert run(curve)(x).tobytes() == curve(x).tobytes()


def test_sinc_curves_at_zero(run):
    assert_allclose(run(grad(grad(np.sinc)))(0.0), -(np.pi**2) / 3)


class Quantizer:
    def __init__(self, step):
        self.step = step

    @saturate.custom_vjp
    def rounded(self, x):
        return np.rint(x / self.step) * self.step

    rounded.defvjp(lambda self, x: (self.rounded(x), None), lambda self, _, g: (g * self.step,))


def test_a_custom_rule_on_a_method_sees_its_instance():
    quantizer, x = Quantizer(0.5), np.array([0.3, 1.8])
    assert quantizer.rounded(x).tolist() == Quantizer.rounded(quantizer, x).tolist() == [0.5, 2]
    whole = saturate.grad(lambda x: np.sum(quantizer.rounded(x) * x))
    compiled = saturate.optimize(whole, fallback=False)
    bound = saturate.optimize(saturate.grad(quantizer.rounded), fallback=False)
    for quantizer.step in 0.5, 0.25:
        wanted = quantizer.rounded(x) + quantizer.step * x
        np.testing.assert_allclose([whole(x), compiled(x)], [wanted, wanted])
        assert bound(1.3) == saturate.jvp(quantizer.rounded, [1.3], [1.0])[1] == quantizer.step


def test_a_frozen_parameter_is_a_constant_until_it_is_thawed():
    a, b = saturate.Parameter("a", [2.0], frozen=True), saturate.Parameter("b", [3.0])
    fast = saturate.optimize(saturate.grad(lambda: np.sum(a * b), [a, b]), fallback=False)
    for a.frozen, wanted in (True, [[0], [2]]), (False, [[3], [2]]), (True, [[0], [2]]):
        np.testing.assert_array_equal(fast(), wanted)
    module = saturate.Module({"main": saturate.trace(lambda: a * b)})
    assert [p.frozen for p in saturate.parse(str(module)).parameters.values()] == [True, False]


def test_the_text_keeps_which_value_each_gradient_belongs_to():
    def numbered(program):
        defined = [*program.inputs, *(var for op in program.ops for var in op.results)]
        return [tuple(map(defined.index, pair)) for pair in program.gradients]

    program = saturate.grad(saturate.trace(lambda x: np.sin(np.exp(x)).sum(), "f64[3]"))
    assert numbered(saturate.parse(str(program))) == numbered(program) != []
    with pytest.raises(saturate.Error, match=r"f64\[\] cannot belong to a value f64\[3\]"):
        saturate.parse("saturate 2 program f(%x: f64[3], %g: f64[]) { gradient %g of %x return }")
