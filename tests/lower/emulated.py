"""Runs a Binary that was compiled for AArch64, under qemu-user.

A small driver reads all arrays from standard input as one block, calls the Binary, and writes the
block back. It stands in for the runtime: tasks run one after another, and no library call is made.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np

from saturate.ir.interpreter import bind_sizes, concrete
from saturate.ir.program import Program, Var
from saturate.lower.jit import object_code

TRIPLE = "aarch64-unknown-linux-gnu"
QEMU, LINKER, ROOT = "qemu-aarch64", "aarch64-linux-gnu-ld", Path("/usr/aarch64-linux-gnu")
LIBRARIES = [ROOT / "lib" / name for name in ("libc.so.6", "libm.so.6")]
AVAILABLE = all(map(shutil.which, (QEMU, LINKER))) and all(map(Path.exists, LIBRARIES))
GAP = 64  # bytes between arrays, which must stay as they were

DRIVER = """
@block = global [{size} x i8] zeroinitializer, align 64
@arrays = global [{count} x ptr] [{pointers}]
@stdin = external global ptr
@stdout = external global ptr
declare i32 @run(ptr, ptr, ptr)
declare i64 @fread(ptr, i64, i64, ptr)
declare i64 @fwrite(ptr, i64, i64, ptr)
declare ptr @memalign(i64, i64)
declare void @exit(i32)

define void @_start() {{
  %in = load ptr, ptr @stdin
  call i64 @fread(ptr @block, i64 1, i64 {size}, ptr %in)
  %status = call i32 @run(ptr @arrays, ptr @block, ptr null)
  %out = load ptr, ptr @stdout
  call i64 @fwrite(ptr @block, i64 1, i64 {size}, ptr %out)
  call void @exit(i32 %status)
  unreachable
}}
define void @saturate_parallel(ptr %task, ptr %args, i64 %tasks, i64 %threads) {{
entry:
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %body]
  %more = icmp slt i64 %index, %tasks
  br i1 %more, label %body, label %done
body:
  %thread = urem i64 %index, %threads
  call void %task(ptr %args, i64 %index, i64 %thread)
  %next = add i64 %index, 1
  br label %test
done:
  ret void
}}
define ptr @saturate_scratch(ptr %call, i64 %slot, i64 %bytes) {{
  %data = call ptr @memalign(i64 64, i64 %bytes)
  ret ptr %data
}}
define i32 @saturate_interrupted(ptr %call) {{ ret i32 0 }}
"""


def run_emulated(compiled, machine, folder, *arrays):
    """The outputs, and then the inputs as the call left them."""
    binary = compiled.binary
    known = bind_sizes(Program(tuple(map(Var, binary.inputs)), (), (), "the program"), arrays)
    sizes = np.array([*(known.get(symbol, 0) for symbol in binary.symbols), 0], np.int64)
    outputs = [np.ones(concrete(type, known).shape, type.dtype) for type in binary.outputs]
    parts = [sizes, *arrays, *(tensor.array for tensor in binary.constants), *outputs]
    block, starts = b"", []
    for part in parts:
        starts.append(len(block))
        block += part.tobytes() + b"\xff" * (-part.nbytes % GAP + GAP)
    pointers = ", ".join(f"ptr getelementptr (i8, ptr @block, i64 {at})" for at in starts[1:])
    driver = DRIVER.format(size=len(block), count=len(parts) - 1, pointers=pointers)
    codes = object_code(driver, machine), binary.code, *binary.parts
    objects = [folder / f"{at}.o" for at in range(len(codes))]
    for path, code in zip(objects, codes, strict=True):
        path.write_bytes(code)
    subprocess.run([LINKER, "-o", folder / "main", *objects, *LIBRARIES], check=True)
    cpu = "max" if "+i8mm" in machine.features else machine.cpu
    command = [QEMU, "-cpu", cpu, "-L", ROOT, folder / "main"]
    block = subprocess.run(command, input=block, stdout=subprocess.PIPE, check=True).stdout
    found = []
    for part, start in zip(parts, starts, strict=True):
        assert block[start + part.nbytes :][:GAP] == b"\xff" * GAP, "a write left its array"
        found.append(np.frombuffer(block, part.dtype, part.size, start).reshape(part.shape))
    return found[len(found) - len(outputs) :], found[1 : 1 + len(arrays)]
