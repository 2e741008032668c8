"""What rewritten code calls for its control flow: Python's own where that will do, or a region."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np

from saturate.calls.guards import MISSING
from saturate.frontend.control.branches import branch, condition, negation
from saturate.frontend.control.cases import by_cases
from saturate.frontend.control.exceptions import attempt, caught, flagging, managed, raised
from saturate.frontend.control.identity import may_run_on
from saturate.frontend.control.joins import PerhapsBound, PerhapsNone, Unstable
from saturate.frontend.control.loops import Loop, emit_loop
from saturate.frontend.control.sequences import (
    ENDLESS,
    Counted,
    as_counted,
    as_plain,
    least,
    sequence,
)
from saturate.frontend.control.snapshot import Snapshot, traced_source, variables
from saturate.frontend.state.recording import Retrace, recording, refusal
from saturate.frontend.state.traced import (
    Array,
    Mixed,
    Scalar,
    as_python,
    is_traced,
    numpy_error,
    truth,
)
from saturate.ir import checks
from saturate.ir.builder import at_run_time, current
from saturate.ir.errors import UnsupportedError, from_signal, user_source
from saturate.ir.expr import Size
from saturate.ir.value import Value

__all__ = ["attempt", "branch", "caught", "condition", "managed", "negation", "raised", "sequence"]
__all__ += ["flagging"]

# A loop is unrolled if it has at most this many trips, and with the unrolled loops around it makes
# at most this many copies of its body.
_SHORT, _COPIES = 8, 32

# The first trips may be traced by themselves, for variables that take their types from them.
_PEELS = 2

# An iterator of unknown length, in a loop that ends on data, is followed for this many items.
_UNCOUNTED = 256


def nothing() -> None:
    """An `else` that is not there."""


def both(left: Any, right: Callable[[], Any]) -> Any:
    return branch(left, right, lambda: False if _is_flag(left) else left)


def either(left: Any, right: Callable[[], Any]) -> Any:
    return branch(left, lambda: True if _is_flag(left) else left, right)


def _is_flag(x: Any) -> bool:
    return type(x) is Scalar and x.weak and x.type.dtype == bool


def compare(left: Any, *links: tuple[Callable[[Any, Any], Any], Callable[[], Any]]) -> Any:
    """A chained comparison. Each link is an operator and its right operand."""
    (op, operand), *rest = links
    right = operand()
    holds = op(left, right)
    return both(holds, lambda: compare(right, *rest)) if rest else holds


def same(a: Any, b: Any) -> Any:
    """`a is b`, of the objects that these stand for."""
    trace = recording()
    for x, other in (a, b), (b, a):
        if a is not b and type(x) is PerhapsNone:
            present, absent = (functools.partial(same, y, other) for y in (x.value, None))
            return branch(x.present, present, absent)
    if a is not b and Mixed in (type(a), type(b)):
        return by_cases(same, a, b)
    if a is not b and type(a) is Array and type(b) is Array:
        given = [x.origin for x in (a, b) if x.origin and trace.inputs.is_given(x)]
        if len(given) == 2:
            return trace.assume(operator.is_, *given)
        if a.storage is not b.storage and a.storage in b.storage.aliases():
            raise refusal("whether these are the same array is known only at run time")
    if a.__class__ is b.__class__ and a.__class__ in (bool, np.bool):  # each value is one object
        return condition(a == b)
    return trace.environment.identical(a, b)


def bound(x: Any) -> Any:
    """The value of a variable that may have none."""
    if x is MISSING:  # a piece was given no value for it
        raise numpy_error(UnboundLocalError())
    if type(x) is not PerhapsBound:
        return x
    checks.check(x.bound, UnboundLocalError, "a variable is read before it has a value")
    return x.value


class _Site:
    """One run of one loop statement."""

    def __init__(
        self, body: Any, others: Sequence[Any], dead: Collection[str], assigned: Collection[str]
    ) -> None:
        self.trace, self.key = recording(), getattr(body, "site", body.__code__)
        self.functions, self.dead = [body, *others], dead
        self.assigned = {
            s for f in self.functions for name, s in variables(f).items() if name in assigned
        }
        self.ops, self.start = current().ops, len(current().ops)

    @property
    def choice(self) -> bool | None:
        """Whether to make a region; None if that is still open."""
        return self.trace.choices.loops.get(self.key)

    def retrace(self, region: bool) -> Retrace:
        self.trace.choices.loops[self.key] = region
        return Retrace()

    def region(self, loop: Callable[[], Loop], peel: Callable[[], Any], optional: bool) -> None:
        """If the loop can be no region and is `optional`, the trace starts again to unroll it."""
        self.trace.optional_regions |= optional
        try:
            for peeled in itertools.count():
                state, rest = Snapshot(self.functions, self.dead), loop()
                if rest.go is False or rest.count == 0:
                    return
                self.trace.loop_states.append(state)
                try:
                    return emit_loop(rest, state, self.assigned)
                except Unstable:
                    state.restore()
                    if peeled == _PEELS or not rest.runs():
                        raise
                finally:
                    self.trace.loop_states.pop()
                peel()
        except Exception as error:
            if from_signal(error):
                raise
            failure = error
            if not isinstance(error, UnsupportedError):
                cause = f"a trip of this loop may raise {type(error).__name__}: {error}"
                failure = UnsupportedError(cause, traced_source(error))
                failure.__cause__ = error
            self.trace.choices.failures[self.key] = failure
            raise self.retrace(False) from None

    def unrolls(self, count: Size, short: int) -> bool:
        """Of a nest of short loops with too many trips in all, the outer ones become regions."""
        trace = self.trace
        if not isinstance(count, int) or count == ENDLESS:
            return False
        if trace.choices.unroll or count <= 1:
            return True
        if count > short or self.key in trace.choices.outer:
            return False
        if count * math.prod(trips for _, trips in trace.unrolling) <= _COPIES:
            return True
        for key, trips in trace.unrolling:
            if trips > 1 and key not in trace.choices.loops and key not in trace.choices.outer:
                trace.choices.outer.add(key)
                raise Retrace
        return False

    def refuse(self, cause: str) -> UnsupportedError:
        """Why the loop cannot be unrolled, after why it could be no region."""
        if first := self.trace.choices.failures.get(self.key):
            return refusal(f"{first.cause} ({cause})", first.source, first.kind, first.instead)
        return refusal(cause)

    def check_length(self, done: int, total: int) -> None:
        """Refuse early a loop that is too long to unroll."""
        most = self.trace.most_ops
        self.trace.spend()
        if done >= _SHORT and (len(self.ops) - self.start) * total > most * done:
            raise self.refuse(f"unrolled, the loop would have more than {most} operations")


def for_loop(
    iterable: Any,
    body: Callable[[Any], None],
    stopped: Callable[[], Any] | None,
    dead: Collection[str],
    assigned: Collection[str],
    short: int = _SHORT,
) -> None:
    """A `for` statement. `stopped` tells whether the body has left it."""
    site, counted = _Site(body, [stopped] if stopped else [], dead, assigned), as_counted(iterable)
    trace = site.trace
    if counted and site.choice is not False:
        count = counted.size()
        if site.choice or not site.unrolls(count, short):
            if not at_run_time(count):
                count = -least(-count, 0)
            return _counted_region(site, counted, count, body, stopped)
    try:
        items = as_plain(iterable)
        total = len(items) if counted and hasattr(items, "__len__") else 0
        items = iter(items)
    except UnsupportedError:
        trace.refusal = None
        raise site.refuse("the loop's count is known only at run time") from None
    trace.unrolling.append((site.key, max(total, 1)))
    trace.iterated.append(items)
    try:
        for done, item in enumerate(items):
            site.check_length(done, max(total, done))
            left = condition(stopped()) if stopped else False
            if is_traced(left) and counted and site.choice is None and not trace.choices.unroll:
                raise site.retrace(True)
            if is_traced(left) and not total and done > _UNCOUNTED:
                raise site.refuse("the loop ends on data, and its iterator cannot be indexed")
            branch(left, nothing, functools.partial(body, item))
            if (ended := condition(stopped()) if stopped else False) is True:
                return
            if is_traced(ended) and not is_traced(left) and not counted and not may_run_on(items):
                raise site.refuse("the loop ends on data, and its iterator must stop with it")
    except (UnsupportedError, Retrace):
        if type(items) is types.GeneratorType:  # or its `finally` would run after the trace
            with contextlib.suppress(Exception):
                items.close()
        raise
    finally:
        trace.unrolling.pop()
        trace.iterated.pop()


def for_each(iterable: Any, body: Callable[[Any], None], reached: Any, stopped: Any = None) -> None:
    """A loop whose body is ours. Its variables lead to the user's state."""
    for_loop(iterable, reaching(body, reached, (user_source(), body.__code__)), stopped, (), ())


