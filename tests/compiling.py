"""Plans and compiles programs of primitives directly, for machines that force rare paths."""

import dataclasses

import numpy as np

from saturate.ir.builder import build
from saturate.ir.types import Type
from saturate.lower.jit import object_code
from saturate.lower.program.entry import lower_plan
from saturate.lower.runtime.python.executable import Executable
from saturate.search.fusion.planner import best_plan
from saturate.target.host import host_machine

HOST = host_machine(2)
# With tiny, slow caches, small arrays are tiled, threaded, packed in blocks and streamed.
CRAMPED = dataclasses.replace(
    HOST,
    l1=1024,
    l2=4096,
    l3=1 << 15,
    threads=3,
    l2_bandwidth=0.1,
    l3_bandwidth=0.02,
    memory_bandwidth=0.01,
)
# LLVM splits vectors that are wider than the host's, so this runs anywhere.
WIDE = dataclasses.replace(CRAMPED, vector_bytes=64, vector_registers=32)
NARROW = dataclasses.replace(CRAMPED, vector_bytes=16, threads=1)
MACHINES = HOST, CRAMPED, WIDE, NARROW


def program_of(fn, *arrays):
    return build(fn, *(Type(a.dtype, a.shape) for a in arrays))


def binary_of(program, machine=HOST, disabled=()):
    lowered = lower_plan(best_plan([program], machine, disabled), machine)
    code = object_code(lowered.text, machine, lowered.has_loops)
    return lowered.compiled.with_code(code)


def assert_runs_as_interpreted(program, args, machine=HOST, disabled=()):
    ours, theirs = ([np.array(arg) for arg in args] for _ in range(2))
    want = program.run(*theirs)
    got = Executable(binary_of(program, machine, disabled))(*ours)
    want = want if isinstance(want, tuple) else (want,)
    for a, b in zip([*got, *ours], [*want, *theirs], strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
