"""A compiled program, and the interface between generated code and the runtime.

The entry point runs without the GIL:

    i32 @run(ptr %arrays, ptr %sizes, ptr %call)

`arrays` holds the data pointers of the inputs, then the constants, then the outputs. All are
dense, row-major, aligned to their item size and in native byte order. Only inputs with a
`write_back` are written, and a call that fails leaves them as they were (see `undo.py`).
`sizes` has an i64 for each of `Binary.symbols` and one more at the end.
The caller fills in those that the inputs' shapes give, and the code stores the others as it learns
them. `call` is the runtime's own state for this call.

The result is 0, `HOST_ERROR` after a runtime function reported an exception, `NO_MEMORY`,
`DRAWN_MEANWHILE`, or
`k + 1` when `Binary.checks[k]` failed, with the offending value in the last of `sizes`.

The code may call these functions of the runtime:

    void @saturate_parallel(ptr %task, ptr %args, i64 %tasks, i64 %threads)
        Calls `void task(ptr args, i64 index, i64 thread)` once for each index below `tasks`.
        No two tasks of one dispatch run at once with the same `thread`, which is below `threads`.
    ptr @saturate_scratch(ptr %call, i64 %slot, i64 %bytes)
        Memory aligned to 64 bytes, or null. It lasts until the call ends or the slot, one of
        `Binary.slots`, is asked for again.
    i32 @saturate_host(ptr %call, i64 %k, ptr %arrays, ptr %sizes)
        Runs `Compiled.host_ops[k]` in Python; `arrays` points to its operands, then its results.
        Not 0 if it raised.
    ptr @saturate_output(ptr %call, i64 %k, ptr %sizes)
        Allocates output `k`, one of `Binary.late_outputs`, or gives null if that raised.
    i32 @saturate_hand_back(ptr %call, i64 %count, ptr %states)
        Given each random generator's first and last state, stores all the last ones. Not 0 if a
        generator no longer has its first, and then it stores none.
    i32 @saturate_interrupted(ptr %call)
        Not 0 if a signal handler raised. Loops call it after each millisecond or so of work.
"""

from dataclasses import dataclass

from saturate.ir.errors import RangeCheck
from saturate.ir.expr import Symbol
from saturate.ir.types import Tensor, Type

HOST_ERROR, NO_MEMORY, DRAWN_MEANWHILE = -1, -2, -3


@dataclass(frozen=True)
class Binary:
    """Plain data: bytes, numbers, text and types. It holds no op and no Python code."""

    code: bytes  # an object file
    inputs: tuple[Type, ...]
    constants: tuple[Tensor, ...]
    outputs: tuple[Type, ...]
    late_outputs: frozenset[int]  # their shapes depend on data, so the caller passes null
    written: frozenset[int]  # the inputs that are written
    symbols: tuple[Symbol, ...]
    checks: tuple[RangeCheck, ...]
    slots: int
    seconds: float  # the predicted time of a call
    parts: tuple[bytes, ...] = ()  # more object files, with functions that `code` calls
