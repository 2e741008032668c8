import ctypes
import mmap
from pathlib import Path

import pytest

import saturate
from saturate.lower import jit
from saturate.lower.runtime.python.loader import runtime_code
from saturate.target.host import host_machine, named_machine

MULTIPLY_ADD = """define void @f(ptr %p) {
  %x = load <16 x float>, ptr %p
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  store <16 x float> %y, ptr %p
  ret void
}"""


@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v2", "sandybridge", "haswell", "znver4"])
def test_a_named_machine_describes_the_code_that_llvm_gives_it(cpu):
    machine = named_machine(cpu)
    text = jit.assembly(MULTIPLY_ADD, machine)
    widest = max(size for size, name in [(16, "xmm"), (32, "ymm"), (64, "zmm")] if name in text)
    assert (widest, "vfmadd" in text) == (machine.vector_bytes, machine.has_fma)


def test_code_and_the_runtime_compile_for_aarch64():
    machine = named_machine("neoverse-n1", "aarch64-unknown-linux-gnu")
    assert "fmla" in jit.assembly(MULTIPLY_ADD, machine)
    assert runtime_code(machine)[18] == 183  # ELF's EM_AARCH64


@pytest.mark.parametrize("full", [False, True])
def test_the_c_library_resolves(full):
    text = """define double @f(double %x) {
      %r = frem double %x, 4.0
      %m = call double @llvm.fma.f64(double %r, double %r, double %x)
      %w = call double @llvm.floor.f64(double %m)
      %h = fptrunc double %w to half
      %d = fpext half %h to double
      ret double %d
    }"""
    library = jit.Library(jit.object_code(text, host_machine(), full), ["f"], {})
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library["f"])(6.5) == 12


def test_libraries_outlive_their_linkers_turn():
    code = jit.object_code("define i32 @f() { ret i32 5 }", host_machine())
    libraries = [jit.Library(code, ["f"], {}) for _ in range(200)][::50]
    assert [ctypes.CFUNCTYPE(ctypes.c_int)(library["f"])() for library in libraries] == [5] * 4


def test_llvms_errors_are_ours():
    with pytest.raises(saturate.Error, match="could not compile"):
        jit.object_code("define void @f() { nonsense }", host_machine())
    with pytest.raises(saturate.Error, match="could not compile"):
        jit.object_code("define i32 @f() { %a = add i32 %a, 1 ret i32 %a }", host_machine())
    text = "declare void @absent() define void @f() { call void @absent() ret void }"
    with pytest.raises(saturate.Error, match="could not load"):
        jit.Library(jit.object_code(text, host_machine()), ["f"], {})


def test_compiling_keeps_little_memory():
    def resident_after(count):
        for n in range(count):
            jit.object_code(f"define i32 @f() {{ ret i32 {n} }}", host_machine(), full=True)
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    if not Path("/proc/self/statm").exists():
        pytest.skip("needs Linux's /proc")
    before = resident_after(20)
    assert resident_after(300) - before < 5 << 20
