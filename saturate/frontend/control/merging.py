"""Two traced arms as ops: a `branch`, or one run of both with selects where that is cheaper."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from saturate.ir import control, scalar
from saturate.ir.builder import Builder, current
from saturate.ir.program import Op, Program, Var
from saturate.ir.value import Value

# Arms that differ in at most this many scalar ops both run, which is cheaper than a jump that may
# mispredict.
_FEW_OPS = 16
_QUICK = {
    *("constant", "iota", "view", "cast", "select", "add", "subtract", "multiply", "negative"),
    *("absolute", "equal", "not_equal", "less", "less_equal", "maximum", "minimum", "invert"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
    *("greater", "greater_equal", "isfinite"),
}


def merged(test: Value, arms: list[Builder], outputs: list[list[Value]]) -> list[Value]:
    """The outputs of the first arm where `test` holds, and else those of the second."""
    programs = [arm.finish(row).pruned() for arm, row in zip(arms, outputs, strict=True)]
    given = [[value for value, _ in arm.captured.values()] for arm in arms]
    numbers = _numbered(programs, given)
    if not _both_may_run(programs, numbers):
        return control.join_arms(test, arms, outputs)
    builder, values = current(), dict[int, Value]()
    for at, program in enumerate(programs):
        values |= {numbers[var]: x for var, x in zip(program.inputs, given[at], strict=True)}
        for op in program.ops:
            operands = [values[numbers[var]] for var in op.operands]
            if op.binds is not None:  # a check must pass when the other arm is taken
                builder.copy(op, [operands[0] | (test if at else ~test).astype(operands[0].dtype)])
            elif numbers[op.results[0]] not in values:
                made = builder.copy(op, operands)
                values |= {numbers[var]: x for var, x in zip(op.results, made, strict=True)}
    pairs = zip(*(program.outputs for program in programs), strict=True)
    return [_selected(test, values[numbers[a]], values[numbers[b]]) for a, b in pairs]


def _numbered(programs: Sequence[Program], given: Sequence[Sequence[Value]]) -> dict[Var, int]:
    """A number for each variable of the arms. Those that are computed alike get the same one."""
    keys: dict[Hashable, int] = {}
    numbers: dict[Var, int] = {}
    for program, inputs in zip(programs, given, strict=True):
        for var, value in zip(program.inputs, inputs, strict=True):
            numbers[var] = keys.setdefault(value.var, len(keys))
        for op in program.ops:
            alone = op.regions or op.has_effect or op.name == "parameter"
            key = op if alone else (op.name, op.attrs, tuple(numbers[v] for v in op.operands))
            for at, var in enumerate(op.results):
                numbers[var] = keys.setdefault((key, at), len(keys))
    return numbers


def _both_may_run(programs: Sequence[Program], numbers: dict[Var, int]) -> bool:
    made = [{numbers[var] for op in p.ops for var in op.results} for p in programs]
    shared = made[0] & made[1]
    own = [
        op
        for p in programs
        for op in p.ops
        if not op.results or numbers[op.results[0]] not in shared
    ]
    pairs = zip(*(program.outputs for program in programs), strict=True)
    used = frozenset().union(*(op.symbols for p in programs for op in p.ops))
    return (
        len(own) <= _FEW_OPS
        and all(numbers[a] == numbers[b] or not a.type.shape for a, b in pairs)
        and all(_is_check(op) and op.binds not in used or _is_quick(op) for op in own)
    )


def _is_check(op: Op) -> bool:
    return op.binds is not None and (op.binds.low, op.binds.high) == (1, 1)


def _is_quick(op: Op) -> bool:
    return op.name in _QUICK and not op.result.type.shape


def _selected(test: Value, a: Value, b: Value) -> Value:
    if a.var is b.var:
        return a
    if a.dtype == bool and b.constant is not None:
        known = None if a.constant is None else bool(a.constant.array)
        if known is not None and known != bool(b.constant.array):
            return test if known else ~test
        return ~test | a if b.constant.array else test & a
    return scalar.select(test, a, b)
