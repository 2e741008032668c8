"""The e-graph of placed values: what each op can give, and every reshard of that."""

from __future__ import annotations

import collections
import functools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from saturate.ir.distributed.mesh import REDUCTIONS, Partial, Placement, Replicate, Shard
from saturate.ir.program import Var
from saturate.ir.types import F32, Type
from saturate.rewrites.placement_reshards import RESHARD_RULES, ReshardRule
from saturate.search.egraphs.session import EGraph

_KINDS = tuple(REDUCTIONS)

_SCHEMA = (
    "(datatype Placement (Replicate) (Shard i64) (Partial i64))",
    "(datatype Array (At i64 Placement) (Apply i64 i64) (Reshard i64 Array Placement))",
    "(relation Splittable (i64 i64))",
    "(relation Pending (i64 i64))",
    "(relation Neutral (i64))",
    "(relation Gives (i64 i64 i64 i64))",  # a way, a value, and the tag and field of a placement
    "(ruleset placement)",
    *(
        f"(rule ((Gives way v {tag} n)) ((union (At v {placement}) (Apply way v)))"
        " :ruleset placement)"
        for tag, placement in enumerate(("(Replicate)", "(Shard n)", "(Partial n)"))
    ),
)


class AxisMove(NamedTuple):
    """A reshard along one dimension of the mesh."""

    rule: ReshardRule
    source: Placement
    target: Placement


def splittable(type: Type) -> list[int]:
    """The axes whose size is known now."""
    return [axis for axis, n in enumerate(type.shape) if isinstance(n, int)]


def _encoded(placement: Placement) -> tuple[int, int]:
    if isinstance(placement, Partial):
        return 2, _KINDS.index(placement.reduction)
    return (1, placement.axis) if isinstance(placement, Shard) else (0, 0)


def saturate_placements(
    given: Sequence[tuple[Var, Placement]],
    pending: Iterable[tuple[Var, Partial]],
    disabled: Collection[str] = (),
) -> dict[Var, frozenset[AxisMove]]:
    """Each value's reshard e-nodes, given where ops can leave it and which partials they take."""
    values = list(dict.fromkeys(var for var, _ in given))
    number = {var: i for i, var in enumerate(values)}
    with EGraph() as graph:
        rules = (r.egglog(i) for i, r in enumerate(RESHARD_RULES) if r.name not in disabled)
        graph.run(*_SCHEMA, *rules)
        graph.load("Gives", ((i, number[v], *_encoded(p)) for i, (v, p) in enumerate(given)))
        graph.load("Splittable", ((number[v], a) for v in values for a in splittable(v.type)))
        graph.load("Pending", {(number[v], _encoded(p)[1]) for v, p in pending})
        graph.load("Neutral", ((k,) for k, name in enumerate(_KINDS) if name != "avg"))
        while graph.step("placement"):
            pass
        tables = graph.tables("Replicate", "Shard", "Partial", "At", "Reshard")
    placements: dict[int, Placement] = {row[0]: Replicate() for row in tables["Replicate"]}
    placements |= {eclass: Shard(axis) for axis, eclass in tables["Shard"]}
    placements |= {eclass: Partial(_KINDS[kind]) for kind, eclass in tables["Partial"]}
    held = {eclass: (values[v], placements[p]) for v, p, eclass in tables["At"]}
    steps = collections.defaultdict(set)
    for rule, source, target, _ in tables["Reshard"]:
        var, placement = held[source]
        steps[var].add(AxisMove(RESHARD_RULES[rule], placement, placements[target]))
    return {var: frozenset(steps[var]) for var in values}


@functools.cache
def every_step(ndim: int, partials: frozenset[Partial]) -> frozenset[AxisMove]:
    """The reshards of any array of this rank."""
    var = Var(Type(F32, (1,) * ndim))
    return saturate_placements([(var, Replicate())], [(var, p) for p in partials])[var]
