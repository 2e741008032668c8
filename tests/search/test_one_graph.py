"""Algebra and fusion feed each other, and a user can ask about any rule or switch it off."""

import dataclasses

import numpy as np
import pytest

import saturate
from saturate import ops
from saturate.rewrites.patterns import Matrix, Vector
from saturate.rewrites.rule import require
from tests.compiling import HOST
from tests.search.searching import assert_close, normal

LARGE, V = "f64[6000,6000]", np.arange(6000.0)


def data(fn, *args, **options):
    return saturate.optimize(fn, **options).explain(*args).to_dict()


def moments(a):
    return a.mean(0), a.var(0)


def log_sum_exp(a):
    return a.max() + np.log(np.exp(a - a.max()).sum())


@pytest.mark.parametrize(
    "fn", [moments, log_sum_exp, lambda a: (V @ a, a @ V), lambda a: (a @ V) @ a]
)
def test_a_large_matrix_is_read_once(fn):
    assert data(fn, LARGE)["after"]["bytes"] < 1.1 * 8 * 6000**2


def test_the_best_plan_has_a_form_that_is_dearer_unless_it_is_fused():
    with_rule, without = (
        data(moments, LARGE, disabled=x) for x in ([], ["squares_around_a_sample"])
    )
    assert with_rule["after"]["flops"] > without["after"]["flops"]
    assert with_rule["after"]["seconds"] < without["after"]["seconds"]
    assert (
        "squares_around_a_sample" not in data(moments, LARGE, disabled=["merge_siblings"])["rules"]
    )


@pytest.mark.parametrize("kind", ["offset", "constant", "misleading", "nan"])
def test_one_pass_is_as_accurate_as_two(kind, monkeypatch):
    small_cache = dataclasses.replace(HOST, l2=1 << 18, l3=1 << 20, memory_bandwidth=1.0)
    monkeypatch.setattr("saturate.compiler.host_machine", lambda threads: small_cache)
    (a,) = normal((4001, 300))
    if kind == "misleading":  # at the rows that are sampled
        a[:: 4000 // 31] += 1e9
    a = {"offset": a + 1e9, "constant": a * 0 + 0.1, "nan": np.where(a > 4, np.nan, a)}.get(kind, a)
    assert "squares_around_a_sample" in data(moments, a)["rules"]
    wide = a.astype(np.longdouble)
    for fn in moments, log_sum_exp:
        got, want, true = (np.array(x) for x in (saturate.optimize(fn)(a), fn(a), fn(wide)))
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        errors = [np.nan_to_num(abs(x - true)).max(-1 if true.ndim else None) for x in (got, want)]
        assert (errors[0] <= 4 * errors[1] + 1e-15 * np.nan_to_num(abs(true)).max()).all()


def test_one_fusion_rule_needs_the_result_of_another():
    def softmax(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    assert "stage_elementwise" in data(softmax, "f32[4096,512]")["rules"]
    for first in "element_of_map", "tile_of_elements":
        assert "stage_elementwise" not in data(softmax, "f32[4096,512]", disabled=[first])["rules"]


def test_a_report_says_why_a_rule_is_not_used():
    def chain(a, b, c):
        return a @ b @ c / 3

    report = saturate.optimize(chain, disabled=["factor"]).explain("f64[9,99]", *["f64[99,99]"] * 2)
    reasons = {
        "reassociate": "cost",
        "divide_by_power_of_two": "guard",
        "solve_for_inverse": "no match",
        "divide_by_scalar": "numerics",
        "factor": "disabled",
    }
    assert {name: report.why_not(name).partition(":")[0] for name in reasons} == reasons
    with pytest.raises(ValueError, match="did you mean 'reassociate'"):
        saturate.optimize(chain, disabled=["reasociate"])(*normal((2, 2), (2, 2), (2, 2)))


def test_any_prefix_of_a_derivation_runs():
    (x,) = normal((64, 48))
    report = saturate.optimize(lambda x: ops.softmax(np.tanh(x) * 2)).explain(x)
    (log,) = report.logs
    for k in range(len(log) + 1):
        assert_close(report.run(log[:k], x)[0], ops.softmax(np.tanh(x) * 2))


def test_a_rule_may_match_a_composite_one_of_several_results_or_the_bounds_of_a_slice():
    @saturate.rule("real", lambda x: np.log(ops.softmax(x)))
    def whole(x: Matrix):
        """log(softmax(x)) = x - log(sum(exp(x)))"""
        return x - np.log(np.exp(x).sum(-1, keepdims=True))

    @saturate.rule("real", lambda a: np.linalg.eigh(a)[0].sum())
    def second(a: Matrix):
        """sum(eigenvalues(A)) = trace(A)"""
        return np.trace(a)

    @saturate.rule("exact", lambda x, n: np.cumsum(x)[:n])
    def bounds(x: Vector, n: int):
        """cumsum(x)[:n] = cumsum(x[:n])"""
        require(n > 0)
        return np.cumsum(x[:n])

    def fn(a, v):
        return np.log(ops.softmax(a)), np.linalg.eigh(a)[0].sum(), np.cumsum(v)[:7]

    a, v = normal((200, 200), 50_000)
    fast = saturate.optimize(fn, numerics="fast", rules=[whole, second, bounds], fallback=False)
    assert {"whole", "second", "bounds"} <= set(fast.explain(a, v).to_dict()["rules"])
    for got, want in zip(fast(a, v), fn(a, v), strict=True):
        assert_close(got, want)
