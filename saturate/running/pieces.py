"""Python runs a function, and each run of statements that traces is compiled as a piece."""

from __future__ import annotations

import ast
import builtins
import functools
import sysconfig
import traceback
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from saturate.calls.guards import MISSING, Equal, Is, Keyed, OfType, Read, Shaped, Sized, run_reads
from saturate.calls.sending import Replay
from saturate.calls.traced_call import TracedCall
from saturate.frontend.python.functions import RECURSIVE
from saturate.frontend.source.splitting import Splitting
from saturate.frontend.state import purity
from saturate.frontend.state.recording import ObservedSizes
from saturate.frontend.tracer import TracedPiece, Untraceable, trace_call
from saturate.ir.errors import Obstacle, Source, UnsupportedError
from saturate.ir.expr import Symbol
from saturate.running import payoff
from saturate.running.versions import Shared, Versions

# A function has its own pieces for this many kinds of call. Further kinds share the last one's.
_MOST_KINDS = 8
_MOST_CALLEES = 256
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib")})
_CONTAINER_METHODS = {name for kind in (np.ndarray, list, dict, set, str) for name in dir(kind)}


def _too_small(source: Source | None) -> UnsupportedError:
    return UnsupportedError("it does too little to gain from compiling", source, Obstacle.TOO_SMALL)


def _nothing(*_: Any) -> None:
    """Stands for a piece that never runs."""


def as_refusal(error: Exception) -> UnsupportedError:
    if isinstance(error, UnsupportedError):
        return error
    source = getattr(error, "traced_at", None)
    return UnsupportedError(f"tracing raised {type(error).__name__}: {error}", source)


class CompiledPiece(Versions):
    """The statements from one on, as far as they trace. It gives None where Python must run."""

    def __init__(self, split: Split, number: int) -> None:
        super().__init__(split.shared)
        self._split, self._number = split, number
        self.count = len(split.splitting.statements[number].rest)  # the most that may trace
        self._history.most_values = 1 if split.changing else self._history.most_values
        self._last = 0  # how many statements the newest version has
        self._small: payoff.Smallness | None = None

    def _unless_small(self, *args: Any) -> Any:
        if self._small and self._small.holds(args):
            if self._small.is_settled:
                self._split.drop([self._number])
            return None
        self._small, self.__call__ = None, self._python_call
        return self._python_call(*args)

    def _traced(self, args: Any, kwargs: Any, history: ObservedSizes) -> TracedCall:
        split, rest = self._split, self._split.splitting.statements[self._number].rest
        count = next(
            (at for at, k in enumerate(rest[: self.count]) if k in split.obstacles), self.count
        )
        history.shows_order = split.shared.shows_order
        while True:
            piece = TracedPiece(*split.splitting.piece(self._number, count))
            try:
                call = trace_call(piece, args, kwargs, history)
                break
            except Untraceable as failure:
                count = min(failure.statement or 0, count - 1)
                if not count:
                    raise
        self._last = count
        if payoff.saving(call) < payoff.PIECE:
            self._small = payoff.Smallness(args) if payoff.may_grow(call.program) else None
            raise Untraceable(_too_small(split.source(self._number)), statement=count)
        return call

    def _plain(self, replay: Replay | None, args: Any, kwargs: Any) -> None:
        self._split.replay = replay or self._split.replay

    def _refused(self, failure: Untraceable, args: Any, kwargs: Any) -> Any:
        split, error = self._split, as_refusal(failure.error)
        if failure.statement is None and self._last > 1:
            self.count, self._last = self._last // 2, 0  # the cause is in one of its statements
            return self._python_call(*args)
        split.shared.profile.reasons[split.source(self._number)] = error
        missing = error.kind is Obstacle.CHANGING  # as most calls will from now on
        if failure.genuine or any(
            not missing or payoff.saving(entry.call) > payoff.MISS for entry in self._entries
        ):
            self._traces += 7  # other calls may compile, but soon only as the time allows
        elif error.kind is Obstacle.TOO_SMALL:  # and so is every part of it
            statements = split.splitting.statements
            last = statements[self._number].rest[(failure.statement or 1) - 1]
            split.drop(range(self._number + bool(self._small), statements[last].end))
            self.__call__ = self._unless_small
        else:
            split.obstacles.add(self._number)
            split.drop([self._number])
        return None


