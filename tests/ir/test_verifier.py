import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import saturate
from saturate.ir import expr
from saturate.ir.builder import build
from saturate.ir.expr import Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.interpreter import concrete
from saturate.ir.passes import proof
from saturate.ir.passes.verifier import VerificationError, verify
from saturate.ir.text.parser import parse_type

INPUTS = "%x: f32[4], %v: f32[2,2], %s: f32[n], %i: i64[], %c: bool[]"
BIND = 'bind(%i, symbol=symbol k, error="IndexError", message="no")'


def parsed(body):
    return saturate.parse(
        f"saturate 1 symbol k(low=0, high=3) program f({INPUTS}) {{ {body} return }}"
    )


@pytest.mark.parametrize(
    "body, message",
    [
        ("%y = view(%x, map=[4] -> [$0 + 1])", "not provably inside"),
        ("%y = view(%s, map=[] -> [1])", "not provably inside"),
        ("%y = view(%x, map=[2] -> [axis(0, 1)])", "not an axis"),
        ("%y = view(%x, map=[] -> [k])", "k has no value"),
        ("%y = view(%s, map=[n - 2] -> [$0])", "may be negative"),
        ("%y = view(%x, map=[4] -> [floor($0, n - 3)])", "divisor"),
        ("%y = view(%x, map=3)", "must be of the kind IndexMap"),
        ("%y = update(%x, %v, map=[2,2] -> [$0 + $1])", "twice"),
        ("%y = empty(type=f32[4611686018427387904])", "too large"),
        (f"{BIND} {BIND}", "bound twice"),
        ("%y = negative(%x) write_back(%y, %x)", "write_back takes an input"),
        ("group(%x) region g(%a: f32[4]) { write_back(%a, %a) return }", "outside any region"),
        ("%y = add(%x, %i)", "does not take"),
        ("%y = fma(%x)", "fma of float32"),
        ("%t = tuple_combine(%x) %y = negative(%t)", "negative"),
        ("%y = swiglu(%s)", "needs `assume"),
    ],
)
def test_unsound_programs_are_refused(body, message):
    with pytest.raises(saturate.Error, match=message):
        parsed(body)


@pytest.mark.parametrize(
    "body",
    [
        "assume n >= 2  %y = view(%s, map=[n - 2] -> [$0 + 2])",
        f"{BIND} %y = view(%x, map=[] -> [k])",
        "%y = update(%x, %v, map=[2,2] -> [3 - 2*$1 - $0])",
        "%y = update(%x, %x, map=[4] -> [3*$0 - 4*floor(3*$0, 4)])",
    ],
)
def test_sound_programs_are_accepted(body):
    assert parsed(body).ops[-1].name in ("view", "update")


def test_ops_must_come_after_their_operands():
    program = build(lambda x: -(x * x), parse_type("f32[2]"))
    with pytest.raises(VerificationError, match="not defined"):
        verify(program.replace(ops=program.ops[::-1]))


N, M = Symbol("n", 0), Symbol("m", 0)
small = st.integers(-3, 3)
linear = st.builds(lambda a, b, c: a * N.expr + b * M.expr + c, small, small, small)


@settings(max_examples=12 * settings().max_examples)
@given(st.lists(linear | st.just(-(N.expr % 2)), max_size=3), st.booleans(), linear)
def test_what_is_proved_is_true(assumed, equation, claim):
    assumed += [-fact for fact in assumed[:equation]]
    if proof.KnownBounds(assumed).prove(claim):
        for n, m in itertools.product(range(9), repeat=2):
            *facts, value = (expr.substitute(e, {N: n, M: m}) for e in (*assumed, claim))
            assert value >= 0 or min(facts, default=0) < 0


@settings(max_examples=8 * settings().max_examples)
@given(st.lists(st.tuples(small, small, small, st.integers(1, 3)), min_size=1, max_size=2))
def test_maps_shown_one_to_one_are(rows):
    shape = (N.expr, 3)
    i, j = axes(shape)
    map = IndexMap(shape, tuple((a * i + b * j + c * N.expr * j) // k for a, b, c, k in rows))
    if proof.one_to_one(map, (100,) * len(rows), proof.KnownBounds(())):
        for n in range(1, 5):
            fixed = concrete(map, {N: n})
            assert len({fixed.at(point) for point in np.ndindex(n, 3)}) == 3 * n


def test_an_assumption_counts_whatever_factor_it_is_stated_with():
    text = """saturate 2
    symbol n(low=1, high=none, hint=4)
    symbol s(low=1, high=none, hint=9)
    program f(%n: f64[3,n], %s: bool[0,s], %x: f64[2*s + n]) {
      assume 8*s - 8*n + SLACK >= 0
      %y: f64[2*s + n] = update(%x, %n, map=[3,n] -> [$0*s + $1])
      return %y
    }"""
    saturate.parse(text.replace("SLACK", "7"))
    with pytest.raises(saturate.Error, match="may reach an element twice"):
        saturate.parse(text.replace("SLACK", "8"))
