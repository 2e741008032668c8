"""A call of one of SciPy's routines in the user's code."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.arrays import dispatch
from saturate.frontend.arrays.probing import Probe
from saturate.frontend.state import convert
from saturate.frontend.state.constants import CHEAP, data_of
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import NUMBERS, Array, Scalar, is_traced, settled
from saturate.ir.errors import UnsupportedError, from_signal
from saturate.ir.value import Value, as_value
from saturate.ops.scipy.calling import call_routine, named_arguments
from saturate.ops.scipy.catalog import ROUTINES, routine_at
from saturate.ops.scipy.listening import Listener
from saturate.ops.scipy.trial import ResultItem


def path_of(function: Any) -> str | None:
    """Where the catalog lists a function, if it does."""
    name = getattr(function, "__name__", None)
    for module, names in ROUTINES.items():
        members = getattr(sys.modules.get(f"scipy.{module}"), "__dict__", {})
        if name in names and members.get(name) is function:
            return f"{module}.{name}"
    return None


def argument(x: Any) -> Any:
    """One leaf of the arguments. Small arrays that depend on no input become constants."""
    x = convert.operand(x)
    if isinstance(x, Value) and x.constant is None and (data := data_of(x, CHEAP)) is not None:
        return data.item() if x.weak else as_value(data.copy())
    return x


def _setting(x: Any) -> Any:
    """A number may well be an axis or a width, so it is a constant until it is seen to change."""
    x = settled(x)
    if type(x) is Scalar and x.term and not x.term.reads & recording().varying:
        return x.concrete()
    return argument(x)


def _pinned(x: Any) -> Any:
    return x.concrete() if type(x) is Scalar and x.term else argument(x)


@contextlib.contextmanager
def on_values(name: str) -> Iterator[None]:
    """Around the building of ops. Only SciPy itself knows what it would raise instead."""
    try:
        with convert.front_end(None), convert.heeding_warnings():
            yield
    except UnsupportedError:
        raise
    except Exception as error:
        if from_signal(error):
            raise
        detail = f" ({error})" if str(error) else ""
        raise UnsupportedError(f"{name} is not supported with these arguments{detail}") from error


def _traced(value: Value, item: ResultItem, dense: bool, probe: Probe, place: int) -> Any:
    """The trial had row-major arguments, so its order holds only for `dense` ones."""
    if item.kind is not np.ndarray:
        return Scalar(value.weakened(item.kind in NUMBERS))
    if not (dense and item.order):
        return probe.array(value, place)
    rows = tuple(range(value.ndim))
    return Array.new(value, rows if item.order == "C" else rows[::-1])


def _now(path: str, args: Any, kwargs: Any) -> Any:
    with Listener() as listener:
        found = dispatch.compute_now(routine_at(path), args, kwargs)
    if listener.heard is not None:
        raise refusal(f"scipy.{path} warns here: {listener.heard}")
    return found


def _into(path: str, named: dict[str, Any]) -> Array:
    """A filter that is given an array for its result."""
    target = named.pop("output")
    if any(type(x) is Array and x.storage in target.storage.aliases() for x in leaves(named)):
        raise refusal(f"scipy.{path} is not supported with an output that is also its input")
    found = call(path, **named, output=target.type.dtype)
    if type(found) is not Array or found.type != target.type:
        raise refusal(f"scipy.{path} is not supported with this output")
    target.write(found.read())
    return target


def call(path: str, /, *args: Any, **kwargs: Any) -> Any:
    given = list(leaves((args, kwargs)))
    if any(type(x) is np.ndarray and x.flags.writeable for x in given):
        raise refusal("this array was made by code that is not traced")
    named = named_arguments(path, args, kwargs)
    all_named = len(named) == len(args) + len(kwargs)
    if path.startswith("ndimage.") and type(named.get("output")) is Array and all_named:
        return _into(path, named)
    # The parameters of a distribution are data, like its points.
    first = argument if path.count(".") == 2 and path.startswith("stats.") else _setting
    for conversion in first, _pinned:
        values = map_leaves(conversion, (args, kwargs))
        if not any(map(_is_unknown, leaves(values))):
            return _now(path, args, kwargs)
        try:
            with on_values(f"scipy.{path}"):
                results, trial = call_routine(path, *values)
            break
        except UnsupportedError as error:
            if conversion is _pinned or not any(type(x) is Scalar and x.term for x in given):
                if all(map(_is_computable, given)):
                    return _now(path, args, kwargs)
                raise refusal(error.cause) from error.__cause__
    dense = all(x.is_dense() for x in given if type(x) is Array)
    probe, pairs = Probe(routine_at(path), args, kwargs), zip(results, trial.items, strict=True)
    items = (_traced(*pair, dense, probe, place) for place, pair in enumerate(pairs))
    return map_leaves(lambda x: x and next(items), trial.form)


def _is_unknown(x: Any) -> bool:
    return x.constant is None if isinstance(x, Value) else type(x).__module__.startswith("saturate")


def _is_computable(x: Any) -> bool:
    return not is_traced(x) or (type(x) is Scalar and bool(x.term)) or data_of(x.read()) is not None
