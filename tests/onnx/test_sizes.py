import numpy as np
import pytest

import saturate
from saturate.ir.expr import Symbol
from saturate.ir.types import F32, Type
from saturate.onnx import as_function
from tests.onnx.models import assert_compiles, normal, optimized, parsed

# How exporters write x.reshape(x.shape[0], x.shape[1], 2, -1), and then attention by heads.
ATTENTION = parsed(
    """g (float[batch,length,8] x) => (float[batch,length,8] y) {
        shape = Shape(x)
        batch = Gather(shape, zero)
        length = Gather(shape, one)
        b = Unsqueeze(batch, first)
        n = Unsqueeze(length, first)
        split = Concat <axis = 0> (b, n, heads)
        places = Slice(table, first, n)
        placed = Add(x, places)
        projected = MatMul(placed, w)
        parts = Reshape(projected, split)
        q = Transpose <perm = [0, 2, 1, 3]> (parts)
        k = Transpose <perm = [0, 2, 3, 1]> (parts)
        scores = MatMul(q, k)
        weights = Softmax(scores)
        mixed = MatMul(weights, q)
        back = Transpose <perm = [0, 2, 1, 3]> (mixed)
        y = Reshape(back, shape)
    }""",
    zero=0,
    one=1,
    first=[0],
    heads=[2, -1],
    table=normal(512, 8),
    w=normal(8, 8) / 4,
)


def test_shape_arithmetic_leaves_no_ops():
    batch, length = Symbol("batch", 1, None, 2).expr, Symbol("length", 1, None, 5).expr
    type = Type(F32, (batch, length, 8))
    program, fixed = as_function(ATTENTION).program([type])
    assert [var.type for var in program.outputs] == [type]
    assert {var.type.dtype for op in program.ops for var in op.results} == {F32}
    assert not fixed


def test_a_sweep_over_lengths_compiles_at_most_four_plans():
    lengths = 1, 2, 3, 16, 17, 64, 136, 137, 255, 256, 1
    assert assert_compiles(ATTENTION, *[(normal(1, n, 8),) for n in lengths]) <= 4


def test_the_sizes_that_a_model_leaves_open_are_symbols_at_once():
    calls = [(normal(*shape, 8),) for shape in [(2, 5), (3, 60), (2, 2), (1, 7)]]
    assert assert_compiles(ATTENTION, *calls) == 1
    assert assert_compiles(ATTENTION, *calls[:2], dynamic=False) == 2


def test_a_prompt_and_the_tokens_after_it_take_two_plans():
    model = parsed("""g (float[1,new,4] x, float[1,past,4] kept) => (y, all) {
        all = Concat <axis = 1> (kept, x)
        turned = Transpose <perm = [0, 2, 1]> (all)
        scores = MatMul(x, turned)
        y = MatMul(scores, all)
    }""")
    tokens = [(normal(1, 1, 4), normal(1, past, 4)) for past in range(5, 37, 3)]
    prompts = [(normal(1, new, 4), normal(1, 0, 4)) for new in (5, 9)]
    assert assert_compiles(model, prompts[0], *tokens, prompts[1]) == 2


def test_an_image_of_any_size_shares_a_plan():
    model = parsed(
        """g (float[1,3,h,w] x) => (float[1,4,p,q] y) {
            c = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, weight)
            y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (c)
        }""",
        weight=normal(4, 3, 3, 3),
    )
    calls = [(normal(1, 3, h, w),) for h, w in [(12, 9), (7, 20), (31, 8)]]
    assert assert_compiles(model, *calls, dynamic={"x": {2: "h", 3: "w"}}) == 1


def test_an_input_that_gives_a_shape_is_specialized_on_and_guarded():
    model = parsed("g (float[12] x, int64[2] to) => (float[a,b] y) { y = Reshape(x, to) }")
    fast, x, to = optimized(model), normal(12), np.array([3, 4])
    for shape in (3, 4), (2, 6), (3, 4):
        to[:] = shape
        np.testing.assert_array_equal(fast(x, to), x.reshape(shape), strict=True)
    assert fast.compilations == 2


def test_an_input_that_gives_a_shape_may_change_its_length():
    model = parsed("g (float[12] x, int64[rank] to) => (y) { y = Reshape(x, to) }")
    assert_compiles(model, *[(normal(12), np.array(to)) for to in ([3, 4], [2, 3, 2])])


def test_an_input_that_gives_an_axis_is_specialized_on():
    model = parsed("g (float[3,3] x, int64[1] axes) => (float[a,b] y) { y = ReduceSum(x, axes) }")
    assert assert_compiles(model, *[(normal(3, 3), np.array([a])) for a in (0, 1, 0)]) == 2


