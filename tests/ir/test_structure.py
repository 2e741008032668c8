import numpy as np
import pytest

import saturate
from saturate.compiler import executable
from saturate.ir import control
from saturate.ir.builder import build
from saturate.ir.passes.flatten import simplify
from saturate.ir.program import walk
from saturate.ir.structure import named_constant, tuple_combine, tuple_slice, tuple_split
from saturate.ir.text.parser import parse_type
from saturate.options import Options

VECTOR, X = parse_type("f64[3]"), np.array([1.0, -2.0, 4.0])


def compiled(program, *args):
    plain, states, _ = simplify(program)
    return executable(plain, Options())(*args, *(state.array for state in states))


def test_groups_nest_and_simplify_away():
    @saturate.group
    def inner(x):
        return x * 2

    @saturate.group
    def outer(x):
        return inner(x + 1) - x

    program = build(lambda x: outer(x) * 2, VECTOR)
    assert [op.regions[0].name for op in walk(program) if op.name == "group"] == ["outer", "inner"]
    assert saturate.parse(str(program)) == program
    assert "group" not in str(simplify(program).program)
    for result in program.run(X), compiled(program, X)[0], outer(X) * 2:
        np.testing.assert_array_equal(result, 2 * X + 4)


def test_tuples_and_named_constants_dissolve():
    def fn(x):
        pair = tuple_combine(named_constant("ones", np.ones(3)), tuple_combine(x, -x))
        return tuple_slice(pair, 0) + tuple_split(tuple_slice(pair, 1))[1]

    program = saturate.parse(str(build(fn, VECTOR)))
    assert [op.name for op in simplify(program).program.ops] == ["constant", "negative", "add"]
    for result in program.run(X), compiled(program, X)[0]:
        np.testing.assert_array_equal(result, 1 - X)


def test_a_named_output_keeps_its_value_alive():
    program = build(lambda x: (saturate.named_output("square", x * x), -x)[1], VECTOR).pruned()
    assert simplify(program).names == ("square",)
    np.testing.assert_array_equal(compiled(program, X), [-X, X * X])
    np.testing.assert_array_equal(program.named_outputs(X)["square"], X * X)
    with pytest.raises(saturate.Error, match="two outputs are named"):
        simplify(build(lambda x: [saturate.named_output("a", y) for y in (x, -x)], VECTOR))


def test_compiled_code_returns_named_outputs_from_groups():
    total = saturate.Parameter("total", np.zeros_like(X))

    @saturate.group
    def doubled(x):
        return saturate.named_output("doubled", x + x)

    @saturate.group
    def layer(x):
        total.set(total + saturate.named_output("square", x * x))
        return -doubled(x)

    fast = saturate.optimize(saturate.trace(layer, X).with_named_outputs(), fallback=False)
    np.testing.assert_array_equal([*fast(X), total.value], [-2 * X, X * X, 2 * X, X * X])


@pytest.mark.parametrize("run", [lambda p, x: p.run(x), lambda p, x: compiled(p, x)[0]])
def test_parameters_last_across_calls_and_through_regions(run):
    w, rate = saturate.Parameter("w", np.zeros(3)), saturate.Parameter("rate", 2.0)

    def fn(x):
        before = w.value

        def body(trip):
            control.branch(x[trip] > 0, lambda: w.set(w + rate * x) or [], lambda: [])
            return True, []

        control.loop(body, [], 3)
        return w - before

    program = build(fn, VECTOR)
    assert saturate.parse(str(program)) == program
    np.testing.assert_array_equal(run(program, X), 4 * X)
    rate.set(1)
    np.testing.assert_array_equal(run(program, X), 2 * X)
    np.testing.assert_array_equal(w.value, 6 * X)


def test_a_parameter_acts_as_an_array_that_owns_its_data():
    data = np.ones(3, np.float32)
    w = saturate.Parameter("w", data)
    held = w.value
    w -= X
    assert (data.tolist(), held.tolist()) == ([1, 1, 1], [1, 1, 1])
    assert (X @ w, w.sum(), w[1], np.concatenate([w, w]).size, w.dtype) == (
        -18,
        0,
        3,
        6,
        np.float32,
    )
    with pytest.raises(ValueError, match="'w' has the shape"):
        w.set(np.ones(2))
    with pytest.raises(TypeError, match="holds float32"):
        w.set(X * 1j)


def test_an_optimized_function_with_groups_state_and_composites():
    w = saturate.Parameter("w", np.ones(3))

    @saturate.group
    def layer(x, gain):
        y = saturate.ops.eye(3, dtype=x.dtype) @ saturate.ops.scale(x * w, gain)
        y[0] = np.zeros(2).sum()
        return saturate.named_output("hidden", y)

    def step(x, gain):
        w.set(w + 1)
        return saturate.ops.relu(layer(x, gain))

    fast = saturate.optimize(step, fallback=False, cache=False)
    assert [fast(X, gain).tolist() for gain in (1.5, 2.5)] == [[0, 0, 12], [0, 0, 30]]
    assert (w.value.tolist(), fast.compilations) == ([3, 3, 3], 1)
    program = saturate.trace(step, X, 1.5)
    assert "group" in [op.name for op in program.ops]
    assert saturate.parse(str(program)) == program


def test_tuples_and_named_constants_come_from_python():
    def fn(x):
        y = x * 2
        pair = saturate.tuple_combine(saturate.named_constant("gain", X), tuple_combine(y, 3.0))
        y += 1
        first, three = saturate.tuple_split(saturate.tuple_slice(pair, -1))
        return tuple_slice(pair, 0) * first + three + y

    program, wanted = saturate.trace(fn, X), 2 * X * X + 2 * X + 4
    assert {"named_constant", "tuple_combine", "tuple_split"} <= {op.name for op in program.ops}
    for way in fn, saturate.parse(str(program)).run, saturate.optimize(fn, fallback=False):
        np.testing.assert_array_equal(way(X), wanted)
    np.testing.assert_array_equal(saturate.grad(lambda x: fn(x).sum())(X), 2 * X + 2)


@pytest.mark.parametrize(("boundary", "kernels"), [(False, 1), (True, 3)])
def test_nothing_fuses_across_a_boundary(boundary, kernels):
    inner = saturate.group(lambda x: np.sin(x) * 2, boundary=boundary)

    def fn(x):
        return inner(x + 1).sum()

    x, program = np.arange(1000.0), saturate.parse(str(saturate.trace(fn, "f64[1000]")))
    for fast in saturate.optimize(fn, fallback=False), saturate.optimize(program):
        assert len(fast.explain(x).to_dict()["kernels"]) == kernels
        np.testing.assert_allclose(fast(x), fn(x), rtol=1e-10)
    np.testing.assert_allclose(saturate.grad(fn)(x), 2 * np.cos(x + 1))
