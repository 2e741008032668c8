"""A search says why it stopped, and its program is right wherever that was."""

import numpy as np
import pytest

import saturate
from saturate.search.egraphs import saturation
from saturate.search.egraphs.session import EGraph
from tests.search.searching import assert_close, normal, products, rewritten

ARGS = normal(*[(128, 128)] * 5, (128,))


def chain(a, b, c, d, e, v):
    return a @ b @ c @ d @ e @ v


@pytest.mark.parametrize(
    ("budget", "reason"),
    [
        (None, "saturated"),
        (0, "node limit"),
        (7, "node limit"),
        ({"iterations": 0}, "iteration limit"),
        ({"iterations": 1}, "iteration limit"),
        ({"seconds": 0}, "time limit"),
    ],
)
def test_a_limit_is_named_and_leaves_a_right_program(budget, reason):
    fast = saturate.optimize(chain, budget=budget, fallback=False, cache=False)
    assert fast.explain(*ARGS).to_dict()["search"]["stop_reason"] == reason
    for program in rewritten(chain, *ARGS, budget=budget).candidates:
        assert products(program) <= 4 * 128**3 + 128**2
        assert_close(program.run(*ARGS), chain(*ARGS))


def test_a_search_that_is_cut_short_has_improved_every_layer():
    def layers(v, *matrices):
        for a, b in zip(matrices[::2], matrices[1::2], strict=True):
            v = np.tanh(a @ b @ v)
        return v

    found = rewritten(layers, "f64[256]", *["f64[256,256]"] * 24, budget={"iterations": 1})
    assert found.stop_reason == "iteration limit"
    assert products(found.candidates[0]) == 24 * 256**2


def test_rules_that_never_saturate_stop_at_the_node_limit():
    @saturate.rule("real", lambda x: np.sin(x))
    def shifted(x):
        return np.sin(x + 2 * np.pi)

    x = np.linspace(0, 1, 9)
    found = rewritten(lambda x: np.sin(x), x, numerics="fast", rules=(shifted,), budget=30)
    assert found.stop_reason == "node limit" and found.enodes < 40
    np.testing.assert_array_equal(found.candidates[0].run(x), np.sin(x))


@pytest.mark.parametrize("budget", [-1, 2.5, "many", {"nodes": 3}, {"seconds": float("nan")}])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(saturate.Error, match="budget"):
        saturate.optimize(chain, budget=budget, cache=False)(*ARGS)


@pytest.mark.parametrize(
    "commands",
    [
        ["(unbalanced"],
        ["(run no_such_ruleset 1)"],
        # A scheduler ends with its schedule, and egglog's Rust panics on a later use.
        ["(ruleset r)", "(run-schedule (let-scheduler s (back-off)))"]
        + ["(run-schedule (run-with s r))"],
    ],
)
def test_egglogs_errors_and_panics_become_ours(commands):
    with pytest.raises(saturate.Error, match="the search failed in egglog"), EGraph() as egraph:
        egraph.run(*commands)


def test_a_failure_in_egglog_does_not_reach_a_caller_raw_or_spoil_the_next_search(monkeypatch):
    fast = saturate.optimize(lambda x: x * 1 + 2, fallback=False, cache=False)
    with monkeypatch.context() as patch:
        patch.setattr(saturation, "PRELUDE", ("(sort T)",))
        with pytest.raises(saturate.Error, match="the search failed in egglog"):
            fast(np.ones(3))
    np.testing.assert_array_equal(fast(np.ones(3)), [3, 3, 3])
