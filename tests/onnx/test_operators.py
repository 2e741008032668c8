"""Forms of operators that the conformance cases leave out: old opsets, and mixed attributes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import saturate
from saturate.onnx import as_function
from tests.onnx.models import assert_compiles, assert_interprets, normal, optimized, parsed, single

X, IMAGE = normal(2, 3, 4), normal(2, 4, 5, 6)
SCALES = np.float32([1, 1, 2, 1.5])
CHANNEL = np.float32([1, 2, 3, 4])
OLD = [
    ("Softmax", 11, X, [], {}),
    ("Softmax", 7, X, [], {"axis": 0}),
    ("LogSoftmax", 11, X, [], {"axis": -2}),
    ("Hardmax", 11, X, [], {}),
    ("Squeeze", 11, normal(1, 3, 1), [], {"axes": [-1]}),
    ("Squeeze", 11, normal(1, 3, 1), [], {}),
    ("Unsqueeze", 11, X, [], {"axes": [4, 0]}),
    ("ReduceSum", 11, X, [], {"axes": [0, 2], "keepdims": 0}),
    ("ReduceMean", 13, X, [], {"axes": [-1]}),
    ("ReduceLogSumExp", 13, X, [], {}),
    ("Split", 11, X, [], {"axis": 2, "split": [1, 3], "outputs": 2}),
    ("Split", 13, X, [], {"axis": 2, "outputs": 2}),
    ("Slice", 9, X, [], {"starts": [1, -3], "ends": [1000, -1], "axes": [1, 2]}),
    ("Pad", 10, X, [], {"pads": [0, 1, 2, 0, -1, 1], "value": 1.5}),
    ("Pad", 10, X, [], {"pads": [0, 1, 2, 0, 2, 1], "mode": "reflect"}),
    ("Clip", 10, X, [], {"min": -0.5}),
    ("Clip", 11, X, [None, np.float32(0.25)], {}),
    ("TopK", 9, X, [], {"k": 2, "axis": 1, "outputs": 2}),
    ("STFT", 17, normal(2, 16), [4, normal(8), 8], {}),
    ("Dropout", 7, X, [], {"ratio": 0.3}),
    ("Upsample", 7, IMAGE, [], {"scales": [1.0, 1.0, 2.0, 3.0]}),
    ("Upsample", 9, IMAGE, [SCALES], {"mode": "linear"}),
    ("Resize", 10, IMAGE, [SCALES], {}),
    ("Resize", 10, IMAGE, [np.float32([1, 1, 0.6, 0.5])], {}),
    ("Resize", 11, IMAGE, [np.float32([]), np.float32([]), [2, 4, 7, 3]], {"mode": "cubic"}),
    ("Scatter", 9, normal(2, 3), [[[1, 0, 1]], normal(1, 3)], {}),
    ("BatchNormalization", 7, IMAGE, [CHANNEL] * 4, {"epsilon": 0.1}),
    ("BatchNormalization", 7, X, [abs(normal(3, 4))] * 4, {"spatial": 0}),
    ("GroupNormalization", 18, IMAGE, [CHANNEL[:2]] * 2, {"num_groups": 2}),
    ("DepthToSpace", 7, IMAGE, [], {"blocksize": 2}),
    ("Gemm", 7, normal(3, 2), [normal(4, 3), CHANNEL], {"transA": 1, "transB": 1, "beta": 0.5}),
    ("PRelu", 7, IMAGE, [normal(4, 1, 1)], {}),
    ("LRN", 7, IMAGE, [], {"size": 3, "alpha": 0.5}),
    ("RoiAlign", 10, IMAGE, [np.float32([[0, 1, 4, 3]]), [1]], {"output_height": 2}),
    ("GridSample", 16, IMAGE, [normal(2, 3, 3, 2)], {"mode": "bicubic"}),
    ("QuantizeLinear", 10, X, [np.float32(0.1), np.uint8(7)], {}),
    (
        "LSTM",
        7,
        X,
        [normal(2, 8, 4), normal(2, 8, 2), normal(2, 16), np.int32([2, 1, 2])],
        {"hidden_size": 2, "direction": "bidirectional", "outputs": 3},
    ),
    (
        "GRU",
        7,
        X,
        [normal(1, 6, 4), normal(1, 6, 2), normal(1, 12), np.int32([1, 2, 2])],
        {"hidden_size": 2, "direction": "reverse", "linear_before_reset": 1, "outputs": 2},
    ),
]


@pytest.mark.parametrize("case", OLD, ids=lambda case: f"{case[0]}-{case[1]}")
def test_an_old_form_keeps_its_meaning(case):
    op, opset, x, weights, attributes = case
    assert_interprets(single(op, opset, x, *weights, **attributes), x)


def test_initializers_that_are_listed_as_inputs_are_not_asked_for():
    model = parsed(
        "g (float[4] w, float[2,3,4] x) => (float[2,3,4] y) { y = Mul(x, w) }", 7, w=CHANNEL
    )
    model.ir_version = 3
    assert_compiles(model, (X,))


def test_a_models_own_functions_take_their_attributes():
    model = parsed("""
        g (float[2,3,4] x) => (float[2,3,4] y) {
            a = local.leak <slope = 0.5> (x)
            y = local.leak (a)
        }
        <domain: "local", opset_import: ["" : 17]>
        leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }
    """)
    assert_compiles(model, (X,))


@st.composite
def windows(draw):
    """The lengths of an image, and attributes of a window that fits it."""
    rank = draw(st.integers(1, 3))
    kernel, strides, dilations = (
        draw(st.lists(st.integers(1, most), min_size=rank, max_size=rank)) for most in (3, 3, 2)
    )
    lengths = [
        (k - 1) * d + draw(st.integers(2, 5)) for k, d in zip(kernel, dilations, strict=True)
    ]
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    if draw(st.booleans()):
        attributes["pads"] = [draw(st.integers(0, k - 1)) for k in kernel * 2]
    return lengths, attributes


@settings(max_examples=20)
@given(windows(), st.sampled_from([(1, 2, 3), (2, 2, 3), (3, 1, 1), (2, 1, 2)]))
def test_convolutions_agree(window, sizes):
    (lengths, attributes), (groups, depth, width) = window, sizes
    x, bias, kernel = (
        normal(2, groups * depth, *lengths),
        normal(groups * width),
        attributes["kernel_shape"],
    )
    for op, shape in ("Conv", (groups * width, depth)), ("ConvTranspose", (groups * depth, width)):
        weight = normal(*shape, *kernel)
        assert_interprets(single(op, 17, x, weight, bias, group=groups, **attributes), x)


@settings(max_examples=20)
@given(windows(), st.integers(0, 1), st.integers(0, 1))
def test_pools_agree(window, ceil_mode, flag):
    lengths, attributes = window
    x, attributes = (
        normal(2, 2, *lengths),
        {"pads": [0, 0] * len(lengths), **attributes, "ceil_mode": ceil_mode},
    )
    assert_interprets(single("MaxPool", 22, x, storage_order=flag, outputs=2, **attributes), x)
    assert_interprets(single("AveragePool", 22, x, count_include_pad=flag, **attributes), x)


@pytest.mark.parametrize(("pads", "last"), [({}, 0.5), ({"pads": [0, 0]}, 1)])
def test_an_overhang_counts_as_padding_only_without_pads(pads, last):
    x, flags = np.ones((1, 1, 3), np.float32), {"ceil_mode": 1, "count_include_pad": 1}
    model = single("AveragePool", 22, x, kernel_shape=[2], strides=[2], **flags, **pads)
    assert as_function(model)(x).tolist() == [[[1, last]]]


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding_agrees(auto_pad):
    attributes = {"auto_pad": auto_pad, "strides": [2, 2], "kernel_shape": [4, 3]}
    for op in "Conv", "ConvTranspose":
        assert_interprets(single(op, 17, IMAGE, normal(4, 4, 4, 3), **attributes), IMAGE)
    for op in "MaxPool", "AveragePool", "LpPool":
        assert_interprets(single(op, 19, IMAGE, **attributes), IMAGE)


@pytest.mark.parametrize(
    "transform", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_agrees(mode, transform):
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    for target in [SCALES], [np.float32([1, 1, 0.7, 1.3])], [None, [2, 4, 8, 4]]:
        assert_interprets(single("Resize", 19, IMAGE, None, *target, **attributes), IMAGE)


@pytest.mark.parametrize(
    ("op", "x", "weights", "attributes", "want"),
    [
        ("ReduceMean", np.int32([2**30] * 3), [], {}, [2**30]),
        ("Pow", np.int64([2, 1, -1, -1, 3]), [[-1, -2, -3, -4, 2]], {}, [0, 1, -1, 1, 9]),
        ("Shrink", np.int32([1, -5, 5]), [], {"lambd": 1.5, "bias": 1.5}, [0, -3, 3]),
        ("Shrink", np.uint8([1, 5]), [], {"lambd": 1.5, "bias": 0.5}, [0, 4]),
        ("Hardmax", normal(2, 0), [], {}, [[], []]),
    ],
)
def test_integers_and_empty_axes_are_computed(op, x, weights, attributes, want):
    y = as_function(single(op, 17, x, *weights, **attributes))(x)
    assert (y.dtype, y.tolist()) == (x.dtype, want)


def test_an_old_dropout_gives_a_mask_of_the_inputs_type():
    _, mask = as_function(single("Dropout", 7, X, outputs=2))(X)
    np.testing.assert_array_equal(mask, np.ones_like(X), strict=True)


def test_an_old_prelu_has_a_slope_for_each_channel():
    x = -np.ones((1, 2, 2), np.float32)
    assert as_function(single("PRelu", 6, x, CHANNEL[:2]))(x).tolist() == [[[-1, -1], [-2, -2]]]


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_range_needs_a_step(dtype):
    with pytest.raises(ValueError, match="delta must not be zero"):
        as_function(single("Range", 11, dtype(0), dtype(3), dtype(0)))(dtype(0))


def test_an_empty_optional_passes_through_identity():
    text = """g () => (bool y) {
        empty = Optional <type = float[2]> ()
        same = Identity(empty)
        y = OptionalHasElement(same)
    }"""
    assert not as_function(parsed(text, 18))()


@pytest.mark.parametrize(("opset", "top"), [(7, np.finfo("f4").max), (11, np.inf)])
def test_clip_has_finite_default_bounds_before_opset_11(opset, top):
    x = np.float32([np.inf, -np.inf])
    assert as_function(single("Clip", opset, x))(x).tolist() == [top, -top]


def test_a_float32_range_is_counted_in_float64():
    start, limit, delta = np.float32([0, 0.3, 0.1])
    assert len(as_function(single("Range", 11, start, limit, delta))(start)) == 4


def test_suppression_keeps_the_best_boxes_of_each_image_and_class():
    rng = np.random.default_rng(0)
    boxes, scores = rng.random((2, 90, 4), "f"), rng.random((2, 3, 90), "f").round(1)
    model = parsed(
        """g (float[2,90,4] b, float[2,3,90] s, int64[1] most, float[1] least) => (int64[n,3] y) {
            y = NonMaxSuppression(b, s, most, overlap, least)
        }""",
        overlap=np.float32([0.3]),
    )
    limits = (4, 0.2), (99, 0.6), (0, 0.2), (5, 2)
    calls = [(boxes, scores, np.array([n]), np.float32([least])) for n, least in limits]
    assert assert_compiles(model, *calls) == 1


def test_top_k_selects_and_puts_the_earlier_of_equal_elements_first():
    x = normal(2, 3000).round(1)
    model = single("TopK", 17, x, [20], outputs=2)
    assert_compiles(model, (x,))
    assert "selected_ranks" in optimized(model).explain(x).show("plan")


@pytest.mark.parametrize("spread", [0.01, 30])
def test_suppression_looks_past_the_best_boxes_if_too_few_of_them_are_kept(spread):
    rng = np.random.default_rng(0)
    corners, scores = spread * rng.random((1, 900, 2), "f"), rng.random((1, 2, 900), "f").round(2)
    corners[0, scores[0, 0].argmin()] += 50
    model = parsed(
        """g (float[1,900,4] b, float[1,2,900] s) => (int64[n,3] y) {
            y = NonMaxSuppression(b, s, most, overlap)
        }""",
        most=np.array([5]),
        overlap=np.float32([0.3]),
    )
    assert_compiles(model, (np.concatenate([corners, corners + 1], 2), scores))


@pytest.mark.parametrize("hot", [1, 1e12, np.inf])
def test_winograds_convolution_keeps_a_large_pixel_out_of_results_that_ignore_it(hot):
    x, w = abs(normal(1, 384, 23, 24)), normal(384, 384, 3, 3)
    x[0, :, 5, 5], w[:, :, 0, 0] = hot, 0
    model = single("Conv", 17, x, w, pads=[1, 1, 1, 1])
    fast = optimized(model)
    assert "minimal_filtering" in fast.explain(x).to_dict()["rules"]
    got, want = fast(x), saturate.optimize(model, numerics="strict")(x)
    np.testing.assert_allclose(got[..., 6:, 6:], want[..., 6:, 6:], rtol=0, atol=1e-3)
