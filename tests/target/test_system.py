import ctypes

import numpy as np
import pytest

from saturate.lower import jit
from saturate.lower.runtime.python.loader import runtime_code
from saturate.target.host import baseline_machine, named_machine
from saturate.target.system import MACOS, WINDOWS, system_functions

CONVERT = """
define void @convert(ptr %from, ptr %to, i64 %count) {{
entry:
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %j, %next ]
  %source = getelementptr {given}, ptr %from, i64 %i
  %target = getelementptr {wanted}, ptr %to, i64 %i
  %x = load {given}, ptr %source
  %y = call {wanted} @{name}({given} %x)
  store {wanted} %y, ptr %target
  %j = add i64 %i, 1
  %more = icmp ult i64 %j, %count
  br i1 %more, label %next, label %done
done:
  ret void
}}
"""
LLVM_TYPES = {"f2": "half", "f4": "float", "f8": "double"}


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [("__extendhfsf2", "f2", "f4"), ("__truncsfhf2", "f4", "f2"), ("__truncdfhf2", "f8", "f2")],
)
def test_our_float16_conversions_round_as_numpy_does(name, given, wanted):
    with np.errstate(all="ignore"):
        x = np.arange(1 << 16, dtype="u2").view("f2").astype(given)
        if given != "f2":
            ties = np.append((x[1:] + x[:-1]) / 2, np.array([65520, 1e30, 1e-30], given))
            x = np.concatenate([x, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        want = x.astype(wanted)
    text = system_functions(WINDOWS).partition("; LLVM calls these")[2].partition("\n")[2]
    text += CONVERT.format(name=name, given=LLVM_TYPES[given], wanted=LLVM_TYPES[wanted])
    library = jit.Library(jit.object_code(text, baseline_machine()), ["convert"], {})
    got, word = np.empty_like(want), ctypes.c_void_p
    ctypes.CFUNCTYPE(None, word, word, word)(library["convert"])(
        x.ctypes.data, got.ctypes.data, x.size
    )
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_the_runtime_compiles_for_macos():
    code = runtime_code(named_machine("generic", MACOS.triple.format("arm64")))
    assert code.startswith(b"\xcf\xfa\xed\xfe") and b"_pthread_create" in code
