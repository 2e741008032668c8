"""Whole ONNX models: speed beside ONNX Runtime, first calls, and plans in a sweep of lengths.

    python benchmarks/onnx_models.py [minilm | minilm_int8 | resnet50 | squeezenet | NETWORK ...]

`minilm` is Xenova/all-MiniLM-L6-v2, and `minilm_int8` its quantized form. OpenVINO is timed too if
it is installed. The other names are the networks in the onnx package, which ship without weights
and get seeded ones here. Results must agree before anything is timed. A time is the best median of
several turns, and ONNX Runtime's is that of its faster thread setting. A first call runs in a new
process and includes loading the file, but not importing the packages.
"""

import argparse
import functools
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from compare import ROUNDS, median_seconds

import saturate

TEXT_SHAPES = (1, 16), (1, 128), (8, 100)
LONGEST = 256
MINILM = {"minilm": "model.onnx", "minilm_int8": "model_quantized.onnx"}


def tokens(batch, length):
    """Random words, in sentences of which each is a little shorter than the one before."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.arange(length) < np.linspace(length, length // 2 + 1, batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def minilm(name):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{MINILM[name]}")
    return path, {f"{batch}x{length}": tokens(batch, length) for batch, length in TEXT_SHAPES}


def seeded_weight(rng, shape, is_bias):
    """Values that keep the activations' scale from layer to layer."""
    if len(shape) > 1:
        return rng.standard_normal(shape, np.float32) * (2 / np.prod(shape[1:])).item() ** 0.5
    return rng.random(shape, np.float32) * 0.1 + (-0.05 if is_bias else 0.7)


def network(name, folder):
    light = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
    model, rng = onnx.load(light / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    shapes = {tensor.name: tensor for tensor in graph.initializer}
    biases = {node.input[-1] for node in graph.node if node.op_type in ("Conv", "Gemm")}
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = tuple(onnx.numpy_helper.to_array(shapes[node.input[0]]))
            data = onnx.numpy_helper.from_array(seeded_weight(rng, shape, node.output[0] in biases))
            node.CopyFrom(onnx.helper.make_node("Constant", [], list(node.output), value=data))
        elif node.op_type == "Softmax":  # of random scores it is nearly one-hot, and hides errors
            node.CopyFrom(onnx.helper.make_node("Identity", list(node.input), list(node.output)))
    for at in reversed(range(len(graph.input))):
        if graph.input[at].name in shapes:
            del graph.input[at]
    model.ir_version = 7  # from 4 on, initializers need not be inputs
    onnx.save(model, path := os.path.join(folder, "network.onnx"))
    (image,) = graph.input
    shape = [axis.dim_value for axis in image.type.tensor_type.shape.dim]
    return path, {"1": {image.name: rng.standard_normal(shape, np.float32)}}


def session(path, threads=0):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options)


def with_openvino(path, feed):
    """A list of its call in float32 at these sizes, or an empty one if it is not installed."""
    if not importlib.util.find_spec("openvino"):
        return []
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(x.shape) for name, x in feed.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return [functools.partial(request.infer, feed)]


def check(got, reference, feed, quantized=False):
    """In a quantized model, a rounding that flips in one layer moves all the later ones."""
    (want,) = reference.run(None, feed)
    share = 0.1 if quantized else 2e-4
    np.testing.assert_allclose(got, want, 0, share * abs(want).max(), equal_nan=False)


def speeds(path, feeds, quantized):
    """For each feed, ONNX Runtime's seconds, ours, and a list of OpenVINO's."""
    sessions = session(path), session(path, 1)
    fast = saturate.optimize(path, fallback=False, cache=False)
    for label, feed in feeds.items():
        check(fast(**feed), sessions[0], feed, quantized)
        calls = [functools.partial(s.run, None, feed) for s in sessions]
        calls.append(functools.partial(fast, **feed))
        calls += with_openvino(path, feed)
        many, one, ours, *other = np.min(
            [[median_seconds(c, 1) for c in calls] for _ in range(ROUNDS)], 0
        )
        yield label, min(many, one), ours, other


def first_call(path, feed, cache):
    os.environ["SATURATE_CACHE_DIR"] = cache
    start = time.perf_counter()
    saturate.optimize(path, fallback=False)(**feed)
    return time.perf_counter() - start


def plans_in_sweep(path):
    fast, reference = saturate.optimize(path, fallback=False, cache=False), session(path, 1)
    for length in range(1, LONGEST + 1):
        feed = tokens(1, length)
        check(fast(**feed), reference, feed)
    return fast.compilations


def measure(name, folder):
    path, feeds = minilm(name) if name in MINILM else network(name, folder)
    ratios = []
    for label, theirs, ours, other in speeds(path, feeds, name.endswith("int8")):
        ratios.append(min([theirs, *other]) / ours)
        pairs = ("ONNX Runtime", theirs), *(("OpenVINO", x) for x in other), ("saturate", ours)
        times = ", ".join(f"{engine} {seconds * 1e3:7.2f} ms" for engine, seconds in pairs)
        print(f"{name} {label:6} {times}, {ratios[-1]:.2f}x")
    if len(ratios) > 1:
        print(f"{name} geometric mean {statistics.geometric_mean(ratios):.2f}x")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        cold, cached = (pool.apply(first_call, (path, [*feeds.values()][0], folder)) for _ in "12")
    print(f"{name} first call {cold:.2f} s cold, {cached:.2f} s from the cache")
    if name == "minilm":
        print(f"{name} lengths 1 to {LONGEST}: {plans_in_sweep(path)} plans")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["minilm", "resnet50", "squeezenet"])
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, folder)
