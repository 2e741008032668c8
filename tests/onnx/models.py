"""Small models, and ONNX Runtime as the judge of what they give."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import saturate
from saturate.onnx import as_function

onnxruntime.set_default_logger_severity(4)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def parsed(text, opset=17, **weights):
    """A model from ONNX's text form, with `weights` as its initializers."""
    imports = f'["" : {opset}, "local" : 1, "ai.onnx.ml" : 3]'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: {imports}> {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def single(op, opset, x, *weights, outputs=1, domain="", **attributes):
    """One node on the input `x`. A weight that is None is left out."""
    names = ["" if w is None else f"w{at}" for at, w in enumerate(weights)]
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], results, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [
            numpy_helper.from_array(np.asarray(w), name)
            for name, w in zip(names, weights, strict=True)
            if name
        ],
    )
    opsets = [helper.make_opsetid(*pair) for pair in {"": 17, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def optimized(model, **options):
    return saturate.optimize(model, fallback=False, cache=False, **options)


def expected(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    for ours, theirs in zip(got if isinstance(got, tuple) else (got,), want, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol, atol, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_interprets(model, *inputs):
    assert_same(as_function(model)(*inputs), expected(model, *inputs))


def assert_compiles(model, *calls, **options):
    """Gives how many programs were compiled for the calls, each a tuple of inputs."""
    fast = optimized(model, **options)
    for inputs in calls:
        assert_same(fast(*inputs), expected(model, *inputs))
    return fast.compilations
