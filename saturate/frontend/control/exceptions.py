"""What rewritten code calls for `raise`, `try` and `with`.

Compiled code handles no exception. It assumes that none is raised, and if one is, Python makes the
call. So only the errors that come up while tracing reach a handler.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from saturate.calls.trees import map_leaves
from saturate.frontend.control.branches import Raises
from saturate.frontend.control.snapshot import is_genuine, traced_source
from saturate.frontend.state.recording import recording, refusal
from saturate.ir.builder import current
from saturate.ir.composite import dispatch
from saturate.ir.errors import UnsupportedError, from_signal
from saturate.ops.numpy.linalg import flagged


class Interrupted(BaseException):
    """Carries a signal handler's exception past the handlers of the traced code."""


def raised(make: Callable[[], Any]) -> Any:
    """The exception of a `raise` statement. Its message may need data that is not computed yet."""
    trace = recording()
    before = trace.refusal
    try:
        error = make()
        return error() if isinstance(trace.environment.original(error), type) else error
    except UnsupportedError as problem:
        trace.refusal = before
        raise Raises("the function raises an exception here", problem.source) from None


def caught(classes: Any) -> Any:
    """The classes of an `except` clause."""
    return map_leaves(recording().environment.original, classes)


def flagging(function: Any, classes: Any) -> Callable[..., tuple[Any, Any]]:
    """A function that gives whether the call fails with an error of these classes, and its result.

    Only the errors that LAPACK finds in a matrix are told so. Others are raised.
    """
    trace = recording()
    original = trace.environment.original(function)
    known = any(original is x for x in (np.linalg.cholesky, np.linalg.inv, np.linalg.solve))
    handled = known and (classes is None or issubclass(np.linalg.LinAlgError, caught(classes)))

    def call(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        traced = args and all(hasattr(type(x), "__saturate_call__") for x in args)
        if handled and traced and trace.guarded and kwargs.keys() <= {"upper"}:
            return dispatch(functools.partial(flagged, original), *args, **kwargs)
        return False, function(*args, **kwargs)

    return call


@contextlib.contextmanager
def attempt() -> Iterator[None]:
    """Around the body of a `try`, whose handlers must see only what Python would raise."""
    trace, ops = recording(), current().ops
    start = len(ops)
    try:
        yield
    except UnsupportedError as error:
        trace.refusal = trace.refusal or error
        raise
    except Exception as error:
        if from_signal(error):
            raise Interrupted(error) from None
        # The attributes of the user's own exceptions have no guards.
        if not is_genuine(error) or type(error).__module__ not in ("builtins", "numpy.linalg"):
            cause = f"this may raise {type(error).__name__}: {error}"
            raise refusal(cause, traced_source(error)) from error
        raise
    if not trace.guarded and (failing := next((op for op in ops[start:] if op.may_fail), None)):
        raise refusal("a program cannot catch what this may raise", failing.source)


@contextlib.contextmanager
def _watched(manager: Any) -> Iterator[Any]:
    with manager as value, attempt():
        yield value


def managed(manager: Any) -> Any:
    """The context manager of a `with` statement, which may swallow errors as a `try` does."""
    harmless = type(manager) in (np.errstate, contextlib.nullcontext)
    return manager if harmless else _watched(manager)
