"""Textbook formulas get the expert's algorithm, with NumPy's errors and NumPy's accuracy."""

import functools
import warnings

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view as windows
from numpy.linalg import LinAlgError, cholesky, det, eigh, inv, slogdet, solve, svd

import saturate
from saturate.ir.program import walk
from tests.search.searching import assert_close, best, normal, rules

N = 96


@functools.cache
def optimized(fn):
    return saturate.optimize(fn, fallback=False, dynamic=False, cache=False)


def calls(program):
    """The routines that run when no self-check fails."""
    ops = [x for op in program.ops if op.name != "redo" for x in walk(program.replace(ops=(op,)))]
    redone = {id(x) for op in ops if op.name == "redo" for x in op.regions[0].ops}
    made = (op for op in ops if op.definition.library and id(op) not in redone)
    return sorted(op.attrs.get("name", op.name) for op in made)


def square(n=N):
    return np.eye(n) + normal((n, n))[0] / (4 * n**0.5)


def definite(n=N):
    return square(n) @ square(n).T


def steps(a, u):
    for _ in range(40):
        u = solve(a, u)
    return u


def descent(a, b):
    x = np.zeros(a.shape[1])
    for _ in range(300):
        x = x - 1e-4 * (a.T @ (a @ x - b))
    return x


def by_key(x, keys):
    return np.array([x[keys == k].sum() for k in range(64)])


def blocks(a, b, x):
    return np.block([[a, np.zeros_like(a), a], [np.zeros_like(a), b, np.zeros_like(a)]]) @ x


def powers(p, v):
    m = p
    for _ in range(9):
        m = m @ p
    return v @ m


def tridiagonal(d, b):
    return solve(np.diag(d + 9) + np.diag(d[1:], 1) - 2 * np.diag(d[1:], -1), b)


def ridge(h, b):
    return solve(h.T @ h + 0.5 * np.eye(h.shape[1]), b)


(V, W, TALL, WIDE, LONG, M) = normal(N, 400, (400, 64), (8, 400), 20_000, (N, N))
KEYS = np.arange(20_000) * 7 % 70 - 3
SOLVE = ["triangular_solve"] * 2
FORMULAS = {
    "solve_for_inverse": (lambda a, b: inv(a) @ b, [square(), V], ["lu_factors", *SOLVE]),
    "solve_with_transpose": (
        lambda a, b: b @ inv(a) + solve(a, b) + det(a) + slogdet(a)[1],
        [square(), V],
        None,
    ),
    "solve_by_factors": (steps, [square(), V], ["lu_factors", *SOLVE]),
    "multiply_before_solve": (lambda a, m, v: solve(a, m) @ v, [square(), M, V], None),
    "solve_triangular": (
        lambda a, b: solve((low := cholesky(a)).T, solve(low, b)),
        [definite(), V],
        ["cholesky_factor", *SOLVE],
    ),
    "invert_triangular": (lambda a: inv(np.triu(a)), [square()], ["triangular_solve"]),
    "solve_diagonal": (lambda d, m: solve(np.diag(d), m), [V, M], []),
    "solve_banded": (tridiagonal, [W, W], ["band_solve"]),
    "solve_kronecker": (lambda a, y: solve(np.kron(a, a.T), y), [square(20), W], None),
    "solve_low_rank": (ridge, [WIDE / 20, W], None),
    "singular_values_alone": (lambda a: svd(a)[1], [TALL], ["svd"]),
    "eigenvalues_alone": (lambda a: eigh(a)[0], [definite()], ["eigvalsh_lo"]),
    "symmetric_product": (lambda x: x.T @ x, [np.tile(TALL, 4)], ["gram_matrix"]),
    "multiply_triangular": (lambda a: np.tril(a) @ a, [square(400)], ["triangular_product"]),
    "multiply_banded": (lambda d, b: np.diag(d[2:], -2) @ b, [W, TALL], []),
    "multiply_blocks": (blocks, [square(300), -square(300), np.tile(M, (10, 3))[:900]], []),
    "gather_after_contraction": (lambda i, b: np.eye(400)[i] @ b, [KEYS, TALL], []),
    "gather_before_contraction": (lambda a, i: (a @ a.T)[i, i + 1], [TALL, KEYS[:50]], []),
    "gather_for_one_hot": (lambda i, b: (i[:, None] == np.arange(400)) @ b, [KEYS, TALL], []),
    "sum_by_key": (by_key, [LONG, KEYS], []),
    "select_instead_of_sorting": (lambda x: np.sort(x)[::-1][:5], [LONG], ["selected_ranks"]),
    "count_by_sorting": (lambda x, k: (x > k[:, None]).sum(1), [LONG, LONG[:999]], None),
    "stop_at_first_true": (lambda x: (x > 2).reshape(4, -1).argmax(1), [LONG], None),
    "share_between_windows": (lambda x: windows(x, 203).max(1), [LONG], []),
    "sum_of_cosines": (lambda x: np.cos(x - x[:, None]).sum(0), [W], []),
    "squares_of_pairs": (lambda x, y: ((x[:, None] - y) ** 2).sum(1), [W + 1e9, LONG + 1e9], []),
    "squares_of_product": (lambda u: ((u.T @ u) ** 2).sum(), [WIDE], None),
    "factor_past_addend": (
        lambda a, b: b - a @ b + 3 * (a @ b.T),
        [square(500), square(500).T.copy()],
        [],
    ),
    "unroll_products": (powers, [square(200), W[:200]], []),
    "distribute": (descent, [np.tile(TALL, (9, 1)), np.tile(W, 9)], None),
    "high_power": (lambda x: x**11, [LONG], []),
}


