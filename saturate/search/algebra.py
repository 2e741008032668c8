"""Equality saturation of a program's algebra, and extraction of its best forms."""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from saturate.ir.passes import folding, hoisting
from saturate.ir.passes.proof import facts_of
from saturate.ir.passes.sealing import sealed
from saturate.ir.program import Op, Program
from saturate.options import Options
from saturate.rewrites.algebra import registry
from saturate.rewrites.fusion import RECOMPUTE_SHARED
from saturate.rewrites.loops.registry import LOOP_RULES
from saturate.rewrites.loops.rule import Setting
from saturate.rewrites.rule import ALLOWED, Numerics
from saturate.search.egraphs.budget import as_budget
from saturate.search.egraphs.loading import Loaded, namer
from saturate.search.egraphs.loops import LoopRewriter
from saturate.search.egraphs.saturation import Outcome, Saturation
from saturate.search.egraphs.session import EGraph
from saturate.search.egraphs.tally import Tally
from saturate.search.egraphs.terms import Derivation, Terms
from saturate.search.extract.choices import Choices, Option, Prices
from saturate.search.extract.emission import emit
from saturate.search.extract.estimates import Estimates
from saturate.search.extract.extraction import extract
from saturate.search.extract.prices import price
from saturate.search.extract.savings import Saving, savings
from saturate.search.fusion.legality import Forms, legal_forms
from saturate.search.fusion.recomputing import with_recomputation
from saturate.target.machine import Machine

# The forms of a program, by the rules that they may use: all, and the `fusing` ones wherever they
# apply; all; those that are neither checked at run time nor tentative; the exact ones among those.
FUSING, BEST, PLAIN, EXACT = LEVELS = range(4)


@dataclass(frozen=True)
class Rewritten:
    """Equivalent programs in primitives. The last is as written, but for exact simplifications.

    `savings` has the rewrites that mattered in each.
    """

    candidates: tuple[Program, ...]
    savings: tuple[tuple[Saving, ...], ...]
    stop_reason: str
    iterations: int
    enodes: int
    seconds: float
    forms: Forms  # that each value of the candidates may take
    tallies: dict[str, Tally]


class _Form(NamedTuple):
    program: Program
    savings: tuple[Saving, ...]


def _level(step: Derivation) -> int:
    rule = step.rule
    if rule is not None and (rule.checked or rule.tentative or rule.fusing):
        return BEST
    return EXACT if rule is None or rule.numerics == Numerics.EXACT else PLAIN


def _partitions(loaded: Loaded, steps: Sequence[Derivation]) -> list[list[int]]:
    """For each level, the terms that stand for one another without a check."""
    terms = loaded.terms
    usable = [step for step in steps if _level(step) == EXACT]
    found = [terms.classes(usable)]
    for level in PLAIN, BEST:
        more = [
            step for step in steps if _level(step) == level and step.rule and not step.rule.checked
        ]
        usable += more
        found.insert(0, terms.classes(usable, found[0]) if more else found[0])
    return [found[0], *found]


