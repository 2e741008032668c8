"""`optimize`: a callable that compiles a program for each kind of call that it gets."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from saturate import compiler
from saturate.calls.guards import Read, run_reads
from saturate.calls.traced_call import TracedCall
from saturate.calls.trees import parts
from saturate.frontend.prebuilt import Ready, ReadyModel, ReadyProgram, with_state
from saturate.frontend.state.recording import ObservedSizes
from saturate.frontend.tracer import Untraceable, call_in_trace, trace_call
from saturate.ir.builder import building, decomposition
from saturate.ir.composite import USER_OPS
from saturate.ir.errors import Error, GaveWay, UnsupportedError
from saturate.ir.passes.flatten import walk
from saturate.ir.program import Program
from saturate.options import NUMERICS_MODES, Options
from saturate.process.forking import COMPILING
from saturate.process.startup import uncollected

if TYPE_CHECKING:
    from saturate.report import Report

# A function keeps this many kinds of call, and forgets the one that was used longest ago.
MAX_ENTRIES = 64


class CompiledCall(NamedTuple):
    call: TracedCall
    executable: Any
    table: Any  # for the native dispatcher, or None if the call needs Python's path


def _function(program: Any) -> Any:
    """A Python callable, or a `Ready` for anything else."""
    if isinstance(program, str | os.PathLike):
        suffix = os.path.splitext(program)[1].lower()
        if suffix == ".onnx":
            return ReadyModel(program)
        if suffix != ".sat":
            raise ValueError(f"{os.fspath(program)!r} is neither a .sat file nor an .onnx file")
        from saturate.storage import load

        program = load(program)
    if isinstance(program, Mapping):  # a Module
        if len(program) != 1 and "main" not in program:
            raise ValueError(f"optimize one of the module's programs: {', '.join(program)}")
        program = program["main"] if "main" in program else next(iter(program.values()))
    if isinstance(program, Program):
        return ReadyProgram(program)
    if "onnx" in sys.modules and isinstance(program, sys.modules["onnx"].ModelProto):
        return ReadyModel(program)
    if not callable(program):
        raise TypeError(
            "optimize() takes a function, a Program, an ONNX model or a path,"
            f" not {type(program).__name__}"
        )
    return program


def _check_dynamic(dynamic: Any) -> None:
    if dynamic is None or dynamic is False:
        return
    if not isinstance(dynamic, Mapping) or not all(
        type(key) in (int, str)
        and (isinstance(key, str) or key >= 0)
        and isinstance(axes, Mapping)
        and all(type(axis) is int and str(name).isidentifier() for axis, name in axes.items())
        for key, axes in dynamic.items()
    ):
        raise TypeError(
            f'dynamic must be None, False or like {{"x": {{0: "batch"}}}}, not {dynamic!r}'
        )


def _any_sharded(tree: Any) -> bool:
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


class Optimized:
    """What `optimize` returns. `compilations` counts the programs compiled or loaded for it."""

    __slots__ = ("__call__", "__dict__", "__weakref__")

    def __init__(
        self, program: Any, options: Options, fallback: bool, cache: bool, dynamic: Any
    ) -> None:
        self._function = _function(program)
        if isinstance(self._function, ReadyModel) and not isinstance(program, str | os.PathLike):
            program = self._function  # a ModelProto would be one more copy of the weights
        self._arguments = program, options, fallback, cache, dynamic
        if not isinstance(self._function, Ready):
            functools.update_wrapper(self, program, updated=())
        self.options, self._fallback, self._cache, self._dynamic = options, fallback, cache, dynamic
        self.compilations = 0
        self._entries: list[CompiledCall] = []
        self._refused: list[tuple[Read, ...]] = []  # the guards of calls that run as plain Python
        self._executables: weakref.WeakValueDictionary[Hashable, Any] = (
            weakref.WeakValueDictionary()
        )
        self._history = ObservedSizes()
        self._warned = False
        self.__call__ = self._python_call

    def __saturate_inline__(self) -> Any:
        """What another trace calls in place of this."""
        return self._function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, so only it can be found by that name.
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(module)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Optimized, self._arguments)

    def __repr__(self) -> str:
        return f"<optimized {getattr(self, '__qualname__', None) or self._function!r}>"

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """A report on this call, which is not run. An argument may be a type: "f32[4096,512]"."""
        with COMPILING:
            from saturate.report.explain import explain

            return explain(self._function, self.options, self._traced_call, args, kwargs)

    def named_outputs(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Make the call, and return the arrays that it gave to `named_output`, by name."""
        args, kwargs = self._normalized(args, kwargs)
        try:
            with COMPILING:
                entry, seen = self._known(args, kwargs) or self._compiled(args, kwargs)
        except Untraceable as failure:
            raise failure.error from failure.error.__cause__
        try:
            return entry.call.for_named_outputs().run(entry.executable, seen)
        except GaveWay as stopped:  # the plain function names no outputs
            raise stopped.__cause__ or stopped from None

    def _traced_call(self, args: Any, kwargs: Any) -> tuple[TracedCall, Any, Any]:
        """What these arguments compile, and the arguments as that takes them."""
        args, kwargs = self._normalized(args, kwargs)
        for call, *_ in self._entries:
            if call.match(args, kwargs) is not None:
                return call, args, kwargs
        try:
            return with_state(self._traced(args, kwargs, ObservedSizes())), args, kwargs
        except Untraceable as failure:
            raise failure.error from failure.error.__cause__

    def _normalized(self, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if isinstance(self._function, Ready) and not _any_sharded((args, kwargs)):
            return tuple(self._function.arguments(*args, **kwargs)), {}
        return args, kwargs

    def _python_call(self, /, *args: Any, **kwargs: Any) -> Any:
        if building():
            return call_in_trace(self._function, args, kwargs)
        if not {*np.geterr().values()} <= {"ignore", "warn"}:
            cause = "compiled code cannot raise floating-point errors, as np.errstate asks"
            return self._plainly(UnsupportedError(cause), args, kwargs)
        if kwargs and isinstance(self._function, Ready) and not _any_sharded((args, kwargs)):
            return self(*self._function.arguments(*args, **kwargs))
        found = self._known(args, kwargs)
        if found is None:
            args, kwargs = self._normalized(args, kwargs)
            if any(run_reads(reads, args, kwargs) for reads in self._refused):
                return self._function(*args, **kwargs)
            try:
                with COMPILING:
                    found = self._known(args, kwargs) or self._compiled(args, kwargs)
            except Untraceable as problem:
                failure = problem
        if found is None:
            return self._plainly(failure.error, args, kwargs, failure.reads, failure.genuine)
        entry, seen = found
        with contextlib.suppress(GaveWay):
            return entry.call.run(entry.executable, seen)
        return self._function(*args, **kwargs)

    def _known(self, args: Any, kwargs: Any) -> tuple[CompiledCall, list[Any]] | None:
        for at, entry in enumerate(self._entries):
            seen = entry.call.match(args, kwargs)
            if seen is not None:
                if at:
                    self._remember(entry)
                return entry, seen
        return None

    def _remember(self, entry: CompiledCall) -> None:
        from saturate.lower.runtime.python.table import dispatcher

        others = [other for other in self._entries if other is not entry]
        self._entries = [entry, *others[: MAX_ENTRIES - 1]]
        tables = [known.table for known in self._entries if known.table]
        self.__call__ = dispatcher(tables, self._python_call, self._function)

    def _traced(self, args: Any, kwargs: Any, history: ObservedSizes) -> TracedCall:
        if not isinstance(self._function, Ready) or _any_sharded((args, kwargs)):
            return trace_call(self._function, args, kwargs, history, self._dynamic)
        return self._function.call_for(args, history, self._dynamic)

    def _compiled(self, args: Any, kwargs: Any) -> tuple[CompiledCall, list[Any]]:
        with uncollected():
            from saturate.lower.runtime.python.entry import native_entry

        call = with_state(self._traced(args, kwargs, self._history))
        try:
            seen = call.match(args, kwargs)
            if seen is None:
                raise UnsupportedError(
                    "an array that is written overlaps another, or something that the function"
                    " reads changed while it was traced"
                )
            arguments = [seen[input.read] for input in call.inputs]
            if _any_sharded(arguments):
                return self._sharded(call, arguments), seen
            executable = self._executable(call.program)
        except UnsupportedError as error:
            raise Untraceable(error, call.reads, False) from None
        entry = CompiledCall(call, executable, native_entry(call, executable))
        self._remember(entry)
        return entry, seen

    def _sharded(self, call: TracedCall, arguments: list[Any]) -> CompiledCall:
        from saturate.sharding.execution import ShardedExecutable

        executable = ShardedExecutable(call.program, arguments, self.options, self._cache)
        self.compilations += 1
        self._remember(entry := CompiledCall(call, executable, None))
        return entry

    def _executable(self, program: Program) -> Any:
        """Calls that differ only in how they are spelt share one, and all share their constants."""
        key = program, *(decomposition(op) for op in walk(program) if op.name in USER_OPS)
        executable = self._executables.get(key)
        if executable is None:
            held = [t for other in self._executables.values() for t in other.binary.constants]
            gives_way = not isinstance(self._function, Ready)
            executable = compiler.executable(program, self.options, self._cache, held, gives_way)
            if isinstance(self._function, Ready):
                self._function.release()
            self._executables[key] = executable
            self.compilations += 1
        return executable

    def _plainly(
        self,
        error: Exception,
        args: Any,
        kwargs: Any,
        reads: tuple[Read, ...] | None = None,
        genuine: bool = False,
    ) -> Any:
        """Run the function itself. If that raises, `error` was not ours to warn about.

        A `genuine` error is the function's own, and Python makes the writes that come before it.
        """
        misuse = isinstance(error, Error) and not isinstance(error, UnsupportedError)
        if misuse or not (self._fallback or genuine) or _any_sharded((args, kwargs)):
            raise error from error.__cause__
        if isinstance(error, UnsupportedError):
            self._warn(str(error))
        result = self._function(*args, **kwargs)
        notes = getattr(error, "__notes__", [])
        self._warn(" ".join([f"tracing raised {type(error).__name__}: {error}", *notes]))
        if reads and self._fallback:
            self._refused = [reads, *self._refused[: MAX_ENTRIES - 1]]
        return result

    def _warn(self, cause: str) -> None:
        if not self._warned:
            name = getattr(self, "__name__", "the program")
            warnings.warn(f"{name} runs as plain NumPy: {cause}", RuntimeWarning, stacklevel=4)
            self._warned = True


def optimize(
    program: Any = None,
    *,
    numerics: str = "safe",
    fallback: bool = True,
    cache: bool = True,
    dynamic: Any = None,
    threads: int | None = None,
    rules: Iterable[Any] = (),
    budget: Any = None,
) -> Any:
    """A callable that gives what `program` gives, and compiles it on first use. Also a decorator.

    `program` is a function on NumPy arrays, a Program, an ONNX model, or the path of a .sat or
    .onnx file. With `fallback`, what cannot be compiled runs as plain NumPy after one warning;
    without, it raises UnsupportedError. `dynamic` maps an argument's position or name to
    `{axis: "symbol"}`; None makes a size symbolic once it has changed, and False never does.
    """
    if numerics not in NUMERICS_MODES:
        raise ValueError(f"numerics must be one of {', '.join(NUMERICS_MODES)}, not {numerics!r}")
    if threads is not None and (
        isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1
    ):
        raise ValueError(f"threads must be a positive integer or None, not {threads!r}")
    _check_dynamic(dynamic)
    options = Options(numerics, threads and int(threads), tuple(rules), budget)
    make: Callable[[Any], Optimized] = functools.partial(
        Optimized, options=options, fallback=fallback, cache=cache, dynamic=dynamic
    )
    return make if program is None else make(program)
