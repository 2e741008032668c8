"""What rewritten code calls for its control flow: Python's own where that will do, or a region."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.frontend.branches import branch, condition, negation
from saturate.frontend.convert import real
from saturate.frontend.joins import Unstable
from saturate.frontend.loops import Loop, emit_loop
from saturate.frontend.recording import MAX_OPS, Retrace, recording, refusal
from saturate.frontend.slots import State, traced_source, variables
from saturate.frontend.traced import Array, Scalar, as_python, as_size, is_traced, truth
from saturate.ir import expr
from saturate.ir.builder import current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import unflatten
from saturate.ir.program import Op
from saturate.ir.value import Value

__all__ = ["branch", "condition", "negation"]

# A loop is unrolled if it has at most this many trips, and with the unrolled loops around it makes
# at most this many copies of its body.
_SHORT, _COPIES = 8, 32

# The first trips may be traced by themselves, for variables that take their types from them.
_PEELS = 2

# The length of `itertools.count()`: more trips than any program lives to make.
_ENDLESS = 1 << 48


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


def same(a: Any, b: Any) -> bool:
    """`a is b`, of the objects that these stand for."""
    trace = recording()
    if a is not b and type(a) is Array and type(b) is Array:
        if all(x is trace.inputs.arrays.get(x.origin) for x in (a, b)):
            return trace.assume(operator.is_, a.origin, b.origin)
        if a.storage is not b.storage and a.storage in b.storage.aliases():
            raise refusal("whether these are the same array is known only at run time")
    for flag, other in (a, b), (b, a):
        if _is_flag(flag) and type(other) is bool:
            return flag if other else negation(flag)
    return trace.environment.original(a) is trace.environment.original(b)


def _may_fail(op: Op) -> bool:
    own = op.binds is not None or op.definition.host
    return own or any(_may_fail(inner) for region in op.regions for inner in region.ops)


@contextlib.contextmanager
def attempt() -> Iterator[None]:
    """Around the body of a `try`, whose handlers cannot catch what the program raises later."""
    trace, ops = recording(), current().ops
    start = len(ops)
    try:
        yield
    except UnsupportedError as error:
        trace.refusal = trace.refusal or error
        raise
    if failing := next(filter(_may_fail, ops[start:]), None):
        raise refusal("compiled code cannot catch what this may raise", failing.source)


def protected(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that handles exceptions somewhere, which without source may be anywhere."""
    return attempt()(function)


class Counted(NamedTuple):
    """A sequence that a loop's counter can index. `has(k)` is whether it surely has item `k`."""

    size: Callable[[], Size]
    item: Callable[[Any], Any]
    has: Callable[[int], bool]
    plain: Callable[[], Any]


def _surely(test: Callable[[], Any]) -> bool:
    return truth(test()) is True


def _range(*args: Any) -> Counted:
    start, stop, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
    range(*(1 if is_traced(x) else x for x in args))  # for Python's own errors
    forward = bool(step > 0)

    @functools.cache
    def sizes() -> tuple[Size, Size, Size]:
        stride = as_size(step)
        if stride == 0:
            range(0, 0, 0)
        return as_size(start, True), as_size(stop, True), stride

    def size() -> Size:
        first, last, stride = sizes()
        return (
            expr.ceil_div(last - first, stride) if forward else expr.ceil_div(first - last, -stride)
        )

    return Counted(
        size,
        lambda i: as_python(sizes()[0] + sizes()[2] * as_size(i)),
        lambda k: _surely(lambda: start + k * step < stop if forward else start + k * step > stop),
        lambda: range(*args),
    )


def _counted(x: Any) -> Counted | None:
    if type(x) is range:
        return _range(x.start, x.stop, x.step)
    if type(x) is Array and x.type.shape:
        n = x.type.shape[0]
        return Counted(
            lambda: n, lambda i: x[i], lambda k: _surely(lambda: as_python(n) > k), lambda: x
        )  # type: ignore[index]
    return x if type(x) is Counted else None


def _plain(x: Any) -> Any:
    return x.plain() if type(x) is Counted else x


