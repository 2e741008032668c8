"""Every rule by name, as a reader meets it, and those that a search used."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from saturate.compiler import Search
from saturate.ir.simplify import walk
from saturate.report.kernels import source_entry
from saturate.rewrites import library
from saturate.rewrites.fusion import FUSION_RULES
from saturate.rewrites.rule import Rule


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
        for module, rules in library.TOPICS.items()
        for entry in described(rules, module.__name__.rpartition(".")[2])
    ]
    found += described(FUSION_RULES, "fusion") + described(own, "yours")
    return {entry.name: entry for entry in found}


def _savings(search: Search) -> Iterable[Any]:
    """Those of the candidate that the planner took."""
    rewritten, chosen = search.rewritten, search.plan.program
    pairs = zip(rewritten.candidates, rewritten.savings, strict=True)
    return next((saved for program, saved in pairs if program.outputs == chosen.outputs), ())


def rule_names(search: Search) -> list[str]:
    names = {name for op in walk(search.plan.program) for name in op.rules}
    return sorted(names.union(search.plan.rules, *(saving.rules for saving in _savings(search))))


def rewrite_entries(search: Search) -> list[dict[str, Any]]:
    """The rewrites that mattered, the largest saving first. Those of one line are added up."""
    known = catalogue(search.options.rules)
    saved: dict[tuple[Any, ...], float] = {}
    for saving in _savings(search):
        key = saving.source, tuple(name for name in saving.rules if name in known)
        saved[key] = saved.get(key, 0.0) + saving.seconds
    return [
        {
            "source": source_entry(source),
            "seconds": seconds,
            "rules": [
                {"name": name, "class": known[name].numerics, "equation": known[name].equation}
                for name in names
            ],
        }
        for (source, names), seconds in sorted(saved.items(), key=lambda item: -item[1])
        if names
    ]
