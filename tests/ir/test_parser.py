import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import saturate
from saturate.ir.builder import build
from saturate.ir.expr import Symbol, floor_div, minimum
from saturate.ir.index import IndexMap
from saturate.ir.text.parser import parse_type
from saturate.ir.text.tokens import ParseError, Tokens
from saturate.ir.types import DTYPES, F32, Tensor, Type
from saturate.ir.value import as_value
from tests.programs import random_program

SAMPLE = (Path(__file__).parent / "samples" / "version1.sat").read_text()
N = Symbol("n", 1).expr


@saturate.composite
def tagged(x, tag=None):
    return x


def test_the_frozen_sample_still_runs():
    program = saturate.parse(SAMPLE)
    mixed, table, special = program.run(np.float32([[1, 2], [3, 4], [5, 6]]), np.int64(2))
    assert mixed.tolist() == [12, 8]
    assert table.tolist() == [1, 2, 3]
    assert special.view(np.uint32).tolist() == [0x80000000, 0x7F800000, 0x7FC00001]
    assert "parameter @w: f32[2] = {9.5, 11.0}" in str(program)
    assert saturate.parse(str(program)) == program


def test_the_frozen_sample_of_version_2_still_runs():
    program = saturate.load(Path(__file__).parent / "samples" / "version2.sat")
    x = np.float32([4, 5, 6])
    assert program.run(x, np.int64(2), np.int64(1)) == 6
    with pytest.raises(saturate.UnsupportedError):
        saturate.optimize(program)(x, 2, 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \t\n\n").replace(", ", " ,\u00a0").rstrip(),
        lambda text: re.sub(
            r"\b(saturate|program|f32|view|return|true)\b", lambda m: m[0].upper(), text
        ),
    ],
)
def test_files_as_people_save_them(change):
    assert saturate.parse(change(SAMPLE)) == saturate.parse(SAMPLE)


dtypes = st.sampled_from(list(DTYPES.values()))
attributes = st.recursive(
    st.one_of(
        st.sampled_from(
            [None, True, False, ..., N, -2 * N * N + 1, floor_div(N, 3), minimum(N, 4)]
        ),
        st.sampled_from([Type(F32, (N, 2)), IndexMap.reshape((2, 3), (3, 2)), N.atoms()[0]]),
        st.integers(-(2**63), 2**64 - 1),
        st.floats(),
        st.complex_numbers(),
        st.text(),
        dtypes,
        arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0)).map(Tensor),
    ),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=6,
)


@settings(max_examples=8 * settings().max_examples)
@given(attributes)
def test_every_kind_of_attribute_comes_back(tag):
    program = build(lambda x: tagged(x, tag), Type(F32, (N,)))
    assert saturate.parse(str(program)) == program


@given(st.binary(min_size=16, max_size=16), st.sampled_from(["f2", "f4", "f8", "c8", "c16"]))
def test_floats_keep_their_bits(raw, dtype):
    program = build(lambda: as_value(np.frombuffer(raw, dtype)))
    assert saturate.parse(str(program)).run().tobytes() == raw


@given(st.text(), st.text())
def test_any_name_stays_a_name(first, second):
    sizes = (Symbol(first).expr, Symbol(second, 2).expr, Symbol("floor").expr)
    program = build(lambda x, y: x + y, *[Type(F32, sizes)] * 2, name=second)
    for var in program.inputs:
        var.name = first
    parsed = saturate.parse(str(program))
    assert parsed == program
    assert [parsed.name, *(var.name for var in parsed.inputs)] == [second, first, first]


def test_types_defaults_and_symbols_may_be_left_out():
    program = saturate.parse("saturate 1 program f(%x: f32[n]) { %y = softmax(%x) return %y }")
    assert program == build(saturate.ops.softmax, Type(F32, (N,)))


@pytest.mark.parametrize(
    "body, column, message",
    [
        ("%y = sofmax(%x)", 6, "did you mean 'softmax'"),
        ("%y = add(%x, %z)", 14, "%z is not defined"),
        ("%x = add(%x, %x)", 1, "defined twice"),
        ("%y: f32[4 = add(%x, %x)", 11, "expected ',' or ']'"),
        ("%y: f32[5] = add(%x, %x)", 14, r"gives f32\[4\], not f32\[5\]"),
        ("%y = softmax(%x, axes=0)", 13, "axes is not an argument"),
        ("%y = constant(value=u8[]{256})", 26, "does not fit"),
        ("%y = constant(value=f32[2]{1})", 27, "has 2 elements, not 1"),
        ('%y = reduce(%x, combine="add)', 25, "string has no end"),
        ("%y = tagged(%x, tag=" + "(" * 10_000, 83, "nest at most"),
        ("%y = tagged(%x, tag=" + "9" * 10_000, 21, "at most 400 digits"),
    ],
    ids=lambda x: str(x)[:20],
)
def test_errors_give_line_and_column(body, column, message):
    with pytest.raises(ParseError, match=message) as caught:
        saturate.parse(f"saturate 1\nprogram f(%x: f32[4]) {{\n{body}\nreturn }}")
    assert (caught.value.line, caught.value.column) == (3, column)


def test_a_newer_version_is_refused():
    with pytest.raises(ParseError, match="version 99"):
        saturate.parse(SAMPLE.replace("saturate 1", "saturate 99"))


def test_expressions_cannot_grow_exponentially():
    with pytest.raises(ParseError, match="too large"):
        parse_type("f32[" + "*".join(f"(a{i} + b{i})" for i in range(60)) + "]")
    chain = "".join(f"symbol s{i + 1}(low=s{i}, high=s{i})\n" for i in range(60))
    with pytest.raises(ParseError, match="too large"):
        saturate.parse(f"saturate 1\n{chain}program f() {{ return }}")


def test_parse_type():
    assert parse_type(" F32[ n, 512 ]") == Type(F32, (N, 512))
    for text in "float[2]", "f32[2] x", "f32[-1]", "f32", "":
        with pytest.raises(ParseError, match="line 1, column"):
            parse_type(text)


TOKENS = [token.text for token in Tokens(SAMPLE, None).all]
replacements = st.sampled_from(sorted({*TOKENS, "-", "*", "1.5", "99", "floor", "weak"}))
edits = st.tuples(
    st.integers(0, len(TOKENS)), st.integers(0, 2), replacements | st.text(max_size=2)
)


@settings(max_examples=12 * settings().max_examples)
@given(st.lists(edits, min_size=1, max_size=3))
def test_damaged_text_is_refused_or_is_a_sound_program(changes):
    tokens = list(TOKENS)
    for at, count, text in changes:
        tokens[at : at + count] = [text]
    with contextlib.suppress(ParseError):
        program = saturate.parse(" ".join(tokens))
        assert str(saturate.parse(str(program))) == str(program)


@pytest.mark.parametrize("symbolic", [False, True])
@given(st.integers(0, 10**6))
def test_random_programs_come_back(symbolic, seed):
    program, _ = random_program(seed, symbolic=symbolic, regions=True)
    assert saturate.parse(str(program)) == program
