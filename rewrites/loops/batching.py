"""Runs many trips of a body at once: each value gets an axis with a place for each trip.

A branch runs both its arms, and an inner loop runs until its last trip has ended, under a mask.
An array whose length changes with the trip is padded to its longest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import control, expr, primitives, scalar
from saturate.ir.builder import current, emit
from saturate.ir.expr import Size, Symbol
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.interpreter import concrete
from saturate.ir.passes import proof
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Attrs, Op, Program, symbols_in
from saturate.ir.types import BOOL, I64
from saturate.ir.value import Value, as_value
from saturate.rewrites.loops.independent import is_counted
from saturate.rewrites.rule import Declined, require


class Batched(NamedTuple):
    """A value of the body. Unless it `varies`, one array serves all the trips."""

    value: Value
    varies: bool


Mask = Value | None  # the trips that reach an op; None for all


class Batch:
    """The `count` trips from the `first`. Their axis is the `last` of each array, or its first."""

    def __init__(
        self, counter: Symbol, first: Size, count: Size, last: bool, facts: proof.KnownBounds
    ) -> None:
        self.counter, self.first, self.count, self.last = counter, first, count, last
        self.facts = facts
        self.bound: dict[Symbol, Value] = {}  # the symbols that differ from trip to trip

    def run(self, program: Program, args: Sequence[Batched], mask: Mask = None) -> list[Batched]:
        builder, values = current(), dict(zip(program.inputs, args, strict=True))
        outer = builder.source
        for op in program.ops:
            builder.source = op.source or outer
            results = self._op(op, [values[var] for var in op.operands], mask)
            values.update(zip(op.results, results, strict=True))
        builder.source = outer
        return [values[var] for var in program.outputs]

    def spread(self, x: Batched, shape: Shape | None = None) -> Value:
        """With an axis for the trips. A scalar is broadcast to a `shape` too."""
        own = self._without_trips(x.value.shape) if x.varies else x.value.shape
        domain = self._with_trips(own or shape or (), self.count)
        lane, here = self._split(axes(domain))
        index = tuple(here) if own else ()
        return primitives.view(
            x.value, IndexMap(domain, self._with_trips(index, lane) if x.varies else index)
        )

    def _with_trips(self, items: Sequence[Any], lane: Any) -> tuple[Any, ...]:
        return (*items, lane) if self.last else (lane, *items)

    def _without_trips(self, items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[:-1] if self.last else items[1:])

    def _split(self, items: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
        return items[-1 if self.last else 0], self._without_trips(items)

    def _changes(self, thing: object) -> bool:
        symbols = thing if isinstance(thing, frozenset) else symbols_in(thing)
        return self.counter in symbols or not symbols.isdisjoint(self.bound)

    def _slope(self, n: Size) -> int:
        """By how much a length grows with each trip."""
        step, rest = expr.split(n, self.counter)
        require(isinstance(step, int) and not self._changes(rest) and not (step and self.last))
        return step  # type: ignore[return-value]

    def _padded(self, shape: Shape) -> Shape:
        def longest(n: Size) -> Size:
            trip = self.count - 1 if self._slope(n) > 0 else 0
            return expr.maximum(expr.substitute(n, {self.counter: trip}), 0)

        return tuple(longest(n) if self._changes(n) else n for n in shape)

    def _margins(self, shape: Shape) -> list[Size]:
        """An array that shrinks keeps its end in place, as `x[i:]` does."""
        return [self._slope(n) * -self.counter.expr if self._slope(n) < 0 else 0 for n in shape]

    def _index(self, map: IndexMap, source: Shape, here: Sequence[Size]) -> tuple[Size, ...]:
        """Where an element of the padded domain lies in the padded source, in any trip."""
        inside = [i - margin for i, margin in zip(here, self._margins(map.shape), strict=True)]
        return tuple(i + m for i, m in zip(map.at(inside), self._margins(source), strict=True))

    def _of_trips(self, map: IndexMap, source: Shape) -> tuple[Shape, Size, tuple[Size, ...]]:
        """The domain with the trips' axis, the index along that, and the index into the source."""
        domain = self._with_trips(self._padded(map.shape), self.count)
        lane, here = self._split(axes(domain))
        trip = {self.counter: self.first + lane}
        return domain, lane, tuple(expr.substitute(e, trip) for e in self._index(map, source, here))

    def _array(self, e: Size, domain: Shape) -> Value:
        """An index as data."""
        if symbols_in(e).isdisjoint(self.bound):
            return primitives.iota(domain, e)

        def value_of(v: Any) -> Value:
            if v in self.bound:
                return self.spread(Batched(self.bound[v], True), self._without_trips(domain))
            return primitives.iota(domain, v.expr)

        return expr.evaluate(e, value_of)

    def _valid(self, shape: Shape, over: Sequence[int]) -> Value | None:
        """Which elements of a padded array are not padding, along these axes."""
        domain = self._with_trips(self._padded(shape), self.count)
        lane, here = self._split(axes(domain))
        tests = []
        for at in over:
            if self._changes(shape[at]):
                place = here[at] - self._margins(shape)[at]
                room = place if self._slope(shape[at]) < 0 else shape[at] - 1 - place
                tests.append(
                    primitives.iota(domain, expr.substitute(room, {self.counter: lane})) >= 0
                )
        return functools.reduce(np.logical_and, tests) if tests else None

    def _op(self, op: Op, args: list[Batched], mask: Mask) -> Sequence[Batched]:
        steady = not any(x.varies for x in args) and not self._changes(op.symbols)
        steady = steady and not self._changes(op.binds) and op.name != "empty"
        certain = mask is None and self.facts.prove(self.count - 1)
        if steady and (certain or not (op.has_effect or op.may_fail)):
            return [Batched(x, False) for x in current().copy(op, [x.value for x in args])]
        if op.definition.elementwise:
            return [self._elementwise(op, args)]
        if op.definition.routine:
            require(certain or not op.has_effect or (mask is None and not steady))
            return self._library(op, args)
        handler: Callable[..., Sequence[Batched]] | None = getattr(self, f"_{op.name}", None)
        if handler is None or op.name not in _HANDLED:
            raise Declined
        return handler(op, args, mask)

    def _elementwise(self, op: Op, args: list[Batched]) -> Batched:
        if not any(x.varies for x in args):
            return Batched(emit(op.name, *(x.value for x in args), **op.attrs), False)
        shape = self._padded(op.result.type.shape)
        arrays = (self.spread(x, shape) if x.varies or x.value.shape else x.value for x in args)
        return Batched(emit(op.name, *arrays, **op.attrs), True)

    def _empty(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        dtype, shape = op.result.type
        return [
            Batched(
                primitives.empty(self._with_trips(self._padded(shape), self.count), dtype), True
            )
        ]

    def _iota(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        domain, _, (e,) = self._of_trips(op.attrs["map"], (1,))
        return [Batched(self._array(e, domain), True)]

    def _view(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        (x, *fill), map, source = args, op.attrs["map"], op.operands[0].type.shape
        require(not any(y.varies for y in fill))
        padded = self._changes((map.shape, source))
        require(not fill or not self._changes(source))

        def read(place: IndexMap) -> Value:
            if fill or (padded and not proof.inside(place, x.value.shape, self.facts)):
                return primitives.pad(x.value, place, *(y.value for y in fill))
            return primitives.view(x.value, place)

        shape = self._padded(map.shape)
        if not x.varies and not self._changes(index := self._index(map, source, axes(shape))):
            return [Batched(read(IndexMap(shape, index)), False)]
        domain, lane, index = self._of_trips(map, source)
        index = self._with_trips(index, lane) if x.varies else index
        if symbols_in(index).isdisjoint(self.bound):
            return [Batched(read(IndexMap(domain, index)), True)]
        require(not fill)
        kept = 0  # the last axes, if they are read whole
        while kept < min(len(index), len(domain)) - 1 and not self.last:
            at, earlier = -1 - kept, index[: -1 - kept]
            whole = (index[at], x.value.shape[at]) == (axes(domain)[at], domain[at])
            if not whole or any(expr.variables(e) & expr.variables(index[at]) for e in earlier):
                break
            kept += 1
        places = [self._array(e, domain[: len(domain) - kept]) for e in index[: len(index) - kept]]
        return [Batched(primitives.gather(x.value, places), True)]

    _pad = _view

    def _update(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        map, shape = op.attrs["map"], op.result.type.shape
        require(not self._changes(shape))
        base, value = self.spread(args[0]), self.spread(args[1])
        domain, lane, index = self._of_trips(map, shape)
        place = IndexMap(domain, self._with_trips(index, lane))
        valid = self._valid(map.shape, range(len(map.shape)))
        if not symbols_in(index).isdisjoint(self.bound):
            require(valid is None)
            places = [self._array(e, domain) for e in place.index]
            return [Batched(primitives.scatter(base, value, places), True)]
        if valid is not None:
            require(proof.inside(place, base.shape, self.facts))
            require(proof.one_to_one(place, base.shape, self.facts))
            value = scalar.select(valid, value, primitives.view(base, place))
        return [Batched(primitives.update(base, value, place), True)]

    def _gather(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        x, *indices = args
        require(not self._changes(op.operands[0].type.shape))
        if not x.varies and not any(i.varies for i in indices):
            return [Batched(primitives.gather(x.value, [i.value for i in indices]), False)]
        places = [self.spread(i) for i in indices]
        if not self.last:
            lanes = [primitives.iota(places[0].shape, axes(places[0].shape)[0])] * x.varies
            return [Batched(primitives.gather(x.value, [*lanes, *places]), True)]
        domain = (*op.result.type.shape, self.count)
        *here, lane = axes(domain)
        rank = places[0].ndim - 1
        places = [primitives.view(i, IndexMap(domain, (*here[:rank], lane))) for i in places]
        places += [primitives.iota(domain, e) for e in (*here[rank:], *[lane] * x.varies)]
        return [Batched(primitives.gather(x.value, places), True)]

    def _reduce(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        (x,), combine, over = args, op.attrs["combine"], op.attrs["axes"]
        shape = op.operands[0].type.shape
        changing = [at for at in over if self._changes(shape[at])]
        if not x.varies and not changing:
            return [Batched(primitives.reduce(x.value, combine, over), False)]
        if (
            not x.varies
            and len(changing) == 1
            and (combine != "multiply" or x.value.dtype.kind != "f")
        ):
            return [Batched(self._running(x.value, combine, over, changing[0], shape), True)]
        terms = self.spread(x)
        if (valid := self._valid(shape, over)) is not None:
            terms = scalar.select(valid, terms, primitives.identity(combine, terms.dtype))
        return [
            Batched(primitives.reduce(terms, combine, [at + (not self.last) for at in over]), True)
        ]

    def _running(
        self, x: Value, combine: str, over: Sequence[int], along: int, shape: Shape
    ) -> Value:
        """The reduction of the start or the end of one array is an element of its scan."""
        if others := [at for at in over if at != along]:
            x = primitives.reduce(x, combine, others)
        axis = along - sum(at < along for at in others)
        x = np.flip(x, axis) if self._slope(shape[along]) < 0 else x  # type: ignore[assignment]
        domain = (self.count, *x.shape[:axis], *x.shape[axis + 1 :])
        lane, *here = axes(domain)
        here.insert(axis, expr.substitute(shape[along] - 1, {self.counter: lane}))
        start = primitives.identity(combine, x.dtype)
        return primitives.pad(accurate_scan(x, combine, axis), IndexMap(domain, tuple(here)), start)

    def _scan(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        axis = op.attrs["axis"]
        require(self._slope(op.result.type.shape[axis]) >= 0)
        x = self.spread(args[0])
        return [Batched(primitives.scan(x, op.attrs["combine"], axis + (not self.last)), True)]

    def _contract(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        *sides, out = primitives.contraction_labels(op.attrs["spec"])
        trips = next(k for k in primitives.LABELS if k not in op.attrs["spec"])
        for at, (labels, var) in enumerate(zip(sides, op.operands, strict=True)):
            summed = [i for i, k in enumerate(labels) if k not in out]
            if (valid := self._valid(var.type.shape, summed)) is not None:
                zero = var.type.dtype.type(0)
                args[at] = Batched(scalar.select(valid, self.spread(args[at]), zero), True)
        varies = any(x.varies for x in args)
        left, right, out = (
            "".join(self._with_trips(labels, trips)) if wide else labels
            for labels, wide in zip(
                (*sides, out), (args[0].varies, args[1].varies, varies), strict=True
            )
        )
        product = primitives.contract(args[0].value, args[1].value, f"{left},{right}->{out}")
        return [Batched(product, varies)]

    def _library(self, op: Op, args: list[Batched]) -> list[Batched]:
        require(not self.last and not self._changes(op.symbols))
        results = current().emit(op.name, [self.spread(x) for x in args], op.attrs)
        return [Batched(x, True) for x in results]

    def _bind(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        """The checks of all the trips become one for each end of the range."""
        symbol, value = op.attrs["symbol"], self.spread(args[0])
        trip = {self.counter: self.first + axes(value.shape)[0]}
        tests = []
        for end, beyond in (symbol.low, np.less), (symbol.high, np.greater):
            if end is not None and op.may_fail:
                tests.append(beyond(value, self._array(concrete(end, trip), value.shape)))  # type: ignore[arg-type]
        if tests:
            failed = functools.reduce(np.logical_or, tests)
            if (symbol.low, symbol.high) == (1, 1):
                failed = value != 1
            self._check(op, value, failed if mask is None else failed & mask)
        self.bound[symbol] = value
        return []

    def _check(self, op: Op, value: Value, failed: Value) -> None:
        builder, passed = current(), ~primitives.reduce(failed, "bitwise_or", [0])
        if "{}" not in op.attrs["message"]:
            attrs = Attrs({**op.attrs, "symbol": builder.symbol("n", 1, 1, 1)})
            builder.copy(op.replace(attrs=attrs), [as_value(passed, I64)])
            return
        # The message shows one of the values that failed, so that is bound to an empty range.
        least = primitives.identity("maximum", I64)
        shown = primitives.reduce(scalar.select(failed, value, least), "maximum", [0])

        def fail() -> list[Value]:
            attrs = Attrs({**op.attrs, "symbol": current().symbol("n", 1, 0, 0)})
            return current().copy(op.replace(attrs=attrs), [shown])

        control.branch(passed, list, fail)

    def _chosen(self, test: Batched, a: Batched, b: Batched, shape: Shape) -> Batched:
        if a.value.var is b.value.var:
            return a
        if not (test.varies or a.varies or b.varies):
            return Batched(scalar.select(test.value, a.value, b.value), False)
        shape = self._padded(shape)
        arrays = (
            self.spread(x, shape) if x.varies or x.value.shape else x.value for x in (test, a, b)
        )
        return Batched(scalar.select(*arrays), True)

    def _branch(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        test, *given = args
        taken = self.spread(test)
        arms = [
            self.run(arm, given, reached if mask is None else reached & mask)
            for arm, reached in zip(op.regions, (taken, ~taken), strict=True)
        ]
        ends = zip(op.results, *arms, strict=True)
        return [self._chosen(test, a, b, var.type.shape) for var, a, b in ends]

    def _loop(self, op: Op, args: list[Batched], mask: Mask) -> list[Batched]:
        (body,), count, (go, *given) = op.regions, op.attrs["count"], args
        require(not self._changes((count, *(var.type for var in op.results))))
        starts, shared = (
            [self.spread(x) for x in given[: len(op.results)]],
            given[len(op.results) :],
        )

        def trip(i: Size, carried: Sequence[Value], active: Mask) -> list[Batched]:
            own = renamed(body, {op.attrs["counter"]: i})
            return self.run(own, [*(Batched(x, True) for x in carried), *shared], active)

        def counted(i: Size, *carried: Value) -> tuple[bool, list[Value]]:
            return True, [self.spread(x) for x in trip(i, carried, mask)[1:]]

        def masked(i: Size, active: Value, *carried: Value) -> tuple[Value, list[Value]]:
            again, *ends = trip(i, carried, active)
            kept = [
                self._chosen(Batched(active, True), new, Batched(old, True), var.type.shape)
                for new, old, var in zip(ends, carried, op.results, strict=True)
            ]
            active = active & self.spread(again)
            return primitives.reduce(active, "bitwise_or", [0]), [active, *map(self.spread, kept)]

        if is_counted(op) and not go.varies:
            return [Batched(x, True) for x in control.loop(counted, starts, count, go.value)]
        active = self.spread(go) if mask is None else self.spread(go) & mask
        some = primitives.reduce(as_value(active, BOOL), "bitwise_or", [0])
        return [Batched(x, True) for x in control.loop(masked, [active, *starts], count, some)[1:]]


_HANDLED = {"empty", "iota", "view", "pad", "update", "gather", "reduce", "scan", "contract"}
_HANDLED |= {"bind", "branch", "loop"}


def accurate_scan(x: Value, combine: str, axis: int) -> Value:
    """A running sum whose errors do not pile up: what each addition rounds off is summed too."""
    total = primitives.scan(x, combine, axis)
    if combine != "add" or x.dtype.kind != "f":
        return total
    here = axes(x.shape)
    before = primitives.pad(
        total, IndexMap(x.shape, (*here[:axis], here[axis] - 1, *here[axis + 1 :]))
    )
    added = total - before
    lost = (before - (total - added)) + (x - added)
    better = total + primitives.scan(lost, "add", axis)
    return scalar.select(np.isfinite(better), better, total)
