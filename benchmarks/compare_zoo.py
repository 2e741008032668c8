"""Time the models of zoo.py, as they ship, beside ONNX Runtime and OpenVINO.

    python compare_zoo.py [--suite FILE] [--json FILE] [NAME ...]

Install OpenVINO with `pip install --no-deps openvino`, which leaves out its telemetry. An engine
is left out of a row if it cannot load the model or its results are too far from ONNX Runtime's.
"""

import functools
import os
import statistics
import sys
import tempfile
import time

from compare import ROUNDS, load_suite, median_seconds  # isort: skip

import numpy as np
import onnxruntime
import openvino
from table import Table, arguments, save, speedup, verdict

import saturate.onnx

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(3)


def with_onnxruntime(path, feeds):
    return functools.partial(onnxruntime.InferenceSession(path).run, None, feeds)


def with_openvino(path, feeds):
    core = openvino.Core()
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    model = core.read_model(path)
    model.reshape({name: list(x.shape) for name, x in feeds.items()})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds).to_tuple()


def with_saturate(path, feeds):
    return functools.partial(saturate.onnx.InferenceSession(path).run, None, feeds)


ENGINES = {"onnxruntime": with_onnxruntime, "openvino": with_openvino, "saturate": with_saturate}


def tolerance(name):
    """A share of the largest output. In low precision, one rounding that flips moves the rest."""
    return 0.06 if name.endswith(("int8", "q4", "fp16")) else 1e-3


def spectrum(wave):
    frames = np.lib.stride_tricks.sliding_window_view(wave.ravel(), 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1024)))


def check(name, got, want):
    got = got if isinstance(got, tuple | list) else [got]
    for g, w in zip(got, want, strict=True):
        if isinstance(w, list):  # a dict of probabilities for each row
            g, w = ([[row[label] for label in sorted(row)] for row in x] for x in (g, w))
        g, w = np.asarray(g), np.asarray(w)
        assert g.shape == w.shape
        if name == "kokoro":  # its phases drift: ONNX Runtime's own settings differ by 0.38 here
            g, w = spectrum(g), spectrum(w)
            assert np.linalg.norm(g - w) < 0.6 * np.linalg.norm(w)
        elif w.dtype.kind == "f":
            assert np.abs(g - w).max() <= tolerance(name) * np.abs(w).max()
        else:
            assert (g != w).mean() < 0.02  # labels may differ at ties


def measure(name, path, feeds):
    row, calls = {"seconds": {}, "first_call": {}, "left_out": {}}, {}
    want = with_onnxruntime(path, feeds)()
    for engine, make in ENGINES.items():
        try:
            start = time.perf_counter()
            call = make(path, feeds)
            got = call()
            row["first_call"][engine] = time.perf_counter() - start
            check(name, got, want)
            calls[engine] = call
        except Exception as error:
            row["left_out"][engine] = " ".join(f"{type(error).__name__}: {error}".split())[:120]
    for _ in range(ROUNDS):
        for engine, call in calls.items():
            row["seconds"][engine] = min(
                median_seconds(call, 1), row["seconds"].get(engine, np.inf)
            )
    return row


def main():
    options = arguments(__doc__, "zoo.py").parse_args()
    suite, rows, cache = load_suite(options.suite), {}, tempfile.TemporaryDirectory()
    os.environ["SATURATE_CACHE_DIR"] = cache.name  # so that first calls are cold
    table = Table(list(ENGINES), "vs fastest peer, first call", 18, 12)
    for name in options.only or suite.DEFAULT:
        row = rows[name] = measure(name, *suite.get(name))
        table.row(name, row["seconds"], verdict(row))
    save(rows, options.json)
    ratios = [r for r in map(speedup, rows.values()) if r]
    mean = statistics.geometric_mean(ratios) if ratios else 0
    worst = min(ratios, default=0)
    print(f"{len(ratios)} of {len(rows)} run; geometric mean {mean:.2f}x, worst {worst:.2f}x")
    return int(len(ratios) < len(rows))


if __name__ == "__main__":
    sys.exit(main())
