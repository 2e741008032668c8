"""Mutates each rule, and lists the mutants that its property test lets through.

    python tools/mutate_rules.py [RULE ...]

A mutant drops one condition of a guard, swaps two operands or changes a constant. One that
survives must be in `equivalent_mutants.toml`, with the reason why it is still a right rule.
"""

import ast
import copy
import inspect
import sys
import tomllib
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from saturate.rewrites.checking import UnsoundRule, check_rule
from saturate.rewrites.library import RULES, TOPICS
from saturate.rewrites.rule import Rule

EQUIVALENT: dict[str, dict[str, str]] = tomllib.loads(
    Path(__file__).with_name("equivalent_mutants.toml").read_text(encoding="utf-8")
)
EXAMPLES = 10, 40, 150  # most mutants die of the first few
LAST_EXAMPLES = 500  # for one that is still alive, and is not listed
COMMUTATIVE = ast.Add, ast.Mult, ast.BitAnd, ast.BitOr
Change = tuple[ast.expr, ast.expr]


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


def _nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All but those under `worthwhile`, which the test ignores: no rule's truth rests on it."""
    if not _calls(node, "worthwhile"):
        yield node
        for child in ast.iter_child_nodes(node):
            if not (isinstance(child, ast.keyword) and child.arg == "strict"):
                yield from _nodes(child)


def _definition(function: FunctionType) -> ast.FunctionDef:
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list = []
    return definition


def _body(definition: ast.FunctionDef) -> list[ast.AST]:
    return [node for statement in definition.body for node in _nodes(statement)]


def functions() -> dict[FunctionType, list[Rule]]:
    """Each right side, and each function of a topic's file that one calls, with its rules."""
    topics = {module.__name__ for module in TOPICS}
    found: dict[FunctionType, list[Rule]] = {}
    for rule in RULES.values():
        stack: list[Any] = [rule.right]
        while stack:
            function = stack.pop()
            if rule not in found.setdefault(function, []):
                found[function].append(rule)
                names = (x.id for x in _body(_definition(function)) if isinstance(x, ast.Name))
                called = filter(inspect.isfunction, map(function.__globals__.get, names))
                stack += [x for x in called if x.__module__ in topics]
    return found


def _compiled(definition: ast.FunctionDef, old: ast.AST, new: ast.AST) -> CodeType:
    """The function's code, with `new` in the place of `old`."""
    source = ast.unparse(copy.deepcopy(definition, {id(old): copy.deepcopy(new)}))
    module = compile(source, "<mutant>", "exec")
    return next(x for x in module.co_consts if getattr(x, "co_name", None) == definition.name)


def mutants(function: FunctionType) -> Iterator[tuple[str, CodeType]]:
    """A label that says what was changed, and the code."""
    definition, labels = _definition(function), []
    for old, new in (change for node in _body(definition) for change in _changes(node)):
        before, after = ast.unparse(old), ast.unparse(new)
        if before != after:
            labels.append(f"drop {before}" if after == "True" else f"{before} -> {after}")
            count = labels.count(labels[-1])
            yield labels[-1] + f" #{count}" * (count > 1), _compiled(definition, old, new)


def survives(function: FunctionType, code: CodeType, rules: list[Rule], listed: bool) -> bool:
    counts = EXAMPLES if listed else (*EXAMPLES, LAST_EXAMPLES)
    original, function.__code__ = function.__code__, code
    try:
        with warnings.catch_warnings(action="ignore"):
            return all(check_rule(rule, n, shrink=False) for n in counts for rule in rules)
    except UnsoundRule:
        return False
    finally:
        function.__code__ = original


def main(names: list[str]) -> int:
    users = functions()
    if unknown := {*names, *EQUIVALENT} - {function.__name__ for function in users}:
        sys.exit(f"there is no rule {', '.join(sorted(unknown))}")
    total = survived = faults = 0
    for function, rules in users.items():
        if names and function.__name__ not in names:
            continue
        made, listed = dict(mutants(function)), set(EQUIVALENT.get(function.__name__, ()))
        alive = {x for x, code in made.items() if survives(function, code, rules, x in listed)}
        wrong = alive ^ listed
        for label in sorted(wrong):
            verdict = "survived" if label in alive else "listed, but no survivor"
            print(f"{function.__name__}: {label}: {verdict}", flush=True)
        total, survived, faults = total + len(made), survived + len(alive), faults + len(wrong)
    print(f"{total} mutants, {total - survived} caught, {survived} survived, {faults} unexplained")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