@pytest.mark.parametrize("rule", FORMULAS)
def test_a_formula_gets_its_cheaper_form(rule):
    fn, args, routines = FORMULAS[rule]
    assert_close(optimized(fn)(*args), fn(*args))
    assert rule in optimized(fn).explain(*args).to_dict()["rules"]
    assert routines is None or calls(best(fn, *args)) == routines


def test_one_factorization_serves_every_use_of_a_matrix():
    fn, args, _ = FORMULAS["solve_with_transpose"]
    assert [x for x in calls(best(fn, *args)) if x != "triangular_solve"] == ["lu_factors"]


@pytest.mark.parametrize("rule", FORMULAS)
@pytest.mark.parametrize("flaw", [np.nan, np.inf])
def test_a_cheaper_form_misses_no_nan(rule, flaw):
    fn, args, _ = FORMULAS[rule]
    if rule.endswith("_alone") and flaw == np.inf:  # on which LAPACK need not end
        flaw = -np.nan
    for at in (at for at, x in enumerate(args) if x.dtype.kind == "f"):
        for place in 0, args[at].size // 3, -1:
            flawed = [x.copy() for x in args]
            flawed[at].flat[place] = flaw
            want, got = outcome(fn, *flawed), outcome(optimized(fn), *flawed)
            if isinstance(want, str):
                assert got == want
            else:
                np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))


def outcome(fn, *args):
    try:
        with np.errstate(all="ignore"):
            return fn(*args)
    except LinAlgError as error:
        return f"LinAlgError: {error}"


def exact_solve(a, b):
    """Elimination with pivots, in extended precision."""
    m = np.column_stack([a, b]).astype(np.longdouble)
    for k in range(len(a)):
        best = k + abs(m[k:, k]).argmax()
        m[[k, best]] = m[[best, k]]
        m[k] /= m[k, k]
        m -= np.outer(np.where(np.arange(len(a)) == k, 0, m[:, k]), m[k])
    return m[:, len(a) :].reshape(b.shape)


@st.composite
def hard_matrices(draw, symmetric=False):
    n = draw(st.sampled_from([3, 12, 100]))
    rng = np.random.default_rng(draw(st.integers(0, 1 << 30)))
    kind = draw(st.sampled_from(["graded", "graded", "indefinite", "ties", "singular", "nan"]))
    u, v = (np.linalg.qr(rng.normal(size=(n, n)))[0] for _ in range(2))
    values = np.logspace(0, -draw(st.integers(0, 16)), n)
    values[-1] *= -1 if kind == "indefinite" else 1
    a = (u * values) @ (u.T if symmetric or draw(st.booleans()) else v)
    if kind in ("ties", "singular"):
        a = rng.integers(-1, 2, (n, n - (kind == "singular"))).astype(float)
        a = a @ a.T if symmetric else np.column_stack([a, a])[:, :n]
    if kind == "nan":
        a[-1, 0] = np.nan
    return (a + a.T) / 2 if symmetric else a, rng.normal(size=n)


def assert_as_accurate(fn, exact, a, b):
    want, got = outcome(fn, a, b), outcome(optimized(fn), a, b)
    if isinstance(want, str) or isinstance(got, str) or not np.isfinite(want).all():
        np.testing.assert_array_equal(got, want)
        return
    with np.errstate(all="ignore"):
        true = exact(a, b)
    if not np.isfinite(true).all():  # it is singular, and the rounding of LAPACK hid that
        np.testing.assert_allclose(got, want, rtol=1e-12)
        return
    # One order of the operations may be lucky, so NumPy's error is its largest of several.
    errors = [abs(want - true).max()]
    for order in map(np.random.default_rng(0).permutation, [len(a)] * 6):
        if not isinstance(other := outcome(fn, a[order][:, order], b[order]), str):
            errors.append(abs(other - (true[order] if np.ndim(true) else true)).max())
    assert abs(got - true).max() <= 16 * max(errors) + 16 * np.finfo(float).eps * abs(true).max()


def by_inverse(a, b):
    return inv(a) @ b


def quadratic_form(a, b):
    return b @ inv(a) @ b


def by_cholesky(a, b):
    return solve((low := cholesky(a)).T, solve(low, b))


def plain_solve(a, b):
    return solve(a, b)


@given(hard_matrices(), st.sampled_from([plain_solve, by_inverse]))
def test_solves_with_hard_matrices(system, fn):
    assert_as_accurate(fn, exact_solve, *system)