def reaching(block: Any, fn: Any, site: Hashable) -> Any:
    """Mark a block of ours as one whose variables lead to the user's state, for one loop."""
    block.__wrapped__, block.site = fn, site
    return block


def _counted_region(site: _Site, counted: Counted, count: Size, body: Any, stopped: Any) -> None:
    done = 0

    def go() -> Any:
        return truth(negation(stopped())) if stopped else True

    def step(trip: Size) -> Any:
        if stopped:
            _flag(stopped, False)
        body(counted.item(as_python(trip + done)))
        return go()

    def peel() -> None:
        nonlocal done
        body(counted.item(done))
        done += 1

    def loop() -> Loop:
        first = go()
        rest = None if count == ENDLESS else count - done
        return Loop(step, rest, first, lambda: first is True and counted.has(done))

    site.region(loop, peel, isinstance(count, int) and count != ENDLESS)
    if stopped and count == ENDLESS:
        _flag(stopped, True)


def _flag(stopped: Any, value: bool) -> None:
    """Record what is known: no trip starts once a loop was left, and no endless one runs out."""
    for slot in variables(stopped).values():
        slot.set(value)


def while_loop(
    test: Callable[[], Any],
    body: Callable[[], None],
    stopped: Callable[[], Any] | None,
    dead: Collection[str],
    assigned: Collection[str],
) -> None:
    site = _Site(body, [test, *([stopped] if stopped else [])], dead, assigned)

    def holds() -> Any:
        return both(negation(stopped()), test) if stopped else test()

    def go() -> Any:
        # A condition on scalar arguments is left to run time, like any other.
        found = holds()
        return found.read().astype(bool) if type(found) is Scalar else truth(found)

    def step(trip: Size) -> Any:
        if stopped:
            _flag(stopped, False)
        body()
        return go()

    def loop() -> Loop:
        first = go()
        return Loop(step, None, first, lambda: first is True)

    static = site.key in site.trace.choices.static
    if site.choice:
        return site.region(loop, body, static)
    if site.choice is False and not static and site.trace.frugal:  # unrolling would come to that
        raise site.refuse("the loop's condition is known only at run time")
    for done in itertools.count():
        found = go() if site.choice is None else truth(holds())
        if found is False:
            return
        long = done >= _SHORT and not site.trace.choices.unroll and len(site.ops) > site.start
        if site.choice is None and (isinstance(found, Value) or long):
            if found is True:
                site.trace.choices.static.add(site.key)
            raise site.retrace(True)
        if isinstance(found, Value):
            raise site.refuse("the loop's condition is known only at run time")
        site.check_length(done, done)
        body()
