import gc
import pickle
import signal
import sys
import weakref

import numpy as np
import pytest

from saturate.ir import checks, control, expr
from saturate.ir.builder import build, emit
from saturate.ir.expr import Symbol
from saturate.ir.interpreter import range_check
from saturate.ir.program import DEFINITIONS, Attrs, Definition, Op, Var
from saturate.ir.types import BOOL, F64, I64, Tensor, Type
from saturate.lower.runtime.python.executable import Executable
from tests.lower.runtime.handwritten import VECTOR, N, addition, binary

X = np.arange(7.0)


@pytest.fixture(scope="module")
def add():
    return Executable(addition())


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype)
    copy[...] = x
    return copy


@pytest.mark.parametrize("n", [0, 1, 7, 5000])
def test_sizes_come_from_the_arguments(add, n):
    x = np.arange(float(n))
    (result,) = add(x, x)
    assert np.array_equal(result, 2 * x) and result.flags.owndata and result.flags.writeable


@pytest.mark.parametrize(
    "x",
    [np.arange(14.0)[::-2], X.astype(">f8"), unaligned(X), pickle.loads(pickle.dumps(X)), list(X)],
)
def test_any_layout_is_accepted(add, x):
    assert np.array_equal(add(x, X)[0], x + X)


def test_wrong_arguments_are_named(add):
    with pytest.raises(TypeError, match="takes 2 arguments"):
        add(X)
    with pytest.raises(TypeError, match="argument 1 .* not float32"):
        add(X, X.astype(np.float32))
    with pytest.raises(ValueError, match=r"not float64\[3\]"):
        add(X, X[:3])
    with pytest.raises(ValueError, match="argument 1"):
        add(X, X[None])


def test_ranges_and_assumptions_are_checked():
    m = Symbol("m", 2, 9)
    fn = Executable(addition([Type(F64, (m.expr,))] * 3, symbols=(m,)), None, [5 - m.expr])
    assert fn(X[:5], X[:5])[0].shape == (5,)
    with pytest.raises(ValueError, match="does not allow m = 1"):
        fn(X[:1], X[:1])
    with pytest.raises(ValueError, match="assumes"):
        fn(X, X)


