import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saturate.ir import primitives
from saturate.ir.builder import build
from saturate.ir.expr import Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import Type
from saturate.ir.value import as_value
from saturate.lower.program.entry import lower_plan
from saturate.search.fusion.planner import best_plan
from tests.compiling import HOST, MACHINES, WIDE, assert_runs_as_interpreted, binary_of, program_of
from tests.guarded import run_guarded

SIZES = st.sampled_from([4, 6, 7, 11, 16, 17, 31, 48, 70, 131])
DTYPES = st.sampled_from(["f4", "f8", "i4", "i8"])
LAYOUTS = {
    "plain": (lambda m, n: (m, n), lambda x: x),
    "transposed": (lambda m, n: (n, m), lambda x: x.T),
    "strided": (lambda m, n: (m, 2 * n), lambda x: x[::-1, ::2]),
    "prologue": (lambda m, n: (m, n), lambda x: np.maximum(x, 0) + 1),
    "transposed prologue": (lambda m, n: (n, m), lambda x: (x + x).T),
}
LAYOUT = st.sampled_from(list(LAYOUTS))


def integers(shape, dtype):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("machine", MACHINES, ids=["host", "cramped", "wide", "narrow"])
@given(m=SIZES, k=SIZES, n=SIZES, dtype=DTYPES, left=LAYOUT, right=LAYOUT, constant=st.booleans())
def test_any_layout_and_size_stays_in_bounds(machine, m, k, n, dtype, left, right, constant):
    (shape_a, f), (shape_b, g) = LAYOUTS[left], LAYOUTS[right]
    a, b = integers(shape_a(m, k), dtype), integers(shape_b(k, n), dtype)
    program = program_of(lambda x, y: f(x) @ g(as_value(b) if constant else y), a, b)
    np.testing.assert_array_equal(run_guarded(binary_of(program, machine), a, b)[0], f(a) @ g(b))


@pytest.mark.parametrize("rows", [7, 8, 9, 13, 14, 15, 49])
@pytest.mark.parametrize("left", ["plain", "prologue"])
def test_the_last_strips_share_a_short_remainder(rows, left):
    f = LAYOUTS[left][1]
    a, b = integers((rows, 300), "f4"), integers((300, 530), "f4")
    binary = binary_of(program_of(lambda x, y: f(x) @ y, a, b), HOST)
    np.testing.assert_array_equal(run_guarded(binary, a, b)[0], f(a) @ b)


@pytest.mark.parametrize("machine", MACHINES[:3], ids=["host", "cramped", "wide"])
@pytest.mark.parametrize("spec", ["ik,kj->ij", "ki,jk->ij"])
def test_one_binary_serves_every_size(machine, spec):
    sizes = {label: Symbol(label, 0, None, 60).expr for label in "ijk"}
    labels = spec.split("->")[0].split(",")
    types = [Type(np.dtype("f4"), tuple(map(sizes.get, part))) for part in labels]
    binary = binary_of(build(lambda a, b: primitives.contract(a, b, spec), *types), machine)
    for extents in (1, 1, 1), (5, 0, 3), (7, 9, 0), (13, 33, 300), (64, 150, 17), (101, 8, 64):
        n = dict(zip("ijk", extents, strict=True))
        a, b = (integers(tuple(map(n.get, part)), "f4") for part in labels)
        np.testing.assert_array_equal(run_guarded(binary, a, b)[0], np.einsum(spec, a, b))


@pytest.mark.parametrize("machine", MACHINES[:3], ids=["host", "cramped", "wide"])
@pytest.mark.parametrize("channels, step", [(3, 2), (24, 1), (130, 1)])
def test_a_convolution_is_a_product_over_a_window(machine, channels, step):
    x, w = integers((2, 9, 11, channels), "f4"), integers((3, 3, channels, 21), "f4")

    def convolve(x):
        shape = (2, 9 // step, 11 // step, 3, 3, channels)
        n, i, j, p, q, c = axes(shape)
        window = primitives.pad(x, IndexMap(shape, (n, step * i + p - 1, step * j + q - 1, c)))
        return np.maximum(primitives.contract(window, as_value(w), "nijpqc,pqco->nijo"), 0)

    assert_runs_as_interpreted(program_of(convolve, x), [x], machine)


def test_a_constant_operand_is_packed_ahead_and_held_once():
    a, b = integers((40, 64), "f4"), integers((64, 128), "f4")
    (packed,) = binary_of(program_of(lambda a: a @ as_value(b), a), HOST).binary.constants
    assert packed.array.size == b.size and packed.array.shape != b.shape


def test_a_load_that_padding_hides_reads_only_zeros():
    """Packing float32 panels from strided float64 makes loads longer than a register."""
    a, b = integers((40, 33), "f4"), integers((30, 64 * 9), "f8")

    def padded_product(a, b):
        k, j = axes((33, 64))
        return a @ primitives.pad(b, IndexMap((33, 64), (k - 1, 9 * j))).astype(np.float32)

    program = program_of(padded_product, a, b)
    staging = {"stage_view", "stage_elementwise"}
    text = lower_plan(best_plan([program], WIDE, staging), WIDE).text
    loads = re.findall(
        r"(%v\d+) = select .* @zeros(\d+)\n.* = load <(\d+) x double>, ptr \1,", text
    )
    assert all(8 * int(count) <= int(zeros) for _, zeros, count in loads)
    assert 8 * max(int(count) for *_, count in loads) > WIDE.vector_bytes
    assert_runs_as_interpreted(program, [a, b], WIDE, staging)


def test_equal_layers_share_their_code_and_keep_their_own_weights():
    rng = np.random.default_rng(0)
    x, *weights = rng.integers(-1, 2, (7, 40, 40)).astype(np.float32)

    def layers(count):
        def run(x):
            for w in weights[:count]:
                x = np.clip(x @ w, -3, 3)
            return x

        return program_of(run, x)

    assert_runs_as_interpreted(layers(6), [x])
    short, long = (len(binary_of(layers(n)).binary.code) for n in (3, 6))
    assert long < 1.2 * short
