"""Reshard rules: a value in one placement is a collective applied to it in another.

`(At v p)` is the e-class of the value `v` placed as `p` along one dimension of the mesh. Shards
are offered along the axes in `Splittable`, and partial results for the reductions in `Pending`.
All are exact, since the order of a sum is ours in every mode.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

# The point of sharding is that no process holds a whole array, so a byte that is added to what a
# process holds counts as much as this many that only pass through.
GROWTH = 8


class ReshardRule(NamedTuple):
    """`traffic(n)` is what a process pays on a dimension of `n`, in multiples of its block."""

    name: str
    source: str
    target: str
    guard: str
    traffic: Callable[[int], float]
    numerics: str = "exact"

    def egglog(self, number: int) -> str:
        return (
            f"(rule ((= x (At v {self.source})) {self.guard})"
            f" ((union (At v {self.target}) (Reshard {number} x {self.target})))"
            f' :ruleset placement :name "{self.name}")'
        )


_WHOLE, _SHARD, _PARTIAL = "(Replicate)", "(Shard a)", "(Partial k)"
_AXIS, _KIND = "(Splittable v a)", "(Pending v k)"

RESHARD_RULES = (
    ReshardRule("all_gather", _SHARD, _WHOLE, "", lambda n: GROWTH * (n - 1)),
    ReshardRule("all_reduce", _PARTIAL, _WHOLE, "", lambda n: 2 * (n - 1) / n),
    ReshardRule("reduce_scatter", _PARTIAL, _SHARD, _AXIS, lambda n: (n - 1) / n),
    ReshardRule("all_to_all", "(Shard b)", _SHARD, f"{_AXIS} (!= a b)", lambda n: (n - 1) / n),
    # These three send nothing.
    ReshardRule("keep_block", _WHOLE, _SHARD, _AXIS, lambda n: 0),
    ReshardRule("keep_once", _WHOLE, _PARTIAL, _KIND, lambda n: 0),
    ReshardRule("pad_block", _SHARD, _PARTIAL, f"{_KIND} (Neutral k)", lambda n: GROWTH * (n - 1)),
)
