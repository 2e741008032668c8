"""The core runs with nothing but the C library."""

import ctypes
import re

import pytest

from saturate.lower import jit
from saturate.lower.runtime import core
from saturate.target.host import baseline_machine, named_machine

C_LIBRARY = r"pthread_\w+|sched_yield|clock_gettime|posix_memalign|madvise|free|llvm\..+"

DRIVER = """
define internal void @square(ptr %squares, i64 %i, i64 %thread) {
  %place = getelementptr i64, ptr %squares, i64 %i
  %value = mul i64 %i, %i
  store i64 %value, ptr %place
  ret void
}
define void @squares(ptr %result, i64 %count) {
  %slots = alloca ptr
  %call = alloca ptr
  store ptr null, ptr %slots
  store ptr %slots, ptr %call
  %bytes = mul i64 %count, 8
  %scratch = call ptr @saturate_scratch(ptr %call, i64 0, i64 %bytes)
  call void @saturate_parallel(ptr @square, ptr %scratch, i64 %count, i64 3)
  call void @llvm.memcpy.p0.p0.i64(ptr %result, ptr %scratch, i64 %bytes, i1 false)
  call void @release_scratch(ptr %slots, i64 1)
  ret void
}
"""


@pytest.mark.parametrize(
    "machine",
    [named_machine("x86-64"), named_machine("generic", "aarch64-unknown-linux-gnu")],
    ids=lambda machine: machine.triple,
)
def test_it_names_only_the_c_library(machine):
    module = jit.llvm.parse_assembly(core.core_text(machine))
    symbols = [*module.functions, *module.global_variables]
    needed = [symbol.name for symbol in symbols if symbol.is_declaration]
    assert "pthread_create" in needed
    assert [name for name in needed if not re.fullmatch(C_LIBRARY, name)] == []


def test_it_runs_tasks_on_scratch_memory_alone():
    machine = baseline_machine()
    code = jit.object_code(core.core_text(machine) + DRIVER, machine)
    library = jit.Library(code, ["squares"], {})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # its workers never stop
    result = (ctypes.c_int64 * 1000)()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library["squares"])(result, 1000)
    assert list(result) == [i * i for i in range(1000)]
