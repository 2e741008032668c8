"""Indices that data shifts, as in `a[i - k]`. One test before the loop makes them plain ones."""

from __future__ import annotations

import functools
import operator
from typing import Any

from saturate.ir import checks, control, expr
from saturate.ir.builder import current
from saturate.ir.expr import Size, Symbol
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Op, Program, Var, symbols_in
from saturate.ir.types import I64, Type
from saturate.ir.value import Value, as_value
from saturate.rewrites.labels import moving
from saturate.rewrites.loops import dependence
from saturate.rewrites.loops.independent import dependence_of, is_counted
from saturate.rewrites.loops.rule import Setting, loop_rule, primitive
from saturate.rewrites.rule import require, worthwhile

_SHORT = 32  # trips, which would not repay the test
_FAR = 1 << 48  # beyond every index, and too small for a sum to overflow


class _Indices:
    """The checked indices of a body that are its counter, or minus it, plus something fixed."""

    def __init__(self, body: Program, counter: Symbol, carried: int) -> None:
        self.counter, self.makers = counter, {var: op for op in body.ops for var in op.results}
        starts: list[Var | Symbol] = [
            *body.inputs[:carried],
            counter,
            *dependence.own_symbols(body),
        ]
        made = {var for op in dependence.reached_from(body, starts) for var in op.results}
        self.moving = made | set(body.inputs[:carried])
        self.own = set(dependence.own_symbols(body))
        self.fixed: dict[object, tuple[Symbol, Var]] = {}
        self.of: dict[Symbol, Size] = {}
        for op in body.ops:
            if (symbol := op.binds) and symbol.low == 0 and op.attrs["error"] == "IndexError":
                e = self._formula(self._unwrapped(op.operands[0]))
                plain = symbol.high is not None and self.own.isdisjoint(symbols_in(symbol.high))
                if e is not None and plain and counter not in symbols_in(symbol.high):
                    step, rest = expr.split(e, counter)
                    if step in (1, -1) and counter not in expr.variables(rest):
                        self.of[symbol] = e

    def _unwrapped(self, var: Var) -> Var:
        """`i`, for a `where(i < 0 and ..., ..., i)`. The test rules out a negative `i`."""
        choice = self.makers.get(var)
        if not choice or choice.name != "select":
            return var
        test, index = self.makers.get(choice.operands[0]), choice.operands[2]
        test = self.makers.get(test.operands[0]) if test and test.name == "bitwise_and" else test
        negative = test and test.name == "less" and test.operands[0] is index
        return index if test and negative and self._formula(test.operands[1]) == 0 else var

    def _formula(self, var: Var) -> Size | None:
        op = self.makers.get(var)
        if var.type != Type(I64, ()) or (op and not self.own.isdisjoint(op.symbols)):
            return None
        if op and op.name == "constant":
            return int(op.attrs["value"].array)
        if op and op.name == "iota":
            return op.attrs["map"].index[0]
        if var not in self.moving:
            same = (op.name, op.attrs, op.operands) if op and op.name == "view" else var
            name = Symbol(f"shift'{len(self.fixed)}", None, None)
            return self.fixed.setdefault(same, (name, var))[0].expr
        if not op or op.name not in ("add", "subtract"):
            return None
        a, b = map(self._formula, op.operands)
        return None if a is None or b is None else a + b if op.name == "add" else a - b


def _written(body: Program, indices: _Indices) -> list[Size]:
    """The indices of its stores that move by one with each trip."""
    stored = (e for op in body.ops if op.name == "update" for e in op.attrs["map"].index)
    formulas = (expr.substitute(e, indices.of) for e in stored if not moving([e]))
    return [
        e
        for e in formulas
        if expr.split(e, indices.counter)[0] in (1, -1) and indices.own.isdisjoint(symbols_in(e))
    ]


