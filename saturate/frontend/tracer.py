"""Runs the user's function on traced arguments."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from saturate.calls.guards import Is, Keyed, Sized
from saturate.calls.traced_call import TracedCall
from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.arrays.views import order_for
from saturate.frontend.control.branches import Raises
from saturate.frontend.control.cases import by_cases, widest
from saturate.frontend.control.exceptions import Interrupted
from saturate.frontend.control.identity import check_results
from saturate.frontend.control.snapshot import is_genuine, traced_source
from saturate.frontend.effects.text import Text
from saturate.frontend.python import methods  # noqa: F401 (gives traced arrays their methods)
from saturate.frontend.python.environment import Environment, Trace
from saturate.frontend.results import Results
from saturate.frontend.state import convert  # noqa: F401 (gives traced arrays their methods)
from saturate.frontend.state.inputs import Declared, Inputs
from saturate.frontend.state.memory import REGION, Region
from saturate.frontend.state.recording import (
    RECORDING,
    ObservedSizes,
    Path,
    Retrace,
    TraceChoices,
)
from saturate.frontend.state.sizing import Misled, SizedBuilder, Sizing
from saturate.frontend.state.traced import Array, is_traced
from saturate.ir import checks
from saturate.ir.builder import Builder, current
from saturate.ir.composite import FRONT_END, Composite
from saturate.ir.errors import Error, Obstacle, Source, UnsupportedError, from_signal, user_source
from saturate.ir.expr import Expr
from saturate.ir.passes.dead_code import without_unused_results
from saturate.ir.program import DEFINITIONS, Program, Var, symbols_in, walk
from saturate.ir.types import DTYPES, Type
from saturate.ir.value import Value, as_value

Dynamic = Mapping[int | str, Mapping[int, str]]


class Untraceable(Exception):
    """A trace failed with `error`. Unless that is `genuine`, the plain function may well not raise.

    `statement` is how far a piece got.
    """

    def __init__(
        self, error: Exception, genuine: bool = False, statement: int | None = None
    ) -> None:
        self.error, self.genuine, self.statement = error, genuine, statement


class TracedPiece(NamedTuple):
    """A function of statements that were cut from another, and which arguments it takes."""

    function: Callable[..., Any]
    positions: tuple[int, ...]


def _start(
    builder: Builder, choices: TraceChoices, history: ObservedSizes | None, sizing: Sizing | None
) -> Trace:
    recording = Trace(builder, choices, history, sizing is not None)
    recording.environment = Environment(recording, _call_composite)
    recording.inputs = Inputs(recording, sizing or Sizing())
    return recording


@contextlib.contextmanager
def _running(recording: Trace) -> Iterator[None]:
    tokens = RECORDING.set(recording), REGION.set(None)
    try:
        with recording.builder.active(), convert.front_end(convert.on_values):
            yield
    finally:
        RECORDING.reset(tokens[0])
        REGION.reset(tokens[1])


def _definition(fn: Any) -> Source | None:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return code and Source(code.co_filename, code.co_firstlineno)


def parameter_names(fn: Any) -> list[str]:
    """The names of the parameters that may be given by position, where they can be found."""
    try:
        found = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _call(recording: Trace, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What the function returns to traced arguments."""
    environment = recording.environment
    recording.seen[:2] = args, kwargs
    recording.guard(0, Sized(tuple, len(args)))
    recording.guard(1, Keyed(dict, tuple(kwargs)))
    recording.is_piece = type(fn) is TracedPiece
    fn, positions = fn if recording.is_piece else (fn, range(len(args)))
    positional = [recording.read("item", 0, at)[0] for at in positions]
    environment.names.update(zip(positional, parameter_names(fn), strict=False))
    try:
        traced = [environment.adopt(read) for read in positional]
        named = {key: environment.adopt(recording.read("item", 1, key)[0]) for key in kwargs}
        function = environment.held(fn)
    except UnsupportedError as error:
        raise error.at(_definition(fn)) from None
    returned = function(*traced, **named)
    if recording.refusal:
        raise recording.refusal
    return returned


