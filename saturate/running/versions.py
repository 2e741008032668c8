"""The compiled versions of one function, and what happens to a call that none of them fits."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
import time
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from saturate import compiler
from saturate.calls import room
from saturate.calls.sending import REPLAYS, Replay
from saturate.calls.traced_call import TracedCall
from saturate.calls.trees import parts
from saturate.compiler import is_verifying
from saturate.frontend.prebuilt import with_state
from saturate.frontend.state.recording import ObservedSizes
from saturate.frontend.tracer import Untraceable
from saturate.ir.errors import Error, GaveWay, Obstacle, UnsupportedError, from_signal
from saturate.ir.program import USER_OPS, walk
from saturate.options import Options
from saturate.process.forking import COMPILING
from saturate.process.startup import uncollected
from saturate.running import payoff
from saturate.running.profile import Profile

# A function keeps this many kinds of call, and forgets the one that was used longest ago.
MAX_ENTRIES = 64
# After this many traces, one more is made only when Python has run for as long as they all took.
_FREE_TRACES = 32
# A version that has given way this often is watched for as many calls, to see whether most do.
_DOUBTS = 4
# After that many brief calls have fitted no version and got none, only so many versions are kept,
# and other such calls go straight to Python. Trying every version took longer than they did.
_MOST_MISSES, _KEPT = 64, 4
_BRIEF = 10 * payoff.MISS  # seconds, beyond which a miss adds less than a tenth to a call


def any_sharded(tree: Any) -> bool:
    """Arguments may be nested to any depth, and may hold themselves."""
    waiting, seen = [tree], set[int]()
    while waiting:
        x = waiting.pop()
        if hasattr(type(x), "__saturate_sharded__"):
            return True
        if id(x) not in seen and (found := parts(x)):
            seen.add(id(x))
            waiting += found.items
    return False


@dataclass
class Shared:
    """What an optimized function shares with its pieces, and with the functions that they call."""

    options: Options
    fallback: bool
    cache: bool
    compilations: int = 0
    profile: Profile = field(default_factory=Profile)
    members: weakref.WeakSet[Versions] = field(default_factory=weakref.WeakSet)
    callees: dict[Any, Any] = field(default_factory=dict)
    shows_order: bool = False  # whether some of their Python looks at the order of axes in memory


@dataclass(eq=False)
class CompiledCall:
    call: TracedCall
    executable: Any
    table: Any  # for the native dispatcher, or None if the call needs Python's path
    gave_way: int = 0
    watched: int = 0  # how many more calls take Python's path, to be counted
    doubts: int = _DOUBTS


class Versions:
    """Subclasses say how a call is traced, and what runs it otherwise."""

    __slots__ = ("__call__", "__dict__", "__weakref__")

    def __init__(self, shared: Shared, dynamic: Any = None) -> None:
        self._shared, self._dynamic = shared, dynamic
        self._entries: list[CompiledCall] = []
        self._executables: weakref.WeakValueDictionary[Hashable, Any] = (
            weakref.WeakValueDictionary()
        )
        self._history = ObservedSizes(frugal=shared.fallback and dynamic is not False)
        self._stopped = threading.local()  # the program that last gave way, and its error
        self._traces, self._owed, self._quick_misses = 0, 0.0, 0
        self._next_refusal: UnsupportedError | None = None  # one that had to wait for a replay
        self.__call__ = self._python_call
        shared.members.add(self)

    def _traced(self, args: Any, kwargs: Any, history: ObservedSizes) -> TracedCall:
        raise NotImplementedError

    def _plain(self, replay: Replay | None, args: Any, kwargs: Any) -> Any:
        """Make this one call without compiled code."""
        raise NotImplementedError

    def _refused(self, failure: Untraceable, args: Any, kwargs: Any) -> Any:
        """Make a call that cannot be compiled, and prepare for others like it."""
        raise NotImplementedError

    def _other_tables(self) -> list[Any]:
        return []

    def _gives_way(self) -> bool:
        return True

    def _python_call(self, /, *args: Any, **kwargs: Any) -> Any:
        if not {*np.geterr().values()} <= {"ignore", "warn"}:
            cause = "compiled code cannot raise floating-point errors, as np.errstate asks"
            return self._this_once(UnsupportedError(cause), args, kwargs)
        found = self._known(args, kwargs)
        return self._missed(args, kwargs) if found is None else self._run(*found, args, kwargs)

    def _this_once(self, error: UnsupportedError, args: Any, kwargs: Any) -> Any:
        return self._plain(None, args, kwargs)

    def _missed(self, args: Any, kwargs: Any) -> Any:
        start = time.perf_counter()
        if REPLAYS or (self._history.frugal and self._traces >= _FREE_TRACES and self._owed > 0):
            if not REPLAYS and self._misses_cost_most():
                self._entries = self._entries[:_KEPT]
                self._dispatch()
                cause = "something that it reads keeps changing, so most calls fit no program"
                why = UnsupportedError(cause, None, Obstacle.CHANGING)
                return self._refused(Untraceable(why), args, kwargs)
            result = self._plain(None, args, kwargs)  # a replay has changed what a trace would read
            self._owed -= (seconds := time.perf_counter() - start)
            self._quick_misses += not REPLAYS and seconds < _BRIEF
            return result
        try:
            with COMPILING, self._shared.profile.paused():
                found = self._known(args, kwargs) or self._compiled(args, kwargs)
        except Untraceable as problem:
            failure, found = problem, None
        self._traces, self._owed = self._traces + 1, self._owed + time.perf_counter() - start
        return (
            self._refused(failure, args, kwargs)
            if found is None
            else self._run(*found, args, kwargs)
        )

    def _misses_cost_most(self) -> bool:
        if self._quick_misses <= _MOST_MISSES:
            return False
        self._quick_misses = 0
        # Python runs a piece's statements after the call, so only a prediction shows their time.
        return all(payoff.saving(entry.call) < _BRIEF for entry in self._entries)

    def _run(self, entry: CompiledCall, seen: list[Any], args: Any, kwargs: Any) -> Any:
        if entry.watched:
            entry.watched -= 1
            if not entry.watched and entry.gave_way <= entry.doubts // 2:
                entry.gave_way, entry.doubts = 0, 2 * entry.doubts
                self._dispatch()
        with contextlib.suppress(GaveWay):
            return entry.call.run(entry.executable, seen)
        return self._gave_way(*args, **kwargs)

    def _gave_way(self, /, *args: Any, **kwargs: Any) -> Any:
        """Python makes the call. A version that keeps giving way is replaced by pieces."""
        key, error = vars(self._stopped).pop("run")
        entries = [e for e in self._entries if e.executable is self._executables.get(key)]
        replays = (entry.call.outbox.replay() for entry in entries if entry.call.outbox)
        replay = next(filter(None, replays), None)
        if entries and room.enlarged(entries[0].call.reads, error):
            return self._plain(replay, args, kwargs) if replay else self(*args, **kwargs)
        entry = entries[0] if entries and self._shared.fallback else None
        if entry and (why := self._hopeless(entry, error)):
            self._entries = [other for other in self._entries if other not in entries]
            self._dispatch()
            if not replay:
                return self._refused(Untraceable(why), args, kwargs)
            self._next_refusal = why
        return self._plain(replay, args, kwargs)

    def _hopeless(self, entry: CompiledCall, error: BaseException) -> UnsupportedError | None:
        source = getattr(error, "source", None)
        if taken := [why for why in entry.call.unlikely if why.source == source]:
            return taken[0]
        entry.gave_way += 1
        if not entry.watched and entry.gave_way >= entry.doubts:
            entry.gave_way, entry.watched = 0, entry.doubts
            self._dispatch()
        elif entry.watched and entry.gave_way > entry.doubts // 2:
            cause = f"most calls stop here ({getattr(error, 'cause', error)})"
            return UnsupportedError(cause, source, Obstacle.ASSUMPTION)
        return None

    def _known(self, args: Any, kwargs: Any) -> tuple[CompiledCall, list[Any]] | None:
        for at, entry in enumerate(self._entries):
            seen = entry.call.match(args, kwargs)
            if seen is not None:
                if at:
                    self._remember(entry)
                return entry, seen
        return None

    def _remember(self, entry: CompiledCall) -> None:
        others = [other for other in self._entries if other is not entry]
        self._entries = [entry, *others[: MAX_ENTRIES - 1]]
        self._dispatch()

    def _dispatch(self) -> None:
        with self._shared.profile.paused():
            from saturate.lower.runtime.python.table import dispatcher

            tables = [entry.table for entry in self._entries if entry.table and not entry.watched]
            # A call for a version without a table must reach Python's path, past no other table.
            others = self._other_tables() if len(tables) == len(self._entries) else []
            self.__call__ = dispatcher([*tables, *others], self._python_call, self._gave_way)

    def _compiled(self, args: Any, kwargs: Any) -> tuple[CompiledCall, list[Any]]:
        with uncollected():
            from saturate.lower.runtime.python.entry import native_entry

        if why := self._next_refusal:
            self._next_refusal = None
            raise Untraceable(why)
        call = with_state(self._traced(args, kwargs, self._history))
        try:
            seen = call.match(args, kwargs)
            if seen is None:
                raise UnsupportedError(
                    "an array that is written overlaps another, or something that the function"
                    " reads changed while it was traced"
                )
            arguments = [seen[input.read] for input in call.inputs]
            if any_sharded(arguments):
                return self._sharded(call, arguments), seen
            executable = self._executable(call)
        except UnsupportedError as error:
            raise Untraceable(error) from None
        except RecursionError:
            raise Untraceable(UnsupportedError("the stack is too deep here to compile")) from None
        self._remember(entry := CompiledCall(call, executable, native_entry(call, executable)))
        return entry, seen

    def _sharded(self, call: TracedCall, arguments: list[Any]) -> CompiledCall:
        from saturate.sharding.calls import ShardedCalls

        shared = self._shared
        if call.outbox or call.unlikely:
            raise UnsupportedError("a function of sharded arrays cannot leave anything to Python")

        def count() -> None:
            shared.compilations += 1

        executable = ShardedCalls(call.program, arguments, shared.options, shared.cache, count)
        self._remember(entry := CompiledCall(call, executable, None))
        return entry

    def _executable(self, call: TracedCall) -> Any:
        """Calls that differ only in how they are spelt share one, and all share their constants."""
        program, undoable = (
            call.program,
            call.changes_objects and any(x.written for x in call.inputs),
        )
        key = program, undoable, *(op.body for op in walk(program) if op.name in USER_OPS)
        executable, shared = self._executables.get(key), self._shared
        if executable is None:
            held = [t for other in self._executables.values() for t in other.binary.constants]
            stopped = functools.partial(_note, self._stopped, key) if self._gives_way() else None
            options = dataclasses.replace(shared.options, undoable=undoable)
            try:
                executable = compiler.executable(program, options, shared.cache, held, stopped)
            except Exception as error:
                meant = isinstance(error, Error | Warning | RecursionError) or from_signal(error)
                if meant or not shared.fallback or is_verifying():
                    raise
                cause = f"a fault in saturate kept it from compiling ({error!r})"
                raise UnsupportedError(cause) from error
            self._executables[key] = executable
            shared.compilations += 1
        return executable


def _note(stopped: threading.local, key: Hashable, error: BaseException) -> None:
    stopped.run = key, error
