"""Copies of the user's functions, whose globals, free variables and imports are guarded."""

from __future__ import annotations

import builtins
import functools
import operator
import sys
import traceback
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from saturate.calls.guards import MISSING, Is, OfType, Same
from saturate.frontend.control.snapshot import Globals, Slot
from saturate.frontend.python import intrinsics, substitutes
from saturate.frontend.source import lookup
from saturate.frontend.state.recording import Retrace, recording, refusal
from saturate.ir.errors import Obstacle, UnsupportedError

if TYPE_CHECKING:
    from saturate.frontend.python.environment import Environment


# The code of functions whose recursion has outgrown a trace. Frugal traces do not try it again.
RECURSIVE: weakref.WeakSet[types.CodeType] = weakref.WeakSet()


def _import(
    name: str, globals: Any = None, locals: Any = None, names: Any = (), level: int = 0
) -> Any:
    module = builtins.__import__(name, globals and globals.original, None, names, level)
    trace = recording()
    if sys.modules.get(module.__name__) is module:
        return trace.environment.adopt(
            trace.read("item", trace.hold(sys.modules), module.__name__)[0]
        )
    return trace.environment.held(module)


# Python takes these straight from the builtins. All other names are looked up by `Globals`.
_BUILTINS = {
    "__import__": _import,
    "__build_class__": substitutes.refused("a class statement"),
    "__saturate__": intrinsics,
}


class FunctionCopies:
    """Copies share their cells and their globals wherever the originals do."""

    def __init__(self, environment: Environment) -> None:
        self._environment, self._recording = environment, environment.recording
        self._cells: dict[int, tuple[types.CellType, int]] = {}  # each copy and its read, by `id`
        self._codes: dict[types.CodeType, types.CodeType] = {}  # the user's, for each copy's
        self._globals: dict[int, Globals] = {}

    def copy(self, read: int, function: types.FunctionType) -> Callable[..., Any]:
        trace, code = self._recording, function.__code__
        trace.guard(
            read,
            OfType(types.FunctionType)
            if code.co_freevars or trace.is_argument(read)
            else Is(function),
        )
        trace.guard(trace.read("attribute", read, "__code__")[0], Is(code))
        if isinstance(trace.reads[read].guard, OfType):
            trace.guard(trace.read("attribute", read, "__globals__")[0], Is(function.__globals__))
        if trace.frugal and code in RECURSIVE:
            cause = f"{function.__name__} calls itself too often to be unrolled"
            raise refusal(cause, None, Obstacle.TOO_LONG, "write it as a loop")
        holders = [
            trace.read("item", trace.read("attribute", read, "__closure__")[0], at)[0]
            for at in range(len(code.co_freevars))
        ]
        new = [holder for holder in holders if id(trace.seen[holder]) not in self._cells]
        cells = dict(zip(code.co_freevars, map(self._cell, holders), strict=True))
        try:
            rewritten = lookup.rewritten(code, function.__globals__)
        except UnsupportedError as error:
            raise refusal(error.cause, error.source) from None
        if rewritten is code and lookup.tests_for_none(code) and not trace.choices.unrewritten:
            trace.choices.unrewritten = True
            if trace.nullable:
                raise Retrace
        closure = tuple(cells[name] for name in rewritten.co_freevars)
        copy = types.FunctionType(
            rewritten, self._namespace(function.__globals__), function.__name__, None, closure
        )
        copy.__qualname__, copy.__doc__ = function.__qualname__, function.__doc__
        self._environment.stand_for(read, copy)
        self._codes[rewritten] = code
        trace.allow_for(len({line for *_, line in code.co_lines()}))
        for holder, (name, cell) in zip(holders, cells.items(), strict=True):
            if holder in new:
                inside = trace.read("attribute", holder, "cell_contents")[0]
                self._environment.names[holder] = self._environment.names[inside] = name
                (slot := Slot(cell, None, name)).set(self._environment.adopt(inside))
                self._environment.journal.watch_slot(slot, setattr, holder, "cell_contents")
        for name in lookup.assigned_globals(code):
            self._assigned_global(function.__globals__, name)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                setattr(copy, name, self._environment.member(read, name))
        if trace.reads[read].kind != "object" or vars(function):
            copy.__dict__ = self.attributes(read)
        return copy

    def attributes(self, function: int) -> dict[str, Any]:
        found = self._environment.member(function, "__dict__")
        if type(found) is not dict:
            raise refusal("the attributes of this function keep changing")
        return found

    def _cell(self, read: int) -> types.CellType:
        """Functions that share a variable share its copy."""
        trace = self._recording
        copy, first = self._cells.setdefault(id(trace.seen[read]), (types.CellType(), read))
        if first == read:
            self._environment.journal.objects.append(read)
        elif first < read:
            trace.guard(read, Same(first))
        return copy

    def _assigned_global(self, original: dict[str, Any], name: str) -> None:
        namespace, read = self._namespace(original), self._recording.hold(original)
        if name not in namespace:
            found = self._environment.adopt(self._recording.read("item", read, name)[0])
            if found is MISSING:
                raise refusal(f"making the global {name!r} is not supported", None, Obstacle.EFFECT)
            namespace[name] = found
            self._environment.journal.watch_slot(
                Slot(namespace, name, name), operator.setitem, read, name
            )

    def _namespace(self, original: dict[str, Any]) -> Globals:
        if id(original) not in self._globals:
            read = self._recording.hold(original)
            namespace = Globals(original, functools.partial(self._global, read))
            namespace.update(__builtins__=_BUILTINS, __name__=original.get("__name__"))
            self._globals[id(original)] = namespace
        return self._globals[id(original)]

    def _global(self, namespace: int, name: str) -> Any:
        if name == "__saturate__":
            return intrinsics
        trace = self._recording
        for names in namespace, trace.hold(vars(builtins)):
            if (
                found := self._environment.adopt(trace.read("item", names, name)[0])
            ) is not MISSING:
                return found
        raise KeyError(name)

    def note_recursion(self, error: Exception) -> None:
        """Remember the functions that had called themselves when a trace grew too long."""
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        RECURSIVE.update(code for copy, code in self._codes.items() if codes.count(copy) > 1)
