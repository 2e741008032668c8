"""Chooses, from the e-graph of placed values, where each op runs and where to communicate.

Each junction takes one way for each dimension of the mesh, and each value a home: a placement
that it is brought to once, and that all its consumers start from.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir.distributed.mesh import (
    Mesh,
    Partial,
    Placement,
    Placements,
    Replicate,
    Shard,
    span,
)
from saturate.ir.primitives import contraction_labels
from saturate.ir.program import Op, Program, Var
from saturate.options import Options
from saturate.rewrites.placement_reshards import GROWTH
from saturate.sharding import halos
from saturate.sharding.elimination import CostTable, minimize
from saturate.sharding.placement_graph import Junction, Junctions
from saturate.sharding.routes import (
    MESSAGE_SECONDS,
    NETWORK_BYTES,
    block_bytes,
    is_valid,
    largest_block,
    routes_for,
)
from saturate.sharding.saturation import saturate_placements, splittable

# The nominal process: bytes a second through fused kernels, and multiply-adds a second.
MEMORY_BYTES = 40e9
MULTIPLY_ADDS = 25e9

# What it costs to disregard a layout that the program states: more than any plan.
DISOBEYED = 1e6


class Strategy(NamedTuple):
    """One way for each dimension of the mesh, regrouped by value."""

    rules: tuple[str, ...]
    needs: tuple[Placements, ...]
    gives: tuple[Placements, ...]


Price = Callable[[Op, Mesh, Strategy], float]


def _strategies(junction: Junction, mesh: Mesh) -> list[Strategy]:
    if junction.fixed is not None:
        needs, gives = ((junction.fixed,) * len(side) for side in (junction.needs, junction.gives))
        return [Strategy((), needs, gives)]
    found = []
    for ways in itertools.product(junction.ways, repeat=mesh.ndim):
        rules, needs, gives = zip(*ways, strict=True)
        strategy = Strategy(rules, tuple(zip(*needs, strict=True)), tuple(zip(*gives, strict=True)))
        placed = (*strategy.needs, *strategy.gives)
        kinds = {p for placements in placed for p in placements if isinstance(p, Partial)}
        if len(kinds) < 2 and all(map(is_valid, placed)):
            found.append(strategy)
    return found


def halo_seconds(op: Op, mesh: Mesh, strategy: Strategy) -> float:
    slot, total = halos.READ_OPERAND[op.name], 0.0
    type, placements = op.operands[slot].type, strategy.needs[slot]
    for placement, result, parts in zip(placements, strategy.gives[0], mesh.shape, strict=True):
        if not isinstance(placement, Shard) or not (n := int(type.shape[placement.axis])):
            continue
        most = 0.0
        for index in {0, 1 % parts, parts // 2, parts - 1}:
            runs, (start, stop) = (
                halos.wanted(op, placement.axis, result, parts, index),
                span(n, parts, index),
            )
            needed = sum(high - low for low, high in runs)
            foreign = needed - sum(max(min(high, stop) - max(low, start), 0) for low, high in runs)
            # Needing the whole axis is a gather in disguise, and a real one is better.
            most = max(most, foreign if needed < n else 2 * GROWTH * foreign)
        layer = block_bytes(type, mesh, placements) / span(n, parts, 0)[1]
        total += most and most * layer / NETWORK_BYTES + MESSAGE_SECONDS
    return total


def op_seconds(op: Op, mesh: Mesh, strategy: Strategy) -> float:
    """What the busiest process spends on an op, with the halos that it fetches."""
    placed = list(zip((*op.operands, *op.results), (*strategy.needs, *strategy.gives), strict=True))
    touched = max(
        (block_bytes(var.type, mesh, placements) for var, placements in placed), default=0
    )
    seconds = halo_seconds(op, mesh, strategy) if op.name in halos.READ_OPERAND else 0
    if op.name == "contract":
        blocks = (largest_block(var.type, mesh, placements) for var, placements in placed)
        labels = contraction_labels(op.attrs["spec"])
        sizes = dict(zip("".join(labels), itertools.chain(*blocks), strict=True))
        seconds += math.prod(sizes.values()) / MULTIPLY_ADDS
    elif "scan_with_carry" in strategy.rules:
        line = max(largest_block(op.result.type, mesh, strategy.gives[0])[op.attrs["axis"]], 1)
        seconds += touched / MEMORY_BYTES + touched / line / NETWORK_BYTES + MESSAGE_SECONDS
    return seconds if op.name in ("view", "pad") else seconds + touched / MEMORY_BYTES


def _spread(junctions: Sequence[Junction], mesh: Mesh, dim: int) -> dict[Var, set[int]]:
    """The axes along which each value inherits a split, on one dimension of the mesh.

    A value that has none has been summed over that dimension, or never was split along it.
    """
    spread: dict[Var, set[int]] = {}
    while True:
        before = sum(map(len, spread.values()))
        for junction in junctions:
            stated = junction.op and junction.op.distribution
            if junction.fixed is not None:
                found = [(junction.fixed[dim],) * len(junction.gives)]
            elif stated and stated.results and all(stated.results):
                found = [tuple(layout.placements(mesh)[dim] for layout in stated.results)]
            elif junction.op is None and not junction.needs:
                found = [way.gives for way in junction.ways]
            else:
                split = [
                    (i, Shard(a)) for i, v in enumerate(junction.needs) for a in spread.get(v, ())
                ]
                found = [w.gives for w in junction.ways if any(w.needs[i] == p for i, p in split)]
                if split and not found:
                    for var in junction.gives:
                        spread.setdefault(var, set()).update(splittable(var.type))
            for gives in found:
                for var, placement in zip(junction.gives, gives, strict=True):
                    if isinstance(placement, Shard):
                        spread.setdefault(var, set()).add(placement.axis)
        if before == sum(map(len, spread.values())):
            return spread


def _offered(offers: dict[Junction, list[Strategy]], side: str) -> list[tuple[Var, Placement]]:
    """Each value with each placement, along any dimension, that a strategy needs or gives."""
    pairs = (
        (var, placement)
        for junction, strategies in offers.items()
        for strategy in strategies
        for var, placements in zip(getattr(junction, side), getattr(strategy, side), strict=True)
        for placement in placements
    )
    return list(dict.fromkeys(pairs))


class Extraction:
    """The chosen `strategy` of each junction, the `home` of each value, and their `seconds`."""

    def __init__(
        self,
        program: Program,
        mesh: Mesh,
        inputs: Sequence[Placements | None],
        options: Options,
        price: Price,
    ) -> None:
        self.mesh, self._price = mesh, price
        self.junctions = Junctions(program, inputs, options, (Replicate(),) * mesh.ndim)
        every = self.junctions.all
        self._spread = [_spread(every, mesh, dim) for dim in range(mesh.ndim)]
        offers = {junction: _strategies(junction, mesh) for junction in every}
        given, needed = _offered(offers, "gives"), _offered(offers, "needs")
        partials = [(var, p) for var, p in (*given, *needed) if isinstance(p, Partial)]
        steps = saturate_placements(given, partials, options.disabled)
        self.routes = {var: routes_for(var.type, mesh, found) for var, found in steps.items()}
        self._choose(offers)

    def _choose(self, offers: dict[Junction, list[Strategy]]) -> None:
        home = {var: len(offers) + i for i, var in enumerate(self.routes)}
        tables, outputs = [], set(self.junctions.outputs)
        for at, (junction, strategies) in enumerate(offers.items()):
            price = self._leaving if junction in outputs else self._running
            tables.append(CostTable((at,), np.array([price(junction, s) for s in strategies])))
            for slot, (var, repeats) in enumerate(
                zip(junction.needs, junction.repeats, strict=True)
            ):
                routes = self.routes[var]
                targets = [routes.number[s.needs[slot]] for s in strategies]
                tables.append(CostTable((home[var], at), repeats * routes.seconds[:, targets]))
            for slot, var in enumerate(junction.gives):
                routes = self.routes[var]
                seconds = routes.seconds[[routes.number[s.gives[slot]] for s in strategies]]
                seconds = seconds * self.junctions.repeats[var]
                if junction.op and (stated := self.stated(junction.op, "results", slot)):
                    seconds = seconds + [DISOBEYED * (state != stated) for state in routes.states]
                tables.append(CostTable((at, home[var]), seconds))
        sizes = [*map(len, offers.values()), *(len(r.states) for r in self.routes.values())]
        taken = minimize(sizes, tables)
        self.seconds = sum(costs[tuple(taken[c] for c in own)] for own, costs in tables)
        self.strategy = {j: options[taken[at]] for at, (j, options) in enumerate(offers.items())}
        self.home = {var: self.routes[var].states[taken[at]] for var, at in home.items()}

    def rename(self, twins: Mapping[Any, Any]) -> None:
        """Make this the plan of another program, whose ops and variables stand for these."""
        junctions = self.junctions
        self.routes = {twins[var]: routes for var, routes in self.routes.items()}
        self.home = {twins[var]: home for var, home in self.home.items()}
        junctions.of = {twins[op]: junction for op, junction in junctions.of.items()}
        junctions.at = {(twins[op], slot): j for (op, slot), j in junctions.at.items()}

    def stated(self, op: Op, side: str, slot: int) -> Placements | None:
        """The placements that the program gives for one of an op's operands or results."""
        layout = op.distribution and getattr(op.distribution, side)[slot]
        return layout and layout.placements(self.mesh)

    def _running(self, junction: Junction, strategy: Strategy) -> float:
        if junction.op is None and not junction.needs:  # an input, which is best held in parts
            return block_bytes(junction.gives[0].type, self.mesh, strategy.gives[0]) / MEMORY_BYTES
        if (op := junction.op) is None:
            return 0
        stated = (self.stated(op, "operands", slot) for slot in range(len(op.operands)))
        ignored = sum(p not in (None, q) for p, q in zip(stated, strategy.needs, strict=True))
        repeats = self.junctions.repeats[op.results[0]] if op.results else 1
        return repeats * self._price(op, self.mesh, strategy) + DISOBEYED * ignored

    def _leaving(self, junction: Junction, strategy: Strategy) -> float:
        """A result stays split where its arguments were, and is whole where it was summed."""
        (var,), (placements,) = junction.needs, strategy.needs
        size, total = block_bytes(var.type, self.mesh, placements) / NETWORK_BYTES, 0.0
        for spread, placement in zip(self._spread, placements, strict=True):
            axes = spread.get(var)
            if isinstance(placement, Shard) and not axes:
                total += DISOBEYED / 1000
            elif axes and getattr(placement, "axis", None) not in axes:
                total += size / 4 + MESSAGE_SECONDS
        return total
