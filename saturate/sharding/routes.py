"""The cheapest sequences of reshards between the placements of one value on a whole mesh."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from saturate.ir import expr
from saturate.ir.distributed.mesh import (
    Mesh,
    Partial,
    Placement,
    Placements,
    Replicate,
    Shard,
    block,
    extents,
)
from saturate.ir.types import Type
from saturate.sharding.saturation import AxisMove

# Costs are seconds on a nominal cluster, not on this machine, so that all ranks choose alike.
# Latency only breaks ties: a plan that was tried on small arrays is the plan for large ones.
NETWORK_BYTES = 5e9
MESSAGE_SECONDS = 1e-10


def is_valid(placements: Placements) -> bool:
    axes = [p.axis for p in placements if isinstance(p, Shard)]
    return len(axes) == len(set(axes))


def largest_block(type: Type, mesh: Mesh, placements: Placements) -> tuple[int, ...]:
    shape = tuple(map(expr.hint, type.shape))
    return extents(block(shape, mesh, placements, (0,) * mesh.ndim))


def block_bytes(type: Type, mesh: Mesh, placements: Placements) -> int:
    return math.prod(largest_block(type, mesh, placements)) * type.dtype.itemsize


def _commutes(step: AxisMove, later: Placements) -> bool:
    """Different reductions apply from the last dimension of the mesh to the first."""
    kinds = {p for p in (step.source, step.target) if isinstance(p, Partial)}
    return not kinds or kinds.issuperset(p for p in later if isinstance(p, Partial))


class Routes:
    """`seconds[i, j]` is the cost from `states[i]` to `states[j]`."""

    def __init__(self, type: Type, mesh: Mesh, steps: frozenset[AxisMove]) -> None:
        ordered = sorted(steps, key=lambda step: (step.rule.name, repr(step[1:])))
        choices: list[Placement] = [Replicate(), *(p for step in ordered for p in step[1:])]
        every = itertools.product(dict.fromkeys(choices), repeat=mesh.ndim)
        self.states: list[Placements] = list(filter(is_valid, every))
        self.number = {state: i for i, state in enumerate(self.states)}
        count = len(self.states)
        self.seconds = np.where(np.eye(count), 0, np.inf)
        self._next = np.tile(np.arange(count), (count, 1))
        self._rules: dict[tuple[int, int], str] = {}
        for i, state in enumerate(self.states):
            size = block_bytes(type, mesh, state)
            for dim, step in itertools.product(range(mesh.ndim), ordered):
                j = self.number.get((*state[:dim], step.target, *state[dim + 1 :]))
                if (
                    state[dim] == step.source
                    and j is not None
                    and _commutes(step, state[dim + 1 :])
                ):
                    traffic = step.rule.traffic(mesh.shape[dim])
                    latency = MESSAGE_SECONDS * (1 if traffic else 1 / 16)
                    self.seconds[i, j] = traffic * size / NETWORK_BYTES + latency
                    self._rules[i, j] = step.rule.name
        for k in range(count):
            through = self.seconds[:, k, None] + self.seconds[k]
            self._next = np.where(through < self.seconds, self._next[:, k, None], self._next)
            self.seconds = np.minimum(through, self.seconds)

    def cost(self, source: Placements, target: Placements) -> float:
        return self.seconds[self.number[source], self.number[target]]

    def path(self, source: Placements, target: Placements) -> list[tuple[str, Placements]]:
        """The rule of each step, and where it leads."""
        if math.isinf(self.cost(source, target)):
            raise ValueError(f"no reshard that is switched on leads from {source} to {target}")
        at, end, steps = self.number[source], self.number[target], []
        while at != end:
            before, at = at, int(self._next[at, end])
            steps.append((self._rules[before, at], self.states[at]))
        return steps


routes_for = functools.lru_cache(maxsize=1 << 10)(Routes)
