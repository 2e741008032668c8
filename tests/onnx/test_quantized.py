"""Quantized models: exact integer results, through the products of bytes."""

import numpy as np
import onnx
import pytest

from saturate.compiler import compile_program, search
from saturate.ir.types import Type
from saturate.onnx import as_function
from saturate.target.host import host_machine
from tests.onnx.models import assert_same, expected, normal, optimized, parsed, single


def extreme(dtype, *shape):
    """Mostly the ends of the range, on which an instruction that saturates goes wrong."""
    info, rng = np.iinfo(dtype), np.random.default_rng(shape)
    return rng.choice(np.array([info.min, info.max, info.max, 1, 77], dtype), shape)


def ops_of(model, x):
    program = as_function(model).program([Type(x.dtype, x.shape)])[0]
    return [op.name for op in search(program).plan.program.ops]


@pytest.mark.parametrize(
    ("a", "b", "rows", "depth"), [("u1", "i1", 19, 70), ("i1", "i1", 1, 64), ("u1", "u1", 7, 33)]
)
def test_an_integer_product_is_exact(a, b, rows, depth):
    x, w, zeros = extreme(a, 1, rows, depth), extreme(b, depth, 37), extreme(b, 37)
    model = single("MatMulInteger", 17, x, w, np.array(5, a), zeros)
    np.testing.assert_array_equal(optimized(model)(x), (x - np.int32(5)) @ (np.int32(w) - zeros))


@pytest.mark.parametrize(("group", "stride"), [(1, 1), (2, 2)])
def test_an_integer_convolution_pads_with_its_zero_point(group, stride):
    x, w = extreme("u1", 1, 12, 7, 6), extreme("u1", 18, 12 // group, 3, 3)
    window = {"pads": [1, 0, 2, 1], "group": group, "strides": [stride, 1]}
    model = single("ConvInteger", 17, x, w, np.uint8(9), np.uint8(131), **window)
    assert_same(optimized(model)(x), expected(model, x))
    assert group > 1 or "contract_bytes" in ops_of(model, x)


def test_a_convolution_of_dequantized_operands_multiplies_their_bytes():
    x = extreme("u1", 1, 32, 9, 9)
    model = parsed(
        """g (uint8[1,32,9,9] x) => (float[1,9,9,256] y) {
            a = DequantizeLinear(x, scale, zero)
            b = DequantizeLinear <axis = 0> (w, scales)
            c = Conv <pads = [1, 1, 1, 1]> (a, b)
            y = Transpose <perm = [0, 2, 3, 1]> (c)
        }""",
        scale=np.float32(2**-8),
        zero=np.uint8(120),
        w=extreme("i1", 256, 32, 3, 3),
        scales=np.exp2(np.rint(normal(256)) - 8),
    )
    assert_same(optimized(model)(x), expected(model, x))
    assert "contract_bytes" in ops_of(model, x)


@pytest.mark.parametrize("huge", [1e38, np.inf])
def test_weights_that_overflow_when_dequantized_still_do(huge):
    x = extreme("u1", 40, 64)
    model = parsed(
        """g (uint8[40,64] x) => (float[40,32] y) {
            a = DequantizeLinear(x, scale)
            b = DequantizeLinear <axis = 1> (w, scales)
            y = MatMul(a, b)
        }""",
        scale=np.float32(2**-40),
        w=extreme("i1", 64, 32),
        scales=np.float32([huge] + [0.5] * 31),
    )
    y = optimized(model)(x)
    assert np.isnan(y[:, 0]).all() and np.isfinite(y[:, 1:]).all()


@pytest.mark.skipif("+avx2" not in host_machine().features, reason="it needs AVX2")
@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])
def test_processors_without_a_product_of_bytes_agree(cpu, monkeypatch):
    monkeypatch.setenv("SATURATE_CPU", cpu)
    x, w = extreme("u1", 9, 64), extreme("i1", 64, 40)
    got = optimized(single("MatMulInteger", 17, x, w))(x)
    np.testing.assert_array_equal(got, np.int32(x) @ np.int32(w))


@pytest.mark.parametrize("rows", [1, 7, 40])
@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_weights_of_16_bits_stay_small(kind, rows):
    x, w = np.rint(3 * normal(rows, 300)), np.rint(8 * normal(300, 277)) / 4
    model = parsed(
        f"""g (float[{rows},300] x) => (float[{rows},277] y) {{
            wide = Cast <to = 1> (w)
            y = MatMul(x, wide)
        }}"""
    )
    model.graph.initializer.append(onnx.helper.make_tensor("w", kind, w.shape, w.ravel()))
    fast = optimized(model)
    np.testing.assert_array_equal(fast(x), x @ w)
    constants = compile_program(fast.explain(x).program).binary.constants
    assert sum(c.array.nbytes for c in constants) < 0.6 * w.nbytes


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_makes_no_subnormal_number_that_its_formula_does_not(form):
    x = np.linspace(-20, 0, 999, dtype=np.float32)
    y = optimized(single("Gelu", 20, x, approximate=form))(x)
    assert not ((y != 0) & (abs(y) < np.finfo(y.dtype).tiny)).any()
