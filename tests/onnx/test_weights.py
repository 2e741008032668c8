import gc
import pickle
import tempfile
import tracemalloc

import numpy as np
import onnx

import saturate
from saturate import compiler
from saturate.ir.types import F32, Type
from saturate.onnx import as_function
from saturate.options import Options
from tests.onnx.models import assert_compiles, assert_same, expected, normal, optimized, parsed

W, X = normal(512, 512) / 16, normal(24, 512)


def dense(w=W):
    return parsed("g (float[n,512] x) => (float[n,512] y) { y = MatMul(x, w) }", w=w)


def test_two_plans_hold_one_copy_of_the_weights():
    optimized(dense())(X)  # imports, which would be counted
    model, more = dense(), normal(48, 512)
    tracemalloc.start()
    try:
        fast = optimized(model, dynamic=False)
        fast(X), fast(more)
        gc.collect()
        traces = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
    assert fast.compilations == 2
    assert sum(trace.size >= W.nbytes for trace in traces) == 1
    assert_same(fast(more), expected(model, more))


def test_the_code_does_not_depend_on_the_weights():
    programs = [as_function(dense(w)).program([Type(F32, X.shape)])[0] for w in (W, W.T + 1)]
    first, second = (compiler.search(program).lowered().text for program in programs)
    assert first == second
    assert len(first) < W.size


def test_other_weights_do_not_get_the_cached_plan_of_the_first():
    changed = W.copy()
    changed[200, 300] += 1
    for model in dense(), dense(changed), dense():
        assert_same(saturate.optimize(model, fallback=False)(X), expected(model, X))


def test_batch_norm_activation_and_residual_cost_no_kernel_of_their_own():
    text = """g (float[1,16,12,12] x) => (float[1,16,12,12] y) {{
        c = Conv <pads = [1, 1, 1, 1]> (x, w) {}
    }}"""
    rest = "n = BatchNormalization(c, s, b, b, s) r = Add(n, x) y = Relu(r)"
    weights = {"w": normal(16, 16, 3, 3) / 8, "s": abs(normal(16)) + 1, "b": normal(16)}
    bare, block = (parsed(text.format(tail), **weights) for tail in ("y = Identity(c)", rest))
    x = normal(1, 16, 12, 12)
    kernels = [optimized(m).explain(x).to_dict()["after"]["kernels"] for m in (bare, block)]
    assert kernels[1] <= kernels[0]
    assert_compiles(block, (x,))


def test_batch_norm_is_folded_into_large_weights_in_fast_mode():
    model = parsed(
        """g (float[1,128,30,30] x) => (float[1,128,14,14] y) {
            c = Conv(x, w)
            n = BatchNormalization(c, s, b, b, s)
            r = Relu(n)
            y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
        }""",
        w=normal(128, 128, 3, 3) / 32,
        s=abs(normal(128)) + 1,
        b=normal(128),
    )
    program, _ = as_function(model).program([Type(F32, (1, 128, 30, 30))])
    best, *_, written = compiler.search(program, Options("fast")).rewritten.candidates
    assert "multiply" in {op.name for op in written.ops} - {op.name for op in best.ops}
    assert_compiles(model, (normal(1, 128, 30, 30),))


def test_external_data_loads_and_is_not_read_again(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="m.data")
    assert path.stat().st_size < 1000
    fast = optimized(path)
    (tmp_path / "m.data").write_bytes(b"")
    assert_same(fast(x=X), expected(dense(), X))


def test_an_optimized_model_pickles_with_its_weights():
    assert_same(pickle.loads(pickle.dumps(optimized(dense())))(X), expected(dense(), X))


def test_weights_stay_in_memory_without_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert_same(as_function(dense())(X), expected(dense(), X))


def test_a_result_that_is_a_weight_is_a_copy():
    fast = optimized(parsed("g () => (float[512,512] y) { y = Identity(w) }", w=W))
    fast()[:] = 0
    np.testing.assert_array_equal(fast(), W)


def test_a_dense_layer_after_a_convolution_reads_its_weights_in_order():
    model = parsed(
        """g (float[1,64,12,12] x) => (float[1,256] y) {
            c = Conv(x, k)
            p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
            f = Flatten(p)
            y = Gemm <transB = 1> (f, w)
        }""",
        k=normal(64, 64, 1, 1) / 8,
        w=normal(256, 2304) / 48,
    )
    loops = optimized(model, threads=1).explain(normal(1, 64, 12, 12)).show("loops")
    sums = [line for line in loops.splitlines() if "reduce" in line and "0..2304" in line]
    assert sums and all("vector" in line for line in sums)  # a lane to a row would thrash
    assert_compiles(model, (normal(1, 64, 12, 12),))