class Split:
    """One function as Python around its pieces. The generated code reaches them through this."""

    missing = MISSING

    def __init__(
        self, shared: Shared, splitting: Splitting, changed: Callable[[], None], changing: bool
    ) -> None:
        self.changing = changing  # if a value keeps changing, its pieces need not learn that again
        self.shared, self.profile, self.splitting = shared, shared.profile, splitting
        shared.shows_order |= splitting.shows_order
        self.obstacles: set[int] = set()  # the statements that cannot be traced
        self.replay: Replay | None = None
        self._changed = changed
        self.pieces: list[Any] = [
            CompiledPiece(self, number) if splitting.starts_a_piece(number) else _nothing
            for number in range(len(splitting.statements))
        ]
        self._python: Callable[..., Any] | None = None
        self._timed = False

    def source(self, number: int) -> Source:
        file = self.splitting.function.__code__.co_filename
        return Source(file, self.splitting.statements[number].node.lineno)

    def learn_from(self, error: UnsupportedError) -> None:
        """The first piece would only repeat the whole function's trace, up to the same obstacle."""
        code, first = self.splitting.function.__code__, self.pieces[0]
        frames = traceback.walk_tb(error.__traceback__)
        own = code.co_filename, code.co_name
        line = next((at for f, at in frames if (f.f_code.co_filename, f.f_code.co_name) == own), 0)
        statements = self.splitting.statements
        for count, number in enumerate(statements[0].rest if first is not _nothing else ()):
            node = statements[number].node
            if count and node.lineno <= line <= (node.end_lineno or 0):
                first.count = count

    def enter(self, number: int | None) -> None:
        self.profile.enter(None if number is None else self.source(number))

    def end_replay(self) -> None:
        replay, self.replay = self.replay, None
        if replay:
            replay.end()

    def drop(self, numbers: Any) -> None:
        """Leave these statements to Python. Calls that start from now on do not even ask."""
        for number in numbers:
            self.pieces[number] = _nothing
        if self._python:
            self._python = None
            self._changed()

    @property
    def settled(self) -> Callable[..., Any] | None:
        """The function as it will stay, unless more is learnt."""
        return None if self._timed else self._python

    def python(self) -> Callable[..., Any]:
        if self._python is None or self._timed != self.profile.on:
            pieces = {at for at, piece in enumerate(self.pieces) if piece is not _nothing}
            with self.profile.paused():
                self._timed = self.profile.on
                self._python = self.splitting.python(self, pieces, self._timed, self._follows)
            self._changed()
        return self._python

    def _follows(self, node: ast.expr) -> bool:
        """Whether a call may be of one of the user's functions, as far as its text tells."""
        if isinstance(node, ast.Attribute):
            owner = self._global(node.value)
            if type(owner) is types.ModuleType:
                return _is_followed(vars(owner).get(node.attr))
            return node.attr not in _CONTAINER_METHODS
        found = self._global(node)
        return found is MISSING or isinstance(found, Whole) or _is_followed(found)

    def _global(self, node: ast.expr) -> Any:
        function = self.splitting.function
        code = function.__code__
        if (
            isinstance(node, ast.Attribute)
            and type(owner := self._global(node.value)) is types.ModuleType
        ):
            return vars(owner).get(node.attr, MISSING)
        if (
            not isinstance(node, ast.Name)
            or node.id in code.co_varnames + code.co_cellvars + code.co_freevars
        ):
            return MISSING
        return function.__globals__.get(node.id, vars(builtins).get(node.id, MISSING))

    def callee(self, function: Any) -> Any:
        """What to call in place of a function that a Python statement calls."""
        if type(function) is types.MethodType:
            found = self.callee(function.__func__)
            return (
                function
                if found is function.__func__
                else types.MethodType(found, function.__self__)
            )
        if isinstance(function, Whole):
            if function._function is not self.splitting.function:
                return function
            function = function._function
        if function is self.splitting.function:  # so that recursion takes no more stack than it did
            return self.python()
        callees = self.shared.callees
        whole = callees.get(function) if type(function) is types.FunctionType else None
        if whole is None and type(function) is types.FunctionType and len(callees) < _MOST_CALLEES:
            # A closure that is made anew for each call would be compiled anew too.
            fresh = any(known.__code__ is function.__code__ for known in callees)
            whole = callees[function] = (
                not fresh and _is_followed(function) and Whole(self.shared, function, True)
            )
        if not whole:
            return function
        return functools.partial(self._timed_call, whole) if self.profile.on else whole.direct()

    def _timed_call(self, whole: Whole, /, *args: Any, **kwargs: Any) -> Any:
        line = self.profile.line
        self.profile.enter(None)
        try:
            return whole.direct()(*args, **kwargs)
        finally:
            if self.profile.on:
                self.profile.enter(line)


