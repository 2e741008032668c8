"""What each numerics mode may rewrite, and what it must leave alone."""

import numpy as np
import pytest

import saturate
from saturate.ir.value import as_value
from saturate.options import Options
from saturate.rewrites.algebra.registry import RULES
from saturate.search.algebra import rewrite
from tests.compiling import HOST, program_of
from tests.search.searching import normal, rewritten, rules

MODES = "strict", "safe", "fast"
ARGS = [abs(x) + 0.5 for x in normal((96, 96), (96, 96), (96,), dtype=np.float32)]
# A rule, a formula that it improves, and the first mode that allows it.
REWRITES = [
    ("divide_by_power_of_two", lambda a, b, v: a / 4, "strict"),
    ("view_through_contraction", lambda a, b, v: (a @ b)[0], "strict"),
    ("whole_power", lambda a, b, v: a**3, "safe"),
    ("reassociate", lambda a, b, v: a @ b @ v, "safe"),
    ("divide_by_scalar", lambda a, b, v: a / 3, "fast"),
    ("product_of_exps", lambda a, b, v: np.exp(a) * np.exp(b), "fast"),
    ("multiply_add", lambda a, b, v: a * b + a, "fast"),
]


@pytest.mark.parametrize("numerics", MODES)
@pytest.mark.parametrize(("name", "fn", "first"), REWRITES, ids=[row[0] for row in REWRITES])
def test_a_rewrite_starts_at_its_mode(name, fn, first, numerics):
    found = rewritten(fn, *ARGS, numerics=numerics)
    used = set().union(*map(rules, found.candidates))
    allowed = MODES.index(numerics) >= MODES.index(first)
    assert (name in used) == allowed
    if numerics == "strict":
        assert {RULES[x].numerics for x in used if x in RULES} <= {"exact"}
    np.testing.assert_allclose(found.candidates[0].run(*ARGS), fn(*ARGS), rtol=1e-5)


def delicate(x, y):
    t = x + y
    kahan = (t - x) - y
    return kahan, x * y + x, x / 3, x / y / y, x * 0.1 * 10, x + 0, x * 0, x - x, x + 1e8 - 1e8


@pytest.mark.parametrize("numerics", ["strict", "safe"])
def test_elementwise_arithmetic_keeps_numpys_bits(numerics):
    x, y = normal((200,), (200,), dtype=np.float32)
    x[:5] = -0.0, np.inf, np.nan, 1e-42, 3e38
    fast = saturate.optimize(delicate, numerics=numerics, fallback=False, cache=False)
    with np.errstate(all="ignore"):
        wanted = delicate(x, y)
    for got, want in zip(fast(x, y), wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_a_quotient_that_is_summed_and_also_returned_keeps_its_rounding():
    (x,) = normal((500,), dtype=np.float32)
    for program in rewritten(lambda x: (x / 3, (x * 1 / 3).sum()), x).candidates:
        np.testing.assert_array_equal(program.run(x)[0], x / 3)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: ((x - x.mean(0)) ** 2).mean(0),
        lambda x, w: (x - x.mean(0)).T @ (x - x.mean(0)),
        lambda x, w: (x - x[0]) @ w,
        lambda x, w: ((x[:, None] - x[None, :40]) ** 2).sum(-1),
    ],
    ids=["variance", "covariance", "centred projection", "distances"],
)
def test_a_difference_of_inputs_is_not_expanded(fn):
    x, w = normal((300, 24), (24,))
    want, x = fn(x, w), x + 1e9  # an expanded form would keep no digit
    for program in rewritten(fn, x, w).candidates:
        got = program.run(x, w)
        np.testing.assert_allclose(got, fn(x, w), rtol=0, atol=1e-10 * abs(want).max())


def test_a_reduction_over_repeats_allows_for_a_symbolic_size_of_zero():
    def largest(x, y):
        return np.broadcast_to(x, (y[y > 0].shape[0], 300)).max(0, initial=0)

    x = np.ones(300)
    for program in rewritten(largest, x, x).candidates:
        assert program.run(x, x).all() and not program.run(x, -x).any()


@pytest.mark.parametrize("numerics", MODES)
def test_constants_join_a_layers_weights_only_in_fast_mode(numerics):
    x, w, c, s = normal((200, 32), (32, 64), (64,), (64,), dtype=np.float32)

    def layer(x):
        return (x @ as_value(w) + as_value(c)) * as_value(s) + as_value(c)

    program = rewrite(program_of(layer, x), Options(numerics), HOST).candidates[0]
    assert ("scale_weights" in rules(program)) == (numerics == "fast")
    np.testing.assert_allclose(program.run(x), (x @ w + c) * s + c, rtol=0, atol=1e-4)


def test_a_bias_that_is_added_and_taken_away_still_rounds():
    x, w = normal((300, 32), (32, 48), dtype=np.float32)
    big = np.full(48, 1.5 * 2**23, np.float32) + np.arange(48, dtype=np.float32)

    def rounded(x):
        return x @ as_value(w) + as_value(big) - as_value(big)

    for program in rewrite(program_of(rounded, x), Options(), HOST).candidates:
        assert not (program.run(x) % 1).any()


def test_every_rule_that_reorders_is_checked():
    assert all(rule.checked for rule in RULES.values() if rule.numerics == "reorders")


def compiled(fn):
    return saturate.optimize(fn, fallback=False, cache=False)


@pytest.mark.parametrize("value", [49.0, 0.1])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x / x.max()).sum(),
        lambda x: (x / x[:, :1]).sum(1),
        lambda x: (x / np.sqrt(x[:, :1] ** 2)).sum(0),
        lambda x: (x * 0 + 49) / 49 @ np.ones(300),
    ],
    ids=["by a scalar", "by rows", "by roots", "by a constant"],
)
def test_a_quotient_under_a_sum_is_rounded_correctly(fn, value):
    x = np.full((400, 300), value)
    np.testing.assert_array_equal(compiled(fn)(x), fn(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_products_of_a_short_sum_are_rounded(dtype):
    def crossed(p, q):
        return (p * q).sum(1), (p[:, None] * q[None]).sum(-1)

    (p,) = normal((300, 2), dtype=dtype)
    q = np.stack([-p[:, 1], p[:, 0]], 1)
    rows, pairs = compiled(crossed)(p, q)
    assert not rows.any()
    np.testing.assert_array_equal(pairs, crossed(p, q)[1])


def test_memory_that_is_not_set_never_stands_for_a_zero():
    def stacked(x):
        zero = x - x
        both = np.stack([zero, x], -1)
        return both, both[0, 0, 0] > 0

    program = rewrite(program_of(stacked, np.ones((1, 1), np.uint8)), Options(), HOST)
    for candidate in program.candidates:
        names = [op.name for op in candidate.ops]
        assert "empty" not in names or names.count("update") == 2
