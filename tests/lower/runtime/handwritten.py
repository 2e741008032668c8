"""Binaries written by hand, so that the runtime is tested apart from code generation."""

import numpy as np

from saturate.ir.expr import Symbol
from saturate.ir.types import F64, I64, Type
from saturate.lower import jit
from saturate.lower.binary import Binary
from saturate.lower.compiled import Compiled
from saturate.target.host import host_machine

N = Symbol("n")
VECTOR = Type(F64, (N.expr,))

DECLARATIONS = """
declare void @saturate_parallel(ptr, ptr, i64, i64)
declare ptr @saturate_scratch(ptr, i64, i64)
declare i32 @saturate_host(ptr, i64, ptr, ptr)
declare ptr @saturate_output(ptr, i64, ptr)
declare i32 @saturate_interrupted(ptr)
define internal ptr @nth(ptr %table, i64 %i) alwaysinline {
  %place = getelementptr ptr, ptr %table, i64 %i
  %data = load ptr, ptr %place
  ret ptr %data
}
"""


def binary(body, inputs=(), outputs=(), functions="", host_ops=(), **fields):
    """`body` sees the first arrays as %a0, %a1, ... and the first size as %n."""
    count = len(inputs) + len(fields.get("constants", ())) + len(outputs)
    loads = "\n".join(f"%a{i} = call ptr @nth(ptr %arrays, i64 {i})" for i in range(count))
    text = f"""{DECLARATIONS}{functions}
define i32 @run(ptr %arrays, ptr %sizes, ptr %call) {{
entry:
  {loads}
  %n = load i64, ptr %sizes
  {body}
}}"""
    defaults = {
        "constants": (),
        "late_outputs": frozenset(),
        "written": frozenset(),
        "symbols": (N,) if VECTOR in inputs else (),
        "checks": (),
        "slots": 0,
        "seconds": 1.0,
    }
    code = jit.object_code(text, host_machine())
    made = Binary(code=code, inputs=tuple(inputs), outputs=tuple(outputs), **defaults | fields)
    return Compiled(made, host_ops)


def addition(types=(VECTOR, VECTOR, VECTOR), count="%n", threads=1, **fields):
    """The third array is the sum of the first two, one task an element."""
    task = """
define internal void @task(ptr %arrays, i64 %i, i64 %thread) {
  %a = call ptr @nth(ptr %arrays, i64 0)
  %b = call ptr @nth(ptr %arrays, i64 1)
  %c = call ptr @nth(ptr %arrays, i64 2)
  %a.i = getelementptr double, ptr %a, i64 %i
  %b.i = getelementptr double, ptr %b, i64 %i
  %c.i = getelementptr double, ptr %c, i64 %i
  %x = load double, ptr %a.i
  %y = load double, ptr %b.i
  %z = fadd double %x, %y
  store double %z, ptr %c.i
  ret void
}"""
    body = f"""call void @saturate_parallel(ptr @task, ptr %arrays, i64 {count}, i64 {threads})
  ret i32 0"""
    inputs = 2 - len(fields.get("constants", ())) + len(fields.get("written", ()))
    return binary(body, types[:inputs], types[inputs:], task, **fields)


def census(threads, work=0):
    """Task i counts its runs in `runs[i]` and notes its thread in `by[i]`.

    `clashes` counts tasks that found their thread's number in use. Each spins `work` times.
    """
    task = f"""
define internal void @task(ptr %arrays, i64 %i, i64 %thread) {{
entry:
  %runs = call ptr @nth(ptr %arrays, i64 0)
  %by = call ptr @nth(ptr %arrays, i64 1)
  %busy = call ptr @nth(ptr %arrays, i64 2)
  %clashes = call ptr @nth(ptr %arrays, i64 3)
  %busy.t = getelementptr i64, ptr %busy, i64 %thread
  %was = atomicrmw xchg ptr %busy.t, i64 1 seq_cst
  %runs.i = getelementptr i64, ptr %runs, i64 %i
  %by.i = getelementptr i64, ptr %by, i64 %i
  %0 = atomicrmw add ptr %runs.i, i64 1 seq_cst
  %1 = atomicrmw add ptr %clashes, i64 %was seq_cst
  br label %spin
spin:
  %k = phi i64 [0, %entry], [%next, %spin]
  store volatile i64 %thread, ptr %by.i
  %next = add i64 %k, 1
  %more = icmp ult i64 %k, {work}
  br i1 %more, label %spin, label %done
done:
  store atomic i64 0, ptr %busy.t seq_cst, align 8
  ret void
}}"""
    body = f"""call void @saturate_parallel(ptr @task, ptr %arrays, i64 %n, i64 {threads})
  ret i32 0"""
    types = [Type(I64, (N.expr,))] * 2 + [Type(I64, (2048,)), Type(I64, ())]
    return binary(body, types, (), task, symbols=(N,), written=frozenset(range(4)))


def take_census(executable, tasks):
    """The thread of each task, after checking that each ran once and alone on its thread."""
    runs, by, busy, clashes = (np.zeros(shape, np.int64) for shape in (tasks, tasks, 2048, ()))
    executable(runs, by, busy, clashes)
    assert (runs == 1).all() and not clashes
    return by
