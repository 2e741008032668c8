"""What the analysis says of a matrix's zeros is true, however the matrix was built."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import saturate
from saturate.search.egraphs.loading import Loaded, namer
from saturate.search.egraphs.terms import Terms

N = 6
I = np.arange(N)  # noqa: E741
LEAVES = [
    *("a", "np.eye(N, k={k})", "np.tri(N, k={k})", "np.diag(a[0, :4], 2)", "np.zeros((N, N))"),
    *("((np.arange(N)[:, None] - np.arange(N) < {k}) * 1.0)", "stored(a, {k})", "scattered(a)"),
    "np.array([[float(0 <= j - i - {k} < 2) for j in range(N)] for i in range(N)])",
]
STEPS = [
    *("np.tril({x}, {k})", "np.triu({x}, {k})", "{x}.T", "{x}[::-1, ::-1]", "{x}[::-1]"),
    *("({x} + {y})", "({x} * {y})", "({x} @ {y})", "({x} / {y})", "({x} * a[0, 0])", "({x} + 1)"),
    *("(-{x})", "np.tanh({x})", "np.exp({x})", "(3 * {x})", "np.where(a > 0, {x}, {y})"),
    "np.where(np.arange(N)[:, None] > np.arange(N) + {k}, {x}, {y})",
    "np.where(~np.tri(N, k={k}, dtype=bool) & np.tri(N, k=2, dtype=bool), {x}, 0)",
]


def stored(a, k):
    out = np.zeros_like(a)
    out[2:4, 2 + k : 4 + k] = a[:2, :2]
    return out


def scattered(a):
    out = np.zeros_like(a)
    out[np.arange(N - 1), np.arange(1, N)] = a[0, 1:]
    return out


def band_of(text):
    program = saturate.trace(eval(f"lambda a: {text}"), f"f64[{N},{N}]")
    loaded = Loaded(program, Terms(True), namer(program))
    return loaded.terms.nodes[loaded.outputs[0]].facts.band


def filled(forms, inner):
    return st.builds(str.format, st.sampled_from(forms), x=inner, y=inner, k=st.integers(-2, 2))


@settings(max_examples=150)
@given(
    st.recursive(filled(LEAVES, st.none()), lambda inner: filled(STEPS, inner), max_leaves=4),
    st.randoms(),
)
def test_outside_its_band_a_matrix_is_zero(text, chance):
    a = np.array([[chance.choice([1, -2, 3, 5, 0, np.inf, np.nan]) for _ in I] for _ in I], float)
    low, high, sure = band_of(text)
    with np.errstate(all="ignore"):
        outside = eval(text, globals(), {"a": a})[(I - I[:, None] < low) | (I - I[:, None] > high)]
    assert ((outside == 0) | (np.isnan(outside) & (not sure))).all()


@pytest.mark.parametrize(
    ("text", "band"),
    [
        ("np.tril(a).T", (0, np.inf, True)),
        ("np.diag(a[0]) + 2 * np.diag(a[0, 1:], -1)", (-1, 0, True)),
        ("np.tri(N) * a", (-np.inf, 0, False)),
        ("np.eye(N, k=1) @ np.triu(a)", (1, np.inf, False)),
        ("np.linalg.cholesky(a)", (-np.inf, 0, True)),
        ("scattered(a)", (1, 1, True)),
    ],
)
def test_common_spellings_are_known(text, band):
    assert band_of(text) == band
