"""Every rule by name, as a reader meets it, and those that a search used."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, NamedTuple

from saturate.compiler import Search
from saturate.ir.passes import folding, hoisting
from saturate.ir.program import DEFINITIONS, walk
from saturate.report.kernels import source_entries
from saturate.rewrites.algebra import registry
from saturate.rewrites.fusion import FORM_RULES, FUSION_RULES, MERGE_SIBLINGS, RECOMPUTE_SHARED
from saturate.rewrites.loops.registry import LOOP_RULES
from saturate.rewrites.rule import Rule
from saturate.search.extract.savings import Saving


class Described(NamedTuple):
    name: str
    topic: str
    numerics: str
    equation: str


def described(rules: Iterable[Any], topic: str) -> list[Described]:
    return [Described(rule.name, topic, str(rule.numerics), rule.equation) for rule in rules]


def catalogue(own: Iterable[Rule] = ()) -> dict[str, Described]:
    found = [
        entry
        for module, rules in registry.TOPICS.items()
        for entry in described(rules, module.__name__.rpartition(".")[2])
    ]
    found += described(LOOP_RULES, "loops")
    found += described((*FORM_RULES, *FUSION_RULES), "fusion") + described(own, "yours")
    return {entry.name: entry for entry in found}


def check_names(names: Iterable[str], own: Iterable[Rule]) -> None:
    known = {*catalogue(own), MERGE_SIBLINGS, RECOMPUTE_SHARED, folding.NAME, hoisting.NAME}
    known |= {f"decompose_{name}" for name, op in DEFINITIONS.items() if op.decompose}
    for name in sorted(set(names) - known):
        near = "".join(f"; did you mean {x!r}?" for x in difflib.get_close_matches(name, known, 1))
        raise ValueError(f"there is no rule called {name!r}{near}")


def _savings(search: Search) -> Iterable[Saving]:
    """Those of the candidate that the planner took."""
    rewritten, chosen = search.rewritten, search.plan.program
    pairs = zip(rewritten.candidates, rewritten.savings, strict=True)
    return next((saved for program, saved in pairs if program.outputs == chosen.outputs), ())


def rule_names(search: Search) -> list[str]:
    names = {name for op in walk(search.plan.program) for name in op.rules}
    return sorted(names.union(search.plan.rules, *(saving.rules for saving in _savings(search))))


def rewrite_entries(search: Search) -> list[dict[str, Any]]:
    """The rewrites that mattered, the largest saving first. Uses of the same rules are added up."""
    known = catalogue(search.options.rules)
    uses: dict[tuple[str, ...], list[Saving]] = {}
    for saving in _savings(search):
        names = [name for name in saving.rules if name in known]
        names.sort(key=lambda name: (known[name].numerics == "exact", name))
        uses.setdefault(tuple(names), []).append(saving)
    entries: list[dict[str, Any]] = [
        {
            "seconds": sum(saving.seconds for saving in savings),
            "sources": source_entries(saving.source for saving in savings),
            "rules": [
                {"name": name, "class": known[name].numerics, "equation": known[name].equation}
                for name in names
            ],
        }
        for names, savings in uses.items()
        if names
    ]
    return sorted(entries, key=lambda entry: -entry["seconds"])
