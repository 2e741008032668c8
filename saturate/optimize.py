"""`optimize`: a callable that compiles a program for each kind of call that it gets."""

from __future__ import annotations

import functools
import os
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from saturate.calls.guards import run_reads
from saturate.calls.traced_call import TracedCall
from saturate.frontend.models import ReadyModel
from saturate.frontend.prebuilt import Ready, ReadyProgram, with_state
from saturate.frontend.state.recording import ObservedSizes
from saturate.frontend.tracer import Untraceable, call_in_trace
from saturate.ir.builder import building
from saturate.ir.errors import Error, GaveWay, Obstacle, UnsupportedError, user_depth
from saturate.ir.program import Program
from saturate.options import NUMERICS_MODES, Options
from saturate.process.forking import COMPILING
from saturate.process.startup import uncollected
from saturate.running.pieces import Whole, as_refusal
from saturate.running.versions import Shared, any_sharded

if TYPE_CHECKING:
    from saturate.report import Report
    from saturate.report.pieces import PiecesReport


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


@functools.cache
def _obstacle() -> str | None:
    with COMPILING, uncollected():
        from saturate.lower.runtime.python.loader import obstacle

        return obstacle()


class Optimized(Whole):
    """What `optimize` returns."""

    def __init__(
        self, program: Any, options: Options, fallback: bool, cache: bool, dynamic: Any
    ) -> None:
        function = _function(program)
        if isinstance(function, ReadyModel) and not isinstance(program, str | os.PathLike):
            program = function  # a ModelProto would be one more copy of the weights
        super().__init__(Shared(options, fallback, cache), function, False, dynamic)
        self._arguments = program, options, fallback, cache, dynamic
        if isinstance(function, Ready):
            self._history.frugal = False  # only the interpreter could take over
            self._history.serving = True
        else:
            functools.update_wrapper(self, program, updated=())
        self.options, self._warned = options, False

    @property
    def compilations(self) -> int:
        """How many programs have been compiled or loaded for it, its pieces included."""
        return self._shared.compilations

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

    def explain(self, /, *args: Any, **kwargs: Any) -> Report | PiecesReport:
        """A report on this call, which is not run. An argument may be a type: "f32[4096,512]"."""
        with COMPILING:
            from saturate.report.explain import explain
            from saturate.report.pieces import PiecesReport

            try:
                return explain(self._function, self.options, self._traced_call, args, kwargs)
            except UnsupportedError as error:
                if not self._shared.fallback or isinstance(self._function, Ready):
                    raise
                name, programs = getattr(self, "__name__", "the function"), self._pieces()
                return PiecesReport(name, error, self._shared.profile, programs, self.options)

    def _pieces(self) -> list[Program]:
        """The newest program of each piece, and of each function that Python statements call."""
        members = (x for x in self._shared.members if x is not self and x._entries)
        return [member._entries[0].call.program for member in members]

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
        for call in (entry.call for entry in self._entries):
            if call.match(args, kwargs) is not None:
                return call, args, kwargs
        for refusal in self._refusals:
            if run_reads(refusal.reads, args, kwargs):
                raise refusal.error
        try:
            history = ObservedSizes(frugal=self._history.frugal)
            return with_state(self._traced(args, kwargs, history)), args, kwargs
        except Untraceable as failure:
            raise failure.error from failure.error.__cause__

    def _normalized(self, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if isinstance(self._function, Ready) and not any_sharded((args, kwargs)):
            return tuple(self._function.arguments(*args, **kwargs)), {}
        return args, kwargs

    def _python_call(self, /, *args: Any, **kwargs: Any) -> Any:
        if building():
            return call_in_trace(self._function, args, kwargs)
        if kwargs and isinstance(self._function, Ready) and not any_sharded((args, kwargs)):
            return self(*self._function.arguments(*args, **kwargs))
        return super()._python_call(*args, **kwargs)

    def _missed(self, args: Any, kwargs: Any) -> Any:
        if cause := _obstacle():
            return self._this_once(UnsupportedError(cause), args, kwargs)
        return super()._missed(*self._normalized(args, kwargs))

    def _traced(self, args: Any, kwargs: Any, history: ObservedSizes) -> TracedCall:
        if not isinstance(self._function, Ready) or any_sharded((args, kwargs)):
            return super()._traced(args, kwargs, history)
        return self._function.call_for(args, history, self._dynamic)

    def _gives_way(self) -> bool:
        return not isinstance(self._function, Ready)

    def _executable(self, call: TracedCall) -> Any:
        executable = super()._executable(call)
        if isinstance(self._function, Ready):
            self._function.release()
        return executable

    def _this_once(self, error: UnsupportedError, args: Any, kwargs: Any) -> Any:
        if not self._shared.fallback or any_sharded((args, kwargs)):
            raise error
        self._warn(f"runs as plain NumPy: {error}")
        return self._function(*args, **kwargs)

    def _refused(self, failure: Untraceable, args: Any, kwargs: Any) -> Any:
        """The first call of its kind is timed, to see whether Python's share matters."""
        error, shared = failure.error, self._shared
        misuse = isinstance(error, Error) and not isinstance(error, UnsupportedError)
        if misuse or not (shared.fallback or failure.genuine) or any_sharded((args, kwargs)):
            raise error from error.__cause__
        if not shared.fallback:
            return self._function(*args, **kwargs)
        profile, before = shared.profile, shared.compilations
        if profile.on:  # in a recursive call, or on another thread
            return super()._refused(failure, args, kwargs)
        profile.start(as_refusal(error).source)
        try:
            result = super()._refused(failure, args, kwargs)
        finally:
            profile.stop()
        if shared.compilations == before and not self._pieces():
            self._warn(f"runs as plain NumPy: {as_refusal(error)}")
        elif profile.matters():
            shares = profile.shares()
            causes = (profile.reasons.get(line) for line in shares)
            cause = next(
                (x for x in causes if x and x.kind is not Obstacle.TOO_SMALL), as_refusal(error)
            )
            self._warn(f"spends {sum(shares.values()):.0%} of its time in Python: {cause}")
        return result

    def _warn(self, text: str) -> None:
        if not self._warned:
            name = getattr(self, "__name__", "the program")
            warnings.warn(f"{name} {text}", RuntimeWarning, stacklevel=user_depth())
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
    disabled: Iterable[str] = (),
) -> Any:
    """A callable that gives what `program` gives, and compiles it on first use. Also a decorator.

    `program` is a function on NumPy arrays, a Program, an ONNX model, or the path of a .sat or
    .onnx file. With `fallback`, statements that cannot be compiled run in Python;
    without, the call raises UnsupportedError. `dynamic` maps an argument's position or name to
    `{axis: "symbol"}`; None makes a size symbolic once it has changed, and False never does.
    `disabled` names rules that the search may not use.
    """
    if numerics not in NUMERICS_MODES:
        raise ValueError(f"numerics must be one of {', '.join(NUMERICS_MODES)}, not {numerics!r}")
    if threads is not None and (
        isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1
    ):
        raise ValueError(f"threads must be a positive integer or None, not {threads!r}")
    _check_dynamic(dynamic)
    names = frozenset([disabled] if isinstance(disabled, str) else disabled)
    options = Options(numerics, threads and int(threads), tuple(rules), budget, names)
    if names:
        from saturate.report.rules import check_names

        check_names(names, options.rules)
    make: Callable[[Any], Optimized] = functools.partial(
        Optimized, options=options, fallback=fallback, cache=cache, dynamic=dynamic
    )
    return make if program is None else make(program)
