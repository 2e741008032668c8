"""Conditions that are known only at run time, as `branch` regions and selects."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from saturate.frontend import joins
from saturate.frontend.guards import MISSING
from saturate.frontend.joins import Kept
from saturate.frontend.memory import Region
from saturate.frontend.recording import refusal
from saturate.frontend.slots import State, raised_on_purpose, traced_source
from saturate.frontend.traced import Array, Scalar, truth
from saturate.ir import control, scalar
from saturate.ir.builder import Builder, current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.interpreter import ERRORS
from saturate.ir.value import Value

# Arms of at most this many scalar ops both run, which is cheaper than a jump that may mispredict.
_FEW_OPS = 16
_QUICK = {
    *("constant", "iota", "view", "cast", "select", "add", "subtract", "multiply", "negative"),
    *("absolute", "equal", "not_equal", "less", "less_equal", "maximum", "minimum", "invert"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
}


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
    decided = truth(test)
    if not isinstance(decided, Value):
        return then() if decided else otherwise()
    try:
        return _fork(decided, (then, otherwise), State((then, otherwise), dead))
    except UnsupportedError as error:
        raise refusal(error.cause, error.source) from error.__cause__


def _fork(test: Value, arms: Sequence[Callable[[], Any]], state: State) -> Any:
    regions = [Region(Builder(current())) for _ in arms]
    ends: list[dict[Any, Any]] = []
    for at, (region, arm) in enumerate(zip(regions, arms, strict=True)):
        try:
            with region.active():
                returned = arm()
        except UnsupportedError:
            raise
        except Exception as error:
            _raise_when(~test if at else test, error)
            state.changed()
            state.restore()
            return arms[1 - at]()
        ends.append({None: returned} | {slot: slot.get() for slot in state.changed()})
        state.restore()
    slots = list(ends[0] | ends[1])
    objects = [[end.get(slot, state.before.get(slot)) for slot in slots] for end in ends]
    joined = [
        joins.join(Kept(a), b, "the result" if slot is None else slot.name)
        for slot, a, b in zip(slots, *objects, strict=True)
    ]
    joined = joins.tied(joined, *objects)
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
    values = _merged(test, [region.builder for region in regions], outputs)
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
    return results[None]


def _raise_when(test: Value, error: Exception) -> None:
    """An arm that only raises becomes a check."""
    source = traced_source(error)
    if not raised_on_purpose(error) or type(error) not in ERRORS.values():
        cause = f"a branch that depends on data may raise {type(error).__name__}: {error}"
        raise UnsupportedError(cause, source) from error
    builder = current()
    outer, builder.source = builder.source, source
    control.check(~test, type(error), str(error).replace("{}", "{ }"))
    builder.source = outer


def _merged(test: Value, arms: list[Builder], outputs: list[list[Value]]) -> list[Value]:
    ops = [op for arm in arms for op in arm.finish(outputs[arms.index(arm)]).pruned().ops]
    shaped = any(value.shape for value in outputs[0])
    if (
        shaped
        or len(ops) > _FEW_OPS
        or not all(op.name in _QUICK and not op.result.type.shape for op in ops)
    ):
        return control.join_arms(test, arms, outputs)
    results = [
        current().inline(arm.finish(row).pruned(), [value for value, _ in arm.captured.values()])
        for arm, row in zip(arms, outputs, strict=True)
    ]
    return [_selected(test, a, b) for a, b in zip(*results, strict=True)]


def _selected(test: Value, a: Value, b: Value) -> Value:
    if a.dtype == bool and b.constant is not None:
        known = None if a.constant is None else bool(a.constant.array)
        if known is not None and known != bool(b.constant.array):
            return test if known else ~test
        return ~test | a if b.constant.array else test & a
    return scalar.select(test, a, b)
