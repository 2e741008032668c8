"""Mutates each rule, and lists the mutants that its property test lets through.

    python tools/mutate_rules.py [RULE ...]

A mutant drops one condition of a guard, swaps two operands or changes a constant. One that
survives must be in `equivalent_mutants.toml`, with the reason why it is still a right rule.
"""

import ast
import dataclasses
import inspect
import sys
import tomllib
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from saturate.rewrites.checking import UnsoundRule, check_rule
from saturate.rewrites.library import RULES
from saturate.rewrites.rule import Rule

EQUIVALENT: dict[str, dict[str, str]] = tomllib.loads(
    Path(__file__).with_name("equivalent_mutants.toml").read_text(encoding="utf-8")
)
EXAMPLES = 10, 40, 150  # most mutants die of the first few
COMMUTATIVE = ast.Add, ast.Mult, ast.BitAnd, ast.BitOr
Change = tuple[ast.expr, ast.expr]


class Mutant(NamedTuple):
    label: str
    rule: Rule


def _calls(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == name


def _conditions(node: ast.expr) -> Iterator[ast.expr]:
    """The parts of a guard that each narrow it."""
    if not isinstance(node, ast.BoolOp):
        yield node
        return
    for part in node.values:
        if isinstance(node.op, ast.And) or isinstance(part, ast.BoolOp):
            yield from _conditions(part)
    if isinstance(node.op, ast.Or):
        yield node


def _changes(node: ast.AST) -> Iterator[Change]:
    if _calls(node, "worthwhile"):  # the test ignores it, since no rule's truth rests on it
        return
    match node:
        case ast.Call(args=[guard]) if _calls(node, "require"):
            yield from ((part, ast.Constant(True)) for part in _conditions(guard))
        case ast.Call(args=[*first, a, b]):
            yield node, ast.Call(node.func, [*first, b, a], node.keywords)
        case ast.BinOp(a, op, b) if not isinstance(op, COMMUTATIVE):
            yield node, ast.BinOp(b, op, a)
        case ast.Compare(a, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()] as ops, [b]):
            yield node, ast.Compare(b, ops, [a])
        case ast.IfExp(test, a, b):
            yield node, ast.IfExp(test, b, a)
        case ast.Constant(bool(value)):
            yield node, ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield node, ast.Constant(value + 1)
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.keyword) and child.arg == "strict"):
            yield from _changes(child)


def _with(definition: ast.FunctionDef, change: Change, rule: Rule) -> Callable[..., object]:
    """The right side with one change."""
    old, new = change
    original = old.__class__, dict(vars(old))
    old.__class__ = new.__class__
    vars(old).update(vars(new))
    source = "from __future__ import annotations\n" + ast.unparse(definition)
    old.__class__ = original[0]
    vars(old).update(original[1])
    names = dict(rule.right.__globals__)
    exec(source, names)
    return names[rule.name]


def mutants(rule: Rule) -> Iterator[Mutant]:
    (definition,) = ast.parse(inspect.getsource(rule.right)).body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list = []
    labels: list[str] = []
    for old, new in [change for statement in definition.body for change in _changes(statement)]:
        before, after = ast.unparse(old), ast.unparse(new)
        if before != after:
            labels.append(f"drop {before}" if after == "True" else f"{before} -> {after}")
            count = labels.count(labels[-1])
            mutant = dataclasses.replace(rule, right=_with(definition, (old, new), rule))
            yield Mutant(labels[-1] + f" #{count}" * (count > 1), mutant)


def survives(rule: Rule) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return all(check_rule(rule, examples, shrink=False) for examples in EXAMPLES)
    except UnsoundRule:
        return False


def main(names: list[str]) -> int:
    if unknown := set(names or EQUIVALENT) - set(RULES):
        sys.exit(f"there is no rule {', '.join(sorted(unknown))}")
    total = survived = faults = 0
    for name in names or RULES:
        made = list(mutants(RULES[name]))
        alive = {label for label, rule in made if survives(rule)}
        listed = set(EQUIVALENT.get(name, ()))
        for label in sorted(alive ^ listed):
            print(f"{'SURVIVED' if label in alive else 'STALE   '} {name}: {label}", flush=True)
        total += len(made)
        survived += len(alive)
        faults += len(alive ^ listed)
    print(f"{total} mutants, {total - survived} caught, {survived} survived, {faults} unexplained")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