def _untraceable(recording: Trace, error: Exception) -> Untraceable:
    source = traced_source(error)
    if any(type(x) is Text for x in error.args):  # only a run could fill it in
        error.args = tuple("..." if type(x) is Text else x for x in error.args)
    if isinstance(error, RecursionError):
        cause = "the function calls itself too deeply to be unrolled"
        recording.refusal = error = UnsupportedError(
            cause, source, Obstacle.TOO_LONG
        ).with_traceback(error.__traceback__)
    if isinstance(error, UnsupportedError) and error.kind is Obstacle.TOO_LONG:
        recording.environment.functions.note_recursion(error)
    genuine = is_genuine(error) or error is recording.inputs.sizing.misuse
    if recording.refusal and not (isinstance(error, Error) and type(error) is not Raises):
        error, genuine = recording.refusal, False  # the user's code may have caught it
    elif type(error) is Raises:
        genuine = True
    elif source and not genuine and isinstance(error, AttributeError | TypeError):
        first, error = error, UnsupportedError(f"this cannot be traced ({error})", source)
        error.__cause__ = first
    if source and not isinstance(error, UnsupportedError):
        error.add_note(f"at {source}")
        error.traced_at = source  # type: ignore[attr-defined]
    genuine = genuine or (isinstance(error, Error) and not isinstance(error, UnsupportedError))
    return Untraceable(error, genuine, recording.statement)


def _attempts(start: Callable[[TraceChoices], Trace], finish: Callable[[Trace], Any]) -> Any:
    """Trace until the choices settle. If that fails, unrolled loops may still get through,
    and after that the function without the arms that cannot be traced."""
    choices, first = TraceChoices(), None
    while True:
        recording = start(choices)
        try:
            with _running(recording):
                result = finish(recording)
                for check in recording.final_checks:
                    check()
                return result
        except Retrace:
            continue
        except Interrupted as carrier:
            raise carrier.args[0] from None
        except Exception as error:
            if from_signal(error):
                raise
            with _running(recording):
                failure = _untraceable(recording, error)
        if failure.genuine:
            raise failure
        first, speculates = first or failure, recording.frugal and recording.refused_arm
        if recording.optional_regions and not (choices.unroll or choices.speculate):
            choices.unroll = True
        elif speculates and not choices.speculate:
            choices = TraceChoices(speculate=True)
        else:
            raise failure if choices.speculate else first


def _traced_call(recording: Trace, fn: Any, args: Any, kwargs: Any) -> TracedCall:
    returned, fn = _call(recording, fn, args, kwargs), fn[0] if type(fn) is TracedPiece else fn
    try:
        check_results(returned)
        results = Results(recording, returned)
        recording.inputs.write_back()
        outbox = recording.environment.messages.outbox()
    except UnsupportedError as error:
        recording.refusal = None
        raise error.at(None if error.source != user_source() else _definition(fn)) from None
    program = _finished(recording, results.outputs, fn)
    recording.handles(
        max([len(program.outputs), *(len(op.operands) for op in walk(program, composites=False))])
    )
    used = {*program.outputs, *(var for op in program.ops for var in op.operands)}
    bindings = [
        b
        for b in recording.inputs.bindings
        if b.value.var in used or symbols_in(b.value.type) or b.input.form == "sharded"
    ]
    program = program.replace(inputs=tuple(binding.value.var for binding in bindings))
    conditions = recording.inputs.sizing.conditions(program)
    inputs = tuple(binding.input for binding in bindings)
    reads, unlikely = tuple(recording.reads), tuple(recording.unlikely)
    rest = results.recipe, (), outbox, unlikely, results.changes_objects
    return TracedCall(program, reads, conditions, inputs, *rest)


def _finished(recording: Trace, outputs: list[Value], fn: Any) -> Program:
    return without_unused_results(recording.builder.finish(outputs, _name(fn)))


def _name(fn: Any) -> str:
    name = getattr(fn, "__name__", "")
    return name if isinstance(name, str) and name.isidentifier() else "main"


