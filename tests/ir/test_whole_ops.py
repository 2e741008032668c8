"""Composite ops that stay whole, opaque ones, and other decompositions of built-in ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import saturate
from saturate import ops
from saturate.compiler import search
from saturate.ir.program import walk
from saturate.options import Options

X = np.linspace(-2, 2, 12).reshape(3, 4)


@saturate.composite
def twice_gelu(x):
    return ops.gelu(ops.gelu(x))


def network(x):
    for _ in range(50):
        x = ops.gelu(x) + 0.1
    return ops.softmax(twice_gelu(x))


def calls(program, *disabled):
    plan = search(program, Options(disabled=frozenset(disabled))).plan
    return [op.attrs["name"] for op in walk(plan.program) if op.name == "call_whole"]


def test_a_kept_op_stays_whole_through_its_text_and_the_search():
    program = saturate.trace(network, "f64[n,4]")
    kept = saturate.parse(str(saturate.decompose(program, blacklist=["gelu"]).program))
    assert calls(kept) == calls(program, "decompose_gelu") == ["gelu"] * 3
    assert calls(program) == calls(saturate.decompose(kept).program) == []
    assert_allclose(saturate.optimize(kept)(X), network(X), rtol=1e-13)


def test_a_disabled_decomposition_runs_the_reference():
    fast = saturate.optimize(lambda x: ops.softmax(x), disabled="decompose_softmax", fallback=False)
    assert_array_equal(fast(X), ops.softmax(X))
    assert "decompose_softmax" not in fast.explain(X).to_dict()["rules"]


@saturate.composite(types=lambda x, count: [((*x.shape[:-1], count), x.dtype), ((), int)])
def least(x, count: int):
    rows = [sorted(row)[:count] for row in x.tolist()]
    return np.array(rows), len(repr(rows))


@saturate.composite(types=lambda x, scale: x)
def cubed(x, scale):
    return np.reshape([scale * item**3 for item in x.ravel().tolist()], x.shape)


def test_an_opaque_op_runs_python_on_each_call():
    def fn(x, scale):
        return least(cubed(-x, scale), 2)[0] + 1

    fast, program = saturate.optimize(fn, fallback=False), saturate.trace(fn, "f64[n,4]", 1.0)
    lowered = saturate.parse(str(saturate.decompose(program).program))
    for x, scale in (X, 2.0), (X[:2], 3.0), (X[:1], 4.0):
        for way in fn, fast, saturate.parse(str(program)).run, lowered.run:
            assert_allclose(way(x, scale), np.sort(scale * -(x**3))[:, :2] + 1)


def test_an_opaque_op_has_the_gradient_that_it_is_given():
    with pytest.raises(saturate.UnsupportedError, match=r"test_whole_ops.py.*@least.gradient"):
        saturate.grad(lambda x: least(x, 1)[0].sum())(X)
    cubed.gradient(lambda g, result, x, scale: {"x": 3 * scale * x * x * g})
    fast = saturate.optimize(saturate.grad(lambda x: cubed(x, 2).sum()), fallback=False)
    assert_allclose(fast(X), 6 * X**2)


@pytest.mark.parametrize(
    ("types", "message"),
    [
        (lambda x: x, r"returned float64\[4\], but its type rule says f64\[3,4\]"),
        (lambda x: "f64[4]", "must return an argument"),
        (lambda x: ((-1,), float), "must return an argument"),
    ],
)
def test_a_wrong_type_rule_is_an_error(types, message):
    first_row = saturate.composite(lambda x: x[0], name="first_row", types=types)
    with pytest.raises(saturate.Error, match=message):
        saturate.optimize(lambda x: first_row(x) + 1, fallback=False)(X)


def test_the_search_weighs_another_decomposition_of_a_built_in_op():
    @saturate.rule("real", lambda x: ops.softsign(x))
    def dearer(x):
        """softsign(x) = x / exp(log1p(|x|))"""
        return x / np.exp(np.log1p(abs(x)))

    @saturate.rule("real", lambda x: ops.logcumsumexp(x, 0))
    def cheaper(x):
        """logcumsumexp(x) = log(cumsum(exp(x)))"""
        return np.log(np.cumsum(np.exp(x), 0))

    def fn(x):
        return ops.logcumsumexp(ops.softsign(x), 0)

    x, fast = X.repeat(50), saturate.optimize(fn, rules=[dearer, cheaper], numerics="fast")
    assert {"dearer", "cheaper"} & set(fast.explain(x).to_dict()["rules"]) == {"cheaper"}
    assert_allclose(fast(x), fn(x))
