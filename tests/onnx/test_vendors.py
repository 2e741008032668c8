"""ONNX Runtime's own operators, held against it."""

import numpy as np
import onnx
import pytest

import saturate
from saturate.compiler import compile_program
from saturate.ir.types import Type
from saturate.onnx import ModelError, as_function
from tests.onnx.models import assert_compiles, assert_interprets, normal, optimized, single

X, SCALE = normal(2, 3, 32), np.float32(0.03)
FEATURES = normal(3, 32)


def microsoft(op, x, *weights, **attributes):
    return single(op, 1, x, *weights, domain="com.microsoft", **attributes)


def integers(*shape, dtype=np.uint8, high=None):
    low, top = np.iinfo(dtype).min, np.iinfo(dtype).max
    bounds = (0, high) if high else (low // 2, top // 2) if low else (0, top + 1)
    return np.random.default_rng(shape).integers(*bounds, shape, dtype)


def case(op, x, *weights, **attributes):
    return pytest.param(microsoft(op, x, *weights, **attributes), x, id=op)


IDS, BYTES, ZERO = integers(2, 3, dtype=np.int32, high=2), integers(2, 3, 4, 6), np.uint8(120)
WEIGHT, PROJECTION = integers(32, 96, dtype=np.int8), (normal(32, 96) / 5, normal(96))
FLAGS, ANGLES = np.int32([[1, 1, 0], [0, 1, 1]]), (normal(9, 8), normal(9, 8)[::-1])
QUANTA, CACHE = (SCALE, ZERO), (normal(2, 2, 4, 16), normal(2, 2, 4, 16)[::-1])
TABLES = normal(2, 32), normal(5, 32), normal(2, 32) + 1
CASES = [
    case("BiasGelu", X, FEATURES[0]),
    case("FastGelu", X, FEATURES[0]),
    case("QuickGelu", X, alpha=1.5),
    case("SkipLayerNormalization", X, X[::-1], *FEATURES),
    case("SkipSimplifiedLayerNormalization", X, X[::-1], *FEATURES[:2]),
    pytest.param(single("SimplifiedLayerNormalization", 17, X, FEATURES[0]), X),
    pytest.param(single("LayerNormalization", 11, X, *FEATURES[:2]), X),
    case("EmbedLayerNormalization", IDS, IDS[::-1], *TABLES, *FEATURES[:2], FLAGS, outputs=3),
    case("FusedMatMul", X, normal(5, 2, 32), alpha=0.5, transB=1, transBatchB=1),
    case("FusedGemm", X[0], FEATURES, transB=1, activation="LeakyRelu", activation_alpha=0.2),
    case("FusedConv", X, normal(4, 3, 2), activation="Clip", activation_params=[0.0, 1.0]),
    *(
        case("Attention", X, *PROJECTION, mask, num_heads=2)
        for mask in (
            None,
            np.int32([2, 3]),
            np.int32([3, 2, 1, 0]),
            FLAGS,
            FLAGS[:, None].repeat(3, 1),
        )
    ),
    case(
        "Attention", X, *PROJECTION, None, np.stack(CACHE), num_heads=2, unidirectional=1, outputs=2
    ),
    case(
        "Attention",
        X,
        *PROJECTION,
        None,
        None,
        normal(1, 2, 3, 3),
        num_heads=2,
        scale=0.5,
        qkv_hidden_sizes=[24, 24, 48],
    ),
    case("MultiHeadAttention", X, X[::-1], X + 1, normal(96), FLAGS, num_heads=2),
    case("MultiHeadAttention", X, *CACHE, num_heads=2),
    case(
        "MultiHeadAttention",
        X,
        X,
        X,
        None,
        None,
        None,
        *CACHE,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case("RotaryEmbedding", X, np.int64([4]), *ANGLES),
    case("RotaryEmbedding", X, np.int64(IDS), *ANGLES, interleaved=1),
    case("RotaryEmbedding", X, np.int64(IDS), *ANGLES, num_heads=1, rotary_embedding_dim=16),
    case("MatMulNBits", X, integers(5, 2, 8), normal(10), K=32, N=5, block_size=16),
    case(
        "MatMulNBits",
        X,
        integers(5, 2, 16),
        normal(5, 2),
        integers(5, 2),
        K=32,
        N=5,
        block_size=16,
        bits=8,
    ),
    case(
        "MatMulNBits",
        normal(3, 40),
        integers(5, 3, 8),
        normal(15),
        integers(10),
        None,
        normal(5),
        K=40,
        N=5,
        block_size=16,
    ),
    case("GatherBlockQuantized", integers(2, 24), IDS, normal(2, 3), integers(2, 2), block_size=16),
    case("DynamicQuantizeMatMul", X, WEIGHT, normal(96) / 99, None, normal(96)),
    case("MatMulIntegerToFloat", integers(3, 32), WEIGHT, SCALE, SCALE, ZERO, np.int8(3)),
    case(
        "QAttention",
        integers(2, 3, 32),
        WEIGHT,
        normal(96),
        SCALE / 9,
        SCALE,
        FLAGS,
        ZERO,
        num_heads=2,
    ),
    case(
        "QGemm",
        integers(3, 32),
        *QUANTA,
        WEIGHT.T,
        SCALE,
        np.int8(0),
        np.arange(96, dtype=np.int32),
        transB=1,
    ),
    case("QLinearAdd", BYTES, *QUANTA, BYTES[0], SCALE * 2, ZERO, np.float32(0.071), ZERO),
    case("QLinearMul", BYTES, *QUANTA, BYTES[0], *QUANTA, np.float32(0.0713), ZERO),
    case("QLinearSigmoid", BYTES, *QUANTA, SCALE / 7, None),
    case("QLinearLeakyRelu", BYTES, *QUANTA, *QUANTA, alpha=0.123),
    case("QLinearGlobalAveragePool", BYTES, *QUANTA, np.float32(0.0171), ZERO, channels_last=1),
    case("QLinearAveragePool", BYTES, *QUANTA, *QUANTA, kernel_shape=[3, 3]),
    case(
        "QLinearConcat", np.array(SCALE * 3), ZERO, BYTES, *QUANTA, BYTES, SCALE * 6, ZERO, axis=1
    ),
]


@pytest.mark.parametrize(("model", "x"), CASES)
def test_an_operator_agrees(model, x):
    assert_interprets(model, x)


@pytest.mark.parametrize("rows", [1, 9])
def test_weights_of_four_bits_stay_small_when_compiled(rows):
    x, packed = normal(rows, 256), integers(300, 8, 16)
    model = microsoft("MatMulNBits", x, packed, normal(2400) / 99, K=256, N=300, block_size=32)
    assert_compiles(model, (x,))
    program = as_function(model).program([Type(x.dtype, x.shape)])[0]
    held = compile_program(program).binary.constants
    assert sum(tensor.array.nbytes for tensor in held) < 1.5 * packed.nbytes


def grouped(new, held, lengths, *more, packed=False, **attributes):
    batch = len(lengths)
    q, kv = normal(batch, new, 128 if packed else 64), normal(2, batch, new, 32)
    past, ends = normal(2, batch, 2, held, 16), np.int32(lengths)
    inputs = *([None, None] if packed else kv), *past, ends - 1, ends.max(), *more
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    return microsoft("GroupQueryAttention", q, *inputs, **heads, **attributes), q


@pytest.mark.parametrize(
    ("model", "x"),
    [
        grouped(3, 0, [3, 3], *ANGLES, do_rotary=1),
        grouped(1, 4, [5, 3], *ANGLES, do_rotary=1, rotary_interleaved=1, packed=True),
        grouped(3, 4, [7], local_window_size=2, softcap=2.0, scale=0.3),
        grouped(1, 8, [5], smooth_softmax=1),
        grouped(2, 4, [6], None, None, None, normal(1, 4, 2, 6), normal(4)),
    ],
)
def test_grouped_attention_agrees(model, x):
    assert_interprets(model, x)


def test_grouped_attention_compiles_and_checks_its_lengths():
    model, x = grouped(1, 4, [5, 3], *ANGLES, do_rotary=1)
    assert_compiles(model, (x,))
    model, x = grouped(1, 4, [9])
    with pytest.raises(ValueError, match="seqlens_k does not fit"):
        optimized(model)(x)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (microsoft("Attention", X, *PROJECTION), ModelError, "lacks its attribute num_heads"),
        (microsoft("Attention", X, None, X, num_heads=2), ModelError, "lacks its input weights"),
        (
            microsoft("Attention", X, X, num_heads=2, do_rotary=1),
            saturate.UnsupportedError,
            "do_rotary other than 0",
        ),
        (microsoft("FastGelu", X, X, X), saturate.UnsupportedError, "FastGelu with input 2"),
        (microsoft("MoE", X), saturate.UnsupportedError, "MoE; load the model as it was before"),
    ],
)
def test_a_node_that_cannot_run_is_refused_on_loading(model, error, message):
    with pytest.raises(error, match=message):
        as_function(model)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (microsoft("Attention", X, *PROJECTION, num_heads=5), "into 5 heads"),
        (microsoft("Attention", X, *PROJECTION, FLAGS.T, num_heads=2), "the mask"),
        (microsoft("BiasGelu", X, np.float64(FEATURES[0])), "must have one type"),
        (microsoft("MatMulNBits", X, BYTES, X, K=32, N=5, block_size=16), "do not fit K=32"),
    ],
)
def test_operands_that_do_not_fit_are_named(model, message):
    with pytest.raises(ModelError, match=message):
        as_function(model)(X)


def test_weights_of_four_bits_are_read_where_they_are_only_converted():
    levels = [-8, 7, 0, 3, -1]
    model = single("DequantizeLinear", 21, np.array(SCALE))
    model.graph.node[0].input.insert(0, "w")
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [5], levels))
    np.testing.assert_array_equal(as_function(model)(SCALE), np.float32(levels) * SCALE)
