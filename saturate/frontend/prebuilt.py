"""Calls of what needs no tracing: a Program, and what a model's have in common with it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from saturate.calls.guards import Keyed, Read, Shaped, Sized
from saturate.calls.traced_call import Build, Input, Output, TracedCall
from saturate.frontend.state.recording import ObservedSizes
from saturate.ir.builder import building, current
from saturate.ir.composite import dispatch
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr
from saturate.ir.interpreter import bind_sizes, concrete, write_backs
from saturate.ir.passes.flatten import simplify
from saturate.ir.passes.renaming import renamed, sizes_of
from saturate.ir.program import Program
from saturate.ir.types import Type
from saturate.ir.value import Value, as_value, is_weak


def _sole_symbol(size: Any) -> Any:
    return size.atoms()[0] if isinstance(size, Expr) and size == size.atoms()[0].expr else None


def call_of(
    program: Program, arrays: Sequence[np.ndarray], more: Sequence[Expr] = ()
) -> TracedCall:
    """A call with these arrays as the program's inputs, by position."""
    written = {op.operands[0] for op in write_backs(program)}
    reads = [
        Read("args", 0, None, Sized(tuple, len(arrays))),
        Read("kwargs", 0, None, Keyed(dict, ())),
    ]
    conditions: list[Any] = [*program.assumptions, *more]
    inputs = []
    for at, (var, x) in enumerate(zip(program.inputs, arrays, strict=True)):
        shape: list[Any] = []
        for size, actual in zip(var.type.shape, x.shape, strict=True):
            symbol = _sole_symbol(size)
            shape.append(symbol or actual)
            if symbol:
                conditions += [] if symbol.low is None else [size - symbol.low]
                conditions += [] if symbol.high is None else [symbol.high - size]
            else:
                conditions += [size - actual, actual - size]
        if var in written and not x.flags.writeable:
            raise ValueError(f"argument {var.name or at} of {program.name} is read-only")
        rows, writeable = tuple(range(x.ndim)), True if var in written else None
        if x.flags.c_contiguous and x.flags.aligned and x.dtype.isnative:
            guard, form = Shaped(x.dtype, tuple(shape), rows, None, True, writeable), "dense"
        else:
            guard, form = Shaped(x.dtype, tuple(shape), None, None, None, writeable), "copy"
        inputs.append(Input(len(reads), form, var in written, rows))
        reads.append(Read("item", 0, at, guard))
    outputs = tuple(map(Output, range(len(program.outputs))))
    result = outputs[0] if len(outputs) == 1 else Build(tuple, outputs)
    kept = tuple(e for e in dict.fromkeys(conditions) if isinstance(e, Expr))
    return TracedCall(program, tuple(reads), kept, tuple(inputs), result)


def with_state(call: TracedCall) -> TracedCall:
    """The call of the program without structural ops, to which parameters are inputs."""
    program, states, names = simplify(call.program)
    written = {op.operands[0] for op in write_backs(program)}
    hidden = zip(states, program.inputs[len(call.inputs) :], strict=True)
    inputs = [
        Input(
            at,
            "sharded" if state.sharded else "dense",
            var in written,
            tuple(range(state.array.ndim)),
        )
        for at, (state, var) in enumerate(hidden, len(call.reads))
    ]
    reads = [
        Read(
            "object",
            0,
            x,
            None if sharded else Shaped(x.dtype, x.shape, tuple(range(x.ndim)), None),
        )
        for x, sharded in ((state.array, state.sharded) for state in states)
    ]
    return dataclasses.replace(
        call,
        program=program,
        reads=(*call.reads, *reads),
        inputs=(*call.inputs, *inputs),
        names=names,
    )


class Ready:
    """Takes a fixed list of arrays, by position or by name."""

    def arguments(self, /, *args: Any, **kwargs: Any) -> Sequence[np.ndarray]:
        """The arrays in order, checked."""
        raise NotImplementedError

    def call_for(
        self, arrays: Sequence[np.ndarray], history: ObservedSizes, dynamic: Any
    ) -> TracedCall:
        raise NotImplementedError

    def release(self) -> None:
        """Give up the memory that only compiling needs."""

    def _program_for(self, types: Sequence[Type]) -> Program:
        raise NotImplementedError

    name: str
    names: Sequence[str | None]

    def _ordered(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        rest = self.names[len(args) :]
        if len(args) > len(self.names) or set(rest) != kwargs.keys():
            listed = ", ".join(name or f"argument {at}" for at, name in enumerate(self.names))
            got = ", ".join([f"{len(args)} by position", *kwargs])
            raise TypeError(f"{self.name} takes {listed or 'no arguments'}, but got {got}")
        return [*args, *(kwargs[name] for name in rest)]  # type: ignore[index]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Inside a trace the program's ops become part of it. Elsewhere they are interpreted."""
        if building():
            return dispatch(self._inline, *self._ordered(args, kwargs))
        arrays = self.arguments(*args, **kwargs)
        return self.call_for(arrays, ObservedSizes(), False).program.run(*arrays)

    def _inline(self, *args: Any) -> Any:
        values = [as_value(x) for x in args]
        types = [value.type for value in values]
        original = self._program_for(types)
        sizes = sizes_of(original, types)
        program = renamed(original, sizes)
        if write_backs(program) or [var.type for var in program.inputs] != types:
            raise UnsupportedError(
                f"inside a trace, {self.name} must get exactly the types of its inputs,"
                " and must not write to them"
            )
        for assumption in original.assumptions:
            if not concrete(assumption, sizes) >= 0:
                raise ValueError(f"{self.name} assumes {assumption} >= 0")
        results: list[Value] = current().inline(program, values)
        return results[0] if len(results) == 1 else tuple(results)


class ReadyProgram(Ready):
    def __init__(self, program: Program) -> None:
        self.program, self.name = program, program.name
        self.names = [var.name for var in program.inputs]

    def arguments(self, /, *args: Any, **kwargs: Any) -> Sequence[np.ndarray]:
        arrays = []
        for var, x in zip(self.program.inputs, self._ordered(args, kwargs), strict=True):
            if isinstance(x, np.ndarray) and type(x) is not np.ndarray:
                raise TypeError(f"{self.name} takes plain arrays, not a {type(x).__name__}")
            arrays.append(np.asarray(x, np.result_type(x, var.type.dtype) if is_weak(x) else None))
        bind_sizes(self.program, arrays)
        return arrays

    def call_for(
        self, arrays: Sequence[np.ndarray], history: ObservedSizes, dynamic: Any
    ) -> TracedCall:
        return call_of(self.program, arrays)

    def _program_for(self, types: Sequence[Type]) -> Program:
        return self.program
