"""How a rule on a loop is declared, and the setting in which its right side is built."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from saturate.ir.builder import Builder, current, expansion
from saturate.ir.errors import Source, UnsupportedError
from saturate.ir.expr import Expr
from saturate.ir.passes.dead_code import without_idle_binds, without_unused_results
from saturate.ir.passes.proof import KnownBounds
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Op, Program
from saturate.ir.types import Tensor
from saturate.ir.value import Value
from saturate.rewrites.rule import Declined, Numerics


class Dependence(Declined):
    """What ties a trip to those before it, in words for a report."""

    def __init__(self, cause: str, source: Source | None = None) -> None:
        self.cause, self.source = cause, source


class Setting(NamedTuple):
    """What the whole program assumes, the rules that may be used, and the bytes of a vector."""

    facts: KnownBounds
    rules: Sequence[LoopRule]
    vector_bytes: int
    cache_bytes: int = 0  # of the last level
    may_check: bool = (
        False  # whether a self-check can follow the loop, as none can inside an `each`
    )


RightSide = Callable[[Op, list[Value], Setting], Sequence[Value]]


class _WithoutAssumptions(Builder):
    def assume(self, condition: Expr) -> bool:
        raise Declined


def building_beside(names: Builder) -> Builder:
    """A builder that assumes nothing of any size, and whose symbols are new to `names`."""
    builder = _WithoutAssumptions()
    builder.share_names(names)
    return builder


@dataclass(frozen=True, eq=False)
class LoopRule:
    """`right(op, operands, setting)` gives the results of an op of the name `left`.

    It makes the same checks. If several trips fail theirs, it may raise the error of any.
    """

    numerics: Numerics
    left: str
    right: RightSide
    checked: bool = False  # whether a result that is not finite is computed again as written
    tentative = fusing = False
    stable = True

    @property
    def name(self) -> str:
        return self.right.__name__

    @property
    def equation(self) -> str:
        return (inspect.getdoc(self.right) or self.name).partition("\n")[0]

    def may_follow(self, earlier: Sequence[str]) -> bool:
        """A loop that a rule has made is not given to that rule again, nor are lanes to any."""
        return self.name not in earlier and "trips_in_lanes" not in earlier

    def right_side(
        self, op: Op, known: Sequence[Tensor | None], setting: Setting, names: Builder
    ) -> Program:
        """A program on the op's operands, of which some are `known`. Raises `Declined`.

        Its symbols clash with none of those that `names` has given out.
        """
        builder = building_beside(names)
        builder.source = op.source
        with builder.active():
            inputs = [builder.input(var.type) for var in op.operands]
            given = [builder.constant(c) if c else x for c, x in zip(known, inputs, strict=True)]
            try:
                results = self.right(op, given, setting)
            except UnsupportedError:
                raise Declined from None
        return without_idle_binds(without_unused_results(builder.finish(results)))


def loop_rule(numerics: str, left: str, checked: bool = False) -> Callable[[RightSide], LoopRule]:
    return lambda right: LoopRule(Numerics(numerics), left, right, checked)


def primitive(program: Program) -> Program:
    """A copy with variables and symbols of its own, and no composite op in it or its regions."""
    builder = Builder(current())
    with builder.active():
        outputs = _decomposed(renamed(program), [builder.input(v.type) for v in program.inputs])
    return without_idle_binds(builder.finish(outputs, program.name))


def _decomposed(program: Program, args: Sequence[Value]) -> list[Value]:
    builder, values = current(), dict(zip(program.inputs, args, strict=True))
    for op in program.ops:
        operands = [values[var] for var in op.operands]
        if body := expansion(op):
            outer, builder.source = builder.source, op.source or builder.source
            results = _decomposed(renamed(body), operands)
            builder.source = outer
        else:
            results = builder.copy(op.replace(regions=tuple(map(_flat, op.regions))), operands)
        values.update(zip(op.results, results, strict=True))
    return [values[var] for var in program.outputs]


def _flat(region: Program) -> Program:
    builder = Builder(current())
    with builder.active():
        outputs = _decomposed(region, [builder.input(var.type) for var in region.inputs])
    return without_idle_binds(builder.finish(outputs, region.name))
