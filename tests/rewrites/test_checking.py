"""What `check_rule` says about wrong rules, and how `optimize` takes a user's own."""

import numpy as np
import pytest

import saturate
from saturate.rewrites.patterns import Constant, Matrix
from saturate.rewrites.rule import require, worthwhile


def complaint(rule, **options):
    with pytest.raises(saturate.Error) as caught:
        saturate.check_rule(rule, 30, **options)
    return str(caught.value)


def test_a_wrong_rule_gets_a_shrunk_counterexample():
    @saturate.rule("exact", lambda x: x - x)
    def vanishes(x):
        """x - x = 0"""
        require(x.dtype == np.float64 and x.shape == (3,))
        return 0

    text = complaint(vanishes)
    assert "rule vanishes (x - x = 0) breaks its class, exact" in text
    elements = text.partition("x = array([")[2].partition("]")[0].replace(" ", "").split(",")
    assert sorted(elements)[:2] == ["1.", "1."] and sorted(elements)[2] in ("inf", "nan")


def test_a_rule_that_only_loses_the_sign_of_zero_is_not_exact():
    @saturate.rule("exact", lambda x, y: -(x - y))
    def swapped(x, y):
        return y - x

    assert "-0." in complaint(swapped)


def test_matrices_do_not_commute():
    @saturate.rule("real", lambda a, b: a @ b)
    def commute(a: Matrix, b: Matrix):
        require(a.shape == b.shape)
        return b @ a

    assert "breaks its class" in complaint(commute, shrink=False)


@pytest.mark.parametrize(
    ("left", "right", "weakest_broken", "kept"),
    [
        (lambda x: np.log(np.exp(x)), lambda x: x, "rounds", "real"),
        (lambda x: np.exp(x) - 1, lambda x: np.expm1(x), "exact", "rounds"),
        (lambda x: x / 49, lambda x: x * (1 / 49), "exact", "rounds"),
    ],
)
def test_a_rule_is_held_to_the_class_that_it_claims(left, right, weakest_broken, kept):
    def guarded(x):
        require(x.dtype in (np.float32, np.float64))
        return right(x)

    assert "breaks" in complaint(saturate.rule(weakest_broken, left)(guarded), shrink=False)
    assert saturate.check_rule(saturate.rule(kept, left)(guarded), 20) == 20


def test_a_guard_that_nothing_satisfies_fails():
    @saturate.rule("exact", lambda x, c: x * c)
    def never(x, c: Constant):
        require(c == 12345)
        return x

    assert "nothing satisfied its guard" in complaint(never)


def test_soundness_may_not_rest_on_what_is_worthwhile():
    @saturate.rule("exact", lambda x, c: x * c)
    def misguarded(x, c: Constant):
        worthwhile(c == 1)
        return x

    assert "breaks its class" in complaint(misguarded, shrink=False)


def test_a_right_side_that_raises_is_reported_with_its_arguments():
    @saturate.rule("exact", lambda x: -x)
    def broken(x):
        return x.shape[7]

    assert "rule broken failed on x = " in complaint(broken)
    with pytest.raises(saturate.Error, match=r"rule broken failed on f64\[3\]"):
        saturate.optimize(lambda x: -x, rules=[broken], cache=False)(np.ones(3))


def test_bad_declarations_are_named():
    with pytest.raises(saturate.Error, match="class is one of"):
        saturate.rule("roughly", lambda x: x)
    with pytest.raises(saturate.Error, match="left side is a function"):
        saturate.rule("exact")
    with pytest.raises(saturate.Error, match="is not a rule"):
        saturate.check_rule(len)
    assert "right side lacks y" in complaint(saturate.rule("real", lambda x, y: x + y)(lambda x: x))


@saturate.rule("real", lambda x: np.sin(x) * np.sin(x) + np.cos(x) * np.cos(x))
def pythagoras(x):
    """sin(x)**2 + cos(x)**2 = 1"""
    require(x.dtype.kind == "f")
    return 1


@pytest.mark.parametrize(("numerics", "used"), [("fast", True), ("safe", False)])
def test_a_users_rule_applies_in_the_modes_of_its_class(numerics, used):
    def fn(x):
        return x * (np.cos(x) * np.cos(x) + np.sin(x) * np.sin(x))

    x = np.linspace(0, 9, 500, dtype=np.float32)
    fast = saturate.optimize(fn, numerics=numerics, rules=[pythagoras], fallback=False, cache=False)
    assert ("pythagoras" in fast.explain(x).to_dict()["rules"]) == used
    np.testing.assert_allclose(fast(x), x, rtol=0 if used else 1e-5)