@given(hard_matrices(symmetric=True))
def test_solves_with_hard_symmetric_matrices(system):
    assert_as_accurate(by_cholesky, exact_solve, *system)
    assert_as_accurate(plain_solve, exact_solve, *system)
    assert_as_accurate(quadratic_form, lambda a, b: b @ exact_solve(a, b), *system)


@pytest.mark.parametrize("shift", [1e-4, 1e-8, 1e-13, 0.0])
def test_a_small_ridge_keeps_the_residual_of_a_plain_solve(shift):
    def fn(h, shift, b):
        return solve(h.T @ h + shift * np.eye(400), b)

    args = WIDE, np.float64(shift), WIDE.T @ V[:8]
    assert "solve_low_rank" in rules(best(fn, *args))
    a, found = WIDE.T @ WIDE + shift * np.eye(400), optimized(fn)(*args)
    assert abs(a @ found - args[2]).max() < 1e-13 * abs(a).max() * abs(found).sum()


def test_a_call_whose_result_is_not_needed_still_raises():
    def unused(a, b):
        inv(a)
        return np.concatenate([inv(a + 1), a])[len(a) :] @ b

    for a in np.zeros((N, N)), np.eye(N) - np.eye(N)[0][:, None] * np.eye(N)[0] - 1:
        with pytest.raises(LinAlgError, match="Singular matrix"):
            optimized(unused)(a, V)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.int32])
def test_library_calls_need_no_python_and_give_numpys_bits(dtype):
    def everything(a):
        la, s = np.linalg, a @ a.conj().T
        found = [inv(s), solve(s, a), det(s), cholesky(s), *eigh(s), *svd(a), *la.qr(a.T)]
        found += [la.cond(a), la.matrix_rank(a), *la.lstsq(a.T, a[0])[::2], np.sort(a, 0)]
        return [*found, np.fft.fft2(a), np.fft.irfft(a, norm="ortho"), np.fft.hfft(a, 9, 0)]

    a = np.round(3 * normal((4, 7))[0]).astype(dtype)
    fast = saturate.optimize(everything, numerics="strict", fallback=False)
    for got, want in zip(fast(a), everything(a), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    assert not any(op.definition.host for op in walk(best(everything, a, numerics="strict")))


def test_a_failed_factorization_is_a_branch():
    def roots(stack):
        total, failures = np.zeros(stack.shape[1:]), 0
        for m in stack:
            try:
                low = cholesky(m @ m.T - np.eye(3) / 9)
            except LinAlgError:
                failures += 1
                continue
            total += low
        return total, failures

    (stack,) = normal((200, 3, 3))
    total, failures = optimized(roots)(stack)
    assert 20 < failures == roots(stack)[1] < 180
    assert_close(total, roots(stack)[0])
    assert optimized(roots).explain(stack).to_dict()["library_calls"][0]["native"]


def test_the_eigenvalues_of_a_real_matrix_are_real_only_if_numpys_are():
    fast = optimized(lambda a: np.linalg.eig(a))
    for a in np.array([[2.0, 1.0], [0.5, 3.0]]), np.array([[0.0, 1.0], [-1.0, 0.0]]):
        assert type(fast(a)) is type(np.linalg.eig(a))
        for got, want in zip(fast(a), np.linalg.eig(a), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


SCIPY = {
    "solve": lambda a, b: scipy.linalg.solve(a, b),
    "inv": lambda a, b: scipy.linalg.inv(a),
    "det": lambda a, b: scipy.linalg.det(a),
    "cholesky": lambda a, b: scipy.linalg.cholesky(a, lower=True),
    "triangular": lambda a, b: scipy.linalg.solve_triangular(a, b, trans="T", lower=True),
    "cho_solve": lambda a, b: scipy.linalg.cho_solve((a, False), b),
    "banded": lambda a, b: scipy.linalg.solve_banded((2, 0), a[:3] + 2 * np.eye(3, 1), b),
    "fft": lambda a, b: scipy.fft.irfft(scipy.fft.rfft2(a), axis=0),
}


@pytest.mark.parametrize("name", SCIPY)
def test_scipys_solvers_run_natively_and_keep_their_errors_and_warnings(name):
    def heard(fn, *args):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                found = fn(*args)
            except ValueError as error:
                found = repr(error)
        return found, [w.category for w in caught if w.category is scipy.linalg.LinAlgWarning]

    fn, a, b = SCIPY[name], definite(9), V[:9]
    assert all(call["native"] for call in optimized(fn).explain(a, b).to_dict()["library_calls"])
    graded, flawed = np.diag(np.logspace(0, -20, 9)), np.where(np.eye(9, k=1), np.nan, a)
    for matrix in a, -a, np.zeros((9, 9)), graded, flawed:
        (got, said), (want, warned) = heard(optimized(fn), matrix, b), heard(fn, matrix, b)
        assert said == warned and type(got) is type(want)
        if isinstance(want, str):
            assert got == want
        else:
            np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-14)
