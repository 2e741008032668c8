"""`InferenceSession`, held against ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
import pytest

import saturate.onnx
from saturate.onnx import InferenceSession, ModelError
from tests.onnx.models import assert_same, normal, optimized, parsed

X, Z = normal(3, 4), normal(5, 4)
MODEL = parsed(
    """g (float[n,4] x, float[n,4] z, float[4] a, float[4] b) => (float[n,4] y, float[?,4] minus) {
        scaled = Mul(x, a)
        y = Add(scaled, b)
        minus = Neg(z)
    }""",
    a=normal(4),
    b=normal(4) + 1,
)
MODEL.producer_name, MODEL.model_version, MODEL.doc_string = "test", 7, "scales and negates"
onnx.helper.set_model_props(MODEL, {"labels": "a b"})
BYTES = MODEL.SerializeToString()


@pytest.fixture(scope="module")
def ours():
    return InferenceSession(BYTES, providers=saturate.onnx.get_available_providers())


@pytest.fixture(scope="module")
def theirs():
    return onnxruntime.InferenceSession(BYTES)


@pytest.mark.parametrize("names", [None, [], ["minus"], ["minus", "y"]])
@pytest.mark.parametrize(
    "feed",
    [
        {"z": Z, "x": X},
        {"x": X.tolist(), "z": Z},
        {"x": X, "z": Z, "b": X[0]},
        {"x": X, "z": Z, "b": X[1], "a": X[2]},
    ],
)
def test_run_gives_a_list_of_what_was_asked_for(ours, theirs, names, feed):
    got = ours.run(names, feed)
    assert type(got) is list
    assert_same(tuple(got), theirs.run(names, feed))


def test_it_describes_the_model_alike(ours, theirs):
    def described(session):
        lists = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        meta = session.get_modelmeta()
        fields = [getattr(meta, name) for name in saturate.onnx.ModelMetadata._fields]
        return [[(x.name, x.type, x.shape[-1], len(x.shape)) for x in xs] for xs in lists], fields

    assert described(ours) == described(theirs)
    assert ours.get_inputs()[0].shape == ["n", 4] and ours.get_outputs()[1].shape == [None, 4]


@pytest.mark.parametrize("module", [saturate.onnx, onnxruntime])
def test_either_kind_of_options_sets_the_threads(module, tmp_path):
    options = module.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
    (tmp_path / "model").write_bytes(BYTES)
    session = InferenceSession(tmp_path / "model", sess_options=options)
    assert session.optimized.options.threads == 1 and session.get_session_options() is options


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (["w"], {"x": X, "z": Z}, ValueError, "gives y, minus, but not 'w'"),
        (None, {"x": X}, TypeError, "did not get z"),
        (None, {"x": X, "z": None}, TypeError, "did not get z"),
        (None, {"x": X, "z": Z, "q": X}, TypeError, "but got 'q'"),
        (None, {"x": X, "z": Z.astype(float)}, TypeError, "must be float32"),
        (None, {"x": X, "z": Z, "a": X}, ValueError, r"'a' of g must have shape \[4\]"),
    ],
)
def test_a_wrong_call_is_named(ours, names, feed, error, message):
    with pytest.raises(error, match=message):
        ours.run(names, feed)


def test_what_is_no_model_and_what_is_no_cpu_are_named():
    with pytest.raises(ModelError, match="not an ONNX model"):
        InferenceSession(BYTES[:-9])
    with pytest.raises(TypeError, match="a path or bytes, not int"):
        InferenceSession(3)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        InferenceSession(BYTES, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])


def test_an_overridden_initializer_may_give_a_shape():
    text = "g (float[12] x, float[1] k, int64[2] to) => (y) { z = Mul(x, k) y = Reshape(z, to) }"
    fast = optimized(parsed(text, k=np.float32([1]), to=[3, 4]))
    shapes = [fast(X.ravel(), **given).shape for given in ({}, {"to": [2, 6]}, {"to": [6, 2]}, {})]
    assert shapes == [(3, 4), (2, 6), (6, 2), (3, 4)]


def test_a_shape_too_large_to_allocate_raises():
    fast = optimized(parsed("g (float[1] x, int64[2] to) => (y) { y = Expand(x, to) }"))
    with pytest.raises(MemoryError):
        fast(X[0, :1], [1 << 25, 1 << 25])
