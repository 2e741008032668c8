"""`print`, logging, warnings and clocks as ops, which call the real function at run time."""

from __future__ import annotations

import functools
import operator
import sys
import time
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from saturate.calls.guards import Equal, Is, Read
from saturate.calls.sending import Outbox, Place, Site
from saturate.frontend.control.snapshot import Globals
from saturate.frontend.effects.text import Template
from saturate.frontend.state import purity
from saturate.frontend.state.convert import Replacement, repeated
from saturate.frontend.state.proxies import side_effect
from saturate.frontend.state.recording import Recording
from saturate.frontend.state.traced import Scalar
from saturate.ir.builder import current
from saturate.ir.errors import user_depth
from saturate.ir.types import F64, I64, Type

_CLOCKS = {
    id(getattr(time, name + unit)): Type(dtype, ())
    for name in ("time", "perf_counter", "monotonic", "process_time")
    for unit, dtype in (("", F64), ("_ns", I64))
}
_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
_PRINT, _WARN = print, warnings.warn


def _forward(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _as_if_at(frame: types.FrameType) -> Callable[..., Any]:
    """`_forward`, which a log record or a warning takes for the user's line."""
    like, code = frame.f_code, _forward.__code__
    code = code.replace(
        co_filename=like.co_filename,
        co_name=like.co_name,
        co_firstlineno=max(frame.f_lineno - 1, 0),
    )
    return types.FunctionType(code, frame.f_globals.original)  # type: ignore[attr-defined]


def _callers() -> list[types.FrameType]:
    """The frames that the user's functions would have, from the innermost. The blocks of a
    function have frames of their own, which our control flow calls."""
    found, frame, in_block = [], sys._getframe(1), False
    while frame.f_back:
        if type(frame.f_globals) is Globals:
            found += [] if in_block else [frame]
            in_block = frame.f_back.f_globals["__name__"].startswith("saturate.frontend.control")
        frame = frame.f_back
    return found


def _is_silent(logging: Any, level: int) -> bool:
    """Whether a function of the module does nothing. Its first call sets up a handler."""
    return bool(logging.root.handlers) and not logging.root.isEnabledFor(level)


class Messages:
    """The sites of one trace."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.sites: list[Site] = []
        self.bars: list[Any] = []  # of the loops that are being traced

    def replacement(self, x: Any) -> Replacement | None:
        """What traced code gets for one of these functions; None for anything else."""
        name = getattr(x, "__name__", "") if type(x) is types.FunctionType else ""
        sender: Any = None
        if x is _PRINT or x is _WARN:
            sender = self._print if x is _PRINT else self._warn
        elif id(x) in _CLOCKS:
            sender = self._clock
        elif name and purity.module_of(x) == "logging":
            if name in _LEVELS and x.__qualname__ in (name, f"Logger.{name}"):
                sender = self._log
            elif x.__qualname__ in ("getLogger", "Logger.isEnabledFor"):
                sender = self._asked
        return sender and Replacement(x, functools.partial(sender, x))

    def fixed(self, x: Any) -> Any:
        """The real object, such as a stream or a logger, which every later call must have too."""
        trace = self.recording
        if (read := trace.environment.read_of(x)) is not None:
            trace.guard(read, Is(trace.seen[read]))
        elif not purity.is_data(x := trace.environment.original(x)):
            raise side_effect(f"a message to a {type(x).__name__}")
        return trace.environment.original(x)

    def emit(self, site: Site, template: Template, *results: Type) -> list[Any]:
        if not self.recording.guarded or repeated():
            raise side_effect(getattr(site.function, "__name__", "a progress bar"))
        self.sites.append(site)
        attrs = {"site": len(self.sites) - 1, "types": results}
        return current().emit("message", template.operands, attrs)

    def _send(
        self, function: Any, args: Any, kwargs: Any, objects: dict[str, Any], owner: Any = None
    ) -> None:
        """`objects` are further keywords, which hold no data."""
        template, callers = Template((args, kwargs)), _callers()
        if not callers:
            raise side_effect(function.__name__)
        level, make = operator.index(objects.pop("stacklevel", 1)), template.make
        # Beyond the traced functions are the real frames of whoever makes the call.
        beyond = level - len(callers) + self.recording.is_piece
        at = _as_if_at(callers[min(max(level, 1), len(callers)) - 1])
        first = () if owner is None else (owner,)

        def send(data: Iterator[np.ndarray], _: Any) -> None:
            positional, named = make(data)
            named |= objects | (
                {"stacklevel": user_depth() + beyond} if level > len(callers) else {}
            )
            at(function, (*first, *positional), named)

        self.emit(Site(send, function, callers[0].f_code.co_filename, owner), template)

    def _print(self, function: Any, /, *args: Any, file: Any = None, **kwargs: Any) -> None:
        self._send(function, args, kwargs, {"file": self.fixed(file)})

    def _warn(self, function: Any, message: Any, category: Any = None, stacklevel: Any = 1) -> None:
        objects = {"category": self.fixed(category), "stacklevel": stacklevel}
        self._send(function, (message,), {}, objects)

    def _log(self, function: Any, /, *args: Any, stacklevel: Any = 1, **kwargs: Any) -> None:
        trace, level, logger = self.recording, _LEVELS[function.__name__], None
        if "." in function.__qualname__:
            logger, args = self.fixed(args[0]), args[1:]
            silent = not trace.assume(logger.isEnabledFor, trace.hold(level))
        else:
            silent = trace.assume(_is_silent, trace.hold(sys.modules["logging"]), trace.hold(level))
        if kwargs.keys() - {"extra"}:
            raise side_effect(f"logging with {', '.join(kwargs)}")
        if not silent:
            self._send(function, args, kwargs, {"stacklevel": stacklevel}, logger)

    def _asked(self, function: Any, /, *args: Any) -> Any:
        """A question about the loggers, which is asked again before each run."""
        trace = self.recording
        given = (trace.hold(self.fixed(x)) for x in args)
        return trace.environment.adopt(trace.read("apply", 0, (function, *given))[0])

    def _clock(self, function: Any) -> Scalar:
        site = Site(lambda *_: function(), function, _callers()[0].f_code.co_filename)
        (value,) = self.emit(site, Template(()), _CLOCKS[id(function)])
        return Scalar(value.weakened())

    def outbox(self) -> Outbox | None:
        """Once the trace has ended. It adds the guard that starts each run."""
        if not self.sites:
            return None
        trace, functions = self.recording, {id(site.function) for site in self.sites} - {id(None)}
        places = [
            self._place(read, x)
            for read, x in zip(trace.reads, trace.seen, strict=True)
            if id(x.__func__ if type(x) is types.MethodType else x) in functions
            if read.kind != "object" and read.key != "__func__"
        ]
        outbox = Outbox(self.sites, places)
        trace.guard(trace.read("apply", 0, (outbox.begin,))[0], Equal(None))
        return outbox

    def _place(self, read: Read, function: Any) -> Place:
        holder = self.recording.seen[read.parent]
        if read.kind == "item" and type(holder) is dict and read.parent > 1:
            return Place(operator.setitem, holder, read.key, function)
        if read.kind == "member" or type(holder) in (types.ModuleType, types.CellType):
            owners = [c for c in getattr(holder, "__mro__", ()) if read.key in vars(c)]
            return Place(setattr, (*owners, holder)[0], read.key, function)
        raise side_effect(f"{function.__name__}, passed as an argument,")