def sequence(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`fn(*args)` as what a `for` runs over. Some builtins give sequences that can be indexed."""

    def plain() -> Any:
        return fn(*map(_plain, args), **kwargs)

    kind = real(fn)
    if kind is range and 1 <= len(args) <= 3 and not kwargs:
        return _range(*args)
    if kind is itertools.count and not kwargs and all(type(x) is int for x in args):
        start, step = (*args, *(0, 1)[len(args) :])
        return Counted(lambda: _ENDLESS, lambda i: start + step * i, lambda k: True, plain)
    if kind is np.ndindex and args and not kwargs:
        extents = args[0] if type(args[0]) is tuple else args
        return _product([_range(n) for n in extents], plain)
    parts: Any = [_counted(x) for x in (args[:1] if kind is enumerate else args)]
    if not parts or None in parts:
        return plain()
    first = parts[0]
    if kind is enumerate:
        offset = (*args[1:], kwargs.get("start", 0))[0]
        return first._replace(item=lambda i: (i + offset, first.item(i)), plain=plain)
    if kind is reversed:
        return first._replace(
            item=lambda i: first.item(as_python(first.size() - 1 - as_size(i))), plain=plain
        )
    if kind is zip and (not kwargs.get("strict") or len({part.size() for part in parts}) == 1):
        return Counted(
            lambda: functools.reduce(_least, (part.size() for part in parts)),
            lambda i: tuple(part.item(i) for part in parts),
            lambda k: all(part.has(k) for part in parts),
            plain,
        )
    return _product(parts, plain) if kind is itertools.product and not kwargs else plain()


def _product(parts: Sequence[Counted], plain: Callable[[], Any]) -> Counted:
    def shape() -> tuple[Size, ...]:
        return tuple(-_least(-part.size(), 0) for part in parts)

    def item(i: Any) -> tuple[Any, ...]:
        index = unflatten(as_size(i), shape())
        return tuple(part.item(as_python(at)) for part, at in zip(parts, index, strict=True))

    def size() -> Size:
        return expr.product(shape())

    return Counted(size, item, lambda k: _surely(lambda: as_python(size()) > k), plain)


def _least(a: Size, b: Size) -> Size:
    if expr.variables(a - b) <= current().root.argument_symbols:
        return a if expr.decide(b - a) else b
    return expr.minimum(a, b)


class _Site:
    """One run of one loop statement."""

    def __init__(
        self, body: Any, others: Sequence[Any], dead: Collection[str], assigned: Collection[str]
    ) -> None:
        self.trace, self.key = recording(), body.__code__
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
                state, rest = State(self.functions, self.dead), loop()
                if rest.go is False or rest.count == 0:
                    return
                try:
                    return emit_loop(rest, state, self.assigned)
                except Unstable:
                    state.restore()
                    if peeled == _PEELS or not rest.runs():
                        raise
                peel()
        except Exception as error:
            failure = error
            if not isinstance(error, UnsupportedError):
                cause = f"a trip of this loop may raise {type(error).__name__}: {error}"
                failure = UnsupportedError(cause, traced_source(error))
                failure.__cause__ = error
            self.trace.choices.failures[self.key] = failure
            raise self.retrace(False) from None

    def refuse(self, cause: str) -> UnsupportedError:
        """Why the loop cannot be unrolled, after why it could be no region."""
        if first := self.trace.choices.failures.get(self.key):
            return refusal(f"{first.cause} ({cause})", first.source)
        return refusal(cause)

    def check_length(self, done: int, total: int) -> None:
        """Refuse early a loop that is too long to unroll."""
        if done >= _SHORT and (len(self.ops) - self.start) * total > MAX_OPS * done:
            raise self.refuse(f"unrolled, the loop would have more than {MAX_OPS} operations")


def for_loop(
    iterable: Any,
    body: Callable[[Any], None],
    stopped: Callable[[], Any] | None,
    dead: Collection[str],
    assigned: Collection[str],
) -> None:
    """A `for` statement. `stopped` tells whether the body has left it."""
    site, counted = _Site(body, [stopped] if stopped else [], dead, assigned), _counted(iterable)
    trace = site.trace
    if counted and site.choice is not False:
        count = counted.size()
        static = isinstance(count, int)
        short = static and count <= _SHORT and (count <= 1 or count * trace.copies <= _COPIES)
        if site.choice or not (short or (static and trace.choices.unroll)):
            return _counted_region(
                site,
                counted,
                -_least(-count, 0)
                if expr.variables(count) <= current().root.argument_symbols
                else count,
                body,
                stopped,
            )
    try:
        items = _plain(iterable)
        total = len(items) if counted and hasattr(items, "__len__") else 0
        items = iter(items)
    except UnsupportedError:
        trace.refusal = None
        raise site.refuse("the loop's count is known only at run time") from None
    copies, trace.copies = trace.copies, trace.copies * max(total, 1)
    try:
        for done, item in enumerate(items):
            site.check_length(done, total)
            left = condition(stopped()) if stopped else False
            if is_traced(left) and counted and site.choice is None and not trace.choices.unroll:
                raise site.retrace(True)
            branch(left, nothing, functools.partial(body, item))
            if stopped and condition(stopped()) is True:
                return
    finally:
        trace.copies = copies


def _counted_region(site: _Site, counted: Counted, count: Size, body: Any, stopped: Any) -> None:
    done = 0

    def go() -> Any:
        return truth(negation(stopped())) if stopped else True

    def step(trip: Size) -> Any:
        if stopped:
            _clear(stopped)
        body(counted.item(as_python(trip + done)))
        return go()

    def peel() -> None:
        nonlocal done
        body(counted.item(done))
        done += 1

    def loop() -> Loop:
        first = go()
        rest = None if count == _ENDLESS else count - done
        return Loop(step, rest, first, lambda: first is True and counted.has(done))

    site.region(loop, peel, isinstance(count, int))


def _clear(stopped: Any) -> None:
    """No trip starts after the loop was left."""
    for slot in variables(stopped).values():
        slot.set(False)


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
            _clear(stopped)
        body()
        return go()

    def loop() -> Loop:
        first = go()
        return Loop(step, None, first, lambda: first is True)

    if site.choice:
        return site.region(loop, body, site.key in site.trace.choices.static)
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
