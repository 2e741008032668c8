"""A program as the points at which a placement is chosen: ops, and the edges of regions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from saturate.ir import expr
from saturate.ir.control import UNCOUNTED_TRIPS
from saturate.ir.distributed.mesh import Partial, Placement, Placements, Replicate, Shard
from saturate.ir.interpreter import write_backs
from saturate.ir.program import Op, Program, Var, walk
from saturate.ir.types import Type
from saturate.options import Options
from saturate.rewrites.placement import PLACEMENT_RULES, Context, partial_of
from saturate.rewrites.rule import ALLOWED
from saturate.sharding.saturation import splittable

# The weight of what runs only after a failed self-check.
RARELY = 1e-6


class Way(NamedTuple):
    rule: str
    needs: tuple[Placement, ...]
    gives: tuple[Placement, ...]


@dataclass(frozen=True, eq=False)
class Junction:
    """It takes one of `ways` along each dimension of the mesh, or has `fixed` placements.

    `repeats` says how often each value that it needs is handed to it.
    """

    needs: tuple[Var, ...]
    repeats: tuple[float, ...]
    gives: tuple[Var, ...]
    ways: Sequence[Way] = ()
    fixed: Placements | None = None
    op: Op | None = None


def trips(op: Op) -> int:
    """How often an op's regions are expected to run, at most."""
    if op.name == "redo":
        return 0
    count = op.attrs.get("count", 1)
    return UNCOUNTED_TRIPS if count is None else max(expr.hint(count), 1)


def own_operands(op: Op) -> int:
    """How many operands are not passed to the regions: a flag, and the value that it checks."""
    return len(op.operands) - len(op.regions[0].inputs)


def can_place(type: Type, placement: Placement) -> bool:
    if isinstance(placement, Partial):
        kinds = {"avg": "fc", "any": "b", "all": "b"}.get(placement.reduction, "iufc")
        return type.dtype.kind in kinds
    return not isinstance(placement, Shard) or placement.axis in splittable(type)


class Junctions:
    """`at[op, slot]` is the junction of an op's operand, or of a branch's result after those."""

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Placements | None],
        options: Options,
        whole: Placements,
    ) -> None:
        ops = list(walk(program))
        made = (
            partial_of(op.attrs.get("combine", "add"), op.result)
            for op in ops
            if op.name in ("reduce", "contract", "gather", "put")
        )
        given = (p for placements in inputs for p in placements or ())
        partials = [p for p in dict.fromkeys((*given, *made)) if isinstance(p, Partial)]
        self._context = Context({var: op for op in ops for var in op.results}, partials)
        self._options, self._inputs = options, dict(zip(program.inputs, inputs, strict=True))
        self.at: dict[tuple[Op, int], Junction] = {}
        self.of: dict[Op, Junction] = {}
        self.repeats: dict[Var, float] = dict.fromkeys(program.inputs, 1)
        for op in write_backs(program):
            self._inputs[op.operands[0]] = self._inputs[op.operands[0]] or whole
        self.all: list[Junction] = []
        self.inputs = [self._passing([], [], [var], False, p) for var, p in self._inputs.items()]
        self._block(program, 1)
        self.outputs = [self._passing([var], [1], [], partial=False) for var in program.outputs]

    def _block(self, program: Program, repeats: float) -> None:
        for op in program.ops:
            self.repeats |= dict.fromkeys(op.results, repeats)
            if op.regions:
                self._regions(op, repeats)
                continue
            fixed = self._inputs[op.operands[0]] if op.name == "write_back" else None
            ways = [] if fixed else list(self._ways(op))
            counts = (repeats,) * len(op.operands)
            self.of[op] = Junction(op.operands, counts, op.results, ways, fixed, op)
            self.all.append(self.of[op])

    def _ways(self, op: Op) -> Iterator[Way]:
        variables = (*op.operands, *op.results)
        allowed = ALLOWED[self._options.numerics]
        for rule in PLACEMENT_RULES:
            on = rule.name not in self._options.disabled and rule.applies(op)
            if not on or rule.numerics_of(op) not in allowed:
                continue
            for needs, gives in rule.ways(op, self._context):
                if all(
                    can_place(v.type, p) for v, p in zip(variables, (*needs, *gives), strict=True)
                ):
                    yield Way(rule.name, tuple(needs), tuple(gives))

    def _passing(
        self,
        needs: Sequence[Var],
        repeats: Sequence[float],
        gives: Sequence[Var],
        partial: bool,
        fixed: Placements | None = None,
    ) -> Junction:
        """A junction whose values all have one placement."""
        type = (needs or gives)[0].type
        placements: list[Placement] = [Replicate(), *map(Shard, splittable(type))]
        placements += self._context.partials if partial else ()
        ways = [
            Way("pass_through", (p,) * len(needs), (p,) * len(gives))
            for p in placements
            if can_place(type, p)
        ]
        self.all.append(Junction(tuple(needs), tuple(repeats), tuple(gives), ways, fixed))
        return self.all[-1]

    def _regions(self, op: Op, repeats: float) -> None:
        """Carried values keep their placements from trip to trip, and conditions are whole."""
        is_loop, own = op.name == "loop", own_operands(op)
        inside = repeats * (trips(op) or RARELY)
        flags = [op.operands[0], *op.regions[0].outputs[:is_loop]]
        self.at[op, 0] = self._passing(flags, [repeats, inside][: len(flags)], [], partial=False)
        for slot, var in enumerate(op.operands[own:], own):
            inputs = [region.inputs[slot - own] for region in op.regions]
            self.repeats |= dict.fromkeys(inputs, inside)
            if is_loop and slot <= len(op.results):
                needs, gives = [var, op.regions[0].outputs[slot]], [*inputs, op.results[slot - 1]]
                self.at[op, slot] = self._passing(needs, [repeats, inside], gives, partial=True)
            else:
                self.at[op, slot] = self._passing([var], [repeats], inputs, partial=True)
        for region in op.regions:
            self._block(region, inside)
        for slot, var in enumerate(() if is_loop else op.results):
            arms = [*op.operands[1:own], *(region.outputs[slot] for region in op.regions)]
            joined = self._passing(arms, [repeats, inside], [var], partial=True)
            self.at[op, len(op.operands) + slot] = joined
            self.at |= {(op, unchecked): joined for unchecked in range(1, own)}