def _is_followed(x: Any) -> bool:
    """Installed packages are traced where the user's code calls them, but never cut into pieces."""
    if type(x) is not types.FunctionType or purity.origin(x) is not purity.CodeOrigin.USER:
        return False
    return not x.__code__.co_filename.startswith(_INSTALLED)


class RefusedCall(NamedTuple):
    reads: tuple[Read, ...]
    error: UnsupportedError
    split: Split | None


def _kind_of_call(function: Any, args: Any, kwargs: Any, sized: bool = False) -> tuple[Read, ...]:
    """Quick guards that tell apart most calls that might compile differently.

    If they are `sized`, so do the shapes of arrays.
    """
    reads = [
        Read("args", 0, None, Sized(tuple, len(args))),
        Read("kwargs", 0, None, Keyed(dict, tuple(kwargs))),
    ]
    x: Any
    for parent, key, x in (
        *((0, *item) for item in enumerate(args)),
        *((1, *item) for item in kwargs.items()),
    ):
        guard: Any = OfType(type(x))
        if type(x) is np.ndarray:
            shape = tuple(Symbol(f"d{len(reads)}_{axis}") for axis in range(x.ndim))
            guard = Shaped(
                x.dtype, x.shape if sized else shape, None, None, None, x.flags.writeable
            )
        elif type(x) is bool or (type(x) is int and not -(2**63) <= x < 2**63):
            guard = Equal(x) if type(x) is int else Is(x)
        reads.append(Read("item", parent, key, guard))
    if type(function) is types.FunctionType:  # the pieces were cut from these
        reads.append(Read("object", 0, function))
        at = len(reads) - 1
        for name in "__code__", "__defaults__", "__kwdefaults__":
            reads.append(Read("attribute", at, name, Is(getattr(function, name))))
    return tuple(reads)