def test_indices_are_data_and_are_checked():
    model = parsed("g (int64[2] at) => (float[2,4] y) { y = Gather(w, at) }", w=normal(5, 4))
    assert assert_compiles(model, (np.array([0, 4]),), (np.array([-1, 2]),)) == 1
    with pytest.raises(IndexError, match="5"):
        optimized(model)(np.array([0, 5]))


def test_a_size_that_depends_on_the_data_needs_no_new_plan():
    model = parsed("""g (float[40] x) => (float[n] y) {
        positive = Relu(x)
        at = NonZero(positive)
        count = Shape <start = 1> (at)
        found = Gather(x, at)
        y = Reshape(found, count)
    }""")
    assert assert_compiles(model, (normal(40),), (normal(40) + 1,)) == 1


def counting(nodes, **weights):
    """A model in which `k` is how many elements of `x` are positive."""
    text = f"""g (float[4,6] x) => (float[] y) {{
        positive = Greater(x, zero)
        ones = Cast <to = 7> (positive)
        count = ReduceSum(ones)
        k = Reshape(count, one)
        {nodes}
    }}"""
    return parsed(text, zero=np.float32(0), one=[1], **weights)


def with_positives(count):
    return (np.arange(count, count - 24, -1, np.float32).reshape(4, 6),)


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("s = Concat <axis = 0> (a, k, b) y = Reshape(x, s)", {"a": [0], "b": [-1]}),
        ("s = Mul(k, a) t = Add(s, b) y = Reshape(x, t)", {"a": [0, 1, 0], "b": [0, 0, -1]}),
        ("s = Concat <axis = 0> (k, a) y = Pad(x, s)", {"a": [0, 0, -1]}),
        ("r = Sub(a, k) s = Concat <axis = 0> (k, r) y, z = Split(x, s)", {"a": [4]}),
        ("s = Mul(k, a) y = Slice(x, s, b, one, c)", {"a": [-3], "b": [-99], "c": [-1]}),
    ],
)
def test_sizes_from_the_data_mean_what_constant_ones_do(nodes, weights):
    assert assert_compiles(counting(nodes, **weights), *map(with_positives, (1, 2, 3))) == 1


def test_top_k_checks_a_count_from_the_data():
    fast = optimized(counting("y, places = TopK(x, k)"))
    assert fast(*with_positives(6)).shape == (4, 6)
    with pytest.raises(ValueError, match="cannot take k elements of 6"):
        fast(*with_positives(7))


def test_a_backward_slice_from_before_a_symbolic_axis_takes_its_first_element():
    text = """g (float[n] x) => (float[m] y) {
        length = Shape(x)
        start = Sub(length, four)
        y = Slice(x, start, end, axis, step)
    }"""
    model = parsed(text, four=[4], end=[-(2**63)], axis=[0], step=[-1])
    assert_compiles(model, *[(normal(n),) for n in (5, 7, 1, 3)])


def test_explain_needs_the_array_of_an_input_that_the_plan_is_specialized_on():
    fast = optimized(parsed("g (float[6] x, int64[2] to) => (float[a,b] y) { y = Reshape(x, to) }"))
    with pytest.raises(saturate.Error, match="depends on the values of 'to'"):
        fast.explain("f32[6]", "i64[2]")
    assert "f32[2,3]" in fast.explain("f32[6]", to=np.array([2, 3])).show("program")


@pytest.mark.parametrize(
    ("attributes", "scale"),
    [
        ('mode = "linear"', 0.3),
        ('mode = "cubic", coordinate_transformation_mode = "align_corners"', 2),
        ('nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"', 3),
    ],
)
def test_resize_shares_a_plan_among_sizes(attributes, scale):
    text = f"g (float[1,1,2,n] x) => (float[1,1,2,m] y) {{ y = Resize <{attributes}> (x, , s) }}"
    model = parsed(text, s=np.float32([1, 1, 1, scale]))
    calls = [(normal(1, 1, 2, n),) for n in (10, 17, 4)]
    assert assert_compiles(model, *calls, dynamic={"x": {3: "n"}}) == 1


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ('s = Concat <axis = 0> (a, k) y = Resize <mode = "linear"> (x, , , s)', [4]),
        ("f = Cast <to = 1> (k) s = Concat <axis = 0> (a, f) y = Resize(x, , s)", np.float32([1])),
    ],
)
def test_resize_takes_sizes_and_scales_from_the_data(nodes, first):
    assert assert_compiles(counting(nodes, a=first), *map(with_positives, (1, 4, 9))) == 1
