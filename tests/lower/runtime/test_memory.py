import numpy as np
from numpy._core.multiarray import get_handler_name

from saturate.ir.types import F64, I64, Type
from saturate.lower.runtime.python.executable import Executable
from saturate.lower.runtime.python.loader import runtime
from tests.lower.runtime.handwritten import addition, binary


def test_large_results_are_aligned_and_recycled_once_dropped():
    add, x = Executable(addition()), np.ones(100_000)
    (first,), (second,) = add(x, x), add(x, x)
    address, view = first.ctypes.data, first[5:]
    assert address % 64 == 0 and first.base is None and not np.shares_memory(first, second)
    del first
    assert add(x, 2 * x)[0].ctypes.data != address and (view == 2).all()
    del view
    assert add(x, x)[0].ctypes.data == address


def test_other_arrays_keep_numpys_allocator():
    result = runtime().empty(F64, (100_000,))
    assert get_handler_name(result) == "saturate"
    assert get_handler_name() == get_handler_name(result.copy()) == "default_allocator"


def test_a_result_can_be_resized():
    result = runtime().empty(I64, (10_000,))
    result[:] = np.arange(10_000)
    result.resize(500_000, refcheck=False)
    assert np.array_equal(result[:10_000], np.arange(10_000)) and not result[10_000:].any()
    result.resize(3, refcheck=False)
    assert list(result) == [0, 1, 2]


def test_kept_memory_is_bounded():
    arrays = [runtime().empty(F64, (n,)) for n in range(3000, 5_000_000, 100_000)]
    assert sum(array.nbytes for array in arrays) > 900 << 20
    del arrays
    assert 0 < runtime().kept_bytes <= 256 << 20
    arrays = [runtime().empty(F64, (2048,)) for _ in range(1000)]
    del arrays
    assert runtime().kept_bytes == 256 * 16384


def test_scratch_slots_are_apart_can_grow_and_are_reused_by_the_next_call():
    requests = [(0, 100_000), (1, 100_000), (1, 50), (2, 0), (2, 3_000_000)]
    body = "".join(
        f"""%p{i} = call ptr @saturate_scratch(ptr %call, i64 {slot}, i64 {size})
        call void @llvm.memset.p0.i64(ptr %p{i}, i8 7, i64 {size}, i1 true)
        %at{i} = getelementptr ptr, ptr %a0, i64 {i}
        store ptr %p{i}, ptr %at{i}
        """
        for i, (slot, size) in enumerate(requests)
    )
    fn = Executable(binary(body + "ret i32 0", outputs=[Type(I64, (5,))], slots=3))
    (first,) = fn()
    assert first.all() and not (first % 64).any()
    assert abs(first[0] - first[1]) >= 100_000 and first[1] == first[2] and first[3] != first[4]
    assert np.array_equal(fn()[0], first)
