"""Applies the rules on loops, whose right sides are whole programs with checks of their own."""

from __future__ import annotations

from collections.abc import Callable

from saturate.ir.program import Op, Program
from saturate.rewrites.loops.rule import LoopRule, Setting
from saturate.rewrites.rule import Declined
from saturate.search.egraphs.loading import Loaded
from saturate.search.egraphs.tally import Tally
from saturate.search.egraphs.terms import Derivation

# Whether a right side may well be faster than the op that it stands for.
Promising = Callable[[Op, Program], bool]
MOST_STEPS = 4  # rules on loops that may follow one another, from one written loop


class LoopRewriter:
    def __init__(
        self, loaded: Loaded, setting: Setting, promising: Promising, tallies: dict[str, Tally]
    ) -> None:
        self.tallies = tallies
        self.loaded, self.setting, self.promising = loaded, setting, promising
        self._names = {rule.name for rule in setting.rules}

    def apply(self, rule: LoopRule, term: int) -> bool:
        """Whether the rule gave the loop of this term another form."""
        loaded, terms = self.loaded, self.loaded.terms
        head, operands, origin = terms.nodes[term][:3]
        earlier = [name for name in origin.rules if name in self._names]
        if not head.op or len(earlier) >= MOST_STEPS or not rule.may_follow(earlier):
            return False
        tally = self.tallies[rule.name]
        tally.matched += 1
        known = [terms.nodes[x].head for x in operands]
        scalars = [
            h.attrs["value"] if h.name == "constant" and not h.results[0].shape else None
            for h in known
        ]
        try:
            program = rule.right_side(head.op, scalars, self.setting, loaded.names)
        except Declined as declined:
            tally.cause = getattr(declined, "cause", tally.cause)
            return False
        tally.applied += 1
        if not self.promising(head.op, program):
            return False
        origin = origin._replace(rules=(*origin.rules, rule.name))
        results, done = loaded.load_alternative(term, program, operands, origin)
        pairs = [*zip(loaded.results_of(term), results, strict=True)]
        for old, new in pairs + (
            [(loaded.completions[term], done)] if term in loaded.completions else []
        ):
            terms.equate(Derivation(old, new, rule))
        return True