def _named_axes(fn: Any, dynamic: Dynamic, args: Any, kwargs: Any) -> dict[Path, Mapping[int, str]]:
    names, found = parameter_names(fn), {}
    for key, axes in dynamic.items():
        at = key if isinstance(key, int) else names.index(key) if key in names else None
        name = names[key] if isinstance(key, int) and key < len(names) else key
        if at is not None and at < len(args):
            found["item", "args", (int, at)], given = axes, args[at]
        elif name in kwargs:
            found["item", "kwargs", (str, name)], given = axes, kwargs[name]  # type: ignore[index]
        elif name in names:
            continue
        else:
            raise ValueError(f"dynamic= names the argument {key!r}, which this call does not have")
        if not isinstance(given, np.ndarray):
            raise TypeError(f"dynamic= names the argument {key!r}, which is not an array")
    return found  # type: ignore[return-value]


def trace_call(
    fn: Any, args: Any, kwargs: Any, history: ObservedSizes, dynamic: Dynamic | bool | None = None
) -> TracedCall:
    """The program for this call and others like it. Raises `Untraceable`.

    Sizes that vary are first planned as large, then as they are, and last taken as constants.
    """
    named = _named_axes(fn, dynamic, args, kwargs) if isinstance(dynamic, Mapping) else None
    changes = history if dynamic is None else None
    reason = "its value is needed while tracing"
    for symbolic, enlarge in (True, True), (True, False), (False, False):
        sizings: list[Sizing] = []

        def start(
            choices: TraceChoices,
            symbolic: bool = symbolic,
            enlarge: bool = enlarge,
            sizings: list[Sizing] = sizings,
        ) -> Trace:
            sizings.append(Sizing(named, changes, enlarge) if symbolic else Sizing())
            return _start(
                SizedBuilder(sizings[-1]),
                choices,
                None if dynamic is False else history,
                sizings[-1],
            )

        try:
            call = _attempts(start, lambda r: _traced_call(r, fn, args, kwargs))
        except Misled:
            continue
        except Untraceable as failure:
            if failure.error is sizings[-1].misuse:
                raise failure.error from None
            final = getattr(failure.error, "kind", None) in (Obstacle.CHANGING, Obstacle.EFFECT)
            if not sizings[-1].sizes or (final and history.frugal):
                raise
            if not enlarge and history.keeps_changing("sizes", repr(sizings[-1].sizes.values())):
                raise
            reason = str(failure.error)
            continue
        if sizings[-1].suits(call.program):
            if named and not symbolic:
                message = f"{_name(fn)} is specialized on sizes that dynamic= names: {reason}"
                warnings.warn(message, RuntimeWarning, stacklevel=4)
            return call
    raise AssertionError("constant sizes suit every program")


def declared(x: Any) -> Any:
    if isinstance(x, str) and "[" in x and x.partition("[")[0].strip().lower() in DTYPES:
        from saturate.ir.text.parser import parse_type

        x = parse_type(x)
    return Declared(x) if isinstance(x, Type) else x


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """The program of a function for these arguments, each of which may be a type: "f32[n,512]".

    Arrays and numbers among the arguments are its inputs, in order, and those that the function
    returns are its outputs. Captured arrays become constants.
    """
    if not callable(fn):
        raise TypeError(f"trace() takes a function, not {type(fn).__name__}")

    def declare(tree: Any) -> Any:
        return declared(tree) if isinstance(tree, Type) else map_leaves(declared, tree)

    given = tuple(map(declare, args)), {name: declare(x) for name, x in kwargs.items()}
    return trace_declared(fn, *given, lambda result: [x for x in leaves(result) if x is not None])