@pytest.mark.parametrize("n", range(9))
def test_output_shapes_are_expressions(n):
    shape = ((N.expr - 5) // 3 + 2, expr.minimum(N.expr, 4), N.expr * N.expr + 1)
    fn = Executable(binary("ret i32 0", [VECTOR], [Type(F64, shape)]))
    assert fn(np.zeros(n))[0].shape == ((n - 5) // 3 + 2, min(n, 4), n * n + 1)


def test_constants_follow_the_inputs():
    fn = Executable(addition([Type(F64, (7,))] * 2, 7, constants=(Tensor(X * 10),)))
    assert np.array_equal(fn(X)[0], X * 11)


def test_written_arguments_may_be_strided_or_overlap():
    fn = Executable(addition(written=frozenset([2])))
    dense, strided, shared = np.zeros(7), np.zeros(14), np.arange(8.0)
    assert fn(X, X, dense) == fn(X, X, strided[::2]) == fn(shared[:7], X, shared[1:]) == []
    assert list(dense) == list(strided[::2]) == list(shared[1:]) == list(2 * X)
    dense.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fn(X, X, dense)


def test_a_failed_check_raises_its_error_at_its_line():
    program = build(lambda i: [checks.bind(i, 0, 3), i][1], Type(I64, ()))
    (check,) = (op for op in program.ops if op.binds)
    fn = Executable(binary("store i64 -17, ptr %sizes\nret i32 1", checks=(range_check(check),)))
    with pytest.raises(IndexError, match=r"test_executable.py:\d+: index -17 is out of bounds"):
        fn()


def test_running_out_of_memory_raises():
    body = """%p = call ptr @saturate_scratch(ptr %call, i64 0, i64 u0xFFFFFFFFFFFF)
    %null = icmp eq ptr %p, null
    %status = select i1 %null, i32 -2, i32 0
    ret i32 %status"""
    with pytest.raises(MemoryError):
        Executable(binary(body, slots=1))()
    with pytest.raises(MemoryError):
        Executable(binary("ret i32 0", outputs=[Type(F64, (1 << 45,))]))()


CALL_HOST = "%s = call i32 @saturate_host(ptr %call, i64 0, ptr %arrays, ptr %sizes)\nret i32 %s"


@pytest.fixture
def calling(monkeypatch):
    def executable(evaluate, **fields):
        definition = Definition(
            "callback", lambda x, **attrs: x, evaluate, may_fail=True, host=True
        )
        monkeypatch.setitem(DEFINITIONS, "callback", definition)
        op = Op("callback", (Var(VECTOR),), (Var(VECTOR),), Attrs({"size": N.expr + 1}))
        return Executable(binary(CALL_HOST, [VECTOR], [VECTOR], host_ops=(op,), **fields))

    return executable


@pytest.mark.parametrize("seconds", [0, 1])
def test_host_ops_see_concrete_attributes(calling, seconds):
    fn = calling(lambda x, size: x[::-1] * size, seconds=seconds)
    assert np.array_equal(fn(X)[0], X[::-1] * 8)
    assert fn(X[:0])[0].shape == (0,)


def test_host_ops_may_call_again(calling):
    fn = calling(lambda x, size: np.append(fn(x[1:])[0], x[0]) if len(x) else x)
    assert np.array_equal(fn(X)[0], X[::-1])


def test_host_ops_cannot_write_their_operands(calling):
    with pytest.raises(ValueError, match="read-only"):
        calling(lambda x, size: np.negative(x, out=x))(X)


def test_a_host_ops_exception_keeps_no_view(calling):
    with pytest.raises(np.linalg.LinAlgError) as caught:
        calling(lambda x, size: np.linalg.inv(np.outer(x, 0 * x)))(X)
    assert not any("x" in entry.locals or "views" in entry.locals for entry in caught.traceback)


@pytest.mark.parametrize("compiled", [False, True])
def test_redo_runs_its_region_for_each_size_once(compiled):
    def written(x):
        return control.loop(lambda i, y: (True, [y + x]), [x], count=N.expr)

    def redo(failed, value, x):
        return emit("redo", failed, value, x, regions=(build(written, VECTOR),))

    types = [Type(BOOL, ()), VECTOR, VECTOR]
    op = build(redo, *types).ops[-1]
    op = op.replace(attrs=Attrs(), regions=op.attrs["regions"])
    seen = []

    def compile_region(program):
        seen.append(program.inputs[0].type.shape)
        return lambda x: [program.run(x)]

    fn = Executable(
        binary(CALL_HOST, types, [VECTOR], host_ops=(op,)), compile_region if compiled else None
    )
    for n in 3, 5, 3:
        assert np.array_equal(fn(True, X[:n] * np.nan, X[:n])[0], X[:n] * (n + 1))
    assert seen == ([(3,), (5,)] if compiled else [])


def test_late_outputs_take_their_size_from_the_code():
    body = """%count = load i64, ptr %a0
    store i64 %count, ptr %sizes
    %data = call ptr @saturate_output(ptr %call, i64 1, ptr %sizes)
    %null = icmp eq ptr %data, null
    br i1 %null, label %failed, label %fill
    failed: ret i32 -1
    fill: call void @llvm.memset.p0.i64(ptr %data, i8 1, i64 %count, i1 false)
    ret i32 0"""
    outputs = [Type(F64, (2,)), Type(BOOL, (N.expr,))]
    late = frozenset([1])
    fn = Executable(binary(body, [Type(I64, ())], outputs, symbols=(N,), late_outputs=late))
    for n in 0, 3, 100_000:
        assert np.array_equal(fn(n)[1], np.ones(n, bool))
    with pytest.raises(MemoryError):
        fn(1 << 50)


@pytest.mark.parametrize("seconds", [0, 1])
def test_a_signal_stops_a_native_loop(seconds):
    body = """br label %loop
    loop: %stop = call i32 @saturate_interrupted(ptr %call)
    %go = icmp eq i32 %stop, 0
    br i1 %go, label %loop, label %done
    done: ret i32 -1"""
    fn = Executable(binary(body, seconds=seconds))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            fn()
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_calls_leak_no_references(add):
    gc.collect()
    before = sys.getrefcount(X), sys.getrefcount(F64), sys.getallocatedblocks()
    for _ in range(20_000):
        add(X, X)
    assert (sys.getrefcount(X), sys.getrefcount(F64)) <= (before[0], before[1] + 20)
    assert sys.getallocatedblocks() < before[2] + 1000


def test_code_is_unloaded_with_its_executable():
    fn = Executable(addition())
    (result,), library = fn(X, X), weakref.ref(fn._library)
    del fn
    assert library() is None and np.array_equal(result, 2 * X)
