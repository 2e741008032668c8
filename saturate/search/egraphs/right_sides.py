"""A rule's right side for one match. It depends only on the matched heads and facts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from saturate.ir.errors import Error
from saturate.ir.program import DEFINITIONS, Program
from saturate.rewrites.facts import Facts
from saturate.rewrites.patterns import Function, Hole, Pattern, Spread, flattened, needed_ops
from saturate.rewrites.rule import Rule
from saturate.search.egraphs.terms import Head, Terms

RANKS = {"Matrix": 2, "Banded": 2, "Vector": 1}
Steps = list[tuple[Head, tuple[int, ...]]]


class RulePattern(NamedTuple):
    """One pattern of a rule."""

    rule: Rule
    left: Callable[..., Any]
    pattern: Pattern


class Answer(NamedTuple):
    """Ops on a list of values that starts with the matched arrays, to which each op appends.

    `steps` is None where `program` must be loaded op by op, as when it holds a composite.
    """

    program: Program
    steps: Steps | None
    result: int


def _arguments(
    form: RulePattern, heads: Sequence[Head], leaves: Sequence[Facts]
) -> dict[str, Any] | None:
    """The rule's arguments, arrays first, if those that it repeats agree and have its ranks."""
    kinds = form.rule.kinds
    arguments: dict[str, Any] = dict(zip(form.pattern.leaves, leaves, strict=True))
    for term, head in zip(form.pattern.terms, heads, strict=True):
        if term.function:
            arguments[term.function] = Function(head.name, head.attrs, head.flipped)
        for name, hole in term.attrs.items():
            if isinstance(hole, Hole):
                value = head.attrs[name]
                if arguments.setdefault(hole.parameter, value) != value:
                    return None
    for name, kind in kinds.items():
        if name not in arguments:
            continue
        value = arguments[name]
        if kind == "Spread":
            arguments[name] = Spread(value, arguments.pop(f"{name}.map", None))
        elif kind in ("Constant", "Truth", "Data"):
            arguments[name] = value.array[()]
        elif kind in RANKS and len(value.type.shape) != RANKS[kind]:
            return None
    return arguments


def _is_instance(form: RulePattern, arguments: dict[str, Any], heads: Sequence[Head]) -> bool:
    """Whether the left side, traced on these arguments, is the very term that was matched."""
    try:
        program = form.rule.left_side(form.left, arguments)
    except (Error, TypeError, ValueError, IndexError):
        return False
    if len(needed := needed_ops(program)) > len(
        heads
    ):  # as a tree, it could be exponentially large
        return False
    ops = [op for op, _ in flattened(needed, program.outputs[0])]
    traced = [(op.name, op.attrs, tuple(v.type for v in op.results)) for op in ops]
    return traced == [(h.name, h.attrs, h.results) for h in heads]


def _with_integers(
    form: RulePattern, arguments: dict[str, Any], heads: Sequence[Head]
) -> Iterator[dict[str, Any]]:
    """The arguments, with each choice of integers from which the matched slices may have come."""
    found = {x for head in heads for x in head.attrs.values() if type(x) is int}
    for head in heads if form.pattern.integers else ():
        if head.name == "view":
            map = head.attrs["map"]
            corners = (map.at([n - 1 if last else 0 for n in map.shape]) for last in (0, 1))
            for first, last, n in zip(*corners, head.operands[0].shape, strict=True):
                found |= {first, last + 1, first - n, last + 1 - n, n - first}
    choices = sorted((x for x in found if type(x) is int), key=lambda x: (x < 0, abs(x)))
    for picked in itertools.product(choices, repeat=len(form.pattern.integers)):
        yield arguments | dict(zip(form.pattern.integers, picked, strict=True))


def _answer(
    form: RulePattern, heads: Sequence[Head], leaves: Sequence[Facts], terms: Terms
) -> Answer | None:
    """None if the rule does not apply. No rule applies to arrays without elements."""
    if any(0 in type.shape for head in heads for type in (*head.operands, *head.results)):
        return None
    arguments = _arguments(form, heads, leaves)
    if arguments is not None and form.pattern.literal:
        tried = _with_integers(form, arguments, heads)
        arguments = next((x for x in tried if _is_instance(form, x, heads)), None)
    if arguments is None:
        return None
    (type,) = heads[0].results
    try:
        program = form.rule.right_side(arguments, type)
    except Exception as error:
        on = ", ".join(str(leaf.type) for leaf in leaves)
        raise Error(f"rule {form.rule.name} failed on {on}: {error!r}") from error
    if program is None or program.outputs[0].type != type:
        return None
    if any(op.regions for op in program.ops):
        raise Error(f"rule {form.rule.name}: a right side cannot loop or branch")
    expands = any(op.definition.decompose or op.definition.native for op in program.ops)
    if expands or any(op.has_effect or len(op.results) != 1 for op in program.ops):
        return Answer(program, None, 0)
    places = {var: i for i, var in enumerate(program.inputs)}
    steps = []
    for op in program.ops:
        steps.append((terms.head_of(op), tuple([places[var] for var in op.operands])))
        places[op.result] = len(places)
    return Answer(program, steps, places[program.outputs[0]])


class Answers:
    """Runs a rule's guard and right side on a match, and remembers the result for equal matches."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._known: dict[tuple[object, ...], Answer | None] = {}
        self._heads: dict[tuple[Head, object], Head] = {}

    def to(
        self, form: RulePattern, heads: Sequence[Head], leaves: Sequence[Facts]
    ) -> Answer | None:
        if form.rule.ignores_sizes and not any(0 in leaf.type.shape for leaf in leaves):
            outline = (id(form), *[head.attrs for head in heads], leaves[0].type.dtype)
            if outline not in self._known:
                self._known[outline] = _answer(form, heads, leaves, self.terms)
            model = self._known[outline]
            if model is None:
                return None
            if model.steps and all(head.name in ("contract", "reduce") for head, _ in model.steps):
                return model._replace(steps=self._resized(model.steps, leaves))
        question = (id(form), *heads, *leaves)
        if question not in self._known:
            self._known[question] = _answer(form, heads, leaves, self.terms)
        return self._known[question]

    def _resized(self, steps: Steps, leaves: Sequence[Facts]) -> Steps:
        types, resized = [leaf.type for leaf in leaves], []
        for head, places in steps:
            operands = tuple([types[i] for i in places])
            if (known := self._heads.get((head, operands))) is None:
                result = DEFINITIONS[head.name].infer(*operands, **head.attrs)
                known = self.terms.head(head.name, head.attrs, operands, (result,))
                self._heads[head, operands] = known
            types += known.results
            resized.append((known, places))
        return resized
