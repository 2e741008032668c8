"""The rewrites that mattered in an extracted program, and what each saved."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from saturate.ir.errors import Source
from saturate.search.extract.choices import Choices, Option


class Saving(NamedTuple):
    """One written value that is computed in another way. `seconds` is predicted, for one core."""

    rules: tuple[str, ...]
    source: Source | None
    seconds: float


def _rewrites(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in names if not name.startswith("decompose_"))


def _removals(choices: Choices, chosen: Mapping[int, Option], counted: set[int]) -> list[Saving]:
    """Written values that turned out to be earlier ones, and so are not computed at all."""
    found, written, slot = [], set(choices.loaded.written), choices.slot
    for left, right, rule, _ in choices.loaded.terms.derivations:
        if rule and left in written and left > slot[left] == slot[right] in chosen:
            written.remove(left)
            saved, stack = 0.0, [left]
            while stack:
                saved += choices.prices.of[term := stack.pop()]
                dropped = {slot[x] for x in choices.nodes[term].operands} - chosen.keys() - counted
                counted |= dropped
                stack += dropped
            if saved > 1:
                seconds = saved / choices.prices.machine.hertz
                earlier = choices.nodes[right].origin.rules if right > left else ()
                names = _rewrites(dict.fromkeys((*earlier, rule.name)))
                found.append(Saving(names, choices.nodes[left].origin.source, seconds))
    return found


def savings(choices: Choices, chosen: Mapping[int, Option]) -> list[Saving]:
    """Largest first. Work that several values dropped or added counts for the last of them."""
    loaded, nodes = choices.loaded, choices.nodes
    written = {choices.slot[term] for term in loaded.written}
    made_by: dict[int, list[str]] = {}
    for step in loaded.terms.derivations:
        if step.rule:
            made_by.setdefault(step.left, []).append(step.rule.name)
    found, counted = [], set()
    for slot in sorted(written & chosen.keys(), reverse=True):
        if chosen[slot] is choices.options[slot][0]:
            continue
        saved, rules = 0.0, {}  # type: ignore[var-annotated]
        for before in True, False:
            stack = [slot]
            while stack:
                current = stack.pop()
                option = choices.options[current][0] if before else chosen[current]
                saved += option.price if before else -option.price
                if not before and option.term is None:
                    rules |= dict.fromkeys(made_by.get(slot, ()))
                elif not before:
                    rules |= dict.fromkeys(nodes[option.term].origin.rules)  # type: ignore[index]
                for x in option.operands:
                    if x not in counted and x not in (chosen if before else written):
                        counted.add(x)
                        stack.append(x)
        names = _rewrites(rules)
        if names and saved > 1:
            seconds = saved / choices.prices.machine.hertz
            found.append(Saving(names, nodes[slot].origin.source, seconds))
    found += _removals(choices, chosen, counted)
    return sorted(found, key=lambda saving: -saving.seconds)
