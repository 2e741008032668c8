"""Runs a Binary with an unreadable page against each array, so that a stray access is a crash.

    outputs = run_guarded(binary, *arrays)

Inputs, constants, outputs and scratch slots are guarded: once at their ends, once at their starts.
Scratch is aligned to 64 bytes, so an overrun of a slot shows only past the next multiple of 64.
Outputs and scratch start as 0xFF bytes, which are NaN, so a read of unwritten memory shows too.
"""

import ctypes
import dataclasses
import faulthandler
import functools
import mmap
import os
import pickle
import signal

import numpy as np

from saturate.ir.types import Tensor
from saturate.lower import jit
from saturate.lower.runtime.executable import Executable
from saturate.lower.runtime.native import Object, Word, address_of, c_function, runtime
from saturate.plan.host import host_machine

# Nothing is ever freed: each run has a process of its own.
ALLOCATOR = f"""
@at_end = global i64 0
@name = constant [12 x i8] c"mem_handler\\00"
@handler = global {{ [127 x i8], i8, [5 x ptr] }} {{ [127 x i8] zeroinitializer, i8 1,
  [5 x ptr] [ptr null, ptr @allocate, ptr @zeroed, ptr @grow, ptr @keep] }}
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @mprotect(ptr, i64, i32)

define ptr @allocate(ptr %context, i64 %bytes) {{
  %padded = add i64 %bytes, {mmap.PAGESIZE - 1}
  %pages = and i64 %padded, {-mmap.PAGESIZE}
  %total = add i64 %pages, {2 * mmap.PAGESIZE}
  %base = call ptr @mmap(
    ptr null, i64 %total, i32 0, i32 {mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS}, i32 -1, i64 0)
  %first = getelementptr i8, ptr %base, i64 {mmap.PAGESIZE}
  call i32 @mprotect(ptr %first, i64 %pages, i32 {mmap.PROT_READ | mmap.PROT_WRITE})
  call void @llvm.memset.p0.i64(ptr %first, i8 -1, i64 %pages, i1 false)
  %slack = sub i64 %pages, %bytes
  %at_end = load i64, ptr @at_end
  %offset = mul i64 %slack, %at_end
  %data = getelementptr i8, ptr %first, i64 %offset
  ret ptr %data
}}
define ptr @zeroed(ptr %context, i64 %count, i64 %size) {{
  %bytes = mul i64 %count, %size
  %data = call ptr @allocate(ptr null, i64 %bytes)
  call void @llvm.memset.p0.i64(ptr %data, i8 0, i64 %bytes, i1 false)
  ret ptr %data
}}
define ptr @grow(ptr %context, ptr %data, i64 %bytes) {{ ret ptr null }}
define void @keep(ptr %context, ptr %data, i64 %bytes) {{ ret void }}
define ptr @scratch(ptr %call, i64 %slot, i64 %bytes) {{
  %padded = add i64 %bytes, 63
  %lines = and i64 %padded, -64
  %data = call ptr @allocate(ptr null, i64 %lines)
  ret ptr %data
}}
"""


@functools.cache
def allocator():
    code = jit.object_code(ALLOCATOR, host_machine())
    return jit.Library(code, ["at_end", "name", "handler", "scratch"], {})


def run_guarded(binary, *arrays):
    """The outputs, as `Executable` gives them. Raises AssertionError after a stray access."""
    runtime(), allocator()
    for at_end in False, True:
        outputs, after = _in_child(functools.partial(_run, binary, arrays, at_end), at_end)
    for i in binary.written:
        arrays[i][...] = after[i]
    return outputs


def _run(binary, arrays, at_end):
    library = allocator()
    ctypes.c_int64.from_address(library["at_end"]).value = at_end
    capsule = c_function("PyCapsule_New", Object, Word, Word, Word)
    set_handler = ctypes.PYFUNCTYPE(Object, Object)(address_of("PyDataMem_SetHandler"))
    set_handler(capsule(library["handler"], library["name"], None))
    runtime().services["saturate_scratch"] = library["scratch"]
    constants = tuple(Tensor(tensor.array.copy()) for tensor in binary.constants)
    copies = [np.array(array, order="C") for array in arrays]
    outputs = Executable(dataclasses.replace(binary, constants=constants))(*copies)
    for i in set(range(len(arrays))) - binary.written:
        assert copies[i].tobytes() == np.asarray(arrays[i]).tobytes(), f"input {i} was written"
    return outputs, copies


def _in_child(run, at_end):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            faulthandler.disable()
            with open(writer, "wb") as pipe:
                try:
                    pickle.dump(run(), pipe)
                except Exception as error:
                    pickle.dump(error, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        message = pipe.read()
    if status := os.waitpid(child, 0)[1]:
        where = "past the end" if at_end else "before the start"
        raise AssertionError(f"{signal.Signals(os.WTERMSIG(status)).name}: an access {where}?")
    result = pickle.loads(message)
    if isinstance(result, Exception):
        raise result
    return result