@loop_rule("exact", "loop")
def check_shifts_once(op: Op, operands: list[Value], setting: Setting) -> list[Value]:
    """for i: a[i] = f(a[i + k]) = the same without checks if k > 0 and all is inside, else as is"""
    counter, carried, go = op.attrs["counter"], len(op.results), operands[0].constant
    require(is_counted(op) and go is not None and go.array)
    worthwhile(expr.hint(op.attrs["count"]) >= _SHORT)
    worthwhile(any(inner.binds for inner in op.regions[0].ops))
    body = primitive(op.regions[0])
    indices = _Indices(body, counter, carried)
    written = _written(body, indices)
    require(written and indices.of)
    worthwhile(dependence_of(op, setting, current().root))
    ahead = dependence.needed_for(body, [var for _, var in indices.fixed.values()])
    require(not any(inner.has_effect for inner in ahead.ops))
    count = as_value(op.attrs["count"]).astype(I64)
    shifts = dict(
        zip((s for s, _ in indices.fixed.values()), _if_any(count, ahead, operands), strict=True)
    )

    def value(e: Size) -> Value:
        first = expr.substitute(e, {counter: 0})
        found = expr.evaluate(first, lambda v: shifts[v] if v in shifts else as_value(v.expr))
        return as_value(found).astype(I64)

    lead, tests = written[0], [count > 0, *((x > -_FAR) & (x < _FAR) for x in shifts.values())]
    slope = {e: expr.split(e, counter)[0] for e in (lead, *indices.of.values())}
    last: dict[Size, list[Any]] = {
        e: [s.high for s, own in indices.of.items() if own == e] for e in indices.of.values()
    }
    highest = {e: functools.reduce(expr.minimum, each) for e, each in last.items()}
    leads = [e for e in slope if e != lead and slope[e] == slope[lead]]
    for e in highest:
        for end in value(e), value(e) + (count - 1) * slope[e]:
            tests.append((end >= 0) & (end <= value(highest[e])))
    tests += [(value(e) - value(lead)) * slope[e] > 0 for e in leads]

    def unchecked() -> list[Value]:
        def bound(x: Value, low: Size, high: Size) -> Size:
            return checks.bind(x, low, high, (expr.hint(low) + expr.hint(high)) // 2, None, "")

        n, starts = op.attrs["count"], {lead: expr.substitute(lead, {counter: 0})}
        for e, step in (pair for pair in slope.items() if pair[0] in highest):
            low, high = (0, highest[e] - n + 1) if step == 1 else (n - 1, highest[e])
            if e in leads:
                low, high = (starts[lead] + 1, high) if step == 1 else (low, starts[lead] - 1)
                require(expr.nonnegative(low if step == 1 else highest[e] - high))
            starts[e] = bound(value(e), low, high)
        plain = body.replace(ops=tuple(x for x in body.ops if x.binds not in indices.of)).pruned()

        def trip(i: Size, *arrays: Value) -> tuple[bool, list[Value]]:
            places = {s: starts[e] + slope[e] * i for s, e in indices.of.items()}
            own = renamed(plain, {counter: i, **places})
            return True, current().inline(own, [*arrays, *operands[1 + carried :]])[1:]

        results = control.loop(trip, operands[1 : 1 + carried], n)
        worthwhile(not dependence_of(current().ops[-1], setting, current().root))
        return results

    def as_written() -> list[Value]:
        marked = op.replace(rules=(*op.rules, check_shifts_once.name))
        whole = Program(tuple(Var(x.type) for x in operands), (), ())
        whole = whole.replace(ops=(marked.replace(operands=whole.inputs),), outputs=op.results)
        return current().inline(renamed(whole), operands)

    return control.branch(functools.reduce(operator.and_, tests), unchecked, as_written)


def _if_any(count: Value, ahead: Program, operands: list[Value]) -> list[Value]:
    """What the first trip would read. With no trips, it may not be there to be read."""
    if not ahead.outputs:
        return []
    zeros = [as_value(0, I64)] * len(ahead.outputs)
    return control.branch(
        count > 0, lambda: current().inline(renamed(ahead), operands[1:]), lambda: zeros
    )
