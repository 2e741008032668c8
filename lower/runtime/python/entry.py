"""A traced call's inputs, run and result, as steps of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from saturate.calls import generators
from saturate.calls.guards import Equal, OfType, Read, Shaped
from saturate.calls.traced_call import (
    Build,
    Given,
    Input,
    Literal,
    Output,
    Recipe,
    TracedCall,
    View,
    window,
)
from saturate.ir.expr import hint
from saturate.ir.types import Type
from saturate.lower.runtime.python import abi
from saturate.lower.runtime.python.executable import Executable
from saturate.lower.runtime.python.opcodes import Opcode
from saturate.lower.runtime.python.reads import PythonOnly, Reads, sizes
from saturate.lower.runtime.python.table import Entry, Operand


def native_entry(call: TracedCall, executable: Executable) -> Entry | None:
    """The table that checks and runs this call, if there is one."""
    try:
        return _Translation(call, executable).entry
    except PythonOnly:
        return None


def python_entry(reads: Sequence[Read], function: Callable[..., object]) -> Entry | None:
    """The table that hands a call to a Python function if it passes these guards."""
    try:
        table = Reads(reads).table
    except PythonOnly:
        return None
    positional = reads[0].guard.length  # type: ignore[union-attr]
    call = table.pin(function), table.words(table.arguments), positional, table.keywords
    return table.finish(table.make("PyObject_Vectorcall", *call))


class _Translation:
    def __init__(self, call: TracedCall, executable: Executable) -> None:
        if any(input.form == "copy" for input in call.inputs) and any(
            input.written for input in call.inputs
        ):
            raise PythonOnly  # overlap is a matter of the originals, not of their copies
        self.call, self.reads = call, Reads(call.reads)
        self.table = table = self.reads.table
        table.settle(list(dict.fromkeys([*call.conditions, *executable.assumptions])))
        types = executable.binary.inputs
        inputs = [self._input(*pair) for pair in zip(call.inputs, types, strict=True)]
        uses = list(_outputs_in(call.result))
        arrays = {use.position for use in uses if use.form == "array"}
        self.scalars = {use.position for use in uses} - arrays
        self.outputs = executable.emit(table, inputs, sorted(self.scalars))
        self.results: dict[int, tuple[Recipe | int, Operand]] = {}
        self.entry = table.finish(self._result(call.result))

    def _input(self, input: Input, type: Type) -> Operand:
        """The address of an input's data."""
        table, x, guard = (
            self.table,
            self.reads.object(input.read),
            self.call.reads[input.read].guard,
        )
        if input.form == "scalar" and isinstance(guard, Equal):
            data = np.array(guard.value, type.dtype)
            return table.step(Opcode.LOAD, table.pin(data), abi.DATA)
        if (
            input.form == "scalar"
            and isinstance(guard, OfType)
            and np.dtype(guard.type) == type.dtype
        ):
            if guard.type is int:
                return table.words([self.reads.data[input.read]])
            if guard.type is bool:
                return table.words([table.call("PyObject_IsTrue", x)])
            return table.step(Opcode.ADD, x, abi.NUMBER)
        if input.form == "state" and (layout := generators.layout(input.source)) is not None:
            state = table.step(Opcode.LOAD, table.new_array(type), abi.DATA)
            table.require("load_generator", layout.ctypes.data, x, state)
            return state
        if not isinstance(guard, Shaped):
            raise PythonOnly
        if input.form in ("size", "stride"):
            return 0  # it has no elements, and the guard has given its symbol a value
        shape = sizes(guard)
        if input.form == "copy" and shape == type.shape:
            copy = table.new_array(type)
            status = table.call("PyObject_SetItem", copy, id(...), x)
            table.step(Opcode.SAME, table.step(Opcode.MASK, status, 0xFFFFFFFF), 0)
            return table.step(Opcode.LOAD, copy, abi.DATA)
        if (
            guard.dtype != type.dtype
            or not guard.aligned
            or (input.written and not guard.writeable)
        ):
            raise PythonOnly
        if input.form == "flat" and type.shape == (input.length,):
            return table.step(Opcode.ADD, self.reads.data[input.read], input.offset)
        if input.form == "span" and guard.strides:
            steps = zip(shape, guard.strides, strict=True)
            lowest = sum((n - 1) * stride for n, stride in steps if hint(stride) < 0)
            return table.step(Opcode.ADD, self.reads.data[input.read], table.size(lowest))
        if (
            input.form == "dense"
            and guard.order == input.order
            and tuple(shape[i] for i in input.order) == type.shape
        ):
            return self.reads.data[input.read]
        raise PythonOnly

    def _result(self, recipe: Recipe | int) -> Operand:
        """A recipe that is in two places gives one object."""
        if id(recipe) not in self.results:  # the recipe is kept, or another could get its `id`
            self.results[id(recipe)] = recipe, self._assembled(recipe)
        return self.results[id(recipe)][1]

    def _assembled(self, recipe: Recipe | int) -> Operand:
        table = self.table
        match recipe:
            case Output(position, form):
                output = self.outputs[position]
                if form == "python":
                    return table.make(
                        "PyObject_VectorcallMethod", table.pin("item"), table.words([output]), 1, 0
                    )
                if form == "scalar" and position not in self.scalars:
                    return table.make("PyObject_GetItem", output, table.pin(()))
                return output
            case Given(read):
                return self.reads.object(read)
            case Literal(value):
                return table.pin(value)
            case View(base, offset, shape, strides, writeable):
                parts = base, offset, Build(tuple, shape), Build(tuple, strides), Literal(writeable)  # type: ignore[arg-type]
                return table.make(*table.invocation(window, *map(self._result, parts)))
            case Build(make, items):
                made = table.sequence(tuple if make is tuple else list, [*map(self._result, items)])
                return made if make in (tuple, list) else table.make(*table.invocation(make, made))
        return table.pin(recipe)


def _outputs_in(recipe: Recipe | int) -> Iterator[Output]:
    if isinstance(recipe, Output):
        yield recipe
    elif isinstance(recipe, Build):
        for item in recipe.items:
            yield from _outputs_in(item)
    elif isinstance(recipe, View):
        for part in (recipe.base, recipe.offset, *recipe.shape, *recipe.strides):
            yield from _outputs_in(part)