class _Search:
    """The searches of one program and of its regions."""

    def __init__(self, program: Program, options: Options, machine: Machine) -> None:
        self.rules = registry.selected(options.numerics, options.rules, options.disabled)
        self.budget, self.machine = as_budget(options.budget), machine
        self.folds = folding.NAME not in options.disabled
        self.hoists = hoisting.NAME not in options.disabled
        self.names, self.folder = namer(program), folding.Folder()
        allowed = ALLOWED[options.numerics]
        loop_rules = [
            r for r in LOOP_RULES if r.numerics in allowed and r.name not in options.disabled
        ]
        self.setting = Setting(
            facts_of(program.assumptions), loop_rules, machine.vector_bytes, machine.l3
        )
        self.estimates = Estimates(machine, self.setting, self.names)
        self._price = functools.cache(lambda head: 0.0 if head.composite else price(head, machine))
        self.outcomes: list[Outcome] = []
        self.disabled, self.legal = options.disabled, Forms()
        self.tallies: dict[str, Tally] = collections.defaultdict(Tally)
        self.regions: dict[Op, list[list[_Form]]] = {}

    def forms(self, program: Program, loop: Op | None = None, in_each: bool = False) -> list[_Form]:
        """The form of each level. `program` may be the body of `loop`."""
        loaded = Loaded(program, Terms(self.folds), self.names, loop if self.hoists else None)
        with EGraph() as egraph:
            setting = self.setting._replace(may_check=not in_each)
            loops = LoopRewriter(loaded, setting, self.estimates.is_promising, self.tallies)
            saturation = Saturation(loaded, self.rules, egraph, loops, self._price)
            self.outcomes.append(saturation.run(self.budget))
            forms = self._extracted(loaded, self.outcomes[-1].classes, loop, in_each)
            if RECOMPUTE_SHARED not in self.disabled and forms[FUSING] is forms[BEST]:
                again = with_recomputation(forms[BEST].program, self.machine)
                forms[FUSING] = forms[BEST]._replace(program=again) if again else forms[BEST]
            programs = list({id(form): form.program for form in forms}.values())
            inputs = dict(zip(program.inputs, loaded.inputs, strict=True))
            self.legal |= legal_forms(programs, loaded.terms, inputs, egraph, self.disabled)
        return forms

    def _extracted(
        self, loaded: Loaded, equal: list[int] | None, loop: Op | None, in_each: bool
    ) -> list[_Form]:
        steps = loaded.terms.derivations
        prices = Prices(loaded, self.estimates, loop if self.hoists else None)
        partitions = _partitions(loaded, steps)
        fusing = {step.rule for step in steps if step.rule and step.rule.fusing}
        forms: list[_Form] = []
        for level in reversed(LEVELS):
            checked = equal if level <= BEST else None
            if level == FUSING:
                fresh = bool(fusing)
            else:
                fresh = (
                    level == EXACT
                    or bool(checked)
                    or partitions[level] is not partitions[level + 1]
                )
            if fresh:
                own = prices.favouring(fusing) if level == FUSING else prices
                choices = Choices(loaded, own, partitions[level], checked)
                chosen = extract(choices.options, choices.roots)
                while dropped := choices.dropped_calls(chosen):
                    choices.roots += dropped
                    chosen = extract(choices.options, choices.roots)
            elif not any(
                each[level] is not each[level + 1] for each in self._inside(choices, chosen)
            ):
                forms.insert(0, forms[0])
                continue
            saved = savings(choices, chosen)
            program = emit(choices, chosen, functools.partial(self._nested, level, saved, in_each))
            program = self.folder.fold(program) if self.folds else program
            forms.insert(0, _Form(program, tuple(saved)))
        return forms

    def _inside(self, choices: Choices, chosen: dict[int, Option]) -> Iterator[list[_Form]]:
        """The forms of each region of the ops that were chosen."""
        for option in chosen.values():
            if option.term is not None and (op := choices.nodes[option.term].head.op):
                yield from self.regions.get(op, ())

    def _nested(
        self, level: int, saved: list[Saving], in_each: bool, written: Op, op: Op
    ) -> Sequence[Op]:
        if op.definition.deferred:
            return [op]
        loop = written if op.name == "loop" else None
        if written not in self.regions:
            in_each |= op.name == "each"
            self.regions[written] = [
                self.forms(region, loop, in_each) for region in written.regions
            ]
        level = max(level, PLAIN) if op.name == "each" else level  # a self-check may call Python
        forms = [each[level] for each in self.regions[written]]
        saved += [saving for form in forms for saving in form.savings]
        op = op.replace(regions=tuple(form.program for form in forms))
        return hoisting.hoist(op) if loop and self.hoists else [op]


def rewrite(program: Program, options: Options, machine: Machine) -> Rewritten:
    start = time.perf_counter()
    program = sealed(program, options.disabled)
    search = _Search(program, options, machine)
    forms = search.forms(program)
    distinct = [
        x for i, x in enumerate(forms) if all(x.program != y.program for y in forms[i + 1 :])
    ]
    reasons = [outcome.stop_reason for outcome in search.outcomes]
    return Rewritten(
        tuple(form.program for form in distinct),
        tuple(form.savings for form in distinct),
        next((reason for reason in reasons if reason != "saturated"), "saturated"),
        max(outcome.iterations for outcome in search.outcomes),
        sum(outcome.enodes for outcome in search.outcomes),
        time.perf_counter() - start,
        search.legal,
        dict(search.tallies),
    )
