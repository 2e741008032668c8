"""Places a program on a mesh: every op gets its distribution, and reshards become ops."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from saturate.decomposition import decompose
from saturate.ir.builder import current
from saturate.ir.distributed.distribution import Distribution, Layout, meshes_in
from saturate.ir.distributed.mesh import Mesh, Placements, Shard
from saturate.ir.errors import Error, UnsupportedError
from saturate.ir.expr import Size, Symbol
from saturate.ir.passes.rebuilding import rebuilt, successor
from saturate.ir.passes.renaming import renamed
from saturate.ir.passes.sealing import sealed
from saturate.ir.passes.trips import in_order
from saturate.ir.program import Attrs, Op, Program, Var, symbols_in, walk
from saturate.ir.value import Value
from saturate.options import Options
from saturate.rewrites.placement import PLACEMENT_RULES, Context
from saturate.search.algebra import rewrite
from saturate.search.egraphs.budget import as_budget
from saturate.sharding import halos
from saturate.sharding.extraction import Extraction, Price, op_seconds
from saturate.sharding.fetching import placements_of
from saturate.sharding.placement_graph import own_operands
from saturate.target.machine import Machine

# The algebra is priced for one nominal processor, so that ranks on unlike hosts choose alike.
_NOMINAL = Machine("x86_64", "generic", "", 32, 16, True, 1, l1=1 << 15, l2=1 << 20, l3=1 << 24)

# The cost of a form with a self-check is multiplied by this. The check takes collectives of its
# own, whose latency the costs leave out.
_CHECKED = 1.5


def _forms(program: Program, options: Options) -> list[Program]:
    """The program as written, and its best algebraic form unless it states distributions."""
    if any(op.distribution or op.name == "place" for op in walk(program)):
        return [program]
    budget = dataclasses.replace(as_budget(options.budget), seconds=math.inf)  # clocks differ
    rewritten = rewrite(program, dataclasses.replace(options, budget=budget), _NOMINAL)
    return [program, rewritten.candidates[0]]


def _doubt(form: Program) -> float:
    return _CHECKED if any(op.name == "redo" for op in walk(form)) else 1


def _in_primitives(program: Program, mesh: Mesh, options: Options) -> Program:
    """With the layouts that `place` states as distributions, and with loops in place of `each`."""
    for op in program.ops:
        if set(meshes_in([op])) - {mesh}:
            raise UnsupportedError(
                f"{op.name} is placed on another mesh than {mesh}, and a report covers only one",
                op.source,
            )

    def replace(op: Op, operands: list[Value]) -> list[Value] | Program | None:
        if op.name != "place":
            return in_order(op) if op.name == "each" else None
        if op.attrs["dims"] != mesh.ndim:
            raise Error(
                f"{op.source}: reshard got {op.attrs['dims']} placements"
                f" for an array on a mesh of shape {mesh.shape}"
            )
        stated = Distribution(mesh, (None,), (op.attrs["layout"],))
        step = op.replace(name="reshard", attrs=Attrs({"kind": "stated"}), distribution=stated)
        return current().copy(step, operands)

    whole = sealed(program.pruned(), options.disabled)
    return rebuilt(decompose(whole, blacklist=["heaviside", "reshard", "place"]).program, replace)


class _Placer:
    """Writes out one block of an extracted plan."""

    def __init__(self, plan: Extraction, block: Program, inputs: Sequence[Placements]) -> None:
        self.plan, self.ops = plan, []  # type: ignore[var-annotated]
        self._versions = {var: {p: var} for var, p in zip(block.inputs, inputs, strict=True)}
        for op in block.ops:
            self._regions(op) if op.regions else self._plain(op)

    def placed(self, var: Var, target: Placements, user: Op | None) -> Var:
        """`var` in these placements: by way of its home, unless a version is nearer."""
        routes, versions, home = self.plan.routes[var], self._versions[var], self.plan.home[var]
        for goal in () if target in versions else (home, target):
            start = min(versions, key=lambda have: routes.cost(have, goal))
            for rule, reached in routes.path(start, goal):
                if reached not in versions:
                    versions[reached] = Var(var.type)
                    step = Op(
                        "reshard", (versions[start],), (versions[reached],), Attrs({"kind": rule})
                    )
                    step = step.replace(source=user and user.source, rules=(rule,))
                    self._add(step, [start], [reached], user)
                start = reached
        return versions[target]

    def _add(
        self, op: Op, needs: Sequence[Placements], gives: Sequence[Placements], like: Op | None
    ) -> None:
        operands, results = (
            tuple(Layout.of(p, len(var.type.shape)) for var, p in zip(*side, strict=True))
            for side in ((op.operands, needs), (op.results, gives))
        )
        chunk = like.distribution.chunk if like and like.distribution else 0
        self.ops.append(
            op.replace(distribution=Distribution(self.plan.mesh, operands, results, chunk))
        )

    def _finish(self, op: Op, needs: Sequence[Placements], gives: Sequence[Placements]) -> None:
        operands = tuple(self.placed(v, p, op) for v, p in zip(op.operands, needs, strict=True))
        self._add(op.replace(operands=operands), needs, gives, op)
        self._versions |= {var: {p: var} for var, p in zip(op.results, gives, strict=True)}

    def _plain(self, op: Op) -> None:
        rules, needs, gives = self.plan.strategy[self.plan.junctions.of[op]]
        self._finish(op.replace(rules=tuple(dict.fromkeys(rules))), needs, gives)
        for slot, var in enumerate(op.results):
            if stated := self.plan.stated(op, "results", slot):
                self._versions[var] = {stated: self.placed(var, stated, op)}

    def _regions(self, op: Op) -> None:
        count, is_loop = len(op.operands), op.name == "loop"
        slots = range(count + len(op.results) * (not is_loop))
        chosen = [self.plan.strategy[self.plan.junctions.at[op, slot]].needs[0] for slot in slots]
        returned = chosen[: 1 + len(op.results)] if is_loop else chosen[count:]
        regions = tuple(
            _placed(self.plan, region, chosen[own_operands(op) : count], returned)
            for region in op.regions
        )
        self._finish(op.replace(regions=regions), chosen[:count], returned[is_loop:])


def _placed(
    plan: Extraction, block: Program, inputs: Sequence[Placements], outputs: Sequence[Placements]
) -> Program:
    placer = _Placer(plan, block, inputs)
    makers = {var: op for op in block.ops for var in op.results}
    pairs = zip(block.outputs, outputs, strict=True)
    results = tuple(placer.placed(var, p, makers.get(var)) for var, p in pairs)
    return block.replace(ops=tuple(placer.ops), outputs=results, gradients=()).pruned()


class Placed(NamedTuple):
    """A program whose ops all have distributions, and the placements at its two ends."""

    program: Program
    inputs: list[Placements]
    outputs: list[Placements]


def at_sizes(program: Program, sizes: Mapping[Symbol, int]) -> Program:
    if not sizes:
        return program
    with successor(program).active():
        return renamed(program, sizes).replace(assumptions=())


def _twins(copy: Program, program: Program) -> Iterator[tuple[Op | Var, Op | Var]]:
    """Each op and variable of a copy, with the one that it stands for."""
    yield from zip(copy.inputs, program.inputs, strict=True)
    for a, b in zip(copy.ops, program.ops, strict=True):
        yield from zip((a, *a.results), (b, *b.results), strict=True)
        for regions in zip(a.regions, b.regions, strict=True):
            yield from _twins(*regions)


def least_sizes(placed: Placed, mesh: Mesh) -> dict[Size, int] | None:
    """The least value of each symbolic size that is split, at which no block of it is empty.

    None if the plan holds only for the sizes that it was made for: it has halos along such an
    axis, or relies on sizes that happen to be equal.
    """
    ops, rules = list(walk(placed.program)), {rule.name: rule for rule in PLACEMENT_RULES}
    producers = {var: op for op in ops for var in op.results}
    for op in ops:
        if op.name == "reshard" and op.operands[0] in producers:
            producers[op.result] = producers[op.operands[0]]
    least: dict[Size, int] = {}
    for op, (dim, parts) in itertools.product(ops, enumerate(mesh.shape)):
        needs, gives = ([p[dim] for p in side] for side in placements_of(op))
        pairs = zip((*op.operands, *op.results), (*needs, *gives), strict=True)
        split = [var.type.shape[p.axis] for var, p in pairs if isinstance(p, Shard)]
        least |= {n: max(parts, least.get(n, 0)) for n in split if not isinstance(n, int)}
        if split and op.name in ("update", "gather", "put"):
            context = Context(producers, [])
            ways = (
                way for name in op.rules if name in rules for way in rules[name].ways(op, context)
            )
            if (needs, gives) not in ((list(a), list(b)) for a, b in ways):
                return None
        if op.name in halos.READ_OPERAND and not all(isinstance(n, int) for n in split):
            read = needs[0]
            if isinstance(read, Shard) and not halos.is_aligned(op, read.axis, gives[0]):
                return None
    return least


def place(
    program: Program,
    mesh: Mesh,
    inputs: Sequence[Placements | None],
    options: Options,
    price: Price = op_seconds,
) -> Placed:
    """An input without placements gets those that suit the plan.

    The plan is made for the typical sizes of the inputs. See `least_sizes` for which it serves.
    """
    forms = dict.fromkeys(_in_primitives(form, mesh, options) for form in _forms(program, options))
    sizes = {s: max(s.hint, 2) for s in symbols_in(tuple(var.type for var in program.inputs))}
    typical = {form: at_sizes(form, sizes) for form in forms}
    plans = {form: Extraction(typical[form], mesh, inputs, options, price) for form in forms}
    program = min(plans, key=lambda form: plans[form].seconds * _doubt(form))
    plan = plans[program]
    plan.rename(dict(_twins(typical[program], program)))
    given = [plan.strategy[junction].gives[0] for junction in plan.junctions.inputs]
    outputs = [plan.strategy[junction].needs[0] for junction in plan.junctions.outputs]
    return Placed(_placed(plan, program, given, outputs), given, outputs)
