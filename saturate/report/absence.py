"""Why a plan does not use a rule."""

from __future__ import annotations

from saturate.compiler import Search
from saturate.report import rules
from saturate.rewrites.fusion import FORM_RULES, FUSION_RULES
from saturate.rewrites.rule import ALLOWED
from saturate.search.egraphs.tally import Tally


def why_not(search: Search, name: str) -> str:
    """One of "used", "disabled", "numerics", "no match", "guard" and "cost", and a sentence."""
    options = search.options
    rules.check_names([name], options.rules)
    if name in rules.rule_names(search):
        return f"used: the plan has {name}"
    if name in options.disabled:
        return f"disabled: {name} is switched off"
    known = rules.catalogue(options.rules).get(name)
    if known and known.numerics not in ALLOWED[options.numerics]:
        return (
            f"numerics: {name} is of the class {known.numerics}, which {options.numerics} forbids"
        )
    if name in (rule.name for rule in (*FORM_RULES, *FUSION_RULES)):
        legal = search.rewritten.forms.values()
        if any(name in names for forms in legal for names in forms.values()):
            return f"cost: {name} applies, but the plan is predicted to be faster without it"
        return f"no match: no value can take the form of {name} in all that read it"
    tally = search.rewritten.tallies.get(name, Tally())
    if tally.applied:
        return f"cost: {name} gave {tally.applied} other forms, but none was predicted to be faster"
    if tally.matched:
        cause = f" ({tally.cause})" if tally.cause else ""
        return f"guard: {name} matched {tally.matched} times, but its guard never held{cause}"
    early = search.rewritten.stop_reason != "saturated"
    until = f", before the search stopped at its {search.rewritten.stop_reason}" if early else ""
    return f"no match: nothing has the shape of the left side of {name}{until}"
