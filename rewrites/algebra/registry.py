"""All the rules of algebra, and those that one compilation uses."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from saturate.ir.errors import Error
from saturate.rewrites.algebra import (
    arithmetic,
    blocks,
    broadcasts,
    contractions,
    functions,
    layout,
    matrices,
    order,
    pairs,
    piecewise,
    quantized,
    reals,
    selections,
    solves,
    structure,
    sums,
    views,
    winograd,
)
from saturate.rewrites.rule import ALLOWED, Rule

TOPICS = {
    module: [x for x in vars(module).values() if isinstance(x, Rule)]
    for module in (views, broadcasts, piecewise, arithmetic, functions)
    + (structure, sums, pairs, contractions, selections, solves, matrices)
    + (order, blocks, layout, quantized, winograd, reals)
}
RULES = {rule.name: rule for rules in TOPICS.values() for rule in rules}


def selected(numerics: str, own: Sequence[Rule], disabled: Collection[str]) -> list[Rule]:
    """Our rules and the user's own that the numerics mode allows."""
    rules = dict(RULES)
    for rule in own:
        if not isinstance(rule, Rule):
            raise Error(f"{rule!r} is not a rule: declare it with saturate.rule")
        if rules.setdefault(rule.name, rule) is not rule:
            raise Error(f"there are two rules named {rule.name}")
    return [r for r in rules.values() if r.numerics in ALLOWED[numerics] and r.name not in disabled]