def trace_declared(fn: Any, args: Any, kwargs: Any, pick: Callable[[Any], list[Any]]) -> Program:
    """Like `trace`, with `Declared` for types. It outputs what `pick` takes from the result."""

    def finish(recording: Trace) -> Program:
        returned = pick(_call(recording, fn, args, kwargs))
        recording.environment.check_unchanged(_definition(fn))
        outputs = [as_value(convert.operand(widest(x))) for x in returned]
        recording.inputs.write_back()
        for input, value, _ in recording.inputs.bindings:
            if input.read in recording.pinned:
                traced = recording.seen[input.read]
                message = f"the program was traced for {value.var.name or 'an argument'} = {traced}"
                checks.check((value == traced) | (value != value), ValueError, message)
        return _finished(recording, outputs, fn)

    try:
        return _attempts(lambda choices: _start(Builder(), choices, None, None), finish)
    except Untraceable as failure:
        raise failure.error from failure.error.__cause__


def call_on_values(
    fn: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any] = {},  # noqa: B006
    originals: Mapping[Var, Any] = {},  # noqa: B006
) -> Any:
    """Trace the user's function in the active builder. Its arguments and results hold Values.

    It may write to its arguments, which the caller does not see, but not to arrays from outside.
    An argument that stands for one of `originals` has that array's memory order.
    """

    def traced(x: Any) -> Any:
        if type(x) is Array:
            return Array.new(x.read(), order_for(x, "K"))
        like = originals.get(x.var) if type(x) is Value and x.ndim > 1 else None
        if type(like) is Array:
            return Array.new(x, order_for(like, "K"))
        if type(like) is np.ndarray:
            return Array.new(x, convert.order_of(like))
        return convert.result(x) if type(x) in (Value, Expr, np.ndarray) else x

    def finish(recording: Trace) -> Any:
        region = Region(current())
        with region.active(), convert.front_end(convert.on_values), convert.transformed():
            positional, named = map_leaves(traced, (tuple(args), dict(kwargs)))
            returned = recording.environment.held(fn)(*positional, **named)
            results = map_leaves(
                lambda x: x.read() if is_traced(x) else x, map_leaves(widest, returned)
            )
        if region.written:
            raise UnsupportedError("a transformed function writes to an array from outside it")
        if recording is not outer:
            recording.environment.check_unchanged(_definition(fn))
        return results

    outer, builder = RECORDING.get(), current()
    if isinstance(outer, Trace) and outer.builder.root is builder.root:
        return finish(outer)
    try:
        return _attempts(lambda choices: _start(builder, choices, None, None), finish)
    except Untraceable as failure:
        raise failure.error from failure.error.__cause__


def _call_composite(op: Composite, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of the user's composite ops, and guard all that its body and its gradient read."""
    outer = RECORDING.get()
    assert outer

    def body(recording: Trace, *values: Any, **named: Any) -> None:
        traced = map_leaves(convert.result, (values, named))
        results = recording.environment.held(op.fn)(*traced[0], **traced[1])
        if op.rule:
            arguments = op.signature.bind(*traced[0], **traced[1]).arguments
            recording.environment.held(op.rule)(results, results, **arguments)
        if recording.refusal:
            raise recording.refusal
        recording.environment.check_unchanged(_definition(op.fn))
        recording.guard(
            recording.read("item", recording.hold(DEFINITIONS), op.name)[0],
            Is(DEFINITIONS[op.name]),
        )
        for read in recording.inputs.arrays:  # the op holds them as constants
            recording.assume(np.ndarray.tobytes, read)
        outer.include(recording)

    def guarded(*values: Any, **named: Any) -> Any:
        parent = current()
        try:
            _attempts(
                lambda choices: _start(Builder(parent), choices, None, Sizing()),
                lambda recording: body(recording, *values, **named),
            )
        except Untraceable as failure:
            raise failure.error from failure.error.__cause__
        return op(*values, **named)

    bound = op.bind(args, kwargs)
    call = guarded if outer.guarded else op
    return by_cases(lambda a, k: convert.on_values(call, a, k), bound.args, bound.kwargs)


def call_in_trace(fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call the user's function from traced code, or from code on Values."""
    if FRONT_END.get() and (recording := RECORDING.get()):
        return recording.environment.held(fn)(*args, **kwargs)
    return call_on_values(fn, args, kwargs)
