"""Conditions that are known only at run time, as `branch` regions and selects."""

from __future__ import annotations

import collections
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any

from saturate.calls.guards import MISSING
from saturate.frontend.control import joins, sharing
from saturate.frontend.control.joins import Kept
from saturate.frontend.control.merging import merged
from saturate.frontend.control.snapshot import Globals, Snapshot, is_genuine, traced_source
from saturate.frontend.state.memory import Region
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array, Scalar, truth
from saturate.ir import checks
from saturate.ir.builder import Builder, current
from saturate.ir.errors import ERRORS, Obstacle, UnsupportedError, from_signal
from saturate.ir.expr import Size
from saturate.ir.value import Value

_NESTED_CALLS = 3  # of one function that need not be recursion, as with a decorator's wrapper


def condition(x: Any) -> Any:
    """`bool(x)`, which may be traced."""
    decided = truth(x)
    return Scalar(decided.weakened()) if isinstance(decided, Value) else decided


def negation(x: Any) -> Any:
    decided = truth(x)
    return Scalar((~decided).weakened()) if isinstance(decided, Value) else not decided


def choose(test: Any, then: Any, otherwise: Any) -> Any:
    return branch(test, lambda: then, lambda: otherwise)


def branch(
    test: Any, then: Callable[[], Any], otherwise: Callable[[], Any], dead: Collection[str] = ()
) -> Any:
    """`then() if test else otherwise()`. The `dead` variables are not read afterwards."""
    trace, decided = recording(), truth(test)
    trace.spend()
    if not isinstance(decided, Value):
        return then() if decided else otherwise()
    arm = getattr(then, "__code__", None), getattr(otherwise, "__code__", None)
    if type(getattr(then, "__globals__", None)) is Globals and trace.arms.count(arm) > 1:
        cause = "the function calls itself, to a depth that depends on data"
        raise refusal(cause, None, Obstacle.TOO_LONG, "write it as a `while` loop")
    trace.forks(_is_recursing())
    trace.arms.append(arm)
    try:
        return fork(decided, (then, otherwise), Snapshot((then, otherwise), dead))
    except UnsupportedError as error:
        raise refusal(error.cause, error.source, error.kind, error.instead).with_traceback(
            error.__traceback__
        ) from error.__cause__
    finally:
        trace.arms.pop()


def _is_recursing() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    calls = collections.Counter(id(f.f_code) for f in frames if type(f.f_globals) is Globals)
    return max(calls.values(), default=0) > _NESTED_CALLS


class Raises(UnsupportedError):
    """The code has reached a `raise` whose exception only Python can make."""


def fork(test: Value, arms: Sequence[Callable[[], Any]], state: Snapshot) -> Any:
    """Trace both arms, and join what they return and what they change of the `state`."""
    regions = [Region(Builder(current())) for _ in arms]
    ends: list[dict[Any, Any]] = []
    sharing.check_unchanged()
    for at, (region, arm) in enumerate(zip(regions, arms, strict=True)):
        before = recording().refusal
        try:
            with region.active():
                returned = arm()
                sharing.keep_lists(state, returned)
        except Exception as error:
            refused = isinstance(error, UnsupportedError) and type(error) is not Raises
            if from_signal(error) or (refused and not _assumed_untaken(error)):  # type: ignore[arg-type]
                raise
            if refused:
                recording().refusal, error = before, Raises(error.cause, error.source)  # type: ignore[attr-defined]
            _raise_when(~test if at else test, error)
            state.changed()
            state.restore()
            return arms[1 - at]()
        sharing.check_unchanged()
        ends.append({None: returned} | {slot: slot.get() for slot in state.changed()})
        state.restore()
    slots = list(ends[0] | ends[1])
    objects = [[end.get(slot, state.before.get(slot)) for slot in slots] for end in ends]
    joined = [
        joins.join_variable(Kept(a), b, "the result" if slot is None else slot.name)
        for slot, a, b in zip(slots, *objects, strict=True)
    ]
    joined = joins.tied(joined, *objects)
    copies = sharing.Copies(dict(zip(slots, joined, strict=True)))
    for end in ends:
        copies.arrived(state, end)
    leaves = [
        [
            leaf
            for known, x in zip(joined, row, strict=True)
            for leaf in joins.varying_leaves(known, x)
        ]
        for row in objects
    ]
    written = list(dict.fromkeys(s for region in regions for s in region.written))
    outputs = []
    for region, row in zip(regions, leaves, strict=True):
        with region.active():
            outputs.append(
                [*(joins.as_joined(*leaf) for leaf in row), *(s.load() for s in written)]
            )
    values = merged(test, [region.builder for region in regions], outputs)
    for storage, value in zip(written, values[len(leaves[0]) :], strict=True):
        storage.store(value)
    made = [
        joins.traced(known, value) for (known, _), value in zip(leaves[0], values, strict=False)
    ]
    for row in leaves:
        for array, (_, source) in zip(made, row, strict=True):
            if type(array) is Array and type(source) is Array:
                array.storage.may_be(source.storage.aliases())
    rest, sizes = iter(made), dict[int, Size]()
    results = {
        slot: joins.filled(known, rest, sizes) for slot, known in zip(slots, joined, strict=True)
    }
    for slot in state.dead:
        slot.set(MISSING)
    for slot in slots[1:]:
        slot.set(results[slot])
    copies.made(results)
    return results[None]


def _assumed_untaken(error: UnsupportedError) -> bool:
    """Whether to leave out an arm that cannot be traced. Many are only for rare events."""
    trace = recording()
    if error.kind is Obstacle.TOO_LONG:
        return False
    trace.refused_arm = True
    if trace.choices.speculate:
        trace.unlikely.append(error)
    return trace.choices.speculate


def _raise_when(test: Value, error: Exception) -> None:
    """An arm that only raises becomes a check. If that fails, Python makes the call, and so raises
    or handles the very exception that the code asks for."""
    source = error.source if type(error) is Raises else traced_source(error)
    if not (type(error) is Raises or is_genuine(error)):
        cause = f"a branch that depends on data may raise {type(error).__name__}: {error}"
        raise UnsupportedError(cause, source) from error
    # A program that is run by itself has only the name and the text.
    kind = next((c for c in type(error).__mro__ if c in ERRORS.values()), UnsupportedError)
    plain = all(type(arg) in (str, int, float) for arg in error.args) and kind is type(error)
    message = str(error) if plain else f"the function raises {type(error).__name__} here"
    if type(error) is Raises:
        kind, message = UnsupportedError, error.cause
    builder = current()
    outer, builder.source = builder.source, source
    checks.check(~test, kind, message.replace("{}", "{ }"))
    builder.source = outer
