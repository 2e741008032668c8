"""Runs a Binary with an unreadable page against each array, so that a stray access is a crash.

    outputs = run_guarded(compiled, *arrays)      # in a child process
    with guard_pages(at_end): ...               # in this one

Inputs, constants, outputs and scratch slots are guarded: once at their ends, once at their starts.
Scratch is aligned to 64 bytes, so an overrun of a slot shows only past the next multiple of 64.
Outputs and scratch start as 0xFF bytes, which are NaN, so a read of unwritten memory shows too.
"""

import contextlib
import ctypes
import faulthandler
import functools
import mmap
import os
import pickle
import signal
from unittest import mock

import numpy as np

from saturate.ir.types import Tensor
from saturate.lower import jit
from saturate.lower.runtime.python.abi import Object, Word, c_function
from saturate.lower.runtime.python.executable import Executable
from saturate.lower.runtime.python.loader import address_of, runtime
from saturate.target.host import host_machine

PAGE = mmap.PAGESIZE

HANDLER = """
@setting = global i64 0
@name = constant [12 x i8] c"mem_handler\\00"
@handler = global { [127 x i8], i8, [5 x ptr] } { [127 x i8] zeroinitializer, i8 1,
  [5 x ptr] [ptr null, ptr @allocate, ptr @zeroed, ptr @resize, ptr @release] }
"""

# A block is a page that holds its size, a guard, the data's pages and a guard.
ALLOCATOR = f"""
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @mprotect(ptr, i64, i32)
declare i32 @munmap(ptr, i64)

define i64 @whole_pages(i64 %bytes) {{
  %padded = add i64 %bytes, {PAGE - 1}
  %pages = and i64 %padded, {-PAGE}
  ret i64 %pages
}}
define ptr @block(ptr %data) {{
  %first = call ptr @llvm.ptrmask.p0.i64(ptr %data, i64 {-PAGE})
  %base = getelementptr i8, ptr %first, i64 {-2 * PAGE}
  ret ptr %base
}}
define ptr @allocate(ptr %context, i64 %bytes) {{
  %pages = call i64 @whole_pages(i64 %bytes)
  %total = add i64 %pages, {3 * PAGE}
  %base = call ptr @mmap(
    ptr null, i64 %total, i32 0, i32 {mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS}, i32 -1, i64 0)
  %failed = icmp eq ptr %base, inttoptr (i64 -1 to ptr)
  br i1 %failed, label %none, label %mapped
none:
  ret ptr null
mapped:
  call i32 @mprotect(ptr %base, i64 {PAGE}, i32 {mmap.PROT_READ | mmap.PROT_WRITE})
  store i64 %bytes, ptr %base
  %first = getelementptr i8, ptr %base, i64 {2 * PAGE}
  call i32 @mprotect(ptr %first, i64 %pages, i32 {mmap.PROT_READ | mmap.PROT_WRITE})
  call void @llvm.memset.p0.i64(ptr %first, i8 -1, i64 %pages, i1 false)
  %slack = sub i64 %pages, %bytes
  %at_end = load i64, ptr @setting
  %offset = mul i64 %slack, %at_end
  %data = getelementptr i8, ptr %first, i64 %offset
  ret ptr %data
}}
define ptr @zeroed(ptr %context, i64 %count, i64 %size) {{
  %bytes = mul i64 %count, %size
  %data = call ptr @allocate(ptr null, i64 %bytes)
  %failed = icmp eq ptr %data, null
  %cleared = select i1 %failed, i64 0, i64 %bytes
  call void @llvm.memset.p0.i64(ptr %data, i8 0, i64 %cleared, i1 false)
  ret ptr %data
}}
define ptr @resize(ptr %context, ptr %old, i64 %bytes) {{
  %new = call ptr @allocate(ptr null, i64 %bytes)
  %base = call ptr @block(ptr %old)
  %had = load i64, ptr %base
  %common = call i64 @llvm.umin.i64(i64 %had, i64 %bytes)
  call void @llvm.memmove.p0.p0.i64(ptr %new, ptr %old, i64 %common, i1 false)
  call void @release(ptr null, ptr %old, i64 %had)
  ret ptr %new
}}
define void @release(ptr %context, ptr %data, i64 %unreliable) {{
  %none = icmp eq ptr %data, null
  br i1 %none, label %done, label %unmap
unmap:
  %base = call ptr @block(ptr %data)
  %bytes = load i64, ptr %base
  %pages = call i64 @whole_pages(i64 %bytes)
  %total = add i64 %pages, {3 * PAGE}
  call i32 @munmap(ptr %base, i64 %total)
  br label %done
done:
  ret void
}}
"""

_slots = {}


@ctypes.CFUNCTYPE(Word, Word, ctypes.c_int64, ctypes.c_int64)
def _scratch(call, slot, nbytes):
    try:
        _slots[call, slot] = np.empty(-(-max(nbytes, 1) // 64) * 64, np.uint8)
    except (MemoryError, ValueError):
        return 0
    return _slots[call, slot].ctypes.data


@functools.cache
def _handler(text):
    """Its code and its capsule. Arrays may outlive this module, so the code is never unloaded."""
    code = jit.object_code(HANDLER + text, host_machine())
    library = jit.Library(code, ["setting", "name", "handler"], {})
    c_function("Py_IncRef", None, Object)(library)
    capsule = c_function("PyCapsule_New", Object, Word, Word, Word)
    return library, capsule(library["handler"], library["name"], None)


@contextlib.contextmanager
def allocating_with(text, setting=0):
    """New arrays get their memory from the four functions of `HANDLER`, which `text` defines."""
    library, capsule = _handler(text)
    ctypes.c_int64.from_address(library["setting"]).value = setting
    set_handler = ctypes.PYFUNCTYPE(Object, Object)(address_of("PyDataMem_SetHandler"))
    before = set_handler(capsule)
    try:
        yield
    finally:
        set_handler(before)


@contextlib.contextmanager
def guard_pages(at_end):
    """Guards new arrays, and the scratch of code that is loaded meanwhile."""
    scratch = {"saturate_scratch": ctypes.cast(_scratch, Word).value}
    with (
        mock.patch.dict(runtime().services, scratch),
        # `_scratch` needs the GIL, also on a worker, so the caller must not keep it while it waits.
        mock.patch("saturate.lower.runtime.python.executable._BRIEF_SECONDS", -1),
        allocating_with(ALLOCATOR, at_end),
    ):
        yield
    _slots.clear()


def run_guarded(compiled, *arrays):
    """The outputs, as `Executable` gives them. Raises AssertionError after a stray access."""
    runtime(), _handler(ALLOCATOR)
    for at_end in False, True:
        outputs, after = _in_child(functools.partial(_run, compiled, arrays, at_end), at_end)
    for i in compiled.binary.written:
        arrays[i][...] = after[i]
    return outputs


def with_copied_constants(compiled):
    """Inside `guard_pages`, this gives its constants guards."""
    return compiled.with_constants(Tensor(x.array.copy()) for x in compiled.binary.constants)


def _run(compiled, arrays, at_end):
    with guard_pages(at_end):
        copies = [np.array(array, order="C") for array in arrays]
        outputs = Executable(with_copied_constants(compiled))(*copies)
    for i in set(range(len(arrays))) - compiled.binary.written:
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