def _underlying(target: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The function inside a callable, and how to put another in its place."""
    if type(target) is types.MethodType:
        function, rebuilt = _underlying(target.__func__)
        return function, lambda f: types.MethodType(rebuilt(f), target.__self__)
    if type(target) is functools.partial:
        function, rebuilt = _underlying(target.func)
        return function, lambda f: functools.partial(rebuilt(f), *target.args, **target.keywords)
    method = getattr(type(target), "__call__", None)  # noqa: B004
    if _is_followed(method):
        return method, lambda f: types.MethodType(f, target)
    return target, lambda f: f


class Whole(Versions):
    """A function that is compiled whole if it can be. If it `must_pay`, only where that gains."""

    def __init__(self, shared: Shared, function: Any, must_pay: bool, dynamic: Any = None) -> None:
        super().__init__(shared, dynamic)
        self._function, self._must_pay = function, must_pay
        self._refusals: list[RefusedCall] = []
        self._unchanged: tuple[Read, ...] = ()  # guards that the newest pieces are of this code
        self._inner, self._rebuilt = _underlying(function)
        self._small: payoff.Smallness | None = None  # while a larger call may yet be compiled

    def _unless_small(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._small and self._small.holds(args):
            self._small = None if self._small.is_settled else self._small
            return self._function(*args, **kwargs)
        self._small, self._refusals = None, []
        self._dispatch()
        return self(*args, **kwargs)

    def _traced(self, args: Any, kwargs: Any, history: ObservedSizes) -> TracedCall:
        history.shows_order = self._must_pay and self._shared.shows_order
        call = trace_call(self._function, args, kwargs, history, self._dynamic)
        # A message costs more from compiled code, so a loop of little else stays in Python.
        least = (
            payoff.PIECE if self._must_pay else -1e-3 if call.outbox and history.frugal else None
        )
        wasteful = history.frugal and payoff.is_mostly_overhead(call)
        if wasteful or (least is not None and payoff.saving(call) < least):
            code = getattr(self._inner, "__code__", None)
            if self._must_pay and payoff.may_grow(call.program):
                self._small = payoff.Smallness(args)
            raise Untraceable(_too_small(code and Source(code.co_filename, code.co_firstlineno)))
        return call

    def _plain(self, replay: Replay | None, args: Any, kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        finally:
            if replay:
                replay.end()

    def _missed(self, args: Any, kwargs: Any) -> Any:
        for refusal in self._refusals:
            if run_reads(refusal.reads, args, kwargs):
                return self._target(refusal)(*args, **kwargs)
        if len(self._refusals) >= _MOST_KINDS and run_reads(self._unchanged, (), {}):
            return self._target(self._refusals[0])(*args, **kwargs)
        return super()._missed(args, kwargs)

    def _refused(self, failure: Untraceable, args: Any, kwargs: Any) -> Any:
        if failure.genuine:  # Python makes the writes that come before the error
            result = self._function(*args, **kwargs)
            self._refuse(failure.error, args, kwargs)
            return result
        return self._target(self._refuse(failure.error, args, kwargs))(*args, **kwargs)

    def _refuse(self, error: Exception, args: Any, kwargs: Any) -> RefusedCall:
        split, inner, error = None, self._inner, as_refusal(error)
        small = error.kind is Obstacle.TOO_SMALL and self._must_pay
        if (
            type(inner) is types.FunctionType
            and purity.origin(inner) is purity.CodeOrigin.USER
            and not small
        ):
            with self._shared.profile.paused():
                splitting = Splitting.of(inner)
            changing = error.kind is Obstacle.CHANGING or self._history.is_exhausted
            split = Split(self._shared, splitting, self._dispatch, changing) if splitting else None
            if split:
                split.learn_from(error)
        self._unchanged = _kind_of_call(inner, (), {})
        sized = error.kind is Obstacle.TOO_SMALL and not self._must_pay  # larger arrays may pay
        refusal = RefusedCall(_kind_of_call(inner, args, kwargs, sized), error, split)
        self._refusals = [refusal, *self._refusals[: _MOST_KINDS - 1]]
        self._dispatch()
        return refusal

    def _target(self, refusal: RefusedCall) -> Callable[..., Any]:
        if refusal.split:
            return self._rebuilt(refusal.split.python())
        if self._shared.profile.on and refusal.error.source:
            self._shared.profile.reasons[refusal.error.source] = refusal.error
            self._shared.profile.enter(refusal.error.source)
        return self._function

    def _other_tables(self) -> list[Any]:
        from saturate.lower.runtime.python.entry import python_entry

        tables: list[Any] = []
        for reads, _, split in self._refusals:
            target = split.settled and self._rebuilt(split.settled) if split else self._function
            tables += filter(None, [target and python_entry(reads, target)])
        return tables

    def direct(self) -> Callable[..., Any]:
        """The quickest way into the function, for the pieces' own Python."""
        if self._refusals and not self._entries:
            split = self._refusals[0].split
            if self._small:
                return self._unless_small
            if split is None and not self._shared.profile.on:
                return self._function
            if split and self._inner.__code__ in RECURSIVE:
                return split.python()
        return self.__call__
