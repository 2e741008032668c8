import numpy as np
import onnx
import pytest

import saturate
from saturate.onnx import ModelError
from tests.onnx.models import normal, optimized, parsed

X = normal(2, 4)


def model_of(body, opset=17, **weights):
    return parsed(f"g (float[n,4] x) => (float[n,4] y) {{ {body} }}", opset, **weights)


def scaling():
    return model_of("y = Mul(x, w)", w=normal(4))


@pytest.mark.parametrize("fallback", [True, False])
def test_every_unsupported_operator_is_listed_before_any_call(fallback):
    model = model_of("""
        a = StringNormalizer(x)
        b = local.Mystery(a)
        c = MaxRoiPool(b, b)
        y = If (c) <then_branch = t () => (r) { r = ai.onnx.ml.CastMap(b) },
                    else_branch = e () => (r) { r = Relu(b) }>
    """)
    listed = "MaxRoiPool, StringNormalizer, ai.onnx.ml.CastMap, local.Mystery"
    with pytest.raises(saturate.UnsupportedError, match=listed):
        saturate.optimize(model, fallback=fallback)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_of("y = Relu(x)", 999), "opset 999 is newer"),
        (model_of("y = Gelu(x)", 13), "Gelu in opset 13"),
        (model_of("y = Add <broadcast = 1> (x, x)", 6), "Add with the attribute broadcast"),
        (parsed("g (string[2] x) => (string[2] y) { y = Identity(x) }"), "repeats strings"),
        (parsed("g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }"), "not a tensor"),
    ],
)
def test_what_is_not_supported_is_named(model, message):
    with pytest.raises(saturate.UnsupportedError, match=message):
        optimized(model)


@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.8, 0.99])
def test_a_truncated_file_is_named(kept, tmp_path):
    data, path = scaling().SerializeToString(), tmp_path / "cut.onnx"
    path.write_bytes(data[: int(kept * len(data))])
    with pytest.raises(ModelError, match="cut.onnx is truncated"):
        optimized(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, nowhere)", "nowhere"),
        ("y = Relu(a) a = Relu(y)", "topologically sorted"),
        ("a = Relu(x)", "'y'"),
        ("y = Relu(x) y = Neg(x)", "'y'"),
        ("y = Add(x)", "Add"),
        ("y = Add(x, ints)", "Add.*float32 and int64"),
        ("y = MatMul(x, three)", "node MatMul y"),
        ("y = Reshape(x, ints)", "node Reshape y"),
        ("y = Softmax <axis = 5> (x)", "axis 5"),
        ("y = Cast <to = 7> (x)", "'y' is declared as float32, but is int64"),
    ],
)
def test_an_inconsistent_model_names_its_fault(body, message):
    with pytest.raises(ModelError, match=message):
        optimized(model_of(body, ints=[1, 2, 3, 4], three=normal(3, 4)))(X)


def test_a_tensor_with_too_little_data_is_named():
    model = scaling()
    model.graph.initializer[0].dims[0] = 1 << 40
    with pytest.raises(ModelError, match="'w' is damaged"):
        optimized(model)


def test_a_function_that_calls_itself_is_refused():
    model = parsed("""
        g (float[4] x) => (float[4] y) { y = local.f(x) }
        <domain: "local", opset_import: ["local" : 1]> f (x) => (y) { y = local.f(x) }
    """)
    with pytest.raises(ModelError, match="more than 32 deep"):
        optimized(model)


def test_loops_nested_too_deep_to_import_are_refused_at_once():
    body = "r0 = Neg(x)"
    for i in range(14):
        inner = (
            f"b (int64 i{i}, bool on{i}) => (bool c{i}, r{i}) {{ c{i} = Identity(on{i}) {body} }}"
        )
        body = f"r{i + 1} = Loop (trips, go) <body = {inner}>"
    with pytest.raises(ModelError, match="more than 1,000,000 nodes"):
        optimized(model_of(f"{body} y = Identity(r14)", trips=1, go=True))


def with_data_at(location, folder):
    model = scaling()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("location", ["../outside", "{}/outside", "link", "up/outside", "missing"])
def test_external_data_must_be_in_the_models_folder(location, tmp_path):
    normal(4).tofile(tmp_path / "outside")
    path = with_data_at(location.format(tmp_path), tmp_path / "model")
    (path.parent / "link").symlink_to(tmp_path / "outside")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ModelError, match="cannot read the external data of .*m.onnx"):
        optimized(path)


def test_short_external_data_is_named(tmp_path):
    normal(3).tofile(tmp_path / "data")
    with pytest.raises(ModelError, match="'w' is damaged"):
        optimized(with_data_at("data", tmp_path))


def test_external_data_needs_the_models_path(tmp_path):
    model = onnx.load(with_data_at("data", tmp_path), load_external_data=False)
    with pytest.raises(ModelError, match="pass the model's path"):
        optimized(model)


@pytest.fixture(scope="module")
def add():
    fast = saturate.optimize(
        parsed("g (float[n,4] a, float[n,4] b) => (float[n,4] y) { y = Add(a, b) }")
    )
    for n in 2, 3:  # so that the compiled call path is the one that must refuse
        np.testing.assert_array_equal(fast(b=normal(n, 4), a=normal(n, 4)), 2 * normal(n, 4))
    return fast


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((X,), {}, TypeError, "takes a, b, but did not get b"),
        ((X, X, X), {}, TypeError, "got 3 inputs"),
        ((X,), {"c": X}, TypeError, "takes a, b, but got 'c'"),
        ((X, X), {"a": X}, TypeError, "'a' twice"),
        ((X, X.astype(float)), {}, TypeError, "'b' of g must be float32, not float64"),
        ((X, X.T), {}, ValueError, r"'b' of g must have shape \[n, 4\], not \[4, 2\]"),
        ((X[0], X), {}, ValueError, r"'a' of g must have shape \[n, 4\], not \[4\]"),
        ((X, X[:1]), {}, ValueError, "n is 2 in 'a' but 1 in 'b'"),
    ],
)
def test_a_wrong_input_is_named(add, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        add(*args, **kwargs)


def test_the_nodes_after_a_deprecated_operator_are_checked_too():
    def model(source):
        nodes = [
            onnx.helper.make_node("Scatter", ["x", "i", "x"], ["y"]),
            onnx.helper.make_node("Neg", [source], ["z"]),
        ]
        x, i, z = map(onnx.helper.make_tensor_value_info, "xiz", (1, 7, 1), [[2]] * 3)
        graph = onnx.helper.make_graph(nodes, "g", [x, i], [z])
        return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)])

    got = saturate.optimize(model("y"))(np.float32([1, 2]), np.array([1, 0]))
    np.testing.assert_array_equal(got, [-2, -1])
    with pytest.raises(ModelError, match="topologically sorted"):
        saturate.optimize(model("missing"))
